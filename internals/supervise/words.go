package supervise

// This file and the other words*.go make all of the package's text. Nothing
// reads it back.

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

const (
	shutdownSummary = "Stop all running services"
	readingSummary  = "Read the services' files"
	// linesBelow is how many of a process's last lines go beneath a message.
	linesBelow = 5
	// quotedLines is how many of a process's last lines go into a message.
	quotedLines = 10
	// indentedLines is how many of them go into a task's log, or the daemon's last words.
	indentedLines = 20
)

// summary names a change that touches count services, or a task.
func summary(kind client.ChangeKind, first string, count int) string {
	verb := strings.ToUpper(string(kind[:1])) + string(kind[1:])
	switch count {
	case 0:
		return verb + " - no services"
	case 1:
		return fmt.Sprintf("%s service %q", verb, first)
	}
	return fmt.Sprintf("%s service %q and %d more", verb, first, count-1)
}

// taskSummary names a task.
func taskSummary(kind client.ChangeKind, s *service) string {
	return summary(kind, s.name, 1) + s.whichCopy()
}

func refusalSummary(s *service, err error) string {
	if _, isRejection := err.(rejectedError); isRejection { //nolint:errorlint // made here, and never wrapped
		return fmt.Sprintf("Update service %q", s.name)
	}
	if errors.Is(err, errNoOtherCopyWorks) {
		return fmt.Sprintf("Stop copies of service %q", s.name)
	}
	return fmt.Sprintf("Read the files of service %q", s.name)
}

func (k CauseClass) String() string {
	return [causeClasses]string{"request", "config", "dependency", "check", "exit", "limit"}[k]
}

func (c cause) String() string {
	switch c.kind {
	case noCause:
		return "replan"
	case startRequested:
		return "start requested"
	case stopRequested:
		return "stop requested"
	case restartRequested:
		return "restart requested"
	case reloadRequested:
		return "reload requested"
	case autostartRequested:
		return "autostart requested"
	case daemonStarted:
		return "the daemon started"
	case daemonStopping:
		return fmt.Sprintf("the daemon is shutting down (%s)", c.detail)
	case aborted:
		return "its start was aborted"
	case isEnabled:
		return "replan (it is enabled)"
	case isScheduled:
		return "its schedule (" + c.detail + ")"
	case jobTimedOut:
		return fmt.Sprintf("it ran past its job-timeout (%s)", c.limit)
	case isWaiting:
		return "replan (its last start was held)"
	case isRemoved:
		return "removed from the plan"
	case isDisabled:
		return "replan (it is no longer enabled or required)"
	case configChanged:
		if len(c.changed) == 0 {
			return "replan"
		}
		return fmt.Sprintf("config changed (%s)", c.changed)
	case filesEdited:
		return "its files were edited from outside"
	case portMoved:
		return "a port that it refers to has moved"
	case requiredBy:
		return fmt.Sprintf("required by %q", c.name)
	case requirementReplaced:
		return fmt.Sprintf("it requires %q, which is being replaced", c.name)
	case requirementStopped:
		return fmt.Sprintf("stop requested for %q, which it requires", c.name)
	case scaledUp:
		return `"replicas" was raised`
	case scaledDown:
		return `"replicas" was lowered`
	case siblingFailed:
		return "rolled back, as another copy has failed"
	case checkFailed, tooManyErrors, overMemory, overAge, watchdogExpired:
		return c.detail
	case portTaken:
		return fmt.Sprintf("another program listens on its private port %d", c.port)
	case notItsPort:
		return "that is no fault of its config"
	case processExited:
		return c.exit.String()
	case socketLost:
		return fmt.Sprintf("its socket %s was shut down or removed, and has to be opened again", c.name)
	case remainsOfProcess:
		return "ending what the last process left running"
	case notReadyInTime:
		return "it was not ready in time"
	case becameJob:
		return "it has become a scheduled job"
	case newerConfig:
		return "a newer config came before it was ready"
	case rolledBack:
		return "rolled back: " + c.detail
	case predecessorFailed:
		return fmt.Sprintf("its new config waits for %q, which has failed or is late", c.name)
	case requirementUpdated:
		return fmt.Sprintf("%q, which it depends on, has its new config now", c.name)
	case shortage:
		return "the daemon is short of descriptors, processes or memory"
	case requirementFailed:
		return fmt.Sprintf("%q, which it requires, failed or restarted meanwhile", c.name)
	}
	return ""
}

