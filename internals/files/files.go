// Package files is the file system as the API offers it: list, read, write,
// make directories and remove. Paths are absolute, the umask never applies,
// and nothing here blocks on a FIFO or a device.
package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/textfile"
)

// ErrRelative is the cause of the error for a path that is not absolute.
var ErrRelative = errors.New("paths must be absolute")

// Kind returns the kind that the API gives clients for an error from this package.
func Kind(err error) client.ErrorKind {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return client.ErrorKindNotFound
	case errors.Is(err, fs.ErrPermission):
		return client.ErrorKindPermissionDenied
	}
	return client.ErrorKindGenericFileError
}

// Open opens a regular file for reading, following symlinks.
func Open(path string) (*os.File, error) {
	if _, err := stat(path); err != nil {
		return nil, err
	}
	return textfile.OpenRegular(path)
}

// Remove removes a file, a symlink or an empty directory. With target.Recursive it removes a whole tree. It
// never follows a symlink.
func Remove(target client.RemovePath) error {
	err := checkAbsolute(target.Path)
	switch {
	case err != nil:
		return err
	case filepath.Clean(target.Path) == "/":
		// Such a path most likely comes from an unset variable in the client's script.
		return fmt.Errorf("cannot remove %q: it is the root directory", target.Path)
	case target.Recursive:
		return os.RemoveAll(target.Path)
	}
	return os.Remove(target.Path)
}

// stat is os.Stat for an absolute path. It does not wrap the system's error, since clients match its text.
func stat(path string) (fs.FileInfo, error) {
	if err := checkAbsolute(path); err != nil {
		return nil, err
	}
	return os.Stat(path)
}

func checkAbsolute(path string) error {
	if !filepath.IsAbs(path) {
		return fmt.Errorf("cannot use %q: %w", path, ErrRelative)
	}
	return nil
}

// attributes are the mode and the owner to give a new file or directory.
type attributes struct {
	mode fs.FileMode
	// owner is nil for the daemon's own user.
	owner *account.Account
}

// resolveAttributes parses a request's permissions and looks up its owner. fallback is the mode if the
// request gives none.
func resolveAttributes(
	permissions client.Permissions, fallback fs.FileMode, owner client.Owner,
) (attrs attributes, err error) {
	attrs.mode = fallback
	if permissions != "" {
		attrs.mode, err = permissions.Mode()
		if err != nil {
			return attrs, err
		}
	}
	attrs.owner, err = account.Spec(owner).Resolve()
	return attrs, err
}

// apply sets the mode and the owner of an open file. It uses the descriptor and not the path, because anyone
// who can write to the directory could swap the path for a symlink.
func (a attributes) apply(file *os.File) error {
	if err := file.Chmod(a.mode); err != nil {
		return err
	}
	if a.owner == nil {
		return nil
	}
	return file.Chown(a.owner.UID, a.owner.GID)
}

const defaultDirMode = 0o755

// MakeDir makes a directory, and with dir.MakeParents its missing parents too. Every directory that it makes
// gets the mode and the owner that dir asks for. A directory that exists already is left as it is.
func MakeDir(dir client.MakeDir) error {
	if err := checkAbsolute(dir.Path); err != nil {
		return err
	}
	attrs, err := resolveAttributes(dir.Permissions, defaultDirMode, dir.Owner)
	if err != nil {
		return fmt.Errorf("cannot make directory %q: %w", dir.Path, err)
	}
	if dir.MakeParents {
		return makeDirs(dir.Path, attrs)
	}
	return makeDir(dir.Path, attrs)
}

// makeDirs makes a directory and its missing parents. It succeeds even if another request makes the same
// directories at the same time.
func makeDirs(path string, attrs attributes) error {
	err := makeDir(path, attrs)
	parent, _ := filepath.Split(strings.TrimRight(path, "/"))
	if errors.Is(err, fs.ErrNotExist) && parent != "" {
		if err := makeDirs(parent, attrs); err != nil {
			return err
		}
		err = makeDir(path, attrs)
	}
	if err != nil {
		if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
			return nil
		}
	}
	return err
}

// makeDir makes one directory with its attributes. If they cannot be applied, it removes the directory again.
func makeDir(path string, attrs attributes) error {
	if trimmed := strings.TrimRight(path, "/"); trimmed != "" {
		// A trailing slash would make the kernel follow a symlink in spite of O_NOFOLLOW.
		path = trimmed
	}
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err == nil {
		defer dir.Close()
		err = attrs.apply(dir)
	}
	if err != nil {
		// Any error here is ignored, as the first error is the one to report.
		_ = unix.Rmdir(path)
	}
	return err
}
