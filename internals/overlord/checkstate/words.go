package checkstate

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// nextAction returns the service that more failures would act on first, and how many that takes.
func (c *check) nextAction() (soonest *ward, fewest int) {
	for i := range c.wards {
		w := &c.wards[i]
		left := c.probe.Threshold - c.consecutive
		if w.rearms() {
			left = c.probe.Threshold - w.failures
		}
		acts := w.Action != "" && w.Action != plan.Ignore && (w.rearms() || left > 0)
		if acts && w.beyondReach(c.probe) == "" && (soonest == nil || left < fewest) {
			soonest, fewest = w, left
		}
	}
	return soonest, fewest
}

// underWay returns a service whose restart the check has asked for, and that has not started yet.
func (c *check) underWay() *ward {
	if i := slices.IndexFunc(c.wards, func(w ward) bool { return w.tripped && !w.service.StoppedOnRequest }); i >= 0 {
		return &c.wards[i]
	}
	return nil
}

// graceLeft is in whole seconds, rounded up.
func (c *check) graceLeft(w *ward, now time.Time) time.Duration {
	if left := w.countsFrom(c.probe).Sub(now); w.grace > 0 && left > 0 {
		return left.Truncate(time.Second) + time.Second
	}
	return 0
}

// upcoming says what a failing check will do next, such as "restart web after 2 more".
func (c *check) upcoming(now time.Time) string {
	switch w, left := c.nextAction(); {
	case !c.running || c.lastError == "", w == nil && c.underWay() == nil:
		return ""
	case w == nil:
		return fmt.Sprintf("restart %s now", c.underWay().Service)
	case !w.Action.Restarts():
		return fmt.Sprintf("shut down after %d more", left)
	case w.tripped:
		return fmt.Sprintf("restart %s now", w.Service)
	case c.graceLeft(w, now) > 0:
		return fmt.Sprintf("restart %s after %s of grace and %d more", w.Service, c.graceLeft(w, now), left)
	default:
		return fmt.Sprintf("restart %s after %d more", w.Service, max(left, 1))
	}
}

// outlook says what a check's counts mean, or "" if it passes.
func (c *check) outlook(now time.Time) string {
	var down string
	if c.down {
		down = "down for " + counted(c.consecutive, "probe") + "; "
	}
	tally := func(failures int) string {
		return fmt.Sprintf("%d of %s", failures, counted(c.probe.Threshold, "failure"))
	}
	switch w, left := c.nextAction(); {
	case !c.running:
		return ""
	case c.startPeriod(now) != "":
		return down + "failures do not count yet: " + c.startPeriod(now)
	case c.consecutive == 0 && !c.down:
		return ""
	case c.underWay() != nil:
		return down + c.underWay().Service + " is being restarted"
	case w == nil && c.down:
		return down + c.whyIdle()
	case w == nil:
		return tally(c.consecutive) + ", then it is down; " + c.whyIdle()
	case !w.Action.Restarts():
		return down + tally(c.probe.Threshold-left) + ", then the daemon shuts down"
	case c.graceLeft(w, now) > 0:
		return fmt.Sprintf("%s%s of grace and %s, then %s restarts", down, c.graceLeft(w, now), counted(left, "failure"), w.Service)
	default:
		return fmt.Sprintf("%s%s, then %s restarts", down, tally(c.probe.Threshold-left), w.Service)
	}
}

// whyIdle says why more failures would do nothing. Whether a service that is not
// running will start again is for the service to say.
func (c *check) whyIdle() string {
	for i := range c.wards {
		switch w := &c.wards[i]; {
		case w.Action == "" || w.Action == plan.Ignore:
		case w.rearms() && w.service.Restartable:
			return "no restart is coming, as " + w.beyondReach(c.probe)
		case w.rearms() || !c.down:
			return fmt.Sprintf("its failures count against %s only while that runs", w.Service)
		case w.Action == plan.RestartOnce:
			return fmt.Sprintf("it restarts %s only once in an outage", w.Service)
		}
	}
	return "restarts nothing"
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Reasons lists the checks that are down, starting, or stopped though enabled. One
// that runs, and whose services were all stopped on request, is left out.
func (m *Manager) Reasons() (reasons []client.StatusReason) {
	now := time.Now()
	for _, s := range m.snapshots(nil) {
		if status, message := s.reason(now); status != client.StateOK {
			reason := client.StatusReason{Kind: client.ReasonCheck, Name: s.probe.Name, Status: status, Message: message}
			if len(s.wards) > 0 {
				reason.Service = s.wards[max(0, slices.IndexFunc(s.wards, expected))].Service
			}
			if status == client.StateStopped {
				reason.Hint = "run: pebble replan"
			}
			reasons = append(reasons, reason)
		}
	}
	return reasons
}

func (c *check) reason(now time.Time) (client.State, string) {
	name, starting := c.probe.Name, c.startPeriod(now)
	switch {
	case !c.running && c.probe.Enabled:
		return client.StateStopped, fmt.Sprintf("check %s was stopped on request", name)
	case !c.running, len(c.wards) > 0 && !slices.ContainsFunc(c.wards, expected), !c.down && starting == "":
		return client.StateOK, ""
	case !c.down && slices.ContainsFunc(c.wards, func(w ward) bool { return w.service.AwaitingReady }):
		return client.StateOK, "" // the service says that it is starting
	case !c.down:
		return client.StateStarting, fmt.Sprintf("check %s does not count yet: %s", name, starting)
	case c.underWay() != nil && len(c.wards) == 1: // the service's own reason has the error, and what is next
		return client.StateDegraded, fmt.Sprintf("check %s stays down until a probe passes", name)
	}
	message := fmt.Sprintf("check %s is down (%s)", name, c.lastError)
	if c.restarts > 0 {
		message += "; it has caused " + counted(c.restarts, "restart")
	}
	switch next := c.upcoming(now); {
	case starting != "":
		message += "; failures do not count yet: " + starting
	case strings.HasSuffix(next, " 1 more"):
		message += "; next: " + next + " failure"
	case strings.HasSuffix(next, " more"):
		message += "; next: " + next + " failures"
	case next != "":
		message += "; next: " + next
	default:
		message += "; " + strings.Replace(c.whyIdle(), "restarts nothing", "it will take no action", 1)
	}
	return client.StateDegraded, message
}

// expected reports whether a service should be running, as far as a check knows.
func expected(w ward) bool { return !w.service.StoppedOnRequest }
