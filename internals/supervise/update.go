package supervise

import "github.com/pebble/pebble/internals/plan"

// update asks a service that runs to take up the wanted revision. It lasts until the old process has been
// signalled, a new one has been spawned, or the reload has ended.
type update struct {
	cause cause
	// own is what the change to the service's own config needs: restart, reload or leave.
	own verb
	// forced means that a request named the service, so the update goes ahead even if nothing has changed.
	forced bool
	// follows means that the service restarts if a service that it requires does.
	follows bool
	// cascades means that the services which require this one restart with it.
	cascades bool
	// mayOverlap means that the old process was ready when the update was asked for, and so is worth keeping.
	mayOverlap bool
	// handsOverPort means that the plan gives a port of the old process to another service.
	handsOverPort bool
	// followsFallback means that the last good revision was brought back because a predecessor, such as a migration,
	// failed. It then serves until that predecessor succeeds, even under "stop-first".
	followsFallback bool
	// onlyRetriesPreflight means that no request stands behind the update, which ends with its preflight.
	onlyRetriesPreflight bool
	// abortsReload means that the request was aborted while its reload was under way. A reload that has a trial is
	// then undone as soon as it ends.
	abortsReload bool
	// askedDuringReload means that a later request has added to the update since its reload began.
	askedDuringReload bool
	// approved means that the wanted revision has been read, and has passed its preflight.
	approved bool
	// keepsRevision means that the update is the daemon's own, and only replaces the process. The new one runs the
	// same revision, or the last good one if the old must go back.
	keepsRevision bool
	// rolls means that the update is one of several that take turns, and hasTurn that its own has come (roll.go).
	rolls, hasTurn bool

	// with is the cohort of the update's request, and wait is the gate that a new process would meet among those
	// services. cursor is where the search for that gate resumes.
	with   cohort
	wait   wait
	cursor int
}

// stage is how far an update has come. It is derived after each input, and never written by an action.
type stage uint8

const (
	stageNone stage = iota
	// stageChecking means that the preflight of the service, or of one that it requires, has yet to pass.
	stageChecking
	// stageParked means that the old process serves on until another service has started.
	stageParked
	// stageHeld is like stageParked, but that other start has failed or is late.
	stageHeld
	// stageDue means that the old process is to stop, once its successors have.
	stageDue
	// stageOverlapping means that the new process starts, or has started, beside the old.
	stageOverlapping
	stageReloading
	// stageNeedless means that the update has nothing left to do.
	stageNeedless
	stageCount
)

// deriveStage works out an update's stage. The first case that applies wins. The first cases concern the services
// that this one requires, as their updates can overrule its own order.
func (s *service) deriveStage() stage {
	u, requirements := s.update, &s.requirementsAt
	if u == nil && s.replacement() != nil {
		// The update has spawned its process and ended, but that process has yet to take over.
		return stageOverlapping
	}
	if u == nil {
		return stageNone
	}
	awaitsPreflight := !u.approved || requirements[stageChecking] > 0
	restartsAnyway := u.follows || u.own == restart
	switch {
	case s.waitsForTurn() && !u.follows:
		// Another copy changes first. Even the preflight waits, as it writes the files that all copies share.
		return u.stageOfWait()
	case awaitsPreflight && s.serving() != nil:
		// No process is disturbed until it is known that the change can go ahead. If the old process has died, there
		// is nothing to protect, and the start runs the preflight instead.
		return stageChecking
	case requirements[stageDue] > 0 && restartsAnyway:
		// A requirement stops only after this service has, so this service cannot serve on, whatever its order.
		return stageDue
	case u.own == restart && u.handsOverPort:
		// Another service needs the old process's port, and its start may be just what this update would wait for.
		return stageDue
	case requirements[stageParked]+requirements[stageOverlapping] > 0:
		// A requirement's old process still serves. Until that is settled, it is not known whether this service must
		// stop with it, and a new process would meet the wrong version.
		return stageParked
	case u.own == leave && s.work.is(reloading):
		// A reload signal is sent only once, so own was cleared when it was asked for. Its result is yet to come.
		return stageReloading
	case u.own == leave && u.follows && requirements[stageHeld] > 0:
		// The service has no change of its own, but must restart if the requirement's update ever goes ahead.
		return stageHeld
	case u.own == leave:
		// The change has been undone or reloaded, or the requirement that was followed did not restart.
		return stageNeedless
	}
	return s.deriveOwnStage()
}

