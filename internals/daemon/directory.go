// This file claims the directory $PEBBLE and the API's socket, so that two daemons never share either.

package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// releaseTimeout is how long a new daemon waits for the lock or the socket to become free. If the last daemon was
// killed while it was spawning a child, that child holds the daemon's lock and socket until it calls exec.
const releaseTimeout = time.Second

// staysTaken polls taken, and reports whether it was still true after releaseTimeout.
func staysTaken(taken func() bool) bool {
	for deadline := time.Now().Add(releaseTimeout); taken(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return true
		}
	}
	return false
}

// claimDirectory prepares $PEBBLE and locks it. The lock lasts for as long as the returned file is open. The directory
// itself is locked, because a read-only directory could not hold a lock file.
func claimDirectory(opts Options) (*os.File, error) {
	if opts.CreateDirs || isDirectory(opts.CopyOnce) {
		// Other users must be able to reach the socket. But --create-dirs makes a private directory, as
		// it does in upstream Pebble.
		mode := fs.FileMode(0o755)
		if opts.CreateDirs {
			mode = 0o700
		}
		if err := os.MkdirAll(opts.Dir, mode); err != nil {
			return nil, err
		}
	}
	dir, err := os.OpenFile(opts.Dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("directory %q does not exist (--create-dirs would make it)", opts.Dir)
	} else if err != nil {
		return nil, err
	}
	err = lock(dir, opts.Socket)
	if err == nil && opts.CopyOnce != "" {
		err = copyOnce(opts.CopyOnce, dir)
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	return dir, nil
}

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// lock fails only if another daemon has the lock. Any other error from flock means that the file system has no locks,
// and is ignored.
func lock(dir *os.File, socket string) error {
	locked := func() bool {
		return errors.Is(unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
	}
	switch {
	case !staysTaken(locked):
		return nil
	case hasListener(socket):
		return socketInUse(socket)
	}
	return fmt.Errorf("directory %q is in use by another daemon", dir.Name())
}

// listenUnix listens at path. It replaces a socket that a dead daemon has left, but not a socket that has a listener.
// Every user may connect, because access is checked for each request.
func listenUnix(path string) (net.Listener, error) {
	if len(path) >= len(unix.RawSockaddrUnix{}.Path) {
		return nil, fmt.Errorf("socket path %q is longer than the system's limit of 107 bytes", path)
	}
	listener, err := net.Listen("unix", path)
	if errors.Is(err, unix.EADDRINUSE) {
		if staysTaken(func() bool { return hasListener(path) }) {
			return nil, socketInUse(path)
		}
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		listener, err = net.Listen("unix", path)
	}
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// hasListener reports whether some process listens on a socket.
func hasListener(socket string) bool {
	conn, err := net.DialTimeout("unix", socket, time.Second)
	if err == nil {
		conn.Close()
	}
	// EAGAIN means that there is a listener, and that its backlog is full.
	return err == nil || errors.Is(err, unix.EAGAIN)
}

func socketInUse(socket string) error { return fmt.Errorf("socket %q already in use", socket) }
