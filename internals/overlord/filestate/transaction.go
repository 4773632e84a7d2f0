package filestate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/safepath"
)

// This file runs the phases of a transaction, which the package's comment lists.

// transaction is the work of one Put.
type transaction struct {
	m       *Manager
	service string
	disk    disk
	// insists means that the service is down or on a bad config without these files. A file is then written in place
	// if it cannot be staged, and is written even if its record cannot be saved.
	insists bool

	// wanted has the real paths of the declared files.
	wanted pathSet
	// claimed has the paths that the transaction may change, and done is closed when it has ended. Other
	// transactions read both.
	claimed pathSet
	done    chan struct{}

	steps []*step
	// deleted has the paths of the steps that delete a file.
	deleted map[string]bool
	// madeDirs has the directories that this transaction has made, each after its parent.
	madeDirs []string
}

// wantedFile is a declared file with its path and its owner resolved.
type wantedFile struct {
	plan.File
	realPath string
	content  *content
}

// run puts the files in place, and returns them as they then are.
func (t *transaction) run(ctx context.Context, files []plan.File) ([]placedFile, error) {
	defer t.release()
	wanted, err := t.resolve(files)
	if err != nil {
		return nil, err
	}
	records, err := t.claim(ctx)
	if err != nil {
		return nil, err
	}
	t.sweep(wanted, records)
	writes, err := t.planSteps(wanted, records)
	if err != nil {
		return nil, err
	}
	defer t.settleRecords()
	if err := t.savePendingRecords(ctx); err != nil {
		return nil, err
	}
	err = t.stage(ctx)
	if err == nil {
		err = t.apply()
	}
	if err != nil {
		t.unstage()
		return nil, err
	}
	placed := make([]placedFile, len(files))
	for i, file := range files {
		placed[i] = placedFile{file.Path, file.Input(), writes[i].placed}
	}
	return placed, nil
}

// resolve finds the real path and the owner of each file.
func (t *transaction) resolve(files []plan.File) (wanted []wantedFile, err error) {
	t.wanted = newPathSet()
	realDirs := make(map[string]string)
	for _, file := range files {
		dir := filepath.Dir(file.Path)
		if realDirs[dir] == "" {
			realDirs[dir], err = t.disk.realDir(dir)
			if err != nil {
				return nil, failure("write", file.Path, err)
			}
		}
		realPath := filepath.Join(realDirs[dir], filepath.Base(file.Path))
		if t.wanted.overlaps(realPath) {
			return nil, failure("write", file.Path, fmt.Errorf("another declared path leads to %q too", realPath))
		}
		t.wanted.add(realPath)
		content, err := declaredContent(file)
		if err != nil {
			return nil, failure("write", file.Path, err)
		}
		wanted = append(wanted, wantedFile{file, realPath, content})
	}
	return wanted, nil
}

// sweep removes the temporary files that a killed daemon may have left. A leftover harms nothing, so a failure to
// remove one is ignored.
func (t *transaction) sweep(wanted []wantedFile, records map[string]*record) {
	for _, rec := range records {
		if rec.Staged != "" {
			_ = t.disk.remove(rec.Staged)
		}
	}
	for _, file := range wanted {
		if records[file.realPath] == nil {
			// The killed daemon may have kept no state.
			_ = t.disk.remove(t.temporaryPath(file.realPath))
		}
	}
}

// planSteps decides all the steps, and returns those of the wanted files, in the order of the files.
func (t *transaction) planSteps(wanted []wantedFile, records map[string]*record) (writes []*step, err error) {
	// The drops come first, and the deepest of them first, because whether a directory can give way to a file
	// depends on what is deleted from it.
	t.deleted = make(map[string]bool)
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(records))) {
		if t.wanted.members[path] {
			continue
		}
		s, err := t.planDrop(path, records[path])
		if err != nil {
			return nil, err
		}
		t.steps = append(t.steps, s)
		if s.deletes {
			t.deleted[path] = true
		}
	}
	for _, file := range wanted {
		s, err := t.planWrite(file, records[file.realPath])
		if err != nil {
			return nil, err
		}
		writes = append(writes, s)
	}
	t.steps = append(t.steps, writes...)
	for _, s := range t.steps {
		if s.write != nil {
			s.staged = t.temporaryPath(s.path)
		}
	}
	return writes, nil
}

// savePendingRecords saves what the next daemon needs if this one is killed during the transaction. It waits for a
// sync only if an original is about to be overwritten, as that is the one loss that could not be made good.
//
// If the state's disk is full, a path that has no record yet is refused, because the next daemon would not know that
// it has to undo that write. Any other failure to save is ignored: a read-only state never gets room, and must not bar
// every new file. The store reports its own health.
func (t *transaction) savePendingRecords(ctx context.Context) error {
	var writes, hasNewOriginal bool
	var firstWrite *step
	t.m.mu.Lock()
	if ctx.Err() != nil {
		t.m.mu.Unlock()
		return context.Cause(ctx)
	}
	for _, s := range t.steps {
		pending := s.pendingRecord()
		t.m.setRecord(s.path, pending)
		writes = writes || s.write != nil
		hasNewOriginal = hasNewOriginal || pending.savedOriginal() != s.before.savedOriginal()
		if s.write != nil && s.before == nil {
			firstWrite = s
		}
	}
	t.m.mu.Unlock()
	if !writes {
		return nil
	}
	err := t.m.awaitSave(hasNewOriginal)
	if firstWrite != nil && process.IsDiskFull(err) && !t.insists {
		return firstWrite.failure(fmt.Errorf("a restarted daemon could not undo that: %w", err))
	}
	return nil
}

