package supervise

import (
	"time"

	"github.com/pebble/pebble/internals/process"
)

// updateRetry is an update that the daemon owes a service, with no request to come. It follows a failure that was
// not the new revision's fault, a failed preflight under "auto-replan", or a neighbour's rollback to other ports.
type updateRetry struct {
	owed bool
	at   time.Time
	// delay is the last backoff. It outlasts the retry, so that the next one waits longer.
	delay time.Duration
	// err is why the last try failed, or nil if there has been none.
	err error
}

// dueAt returns when the retry is due, or the zero time if none is owed.
func (r updateRetry) dueAt() time.Time {
	if r.owed {
		return r.at
	}
	return time.Time{}
}

// noteSuccess starts the backoff over, once an update has worked. A port that has moved meanwhile is still followed.
func (r *updateRetry) noteSuccess() {
	if r.err != nil {
		*r = updateRetry{}
	}
}

// retryUpdateLater has a service replanned after the next wait in its backoff.
func (c *Core) retryUpdateLater(s *service, err error) {
	delay := s.config.Backoff.After(s.updateRetry.delay)
	s.updateRetry = updateRetry{owed: true, at: c.now.Add(max(delay, autoReplanDelay)), delay: delay, err: err}
}

// retryUpdateOfAll is retryUpdateLater for every copy of a service.
func (c *Core) retryUpdateOfAll(s *service, err error) {
	for _, each := range s.copies {
		if each != s || !s.updateRetry.owed || !s.hasSiblings() {
			c.retryUpdateLater(each, err)
		}
		c.touch(each)
	}
}

// retryUpdateIfShortage is retryUpdateLater for an update that failed only because the daemon is short of
// descriptors, processes or memory. It does nothing for any other error.
func (c *Core) retryUpdateIfShortage(s *service, err error) {
	if process.IsShortage(err) {
		c.retryUpdateLater(s, err)
	}
}

// followMovedPort has a service replanned soon, as a port that it refers to has been pinned or released.
func (c *Core) followMovedPort(s *service) {
	s.updateRetry = updateRetry{owed: true, at: c.now.Add(autoReplanDelay)}
}

// retryIsDue reports whether an owed update may be tried now.
func (c *Core) retryIsDue(s *service) bool {
	isBusy := s.update != nil || s.replacement() != nil || s.processIn(spawning) != nil || s.roll.isUnderWay
	// A service that awaits a start needs no replan, as that start takes up the wanted revision if it may.
	isSupervised := s.goal.up && !s.awaitsStart() && !s.removed && !c.closing
	return s.updateRetry.owed && !c.now.Before(s.updateRetry.at) && s.wanted != nil && isSupervised && !isBusy
}

// preflightIsOwed reports whether the wanted revision has yet to pass a preflight that it failed.
func (s *service) preflightIsOwed() bool {
	return s.rejected.is(preflightFailed) && s.rejected.isOf(s.wanted)
}

// retryPreflight runs a failed preflight again by itself, and reports whether it began that. A whole replan at
// each try would also rerun jobs and disturb what requires the service, for a preflight that may never pass.
func (c *Core) retryPreflight(s *service) bool {
	p := s.serving()
	if !c.retryIsDue(s) || !s.preflightIsOwed() || p == nil || p.phase != ready || p.owesReload {
		return false
	}
	s.update = &update{mayOverlap: true, onlyRetriesPreflight: true}
	s.approval = approval{}
	s.preflights = 0
	return true
}

// queueOwedUpdate puts a service down for a replan if its retry is due, and there is still something to do.
func (c *Core) queueOwedUpdate(s *service) {
	if !c.retryIsDue(s) || s.preflightIsOwed() {
		return
	}
	s.updateRetry.owed = false
	if s.wantsNewRevision() {
		c.stale = append(c.stale, s.name)
	}
}
