package supervise

import (
	"slices"

	"github.com/pebble/pebble/client"
)

// This file has the invariants of the histories of copies. Those about traffic, files and the core's own bookkeeping
// hold there too, and are checked where they always are.

// copyRecords is what the world knows of each copy of a service, by number.
type copyRecords struct {
	// brokenCopies marks those that crash under any revision, until the calm.
	brokenCopies [maxFakeCopies]bool
	// lastVersions has the variable V of the process that each last had ready.
	lastVersions [maxFakeCopies]string
	// isTakenOut marks those that the daemon has stopped of its own accord, and that have neither come back nor failed.
	isTakenOut [maxFakeCopies]bool
}

func (w *world) checkEffectOnCopies(effect Effect) {
	switch e := effect.(type) {
	case Spawn:
		w.checkSpawnOfCopy(e)
	case Route:
		w.checkRoute(e)
	case Drain:
		w.checkOneAtATime(w.process(e.Process))
	case Signal:
		w.checkOneAtATime(w.process(e.Process))
		w.checkDrained(w.process(e.Process))
	}
}

// checkSpawnOfCopy promises that a copy has its own number, that a stop holds for all copies, and that a crash does not
// bring in a revision.
func (w *world) checkSpawnOfCopy(e Spawn) {
	s, p := w.service(e.Revision.Name), w.core.processes[e.Process]
	replica := e.Revision.Replica()
	if p.service.number() == nil {
		return
	}
	if e.Replica == nil || *e.Replica != replica || p.service.replica != replica {
		violated("a process of %s has the wrong number", s.name)
	}
	if s.stoppedBy != 0 {
		violated("a copy of %s starts, though the service was stopped", s.name)
	}
	liveProcesses := 0
	for _, other := range s.processes {
		if other.config.Replica() == replica && other.isLive() {
			liveProcesses++
		}
	}
	if liveProcesses > 1 {
		violated("copy %d of %s would have three live processes", replica, s.name)
	}
	if p.beganAsReplacement {
		w.checkNoSiblingIsChanging(p.service)
	}
	isAfterCrash := p.startedBy.kind == processExited && !p.requested && p.service.hasSiblings()
	version := e.Revision.Env["V"]
	mayMove := p.service.config.Update.Rollback || p.service.latest == nil
	if isAfterCrash && !mayMove && version != p.service.latest.revision.Env["V"] && version != s.lastVersions[replica] {
		violated("a crash has moved copy %d of %s to %s", replica, s.name, version)
	}
}

// checkOneAtATime is called when a process is told to stop. It promises that only the copies which the plan has dropped
// are scaled away, and that the daemon takes no copy out of service of its own accord while it is changing another.
func (w *world) checkOneAtATime(fake *fakeProcess) {
	p := w.core.processes[fake.id]
	s, why := p.service, p.stoppedBy.kind
	if fake.signalled {
		return
	}
	w.seen["a copy is scaled away"] = w.seen["a copy is scaled away"] || why == scaledDown
	w.seen["a copy goes back"] = w.seen["a copy goes back"] || why == siblingFailed
	w.seen["a watchdog runs out"] = w.seen["a watchdog runs out"] || why == watchdogExpired
	w.seen["a process is renewed"] = w.seen["a process is renewed"] || why == overMemory || why == overAge
	if why == watchdogExpired && !fake.isHung {
		violated("the watchdog ends a process of %s that feeds it", s.name)
	}
	if why == overMemory && !fake.leaks {
		violated("a process of %s is ended for memory that it does not use", s.name)
	}
	// The application's copies all stop together if the database does, and then have a changed config too.
	isOwnChange := why == configChanged && s.name == "a"
	isByChoice := why == restartRequested || why == overAge || isOwnChange
	isOnlyProcess := !p.readyAt.IsZero() && !p.superseded && s.serving() == nil
	followsRequirement := slices.ContainsFunc(s.predecessors, func(e edge) bool { return e.to.isChanging() })
	if isByChoice && isOnlyProcess && !followsRequirement {
		w.checkNoSiblingIsChanging(s)
		fake.service.isTakenOut[s.replica] = true
	}
}

func (w *world) checkNoSiblingIsChanging(s *service) {
	for _, sibling := range s.plannedCopies() {
		isTakenOut := w.service(s.name).isTakenOut[sibling.replica] && !sibling.isReady()
		isChanging := sibling.replacement() != nil || isTakenOut
		if sibling != s && !s.isSurplus() && isChanging && !hasFailedItself(sibling) {
			violated("copies %d and %d of %s are changed at once", sibling.replica, s.replica, s.name)
		}
	}
}

