package takeover

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// paths names the socket that clients use, and the files in our daemon's directory, which is beside that socket.
//
// The swap is the moment at which our daemon's socket replaces the outer daemon's at that path. The outer daemon is
// the daemon that this program takes over.
type paths struct{ socket string }

func pathsOf(socket string) (paths, error) {
	socket, err := filepath.Abs(socket)
	if err == nil {
		socket, err = filepath.EvalSymlinks(socket)
	}
	if err != nil {
		return paths{}, fmt.Errorf("there is no daemon's socket: %w", err)
	}
	return paths{socket}, nil
}

// home is our daemon's $PEBBLE.
func (p paths) home() string { return p.socket + ".d" }

// outer is a hard link to the outer daemon's socket, by which that daemon can still be reached after the swap.
func (p paths) outer() string { return filepath.Join(p.home(), "outer") }

// inner is where our daemon listens until the swap.
func (p paths) inner() string { return filepath.Join(p.home(), "inner") }

// pending is the file through which Serve reports to Perform. It is empty while a takeover is in progress, is removed
// when the takeover has succeeded, and holds the reason after a failure.
func (p paths) pending() string { return filepath.Join(p.home(), "pending") }

// lock makes our directory, and waits for any other takeover to end. The lock
// lasts until the file is closed.
func (p paths) lock() (*os.File, error) {
	if len(p.outer()) >= len(unix.RawSockaddrUnix{}.Path) {
		return nil, fmt.Errorf("socket path %q is longer than the system's limit of 107 bytes", p.outer())
	}
	var socket unix.Stat_t
	if err := unix.Stat(p.socket, &socket); err != nil {
		return nil, fmt.Errorf("cannot read socket %q: %w", p.socket, err)
	}
	uid := os.Geteuid()
	if uid != 0 && uid != int(socket.Uid) {
		return nil, fmt.Errorf("the daemon runs as uid %d, and only that user or root can take its socket", socket.Uid)
	}
	if err := os.Mkdir(p.home(), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	lock, err := p.create(filepath.Join(p.home(), "lock"))
	if err != nil {
		return nil, err
	}
	err = p.giveToOwner(p.home())
	if err == nil {
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		lock.Close()
		return nil, fmt.Errorf("cannot lock %q: %w", p.home(), err)
	}
	return lock, nil
}

func (p paths) markPending() error {
	file, err := p.create(p.pending())
	if err != nil {
		return err
	}
	return file.Close()
}

// create makes an empty file that our daemon can write to.
func (p paths) create(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	if err := p.giveToOwner(path); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// giveToOwner gives a file to the owner of the socket. That matters when root runs the takeover, because our daemon
// will run as the outer daemon's user.
func (p paths) giveToOwner(path string) error {
	var socket unix.Stat_t
	if err := unix.Stat(p.socket, &socket); err != nil {
		return err
	}
	if int(socket.Uid) == os.Geteuid() {
		return nil
	}
	return os.Lchown(path, int(socket.Uid), -1)
}

// taken reports whether the sockets are swapped, and the outer daemon still listens.
func (p paths) taken() bool { return !sameFile(p.socket, p.outer()) && listens(p.outer()) }

// linkOuter makes the link to the outer daemon's socket. It replaces a dead link that an earlier container has left.
func (p paths) linkOuter() error {
	if listens(p.outer()) {
		return nil
	}
	return relink(p.socket, p.outer())
}

// swap moves our daemon's socket to the path that clients use. A rename leaves no moment without a listener.
func (p paths) swap() error { return os.Rename(p.inner(), p.socket) }

// swapBack puts the outer daemon's socket back at the path that clients use.
func (p paths) swapBack() error {
	if err := relink(p.outer(), p.inner()); err != nil {
		return err
	}
	return p.swap()
}

// relink makes name a hard link to socket, in the place of any file with that name.
func relink(socket, name string) error {
	// If an existing file cannot be removed, Link reports that.
	_ = os.Remove(name)
	return os.Link(socket, name)
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
