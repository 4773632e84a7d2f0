package supervise

import (
	"slices"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// A worker may leak memory, or hang. This file renews a process that is worn out, by "memory-limit" or by
// "max-lifetime", and restarts one whose "watchdog" has run out. A renewal is an update that keeps the revision, so it
// follows "update.order", drains, and takes its turn among the copies.

const (
	// samplesOverLimit keeps a short peak of memory from ending a process.
	samplesOverLimit = 2
	// A service is degraded while leakCount of its processes have passed their memory-limit within leakWindow.
	leakCount  = 3
	leakWindow = 10 * time.Minute
	// minRenewalPause keeps a renewal that fails at once from spinning the daemon, whatever its backoff says.
	minRenewalPause = time.Second
	// leakPatience is how long a process that is over its memory-limit waits quietly for another copy.
	leakPatience = 10 * time.Second
)

// renewal is why, and from when, a process is to be replaced by one of the same revision.
type renewal struct {
	// cause is of the kind noCause unless the process is worn out.
	cause cause
	// since is when the process was found to be worn out.
	since time.Time
	// notBefore is the end of the backoff after a try that has failed, and delay is that backoff.
	notBefore time.Time
	delay     time.Duration
	// err is why that try failed.
	err error
}

// keepMemoryWatch has the memory of a service's live processes sampled for as long as it has a limit.
func (c *Core) keepMemoryWatch(s *service) {
	for _, p := range s.processes {
		var limit int64
		if p.live() && p.phase != spawning {
			limit = s.config.MemoryLimit
		}
		if limit != p.watchedLimit {
			p.watchedLimit = limit
			p.samplesOver = 0
			c.emit(WatchMemory{p.id, limit})
		}
	}
}

func (in MemorySeen) apply(c *Core) {
	p := c.processes[in.Process]
	if p == nil || p.watchedLimit == 0 {
		return
	}
	if in.Bytes <= p.watchedLimit {
		p.samplesOver = 0
		return
	}
	p.samplesOver++
	s := p.service
	if p.samplesOver < samplesOverLimit || !s.goal.up || s.removed || c.closing {
		return
	}
	c.touch(s)
	why := cause{kind: overMemory, detail: describeMemory(in.Bytes, p.watchedLimit)}
	// A failure during the outage of a requirement would be excused, and the next process would have to wait. So the
	// process is then replaced like one that is not on trial.
	failsTrial := c.canRollBack(p) && !s.lacksRequirement()
	if p.renewal.cause.kind != overMemory && !failsTrial {
		s.noteLeak(p.revision, c.now)
	}
	switch {
	case p == s.replacement():
		c.failNewProcess(p, failure{cause: why})
	case failsTrial, p.phase == starting:
		c.answerFailure(p, why)
	case s.stage == stageHeld && !s.lacksRequirement():
		c.restartWhileHeld(p, why)
	default:
		c.wearOut(p, why)
	}
}

// restartWhileHeld takes the place of a renewal for a service whose update is held. That update may wait for ever, and
// there can be no second one. The start brings back the old revision.
func (c *Core) restartWhileHeld(p *proc, why cause) {
	c.terminate(p, why)
	p.service.next = nextStart{cause: why, replaces: true}
}

// lacksRequirement reports whether a server that the service requires is down, without which a new process may fail.
func (s *service) lacksRequirement() bool {
	return slices.ContainsFunc(s.predecessors, func(e edge) bool { return e.required && e.to.isUnavailable() })
}

// noteLeak records that a process has passed its memory-limit. Each revision has a count of its own.
func (sh *shared) noteLeak(revision *plan.Revision, now time.Time) {
	if revision.Hash != sh.leakingHash {
		sh.leakingHash = revision.Hash
		sh.overMemoryAt = nil
	}
	sh.overMemoryAt = append(sh.overMemoryAt[max(0, len(sh.overMemoryAt)+1-leakCount):], now)
}

// isLeaking reports whether the service's processes keep passing their memory-limit. A later revision may be the cure,
// so it is not reported for the leaks of an earlier one.
func (sh *shared) isLeaking(now time.Time) bool {
	runsIt := func(s *service) bool { return s.lastRevision() != nil && s.lastRevision().Hash == sh.leakingHash }
	isFrequent := len(sh.overMemoryAt) == leakCount && now.Sub(sh.overMemoryAt[0]) < leakWindow
	return isFrequent && sh.anyCopy(runsIt)
}

// lifetimeEndsAt returns when a process is worn out by age, or the zero time. A trial is never cut short, as its
// revision would then never count as good.
func (p *proc) lifetimeEndsAt() time.Time {
	lifetime := p.service.config.MaxLifetime
	if lifetime == 0 || p.phase != ready || p.renewal.cause.kind != noCause || p.isOnTrial() {
		return time.Time{}
	}
	// The extra time keeps processes that started together from being replaced together.
	return p.startedAt.Add(lifetime).Add(time.Duration(float64(lifetime) * p.luck / 10))
}

// isNeededDespiteWear reports whether a worn process must serve on, because a requirement is down, or another copy is
// sick or may be unable to start. Age can wait for that to end. A leak cannot, so then only the last copy that works is
// kept.
func (p *proc) isNeededDespiteWear(now time.Time) bool {
	s := p.service
	if p.renewal.cause.kind == overAge && s.lacksRequirement() {
		return true
	}
	var isAnyInDoubt, doesAnyWork bool
	for _, sibling := range s.copies {
		switch {
		case sibling == s:
			// A copy that holds up the others must not take their turns.
			if p.renewal.cause.kind == overAge && now.Before(s.inDoubtUntil()) {
				isAnyInDoubt = true
			}
		case !sibling.meantToRun():
		case sibling.isUnfit(), now.Before(sibling.inDoubtUntil()):
			isAnyInDoubt = true
		default:
			doesAnyWork = true
		}
	}
	canWait := p.renewal.cause.kind == overAge || !doesAnyWork
	waitsForOthers := isAnyInDoubt && canWait
	return s.config.Update.Order != plan.StartFirst && (waitsForOthers || p.holdsUpOlderLeak(now))
}

// holdsUpOlderLeak reports whether the process is too young to be relied on, while another copy has been over its
// memory-limit for longer. If young processes were replaced again and again, that copy would stay the last one that is
// known to work, and would grow without end.
func (p *proc) holdsUpOlderLeak(now time.Time) bool {
	hasLeakedLonger := func(other *service) bool {
		leaker := other.serving()
		return leaker != nil && leaker.renewal.cause.kind == overMemory && leaker.isMoreUrgentThan(p)
	}
	return now.Before(p.service.inDoubtUntil()) && slices.ContainsFunc(p.service.copies, hasLeakedLonger)
}

// inDoubtUntil returns when a copy's process has shown that it can take the place of a worn one, or the zero time. A
// program that has no "ready" may take some seconds to find that it cannot work.
func (s *service) inDoubtUntil() time.Time {
	p := s.serving()
	wears := s.config.MaxLifetime > 0 || s.config.MemoryLimit > 0
	if p == nil || !wears || !s.hasSiblings() {
		return time.Time{}
	}
	isUntested := p.startedBy.isRenewal() && !p.ready.Declared()
	if !isUntested && s.retry.youngExits == 0 {
		return time.Time{}
	}
	return p.youngUntil()
}

// watchdogEndsAt returns when something is to be done about a process unless it is heard from, or the zero time.
func (p *proc) watchdogEndsAt() time.Time {
	s := p.service
	isSupervised := s.goal.up && !s.removed && s.closingAt.IsZero()
	if p.revision.Watchdog == 0 || p.phase != ready || !isSupervised {
		return time.Time{}
	}
	return latest(latest(p.readyAt, p.fedAt).Add(p.revision.Watchdog), p.lastChanceUntil)
}

func (in WatchdogFed) apply(c *Core) {
	if p := c.processes[in.Process]; p != nil {
		// The service is not touched. Its timer may now come too early, and is then set again.
		p.feed(c.now)
	}
}

func (p *proc) feed(now time.Time) {
	p.fedAt = now
	p.lastChanceUntil = time.Time{}
}

// passWearDeadline acts on a process's watchdog or lifetime if that has run out, and reports whether it did.
func (c *Core) passWearDeadline(p *proc) bool {
	switch s := p.service; {
	case c.due(p.watchdogEndsAt()) && p.lastChanceUntil.IsZero():
		// The silence may be that of the whole container, which was paused. How late the daemon is tells of that.
		lateness := c.now.Sub(p.watchdogEndsAt())
		p.lastChanceUntil = c.now.Add(min(p.revision.Watchdog/10+lateness, p.revision.Watchdog))
	case c.due(p.watchdogEndsAt()):
		// The process lives on if it only has a reload undone, and then gets the whole time again.
		p.feed(c.now)
		why := cause{kind: watchdogExpired, detail: describeSilence(p.revision.Watchdog)}
		if p == s.replacement() {
			c.failNewProcess(p, failure{cause: why})
		} else {
			c.answerFailure(p, why)
		}
	case c.due(p.lifetimeEndsAt()):
		c.wearOut(p, cause{kind: overAge, detail: describeAge(c.now.Sub(p.startedAt), s.config.MaxLifetime)})
	default:
		return false
	}
	return true
}

// wearOut has a process renewed when its turn comes.
func (c *Core) wearOut(p *proc, why cause) {
	if p.renewal.cause.kind != why.kind {
		p.renewal.since = c.now
	}
	p.renewal.cause = why
	p.service.roll.hasRenewals = true
	c.touch(p.service)
}

// isMoreUrgentThan puts the processes that wait for a renewal in order, so that none waits for ever. Age comes last.
func (p *proc) isMoreUrgentThan(other *proc) bool {
	isOnlyOld, otherIsOnlyOld := p.whyRenewed().kind == overAge, other.whyRenewed().kind == overAge
	if isOnlyOld != otherIsOnlyOld {
		return otherIsOnlyOld
	}
	return p.renewal.since.Before(other.renewal.since)
}

// mayOvertake reports whether a process is renewed without waiting for a copy that is changing. A worker may take
// minutes to finish its job, and another's leak cannot wait for that.
func (p *proc) mayOvertake(changing *service, now time.Time) bool {
	s, old := p.service, changing.processIn(stopping)
	isSlowToEnd := old != nil && !old.draining && now.Sub(old.signalledAt) >= leakPatience
	isHealthySibling := func(other *service) bool { return other != s && other.isHealthy() }
	strandsClients := len(s.config.Ports) > 0 && !s.anyCopy(isHealthySibling)
	return p.whyRenewed().kind == overMemory && isSlowToEnd && !strandsClients
}

// judgeWearAfresh calls off the renewals that are yet to begin, as the limits that called for them have changed.
func (s *service) judgeWearAfresh() {
	for _, p := range s.processes {
		if slices.Contains([]causeKind{overMemory, overAge}, p.renewal.cause.kind) {
			p.renewal = renewal{}
		}
	}
}

// renew begins the update that replaces a process. If that fails, the process serves on, and is tried again later.
func (c *Core) renew(p *proc) {
	s := p.service
	if p.renewal.cause.kind == overAge {
		// The process may have waited long for its turn.
		p.renewal.cause.detail = describeAge(c.now.Sub(p.startedAt), s.config.MaxLifetime)
	}
	p.renewal.delay = s.config.Backoff.After(p.renewal.delay)
	p.renewal.notBefore = c.now.Add(max(p.renewal.delay, minRenewalPause))
	s.retry.forgetIfLongLived(p, c.now)
	s.update = &update{cause: p.whyRenewed(), own: restart, keepsRevision: true, mayOverlap: true}
	s.approval = approval{}
	s.preflights = 0
	c.touch(s)
}

func (p *proc) whyRenewed() cause {
	if p.mustGoBack {
		return cause{kind: siblingFailed}
	}
	return p.renewal.cause
}
