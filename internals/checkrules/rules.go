package checkrules

// This file has the rules of a check, as a pure function from a state and an event to a new state and a
// list of effects. It has no clock and does no I/O. A "bound" service is one that names the check in
// "on-check-failure" or "ready".

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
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
	t.takeDefinition(def.config, changedAlone)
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
		t.followsService = wasWarm && !t.down && old.Entry.SameAs(config.Entry)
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
		b.processCounts = processCounts{}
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

// Probe is one probe that has ended.
type Probe struct {
	// Run is what the check's Run method returned when the probe began.
	Run   uint64
	Began time.Time
	// Extra means that ScheduleExtra asked for the probe.
	Extra bool
	Err   error
	// Copies has a result for each of the check's Targets. If it has any, Err counts for nothing.
	Copies []CopyProbe
}

// Probed returns the event of a probe's end.
func Probed(r Probe) Event { return func(t *Transition) { t.probed(r) } }

func (t *Transition) probed(r Probe) {
	if !t.running || r.Run != t.run {
		// The probe began before the check was stopped or redefined.
		return
	}
	if len(r.Copies) > 0 {
		t.probedCopies(r)
		return
	}
	isAmbiguous := slices.ContainsFunc(t.bound, func(b boundService) bool { return b.isAmbiguous(r.Began) })
	isFailedExtra := r.Extra && r.Err != nil
	if isAmbiguous || isFailedExtra {
		return
	}
	t.lastChecked = t.now
	if r.Err == nil {
		t.pass(r.Began, isAny)
	} else {
		t.fail(r.Began, r.Err, isAny)
	}
}

func isAny(boundService) bool { return true }

// pass counts a passing probe, for the check and for the services that it is about. A check that was down is up again.
func (t *Transition) pass(began time.Time, isAbout func(boundService) bool) {
	hadFailed := t.lastError != nil
	switch {
	case t.down:
		t.down = false
		t.successes = 0
		t.logf("is up again.")
		t.do(EndChange{StatusChanged: true}, BeginChange{client.KindPerformCheck, t.config})
	case t.consecutive > 0:
		t.do(TaskNote{"succeeded after " + phrase.Count(t.consecutive, "failure", "failures")})
	}
	t.successes++
	t.totalPasses++
	t.hasPassed = true
	t.consecutive = 0
	t.lastError = nil
	for i := range t.bound {
		if isAbout(t.bound[i]) {
			t.bound[i].notePass(began)
		}
	}
	if t.trial.isUnderWay() || t.trial.isTakenBack() {
		t.endTrial()
	} else if hadFailed {
		t.retryRejected()
	}
}

func (b *boundService) notePass(began time.Time) {
	b.failedBetweenProcesses = false
	// A probe that began before the service's process started says nothing about that process.
	if !began.Before(b.service.StartedAt) {
		b.processCounts = processCounts{passed: true}
		b.passedWithConfig = true
		b.restartsInARow = 0
	}
}

// fail counts a failed probe, for the check and against the services that it is about. It takes the check down at the
// threshold, and asks for the actions that are due.
func (t *Transition) fail(began time.Time, err error, isAbout func(boundService) bool) {
	if t.trial.isTakenBack() {
		t.trial.err = err
		return
	}
	t.lastError = err
	threshold := t.config.Threshold
	why := t.whyNotCounted(began)
	if errors.Is(err, syscall.EMFILE) {
		// The limit on descriptors is the daemon's own, so no service can have caused this, and no restart would help.
		why = "the daemon is out of descriptors"
	}
	if why != "" {
		t.logf("failed: %v (not counted: %s)", err, why)
		t.do(TaskNote{fmt.Sprintf("%v (not counted: %s)", err, why)})
		return
	}
	t.consecutive++
	t.totalFailures++
	var remarks []string
	for i := range t.bound {
		if !isAbout(t.bound[i]) || t.hasSuspectSibling(t.bound[i]) {
			continue
		}
		remark := remarkOnRestart(t.countAgainst(&t.bound[i], began))
		if remark != "" && len(remarks) < MaxNamed && !slices.Contains(remarks, remark) {
			remarks = append(remarks, remark)
		}
	}
	t.logf("failure %d/%d: %v%s", t.reportedFailures(), threshold, err, strings.Join(remarks, ""))

	goesDown := !t.down && t.consecutive >= threshold
	// Failures say nothing against a new definition while it has no process to probe.
	hasProcess := slices.ContainsFunc(t.bound, func(b boundService) bool { return b.service.Restartable })
	if t.trial.isUnderWay() && t.consecutive >= threshold && hasProcess {
		t.failTrial(err)
		return
	}
	if goesDown {
		t.down = true
		t.suspicion = t.findSuspicion()
		t.logf("is down.")
		t.do(EndChange{err, true}, BeginChange{client.KindRecoverCheck, t.config})
	} else {
		t.do(TaskError{err})
	}
	for i := range t.bound {
		b := &t.bound[i]
		// An action that ends the daemon goes by the whole check, even if each copy is probed alone.
		goesByCheck := isAbout(*b) || !b.Action.Restarts()
		if goesByCheck && t.actionIsDue(b, goesDown) {
			t.act(b, err)
		}
	}
}

