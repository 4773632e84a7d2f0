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

// nearest returns the re-arming service that is closest to a restart, or nil.
func (c *check) nearest() *ward {
	var nearest *ward
	for i := range c.wards {
		if w := &c.wards[i]; w.rearms() && (nearest == nil || w.failures > nearest.failures) {
			nearest = w
		}
	}
	return nearest
}

// failures counts towards the next action.
func (c *check) failures() int {
	if w := c.nearest(); w != nil {
		return w.failures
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
