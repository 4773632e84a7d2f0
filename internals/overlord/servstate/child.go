package servstate

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/sdnotify"
	"github.com/pebble/pebble/internals/servicelog"
	"github.com/pebble/pebble/internals/sockets"
	"github.com/pebble/pebble/internals/supervise"
)

// The kernel does not tell when the members of a leaderless group move out, as
// daemons do. So such a group is looked at a few times, at doubling intervals.
const (
	firstSweep = 10 * time.Millisecond
	lastSweep  = 2 * time.Second
)

// child is the real process behind one of the core's.
type child struct {
	manager *Manager
	id      supervise.ProcessID
	service string
	process *process.Process
	capture *servicelog.Capture
	notify  *sdnotify.Socket
	// sockets are those that it was given, and nonblocking is how its config wants them.
	sockets     []*sockets.Held
	nonblocking bool
	// stopProbing ends the polling of its readiness. Only the loop uses it.
	stopProbing context.CancelFunc
	killed      atomic.Bool // by the daemon

	// mu keeps its news in order: Spawned, Exited, Emptied.
	mu                       sync.Mutex
	spawned, exited, emptied bool
}

func (m *Manager) spawn(ctx context.Context, e supervise.Spawn) {
	defer m.running.Done()
	c := &child{manager: m, id: e.Process, service: e.Config.Name, stopProbing: func() {}}
	if err := c.start(ctx, e.Config); err != nil {
		c.release()
		m.post(supervise.Spawned{Process: c.id, Err: err})
		return
	}
	m.socketWatch.started(c)
	m.inbox.add(message{input: supervise.Spawned{Process: c.id, Pid: c.process.Pid()}, child: c})
	if c.notify != nil {
		go c.notify.Serve(c.process.Pid(), c.notified)
	}
	c.mu.Lock()
	c.spawned = true
	c.mu.Unlock()
	c.postStateChanges()
}

func (c *child) start(ctx context.Context, config *plan.Effective) error {
	opts := &c.manager.opts
	spec, err := processSpec(config, config.Argv, nil)
	if err != nil {
		return err
	}
	if config.Ready.Kind == plan.ReadyByNotify {
		uid, gid := os.Getuid(), os.Getgid()
		if spec.Account != nil {
			uid, gid = spec.Account.UID, spec.Account.GID
		}
		if c.notify, err = sdnotify.Open(sdnotify.Dirs(opts.Dir), uid, gid); err != nil {
			return err
		}
		if spec, err = processSpec(config, config.Argv, map[string]string{"NOTIFY_SOCKET": c.notify.Address()}); err != nil {
			return err
		}
	}
	if c.sockets, err = c.manager.sockets.Open(ctx, config.Name, config.Listen, spec.Account); err != nil {
		return err
	}
	for i, socket := range c.sockets {
		spec.Sockets = append(spec.Sockets, socket.Pass(config.Listen[i].Name))
	}
	c.nonblocking = config.Nonblocking
	c.applySocketFlags()
	if c.capture, err = opts.Logs.Capture(config.Name); err != nil {
		return err
	}
	defer c.capture.File.Close()
	spec.Stdout, spec.Stderr = c.capture.File, c.capture.File
	spec.Changed = func() { go c.postStateChanges() }
	c.process, err = opts.Reaper.Start(ctx, spec)
	return err
}

func (c *child) applySocketFlags() {
	for _, socket := range c.sockets {
		socket.SetNonblocking(c.nonblocking)
	}
}

// postStateChanges posts whatever the core has yet to hear of the process.
func (c *child) postStateChanges() {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.spawned, c.emptied:
	case !isClosed(c.process.Exited()):
		if main := c.process.Main(); main != 0 && main != c.process.Pid() {
			c.manager.post(supervise.Followed{Process: c.id, Pid: main})
		}
	case !c.exited:
		c.exited = true
		c.emptied = isClosed(c.process.Gone())
		news := supervise.Exited{Process: c.id, Exit: c.process.Wait(), GroupAlive: !c.emptied}
		news.OutOfMemory = c.wasKilledForMemory(news.Exit)
		news.Output.Lines, news.Output.More = c.capture.Tail()
		c.manager.post(news)
		if !c.emptied {
			c.sweepAfter(firstSweep)
		}
	case isClosed(c.process.Gone()):
		c.emptied = true
		news := supervise.Emptied{Process: c.id, Failure: c.process.OrphanFailure()}
		news.Output.Lines, news.Output.More = c.capture.Tail()
		c.manager.post(news)
	}
}

func (c *child) sweepAfter(pause time.Duration) {
	time.AfterFunc(pause, func() {
		if c.process.GroupAlive() && pause < lastSweep {
			c.sweepAfter(2 * pause)
		}
	})
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

func (c *child) notified(message sdnotify.Message) {
	if message.Extend > 0 {
		c.manager.post(supervise.Extended{Process: c.id, By: message.Extend})
	}
	if message.Ready {
		c.sayReady()
	}
}

// sayReady tells the core that the process is ready. Any wrapper has executed the server by now.
func (c *child) sayReady() {
	c.manager.post(supervise.Probed{Process: c.id})
	c.process.RememberCommand()
}

// signalGroup tells the core of a refusal. Any other error means that the group has ended,
// which the core will hear of anyway.
func (c *child) signalGroup(sig unix.Signal, asked time.Time) {
	if sig == unix.SIGKILL {
		c.killed.Store(true)
	}
	if err := c.process.SignalGroupAsOf(sig, asked); process.IsRefused(err) {
		c.manager.post(supervise.SignalRefused{Process: c.id, Signal: sig, Err: err})
	}
}

func (c *child) signalMain(sig unix.Signal) error {
	if sig == unix.SIGKILL {
		c.killed.Store(true)
	}
	return c.process.Signal(sig)
}

// sendReloadSignal fails a reload only for a refusal. If the process has just ended, the next one has the new files.
func (c *child) sendReloadSignal(e supervise.RunReload) {
	result := supervise.Reloaded{ID: e.ID}
	if err := c.signalMain(e.Config.ReloadSignal); process.IsRefused(err) {
		result.Command.Err = err
	}
	c.manager.post(result)
}

// wasKilledForMemory takes 137 for a kill too, which is how a shell reports its child's.
func (c *child) wasKilledForMemory(exit process.Exit) bool {
	ask := c.manager.opts.KilledForMemory
	return exit.Code == 128+int(unix.SIGKILL) && !c.killed.Load() && ask != nil && ask()
}

func (c *child) release() {
	c.stopProbing()
	c.notify.Close()
}

// trackChild keeps the children and commands in step with the core's. The caller holds mu.
func (m *Manager) trackChild(msg message) {
	forget := func(id supervise.ProcessID) {
		c := m.children[id]
		delete(m.children, id)
		c.stopProbing()
		m.socketWatch.ended(c)
		if c.notify != nil {
			m.signals.do(c.notify.Close)
		}
	}
	switch in := msg.input.(type) {
	case supervise.Spawned:
		m.endCommand(supervise.WorkID(in.Process))
		if msg.child != nil {
			m.children[in.Process] = msg.child
		}
	case supervise.Exited:
		if !in.GroupAlive {
			forget(in.Process)
		}
	case supervise.Emptied:
		forget(in.Process)
	case supervise.Preflighted:
		m.endCommand(in.ID)
	case supervise.Reloaded:
		m.endCommand(in.ID)
	case supervise.StopCommandEnded:
		m.endCommand(supervise.WorkID(in.Process))
	}
}
