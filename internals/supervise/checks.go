package supervise

import (
	"slices"

	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/plan"
)

func (in CheckFailed) apply(c *Core) {
	s := c.findCopy(in.Service, in.Replica)
	if s == nil || c.closing || !s.checksApply() {
		return
	}
	why := cause{kind: checkFailed, name: in.Check, detail: in.Reason, conciseDetail: in.ConciseReason}
	switch in.Action {
	case plan.Shutdown:
		c.rejectForNextDaemon(s, why)
		c.endDaemon(s, "on-check-failure", in.Action, exitCheckFailed, Output{})
	case plan.SuccessShutdown:
		c.rejectForNextDaemon(s, why)
		c.endDaemon(s, "on-check-failure", in.Action, exitSuccess, Output{})
	case plan.Restart, plan.RestartOnce:
		// A failure is ignored if the process that was probed has been replaced, or is about to be.
		if !s.restartable() || s.removed || !s.latest.wasProbedBy(in) {
			return
		}
		if in.PredatesReload && s.replacement() == nil && c.canUndoReload(s.latest) {
			// A process that hangs may never have read the new files, so a new process gives them their trial.
			c.restartFailedProcess(s.latest, why)
		} else {
			c.answerFailure(s.latest, why)
		}
		c.touch(s)
	case plan.Ignore, plan.FailureShutdown:
	}
}

func (in CheckPending) apply(c *Core) {
	s := c.findCopy(in.Service, in.Replica)
	if s == nil || s.latest == nil || s.latest.generation != in.Generation {
		return
	}
	p := s.latest
	p.awaitedChecks = slices.DeleteFunc(p.awaitedChecks, func(name string) bool { return name == in.Check })
	if in.IsPending && p.revisionReloads == in.RevisionReloads {
		p.awaitedChecks = append(p.awaitedChecks, in.Check)
	}
	c.touch(s)
}

func (in CheckFailing) apply(c *Core) {
	s := c.findCopy(in.Service, in.Replica)
	if s == nil || s.latest == nil || s.latest.generation != in.Generation {
		return
	}
	list := &s.latest.failingServiceChecks
	if in.IsProbedAlone {
		list = &s.latest.failingChecks
	}
	*list = slices.DeleteFunc(*list, func(f checkrules.Failing) bool { return f.Check == in.Check })
	if in.IsFailing {
		*list = append(*list, in.Failing)
	}
	c.touch(s)
}

func (p *proc) isFailingAnyCheck() bool {
	return len(p.failingChecks) > 0 || len(p.failingServiceChecks) > 0
}

// wasProbedBy reports whether a check's failure is about what the process runs now.
func (p *proc) wasProbedBy(in CheckFailed) bool {
	return p.generation == in.Generation && p.revisionReloads == in.RevisionReloads && !p.owesReload
}

// checksApply reports whether a failed check may act on the service. Checks also apply to a
// service that has failed: it is not meant to run, but a check may start it again.
func (s *service) checksApply() bool { return s.meantToRun() || s.restartable() }

// restartable reports whether a failing check would restart the service now.
func (s *service) restartable() bool {
	if !s.goal.up || s.latest == nil {
		return false
	}
	failedForGood := s.outcome.kind == failed && s.config.Schedule == nil
	return s.latest == s.serving() || failedForGood
}

// answerFailure restarts a service whose process has failed a check or its requests, rolls it back or gives up on it.
func (c *Core) answerFailure(p *proc, why cause) {
	s := p.service
	switch {
	case s.outcome.kind == failed:
		// The service was not to be restarted after its exit, but a check that fails still starts it.
		s.outcome = outcome{}
		c.countFallbackFailure(s, false)
		c.restartUnlessAtLimit(s, why)
	case s.replacement() != nil:
		// The replacement is running already, and takes over.
		c.terminate(p, why)
	case c.isReloadingOnTrial(p) && p.failedBeforeReload:
		// A process that hangs may never have read the new files, so a new process gives them their trial.
		c.restartFailedProcess(p, why)
	case c.isReloadingOnTrial(p) && c.excuseFor(p, failure{cause: why}).kind == noCause:
		// The process may have loaded the new files already, and a restart would only load them again.
		revision := s.work.revision
		c.cancelWork(s)
		c.failReload(p, revision, errReloadInterrupted(why), true)
		s.rejected.check = why.name
	case c.canUndoReload(p) && c.excuseFor(p, failure{cause: why}).kind == noCause:
		c.undoReload(p, failure{cause: why})
	case c.canRollBack(p):
		c.failNewProcess(p, failure{cause: why})
	default:
		c.restartFailedProcess(p, why)
	}
}

// restartFailedProcess ends a process that has failed, and has another follow it. It rejects no revision.
func (c *Core) restartFailedProcess(p *proc, why cause) {
	s := p.service
	c.endStartTasks(s, errInterrupted(s, why))
	c.terminate(p, why)
	s.retry.forgetIfLongLived(p, c.now)
	c.countFallbackFailure(s, false)
	c.restartUnlessAtLimit(s, why)
}

// restartUnlessAtLimit restarts a service after a failed check, a lost socket or a failed trial.
func (c *Core) restartUnlessAtLimit(s *service, why cause) {
	switch {
	case !c.atRestartLimit(s):
		c.restartAfterBackoff(s, why, true)
	case why.kind == processExited:
		c.giveUp(s, outcome{exit: s.lastExit}, s.lastExit.code())
	case why.check() != "", why.kind == socketLost:
		c.giveUp(s, outcome{cause: &why}, exitCheckFailed)
	default:
		c.giveUp(s, outcome{cause: &why}, exitServiceFailed)
	}
}
