package supervise

import "github.com/pebble/pebble/internals/plan"

// reload has a process load a revision that differs from its own only in files. The update stays in place: a
// later request may add to it, and its next reading then finds whether there is more to do.
func (c *Core) reload(p *proc, wanted *plan.Revision) {
	s, u := p.service, p.service.update
	if !p.leader || !wanted.CanReload(p.changesTo(wanted)) {
		c.failUpdate(s, errNeedsRestart)
		return
	}
	// A request that comes during the reload sets this again.
	u.forced = false
	u.askedDuringReload = false
	p.failedBeforeReload = p.isFailingAnyCheck()
	if wanted.ReloadCommand == nil {
		// A signal is sent once. A service that answers it by rewriting its files would get it for ever.
		u.own = leave
	}
	c.runReload(p, p.withOwnPorts(wanted), reloading)
}

func (c *Core) runReload(p *proc, revision *plan.Revision, kind workKind) {
	id := c.beginWork(p.service, kind, revision)
	c.emit(RunReload{ID: id, Process: p.id, Revision: revision, MainPid: p.mainPid})
}

// reloadBack has a process whose reload was undone load its old files again, and reports whether it began that.
func (c *Core) reloadBack(s *service) bool {
	p := s.serving()
	if p == nil || !p.owesReload || !s.goal.up || c.closing {
		return false
	}
	// The disk must be free for the old files. It is not while they cannot be written, which keepFiles is retrying,
	// or while other work or a replacement uses newer ones.
	if s.files.err != nil || s.work != nil || s.replacement() != nil || s.waitsForSibling(p.revision) {
		return false
	}
	c.runReload(p, p.revision, reloadingBack)
	return true
}

func (in Reloaded) apply(c *Core) {
	s, w := c.endWork(in.ID)
	if s == nil || s.serving() == nil {
		return
	}
	p, err := s.serving(), errReload(w.revision, in)
	mayHaveLoaded := in.Unwritten == nil && w.revision.ReloadCommand != nil
	switch {
	case w.kind == reloadingBack && in.Unwritten != nil:
		// A restart would find the wrong files too.
		c.retryWrite(s, in.Unwritten)
	case w.kind == reloadingBack:
		c.finishReloadBack(p, err)
	case err != nil && mayHaveLoaded && p.mayHaveHungBeforeLoading(w.revision):
		// The failure says nothing against the files, so they have their trial in a new process.
		c.sayReloadFailed(s, err)
		s.update.own = restart
	case err != nil:
		c.failReload(p, w.revision, err, mayHaveLoaded)
	default:
		c.finishReload(p, w.revision)
		if s.update != nil && s.update.abortsReload && c.canUndoReload(p) {
			c.undoReload(p, failure{cause: cause{kind: aborted}})
			c.failUpdate(s, errRejected(s, s.rejected))
		}
	}
}

// mayHaveHungBeforeLoading reports whether a process has been failing a check since before it was asked to reload a
// revision that would be rejected for the failure.
func (p *proc) mayHaveHungBeforeLoading(revision *plan.Revision) bool {
	s := p.service
	isStillAskedFor := s.update != nil && !s.update.abortsReload
	wouldBeRejected := s.config.Update.Rollback && revision.ChangedFrom(p.revision).Undoable()
	return isStillAskedFor && wouldBeRejected && p.failedBeforeReload && p.isFailingAnyCheck()
}

func (c *Core) finishReload(p *proc, revision *plan.Revision) {
	s := p.service
	c.sayReloaded(p, revision)
	c.noteLoad(s, revision, false)
	isUndoable := revision.ChangedFrom(p.revision).Undoable()
	p.revision = revision
	p.edited = nil
	p.isFallback = false
	p.reloads++
	s.rejected = nil
	s.updateRetry.noteSuccess()
	s.auto.noteLoad(c.now)
	if isUndoable && s.config.Update.Rollback {
		p.revisionReloads++
		p.loadedAt = c.now
		c.beginTrial(p)
	} else if p.proven {
		s.noteGood(p)
	}
	c.awaitReloadInRoll(p)
}

// failReload keeps the process's old revision. A reload-command may fail after the process has loaded the new
// files, as when the command goes on to test the server. Under "rollback" the process then reloads the old ones.
func (c *Core) failReload(p *proc, revision *plan.Revision, err error, mayHaveLoaded bool) {
	s := p.service
	c.sayReloadFailed(s, err)
	changed := revision.ChangedFrom(p.revision)
	if len(changed) > 0 {
		s.rejected = &rejection{kind: reloadFailed, revision: revision, at: c.now, err: err}
	}
	switch {
	case !mayHaveLoaded || !changed.Undoable():
	case !s.config.Update.Rollback || !p.revision.Reloads():
		// The old files go back, but the process stays stale until it has been reloaded with some revision.
		p.edited = union(p.edited, changed.Declared())
	default:
		s.rejected.kind = wasRolledBack
		p.owesReload = true
		c.noteInterruption(p, cause{}, true)
		c.sayRolledBack(s, s.rejected)
		err = errRejected(s, s.rejected)
	}
	isSuperseded := s.wanted != nil && s.wanted.Hash != revision.Hash
	if isSuperseded && s.update != nil && s.update.askedDuringReload {
		// The later request may well bring the cure, so its update goes on.
		c.failUpdateTasksBefore(s, s.goal.request, err)
		return
	}
	c.failUpdate(s, err)
	if p.owesReload && s.rejected.is(wasRolledBack) {
		c.rollBackSiblings(s)
	}
}

// isReloadingOnTrial reports whether a process is in the middle of a reload that a failure would undo.
func (c *Core) isReloadingOnTrial(p *proc) bool {
	s := p.service
	if !s.work.is(reloading) || !s.config.Update.Rollback || !p.revision.Reloads() {
		return false
	}
	return s.work.revision.ChangedFrom(p.revision).Undoable()
}

// abortReload answers the abort of a request whose reload is under way. A reload-command on trial is ended at once, as
// it may be waiting in vain for bad files to work. Any other reload is left to end.
func (c *Core) abortReload(s *service) {
	if !s.work.is(reloading) {
		// The reload was given up when that of another copy was undone.
		return
	}
	s.update.abortsReload = true
	p, revision := s.serving(), s.work.revision
	if p == nil || revision.ReloadCommand == nil || !c.isReloadingOnTrial(p) {
		return
	}
	// The request that may have come during the reload is the one that has been aborted.
	s.update.askedDuringReload = false
	c.cancelWork(s)
	c.failReload(p, revision, errReloadAborted, true)
	s.rejected.aborted = true
}

// finishReloadBack ends the way back from a bad reload. If the process cannot reload, it is restarted instead.
func (c *Core) finishReloadBack(p *proc, err error) {
	s := p.service
	if !p.owesReload {
		// The process that the reload was for has ended.
		return
	}
	p.owesReload = false
	if err != nil {
		c.sayReloadFailed(s, err)
		why := cause{kind: rolledBack, detail: err.Error()}
		c.terminate(p, why)
		s.next = nextStart{cause: why, replaces: true, deliberate: true, fallsBack: true}
		return
	}
	c.sayReloadedBack(p)
	c.beginDoubt(p)
	p.edited = nil
	p.reloads++
	p.revisionReloads++
	s.auto.noteLoad(c.now)
}
