package supervise

import (
	"errors"
	"fmt"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// The reasons for refusing a request that callers can tell apart.
var (
	ErrNoDefaultServices = errors.New("no default services")
	ErrShuttingDown      = errors.New("the daemon is shutting down")
)

var (
	errLeftPlan      = errors.New("it is no longer in the plan")
	errAborted       = errors.New("service start attempt: aborted")
	errNeverReady    = errors.New("service start attempt: it ended before it was ready")
	errUnkillable    = errors.New("cannot stop service: process still running after SIGTERM and SIGKILL")
	errNeedsRestart  = errors.New("cannot reload service: it has changes that need a restart; run: pebble replan")
	errKeepsChanging = fmt.Errorf("preflight fails: the files changed during each of %d runs", maxPreflights)
)

func errInvalidAction(action client.ServiceAction) error {
	return fmt.Errorf("invalid action %q", action)
}

func errNoNames(action client.ServiceAction) error {
	return fmt.Errorf("cannot %s services: no service is named", action)
}

func errUnknownService(action client.ServiceAction, name string) error {
	return fmt.Errorf("cannot %s services: service %q does not exist", action, name)
}

// errCannotReload returns nil for a service that can be asked to reload.
func errCannotReload(s *service) error {
	switch {
	case !s.config.Reloads():
		return fmt.Errorf(`cannot reload services: service %q has no "reload-signal" or "reload-command"`, s.name)
	case !s.anyCopy((*service).runs):
		return fmt.Errorf("cannot reload services: service %q is not running", s.name)
	}
	return nil
}

func errUnreadable(name string, err error) error {
	return fmt.Errorf("cannot read the files of service %q: %w", name, err)
}

func errCannotStart(err error) error { return fmt.Errorf("cannot start service: %w", err) }

func errUnrunnable(err error) error { return fmt.Errorf("new config cannot start: %w", err) }

func errCommand(key string, result CommandResult) error {
	if result.Err != nil {
		return fmt.Errorf("%s fails: %w%s", key, result.Err, result.Output.quoted())
	}
	return fmt.Errorf("%s fails (%s)%s", key, result.Exit, result.Output.quoted())
}

// errReload returns why a reload has failed, or nil.
func errReload(revision *plan.Revision, result Reloaded) error {
	switch {
	case result.Unwritten != nil:
		return fmt.Errorf("new files cannot be written: %w", result.Unwritten)
	case !result.Command.failed():
		return nil
	case revision.ReloadCommand == nil:
		return errCommand("reload-signal", result.Command)
	}
	return errCommand("reload-command", result.Command)
}

var errReloadAborted = errors.New("reload-command was aborted")

func errReloadInterrupted(why cause) error { return fmt.Errorf("reload was cut short, as %s", why) }

// errCannotStop is for a process that the daemon has no means left to end.
func errCannotStop(p *proc) error {
	if p.refusal != nil {
		return fmt.Errorf("cannot stop service: %w", p.refusal)
	}
	return errUnkillable
}

func errUnstoppable(refusal error) error { return fmt.Errorf("process cannot be stopped: %w", refusal) }

// errExited is for a process that has exited before it had started.
func errExited(p *proc, action plan.Action) error {
	switch last := p.service.lastExit; {
	case p.isJob():
		return fmt.Errorf("job %s%s", last, last.of.output.quoted())
	case p.ready.Declared():
		return fmt.Errorf(
			"service start attempt: exited quickly with code %d, before it was ready, will %s",
			last.Code,
			action,
		)
	default:
		return fmt.Errorf("service start attempt: exited quickly with code %d, will %s", last.Code, action)
	}
}

// errInterrupted is for a start that a stop or a check has cut short.
func errInterrupted(s *service, by cause) error {
	how := "stopped"
	if by.kind == checkFailed {
		how = fmt.Sprintf("stopped by check %q", by.name)
	}
	switch p := s.newest(); {
	case by.kind == socketLost, by.kind == overMemory:
		return fmt.Errorf("service start attempt: %s", by)
	case p == nil, p.phase == ready:
		return errors.New("cannot start service: a later request stopped it")
	case !p.ready.Declared():
		return fmt.Errorf("service start attempt: %s before the %s okay delay", how, plan.OkayDelay)
	}
	return fmt.Errorf("service start attempt: %s before it was ready", how)
}

func notReady(p *proc, now time.Time) string {
	return fmt.Sprintf("not ready after %s: timed out %s", brief(now.Sub(p.startedAt)), p.awaited())
}

func errNotReady(p *proc, now time.Time) error {
	return fmt.Errorf("service start attempt: %s; it is left running", notReady(p, now))
}

// errHeld is for a start that waits on after its task has ended.
func errHeld(s *service, w wait) error {
	switch {
	case w.on == nil && w.held:
		return errCannotStop(s.processIn(unkillable))
	case w.held:
		return fmt.Errorf("service start attempt: it is held, as %s", w)
	case w.overdue > 0:
		return fmt.Errorf("service start attempt: it %s, which is not ready in time", w)
	}
	return errors.New("service start attempt: it is held with a service that it requires")
}

// errNewProcess says how a process with a new config has failed. awaited says what the process had yet to do.
func errNewProcess(p *proc, how failure, awaited string) error {
	switch {
	case how.err != nil:
		return fmt.Errorf("the new process cannot start: %w", how.err)
	case how.cause.kind == notReadyInTime:
		return fmt.Errorf("the new process was not ready in %s, %s", p.ready.Wait, awaited)
	case how.cause.kind != processExited:
		return fmt.Errorf("the new process was stopped, as %s", how.cause)
	case how.cause.exit.Signal != 0:
		return fmt.Errorf("the new process was %s", how.cause)
	}
	return fmt.Errorf("the new process %s", how.cause)
}

// rejectedError tells of a new config that was given up. It holds only text, as
// an effect is read by other goroutines while the core moves on.
type rejectedError string

func errRejected(s *service, r *rejection) error {
	return rejectedError(s.rejectionText(r) + r.output().below())
}

func (e rejectedError) Error() string { return string(e) }

// rejectionText says how a new process or a reload has failed, and what runs in its place.
func (s *service) rejectionText(r *rejection) string {
	if r.kind == rollStopped {
		return "its roll has stopped: " + r.err.Error()
	}
	if r.kind != wasRolledBack && r.process.rolledBack {
		return "kept its old config: " + r.err.Error()
	}
	if r.kind != wasRolledBack {
		return "kept its old process: " + r.err.Error()
	}
	text := "rolled back: " + r.err.Error()
	if s.lastGood == nil {
		return text
	}
	if remark := s.notRestorable(r.revision.ChangedFrom(s.lastGood)); remark != "" {
		text += "; " + remark
	}
	return text
}

// errJobFirst is for a new config that has to wait for a job which nothing is going to run.
func errJobFirst(job *service) error {
	return fmt.Errorf("cannot start service: its new config needs the job %q, which has not succeeded", job.name)
}

// errNewFiles says how a process has failed after a reload.
func errNewFiles(why cause) error {
	if why.kind == aborted {
		return errors.New("its reload was aborted")
	}
	return fmt.Errorf("after a reload with its new files, %s", why)
}

// errExcused adds to a failure why it is not held against the revision.
func errExcused(err error, excuse cause) error {
	return fmt.Errorf("%w; it will be tried again, as %s", err, excuse)
}
