package supervise

import (
	"slices"

	"golang.org/x/sys/unix"
)

// stop signals one process that has no reason to run on, and reports whether there was one.
func (c *Core) stop(s *service) bool {
	c.callOffStalledSpawn(s)
	p, remains := s.processIn(starting, ready, lingering), s.processIn(lingering)
	// What a process leaves behind is ended before a restart, and when the service gives up. After any other outcome
	// it is left alone, as it may be a server that a launcher started.
	endsRemains := s.outcome.kind == noOutcome || s.outcome.kind == gaveUp
	switch {
	case p == nil:
		return false
	case s.goal.up && remains != nil && endsRemains:
		c.terminate(remains, cause{kind: remainsOfProcess})
	case s.outcome.kind == betweenRuns && p.live() && p.revision.Job:
		c.terminate(p, cause{kind: aborted})
	case s.outcome.kind == betweenRuns && p.live():
		c.terminate(p, cause{kind: becameJob})
	case s.goal.up:
		return c.giveUpOnLateProcess(s)
	case s.successorsStopping > 0:
		// The services that depend on this one stop first.
		return false
	case s.goal.cause.kind == aborted && p.phase == starting:
		// An abort does not wait for a process that has not started properly.
		p.stoppedBy = s.goal.cause
		c.kill(p)
	default:
		c.terminate(p, s.goal.cause)
	}
	return true
}

// callOffStalledSpawn keeps a stop or a shutdown from waiting for a path that hangs.
func (c *Core) callOffStalledSpawn(s *service) {
	if p := s.processIn(spawning); p != nil && p.stalled && !p.calledOff && !s.goal.up {
		p.calledOff = true
		c.emit(Cancel{WorkID(p.id)})
	}
}

// terminate begins the stop of a process. It takes the traffic away, and lets the process drain if it has had any.
func (c *Core) terminate(p *proc, why cause) {
	c.noteInterruption(p, why, why.isFailure() && why.kind != rolledBack)
	c.leaveStart(p, stopping)
	p.stoppedBy = why
	p.stopBeganAt = c.now
	c.keepRoute(p.service)
	p.draining = p.mustDrain()
	if p.draining {
		c.emit(Drain{p.id})
	} else {
		c.askToEnd(p)
	}
	c.sayStopping(p)
}

// endDrain goes on with the stop of a process, if that is draining.
func (c *Core) endDrain(p *proc) {
	if p.draining {
		p.draining = false
		c.askToEnd(p)
	}
}

// askToEnd runs a process's stop-command, if there is one, and then sends its group the stop signal.
func (c *Core) askToEnd(p *proc) {
	p.signalledAt = c.now
	if config := p.service.config; config.StopCommand != nil && p.leader {
		c.runStopCommand(p, c.plan.StopCommandFor(config, p.revision))
	} else {
		c.sendStopSignal(p)
	}
}

func (c *Core) runStopCommand(p *proc, argv []string) {
	p.inStopCommand = true
	p.stopCommand = argv
	c.emit(RunStop{
		Process:    p.id,
		Revision:   p.revision,
		Argv:       argv,
		MainPid:    p.mainPid,
		AfterFiles: c.putBackFilesForStop(p),
	})
}

func (in StopCommandEnded) apply(c *Core) {
	p := c.processes[in.Process]
	if p == nil || !p.inStopCommand {
		return
	}
	// The plan's command may have been written for the new config, as with a port that is spelled out. The command
	// that the process was started with may still work.
	own := p.revision.FilledStopCommand()
	if in.Command.failed() && p.leader && own != nil && !slices.Equal(own, p.stopCommand) {
		c.sayTriesOwnStopCommand(p, in.Command)
		c.runStopCommand(p, own)
		return
	}
	p.inStopCommand = false
	p.stopCommandResult = in.Command
	c.sayStopCommandEnded(p, in.Command)
	c.answer(p, stopCommandEnded)
}

func (p *proc) stopCommandNeverRan() bool { return p.stopCommandResult.Err != nil }

