package supervise

import (
	"slices"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// revisions holds what a service may run. Which of them starts next is decided by nextRevision alone.
type revisions struct {
	// wanted is the plan's config with the last reading of its files. It is nil if there is no such reading.
	wanted *plan.Revision
	// lastGood is the newest revision to have finished a trial, or else the first that became ready. Without
	// "rollback" there are no trials, so every revision that becomes ready counts.
	lastGood *plan.Revision
	// standing says how well lastGood has earned its place.
	standing standing
	// rejected is nil unless a revision has failed.
	rejected *rejection
	// excusedHash is the hash of the last revision that was excused for a requirement which lastGood does without.
	excusedHash string
	// admittedHash is the hash of the last revision that was spawned as the wanted one.
	admittedHash string

	// fallbackOutput is the last lines of the fallback's process that exited last.
	fallbackOutput Output
	// turns counts how often the rejected revision has been tried again because its fallback fails too. It goes
	// back to 0 when either of the two finishes a trial.
	turns int
}

// standing is how well the last good revision has earned that name.
type standing uint8

const (
	// earned is a revision that has finished a trial, needed none, or was saved by the last daemon.
	earned standing = iota
	// unearned is a revision that has become ready, but has not finished a trial.
	unearned
	// discredited is an unearned revision that has failed, as a service's first config often does.
	discredited
)

// rejection is a revision that has failed, and how.
type rejection struct {
	kind     rejectionKind
	revision *plan.Revision
	at       time.Time
	// err is the failure. conciseErr is the same as the status words it, and may be nil.
	err, conciseErr error
	// process is the process that failed, if there was one. Its output is known once it has exited.
	process *proc
	// ready is set if the revision failed by its "ready" alone. The same revision with another is not rejected.
	ready *plan.Readiness
	// check is the check by which the revision failed, if any.
	check string
	// outdatedRequirement names a required service whose next revision may cure the failure, or is "". The
	// rejected revision may have been made for that one, as when both get a new password.
	outdatedRequirement string
	// aborted means that a person turned the revision back, so the daemon must never try it again by itself.
	aborted bool
	// byErrors means that the revision has failed real requests. It gets no turn, as that would fail more.
	byErrors bool
}

type rejectionKind uint8

const (
	// preflightFailed and reloadFailed bar nothing. Any replan, and any restart, tries the revision again.
	preflightFailed rejectionKind = iota
	reloadFailed
	// rollStopped is a copy that has failed in a roll without "rollback". It bars nothing either, as each copy keeps
	// its own revision. The next replan goes on with the roll.
	rollStopped
	// replacementFailed is a start-first update without "rollback". The next replan tries the revision again.
	replacementFailed
	// wasRolledBack is a failed trial. A replan does not try the revision again. A restart on request does, and so
	// does a failing fallback, a pardon, or a change to what the revision was judged by.
	wasRolledBack
)

// isOf reports whether r, which may be nil, rejects this very revision.
func (r *rejection) isOf(revision *plan.Revision) bool {
	if r == nil || revision == nil || r.revision.Hash != revision.Hash {
		return false
	}
	if r.ready != nil {
		return *r.ready == revision.Ready
	}
	return r.kind != preflightFailed || haveSamePreflight(r.revision, revision)
}

// is reports whether r, which may be nil, is of the given kind.
func (r *rejection) is(kind rejectionKind) bool { return r != nil && r.kind == kind }

// followsTrial reports whether r, which may be nil, is of a revision that was really started or loaded.
func (r *rejection) followsTrial() bool { return r.is(replacementFailed) || r.is(wasRolledBack) }

// bars reports whether an automatic restart must not even try a revision.
func (r *rejection) bars(revision *plan.Revision) bool {
	return r.isOf(revision) && r.followsTrial()
}

// wasJudgedDifferently reports whether a change to the plan has altered what the revision failed by, so that it
// deserves another trial. r may be nil.
func (r *rejection) wasJudgedDifferently(old, config *plan.Config) bool {
	if !r.followsTrial() {
		return false
	}
	checkChanged := !config.Check(r.check).Entry.SameAs(old.Check(r.check).Entry)
	trialChanged := config.Ready != old.Ready || config.Update != old.Update || config.MemoryLimit != old.MemoryLimit
	reloadChanged := config.ReloadSignal != old.ReloadSignal || !slices.Equal(config.ReloadCommand, old.ReloadCommand)
	// The preflight-timeout also bounds a reload-command.
	return checkChanged || trialChanged || reloadChanged || config.PreflightTimeout != old.PreflightTimeout
}

// output returns the last lines of the process that failed, if there was one.
func (r *rejection) output() Output {
	if r.process == nil {
		return Output{}
	}
	return r.process.output
}

// setWanted takes a new reading of the plan's config, and forgets the failure of any other revision.
func (s *service) setWanted(wanted *plan.Revision) {
	s.wanted = wanted
	if wanted == nil {
		return
	}
	s.adoptReplicas(wanted)
	s.confirmSavedRejection(wanted)
	if s.rejected != nil && !s.rejected.isOf(wanted) {
		s.forgetRejection()
	}
	if s.standing == discredited {
		s.replaceDiscredited()
	}
}

// replaceDiscredited is called when a further change may cut the present trial short. A revision that has worked so
// far is then a better way back than one that has never been known to work.
func (s *service) replaceDiscredited() {
	p := s.serving()
	hasWorkedSoFar := p != nil && p.phase == ready && len(p.awaitedChecks) == 0 && p.changesOnTrial().Undoable()
	if hasWorkedSoFar && s.wanted.ChangedFrom(p.revision).Undoable() {
		s.lastGood = p.revision
		s.standing = unearned
	}
}

// reject records a failed trial. If a later revision is wanted, and has been refused meanwhile, that refusal stays on
// record instead, as it is the reason why the plan is not in force.
func (r *revisions) reject(failed *rejection) {
	if failed.isOf(r.wanted) || !r.rejected.isOf(r.wanted) {
		r.rejected = failed
	}
}

// forgetRejection gives the wanted revision a fresh start.
func (sh *shared) forgetRejection() {
	sh.rejected = nil
	sh.turns = 0
	for _, s := range sh.copies {
		s.fallbackFailures = 0
	}
}

// noteGood makes a process's revision the last good one, unless another copy has yet to do as well with it.
func (s *service) noteGood(p *proc) {
	// A copy that a later roll has reached will never finish the trial, and must not keep the others from doing so.
	hasMovedOn := func(q *proc) bool {
		runsWanted := s.wanted != nil && q.revision.Hash == s.wanted.Hash
		isGoingBack := s.lastGood != nil && q.revision.Hash == s.lastGood.Hash
		return s.config.Update.Rollback && runsWanted && !isGoingBack && q.revision.ChangedFrom(p.revision).Undoable()
	}
	hasYetToProveIt := func(sibling *service) bool {
		q := sibling.serving()
		if sibling == s || q == nil || hasMovedOn(q) {
			return false
		}
		return !q.proven || q.revision.ChangedFrom(p.revision).Undoable()
	}
	if p.mustGoBack || s.anyCopy(hasYetToProveIt) {
		return
	}
	s.lastGood = p.revision
	s.standing = earned
	if s.rejected.is(rollStopped) && s.rejected.isOf(p.revision) {
		s.forgetRejection()
	}
}

// noteIfAllAreGood is noteGood for when the last copy that stood in its way may have changed, or gone.
func (sh *shared) noteIfAllAreGood() {
	first := sh.copies[0]
	if p := first.serving(); p != nil && p.proven && !sh.rejected.bars(p.revision) {
		first.noteGood(p)
	}
}

// nextRevision says which revision a service with no live process starts. wanted is the plan's revision, or nil
// if its files cannot be read. The result is nil if there is nothing to start.
func (s *service) nextRevision(wanted *plan.Revision) (next *plan.Revision, isFallback bool) {
	// A start on request tries a failed replacement again, but does not lift a rollback.
	respectsRejection := s.next.replaces || s.rejected.is(wasRolledBack)
	isBarred := s.rejected.bars(wanted) && respectsRejection
	switch {
	case s.fallback() == nil:
		return wanted, false
	case s.next.fallsBack:
		// A trial or a preflight has just failed, or its request was aborted.
	case s.update != nil:
		// The wanted revision still waits for something, such as a migration.
	case s.next.keepsRevision && s.hasOtherRevisionThan(wanted):
	case isBarred, s.jobBarring(wanted, s.goal.with.has) != nil:
	case wanted == nil && s.config.Update.Rollback:
		// A broken env file or a missing source is a bad change like any other.
	default:
		return wanted, false
	}
	return s.fallback(), true
}

// fallback returns the revision to run while the wanted one cannot be, or nil.
func (s *service) fallback() *plan.Revision {
	latestWasRolledBack := s.newest() == nil && s.latest != nil && s.latest.rolledBack
	goesBack := s.config.Update.Rollback || latestWasRolledBack
	if s.lastGood != nil && goesBack {
		return s.lastGood
	}
	return s.ownRevision()
}

// ownRevision is lastRevision, except that a copy which has never run has that of its siblings.
func (s *service) ownRevision() *plan.Revision {
	if last := s.lastRevision(); last != nil || s.replica == 0 {
		return last
	}
	return s.revisionForNewCopy()
}

// revisionForNewCopy returns the revision of the last copy that runs, which a roll replaces last. It may return nil.
func (sh *shared) revisionForNewCopy() *plan.Revision {
	for _, s := range slices.Backward(sh.copies) {
		if p := s.serving(); p != nil {
			return p.revision
		}
	}
	return nil
}

// hasOtherRevisionThan reports whether the service has a revision of its own that differs from one which may be nil.
func (s *service) hasOtherRevisionThan(revision *plan.Revision) bool {
	own := s.ownRevision()
	if own == nil {
		return false
	}
	return revision == nil || revision.Hash != own.Hash
}

// mayRunOldConfig reports whether a process may be meant to serve on although the plan has a newer config.
func (s *service) mayRunOldConfig() bool { return s.config.Update.MayRunOldConfig() || s.hasSiblings() }

// expectedFallback returns the fallback if the next start is likely to run it, or else nil. It goes by the last
// reading of the files, whereas the start itself reads them again.
func (s *service) expectedFallback() *plan.Revision {
	if next, isFallback := s.nextRevision(s.wanted); isFallback {
		return next
	}
	if s.rejected != nil {
		// The preflight will run again, and will probably fail again.
		return s.fallback()
	}
	return nil
}

// lastRevision returns what the service last ran or was done with, or nil.
func (s *service) lastRevision() *plan.Revision {
	switch p := s.newest(); {
	case p != nil:
		return p.revision
	case s.outcome.done():
		return s.outcome.revision
	case s.latest != nil:
		return s.latest.revision
	}
	return nil
}

// currentRejection returns why the service has not taken up the wanted revision, or nil.
func (s *service) currentRejection() *rejection {
	if s.meantToRun() && s.rejected.isOf(s.wanted) {
		return s.rejected
	}
	return nil
}

// runningConfig returns the config of a service's serving process, or nil if that is about to change. An update that
// still waits for a preflight or a migration is not about to change it, as the wait may be long.
func (c *Core) runningConfig(name string) *plan.Config {
	s := c.services[name]
	if s == nil || s.serving() == nil {
		return nil
	}
	isChanging := s.isUpdating() || s.roll.isUnderWay
	if isChanging && s.stage != stageChecking && s.stage != stageParked {
		return nil
	}
	return s.serving().revision.Config
}
