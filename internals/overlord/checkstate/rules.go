package checkstate

// This file has the rules of a check, as a pure function from a state and an event to a new state and a
// list of effects. It has no clock and does no I/O. A "bound" service is one that names the check in
// "on-check-failure" or "ready".

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/supervise"
)

// event is something that happens to a check. Each event calls one of the transition's methods define,
// start, stop, serviceChanged and probed.
type event func(*transition)

// effect is something that a transition wants done. The check's runner carries it out.
type effect interface{ apply(*runner) }

type (
	// schedule makes the next probe due at a given time. Later probes follow a period apart.
	schedule struct{ at time.Time }
	// stopProbing cancels the timer, and any probe under way.
	stopProbing struct{}
	// beginChange and endChange keep one change (the API's record of work in progress) running for as long
	// as the check runs. Its kind is perform-check while the check is up, and recover-check while it is
	// down. The Juju orchestrator learns of outages from how these changes end.
	beginChange struct{ kind client.ChangeKind }
	endChange   struct {
		// err makes the change end in Error. It is set when the check goes down.
		err error
		// statusChanged is true if the check went up or down, and false if it was stopped.
		statusChanged bool
	}
	// taskNote and taskError add to the log that clients can read in the running change's one task.
	taskNote  struct{ text string }
	taskError struct{ err error }
	// logLine adds to the daemon's log.
	logLine struct{ text string }
	// takeAction asks the service manager to apply a service's "on-check-failure" action.
	takeAction struct{ supervise.CheckFailed }
)

// transition is a copy of a check that an event is changing, with the effects that it has asked for so far.
type transition struct {
	check
	now     time.Time
	effects []effect
}

// next applies an event, and returns the new state and the effects to carry out. It does not change c.
func (c check) next(ev event, now time.Time) (check, []effect) {
	t := transition{check: c, now: now}
	t.bound = slices.Clone(c.bound)
	ev(&t)
	return t.check, t.effects
}

func (t *transition) do(effects ...effect) { t.effects = append(t.effects, effects...) }

func (t *transition) logf(format string, args ...any) {
	t.do(logLine{fmt.Sprintf("Check %q ", t.config.Name) + fmt.Sprintf(format, args...)})
}

// define gives the check its config from the plan, and its bound services (those that name it in
// "on-check-failure" or "ready") with their current states. If the config differs from the last one, the
// check begins afresh.
func (t *transition) define(probe *plan.CheckConfig, bound []boundService) {
	// A service that was already bound keeps its counts.
	bound = slices.Clone(bound)
	for i, b := range bound {
		old := t.boundNamed(b.Service)
		if old != nil {
			bound[i] = *old
			bound[i].Binding = b.Binding
		}
	}
	old := t.config
	wasRunning := t.running
	wasSwitchedOff := t.switchedOff()
	t.config = probe
	t.bound = bound
	if old != nil && old != probe && !old.SameAs(probe) {
		t.stop()
		t.reset()
		t.totalPasses = 0
		t.totalFailures = 0
	}
	// A check that is running goes on running, even if its new config is disabled.
	shouldRun := wasRunning || probe.Enabled
	if old != probe && !t.switchedOff() && shouldRun {
		t.start()
	}
	t.applyEnabledIf(wasSwitchedOff)
}

// applyEnabledIf stops the check once every bound service is turned off by its "enabled-if" condition, as
// the check could then only fail. It starts the check again when one of them comes back.
func (t *transition) applyEnabledIf(wasSwitchedOff bool) {
	switch {
	case t.switchedOff() && !wasSwitchedOff:
		t.stop()
	case t.shouldProbe() && wasSwitchedOff:
		t.start()
	}
}

func (t *transition) boundNamed(service string) *boundService {
	return t.firstBound(func(b boundService) bool { return b.Service == service })
}

// reset forgets the results of all probes, and the counts against each service.
func (t *transition) reset() {
	t.results = results{}
	for i, b := range t.bound {
		t.bound[i] = boundService{Binding: b.Binding, service: b.service}
	}
}

// start starts a stopped check afresh. Its first probe is due one period from now.
func (t *transition) start() {
	if t.running {
		return
	}
	t.reset()
	t.running = true
	t.startedAt = t.now
	t.run++
	t.do(beginChange{client.KindPerformCheck}, schedule{t.now.Add(t.config.Period)})
}

// stop stops the check. It keeps the counts, so that a user can still inspect them.
func (t *transition) stop() {
	if t.running {
		t.running = false
		t.do(stopProbing{}, endChange{})
	}
}

// serviceChanged takes the new state of a bound service, and reacts to a new process, a reload, or the end
// of the wait for readiness.
func (t *transition) serviceChanged(after supervise.View) {
	b := t.boundNamed(after.Name)
	if b == nil {
		return
	}
	before := b.service
	wasSwitchedOff := t.switchedOff()
	b.service = after
	t.applyEnabledIf(wasSwitchedOff)
	switch {
	case after.Generation != before.Generation:
		t.resetForNewProcess(b)
	case after.Reload != before.Reload:
		b.restartsInARow = 0
		b.grace = 0
	case before.AwaitingReady && !after.AwaitingReady && after.Alive:
		b.readyAt = t.now
		awaitsPass := t.down || t.config.StartPeriod > 0
		if t.running && b.DecidesReadiness && awaitsPass {
			// This check has just found the service ready, but a probe that tests readiness changes none of
			// the check's counts. Probe now, so that the check's own status does not lag a period behind.
			t.do(schedule{t.now})
		}
	}
}

