package supervise

import (
	"cmp"

	"github.com/pebble/pebble/internals/plan"
)

// maxSpawning bounds the spawns that are under way. Forks happen one at a time, so in a long queue a service could be
// spawned well after the decision that it may start, when something that it requires has failed in the meantime.
const maxSpawning = 4

// start takes a service with no live process one step towards its spawn, and reports whether that changed the
// service's state.
func (c *Core) start(s *service) bool {
	if !s.awaitsStart() {
		return false
	}
	// The start of a service that has left the plan is given up only once it is due. If the service is added back
	// during its stop or its backoff, it is therefore restarted as usual.
	isBetweenProcesses := s.wait.kind == forOwnStop || s.wait.kind == forDrain || s.wait.kind == forBackoff
	if s.removed && !isBetweenProcesses {
		c.endStartTasks(s, errCannotStart(errLeftPlan))
		c.setGoalDown(s, s.goal.request, cause{kind: isRemoved})
		return true
	}
	if c.fallBackWhileHeld(s) {
		return true
	}
	if s.wait.closed() || c.closing || s.work != nil || s.siblingWait.on != nil || c.waitsForPin(s) ||
		c.waitsForSpawnSlot(s) || c.waitsForPort(s) {
		return false
	}
	if s.isShutOutByFirstCopy() {
		c.refuseSecondCopy(s, s.copies[0].serving().revision)
		return true
	}
	if s.startsFallback() {
		return c.spawnFallback(s)
	}
	readings := c.read(s, s.configsToStart()...)
	if readings == nil {
		return false
	}
	r := readings[0]
	wanted := r.Revision
	switch _, isFallback := s.nextRevision(wanted); {
	case r.Created && r.Err == nil:
		c.skipJob(s, outcome{kind: jobSkipped, revision: wanted})
	case s.next.isDoneWith(wanted):
		c.skipJob(s, outcome{kind: jobDone, revision: wanted})
	case isFallback:
		if r.Err != nil {
			c.endStartTasks(s, errCannotStart(r.Err))
			c.retryUpdateIfShortage(s, r.Err)
		}
		s.next.fallsBack = true
		s.next.replaces = true
	case r.Err != nil:
		s.retry.revision = nil
		c.failSpawn(s, nil, r.Err)
	case s.waitsForSibling(wanted):
		return false
	case s.needsPreflight(wanted):
		return c.preflight(s, wanted)
	default:
		s.next.fallsBack = false
		c.spawn(s, wanted, s.next)
	}
	return true
}

// startsFallback reports whether it has been settled that the next process runs the fallback.
func (s *service) startsFallback() bool { return s.next.fallsBack && s.fallback() != nil }

// isDoneWith reports whether the start is of a job that has already succeeded with a revision, which may be nil.
func (n nextStart) isDoneWith(revision *plan.Revision) bool {
	return revision != nil && revision.Job && !n.named && n.done != nil && n.done.Hash == revision.Hash
}

// spawnFallback starts the fallback, which is the older revision that runs while the plan's cannot, or else the
// services that the fallback requires. It reports whether it started anything. The process will read the watched files
// as they are now, so it is recorded with those contents. If somebody later restores the old contents, the next replan
// then rightly sees a change.
func (c *Core) spawnFallback(s *service) bool {
	if c.startFormerRequirements(s) {
		return true
	}
	revision := s.fallback()
	if s.replica > 0 && !s.canRunTwice(revision) {
		c.refuseSecondCopy(s, revision)
		return true
	}
	if s.waitsForSibling(revision) {
		return false
	}
	readings := c.read(s, revision.Config)
	if readings == nil {
		return false
	}
	if readings[0].Err == nil {
		revision = s.fallbackVariant(revision.WithWatched(readings[0].Revision), readings[0].Revision)
	}
	s.fallbackStarts++
	if s.config.Update.Rollback {
		revision = c.plan.Repoint(revision, c.runningConfig)
	}
	c.spawn(s, revision, s.next)
	return true
}

