package supervise

import (
	"slices"

	"github.com/pebble/pebble/internals/plan"
)

func (in PlanChanged) apply(c *Core) {
	old := c.plan
	c.plan = in.Plan
	var changed []*service
	reorder := false
	for _, name := range in.Plan.ChangedSince(old) {
		s, config := c.services[name], in.Plan.Configs[name]
		switch {
		case s == nil:
			s = newService(config)
			c.services[name] = s
			reorder = reorder || in.Plan.InOrder(name) || c.linksToDeparted
		case config == nil:
			c.linksToDeparted = c.linksToDeparted || s.rank > 0
		default:
			reorder = reorder || !sameOrder(s.config, config)
		}
		changed = append(changed, s)
	}
	if reorder {
		c.reorder()
	}
	slices.SortFunc(changed, byName)
	// With the same layers, a config can have changed only because a port that it refers to was pinned or released.
	onlyPinsChanged := slices.Equal(old.Layers, in.Plan.Layers)
	if !onlyPinsChanged {
		c.noteLastChange(changed, old)
	}
	for _, s := range changed {
		c.adoptConfig(s, in.Plan.Configs[s.name])
		if onlyPinsChanged {
			for _, each := range s.copies {
				c.followMovedPort(each)
			}
		}
	}
	if onlyPinsChanged {
		c.refreshAllReadyChecks()
	}
	c.wakePinWaiters()
	c.emit(PlanAdopted{in.Plan})
	for _, r := range in.Readings {
		c.noteReading(r)
	}
}

// noteLastChange records which services a change to the layers has given a new config, as only those can be cured
// by a revert.
func (c *Core) noteLastChange(changed []*service, old *plan.Plan) {
	for _, s := range c.lastChanged {
		s.changedLast = false
	}
	c.lastChanged = nil
	for _, s := range changed {
		before, after := old.Configs[s.name], c.plan.Configs[s.name]
		if before != nil && after != nil && s.lastGood != nil && !before.SameProcess(after) {
			s.changedLast = true
			c.lastChanged = append(c.lastChanged, s)
		}
	}
}

func newService(config *plan.Config) *service {
	sh := &shared{name: config.Name, config: config}
	sh.copies = []*service{sh.newCopy(0)}
	return sh.copies[0]
}

// adoptConfig gives a service its new config, and applies the keys that need no restart. A nil config means that the
// service has left the plan.
func (c *Core) adoptConfig(first *service, config *plan.Config) {
	for _, s := range first.copies {
		c.touch(s)
		c.wakePortWaiters(s)
	}
	first.removed = config == nil
	first.wanted = nil
	first.unreadable = nil
	if first.removed {
		return
	}
	old := first.config
	first.config = config
	if !config.HasFiles() {
		first.setWanted(config.With(plan.Contents{}))
	}
	first.adoptChecks(old)
	if first.rejected.wasJudgedDifferently(old, config) {
		first.forgetRejection()
	}
	if config.MemoryLimit != old.MemoryLimit {
		first.overMemoryAt = nil
	}
	for _, s := range first.copies {
		c.adoptForCopy(s, old)
	}
}

// adoptForCopy is the part of adoptConfig that is done for each copy.
func (c *Core) adoptForCopy(s *service, old *plan.Config) {
	config := s.config
	if config.Ready != old.Ready {
		c.adoptReadiness(s)
	}
	// The check may have been corrected.
	c.refreshReadyCheck(s)
	isRetrying := s.updateRetry.delay > 0 || s.updateRetry.owed || s.turns > 0
	if isRetrying && !old.SameProcess(config) {
		// The retries were of the older config. Nobody has asked for this newer one yet.
		s.updateRetry = updateRetry{}
		s.turns = 0
	}
	if s.update != nil {
		s.update.approved = false
		s.preflights = 0
	}
	if config.Backoff != old.Backoff {
		c.adoptBackoff(s)
	}
	if config.MemoryLimit != old.MemoryLimit || config.MaxLifetime != old.MaxLifetime {
		s.judgeWearAfresh()
	}
	if s.outcome.kind == betweenRuns && config.Schedule == nil {
		// The job is no longer scheduled, and nobody has asked for it to run.
		c.setGoalDown(s, 0, cause{})
	}
	s.auto = autoReplan{}
	c.scheduleAutoReplan(s)
}

// adoptReadiness lets a mistake in "ready" or "type" be corrected while the process runs. It does nothing where only a
// new process could meet the new "ready", as with a notify socket or another port.
func (c *Core) adoptReadiness(s *service) {
	p, ready := s.newest(), s.config.Ready
	if p == nil || !s.config.SamePorts(p.revision.Config) || !slices.Equal(s.config.Proxies, p.revision.Proxies) {
		return
	}
	if ready.Kind == plan.ReadyByNotify && p.ready.Kind != plan.ReadyByNotify {
		return
	}
	mayServeOn := p.revision.Update.MayRunOldConfig() || s.hasSiblings()
	if mayServeOn && !p.revision.SameProcess(s.config) {
		// Another revision's "ready" could let a bad process pass its trial.
		return
	}
	if s.config.Job && p.phase != spawning && !p.leader {
		// A job is done when its leader exits, and this leader has exited already.
		return
	}
	p.ready = ready
	if p.phase == starting {
		p.awaitedFrom = c.now
		p.overdue = false
		p.readinessErr = nil
		c.pollReadiness(p)
	}
}

func (in FilesChanged) apply(c *Core) {
	for _, r := range in.Readings {
		if first := c.noteReading(r); first != nil && in.Settled {
			for _, s := range first.copies {
				c.scheduleAutoReplan(s)
			}
		}
	}
}

// noteReading takes a reading as a service's wanted revision, and returns the service. It returns nil if the reading
// is of a config that is no longer the plan's.
func (c *Core) noteReading(r Reading) *service {
	s := c.services[r.Config.Name]
	// A cached reading may have been made for an earlier config.
	isOutdated := r.Revision != nil && r.Revision.Config != r.Config
	if s == nil || s.removed || s.config != r.Config || isOutdated {
		return nil
	}
	if s.wanted != nil && r.Revision != nil && s.wanted.Hash != r.Revision.Hash {
		s.turns = 0
		for _, each := range s.copies {
			each.auto.noteChange(c.now)
			if each.update != nil {
				each.update.approved = false
			}
		}
	}
	s.setWanted(r.Revision)
	s.unreadable = r.Err
	if s.wanted != nil && s.lastGood != nil && !s.wanted.ChangedFrom(s.lastGood).Undoable() {
		// The files are the last good ones again, so any check that came with other files now stands alone.
		s.adoptChecks(s.config)
	}
	c.touchCopies(s.shared)
	return s
}
