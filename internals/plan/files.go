package plan

import (
	"io/fs"
	"slices"

	"github.com/pebble/pebble/internals/account"
)

// filesPrefix begins the name of each input that is an entry of "files". The entry's path follows it.
const filesPrefix = "files."

// File is one regular file that the daemon puts in place for a revision.
type File struct {
	// Path is absolute and clean.
	Path string
	// Entry is the path under "files" that the file comes from. It differs from Path only if the entry's source
	// is a directory.
	Entry string
	// Data may be secret, so it must never be logged.
	Data  string
	Mode  fs.FileMode
	Owner account.Spec
}

// Input returns the name under which the file is hashed.
func (f File) Input() string { return filesPrefix + f.Entry }

// SameFiles reports whether two revisions put the same files in place. A nil revision has no files.
func (r *Revision) SameFiles(other *Revision) bool {
	return slices.Equal(r.fileDigests(), other.fileDigests())
}

func (r *Revision) fileDigests() Pairs {
	if r == nil {
		return nil
	}
	return r.digests
}