// act takes a service's action, and notes that it has.
func (t *Transition) act(b *boundService, err error) {
	rollsBack := b.Action.Restarts() && b.service.OnTrial
	b.restartAsked = b.restartsEachProcess() || rollsBack
	b.failedBetweenProcesses = false
	t.takeAction(*b, err)
}

// takeAction asks for a service's action, because of a probe's error.
func (t *Transition) takeAction(b boundService, err error) {
	t.do(TakeAction{Failure{
		Copy:            b.copy(),
		Generation:      b.service.Generation,
		RevisionReloads: b.service.RevisionReloads,
		Check:           t.config.Name,
		Action:          b.Action,
		Reason:          fmt.Sprintf("check %q failed (%v)", t.config.Name, err),
		ConciseReason:   fmt.Sprintf("check %q failed (%s)", t.config.Name, phrase.Concise(err, b.Service)),
	}})
}

// findSuspicion returns what a bound service has to say of watched files that have just changed, or "".
func (t *Transition) findSuspicion() string {
	if b := t.firstBound(func(b boundService) bool { return t.now.Before(b.service.SuspectUntil) }); b != nil {
		return b.service.Suspicion
	}
	return ""
}

// actionIsDue reports whether a service's action must be taken now. "restart" is due once for each process,
// when the failures against that process reach the threshold. Any other action is due as the check goes
// down.
func (t *Transition) actionIsDue(b *boundService, goesDown bool) bool {
	canRestart := b.whyNoRestart() == ""
	processHasFailed := b.failures >= t.config.Threshold && !b.restartAsked
	switch b.Action {
	case plan.Restart:
		return canRestart && processHasFailed
	case plan.RestartOnce:
		// A revision on trial must be undone even if it came while the check was down.
		failsTrial := b.service.OnTrial && processHasFailed
		return canRestart && (goesDown || failsTrial)
	default:
		// Failures during a planned restart, such as a long drain, must not end the daemon. After those, it takes a
		// whole threshold of failures against the new process.
		isDue := goesDown
		if b.failedBetweenProcesses {
			isDue = !b.service.IsBeingReplaced && b.failures >= t.config.Threshold
		}
		return b.hasAction() && !b.spared && isDue
	}
}

// countAgainst counts a failure against a service's process, unless the process is too young. If the
// service's action is "restart" and this failure brings no restart nearer, countAgainst returns why.
// Otherwise it returns "".
func (t *Transition) countAgainst(b *boundService, began time.Time) string {
	b.failedBetweenProcesses = b.failedBetweenProcesses || b.service.IsBeingReplaced
	young := b.service.Generation > 0 && began.Before(b.countsFrom(t.config))
	// Another copy may be serving while this one is still starting.
	if !young && b.whyStarting(t.config, began) == "" {
		b.failures = min(b.failures+1, t.config.Threshold)
	}
	why := b.whyNoRestart()
	switch {
	case !b.restartsEachProcess():
	case why != "":
		return why
	case young && b.grace > 0:
		return fmt.Sprintf("service %q is in a grace time of %s", b.Service, b.grace)
	case young:
		return fmt.Sprintf("service %q started less than a period ago", b.Service)
	}
	return ""
}
