package supervise

import "github.com/pebble/pebble/internals/plan"

// update is a request that a running service take up the plan's config. It lasts
// until a process is signalled or spawned for it.
type update struct {
	cause cause
	// own is what its own config needs: restart, reload or nothing.
	own verb
	// forced means that it was asked for by name, so needs no change of config.
	forced bool
	// follows means that it restarts if a service that it requires does, and
	// cascades that what requires it follows.
	follows, cascades bool
	// mayOverlap means that the old process was ready, and so is worth keeping.
	mayOverlap bool
	// handsOverPort means that another service needs a port of the old process.
	handsOverPort bool
	// afterFailedJob means that the last good revision was brought back because a job failed. It then serves until
	// that job succeeds, even under "stop-first".
	afterFailedJob bool
	// onlyRetriesPreflight means that no request stands behind the update, which ends with its preflight.
	onlyRetriesPreflight bool
	// approved means that the files have been read, and have passed the preflight.
	approved bool

	with   cohort
	wait   wait // for the new process's predecessors
	cursor int
}

// stage is how far an update has come. It is derived.
type stage uint8

const (
	stageNone        stage = iota
	stageChecking          // its preflight, or that of a requirement, has yet to pass
	stageParked            // the old process serves on until something else has started
	stageHeld              // as parked, but that start has failed or is late
	stageDue               // the old process stops, once its successors have
	stageOverlapping       // the new process starts beside the old
	stageReloading
	stageNeedless // nothing is left to do
	stageCount
)

func (s *service) deriveStage() stage {
	u, at := s.update, &s.requirementsAt
	switch {
	case u == nil && s.replacement() != nil:
		return stageOverlapping
	case u == nil:
		return stageNone
	case s.serving() != nil && (!u.approved || at[stageChecking] > 0):
		return stageChecking
	case at[stageDue] > 0 && (u.follows || u.own == restart):
		// The requirement stops only after this service, which therefore cannot serve on.
		return stageDue
	case u.own == restart && u.handsOverPort:
		return stageDue
	case at[stageParked]+at[stageOverlapping] > 0:
		return stageParked
	case u.own == leave && s.work.is(reloading):
		return stageReloading // the kernel has yet to accept the signal
	case u.own == leave && u.follows && at[stageHeld] > 0:
		return stageHeld
	case u.own == leave:
		return stageNeedless
	}
	switch order := s.updateOrder(); {
	case u.own == restart && order == plan.StopFirst:
		return stageDue
	case u.wait.held || u.wait.overdue > 0:
		return stageHeld
	case u.wait.closed():
		return stageParked
	case u.own == reload:
		return stageReloading
	case order == plan.JobsFirst:
		return stageDue
	}
	return stageOverlapping
}

func (s *service) updateOrder() plan.UpdateOrder {
	switch order := s.config.Update.Order; {
	case !s.update.mayOverlap, s.update.handsOverPort:
		return plan.StopFirst
	case order == plan.StartFirst && s.approval.portsBusy:
		return plan.JobsFirst
	case order == plan.StopFirst && s.update.afterFailedJob:
		return plan.JobsFirst
	default:
		return order
	}
}

// askUpdate gives a running service an update, or adds to the one that it has.
func (c *Core) askUpdate(s *service, r *request, ask update) {
	s.setGoalUp(r, ask.cause)
	c.touch(s)
	if ask.own == restart && (ask.forced || s.rejected.is(replacementFailed)) {
		s.forgetRejection()
	}
	ask.handsOverPort = s.handsOverPort(c.plan)
	u := s.update
	if u == nil {
		ask.mayOverlap = s.serving().phase == ready
		s.update = &ask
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
	u.afterFailedJob = false
	u.onlyRetriesPreflight = false
	c.cancelReading(s)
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
	case p == nil && s.awaitsStart() && s.updateWaits():
		return false // the old config comes back meanwhile
	case p == nil:
		c.restartForUpdate(s)
		return true
	case s.stage == stageNeedless:
		c.endUpdate(s)
		return true
	case s.work != nil, s.processIn(spawning) != nil:
		return false
	case !u.approved:
		return c.afterPreflight(s, func(*plan.Revision) {}) // the stage that follows is yet to be derived
	case s.stage == stageDue && s.successorsStopping == 0:
		return c.afterPreflight(s, func(*plan.Revision) { c.stopForUpdate(s) })
	case s.stage == stageOverlapping:
		return c.overlap(s)
	case s.stage == stageReloading && p.phase == ready && p == s.serving():
		// A signal must not arrive before its handler is in place.
		return c.afterPreflight(s, func(wanted *plan.Revision) { c.reload(p, wanted) })
	case s.stage == stageReloading && p.overdue:
		c.failUpdate(s, errNotReady(p, c.now))
		return true
	}
	return false
}

