package supervise

import (
	"slices"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// A revision may declare files, which the daemon writes. Each Preflight, Spawn and RunReload puts its revision's
// files in place first. This file puts the right files back afterwards, if that revision turns out not to serve.

// declaredFiles is what the core knows of the files that it has had written for a service.
type declaredFiles struct {
	// inPlace is the revision whose files were last asked for. It is nil before the first, and after a request to
	// take them all away.
	inPlace *plan.Revision
	// putting counts the PutFiles that have not been answered.
	putting int
	// writeAgainAt is when the files must be written again although inPlace is right, or the zero time.
	writeAgainAt time.Time
	// err is why the last PutFiles failed, and delay is the last backoff since.
	err   error
	delay time.Duration
}

// WriteError wraps the error of a Spawned that has failed because the revision's files could not be written.
type WriteError struct{ Err error }

func (e WriteError) Error() string { return e.Err.Error() }
func (e WriteError) Unwrap() error { return e.Err }

// noteWrite records that an effect is about to put a revision's files in place.
func (f *declaredFiles) noteWrite(revision *plan.Revision) {
	*f = declaredFiles{inPlace: revision, putting: f.putting}
}

// filesToKeep returns the revision whose files belong on the disk now.
func (s *service) filesToKeep() *plan.Revision {
	p := s.newest()
	switch {
	case s.work.writesFiles():
		// A preflight or a reload is using its files.
		return s.work.revision
	case p != nil && p.phase != ready:
		return p.revision
	case p == nil && slices.ContainsFunc(s.processes, func(p *proc) bool { return p.inStopCommand }):
		// A stop-command is using the files of the process that it stops.
		return s.files.inPlace
	case s.update != nil && s.approval.revision != nil && !s.updateWaits():
		// The files have passed their preflight, and are about to be loaded.
		return s.files.inPlace
	case p != nil:
		return p.revision
	case s.awaitsStart() && s.expectedFallback() != nil:
		return s.expectedFallback()
	case s.awaitsStart():
		// The next spawn writes its own files.
		return s.files.inPlace
	case s.latest == nil:
		return nil
	case s.latest.rolledBack:
		return s.lastGood
	}
	return s.latest.revision
}

// keepFiles has the right files put back, if others are in place.
func (c *Core) keepFiles(s *service) {
	f := &s.files
	mustWriteAgain := c.due(f.writeAgainAt)
	if f.inPlace == nil && !mustWriteAgain {
		// What an earlier daemon wrote stays until the service starts.
		return
	}
	keep := s.sharedFilesToKeep()
	if mustWriteAgain || !keep.SameFiles(f.inPlace) {
		c.putFiles(s, keep)
	}
}

func (c *Core) putFiles(s *service, revision *plan.Revision) {
	s.files.inPlace = revision
	s.files.writeAgainAt = time.Time{}
	s.files.putting++
	c.emit(PutFiles{s.name, revision})
}

// putBackFilesForStop has a process's own files put back for its stop-command, and reports whether that was needed.
// A preflight has usually written newer ones, with which the command might use the wrong password or pid file. If
// another process is live, that process's files stay.
func (c *Core) putBackFilesForStop(p *proc) bool {
	s := p.service
	usesFiles := func(s *service) bool { return s.serving() != nil || s.work.writesFiles() }
	if s.anyCopy(usesFiles) || p.revision.SameFiles(s.files.inPlace) {
		return false
	}
	c.putFiles(s, p.revision)
	return true
}

func (in FilesPut) apply(c *Core) {
	s := c.services[in.Service]
	if s == nil || s.files.putting == 0 {
		return
	}
	f := &s.files
	f.putting--
	c.touch(s)
	if in.Err != nil {
		c.retryWrite(s, in.Err)
		return
	}
	f.err = nil
	f.delay = 0
}

// retryWrite has the files written again after a backoff, as they could not be put back.
func (c *Core) retryWrite(s *service, err error) {
	f := &s.files
	if f.err == nil {
		c.sayFilesNotRestored(s, err)
	}
	f.err = err
	f.delay = s.config.Backoff.After(f.delay)
	f.writeAgainAt = c.now.Add(max(f.delay, minRetry))
}

func (in FilesEdited) apply(c *Core) {
	first := c.services[in.Service]
	writes := func(s *service) bool { return s.work.writesFiles() || s.processIn(spawning) != nil }
	if first == nil || first.files.putting > 0 || slices.ContainsFunc(first.copies, writes) {
		return
	}
	for _, s := range first.copies {
		p := s.newest()
		if p == nil {
			continue
		}
		// The process may have read the edit, so it stays stale even if the file is later put right by hand.
		if edited := union(p.edited, in.Inputs); len(edited) > len(p.edited) {
			p.edited = edited
			s.auto.noteChange(c.now)
			c.scheduleAutoReplan(s)
			c.touch(s)
		}
	}
}

// undoEdits has a service's process load its own revision's files again, after they were edited from outside. It is
// for a replan that cannot update the service.
func (c *Core) undoEdits(s *service) {
	p := s.serving()
	switch s.verbForEdits() {
	case reload:
		p.owesReload = true
	case restart:
		why := cause{kind: filesEdited}
		if s.hasSiblings() {
			c.wearOut(p, why)
			return
		}
		c.terminate(p, why)
		s.next = nextStart{cause: why, replaces: true, deliberate: true, fallsBack: true}
	default:
	}
}

// verbForEdits returns what undoEdits would do: reload, restart or leave.
func (s *service) verbForEdits() verb {
	p := s.serving()
	switch {
	case p == nil || len(p.edited) == 0 || p.phase != ready || s.stage != stageNone:
		return leave
	case p.leader && p.revision.CanReload(p.edited):
		return reload
	}
	return restart
}

// changesTo returns how a revision differs from what the process has, which includes any edits to its files.
func (p *proc) changesTo(revision *plan.Revision) plan.Changes {
	return union(revision.ChangedFrom(p.revision), p.edited)
}

// changesTo returns how a revision differs from what the service runs, or last ran.
func (s *service) changesTo(revision *plan.Revision) plan.Changes {
	switch {
	case s.newest() != nil:
		return s.newest().changesTo(revision)
	case s.lastRevision() != nil:
		return revision.ChangedFrom(s.lastRevision())
	}
	return nil
}

func union(a, b plan.Changes) plan.Changes {
	if len(b) == 0 {
		return a
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// wouldBeDisturbedBy reports whether writing a revision's files could confuse the process, which is still starting
// and may not have read its own yet. The revision may be nil.
func (p *proc) wouldBeDisturbedBy(revision *plan.Revision) bool {
	return p.phase == starting && revision != nil && !revision.SameFiles(p.revision)
}

// mustFinishStartBefore reports whether an update to a revision has to wait until the process is ready. The wait
// ends at the ready timeout. There is none for a job, which has no such timeout, or for a replacement, as the old
// process still serves.
func (p *proc) mustFinishStartBefore(revision *plan.Revision) bool {
	return p.wouldBeDisturbedBy(revision) && !p.overdue && !p.isJob() && p != p.service.replacement()
}

// mustHandOverBefore reports whether an update to a revision has to wait for an old process that is still starting,
// although its replacement is ready. The wait is short, as that replacement takes over within a second.
func (s *service) mustHandOverBefore(revision *plan.Revision) bool {
	return s.newest().phase == ready && s.serving().wouldBeDisturbedBy(revision)
}

// makeWayForFiles ends a starting process that an update does not wait for, and reports whether it did.
func (c *Core) makeWayForFiles(p *proc, wanted *plan.Revision) bool {
	switch {
	case p.mustFinishStartBefore(wanted):
		return false
	case p == p.service.replacement():
		c.terminate(p, cause{kind: newerConfig})
	default:
		// The start runs the preflight instead, and brings back the old revision if that fails.
		c.stopForUpdate(p.service)
	}
	return true
}
