package filestate

import (
	"path/filepath"
	"slices"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/safepath"
)

// This file decides what a transaction does at each path. It changes nothing on the disk.

// step is what a transaction does at one path. With neither write nor deletes, only the record changes.
type step struct {
	// path is the real path. shown is the path for errors, which for a wanted file is the declared one.
	path, shown string
	// before is the record that the transaction found, and after is the record once the step is done. Either may
	// be nil.
	before, after *record

	// write is the declared file or the original to put at the path, by way of the temporary path staged.
	write  *content
	staged string
	// lastModified is the modification time of what is at the path before the write, as in found.
	lastModified int64
	// overwrites is true if the file could not be staged, so that it is to be written in place.
	overwrites bool
	// deletes is true if the daemon's file at the path is to be deleted.
	deletes bool
	// placed is what the path of a wanted file holds once the step is done.
	placed fingerprint
	isDone bool
}

// failure returns the error for a step that could not be done.
func (s *step) failure(cause error) error {
	switch {
	case s.after != nil && !s.deletes:
		return failure("write", s.shown, cause)
	case s.write != nil:
		return failure("restore the original of", s.shown, cause)
	}
	return failure("remove", s.shown, cause)
}

// pendingRecord returns the record that is right both before and after the step, for a daemon that is killed.
func (s *step) pendingRecord() *record {
	if s.write == nil {
		return s.before
	}
	if s.after == nil {
		pending := *s.before
		pending.Staged = s.staged
		return &pending
	}
	pending := *s.after
	pending.Staged = s.staged
	if s.before != nil {
		pending.Digests = slices.Compact(slices.Concat(s.before.Digests, s.after.Digests))
	}
	return &pending
}

// planDrop decides the step for a recorded path that is not wanted.
func (t *transaction) planDrop(path string, rec *record) (*step, error) {
	s := &step{path: path, shown: path, before: rec}
	now, err := t.disk.look(path)
	if safepath.IsUntrusted(err) {
		// The real path had no symlink when it was written, so the directory that held the file has been replaced.
		return s, nil
	} else if err != nil {
		return nil, s.failure(err)
	}
	isMadeDir := now.kind == directory && t.m.isMadeDir(path)
	staysADirectory := t.wanted.above[path]
	if isMadeDir && !staysADirectory {
		willGo, err := t.willBeEmptied(path)
		if err != nil {
			return nil, s.failure(err)
		}
		staysADirectory = !willGo
	}
	switch {
	case rec.original == nil:
		s.deletes = rec.wrote(now)
	case staysADirectory:
		// The original cannot come back until the directory has gone.
		s.deletes = rec.wrote(now)
		s.after = &record{Service: t.service, original: rec.original}
	case now.kind == specialFile, now.kind == directory && !isMadeDir:
		// Somebody has put this there on purpose, and restoring the original would delete it.
	case !rec.original.content().isAt(now):
		s.write = rec.original.content()
		s.lastModified = now.modified
	}
	return s, nil
}

// planWrite decides the step for a wanted file. rec is nil if the path has no record.
func (t *transaction) planWrite(file wantedFile, rec *record) (*step, error) {
	s := &step{path: file.realPath, shown: file.Path, before: rec, placed: file.content.fingerprint}
	now, err := t.disk.look(s.path)
	if err != nil {
		return nil, failure("write", s.shown, err)
	}
	// While no daemon ran, the file may have been replaced for good, as by a new image of the container. But it may
	// also have been edited, so a file that had secrets filled in never becomes an original, which would be saved.
	mayBeReplaced := rec != nil && rec.isInherited && rec.original == nil && !rec.WasExpanded
	isFirstWrite := rec == nil
	// If a recorded path holds exactly what is wanted, the last daemon wrote that, but could not save the new digest.
	isInPlace := file.content.isAt(now)
	if mayBeReplaced && !rec.wrote(now) && !isInPlace {
		isFirstWrite = true
	}
	if isFirstWrite && isInPlace {
		// The daemon has not written this file, so it keeps no record, and a drop will leave the file alone.
		return s, nil
	}
	s.after = &record{
		Service:     t.service,
		Digests:     []string{file.content.digest},
		WasExpanded: file.IsExpanded,
		original:    rec.savedOriginal(),
	}
	if isInPlace {
		return s, nil
	}
	if err := t.checkReplaceable(s.path, now, isFirstWrite); err != nil {
		return nil, s.failure(err)
	}
	canBeKept := now.kind == regularFile || now.kind == symlink
	if isFirstWrite && canBeKept {
		s.after.original = &original{Data: now.data, IsSymlink: now.kind == symlink, attributes: now.attributes}
	}
	s.write = file.content
	s.lastModified = now.modified
	return s, nil
}

// checkReplaceable returns an error if writing a path would destroy something that could not be brought back.
func (t *transaction) checkReplaceable(path string, now found, isFirstWrite bool) error {
	switch {
	case now.kind == specialFile:
		return errSpecialFile
	case now.kind == oversizedFile && isFirstWrite:
		return errOriginalTooLarge
	case now.kind == unreadableFile && isFirstWrite:
		return errOriginalUnreadable
	case now.kind == directory:
		willGo, err := t.willBeEmptied(path)
		if err == nil && !willGo {
			return errDirectory
		}
		return err
	}
	return nil
}

// willBeEmptied reports whether the daemon made a directory, and the steps decided so far delete all the files in it.
func (t *transaction) willBeEmptied(path string) (bool, error) {
	if !t.m.isMadeDir(path) {
		return false, nil
	}
	dir, err := safepath.OpenDir(path, t.disk.visit)
	if safepath.IsMissing(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	// If there are more entries than files to delete, one of those that are listed is sure to stay.
	names, err := dir.Names(len(t.deleted) + plan.MaxFiles)
	dir.Close()
	if err != nil {
		return false, err
	}
	for _, name := range names {
		entry := filepath.Join(path, name)
		if t.deleted[entry] {
			continue
		}
		if willGo, err := t.willBeEmptied(entry); !willGo {
			return false, err
		}
	}
	return true, nil
}

// temporaryPath returns where to stage the file for a path. The name is the same each time, so that the litter of a
// killed daemon can be found even if no state is kept.
func (t *transaction) temporaryPath(path string) string {
	dir := filepath.Dir(path)
	for parent := range parents(path) {
		if t.deleted[parent] {
			// This directory cannot be made until the file of the same name has been deleted.
			dir = filepath.Dir(parent)
		}
	}
	return filepath.Join(dir, plan.TemporaryPrefix+digestOf([]byte(t.service + "\x00" + path))[:16])
}
