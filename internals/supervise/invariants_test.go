package supervise

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// taskLimit is longer than any chain of the world's timeouts.
const taskLimit = 45 * time.Second

type violation string

func violated(format string, args ...any) { panic(violation(fmt.Sprintf(format, args...))) }

// situations are what the histories must reach between them.
var situations = []string{
	"a start recovers after its change has ended",
	"two processes overlap",
	"a third config ends a second",
	"an old process waits for a job",
	"an overlap falls back to stopping first",
	"a rollback",
	"a replacement fails",
	"a failed preflight",
	"a reload",
	"a port is waited for",
	"auto-replan backs off",
	"a process will not die",
	"a stop during an overlap",
	"a shutdown during an overlap",
	"an aborted start",
	"a scheduled run",
	"a job times out",
	"a service gives up",
	"a stop-command",
	"a service ends the daemon",
	"a spawn stalls",
	"a stalled spawn is called off",
	"a signal is refused",
	"a socket is lost",
	"a stop-command hangs",
	"a run is skipped",
	"a first start is retried",
	"a check is rolled back",
	"a write fails",
	"files are put back",
	"a declared file is edited",
	"a reload is undone",
	"a spawn meets a shortage",
	"a failure is excused",
	"two revisions take turns",
	"a failed job brings back the last good revision",
	"a preflight is retried",
	"a start goes ahead beside two draining processes",
	"the daemon restarts",
	"a rejection is restored",
	"a rolled-back port is followed",
	"a lasting defect is survived",
}

// expectations is what the world has worked out for itself about a service.
type expectations struct {
	// stoppedBy is the number of the request that has stopped it, until a later one may start it.
	stoppedBy int
	// needs is what it required when a start was last asked of it, until its spawn.
	needs []string
	// passed has the hashes that have passed its preflight.
	passed      map[string]bool
	spawnFailed bool
	// failedTrial is the config that was last rolled back, until the plan's is tried again.
	failedTrial *plan.Config
	spawnedAt   time.Time
	// hadNoSchedule means that the plan has had it with none, so a replan may have asked for a run.
	hadNoSchedule bool
	// automatic has the times of its automatic restarts since the last request or change.
	automatic     []time.Time
	automaticAt   int
	automaticHash string
}

func (w *world) noteRequest(action client.ServiceAction, names []string) {
	if len(names) > 0 && w.plan.Configs[names[0]] == nil &&
		(action != client.ServiceActionStop || w.core.services[names[0]] == nil) {
		return // it is refused
	}
	switch action {
	case client.ServiceActionStop:
		for _, name := range w.plan.Dependants(names) {
			w.service(name).stoppedBy = w.requests
		}
	case client.ServiceActionStart, client.ServiceActionRestart:
		w.allow(w.plan.Required(names), w.requests)
	case client.ServiceActionAutostart:
		w.allowPlanned(w.requests)
	case client.ServiceActionReplan:
		if len(ToRead(w.plan)) == 0 {
			w.allowPlanned(w.requests)
		}
	case client.ServiceActionReload:
	}
}

func (w *world) noteReadingEnds(id WorkID) {
	if change := w.changes[RequestID(id)]; change != nil {
		w.allowPlanned(change.number)
	}
}

// allowPlanned lets a replan start what is enabled, and what any service that has not been stopped requires.
func (w *world) allowPlanned(request int) {
	var names []string
	for name, config := range w.plan.Configs {
		if config.Enabled || w.service(name).stoppedBy == 0 {
			names = append(names, name)
		}
	}
	w.allow(w.plan.Required(names), request)
}

func (w *world) allow(names []string, request int) {
	for _, name := range names {
		if s := w.service(name); s.stoppedBy < request {
			s.stoppedBy = 0
		}
	}
}

// The abort of a stop leaves running what has not been signalled.
func (w *world) noteAbort(change *fakeChange) {
	for _, t := range w.tasks {
		if t.change == change && t.kind == client.KindStop && len(t.service.processes) > 0 {
			t.service.stoppedBy = 0
		}
	}
}

func (w *world) noteTask(t *fakeTask) {
	if t.kind == client.KindStart && w.plan.Configs[t.service.name] != nil &&
		w.core.services[t.service.name].goal.with != nil {
		t.service.needs = slices.DeleteFunc(
			slices.Clone(w.plan.Configs[t.service.name].Requires),
			func(name string) bool {
				return w.service(name).stoppedBy != 0
			},
		)
	}
}

