// Package supervise decides when services start and stop. A Core is one value
// with no clock, I/O or goroutine: Step takes the time and an Input, and returns
// the Effects that its owner must carry out.
//
// Each service keeps what is wanted apart from what is:
//
//	goal       up or down. Requests write it (goals.go); it also falls when the plan has no start for it.
//	update     a request that its process take up the plan's config (update.go).
//	processes  what runs. Facts change their phases (process.go), and so do our signals (stop.go).
//	outcome    how it ended, if that bars a start until a request clears it.
//	retry      the backoff, and recent failures (exits.go, retry.go).
//
// All else is derived. After each input the gates are worked out again for the
// services that it touched, and then for their neighbours (gates.go). Only when
// none changes does a service act, one action at a time. Tasks observe the
// result, and drive nothing (tasks.go). All text is made in words*.go.
//
// The simulator holds it to these invariants:
//
//   - The last request wins. Checks, schedules and auto-replan act only on a goal that is up.
//   - A start waits only for services earlier in one acyclic order, and a stop only
//     for later ones. Nothing waits for a process that serves on until something
//     else has started. So there is no deadlock.
//   - A gate is judged in the step that spawns or signals, on files read for that step.
//   - A service has one process, or two while a start-first update replaces one.
//   - Every deadline follows from recorded times and the current plan.
//   - Once faults cease, what runs is what the goals say, with no further request.
package supervise

import (
	"math/rand/v2"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// Core is the state of all services. It is not safe for concurrent use, but
// its methods other than Step only read.
type Core struct {
	now      time.Time
	random   *rand.Rand
	plan     *plan.Plan
	services map[string]*service
	effects  []Effect
	lastID   uint64

	// cleared means that an earlier daemon's processes are gone, and closing
	// that the daemon is shutting down.
	cleared, closing bool

	requests  map[RequestID]*request // until their changes end
	processes map[ProcessID]*proc
	work      map[WorkID]*service

	// A touched service passes through these queues in turn.
	startGates, stopGates, actions, reports queue
	timers                                  queue

	unready   int // counts the services that keep the daemon from being ready
	spawning  int
	nextTurns []*service // wait for a spawn to finish
	vacating  []*service // are about to free a port or a command
	scanning  bool       // a FindPorts is under way
	nextLook  time.Time  // shared, so that changes which come together make one auto-replan
	stale     []string   // are due for an auto-replan

	// awaitsPin means that a pin has been asked for, and the plan that has it is yet to come. pinWaiters has the
	// services that wait for that plan.
	awaitsPin  bool
	pinWaiters map[*service]bool

	// linksToDeparted means that the order has a service which has left the plan, so
	// the plan cannot say whether a new one has a place in it.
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
		work:       make(map[WorkID]*service),
		startGates: queue{slot: 0, before: startsEarlier},
		stopGates:  queue{slot: 1, before: func(a, b *service) bool { return startsEarlier(b, a) }},
		actions:    queue{slot: 2, before: startsEarlier},
		reports:    queue{slot: 3, before: startsEarlier},
		timers:     queue{slot: 4, before: func(a, b *service) bool { return a.deadline.Before(b.deadline) }},
	}
}

// Step is the only way in.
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

// touch has a service looked at again before the step ends.
func (c *Core) touch(s *service) { c.startGates.add(s) }

// settle brings every gate up to date before each action, so that none is taken
// on an outdated view of a neighbour.
func (c *Core) settle() {
	for {
		switch {
		case c.startGates.Len() > 0:
			s := c.startGates.take()
			s.noteServing()
			c.deriveStartGate(s)
			c.keepPin(s)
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
				c.queueAutoReplan(s)
				c.queueOwedUpdate(s)
			}
			c.reports.add(s)
		case len(c.stale) > 0:
			c.autoReplan()
		case len(c.nextTurns) > 0 && c.spawning < maxSpawning:
			c.giveTurn()
		default:
			return
		}
	}
}

// act takes the first action that is due for a service, and reports whether there was one.
func (c *Core) act(s *service) bool {
	return c.passDeadline(s) || c.keepSchedule(s) || c.reloadBack(s) || c.advanceUpdate(s) ||
		c.stop(s) || c.retryPreflight(s) || c.restore(s) || c.start(s)
}

// report tells the outside what has become of a service, and sets its timer.
func (c *Core) report(s *service) {
	if c.services[s.name] != s {
		return // it has been forgotten, and only a former neighbour still points to it
	}
	s.readings = nil
	c.judgeTasks(s)
	c.keepSockets(s)
	c.keepFiles(s)
	c.save(s)
	c.publish(s)
	c.timers.remove(s)
	if s.removed && s.idle() && len(s.tasks) == 0 {
		delete(c.services, s.name)
		c.emit(Forgotten{s.view})
		return
	}
	s.deadline = earliest(s.retry.deadline(), s.auto.lookAt, s.quietAt(), s.schedule.deadline(c.now),
		s.updateRetry.deadline(c.now), s.files.writeAgainAt)
	for _, p := range s.processes {
		s.deadline = earliest(s.deadline, p.deadline())
	}
	for _, t := range s.tasks {
		s.deadline = earliest(s.deadline, t.deadline())
	}
	if !s.deadline.IsZero() {
		c.timers.add(s)
	}
}

func (c *Core) emit(effect Effect) { c.effects = append(c.effects, effect) }

// newID numbers requests, tasks, processes and work, in the order of their making.
func (c *Core) newID() uint64 {
	c.lastID++
	return c.lastID
}

// due reports whether a deadline has come. The zero time is no deadline.
func (c *Core) due(deadline time.Time) bool { return !deadline.IsZero() && !deadline.After(c.now) }

// earliest returns the first of some deadlines, or the zero time if none is set.
func earliest(deadlines ...time.Time) (first time.Time) {
	for _, deadline := range deadlines {
		if first.IsZero() || !deadline.IsZero() && deadline.Before(first) {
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
