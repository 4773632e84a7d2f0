package supervise

import "github.com/pebble/pebble/internals/plan"

// maxSpawning bounds the spawns under way. They happen one at a time, so a gate
// that was judged before a long queue would be out of date at the spawn.
const maxSpawning = 4

// start takes a service with no live process one step towards its spawn, and
// reports whether that changed what its neighbours see.
func (c *Core) start(s *service) bool {
	if !s.awaitsStart() {
		return false
	}
	if s.removed && s.wait.kind != forOwnStop && s.wait.kind != forBackoff {
		c.endStartTasks(s, errCannotStart(errLeftPlan))
		c.setGoalDown(s, s.goal.request, cause{kind: isRemoved})
		return true
	}
	if s.wait.closed() || c.closing || s.work != nil || c.waitsForTurn(s) || c.waitsForPort(s) {
		return false
	}
	if old := s.next.oldConfig; old != nil {
		return c.startOldConfig(s, old)
	}
	r := c.read(s, s.config)
	if r == nil {
		return false
	}
	switch want := r.Revision; {
	case r.Err != nil:
		s.tried = nil
		c.failSpawn(s, nil, r.Err)
	case r.Created:
		c.skipJob(s, outcome{kind: jobSkipped, config: want})
	case want.Job && !s.next.named && s.next.done != nil && s.next.done.Hash == want.Hash:
		c.skipJob(s, outcome{kind: jobDone, config: want})
	case s.update != nil:
		// The update still waits for what the new config needs, such as a migration.
		s.next.oldConfig = s.fallback()
	case s.rejected.bars(want) && (s.next.replaces || s.rejected.kind == wasRolledBack):
		s.next.oldConfig = s.rejected.instead
	case s.needsPreflight(want):
		return c.preflight(s, want)
	default:
		c.spawn(s, want, s.next)
	}
	return true
}

// startOldConfig records the process with the files as they now are, which are
// what it will read. So it is stale if they are later put back.
func (c *Core) startOldConfig(s *service, old *plan.Revision) bool {
	r := c.read(s, old.Config)
	if r == nil {
		return false
	}
	if r.Err == nil {
		old = old.WithWatched(r.Revision)
	}
	c.spawn(s, old, s.next)
	return true
}

// needsPreflight reports whether a start would take up a config that has yet to
// pass. A first start has no old config to come back with, and so needs none.
func (s *service) needsPreflight(want *plan.Revision) bool {
	last := s.lastConfig()
	if !s.next.replaces || last == nil || s.passed.covers(want, false) {
		return false
	}
	if last.Hash == want.Hash {
		return s.rejected.isOf(want) // it has run, but has failed a preflight since
	}
	return want.Preflight != nil || s.rejected != nil || s.passed.config != nil
}

func (c *Core) skipJob(s *service, how outcome) {
	s.rest(how)
	s.succeededAt = c.now
	c.sayAlreadyDone(s)
}

// spawn is the one way to a new process.
func (c *Core) spawn(s *service, config *plan.Revision, how nextStart) {
	p := &proc{
		id:             ProcessID(c.newID()),
		service:        s,
		config:         config,
		ready:          config.Ready,
		startedBy:      how.cause,
		requested:      s.goal.with != nil || s.serving() != nil,
		deliberate:     how.deliberate,
		keepsOldConfig: how.oldConfig != nil,
	}
	// The check that an old config was ready by may have left the plan.
	if p.ready.Kind == plan.ReadyByCheck && c.plan.CheckConfigs[p.ready.Check] == nil {
		p.ready = plan.Readiness{Kind: plan.ReadyBySurviving, Wait: plan.OkayDelay}
	}
	p.startedBy.changed = nil
	if last := s.lastConfig(); last != nil && s.starts > 0 && last.Hash != config.Hash {
		p.startedBy.changed = config.ChangedFrom(last)
		p.deliberate = true
	}
	if s.tried == nil || s.tried.Hash != config.Hash {
		s.retry.startOver()
	} else if s.retry.state == retryDue {
		s.retry.countRestart(s.config.RestartLimit, c.now)
	}
	// A rejection ends when its config is started after all, unless a preflight still fails on it.
	isFirstStart := !how.replaces && how.oldConfig == nil
	if isFirstStart || s.rejected.isOf(config) && s.rejected.kind != preflightFailed {
		s.rejected = nil
	}
	s.goal.with = nil
	s.retry.state = noRetry
	s.passed = approval{}
	s.preflights = 0
	s.tried = config
	s.processes = append(s.processes, p)
	c.processes[p.id] = p
	c.spawning++
	c.emit(Spawn{p.id, config})
}

// waitsForTurn queues a service while others are spawning. One whose files have
// just been read has had its turn.
func (c *Core) waitsForTurn(s *service) bool {
	if c.spawning < maxSpawning || s.reading != nil {
		return false
	}
	if !s.awaitsTurn {
		s.awaitsTurn = true
		c.nextTurns = append(c.nextTurns, s)
	}
	return true
}

func (c *Core) giveTurn() {
	s := c.nextTurns[0]
	c.nextTurns[0] = nil
	c.nextTurns = c.nextTurns[1:]
	s.awaitsTurn = false
	c.touch(s)
}
