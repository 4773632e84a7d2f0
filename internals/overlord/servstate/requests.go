package servstate

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

var (
	errStoppedLater = errors.New("cannot start service: a later request stopped it")
	errAborted      = errors.New("service start attempt: aborted")
)

func (ev startAsked) happen(t *transition) {
	refusal := t.barred()
	if max(ev.ticket, t.lastStart) < t.lastStop {
		refusal = errStoppedLater
	}
	if refusal != nil {
		t.reprieve()
		if t.rests(queued) {
			t.rest(stoppedOnRequest)
		}
		t.do(answer{err: refusal})
		return
	}
	t.lastStart = max(t.lastStart, ev.ticket)
	switch {
	case t.phase == running && (t.doomedBy == 0 || ev.ticket < t.doomedBy):
		t.do(answer{note: t.say("already started.")})
	case t.alive() || t.phase == preparing:
		t.do(waitForStart{})
		if t.phase == starting && t.overdue {
			t.do(setTimer{t.active.Ready.Wait})
		}
	case ev.created && t.phase != stopping:
		t.rest(jobDone)
		t.active = ev.want
		t.do(settleStart{}, answer{note: t.say("is already done: %q exists.", ev.want.Creates)})
	case t.doneFor(ev.want) && !ev.named:
		t.do(answer{note: t.say("is already done.")})
	default:
		// A restart that is under way keeps its reason, unless a new config
		// or a person's request cuts its backoff short.
		if !t.replacing && !t.retrying() || t.retrying() && (ev.named || ev.cause.kind == ByConfig) {
			t.nextCause = ev.cause
		}
		if ev.named || t.rests(stoppedOnRequest) {
			t.delay, t.nextFresh = 0, true
		}
		if died := t.phase == failed || t.rests(exitedCleanly); died && t.keptOld() {
			t.replacing = true // so that it faces the preflight again
		}
		t.launchedFor = ev.ticket
		t.do(waitForStart{})
		if t.phase == stopping {
			t.replacing, t.sequel = t.replacing || t.retrying(), thenStart
		} else {
			t.launch()
		}
	}
}

func (ev claimed) happen(t *transition) { t.lastStart = max(t.lastStart, ev.ticket) }

func (ev stopAsked) happen(t *transition) {
	if ev.ticket < t.lastStart {
		t.do(answer{note: t.say("was started by a later request.")})
		return
	}
	t.lastStop = max(t.lastStop, ev.ticket)
	t.do(settleStart{t.interrupted("stopped")})
	t.replacing, t.nextFresh = false, false
	switch {
	case t.phase == stopping:
		t.sequel = thenRest
		t.do(tellAsker{t.say("already stopping.")}, waitForStop{})
	case t.group != 0:
		t.do(waitForStop{})
		t.terminate(ev.cause, thenRest)
	case t.phase == backoff || t.phase == preparing:
		t.logf("stopped: %s", ev.cause.text)
		t.do(remember{event: client.EventStop, reason: ev.cause.text + "; it was about to start again"})
		t.rest(stoppedOnRequest)
		t.do(answer{})
	default:
		t.do(answer{note: t.whyNotRunning()})
		if t.phase == failed || t.repose != jobDone {
			t.rest(stoppedOnRequest)
		}
	}
}

func (t *transition) whyNotRunning() string {
	switch {
	case t.gen == 0:
		return t.say("has never been started.")
	case t.phase == failed || t.repose == exitedCleanly || t.repose == jobDone:
		return t.say("had already exited.")
	}
	return t.say("already stopped.")
}

// interrupted is the error for those who wait for a start that will not finish.
func (t *transition) interrupted(how string) error {
	if t.phase == starting && !t.active.Ready.Declared() {
		return fmt.Errorf("service start attempt: %s before the %s okay delay", how, plan.OkayDelay)
	}
	return fmt.Errorf("service start attempt: %s before it was ready", how)
}

// Until its replacement, a later start waits for the next process. Otherwise what
// requires the service would be started just as this one is stopped.
func (ev doomed) happen(t *transition) {
	if ev.gen == t.gen && t.alive() {
		t.doomedBy = cmp.Or(t.doomedBy, ev.ticket)
	}
}

// reprieve calls a replacement off.
func (t *transition) reprieve() {
	if t.doomedBy != 0 && t.phase == running {
		t.do(settleStart{})
	}
	t.doomedBy = 0
}

