package checkstate

import (
	"fmt"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/supervise"
)

const (
	// restartsWithoutGrace is how many restarts in a row, with no pass, come with no grace.
	restartsWithoutGrace = 3
	maxGrace             = 10 * time.Minute
	// maxNamed is how many services one message names, as it is stored once for each of them.
	maxNamed = 3
)

// check is all that is known about one check. It is a plain value: next returns
// a new one, and readers get a copy.
type check struct {
	config *plan.CheckConfig
	bound  []boundService

	running   bool
	run       uint64 // counts its starts, so that a probe from before the last one is ignored
	startedAt time.Time
	results

	restarts int
	// For metrics: since the check was defined.
	totalPasses, totalFailures int
}

// results are those of the probes since a check last started.
type results struct {
	down, hasPassed        bool
	successes, consecutive int
	lastError              error
	lastChecked            time.Time
}

// boundService is a service that names the check.
type boundService struct {
	plan.Binding
	service supervise.View

	processCounts
	readyAt        time.Time
	restartsInARow int // restarts by this check since the last pass
}

// processCounts are what a check holds against a service's current process.
type processCounts struct {
	failures     int // never above the threshold
	restartAsked bool
	passed       bool
	grace        time.Duration
}

// restartsEachProcess reports whether the action is "restart", which each new process is liable to.
func (b boundService) restartsEachProcess() bool { return b.Action == plan.Restart }

// awaitsRestart reports whether the check has asked for a restart that is still to come.
func (b boundService) awaitsRestart() bool { return b.restartAsked && b.shouldRun() }

// shouldRun reports whether the service should be running, as far as a check knows.
func (b boundService) shouldRun() bool { return !b.service.StoppedOnRequest }

// hasAction reports whether the check's failure has any effect on the service.
func (b boundService) hasAction() bool { return b.Action != "" && b.Action != plan.Ignore }

// whyNoRestart returns why the check cannot restart the service now, or "".
func (b boundService) whyNoRestart(p *plan.CheckConfig) string {
	s := &b.service
	probesFailedConfig := s.RejectedConfig != nil && s.RejectedConfig.Endpoint(p.Name) == p.Endpoint
	switch {
	case !s.Restartable:
		return fmt.Sprintf("service %q is not running", b.Service)
	case s.Alive && probesFailedConfig && s.Config.Endpoint(p.Name) != p.Endpoint:
		// It would come back on its old port.
		return fmt.Sprintf("service %q cannot move to %s while its new config fails", b.Service, p.Endpoint)
	}
	return ""
}

// countsFrom is when a probe must have begun to count against the process.
func (b boundService) countsFrom(p *plan.CheckConfig) time.Time {
	return b.service.StartedAt.Add(max(p.Period, b.grace))
}

// graceAfter doubles from threshold × period, after restartsWithoutGrace.
func graceAfter(restartsInARow int, p *plan.CheckConfig) time.Duration {
	if restartsInARow <= restartsWithoutGrace {
		return 0
	}
	doublings := min(restartsInARow-restartsWithoutGrace-1, 60)
	return time.Duration(min(float64(p.Threshold)*float64(p.Period)*float64(int64(1)<<doublings), float64(maxGrace)))
}

// switchedOff reports whether "enabled-if" has turned off every service that the check is
// bound to, and no request has started one all the same. Such a check could only fail.
func (c *check) switchedOff() bool {
	mayRun := func(b boundService) bool { return !b.SwitchedOff || b.service.Wanted }
	return len(c.bound) > 0 && !slices.ContainsFunc(c.bound, mayRun)
}

// shouldProbe reports whether the check runs unless someone stops it.
func (c *check) shouldProbe() bool { return c.config.Enabled && !c.switchedOff() }

// firstBound returns the first bound service that matches, or nil.
func (c *check) firstBound(matches func(boundService) bool) *boundService {
	if i := slices.IndexFunc(c.bound, matches); i >= 0 {
		return &c.bound[i]
	}
	return nil
}

// whyNotCounted returns why failures at a time count for nothing, or "".
func (c *check) whyNotCounted(at time.Time) string {
	period, anyStarted := c.config.StartPeriod, false
	for i := range c.bound {
		b := &c.bound[i]
		anyStarted = anyStarted || b.service.Generation > 0
		inStartPeriod := period > 0 && at.Before(b.service.StartedAt.Add(period))
		switch {
		case b.service.AwaitingReady, at.Before(b.readyAt):
			return fmt.Sprintf("service %q is not ready yet", b.Service)
		case b.service.Alive && !b.passed && inStartPeriod:
			return fmt.Sprintf("service %q is in its start period of %s", b.Service, period)
		}
	}
	if !anyStarted && !c.hasPassed && at.Before(c.startedAt.Add(period)) {
		return fmt.Sprintf("the check is in its start period of %s", period)
	}
	return ""
}

// reportedFailures is the count towards the next action. That is the highest among the
// services that it can restart or is restarting; else among all with the action
// "restart"; else its consecutive failures.
func (c *check) reportedFailures() int {
	awaited, highest := -1, -1
	for i := range c.bound {
		b := &c.bound[i]
		if !b.restartsEachProcess() {
			continue
		}
		highest = max(highest, b.failures)
		if b.whyNoRestart(c.config) == "" || b.awaitsRestart() {
			awaited = max(awaited, b.failures)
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
	return slices.ContainsFunc(c.bound, func(b boundService) bool {
		return b.restartsEachProcess() && b.service.Alive && b.grace > 0 && now.Before(b.countsFrom(c.config))
	})
}
