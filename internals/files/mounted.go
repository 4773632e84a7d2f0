package files

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// isMountPoint may miss one: Linux says so only since 5.8.
func isMountPoint(path string) bool {
	var info unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, 0, &info) == nil && info.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// newDraftElsewhere is for a mount point in a directory that cannot be written,
// as under a read-only root. Memory is the last resort.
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

// overwrite copies a whole draft into a file that cannot be replaced. All that
// is likely to fail comes before the first byte is changed. The file is also
// someone else's, so it keeps its mode unless setMode.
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
	// Other errors mean an empty draft, or a file system that cannot reserve room.
	if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, d.written); errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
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
