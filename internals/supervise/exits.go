package supervise

import (
	"errors"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// The daemon's exit codes.
const (
	exitSuccess       = 0
	exitServiceFailed = 10
	exitCheckFailed   = 11
	exitCannotRun     = 127
)

// afterExit is what follows an exit that the daemon did not ask for.
type afterExit uint8

const (
	thenRestart afterExit = iota
	thenRest
	thenJobIsDone
	thenGroupRunsOn
	thenShutDown
	// thenOtherServes is for either process of a start-first update.
	thenOtherServes
	thenRollBack
	// thenRetryExcused is for a revision on trial whose failure was not its own fault.
	thenRetryExcused
	thenGiveUp
)

// exitAction returns the key and the action that the plan has for an exit.
func (c *Core) exitAction(last *exit) (key string, action plan.Action) {
	s := last.of.service
	key, action = "on-failure", s.config.OnFailure
	if last.clean() {
		key, action = "on-success", s.config.OnSuccess
	}
	jobSucceeded := last.of.isJob() && last.clean()
	wouldRerunJob := jobSucceeded && action == plan.Restart
	if c.closing || s.removed || !s.goal.up || wouldRerunJob {
		action = plan.Ignore
	}
	return key, action
}

func (c *Core) afterExit(last *exit) afterExit {
	p, clean := last.of, last.clean()
	_, action := c.exitAction(last)
	// Only under "stop-mode: group" can what is left be the server itself. Under "tree" and "leader" a background
	// server would have become the main process.
	mayHaveLeftServer := last.groupAlive && !p.isJob() && p.revision.StopMode == plan.StopGroup
	isAtLimit := c.isFailure(last) && c.atRestartLimit(p.service)
	// A first failure is rolled back whatever the exit action. While two revisions take turns, the action applies.
	wouldRestart := action == plan.Restart && !isAtLimit
	mayStartOther := p.service.turns == 0 || wouldRestart
	rollsBack := c.canRollBack(p) && mayStartOther
	switch ignored := action == plan.Ignore; {
	case ignored && clean && mayHaveLeftServer:
		return thenGroupRunsOn
	case p.service.replacement() != nil:
		return thenOtherServes
	case rollsBack && c.excuseFor(p, failure{}).kind != noCause:
		return thenRetryExcused
	case rollsBack:
		return thenRollBack
	case action == plan.Restart && isAtLimit:
		return thenGiveUp
	case action == plan.Restart:
		return thenRestart
	case !ignored:
		return thenShutDown
	case clean && p.isJob():
		return thenJobIsDone
	}
	return thenRest
}

// isFailure reports whether an exit is a sign of trouble. An exit with code 0 counts if it comes soon after the start,
// unless the service is used as a timer.
func (c *Core) isFailure(last *exit) bool {
	isPremature := last.of.young(c.now) && !last.of.service.isTimer(last.death)
	return !last.clean() || isPremature
}

// takeExitAction answers the exit of a leader that the daemon did not ask to end.
func (c *Core) takeExitAction(p *proc) {
	s := p.service
	last, then := s.lastExit, c.afterExit(s.lastExit)
	key, action := c.exitAction(last)
	c.sayExited(last, then)
	if then == thenGroupRunsOn {
		return
	}
	wasStarting, wasReplacement := p.readyAt.IsZero(), p == s.replacement()
	why := cause{kind: processExited, exit: last.death}
	if p.live() {
		if !s.isTimer(last.death) {
			c.noteInterruption(p, why, true)
		}
		c.leaveStart(p, lingering)
	}
	c.scheduleAutoReplan(s)

	switch {
	case wasReplacement, then == thenRollBack, then == thenRetryExcused:
		c.failNewProcess(p, failure{cause: why})
		return
	case then == thenOtherServes:
		return
	case p.isJob() && last.clean():
		s.succeededAt = c.now
		c.endStartTasks(s, nil)
	case wasStarting:
		c.failStart(p, action)
	}
	switch {
	case then == thenRestart:
		c.retryAfterExit(last, wasStarting)
	case then == thenGiveUp:
		c.giveUp(s, outcome{exit: last}, last.code())
	case then == thenJobIsDone:
		s.rest(outcome{kind: jobDone, revision: p.revision})
	case !s.goal.up:
	case then == thenRest && last.clean():
		s.rest(cleanOutcome(p, wasStarting))
	default:
		c.passTurnAtRest(s)
		s.rest(outcome{kind: failed, exit: last})
	}
	if then == thenShutDown {
		c.endDaemon(s, key, action, last.daemonCode(action), p.output)
	}
}

// code returns the service's own exit code, in the usual meaning. So any of its "success-codes" is 0, and a failure is
// not, as when a job has timed out and then exits with 0.
func (e *exit) code() int {
	switch {
	case e.clean():
		return exitSuccess
	case e.Code == 0:
		return exitServiceFailed
	}
	return e.Code
}

func (e *exit) daemonCode(action plan.Action) int {
	switch {
	case action == plan.Exit:
		return e.code()
	case action == plan.FailureShutdown, action == plan.Shutdown && !e.clean():
		return exitServiceFailed
	}
	return exitSuccess
}

// rest gives a service an outcome, which bars a start until a request, a check or a schedule clears it.
func (s *service) rest(how outcome) {
	s.outcome = how
	s.goal.with = nil
	s.next = nextStart{}
	s.retry.state = noRetry
	s.retry.spawnErr = nil
	s.retry.neverStarted = false
}

func cleanOutcome(p *proc, wasStarting bool) outcome {
	if wasStarting && !p.ready.Timed() {
		return outcome{kind: exitedUnready}
	}
	return outcome{kind: exitedCleanly}
}

// loseBackgroundServer answers the end of a background server that a launcher left running. No exit action is taken,
// because one was taken when the launcher exited.
func (c *Core) loseBackgroundServer(p *proc) {
	s, wasStarting := p.service, p.phase == starting
	how := cleanOutcome(p, wasStarting)
	if last := s.lastExit; last.of == p && !last.clean() {
		how = outcome{kind: failed, exit: last}
	}
	c.sayBackgroundServerLost(p, how)
	if wasStarting {
		c.failStart(p, plan.Ignore)
	}
	c.leaveStart(p, lingering)
	c.drop(p)
	if s.awaitsStart() {
		s.rest(how)
	}
}

// failStart tells the tasks that wait for a process that it has exited.
func (c *Core) failStart(p *proc, action plan.Action) {
	c.sayLastOutput(p.service, p.service.lastExit.of.output)
	c.failStartTasks(p.service, p.requested, errExited(p, action))
}

// failSpawn answers a start that made no process. p is nil if the start failed even before the spawn.
func (c *Core) failSpawn(s *service, p *proc, err error) {
	s.goal.with = nil
	c.sayCannotStart(s, err)
	couldNotWrite := process.IsDiskFull(err) || errors.As(err, new(WriteError))
	if p != nil && c.hasWayBack(p) && couldNotWrite && s.goal.up {
		// A full disk or a missing permission is no reason to bar the revision once it has been put right.
		c.endStartTasks(s, errCannotStart(err))
		c.failPreflight(s, p.revision, errUnrunnable(err))
		return
	}
	if p != nil && c.hasWayBack(p) {
		c.failNewProcess(p, failure{err: err})
		return
	}
	c.endStartTasks(s, errCannotStart(err))
	if p != nil && s.goal.up && s.next.cause.kind == noCause {
		// The process was to replace one that has died since, so the retry is a restart.
		s.next = nextStart{cause: p.startedBy, replaces: true}
	}
	isRestart := s.next.replaces && !s.config.Job
	switch retries := isRestart || process.IsTransient(err); {
	case !s.goal.up, s.serving() != nil:
	case s.config.OnFailure == plan.Exit && !c.closing:
		c.passTurnAtRest(s)
		s.rest(outcome{kind: cannotStart, err: err})
		c.endDaemon(s, "on-failure", plan.Exit, exitCannotRun, Output{Lines: []string{errCannotStart(err).Error()}})
	case retries:
		c.judgeFailedFallback(s, err)
		c.retrySpawn(s, s.next.cause, err)
	default:
		s.rest(outcome{kind: cannotStart, err: err})
	}
}

// hasWayBack reports whether an older process or revision can serve in place of one that could not be spawned.
func (c *Core) hasWayBack(p *proc) bool { return p.service.serving() != nil || c.canRollBack(p) }

// retrySpawn has a start that made no process tried again after the backoff.
func (c *Core) retrySpawn(s *service, why cause, err error) {
	if c.atRestartLimit(s) {
		c.giveUp(s, outcome{err: err}, exitCannotRun)
		return
	}
	c.restartAfterBackoff(s, why, true)
	s.retry.spawnErr = err
}

// giveUp makes a failure final, and takes the action of the service's restart-limit. code is the service's own exit
// code.
func (c *Core) giveUp(s *service, how outcome, code int) {
	how.kind = gaveUp
	if !s.rejected.isOf(s.retry.revision) {
		c.passTurnAtRest(s)
	}
	s.rest(how)
	c.sayGaveUp(s)
	var output Output
	if how.exit != nil {
		output = how.exit.of.output
	}
	switch then := s.config.RestartLimit.Then; {
	case c.closing:
	case then == plan.Shutdown:
		c.endDaemon(s, "restart-limit", then, exitServiceFailed, output)
	case then == plan.Exit:
		c.endDaemon(s, "restart-limit", then, code, output)
	}
}

func (c *Core) endDaemon(s *service, key string, action plan.Action, code int, output Output) {
	c.sayEndsDaemon(s, key, action, code)
	c.emit(newEnding(s, key, code, output))
	c.barStarts()
}
