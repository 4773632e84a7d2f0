package supervise

import (
	"slices"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

const (
	// autoReplanDelay lets layers that arrive together, or a replan that follows a layer, make a single restart.
	autoReplanDelay = 250 * time.Millisecond
	// A file that changes within quietTime of a spawn or a reload was probably
	// written by the service. After freeReplans for such changes in a row, each
	// further one waits, doubling from quietTime up to maxLoopDelay.
	quietTime    = 2 * time.Second
	freeReplans  = 3
	maxLoopDelay = time.Minute
)

// autoReplan is the state of a service that has "auto-replan".
type autoReplan struct {
	// dueAt is when to see whether the service is stale, or the zero time.
	dueAt time.Time
	// loadedAt is the service's last spawn or reload, and changedAt is the first change to its files since then.
	loadedAt, changedAt time.Time
	// streak counts the auto-replans in a row that each followed a change made soon after a load.
	streak int
	// delayed means that dueAt is the end of a wait in such a loop, and must not be brought forward.
	delayed bool
	// loop has the inputs that keep changing, once the service has had to wait.
	loop plan.Changes
}

func (a *autoReplan) noteLoad(now time.Time) {
	a.loadedAt = now
	a.changedAt = time.Time{}
	a.delayed = false
}

// noteChange records a change to the service's files.
func (a *autoReplan) noteChange(now time.Time) {
	if a.changedAt.IsZero() {
		a.changedAt = now
	}
}

// quietAt returns when a streak ends because no further change has come, or the zero time. The streak is not reset
// during a trial that has not become ready, as the rollback may write the file again.
func (s *service) quietAt() time.Time {
	a, p := &s.auto, s.newest()
	isReady := p != nil && p.phase == ready
	trialIsStarting := s.config.Update.Rollback && s.meantToRun() && !isReady
	if a.streak == 0 || !a.changedAt.IsZero() || trialIsStarting {
		return time.Time{}
	}
	return a.loadedAt.Add(quietTime)
}

// scheduleAutoReplan has a service replanned soon, if it asks for that and turns out to be stale.
func (c *Core) scheduleAutoReplan(s *service) {
	if !s.config.AutoReplan || s.auto.delayed {
		return
	}
	if !c.nextAutoReplan.After(c.now) {
		c.nextAutoReplan = c.now.Add(autoReplanDelay)
	}
	s.auto.dueAt = c.nextAutoReplan
}

// queueAutoReplan puts a stale service down for an auto-replan.
func (c *Core) queueAutoReplan(s *service) {
	a := &s.auto
	if c.due(s.quietAt()) {
		a.streak = 0
		a.loop = nil
	}
	if !c.due(a.dueAt) {
		return
	}
	waited := a.delayed
	a.dueAt = time.Time{}
	a.delayed = false
	soonAfterLoad := !a.changedAt.IsZero() && a.changedAt.Sub(a.loadedAt) < quietTime
	switch {
	case c.closing, s.removed, !s.goal.up, !s.config.AutoReplan, s.update != nil:
		// Nothing is to be done now. An update that is under way schedules another auto-replan when it ends.
	case s.unreadable != nil:
		c.sayCannotReplan(s)
	case !s.wantsNewRevision():
		*a = autoReplan{loadedAt: a.loadedAt, streak: a.streak, loop: a.loop}
		if c.due(s.quietAt()) {
			*a = autoReplan{loadedAt: a.loadedAt}
		}
	case !soonAfterLoad:
		// The change came long after the last load, so the service did not cause it.
		*a = autoReplan{loadedAt: a.loadedAt}
		c.stale = append(c.stale, s.name)
	case a.streak >= freeReplans && !waited:
		a.delayed = true
		a.dueAt = c.now.Add(min(quietTime<<min(a.streak-freeReplans, 10), maxLoopDelay))
		a.loop = s.changesTo(s.wanted)
		c.sayReplanLoop(s)
	default:
		a.streak++
		c.stale = append(c.stale, s.name)
	}
}

// mayBeAutoReplanned reports whether an auto-replan may start the service. It never overrules a stop.
func (s *service) mayBeAutoReplanned() bool { return s.goal.up || s.goal.request == 0 }

// wantsNewRevision reports whether a replan has something to do for the service that has not failed before.
func (s *service) wantsNewRevision() bool {
	switch p := s.newest(); {
	case s.replica == 0 && len(s.scaleChanges()) > 0:
		return true
	case s.rejected.bars(s.wanted) && s.rejected.kind == wasRolledBack:
		// A replan would refuse the wanted revision, but it would still undo edits to the files that run.
		return s.verbForEdits() != leave
	case s.jobBarring(s.wanted, (*service).mayBeAutoReplanned) != nil:
		// The wanted revision needs a job that a request has stopped.
		return false
	case s.turns > 0:
		// The wanted revision gets its turn after the backoff, which a replan would cut short.
		return false
	case s.wanted == nil, s.rejected.isOf(s.wanted), s.config.Schedule != nil:
		return false
	case p != nil:
		return len(p.changesTo(s.wanted)) > 0
	case s.outcome.kind == jobDone:
		return s.config.Enabled && s.outcome.revision.Hash != s.wanted.Hash
	case s.retry.pending(), s.outcome.isFailure():
		return s.retry.revision == nil || s.retry.revision.Hash != s.wanted.Hash
	}
	return false
}

// autoReplan replans the stale services. It touches other services only if they must follow.
func (c *Core) autoReplan() {
	r := c.newRequest(true)
	r.scope = slices.Compact(slices.Sorted(slices.Values(c.stale)))
	c.stale = nil
	r.isRetry = !slices.ContainsFunc(r.scope, func(name string) bool {
		return !slices.ContainsFunc(c.services[name].copies, func(s *service) bool { return s.updateRetry.err != nil })
	})
	c.beginReplan(r)
}
