package supervise

import (
	"time"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

const (
	// killWait is how long a group may outlast SIGKILL before its stop has failed.
	killWait = 5 * time.Second
	// signalGrace is how long a process has between its stop signal and SIGKILL, if its
	// stop-command has used up the whole kill-delay.
	signalGrace = 2 * time.Second
)

// proc is one process of a service, and the group that it leads.
type proc struct {
	id      ProcessID
	service *service
	// revision is what the process was spawned or last reloaded with.
	revision *plan.Revision
	// edited names the declared files that someone else has changed since then.
	edited plan.Changes
	ready  plan.Readiness

	phase  phase
	leader bool // has not exited
	// pid is its group's id too. mainPid differs once a daemon that it left is followed.
	pid, mainPid int
	generation   uint64
	// reloads counts the reloads, and revisionReloads those that began a trial or went back from one.
	reloads, revisionReloads uint64
	// owesReload means that a bad reload has been undone, and the process has yet to load its old files again.
	owesReload bool

	startedBy  cause
	startedAt  time.Time
	requested  bool // a request started it
	deliberate bool // see View.Deliberate
	// isFallback means that it was started so because the plan's has failed.
	isFallback bool

	// While it is spawning. stalled means that other spawns no longer wait for this one,
	// and calledOff that it has been told to give up.
	stalled, calledOff bool

	// While it is starting.
	awaitedFrom, extendedTo time.Time
	overdue                 bool
	unready                 error

	readyAt time.Time
	// loadedAt is when the process was spawned, or was last reloaded with a revision that has a trial.
	loadedAt time.Time
	// trialFrom is when the process became ready, or was last reloaded with a revision that has a trial.
	trialFrom time.Time
	// proven means that its revision has finished any trial, and rolledBack that it has failed one.
	proven, rolledBack bool
	// tookOver means that the process was ready before the one that it replaced was told to stop.
	tookOver bool

	// Once it is told to stop. superseded means that its replacement serves by then.
	stoppedBy   cause
	signalledAt time.Time
	superseded  bool
	// blocksStart means that the process holds something that the next one needs, so the two cannot overlap.
	blocksStart bool
	// inStopCommand means that its stop-command runs, and emptied that its group has not waited for that.
	inStopCommand, emptied bool
	// hadStopCommand means that it was asked to stop by a command, and stopCommandHung that
	// the command was still running at kill-delay.
	hadStopCommand, stopCommandHung bool
	// outlasted is the kill-delay that it did not stop within, if so.
	outlasted *time.Duration
	// refusal is why the kernel would not deliver its last signal, if so.
	refusal error

	// output is its last lines, once its leader has exited.
	output Output
}

type phase uint8

const (
	spawning   phase = iota
	starting         // not ready yet
	ready            // its leader may have left the group behind as a daemon
	lingering        // its leader has ended unasked, and its group is not empty
	stopping         // it has had its stop-command, and then its stop signal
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
	stopCommandEnded
	signalRefused
	timeUp
)

// answer is each phase's answer to each fact. What is not listed changes nothing.
// A spawning process hears only Stalled and Spawned, below.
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

	case on{stopping, stopCommandEnded}:
		c.sendStopSignal(p)
	case on{stopping, timeUp}:
		c.endKillDelay(p)
	case on{stopping, leaderExited}, on{killed, leaderExited}, on{unkillable, leaderExited}:
		if p.stoppedBy.kind == jobTimedOut {
			c.takeExitAction(p)
		} else if p.wasLeftToFinish() {
			c.noteFinishedRun(p)
		}
	case on{stopping, signalRefused}:
		c.endRefusedStop(p)
	case on{killed, timeUp}, on{killed, signalRefused}:
		c.giveUpOnStop(p)
	case on{stopping, groupEmptied}, on{killed, groupEmptied}, on{unkillable, groupEmptied}:
		p.emptied = true
		c.finishStop(p)
	}
	c.touch(p.service)
}

