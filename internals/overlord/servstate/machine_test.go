package servstate

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

func Test(t *testing.T) { TestingT(t) }

// planOf makes a plan from entries such as "web: {startup: enabled}". Each gets
// a command unless it has one.
func planOf(entries ...string) *plan.Plan {
	var text strings.Builder
	for _, entry := range entries {
		keys := "{override: merge, "
		if !strings.Contains(entry, "command:") {
			keys += "command: run, "
		}
		text.WriteString("  " + strings.Replace(entry, "{", keys, 1) + "\n")
	}
	layer, err := plan.Parse("test", "test", []byte("services:\n"+text.String()))
	if err != nil {
		panic(err)
	}
	p, err := plan.New([]*plan.Layer{layer})
	if err != nil {
		panic(err)
	}
	return p
}

// world plays the owner's part without a process or a clock.
type world struct {
	service
	moment
	spawnErr     error
	preflightErr error

	timer              time.Duration // 0 if it is not set
	leaders            int
	hasGroup           bool
	signals            []unix.Signal
	starters, stoppers int
	outcomes           []string
	log                []string
	ending             *Ending
	tickets            ticket
	violation          string
}

func newWorld(keys string) *world {
	w := &world{service: service{name: "web", current: client.ServiceInactive}, moment: moment{now: time.Unix(1e9, 0)}}
	return w.plan(keys)
}

func (w *world) plan(keys string) *world {
	w.moment.config = planOf("web: {" + keys + "}").Configs["web"]
	return w
}

func (w *world) on(ev event) *world {
	var effects []effect
	w.service, effects = w.next(ev, w.moment)
	var followUp event
	for _, e := range effects {
		if next := w.play(e); next != nil {
			followUp = next
		}
	}
	if followUp != nil {
		w.on(followUp)
	}
	return w
}

func (w *world) play(e effect) event {
	switch e := e.(type) {
	case prepare:
		ev := prepared{attempt: w.attempt, from: w.moment.config, config: w.moment.config.With(plan.Files{})}
		if e.guarded && w.preflightErr != nil {
			ev.verdict, ev.config = &verdict{ev.config, w.preflightErr}, w.active
		}
		return ev
	case spawn:
		if w.hasGroup || w.closing || w.moment.config == nil {
			w.violation = "a spawn beside an old process, after shutdown, or outside the plan"
		}
		if w.spawnErr != nil {
			return spawnFailed{w.spawnErr}
		}
		w.leaders, w.hasGroup, w.signals = w.leaders+1, true, nil
		return spawned{e.config, 100}
	case signalGroup:
		w.signals = append(w.signals, e.signal)
	case signalLeader:
		w.signals = append(w.signals, e.signal)
	case setTimer:
		w.timer = max(e.after, 1)
	case cancelPending:
		w.timer = 0
	case shutDown:
		w.ending, w.closing = &e.ending, true
	case waitForStart:
		w.starters++
	case waitForStop:
		w.stoppers++
	case answer:
		w.settle(new(1), e.err)
	case settleStart:
		w.settle(&w.starters, e.err)
	case abandonStart:
		w.settle(&w.starters, errNeverReady)
	case settleStop:
		w.settle(&w.stoppers, e.err)
	case startIsLate:
		w.outcomes = append(w.outcomes, "late: "+e.err.Error())
	case logLine:
		w.log = append(w.log, e.text)
	}
	return nil
}

func (w *world) settle(waiters *int, err error) {
	for ; *waiters > 0; *waiters-- {
		w.outcomes = append(w.outcomes, fmt.Sprint(err))
	}
}

func (w *world) ticket() ticket {
	w.tickets++
	return w.tickets
}

func (w *world) start() *world {
	return w.on(startAsked{ticket: w.ticket(), cause: cause{text: "start requested"}, named: true})
}

func (w *world) replan() *world  { return w.on(startAsked{ticket: w.ticket(), cause: isEnabled}) }
func (w *world) stop() *world    { return w.on(stopAsked{w.ticket(), cause{text: "stop requested"}}) }
func (w *world) running() *world { return w.start().tick() }

func (w *world) replace() *world { return w.on(replaceAsked{w.gen, cause{kind: ByConfig}}) }

func (w *world) trip(action plan.Action) *world {
	return w.on(checkTripped{w.gen, action, cause{ByCheck, "check failed", "up"}})
}

func (w *world) tick() *world {
	w.now, w.timer = w.now.Add(w.timer), 0
	return w.on(timerFired{})
}

func (w *world) exit(code int) *world { return w.exitLeaving(code, false) }

func (w *world) exitLeaving(code int, workers bool) *world {
	w.leaders, w.hasGroup = w.leaders-1, workers
	return w.on(exited{exit: process.Exit{Code: code}, groupAlive: workers})
}

func (w *world) workersExit() *world {
	w.hasGroup = false
	return w.on(groupGone{})
}

func (w *world) with(edit func(*world)) *world {
	edit(w)
	return w
}

func (w *world) lastOutcome() string { return w.outcomes[len(w.outcomes)-1] }

func (w *world) logged(text string) (n int) {
	for _, line := range w.log {
		n += strings.Count(line, text)
	}
	return n
}