// deriveOwnStage is deriveStage for an update that has a restart or a reload of its own to make.
func (s *service) deriveOwnStage() stage {
	switch u, order := s.update, s.updateOrder(); {
	case s.waitsForTurn():
		// The copy was to stop with a requirement, but that has not stopped, so the copies roll after all.
		return u.stageOfWait()
	case u.own == restart && order == plan.StopFirst:
		// The old process goes first, and the start then does the waiting for predecessors.
		return stageDue
	case u.wait.closed():
		// A predecessor, such as a migration, has yet to start or finish, and the old process serves meanwhile.
		return u.stageOfWait()
	case u.own == reload:
		// A reload keeps its process under every order, so it only had to wait for its predecessors.
		return stageReloading
	case order == plan.JobsFirst:
		// The jobs are done, which is all that "jobs-first" keeps the old process for.
		return stageDue
	default:
		// Only "start-first" is left.
		return stageOverlapping
	}
}

// stageOfWait returns the stage of an update that waits. If a predecessor has failed or is late, the request ends, but
// the update waits on.
func (u *update) stageOfWait() stage {
	if u.wait.held || u.wait.overdue > 0 {
		return stageHeld
	}
	return stageParked
}

// updateOrder returns the order that an update really has, which may not be the one in the config.
func (s *service) updateOrder() plan.UpdateOrder {
	switch order := s.config.Update.Order; {
	case !s.update.mayOverlap, s.update.handsOverPort:
		// The old process is not serving, or cannot be allowed to.
		return plan.StopFirst
	case order == plan.StartFirst && s.approval.portsBusy:
		// The old process has bound a port that is to be held, so the two cannot overlap.
		return plan.JobsFirst
	case order == plan.StopFirst && s.update.followsFallback:
		return plan.JobsFirst
	case order == plan.StopFirst && s.update.rolls, order == plan.StopFirst && s.update.keepsRevision:
		// Old code runs beside a migration in any case, so nothing is gained by a stop before the start can follow.
		return plan.JobsFirst
	default:
		return order
	}
}

// askUpdate gives a running service an update, or adds to the one that it has.
func (c *Core) askUpdate(s *service, r *request, ask update) {
	s.setGoalUp(r, ask.cause)
	c.touch(s)
	retriesRejected := ask.forced || s.rejected.is(replacementFailed)
	liftsRejection := ask.own == restart && retriesRejected
	if liftsRejection || s.rejected.is(rollStopped) {
		s.forgetRejection()
	}
	ask.handsOverPort = s.handsOverPort(c.plan)
	if s.update != nil && s.update.keepsRevision {
		// The request has the process replaced anyway. If it does not, the renewal comes again.
		c.dropUpdate(s)
	}
	u := s.update
	if u == nil {
		ask.mayOverlap = s.serving().phase == ready
		s.giveUpdate(&ask)
		s.approval = approval{}
		s.preflights = 0
		return
	}
	if ask.own > u.own {
		u.own = ask.own
		u.cause = ask.cause
	}
	u.forced = u.forced || ask.forced
	u.follows = u.follows || ask.follows
	u.cascades = u.cascades || ask.cascades
	u.handsOverPort = ask.handsOverPort
	u.with = ask.with
	// The request runs the job again, and "stop-first" promises that no old process runs beside it.
	u.followsFallback = false
	u.onlyRetriesPreflight = false
	u.abortsReload = false
	u.askedDuringReload = s.work.is(reloading)
	s.joinRoll()
	c.cancelOutdatedWork(s)
}

