package supervise

import (
	"slices"
)

// This file takes the other copies of a service back to the last good revision after one copy's rollback, or an abort.

// rollBackSiblings is called when one copy's failure has had a revision rolled back. It marks the processes that must
// go back to the last good revision, so that all copies end up with the same.
func (c *Core) rollBackSiblings(failed *service) {
	if !failed.hasSiblings() || failed.lastGood == nil {
		return
	}
	// Under "start-first" the first copy's failure leaves every old process serving, even one that is on trial itself.
	kept := failed.serving()
	differs := func(s *service) bool {
		p := s.serving()
		runsKept := p != nil && kept != nil && p.revision.Hash == kept.revision.Hash
		return s.meantToRun() && !runsKept
	}
	staysAsItIs := !slices.ContainsFunc(failed.copies, differs)
	for _, s := range failed.copies {
		if s != failed && s.update != nil && !s.update.keepsRevision {
			if s.work.is(reloading) && s.serving() != nil {
				// The process may have loaded the new files already.
				s.serving().owesReload = true
			}
			c.withdrawUpdate(s, errRollStopped(errSiblingRolledBack))
		}
		for _, p := range s.processes {
			isKept := staysAsItIs && p == s.serving()
			if p.live() && !isKept && p.revision.ChangedFrom(s.lastGood).Undoable() {
				p.mustGoBack = true
				s.roll.hasRenewals = true
			}
		}
		c.touch(s)
	}
}

// rollBackAbortedRoll is called for a copy whose change has been aborted. Under "rollback", the copies that the roll
// has changed already then go back.
func (c *Core) rollBackAbortedRoll(aborted *service) {
	wanted := aborted.wanted
	canGoBack := aborted.config.Update.Rollback && aborted.lastGood != nil && !aborted.removed && !c.closing
	if !canGoBack || wanted == nil || aborted.lastRevision() == nil || aborted.rejected.bars(wanted) {
		return
	}
	runsWanted := func(s *service) bool { return s.serving() != nil && s.serving().revision.Hash == wanted.Hash }
	isHalfDone := !runsWanted(aborted) && slices.ContainsFunc(aborted.copies, runsWanted)
	if isHalfDone && wanted.ChangedFrom(aborted.lastGood).Undoable() {
		aborted.reject(&rejection{kind: wasRolledBack, revision: wanted, at: c.now, err: errRollAborted, aborted: true})
		c.warn(aborted, "%s", aborted.rejectionText(aborted.rejected))
		c.rollBackSiblings(aborted)
	}
}

// isToGoBack reports whether the process must give way to the last good revision, because a sibling has failed.
func (p *proc) isToGoBack() bool {
	return p.mustGoBack && p.live() && p.service.goal.up && !p.service.removed
}

// callOffGoingBack keeps a copy's processes if their revision is to be tried again after all, and reports whether that
// was news.
func (s *service) callOffGoingBack() (isNews bool) {
	for _, p := range s.processes {
		isPardoned := s.rejected == nil && s.wanted != nil && s.wanted.Hash == p.revision.Hash
		hasLapsed := isPardoned || !s.config.Update.Rollback
		if p.mustGoBack && p.live() && hasLapsed {
			p.mustGoBack = false
			isNews = true
		}
	}
	return isNews
}

// goBackAtOnce takes a copy back to the last good revision if that need not, or must not, wait for a turn. It reports
// whether it did.
func (c *Core) goBackAtOnce(s *service) bool {
	if s.callOffGoingBack() {
		return true
	}
	p := s.newest()
	if p == nil || !p.isToGoBack() || p.phase == spawning || c.closing {
		return false
	}
	switch why := (cause{kind: siblingFailed}); {
	case p.goesBackByReload():
		c.reloadLastGood(p)
	case p.mustStopAtOnce():
		c.terminate(p, why)
		c.endStartTasks(s, errCannotStart(errSiblingRolledBack))
		if s.serving() == nil {
			p.rolledBack = true
			s.next = nextStart{cause: why, replaces: true, deliberate: true, fallsBack: true}
		}
	default:
		return false
	}
	return true
}

func (p *proc) goesBackByReload() bool {
	good := p.service.lastGood
	return p.reloads > 0 && p.leader && p.phase == ready && good.CanReload(p.revision.ChangedFrom(good))
}

// mustStopAtOnce reports whether a process that is to go back does no good meanwhile, or is in the way.
func (p *proc) mustStopAtOnce() bool {
	s := p.service
	hasFailedRequests := s.rejected != nil && s.rejected.byErrors
	canRunBesideGood := s.canRunTwice(s.lastGood) && p.revision.UsesSocketsAlike(s.lastGood.Config)
	return p.phase == starting || p == s.replacement() || hasFailedRequests || !canRunBesideGood
}

func (s *service) hasProcessToGoBack() bool { return s.isReady() && s.serving().mustGoBack }

// hasCopyOnLastGood reports whether some copy works with the last good revision.
func (sh *shared) hasCopyOnLastGood() bool {
	return sh.lastGood != nil && sh.anyCopy(func(s *service) bool {
		return s.isHealthy() && !s.serving().revision.ChangedFrom(sh.lastGood).Undoable()
	})
}
