// This file implements PEBBLE_COPY_ONCE, which fills an empty $PEBBLE from another directory.

package daemon

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// isLostAndFound reports whether entry is the lost+found directory that a newly formatted volume comes with.
func isLostAndFound(entry fs.DirEntry) bool { return entry.Name() == "lost+found" && entry.IsDir() }

// copyOnce copies source into dir, if dir is empty. After a failure it removes what it has copied. Otherwise the next
// start would find that dir is not empty, and would go on with half of the files.
func copyOnce(source string, dir *os.File) error {
	// Reading two entries is enough, as only one of them can be lost+found.
	present, _ := dir.ReadDir(2)
	if len(slices.DeleteFunc(present, isLostAndFound)) > 0 {
		return nil
	}
	entries, err := os.ReadDir(source)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	entries = slices.DeleteFunc(entries, isLostAndFound)
	if err == nil {
		err = copyEntries(source, dir.Name(), entries, dir.Name())
	}
	if err != nil {
		for _, entry := range entries {
			_ = os.RemoveAll(filepath.Join(dir.Name(), entry.Name()))
		}
		return fmt.Errorf("cannot copy PEBBLE_COPY_ONCE: %w", err)
	}
	return nil
}

// copyEntries copies entries of the directory from into the directory to, and keeps their modes and symlinks. The
// destination is the root of the whole copy, which is skipped in case it lies inside the source.
func copyEntries(from, to string, entries []fs.DirEntry, destination string) error {
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return err
		}
		source := filepath.Join(from, entry.Name())
		if source == filepath.Clean(destination) {
			continue
		}
		if err := copyEntry(source, filepath.Join(to, entry.Name()), info.Mode(), destination); err != nil {
			return err
		}
	}
	return nil
}

// copyEntry copies a regular file, a symlink or a directory. It skips anything else, such as a socket.
func copyEntry(source, target string, mode fs.FileMode, destination string) error {
	switch {
	case mode.IsRegular():
		return copyFile(source, target, mode.Perm())
	case mode&fs.ModeSymlink != 0:
		link, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return os.Symlink(link, target)
	case mode.IsDir():
		entries, err := os.ReadDir(source)
		if err != nil {
			return err
		}
		return errors.Join(os.Mkdir(target, mode.Perm()|0o700), copyEntries(source, target, entries, destination))
	}
	return nil
}

func copyFile(source, target string, mode fs.FileMode) error {
	in, err := os.Open(source)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Chmod(mode), out.Close())
}
