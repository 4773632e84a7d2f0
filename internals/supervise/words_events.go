package supervise

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/canonical/x-go/strutil/shlex"
	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// sentence makes a sentence about the service.
func (s *service) sentence(format string, args ...any) string {
	return fmt.Sprintf("Service %q%s ", s.name, s.whichCopy()) + fmt.Sprintf(format, args...)
}

func (c *Core) log(s *service, format string, args ...any) string {
	text := s.sentence(format, args...)
	c.emit(Log{text})
	return text
}

func (c *Core) warn(s *service, format string, args ...any) { c.emit(Warn{c.log(s, format, args...)}) }

// logToTasks adds a line to the log of each of a service's tasks of one kind.
func (c *Core) logToTasks(s *service, kind client.ChangeKind, text string) {
	for _, t := range s.tasks {
		if t.kind == kind {
			c.emit(TaskLogged{t.id, text})
		}
	}
}

func (c *Core) remember(s *service, event client.HistoryEvent, reason string, output Output) {
	c.emit(Remember{s.historyEntry(event, account{reason: reason}, output)})
}

// rememberAccount is remember for an event whose reason has a concise wording too.
func (c *Core) rememberAccount(s *service, event client.HistoryEvent, a account) {
	c.emit(Remember{s.historyEntry(event, a, Output{})})
}

// rememberEnd is remember for the end of a process. If that is a crash, the entry gets all of the process's output.
func (c *Core) rememberEnd(p *proc, event client.HistoryEvent, a account, quoted Output, isCrash bool) {
	entry := p.service.historyEntry(event, a, quoted)
	if isCrash {
		entry.Crash, entry.CrashOutput = true, p.output.whole()
	}
	c.emit(Remember{entry})
}

func (c *Core) sayStarted(p *proc) {
	s, why := p.service, p.whyStarted(p.startedBy)
	if p.generation > 1 && p.startedBy.kind != isScheduled {
		c.logToTasks(s, client.KindStart, c.log(s, "restarting: %s", why))
	}
	if p.generation == 1 && p.isFallback {
		c.log(s, "runs its last good config, and not the plan's.")
	}
	c.log(s, "starting: %s", p.revision.Command)
	var before, after string
	automatic := true
	switch p.startedBy.kind {
	case processExited:
		before, after = "automatic restart (last process ", ")"
	case checkFailed, socketLost, portTaken, watchdogExpired:
		before = "automatic restart, as "
	default:
		automatic = p.startedBy.kind == isScheduled
		if p.startedBy.kind == overMemory || p.startedBy.kind == overAge {
			before = "replaced, as "
		}
		if p == s.replacement() {
			after = "; beside its old process"
		}
	}
	c.rememberAccount(s, client.EventStart, account{
		reason:    before + why + after,
		summary:   before + p.whyStarted(p.startedBy.concise()) + after,
		automatic: automatic,
	})
}

func (c *Core) sayCannotStart(s *service, err error) {
	c.log(s, "cannot start: %v", err)
	if last := s.retry.spawnErr; last != nil && last.Error() == err.Error() {
		return
	}
	c.remember(s, client.EventExit, errCannotStart(err).Error(), Output{})
	if s.next.replaces {
		c.emit(Warn{s.sentence("cannot be started again: %v", err)})
	}
}

func (c *Core) sayFollowed(p *proc) {
	how := "exited with code 0"
	if !p.live() {
		how = "has stopped its launcher"
	}
	c.log(p.service, "%s, and left process %d, which is now its main process.", how, p.mainPid)
}

// sayEscaped leaves the pid out of the warning, so that a repeat raises no new one.
func (c *Core) sayEscaped(s *service, in Escaped) {
	c.log(s, "has ended, but process %d has left its group, and still runs.", in.Pid)
	c.warn(s, `has left %q running outside its process group, where the daemon neither watches nor stops it; `+
		`keep it in the foreground, or use "stop-mode: tree"`, in.Program)
}

func (c *Core) sayEscapedKilled(s *service, count int) {
	c.log(s, "had %s killed, which its failed config had left running in the background.",
		phrase.Count(count, "process", "processes"))
}

func (c *Core) sayReady(p *proc) {
	c.log(p.service, "is ready after %s.", brief(c.now.Sub(p.startedAt)))
}

func (c *Core) sayOverdue(p *proc) { c.log(p.service, "is %s", notReady(p, c.now)) }

func (c *Core) sayStopping(p *proc) {
	c.logToTasks(p.service, client.KindStop, c.log(p.service, "stopping: %s", p.stoppedBy))
}

func (c *Core) sayKilled(p *proc) {
	text := c.log(p.service, "did not stop within its kill-delay (%s), so it is killed with SIGKILL.", *p.outlasted)
	c.logToTasks(p.service, client.KindStop, text)
	if p.stopCommand != nil {
		// A stop-command is there to save work, and the stop still succeeds, so nobody would otherwise look.
		c.emit(Warn{p.service.sentence("was killed at its kill-delay, as its stop-command did not end it; "+
			"see: pebble history %s", shlex.Quote(p.service.name))})
	}
}