func (w *world) checkEffect(effect Effect) {
	switch e := effect.(type) {
	case Spawn:
		w.checkSpawn(w.service(e.Revision.Name), e.Revision)
	case Signal:
		w.checkSignal(w.process(e.Process))
	case RunStop:
		w.checkSignal(w.process(e.Process))
	case RunReload:
		if !w.core.processes[e.Process].owesReload {
			w.checkVetted(w.service(e.Revision.Name))
		}
	case TaskEnded:
		if t := w.tasks[e.Task]; e.Err == nil && !e.Held {
			w.checkTaskIsDone(t)
		}
	case ChangeEnded:
		for _, t := range w.tasks {
			if t.change == w.changes[e.Request] {
				violated("a change has ended before its task")
			}
		}
	}
}

func (w *world) checkSpawn(s *fakeService, config *plan.Revision) {
	planned := w.plan.Configs[s.name]
	switch {
	case w.closed:
		violated("%s is spawned during the shutdown", s.name)
	case s.stoppedBy != 0:
		violated("%s is spawned after a later stop", s.name)
	case planned == nil:
		violated("%s is spawned though it has left the plan", s.name)
	case len(s.processes) > 0 && planned.Update.Order != plan.StartFirst:
		violated("%s is spawned beside another copy", s.name)
	case len(s.processes) > maxDraining, len(slices.DeleteFunc(slices.Clone(s.processes), isEnding)) > 1:
		violated("%s is spawned beside too many copies", s.name)
	}
	if r := w.read(config.Config); r.Err == nil && config.WithWatched(r.Revision).Hash != config.Hash {
		violated("%s is recorded with files that it will not find", s.name)
	}
	p := w.core.services[s.name].newest()
	if !p.isFallback && config.Hash != w.read(planned).Revision.Hash {
		violated("%s is not spawned with the current plan", s.name)
	}
	if r := p.service.rejected; r.isOf(config) && r.kind == wasRolledBack {
		violated("%s is spawned again with a config that was rolled back", s.name)
	}
	if p.isFallback && config.Config == s.failedTrial && !s.failedTrial.SameProcess(p.service.lastGood.Config) {
		violated("%s falls back to a config that was rolled back", s.name)
	}
	if !p.isFallback {
		s.failedTrial = nil
	}
	for _, other := range w.services {
		for _, held := range other.processes {
			leaving := held.signalled && !w.willNotDie(held) || other.stoppedBy != 0 && !held.signalled
			moved := w.plan.Configs[other.name] == nil || !held.config.SamePorts(w.plan.Configs[other.name])
			if other != s && leaving && moved && held.config.SharesAddress(planned) {
				violated("%s is spawned on a port that %s still holds", s.name, other.name)
			}
		}
	}
	for _, name := range s.needs {
		if w.core.services[s.name].waitsForRequirement(name) && p.requested && !p.isFallback &&
			!w.isAvailable(w.service(name)) {
			violated("%s is spawned before %s, which it requires", s.name, name)
		}
	}
	s.needs = nil
	w.checkCause(s, p.startedBy.kind, planned)
}

func isEnding(p *fakeProcess) bool { return p.signalled }

func (w *world) checkCause(s *fakeService, why causeKind, planned *plan.Config) {
	if last := w.core.services[s.name].lastExit; why == noCause && last != nil && last.timedOut > 0 {
		violated("the job %s runs again after its timeout, though nobody asked", s.name)
	}
	byPlan := why == isEnabled || why == autostartRequested || why == configChanged || why == requirementReplaced
	if byPlan && !s.hadNoSchedule {
		violated("%s is scheduled, but runs because of a boot or a replan", s.name)
	}
	if s.automaticAt != w.moves || why != processExited ||
		s.automaticHash != w.core.services[s.name].retry.revision.Hash {
		s.automatic, s.automaticAt, s.automaticHash = nil, w.moves, w.core.services[s.name].retry.revision.Hash
		return
	}
	s.automatic = append(s.automatic, w.now)
	if limit, n := planned.RestartLimit, len(
		s.automatic,
	); limit.Count > 0 && n > limit.Count &&
		w.now.Sub(s.automatic[n-1-limit.Count]) < limit.Within {
		violated("%s is restarted past its restart-limit", s.name)
	}
}