func (e death) String() string {
	switch {
	case e.timedOut > 0:
		return fmt.Sprintf("timed out after %s", e.timedOut)
	case e.outOfMemory:
		return "killed by the kernel, as the container ran out of memory"
	}
	return e.Exit.String()
}

// String says how a service has failed.
func (o outcome) String() string {
	switch {
	case o.err != nil:
		return "cannot start: " + o.err.Error()
	case o.cause != nil:
		return o.cause.String()
	}
	return o.exit.String()
}

// lastOutput returns the output of the process that failed, if the failure was an exit.
func (o outcome) lastOutput() Output {
	if o.exit == nil {
		return Output{}
	}
	return o.exit.of.output
}

// whyStarted words the cause of a process's start, and adds what was new in its config.
func (p *proc) whyStarted(why cause) string {
	followsRollback := why.kind == rolledBack || why.kind == siblingFailed
	switch {
	case followsRollback && !p.isFallback && p.service.turns > 0:
		return "its new config is tried again, as the old one fails too"
	case followsRollback:
		return why.String()
	case p.isFallback && why.kind == configChanged:
		why.changed = nil
	case len(why.changed) > 0 && why.kind != configChanged && !p.isFallback:
		return why.String() + "; " + cause{kind: configChanged, changed: why.changed}.String()
	}
	switch r := p.service.rejected; {
	case !p.isFallback:
		return why.String()
	case r == nil, r.kind == rollStopped:
		return why.String() + "; with its old config"
	case r.kind == preflightFailed:
		return why.String() + "; with its old config, as the preflight fails"
	}
	return why.String() + "; with its old config, as the new one has failed"
}

// String says what a start waits for, as the rest of a sentence about the service.
func (w wait) String() string {
	switch {
	case w.kind == forLeftovers:
		return "waits for the last daemon's processes to end"
	case w.kind == forDrain:
		return fmt.Sprintf("waits for one of its %d old processes to end, as no more may drain at once", maxDraining)
	case w.kind == forOwnStop && w.held:
		return "its last process did not stop"
	case w.kind == forOwnStop:
		return "is being restarted"
	case w.kind == forBackoff:
		return "waits for its backoff"
	case w.kind == forRoll:
		return "waits for the other copies to be updated"
	case w.kind == forSibling:
		return fmt.Sprintf("waits for copy %d, which has another config", w.on.replica)
	case w.kind == forPort:
		return fmt.Sprintf("waits for %q to stop", w.on.name)
	case w.kind == forPredecessor && w.held:
		return fmt.Sprintf("%q%s %s", w.on.name, w.on.whichCopy(), w.on.failing())
	case w.kind == forPredecessor:
		return fmt.Sprintf("waits for %q", w.on.name)
	}
	return "is about to start"
}

// failing says why a service is of no use to those that wait for it.
func (s *service) failing() string {
	wasReady := s.latest != nil && !s.latest.readyAt.IsZero()
	switch {
	case s.stoppedOnRequest():
		return "was stopped"
	case s.goal.with == nil && wasReady && s.retry.spawnErr == nil && s.outcome.kind != cannotStart:
		return "is down"
	}
	return "did not start"
}

// awaited says what a starting process has yet to do, and how the last test of that has failed.
func (p *proc) awaited() string { return p.awaitedWith(error.Error) }

