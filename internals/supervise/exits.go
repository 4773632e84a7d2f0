package supervise

import (
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// The daemon's exit codes.
const (
	exitSuccess       = 0
	exitServiceFailed = 10
	exitCheckFailed   = 11
)

// afterExit is what follows an exit that nobody asked for.
type afterExit uint8

const (
	thenRestart afterExit = iota
	thenRest
	thenJobIsDone
	thenGroupRunsOn
	thenShutDown
	thenOtherServes // it was one of two
	thenRollBack
)

// exitAction returns the key and the action that the plan has for an exit.
func (c *Core) exitAction(last *exit) (key string, action plan.Action) {
	s := last.of.service
	key, action = "on-failure", s.config.OnFailure
	if last.Code == 0 {
		key, action = "on-success", s.config.OnSuccess
	}
	jobSucceeded := last.of.isJob() && last.Code == 0
	if c.closing || s.removed || !s.goal.up || jobSucceeded && action == plan.Restart {
		action = plan.Ignore
	}
	return key, action
}

func (c *Core) afterExit(last *exit) afterExit {
	p, clean := last.of, last.Code == 0
	_, action := c.exitAction(last)
	switch ignored := action == plan.Ignore; {
	case ignored && clean && last.groupAlive && !p.isJob():
		return thenGroupRunsOn
	case p.service.replacement() != nil:
		return thenOtherServes
	case c.canRollBack(p):
		return thenRollBack
	case action == plan.Restart:
		return thenRestart
	case !ignored:
		return thenShutDown
	case clean && p.isJob():
		return thenJobIsDone
	}
	return thenRest
}

// takeExitAction answers the exit of a leader that nobody asked to end.
func (c *Core) takeExitAction(p *proc) {
	s := p.service
	last, then := s.lastExit, c.afterExit(s.lastExit)
	key, action := c.exitAction(last)
	c.sayExited(last, then)
	if then == thenGroupRunsOn {
		return
	}
	wasStarting, wasReplacement := p.phase == starting, p == s.replacement()
	why := cause{kind: processExited, exit: last.Exit}
	c.leaveStart(p, lingering)
	c.lookSoon(s)

	switch {
	case wasReplacement, then == thenRollBack:
		c.turnBack(p, failure{cause: why})
		return
	case then == thenOtherServes:
		return
	case p.isJob() && last.Code == 0:
		c.endStartTasks(s, nil)
	case wasStarting:
		c.failStart(p, action)
	}
	switch {
	case then == thenRestart:
		c.retryAfterExit(p, why, wasStarting)
	case then == thenJobIsDone:
		s.outcome = outcome{kind: jobDone, config: p.config}
		s.retry = retry{}
	case !s.goal.up:
	case then == thenRest && last.Code == 0:
		s.outcome = cleanOutcome(p, wasStarting)
	default:
		s.outcome = outcome{kind: failed}
	}
	if then == thenShutDown {
		code := exitSuccess
		if action == plan.FailureShutdown || action == plan.Shutdown && last.Code != 0 {
			code = exitServiceFailed
		}
		c.endDaemon(s, key, action, code)
	}
}

func cleanOutcome(p *proc, wasStarting bool) outcome {
	if wasStarting && !p.ready.Timed() {
		return outcome{kind: exitedUnready}
	}
	return outcome{kind: exitedCleanly}
}

// loseDaemon answers the end of what a launcher left running.
func (c *Core) loseDaemon(p *proc) {
	s, wasStarting := p.service, p.phase == starting
	c.sayDaemonLost(p)
	if wasStarting {
		c.failStart(p, plan.Ignore)
	}
	c.leaveStart(p, lingering)
	c.drop(p)
	if s.awaitsStart() {
		s.outcome = cleanOutcome(p, wasStarting)
	}
}

// failStart tells the tasks that wait for a process that it has exited.
func (c *Core) failStart(p *proc, action plan.Action) {
	c.sayLastOutput(p.service, p.service.lastExit.of.output)
	c.failStartTasks(p.service, p.requested, errExited(p, action))
}

// failSpawn answers a start that made no process. p is nil if it failed before the spawn.
func (c *Core) failSpawn(s *service, p *proc, err error) {
	s.goal.with = nil
	c.sayCannotStart(s, err)
	if p != nil && (s.serving() != nil || c.canRollBack(p)) {
		c.turnBack(p, failure{err: err})
		return
	}
	c.endStartTasks(s, errCannotStart(err))
	switch {
	case !s.goal.up, s.serving() != nil:
	case process.IsShortage(err) || s.next.resumes && !s.config.Job:
		s.next.resumes = true
		s.next.oldConfig = nil
		s.retry.state = retryNeeded
		s.retry.troubled = true
		s.retry.spawnErr = err
	default:
		s.outcome = outcome{kind: cannotStart, err: err}
		s.retry = retry{}
		s.next = nextStart{}
	}
}

func (in CheckFailed) record(c *Core) {
	s := c.services[in.Service]
	if s == nil || c.closing || !s.meantToRun() && !s.restartable() {
		return
	}
	switch in.Action {
	case plan.Shutdown:
		c.endDaemon(s, "on-check-failure", in.Action, exitCheckFailed)
	case plan.SuccessShutdown:
		c.endDaemon(s, "on-check-failure", in.Action, exitSuccess)
	case plan.Restart, plan.RestartOnce:
		// Otherwise the process has been replaced, or is about to be.
		if s.restartable() && !s.removed && s.latest.generation == in.Generation {
			c.restartByCheck(s.latest, cause{kind: checkFailed, name: in.Check, detail: in.Reason})
			c.touch(s)
		}
	case plan.Ignore, plan.FailureShutdown:
	}
}

// restartable reports whether a failing check would restart the service now.
func (s *service) restartable() bool {
	return s.goal.up && s.latest != nil && (s.latest == s.serving() || s.outcome.kind == failed)
}

func (c *Core) restartByCheck(p *proc, why cause) {
	s := p.service
	switch {
	case s.outcome.kind == failed:
		s.outcome = outcome{}
	case s.replacement() != nil:
		c.terminate(p, why)
		return
	case c.canRollBack(p):
		c.turnBack(p, failure{cause: why})
		return
	default:
		c.endStartTasks(s, errInterrupted(s, why))
		c.terminate(p, why)
		s.retry.forgetIfLongLived(p, c.now)
	}
	c.restartAfterBackoff(s, why, true)
}

func (c *Core) endDaemon(s *service, key string, action plan.Action, code int) {
	c.sayEndsDaemon(s, key, action, code)
	Close{}.record(c)
}
