package plan

import (
	"io/fs"
	"reflect"
	"slices"
	"strings"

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
	// IsExpanded means that Data may hold the values of variables, which must never be saved.
	IsExpanded bool
}

// Input returns the name under which the file is hashed.
func (f File) Input() string { return filesPrefix + f.Entry }

// SameFiles reports whether two revisions put the same files in place. A nil revision has no files.
func (r *Revision) SameFiles(other *Revision) bool {
	if !slices.Equal(r.fileDigests(), other.fileDigests()) {
		return false
	}
	if len(r.fileDigests()) == 0 {
		return true
	}
	// Files that name a private port differ from one process to the next.
	return r.filesArePrivate == other.filesArePrivate && r.filePorts() == other.filePorts()
}

// filePorts returns the private ports that the revision's files name, or nil.
func (r *Revision) filePorts() *PrivatePorts {
	if r.filesArePrivate {
		return r.privatePorts
	}
	return nil
}

func (r *Revision) fileDigests() Pairs {
	if r == nil {
		return nil
	}
	return r.digests
}

// SameFileKeys reports whether two configs have the same "env-files", "env-from", "watch", "watch-restart" and
// "files". It does not compare what those files hold, even if WithSources has fixed it.
func (c *Config) SameFileKeys(other *Config) bool {
	sameVariables := slices.Equal(c.EnvFiles, other.EnvFiles) && slices.Equal(c.EnvFrom, other.EnvFrom)
	sameWatches := slices.Equal(c.Watch, other.Watch) && slices.Equal(c.watchRestart, other.watchRestart)
	return sameVariables && sameWatches && reflect.DeepEqual(c.Files, other.Files)
}

// OnlyFiles reports whether watched files and declared files are all that changed.
func (c Changes) OnlyFiles() bool {
	return !slices.ContainsFunc(c, func(input string) bool {
		return isNotWatched(input) && !strings.HasPrefix(input, filesPrefix)
	})
}
