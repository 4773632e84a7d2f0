package supervise

import "time"

// This file has the invariants that hold between any two steps of the core.

// taskLimit is longer than any chain of the world's timeouts, so a task that lasts longer is stuck.
const taskLimit = 45 * time.Second

// checkAfterStep runs the cheap invariants after every step, and the slow ones after a sample of the steps.
func (w *world) checkAfterStep() {
	for _, s := range w.core.services {
		w.noteSituations(s)
		// checkRollbackStands needs to know which config failed, even after the core has dropped the rejection.
		if s.rejected.is(wasRolledBack) && s.serving() == nil {
			w.service(s.name).failedTrial = s.rejected.revision.Config
		}
	}
	for _, s := range w.services {
		for replica, route := range s.routes {
			route.Replica = replica
			if replica == 0 || w.hasCopies {
				w.checkTrafficFlows(s, route)
			}
		}
	}
	// A full pass over many copies is slow. What the core has missed stays missed until it next looks at that copy.
	if !w.hasCopies || w.steps%4 == 0 {
		w.checkNothingWasMissed()
	}
	w.checkNothingIsOverdue()
	// Wording the status is the slowest part of a step, and in a history of deploys the status is seldom ok.
	if w.hasCopies {
		w.checkCopiesAfterStep()
	} else if !w.isDeploy || w.steps%8 == 0 {
		w.checkOkIsTrue()
	}
	w.checkSpawnsGoOn()
	w.steps++
	if w.steps%16 == 0 {
		// A user may list the services at any moment, so doing that must never panic.
		w.core.Services(w.now, nil, func(string) []string { return nil })
	}
	if w.steps%256 == 0 {
		w.checkRetainedIsBounded()
	}
}

// touchAll is an input that makes the core look at every service again.
type touchAll struct{}

func (touchAll) apply(c *Core) {
	for _, first := range c.services {
		c.touchCopies(first.shared)
	}
}

// checkNothingWasMissed promises that no service is left waiting because the core forgot to look at it. A step
// looks only at the services that its input touched, so a pass over all of them must find nothing more to do.
func (w *world) checkNothingWasMissed() {
	before := make(map[*service]gates, len(w.core.services))
	for _, first := range w.core.services {
		for _, s := range first.copies {
			before[s] = s.gates
		}
	}
	if effects := w.core.Step(w.now, touchAll{}); len(effects) > 0 {
		violated("a full pass does more: %#v", effects[0])
	}
	for s, was := range before {
		if s.gates != was || !countsNeighboursRightly(s) {
			violated("a full pass changes the gates of %s", s.name)
		}
	}
}

// countsNeighboursRightly reports whether a service's running counts of its neighbours agree with a fresh count.
func countsNeighboursRightly(s *service) bool {
	var requirementsAt [stageCount]int32
	for _, e := range s.predecessors {
		if e.required {
			requirementsAt[e.to.outlook.stage]++
		}
	}
	successorsStopping := 0
	for _, e := range s.successors {
		if e.to.holdsUpStops {
			successorsStopping++
		}
	}
	return requirementsAt == s.requirementsAt && successorsStopping == s.successorsStopping
}

// checkNothingIsOverdue promises that the daemon neither spins on a deadline that has passed, nor grows with each
// request that it has finished.
func (w *world) checkNothingIsOverdue() {
	if deadline := w.core.Deadline(); !deadline.IsZero() && !deadline.After(w.now) {
		violated("a deadline that has come is still set")
	}
	// An auto-replan opens no change until its files have been read, so each service may add one request.
	if len(w.core.requests) > len(w.changes)+len(serviceNames) {
		violated("requests are kept after their changes")
	}
}

// checkOkIsTrue promises that whenever the status is ok, what runs is what the plan says. The status may lag only
// behind a write that the daemon has yet to hear of.
func (w *world) checkOkIsTrue() {
	if w.unseenWrites != 0 || w.closed || len(w.core.Reasons(w.now)) > 0 {
		return
	}
	if difference := w.differenceFromPlan(); difference != "" {
		violated("the status is ok, but %s", difference)
	}
}

// checkSpawnsGoOn promises that a spawn which hangs on a path does not keep other services from starting. The core
// allows only a few spawns at once, so a stalled spawn must not count as one of them.
func (w *world) checkSpawnsGoOn() {
	underWay := 0
	for _, s := range w.services {
		for _, p := range s.processes {
			if !p.spawned && !p.stalled {
				underWay++
			}
		}
	}
	if w.core.spawning != underWay {
		violated("%d spawns hold a turn, but %d are under way", w.core.spawning, underWay)
	}
}

// checkTasksEnd promises that no client waits for ever. Each task ends once the world is left alone, even if the
// faults go on.
func (w *world) checkTasksEnd() {
	for id, t := range w.tasks {
		if w.now.Sub(latest(t.began, w.lastMove)) > taskLimit {
			violated("task %d has not ended", id)
		}
	}
}
