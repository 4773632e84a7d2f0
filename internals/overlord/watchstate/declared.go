package watchstate

import (
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/safepath"
)

// This file watches the paths that the daemon writes, so that an edit from outside is noticed. It opens no file, and
// only notes what lstat says of each. None of that is hashed, and no error is reported: the package that writes the
// files decides whether one was really edited, and reports the paths that it cannot reach.

// noteDeclared notes the state of a declared file, or of the files below a declared directory.
func (r *reading) noteDeclared(path string) {
	r.follow("/", filepath.Dir(path))
	parent, err := safepath.OpenDir(filepath.Dir(path), r.visit)
	if err != nil {
		return
	}
	defer parent.Close()
	name := filepath.Base(path)
	r.interestIn(parent.Path(), entryEvents).names[name] = true
	r.noteEntry(parent, name)
	// A declared directory may be a trusted symlink, through which its files are written.
	if dir, err := parent.OpenDir(name); err == nil {
		r.noteTree(dir, 0)
		dir.Close()
	}
}

// noteEntry notes the state of an entry, unless it is a directory, and reports whether it is one.
func (r *reading) noteEntry(dir *safepath.Dir, name string) (isDir bool) {
	stat, err := dir.Stat(name)
	fileType := stat.Mode & unix.S_IFMT
	if err != nil || fileType == unix.S_IFDIR {
		return err == nil
	}
	path := dir.Join(name)
	// Any write, and any change of mode or owner, moves the ctime. The other fields cover a coarse clock.
	r.values[path] = fmt.Sprint(stat.Ctim, stat.Ino, stat.Size, stat.Mode, stat.Uid, stat.Gid)
	if fileType == unix.S_IFREG && r.needsOwnWatch(path) {
		r.interestIn(path, writeEvents)
	}
	return false
}

// noteTree notes the state of the files below a directory, as far as the limits on one item allow.
func (r *reading) noteTree(dir *safepath.Dir, depth int) {
	if r.entries <= 0 || depth > maxDepth {
		return
	}
	r.interestIn(dir.Path(), entryEvents|writeEvents).patterns[everyName] = true
	names, _ := dir.Names(int(r.entries))
	r.entries -= int64(len(names))
	for _, name := range names {
		if plan.IsTemporary(name) || !r.noteEntry(dir, name) {
			continue
		}
		if child, err := dir.OpenDir(name); err == nil {
			r.noteTree(child, depth+1)
			child.Close()
		}
	}
}
