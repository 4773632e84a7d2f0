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

// socketFile is the file that was created by binding a unix socket. Its fields never change, so a
// call that hangs on its path can safely be abandoned.
//
// A socket cannot be bound twice, so once the last name of its file is removed, no client can reach
// it. Servers such as nginx remove the file as they exit, while their replacement still accepts
// from the socket. So the file gets a hidden hard link, at sparePath, from which path can be
// restored.
type socketFile struct {
	path, sparePath string
	info            fs.FileInfo
}

// prepareFile makes a path ready for a new socket. It creates the directories, and removes a stale
// socket.
func prepareFile(path string) error {
	limit := len(unix.RawSockaddrUnix{}.Path) - 1
	if len(path) > limit {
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
	// Follow no symlink, because whoever may write to the parent could have replaced the new
	// directory.
	made, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer made.Close()
	info, err := made.Stat()
	if err != nil {
		return err
	}
	// Add to the existing mode, so as to keep a setgid bit that was inherited from the parent.
	return made.Chmod(info.Mode() | 0o755)
}

// removeStale removes a socket's file if nothing listens there any more. It returns EADDRINUSE if
// something still does.
func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("a file that is not a socket is in the way")
	}
	// Probe with a datagram socket. Connecting it to a live stream socket fails with EPROTOTYPE,
	// and the server there sees no connection.
	probe, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(probe)
	err = unix.Connect(probe, &unix.SockaddrUnix{Name: path})
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return os.Remove(path)
	case err == nil, errors.Is(err, unix.EPROTOTYPE):
		return unix.EADDRINUSE
	default:
		return err
	}
}

// adoptFile records the file that a socket has just been bound to, and gives the file its spare
// name.
func adoptFile(path string) (*socketFile, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	dir, name := filepath.Split(path)
	f := &socketFile{path: path, sparePath: dir + "." + name + ".pebble", info: info}
	if old, err := os.Lstat(f.sparePath); err == nil && old.Mode().Type() == fs.ModeSocket {
		// A daemon that was killed has left this spare name behind.
		_ = os.Remove(f.sparePath)
	}
	// The spare name is optional. Without it, a socket whose file is removed is replaced by a new
	// socket.
	_ = os.Link(path, f.sparePath)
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

// isAt reports whether path names this socket's file. Comparing inodes is reliable here, because a
// bound socket keeps its file's inode from being reused.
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
			// If the file stays, the next socket at this path removes it as stale.
			_ = os.Remove(path)
		}
	}
}
