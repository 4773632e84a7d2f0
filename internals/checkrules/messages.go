package checkrules

// This file words the state of a check for people: the Next and Outlook fields of the API, and the check's
// reason in the daemon's status. A "bound" service is one that names the check in "on-check-failure" or
// "ready". A check counts its consecutive failures, which take it down, and the failures against each bound
// service's process, which lead to a restart.

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

// nextAction returns, of the services that name the check, the service that more failures would act on
// first, and how many more failures that takes. The service is nil if more failures would do nothing.
func (c *Check) nextAction() (soonest *boundService, fewest int) {
	for i := range c.bound {
		b := &c.bound[i]
		left := c.config.Threshold - c.consecutive
		if b.restartsEachProcess() {
			left = c.config.Threshold - b.failures
		}
		// An action other than "restart" is taken only once, as the check goes down.
		isStillToCome := b.restartsEachProcess() || left > 0
		if !b.hasAction() || !isStillToCome || b.whyNoRestart() != "" {
			continue
		}
		if soonest == nil || left < fewest {
			soonest, fewest = b, left
		}
	}
	return soonest, fewest
}

// beingRestarted returns a service that the check has asked to restart and that has not started yet, or
// nil.
func (c *Check) beingRestarted() *boundService { return c.firstBound(boundService.awaitsRestart) }

// graceLeft returns how much of a service's grace time remains, rounded up to whole seconds. The
// grace time is a wait after repeated restarts, in which failures do not count against the new
// process.
func (c *Check) graceLeft(b *boundService, now time.Time) time.Duration {
	left := b.countsFrom(c.config).Sub(now)
	if b.grace > 0 && left > 0 {
		return left.Truncate(time.Second) + time.Second
	}
	return 0
}

// upcomingAction is what a failing check will do next. Its zero value means that the check will do nothing.
type upcomingAction struct {
	// verb is the action with its object, such as "restart web" or "shut down".
	verb string
	// grace is the time that must pass before failures count.
	grace time.Duration
	// failures is how many more it takes. It is 0 if the action is being taken now.
	failures int
}

// String is the short form that fits a column, such as "restart web after 2 more".
func (a upcomingAction) String() string { return a.after(fmt.Sprintf("%d more", a.failures)) }

// sentenceForm is the form for a sentence, such as "restart web after 2 more failures".
func (a upcomingAction) sentenceForm() string {
	return a.after(phrase.Count(a.failures, "more failure", "more failures"))
}

func (a upcomingAction) after(failures string) string {
	switch {
	case a.verb == "":
		return ""
	case a.failures == 0:
		return a.verb + " now"
	case a.grace > 0:
		return fmt.Sprintf("%s after %s of grace and %s", a.verb, a.grace, failures)
	}
	return a.verb + " after " + failures
}

// upcoming returns what the check will do next, if it is failing.
func (c *Check) upcoming(now time.Time) upcomingAction {
	if !c.running || c.lastError == nil || c.trial.isUnderWay() {
		return upcomingAction{}
	}
	b, left := c.nextAction()
	switch {
	case b == nil && c.beingRestarted() == nil:
		return upcomingAction{}
	case b == nil:
		return upcomingAction{verb: "restart " + c.beingRestarted().Service}
	case !b.Action.Restarts():
		return upcomingAction{verb: "shut down", failures: left}
	case b.restartAsked:
		return upcomingAction{verb: "restart " + b.Service}
	default:
		return upcomingAction{verb: "restart " + b.Service, grace: c.graceLeft(b, now), failures: max(left, 1)}
	}
}

// outlook says what a check's counts mean, such as "2 of 4 failures, then web restarts". It is "" while the
// check passes. For a running check that is down it begins "down for N probes", and the CLI relies on that
// to make a sentence of it.
func (c *Check) outlook(now time.Time) string {
	var down string
	if c.down {
		down = "down for " + phrase.Count(c.consecutive, "probe", "probes") + "; "
	}
	tally := func(failures int) string {
		return fmt.Sprintf("%d of %s", failures, phrase.Count(c.config.Threshold, "failure", "failures"))
	}
	whyNoAction := cmp.Or(c.whyNoAction(), "restarts nothing")
	b, left := c.nextAction()
	switch {
	case !c.running && c.dormant:
		return "it does not run, as it came with a config that its services do not run"
	case !c.running && c.switchedOff():
		return `it does not run, as "enabled-if" turns off each service that it is bound to`
	case !c.running:
		return ""
	case c.trial.isTakenBack():
		return "it has never passed, and counts for nothing until it does"
	case c.whyNotCounted(now) != "":
		return down + "failures do not count yet: " + c.whyNotCounted(now)
	case c.consecutive == 0 && len(c.failing()) > 0:
		return c.describeFailingCopies()
	case c.consecutive == 0 && !c.down:
		return ""
	case c.beingRestarted() != nil:
		return down + c.beingRestarted().Service + " is being restarted"
	case c.trial.isUnderWay() && c.trial.previous == nil:
		return tally(c.consecutive) + ", then it is rolled back"
	case c.trial.isUnderWay():
		return tally(c.consecutive) + ", then its previous definition comes back"
	case b == nil && c.down:
		return down + whyNoAction
	case b == nil:
		return tally(c.consecutive) + ", then it is down; " + whyNoAction
	case !b.Action.Restarts():
		return down + tally(c.config.Threshold-left) + ", then the daemon shuts down"
	case c.graceLeft(b, now) > 0:
		failures := phrase.Count(left, "failure", "failures")
		return fmt.Sprintf("%s%s of grace and %s, then %s restarts", down, c.graceLeft(b, now), failures, b.Service)
	default:
		return fmt.Sprintf("%s%s, then %s restarts", down, tally(c.config.Threshold-left), b.Service)
	}
}