// advanceUpdate takes an update one step further, and reports whether it did.
func (c *Core) advanceUpdate(s *service) bool {
	u, p := s.update, s.newest()
	switch {
	case u == nil:
		return false
	case s.removed:
		c.failUpdate(s, errCannotStart(errLeftPlan))
		return true
	case p == nil && u.onlyRetriesPreflight:
		// The automatic restart runs the preflight instead.
		c.dropUpdate(s)
		return true
	case p == nil && s.awaitsStart() && s.updateWaits() && u.keepsRevision:
		// The process that was to be renewed has gone, so the start is all that is left to do.
		c.dropUpdate(s)
		return true
	case p == nil && s.awaitsStart() && s.updateWaits():
		// The old process has died. start brings back its revision, and the update waits on.
		return false
	case p == nil:
		c.restartForUpdate(s)
		return true
	case s.stage == stageNeedless:
		c.endUpdate(s)
		return true
	case s.work != nil, s.processIn(spawning) != nil, s.siblingWait.on != nil:
		return false
	case s.waitsForTurn() && s.stage != stageChecking && s.stage != stageDue:
		return false
	case !u.approved:
		// There is nothing to do after this preflight but to derive the next stage.
		return c.afterPreflight(s, func(*plan.Revision) {})
	case s.stage == stageDue && s.successorsStopping == 0:
		return c.afterPreflight(s, func(*plan.Revision) { c.stopForUpdate(s) })
	case s.stage == stageOverlapping:
		return c.overlap(s)
	case s.stage == stageReloading && p.phase == ready && p == s.serving():
		// A reload waits for readiness, as a signal must not arrive before its handler is in place.
		return c.afterPreflight(s, func(wanted *plan.Revision) { c.reload(p, wanted) })
	case s.stage == stageReloading && p.overdue:
		c.failUpdate(s, errNotReady(p, c.now))
		return true
	}
	return false
}

// updateWaits reports whether the old revision is meant to serve until another service has started.
func (s *service) updateWaits() bool { return s.stage == stageParked || s.stage == stageHeld }

// afterPreflight reads the files again, and calls act with the wanted revision if that has passed its preflight.
// Otherwise it begins the reading or the preflight. It reports whether anything has changed.
func (c *Core) afterPreflight(s *service, act func(wanted *plan.Revision)) bool {
	u, p := s.update, s.newest()
	if p.mustFinishStartBefore(s.wanted) || s.mustHandOverBefore(s.wanted) || c.waitsForPin(s) {
		return false
	}
	if u.keepsRevision {
		return c.afterOwnPreflight(s, act)
	}
	readings := c.read(s, s.config)
	switch {
	case readings == nil:
		return false
	case readings[0].Err != nil:
		c.failUpdate(s, readings[0].Err)
		c.retryUpdateIfShortage(s, readings[0].Err)
		return true
	}
	wanted := readings[0].Revision
	hasBeenUndone := u.own != leave && !u.forced && len(p.changesTo(wanted)) == 0 && !s.rejected.isOf(wanted)
	// An update that waited for a job would only replace the fallback with another copy of itself.
	isFutile := u.followsFallback && u.own != leave && s.rejected.bars(wanted)
	if hasBeenUndone || isFutile {
		u.own = leave
		u.approved = u.approved || !u.follows
		return true
	}
	if u.cause.isRenewal() {
		// The process that was worn out has gone already, and its successor is replaced for the new config alone.
		u.cause = cause{kind: configChanged, changed: p.changesTo(wanted)}
	}
	if job := s.jobBarring(wanted, u.with.has); job != nil && u.own == restart {
		c.failUpdate(s, errJobFirst(job))
		return true
	}
	if p.wouldBeDisturbedBy(wanted) {
		return c.makeWayForFiles(p, wanted)
	}
	if s.mustHandOverBefore(wanted) {
		return false
	}
	// A service that only follows a requirement comes back with its fallback, if the wanted revision is barred.
	needsNoPreflight := u.own == leave && s.rejected.bars(wanted)
	return c.approve(s, wanted, needsNoPreflight, act)
}

// afterOwnPreflight is afterPreflight for an update that keeps its revision. That has its preflight too, as its program
// may have been removed or its watched files broken since it was last started.
func (c *Core) afterOwnPreflight(s *service, act func(*plan.Revision)) bool {
	p := s.newest()
	revision := p.revision
	if p.mustGoBack {
		revision = s.lastGood
	}
	readings := c.read(s, revision.Config)
	if readings == nil {
		return false
	}
	if readings[0].Err == nil {
		revision = revision.WithWatched(readings[0].Revision)
	}
	if s.config.Update.Rollback {
		revision = c.plan.Repoint(revision, c.runningConfig)
	}
	return c.approve(s, revision.At(nil), false, act)
}

