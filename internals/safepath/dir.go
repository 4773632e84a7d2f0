package safepath

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/textfile"
)

// readTimeout applies to the rare regular files, as in /proc, on which a read can block.
const readTimeout = 2 * time.Second

// Dir is an open directory. Its methods that take a name act on that entry itself, and never follow a symlink.
type Dir struct {
	fd    int
	path  string
	visit func(path string)
}

// Path returns the real path at which the directory was found, which has no symlinks.
func (d *Dir) Path() string { return d.path }

// Join returns the real path of an entry.
func (d *Dir) Join(name string) string { return filepath.Join(d.path, name) }

// Close releases the directory's descriptor.
func (d *Dir) Close() { _ = unix.Close(d.fd) }

// call makes a system call about an entry. Network and FUSE file systems let a signal interrupt almost any call,
// so it is repeated after EINTR.
func (d *Dir) call(op, name string, syscall func() error) error {
	d.visit(d.Join(name))
	err := syscall()
	for errors.Is(err, unix.EINTR) {
		err = syscall()
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: d.Join(name), Err: err}
	}
	return nil
}

func (d *Dir) open(name string, flags int, mode uint32) (fd int, err error) {
	err = d.call("open", name, func() (err error) {
		fd, err = unix.Openat(d.fd, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, mode)
		return err
	})
	return fd, err
}

func (d *Dir) openFile(name string, flags int, mode uint32) (*os.File, error) {
	fd, err := d.open(name, flags, mode)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), d.Join(name)), nil
}

// Stat describes an entry. The name "." stands for the directory itself.
func (d *Dir) Stat(name string) (stat unix.Stat_t, err error) {
	err = d.call("stat", name, func() error { return unix.Fstatat(d.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) })
	return stat, err
}

// Readlink returns the target of a symlink, whether or not the link is trusted.
func (d *Dir) Readlink(name string) (target string, err error) {
	err = d.call("readlink", name, func() (err error) {
		target, err = readlink(d.fd, name)
		return err
	})
	return target, err
}

func readlink(fd int, name string) (string, error) {
	target := make([]byte, unix.PathMax)
	length, err := unix.Readlinkat(fd, name, target)
	if err != nil {
		return "", err
	}
	return string(target[:length]), nil
}

// ReadFile returns the contents and the description of a regular file. For any other entry its error wraps
// textfile.ErrNotRegular, and for a file of more than limit bytes a *textfile.TooLargeError.
func (d *Dir) ReadFile(name string, limit int64) (data []byte, stat unix.Stat_t, err error) {
	// Merely opening a device can have effects, so the type is checked first.
	stat, err = d.Stat(name)
	if err != nil {
		return nil, stat, err
	}
	if err := d.checkReadable(name, stat, limit); err != nil {
		return nil, stat, err
	}
	// The entry may have been replaced since. So it is opened in a way that cannot block on a FIFO or acquire a
	// terminal, and checked again.
	fd, err := d.open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, stat, err
	}
	err = d.call("stat", name, func() error { return unix.Fstat(fd, &stat) })
	file := os.NewFile(uintptr(fd), d.Join(name))
	defer file.Close()
	if err := cmp.Or(err, d.checkReadable(name, stat, limit)); err != nil {
		return nil, stat, err
	}
	// This fails for an ordinary file, which needs no deadline.
	_ = file.SetReadDeadline(time.Now().Add(readTimeout))
	buffer := bytes.NewBuffer(make([]byte, 0, stat.Size+bytes.MinRead))
	stat.Size, err = buffer.ReadFrom(io.LimitReader(file, limit+1))
	if err := cmp.Or(err, d.checkReadable(name, stat, limit)); err != nil {
		return nil, stat, err
	}
	return buffer.Bytes(), stat, nil
}

func (d *Dir) checkReadable(name string, stat unix.Stat_t, limit int64) error {
	switch {
	case stat.Mode&unix.S_IFMT != unix.S_IFREG:
		return &fs.PathError{Op: "read", Path: d.Join(name), Err: textfile.ErrNotRegular}
	case stat.Size > limit:
		return &fs.PathError{Op: "read", Path: d.Join(name), Err: &textfile.TooLargeError{Limit: limit}}
	}
	return nil
}

// Names returns the names of the directory's entries in no order, but no more than limit, which must be positive.
func (d *Dir) Names(limit int) ([]string, error) {
	file, err := d.openFile(".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(limit)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return names, err
}

// Create makes a new file that only the daemon's user can open. It fails if the name is taken.
func (d *Dir) Create(name string) (*os.File, error) {
	return d.openFile(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
}

// OpenToUpdate opens an existing file for reading and writing. It does not wait for a FIFO's peer.
func (d *Dir) OpenToUpdate(name string) (*os.File, error) {
	return d.openFile(name, unix.O_RDWR|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
}

// Mkdir makes a directory with the mode 0755, whatever the umask.
func (d *Dir) Mkdir(name string) error {
	const mode = 0o755
	if err := d.call("mkdir", name, func() error { return unix.Mkdirat(d.fd, name, mode) }); err != nil {
		return err
	}
	made, err := d.openFile(name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		// A later attempt would find the directory there, and leave it with the wrong mode.
		_ = d.RemoveDir(name)
		return err
	}
	defer made.Close()
	info, err := made.Stat()
	if err != nil || info.Mode().Perm() == mode {
		return err
	}
	// The setgid bit is inherited from the parent, and decides the group of what is made inside.
	return made.Chmod(mode | info.Mode()&fs.ModeSetgid)
}

// Symlink makes a symlink.
func (d *Dir) Symlink(target, name string) error {
	return d.call("symlink", name, func() error { return unix.Symlinkat(target, d.fd, name) })
}

// Chown sets the owner of an entry.
func (d *Dir) Chown(name string, uid, gid int) error {
	return d.call("chown", name, func() error { return unix.Fchownat(d.fd, name, uid, gid, unix.AT_SYMLINK_NOFOLLOW) })
}

// SetModified sets the modification time of a file, or of a symlink itself.
func (d *Dir) SetModified(name string, at time.Time) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(at.UnixNano())}
	return d.call("utimes", name, func() error {
		return unix.UtimesNanoAt(d.fd, name, times, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// Rename moves an entry of d to a name in another directory, or in d itself, and replaces what was there.
func (d *Dir) Rename(name string, to *Dir, newName string) error {
	return to.call("rename", newName, func() error { return unix.Renameat(d.fd, name, to.fd, newName) })
}

// Remove deletes an entry that is not a directory.
func (d *Dir) Remove(name string) error {
	return d.call("remove", name, func() error { return unix.Unlinkat(d.fd, name, 0) })
}

// RemoveDir deletes an empty directory.
func (d *Dir) RemoveDir(name string) error {
	return d.call("remove", name, func() error { return unix.Unlinkat(d.fd, name, unix.AT_REMOVEDIR) })
}
