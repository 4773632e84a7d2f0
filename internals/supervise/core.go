package supervise

import (
	"math/rand/v2"
	"time"

	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/plan"
)

// Core is the state of all services. It is not safe for concurrent use, but
// its methods other than Step only read.
type Core struct {
	now    time.Time
	random *rand.Rand
	plan   *plan.Plan
	// services has the first copy of each service.
	services map[string]*service
	effects  []Effect
	lastID   uint64

	// cleared means that the processes of an earlier daemon are gone, so services may start.
	cleared bool
	// closing means that the daemon is shutting down, so no service may start.
	closing bool

	// requests has each request until its change has ended.
	requests  map[RequestID]*request
	processes map[ProcessID]*proc
	// work has the service of each reading, preflight and reload that is under way.
	work map[WorkID]*service

	// A service that an input has touched passes through these four queues in turn.
	startGates, stopGates, actions, reports queue
	// timers has the services that have a deadline, soonest first.
	timers queue

	// unready counts the services that keep the daemon from being ready.
	unready int
	// spawning counts the spawns under way, and spawnQueue has the services that wait for one of them to finish.
	spawning   int
	spawnQueue []*service
	// vacating has the services that are about to free a port or a command. scanning means that a FindPorts is under
	// way for them.
	vacating []*service
	scanning bool
	// nextAutoReplan is shared by all services, so that changes which come together make one auto-replan.
	nextAutoReplan time.Time
	// stale has the names of the services that are due for an auto-replan.
	stale []string

	// lastChanged has the services for which changedLast is true.
	lastChanged []*service

	// awaitsPin means that a pin has been asked for, and the plan that has it is yet to come. pinWaiters has the
	// services that wait for that plan.
	awaitsPin  bool
	pinWaiters map[*service]bool
	// oldCallers has the services whose process may have to be renewed when another service's port moves.
	oldCallers map[*service]bool
	// unprovenChecks has the trial of each check whose definition has changed by itself, and has yet to pass.
	unprovenChecks map[string]checkrules.SavedTrial

	// linksToDeparted means that the order still includes a service that has left the plan. The plan alone then cannot
	// tell whether a new service needs a place in the order.
	linksToDeparted bool
}

// New returns a core with an empty plan. The seed fixes the jitter of backoffs.
func New(seed uint64) *Core {
	return &Core{
		random:     rand.New(rand.NewPCG(seed, 0)),
		plan:       new(plan.Plan),
		services:   make(map[string]*service),
		requests:   make(map[RequestID]*request),
		processes:  make(map[ProcessID]*proc),
		pinWaiters: make(map[*service]bool),
		oldCallers: make(map[*service]bool),
		work:       make(map[WorkID]*service),
		startGates: queue{slot: 0, before: startsEarlier},
		stopGates:  queue{slot: 1, before: func(a, b *service) bool { return startsEarlier(b, a) }},
		actions:    queue{slot: 2, before: startsEarlier},
		reports:    queue{slot: 3, before: startsEarlier},
		timers:     queue{slot: 4, before: func(a, b *service) bool { return a.deadline.Before(b.deadline) }},

		unprovenChecks: make(map[string]checkrules.SavedTrial),
	}
}

// Step applies one input at the given time, and returns what must be done as a result. It is the only method that
// changes the core.
func (c *Core) Step(now time.Time, in Input) []Effect {
	c.now = now
	in.apply(c)
	for c.timers.Len() > 0 && c.due(c.timers.first().deadline) {
		c.touch(c.timers.take())
	}
	c.settle()
	for c.reports.Len() > 0 {
		c.report(c.reports.take())
	}
	effects := c.effects
	c.effects = nil
	return effects
}

// Deadline returns when the core next needs a Tick, or the zero time.
func (c *Core) Deadline() time.Time {
	if c.timers.Len() == 0 {
		return time.Time{}
	}
	return c.timers.first().deadline
}

// touch makes sure that a service's gates and actions are considered again before the step ends.
//
// It has so many callers that inlining it would grow the binary by kilobytes.
//
//go:noinline
func (c *Core) touch(s *service) { c.startGates.add(s) }

