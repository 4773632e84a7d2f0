package filestate

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/safepath"
)

// This file writes a file in place, which a directory that is not writable allows, and so does a full disk if the file
// needs no further block. A reader could see half of such a write, so it is only for a service that could not start
// or be rolled back otherwise.

var errCannotOverwrite = errors.New("the file cannot be written in place")

// canOverwrite reports whether a step's file could be written in place.
func (d disk) canOverwrite(s *step) bool {
	return d.openToOverwrite(s, func(*os.File) error { return nil }) == nil
}

func (d disk) overwrite(s *step) error {
	return d.openToOverwrite(s, func(file *os.File) error {
		if _, err := file.WriteAt(s.write.data, 0); err != nil {
			return err
		}
		if err := file.Truncate(int64(len(s.write.data))); err != nil {
			return err
		}
		return file.Sync()
	})
}

// openToOverwrite calls use with a step's file, if that is the daemon's own and has room for the new data. It
// checks the open file, because a user who owns the directory could put a link to another file there at any moment.
func (d disk) openToOverwrite(s *step, use func(*os.File) error) error {
	// The contents are not compared with the record, which a full disk may have kept from being saved.
	isDaemonsOwn := s.before != nil && s.after != nil && s.after.savedOriginal() == s.before.savedOriginal()
	if !isDaemonsOwn || s.write.isSymlink {
		return errCannotOverwrite
	}
	return d.inDir(s.path, func(dir *safepath.Dir, name string) error {
		file, err := dir.OpenToUpdate(name)
		if err != nil {
			return err
		}
		defer file.Close()
		var stat unix.Stat_t
		if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
			return err
		}
		const bytesPerBlock = 512
		isPlain := stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Nlink == 1
		hasRoom := int64(len(s.write.data)) <= max(stat.Size, stat.Blocks*bytesPerBlock)
		if !isPlain || !hasRoom || attributesOf(stat) != s.write.attributes {
			return errCannotOverwrite
		}
		return use(file)
	})
}