func (c *Core) sayUnkillable(p *proc) { c.warn(p.service, "%s.", p.whyUnkillable()) }

func (p *proc) whyUnkillable() string {
	if p.refusal != nil {
		return "cannot be stopped (" + p.refusal.Error() + ")"
	}
	return "is still running after SIGKILL"
}

func (c *Core) sayStopSignalRefused(p *proc) {
	c.logToTasks(p.service, client.KindStop, c.log(p.service, "did not get its stop signal: %v", p.refusal))
}

func (c *Core) sayStopCommandHung(p *proc) {
	s := p.service
	text := c.log(s, "has a stop-command that has not ended at kill-delay (%s), so that is killed.", s.config.KillDelay)
	c.logToTasks(s, client.KindStop, text)
}

func (c *Core) saySocketFault(s *service) { c.warn(s, "%s", s.socketFault) }

func (c *Core) sayStopped(p *proc) {
	why := account{
		reason:    p.stoppedBy.String(),
		summary:   p.stoppedBy.concise().String(),
		automatic: p.stoppedBy.kind == checkFailed || p.stoppedBy.kind == watchdogExpired,
	}
	if p.superseded {
		const reason = "its new process has taken over"
		why = account{reason: reason, summary: reason}
	}
	if cut := p.describeCut(); cut != "" {
		why.reason += "; " + cut
		why.summary += "; " + cut
	}
	if p.outlasted != nil {
		killed := fmt.Sprintf("; killed with SIGKILL at kill-delay (%s)", *p.outlasted) + p.whyStopCommandFellShort()
		why.reason += killed
		why.summary += killed
	}
	c.log(p.service, "stopped.")
	var output Output
	if r := p.service.rejected; r != nil && r.process == p {
		output = p.output
	}
	crashes := []causeKind{checkFailed, notReadyInTime, tooManyErrors, watchdogExpired}
	isCrash := slices.Contains(crashes, p.stoppedBy.kind)
	c.rememberEnd(p, client.EventStop, why, output, isCrash)
}

// whyStopCommandFellShort is for a process that had to be killed. It says what became of its stop-command, if it had
// one.
func (p *proc) whyStopCommandFellShort() string {
	switch result := p.stopCommandResult; {
	case p.stopCommand == nil:
		return ""
	case p.stopCommandHung:
		return ", as its stop-command did not end"
	case result.failed():
		return ", as its " + errCommand("stop-command", result).Error()
	default:
		// Some commands, such as redis-cli, print their failure and still exit with code 0.
		return ", although its stop-command exited with code 0" + result.Output.below()
	}
}

func (c *Core) sayRetryStopped(s *service, why cause) {
	c.log(s, "stopped: %s", why)
	c.remember(s, client.EventStop, why.String()+"; it was about to start again", Output{})
}

func (c *Core) sayExited(last *exit, then afterExit) {
	p, s := last.of, last.of.service
	var aftermath string
	switch then {
	case thenRestart:
		aftermath = "it will be restarted" + s.suspicionAt(c.now)
	case thenRest:
		aftermath = "it will not be restarted"
		if s.scheduled() {
			aftermath = "it will run again at its next time"
		} else if !last.clean() && s.goal.up {
			aftermath += s.unlessCheckFails()
		}
	case thenJobIsDone:
		aftermath = "the job is done"
	case thenGroupRunsOn:
		aftermath = "its group runs on"
	case thenShutDown:
		aftermath = "the daemon will shut down"
	case thenOtherServes:
		aftermath = "its other process serves on"
		if other := s.replacement(); other != p && other.phase != ready {
			aftermath = "its new process takes over once it is ready"
		}
	case thenGiveUp:
		aftermath = "it has reached its restart-limit"
	case thenRollBack:
		aftermath = "it will be rolled back"
	case thenRetryExcused:
		aftermath = "it will be restarted, as a service that it requires has failed or restarted too"
	}
	failedToReplace := then == thenOtherServes && p == s.replacement()
	isCrash := !last.clean() || then == thenRollBack || then == thenRetryExcused || failedToReplace
	c.rememberEnd(p, client.EventExit, account{reason: last.String(), next: aftermath}, p.output, isCrash)
	switch {
	case last.timedOut > 0:
		c.log(s, "has failed: it %s.", last)
	case p.isJob() && last.clean():
		c.log(s, "is done.")
	case then == thenGroupRunsOn:
		c.log(s, "exited with code 0, and left its process group running.")
	case last.Signal != 0, last.outOfMemory:
		c.log(s, "stopped unexpectedly with code %d (%s)", last.Code, last)
	default:
		c.log(s, "stopped unexpectedly with code %d", last.Code)
	}
}

func (c *Core) sayLastOutput(s *service, output Output) {
	if len(output.Lines) > 0 {
		c.logToTasks(s, client.KindStart, "Most recent service output:\n"+output.indented())
	}
}

func (c *Core) sayBackgroundServerLost(p *proc, how outcome) {
	s := p.service
	why := account{reason: "what it left running has ended", next: "it will not be restarted"}
	if how.isFailure() {
		why.reason = fmt.Sprintf("what it left running has failed (%s)", how)
		why.next += s.unlessCheckFails()
	}
	c.log(s, "has no processes left.")
	c.rememberEnd(p, client.EventExit, why, Output{}, how.isFailure())
}