// describeFailingCopies says which copies of the first service that has any are failing, while others pass.
func (c *Check) describeFailingCopies() string {
	failing := c.failing()
	var numbers []int
	for _, f := range failing {
		if f.Service == failing[0].Service {
			numbers = append(numbers, f.Replica)
		}
	}
	return fmt.Sprintf("it fails on %s of %s (%s), and passes on others",
		phrase.Copies(numbers), failing[0].Service, failing[0].Reason)
}

// whyNoAction says why more failures would do nothing to a service that has an action for this check. It
// returns "" if there is nothing to explain, as when no service has an action. It does not say whether a
// service that is not running will start again: the service's own status says that.
func (c *Check) whyNoAction() string {
	for i := range c.bound {
		b := &c.bound[i]
		switch {
		case !b.hasAction():
		case b.restartsEachProcess() && b.service.Restartable:
			return "no restart is coming, as " + b.whyNoRestart()
		case b.restartsEachProcess() || !c.down:
			return fmt.Sprintf("its failures count against %s only while that runs", b.Service)
		case b.Action == plan.RestartOnce:
			return fmt.Sprintf("it restarts %s only once in an outage", b.Service)
		}
	}
	return ""
}

// Reasons returns the check's part in the daemon's status. A check has a reason if it is down, is in its start
// period, has a trial, or was stopped although it is enabled. A running check has none if all of its services
// were stopped on request.
func (c *Check) Reasons(now time.Time) (reasons []client.StatusReason) {
	add := func(status client.State, message, hint string) {
		reasons = append(reasons, client.StatusReason{
			Kind: client.ReasonCheck, Name: c.config.Name, Service: c.listedUnder(),
			Status: status, Message: message, Hint: hint,
		})
	}
	switch status, message := c.reason(now); {
	case status == client.StateStopped:
		add(status, message, "run: pebble replan")
	case status != client.StateOK && c.down && c.suspicion != "":
		add(status, message+"; "+c.suspicion, "")
	case status != client.StateOK:
		add(status, message, "")
	}
	if c.trial.rejected != nil && c.running {
		const hint = "fix the check; if it is meant for a new config of its service, run: pebble replan"
		add(client.StateDegraded, c.rejectionMessage(), hint)
	}
	return reasons
}

// listedUnder returns the service that the status lists the check under: a bound service whose trial waits for the
// check, or else the first that should be running, or else the first. It returns "" for a check that has no bound
// service.
func (c *Check) listedUnder() string {
	if len(c.bound) == 0 {
		return ""
	}
	if b := c.firstBound(boundService.awaitsFirstPass); b != nil {
		return b.Service
	}
	return c.bound[max(0, slices.IndexFunc(c.bound, boundService.shouldRun))].Service
}

// lastFailure returns the error of the last probe in brackets, or "" if that probe did not fail.
func (c *Check) lastFailure() string {
	if c.lastError == nil {
		return ""
	}
	return " (" + phrase.Concise(c.lastError, c.listedUnder()) + ")"
}

// reason returns the check's part in the daemon's status, and a message unless that is "ok".
func (c *Check) reason(now time.Time) (client.State, string) {
	name := c.config.Name
	starting := c.whyNotCounted(now)
	allStopped := len(c.bound) > 0 && !c.anyBound(boundService.shouldRun)
	upAndCounting := !c.down && starting == ""
	switch {
	case !c.running && c.ShouldProbe():
		return client.StateStopped, fmt.Sprintf("check %s was stopped on request", name)
	case !c.running, allStopped, c.trial.isTakenBack():
		return client.StateOK, ""
	case upAndCounting && c.trial.isUnderWay():
		return client.StateStarting, fmt.Sprintf("check %s has a new definition, which has yet to pass%s",
			name, c.lastFailure())
	case upAndCounting && c.anyBound(boundService.awaitsFirstPass):
		return client.StateStarting, fmt.Sprintf("its new config is on trial, and has yet to pass check %s%s",
			name, c.lastFailure())
	case upAndCounting:
		return client.StateOK, ""
	case !c.down && c.anyBound(func(b boundService) bool { return b.service.AwaitingReady }):
		// The service's own reason already says that it is starting.
		return client.StateOK, ""
	case !c.down:
		return client.StateStarting, fmt.Sprintf("check %s does not count yet: %s", name, starting)
	case c.beingRestarted() != nil && len(c.boundNames(isAny)) == 1:
		// The service's own reason already gives the error, and says what comes next.
		return client.StateDegraded, fmt.Sprintf("check %s stays down until a probe passes", name)
	}
	message := fmt.Sprintf("check %s is down (%s)", name, phrase.Concise(c.lastError, c.listedUnder()))
	if c.restarts > 0 {
		message += "; it has caused " + phrase.Count(c.restarts, "restart", "restarts")
	}
	next := c.upcoming(now).sentenceForm()
	switch {
	case starting != "":
		message += "; failures do not count yet: " + starting
	case next != "":
		message += "; next: " + next
	default:
		message += "; " + cmp.Or(c.whyNoAction(), "it will take no action")
	}
	return client.StateDegraded, message
}

// remarkOnRestart returns what follows a failure in the log if there is a reason not to count it towards a restart.
func remarkOnRestart(why string) string {
	if why == "" {
		return ""
	}
	return " (not counted towards a restart: " + why + ")"
}
