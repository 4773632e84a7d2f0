package servstate

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/servicelog"
)

// How many of a process's last lines are kept, and how many go into a message.
const (
	tailLines   = 20
	quotedLines = 10
)

var errNeverReady = errors.New("it ended before it was ready")

// owner is the one goroutine that changes a service and touches its process.
type owner struct {
	manager  *Manager
	inbox    chan letter
	retired  chan struct{}
	snapshot atomic.Pointer[snapshot]
	users    int // requests that hold the owner; under the manager's lock

	service            service
	timer              *time.Timer
	cancel             context.CancelFunc // of the preparation or test of readiness
	process            *process.Process
	capture            *servicelog.Capture
	notify             *notifySocket
	asker              *waiter
	starters, stoppers []*waiter
	patient            []*waiter // starters that are past the ready timeout
	followUp           event     // what an effect found out at once
}

// snapshot is a service as readers see it.
type snapshot struct {
	service
	process *process.Process
	// outdated is closed when there is a newer snapshot.
	outdated chan struct{}
}

type letter struct {
	event event
	from  *waiter // nil if nobody waits for the outcome
}

// waiter is a task that waits for a start or a stop.
type waiter struct {
	task *state.Task // may be nil
	done chan error
	late func(error)
}

func newOwner(m *Manager, name string) *owner {
	o := &owner{
		manager: m,
		inbox:   make(chan letter),
		retired: make(chan struct{}),
		service: service{name: name, current: client.ServiceInactive},
		timer:   time.NewTimer(time.Hour),
		cancel:  func() {},
	}
	o.timer.Stop()
	o.snapshot.Store(&snapshot{service: o.service, outdated: make(chan struct{})})
	return o
}

func (o *owner) loop() error {
	for {
		// Watch the leader until it exits, and then its group.
		var leaderExited, groupEmptied <-chan struct{}
		if o.service.leader {
			leaderExited = o.process.Exited()
		} else if o.service.group != 0 {
			groupEmptied = o.process.Gone()
		}
		select {
		case l := <-o.inbox:
			o.noticeEmptyGroup()
			o.asker = l.from
			o.handle(l.event)
			o.asker = nil
		case <-leaderExited:
			o.handle(o.exitEvent())
		case <-groupEmptied:
			o.handle(groupGone{})
		case <-o.timer.C:
			if !o.noticeEmptyGroup() {
				o.handle(timerFired{})
			}
		case <-o.retired:
			o.notify.close()
			return nil
		}
	}
}

// handle runs a transition. Readers see the new state before any waiter hears
// of it, and before a spawn reads the plan.
func (o *owner) handle(ev event) {
	for ev != nil {
		var effects []effect
		o.service, effects = o.service.next(ev, o.moment())
		o.publish()
		o.followUp = nil
		for _, e := range effects {
			e.apply(o)
		}
		ev = o.followUp
	}
	if o.service.group == 0 {
		o.notify.close()
		o.notify = nil
	}
}

func (o *owner) moment() moment {
	return moment{
		now:     time.Now(),
		config:  o.manager.plan.Load().Configs[o.service.name],
		closing: o.manager.closing.Load(),
		chance:  rand.Float64(),
	}
}

func (o *owner) publish() {
	old := o.snapshot.Swap(&snapshot{o.service, o.process, make(chan struct{})})
	close(old.outdated)
	if before, after := old.view(), o.service.view(); before != after {
		o.manager.observe(before, after)
	}
}

func (o *owner) exitEvent() exited {
	ev := exited{exit: o.process.Wait(), groupAlive: o.process.GroupAlive()}
	if o.service.alive() {
		ev.output.lines, ev.output.more = o.capture.Tail(tailLines)
	}
	o.capture = nil
	return ev
}

// noticeEmptyGroup looks at a leaderless group before anything is decided about
// it. Nothing tells us when its members move out, as daemons do.
func (o *owner) noticeEmptyGroup() bool {
	s := &o.service
	if s.leader || s.group == 0 || o.process.GroupAlive() {
		return false
	}
	timerEnds := s.alive() || s.phase == stopping
	o.handle(groupGone{})
	return timerEnds
}

// send delivers an event that needs no answer.
func (o *owner) send(ev event) { o.post(letter{event: ev}) }

// ask delivers a request, and returns the channel of its outcome.
func (o *owner) ask(ev event, task *state.Task, late func(error)) <-chan error {
	w := &waiter{task: task, done: make(chan error, 1), late: late}
	if !o.post(letter{ev, w}) {
		w.done <- errShuttingDown
	}
	return w.done
}

func (o *owner) post(l letter) bool {
	select {
	case o.inbox <- l:
		return true
	case <-o.retired:
		return false
	}
}

// settled returns a snapshot in which the service is not halfway to a spawn.
// Whatever is spawned after it has a config at least as new as the call.
func (o *owner) settled(ctx context.Context) *service {
	for {
		s := o.snapshot.Load()
		if s.phase != preparing {
			return &s.service
		}
		select {
		case <-s.outdated:
		case <-ctx.Done():
			return &s.service
		}
	}
}