// settleRecords gives each path the record that fits how far its step has got.
func (t *transaction) settleRecords() {
	t.m.mu.Lock()
	defer t.m.mu.Unlock()
	if t.m.active[t.service] != t {
		return
	}
	for _, s := range t.steps {
		if s.isDone {
			t.m.setRecord(s.path, s.after)
		} else {
			t.m.setRecord(s.path, s.before)
		}
	}
}

// stage writes every new file under its temporary name. It is the last phase that ctx can end, as it is better to
// finish the renames than to leave files of two revisions.
func (t *transaction) stage(ctx context.Context) error {
	for _, s := range t.steps {
		if s.write == nil {
			continue
		}
		if err := t.makeDirs(filepath.Dir(s.staged)); err != nil {
			return s.failure(err)
		}
		got, err := t.disk.stage(s.staged, s.write)
		cannotAddFile := process.IsDiskFull(err) || errors.Is(err, unix.EACCES)
		if t.insists && cannotAddFile && t.disk.canOverwrite(s) {
			s.overwrites = true
			got, err = s.write.attributes, t.disk.remove(s.staged)
		}
		if err != nil {
			return s.failure(err)
		}
		s.placed.attributes = got
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}

// unstage removes the temporary files that are left after a failure, and the directories that were made for them.
func (t *transaction) unstage() {
	if t.isSuperseded() {
		return
	}
	for _, s := range t.steps {
		if s.write != nil && !s.isDone {
			// If this fails, the next attempt to write the path removes the file.
			_ = t.disk.remove(s.staged)
		}
	}
	for _, dir := range slices.Backward(t.madeDirs) {
		t.removeMadeDir(dir)
	}
}

// apply does the steps in order. The drops come first, which clears the way where a file becomes a directory, or a
// directory a file.
func (t *transaction) apply() error {
	for _, s := range t.steps {
		if t.isSuperseded() {
			return errSuperseded
		}
		if err := t.applyStep(s); err != nil {
			return s.failure(err)
		}
		if s.write != nil {
			t.disk.markNewerThan(s.path, s.lastModified)
		}
		s.isDone = true
	}
	return nil
}

func (t *transaction) applyStep(s *step) error {
	if s.overwrites {
		return t.disk.overwrite(s)
	}
	if s.write != nil {
		// planSteps has made sure that a directory at this path has no files left by now.
		t.removeMadeTree(s.path)
		if filepath.Dir(s.staged) != filepath.Dir(s.path) {
			if err := t.makeDirs(filepath.Dir(s.path)); err != nil {
				return err
			}
		}
		return t.disk.rename(s.staged, s.path)
	}
	if s.deletes {
		if err := t.disk.remove(s.path); err != nil {
			return err
		}
	}
	if !t.wanted.members[s.path] {
		for dir := range parents(s.path) {
			t.removeMadeDir(dir)
		}
	}
	return nil
}

// makeDirs makes a directory and its parents, where they are missing.
func (t *transaction) makeDirs(path string) error {
	dir, err := safepath.OpenDir(path, t.disk.visit)
	if err == nil {
		dir.Close()
		return nil
	}
	if !errors.Is(err, fs.ErrNotExist) || path == "/" {
		return err
	}
	if err := t.makeDirs(filepath.Dir(path)); err != nil {
		return err
	}
	err = t.disk.inDir(path, (*safepath.Dir).Mkdir)
	if errors.Is(err, fs.ErrExist) {
		// Another service has just made it.
		return nil
	}
	if err == nil {
		t.m.setMadeDir(path, true)
		t.madeDirs = append(t.madeDirs, path)
	}
	return err
}

// removeMadeDir removes a directory if the daemon made it and it is empty. Any other directory simply stays.
func (t *transaction) removeMadeDir(path string) {
	if !t.m.isMadeDir(path) {
		return
	}
	if err := t.disk.inDir(path, (*safepath.Dir).RemoveDir); err == nil || safepath.IsMissing(err) {
		t.m.setMadeDir(path, false)
	}
}

// removeMadeTree is removeMadeDir for a path and for all the directories below it.
func (t *transaction) removeMadeTree(path string) {
	if !t.m.isMadeDir(path) {
		return
	}
	t.m.mu.Lock()
	madeDirs := slices.Sorted(maps.Keys(t.m.madeDirs))
	t.m.mu.Unlock()
	for _, dir := range slices.Backward(madeDirs) {
		if dir == path || slices.Contains(slices.Collect(parents(dir)), path) {
			t.removeMadeDir(dir)
		}
	}
}
