package watchstate

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/safepath"
	"github.com/pebble/pebble/internals/textfile"
)

// This file reads the items whose bytes the daemon hands on to a service: the "source" of a declared file, and a
// file of "env-from". They are read through safepath, or a user could have the daemon hand on any file.
//
// Kubernetes updates a volume by pointing one symlink at a new directory. So a reading notes each symlink on its way
// before it reads through that link, and is repeated if a link has changed by its end.

const (
	// maxRereads is how often a reading is repeated because a symlink was swapped during it.
	maxRereads = 10
	// maxDepth bounds the nesting of directories, each level of which holds a descriptor.
	maxDepth = 64
	// versionLink is the symlink to the present version of a Kubernetes volume.
	versionLink = "..data"
)

var errKeepsChanging = errors.New("a symlink was replaced each time that the files were read")

// readCopy reads an item of the kind copySource or variableFile.
func readCopy(it item, visit func(string)) *reading {
	for rereads := 0; ; rereads++ {
		r := newReading(nil, visit)
		r.links = make(map[string]string)
		r.bytes = plan.MaxFilesSize
		if it.kind == variableFile {
			r.err = r.copyVariable(it.path)
		} else {
			r.err = r.copySource(it.path)
		}
		if r.linksHaveChanged() {
			if rereads < maxRereads {
				continue
			}
			r.err = cannotRead(it.path, errKeepsChanging)
		}
		if r.err != nil {
			r.copied = nil
		}
		return r
	}
}

// noteLink remembers the first target that a reading has seen a symlink with, if the reading tracks its links.
func (r *reading) noteLink(path, target string) {
	if _, known := r.links[path]; !known && r.links != nil {
		r.links[path] = target
	}
}

func (r *reading) linksHaveChanged() bool {
	for path, target := range r.links {
		r.visit(path)
		if now, err := os.Readlink(path); err != nil || now != target {
			return true
		}
	}
	return false
}

// firstOfAnotherVersion returns the index of a part that was read through a symlink which had another target when
// an earlier part was read. It returns -1 if there is none.
func firstOfAnotherVersion(parts []*contents) int {
	targets := make(map[string]string)
	for i, part := range parts {
		for path, target := range part.links {
			if earlier, known := targets[path]; known && earlier != target {
				return i
			}
			targets[path] = target
		}
	}
	return -1
}

func cannotRead(path string, cause error) error {
	return fmt.Errorf("cannot read %q: %w", path, phrase.WithoutPath(cause))
}

func isTooLarge(err error) bool {
	_, tooLarge := errors.AsType[*textfile.TooLargeError](err)
	return tooLarge
}

// copyVariable reads a file of "env-from".
func (r *reading) copyVariable(path string) error {
	r.follow("/", path)
	dir, name, err := safepath.Find(path, r.visit)
	if err != nil {
		return cannotRead(path, err)
	}
	defer dir.Close()
	if name == "" {
		return cannotRead(path, textfile.ErrNotRegular)
	}
	data, _, err := dir.ReadFile(name, plan.MaxVariableSize)
	if isTooLarge(err) {
		return fmt.Errorf("%q %w", path, plan.ErrVariableTooLarge)
	} else if err != nil {
		return cannotRead(path, err)
	}
	r.copied = []plan.CopiedFile{{Data: string(data)}}
	return nil
}

// copySource reads the file at a path, or all the files below it.
func (r *reading) copySource(path string) error {
	r.follow("/", path)
	dir, name, err := safepath.Find(path, r.visit)
	if err != nil {
		return cannotRead(path, err)
	}
	defer dir.Close()
	c := &copier{reading: r, source: path}
	if name != "" {
		return c.copyFile(dir, name, "")
	}
	return c.copyDir(dir, "", nil)
}

// copier reads the files of one source. In its methods, relative is a path that starts from the source.
type copier struct {
	*reading
	source string
}

// copyDir reads the files below a directory. ancestors has the real paths of the directories that led to it.
func (c *copier) copyDir(dir *safepath.Dir, relative string, ancestors []string) error {
	path := filepath.Join(c.source, relative)
	if slices.Contains(ancestors, dir.Path()) {
		// A symlink leads back up, to files that are being copied already.
		return nil
	}
	if len(ancestors) > maxDepth {
		return fmt.Errorf("%q nests directories deeper than the limit of %d", c.source, maxDepth)
	}
	c.interestIn(dir.Path(), entryEvents|writeEvents).patterns[everyName] = true
	// The list of names belongs to a version too, so the link to that version is noted first.
	c.follow(dir.Path(), versionLink)
	names, err := dir.Names(int(c.entries) + 1)
	if err != nil {
		return cannotRead(path, err)
	}
	c.entries -= int64(len(names))
	if c.entries < 0 {
		return fmt.Errorf("%q has more than the limit of %d directory entries", c.source, maxEntries)
	}
	slices.Sort(names)
	for _, name := range names {
		if strings.HasPrefix(name, "..") || plan.IsTemporary(name) {
			continue
		}
		err := c.copyEntry(dir, name, filepath.Join(relative, name), append(ancestors, dir.Path()))
		// A symlink that leads nowhere, a FIFO, a socket and a device have nothing to copy.
		isSkipped := safepath.IsMissing(err) || errors.Is(err, textfile.ErrNotRegular)
		if err != nil && !isSkipped {
			return err
		}
	}
	return nil
}

func (c *copier) copyEntry(parent *safepath.Dir, entry, relative string, ancestors []string) error {
	path := filepath.Join(c.source, relative)
	if !utf8.ValidString(entry) {
		// The names are saved as JSON, which would alter this one.
		return fmt.Errorf("%q has a name that is not UTF-8", path)
	}
	c.follow(parent.Path(), entry)
	dir, name, err := parent.Find(entry)
	if err != nil {
		return cannotRead(path, err)
	}
	defer dir.Close()
	if name == "" {
		return c.copyDir(dir, relative, ancestors)
	}
	return c.copyFile(dir, name, relative)
}

func (c *copier) copyFile(dir *safepath.Dir, name, relative string) error {
	path := filepath.Join(c.source, relative)
	data, stat, err := dir.ReadFile(name, plan.MaxFileSize)
	c.bytes -= int64(len(data))
	switch {
	case isTooLarge(err):
		return fmt.Errorf("%q %w", path, plan.ErrFileTooLarge)
	case err != nil:
		return cannotRead(path, err)
	case len(c.copied) == plan.MaxFiles:
		return fmt.Errorf("%q %w", c.source, plan.ErrTooManyFiles)
	case c.bytes < 0:
		return fmt.Errorf("%q %w", c.source, plan.ErrFilesTooLarge)
	}
	mode := fs.FileMode(stat.Mode).Perm()
	c.copied = append(c.copied, plan.CopiedFile{Name: relative, Data: string(data), Mode: mode})
	return nil
}
