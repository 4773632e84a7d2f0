package checkrules

// This file defines the state of a check, and the questions that can be asked of it. rules.go changes that
// state. A "bound" service is one that names the check in "on-check-failure" or "ready". The "start
// period" is the time after such a service starts in which the check's failures do not count. The first
// passing probe ends it early.

import (
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

const (
	// A grace time is a wait after a process starts, during which failures do not count against the
	// process. A service gets one once the check has restarted it more than restartsWithoutGrace times in a
	// row with no passing probe. The grace time never exceeds maxGrace.
	restartsWithoutGrace = 3
	maxGrace             = 10 * time.Minute
	// handOverTime is how long a process is given to act on its stop signal and stop accepting from a shared
	// socket, and reloadTime how long it is given to act on a reload. Until then a probe may meet the old config.
	handOverTime = 100 * time.Millisecond
	reloadTime   = 500 * time.Millisecond
	// MaxNamed is the most services that one message names. A message is stored once for each service that
	// it affects, so without a limit the stored text would grow with the square of their number.
	MaxNamed = 3
)

// Check is the whole state of one check. It is a plain value: the Next method returns a new value, and
// readers get a copy.
type Check struct {
	config *plan.CheckConfig
	// bound is in order of service, and then of copy.
	bound []boundService
	trial trial
	// dormant means that the check came with revisions that none of its services runs.
	dormant bool
	// followsService means that the check was passing when its config last changed, and that it changed only
	// because a service's port or context did.
	followsService bool
	// wasPassing means that this definition passed when it last had a process to probe. It outlasts a stop of the
	// check, or of its services.
	wasPassing bool

	running bool
	// run counts the check's starts. Each probe carries the run that it began in, so that a probe from
	// before the latest start can be ignored.
	run       uint64
	startedAt time.Time
	results

	// restarts counts the restarts of services that this check has caused.
	restarts int
	// totalPasses and totalFailures count since the check was last defined, for metrics.
	totalPasses, totalFailures int
}

// results is what the probes have found since the check last started.
type results struct {
	down, hasPassed bool
	// successes counts the passes since the check started or last recovered.
	successes int
	// consecutive counts the failures since the last pass.
	consecutive int
	// lastError is the error of the last probe, or nil if that probe passed.
	lastError   error
	lastChecked time.Time
	// suspicion names the watched files that had just changed when the check went down.
	suspicion string
}

// boundService is a service that names the check, with what the check remembers about that service.
type boundService struct {
	binding
	service Service

	processCounts
	// readyAt is when the service last stopped waiting to become ready. A probe that began earlier does not
	// count.
	readyAt time.Time
	// blindUntil is the time from which a probe is sure to reach what the service now runs.
	blindUntil time.Time
	// failedBetweenProcesses means that some of the present failures came while the service was being replaced.
	failedBetweenProcesses bool
	// restartsInARow counts this check's restarts of the service since the last pass.
	restartsInARow int
	// passedWithConfig means that a probe has passed since the service was last reloaded, or started on purpose.
	passedWithConfig bool
}

// processCounts is what a check remembers about a service's current process. Each new process resets it.
type processCounts struct {
	// failures counts the failed probes against the process. It never exceeds the threshold.
	failures int
	// restartAsked is true once the check has asked for the process to be restarted.
	restartAsked bool
	// passed is true once a probe has passed against the process, which ends its start period.
	passed bool
	// failedBeforeReload means that the process was failing already when it was reloaded with a revision on trial.
	failedBeforeReload bool
	// failure is the concise error with which a copy that is probed alone began to fail, or "".
	failure string
	// grace is the process's grace time, or 0 if it has none.
	grace time.Duration
}

// restartsEachProcess reports whether the action is "restart", which applies again to each new process. The
// other actions are taken once in an outage.
func (b boundService) restartsEachProcess() bool { return b.Action == plan.Restart }

// awaitsRestart reports whether the check has asked for a restart that is still to come.
func (b boundService) awaitsRestart() bool { return b.restartAsked && b.shouldRun() }

// shouldRun reports whether the service should be running, as far as a check knows.
func (b boundService) shouldRun() bool { return !b.service.StoppedOnRequest }

// hasAction reports whether the check's failure has any effect on the service.
func (b boundService) hasAction() bool { return hasEffect(b.Action) }

func hasEffect(action plan.Action) bool { return action != "" && action != plan.Ignore }

// whyNoRestart returns why the check cannot restart the service now, or "".
func (b boundService) whyNoRestart() string {
	switch {
	case !b.service.Restartable:
		return fmt.Sprintf("service %q is not running", b.Service)
	case b.spared:
		return fmt.Sprintf("service %q runs an old config, which this definition is not for", b.Service)
	}
	return ""
}

// whyStarting returns why a failure at the given time may only mean that the service is starting, or "".
func (b boundService) whyStarting(p *plan.CheckConfig, at time.Time) string {
	inStartPeriod := p.StartPeriod > 0 && at.Before(b.service.StartedAt.Add(p.StartPeriod))
	switch {
	case b.service.AwaitingReady, at.Before(b.readyAt):
		return fmt.Sprintf("service %q is not ready yet", b.Service)
	case b.service.Alive && !b.passed && inStartPeriod:
		return fmt.Sprintf("service %q is in its start period of %s", b.Service, p.StartPeriod)
	}
	return ""
}

// isAmbiguous reports whether a probe that began at the given time may have met either of two revisions.
func (b boundService) isAmbiguous(began time.Time) bool {
	mayMeetOlderCopy := b.spared && b.service.IsRolling && b.own != nil
	return b.service.SharesSocket || mayMeetOlderCopy || began.Before(b.blindUntil)
}

// awaitsFirstPass reports whether a trial or a roll waits for this check, which could still find fault with the
// process.
func (b boundService) awaitsFirstPass() bool {
	judgesTrial := b.service.OnTrial && b.Action.Restarts()
	judgesCopies := b.Action.Restarts() || b.DecidesReadiness
	judgesReload := b.service.HoldsUpRoll && judgesCopies
	isAwaited := judgesTrial || judgesReload
	return isAwaited && b.service.Ready && !b.spared && !b.passed
}

// countsFrom returns the earliest time at which a probe may begin and still count against the service's
// process.
func (b boundService) countsFrom(p *plan.CheckConfig) time.Time {
	return b.service.StartedAt.Add(max(p.Period, b.grace))
}

// graceAfter returns the grace time of a process that follows the given number of restarts. The first grace
// time is threshold × period, and each later one is twice as long, up to maxGrace.
func graceAfter(restartsInARow int, p *plan.CheckConfig) time.Duration {
	if restartsInARow <= restartsWithoutGrace {
		return 0
	}
	doublings := min(restartsInARow-restartsWithoutGrace-1, 60)
	grace := float64(p.Threshold) * float64(p.Period) * float64(int64(1)<<doublings)
	return time.Duration(min(grace, float64(maxGrace)))
}

// switchedOff reports whether the check could only fail, and so does not run. Either it is dormant, or
// "enabled-if" has turned off every bound service and no request has started any of them regardless.
func (c *Check) switchedOff() bool {
	mayRun := func(b boundService) bool { return !b.SwitchedOff || b.service.GoalIsUp }
	allTurnedOff := len(c.bound) > 0 && !c.anyBound(mayRun)
	return c.dormant || allTurnedOff
}

// ShouldProbe reports whether the plan wants the check to run. A request may still have stopped it.
func (c *Check) ShouldProbe() bool { return c.config.Enabled && !c.switchedOff() }

// pending lists the processes whose trials wait for this check. A check that was stopped on request still counts,
// because the next replan starts it again.
func (c *Check) pending() (list []Pending) {
	for _, b := range c.bound {
		if !b.awaitsFirstPass() {
			continue
		}
		if (c.running || c.ShouldProbe()) && !c.trial.isTakenBack() {
			list = append(list, Pending{b.copy(), b.service.Generation, b.service.RevisionReloads, c.config.Name})
		}
	}
	return list
}

// anyBound reports whether some bound service matches.
//
// It has so many callers that inlining it would grow the binary by kilobytes.
//
//go:noinline
func (c *Check) anyBound(matches func(boundService) bool) bool {
	return slices.ContainsFunc(c.bound, matches)
}

// firstBound returns the first bound service that matches, or nil.
func (c *Check) firstBound(matches func(boundService) bool) *boundService {
	i := slices.IndexFunc(c.bound, matches)
	if i >= 0 {
		return &c.bound[i]
	}
	return nil
}

// whyNotCounted returns why a failed probe that began at the given time counts for nothing, or "" if it
// counts.
func (c *Check) whyNotCounted(at time.Time) string {
	for i := range c.bound {
		if why := c.bound[i].whyStarting(c.config, at); why != "" && !c.isServed(c.bound[i].Service, at) {
			return why
		}
	}
	if c.inOwnStartPeriod(at) {
		return fmt.Sprintf("the check is in its start period of %s", c.config.StartPeriod)
	}
	return ""
}

// inOwnStartPeriod reports whether the start period that runs from the start of the check itself applies. It
// does so until a bound service has started.
func (c *Check) inOwnStartPeriod(at time.Time) bool {
	anyStarted := c.anyBound(func(b boundService) bool { return b.service.Generation > 0 })
	return !anyStarted && !c.hasPassed && at.Before(c.startedAt.Add(c.config.StartPeriod))
}

// boundCopy returns what the check has of a copy, or nil if that is not bound.
func (c *Check) boundCopy(id Copy) *boundService {
	i := sort.Search(len(c.bound), func(i int) bool { return c.bound[i].copy().compare(id) >= 0 })
	if i < len(c.bound) && c.bound[i].copy() == id {
		return &c.bound[i]
	}
	return nil
}

// boundNames returns the names of the services of which some copy matches.
func (c *Check) boundNames(matches func(boundService) bool) (names []string) {
	for _, b := range c.bound {
		if matches(b) {
			names = append(names, b.Service)
		}
	}
	return slices.Compact(names)
}

// reportedFailures returns the count that the API shows as "failures", which is the count towards the next
// action. It is the highest count among the services that the check can restart or is restarting. If there
// are none, it is the highest among all services whose action is "restart". If there are none of those
// either, it is the check's consecutive failures.
func (c *Check) reportedFailures() int {
	awaited, highest := -1, -1
	for i := range c.bound {
		b := &c.bound[i]
		if !b.restartsEachProcess() {
			continue
		}
		highest = max(highest, b.failures)
		if b.whyNoRestart() == "" || b.awaitsRestart() {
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

// Status returns the check's status in the API.
func (c *Check) Status() client.CheckStatus {
	switch {
	case !c.running, c.trial.isTakenBack():
		return client.CheckInactive
	case c.down:
		return client.CheckDown
	}
	return client.CheckUp
}

// inGrace reports whether the running process of any bound service is in its grace time.
func (c *Check) inGrace(now time.Time) bool {
	return c.anyBound(func(b boundService) bool {
		return b.restartsEachProcess() && b.service.Alive && b.grace > 0 && now.Before(b.countsFrom(c.config))
	})
}
