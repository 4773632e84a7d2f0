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
	case !u.approved, at[stageChecking] > 0:
		return stageChecking
	case at[stageDue] > 0 && (u.follows || u.own == restart):
		// The requirement stops only after this service, which therefore cannot serve on.
		return stageDue
	case u.own == restart && u.handsOverPort:
		return stageDue
	case at[stageParked]+at[stageOverlapping] > 0:
		return stageParked
	case u.own == leave && s.work.isReload():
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
	case order == plan.StartFirst && s.passed.portsBusy:
		return plan.JobsFirst
	default:
		return order
	}
}

// askUpdate gives a running service an update, or adds to the one that it has.
func (c *Core) askUpdate(s *service, r *request, ask update) {
	s.setGoalUp(r, ask.cause)
	c.touch(s)
	if ask.own == restart && (ask.forced || s.rejected != nil && s.rejected.kind == replacementFailed) {
		s.rejected = nil
	}
	ask.handsOverPort = s.handsOverPort(c.plan)
	u := s.update
	if u == nil {
		ask.mayOverlap = s.serving().phase == ready
		s.update = &ask
		s.passed = approval{}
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
	if s.work != nil && s.work.config == nil {
		c.cancelWork(s) // a reading that began before this request could miss a write
	}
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
	case p == nil && s.awaitsStart() && (s.stage == stageParked || s.stage == stageHeld):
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
		return c.afterPreflight(s, func(want *plan.Revision) { c.reload(p, want) })
	case s.stage == stageReloading && p.overdue:
		c.failUpdate(s, errNotReady(p, c.now))
		return true
	}
	return false
}

// afterPreflight reads the files again, and acts if they are what the preflight passed.
// Otherwise it begins that preflight. It reports whether anything has changed.
func (c *Core) afterPreflight(s *service, act func(want *plan.Revision)) bool {
	u, r := s.update, c.read(s, s.config)
	switch {
	case r == nil:
		return false
	case r.Err != nil:
		c.failUpdate(s, r.Err)
		return true
	}
	want := r.Revision
	if u.own != leave && !u.forced && want.Hash == s.newest().config.Hash && !s.rejected.isOf(want) {
		u.own = leave // the change has been undone
		u.approved = u.approved || !u.follows
		return true
	}
	keepsOldConfig := u.own == leave && s.rejected.bars(want)
	if !keepsOldConfig && !s.passed.covers(want, s.awaitsPredecessor()) {
		wasApproved := u.approved
		u.approved = false
		return c.preflight(s, want) || wasApproved
	}
	u.approved = true
	act(want)
	return true
}

func (c *Core) stopForUpdate(s *service) {
	for p := s.serving(); p != nil; p = s.serving() {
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
	switch second := s.replacement(); {
	case second != nil && second.phase == ready:
		return false
	case second != nil:
		c.terminate(second, cause{kind: newerConfig})
	case s.processIn(unkillable) != nil:
		c.failUpdate(s, errCannotStop(s.processIn(unkillable))) // it would otherwise wait for that process for ever
	case len(s.processes) > 1, c.closing, c.waitsForPort(s):
		return false
	default:
		return c.afterPreflight(s, func(want *plan.Revision) {
			c.spawn(s, want, nextStart{cause: s.update.cause, deliberate: s.update.forced})
			c.detachUpdate(s)
		})
	}
	return true
}

// reload leaves the update in place. A later request may add to it, and its next reading
// then finds whether there is more to do.
func (c *Core) reload(p *proc, want *plan.Revision) {
	s, u := p.service, p.service.update
	if !p.leader || !want.CanReload(want.ChangedFrom(p.config)) {
		c.failUpdate(s, errNeedsRestart)
		return
	}
	u.forced = false // a request that comes meanwhile sets it again
	if want.ReloadCommand == nil {
		// A signal is sent once. A service that answers it by rewriting its files would get it for ever.
		u.own = leave
	}
	c.emit(RunReload{ID: c.beginWork(s, want), Process: p.id, Config: want, MainPid: p.mainPid})
	s.work.reloads = true
}

func (in Reloaded) apply(c *Core) {
	s, want := c.endWork(in.ID)
	switch {
	case s == nil, s.serving() == nil:
	case in.Command.failed():
		err := errReload(want, in.Command)
		if old := s.serving().config; old.Hash != want.Hash {
			s.rejected = &rejection{kind: reloadFailed, config: want, instead: old, err: err}
		}
		c.sayReloadFailed(s, err)
		c.failUpdate(s, err)
	default:
		c.finishReload(s.serving(), want)
	}
}

func (c *Core) finishReload(p *proc, want *plan.Revision) {
	s := p.service
	c.sayReloaded(p, want)
	p.config = want
	p.reloads++
	s.rejected = nil
	s.auto.configLoaded(c.now)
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
	s.passed = approval{}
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
