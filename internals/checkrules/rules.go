package checkrules

// This file has the rules of a check, as a pure function from a state and an event to a new state and a
// list of effects. It has no clock and does no I/O. A "bound" service is one that names the check in
// "on-check-failure" or "ready". The rules for the result of a probe are in counting.go.

import (
	"fmt"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// Event is something that happens to a check. Table.Apply and Probed make events, and so do the methods Start
// and Stop of Transition.
type Event func(*Transition)

// Transition is a copy of a check that an event is changing, with the effects that it has asked for so far.
type Transition struct {
	Check
	now     time.Time
	effects []Effect
}

// Next applies an event, and returns the new state and the effects to carry out. It does not change c.
func (c Check) Next(ev Event, now time.Time) (Check, []Effect) {
	t := Transition{Check: c, now: now}
	t.bound = slices.Clone(c.bound)
	ev(&t)
	before, after := c.pending(), t.pending()
	t.announce(before, after, false)
	t.announce(after, before, true)
	t.announceFailing(c.failing(), t.failing())
	return t.Check, t.effects
}

// announce asks for SetPending with each item of one list that another lacks. Both are in order of service.
func (t *Transition) announce(list, other []Pending, isPending bool) {
	byService := func(a, b Pending) int { return a.compare(b.Copy) }
	for _, p := range list {
		if i, found := slices.BinarySearchFunc(other, p, byService); !found || other[i] != p {
			t.do(SetPending{p, isPending})
		}
	}
}

// do has so many callers that inlining it would grow the binary by kilobytes.
//
//go:noinline
func (t *Transition) do(effects ...Effect) { t.effects = append(t.effects, effects...) }

func (t *Transition) logf(format string, args ...any) {
	t.do(Log{fmt.Sprintf("Check %q ", t.config.Name) + fmt.Sprintf(format, args...)})
}

// define gives the check its definition, and the present states of the definition's bound services.
func (t *Transition) define(def definition, states []Service) {
	wasSwitchedOff := t.switchedOff()
	wasUnboundAndUnproven := len(t.bound) == 0 && !t.hasPassed
	changedAlone := true
	bound := make([]boundService, len(def.bound))
	for i, b := range def.bound {
		bound[i].service = states[i]
		// A service that was already bound keeps its counts. Its new state is taken up below, as an event.
		if old := t.boundCopy(b.copy()); old != nil {
			bound[i] = *old
		}
		bound[i].binding = b
		before, after := bound[i].service, states[i]
		hasLoaded := before.Generation != after.Generation || before.RevisionReloads != after.RevisionReloads
		changedAlone = changedAlone && !hasLoaded && !b.spared && !b.runsOwnDefinition
	}
	t.bound = bound
	t.dormant = def.dormant
	t.followMove(def)
	// While the plan still has the unproven definition, nobody has taken it back, so its trial is only suspended.
	isWithheld := t.trial.unproven != nil && t.trial.unproven.SameAs(def.planned)
	t.takeDefinition(def.config, changedAlone && !isWithheld)
	if wasUnboundAndUnproven && changedAlone {
		t.tryAddition(def)
	}
	t.followSwitch(wasSwitchedOff)
	for _, state := range states {
		t.serviceChanged(state)
	}
}

// switchTo gives the check a config. If that probes differently from the last one, the check begins afresh.
func (t *Transition) switchTo(config *plan.CheckConfig) {
	old, wasRunning := t.config, t.running
	differs := old != nil && old != config && !old.SameAs(config)
	if differs {
		wasWarm := t.hasPassed || t.followsService
		hasOnlyMoved := old.Entry.SameAs(config.Entry)
		t.followsService = wasWarm && !t.down && hasOnlyMoved
		t.wasPassing = t.wasPassing && hasOnlyMoved
		t.Stop()
		t.reset()
		t.totalPasses = 0
		t.totalFailures = 0
	}
	t.config = config
	// A check that was stopped on request stays so until its definition changes. A check that is running goes on
	// running, even if its new config is disabled.
	isNew := old == nil || differs || old.Enabled != config.Enabled
	shouldRun := wasRunning || config.Enabled
	if isNew && shouldRun && !t.switchedOff() {
		t.Start()
	}
}

// followSwitch stops a check that has been switched off, and starts one that has been switched on again.
func (t *Transition) followSwitch(wasSwitchedOff bool) {
	switch {
	case t.switchedOff() && !wasSwitchedOff:
		t.Stop()
	case t.ShouldProbe() && wasSwitchedOff:
		t.Start()
	}
}

// reset forgets the results of all probes, and the counts against each service.
func (t *Transition) reset() {
	t.results = results{}
	for i, b := range t.bound {
		t.bound[i] = boundService{binding: b.binding, service: b.service, blindUntil: b.blindUntil}
	}
}

// Start starts a stopped check afresh. Its first probe is due one period from now. A dormant check does not start
// even on request, as it would make the daemon unhealthy for the sake of a revision that does not run.
func (t *Transition) Start() {
	if t.running || t.dormant {
		return
	}
	t.reset()
	t.running = true
	t.startedAt = t.now
	t.run++
	t.do(BeginChange{client.KindPerformCheck, t.config}, Schedule{t.now.Add(t.config.Period)})
}

// Stop stops the check. It keeps the counts, so that a user can still inspect them.
func (t *Transition) Stop() {
	if t.running {
		t.running = false
		t.do(StopProbing{}, EndChange{})
	}
}

// Remove stops a check that no longer exists, and forgets its trial.
func (t *Transition) Remove() {
	t.Stop()
	t.endTrial()
	t.bound = nil
}

// serviceChanged takes the new state of a bound service.
func (t *Transition) serviceChanged(after Service) {
	b := t.boundCopy(after.copy())
	if b == nil || b.service == after {
		return
	}
	before := b.service
	wasSwitchedOff := t.switchedOff()
	b.service = after
	t.followSwitch(wasSwitchedOff)
	if before.SharesSocket && !after.SharesSocket {
		b.blindUntil = t.now.Add(handOverTime)
	}
	if before.PrivatePorts != after.PrivatePorts {
		// A probe that is under way has gone to the private port of the last process.
		b.blindUntil = slices.MaxFunc([]time.Time{t.now, b.blindUntil}, time.Time.Compare)
	}
	isNewProcess := after.Generation != before.Generation
	hasReloaded := !isNewProcess && after.Reloads != before.Reloads
	if after.OnTrial && (isNewProcess || hasReloaded) {
		t.noteNewRevision()
	}
	if hasReloaded {
		b.passedWithConfig = false
		t.retryRejected()
	}
	switch {
	case isNewProcess:
		t.resetForNewProcess(b)
	case after.RevisionReloads != before.RevisionReloads:
		// The process has loaded another revision, so what was counted for or against the last one is void.
		b.processCounts = processCounts{failedBeforeReload: b.failures > 0 && after.OnTrial}
		b.restartsInARow = 0
		b.blindUntil = t.now.Add(reloadTime)
		t.probeExtra(b.blindUntil)
	case hasReloaded:
		b.restartsInARow = 0
		b.grace = 0
	case before.AwaitingReady && !after.AwaitingReady && after.Alive:
		b.readyAt = t.now
		awaitsPass := t.down || t.config.StartPeriod > 0
		if t.running && b.DecidesReadiness && awaitsPass {
			// This check has just found the service ready, but a probe that tests readiness changes none of
			// the check's counts. Probe now, so that the check's own status does not lag a period behind.
			t.do(Schedule{t.now})
			return
		}
	}
	wasAlreadyReady := before.Ready && !isNewProcess
	followsChange := after.NewRevision || after.TookOver
	if after.Ready && !wasAlreadyReady && followsChange {
		t.probeExtra(slices.MaxFunc([]time.Time{t.now, b.blindUntil}, time.Time.Compare))
	}
}

// probeExtra asks for a probe out of turn, so that a change which works is seen to work without a period's wait.
func (t *Transition) probeExtra(at time.Time) {
	if t.running {
		t.do(ScheduleExtra{at})
	}
}

// resetForNewProcess clears the failures against a service, so that its new process is restarted only after
// a whole threshold of new failures. The check's status is left alone, because only a passing probe makes a
// check up.
func (t *Transition) resetForNewProcess(b *boundService) {
	causedByCheck := b.service.RestartedBy == t.config.Name
	if causedByCheck {
		t.restarts++
		b.restartsInARow++
	}
	// A start that was requested, or that has a new config, is a fresh attempt and needs no grace time.
	// That is a wait after repeated restarts, in which failures do not count against the new process.
	if b.service.Deliberate {
		b.restartsInARow = 0
	}
	if b.service.Deliberate || b.service.NewRevision {
		b.passedWithConfig = false
		t.retryRejected()
	}
	b.processCounts = processCounts{}
	if !t.running || !b.restartsEachProcess() {
		return
	}
	// The restart of one copy must not put off the probes of the others.
	if causedByCheck && !b.isProbedAlone {
		t.do(Schedule{b.service.StartedAt.Add(t.config.Period)})
	}
	b.grace = graceAfter(b.restartsInARow, t.config)
	if b.grace > 0 {
		t.logf("gives service %q a grace time of %s before failures count, as restarts have not helped.",
			b.Service, b.grace)
	}
}
