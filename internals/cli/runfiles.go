package cli

// This file is "pebble run FILE...", which needs no set-up. Unless $PEBBLE is set, its daemon keeps no state, and has a
// socket that belongs to the user and the current directory. Other commands find that socket from the same directory.

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/daemon"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/servicelog"
)

const privateSocketName = "socket"

// runFiles runs a daemon for some layer files until it shuts down.
func (a *app) runFiles(flags *daemonFlags, files []string) error {
	for _, file := range files {
		// A word that names no file is a mistake in the command, and is reported as one.
		if _, err := os.Stat(file); err != nil {
			return fmt.Errorf("cannot run %q: %w", file, phrase.WithoutPath(err))
		}
	}
	options, err := flags.options()
	if err != nil {
		return a.cannotRun(err)
	}
	options.Files = files
	options.Verbose = true
	options.CreateDirs = true
	a.suitToTerminal(&options)
	if os.Getenv("PEBBLE") == "" {
		if err := a.usePrivateDir(&options); err != nil {
			return a.cannotRun(err)
		}
		defer os.Remove(options.Dir)
	}
	d, err := daemon.Start(options)
	if err != nil {
		return a.cannotRun(err)
	}
	return exitWith(d.Wait())
}

// suitToTerminal gives the daemon's output short, aligned prefixes if a person is reading it.
func (a *app) suitToTerminal(options *daemon.Options) {
	isForPrograms := options.LogFormat == servicelog.Raw || options.LogFormat == servicelog.JSON
	if isForPrograms || !isTerminal(a.stdout) {
		return
	}
	options.EchoStyle = logger.NewTerminalStyle(wantsColour())
	if isTerminal(a.stderr) {
		options.LogStyle = options.EchoStyle
	}
}

// usePrivateDir has the daemon keep no state, and listen in the private directory of the current one.
func (a *app) usePrivateDir(options *daemon.Options) (err error) {
	if options.PersistLayers || options.HTTPS != "" {
		return errors.New("--persist-layers and --https must keep state: set $PEBBLE to a directory for it")
	}
	options.NoPersist = true
	options.RecordGroups = true
	options.CopyOnce = ""
	if err := os.Mkdir(userDir(), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	options.Dir, err = privateDir()
	if err != nil || os.Getenv("PEBBLE_SOCKET") != "" {
		return err
	}
	options.Socket = filepath.Join(options.Dir, privateSocketName)
	if answers(options.Socket) {
		return errors.New(`another "pebble run FILE" runs in this directory already`)
	}
	if answers(client.SocketPath()) {
		a.printStderr(fmt.Sprintf("note: the default daemon runs too, so commands need PEBBLE_SOCKET=%s for this one",
			escape(options.Socket)))
	}
	// The services inherit this, so that their own pebble commands find the daemon from any directory.
	return os.Setenv("PEBBLE_SOCKET", options.Socket)
}

// remindOfEdits prints the status note of a daemon that runs in the current directory, which tells of a file that has
// been edited. A replan alone does not read the file, and would seem to have applied the edit.
func (a *app) remindOfEdits(ctx context.Context) {
	if !namesNoDaemon() || privateSocket() == "" {
		return
	}
	if status, err := a.client.Status(ctx); err == nil && status.Note != "" {
		a.printStderr("note: " + escape(status.Note))
	}
}

// userDir holds the private directories of one user.
func userDir() string { return filepath.Join(os.TempDir(), fmt.Sprint("pebble-", os.Geteuid())) }

// privateDir returns the path of the daemon's directory for the current directory. Anybody can make a directory in
// /tmp, and could then pose as the daemon, so it returns an error unless userDir is the user's own.
func privateDir() (string, error) {
	// Unlike os.Getwd, this gives the same path through any symlink.
	current, err := syscall.Getwd()
	if err != nil {
		return "", fmt.Errorf("cannot find the current directory: %w", err)
	}
	var stat syscall.Stat_t
	if err := syscall.Lstat(userDir(), &stat); err != nil {
		return "", err
	}
	const typeAndOthersRights = syscall.S_IFMT | 0o077
	if int(stat.Uid) != os.Geteuid() || stat.Mode&typeAndOthersRights != syscall.S_IFDIR {
		return "", fmt.Errorf("%q must be a directory of yours with mode 700: remove it, or set $TMPDIR", userDir())
	}
	digest := sha256.Sum256([]byte(current))
	return filepath.Join(userDir(), fmt.Sprintf("%x", digest[:8])), nil
}

// privateSocket returns the socket of the daemon that runs in the current directory, or "" if there is none.
func privateSocket() string {
	dir, err := privateDir()
	socket := filepath.Join(dir, privateSocketName)
	if err != nil || !answers(socket) {
		return ""
	}
	return socket
}

// namesNoDaemon reports whether the environment leaves it open which daemon a command is for.
func namesNoDaemon() bool {
	return os.Getenv("PEBBLE") == "" && os.Getenv("PEBBLE_SOCKET") == "" && os.Getenv("PEBBLE_BASEURL") == ""
}

func answers(socket string) bool {
	conn, err := net.Dial("unix", socket)
	if err == nil {
		conn.Close()
	}
	return err == nil
}