// checkScheduleIsKept holds a while after the faults have ceased.
func (w *world) checkScheduleIsKept(s *fakeService) {
	inCore := w.core.services[s.name]
	if inCore == nil || !inCore.scheduled() || w.closed || s.made {
		return
	}
	runsAsServer := inCore.serving() != nil && !inCore.serving().revision.Job
	if !runsAsServer && !w.waitsOnFailure(inCore) && w.now.Sub(s.spawnedAt) > 10*time.Second {
		violated("%s is scheduled, but does not run", s.name)
	}
}

func (w *world) willNotDie(p *fakeProcess) bool {
	outlivesKill := !p.killedAt.IsZero() && w.now.Sub(p.killedAt) >= killWait
	return outlivesKill || p.refusedSignal
}

// isReady judges by the way that the process was spawned to be ready in, or the plan's.
func (w *world) isReady(p *fakeProcess) bool {
	if !p.spawned || p.signalled || !p.leader && p.exit.Code != 0 {
		return false
	}
	// A corrected "ready" may have applied in between.
	if p.ready || w.now.Sub(p.spawnedAt) < 100*time.Millisecond {
		return p.ready
	}
	inCore := w.core.processes[p.id]
	return p.config.Ready.Kind != plan.ReadyByNotify || inCore.ready.Timed() || inCore.phase == ready
}

// hasFinished reports whether a service last exited by itself with code 0, or was found to have no need to run.
func (w *world) hasFinished(s *fakeService) bool {
	inCore := w.core.services[s.name]
	return s.exitedCleanly || inCore != nil && inCore.outcome.kind == jobSkipped
}

func (w *world) isScheduled(name string) bool {
	return w.plan.Configs[name] != nil && w.plan.Configs[name].Schedule != nil
}

func (w *world) isAvailable(s *fakeService) bool {
	return slices.ContainsFunc(s.processes, w.isReady) || w.hasFinished(s)
}

func (w *world) checkSignal(p *fakeProcess) {
	s, inCore := p.service, w.core.processes[p.id]
	switch why := inCore.stoppedBy.kind; {
	case p.signalled:
	case why == checkFailed && p.isImmune:
		violated("a check ends a process of %s that passes the check of its own revision", s.name)
	case inCore.superseded:
		proven := func(other *fakeProcess) bool {
			return other.id > p.id && w.isReady(other) && w.now.Sub(other.spawnedAt) >= time.Second
		}
		if !slices.ContainsFunc(s.processes, proven) {
			violated("%s hands over to a process that is not ready", s.name)
		}
	case why == configChanged, why == restartRequested, why == requirementReplaced:
		w.checkVetted(s)
	case why == stopRequested, why == requirementStopped, why == daemonStopping:
		for _, e := range w.core.services[s.name].successors {
			if other := w.service(e.to.name); other.live() != nil && (other.stoppedBy != 0 || why == daemonStopping) {
				violated("%s is stopped before %s, which comes after it", s.name, other.name)
			}
		}
	}
}

// checkVetted holds when a running process is stopped or reloaded for a new config.
func (w *world) checkVetted(s *fakeService) {
	config := w.plan.Configs[s.name]
	switch r := w.read(config); {
	case r.Err != nil:
		violated("%s is disturbed for a config that cannot be read", s.name)
	case w.core.services[s.name].rejected.bars(r.Revision): // it comes back with its old config
	case w.isStartingWithOtherFiles(s, r.Revision): // its preflight can run only once it has stopped
	case config.Preflight != nil && !s.passed[r.Revision.Hash]:
		violated("%s is disturbed for files that have not passed its preflight", s.name)
	}
}

func (w *world) isStartingWithOtherFiles(s *fakeService, wanted *plan.Revision) bool {
	p := s.live()
	return p != nil && w.core.processes[p.id].readyAt.IsZero() && !p.config.SameFiles(wanted)
}

func (w *world) checkTaskIsDone(t *fakeTask) {
	switch s := t.service; {
	case t.kind == client.KindStart && !w.isAvailable(s) && !w.onlyArmsSchedule(t):
		violated("the start of %s is done, but it is not ready", s.name)
	case t.kind == client.KindStop && s.stoppedBy == t.change.number && s.live() != nil:
		violated("the stop of %s is done, but it runs", s.name)
	}
}

