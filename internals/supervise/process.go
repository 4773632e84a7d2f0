package supervise

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// killWait is how long a group may outlast SIGKILL before its stop has failed.
const killWait = 5 * time.Second

// proc is one process of a service, and the group that it leads.
type proc struct {
	id      ProcessID
	service *service
	// config is what it was spawned or last reloaded with.
	config *plan.Effective
	ready  plan.Readiness

	phase      phase
	leader     bool // has not exited
	pid        int
	generation uint64
	reloads    uint64

	startedBy cause
	startedAt time.Time
	// requested means that a request started it, and fresh that its checks owe it a clean slate.
	requested, fresh bool
	// keepsOldConfig means that it was started so because the plan's has failed.
	keepsOldConfig bool

	// While it is starting.
	awaitedFrom, extendedTo time.Time
	overdue                 bool
	unready                 error

	// Once it is ready. proven means that its config has finished any trial.
	readyAt time.Time
	proven  bool

	// Once it is told to stop. superseded means that its replacement serves by then.
	stoppedBy   cause
	signalledAt time.Time
	superseded  bool
	// outlasted is the kill-delay that it did not stop within, if so.
	outlasted *time.Duration

	// output is its last lines, once its leader has exited.
	output Output
}

type phase uint8

const (
	spawning   phase = iota
	starting         // not ready yet
	ready            // its leader may have left the group behind as a daemon
	lingering        // its leader has ended unasked, and its group is not empty
	stopping         // it has had its stop signal
	killed           // it has had SIGKILL
	unkillable       // it stays on record, so that no second copy starts beside it
)

// live reports whether the process is up, or coming up.
func (p *proc) live() bool { return p.phase <= ready }

func (p *proc) isJob() bool { return p.ready.Kind == plan.ReadyByExit }

// fact is something that has happened to a process.
type fact uint8

const (
	passedProbe fact = iota
	leaderExited
	groupEmptied
	timeUp
)

// answer is each phase's answer to each fact. What is not listed changes nothing.
// A spawning process hears only Spawned, below.
func (c *Core) answer(p *proc, f fact) {
	type on struct {
		phase
		fact
	}
	switch (on{p.phase, f}) {
	case on{starting, passedProbe}:
		c.sayReady(p)
		c.becomeReady(p)
	case on{starting, timeUp}:
		c.endStartTime(p)
	case on{ready, timeUp}:
		c.endTrialTime(p)
	case on{starting, leaderExited}, on{ready, leaderExited}:
		c.takeExitAction(p)
	case on{starting, groupEmptied}, on{ready, groupEmptied}:
		c.loseDaemon(p)

	case on{lingering, groupEmptied}:
		c.drop(p)

	case on{stopping, timeUp}:
		p.outlasted = new(p.service.config.KillDelay)
		c.sayKilled(p)
		c.kill(p)
	case on{killed, timeUp}:
		p.phase = unkillable
		c.sayUnkillable(p)
	case on{stopping, groupEmptied}, on{killed, groupEmptied}, on{unkillable, groupEmptied}:
		c.sayStopped(p)
		c.drop(p)
	}
	c.touch(p.service)
}

// deadline returns when the process's time in its phase is up, or the zero time.
func (p *proc) deadline() time.Time {
	config := p.service.config
	switch {
	case p.phase == starting && p.ready.Timed():
		return p.startedAt.Add(p.ready.Wait)
	case p.phase == starting && !p.isJob() && !p.overdue:
		return p.readyBy(p.awaitedFrom)
	case p.phase == ready && p == p.service.replacement():
		return p.startedAt.Add(plan.OkayDelay)
	case p.phase == ready && !p.proven:
		return p.readyAt.Add(config.Update.Monitor)
	case p.phase == stopping:
		return p.signalledAt.Add(config.KillDelay)
	case p.phase == killed:
		return p.signalledAt.Add(killWait)
	}
	return time.Time{}
}

// readyBy returns the end of a ready timeout that begins at a time.
func (p *proc) readyBy(from time.Time) time.Time { return latest(from.Add(p.ready.Wait), p.extendedTo) }

// passDeadline acts on one deadline that has come, and reports whether there was one.
func (c *Core) passDeadline(s *service) bool {
	for _, p := range s.processes {
		if c.due(p.deadline()) {
			c.answer(p, timeUp)
			return true
		}
	}
	return c.advanceBackoff(s)
}

