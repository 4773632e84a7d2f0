package supervise

import (
	"time"

	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

const (
	// killWait is how long a group may outlast SIGKILL before its stop has failed.
	killWait = 5 * time.Second
	// signalGrace is how long a process has between its stop signal and SIGKILL, if its
	// stop-command has used up the whole kill-delay.
	signalGrace = 2 * time.Second
	// pauseLateness is how late the daemon must come to the end of a ready timeout to conclude that it was paused,
	// as by "docker pause" or a migration of its machine. The timeout then begins again.
	pauseLateness = time.Second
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

	phase phase
	// leader is true until the process that was spawned has exited. Others of its group may outlive it.
	leader bool
	// pid is also the id of the process's group. mainPid differs from it once a server that the process left
	// running in the background has become the main process.
	pid, mainPid int
	// mark is the number by which the process's descendants can be recognised.
	mark process.Mark
	// generation numbers the service's processes, from 1.
	generation uint64
	// reloads counts the reloads, and revisionReloads those that began a trial or went back from one.
	reloads, revisionReloads uint64
	// owesReload means that the process has yet to load its own files again, after a bad reload or an outside edit.
	owesReload bool

	startedBy cause
	startedAt time.Time
	// requested means that a request started the process. deliberate is as in nextStart.
	requested, deliberate bool
	// isFallback means that the process runs an older revision, because the wanted one has failed or has to wait.
	isFallback bool

	// stalled means that the spawn is slow, so other spawns no longer wait for it. calledOff means that it has been
	// told to give up.
	stalled, calledOff bool

	// awaitedFrom is when the ready timeout began, and extendedTo is the later end that the process has asked for.
	awaitedFrom, extendedTo time.Time
	// overdue means that the process is still not ready after its timeout.
	overdue bool
	// readinessErr is how the last test of readiness failed, or nil.
	readinessErr error

	readyAt time.Time
	// loadedAt is when the process was spawned, or was last reloaded with a revision that has a trial.
	loadedAt time.Time
	// trialFrom is when the process became ready, or was last reloaded with a revision that has a trial.
	trialFrom time.Time
	// awaitedChecks has the checks that must pass once before the trial can end.
	awaitedChecks []string
	// proven means that its revision has finished any trial, and rolledBack that it has failed one.
	proven, rolledBack bool
	// failedTrial means that the process has failed while on trial, whether or not its revision was to blame.
	failedTrial bool
	// beganAsReplacement means that the process was spawned beside an older one, under "start-first".
	beganAsReplacement bool
	// tookOver means that the process was ready before the one that it replaced was told to stop.
	tookOver bool
	// mustGoBack means that another copy has failed with the process's revision, which has been rolled back.
	mustGoBack bool
	// reloadedAt is when the process was reloaded in a roll. It is zero once the roll has stopped waiting for it.
	reloadedAt time.Time

	renewal renewal
	// luck is a random number from 0 to 1, by which the process outlives its max-lifetime.
	luck float64
	// watchedLimit is the memory-limit that the process is sampled for, or 0. samplesOver counts the samples in a row
	// that have been above it.
	watchedLimit int64
	samplesOver  int
	// fedAt is when the process last sent WATCHDOG=1.
	fedAt time.Time
	// lastChanceUntil is when the process counts as hung. It is zero unless its watchdog has run out since fedAt.
	lastChanceUntil time.Time

	// hadTraffic means that the proxy has been told to send clients to the process.
	hadTraffic bool
	errorCount errorCount
	doubt      doubt
	// failingChecks has the checks whose last probe of this very copy has failed.
	failingChecks []checkrules.Failing
	// failingServiceChecks is the same for the checks that probe the service as a whole.
	failingServiceChecks []checkrules.Failing
	// failedBeforeReload means that the process was failing a check when its latest reload began.
	failedBeforeReload bool
	// refusingPort is a private port that the process has closed although it gets traffic, or 0.
	refusingPort int

	// stoppedBy is why the process was told to stop, at stopBeganAt. signalledAt is when it was last signalled.
	stoppedBy                cause
	stopBeganAt, signalledAt time.Time
	// draining means that the process gets no more traffic, and is left alone until its open work has ended.
	draining bool
	// drainedFor is how long the process had drained when its time was up, or nil. cut is what it still had open.
	drainedFor *time.Duration
	cut        WorkCut
	// superseded means that the process was told to stop because its replacement had taken over.
	superseded bool
	// blocksStart means that the process holds something that the next one needs, so the two cannot overlap.
	blocksStart bool
	// inStopCommand means that the process's stop-command is running. emptied means that its group is empty, in which
	// case the process is kept only until that command ends.
	inStopCommand, emptied bool
	// stopCommand is the command by which the process was last asked to stop, or nil.
	stopCommand []string
	// stopCommandResult is how that command ended, if it has.
	stopCommandResult CommandResult
	// stopCommandHung means that the command was still running at kill-delay.
	stopCommandHung bool
	// outlasted is the kill-delay within which the process failed to stop, or nil.
	outlasted *time.Duration
	// refusal is why the kernel would not deliver the last signal, or nil.
	refusal error

	// output is the process's last lines, once its leader has exited.
	output Output
}

type phase uint8

const (
	spawning phase = iota
	// starting means that the process is not ready yet.
	starting
	// ready includes a process whose leader has exited and left a server running in the background.
	ready
	// lingering means that the leader has ended without being asked to, and others of its group remain.
	lingering
	// stopping has up to three steps: the drain, the stop-command and the stop signal.
	stopping
	// killed means that the process has had SIGKILL.
	killed
	// unkillable means that the daemon cannot end the process. It stays on record, because a second copy may not be
	// able to run beside it.
	unkillable
)

// live reports whether the process is up, or coming up.
func (p *proc) live() bool { return p.phase <= ready }

// isPresent reports whether the process is live, or is stopping and its leader has yet to exit.
func (p *proc) isPresent() bool { return p.leader || p.live() }

func (p *proc) isJob() bool { return p.ready.Kind == plan.ReadyByExit }

// fact is something that has happened to a process.
type fact uint8

const (
	passedProbe fact = iota
	leaderExited
	groupEmptied
	workEnded
	stopCommandEnded
	signalRefused
	timeUp
)

// answer is the table of what each fact does to a process in each phase. A pair that is not listed changes nothing. A
// process that is spawning gets no facts, only the inputs Stalled and Spawned.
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
		if !c.advanceDoubt(p) {
			c.endTrialTime(p)
		}
	case on{starting, leaderExited}, on{ready, leaderExited}:
		c.takeExitAction(p)
	case on{starting, groupEmptied}, on{ready, groupEmptied}:
		c.loseBackgroundServer(p)

	case on{lingering, groupEmptied}:
		c.drop(p)

	case on{stopping, workEnded}:
		c.endDrain(p)
	case on{stopping, stopCommandEnded}:
		c.sendStopSignal(p)
	case on{stopping, timeUp}:
		c.endStopTime(p)
	case on{stopping, leaderExited}, on{killed, leaderExited}, on{unkillable, leaderExited}:
		// A process that is draining has not been asked to end, so it has cut its clients off by itself.
		if p.phase == stopping && p.draining {
			c.sayExitedWhileDraining(p.service.lastExit)
		}
		// What a leader leaves behind in the middle of a drain is not left to finish.
		if p.service.lastExit.groupAlive {
			c.endDrain(p)
		}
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
	case p.phase == ready && p.doubt != (doubt{}):
		return p.doubt.deadline()
	case p.phase == ready && !p.proven && len(p.awaitedChecks) == 0:
		return p.trialFrom.Add(config.Update.Monitor)
	case p.phase == stopping && p.draining:
		return p.drainEndsAt()
	case p.phase == stopping && p.stopCommandHung:
		return p.signalledAt.Add(signalGrace)
	case p.phase == stopping:
		return p.signalledAt.Add(config.KillDelay)
	case p.phase == killed:
		return p.signalledAt.Add(killWait)
	}
	return time.Time{}
}

