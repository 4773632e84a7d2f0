package supervise

import (
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// Under "update.on-failure: rollback", a new revision is on trial from its spawn or reload until "update.monitor"
// after it is ready. This file answers a failure in that time. blame.go has the failures that do not count, and
// turns.go has what happens if the last good revision fails too.

// failure is how a new revision has failed: by a cause, or with the error of its spawn.
type failure struct {
	cause cause
	err   error
}

// changesOnTrial returns how a process differs from the last good revision. It returns nil if the process has
// no trial.
func (p *proc) changesOnTrial() plan.Changes {
	s := p.service
	// A replacement that is not ready yet must not lose the way back just because the old process has died.
	isUnreadyReplacement := p.beganAsReplacement && p.readyAt.IsZero()
	hasTrial := s.config.Update.Rollback || isUnreadyReplacement
	if !hasTrial || p.proven || p.isFallback || s.lastGood == nil {
		return nil
	}
	return p.revision.ChangedFrom(s.lastGood)
}

// isOnTrial reports whether the process is live, and runs a revision that a failure would undo.
func (p *proc) isOnTrial() bool { return p.live() && p.changesOnTrial().Undoable() }

// canRollBack reports whether a failure of the process would bring back the last good revision.
func (c *Core) canRollBack(p *proc) bool {
	s := p.service
	return s.goal.up && !s.removed && !c.closing && p.changesOnTrial().Undoable()
}

// hasOnlyNewReady reports whether a process is the last good revision in all but the way in which it is to show that
// it is ready. That key is not hashed, but a mistake in it would keep the service's dependants down. A new timeout is
// no such mistake.
func (c *Core) hasOnlyNewReady(p *proc) bool {
	s := p.service
	isSupervised := s.goal.up && !s.removed && !c.closing
	if !isSupervised || !s.config.Update.Rollback || p.isFallback || s.lastGood == nil {
		return false
	}
	known := s.lastGood.Ready
	known.Wait = p.ready.Wait
	return p.ready != known && !p.changesOnTrial().Undoable()
}

// beginTrial starts the time for which a process that is ready must keep working. Without "rollback" there is no
// such time.
func (c *Core) beginTrial(p *proc) {
	s := p.service
	if s.wanted != nil && s.wanted.Hash == p.revision.Hash && s.wanted.Ready == p.ready && !p.isFallback {
		// The process may have had its "ready" corrected while it was starting.
		p.revision = p.withOwnPorts(s.wanted)
	}
	p.awaitedChecks = nil
	p.doubt = doubt{}
	p.trialFrom = c.now
	p.errorCount.startOver(c.now)
	p.proven = !s.config.Update.Rollback
	servesWithNoTrial := p.proven && p != s.replacement()
	if servesWithNoTrial {
		s.noteGood(p)
	}
	if s.lastGood == nil {
		s.lastGood = p.revision
		s.standing = unearned
	}
	if s.wanted != nil && p.revision.Hash == s.wanted.Hash {
		c.retryDependants(s)
	}
}

// endTrialTime has a replacement take over, or a revision count as good.
func (c *Core) endTrialTime(p *proc) {
	s := p.service
	if p == s.replacement() {
		c.handOver(p)
	} else {
		p.proven = true
	}
	// A process that was rejected as it ended the daemon may live on for a while during the shutdown.
	if p.proven && !s.rejected.bars(p.revision) {
		s.noteGood(p)
		if s.turns > 0 && !p.isFallback && s.hasSiblings() {
			// The revision that was rolled back has worked after all, so the other copies must follow.
			c.retryUpdateOfAll(s, errOnlyOneCopyUpdated)
		}
		s.turns = 0
		s.fallbackStarts = 0
	}
}

// giveUpOnLateProcess ends a new process that is past its ready timeout, if an older process or an older revision
// can serve in its place. It reports whether it did.
func (c *Core) giveUpOnLateProcess(s *service) bool {
	p := s.newest()
	// A newer config would end the process anyway, unless its update is held, which may be for good.
	isAboutToBeReplaced := s.update != nil && s.stage != stageHeld
	if p == nil || !p.overdue || isAboutToBeReplaced {
		return false
	}
	if p != s.replacement() && !c.canRollBack(p) && !c.hasOnlyNewReady(p) {
		return false
	}
	c.failNewProcess(p, failure{cause: cause{kind: notReadyInTime}})
	return true
}

// failNewProcess gives up on a process that is on trial, or that was to replace another. The old process serves on
// if it still runs. Otherwise the last good revision starts.
func (c *Core) failNewProcess(p *proc, how failure) {
	s := p.service
	p.failedTrial = s.config.Update.Rollback
	if p.phase == starting || p.phase == ready {
		c.terminate(p, how.cause)
	}
	if !s.goal.up {
		return
	}
	if s.serving() != nil && p.startedBy.isRenewal() {
		// The old process serves on, and its renewal is tried again.
		c.sayNotRenewed(s, errNewProcess(p, how, p.awaited()))
		return
	}
	if excuse := c.excuseFor(p, how); excuse.kind != noCause {
		c.retryExcused(p, how, excuse)
		return
	}
	r := c.newRejection(p, how)
	if !s.config.Update.Rollback {
		r.kind = replacementFailed
		if s.hasSiblings() {
			r.kind = rollStopped
		}
	}
	p.rolledBack = s.serving() == nil
	instead := s.fallback()
	if old := s.serving(); old != nil {
		instead = old.revision
	}
	// A restart that fails says nothing against a revision which goes on running.
	if how.cause.kind == notReadyInTime && s.serving() == nil && !r.revision.ChangedFrom(instead).Undoable() {
		r.ready = new(p.ready)
	}
	isRejected := r.revision.Hash != instead.Hash || r.ready != nil
	if isRejected {
		s.reject(r)
	}
	c.sayRolledBack(s, r)
	c.endStartTasks(s, errRejected(s, r))
	if !s.isRollingPast(r.revision) {
		c.stopRoll(s, r.err)
		if isRejected && r.kind == wasRolledBack {
			c.rollBackSiblings(s)
		}
	}
	if s.serving() == nil {
		c.startFallback(s, r)
	}
}

func (c *Core) newRejection(p *proc, how failure) *rejection {
	r := &rejection{
		kind:       wasRolledBack,
		revision:   p.revision,
		at:         c.now,
		err:        errNewProcess(p, how, p.awaited()),
		conciseErr: errNewProcess(p, failure{cause: how.cause.concise(), err: how.err}, p.awaitedConcisely()),
		process:    p,
		check:      how.cause.check(),
		aborted:    how.cause.kind == aborted,
		byErrors:   how.cause.kind == tooManyErrors,
	}
	if !r.aborted {
		r.outdatedRequirement = c.markOutdatedRequirement(p)
	}
	if how.cause.kind == notReadyInTime {
		r.check = p.ready.Check
	}
	return r
}

// startFallback has the last good revision start after a failed trial. The first time it starts at once. If the
// two revisions are taking turns, it waits for the backoff, and counts towards the restart-limit.
func (c *Core) startFallback(s *service, r *rejection) {
	why := rollbackCause(r)
	if s.turns > 0 && !r.aborted {
		c.restartUnlessAtLimit(s, why)
		s.next.fallsBack = s.meantToRun()
		return
	}
	s.next = nextStart{cause: why, replaces: true, deliberate: true, fallsBack: true}
	s.retry = retry{}
	s.fallbackStarts = 0
}

// rejectForNextDaemon is called when a check is about to end the daemon. If the service is on trial, its revision is
// rejected, so that a daemon which restores the saved layers does not start it and end the same way.
func (c *Core) rejectForNextDaemon(s *service, why cause) {
	if p := s.serving(); p != nil && c.canRollBack(p) {
		s.rejected = c.newRejection(p, failure{cause: why})
		c.touch(s)
	}
}

// canUndoReload reports whether a process on trial could be taken back to the last good revision by a reload.
func (c *Core) canUndoReload(p *proc) bool {
	wasReloaded := p.reloads > 0 && p.leader && p.phase == ready
	return wasReloaded && c.canRollBack(p) && p.service.lastGood.CanReload(p.changesOnTrial())
}

// undoReload rejects the revision that a process was reloaded with, and has the process reload the last good one.
func (c *Core) undoReload(p *proc, how failure) {
	s := p.service
	r := c.newRejection(p, how)
	r.process = nil
	r.err = errNewFiles(how.cause)
	r.conciseErr = errNewFiles(how.cause.concise())
	s.reject(r)
	c.sayRolledBack(s, r)
	c.noteInterruption(p, how.cause, how.cause.kind != aborted)
	c.reloadLastGood(p)
	if !s.isRollingPast(r.revision) {
		c.stopRoll(s, r.err)
		c.rollBackSiblings(s)
	}
}

// reloadLastGood has a process that was reloaded with another revision load the last good one again.
func (c *Core) reloadLastGood(p *proc) {
	s := p.service
	p.mustGoBack = false
	p.reloadedAt = time.Time{}
	// Watched files are not ours to restore, so the process will find them as they are now.
	p.revision = p.withOwnPorts(s.lastGood.WithWatched(p.revision))
	p.isFallback = true
	p.owesReload = true
	// The preflight of a further change must not hold this up. It runs again afterwards.
	c.cancelWork(s)
}
