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
)

const defaultDirMode = 0o755

// MakeDir makes a directory. Every level that it makes gets the mode and the
// owner, and one that already exists is left as it is.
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

// makeDirs succeeds even if another request makes the same directories at once.
func makeDirs(path string, attrs attributes) error {
	err := makeDir(path, attrs)
	if parent, _ := filepath.Split(strings.TrimRight(path, "/")); errors.Is(err, fs.ErrNotExist) && parent != "" {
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

// makeDir makes one directory with its attributes, or nothing.
func makeDir(path string, attrs attributes) error {
	if trimmed := strings.TrimRight(path, "/"); trimmed != "" {
		path = trimmed // a trailing slash would defeat O_NOFOLLOW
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
		_ = unix.Rmdir(path) // the first error says more
	}
	return err
}