// resetForNewProcess clears the failures against a service, so that its new process is restarted only after
// a whole threshold of new failures. The check's status is left alone, because only a passing probe makes a
// check up.
func (t *transition) resetForNewProcess(b *boundService) {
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
	b.processCounts = processCounts{}
	if !t.running || !b.restartsEachProcess() {
		return
	}
	if causedByCheck {
		t.do(schedule{b.service.StartedAt.Add(t.config.Period)})
	}
	b.grace = graceAfter(b.restartsInARow, t.config)
	if b.grace > 0 {
		t.logf("gives service %q a grace time of %s before failures count, as restarts have not helped.",
			b.Service, b.grace)
	}
}

// probed takes the result of a probe, which began at the given time and in the given run of the check.
func (t *transition) probed(run uint64, began time.Time, err error) {
	if !t.running || run != t.run {
		// The probe began before the check was stopped or redefined.
		return
	}
	t.lastChecked = t.now
	if err == nil {
		t.pass(began)
	} else {
		t.fail(began, err)
	}
}

// pass counts a passing probe. A check that was down is up again.
func (t *transition) pass(began time.Time) {
	switch {
	case t.down:
		t.down = false
		t.successes = 0
		t.logf("is up again.")
		t.do(endChange{statusChanged: true}, beginChange{client.KindPerformCheck})
	case t.consecutive > 0:
		t.do(taskNote{"succeeded after " + phrase.Count(t.consecutive, "failure", "failures")})
	}
	t.successes++
	t.totalPasses++
	t.hasPassed = true
	t.consecutive = 0
	t.lastError = nil
	for i := range t.bound {
		// A probe that began before the service's process started says nothing about that process.
		b := &t.bound[i]
		if !began.Before(b.service.StartedAt) {
			b.processCounts = processCounts{passed: true}
			b.restartsInARow = 0
		}
	}
}

// fail counts a failed probe, takes the check down at the threshold, and asks for the actions that are due.
func (t *transition) fail(began time.Time, err error) {
	t.lastError = err
	threshold := t.config.Threshold
	why := t.whyNotCounted(began)
	if why != "" {
		t.logf("failed: %v (not counted: %s)", err, why)
		t.do(taskNote{fmt.Sprintf("%v (not counted: %s)", err, why)})
		return
	}
	t.consecutive++
	t.totalFailures++
	var remarks []string
	for i := range t.bound {
		why := t.countAgainst(&t.bound[i], began)
		if why != "" && len(remarks) < maxNamed {
			remarks = append(remarks, " (not counted towards a restart: "+why+")")
		}
	}
	t.logf("failure %d/%d: %v%s", t.reportedFailures(), threshold, err, strings.Join(remarks, ""))

	goesDown := !t.down && t.consecutive >= threshold
	if goesDown {
		t.down = true
		t.logf("is down.")
		t.do(endChange{err, true}, beginChange{client.KindRecoverCheck})
	} else {
		t.do(taskError{err})
	}
	for i := range t.bound {
		b := &t.bound[i]
		if t.actionIsDue(b, goesDown) {
			b.restartAsked = b.restartsEachProcess()
			t.do(takeAction{supervise.CheckFailed{
				Service:       b.Service,
				Generation:    b.service.Generation,
				Check:         t.config.Name,
				Action:        b.Action,
				Reason:        fmt.Sprintf("check %q failed (%v)", t.config.Name, err),
				ConciseReason: fmt.Sprintf("check %q failed (%s)", t.config.Name, phrase.Concise(err, b.Service)),
			}})
		}
	}
}

// actionIsDue reports whether a service's action must be taken now. "restart" is due once for each process,
// when the failures against that process reach the threshold. Any other action is due as the check goes
// down.
func (t *transition) actionIsDue(b *boundService, goesDown bool) bool {
	canRestart := b.whyNoRestart(t.config) == ""
	switch b.Action {
	case plan.Restart:
		return canRestart && b.failures >= t.config.Threshold && !b.restartAsked
	case plan.RestartOnce:
		return canRestart && goesDown
	default:
		return b.hasAction() && goesDown
	}
}

// countAgainst counts a failure against a service's process, unless the process is too young. If the
// service's action is "restart" and this failure brings no restart nearer, countAgainst returns why.
// Otherwise it returns "".
func (t *transition) countAgainst(b *boundService, began time.Time) string {
	young := b.service.Generation > 0 && began.Before(b.countsFrom(t.config))
	if !young {
		b.failures = min(b.failures+1, t.config.Threshold)
	}
	why := b.whyNoRestart(t.config)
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
