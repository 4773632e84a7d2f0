package servstate

import (
	"context"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/proxy"
	"github.com/pebble/pebble/internals/sdnotify"
	"github.com/pebble/pebble/internals/servicelog"
	"github.com/pebble/pebble/internals/sockets"
	"github.com/pebble/pebble/internals/supervise"
)

// This file starts a real process whenever the core (supervise.Core, which makes every decision)
// asks for one, and reports to the core what becomes of that process.

// After a service's first process, the leader, has exited, the rest of its process group may move
// to other groups, as programs that daemonise do. The kernel sends no notification of that. So such
// a group is polled a few times, at intervals that double from firstSweep until they pass
// lastSweep.
const (
	firstSweep = 10 * time.Millisecond
	lastSweep  = 2 * time.Second
)

// child is the real process behind one of the core's ProcessIDs.
type child struct {
	manager *Manager
	id      supervise.ProcessID
	service string
	// replica is the number of the process's copy, or nil if its service has no "replicas".
	replica *int
	// revision is what the process was spawned with, at startedAt.
	revision  *plan.Revision
	startedAt time.Time
	process   *process.Process
	// uid is the user that the process was spawned as.
	uid int
	// capture receives the process's stdout and stderr.
	capture *servicelog.Capture
	// notify is nil unless the service reports its readiness with sd_notify, or has a watchdog.
	notify *sdnotify.Socket
	// sockets are the listening sockets that the daemon holds for the service, and gave to the
	// process.
	sockets []*sockets.Held
	// nonblocking is the value of O_NONBLOCK that the process's config wants on those sockets.
	nonblocking bool
	// privatePorts, portNumbers and meter are nil unless the revision has "proxy".
	privatePorts []*privatePort
	portNumbers  *plan.PrivatePorts
	meter        *proxy.Meter
	// portsConfirmed means that the process has accepted on all its private ports.
	portsConfirmed atomic.Bool
	// refusingPort is the private port that the core was last told is closed, or 0.
	refusingPort atomic.Int64
	// saidReady means that the process has sent READY=1.
	saidReady atomic.Bool
	// isFeeding means that a WATCHDOG=1 is on its way to the core.
	isFeeding atomic.Bool
	// wasAskedToEnd is true from the process's first stop-command or signal. Only the manager's loop uses it.
	wasAskedToEnd bool
	// mayEscape is true if descendants can outlive the process's group by mistake.
	mayEscape bool
	// stopProbing ends the polling of the process's readiness. Only the manager's loop uses it.
	stopProbing context.CancelFunc
	// killed is true if the daemon has sent SIGKILL, so that the death is not blamed on a lack of
	// memory.
	killed atomic.Bool

	// mu keeps the reports to the core in order: Spawned, then Exited, then Emptied. The flags say
	// which of them have been posted.
	mu                       sync.Mutex
	spawned, exited, emptied bool
}

// spawn starts a process, and reports the result to the core. It runs in the spawn queue, which
// runs forks and work on sockets one job at a time.
func (m *Manager) spawn(ctx context.Context, e supervise.Spawn) {
	defer m.running.Done()
	c := &child{manager: m, id: e.Process, service: e.Revision.Name, replica: e.Replica, stopProbing: func() {}}
	if err := c.start(ctx, e.Revision); err != nil {
		c.release()
		m.post(supervise.Spawned{Process: c.id, Err: err})
		return
	}
	m.socketWatch.started(c)
	spawned := supervise.Spawned{
		Process: c.id, Pid: c.process.Pid(), Mark: c.process.Mark(), PrivatePorts: c.portNumbers,
	}
	m.inbox.add(message{input: spawned, child: c})
	if c.notify != nil {
		go c.notify.Serve(c.process.Pid(), c.notified)
	}
	c.mu.Lock()
	c.spawned = true
	c.mu.Unlock()
	// The process may have exited already. Until now, that could not be reported.
	c.postStateChanges()
}

// start writes the service's declared files, opens its notify socket, its listening sockets and its output pipe,
// and then starts the process.
func (c *child) start(ctx context.Context, revision *plan.Revision) error {
	opts := &c.manager.opts
	config, err := c.prepare(ctx, revision)
	if err != nil {
		return err
	}
	spec, err := processSpec(config, config.Argv, nil)
	if err != nil {
		return err
	}
	uid, gid := os.Getuid(), os.Getgid()
	if spec.Account != nil {
		uid, gid = spec.Account.UID, spec.Account.GID
	}
	c.uid = uid
	if config.Ready.Kind == plan.ReadyByNotify || config.Watchdog > 0 {
		c.notify, err = sdnotify.Open(sdnotify.Dirs(opts.Dir), uid, gid)
		if err != nil {
			return err
		}
		vars := map[string]string{"NOTIFY_SOCKET": c.notify.Address()}
		if config.Watchdog > 0 {
			vars["WATCHDOG_USEC"] = strconv.FormatInt(config.Watchdog.Microseconds(), 10)
		}
		spec, err = processSpec(config, config.Argv, vars)
		if err != nil {
			return err
		}
	}
	if err := c.manager.openPublicPorts(ctx, config); err != nil {
		return err
	}
	c.sockets, err = c.manager.sockets.Open(ctx, config.Name, config.Listen, spec.Account)
	if err != nil {
		return err
	}
	for i, socket := range c.sockets {
		spec.Sockets = append(spec.Sockets, socket.Pass(config.Listen[i].Name))
	}
	// A job that runs once is often meant to leave a server behind. One on a schedule would leave another at each run.
	runsOnce := config.Job && config.Schedule == nil
	c.mayEscape = config.StopMode == plan.StopGroup && !runsOnce
	c.nonblocking = config.Nonblocking
	c.applySocketFlags()
	c.capture, err = opts.Logs.Capture(config.Name, c.replica)
	if err != nil {
		return err
	}
	defer c.capture.File.Close()
	spec.DeathSignal = config.StopSignal
	spec.Stdout = c.capture.File
	spec.Stderr = c.capture.File
	// The reaper calls Changed with its lock held, and postStateChanges needs that lock.
	spec.Changed = func() { go c.postStateChanges() }
	c.process, err = opts.Reaper.Start(ctx, spec)
	c.startedAt = time.Now()
	return err
}

