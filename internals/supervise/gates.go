package supervise

import (
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// wait is what a gate is closed for. The same value holds the spawn back, ends
// a task, and explains the status. Its zero value is an open gate.
type wait struct {
	kind waitKind
	// held means that what it waits for has failed or was stopped.
	held bool
	// on is the other service, if there is one.
	on *service
	// overdue is the ready timeout that a service on the way has passed, or 0.
	overdue time.Duration
}

type waitKind uint8

const (
	forNothing waitKind = iota
	forLeftovers
	forOwnStop
	// forDrain means that as many old processes are still ending as may be.
	forDrain
	forBackoff
	forPredecessor
	forPort
)

func (w wait) closed() bool { return w.kind != forNothing }

// gates is what is derived about a service from its neighbours, and for them.
type gates struct {
	// wait is the start gate of a service that awaits a start.
	wait    wait
	stage   stage
	outlook outlook
	// requirementsAt counts the services that it requires, by their outlook's stage.
	requirementsAt [stageCount]int32
	// The searches of its predecessors resume where they last found something, so
	// that one which has thousands is not quadratic.
	startCursor, behindCursor int

	// successorsStopping is the stop gate: it counts the successors with holdsUpStops.
	successorsStopping int
	holdsUpStops       bool
}

// outlook is how a service looks to its successors.
type outlook struct {
	// obstacle is closed until the service is ready or done. behind is closed
	// until all that it requires is, at any remove.
	obstacle, behind wait
	// blocksAfter means that what merely comes after it waits too.
	blocksAfter bool
	// comingUp means that even an automatic restart of what requires it waits.
	comingUp bool
	isJob    bool
	// unwanted means that no request wants it up, so nothing waits for it at a remove.
	unwanted bool
	// stage is that of an update which also restarts what requires it.
	stage stage
}

// deriveStartGate works out all that depends on a service's predecessors.
func (c *Core) deriveStartGate(s *service) {
	s.wait = c.startGate(s)
	if u := s.update; u != nil {
		u.wait = s.waitForPredecessors(u.with, &u.cursor)
	}
	s.stage = s.deriveStage()

	before := s.outlook
	s.outlook = s.deriveOutlook()
	if s.outlook == before {
		return
	}
	for _, e := range s.successors {
		if e.required {
			e.to.requirementsAt[before.stage]--
			e.to.requirementsAt[s.outlook.stage]++
		}
		c.touch(e.to)
	}
}

// startGate is the gate of a service with no live process. Ports come last, in start.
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
	return s.waitForPredecessors(s.goal.with, &s.startCursor)
}

// waitForRequiredServers is the gate of a start that brings back an old revision. It waits only for a requirement
// that is on its way, and is not a job.
func (s *service) waitForRequiredServers() wait {
	return s.searchPredecessors(&s.startCursor, func(e edge) wait {
		if e.required && e.to.outlook.comingUp && !e.to.outlook.isJob {
			return e.to.outlook.obstacle
		}
		return wait{}
	})
}

// waitForPredecessors is the gate of a start that was asked for with a cohort.
// An automatic restart has none, and waits only for a requirement that is on its way.
func (s *service) waitForPredecessors(with cohort, cursor *int) wait {
	return s.searchPredecessors(cursor, func(e edge) wait {
		switch o := e.to.outlook; {
		case !with[e.to] && e.required && o.comingUp, with[e.to] && o.blocksAfter:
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

// searchPredecessors returns a closed wait that waitFor gives, if there is one.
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
	if s.update != nil && s.update.cascades || s.stage == stageOverlapping {
		o.stage = s.stage
	}
	o.isJob = s.config.Job
	o.unwanted = !s.goal.up && !s.outcome.done()
	o.obstacle = s.obstacle()
	if o.obstacle.closed() {
		p := s.newest()
		requested := s.goal.with != nil || s.update != nil || p != nil && p.requested
		o.blocksAfter = s.config.Ready.Declared() || requested && !o.obstacle.held
		o.comingUp = s.meantToRun() && o.obstacle.overdue == 0 && (!o.obstacle.held || s.retry.pending())
	} else if s.stage != stageHeld {
		o.behind = s.searchPredecessors(&s.behindCursor, func(e edge) wait {
			if !e.required || e.to.outlook.unwanted {
				return wait{}
			}
			return e.to.outlook.firstWait()
		})
	}
	return o
}

// obstacle returns the wait of a service that needs s to be ready or done.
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
		// It is about to be replaced or reloaded.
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
	c.keepSockets(s) // before any spawn that wants one of them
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

// leaving reports whether the service has a process that is stopping, or will be
// with nothing to start first. One that will not die must not keep the rest running.
func (s *service) leaving() bool {
	switch {
	case s.processIn(stopping, killed) != nil:
		return true
	case !s.goal.up:
		return s.processIn(spawning, starting, ready, lingering) != nil
	case s.serving() == nil:
		return false
	case s.stage == stageChecking:
		return s.update.follows || s.update.own == restart && s.updateOrder() == plan.StopFirst
	}
	return s.stage == stageDue
}
