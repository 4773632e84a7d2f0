package servstate

import (
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// minRetry keeps a program that cannot be spawned from spinning the daemon,
// whatever its backoff says.
const minRetry = 10 * time.Millisecond

// moment is what a transition may know of the world.
type moment struct {
	now time.Time
	// config is what the plan has for the service now, or nil.
	config  *plan.Config
	closing bool
	// chance is in [0, 1).
	chance float64
}

// transition is a service on its way from one state to the next.
type transition struct {
	service
	moment  moment
	effects []effect
}

// next is the whole life cycle. It is pure: it only says what should be done.
func (s service) next(ev event, m moment) (service, []effect) {
	t := transition{service: s, moment: m}
	if m.config != nil {
		t.config = m.config
	}
	ev.happen(&t)
	if s.meantToRun() && !t.meantToRun() {
		t.do(abandonStart{})
	}
	if status := t.status(); status != t.current {
		t.current, t.since = status, m.now
	}
	return t.service, t.effects
}

func (t *transition) do(effects ...effect) { t.effects = append(t.effects, effects...) }

// say makes a sentence about the service.
func (t *transition) say(format string, args ...any) string {
	return fmt.Sprintf("Service %q ", t.name) + fmt.Sprintf(format, args...)
}

func (t *transition) logf(format string, args ...any) { t.do(logLine{t.say(format, args...)}) }

var (
	errShuttingDown = errors.New("the daemon is shutting down")
	errLeftPlan     = errors.New("it is no longer in the plan")
)

// barred returns why the service may not be started now, or nil.
func (t *transition) barred() error {
	switch {
	case t.moment.closing:
		return fmt.Errorf("cannot start service: %w", errShuttingDown)
	case t.moment.config == nil:
		return fmt.Errorf("cannot start service: %w", errLeftPlan)
	}
	return nil
}

// launch is the one way to a new process. What the old one left is ended first.
func (t *transition) launch() {
	switch err := t.barred(); {
	case err != nil:
		t.do(settleStart{err})
		t.rest(stoppedOnRequest)
	case t.group != 0:
		t.terminate(cause{text: "ending what the last process left running"}, thenStart)
	default:
		t.phase = preparing
		t.attempt++
		t.do(cancelPending{}, prepare{guarded: t.replacing && t.active != nil})
	}
}

func (t *transition) rest(why repose) {
	t.phase, t.repose, t.detail = stopped, why, ""
	t.replacing, t.nextFresh, t.owed = false, false, false
	t.do(cancelPending{})
}

func (ev prepared) happen(t *transition) {
	if t.phase != preparing || ev.attempt != t.attempt {
		return
	}
	if t.barred() != nil || ev.from != t.moment.config {
		t.launch() // every start uses the current plan
		return
	}
	if ev.err != nil {
		spawnFailed{ev.err}.happen(t)
		return
	}
	if ev.verdict != nil {
		if err := ev.verdict.err; err != nil {
			text := t.say("keeps its old config: %v", err)
			t.do(logLine{text}, warn{text}, settleStart{err})
			if t.nextCause.kind == ByConfig {
				t.nextCause = cause{text: "replan"}
			}
			t.nextCause.text += "; with its old config, as the preflight fails"
		}
		t.verdict = *ev.verdict
	}
	t.do(spawn{ev.config})
}

func (ev spawned) happen(t *transition) {
	why := t.nextCause
	var changed plan.Changes
	if t.active != nil {
		changed = ev.config.ChangedFrom(t.active)
	}
	if len(changed) > 0 {
		t.delay, t.verdict = 0, verdict{}
		if why.kind == ByConfig {
			why = configChanged(changed)
		} else {
			why.text += "; " + configChanged(changed).text
		}
	}
	if t.gen > 0 {
		t.restarts[why.kind]++
		line := t.say("restarting: %s", why.text)
		t.do(logLine{line}, tellStarters{line})
	}
	t.logf("starting: %s", ev.config.Command)
	t.do(remember{event: client.EventStart, reason: why.ofStart()})

	t.gen++
	t.phase, t.active, t.group, t.leader = starting, ev.config, ev.pid, true
	t.startedAt, t.startedBy, t.fresh = t.moment.now, why, t.nextFresh || len(changed) > 0
	t.overdue, t.unready, t.doomedBy = false, "", 0
	t.replacing, t.nextFresh, t.owed, t.detail = false, false, false, ""
	if !ev.config.Job {
		t.do(setTimer{ev.config.Ready.Wait})
	}
}

// ofStart words a cause to stand beside "start" in the history.
func (c cause) ofStart() string {
	switch c.kind {
	case ByExit:
		return "automatic restart (last process " + c.text + ")"
	case ByCheck:
		return "automatic restart, as " + c.text
	default:
		return c.text
	}
}

func configChanged(changed plan.Changes) cause {
	return cause{kind: ByConfig, text: fmt.Sprintf("config changed (%s)", changed)}
}

func (ev spawnFailed) happen(t *transition) {
	err := fmt.Errorf("cannot start service: %w", ev.err)
	t.do(settleStart{err})
	t.logf("cannot start: %v", ev.err)
	if t.detail != ev.err.Error() {
		t.do(remember{event: client.EventExit, reason: err.Error()})
		if t.replacing {
			t.do(warn{t.say("cannot be started again: %v", ev.err)})
		}
	}
	if process.IsShortage(ev.err) || t.replacing && !t.config.Job {
		t.troubled = true
		t.backOff(minRetry)
	} else {
		t.rest(unspawnable)
	}
	t.detail = ev.err.Error()
}

func (ev probed) happen(t *transition) {
	switch {
	case t.phase != starting || ev.gen != t.gen:
	case ev.err != nil:
		t.unready = ev.err.Error()
	default:
		t.logf("is ready after %s.", brief(t.moment.now.Sub(t.startedAt)))
		t.becomeReady()
	}
}

// "ready" and "type" apply at once, so a mistake in them can be corrected while
// the process runs. Only a new process can have a notify socket, or other ports.
func (replanned) happen(t *transition) {
	config := t.moment.config
	if !t.alive() || config == nil || !reflect.DeepEqual(config.Ports, t.active.Ports) ||
		config.Ready.Kind == plan.ReadyByNotify && t.active.Ready.Kind != plan.ReadyByNotify {
		return
	}
	active, adopted := *t.active, *t.active.Config
	adopted.Ready, adopted.Job, active.Config = config.Ready, config.Job, &adopted
	t.active = &active
	if t.phase != starting {
		return
	}
	t.overdue, t.unready = false, ""
	t.do(cancelPending{})
	switch ready := config.Ready; {
	case config.Job:
	case ready.Timed():
		t.do(setTimer{ready.Wait - t.moment.now.Sub(t.startedAt)})
	case ready.Kind == plan.ReadyByNotify:
		t.do(setTimer{ready.Wait})
	default:
		t.do(setTimer{ready.Wait}, watchReady{ready})
	}
}

func (t *transition) becomeReady() {
	t.phase, t.overdue, t.unready = running, false, ""
	t.do(cancelPending{})
	if t.doomedBy == 0 {
		t.do(settleStart{})
	}
}

// A wait under way takes a new kill-delay, and starts a new backoff series over if that is sooner.
func (ev retimed) happen(t *transition) {
	switch now := t.moment.now; {
	case t.phase == stopping && !t.killed:
		t.do(setTimer{t.config.KillDelay - now.Sub(t.stopBegan)})
	case t.phase == backoff && ev.backoff && now.Add(t.config.Backoff.Delay).Before(t.retryAt):
		t.delay = 0
		t.backOff(minRetry)
	}
}

func (timerFired) happen(t *transition) {
	switch t.phase {
	case starting:
		if t.active.Ready.Timed() {
			t.becomeReady()
			return
		}
		// The process is left alone: a database may be recovering.
		t.overdue = true
		err := fmt.Errorf("not ready after %s: timed out %s", brief(t.moment.now.Sub(t.startedAt)), t.awaited())
		t.logf("is %v", err)
		t.do(startIsLate{fmt.Errorf("service start attempt: %w; it is left running", err)})
	case stopping:
		t.escalate()
	case backoff:
		t.launch()
	case stopped:
		t.do(settleStart{fmt.Errorf("service start attempt: another request is restarting it, and it still %s", t.detail)})
	case preparing, running, failed:
	}
}

// awaited says what a starting service has yet to do.
func (s *service) awaited() string {
	var text string
	switch ready := s.active.Ready; ready.Kind {
	case plan.ReadyByCheck:
		text = fmt.Sprintf("waiting for check %q to pass", ready.Check)
	case plan.ReadyByPort:
		text = fmt.Sprintf("waiting for port %s to open", ready.Port)
	case plan.ReadyByNotify:
		text = "waiting for READY=1 on its notify socket"
	case plan.ReadyByExit:
		text = "waiting for it to finish"
	case plan.ReadyByDelay, plan.ReadyBySurviving:
		text = fmt.Sprintf("waiting for it to stay up for %s", ready.Wait)
	}
	if s.unready != "" {
		text += " (" + s.unready + ")"
	}
	return text
}

// backOff waits for the next delay in the series, plus up to a tenth.
func (t *transition) backOff(atLeast time.Duration) {
	if t.barred() != nil {
		t.rest(stoppedOnRequest)
		return
	}
	t.delay = t.config.Backoff.After(t.delay)
	wait := max(t.delay, t.delay+time.Duration(float64(t.delay)*t.moment.chance/10), atLeast)
	t.phase, t.replacing, t.retryAt = backoff, true, t.moment.now.Add(wait)
	t.logf("waits %s before its next start.", brief(wait))
	t.do(cancelPending{}, setTimer{wait})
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
