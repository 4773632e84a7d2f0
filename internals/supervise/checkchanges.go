package supervise

import (
	"slices"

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
	if in.Trial.Unproven == nil {
		delete(c.unprovenChecks, in.Check)
		return
	}
	c.unprovenChecks[in.Check] = in.Trial
	for _, binding := range c.plan.Bindings[in.Check] {
		if s := c.services[binding.Service]; s != nil {
			c.touchCopies(s.shared)
			for _, each := range s.copies {
				c.refreshReadyCheck(each)
			}
		}
	}
}

// revisionForReadyCheck returns the revision whose definition of its "ready" check a process has to pass. A definition
// that has failed by itself is probably a mistake, and must not keep a revision that works from being ready again.
func (c *Core) revisionForReadyCheck(p *proc) *plan.Revision {
	name := p.ready.Check
	trial := c.unprovenChecks[name]
	isMistake := trial.HasFailedAlone && trial.Previous != nil && p.revision.Check(name).Entry.SameAs(trial.Unproven)
	if isMistake && !p.isOnTrial() {
		return p.revision.WithCheck(name, trial.Previous)
	}
	return p.revision
}

// withholdUnprovenChecks takes back from the last good revision each changed definition that it has never passed, once
// a new revision is on trial with that definition. The definition may be meant for the new revision alone, as when a
// source moves the health page. The last good revision would then fail it for ever after a rollback.
func (c *Core) withholdUnprovenChecks(s *service) {
	p := s.newest()
	if len(c.unprovenChecks) == 0 || p == nil || !p.isOnTrial() {
		return
	}
	for _, check := range p.revision.Checks {
		trial := c.unprovenChecks[check.Name]
		hasReachedLastGood := check.Entry.SameAs(s.lastGood.Check(check.Name).Entry) &&
			!slices.Contains(s.changedOnTrial, check.Name)
		if hasReachedLastGood && check.Entry.SameAs(trial.Unproven) && !check.Entry.SameAs(trial.Previous) {
			s.restoreCheck(check.Name, trial.Previous)
			c.touchCopies(s.shared)
		}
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