// settle takes every action that is due. It brings all gates up to date before each action, so that no action is taken
// on an outdated view of a neighbour.
func (c *Core) settle() {
	for {
		switch {
		case c.startGates.Len() > 0:
			s := c.startGates.take()
			s.noteServing()
			c.withholdUnprovenChecks(s)
			c.keepOverview(s.shared)
			c.deriveStartGate(s)
			c.keepPin(s)
			c.keepPortsInUse(s)
			c.stopGates.add(s)
		case c.stopGates.Len() > 0:
			s := c.stopGates.take()
			c.deriveStopGate(s)
			c.actions.add(s)
		case c.actions.Len() > 0:
			s := c.actions.take()
			if c.act(s) {
				c.touch(s)
			} else {
				c.wakeSiblings(s)
				c.queueAutoReplan(s)
				c.queueOwedUpdate(s)
			}
			c.reports.add(s)
		case len(c.stale) > 0:
			c.autoReplan()
		case len(c.spawnQueue) > 0 && c.spawning < maxSpawning:
			c.admitNextSpawn()
		default:
			return
		}
	}
}

// act takes the first action that is due for a service, and reports whether there was one.
func (c *Core) act(s *service) bool {
	if s.isDropped {
		return false
	}
	return c.passDeadline(s) || c.keepSchedule(s) || c.goBackAtOnce(s) || c.reloadBack(s) || c.advanceUpdate(s) ||
		c.stop(s) || c.renewOldCaller(s) || c.advanceRoll(s) || c.retryPreflight(s) || c.restore(s) || c.start(s) ||
		c.dropSurplus(s)
}

// report emits whatever follows from a service's new state, such as ended tasks and closed sockets, and sets the
// service's timer.
func (c *Core) report(s *service) {
	if c.services[s.name] != s.copies[0] {
		// The service has been forgotten, and only a former neighbour still points to it.
		return
	}
	c.timers.remove(s)
	if s.isDropped {
		c.reportDropped(s)
		return
	}
	s.readings = nil
	c.keepRoute(s)
	c.judgeTasks(s)
	c.keepSockets(s)
	c.keepFiles(s)
	c.keepMemoryWatch(s)
	c.save(s)
	c.publish(s)
	if s.removed && s.idle() && len(s.tasks) == 0 && !s.hasSiblings() {
		delete(c.services, s.name)
		c.emit(Forgotten{s.view})
		return
	}
	s.deadline = earliest(s.retry.deadline(), s.auto.dueAt, s.quietAt(), s.schedule.deadline(c.now),
		s.files.writeAgainAt, c.unlessDue(s.updateRetry.dueAt()), c.unlessDue(s.stopsWaitingForJobAt()),
		c.unlessDue(s.inDoubtUntil()))
	for _, p := range s.processes {
		s.deadline = earliest(s.deadline, p.deadline(), p.watchdogEndsAt(), p.lifetimeEndsAt(),
			p.reloadJudgedAt(), c.unlessDue(p.releasesRollAt()), c.unlessDue(p.renewal.notBefore))
	}
	for _, t := range s.tasks {
		s.deadline = earliest(s.deadline, t.deadline())
	}
	if !s.deadline.IsZero() {
		c.timers.add(s)
	}
}

// emit has so many callers that inlining it would grow the binary by kilobytes.
//
//go:noinline
func (c *Core) emit(effect Effect) { c.effects = append(c.effects, effect) }

// newID numbers requests, tasks, processes and work, in the order of their making.
func (c *Core) newID() uint64 {
	c.lastID++
	return c.lastID
}

// due reports whether a deadline has come. The zero time is no deadline.
func (c *Core) due(deadline time.Time) bool { return !deadline.IsZero() && !deadline.After(c.now) }

// unlessDue returns a deadline that is yet to come, and otherwise the zero time. It is for an action that may have to
// wait for something else once its time has come.
func (c *Core) unlessDue(deadline time.Time) time.Time {
	if c.due(deadline) {
		return time.Time{}
	}
	return deadline
}

// earliest returns the first of some deadlines, or the zero time if none is set.
func earliest(deadlines ...time.Time) (first time.Time) {
	for _, deadline := range deadlines {
		isSooner := !deadline.IsZero() && deadline.Before(first)
		if first.IsZero() || isSooner {
			first = deadline
		}
	}
	return first
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