func (c *Core) sayBackoff(s *service, pause time.Duration) {
	c.log(s, "waits %s before its next start.", brief(pause))
}

func (c *Core) sayEndsDaemon(s *service, key string, action plan.Action, code int) {
	result := "failure"
	if code == exitSuccess {
		result = "success"
	}
	c.log(s, "%s action is %q, triggering %s shutdown", key, action, result)
}

func newEnding(s *service, key string, code int, output Output) Ending {
	ending := Ending{Code: code, Reason: fmt.Sprintf("%s of service %q", key, s.name)}
	if len(output.Lines) > 0 {
		ending.LastOutput = s.sentence("has ended the daemon. Its last output:\n%s\n", output.indented())
	}
	return ending
}

func (c *Core) sayGaveUp(s *service) {
	c.warn(s, "%s", s.gaveUp(s.outcome))
	// After an exit, the history's entry for that exit already says that the service has given up.
	if s.outcome.exit == nil {
		why := account{reason: s.gaveUp(s.outcome), summary: s.gaveUp(s.outcome.concise())}
		c.rememberAccount(s, client.EventStop, why)
	}
}

func (s *service) gaveUp(how outcome) string {
	limit := s.config.RestartLimit
	return fmt.Sprintf("gave up at its restart-limit of %d in %s: %s", limit.Count, limit.Within, how)
}

func (c *Core) sayStopCommandEnded(p *proc, result CommandResult) {
	if !result.failed() {
		return
	}
	s, next := p.service, "gets its stop signal"
	if s.config.StopSignal == 0 && !p.stopCommandNeverRan() {
		next = "is left until its kill-delay"
	}
	c.logToTasks(s, client.KindStop, c.log(s, "%s, as its %v", next, errCommand("stop-command", result)))
}

func (c *Core) sayTriesOwnStopCommand(p *proc, result CommandResult) {
	s := p.service
	text := c.log(s, "runs the stop-command of its old config, as the new %v", errCommand("stop-command", result))
	c.logToTasks(s, client.KindStop, text)
}

func (c *Core) saySchedule(t *task) {
	c.emit(TaskLogged{t.id, t.service.sentence("runs on its schedule (%s).", t.service.config.Schedule)})
}

func (c *Core) sayRunSkipped(s *service) { c.log(s, "skips a run, as the last has not finished.") }

func (c *Core) sayFinishedDuringStop(last *exit) {
	p := last.of
	c.log(p.service, "was left to finish, and %s.", last)
	c.rememberEnd(p, client.EventExit, account{reason: last.String()}, p.output, !last.clean())
}

func (c *Core) sayFailedUnwatched(s *service, err error) {
	c.emit(Warn{s.sentence("failed to start: %v", err)})
}

func (c *Core) sayRequestFailed(r *request) {
	failures := make([]string, len(r.failures))
	for i, t := range r.failures {
		failures[i] = fmt.Sprintf("%s (%s)", t.summary, strings.ReplaceAll(t.err.Error(), "\n", "\n  "))
	}
	c.emit(Warn{fmt.Sprintf("The daemon's own %s failed: %s", r.kind, strings.Join(failures, "\n- "))})
}

func (c *Core) sayNothingToStop(t *task) {
	s := t.service
	var text string
	switch {
	case s.serving() == nil && s.processIn(stopping, killed) != nil:
		text = "already stopping."
	case len(s.processes) > 0, s.retry.state != noRetry:
		return
	case s.scheduled() && !t.replaces:
		text = "stopping: its schedule is paused."
	case s.starts == 0:
		text = "has never been started."
	case s.outcome.kind != noOutcome:
		text = "had already exited."
	default:
		text = "already stopped."
	}
	c.emit(TaskLogged{t.id, s.sentence("%s", text)})
}

func (c *Core) sayStopOverruled(t *task) {
	text := "needs no restart."
	if t.service.goal.request > t.request.id {
		text = "was started by a later request."
	}
	c.emit(TaskLogged{t.id, t.service.sentence("%s", text)})
}

func (c *Core) sayNothingToStart(t *task) {
	switch s, p := t.service, t.service.newest(); {
	case s.outcome.done():
		c.emit(TaskLogged{t.id, s.sentence("is already done.")})
	case p != nil && p.phase == ready && s.stage == stageNone:
		c.emit(TaskLogged{t.id, s.sentence("already started.")})
	}
}

func (c *Core) sayAlreadyDone(s *service) {
	text := s.sentence("is already done.")
	if s.outcome.kind == jobSkipped {
		text = s.sentence("is already done: %q exists.", s.config.Creates)
	}
	c.logToTasks(s, client.KindStart, text)
}

// Signalled is the history's entry for a signal that someone asked for.
func Signalled(service string, signal unix.Signal) Remember {
	return Remember{
		client.HistoryEntry{
			Service: service,
			Event:   client.EventSignal,
			Reason:  process.SignalName(signal) + " requested",
		},
	}
}