// readyBy returns when a ready timeout that begins at the given time ends.
func (p *proc) readyBy(from time.Time) time.Time { return latest(from.Add(p.ready.Wait), p.extendedTo) }

// passDeadline acts on one of a service's deadlines that has come, and reports whether there was one.
func (c *Core) passDeadline(s *service) bool {
	for _, p := range s.processes {
		if c.due(p.deadline()) {
			c.answer(p, timeUp)
			return true
		}
		if c.passWearDeadline(p) || c.judgeReloadInRoll(p) {
			return true
		}
	}
	return c.advanceBackoff(s)
}

// leaveStart gives a process a later phase, and ends the polling of its readiness if it was still starting.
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

// endStartTime answers the end of a starting process's time. A process that is merely late is left running, because it
// may be a database that is recovering.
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
	if c.now.Sub(p.readyBy(p.awaitedFrom)) >= pauseLateness {
		// The process may have been paused too, and the last test of its readiness is out of date in any case.
		p.awaitedFrom = c.now
		return
	}
	p.overdue = true
	c.sayOverdue(p)
}

// handOver stops the serving process, so that its replacement becomes the serving one.
func (c *Core) handOver(to *proc) {
	old := to.service.serving()
	old.superseded = true
	to.tookOver = true
	to.service.updateRetry.noteSuccess()
	c.terminate(old, to.startedBy)
}

// drop forgets a process that could not be spawned, or whose group is empty.
func (c *Core) drop(p *proc) {
	p.service.processes = without(p.service.processes, p)
	delete(c.processes, p.id)
	c.wakePortWaiters(p.service)
	if !p.service.config.Update.Rollback {
		// A replacement has no hand-over if the old process ends by itself.
		p.service.noteIfAllAreGood()
	}
	if p.pid != 0 {
		c.emit(GroupChanged{Config: p.revision.Config, Group: p.pid, Empty: true})
		c.killEscaped(p)
	}
}