func (in Spawned) record(c *Core) {
	p := c.processes[in.Process]
	s := p.service
	c.spawning--
	c.touch(s)
	c.lookSoon(s)
	if in.Err != nil {
		c.drop(p)
		c.failSpawn(s, p, in.Err)
		return
	}
	s.starts++
	if s.starts > 1 {
		s.restarts[p.startedBy.class()]++
	}
	p.phase = starting
	p.leader = true
	p.pid = in.Pid
	p.generation = s.starts
	p.startedAt = c.now
	p.awaitedFrom = c.now
	s.next = nextStart{}
	s.retry.spawnErr = nil
	s.auto.configLoaded(c.now)
	c.emit(GroupChanged{Config: p.config.Config, Group: p.pid})
	c.emit(Probe{p.id, p.ready})
	c.sayStarted(p)
}

func (in Probed) record(c *Core) {
	switch p := c.processes[in.Process]; {
	case p == nil:
	case in.Err != nil:
		p.unready = in.Err
	default:
		c.answer(p, passedProbe)
	}
}

func (in Extended) record(c *Core) {
	if p := c.processes[in.Process]; p != nil && p.phase == starting && !p.overdue {
		p.extendedTo = c.now.Add(in.By)
		c.touch(p.service)
	}
}

// exit is how and when a leader ended.
type exit struct {
	process.Exit
	of         *proc
	time       time.Time
	asked      bool
	groupAlive bool
}

func (in Exited) record(c *Core) {
	p := c.processes[in.Process]
	p.leader = false
	p.service.lastExit = &exit{Exit: in.Exit, of: p, time: c.now, asked: !p.live(), groupAlive: in.GroupAlive}
	p.output = in.Output
	c.answer(p, leaderExited)
	if !in.GroupAlive {
		c.answer(p, groupEmptied)
	}
}

func (in Emptied) record(c *Core) { c.answer(c.processes[in.Process], groupEmptied) }

// leaveStart moves a process on, and ends any polling of its readiness.
func (c *Core) leaveStart(p *proc, to phase) {
	if p.phase == starting {
		c.emit(Probe{Process: p.id})
	}
	p.phase = to
}

func (c *Core) becomeReady(p *proc) {
	s := p.service
	c.leaveStart(p, ready)
	p.readyAt = c.now
	p.overdue = false
	s.retry.neverStarted = false
	p.proven = !s.config.Update.Rollback
	if p.proven && p != s.replacement() || s.lastGood == nil {
		s.lastGood = p.config
	}
}

// endStartTime leaves a process that is not ready alone: a database may be recovering.
func (c *Core) endStartTime(p *proc) {
	if p.ready.Timed() {
		c.becomeReady(p)
		return
	}
	p.overdue = true
	c.sayOverdue(p)
}

// endTrialTime has a replacement take over, or a config count as good.
func (c *Core) endTrialTime(p *proc) {
	s := p.service
	if p == s.replacement() {
		c.handOver(p)
	} else {
		p.proven = true
	}
	if p.proven {
		s.lastGood = p.config
	}
}

// handOver stops the process that a replacement takes the place of.
func (c *Core) handOver(to *proc) {
	old := to.service.serving()
	old.superseded = true
	c.terminate(old, to.startedBy)
}

// terminate asks a process's group to end.
func (c *Core) terminate(p *proc, why cause) {
	c.leaveStart(p, stopping)
	p.stoppedBy = why
	p.signalledAt = c.now
	c.emit(Signal{Process: p.id, Signal: p.service.config.StopSignal})
	c.sayStopping(p)
}

func (c *Core) kill(p *proc) {
	c.leaveStart(p, killed)
	p.signalledAt = c.now
	c.emit(Signal{Process: p.id, Signal: unix.SIGKILL})
}

// drop forgets a process that never began, or whose group is empty.
func (c *Core) drop(p *proc) {
	p.service.processes = without(p.service.processes, p)
	delete(c.processes, p.id)
	if p.pid != 0 {
		c.emit(GroupChanged{Config: p.config.Config, Group: p.pid, Empty: true})
	}
}

// stop signals one process that has no reason to run on, and reports whether there was one.
func (c *Core) stop(s *service) bool {
	p := s.processIn(starting, ready, lingering)
	switch remains := s.processIn(lingering); {
	case p == nil:
		return false
	case s.goal.up && remains != nil && s.outcome.kind == noOutcome:
		c.terminate(remains, cause{kind: remainsOfProcess})
	case s.goal.up:
		return c.giveUpOnLateProcess(s)
	case s.successorsStopping > 0:
		return false
	case s.goal.cause.kind == aborted && p.phase == starting:
		p.stoppedBy = s.goal.cause
		c.kill(p)
	default:
		c.terminate(p, s.goal.cause)
	}
	return true
}
