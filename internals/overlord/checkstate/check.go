package checkstate

import (
	"fmt"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

const (
	// freeRestarts is how many restarts in a row, with no pass, come with no grace.
	freeRestarts = 3
	maxGrace     = 10 * time.Minute
	// maxNamed is how many services one message speaks of. Each of them gets a copy.
	maxNamed = 3
)

// Service is what a check knows of a service that is bound to it.
type Service struct {
	// Generation counts its processes; it is 0 before the first.
	Generation uint64
	StartedAt  time.Time
	// Fresh means that the last start was asked for, or had a new config.
	Fresh bool
	// Reload changes each time that it is reloaded with a new config.
	Reload uint64
	// RestartedBy is the check that caused the last start, if one did.
	RestartedBy string
	// Config is its last process's. Refused is a newer one that failed its preflight, or nil.
	Config, Refused *plan.Config

	Alive, AwaitingReady, Restartable, StoppedOnRequest bool
}

// check is all that is known about one check. It is a plain value: next returns
// a new one, and readers get a copy.
type check struct {
	probe *plan.Probe
	wards []ward

	running   bool
	run       uint64 // counts its starts, and dates every probe
	startedAt time.Time
	hasPassed bool

	down                   bool
	successes, consecutive int
	restarts               int
	lastError              string
	lastChecked            time.Time
	// For metrics: since the check was defined.
	totalPasses, totalFailures int
}

// ward is a bound service, and the check's case against its current process.
type ward struct {
	plan.Binding
	service Service

	failures int  // never above the threshold
	tripped  bool // the restart has been asked for
	passed   bool
	readyAt  time.Time
	streak   int // restarts by this check since the last pass
	grace    time.Duration
}

// rearms reports whether the check restarts the service again and again.
func (w *ward) rearms() bool { return w.Action == plan.Restart }

// beyondReach returns why the check cannot restart the service now, or "".
func (w *ward) beyondReach(p *plan.Probe) string {
	switch s := &w.service; {
	case !s.Restartable:
		return fmt.Sprintf("service %q is not running", w.Service)
	case s.Alive && s.Refused != nil && s.Refused.Endpoint(p.Name) == p.Endpoint && s.Config.Endpoint(p.Name) != p.Endpoint:
		// It would come back on its old port.
		return fmt.Sprintf("service %q cannot move to %s while its preflight fails", w.Service, p.Endpoint)
	}
	return ""
}

// countsFrom is when a probe must have begun to count against the process.
func (w *ward) countsFrom(p *plan.Probe) time.Time {
	return w.service.StartedAt.Add(max(p.Period, w.grace))
}

// graceAfter doubles from threshold × period, once the free restarts are used.
func graceAfter(streak int, p *plan.Probe) time.Duration {
	if streak <= freeRestarts {
		return 0
	}
	doublings := min(streak-freeRestarts-1, 60)
	return time.Duration(min(float64(p.Threshold)*float64(p.Period)*float64(int64(1)<<doublings), float64(maxGrace)))
}

// startPeriod returns why failures at a time count for nothing, or "".
func (c *check) startPeriod(at time.Time) string {
	period, anyStarted := c.probe.StartPeriod, false
	for i := range c.wards {
		w := &c.wards[i]
		anyStarted = anyStarted || w.service.Generation > 0
		switch {
		case w.service.AwaitingReady, at.Before(w.readyAt):
			return fmt.Sprintf("service %q is not ready yet", w.Service)
		case w.service.Alive && !w.passed && period > 0 && at.Before(w.service.StartedAt.Add(period)):
			return fmt.Sprintf("service %q is in its start period of %s", w.Service, period)
		}
	}
	if !anyStarted && !c.hasPassed && at.Before(c.startedAt.Add(period)) {
		return fmt.Sprintf("the check is in its start period of %s", period)
	}
	return ""
}

// failures counts towards the next action: it is the highest count among the
// services that a restart awaits, or if there are none, among all that re-arm.
func (c *check) failures() int {
	awaited, highest := -1, -1
	for i := range c.wards {
		w := &c.wards[i]
		if !w.rearms() {
			continue
		}
		highest = max(highest, w.failures)
		if w.beyondReach(c.probe) == "" || w.tripped && !w.service.StoppedOnRequest {
			awaited = max(awaited, w.failures)
		}
	}
	switch {
	case awaited >= 0:
		return awaited
	case highest >= 0:
		return highest
	}
	return c.consecutive
}

func (c *check) status() client.CheckStatus {
	switch {
	case !c.running:
		return client.CheckInactive
	case c.down:
		return client.CheckDown
	}
	return client.CheckUp
}

func (c *check) inGrace(now time.Time) bool {
	return slices.ContainsFunc(c.wards, func(w ward) bool {
		return w.rearms() && w.service.Alive && w.grace > 0 && now.Before(w.countsFrom(c.probe))
	})
}