// updateWaits reports whether the old revision is meant to serve until another service has started.
func (s *service) updateWaits() bool { return s.stage == stageParked || s.stage == stageHeld }

// afterPreflight reads the files again, and acts if they are what the preflight passed.
// Otherwise it begins that preflight. It reports whether anything has changed.
func (c *Core) afterPreflight(s *service, act func(wanted *plan.Revision)) bool {
	u, p := s.update, s.newest()
	if p.mustFinishStartBefore(s.wanted) || c.waitsForPin(s) {
		return false
	}
	readings := c.read(s, s.config)
	switch {
	case readings == nil:
		return false
	case readings[0].Err != nil:
		c.failUpdate(s, readings[0].Err)
		return true
	}
	wanted := readings[0].Revision
	hasBeenUndone := u.own != leave && !u.forced && len(p.changesTo(wanted)) == 0 && !s.rejected.isOf(wanted)
	if hasBeenUndone {
		u.own = leave
		u.approved = u.approved || !u.follows
		return true
	}
	// A service that only follows a requirement comes back with its fallback, if the wanted revision is barred.
	needsNoPreflight := u.own == leave && s.rejected.bars(wanted)
	if p.wouldBeDisturbedBy(wanted) {
		return c.makeWayForFiles(p, wanted)
	}
	if !needsNoPreflight && !s.approval.covers(wanted, s.awaitsPredecessor()) {
		wasApproved := u.approved
		u.approved = false
		return c.preflight(s, wanted) || wasApproved
	}
	u.approved = true
	act(wanted)
	return true
}

func (c *Core) stopForUpdate(s *service) {
	for p := s.serving(); p != nil; p = s.serving() {
		p.blocksStart = s.approval.portsBusy || s.update.handsOverPort
		c.terminate(p, s.update.cause)
	}
	c.restartForUpdate(s)
}

// restartForUpdate turns the update of a service with no live process into a start.
func (c *Core) restartForUpdate(s *service) {
	u := s.update
	c.cancelWork(s)
	s.next = nextStart{cause: u.cause, named: u.forced, deliberate: u.forced, replaces: true}
	s.goal.with = u.with
	s.outcome = outcome{}
	s.retry.state = noRetry
	if u.forced {
		s.retry.startOver()
	}
	c.detachUpdate(s)
}

// overlap starts the new process beside the old. Only the newest ready process
// serves on, so a second one is ended, or is let take over once it has lived a second.
func (c *Core) overlap(s *service) bool {
	switch second, own := s.replacement(), s.waitForOwnProcesses(); {
	case second != nil && second.phase == ready:
		return false
	case second != nil:
		c.terminate(second, cause{kind: newerConfig})
	case own.held:
		c.failUpdate(s, errCannotStop(s.processIn(unkillable))) // it would otherwise wait for that process for ever
	case own.closed(), c.closing, c.waitsForPort(s):
		return false
	default:
		return c.afterPreflight(s, func(wanted *plan.Revision) {
			c.spawn(s, wanted, nextStart{cause: s.update.cause, deliberate: s.update.forced})
			c.detachUpdate(s)
		})
	}
	return true
}

// endUpdate drops an update that has nothing left to do.
func (c *Core) endUpdate(s *service) {
	for _, t := range s.openTasks() {
		if t.forUpdate && t.request.failed() && !t.started {
			c.holdTask(t) // it was only to follow a requirement, whose update has failed
		}
	}
	c.dropUpdate(s)
}

// failUpdate drops an update, and leaves the old process as it is.
func (c *Core) failUpdate(s *service, err error) {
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
	for _, t := range s.tasks {
		t.forUpdate = false
	}
}