// Those who wait for this process to start now wait for the next.
func (ev replaceAsked) happen(t *transition) {
	switch {
	case ev.gen != t.gen:
		t.do(answer{note: t.say("has already been replaced.")})
	case t.alive():
		t.do(waitForStop{})
		t.replacing, t.nextCause = true, ev.cause
		t.terminate(ev.cause, thenRest)
	case t.phase == stopping:
		t.do(tellAsker{t.say("already stopping.")}, waitForStop{})
	default:
		t.do(answer{note: t.whyNotRunning()})
	}
}

func (ev reloadAsked) happen(t *transition) {
	if !t.alive() || ev.gen != t.gen || ev.ticket < t.lastReload || ev.want.Hash == t.active.Hash {
		t.do(answer{note: t.say("needs no reload.")})
		return
	}
	changed := ev.want.ChangedFrom(t.active)
	if !t.canReload(ev.want, changed) {
		t.do(answer{err: errors.New("cannot reload service: it has changed since; replan again")})
		return
	}
	reason := configChanged(changed).text
	line := t.say("reloading with %s: %s", process.SignalName(ev.want.ReloadSignal), reason)
	t.active, t.lastReload = ev.want, ev.ticket
	t.do(signalLeader{ev.want.ReloadSignal}, logLine{line}, remember{event: client.EventReload, reason: reason}, answer{note: line})
}

// canReload reports whether a signal is enough to bring the service to a config.
// The signal waits until it is ready, which with its old config it may never be.
func (s *service) canReload(want *plan.Effective, changed plan.Changes) bool {
	surelyReady := s.phase == running || s.active.Ready.Timed()
	return want.ReloadSignal != 0 && s.leader && surelyReady && !want.Job && changed.OnlyWatched()
}

func (ev abortAsked) happen(t *transition) {
	if ev.ticket != t.launchedFor || t.phase != starting && !t.launching() {
		return
	}
	t.do(settleStart{errAborted})
	t.replacing, t.nextFresh = false, false
	switch t.phase {
	case starting:
		t.phase, t.sequel, t.killed = stopping, thenRest, true
		t.stopCause = cause{text: "its start was aborted"}
		t.do(cancelPending{}, signalGroup{unix.SIGKILL}, setTimer{killWait})
	case stopping:
		t.sequel = thenRest
	default:
		t.rest(stoppedOnRequest)
	}
}

// queuePatience is how long other requests wait for a restart that is itself
// waiting. Two that order the same services differently could wait for each other.
const queuePatience = 25 * time.Second

func (ev deferred) happen(t *transition) {
	if ev.repose == held {
		t.reprieve()
		if !t.retrying() && t.phase != preparing && t.sequel != thenStart {
			t.owed, t.replacing = t.owed || t.replacing, false
		}
	}
	if t.phase != stopped || t.repose == jobDone || ev.ticket < t.lastStop {
		return
	}
	t.repose, t.detail, t.heldBy = ev.repose, ev.detail, ev.by
	switch {
	case ev.late:
		t.do(startIsLate{fmt.Errorf("service start attempt: it %s, which is not ready in time", ev.detail)})
	case t.replacing:
		t.do(setTimer{queuePatience})
	}
}

func (ev lapsed) happen(t *transition) {
	if t.verdict.config == ev.config {
		t.verdict = verdict{}
	}
}

func (ev vetted) happen(t *transition) {
	t.verdict = ev.verdict
	t.do(answer{})
}

func (ev checkTripped) happen(t *transition) {
	restartable := t.alive() || t.phase == failed
	if t.moment.closing || !restartable && !t.meantToRun() {
		return
	}
	switch ev.action {
	case plan.Shutdown:
		t.endDaemon("on-check-failure", ev.action, exitCheckFailed)
	case plan.SuccessShutdown:
		t.endDaemon("on-check-failure", ev.action, exitSuccess)
	case plan.Restart, plan.RestartOnce:
		if ev.gen != t.gen || !restartable || t.barred() != nil {
			return // the process has been replaced, or is about to be
		}
		t.do(settleStart{t.interrupted(fmt.Sprintf("stopped by check %q", ev.cause.check))})
		t.restartAfterBackoff(ev.cause, true)
	case plan.Ignore, plan.FailureShutdown:
	}
}