type machineSuite struct{}

var _ = Suite(&machineSuite{})

func (*machineSuite) TestLifeCycle(c *C) {
	leavePlan := func(w *world) { w.moment.config = nil }
	vanish := func(w *world) { w.spawnErr = errors.New("no such file") }
	for _, t := range []struct {
		promise string
		w       *world
		phase   phase
		gen     uint64
		current client.ServiceStatus
	}{
		{"a start is active from the spawn", newWorld("").start(), starting, 1, "active"},
		{"a second start joins the first", newWorld("").start().start().tick().start(), running, 1, "active"},
		{"a crash backs off", newWorld("").running().exit(1), backoff, 1, "backoff"},
		{"and then starts again", newWorld("").running().exit(1).tick(), starting, 2, "active"},
		{"a start cuts a backoff short", newWorld("").running().exit(1).start(), starting, 2, "active"},
		{"a stop cancels a backoff", newWorld("").running().exit(1).stop(), stopped, 1, "inactive"},
		{"an ignored failure is an error", newWorld("on-failure: ignore").running().exit(1), failed, 1, "error"},
		{"a stop clears an error", newWorld("on-failure: ignore").running().exit(1).stop(), stopped, 1, "inactive"},
		{"an action applies as soon as it is in the plan", newWorld("").running().plan("on-failure: ignore").exit(1), failed, 1, "error"},
		{"an exit that follows a stop takes no action", newWorld("on-failure: shutdown").running().stop().exit(1), stopped, 1, "inactive"},
		{"a stop waits for the whole group", newWorld("").running().stop().exitLeaving(0, true), stopping, 1, "inactive"},
		{"a start during a stop follows it", newWorld("").running().stop().start().exit(0), starting, 2, "active"},
		{"the last request wins", newWorld("").running().stop().start().stop().exit(0), stopped, 1, "inactive"},
		{"an overtaken start does nothing", newWorld("").stop().stop().on(startAsked{ticket: 1}), stopped, 0, "inactive"},
		{"an overtaken stop does nothing", newWorld("").start().start().on(stopAsked{ticket: 1}), starting, 1, "active"},
		{"workers are ended before the next start", newWorld("").running().exitLeaving(1, true), stopping, 1, "backoff"},
		{"and then it backs off", newWorld("").running().exitLeaving(1, true).workersExit(), backoff, 1, "backoff"},
		{"a launcher's daemon passes the one-second rule", newWorld("on-success: ignore").start().exitLeaving(0, true).tick(), running, 1, "inactive"},
		{"two replans give one restart", newWorld("").running().replace().replace().exit(0).replan().on(replaceAsked{gen: 1}).replan(), starting, 2, "active"},
		{"a service that left the plan is not restarted", newWorld("").running().with(leavePlan).exit(1), failed, 1, "error"},
		{"nor when its backoff ends", newWorld("").running().exit(1).with(leavePlan).tick(), stopped, 1, "inactive"},
		{"a first start that cannot exec is not retried", newWorld("").with(vanish).start(), stopped, 0, "inactive"},
		{"a restart that cannot exec backs off", newWorld("").running().with(vanish).exit(1).tick(), backoff, 1, "backoff"},
		{"so does a replan's", newWorld("").running().with(vanish).replace().exit(0).replan(), backoff, 1, "backoff"},
		{"a check stops, backs off and starts", newWorld("").running().trip(plan.Restart).exit(0).tick(), starting, 2, "active"},
		{"a check acts in the first second", newWorld("").start().trip(plan.Restart), stopping, 1, "inactive"},
		{"a check revives a service in error", newWorld("on-failure: ignore").running().exit(1).trip(plan.Restart), backoff, 1, "backoff"},
		{"a check never starts a stopped service", newWorld("").running().stop().exit(0).trip(plan.Restart), stopped, 1, "inactive"},
		{"a stop overrules a check's restart", newWorld("").running().trip(plan.Restart).stop().exit(0), stopped, 1, "inactive"},
		{"an old probe counts for nothing", newWorld("").running().exit(1).tick().on(checkTripped{gen: 1, action: plan.Restart}), starting, 2, "active"},
		{"a late service is left alone", newWorld("ready: {port: 1}").start().tick(), starting, 1, "active"},
		{"and can still become ready", newWorld("ready: {port: 1}").start().tick().on(probed{gen: 1}), running, 1, "active"},
		{"a job is done when it exits 0", newWorld("type: oneshot").start().exit(0), stopped, 1, "inactive"},
		{"a job that fails is not retried", newWorld("type: oneshot").start().exit(1), failed, 1, "error"},
		{"an abort kills its own start", newWorld("").start().on(abortAsked{1}), stopping, 1, "inactive"},
		{"but not another request's", newWorld("").start().start().on(abortAsked{2}), starting, 1, "active"},
	} {
		c.Check([]any{t.w.phase, t.w.gen, t.w.current, t.w.violation}, DeepEquals, []any{t.phase, t.gen, t.current, ""}, Commentf("%s", t.promise))
	}
}

