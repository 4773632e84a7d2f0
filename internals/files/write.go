package files

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

const (
	defaultFileMode = 0o644

	// writebackStep is how many bytes are written before the kernel is told to start writing them to disk.
	// The disk then works while the upload continues, and the final fsync is short.
	writebackStep = 32 << 20
)

// Write replaces a file with content, atomically and durably. Whatever fails, the old file is untouched and
// no temporary file is left behind. A symlink at the path is replaced, not followed.
//
// The exception is a mount point, such as a file that is bind-mounted into a container. It cannot be
// replaced, so it is overwritten in place once all of content has been received.
func Write(file client.WriteFile, content io.Reader) error {
	if err := checkAbsolute(file.Path); err != nil {
		return err
	}
	if err := write(file, content); err != nil {
		return fmt.Errorf("cannot write %q: %w", file.Path, err)
	}
	return nil
}

func write(file client.WriteFile, content io.Reader) error {
	attrs, err := resolveAttributes(file.Permissions, defaultFileMode, file.Owner)
	if err != nil {
		return err
	}
	dir, name := filepath.Split(file.Path)
	if name == "" {
		return unix.EISDIR
	}
	if file.MakeDirs {
		if err := makeDirs(dir, attributes{defaultDirMode, attrs.owner}); err != nil {
			return err
		}
	}
	mounted := isMountPoint(file.Path)
	d, err := newDraft(dir)
	if err != nil && mounted {
		d, err = newDraftElsewhere()
	}
	if err != nil {
		return phrase.WithoutPath(err)
	}
	defer d.close()
	if _, err := io.Copy(d, content); err != nil {
		return phrase.WithoutPath(err)
	}
	if !mounted {
		err = d.publish(file.Path, attrs)
	}
	// Renaming onto a mount point that isMountPoint missed fails with EBUSY.
	if mounted || errors.Is(err, unix.EBUSY) {
		return phrase.WithoutPath(d.overwrite(file.Path, attrs, file.Permissions != ""))
	} else if err != nil {
		return phrase.WithoutPath(err)
	}
	return syncDir(dir)
}

// draft is a file that is being written. Where the file system allows, it has
// no name until it is complete: nobody who watches the directory sees it, and
// even a daemon that is killed leaves nothing behind.
type draft struct {
	file *os.File
	// path is the draft's temporary name. named is true while a file exists under that name.
	path  string
	named bool

	// written counts the bytes so far, and flushed counts those that the kernel has been told to write to
	// disk.
	written, flushed int64
}

// newDraft opens a draft in dir, which must end in a slash.
func newDraft(dir string) (*draft, error) {
	d := &draft{path: dir + ".pebble-" + rand.Text()}
	var err error
	d.file, err = os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err == nil {
		if _, err := os.Stat(d.procPath()); err == nil {
			return d, nil
		}
		// Without /proc, a file that has no name could never be given one, so use a named file instead.
		d.file.Close()
	}
	d.named = true
	d.file, err = os.OpenFile(d.path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	return d, err
}

// procPath returns the path in /proc through which a draft with no name can be linked.
func (d *draft) procPath() string {
	return "/proc/self/fd/" + strconv.Itoa(int(d.file.Fd()))
}

func (d *draft) Write(p []byte) (int, error) {
	n, err := d.file.Write(p)
	d.written += int64(n)
	// Flush only whole steps. The last page may be written to again, so it waits for the next step.
	end := d.written - d.written%writebackStep
	if end > d.flushed {
		// This is only a hint to the kernel. The final fsync reports any failure.
		_ = unix.SyncFileRange(int(d.file.Fd()), d.flushed, end-d.flushed, unix.SYNC_FILE_RANGE_WRITE)
		d.flushed = end
	}
	return n, err
}

// publish gives the finished draft its attributes, syncs it, and renames it to path.
func (d *draft) publish(path string, attrs attributes) error {
	if err := attrs.apply(d.file); err != nil {
		return err
	}
	if err := d.file.Sync(); err != nil {
		return err
	}
	if !d.named {
		// A link cannot replace a file, so the draft is first linked under its temporary name.
		if err := unix.Linkat(unix.AT_FDCWD, d.procPath(), unix.AT_FDCWD, d.path, unix.AT_SYMLINK_FOLLOW); err != nil {
			return err
		}
		d.named = true
	}
	if err := unix.Rename(d.path, path); err != nil {
		return err
	}
	d.named = false
	return nil
}

// close discards the draft, unless it was published.
func (d *draft) close() {
	d.file.Close()
	if d.named {
		// Any error here is ignored, as the caller already has the outcome of the write to report.
		_ = os.Remove(d.path)
	}
}

// syncDir makes a rename in a directory durable. It is not an error if the directory cannot be synced at all.
func syncDir(path string) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err == nil {
		defer dir.Close()
		err = dir.Sync()
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// isMountPoint reports whether something is mounted on path. Linux reports that only since 5.8, so on an
// older kernel it is always false.
func isMountPoint(path string) bool {
	var info unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, 0, &info)
	return err == nil && info.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// newDraftElsewhere opens a draft for a mount point whose own directory cannot be written, as under a
// read-only root. It tries the temporary directory, and then memory.
func newDraftElsewhere() (*draft, error) {
	if d, err := newDraft(os.TempDir() + "/"); err == nil {
		return d, nil
	}
	fd, err := unix.MemfdCreate("push", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &draft{file: os.NewFile(uintptr(fd), "push")}, nil
}

// overwrite copies a finished draft into a file that cannot be replaced. Every step that is likely to fail
// comes before the first byte is changed. Whoever mounted the file shares it, so it keeps its mode unless
// setMode is true.
func (d *draft) overwrite(path string, attrs attributes, setMode bool) error {
	file, err := os.OpenFile(path, os.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return errors.New("it is a mount point, and not a regular file")
	}
	// Reserve the room first, so that a full disk leaves the file unchanged. Other errors are harmless: they
	// mean that the draft is empty, or that the file system cannot reserve room.
	err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, d.written)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return err
	}
	if attrs.owner != nil {
		if err := file.Chown(attrs.owner.UID, attrs.owner.GID); err != nil {
			return err
		}
	}
	if setMode && attrs.mode != info.Mode() {
		if err := file.Chmod(attrs.mode); err != nil {
			return err
		}
	}
	if _, err := io.Copy(file, io.NewSectionReader(d.file, 0, d.written)); err != nil {
		return err
	}
	return errors.Join(file.Truncate(d.written), file.Sync())
}
