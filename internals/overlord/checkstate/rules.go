package checkstate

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

// event is something that happens to a check. It calls one of define, start, stop,
// serviceChanged and probed.
type event func(*transition)

// effect is something that a transition wants done. The runner does it.
type effect interface{ apply(*runner) }

type (
	// schedule makes the next probe due at a time, and the rest a period apart.
	schedule struct{ at time.Time }
	// stopProbing cancels the timer, and a probe under way.
	stopProbing struct{}
	// beginChange and endChange keep one change running while the check runs.
	// Juju reads an outage from how they end: see endChange.apply.
	beginChange struct{ kind client.ChangeKind }
	endChange   struct {
		err error
		// statusChanged means that the check went up or down, and not that it was stopped.
		statusChanged bool
	}
	taskNote   struct{ text string }
	taskError  struct{ err error }
	logLine    struct{ text string }
	takeAction struct{ supervise.CheckFailed }
)

// transition is a check on its way from one state to the next.
type transition struct {
	check
	now     time.Time
	effects []effect
}

// next is all of a check's rules. It is pure: it only says what should be done.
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

// define takes the plan's probe and bindings, and the state of each bound service.
func (t *transition) define(probe *plan.CheckConfig, bound []boundService) {
	// A service that stays bound keeps its count.
	bound = slices.Clone(bound)
	for i, b := range bound {
		if old := t.boundNamed(b.Service); old != nil {
			bound[i] = *old
			bound[i].Binding = b.Binding
		}
	}
	old, wasRunning, wasSwitchedOff := t.config, t.running, t.switchedOff()
	t.config = probe
	t.bound = bound
	if old != nil && old != probe && !old.SameAs(probe) {
		t.stop()
		t.reset()
		t.totalPasses = 0
		t.totalFailures = 0
	}
	if old != probe && !t.switchedOff() && (wasRunning || probe.Enabled) {
		t.start()
	}
	t.followSwitch(wasSwitchedOff)
}

// followSwitch stops a check whose services have just been switched off, and starts it when one comes back.
func (t *transition) followSwitch(wasSwitchedOff bool) {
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

func (t *transition) reset() {
	t.results = results{}
	for i, b := range t.bound {
		t.bound[i] = boundService{Binding: b.Binding, service: b.service}
	}
}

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

// stop keeps the counts, for inspection.
func (t *transition) stop() {
	if t.running {
		t.running = false
		t.do(stopProbing{}, endChange{})
	}
}

func (t *transition) serviceChanged(after supervise.View) {
	b := t.boundNamed(after.Name)
	if b == nil {
		return
	}
	before, wasSwitchedOff := b.service, t.switchedOff()
	b.service = after
	t.followSwitch(wasSwitchedOff)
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
			t.do(schedule{t.now}) // probe now, so that the status follows the service's readiness
		}
	}
}

// resetForNewProcess gives a new process a full threshold. The status is left alone: only a
// pass makes a check up.
func (t *transition) resetForNewProcess(b *boundService) {
	causedByCheck := b.service.RestartedBy == t.config.Name
	if causedByCheck {
		t.restarts++
		b.restartsInARow++
	}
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
		t.logf("gives service %q a grace time of %s before failures count, as restarts have not helped.", b.Service, b.grace)
	}
}

func (t *transition) probed(run uint64, began time.Time, err error) {
	if !t.running || run != t.run {
		return // the probe began before the check was stopped or redefined
	}
	t.lastChecked = t.now
	if err == nil {
		t.pass(began)
	} else {
		t.fail(began, err)
	}
}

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
		// A pass that began before the process did says nothing about it.
		if b := &t.bound[i]; !began.Before(b.service.StartedAt) {
			b.processCounts = processCounts{passed: true}
			b.restartsInARow = 0
		}
	}
}

func (t *transition) fail(began time.Time, err error) {
	t.lastError = err
	threshold := t.config.Threshold
	if why := t.whyNotCounted(began); why != "" {
		t.logf("failed: %v (not counted: %s)", err, why)
		t.do(taskNote{fmt.Sprintf("%v (not counted: %s)", err, why)})
		return
	}
	t.consecutive++
	t.totalFailures++
	var remarks []string
	for i := range t.bound {
		if why := t.countAgainst(&t.bound[i], began); why != "" && len(remarks) < maxNamed {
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
		if b := &t.bound[i]; t.actionIsDue(b, goesDown) {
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

// actionIsDue holds once for each process under "restart", and for any other action
// as the check goes down.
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

// countAgainst counts a failure against a service's process. For a service that
// the check restarts, it returns why the failure brings no restart nearer, if so.
func (t *transition) countAgainst(b *boundService, began time.Time) (why string) {
	young := b.service.Generation > 0 && began.Before(b.countsFrom(t.config))
	if !young {
		b.failures = min(b.failures+1, t.config.Threshold)
	}
	switch why := b.whyNoRestart(t.config); {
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
