package supervise

import (
	"time"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// This file takes in what the owner of the core reports of a process, from its spawn to the end of its group.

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
		case s.awaitsStart():
			// The spawn was called off by a stop, but a later request wants the service after all.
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
	p.mark = in.Mark
	if s.files.inPlace.SameFiles(p.revision) {
		s.files.inPlace = p.revision.At(in.PrivatePorts)
	}
	p.revision = p.revision.At(in.PrivatePorts)
	p.generation = s.starts
	p.startedAt = c.now
	p.awaitedFrom = c.now
	p.loadedAt = c.now
	s.next = nextStart{}
	s.retry.spawnErr = nil
	s.schedule.skipped = 0
	s.auto.noteLoad(c.now)
	c.emit(GroupChanged{Config: p.revision.Config, Group: p.pid})
	c.pollReadiness(p)
	if s.latest != nil && !s.latest.revision.SamePorts(p.revision.Config) {
		c.refreshAllReadyChecks()
	}
	c.sayStarted(p)
}

func (c *Core) pollReadiness(p *proc) {
	effect := PollReadiness{Process: p.id, Ready: p.ready}
	if p.isProbedByOwnCheck() {
		effect.Check = c.plan.ReadyCheckOf(p.revision, p.ready.Check, c.configWithPortsInUse)
	}
	c.emit(effect)
}

// refreshAllReadyChecks is called when the ports that a service uses have changed. Any check may name such a port,
// even if the config of the check's own service does not.
func (c *Core) refreshAllReadyChecks() {
	for s := range c.allCopies() {
		c.refreshReadyCheck(s)
	}
}

// refreshReadyCheck resolves again the check by which a starting process is polled, if the polling has its own copy.
func (c *Core) refreshReadyCheck(s *service) {
	if p := s.newest(); p != nil && p.phase == starting && p.isProbedByOwnCheck() {
		c.pollReadiness(p)
	}
}

// isProbedByOwnCheck reports whether a process shows that it is ready by its own revision's definition of a check. The
// definition in force may be that of the process which it replaces, or that of other copies.
func (p *proc) isProbedByOwnCheck() bool {
	s := p.service
	runsBesideOthers := p == s.replacement() || s.hasSiblings()
	return p.ready.Kind == plan.ReadyByCheck && runsBesideOthers
}

// withOwnPorts returns a revision as the process would have it, with its private ports and its copy's number.
func (p *proc) withOwnPorts(revision *plan.Revision) *plan.Revision {
	return revision.At(p.revision.PrivatePorts()).AsCopy(p.service.replica)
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
		p.readinessErr = in.Err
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
	// outOfMemory means that the kernel killed the process for lack of memory.
	outOfMemory bool
	// timedOut is the job-timeout that the process ran past, or 0.
	timedOut time.Duration
	// hasSuccessCode means that the code is one of the service's "success-codes".
	hasSuccessCode bool
}

func (d death) clean() bool { return d.hasSuccessCode && d.timedOut == 0 }

// exit is a death, together with its process and its time.
type exit struct {
	death
	of   *proc
	time time.Time
	// asked means that the daemon had told the process to stop.
	asked      bool
	groupAlive bool
}

func (in Exited) apply(c *Core) {
	p := c.processes[in.Process]
	p.leader = false
	how := death{Exit: in.Exit, outOfMemory: in.OutOfMemory, timedOut: p.stoppedBy.limit}
	how.hasSuccessCode = p.service.config.IsSuccess(in.Exit.Code) && !in.OutOfMemory
	p.service.lastExit = &exit{death: how, of: p, time: c.now, asked: !p.live(), groupAlive: in.GroupAlive}
	p.output = in.Output
	if p.isFallback {
		p.service.fallbackOutput = in.Output
	}
	c.answer(p, leaderExited)
	if !in.GroupAlive {
		c.answer(p, groupEmptied)
	}
}

func (in Emptied) apply(c *Core) {
	p := c.processes[in.Process]
	if p.live() && in.Failure.Code != 0 && !p.service.config.IsSuccess(in.Failure.Code) {
		// The leader was only a launcher, and the server that it left has crashed.
		p.service.lastExit = &exit{death: death{Exit: in.Failure}, of: p, time: c.now}
		p.output = in.Output
	}
	c.answer(p, groupEmptied)
}
