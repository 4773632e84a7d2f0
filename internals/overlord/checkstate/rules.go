package checkstate

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

// event is something that happens to a check.
type event interface{ applyTo(*transition) }

type (
	// defined brings the plan's probe and bindings, and the state of each bound service.
	defined struct {
		probe *plan.Probe
		bound []boundService
	}
	startAsked     struct{}
	stopAsked      struct{}
	serviceChanged struct {
		name    string
		service Service
	}
	probed struct {
		run   uint64
		began time.Time
		err   error
	}
)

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
	takeAction struct {
		target boundService
		reason string
	}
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
	ev.applyTo(&t)
	return t.check, t.effects
}

func (t *transition) do(effects ...effect) { t.effects = append(t.effects, effects...) }

func (t *transition) logf(format string, args ...any) {
	t.do(logLine{fmt.Sprintf("Check %q ", t.probe.Name) + fmt.Sprintf(format, args...)})
}

func (ev defined) applyTo(t *transition) {
	// A service that stays bound keeps its count.
	bound := slices.Clone(ev.bound)
	for i, b := range bound {
		if j := slices.IndexFunc(t.bound, func(old boundService) bool { return old.Service == b.Service }); j >= 0 {
			bound[i] = t.bound[j]
			bound[i].Binding = b.Binding
		}
	}
	old := t.probe
	t.probe = ev.probe
	t.bound = bound
	if old == ev.probe {
		return
	}
	wasRunning := t.running
	if old != nil && !old.SameAs(ev.probe) {
		stopAsked{}.applyTo(t)
		t.reset()
		t.totalPasses = 0
		t.totalFailures = 0
	}
	if wasRunning || ev.probe.Enabled {
		startAsked{}.applyTo(t)
	}
}

func (t *transition) reset() {
	t.down = false
	t.hasPassed = false
	t.successes = 0
	t.consecutive = 0
	t.lastError = ""
	t.lastChecked = time.Time{}
	for i, b := range t.bound {
		t.bound[i] = boundService{Binding: b.Binding, service: b.service}
	}
}

func (startAsked) applyTo(t *transition) {
	if t.running {
		return
	}
	t.reset()
	t.running = true
	t.startedAt = t.now
	t.run++
	t.do(beginChange{client.KindPerformCheck}, schedule{t.now.Add(t.probe.Period)})
}

// A stopped check keeps its counts, for inspection.
func (stopAsked) applyTo(t *transition) {
	if t.running {
		t.running = false
		t.do(stopProbing{}, endChange{})
	}
}

func (ev serviceChanged) applyTo(t *transition) {
	i := slices.IndexFunc(t.bound, func(b boundService) bool { return b.Service == ev.name })
	if i < 0 {
		return
	}
	b := &t.bound[i]
	before := b.service
	b.service = ev.service
	switch {
	case ev.service.Generation != before.Generation:
		t.resetForNewProcess(b)
	case ev.service.Reload != before.Reload:
		b.restartsInARow = 0
		b.grace = 0
	case before.AwaitingReady && !ev.service.AwaitingReady && ev.service.Alive:
		b.readyAt = t.now
		awaitsPass := t.down || t.probe.StartPeriod > 0
		if t.running && b.Ready && awaitsPass {
			t.do(schedule{t.now}) // probe now, so that the status follows the service's readiness
		}
	}
}

// resetForNewProcess gives a new process a full threshold. The status is left alone: only a
// pass makes a check up.
func (t *transition) resetForNewProcess(b *boundService) {
	causedByCheck := b.service.RestartedBy == t.probe.Name
	if causedByCheck {
		t.restarts++
		b.restartsInARow++
	}
	if b.service.Fresh {
		b.restartsInARow = 0
	}
	b.failures = 0
	b.restartAsked = false
	b.passed = false
	b.grace = 0
	if !t.running || !b.keepsRestarting() {
		return
	}
	if causedByCheck {
		t.do(schedule{b.service.StartedAt.Add(t.probe.Period)})
	}
	b.grace = graceAfter(b.restartsInARow, t.probe)
	if b.grace > 0 {
		t.logf("gives service %q a grace time of %s before failures count, as restarts have not helped.", b.Service, b.grace)
	}
}

func (ev probed) applyTo(t *transition) {
	if !t.running || ev.run != t.run {
		return // the probe began before the check was stopped or redefined
	}
	t.lastChecked = t.now
	if ev.err == nil {
		t.pass(ev.began)
	} else {
		t.fail(ev.began, ev.err)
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
	t.lastError = ""
	for i := range t.bound {
		// A pass that began before the process did says nothing about it.
		if b := &t.bound[i]; !began.Before(b.service.StartedAt) {
			b.failures = 0
			b.restartAsked = false
			b.passed = true
			b.restartsInARow = 0
			b.grace = 0
		}
	}
}

func (t *transition) fail(began time.Time, err error) {
	t.lastError = err.Error()
	threshold := t.probe.Threshold
	if why := t.startPeriod(began); why != "" {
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
	t.logf("failure %d/%d: %v%s", t.failures(), threshold, err, strings.Join(remarks, ""))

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
		restartDue := b.keepsRestarting() && b.failures >= threshold && !b.restartAsked
		switch {
		case restartDue && b.whyNoRestart(t.probe) == "":
			b.restartAsked = true
		case b.keepsRestarting(), !b.hasAction(), !goesDown:
			continue
		case b.Action == plan.RestartOnce && b.whyNoRestart(t.probe) != "":
			continue
		}
		t.do(takeAction{*b, fmt.Sprintf("check %q failed (%v)", t.probe.Name, err)})
	}
}

// countAgainst counts a failure against a service's process. For a service that
// the check restarts, it returns why the failure brings no restart nearer, if so.
func (t *transition) countAgainst(b *boundService, began time.Time) (why string) {
	young := b.service.Generation > 0 && began.Before(b.countsFrom(t.probe))
	if !young {
		b.failures = min(b.failures+1, t.probe.Threshold)
	}
	switch why := b.whyNoRestart(t.probe); {
	case !b.keepsRestarting():
	case why != "":
		return why
	case young && b.grace > 0:
		return fmt.Sprintf("service %q is in a grace time of %s", b.Service, b.grace)
	case young:
		return fmt.Sprintf("service %q started less than a period ago", b.Service)
	}
	return ""
}
