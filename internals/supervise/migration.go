package supervise

import (
	"slices"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// A new revision often waits for a job, such as a database migration. This file keeps an older revision serving
// while that job fails, or is slow. The same goes for a server that only the new revision depends on.

// jobPatience is how long a new daemon lets a job keep a service down, if the service's order would have kept the
// old revision serving. The wait spares the usual quick job a needless start of that revision.
const jobPatience = 10 * time.Second

// stopsWaitingForJobAt returns when a service's first start gives up waiting for a job that is merely slow, or the
// zero time.
func (s *service) stopsWaitingForJobAt() time.Time {
	waitsForJob := s.wait.kind == forPredecessor && s.wait.on.config.Job
	if !waitsForJob || s.latest != nil || s.update != nil || s.config.Update.Order == plan.StopFirst {
		return time.Time{}
	}
	return s.saving.jobsAreSlowAt
}

// fallBackWhileHeld brings back the last good revision of a service whose start is held by something that only the
// wanted revision needs, if the service asks for rollback. It reports whether it did. The wanted revision is not
// rejected: its start becomes an update, which goes ahead once the predecessor is ready or done.
func (c *Core) fallBackWhileHeld(s *service) bool {
	w := s.wait
	if w.kind != forPredecessor || !s.config.Update.Rollback || s.lastGood == nil || s.update != nil || c.closing {
		return false
	}
	waitsInVain := w.held || w.overdue > 0 || c.due(s.stopsWaitingForJobAt())
	if !waitsInVain || !s.fallbackCanDoWithout(w.on) {
		return false
	}
	if s.requirementsAt[stageDue] > 0 {
		// A requirement is about to stop, and would take the last good revision down again at once.
		return false
	}
	for _, t := range s.openTasks() {
		// The tasks now follow the update. They end at once if the job has failed.
		t.forUpdate = t.forUpdate || t.awaitsProcess()
	}
	c.cancelWork(s)
	why := s.next.cause
	if s.wanted != nil && s.wanted.Hash != s.lastGood.Hash {
		why = cause{kind: configChanged, changed: s.wanted.ChangedFrom(s.lastGood)}
	}
	s.giveUpdate(&update{
		cause:           why,
		own:             restart,
		mayOverlap:      true,
		followsFallback: true,
		with:            s.goal.with,
	})
	s.goal.with = nil
	s.next = nextStart{cause: cause{kind: predecessorFailed, name: w.on.name}, replaces: true, deliberate: true}
	return true
}

// fallbackCanDoWithout reports whether only the wanted revision needs a predecessor. That is so for a job, which
// prepares for the new revision, and for a server that the new revision was the first to depend on.
func (s *service) fallbackCanDoWithout(other *service) bool {
	if other.outlook.isJob {
		return true
	}
	old := s.fallback()
	isNewRevision := s.wanted != nil && s.wanted.Hash != old.Hash
	dependsOnIt := func(config *plan.Config) bool {
		return slices.Contains(config.Requires, other.name) || slices.Contains(config.After, other.name)
	}
	return isNewRevision && dependsOnIt(s.config) && !dependsOnIt(old.Config)
}

// hasYetToSucceed reports whether the service is a job that has not succeeded with the plan's config.
func (s *service) hasYetToSucceed() bool {
	isOutdated := s.outcome.kind == jobDone && s.wanted != nil && s.wanted.Hash != s.outcome.revision.Hash
	lacksResult := isOutdated || !s.outcome.satisfies()
	return s.config.Job && lacksResult
}

// jobBarring returns a required job without which a service that asks for rollback must not take up a revision, or
// nil. That is a job which has not succeeded with the plan's config, and for which willRun is false. It
// keeps a crash, for example, from starting new code against a database that has not been migrated.
func (s *service) jobBarring(revision *plan.Revision, willRun func(job *service) bool) *service {
	if !s.config.Update.Rollback || s.lastGood == nil || revision == nil {
		return nil
	}
	if revision.Hash == s.lastGood.Hash || revision.Hash == s.admittedHash {
		// The revision has run before, so whatever it needs of its jobs has been done.
		return nil
	}
	for _, e := range s.predecessors {
		job := e.to
		isMissing := e.required && job.outlook.hasYetToSucceed && !willRun(job)
		if isMissing && revision.ChangedFrom(s.lastGood).Undoable() {
			return job
		}
	}
	return nil
}

// resumesOldRevision reports whether a service's next start only brings back what it ran before. Such a start
// need not wait for a job, as the job prepares for the new revision. Without an "update" policy a service keeps
// upstream's order, in which it always waits.
func (s *service) resumesOldRevision() bool {
	if !s.mayRunOldConfig() || s.fallback() == nil {
		return false
	}
	if s.update != nil {
		return true
	}
	next, isFallback := s.nextRevision(s.wanted)
	isUnchanged := next != nil && next.Hash == s.fallback().Hash
	isOld := isFallback || isUnchanged
	isAutomatic := s.goal.with == nil
	return isAutomatic && isOld
}