// refuseSecondCopy gives up the start of a copy, because only the first copy can run while a revision is in use.
func (c *Core) refuseSecondCopy(s *service, inUse *plan.Revision) {
	c.sayCannotStart(s, errCannotRunTwice)
	c.endStartTasks(s, errCannotStart(errCannotRunTwice))
	s.retry.revision = inUse
	s.rest(outcome{kind: cannotStart, err: errCannotRunTwice})
}

// needsPreflight reports whether a start would take up a revision that has yet to pass its preflight. A first start
// has no old revision to come back with, and so needs none.
func (s *service) needsPreflight(wanted *plan.Revision) bool {
	last := cmp.Or(s.lastRevision(), s.lastGood)
	if !s.next.replaces || last == nil || s.approval.covers(wanted, false) {
		return false
	}
	if last.Hash == wanted.Hash {
		// The revision has run before, so it needs a preflight only if it has failed one since.
		return s.rejected.isOf(wanted)
	}
	return wanted.Preflight != nil || s.rejected != nil || s.approval.revision != nil
}

func (c *Core) skipJob(s *service, how outcome) {
	s.rest(how)
	s.succeededAt = c.now
	c.sayAlreadyDone(s)
}

// spawn is the one way to a new process.
func (c *Core) spawn(s *service, revision *plan.Revision, how nextStart) {
	// Behind the proxy, each process listens on ports of its own. At(nil) drops those of any earlier process that ran
	// this revision.
	revision = revision.At(nil).AsCopy(s.replica)
	p := &proc{
		id:         ProcessID(c.newID()),
		service:    s,
		revision:   revision,
		ready:      revision.Ready,
		startedBy:  how.cause,
		requested:  s.goal.with != nil || s.serving() != nil,
		deliberate: how.deliberate,
		isFallback: how.fallsBack,
		luck:       c.random.Float64(),

		beganAsReplacement: s.serving() != nil,
	}
	// The check by which an old revision was ready may have been removed from the plan since.
	if p.ready.Kind == plan.ReadyByCheck && revision.Check(p.ready.Check).Entry == nil {
		p.ready = revision.DefaultReady()
	}
	p.startedBy.changed = nil
	if last := s.lastRevision(); last != nil && s.starts > 0 && last.Hash != revision.Hash {
		p.startedBy.changed = revision.ChangedFrom(last)
		p.deliberate = true
	}
	c.noteLoad(s, revision, how.fallsBack)

	// A new revision begins a new series of backoffs. If the plan's revision and the last good one both fail, they are
	// tried in turn, and the backoff must then go on growing.
	isNewRevision := s.retry.revision == nil || s.retry.revision.Hash != revision.Hash
	if isNewRevision && s.turns == 0 {
		s.retry.startOver()
	} else if s.retry.state == retryDue {
		s.retry.countRestart(s.config.RestartLimit, c.now)
	}
	// A rejection ends when its revision is started after all, unless a preflight still fails on it.
	isFirstStart := !how.replaces && !how.fallsBack
	isStartedAfterAll := s.rejected.isOf(revision) && !s.rejected.is(preflightFailed) && !s.rejected.is(rollStopped)
	if isFirstStart || isStartedAfterAll {
		s.rejected = nil
	}
	s.goal.with = nil
	s.retry.state = noRetry
	s.retry.revision = revision
	if !how.fallsBack {
		s.admittedHash = revision.Hash
	}
	s.approval = approval{}
	s.preflights = 0
	s.files.noteWrite(revision)
	s.processes = append(s.processes, p)
	c.processes[p.id] = p
	c.spawning++
	c.emit(Spawn{p.id, revision, s.number()})
}

// waitsForSpawnSlot reports whether a service must wait because others are spawning, and queues it if so. A service
// whose files have just been read goes ahead, as that reading is good for this step only.
func (c *Core) waitsForSpawnSlot(s *service) bool {
	if c.spawning < maxSpawning || s.readings != nil {
		return false
	}
	if !s.awaitsSpawnSlot {
		s.awaitsSpawnSlot = true
		c.spawnQueue = append(c.spawnQueue, s)
	}
	return true
}

func (c *Core) admitNextSpawn() {
	s := c.spawnQueue[0]
	c.spawnQueue[0] = nil
	c.spawnQueue = c.spawnQueue[1:]
	s.awaitsSpawnSlot = false
	c.touch(s)
}
