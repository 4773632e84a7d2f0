package supervise

import (
	"slices"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// A roll brings the copies of a service to the wanted revision one at a time. A request gives every copy its update at
// once, but such an update waits until advanceRoll gives it the turn. That is the one gate between siblings. The
// replacements that the daemon makes by itself take their turns at the same gate, after any roll: those of copies that
// go back from a failed revision (goingback.go), and those of processes that are worn out (wear.go).

// roll is the state of the gate between a service's copies.
type roll struct {
	// isUnderWay is true from a request's updates until the last copy is ready, or one has failed.
	isUnderWay bool
	// hasRenewals means that some process may be waiting to go back, or to be renewed.
	hasRenewals bool
}

// giveUpdate gives a service that has no update one to the wanted revision.
func (s *service) giveUpdate(u *update) {
	s.update = u
	s.joinRoll()
}

// joinRoll makes the service's update part of a roll, unless all copies must stop together.
func (s *service) joinRoll() {
	s.update.rolls = len(s.plannedCopies()) > 1 && !s.update.handsOverPort
	s.roll.isUnderWay = s.hasSiblings()
}

// waitsForTurn reports whether the service has an update that must not begin yet.
func (s *service) waitsForTurn() bool { return s.update != nil && s.update.rolls && !s.update.hasTurn }

// startsAfterRoll reports whether a copy with no process must let a roll go first. A new copy is never the first to run
// a revision, and no copy can start while the first has a port to itself.
func (s *service) startsAfterRoll() bool {
	isNew := s.replica > 0 && s.starts == 0 && s.retry.revision == nil
	mustWait := isNew || s.isShutOutByFirstCopy()
	return mustWait && s.update == nil && s.roll.isUnderWay
}

// isChanging reports whether a copy is between two processes that are ready, and is still expected to get there.
func (s *service) isChanging() bool {
	if p := s.latest; p != nil && !p.reloadedAt.IsZero() {
		// An exit with code 0 is no failure, but only the next process will show whether the files work.
		if p.holdsUpRoll() || s.pausesBetweenRuns() {
			return true
		}
	}
	if s.update != nil {
		return !s.waitsForTurn()
	}
	isOnItsWay := s.meantToRun() && s.obstacle().closed() && !s.isFailing() && s.wait.kind != forRoll
	return s.replacement() != nil || isOnItsWay
}

// isFailing reports whether a copy should be serving, but has failed or is late.
func (s *service) isFailing() bool {
	w := s.obstacle()
	isDownOrLate := w.held || w.overdue > 0
	return s.goal.up && s.update == nil && isDownOrLate
}

// advanceRoll gives the next copy its turn, or ends the roll. It reports whether it changed anything.
func (c *Core) advanceRoll(s *service) bool {
	switch {
	case s.roll.isUnderWay:
		return c.passTurn(s.shared)
	case s.roll.hasRenewals:
		return c.renewNext(s.shared)
	}
	return false
}

func (c *Core) passTurn(sh *shared) bool {
	var next, failed *service
	var isBusy, isAnyTooNew, isAnyStartWaiting bool
	for _, s := range sh.copies {
		isBusy = isBusy || s.isChanging()
		isAnyStartWaiting = isAnyStartWaiting || s.wait.kind == forPredecessor
		if p := s.serving(); p != nil && c.now.Before(p.releasesRollAt()) {
			isAnyTooNew = true
		}
		if s.hasFailedWithWanted() {
			failed = s
		}
		isFirstInLine := next == nil || s.placeInLine() < next.placeInLine()
		if s.waitsForTurn() && isFirstInLine {
			next = s
		}
	}
	switch {
	case failed != nil && sh.anyCopy((*service).mayBeLeftOut):
		c.stopRoll(failed, errCopyFailed(failed, c.now))
	case isBusy:
		return false
	case next == nil:
		sh.roll.isUnderWay = false
		sh.noteIfAllAreGood()
	case isAnyTooNew:
		return false
	case isAnyStartWaiting && next.update.wait.closed():
		// Both copies wait for another service, such as a database that is down. They would change together once that
		// is back.
		return false
	default:
		next.update.hasTurn = true
		c.touch(next)
	}
	return true
}

// releasesRollAt returns when a roll may go on from a copy that is ready only because its private ports accept, or the
// zero time for any other process. A server may bind its port first and then exit over a bad config, so it must also
// live for a second, as it would have to without a proxy. A restart after a crash does not count, since a copy that
// keeps crashing would hold up the roll for good.
func (p *proc) releasesRollAt() time.Time {
	if p.phase != ready || p.ready.Kind != plan.ReadyByProxy || !p.requested || !p.service.hasSiblings() {
		return time.Time{}
	}
	return p.startedAt.Add(plan.OkayDelay)
}

// placeInLine is lower for a copy that is to have its turn sooner.
func (s *service) placeInLine() int {
	switch {
	case s.replacement() != nil:
		// An earlier roll is still replacing the copy, and only one copy may be changed at a time.
		return 0
	case !s.isReady():
		// The copy is down, so no other could be spared.
		return 1
	case !s.isHealthy():
		return 2
	}
	return 3
}

// isSick reports whether a copy's process has failed the last probe of some check, even if that is below its threshold.
func (s *service) isSick() bool { return s.serving() != nil && len(s.serving().failingChecks) > 0 }

func (s *service) isHealthy() bool { return s.isReady() && !s.isSick() }

// isRecovering reports whether a copy is being restarted because it has failed, and is not ready yet. It may have the
// same fault again, which would show only at the end of its ready timeout.
func (s *service) isRecovering() bool {
	why := s.next.cause
	if p := s.newest(); p != nil {
		why = p.startedBy
	}
	followsFailure := why.isFailure() || why.class() == ByExit
	return s.goal.up && !s.isReady() && followsFailure
}

// isUnfit reports whether a copy cannot be relied on to do the work of one that is taken out of service.
func (s *service) isUnfit() bool { return s.isFailing() || s.isSick() || s.isRecovering() }

// awaitReloadInRoll makes the next copy wait until a process is seen to work after its reload. A signal that has been
// sent says nothing of that.
func (c *Core) awaitReloadInRoll(p *proc) {
	if slices.ContainsFunc(p.service.copies, (*service).waitsForTurn) {
		p.reloadedAt = c.now
		p.revisionReloads++
		p.awaitedChecks = nil
	}
}

func (p *proc) holdsUpRoll() bool { return !p.reloadedAt.IsZero() && p.phase == ready }

// reloadJudgedAt returns when a roll stops waiting for a process that it has reloaded, or the zero time. Like a new
// process, that one must live for a second, and has its ready timeout to pass its checks.
func (p *proc) reloadJudgedAt() time.Time {
	switch {
	case !p.holdsUpRoll():
		return time.Time{}
	case len(p.awaitedChecks) == 0:
		return p.reloadedAt.Add(plan.OkayDelay)
	case p.ready.Timed():
		// Such a "ready" has no timeout of its own.
		return p.reloadedAt.Add(plan.DefaultReadyTimeout)
	}
	return p.reloadedAt.Add(max(p.ready.Wait, plan.OkayDelay))
}

// judgeReloadInRoll lets the roll go on, or stops it, if the time for that has come. It reports whether it had.
func (c *Core) judgeReloadInRoll(p *proc) bool {
	if !c.due(p.reloadJudgedAt()) {
		return false
	}
	p.reloadedAt = time.Time{}
	switch {
	case len(p.awaitedChecks) == 0:
	case c.canRollBack(p):
		c.answerFailure(p, cause{kind: checkFailed, name: p.awaitedChecks[0], detail: notPassedSinceReload})
	default:
		c.stopRoll(p.service, errCopyFailsAfterReload(p))
	}
	return true
}

// hasFailedWithWanted reports whether a copy has tried the wanted revision, and is down or late. A copy that only waits
// for a predecessor which has failed says nothing of the revision.
func (s *service) hasFailedWithWanted() bool {
	tried := s.retry.revision
	if s.latest != nil && !s.latest.reloadedAt.IsZero() {
		tried = s.latest.revision
	}
	hasTriedIt := s.wanted != nil && tried != nil && tried.Hash == s.wanted.Hash
	return hasTriedIt && s.isFailing() && s.wait.kind != forPredecessor && !s.isSurplus()
}

// isRollingPast reports whether a roll is replacing a revision with a later one. The failure of the earlier revision
// must not stop that roll, which may well bring the cure.
func (sh *shared) isRollingPast(revision *plan.Revision) bool {
	isSuperseded := sh.wanted != nil && sh.wanted.ChangedFrom(revision).Undoable()
	return isSuperseded && sh.roll.isUnderWay && !sh.rejected.isOf(sh.wanted)
}

// mayBeLeftOut reports whether a copy's update is dropped if the roll stops. One that has brought back the last good
// revision for a migration stays, as the copy would only be given another such update.
func (s *service) mayBeLeftOut() bool { return s.waitsForTurn() && !s.update.followsFallback }

// stopRoll is called when a copy has failed to take up the wanted revision. The copies that wait for their turn keep
// their processes, and no auto-replan sets them off again.
func (c *Core) stopRoll(failed *service, err error) {
	wanted := failed.wanted
	staysStale := false
	for _, s := range failed.copies {
		if s.mayBeLeftOut() {
			isStale := wanted != nil && len(s.changesTo(wanted)) > 0
			staysStale = staysStale || isStale
			c.withdrawUpdate(s, errRollStopped(err))
		}
	}
	isExcused := failed.updateRetry.owed
	if staysStale && !isExcused && !failed.rejected.isOf(wanted) {
		failed.rejected = &rejection{kind: rollStopped, revision: wanted, at: c.now, err: err}
		c.sayRollStopped(failed, err)
	}
}

// withdrawUpdate drops an update because of another copy's failure. A request that has not heard of that failure yet
// gets it as the error of its task.
func (c *Core) withdrawUpdate(s *service, err error) {
	for _, t := range s.openTasks() {
		if t.forUpdate && t.request.failed() {
			c.holdTask(t)
		}
	}
	c.interruptUpdate(s, err)
	// A copy whose process has died while it waited comes back as it was.
	s.next.keepsRevision = s.awaitsStart()
	c.touch(s)
}

// renewNext begins the replacement of one process that must go back or is worn out, if no copy is changing.
func (c *Core) renewNext(sh *shared) bool {
	var next *proc
	isAnyWaiting := false
	for _, s := range sh.copies {
		p := s.serving()
		if p == nil || p.whyRenewed().kind == noCause {
			continue
		}
		// A copy that is to stop still counts as waiting, as a later request may overrule that stop.
		isAnyWaiting = true
		isDue := s.goal.up && p.phase == ready && s.update == nil && !c.now.Before(p.renewal.notBefore)
		isFirstInLine := next == nil || p.isMoreUrgentThan(next)
		if isDue && isFirstInLine && p.mayBeRenewed(c.now) {
			next = p
		}
	}
	sh.roll.hasRenewals = isAnyWaiting
	holdsUpNext := func(s *service) bool { return s.isChanging() && !next.mayOvertake(s, c.now) }
	if next == nil || sh.removed || c.closing || sh.anyCopy(holdsUpNext) {
		return false
	}
	c.renew(next)
	return true
}

// mayBeRenewed reports whether a process that waits for its turn may have it now.
func (p *proc) mayBeRenewed(now time.Time) bool {
	switch s := p.service; {
	case !p.mustGoBack:
		return !p.isNeededDespiteWear(now)
	case p.goesBackByReload(), p.mustStopAtOnce():
		// The copy needs no turn, and goBackAtOnce has yet to come to it.
		return false
	default:
		return s.hasCopyOnLastGood() || s.config.Update.Order == plan.StartFirst || !s.isLastThatWorks()
	}
}

// isLastThatWorks reports whether all the other copies that should run are unfit. Such a copy is not stopped for a last
// good revision that may well fail on it too.
func (s *service) isLastThatWorks() bool {
	var isAnyUnfit, doesAnyWork bool
	for _, other := range s.copies {
		switch {
		case other == s, !other.goal.up:
		case other.isUnfit() && !other.hasProcessToGoBack():
			isAnyUnfit = true
		default:
			doesAnyWork = true
		}
	}
	return isAnyUnfit && !doesAnyWork
}
