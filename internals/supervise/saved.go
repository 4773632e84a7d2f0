package supervise

import (
	"errors"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// This file lets a service that asks for rollback resume where the last daemon left it. The core says what is
// worth saving, and its owner does the saving.

// SavedRejection is a rollback in the form that outlives the daemon. Its zero value is none.
type SavedRejection struct {
	// Fingerprint identifies the revision that failed.
	Fingerprint string
	Reason      string
	// Aborted means that the revision gets no turn, for whichever reason.
	Aborted bool
	// Check and OutdatedRequirement are as in rejection.
	Check               string
	OutdatedRequirement string
}

// saving is what a service keeps about its saved state.
type saving struct {
	// restored is what the last daemon saved, until its files have been read.
	restored *Restored
	// unconfirmed is the last daemon's rejection, until a reading shows whether it is of the wanted revision. A source
	// may be mounted only after the service has started.
	unconfirmed SavedRejection
	// jobsAreSlowAt is when the service's first start stops waiting for a job, and falls back. It is the zero time
	// unless the wanted revision differs from the restored one.
	jobsAreSlowAt time.Time
	// lastGood, rejected and errors are what SaveRevisions last reported.
	lastGood *plan.Revision
	rejected *rejection
	errors   ErrorShare
}

func (in Restored) apply(c *Core) {
	if s := c.services[in.LastGood.Name]; s != nil {
		s.saving.restored = &in
	}
}

// configsToStart returns the configs that a start must read: the plan's, and any that is yet to be restored.
func (s *service) configsToStart() []*plan.Config {
	if saved := s.saving.restored; saved != nil {
		return []*plan.Config{s.config, saved.LastGood}
	}
	return []*plan.Config{s.config}
}

// restore turns what was saved into revisions, ahead of a service's first start, and reports whether it did
// anything. That takes a reading, as the values of env files are never saved. An env file may be missing only for
// now. So until some revision is good, restore looks again at each reading that a start has made.
func (c *Core) restore(s *service) bool {
	saved := s.saving.restored
	if saved == nil || !s.awaitsStart() || s.work != nil || s.removed || c.closing {
		return false
	}
	hasTried := s.next.triedRestore
	if hasTried && s.readings == nil {
		return false
	}
	readings := c.read(s, s.configsToStart()...)
	if readings == nil {
		return false
	}
	s.next.triedRestore = true
	wanted, lastGood := readings[0].Revision, readings[1].Revision
	if lastGood == nil {
		if !hasTried {
			c.sayNoWayBack(s, readings[1].Err)
		}
		return !hasTried
	}
	s.saving.restored = nil
	s.lastGood = lastGood
	s.saving.lastGood = lastGood
	s.settled = settledErrors{lastGood.Hash, saved.Errors}
	// A revision that has not been good yet must pass its preflight, as it would have had to under the last daemon.
	if wanted != nil && wanted.ChangedFrom(lastGood).Undoable() {
		for _, each := range s.copies {
			each.next.replaces = true
		}
		s.saving.jobsAreSlowAt = c.now.Add(jobPatience)
	}
	if required := c.services[saved.Rejection.OutdatedRequirement]; required != nil {
		// Which revision that service ran was not saved, so whichever it starts with counts as an update.
		required.outdatedHash = "unknown"
	}
	s.saving.unconfirmed = saved.Rejection
	if wanted != nil {
		s.confirmSavedRejection(wanted)
	}
	// What was saved may have lapsed, so the record is written again.
	s.saving.rejected = new(rejection)
	return true
}

// confirmSavedRejection takes up any rejection of the last daemon if it is of the wanted revision, or else drops it.
func (sh *shared) confirmSavedRejection(wanted *plan.Revision) {
	saved := sh.saving.unconfirmed
	if saved.Fingerprint == "" {
		return
	}
	sh.saving.unconfirmed = SavedRejection{}
	sh.saving.rejected = new(rejection)
	// If the fault lay in an env file, the last good revision has now read it too, and is no way back.
	if wanted.Hash == sh.lastGood.Hash || wanted.Fingerprint() != saved.Fingerprint {
		return
	}
	sh.rejected = &rejection{
		kind:                wasRolledBack,
		revision:            wanted,
		err:                 errors.New(saved.Reason),
		aborted:             saved.Aborted,
		check:               saved.Check,
		outdatedRequirement: saved.OutdatedRequirement,
	}
}

// save reports a change in what the next daemon would need to know of a service.
func (c *Core) save(s *service) {
	saved := &s.saving
	hasGone := s.removed && s.idle() && !s.hasSiblings()
	keepsRevisions := s.config.Update.Rollback && !hasGone
	hadRestored := saved.restored != nil
	if hadRestored && keepsRevisions && s.lastGood == nil {
		return
	}
	saved.restored = nil

	var lastGood *plan.Revision
	var rejected *rejection
	var errorShare ErrorShare
	if keepsRevisions {
		lastGood = s.lastGood
		errorShare = s.errorsOfLastGood()
	}
	if lastGood != nil && s.rejected.is(wasRolledBack) {
		rejected = s.rejected
	}
	lastGoodChanged := hadRestored || !isSameRevision(lastGood, saved.lastGood)
	if !lastGoodChanged && rejected == saved.rejected && errorShare == saved.errors {
		return
	}
	saved.lastGood = lastGood
	saved.rejected = rejected
	saved.errors = errorShare
	effect := SaveRevisions{Service: s.name, LastGood: lastGood, LastGoodChanged: lastGoodChanged, Errors: errorShare}
	if keepsRevisions {
		effect.Rejection = saved.unconfirmed
	}
	if rejected != nil {
		effect.Rejection = SavedRejection{
			Fingerprint:         rejected.revision.Fingerprint(),
			Reason:              rejected.concise().err.Error(),
			Aborted:             !rejected.mayHaveTurn(),
			Check:               rejected.check,
			OutdatedRequirement: rejected.outdatedRequirement,
		}
	}
	c.emit(effect)
}

// isSameRevision reports whether two revisions, which may be nil, are readings of one config that found the same.
func isSameRevision(a, b *plan.Revision) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Config == b.Config && a.Hash == b.Hash
}
