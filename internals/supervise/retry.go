package supervise

import (
	"time"

	"github.com/pebble/pebble/internals/plan"
)

const (
	// minRetry keeps a program that cannot be spawned from spinning the daemon,
	// whatever its backoff says.
	minRetry = 10 * time.Millisecond
	// A service is in a loop after loopExits exits in a row, each of a process that was younger
	// than both loopAge and its backoff-limit.
	loopExits = 3
	loopAge   = 10 * time.Second
	// timerDelay is the shortest backoff-delay with which an exit with code 0 counts as no trouble. Upstream's layers
	// use a long backoff to run a command now and then.
	timerDelay = time.Minute
)

// retry is the backoff before an automatic restart, and the failures that led to it.
type retry struct {
	state retryState
	// troubled means that this backoff follows a failure, or is part of a loop.
	troubled bool
	// neverStarted means that a process has exited before it was ready, and none has become ready since.
	neverStarted bool
	// youngExits counts the exits in a row that came soon after their starts.
	youngExits int
	// delay is the last backoff, without its jitter, and until is when the present backoff ends.
	delay time.Duration
	until time.Time
	// restarts has the times of the last automatic restarts, for restart-limit.
	restarts []time.Time
	// revision is what the last spawn was tried with, or nil.
	revision *plan.Revision
	// spawnErr is why the last spawn failed, if it did.
	spawnErr error
}

type retryState uint8

const (
	noRetry retryState = iota
	// retryNeeded means that the backoff begins once the last process has gone.
	retryNeeded
	backingOff
	// retryDue means that the backoff is over, and the spawn has yet to come.
	retryDue
	// retryCutShort is like retryDue, but a request ended the backoff, so restart-limit does not count the start.
	retryCutShort
)

// pending reports whether a backoff has yet to end.
func (r *retry) pending() bool { return r.state == retryNeeded || r.state == backingOff }

func (r *retry) deadline() time.Time {
	if r.state == backingOff {
		return r.until
	}
	return time.Time{}
}

// forgetIfLongLived starts the series of backoffs over after a process that lived for backoff-limit.
func (r *retry) forgetIfLongLived(p *proc, now time.Time) {
	if now.Sub(p.startedAt) >= p.service.config.Backoff.Limit {
		r.delay = 0
	}
	if !p.young(now) {
		r.youngExits = 0
	}
}

// startOver forgets the series of backoffs, for a requested start or a new revision.
func (r *retry) startOver() {
	r.delay = 0
	r.youngExits = 0
	r.restarts = nil
}

// young reports whether an exit of the process now would count towards a loop.
func (p *proc) young(now time.Time) bool { return now.Before(p.youngUntil()) }

func (p *proc) youngUntil() time.Time {
	return p.startedAt.Add(min(p.service.config.Backoff.Limit, loopAge))
}

// looping reports whether a live process is only the latest of a series of short lives.
func (p *proc) looping(now time.Time) bool {
	r := &p.service.retry
	hasYetToProveItself := p.phase == spawning || p.young(now)
	isInLoop := r.youngExits >= loopExits && hasYetToProveItself
	return r.neverStarted || isInLoop
}

// isRetrying reports whether a start has failed, and no later one has succeeded yet.
func (s *service) isRetrying() bool { return s.retry.neverStarted || s.retry.spawnErr != nil }

func (s *service) isTimer(last death) bool {
	return last.clean() && s.config.Backoff.Delay >= timerDelay
}

// countRestart counts an automatic restart. It is called at the spawn, because a requirement may put that off until
// long after the backoff has ended.
func (r *retry) countRestart(limit plan.RestartLimit, now time.Time) {
	if limit.Count > 0 {
		r.restarts = append(r.restarts[max(0, len(r.restarts)+1-limit.Count):], now)
	}
}

// atRestartLimit reports whether the service has had all the automatic restarts that it may.
func (c *Core) atRestartLimit(s *service) bool {
	limit, times := s.config.RestartLimit, s.retry.restarts
	return limit.Count > 0 && len(times) >= limit.Count && c.now.Sub(times[len(times)-limit.Count]) < limit.Within
}

func (c *Core) retryAfterExit(last *exit, wasStarting bool) {
	p, why := last.of, cause{kind: processExited, exit: last.death}
	s, clean := p.service, last.clean()
	r := &s.retry
	r.forgetIfLongLived(p, c.now)
	if s.isTimer(why.exit) {
		r.neverStarted = false
		r.youngExits = 0
	} else {
		r.neverStarted = r.neverStarted || wasStarting
		if p.young(c.now) {
			r.youngExits++
		}
	}
	if c.isFailure(last) {
		c.countFallbackFailure(s, false)
	}
	c.restartAfterBackoff(s, why, !clean || r.neverStarted || r.youngExits >= loopExits)
}

func (c *Core) restartAfterBackoff(s *service, why cause, troubled bool) {
	s.next = nextStart{cause: why, replaces: true, keepsRevision: s.hasSiblings() && s.turns == 0}
	s.retry.state = retryNeeded
	s.retry.troubled = troubled
	if troubled && c.now.Before(s.suspects.until) {
		c.prolongSuspicion(s)
	}
}

// advanceBackoff begins or ends a backoff, and reports whether it did.
func (c *Core) advanceBackoff(s *service) bool {
	switch r := &s.retry; {
	case r.state == retryNeeded && s.wait.kind == forBackoff:
		c.backOff(s, s.config.Backoff)
	case c.due(r.deadline()):
		r.state = retryDue
	default:
		return false
	}
	return true
}

// backOff waits for the next delay in the series. It adds up to a tenth at random, so that services which failed
// together do not all restart together.
func (c *Core) backOff(s *service, series plan.Backoff) {
	r := &s.retry
	r.delay = series.After(r.delay)
	pause := max(r.delay, r.delay+time.Duration(float64(r.delay)*c.random.Float64()/10))
	if r.spawnErr != nil {
		pause = max(pause, minRetry)
	}
	r.state = backingOff
	r.until = c.now.Add(pause)
	c.sayBackoff(s, pause)
}

// adoptBackoff starts a backoff that is under way over again, if the service's new settings would end it sooner.
func (c *Core) adoptBackoff(s *service) {
	if s.retry.state == backingOff && c.now.Add(s.config.Backoff.Delay).Before(s.retry.until) {
		s.retry.delay = 0
		c.backOff(s, s.config.Backoff)
	}
}
