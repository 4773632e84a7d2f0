package servstate

import (
	"fmt"
	"slices"
	"time"

	"github.com/canonical/x-go/strutil/shlex"

	"github.com/pebble/pebble/client"
)

const (
	replanHint = "run: pebble replan"
	fixHint    = "fix it, then " + replanHint
)

// Reasons says, for each service that is not as planned, what is wrong and what
// happens next.
func (m *Manager) Reasons() (reasons []client.StatusReason) {
	now, standings := time.Now(), m.standings(nil)
	var heldBack []string
	for _, s := range standings {
		if s.rests(held) && s.wanted() {
			heldBack = append(heldBack, s.name)
		}
	}
	needed := m.plan.Load().Required(heldBack)
	for _, s := range standings {
		_, s.blocking = slices.BinarySearch(needed, s.name)
		if s.rests(held) {
			holder := m.snapshotOf(s.heldBy)
			s.unblocked = s.heldBy == "" || holder.phase == running || holder.rests(jobDone)
		}
		reasons = append(reasons, s.reasons(now)...)
	}
	return reasons
}

// wanted reports whether a replan would start the service for its own sake.
func (s standing) wanted() bool { return s.config != nil && (s.config.Enabled || s.owed) }

// reasons has one for the service's life and one for its config, so that
// neither hides the other.
func (s standing) reasons(now time.Time) (reasons []client.StatusReason) {
	add := func(status client.State, message, hint string) {
		reason := client.StatusReason{Kind: client.ReasonService, Name: s.name, Status: status, Message: message, Hint: hint}
		reasons = append(reasons, reason)
	}
	if status, message, hint := s.life(now); status != client.StateOK {
		add(status, message, hint)
	}
	switch changed := s.changed(); {
	case s.config == nil && s.phase == stopping:
		add(client.StateStale, "has left the plan, and is stopping", "")
	case s.config == nil && s.retrying():
		add(client.StateStale, "has left the plan, and will not be restarted", replanHint)
	case s.config == nil:
		add(client.StateStale, "has left the plan, but has not been stopped", replanHint)
	case s.unreadable != nil && s.alive():
		add(client.StateDegraded, fmt.Sprintf("keeps running, but its next start would fail: %v", s.unreadable), fixHint)
	case s.preflightError() != nil && !s.alive():
		add(client.StateDegraded, "keeps its old config, as its "+s.preflightError().Error(), fixHint)
	case s.preflightError() != nil:
		add(client.StateStale, fmt.Sprintf("runs an old config (%s)", changed), "")
		add(client.StateDegraded, "keeps its old process, as its "+s.preflightError().Error(), fixHint)
	case len(changed) > 0:
		add(client.StateStale, fmt.Sprintf("runs an old config (%s)", changed), replanHint)
	}
	return reasons
}

func (s standing) life(now time.Time) (status client.State, message, hint string) {
	retry := "fix it, then run: pebble start " + shlex.Quote(s.name)
	if s.wanted() || s.blocking {
		retry = fixHint
	}
	switch {
	case s.phase == failed && s.lastExit.Code != 0:
		message = s.lastExit.String() + ", and will not be restarted" + unlessCheckFails(s.config)
		return client.StateFailed, message + s.lastExit.output.below(), retry
	case s.rests(unspawnable):
		return client.StateFailed, "cannot start: " + s.detail, retry
	case s.retrying() && s.troubled && s.config != nil:
		return client.StateDegraded, s.trouble(now), ""
	case s.phase == starting && s.overdue:
		return client.StateStarting, fmt.Sprintf("is not ready after %s, which is past its timeout%s; it is left running, %s",
			brief(now.Sub(s.startedAt)), s.tally(), s.awaited()), "see: pebble logs " + shlex.Quote(s.name)
	case s.phase == starting:
		return client.StateStarting, fmt.Sprintf("started %s ago%s; %s", brief(now.Sub(s.startedAt)), s.tally(), s.awaited()), ""
	case s.rests(queued):
		return client.StateStarting, s.detail, ""
	case s.launching():
		return client.StateStarting, "is about to start: " + s.nextCause.text, ""
	case !s.wanted() || s.phase != stopped && s.phase != stopping || s.retrying():
	case s.phase == stopping:
		return client.StateStopped, "is stopping: " + s.stopCause.text, ""
	case s.repose == held && s.unblocked && s.heldBy != "":
		return client.StateStopped, "was not started, as " + s.detail + " at the time", replanHint
	case s.repose == held && s.unblocked:
		return client.StateStopped, "was not started, as " + s.detail, replanHint
	case s.repose == held:
		return client.StateStopped, "was not started, as " + s.detail, retry
	case s.repose == stoppedOnRequest:
		return client.StateStopped, "was stopped on request", replanHint
	case s.repose == neverAsked:
		return client.StateStopped, "is enabled, but has not been started", replanHint
	case s.repose == jobDone && !s.config.Job:
		return client.StateStopped, "is no longer a job, and has not been started", replanHint
	case s.repose == jobDone && s.want != nil && !s.doneFor(s.want):
		return client.StateStale, fmt.Sprintf("was done with an old config (%s)", s.want.ChangedFrom(s.active)), replanHint
	}
	return client.StateOK, "", ""
}

// trouble describes a backoff that follows a failure.
func (s *service) trouble(now time.Time) string {
	what, output := s.nextCause.text, ""
	if s.detail != "" {
		what = "cannot start: " + s.detail
	} else if s.nextCause.kind == ByExit {
		output = s.lastExit.output.below()
	}
	next := "it starts again once it has stopped"
	if s.phase == backoff {
		next = fmt.Sprintf("next start in %s", brief(max(s.retryAt.Sub(now), 0)))
	}
	return what + s.tally() + "; " + next + output
}

func (s *service) tally() string {
	switch s.gen {
	case 0, 1:
		return ""
	case 2:
		return "; restarted once"
	}
	return fmt.Sprintf("; restarted %d times", s.gen-1)
}

// below returns the last few lines, to go beneath a message.
func (t tail) below() string {
	if text := t.last(5); text != "" {
		return "; its last output:\n" + text
	}
	return ""
}