func (c *Core) sendStopSignal(p *proc) {
	if c.finishStop(p) {
		return
	}
	signal := p.service.config.StopSignal
	mayNotHaveBeenAsked := p.stopCommandNeverRan() || p.stopCommandHung
	if signal == 0 && (p.stoppedBy.kind == remainsOfProcess || mayNotHaveBeenAsked) {
		// "stop-signal: none" leaves the stop to the main process. That has gone, or may never have been asked, so
		// nothing but SIGKILL would end the group.
		signal = unix.SIGTERM
	}
	c.emit(Signal{Process: p.id, Signal: signal})
}

// wasLeftToFinish reports whether the process is a job whose stop has done nothing but wait for it.
func (p *proc) wasLeftToFinish() bool {
	return p.isJob() && p.phase == stopping && p.service.config.StopSignal == 0 && p.stopCommand == nil
}

// noteFinishedRun records the result of a job that has ended by itself during its stop.
func (c *Core) noteFinishedRun(p *proc) {
	s := p.service
	c.sayFinishedDuringStop(s.lastExit)
	result := outcome{kind: failed, exit: s.lastExit}
	if s.lastExit.clean() {
		s.succeededAt = c.now
		result = outcome{kind: jobDone, revision: p.revision}
	}
	switch {
	case s.config.Schedule != nil && result.done():
		s.schedule.failure = outcome{}
	case s.config.Schedule != nil:
		s.schedule.failure = result
	case !s.goal.up && !c.closing:
		s.outcome = result
	case s.awaitsStart() && result.done():
		// The job was to be run again, as after the restart of a requirement, but that is now needless.
		s.next.done = p.revision
	}
}

// endStopTime answers the end of the time for the present step of a stop.
func (c *Core) endStopTime(p *proc) {
	if p.draining {
		p.drainedFor = new(p.drainEndsAt().Sub(p.stopBeganAt))
		c.endDrain(p)
	} else {
		c.endKillDelay(p)
	}
}

// endKillDelay kills a process. If its stop-command has hung, the process has not been
// signalled yet, so it first gets its stop signal and a moment to act on that.
func (c *Core) endKillDelay(p *proc) {
	if p.inStopCommand {
		p.inStopCommand = false
		p.stopCommandHung = true
		p.signalledAt = c.now
		c.emit(Cancel{WorkID(p.id)})
		c.sayStopCommandHung(p)
		c.sendStopSignal(p)
		return
	}
	p.outlasted = new(p.service.config.KillDelay)
	c.sayKilled(p)
	c.kill(p)
}

func (in SignalRefused) apply(c *Core) {
	p := c.processes[in.Process]
	if p == nil {
		return
	}
	isOvertaken := p.phase == killed && in.Signal != unix.SIGKILL
	if !isOvertaken {
		p.refusal = in.Err
		c.answer(p, signalRefused)
	}
}

// endRefusedStop fails a stop whose signal was refused, as SIGKILL would be refused too. If the process had a
// stop-command, the stop waits on: that command runs as the service's user, and may have done the work.
func (c *Core) endRefusedStop(p *proc) {
	if p.stopCommand != nil {
		c.sayStopSignalRefused(p)
	} else {
		c.giveUpOnStop(p)
	}
}

func (c *Core) giveUpOnStop(p *proc) {
	p.phase = unkillable
	c.sayUnkillable(p)
}

func (c *Core) kill(p *proc) {
	c.leaveStart(p, killed)
	p.signalledAt = c.now
	p.refusal = nil
	c.emit(Signal{Process: p.id, Signal: unix.SIGKILL})
}

// finishStop forgets a process whose group is empty, and reports whether it did. It first waits for the process's
// stop-command, which could otherwise stop the next process.
func (c *Core) finishStop(p *proc) bool {
	if !p.emptied || p.inStopCommand {
		return false
	}
	c.sayStopped(p)
	c.drop(p)
	return true
}