func (*machineSuite) TestWhatWaitersHear(c *C) {
	for want, w := range map[string]*world{
		"<nil>": newWorld("").running(),
		"service start attempt: exited quickly with code 3, will restart": newWorld("").start().exit(3),
		"service start attempt: exited quickly with code 0, will ignore":  newWorld("on-success: ignore").start().exitLeaving(0, true).workersExit(),
		"service start attempt: stopped before the 1s okay delay":         newWorld("").start().stop(),
		errNeverReady.Error(): newWorld("").start().replace().exit(0).on(deferred{repose: held}),
		"service start attempt: another request is restarting it, and it still waits": newWorld("").start().replace().exit(0).
			on(deferred{repose: queued, detail: "waits"}).tick(),
		errUnkillable.Error(): newWorld("").running().stop().tick().tick(),
	} {
		c.Check(w.lastOutcome(), Equals, want)
	}
}

func (*machineSuite) TestSignals(c *C) {
	w := newWorld("stop-signal: QUIT, kill-delay: 2s").running().stop()
	c.Check(w.timer, Equals, 2*time.Second)
	c.Check(w.tick().signals, DeepEquals, []unix.Signal{unix.SIGQUIT, unix.SIGKILL})
	c.Check(w.logged("killed with SIGKILL"), Equals, 1)
	c.Check(newWorld("on-failure: ignore").running().exitLeaving(1, true).signals, HasLen, 0, Commentf("ignore kills nothing"))
}

func (*machineSuite) TestExitCodes(c *C) {
	for _, t := range []struct {
		w    *world
		code int
	}{
		{newWorld("on-success: shutdown").running().exit(0), 0},
		{newWorld("on-success: failure-shutdown").running().exit(0), 10},
		{newWorld("on-failure: shutdown").start().exit(1), 10},
		{newWorld("on-failure: success-shutdown").running().exit(1), 0},
		{newWorld("").running().trip(plan.Shutdown), 11},
		{newWorld("").running().trip(plan.SuccessShutdown), 0},
		{newWorld("").running().exit(1).tick().on(checkTripped{gen: 1, action: plan.Shutdown}), 11}, // a crash does not lose it
	} {
		c.Assert(t.w.ending, NotNil)
		c.Check(t.w.ending.Code, Equals, t.code, Commentf("%s", t.w.log))
	}
}

func (*machineSuite) TestBackoffSeries(c *C) {
	const keys = "backoff-delay: 2s, backoff-factor: 3, backoff-limit: 10s"
	w := newWorld(keys).start()
	var waits []time.Duration
	for range 4 {
		waits = append(waits, w.exit(1).timer)
		w.tick()
	}
	c.Check(waits, DeepEquals, []time.Duration{2 * time.Second, 6 * time.Second, 10 * time.Second, 10 * time.Second})
	c.Check(w.exit(1).replan().exit(1).timer, Equals, 10*time.Second, Commentf("a replan with the same hash keeps the series"))
	c.Check(w.plan(keys+", user: new").replan().exit(1).timer, Equals, 2*time.Second, Commentf("a changed hash resets it"))
	c.Check(w.tick().exit(1).start().exit(1).timer, Equals, 2*time.Second, Commentf("so does a requested start"))
	w.tick()
	w.now, w.chance = w.now.Add(10*time.Second), 0.5
	c.Check(w.exit(1).timer, Equals, 2100*time.Millisecond, Commentf("so does outliving the limit; jitter is up to a tenth"))
}

func (*machineSuite) TestAWaitUnderWayTakesNewTimings(c *C) {
	waiting := func() *world { return newWorld("backoff-delay: 1h").running().exit(1) }
	c.Check(waiting().plan("backoff-delay: 1s").on(retimed{backoff: true}).timer, Equals, time.Second)
	c.Check(waiting().plan("backoff-delay: 2h").on(retimed{backoff: true}).timer, Equals, time.Hour)

	w := newWorld("kill-delay: 1h").running().stop()
	w.now = w.now.Add(time.Second)
	c.Check(w.plan("kill-delay: 3s").on(retimed{}).timer, Equals, 2*time.Second)
}

func (*machineSuite) TestEveryStartUsesThePlanAndSaysWhy(c *C) {
	w := newWorld("").running().plan("command: new").exit(3).tick()
	c.Check(w.active.Argv, DeepEquals, []string{"new"})
	c.Check(w.logged(`Service "web" restarting: `), Equals, 1)
	c.Check(w.logged("exited with code 3; config changed (command)"), Equals, 1)

	w.plan("command: newer").replace().exit(0).replan()
	c.Check(slices.Contains(w.log, `Service "web" restarting: config changed (command)`), Equals, true)
	c.Check(w.restarts, Equals, [causeKinds]int{ByExit: 1, ByConfig: 1})

	c.Check(newWorld("").running().exit(1).stop().logged("restarting"), Equals, 0, Commentf("no restart followed"))
}

func (*machineSuite) TestFailingPreflightBringsTheOldConfigBack(c *C) {
	w := newWorld("command: old").running().plan("command: new, preflight: test")
	w.preflightErr = errors.New("bad config")
	c.Check(w.exit(1).tick().active.Argv, DeepEquals, []string{"old"})
}
