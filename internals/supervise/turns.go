package supervise

import (
	"time"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// A rollback can be the wrong answer. For example, a new password fails during an outage of the database, and
// the old password is then revoked. So if the last good revision fails too, the rejected one is tried again. The
// two then take turns, with backoff, until one of them finishes a trial.

// maxTimeoutDoublings bounds how often the time that a fallback has to become ready is doubled.
const maxTimeoutDoublings = 6

// mayRetryRejected reports whether the wanted revision was rolled back, and could have another turn.
func (s *service) mayRetryRejected() bool {
	r := s.rejected
	// If the last good revision works on another copy, the fault is this copy's own.
	worksElsewhere := s.hasReadySibling() && s.hasCopyOnLastGood()
	return s.config.Update.Rollback && r.is(wasRolledBack) && r.isOf(s.wanted) && r.mayHaveTurn() && !worksElsewhere
}

func (r *rejection) mayHaveTurn() bool { return !r.aborted && !r.byErrors }

// countFallbackFailure is called when a service fails with nothing older to go back to. If it was rolled back, and
// the fallback has failed often enough or is hopeless, the next start goes to the rejected revision. If it only lacks
// new values that wait for a job, it is replanned instead.
func (c *Core) countFallbackFailure(s *service, isHopeless bool) {
	if s.standing == unearned {
		s.standing = discredited
	}
	needsReplan := s.needsReplanForValues()
	if !s.mayRetryRejected() && !needsReplan {
		return
	}
	if p := s.latest; p != nil && p.proven && !p.young(c.now) {
		s.fallbackFailures = 0
	}
	s.fallbackFailures++
	if needsReplan {
		if s.fallbackFailures >= loopExits {
			s.fallbackFailures = 0
			c.stale = append(c.stale, s.name)
		}
		return
	}
	if isHopeless || s.turns > 0 || s.fallbackFailures >= loopExits || s.hasRequirementChangedSince(s.rejected.at) {
		c.sayTakesTurns(s)
		s.rejected = nil
		s.turns++
		s.fallbackFailures = 0
	}
}

// needsReplanForValues reports whether the wanted revision differs only in what its env files hold, and is kept back
// only by a required job whose result is outdated. That happens when both read a password that has been rotated. The
// fallback must not take up an env file ahead of the job, so if it keeps failing, it takes a replan to cure it.
func (s *service) needsReplanForValues() bool {
	job := s.jobHoldingWanted()
	if job == nil || job.outcome.kind != jobDone || !job.mayBeAutoReplanned() {
		return false
	}
	return s.update == nil && s.lastGood.WithVariables(s.wanted).Hash == s.wanted.Hash
}

// hasRequirementChangedSince reports whether a required server has taken up another revision since a time. The rejected
// revision may have been made for that one, and the last good revision may no longer suit it.
func (s *service) hasRequirementChangedSince(since time.Time) bool {
	for required := range related(s, predecessorsOf) {
		p := required.serving()
		if p == nil || p.phase != ready || p.isFallback || !p.loadedAt.After(since) {
			continue
		}
		if len(p.startedBy.changed) > 0 || p.revisionReloads > 0 {
			return true
		}
	}
	return false
}

// fallbackVariant returns the form in which the fallback is to start. fresh is a new reading of its config. The
// fallback keeps the values that its env files had, as the new ones may be the bad change. But if it has just failed
// with those, a secret may have been rotated meanwhile. So every second try has the present values.
func (s *service) fallbackVariant(fallback, fresh *plan.Revision) *plan.Revision {
	if !s.config.Update.Rollback || s.fallbackStarts%2 == 0 {
		return fallback
	}
	variant := fallback.WithVariables(fresh)
	isWanted := s.wanted != nil && s.wanted.Hash == variant.Hash
	mustWait := isWanted && !s.newSecretsAwaitJob()
	if variant.Err != nil || mustWait {
		return fallback
	}
	return variant
}

// newSecretsAwaitJob reports whether only a job keeps back the wanted revision, whose "env-from" has other values than
// the fallback's. An env file may name a new release, which must wait for its migration. A secret needs none, and the
// job may be failing for reasons of its own.
func (s *service) newSecretsAwaitJob() bool {
	return s.jobHoldingWanted() != nil && s.lastGood.HasOnlyOtherSecrets(s.wanted)
}

// jobHoldingWanted returns the required job that keeps back the wanted revision. It returns nil if there is none, or if
// the revision has been rejected.
func (s *service) jobHoldingWanted() *service {
	if s.rejected.isOf(s.wanted) {
		return nil
	}
	return s.jobBarring(s.wanted, func(*service) bool { return false })
}

// judgeFailedFallback is called when a start that will be retried could not be spawned.
func (c *Core) judgeFailedFallback(s *service, err error) {
	switch {
	case process.IsShortage(err) && s.rejected.mayBePardoned(c.now):
		// The shortage has outlasted the rejected revision's process, so that process was its victim and not its cause.
		c.pardon(s, cause{kind: shortage})
	case !process.IsShortage(err):
		// Even on a full disk the rejected revision may be able to start, as its files are still in place.
		c.countFallbackFailure(s, true)
	}
}

// passTurnAtRest is called when a failure is final, because of an exit action or the restart-limit. If it was the
// fallback that failed, the next start on request, or by the next daemon, goes to the rejected revision. That
// revision would otherwise be barred for good in favour of one that does not work.
func (c *Core) passTurnAtRest(s *service) {
	if s.mayRetryRejected() {
		s.rejected = nil
		s.turns++
	}
}

// turnEndsAt returns when a process that is past its ready timeout must give a turn to the rejected revision, or to the
// other secrets. It returns the zero time if the process is left running. The time doubles with each turn, as the
// fallback may only be slow.
func (p *proc) turnEndsAt() time.Time {
	s := p.service
	var doublings int
	switch {
	case !p.isFallback || !s.meantToRun():
		return time.Time{}
	case s.mayRetryRejected() && s.update == nil:
		doublings = s.turns + 1
	case s.newSecretsAwaitJob():
		doublings = s.fallbackStarts
	default:
		return time.Time{}
	}
	return p.awaitedFrom.Add(p.ready.Wait << min(doublings, maxTimeoutDoublings))
}

// endLateTurn ends a fallback that has not become ready, so that another revision has a turn.
func (c *Core) endLateTurn(p *proc) {
	s, why := p.service, cause{kind: notReadyInTime}
	c.endStartTasks(s, errNeverReady)
	c.terminate(p, why)
	c.countFallbackFailure(s, true)
	c.restartUnlessAtLimit(s, why)
}
