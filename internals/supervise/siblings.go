package supervise

import (
	"slices"

	"github.com/pebble/pebble/internals/plan"
)

// The copies of a service share its declared files and its held sockets. While they run different revisions, one copy
// could write its files just as another reads its own, or could bind a port that another still has. This file has a
// copy wait in those cases.

// siblingWait is a copy's wait for another to get out of its way. Its zero value is no wait.
type siblingWait struct {
	on *service
	// revision is what the waiting copy is to load.
	revision *plan.Revision
}

// waitsForSibling reports whether a copy must wait before it loads a revision, and has it woken later if so.
func (s *service) waitsForSibling(revision *plan.Revision) bool {
	s.siblingWait = siblingWait{}
	for _, sibling := range s.copies {
		if sibling != s && sibling.isInTheWayOf(revision) {
			s.siblingWait = siblingWait{sibling, revision}
			return true
		}
	}
	return false
}

// isInTheWayOf reports whether a copy keeps its siblings from loading a revision. It never does so for long: a start
// has its ready timeout, a command its own timeout, and a stop its kill-delay.
func (s *service) isInTheWayOf(revision *plan.Revision) bool {
	if inUse := s.filesInUse(); inUse != nil && !inUse.SameFiles(revision) {
		return true
	}
	return slices.ContainsFunc(s.processes, func(p *proc) bool {
		isLeaving := p.phase == stopping || p.phase == killed || p.isToGoBack()
		if !isLeaving {
			return false
		}
		return !s.canRunTwice(p.revision) || !s.canRunTwice(revision) || !p.revision.UsesSocketsAlike(revision.Config)
	})
}

// isShutOutByFirstCopy reports whether the first copy serves with a revision beside which no other copy can run. That
// is so after a rollback to a config from before "replicas" was added.
func (s *service) isShutOutByFirstCopy() bool {
	first := s.copies[0].serving()
	return s.replica > 0 && first != nil && !s.canRunTwice(first.revision)
}

// canRunTwice reports whether two copies can run a revision at once. Layers seldom declare a port that the server binds
// itself, so a revision from before "replicas" is taken to bind the sockets that the plan now has the daemon hold.
func (sh *shared) canRunTwice(revision *plan.Revision) bool {
	predatesHeldSockets := len(revision.HeldSockets()) == 0 && len(sh.config.HeldSockets()) > 0
	mayBindThem := revision.Replicas == 0 && predatesHeldSockets
	return revision.CanRunTwice() && !mayBindThem
}

// filesInUse returns the revision whose files a copy may be reading now, or nil.
func (s *service) filesInUse() *plan.Revision {
	if s.work.writesFiles() {
		return s.work.revision
	}
	// An old process may still be starting although its replacement is ready.
	for _, p := range slices.Backward(s.processes) {
		if p.live() && p.phase != ready && !p.overdue {
			return p.revision
		}
	}
	return nil
}

// wakeSiblings is called when a copy has nothing more to do in this step.
func (c *Core) wakeSiblings(s *service) {
	for _, waiter := range s.copies {
		if w := waiter.siblingWait; w.on == s && !s.isInTheWayOf(w.revision) {
			waiter.siblingWait = siblingWait{}
			c.touch(waiter)
		}
	}
}

// sharedFilesToKeep is filesToKeep for all copies together. Of the revisions that they run, the one whose files are in
// place stays there.
func (sh *shared) sharedFilesToKeep() *plan.Revision {
	if !sh.hasSiblings() {
		return sh.copies[0].filesToKeep()
	}
	for _, s := range sh.copies {
		if inUse := s.filesInUse(); inUse != nil {
			return inUse
		}
	}
	for _, s := range sh.copies {
		if !s.idle() && s.filesToKeep().SameFiles(sh.files.inPlace) {
			return sh.files.inPlace
		}
	}
	firstActive := slices.IndexFunc(sh.copies, func(s *service) bool { return !s.idle() })
	return sh.copies[max(firstActive, 0)].filesToKeep()
}
