package supervise

import (
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// This file has the invariants that hold at each effect: when the core may spawn, signal or reload a process, and
// what it may tell a client.

func (w *world) checkEffect(effect Effect) {
	switch e := effect.(type) {
	case Spawn:
		w.checkSpawn(w.service(e.Revision.Name), e.Revision)
	case Preflight:
		w.checkPreflightsHavePauses(w.service(e.Revision.Name))
	case Route:
		w.checkRoute(e)
	case Drain:
		w.checkSignal(w.process(e.Process))
	case Signal:
		w.checkSignal(w.process(e.Process))
		w.checkDrained(w.process(e.Process))
	case RunStop:
		w.checkSignal(w.process(e.Process))
		w.checkDrained(w.process(e.Process))
	case RunReload:
		// A reload that only goes back to the old files needs no preflight.
		if !w.core.processes[e.Process].owesReload {
			w.checkVetted(w.service(e.Revision.Name))
		}
	case TaskEnded:
		if e.Err == nil && !e.Held {
			w.checkTaskIsDone(w.tasks[e.Task])
		}
	case ChangeEnded:
		w.checkChangeIsDone(w.changes[e.Request])
	}
}

// checkPreflightsHavePauses promises that a preflight which fails is not run again and again with no backoff.
func (w *world) checkPreflightsHavePauses(s *fakeService) {
	const most = 12
	since := latest(w.lastMove, w.now.Add(-time.Second))
	s.preflightTimes = append(slices.DeleteFunc(s.preflightTimes, since.After), w.now)
	if len(s.preflightTimes) > most {
		violated("%s has had more than %d preflights in a second", s.name, most)
	}
}

// checkSpawn holds a spawn to all of its invariants, and updates the service's expectations for the next spawn.
func (w *world) checkSpawn(s *fakeService, revision *plan.Revision) {
	planned := w.plan.Configs[s.name]
	w.checkSpawnIsWanted(s, planned)
	w.checkCopies(s, planned)

	p := w.core.services[s.name].newest()
	w.checkRevisionIsCurrent(p, revision, planned)
	w.checkRollbackStands(s, p, revision)
	if !p.isFallback {
		s.failedTrial = nil
	}
	w.checkPortsAreFree(s, planned)
	w.checkRequirementsAreMet(s, p)
	s.needs = nil
	w.checkCause(s, p.startedBy.kind)
	w.checkRestartLimit(s, p.startedBy.kind, planned.RestartLimit)
}

// checkSpawnIsWanted promises that a service which the user has stopped or removed stays down, and that nothing
// starts during a shutdown.
func (w *world) checkSpawnIsWanted(s *fakeService, planned *plan.Config) {
	switch {
	case w.closed:
		violated("%s is spawned during the shutdown", s.name)
	case s.stoppedBy != 0:
		violated("%s is spawned after a later stop", s.name)
	case planned == nil:
		violated("%s is spawned though it has left the plan", s.name)
	}
}

// checkCopies promises that two copies of a service run at once only under "start-first". Even then, a new process
// joins at most one that serves, and only a few that are draining.
func (w *world) checkCopies(s *fakeService, planned *plan.Config) {
	staying := 0
	for _, p := range s.processes {
		if !p.signalled {
			staying++
		}
	}
	switch {
	case len(s.processes) > 0 && planned.Update.Order != plan.StartFirst:
		violated("%s is spawned beside another copy", s.name)
	case len(s.processes) > maxDraining, staying > 1:
		violated("%s is spawned beside too many copies", s.name)
	}
}

// checkRevisionIsCurrent promises that a new process runs the plan and the files as they are now, unless it is a
// fallback. Even a fallback is recorded with the watched files that it will find, so that "stale" tells the truth.
func (w *world) checkRevisionIsCurrent(p *proc, revision *plan.Revision, planned *plan.Config) {
	if r := w.read(revision.Config); r.Err == nil && revision.WithWatched(r.Revision).Hash != revision.Hash {
		violated("%s is recorded with files that it will not find", p.service.name)
	}
	if !p.isFallback && revision.Hash != w.read(planned).Revision.Hash {
		violated("%s is not spawned with the current plan", p.service.name)
	}
}

// checkRollbackStands promises that a revision which was rolled back does not run again while its rejection stands,
// and is never mistaken for the revision to go back to.
func (w *world) checkRollbackStands(s *fakeService, p *proc, revision *plan.Revision) {
	if r := p.service.rejected; r.isOf(revision) && r.kind == wasRolledBack {
		violated("%s is spawned again with a config that was rolled back", s.name)
	}
	// If only a file was at fault, the failed revision and the last good one rightly have the same config.
	fallsBackToFailed := p.isFallback && revision.Config == s.failedTrial
	if fallsBackToFailed && !s.failedTrial.SameProcess(p.service.lastGood.Config) {
		violated("%s falls back to a config that was rolled back", s.name)
	}
}

// checkPortsAreFree promises that when a port moves between services, the new owner starts only after the old one
// has stopped. Nothing has to wait for a process that will not die.
func (w *world) checkPortsAreFree(s *fakeService, planned *plan.Config) {
	for _, other := range w.services {
		if other == s {
			continue
		}
		otherPlanned := w.plan.Configs[other.name]
		for _, p := range other.processes {
			isStopping := p.signalled && !w.willNotDie(p)
			isAboutToStop := !p.signalled && other.stoppedBy != 0
			isLeaving := isStopping || isAboutToStop
			givesUpPorts := otherPlanned == nil || !p.config.SamePorts(otherPlanned)
			if isLeaving && givesUpPorts && p.config.SharesAddress(planned) {
				violated("%s is spawned on a port that %s still holds", s.name, other.name)
			}
		}
	}
}

// willNotDie reports whether the daemon has run out of ways to end a process.
func (w *world) willNotDie(p *fakeProcess) bool {
	outlivesKill := !p.killedAt.IsZero() && w.now.Sub(p.killedAt) >= killWait
	return outlivesKill || p.refusedSignal
}

// checkRequirementsAreMet promises that a requested start comes only after each service that it requires is ready
// or done. A fallback need not wait, and services that require each other cannot.
func (w *world) checkRequirementsAreMet(s *fakeService, p *proc) {
	if !p.requested || p.isFallback {
		return
	}
	for _, name := range s.needs {
		if p.service.waitsForRequirement(name) && !w.isAvailable(w.service(name)) {
			violated("%s is spawned before %s, which it requires", s.name, name)
		}
	}
}

// checkCause promises that a job does not run unasked. A job that has timed out runs again only for a reason, and
// neither a boot nor a replan runs a scheduled job.
func (w *world) checkCause(s *fakeService, why causeKind) {
	last := w.core.services[s.name].lastExit
	hasTimedOut := last != nil && last.timedOut > 0
	if hasTimedOut && why == noCause {
		violated("the job %s runs again after its timeout, though nobody asked", s.name)
	}
	byPlan := why == isEnabled || why == autostartRequested || why == configChanged || why == requirementReplaced
	if byPlan && !s.hadNoSchedule {
		violated("%s is scheduled, but runs because of a boot or a replan", s.name)
	}
}

// checkRestartLimit promises that a service which keeps exiting is restarted no more often than its restart-limit
// allows. The count begins again after any move, with a new revision, and with a start for any other cause.
func (w *world) checkRestartLimit(s *fakeService, why causeKind, limit plan.RestartLimit) {
	hash := w.core.services[s.name].retry.revision.Hash
	continuesSeries := why == processExited && s.automaticAt == w.moves && s.automaticHash == hash
	if !continuesSeries {
		s.automatic = nil
		s.automaticAt = w.moves
		s.automaticHash = hash
		return
	}
	s.automatic = append(s.automatic, w.now)
	if limit.Count <= 0 || len(s.automatic) <= limit.Count {
		return
	}
	oldest := s.automatic[len(s.automatic)-1-limit.Count]
	if w.now.Sub(oldest) < limit.Within {
		violated("%s is restarted past its restart-limit", s.name)
	}
}

// checkSignal holds the first request for a process to stop to the promise that goes with its cause.
func (w *world) checkSignal(p *fakeProcess) {
	if p.signalled {
		return
	}
	s, inCore := p.service, w.core.processes[p.id]
	why := inCore.stoppedBy.kind
	switch {
	case why == checkFailed && p.isImmune:
		// The user is promised that a check which is wrong, or is meant for another revision, does no harm.
		violated("a check ends a process of %s that passes the check of its own revision", s.name)
	case inCore.superseded:
		w.checkHandOver(p)
	case why == configChanged, why == restartRequested, why == requirementReplaced:
		w.checkVetted(s)
	case why == stopRequested, why == requirementStopped, why == daemonStopping:
		w.checkStopOrder(s, why)
	}
}

// checkHandOver promises that under "start-first" the old process serves until a newer one is ready and has lived
// for a second.
func (w *world) checkHandOver(old *fakeProcess) {
	canTakeOver := func(p *fakeProcess) bool {
		return p.id > old.id && w.isReady(p) && w.now.Sub(p.spawnedAt) >= time.Second
	}
	if !slices.ContainsFunc(old.service.processes, canTakeOver) {
		violated("%s hands over to a process that is not ready", old.service.name)
	}
}

// checkStopOrder promises that services which stop together do so in the reverse of the order in which they start.
func (w *world) checkStopOrder(s *fakeService, why causeKind) {
	for _, e := range w.core.services[s.name].successors {
		successor := w.service(e.to.name)
		mustStopToo := successor.stoppedBy != 0 || why == daemonStopping
		if mustStopToo && successor.live() != nil {
			violated("%s is stopped before %s, which comes after it", s.name, successor.name)
		}
	}
}

// checkVetted promises that a running process is stopped or reloaded for a new config only once that config has
// been read and has passed its preflight.
func (w *world) checkVetted(s *fakeService) {
	config := w.plan.Configs[s.name]
	r := w.read(config)
	switch {
	case r.Err != nil:
		violated("%s is disturbed for a config that cannot be read", s.name)
	case w.core.services[s.name].rejected.bars(r.Revision):
		// The service will come back with its old config, so the new one needs no preflight.
	case w.isStartingWithOtherFiles(s, r.Revision):
		// The preflight would overwrite files that the process may yet read, so it can run only after the stop.
	case config.Preflight != nil && !s.passed[r.Revision.Hash]:
		violated("%s is disturbed for files that have not passed its preflight", s.name)
	}
}

func (w *world) isStartingWithOtherFiles(s *fakeService, wanted *plan.Revision) bool {
	p := s.live()
	return p != nil && w.core.processes[p.id].readyAt.IsZero() && !p.config.SameFiles(wanted)
}

// checkTaskIsDone promises that a task which succeeds tells the truth. After a start the service is ready or done.
// After a stop the service is down, unless a later request has overruled the stop.
func (w *world) checkTaskIsDone(t *fakeTask) {
	s := t.service
	switch {
	case t.kind == client.KindStart && !w.isAvailable(s) && !w.onlyArmsSchedule(t):
		violated("the start of %s is done, but it is not ready", s.name)
	case t.kind == client.KindStop && s.stoppedBy == t.change.number && s.live() != nil:
		violated("the stop of %s is done, but it runs", s.name)
	}
}

// onlyArmsSchedule reports whether a start task may be done as soon as its job has been scheduled, with no run.
func (w *world) onlyArmsSchedule(t *fakeTask) bool {
	return t.change.kind != client.KindStart && w.isScheduled(t.service.name)
}

// checkChangeIsDone promises that a client which waits for a change has waited for all of its tasks.
func (w *world) checkChangeIsDone(change *fakeChange) {
	for _, t := range w.tasks {
		if t.change == change {
			violated("a change has ended before its task")
		}
	}
}

// checkTwins promises that two clients which send the same request at once both succeed or both fail, provided
// that nothing else is done to the world meanwhile.
func (w *world) checkTwins(change *fakeChange) {
	twin := change.twin
	if twin == nil || !twin.ended {
		return
	}
	wasAborted := change.withdrew || twin.withdrew
	wasLeftAlone := w.requests == max(change.number, twin.number) && w.moves == change.movedAt
	if wasLeftAlone && !wasAborted && twin.failed != change.failed {
		violated("two identical requests have ended differently")
	}
}
