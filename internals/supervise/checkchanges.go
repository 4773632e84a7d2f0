package supervise

import (
	"slices"

	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/plan"
)

// A check's definition may change in a layer that leaves its service as it is. This file decides to which of the
// service's revisions such a change belongs.

// adoptChecks gives the revisions that run, or may run again, each change to a check that did not come with a new
// revision. Such a change applies at once. If it comes while a revision is on trial, it belongs to that revision, as
// the last good one has never been probed by it.
func (sh *shared) adoptChecks(old *plan.Config) {
	isOnTrial := false
	for _, s := range sh.copies {
		for _, p := range s.processes {
			p.revision = p.revision.FollowChecks(old, sh.config)
		}
		if s.latest != nil {
			s.latest.revision = s.latest.revision.FollowChecks(old, sh.config)
			isOnTrial = isOnTrial || s.latest.isOnTrial()
		}
	}
	if sh.lastGood != nil && !isOnTrial {
		sh.lastGood = sh.lastGood.FollowChecks(old, sh.config)
	}
	for _, check := range sh.config.Checks {
		if check.Entry.SameAs(old.Check(check.Name).Entry) {
			continue
		}
		sh.changedOnTrial = slices.DeleteFunc(sh.changedOnTrial, func(name string) bool { return name == check.Name })
		if isOnTrial {
			sh.changedOnTrial = append(sh.changedOnTrial, check.Name)
		}
	}
}

func (in CheckUnproven) apply(c *Core) {
	before := c.unprovenChecks[in.Check]
	hasEnded := in.Trial.Unproven == nil
	if hasEnded {
		delete(c.unprovenChecks, in.Check)
	} else {
		c.unprovenChecks[in.Check] = in.Trial
	}
	for _, binding := range c.plan.Bindings[in.Check] {
		first := c.services[binding.Service]
		if first == nil {
			continue
		}
		c.touchCopies(first.shared)
		for _, s := range first.copies {
			if hasEnded {
				// If a new revision has given the definition its first pass, that says nothing of the last good one.
				c.withholdCheck(s, in.Check, before)
			}
		}
	}
}

// withholdUnprovenChecks ties each changed definition that has yet to pass to a new revision that has come meanwhile.
// A definition that has failed by itself is probably a mistake, so it stands alone until it does pass.
func (c *Core) withholdUnprovenChecks(s *service) {
	for _, check := range s.config.Checks {
		if trial, isUnproven := c.unprovenChecks[check.Name]; isUnproven && !trial.HasFailedAlone {
			c.withholdCheck(s, check.Name, trial)
		}
	}
}

// withholdCheck takes back from the last good revision a definition that it has never passed, if a new revision is on
// trial with that definition. The definition may be meant for the new revision alone, as when a source moves the
// health page. The last good revision would then fail it for ever after a rollback.
func (c *Core) withholdCheck(s *service, name string, trial checkrules.SavedTrial) {
	p := s.newest()
	if p == nil || !p.isOnTrial() || trial.Unproven.SameAs(trial.Previous) {
		return
	}
	hasDefinition := func(revision *plan.Revision) bool { return revision.Check(name).Entry.SameAs(trial.Unproven) }
	hasReachedLastGood := hasDefinition(s.lastGood) && !slices.Contains(s.changedOnTrial, name)
	if hasReachedLastGood && hasDefinition(p.revision) {
		s.restoreCheck(name, trial.Previous)
		c.touchCopies(s.shared)
	}
}

// restoreCheck gives the last good revision, and each process that runs it, an earlier definition of a check. A nil
// definition means that they did not have the check.
func (sh *shared) restoreCheck(name string, previous *plan.Check) {
	sh.lastGood = sh.lastGood.WithCheck(name, previous)
	restore := func(p *proc) {
		if p != nil && !p.revision.ChangedFrom(sh.lastGood).Undoable() {
			p.revision = p.revision.WithCheck(name, previous)
		}
	}
	for _, s := range sh.copies {
		for _, p := range s.processes {
			restore(p)
		}
		restore(s.latest)
	}
}
