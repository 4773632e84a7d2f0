package servstate

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// killWait is how long a group may outlast SIGKILL before its stop has failed.
const killWait = 5 * time.Second

var errUnkillable = errors.New("cannot stop service: process still running after SIGTERM and SIGKILL")

// terminate asks the group to end. The sequel is read only once it has, so a
// later request can still change it.
func (t *transition) terminate(why cause, then sequel) {
	t.phase, t.stopCause, t.stopBegan, t.sequel, t.killed = stopping, why, t.moment.now, then, false
	line := t.say("stopping: %s", why.text)
	t.do(cancelPending{}, signalGroup{t.config.StopSignal}, setTimer{t.config.KillDelay}, logLine{line}, tellStoppers{line})
}

// escalate is the timer's answer to a group that has not ended.
func (t *transition) escalate() {
	if !t.killed {
		t.killed = true
		t.stopCause.text += fmt.Sprintf("; killed with SIGKILL at kill-delay (%s)", t.config.KillDelay)
		line := t.say("did not stop within its kill-delay (%s), so it is killed with SIGKILL.", t.config.KillDelay)
		t.do(signalGroup{unix.SIGKILL}, setTimer{killWait}, logLine{line}, tellStoppers{line})
		return
	}
	// The group stays on record, so that no second copy is started beside it.
	text := t.say("is still running after SIGKILL.")
	t.do(logLine{text}, warn{text}, settleStop{errUnkillable}, settleStart{errUnkillable})
	if t.sequel == thenBackoff {
		t.backOff(minRetry)
	} else {
		t.rest(stoppedOnRequest)
	}
}

func (t *transition) finishStop() {
	t.logf("stopped.")
	t.do(remember{event: client.EventStop, reason: t.stopCause.text}, settleStop{})
	then, replacing := t.sequel, t.replacing
	t.sequel = thenRest
	switch {
	case then == thenStart:
		t.launch()
	case then == thenBackoff:
		t.backOff(0)
	case replacing:
		t.phase, t.repose, t.detail = stopped, queued, "is being restarted"
		t.do(cancelPending{})
	default:
		t.rest(stoppedOnRequest)
	}
}

func (ev exited) happen(t *transition) {
	t.leader = false
	if !ev.groupAlive {
		t.group = 0
	}
	t.lastExit = &exit{Exit: ev.exit, time: t.moment.now, asked: !t.alive(), output: ev.output}
	switch {
	case t.alive():
		t.exitUnasked()
	case t.phase == stopping && t.group == 0:
		t.finishStop()
	}
}

func (groupGone) happen(t *transition) {
	t.group = 0
	switch {
	case t.phase == stopping:
		t.finishStop()
	case t.alive(): // the daemon that a launcher left behind has ended too
		t.logf("has no processes left.")
		t.do(remember{event: client.EventExit, reason: "what it left running has ended; it will not be restarted"})
		t.failStart(plan.Ignore)
		t.rest(exitedCleanly)
	}
}

// exitUnasked takes the exit action.
func (t *transition) exitUnasked() {
	last, job := t.lastExit, t.active.Job
	clean := last.Code == 0
	key, action := "on-success", t.config.OnSuccess
	if !clean {
		key, action = "on-failure", t.config.OnFailure
	}
	if t.barred() != nil || job && clean && action == plan.Restart {
		action = plan.Ignore
	}
	t.do(remember{client.EventExit, last.String() + t.aftermath(action), last.output})

	switch {
	case job && clean:
		t.logf("is done.")
		t.do(settleStart{})
	case clean && action == plan.Ignore && t.group != 0:
		t.logf("exited with code 0, and left its process group running.")
		return
	default:
		t.logf("stopped unexpectedly with code %d%s", last.Code, bySignal(last))
		t.failStart(action)
	}

	switch {
	case action == plan.Restart:
		t.restartAfterBackoff(cause{kind: ByExit, text: last.String()}, !clean)
	case action == plan.Ignore && clean && job:
		t.rest(jobDone)
	case action == plan.Ignore && clean:
		t.rest(exitedCleanly)
	default:
		t.phase = failed
		t.do(cancelPending{})
		if action == plan.FailureShutdown || action == plan.Shutdown && !clean {
			t.endDaemon(key, action, exitServiceFailed)
		} else if action != plan.Ignore {
			t.endDaemon(key, action, exitSuccess)
		}
	}
}

