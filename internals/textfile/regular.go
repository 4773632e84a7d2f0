package textfile

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// ErrNotRegular is the cause of OpenRegular's error for a directory, FIFO,
// socket or device.
var ErrNotRegular = errors.New("not a regular file")

// OpenRegular opens a regular file, following symlinks. The daemon uses it for
// every path that a user names, as opening a FIFO or a device can block.
func OpenRegular(path string) (*os.File, error) {
	notRegular := &fs.PathError{Op: "open", Path: path, Err: ErrNotRegular}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, notRegular
	}
	// The path may have been swapped since, so open warily and look again.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, notRegular
	}
	return file, nil
}

// ReadRegular is Read, for regular files only.
func ReadRegular(path string, limit int64) ([]byte, error) {
	file, err := OpenRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readOpen(file, limit)
}
