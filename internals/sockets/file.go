package sockets

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
)

// socketFile is the file that binding a unix socket has made. It never changes, so a call
// that hangs on its path can be left behind.
//
// A socket cannot be bound twice, so once its last name is removed no client can reach it.
// Servers such as nginx remove the name as they exit, while their replacement still accepts
// from the socket. So the file has a second, hidden name, from which the first is restored.
type socketFile struct {
	path, sparePath string
	info            fs.FileInfo
}

// prepareFile makes way for a new socket at a path.
func prepareFile(path string) error {
	if limit := len(unix.RawSockaddrUnix{}.Path) - 1; len(path) > limit {
		return fmt.Errorf("the path takes %d bytes, over the kernel's limit of %d", len(path), limit)
	}
	if err := makeDirectories(filepath.Dir(path)); err != nil {
		return err
	}
	return removeStale(path)
}

// makeDirectories makes the missing directories of a path with mode 0755, whatever the
// daemon's umask is. A stricter mode would keep the service's user and its clients out.
func makeDirectories(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDirectories(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	// Whoever may write to the parent could have put a link there since.
	made, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer made.Close()
	info, err := made.Stat()
	if err != nil {
		return err
	}
	return made.Chmod(info.Mode() | 0o755) // this keeps an inherited setgid bit
}

// removeStale removes a socket's file if nothing listens there any more.
func removeStale(path string) error {
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("a file that is not a socket is in the way")
	}
	// A datagram's connect fails on any live stream socket, whose server sees nothing of it.
	probe, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(probe)
	switch err := unix.Connect(probe, &unix.SockaddrUnix{Name: path}); {
	case errors.Is(err, unix.ECONNREFUSED):
		return os.Remove(path)
	case err == nil, errors.Is(err, unix.EPROTOTYPE):
		return unix.EADDRINUSE
	default:
		return err
	}
}

// adoptFile takes charge of the file that a socket has just been bound to.
func adoptFile(path string) (*socketFile, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	dir, name := filepath.Split(path)
	f := &socketFile{path: path, sparePath: dir + "." + name + ".pebble", info: info}
	if old, err := os.Lstat(f.sparePath); err == nil && old.Mode().Type() == fs.ModeSocket {
		_ = os.Remove(f.sparePath) // a daemon that was killed has left it
	}
	_ = os.Link(path, f.sparePath) // with no spare name, a socket whose file is removed is opened again
	return f, nil
}

// allowEveryone lets any user connect to the socket. Whoever may write to the directory could have
// put a symlink in place of the file, so the mode is changed through a descriptor that is known to
// name the socket, and not through the path.
func (f *socketFile) allowEveryone() error {
	file, err := os.OpenFile(f.path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket || !os.SameFile(f.info, info) {
		return errLost
	}
	err = os.Chmod(fmt.Sprint("/proc/self/fd/", file.Fd()), 0o666)
	if errors.Is(err, fs.ErrNotExist) {
		// Without /proc, a kernel before Linux 6.6 can change a socket's mode only through its path.
		return os.Chmod(f.path, 0o666)
	}
	return err
}

// isAt is exact, as a bound socket keeps its file's inode from being reused.
func (f *socketFile) isAt(path string) bool {
	now, err := os.Lstat(path)
	return err == nil && os.SameFile(f.info, now)
}

// restore puts the file back at its path, if it is not there.
func (f *socketFile) restore() error {
	if f.isAt(f.path) {
		return nil
	}
	if err := removeStale(f.path); err != nil {
		return err
	}
	if !f.isAt(f.sparePath) {
		return errLost
	}
	return os.Link(f.sparePath, f.path)
}

func (f *socketFile) chown(owner *account.Account) error {
	if !f.isAt(f.path) {
		return errLost
	}
	return os.Lchown(f.path, owner.UID, owner.GID)
}

func (f *socketFile) remove() {
	for _, path := range []string{f.path, f.sparePath} {
		if f.isAt(path) {
			_ = os.Remove(path) // if it stays, it is replaced as stale
		}
	}
}
