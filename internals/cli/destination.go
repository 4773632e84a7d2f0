package cli

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/pebble/pebble/internals/phrase"
)

// destination is the local file that "pebble pull" writes. The new content goes to a scratch file, which
// is the embedded File, until commit. A pull that fails therefore leaves the old file whole.
type destination struct {
	*os.File
	// path is the file to replace, with links resolved. It is empty for a device or a pipe, which is
	// written directly.
	path string
	// old is the file that is at the path now, open for writing, or nil if there is none.
	old *os.File
}

// openDestination prepares to write the local file at path, which may or may not exist. It does not change
// that file.
func openDestination(path string) (*destination, error) {
	// Opening the old file for writing also fails early if it is a directory, or is read-only.
	old, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		d := &destination{path: followLinks(path)}
		d.File, err = createScratch(filepath.Dir(d.path), 0o666)
		return d, phrase.WithoutPath(err)
	} else if err != nil {
		return nil, phrase.WithoutPath(err)
	}
	info, err := old.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return &destination{File: old}, phrase.WithoutPath(err)
	}

	d := &destination{path: followLinks(path), old: old}
	d.File, err = createScratch(filepath.Dir(d.path), 0o600)
	if err != nil {
		// The user may be allowed to write the file, but not its directory.
		d.File, err = createScratch(os.TempDir(), 0o600)
	}
	if err != nil {
		return nil, errors.Join(phrase.WithoutPath(err), old.Close())
	}
	return d, nil
}

func createScratch(dir string, mode fs.FileMode) (*os.File, error) {
	return os.OpenFile(filepath.Join(dir, ".pebble-pull-"+rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
}

// followLinks returns the file that writing to path would reach, even if that file does not exist yet.
func followLinks(path string) string {
	const maxLinks = 40
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil && !filepath.IsAbs(target) {
			target = filepath.Join(dir, target)
		}
		path = target
	}
	return path
}

// commit puts the new content in place.
func (d *destination) commit() error {
	switch {
	case d.path == "":
		return d.Close()
	case d.old == nil:
		if err := d.Close(); err != nil {
			return err
		}
		return os.Rename(d.Name(), d.path)
	}
	if d.copyOwnerAndMode() {
		if err := os.Rename(d.Name(), d.path); err == nil {
			return d.Close()
		}
	}
	// A rename cannot replace a bind mount, a file with other hard links, or another user's file, so the
	// old file is overwritten in place.
	if _, err := d.Seek(0, io.SeekStart); err != nil {
		return err
	}
	size, err := io.Copy(d.old, d.File)
	if err != nil {
		return err
	}
	return errors.Join(d.old.Truncate(size), d.old.Close())
}

// copyOwnerAndMode gives the scratch file the owner and mode of the old file. It reports whether a rename
// would now change nothing but the content, which is not so if the old file has other hard links.
func (d *destination) copyOwnerAndMode() bool {
	info, err := d.old.Stat()
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Nlink == 1 && d.Chown(int(stat.Uid), int(stat.Gid)) == nil && d.Chmod(info.Mode().Perm()) == nil
}

// discard closes the files, and removes the scratch file. After commit, it leaves the new content in place.
func (d *destination) discard() {
	_ = d.Close()
	if d.old != nil {
		_ = d.old.Close()
	}
	if d.path != "" {
		_ = os.Remove(d.Name())
	}
}
