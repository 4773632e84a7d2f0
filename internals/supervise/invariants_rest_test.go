package supervise

import (
	"maps"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// This file has the invariants that hold at the end of a history. The world is "at rest" when its faults have
// ceased, and every timeout and backoff has had time to pass with no further request.

// checkScheduleIsKept promises that a scheduled job goes on running at its times, whatever has happened to it.
func (w *world) checkScheduleIsKept(s *fakeService) {
	inCore := w.core.services[s.name]
	// A job whose "creates" path exists is rightly skipped each time.
	if inCore == nil || !inCore.scheduled() || w.closed || s.made {
		return
	}
	// A server that the plan has turned into a job keeps its old process until a replan.
	runsAsServer := inCore.serving() != nil && !inCore.serving().revision.Job
	if !runsAsServer && !w.waitsOnFailure(inCore) && w.now.Sub(s.spawnedAt) > 10*time.Second {
		violated("%s is scheduled, but does not run", s.name)
	}
}

// checkAtRest promises that the daemon recovers by itself once the faults have ceased.
func (w *world) checkAtRest() {
	w.awaitPauseInPreflights()
	w.checkNoWorkIsLeft()
	for _, s := range w.core.services {
		w.checkGoalIsMet(s)
	}
	w.checkSocketsAtRest()
	w.checkNoFalseAlarm()
}

// checkNoWorkIsLeft promises that every request has ended, and that the daemon is not busy with nothing to do.
func (w *world) checkNoWorkIsLeft() {
	c := w.core
	if len(w.changes)+len(w.tasks)+len(c.requests)+len(c.vacating)+len(c.spawnQueue) > 0 {
		violated("at rest, something is kept for a request")
	}
	for _, s := range c.work {
		// A service that can never start still reads its files for each try.
		if s.retry.state != retryDue {
			violated("at rest, work is kept for %s", s.name)
		}
	}
}

// checkGoalIsMet promises that a stopped service has no process, and that a started service has exactly one, which
// is ready and has had any update that was due.
func (w *world) checkGoalIsMet(s *service) {
	processes := w.service(s.name).processes
	// An auto-replan never overrules the stop of a job that the new revision needs.
	awaitsStoppedJob := s.jobBarring(s.wanted, (*service).mayBeAutoReplanned) != nil
	isHeldBack := s.update != nil || s.rejected != nil || awaitsStoppedJob
	shouldHaveReplanned := s.config.AutoReplan && !s.removed && !isHeldBack
	switch {
	case !s.goal.up && len(processes) > 0:
		violated("at rest, %s runs though it was stopped", s.name)
	case !s.meantToRun(), w.isBlockedForGood(s):
		// Only a request could make the service run.
	case len(processes) != 1 || !w.isReady(processes[0]):
		violated("at rest, %s does not run", s.name)
	case s.update != nil && !w.waitsOnFailure(s):
		violated("at rest, the update of %s is not done", s.name)
	case shouldHaveReplanned && len(s.staleInputs()) > 0 && !w.waitsOnFailure(s):
		violated("at rest, %s has auto-replan and is stale", s.name)
	}
}

// checkSocketsAtRest promises that the daemon holds the sockets of each running process, and holds none for a
// service that is not going to run.
func (w *world) checkSocketsAtRest() {
	for name := range w.core.services {
		for _, p := range w.service(name).processes {
			for _, socket := range p.config.HeldSockets() {
				if p.leader && w.sockets[socket.Address()] != name {
					violated("at rest, a socket of %s is not held", name)
				}
			}
		}
	}
	for address, holder := range w.sockets {
		if s := w.core.services[holder]; s == nil || s.idle() {
			violated("at rest, %s is held for %s, which is not to run", address, holder)
		}
	}
}

// checkFilesAtRest promises that the declared file on the disk belongs to the revision that runs, so no failed
// update leaves its file behind. A file that someone else has edited stays as it is.
func (w *world) checkFilesAtRest() {
	for _, name := range serviceNames {
		s, inCore := w.service(name), w.core.services[name]
		p := s.live()
		if p == nil || len(s.processes) != 1 || s.onDisk == editedContents {
			continue
		}
		if inCore.work != nil || inCore.update != nil || s.filePuts > 0 {
			// A preflight or a reload may have its own file in place, until the write that undoes it has ended.
			continue
		}
		if own := contentsOf(w.core.processes[p.id].revision); s.onDisk != own {
			violated("at rest, %s runs with the file %q, but the disk has %q", name, own, s.onDisk)
		}
	}
}

// checkNoFalseAlarm promises that the status returns to ok when nothing is wrong any more.
func (w *world) checkNoFalseAlarm() {
	reasons := w.core.Reasons(w.now)
	if len(reasons) == 0 || w.differenceFromPlan() != "" {
		return
	}
	for _, s := range w.core.services {
		if w.hasLastingFailure(s) {
			return
		}
	}
	violated("the status is not ok, though what runs is what the plan says: %v", reasons)
}

// hasLastingFailure reports whether the status may rightly complain of a service for a reason that
// differenceFromPlan cannot see, such as a failure that no request has dealt with.
func (w *world) hasLastingFailure(s *service) bool {
	hasFailed := s.outcome.isFailure() || s.outcome.kind == exitedUnready || s.rejected != nil
	stopIsReported := s.enabled() || s.goal.cause.kind == aborted
	wasStopped := s.stoppedOnRequest() && stopIsReported
	// A stop erases the core's record of a clean exit, but the world still counts the service as finished.
	wasStoppedAfterExit := !s.goal.up && s.outcome.kind == noOutcome && w.service(s.name).exitedCleanly
	isBlocked := s.meantToRun() && w.isBlockedForGood(s)
	runsInBackground := s.latest != nil && s.latest.live() && !s.latest.leader
	wasEdited := s.serving() != nil && len(s.serving().edited) > 0
	isOutOfDate := s.removed || wasEdited || isDoneWithOldConfig(s)
	return hasFailed || wasStopped || wasStoppedAfterExit || isBlocked || runsInBackground || isOutOfDate
}

// isDoneWithOldConfig reports whether an enabled service finished as a job, and the plan has changed it since.
func isDoneWithOldConfig(s *service) bool {
	if !s.outcome.done() || !s.enabled() {
		return false
	}
	return !s.config.Job || s.outcome.revision.Hash != s.wanted.Hash
}

// isBlockedForGood reports whether a start waits for a service that has failed or was stopped, or for a port that
// another service's old config holds.
func (w *world) isBlockedForGood(s *service) bool {
	if s.serving() != nil {
		return false
	}
	if w.waitsOnFailure(s) {
		return true
	}
	// After the calm, only a port that is in use can make a spawn fail.
	return s.retry.spawnErr != nil && w.service(s.name).spawnFailed && len(s.retry.revision.HeldSockets()) > 0
}

// waitsOnFailure reports whether any predecessor of a service, near or far, will not come up without a request.
func (w *world) waitsOnFailure(s *service) bool {
	return slices.ContainsFunc(s.predecessors, func(e edge) bool {
		staysDown := !e.to.outcome.satisfies() && !e.to.meantToRun()
		return staysDown || w.isBlockedForGood(e.to) || w.waitsOnFailure(e.to)
	})
}

// checkThatAReplanMendsAll promises that once the faults have ceased, one replan makes the status ok, and a second
// has nothing to do. The user must first stop what has failed, and change any config that was rolled back.
func (w *world) checkThatAReplanMendsAll() {
	for _, name := range serviceNames {
		s := w.core.services[name]
		if s == nil {
			continue
		}
		// A retry that was under way as the replan came would fail for the port that the replan frees.
		retriesForEver := s.retry.spawnErr != nil
		if s.outcome.isFailure() || s.outcome.kind == exitedUnready || retriesForEver {
			w.requestAndWait(client.ServiceActionStop, name)
		}
	}
	for _, name := range serviceNames {
		if s := w.core.services[name]; s != nil && s.rejected.is(wasRolledBack) {
			w.editService(name, func(s *plan.Service) { s.Environment = map[string]string{"V": "mended"} })
		}
	}
	first := w.requestAndWait(client.ServiceActionReplan)
	if first.failed {
		violated("a replan fails with no fault left")
	}
	if reasons := w.core.Reasons(w.now); len(reasons) > 0 {
		violated("after a replan the status is not ok: %v", reasons)
	}
	second := w.requestAndWait(client.ServiceActionReplan)
	if second.tasks > 0 {
		violated("a second replan has something to do")
	}
}

// requestAndWait sends a request, and returns its change after enough time for any task to end.
func (w *world) requestAndWait(action client.ServiceAction, names ...string) *fakeChange {
	change := w.request(action, names...)
	w.lastMove = w.now
	w.pass(taskLimit)
	return change
}

// checkNothingIsLeft promises that a shutdown ends every process and every request, and closes every socket.
func (w *world) checkNothingIsLeft() {
	w.checkRetainedIsBounded()
	processes, requests, works := len(w.core.processes), len(w.core.requests), len(w.core.work)
	if processes+requests+works+len(w.sockets)+len(w.changes) > 0 {
		const format = "something is left after the shutdown: %d processes, %d requests, %d works, sockets %v"
		violated(format, processes, requests, works, w.sockets)
	}
}

// awaitPauseInPreflights lets time pass until no failed preflight is being tried again. Under "auto-replan" that
// may go on for ever, as when another service's old process keeps a port.
func (w *world) awaitPauseInPreflights() {
	isRetrying := func(s *service) bool { return s.update != nil && s.update.onlyRetriesPreflight }
	for range 100 {
		if !slices.ContainsFunc(slices.Collect(maps.Values(w.core.services)), isRetrying) {
			return
		}
		w.pass(100 * time.Millisecond)
	}
}