// deadline returns when the process's time in its phase is up, or the zero time.
func (p *proc) deadline() time.Time {
	config := p.service.config
	switch {
	case p.phase == starting && p.ready.Timed():
		return p.startedAt.Add(p.ready.Wait)
	case p.phase == starting && p.isJob() && config.JobTimeout > 0:
		return p.startedAt.Add(config.JobTimeout)
	case p.phase == starting && !p.isJob() && !p.overdue:
		return p.readyBy(p.awaitedFrom)
	case p.phase == starting && p.overdue:
		return p.turnEndsAt()
	case p.phase == ready && p == p.service.replacement():
		return p.startedAt.Add(plan.OkayDelay)
	case p.phase == ready && !p.proven:
		return p.trialFrom.Add(config.Update.Monitor)
	case p.phase == stopping && p.stopCommandHung:
		return p.signalledAt.Add(signalGrace)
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

func (in Spawned) apply(c *Core) {
	p := c.processes[in.Process]
	s := p.service
	if !p.stalled {
		c.spawning--
	}
	c.touch(s)
	c.scheduleAutoReplan(s)
	if in.Err != nil {
		c.drop(p)
		switch {
		case !p.calledOff:
			c.failSpawn(s, p, in.Err)
		case s.awaitsStart(): // a later request wants the service after all
			s.next.cause = p.startedBy
		}
		return
	}
	s.starts++
	if s.starts > 1 && p.startedBy.kind != isScheduled {
		s.restarts[p.startedBy.class()]++
	}
	p.phase = starting
	p.leader = true
	p.pid = in.Pid
	p.mainPid = in.Pid
	p.generation = s.starts
	p.startedAt = c.now
	p.awaitedFrom = c.now
	p.loadedAt = c.now
	s.next = nextStart{}
	s.retry.spawnErr = nil
	s.schedule.skipped = 0
	s.auto.noteLoad(c.now)
	c.emit(GroupChanged{Config: p.revision.Config, Group: p.pid})
	c.emit(PollReadiness{p.id, p.ready})
	c.sayStarted(p)
}

func (in Stalled) apply(c *Core) {
	if p := c.processes[in.Process]; p != nil && p.phase == spawning && !p.stalled {
		p.stalled = true
		c.spawning--
		c.touch(p.service)
	}
}

func (in Followed) apply(c *Core) {
	if p := c.processes[in.Process]; p.mainPid != in.Pid {
		p.mainPid = in.Pid
		c.sayFollowed(p)
	}
}

func (in Probed) apply(c *Core) {
	switch p := c.processes[in.Process]; {
	case p == nil:
	case in.Err != nil:
		p.unready = in.Err
	default:
		c.answer(p, passedProbe)
	}
}

func (in Extended) apply(c *Core) {
	if p := c.processes[in.Process]; p != nil && p.phase == starting && !p.overdue {
		p.extendedTo = c.now.Add(in.By)
		c.touch(p.service)
	}
}

// death is how a leader ended. The cause of the next start holds one, so it must not point to
// the process that died: each process would then keep all those before it in memory.
type death struct {
	process.Exit
	// outOfMemory means that the kernel killed it, and timedOut is the job-timeout that it ran past, or 0.
	outOfMemory bool
	timedOut    time.Duration
}

func (d death) clean() bool { return d.Code == 0 && d.timedOut == 0 }

// exit is a death, with whose it was and when.
type exit struct {
	death
	of         *proc
	time       time.Time
	asked      bool
	groupAlive bool
}

func (in Exited) apply(c *Core) {
	p := c.processes[in.Process]
	p.leader = false
	how := death{Exit: in.Exit, outOfMemory: in.OutOfMemory, timedOut: p.stoppedBy.limit}
	p.service.lastExit = &exit{death: how, of: p, time: c.now, asked: !p.live(), groupAlive: in.GroupAlive}
	p.output = in.Output
	c.answer(p, leaderExited)
	if !in.GroupAlive {
		c.answer(p, groupEmptied)
	}
}

func (in Emptied) apply(c *Core) {
	p := c.processes[in.Process]
	if p.live() && in.Failure.Code != 0 { // a launcher's daemon has crashed
		p.service.lastExit = &exit{death: death{Exit: in.Failure}, of: p, time: c.now}
		p.output = in.Output
	}
	c.answer(p, groupEmptied)
}

// leaveStart moves a process on, and ends any polling of its readiness.
func (c *Core) leaveStart(p *proc, to phase) {
	if p.phase == starting {
		c.emit(PollReadiness{Process: p.id})
	}
	p.phase = to
}

func (c *Core) becomeReady(p *proc) {
	s := p.service
	c.leaveStart(p, ready)
	p.readyAt = c.now
	p.overdue = false
	s.retry.neverStarted = false
	c.beginTrial(p)
}

// endStartTime leaves a process that is not ready alone: a database may be recovering.
func (c *Core) endStartTime(p *proc) {
	if p.ready.Timed() {
		c.becomeReady(p)
		return
	}
	if p.isJob() {
		c.terminate(p, cause{kind: jobTimedOut, limit: p.service.config.JobTimeout})
		return
	}
	if p.overdue {
		c.endLateTurn(p)
		return
	}
	p.overdue = true
	c.sayOverdue(p)
}

// handOver stops the process that a replacement takes the place of.
func (c *Core) handOver(to *proc) {
	old := to.service.serving()
	old.superseded = true
	to.tookOver = true
	to.service.updateRetry.noteSuccess()
	c.terminate(old, to.startedBy)
}

// drop forgets a process that never began, or whose group is empty.
func (c *Core) drop(p *proc) {
	p.service.processes = without(p.service.processes, p)
	delete(c.processes, p.id)
	c.wakePortWaiters(p.service)
	if p.pid != 0 {
		c.emit(GroupChanged{Config: p.revision.Config, Group: p.pid, Empty: true})
	}
}
