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
	awaitsJob := s.newValuesAwaitJob()
	if !s.mayRetryRejected() && !awaitsJob {
		return
	}
	if p := s.latest; p != nil && p.proven && !p.young(c.now) {
		s.fallbackFailures = 0
	}
	s.fallbackFailures++
	if awaitsJob {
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

// newValuesAwaitJob reports whether the wanted revision differs only in what its env files hold, and is kept back only
// by a required job whose result is outdated. That happens when both read a secret that has been rotated. The fallback
// must not take up such values ahead of the job, so if it keeps failing without them, it takes a replan to cure it.
func (s *service) newValuesAwaitJob() bool {
	job := s.jobBarring(s.wanted, cohort(nil).has)
	if job == nil || job.outcome.kind != jobDone || !job.mayBeAutoReplanned() {
		return false
	}
	isUntried := s.update == nil && !s.rejected.isOf(s.wanted)
	return isUntried && s.lastGood.WithVariables(s.wanted).Hash == s.wanted.Hash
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
	mustWait := isWanted && !s.onlyNewSecretsAwaitJob(fallback)
	if variant.Err != nil || mustWait {
		return fallback
	}
	return variant
}

// onlyNewSecretsAwaitJob is for a wanted revision that differs from the fallback only in its variables. It reports
// whether those all come from "env-from", and only a job keeps them back. An env file may name a new release, which
// must wait for its migration. A secret needs none, and the job may be failing for reasons of its own.
func (s *service) onlyNewSecretsAwaitJob(fallback *plan.Revision) bool {
	awaitsJob := s.jobBarring(s.wanted, cohort(nil).has) != nil && !s.rejected.isOf(s.wanted)
	return awaitsJob && fallback.HasSameEnvFiles(s.wanted)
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

// turnEndsAt returns when a process that is past its ready timeout must give the rejected revision a turn, or the
// zero time if it is left running. The time doubles with each turn, as the fallback may only be slow.
func (p *proc) turnEndsAt() time.Time {
	s := p.service
	if !p.isFallback || !s.mayRetryRejected() || !s.meantToRun() || s.update != nil {
		return time.Time{}
	}
	return p.awaitedFrom.Add(p.ready.Wait << min(s.turns+1, maxTimeoutDoublings))
}

// endLateTurn ends a fallback that has not become ready, so that the rejected revision has a turn.
func (c *Core) endLateTurn(p *proc) {
	s, why := p.service, cause{kind: notReadyInTime}
	c.endStartTasks(s, errNeverReady)
	c.terminate(p, why)
	c.countFallbackFailure(s, true)
	c.restartUnlessAtLimit(s, why)
}
