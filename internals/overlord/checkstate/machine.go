package checkstate

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// event is something that happens to a check.
type event interface{ happen(*transition) }

type (
	// defined brings the plan's probe and bindings, and the state of each bound service.
	defined struct {
		probe *plan.Probe
		wards []ward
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

// effect is something that a transition wants done. The owner does it.
type effect interface{ apply(*owner) }

type (
	// schedule makes the next probe due at a time, and the rest a period apart.
	schedule struct{ at time.Time }
	// halt cancels the timer, and a probe under way.
	halt struct{}
	// beginChange and endChange keep one change running while the check runs.
	// Juju reads an outage from how they end: see endChange.apply.
	beginChange struct{ kind client.ChangeKind }
	endChange   struct {
		err error
		// turning means that the status has turned, and not that the check has stopped.
		turning bool
	}
	taskNote  struct{ text string }
	taskError struct{ err error }
	logLine   struct{ text string }
	act       struct {
		ward   ward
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
	t.wards = slices.Clone(c.wards)
	ev.happen(&t)
	return t.check, t.effects
}

func (t *transition) do(effects ...effect) { t.effects = append(t.effects, effects...) }

func (t *transition) logf(format string, args ...any) {
	t.do(logLine{fmt.Sprintf("Check %q ", t.probe.Name) + fmt.Sprintf(format, args...)})
}

func (ev defined) happen(t *transition) {
	// A service that stays bound keeps its count.
	wards := slices.Clone(ev.wards)
	for i, w := range wards {
		if j := slices.IndexFunc(t.wards, func(old ward) bool { return old.Service == w.Service }); j >= 0 {
			wards[i] = t.wards[j]
			wards[i].Binding = w.Binding
		}
	}
	old := t.probe
	t.probe, t.wards = ev.probe, wards
	if old == ev.probe {
		return
	}
	wasRunning := t.running
	if old != nil && !old.SameAs(ev.probe) {
		stopAsked{}.happen(t)
		t.reset()
		t.totalPasses, t.totalFailures = 0, 0
	}
	if wasRunning || ev.probe.Enabled {
		startAsked{}.happen(t)
	}
}

func (t *transition) reset() {
	t.down, t.hasPassed, t.successes, t.consecutive, t.lastError, t.lastChecked = false, false, 0, 0, "", time.Time{}
	for i, w := range t.wards {
		t.wards[i] = ward{Binding: w.Binding, service: w.service}
	}
}

func (startAsked) happen(t *transition) {
	if t.running {
		return
	}
	t.reset()
	t.running, t.startedAt = true, t.now
	t.run++
	t.do(beginChange{client.KindPerformCheck}, schedule{t.now.Add(t.probe.Period)})
}

// A stopped check keeps its counts, for inspection.
func (stopAsked) happen(t *transition) {
	if t.running {
		t.running = false
		t.do(halt{}, endChange{})
	}
}

func (ev serviceChanged) happen(t *transition) {
	i := slices.IndexFunc(t.wards, func(w ward) bool { return w.Service == ev.name })
	if i < 0 {
		return
	}
	w := &t.wards[i]
	before := w.service
	w.service = ev.service
	switch {
	case ev.service.Generation != before.Generation:
		t.rearm(w)
	case ev.service.Reload != before.Reload:
		w.streak, w.grace = 0, 0
	case before.AwaitingReady && !ev.service.AwaitingReady && ev.service.Alive:
		w.readyAt = t.now
		if t.running && w.Ready && (t.down || t.probe.StartPeriod > 0) {
			t.do(schedule{t.now}) // it has most likely just passed; let it say so
		}
	}
}

// rearm gives a new process a full threshold. The status is left alone: only a
// pass makes a check up.
func (t *transition) rearm(w *ward) {
	ours := w.service.RestartedBy == t.probe.Name
	if ours {
		t.restarts++
		w.streak++
	}
	if w.service.Fresh {
		w.streak = 0
	}
	w.failures, w.tripped, w.passed, w.grace = 0, false, false, 0
	if !t.running || !w.rearms() {
		return
	}
	if ours {
		t.do(schedule{w.service.StartedAt.Add(t.probe.Period)})
	}
	w.grace = graceAfter(w.streak, t.probe)
	if w.grace > 0 {
		t.logf("gives service %q a grace time of %s before failures count, as restarts have not helped.", w.Service, w.grace)
	}
}

func (ev probed) happen(t *transition) {
	if !t.running || ev.run != t.run {
		return // news of an earlier definition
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
		t.down, t.successes = false, 0
		t.logf("is up again.")
		t.do(endChange{turning: true}, beginChange{client.KindPerformCheck})
	case t.consecutive == 1:
		t.do(taskNote{"succeeded after 1 failure"})
	case t.consecutive > 1:
		t.do(taskNote{fmt.Sprintf("succeeded after %d failures", t.consecutive)})
	}
	t.successes++
	t.totalPasses++
	t.hasPassed, t.consecutive, t.lastError = true, 0, ""
	for i := range t.wards {
		// A pass that began before the process did says nothing about it.
		if w := &t.wards[i]; !began.Before(w.service.StartedAt) {
			w.failures, w.tripped, w.passed, w.streak, w.grace = 0, false, true, 0, 0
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
	for i := range t.wards {
		if why := t.countAgainst(&t.wards[i], began); why != "" && len(remarks) < maxNamed {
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
	for i := range t.wards {
		w := &t.wards[i]
		switch {
		case w.rearms() && w.failures >= threshold && !w.tripped && w.beyondReach(t.probe) == "":
			w.tripped = true
		case w.rearms(), w.Action == "", w.Action == plan.Ignore, !goesDown:
			continue
		case w.Action == plan.RestartOnce && w.beyondReach(t.probe) != "":
			continue
		}
		t.do(act{*w, fmt.Sprintf("check %q failed (%v)", t.probe.Name, err)})
	}
}

// countAgainst counts a failure against a service's process. For a service that
// the check restarts, it returns why the failure brings no restart nearer, if so.
func (t *transition) countAgainst(w *ward, began time.Time) (why string) {
	young := w.service.Generation > 0 && began.Before(w.countsFrom(t.probe))
	if !young {
		w.failures = min(w.failures+1, t.probe.Threshold)
	}
	switch why := w.beyondReach(t.probe); {
	case !w.rearms():
	case why != "":
		return why
	case young && w.grace > 0:
		return fmt.Sprintf("service %q is in a grace time of %s", w.Service, w.grace)
	case young:
		return fmt.Sprintf("service %q started less than a period ago", w.Service)
	}
	return ""
}
