package takeover

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// paths names the socket that clients use, and the files in our directory beside it.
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

// outer is a second name for the outer daemon's socket.
func (p paths) outer() string { return filepath.Join(p.home(), "outer") }

// inner is where our daemon listens until the swap.
func (p paths) inner() string { return filepath.Join(p.home(), "inner") }

// pending exists until a takeover has succeeded. After a failure it holds the reason.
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
	if uid := os.Geteuid(); uid != 0 && uid != int(socket.Uid) {
		return nil, fmt.Errorf("the daemon runs as uid %d, and only that user or root can take its socket", socket.Uid)
	}
	if err := os.Mkdir(p.home(), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	lock, err := p.create(filepath.Join(p.home(), "lock"))
	if err != nil {
		return nil, err
	}
	if err = p.giveToOwner(p.home()); err == nil {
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

// giveToOwner is for root, as our daemon will run as the outer one's user.
func (p paths) giveToOwner(path string) error {
	var socket unix.Stat_t
	if err := unix.Stat(p.socket, &socket); err != nil || int(socket.Uid) == os.Geteuid() {
		return err
	}
	return os.Lchown(path, int(socket.Uid), -1)
}

// taken reports whether the sockets are swapped, and the outer daemon still listens.
func (p paths) taken() bool { return !sameFile(p.socket, p.outer()) && listens(p.outer()) }

// linkOuter replaces the dead link that an earlier container may have left.
func (p paths) linkOuter() error {
	if listens(p.outer()) {
		return nil
	}
	return relink(p.socket, p.outer())
}

// swap puts our socket in place. A rename leaves no moment without a listener.
func (p paths) swap() error { return os.Rename(p.inner(), p.socket) }

// swapBack puts the outer daemon's socket in place.
func (p paths) swapBack() error {
	if err := relink(p.outer(), p.inner()); err != nil {
		return err
	}
	return p.swap()
}

func relink(socket, name string) error {
	_ = os.Remove(name) // if it stays, the link fails
	return os.Link(socket, name)
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