// onlyArmsSchedule reports whether a start task is done once its job has been scheduled.
func (w *world) onlyArmsSchedule(t *fakeTask) bool {
	return t.change.kind != client.KindStart && w.isScheduled(t.service.name)
}

func (w *world) checkTwins(change *fakeChange) {
	twin := change.twin
	if twin != nil && twin.ended && !twin.withdrew && !change.withdrew && twin.failed != change.failed &&
		w.requests == max(change.number, twin.number) &&
		w.lastMoveWas(change) {
		violated("two identical requests have ended differently")
	}
}

// lastMoveWas reports whether nothing has been done to the world since a change began.
func (w *world) lastMoveWas(change *fakeChange) bool { return change.movedAt == w.moves }

func (w *world) checkTasksEnd() {
	for id, t := range w.tasks {
		if w.now.Sub(latest(t.began, w.lastMove)) > taskLimit {
			violated("task %d has not ended", id)
		}
	}
}

// touchAll is an input that has every service looked at again.
type touchAll struct{}

func (touchAll) apply(c *Core) {
	for _, s := range c.services {
		c.touch(s)
	}
}

func (w *world) checkAfterStep() {
	before := make(map[*service]gates, len(w.core.services))
	for _, s := range w.core.services {
		before[s] = s.gates
		w.noteSituations(s)
		if r := s.rejected; r != nil && r.kind == wasRolledBack && s.serving() == nil {
			w.service(s.name).failedTrial = r.revision.Config
		}
	}
	if effects := w.core.Step(w.now, touchAll{}); len(effects) > 0 {
		violated("a full pass does more: %#v", effects[0])
	}
	for s, was := range before {
		var at [stageCount]int32
		for _, e := range s.predecessors {
			if e.required {
				at[e.to.outlook.stage]++
			}
		}
		stopping := len(slices.DeleteFunc(slices.Clone(s.successors), func(e edge) bool { return !e.to.holdsUpStops }))
		if s.gates != was || at != s.requirementsAt || stopping != s.successorsStopping {
			violated("a full pass changes the gates of %s", s.name)
		}
	}
	if deadline := w.core.Deadline(); !deadline.IsZero() && !deadline.After(w.now) {
		violated("a deadline that has come is still set")
	}
	if len(w.core.requests) > len(w.changes)+len(serviceNames) {
		violated("requests are kept after their changes")
	}
	// Wording the status is the slowest part of a step, and in a history of deploys it is seldom ok.
	isSampled := !w.isDeploy || w.steps%8 == 0
	if isSampled && w.unseenWrites == 0 && !w.closed && len(w.core.Reasons(w.now)) == 0 {
		if wrong := w.differenceFromPlan(); wrong != "" {
			violated("the status is ok, but %s", wrong)
		}
	}
	w.checkSpawnsGoOn()
	if w.steps++; w.steps%16 == 0 {
		w.core.Services(w.now, nil, func(string) []string { return nil }) // it must not panic
	}
	if w.steps%256 == 0 {
		w.checkRetainedIsBounded()
	}
}

// checkSpawnsGoOn holds that a spawn on a hung path takes no other service's turn.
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

