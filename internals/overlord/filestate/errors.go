package filestate

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

// This file words the errors of Put. None holds any of a file's contents.

var (
	errOriginalTooLarge = errors.New("the file that is there is larger than the limit of 4 MiB, " +
		"so it cannot be kept to be restored; remove it first")
	errOriginalUnreadable = fmt.Errorf("the file that is there cannot be read, so it cannot be kept to be restored: %w",
		unix.EACCES)
	errSpecialFile = errors.New("a FIFO, a socket or a device is there; remove it first")
	errDirectory   = errors.New("a directory is there that is not the daemon's to remove; " +
		"remove it, or declare the files inside it")
	errSuperseded = errors.New("a later write of the service's files has begun")
)

func ownerRefused(owner attributes, cause error) error {
	return fmt.Errorf(`the daemon may not give it to uid %d and gid %d: %w; run the daemon as root with CAP_CHOWN, `+
		`or leave out "user" and "group"`, owner.UID, owner.GID, phrase.WithoutPath(cause))
}

// failure says that a verb, such as "write", could not be done to a path. It adds the likely cure, if one is known.
func failure(verb, path string, cause error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](cause); ok {
		if pathErr.Path == path || plan.IsTemporary(pathErr.Path) {
			cause = pathErr.Err
		}
	}
	return fmt.Errorf("cannot %s %q: %w%s", verb, path, cause, cure(cause))
}

func cure(err error) string {
	switch {
	case errors.Is(err, unix.EROFS):
		return "; mount a writable volume on its directory, or declare another path"
	case errors.Is(err, unix.EBUSY):
		return "; a file that is mounted by itself cannot be renamed over, " +
			`so mount it elsewhere and name that path as the "source"`
	case errors.Is(err, unix.EACCES):
		return "; declare a path in a directory that belongs to the daemon's user"
	case errors.Is(err, unix.ENOTDIR):
		return "; a file is in the place of one of its directories"
	}
	return ""
}
