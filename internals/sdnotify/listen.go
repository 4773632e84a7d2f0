package sdnotify

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
)

const filePrefix = ".pebble.notify."

// Dirs returns the usual places for a socket, best first.
func Dirs(pebbleDir string) []string {
	return []string{pebbleDir, "/run", os.TempDir(), "/dev/shm"}
}

func listen(dirs []string, uid, gid int) (*net.UnixConn, error) {
	name := fmt.Sprintf("%s%016x", filePrefix, rand.Uint64())
	senders := []account.Account{{UID: uid, GID: gid}}
	if uid == 0 { // root may become anyone before it sends, so an open place is better
		senders = []account.Account{{UID: -1, GID: -1}, senders[0]}
	}
	for _, sender := range senders {
		for _, dir := range dirs {
			dir, err := filepath.Abs(dir)
			if err != nil || sender.Barrier(dir) != "" {
				continue
			}
			sweepOnce(dir)
			path := filepath.Join(dir, name)
			conn, err := bind(path)
			if err != nil {
				continue // read-only, missing, or too long a name
			}
			if openToAll(path) == nil || uid == os.Getuid() {
				return conn, nil
			}
			conn.Close()
			_ = os.Remove(path) // or else the next daemon does
		}
	}
	return bind("@" + name)
}

func bind(address string) (*net.UnixConn, error) {
	return net.ListenUnixgram("unixgram", &net.UnixAddr{Net: "unixgram", Name: address})
}

// openToAll follows no symlink, as others may be able to write to the directory.
func openToAll(path string) error {
	file, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Mode().Type() != fs.ModeSocket {
		return errors.New("the socket has been replaced")
	}
	return os.Chmod(fmt.Sprint("/proc/self/fd/", file.Fd()), 0o666)
}

// sweeps holds a *sync.Once for each directory.
var sweeps sync.Map

// sweepOnce removes the sockets that a killed daemon left in dir. Another
// daemon's are still listened to.
func sweepOnce(dir string) {
	once, _ := sweeps.LoadOrStore(dir, new(sync.Once))
	once.(*sync.Once).Do(func() {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.Type() != fs.ModeSocket || !strings.HasPrefix(entry.Name(), filePrefix) {
				continue
			}
			path := filepath.Join(dir, entry.Name())
			if conn, err := net.Dial("unixgram", path); err == nil {
				conn.Close()
			} else if errors.Is(err, unix.ECONNREFUSED) {
				_ = os.Remove(path) // it may be another user's
			}
		}
	})
}