func (w *world) noteSituations(s *service) {
	note := func(what string, holds bool) {
		if holds {
			w.seen[what] = true
		}
	}
	p, oldest := s.newest(), s.processIn(stopping)
	note(
		"a start recovers after its change has ended",
		p != nil && p.phase == spawning && p.requested && len(s.tasks) == 0,
	)
	note("two processes overlap", s.replacement() != nil)
	note("a third config ends a second", oldest != nil && oldest.stoppedBy.kind == newerConfig)
	note(
		"an old process waits for a job",
		s.stage == stageParked && s.update.wait.closed() && s.update.wait.on.config.Job,
	)
	note("an overlap falls back to stopping first", s.stage == stageDue && s.updateOrder() == plan.StartFirst)
	note("a rollback", p != nil && p.startedBy.kind == rolledBack)
	note("a replacement fails", s.rejected != nil && s.rejected.kind == replacementFailed)
	note("a failed preflight", s.rejected != nil && s.rejected.kind == preflightFailed)
	note("a reload", p != nil && p.reloads > 0)
	note("a port is waited for", s.ports.blocker != nil)
	note("auto-replan backs off", s.auto.delayed)
	note("a process will not die", s.processIn(unkillable) != nil)
	note("a stop during an overlap", len(s.processes) == 2 && s.goal.cause.kind == stopRequested)
	note("a shutdown during an overlap", len(s.processes) == 2 && s.goal.cause.kind == daemonStopping)
	note("a scheduled run", p != nil && p.startedBy.kind == isScheduled)
	note("a job times out", oldest != nil && oldest.stoppedBy.kind == jobTimedOut)
	note("a service gives up", s.outcome.kind == gaveUp)
	note("a stop-command", oldest != nil && oldest.inStopCommand)
	note("a service ends the daemon", w.closed && s.outcome.isFailure() && s.config.OnFailure == plan.Exit)
	note("a stop-command hangs", oldest != nil && oldest.stopCommandHung)
	note("a socket is lost", oldest != nil && oldest.stoppedBy.kind == socketLost)
	note("a run is skipped", s.skipsRuns())
	note("a first start is retried", s.starts == 0 && s.retry.pending())
	note("a reload is undone", p != nil && p.owesReload)
	note("a failure is excused", s.updateRetry.err != nil && s.rejected == nil)
	note("two revisions take turns", s.turns > 1)
	note("a failed job brings back the last good revision", s.update != nil && s.update.afterFailedJob)
	note("a preflight is retried", s.rejected.is(preflightFailed) && s.updateRetry.delay > s.config.Backoff.Delay)
	note("a start goes ahead beside two draining processes", len(s.processes) > 2 && s.replacement() == nil)
	note("a rejection is restored", s.rejected.is(wasRolledBack) && s.rejected.at.IsZero())
	note("an aborted start", s.goal.cause.kind == aborted)
}

// hasMissedATime reports whether a run has lasted for more than a whole interval of a schedule that stood throughout.
func (w *world) hasMissedATime(p *fakeProcess) bool {
	every := w.plan.Configs[p.service.name].Schedule.Every
	return w.now.Sub(latest(p.spawnedAt, w.lastMove)) > every && w.core.services[p.service.name].goal.up
}

// differenceFromPlan is the naive oracle. It says how what runs is not what the plan says, or "".
func (w *world) differenceFromPlan() string {
	var running []string
	for _, name := range serviceNames {
		s, config := w.service(name), w.plan.Configs[name]
		if w.isScheduled(name) && config.Enabled {
			if s.stoppedBy != 0 {
				return name + " is paused"
			}
			if p := s.live(); p != nil && p.config.Job && w.hasMissedATime(p) {
				return name + " skips its runs"
			}
			running = append(running, config.Requires...)
			continue
		}
		for _, p := range s.processes {
			switch {
			case config == nil:
				return name + " has left the plan, and runs"
			case !p.leader || p.signalled || s.stoppedBy != 0 || !w.core.services[name].goal.up:
			case !w.isReady(p):
				return name + " is not ready"
			case w.read(config).Err != nil || w.core.processes[p.id].revision.Hash != w.read(config).Revision.Hash:
				return name + " runs an old config"
			case p.lostSocketSeen:
				return name + " has lost its socket"
			case p.config.Environment["V"] != config.Env["V"]:
				return name + " has an old environment"
			default:
				running = append(running, config.Requires...)
			}
		}
		if config != nil && config.Enabled && !w.isAvailable(s) {
			return name + " is enabled, and does not run"
		}
	}
	for _, name := range w.plan.Required(running) {
		if !w.isAvailable(w.service(name)) {
			return name + " is required, and does not run"
		}
	}
	return ""
}