// aftermath tells the history what follows an exit that nobody asked for.
func (t *transition) aftermath(action plan.Action) string {
	switch clean := t.lastExit.Code == 0; {
	case action == plan.Restart:
		return "; it will be restarted"
	case action != plan.Ignore:
		return "; the daemon will shut down"
	case clean && t.active.Job:
		return "; the job is done"
	case clean && t.group != 0:
		return "; its group runs on"
	}
	if t.lastExit.Code == 0 {
		return "; it will not be restarted"
	}
	return "; it will not be restarted" + unlessCheckFails(t.moment.config)
}

func unlessCheckFails(config *plan.Config) string {
	if config == nil || len(config.RestartChecks) == 0 {
		return ""
	}
	return fmt.Sprintf(" unless check %s fails", strings.Join(config.RestartChecks, " or "))
}

func bySignal(last *exit) string {
	if last.Signal == 0 {
		return ""
	}
	return " (" + last.String() + ")"
}

// failStart tells those who wait for a start that the process has exited.
func (t *transition) failStart(action plan.Action) {
	if t.phase != starting {
		return
	}
	last := t.lastExit
	if len(last.output.lines) > 0 {
		t.do(tellStarters{"Most recent service output:\n" + last.output.indented()})
	}
	switch {
	case t.active.Job:
		t.do(settleStart{fmt.Errorf("job %s%s", last, last.output.quoted())})
	case t.active.Ready.Declared():
		t.do(settleStart{fmt.Errorf("service start attempt: exited quickly with code %d, before it was ready, will %s", last.Code, action)})
	default:
		t.do(settleStart{fmt.Errorf("service start attempt: exited quickly with code %d, will %s", last.Code, action)})
	}
}

// restartAfterBackoff ends what is left of the process, and then backs off.
func (t *transition) restartAfterBackoff(why cause, troubled bool) {
	t.nextCause, t.troubled, t.launchedFor = why, troubled, 0
	if t.phase != failed && t.moment.now.Sub(t.startedAt) >= t.config.Backoff.Limit {
		t.delay = 0
	}
	switch {
	case t.leader:
		t.terminate(why, thenBackoff)
	case t.group != 0:
		t.terminate(cause{text: "ending what the last process left running"}, thenBackoff)
	default:
		t.backOff(0)
	}
}

func (t *transition) endDaemon(key string, action plan.Action, code int) {
	outcome := "failure"
	if code == exitSuccess {
		outcome = "success"
	}
	t.logf("%s action is %q, triggering %s shutdown", key, action, outcome)
	t.do(shutDown{Ending{code, fmt.Sprintf("%s of service %q", key, t.name)}})
}

// last returns the final n lines as one text.
func (t tail) last(n int) string {
	const most = 2048
	text := strings.Join(t.lines[max(0, len(t.lines)-n):], "\n")
	return strings.ToValidUTF8(text[max(0, len(text)-most):], "")
}

// quoted returns the last lines as the end of a message, or "".
func (t tail) quoted() string {
	text := strings.TrimSpace(t.last(quotedLines))
	if text == "" {
		return ""
	}
	return ": " + text
}

func (t tail) indented() string {
	const indent = "    "
	var more string
	text := t.last(len(t.lines))
	if t.more || len(text) < len(strings.Join(t.lines, "\n")) {
		more = indent + "(...)\n"
	}
	return more + indent + strings.ReplaceAll(text, "\n", "\n"+indent)
}
