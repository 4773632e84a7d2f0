package daemon

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// vacancyPatience gives a daemon that has just been killed the time to be gone.
// A child that it was spawning holds its lock and its socket until the exec.
const vacancyPatience = time.Second

// staysTaken reports whether taken holds for all of vacancyPatience.
func staysTaken(taken func() bool) bool {
	for deadline := time.Now().Add(vacancyPatience); taken(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return true
		}
	}
	return false
}

// claimDirectory prepares $PEBBLE and locks it, for as long as the file that it
// returns is open. The lock is on the directory itself, which may be read-only.
func claimDirectory(opts Options) (*os.File, error) {
	if !filepath.IsAbs(opts.Dir) {
		return nil, fmt.Errorf("$PEBBLE must be an absolute path, not %q", opts.Dir)
	}
	if opts.CreateDirs || isDirectory(opts.CopyOnce) {
		mode := fs.FileMode(0o755) // other users must reach the socket, unless the flag asks for upstream's mode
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
	if err = lock(dir, opts.Socket); err == nil && opts.CopyOnce != "" {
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

// lock fails only if another daemon has the lock. Other errors mean a file system without locks.
func lock(dir *os.File, socket string) error {
	locked := func() bool { return errors.Is(unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) }
	switch {
	case !staysTaken(locked):
		return nil
	case answers(socket):
		return socketInUse(socket)
	}
	return fmt.Errorf("directory %q is in use by another daemon", dir.Name())
}

// isLostAndFound knows the directory that a new volume comes with.
func isLostAndFound(entry fs.DirEntry) bool { return entry.Name() == "lost+found" && entry.IsDir() }

// copyOnce copies source into dir if that is empty. A copy that fails is taken
// back, or the next start would find dir used and go on with half of it.
func copyOnce(source string, dir *os.File) error {
	if present, _ := dir.ReadDir(2); len(slices.DeleteFunc(present, isLostAndFound)) > 0 {
		return nil
	}
	entries, err := os.ReadDir(source)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if entries = slices.DeleteFunc(entries, isLostAndFound); err == nil {
		err = copyEntries(source, dir.Name(), entries, dir.Name())
	}
	if err != nil {
		for _, entry := range entries {
			_ = os.RemoveAll(filepath.Join(dir.Name(), entry.Name()))
		}
		return fmt.Errorf("cannot copy PEBBLE_COPY_ONCE: %w", err)
	}
	return nil
}

// copyEntries keeps modes and symlinks. It skips sockets and the like, and the
// destination itself, should that lie inside the source.
func copyEntries(from, to string, entries []fs.DirEntry, destination string) error {
	for _, entry := range entries {
		source, target := filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())
		info, err := entry.Info()
		switch {
		case err != nil, source == filepath.Clean(destination):
		case info.Mode().IsRegular():
			err = copyFile(source, target, info.Mode().Perm())
		case info.Mode()&fs.ModeSymlink != 0:
			var link string
			if link, err = os.Readlink(source); err == nil {
				err = os.Symlink(link, target)
			}
		case info.IsDir():
			var inner []fs.DirEntry
			if inner, err = os.ReadDir(source); err == nil {
				err = errors.Join(os.Mkdir(target, info.Mode().Perm()|0o700), copyEntries(source, target, inner, destination))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func copyFile(source, target string, mode fs.FileMode) error {
	in, err := os.Open(source)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Chmod(mode), out.Close())
}

// listenUnix replaces a stale socket, but not one that answers. Anyone may
// connect: each request is judged by its caller.
func listenUnix(path string) (net.Listener, error) {
	if len(path) >= len(unix.RawSockaddrUnix{}.Path) {
		return nil, fmt.Errorf("socket path %q is longer than the system's limit of 107 bytes", path)
	}
	listener, err := net.Listen("unix", path)
	if errors.Is(err, unix.EADDRINUSE) {
		if staysTaken(func() bool { return answers(path) }) {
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

func answers(socket string) bool {
	conn, err := net.DialTimeout("unix", socket, time.Second)
	if err == nil {
		conn.Close()
	}
	return err == nil || errors.Is(err, unix.EAGAIN) // which is a listener with a full backlog
}

func socketInUse(socket string) error { return fmt.Errorf("socket %q already in use", socket) }