// checkAtRest holds once the faults have ceased, with no further request.
func (w *world) checkAtRest() {
	if len(w.changes)+len(w.tasks)+len(w.core.requests)+len(w.core.vacating)+len(w.core.nextTurns) > 0 {
		violated("at rest, something is kept for a request")
	}
	for _, s := range w.core.work {
		if s.retry.state != retryDue { // one that can never start reads its files for each try
			violated("at rest, work is kept for %s", s.name)
		}
	}
	for name, s := range w.core.services {
		processes := w.service(name).processes
		switch {
		case !s.goal.up && len(processes) > 0:
			violated("at rest, %s runs though it was stopped", name)
		case !s.meantToRun(), w.isBlockedForGood(s):
		case len(processes) != 1 || !w.isReady(processes[0]):
			violated("at rest, %s does not run", name)
		case s.update != nil && !w.waitsOnFailure(s):
			violated("at rest, the update of %s is not done", name)
		case s.config.AutoReplan && s.update == nil && s.rejected == nil && len(s.staleInputs()) > 0 && !s.removed:
			violated("at rest, %s has auto-replan and is stale", name)
		}
		for _, p := range processes {
			for _, socket := range p.config.Listen {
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
	if reasons := w.core.Reasons(w.now); len(reasons) > 0 && w.differenceFromPlan() == "" && !w.hasLastingFailure() {
		violated("the status is not ok, though what runs is what the plan says: %v", reasons)
	}
}

// isBlockedForGood reports whether a start waits for a service that has failed or
// was stopped, or for a port that another service's old config holds.
func (w *world) isBlockedForGood(s *service) bool {
	if s.serving() != nil {
		return false
	}
	return w.waitsOnFailure(s) ||
		s.retry.spawnErr != nil && w.service(s.name).spawnFailed && len(s.retry.revision.Listen) > 0
}

func (w *world) waitsOnFailure(s *service) bool {
	return slices.ContainsFunc(s.predecessors, func(e edge) bool {
		gaveUp := !e.to.outcome.satisfies() && !e.to.meantToRun()
		return gaveUp || w.isBlockedForGood(e.to) || w.waitsOnFailure(e.to)
	})
}

// hasLastingFailure reports what the status tells of beyond what runs: a failure
// that no request has dealt with, or a job that is done with an old config.
func (w *world) hasLastingFailure() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(w.core.services)), func(s *service) bool {
		outdated := s.outcome.done() && s.enabled() && (!s.config.Job || s.outcome.revision.Hash != s.wanted.Hash)
		stopped := s.stoppedOnRequest() && (s.enabled() || s.goal.cause.kind == aborted)
		exitOvertaken := !s.goal.up && s.outcome.kind == noOutcome && w.service(s.name).exitedCleanly
		blocked := w.isBlockedForGood(s) && s.meantToRun()
		runsInBackground := s.latest != nil && s.latest.live() && !s.latest.leader
		wasEdited := s.serving() != nil && len(s.serving().edited) > 0
		return wasEdited || exitOvertaken || s.outcome.isFailure() || s.outcome.kind == exitedUnready || s.rejected != nil ||
			outdated || stopped || blocked || s.removed ||
			runsInBackground
	})
}

// checkThatAReplanMendsAll holds with no faults left. A config that was rolled back must be changed first.
func (w *world) checkThatAReplanMendsAll() {
	settle := func(change *fakeChange) *fakeChange {
		w.lastMove = w.now
		w.pass(taskLimit)
		return change
	}
	for _, name := range serviceNames {
		s := w.core.services[name]
		if s == nil {
			continue
		}
		// A retry that was under way as the replan came would fail for the port that the replan frees.
		retriesForEver := s.retry.spawnErr != nil
		if s.outcome.isFailure() || s.outcome.kind == exitedUnready || retriesForEver {
			settle(w.request(client.ServiceActionStop, name))
		}
	}
	for _, name := range serviceNames {
		if s := w.core.services[name]; s != nil && s.rejected != nil && s.rejected.kind == wasRolledBack {
			w.editService(name, func(s *plan.Service) { s.Environment = map[string]string{"V": "mended"} })
		}
	}
	if settle(w.request(client.ServiceActionReplan)).failed {
		violated("a replan fails with no fault left")
	}
	if reasons := w.core.Reasons(w.now); len(reasons) > 0 {
		violated("after a replan the status is not ok: %v", reasons)
	}
	if settle(w.request(client.ServiceActionReplan)).tasks > 0 {
		violated("a second replan has something to do")
	}
}

func (w *world) checkNothingIsLeft() {
	c := w.core
	w.checkRetainedIsBounded()
	if len(c.processes)+len(c.requests)+len(c.work)+len(w.sockets)+len(w.changes) > 0 {
		violated(
			"something is left after the shutdown: %d processes, %d requests, %d works, sockets %v",
			len(c.processes),
			len(c.requests),
			len(c.work),
			w.sockets,
		)
	}
}
