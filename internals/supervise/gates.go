package supervise

import (
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// wait is a gate: it says what a start is waiting for. The same value holds the spawn back, ends a task, and
// explains the status. Its zero value is an open gate.
type wait struct {
	kind waitKind
	// held means that the thing that is waited for has failed or was stopped, so the wait may never end.
	held bool
	// on is the service that is waited for, or nil.
	on *service
	// overdue is the ready timeout that the other service, or one that it waits for in turn, has passed, or 0.
	overdue time.Duration
}

type waitKind uint8

const (
	forNothing waitKind = iota
	// forLeftovers means that the processes of an earlier daemon are still being ended.
	forLeftovers
	// forOwnStop means that the service's last process has yet to end.
	forOwnStop
	// forDrain means that as many old processes are still ending as may be.
	forDrain
	forBackoff
	forPredecessor
	forPort
	// forRoll means that a copy starts only once others have taken up the wanted revision, or have failed to.
	forRoll
	// forSibling means that another copy is in the way (siblings.go).
	forSibling
)

func (w wait) closed() bool { return w.kind != forNothing }

// gates is what is derived about a service from its neighbours, and what they derive their own gates from.
type gates struct {
	// wait is the start gate of a service that awaits a start.
	wait    wait
	stage   stage
	outlook outlook
	// requirementsAt counts the services that this one requires, by the stage in their outlook.
	requirementsAt [stageCount]int32
	// startCursor and behindCursor are where the searches of the service's predecessors resume. Starting from the
	// first each time would be quadratic for a service that has thousands.
	startCursor, behindCursor int

	// successorsStopping is the stop gate. It counts the successors for which holdsUpStops is true.
	successorsStopping int
	// holdsUpStops means that this service, or one of its successors, has yet to stop.
	holdsUpStops bool
}

// outlook is how a service looks to its successors.
type outlook struct {
	// obstacle is closed until the service is ready or done.
	obstacle wait
	// behind is closed until all that the service requires, directly or through others, is ready or done.
	behind wait
	// blocksAfter is true if services that list this one under "after" must wait for it, even though they do not
	// require it.
	blocksAfter bool
	// comingUp means that the service is on its way, so even an automatic restart of one that requires it waits.
	comingUp bool
	// isReady means that the service has a ready process, even if that process is about to be replaced. A change of it
	// also wakes the successors whose renewal waits for a requirement.
	isReady bool
	// isParked means that the service's update waits, while any old process serves on.
	isParked bool
	// isDispensable means that the service is a copy that has failed or is late, while another copy serves on.
	isDispensable bool
	// isJob is true for a job, and hasYetToSucceed if that job has not succeeded with the plan's config.
	isJob, hasYetToSucceed bool
	// unwanted means that no request wants the service up. A service that requires it only through another then
	// does not wait for it.
	unwanted bool
	// stage is the stage of the service's update, if that also restarts the services that require it.
	stage stage
}

// deriveStartGate works out all that depends on a service's predecessors.
func (c *Core) deriveStartGate(s *service) {
	s.wait = c.startGate(s)
	if !s.wait.closed() && s.awaitsStart() && s.startsFallback() {
		s.wait = c.waitForFormerRequirements(s)
	}
	if !s.wait.closed() && s.awaitsStart() && s.startsAfterRoll() {
		s.wait = wait{kind: forRoll}
	}
	if u := s.update; u != nil {
		u.wait = s.waitForPredecessors(u.with, &u.cursor, false)
	}
	s.stage = s.deriveStage()

	before := s.outlook
	s.outlook = s.deriveOutlook()
	if s.outlook == before {
		return
	}
	c.wakeFormerDependants(s)
	for _, e := range s.successors {
		if e.required {
			e.to.requirementsAt[before.stage]--
			e.to.requirementsAt[s.outlook.stage]++
		}
		c.touch(e.to)
	}
}

// startGate returns the gate of a service with no live process. The wait for a port is not part of it: start checks
// that last, as it may need a scan.
func (c *Core) startGate(s *service) wait {
	switch own := s.waitForOwnProcesses(); {
	case !s.awaitsStart():
		return wait{}
	case !c.cleared:
		return wait{kind: forLeftovers}
	case own.closed():
		return own
	case s.retry.pending():
		return wait{kind: forBackoff}
	case s.resumesOldRevision():
		return s.waitForRequiredServers()
	}
	// A first start waits for every copy of a predecessor. After that, one copy's failure must not keep the service
	// down, as an update may have stopped a process that was working well with the other copies.
	hasRunBefore := s.starts > 0
	return s.waitForPredecessors(s.goal.with, &s.startCursor, hasRunBefore)
}

// waitForRequiredServers is the gate of a start that brings back an old revision. It waits only for a requirement
// that is on its way, does not serve meanwhile, and that the old revision needs.
func (s *service) waitForRequiredServers() wait {
	return s.searchPredecessors(&s.startCursor, func(e edge) wait {
		servesMeanwhile := e.to.outlook.isReady && e.to.outlook.isParked
		isMissing := e.to.outlook.comingUp && !servesMeanwhile
		if e.required && isMissing && !s.fallbackCanDoWithout(e.to) {
			return e.to.outlook.obstacle
		}
		return wait{}
	})
}

// waitForPredecessors is the gate of a start that was asked for with a cohort. An automatic restart has no cohort, and
// waits only for a requirement that is on its way.
func (s *service) waitForPredecessors(with cohort, cursor *int, skipsDispensable bool) wait {
	return s.searchPredecessors(cursor, func(e edge) wait {
		switch o := e.to.outlook; {
		case o.isDispensable && skipsDispensable:
			return wait{}
		case !with[e.to] && e.required && o.comingUp:
			return o.obstacle
		case with[e.to] && o.blocksAfter:
			return o.obstacle
		case with[e.to] && e.required:
			return o.firstWait()
		}
		return wait{}
	})
}

func (o outlook) firstWait() wait {
	if o.obstacle.closed() {
		return o.obstacle
	}
	return o.behind
}

// searchPredecessors calls waitFor with each predecessor, and returns the first wait that is closed, or an open one.
func (s *service) searchPredecessors(cursor *int, waitFor func(edge) wait) wait {
	for n := range s.predecessors {
		i := (*cursor + n) % len(s.predecessors)
		if w := waitFor(s.predecessors[i]); w.closed() {
			*cursor = i
			return w
		}
	}
	return wait{}
}

func (s *service) deriveOutlook() (o outlook) {
	if s.removed {
		return o
	}
	// Those that require a job wait for its preflight, but are not stopped with it.
	isJobThatStops := s.runsJob() && s.stage != stageChecking
	cascades := s.update != nil && s.update.cascades && !isJobThatStops
	switch {
	case s.update != nil && s.update.rolls && !s.update.follows:
		// The other copies serve throughout a roll, so those that require the service do not stop with it.
		o.stage = s.update.stageOfWait()
	case cascades || s.stage == stageOverlapping:
		o.stage = s.stage
	}
	o.isReady = s.isReady()
	o.isParked = s.stage == stageParked
	o.isJob = s.config.Job
	o.hasYetToSucceed = s.hasYetToSucceed()
	o.unwanted = !s.goal.up && !s.outcome.done()
	// Nothing will bring back a copy that an abort has left stopped, so others must not wait for it while the rest
	// serve.
	isLeftOut := o.unwanted && s.overview.servesOn
	if !isLeftOut {
		o.obstacle = s.obstacle()
	}
	if o.obstacle.closed() {
		p := s.newest()
		wasRequested := p != nil && p.requested
		isRequested := s.goal.with != nil || s.update != nil || wasRequested
		// Without "ready", "after" only orders the starts of one request, and a failure releases those that follow.
		ordersStarts := isRequested && !o.obstacle.held
		o.blocksAfter = s.config.Ready.Declared() || ordersStarts
		mayRecover := !o.obstacle.held || s.retry.pending()
		o.comingUp = s.meantToRun() && o.obstacle.overdue == 0 && mayRecover && !s.overview.isServed
		o.isDispensable = s.overview.servesOn && (s.isFailing() || s.isRecovering())
	} else if s.stage != stageHeld {
		o.behind = s.searchPredecessors(&s.behindCursor, func(e edge) wait {
			if !e.required || e.to.outlook.unwanted || e.to.outlook.isDispensable {
				return wait{}
			}
			return e.to.outlook.firstWait()
		})
	}
	return o
}

// obstacle returns the gate of another service that needs s to be ready or done.
func (s *service) obstacle() wait {
	w := wait{kind: forPredecessor, on: s}
	switch p := s.newest(); {
	case s.outcome.satisfies(), s.pausesBetweenRuns():
		return wait{}
	case !s.meantToRun(), s.retry.pending():
		w.held = true
	case p == nil:
		w.held = s.wait.held
		w.overdue = s.wait.overdue
	case s.isUpdating():
		// The process is about to be replaced or reloaded, so its successors wait for that.
	case p.phase == ready:
		return wait{}
	case p.overdue:
		w.overdue = p.ready.Wait
	}
	return w
}

// deriveStopGate works out all that depends on a service's successors.
func (c *Core) deriveStopGate(s *service) {
	leaving := s.leaving()
	c.deriveVacating(s, leaving)
	// Sockets are closed here, so that they are free before any spawn that wants one of them.
	c.keepSockets(s)
	holds := leaving || s.successorsStopping > 0
	if holds == s.holdsUpStops {
		return
	}
	s.holdsUpStops = holds
	for _, e := range s.predecessors {
		if holds {
			e.to.successorsStopping++
		} else {
			e.to.successorsStopping--
		}
		c.stopGates.add(e.to)
	}
}

// leaving reports whether the service has a process that is stopping, or that will stop with nothing to start first. A
// process that will not die does not count, so that it cannot keep its predecessors running.
func (s *service) leaving() bool {
	switch {
	case s.processIn(stopping, killed) != nil:
		return true
	case !s.goal.up:
		return s.processIn(spawning, starting, ready, lingering) != nil
	case s.serving() == nil:
		return false
	case s.stage == stageChecking:
		stopsFirst := s.update.own == restart && s.updateOrder() == plan.StopFirst
		return s.update.follows || stopsFirst
	}
	return s.stage == stageDue
}
