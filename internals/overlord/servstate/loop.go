package servstate

import (
	"sync"
	"time"

	"github.com/pebble/pebble/internals/supervise"
)

// This file is the manager's loop. The loop passes each input to supervise.Core, which makes every
// decision, and then starts the effects that the core asks for. An effect is a value that names
// something to do or to report.

// message is an input on its way to the core.
type message struct {
	input supervise.Input
	// makeInput, if not nil, gives the input when its turn comes, so that the input is up to date.
	makeInput func() supervise.Input
	// child is set only for a successful Spawned, and is the process that was started.
	child *child
	// recorded, if not nil, is closed once the core has taken the input.
	recorded chan<- struct{}
	// replies, if not nil, gets the answer to a request.
	replies chan<- reply
}

// inbox queues messages for the loop. It has no limit, so that a sender never blocks. One of the
// senders is the code that reports the exits of processes.
type inbox struct {
	mu       sync.Mutex
	messages []message
	wake     chan struct{}
}

func (b *inbox) add(msg message) {
	b.mu.Lock()
	b.messages = append(b.messages, msg)
	b.mu.Unlock()
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

func (b *inbox) takeAll() []message {
	b.mu.Lock()
	defer b.mu.Unlock()
	messages := b.messages
	b.messages = nil
	return messages
}

// post queues an input for the core, and returns at once.
//
// It has so many callers that inlining it would grow the binary by kilobytes.
//
//go:noinline
func (m *Manager) post(in supervise.Input) { m.inbox.add(message{input: in}) }

// postAndWait queues an input, and returns once the core has taken it, so that a later read of the
// core sees the result. It also returns if the loop has stopped.
func (m *Manager) postAndWait(in supervise.Input) {
	recorded := make(chan struct{})
	m.inbox.add(message{input: in, recorded: recorded})
	select {
	case <-recorded:
	case <-m.tomb.Dead():
	}
}

// loop is the only goroutine that changes the core. It never forks, reads a
// file or waits for another manager.
func (m *Manager) loop() error {
	timer := time.NewTimer(time.Hour)
	for {
		if deadline := m.core.Deadline(); deadline.IsZero() {
			timer.Stop()
		} else {
			timer.Reset(time.Until(deadline))
		}
		select {
		case <-m.inbox.wake:
			for _, msg := range m.inbox.takeAll() {
				m.step(msg)
			}
		case <-timer.C:
			m.step(message{input: supervise.Tick{}})
		case <-m.tomb.Dying():
			return nil
		}
	}
}

// step passes one input to the core. It starts the effects that are work, and sends the other
// effects, which only report what happened, to the outbox, which passes them on to the log, the
// state and other managers.
func (m *Manager) step(msg message) {
	if msg.makeInput != nil {
		msg.input = msg.makeInput()
	}
	m.mu.Lock()
	m.trackChild(msg)
	effects := m.core.Step(time.Now(), msg.input)
	m.mu.Unlock()
	if follow := m.readinessFollower.Load(); follow != nil {
		(*follow)(m.core.Ready())
	}
	if msg.recorded != nil {
		close(msg.recorded)
	}
	var reports []supervise.Effect
	for _, effect := range effects {
		if !m.act(effect) {
			reports = append(reports, effect)
		}
	}
	m.reader.start()
	m.outbox.send(reports, msg.replies)
}

// act starts an effect on processes, files or sockets, without waiting for it. It returns false for
// any other kind of effect.
func (m *Manager) act(effect supervise.Effect) bool {
	switch e := effect.(type) {
	case supervise.ReadFiles:
		m.reader.add(e)
	case supervise.Preflight:
		ctx := m.beginCommand(e.ID)
		m.spawns.add(job{service: e.Revision.Name, run: func() { m.preflight(ctx, e) }})
	case supervise.RunReload:
		ctx, c := m.beginCommand(e.ID), m.children[e.Process]
		m.spawns.add(job{service: e.Revision.Name, run: func() { m.reload(ctx, c, e) }})
	case supervise.PutFiles:
		m.spawns.add(job{service: e.Service, run: func() {
			err := m.insistOnFiles(m.cleanupContext, e.Service, e.Revision)
			m.post(supervise.FilesPut{Service: e.Service, Err: err})
		}})
	case supervise.Forgotten:
		m.removeFiles(e.Last.Name)
		// The outbox has its own part to do.
		return false
	case supervise.RunStop:
		if c := m.children[e.Process]; c != nil {
			m.traffic.reportCut(c)
			m.socketWatch.stopping(c)
			m.signals.do(c.process.WakeIfStopped)
		}
		ctx := m.beginCommand(supervise.WorkID(e.Process))
		if e.AfterFiles {
			m.spawns.add(job{service: e.Revision.Name, run: func() { go m.runStop(ctx, e) }})
		} else {
			go m.runStop(ctx, e)
		}
	case supervise.Cancel:
		m.endCommand(e.ID)
	case supervise.FindPorts:
		go func() { m.post(supervise.PortsFound{Holders: m.opts.Prober.PortHolders()}) }()
	case supervise.KeepSockets:
		m.spawns.add(job{service: e.Service, run: func() { m.keepSockets(e) }})
	case supervise.Spawn:
		ctx := m.beginCommand(supervise.WorkID(e.Process))
		m.spawns.add(job{
			service: e.Revision.Name,
			run:     func() { m.spawn(ctx, e) },
			stalled: func() { m.post(supervise.Stalled{Process: e.Process}) },
		})
	case supervise.KillEscaped:
		m.spawns.add(job{service: e.Service, run: func() { m.killEscaped(e) }})
	case supervise.PollReadiness:
		if c := m.children[e.Process]; c != nil {
			m.probe(c, e)
		}
	case supervise.WatchMemory:
		if c := m.children[e.Process]; c != nil {
			m.memoryWatch.set(c, e.Limit)
		}
	case supervise.Route:
		m.traffic.setRoute(e, m.children[e.To])
	case supervise.Drain:
		if c := m.children[e.Process]; c != nil {
			m.traffic.drain(c)
		}
	case supervise.Signal:
		if c := m.children[e.Process]; c != nil {
			asked := time.Now()
			m.traffic.reportCut(c)
			m.socketWatch.stopping(c)
			m.signals.do(func() { c.signalGroup(e.Signal, asked) })
		}
	default:
		return false
	}
	return true
}