// awaitedWith is awaited, with the function that words the failure.
func (p *proc) awaitedWith(word func(error) string) string {
	if closed, isClosed := errors.AsType[ClosedPortError](p.readinessErr); isClosed {
		// No other test of readiness is made until the private ports accept.
		return closed.Error()
	}
	var text string
	switch ready := p.ready; ready.Kind {
	case plan.ReadyByCheck:
		text = fmt.Sprintf("waiting for check %q to pass", ready.Check)
	case plan.ReadyByPort:
		text = fmt.Sprintf("waiting for port %s to open", ready.Port)
	case plan.ReadyByNotify:
		text = "waiting for READY=1 on its notify socket"
	case plan.ReadyByProxy:
		text = "waiting for its private ports to accept"
	case plan.ReadyByExit:
		text = "waiting for it to finish"
	case plan.ReadyByDelay, plan.ReadyBySurviving:
		text = fmt.Sprintf("waiting for it to stay up for %s", ready.Wait)
	}
	if p.readinessErr != nil {
		text += " (" + word(p.readinessErr) + ")"
	}
	return text
}

func (s *service) unlessCheckFails() string {
	if s.removed || len(s.config.RestartChecks) == 0 {
		return ""
	}
	return fmt.Sprintf(" unless check %s fails", strings.Join(s.config.RestartChecks, " or "))
}

// suspicion names the watched files that have just changed, or is "".
func (s *service) suspicion() string { return s.notRestorable(s.suspects.files) }

// notRestorable says which of some changes are to watched files, and how a server could have those restored. It returns
// "" if none is.
func (s *service) notRestorable(changed plan.Changes) string {
	paths := changed.WatchedPaths()
	if len(paths) == 0 {
		return ""
	}
	if s.config.Job {
		// A job has no rollback, so there is no cure to advise.
		return fmt.Sprintf("this follows a change to %s", paths)
	}
	cure := `"files" would restore it`
	if !s.config.Update.Rollback {
		cure = `"files" with "update.on-failure: rollback" would restore it`
	}
	return fmt.Sprintf("this follows a change to %s, which is only watched; %s", paths, cure)
}

// suspicionAt returns the suspicion as the end of a message, or "" if the change is too long ago.
func (s *service) suspicionAt(now time.Time) string {
	if now.Before(s.suspects.until) {
		return "; " + s.suspicion()
	}
	return ""
}

// rollbackCause is the cause of the start that follows a rejection.
func rollbackCause(r *rejection) cause {
	why := cause{kind: rolledBack, detail: r.err.Error(), conciseDetail: r.concise().err.Error()}
	if r.process.stoppedBy.kind == checkFailed {
		why.name = r.check
	}
	return why
}

// brief rounds a duration to what a person wants to read.
func brief(d time.Duration) time.Duration {
	switch {
	case d >= 10*time.Second:
		return d.Round(time.Second)
	case d >= time.Second:
		return d.Round(100 * time.Millisecond)
	}
	return d.Round(time.Millisecond)
}

// last returns the final n lines as one text.
func (o Output) last(n int) string {
	const most = 2048
	text := strings.Join(o.Lines[max(0, len(o.Lines)-n):], "\n")
	return strings.ToValidUTF8(text[max(0, len(text)-most):], "")
}

// whole returns all of the lines as one text.
func (o Output) whole() string { return strings.ToValidUTF8(strings.Join(o.Lines, "\n"), "") }

// quoted returns the last lines as the end of a message, or "".
func (o Output) quoted() string {
	if text := strings.TrimSpace(o.last(quotedLines)); text != "" {
		return ": " + text
	}
	return ""
}

// below returns the last few lines, to go beneath a message.
func (o Output) below() string {
	if text := o.last(linesBelow); text != "" {
		return "; its last output:\n" + text
	}
	return ""
}

func (o Output) indented() string {
	const indent = "    "
	var more string
	text := o.last(indentedLines)
	if o.More || len(text) < len(strings.Join(o.Lines, "\n")) {
		more = indent + "(...)\n"
	}
	return more + indent + strings.ReplaceAll(text, "\n", "\n"+indent)
}