func (c *child) applySocketFlags() {
	for _, socket := range c.sockets {
		socket.SetNonblocking(c.nonblocking)
	}
}

// postStateChanges tells the core what has changed since the last report: a background server (a
// program that has daemonised) has become the main process, the main process has exited, or the
// process's group has emptied. It may be called at any time and any number of times.
func (c *child) postStateChanges() {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.spawned, c.emptied:
		// It is too early to report anything, or the final report has been made.
	case !isClosed(c.process.Exited()):
		if main := c.process.Main(); main != 0 && main != c.process.Pid() {
			c.manager.post(supervise.Followed{Process: c.id, Pid: main})
		}
	case !c.exited:
		c.exited = true
		c.reportTakenPort()
		c.emptied = isClosed(c.process.Gone())
		report := supervise.Exited{Process: c.id, Exit: c.process.Wait(), GroupAlive: !c.emptied}
		report.OutOfMemory = c.wasKilledForMemory(report.Exit)
		report.Output.Lines, report.Output.More = c.capture.Tail()
		c.manager.post(report)
		if !c.emptied {
			c.sweepAfter(firstSweep)
		}
	case isClosed(c.process.Gone()):
		c.emptied = true
		report := supervise.Emptied{Process: c.id, Failure: c.process.OrphanFailure()}
		report.Output.Lines, report.Output.More = c.capture.Tail()
		c.manager.post(report)
	}
}

// sweepAfter checks after a pause whether the group has emptied, and repeats with a longer pause if
// not. When GroupAlive finds the group empty, the reaper calls postStateChanges.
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

// notified passes an sd_notify message on to the core.
func (c *child) notified(message sdnotify.Message) {
	if message.Extend > 0 {
		c.manager.post(supervise.Extended{Process: c.id, By: message.Extend})
	}
	// A worker may send one after each piece of work, and must not fill the core's inbox.
	if message.Watchdog && c.isFeeding.CompareAndSwap(false, true) {
		c.manager.inbox.add(c.feeding())
	}
	// A process that has the socket only for its watchdog shows that it is ready in another way.
	if !message.Ready || c.revision.Ready.Kind != plan.ReadyByNotify {
		return
	}
	c.saidReady.Store(true)
	// A proxied process is found ready by the polling of its private ports, unless that has seen them already.
	if len(c.privatePorts) == 0 || c.portsConfirmed.Load() {
		c.postReady()
	}
}

func (c *child) feeding() message {
	return message{makeInput: func() supervise.Input {
		c.isFeeding.Store(false)
		return supervise.WatchdogFed{Process: c.id}
	}}
}

// postReady tells the core that the process is ready. Any wrapper script has executed the real
// server by now, so this is also the time to record the server's command line.
func (c *child) postReady() {
	c.manager.post(supervise.Probed{Process: c.id})
	c.process.RememberCommand()
}

// signalGroup signals the process's group, and tells the core if the kernel refuses. Any other
// error means that the group has ended, which the core will hear of anyway.
func (c *child) signalGroup(sig unix.Signal, asked time.Time) {
	if sig == unix.SIGKILL {
		c.killed.Store(true)
	}
	if sig == 0 {
		c.process.WakeIfStopped()
	}
	if err := c.process.SignalGroupAsOf(sig, asked); process.IsRefused(err) {
		c.manager.post(supervise.SignalRefused{Process: c.id, Signal: sig, Err: err})
	}
}

func (c *child) signalMain(sig unix.Signal) error {
	if sig == unix.SIGKILL {
		c.killed.Store(true)
	}
	c.expectReload(0)
	return c.process.Signal(sig)
}

// wasKilledForMemory reports whether the kernel's OOM killer caused an exit. A plain exit code of
// 137 is considered too, because that is how a shell reports that its child got SIGKILL.
func (c *child) wasKilledForMemory(exit process.Exit) bool {
	ask := c.manager.opts.KilledForMemory
	return exit.Code == 128+int(unix.SIGKILL) && !c.killed.Load() && ask != nil && ask()
}

// release frees what the child holds, after a failed start or at shutdown.
func (c *child) release() {
	c.stopProbing()
	c.notify.Close()
	c.closePrivatePorts()
}

// trackChild updates m.children and m.commands for an input that the core is about to get, so that
// they agree with the core's state. The caller holds mu.
func (m *Manager) trackChild(msg message) {
	forget := func(id supervise.ProcessID) {
		c := m.children[id]
		delete(m.children, id)
		c.stopProbing()
		c.closePrivatePorts()
		m.socketWatch.ended(c)
		m.memoryWatch.set(c, 0)
		if c.mayEscape {
			m.escapeWatch.noteEnd(c)
		}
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