// approve calls act with a revision that has passed its preflight, or else begins that preflight. It reports whether
// anything has changed.
func (c *Core) approve(s *service, revision *plan.Revision, needsNoPreflight bool, act func(*plan.Revision)) bool {
	u := s.update
	if s.waitsForSibling(revision) {
		return false
	}
	if !needsNoPreflight && !s.approval.covers(revision, s.awaitsPredecessor()) {
		wasApproved := u.approved
		u.approved = false
		return c.preflight(s, revision) || wasApproved
	}
	u.approved = true
	act(revision)
	return true
}

func (c *Core) stopForUpdate(s *service) {
	for p := s.serving(); p != nil; p = s.serving() {
		p.blocksStart = s.approval.portsBusy || s.update.handsOverPort
		p.rolledBack = p.mustGoBack && s.update.keepsRevision
		c.terminate(p, s.update.cause)
	}
	c.restartForUpdate(s)
}

// restartForUpdate turns the update of a service with no live process into a start.
func (c *Core) restartForUpdate(s *service) {
	u := s.update
	c.cancelWork(s)
	s.next = nextStart{cause: u.cause, named: u.forced, deliberate: u.forced, replaces: true}
	s.next.keepsRevision = u.keepsRevision
	s.next.fallsBack = u.keepsRevision && s.latest.mustGoBack
	s.goal.with = u.with
	s.outcome = outcome{}
	s.retry.state = noRetry
	if u.forced {
		s.retry.startOver()
	}
	c.detachUpdate(s)
}

// overlap starts the new process beside the old. If an earlier update has left a replacement, only one of the two may
// serve on. So that replacement is ended, or if it is ready, it is given the moment that it needs to take over.
func (c *Core) overlap(s *service) bool {
	switch second, own := s.replacement(), s.waitForOwnProcesses(); {
	case second != nil && second.phase == ready:
		return false
	case second != nil:
		c.terminate(second, cause{kind: newerConfig})
	case own.held:
		// The update would otherwise wait for ever for a process that will not die.
		c.failUpdate(s, errCannotStop(s.processIn(unkillable)))
	case own.closed(), c.closing, c.waitsForPort(s):
		return false
	default:
		return c.afterPreflight(s, func(wanted *plan.Revision) {
			u := s.update
			isPlanned := s.wanted != nil && s.wanted.Hash == wanted.Hash
			how := nextStart{cause: u.cause, deliberate: u.forced, replaces: u.keepsRevision}
			how.fallsBack = u.keepsRevision && !isPlanned
			c.spawn(s, wanted, how)
			c.detachUpdate(s)
		})
	}
	return true
}

// endUpdate drops an update that has nothing left to do.
func (c *Core) endUpdate(s *service) {
	for _, t := range s.openTasks() {
		if t.forUpdate && t.request.failed() && !t.started {
			// The service was only to follow a requirement, and that requirement's update has failed.
			c.holdTask(t)
		}
	}
	c.dropUpdate(s)
}

// failUpdate drops an update that cannot be carried out, and leaves the old process as it is. Any roll stops there.
func (c *Core) failUpdate(s *service, err error) {
	c.interruptUpdate(s, err)
	c.stopRoll(s, err)
}

// interruptUpdate is failUpdate for a reason that says nothing against the wanted revision.
func (c *Core) interruptUpdate(s *service, err error) {
	c.failUpdateTasks(s, err)
	c.dropUpdate(s)
}

func (c *Core) dropUpdate(s *service) {
	c.cancelWork(s)
	s.approval = approval{}
	c.detachUpdate(s)
	c.scheduleAutoReplan(s)
}

// detachUpdate forgets the update, however it has ended, and leaves its tasks to follow the service's processes.
func (c *Core) detachUpdate(s *service) {
	s.update = nil
	s.siblingWait = siblingWait{}
	for _, t := range s.tasks {
		t.forUpdate = false
	}
}