// hasFailedItself tells a copy that has failed from one whose start only waits for another service that has.
func hasFailedItself(s *service) bool { return s.isFailing() && s.wait.kind != forPredecessor }

// checkCopiesAfterStep promises that the status is "ok" only if every copy that the plan has is serving it.
func (w *world) checkCopiesAfterStep() {
	for _, name := range deployServers {
		first := w.core.services[name]
		if first == nil {
			return
		}
		w.seen["a roll stops"] = w.seen["a roll stops"] || first.rejected.is(rollStopped)
		for _, s := range first.copies {
			if s.isReady() {
				w.service(name).lastVersions[s.replica] = s.serving().revision.Env["V"]
			}
			if s.isReady() || hasFailedItself(s) || !s.goal.up || s.update != nil {
				w.service(name).isTakenOut[s.replica] = false
			}
			w.seen["a copy waits for a sibling"] = w.seen["a copy waits for a sibling"] || s.siblingWait.on != nil
		}
	}
	if w.steps%8 != 0 || w.unseenWrites != 0 || w.closed || len(w.core.Reasons(w.now)) > 0 {
		return
	}
	for _, name := range deployServers {
		if serving, planned := len(w.copiesThatRunThePlan(name)), w.plan.Configs[name].Copies(); serving != planned {
			violated("the status is ok, but %d of %d copies of %s run the plan", serving, planned, name)
		}
	}
}

// copiesThatRunThePlan returns the numbers of the copies that have a live process with the plan's version.
func (w *world) copiesThatRunThePlan(name string) (numbers []int) {
	planned := w.plan.Configs[name]
	for _, p := range w.service(name).processes {
		if p.isLive() && p.config.Env["V"] == planned.Env["V"] && p.config.Replica() < planned.Copies() {
			numbers = append(numbers, p.config.Replica())
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// checkCopiesAtRest promises what the daemon makes of the copies with no request. No copy of a stopped service runs.
// Under "rollback", if the last good revision works, every copy serves, and none runs a revision that was rolled back.
func (w *world) checkCopiesAtRest() {
	for _, name := range deployServers {
		first := w.core.services[name]
		if !first.isUp() && len(w.service(name).processes) > 0 {
			violated("at rest, %s runs though it was stopped", name)
		}
		// The application cannot be expected to serve without the database, nor to be steady while that is renewed.
		isOutOfReach := !first.config.Update.Rollback || !w.works(first.lastGood) || !first.isUp()
		if isOutOfReach || first.config.MaxLifetime > 0 {
			return
		}
		for _, s := range first.copies {
			if !s.goal.up {
				continue
			}
			isSeenToBeSick := s.isReady() && w.isSick(w.process(s.serving().id)) && w.probesEachCopy
			if !s.isReady() || isSeenToBeSick {
				violated("at rest, copy %d of %s does not serve, though its last good revision works", s.replica, name)
			}
			if s.rejected.bars(s.serving().revision) {
				violated("at rest, copy %d of %s runs a revision that was rolled back", s.replica, name)
			}
		}
		if w.checks[name].Status() == client.CheckDown {
			return
		}
	}
}

// checkAllCopiesRunThePlan promises that a release which works reaches every copy, and leaves nothing else behind.
func (w *world) checkAllCopiesRunThePlan() {
	for _, name := range deployServers {
		first, planned := w.core.services[name], w.plan.Configs[name].Copies()
		if len(w.copiesThatRunThePlan(name)) != planned || len(w.service(name).processes) != planned {
			violated("after a good release, %s does not run as %d copies of it", name, planned)
		}
		if len(first.copies) != planned || first.roll.isUnderWay || first.lastGood.Hash != first.wanted.Hash {
			violated("after a good release, the core has not finished with %s", name)
		}
		if w.service(name).onDisk != contentsOf(first.wanted) {
			violated("after a good release, %s has other files", name)
		}
	}
	// The status tells of leaks for a while after they have ceased.
	for _, reason := range w.core.Reasons(w.now) {
		if !w.core.services[reason.Name].isLeaking(w.now) {
			violated("after a good release, the status says: %s", reason.Message)
		}
	}
}
