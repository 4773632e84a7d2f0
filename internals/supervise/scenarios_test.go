package supervise

import (
	"fmt"
	"maps"
	"strings"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// scenarioSuite plays fixed stories in the simulator's world, for cases that random histories seldom
// reach. Each story asserts that it has reached its case, and the invariants hold throughout.
type scenarioSuite struct{}

var _ = Suite(&scenarioSuite{})

// scenario is a world that a test steers by hand.
type scenario struct {
	*world
	c *C
}

// play boots a world with some services, as define takes them, and tells a story in it. The world
// picks how long each step takes, so the story is told under several seeds.
func play(c *C, services string, story func(w scenario)) { playIn(c, func(*world) {}, services, story) }

// playIn is play, with a function that sets each world up before it boots.
func playIn(c *C, setUp func(*world), services string, story func(w scenario)) {
	for seed := range uint64(10) {
		w := scenario{newWorld(seed, true), c}
		setUp(w.world)
		func() {
			defer func() {
				if broken := recover(); broken != nil || c.Failed() {
					c.Fatalf("seed %d: %v\n%s", seed, broken, strings.Join(w.trace, "\n"))
				}
			}()
			w.step(Cleared{})
			w.define(services)
			w.request(client.ServiceActionAutostart)
			w.pass(10 * time.Second)
			story(w)
		}()
	}
}

// define replaces entries of the plan. Each line is "NAME: KEYS", and a service needs no further key. A line
// "check NAME: VERSION" defines a check that passes against a process whose variable API is VERSION.
func (w scenario) define(lines string) {
	text := "services:"
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		name, keys, _ := strings.Cut(strings.TrimSpace(line), ":")
		if check, isCheck := strings.CutPrefix(name, "check "); isCheck {
			w.checkEntries[check] = probeOf(strings.TrimSpace(keys))
			continue
		}
		text += fmt.Sprintf("\n  %s: {<<: {override: replace, startup: enabled, command: serve %[1]s, "+
			"kill-delay: 1s, backoff-delay: 300ms, backoff-factor: 1}, %s}", name, keys)
	}
	layer, err := plan.Parse("scenario", "scenario", []byte(text))
	w.c.Assert(err, IsNil)
	before := w.plan
	w.moves++
	w.lastMove = w.now
	w.edit(func(entries map[string]*plan.Service) { maps.Copy(entries, layer.Services) })
	w.c.Assert(w.plan, Not(Equals), before, Commentf("the plan is not valid"))
}

func (w scenario) inCore(name string) *service { return w.core.services[name] }

func (w scenario) crash(name string) { w.exit(w.service(name).live(), process.Exit{Code: 1}) }

func (w scenario) replan() *fakeChange { return w.request(client.ServiceActionReplan) }

// pauseEverything freezes the daemon and its services for a while. The daemon's timer is the first to run afterwards.
func (w scenario) pauseEverything(duration time.Duration) {
	w.now = w.now.Add(duration)
	for i := range w.events {
		w.events[i].at = latest(w.events[i].at, w.now)
	}
	w.step(Tick{})
}

// until lets time pass until something holds.
func (w scenario) until(what string, holds func() bool) {
	for deadline := w.now.Add(30 * time.Second); !holds(); w.pass(time.Millisecond) {
		w.c.Assert(w.now.Before(deadline), Equals, true, Commentf("it never happens that %s", what))
	}
}

// outcome waits for a change to end, and returns "done" or "failed".
func (w scenario) outcome(change *fakeChange) string {
	w.until("the change ends", func() bool { return change.ended })
	if change.failed {
		return "failed"
	}
	return "done"
}

// version waits until a service has a process, and returns the process's variable V.
func (w scenario) version(name string) string {
	w.until(name+" runs", func() bool { return w.service(name).live() != nil })
	return w.service(name).live().config.Environment["V"]
}

func (*scenarioSuite) TestRestartLimitCountsARestartFromItsSpawnAndNotFromItsBackoff(c *C) {
	play(c, `
		a: ready: {notify: true, timeout: 1m}
		b: requires: [a], restart-limit: {count: 2, within: 20s}`,
		func(w scenario) {
			w.define("a: ready: {notify: true, timeout: 1m}, environment: {MANNER: hangs}")
			w.crash("a")
			w.crash("b")
			w.pass(15 * time.Second)
			c.Assert(w.inCore("b").wait.kind, Equals, forPredecessor)
			w.sayReady(w.service("a").live())
			w.pass(2 * time.Second)
			w.crash("b")
			w.pass(5 * time.Second)
			w.crash("b") // the first backoff ended over 20 s ago, but its restart came 7 s ago
			c.Check(w.inCore("b").outcome.kind, Equals, gaveUp)
		})
}

func (*scenarioSuite) TestTwoReplansBehindAProcessThatWillNotDieEndAlike(c *C) {
	play(c, "a: environment: {MANNER: unkillable, V: old}", func(w scenario) {
		w.define("a: environment: {V: new}")
		w.request(client.ServiceActionStop, "a")
		first, second := w.replan(), w.replan()
		c.Check(w.outcome(first), Equals, "failed")
		c.Check(w.outcome(second), Equals, "failed")
		c.Check(w.inCore("a").processIn(unkillable), NotNil)
		c.Check(w.version("a"), Equals, "new", Commentf("it starts once the old process has gone"))
	})
}

func (*scenarioSuite) TestTwoRestartsAfterAnExitInTheMiddleOfAnUpdateStartOneProcess(c *C) {
	play(c, "a: preflight: check", func(w scenario) {
		w.define("a: preflight: check, environment: {V: new}")
		w.replan()
		c.Assert(w.inCore("a").stage, Equals, stageChecking)
		w.crash("a")
		first, second := w.request(client.ServiceActionRestart, "a"), w.request(client.ServiceActionRestart, "a")
		c.Check(w.outcome(first), Equals, "done")
		c.Check(w.outcome(second), Equals, "done")
		c.Check(w.inCore("a").starts, Equals, uint64(2))
		c.Check(w.version("a"), Equals, "new")
	})
}

func (*scenarioSuite) TestARollbackPassesOverTheFailedConfigWhileAThirdFailsItsPreflight(c *C) {
	const keys = "a: preflight: check, update: {on-failure: rollback, monitor: 5s}, environment: "
	play(c, keys+"{V: good}", func(w scenario) {
		w.define(keys + "{V: bad}")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.define(keys + "{V: third, MANNER: refused}")
		third := w.replan()
		c.Assert(w.inCore("a").work, NotNil, Commentf("the third config's preflight runs"))
		w.crash("a")
		c.Check(w.outcome(third), Equals, "failed")
		c.Check(w.version("a"), Equals, "good")
	})
}

func (*scenarioSuite) TestAReplanJudgesAgainAWaitingStartWhosePreflightHasFailed(c *C) {
	play(c, `
		a: ready: {notify: true, timeout: 1m}
		b: requires: [a], preflight: check, environment: {V: old}`,
		func(w scenario) {
			w.define(`
				a: ready: {notify: true, timeout: 1m}, environment: {MANNER: hangs}
				b: requires: [a], preflight: check, environment: {V: new, MANNER: refused}`)
			w.crash("b")
			w.until("b's preflight runs", func() bool { return w.inCore("b").work != nil })
			w.crash("a")
			w.pass(2 * time.Second)
			c.Assert(w.inCore("b").next.fallsBack, Equals, true)
			c.Assert(w.inCore("b").wait.kind, Equals, forPredecessor)

			w.faulty = false
			replan := w.replan()
			w.sayReady(w.service("a").live())
			c.Check(w.outcome(replan), Equals, "done")
			c.Check(w.version("b"), Equals, "new")
		})
}

func (*scenarioSuite) TestAStartClearsTheFailedPreflightOfAConfigThatHasRun(c *C) {
	play(c, "a: preflight: check, environment: {MANNER: refused}", func(w scenario) {
		c.Assert(w.outcome(w.request(client.ServiceActionRestart, "a")), Equals, "failed")
		c.Assert(w.inCore("a").rejected.isOf(w.service("a").live().config), Equals, true)
		w.faulty = false
		w.crash("a")
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.core.Reasons(w.now), HasLen, 0)
	})
}

func (*scenarioSuite) TestAStartStopsWaitingForARemovedServiceThatComesBack(c *C) {
	const stubborn = "a: command: serve, kill-delay: 20s, environment: {MANNER: stubborn}"
	play(c, stubborn, func(w scenario) {
		w.edit(func(entries map[string]*plan.Service) { delete(entries, "a") })
		w.define("b: command: serve")
		w.replan()
		w.pass(time.Second)
		c.Assert(w.inCore("b").ports.blocker, Equals, w.inCore("a"))
		w.define(stubborn)
		w.pass(time.Second)
		c.Check(w.service("b").live(), NotNil)
		c.Check(w.inCore("a").processIn(stopping), NotNil)
	})
}

func (*scenarioSuite) TestAJobThatCannotBeSignalledAtItsTimeoutFailsOnce(c *C) {
	play(c, "a: type: oneshot, job-timeout: 4s", func(w scenario) {
		w.define("a: type: oneshot, job-timeout: 10ms, environment: {MANNER: unsignallable}")
		start := w.request(client.ServiceActionStart, "a")
		w.until("the signal is refused", func() bool { return w.inCore("a").processIn(unkillable) != nil })
		c.Check(w.outcome(start), Equals, "failed")
		w.pass(20 * time.Second)
		c.Check(w.inCore("a").outcome.kind, Equals, failed)
		c.Check(w.inCore("a").starts, Equals, uint64(2))
	})
}

func (*scenarioSuite) TestALostSocketRestartsBothProcessesOfAnOverlap(c *C) {
	const keys = "a: listen: [/run/a], update: {order: start-first}, environment: "
	play(c, keys+"{V: old}", func(w scenario) {
		w.define(keys + "{V: new}")
		replan := w.replan()
		w.pass(100 * time.Millisecond)
		c.Assert(w.service("a").processes, HasLen, 2)
		w.loseSocket(w.service("a").live())
		c.Check(w.outcome(replan), Equals, "failed")
		c.Check(w.version("a"), Equals, "new")
		c.Check(w.service("a").processes, HasLen, 1)
	})
}

func (*scenarioSuite) TestAnOverlapFailsWhileAnEarlierProcessCannotBeStopped(c *C) {
	play(c, "a: update: {order: start-first}, environment: {MANNER: unsignallable}", func(w scenario) {
		c.Assert(w.outcome(w.request(client.ServiceActionRestart, "a")), Equals, "failed")
		c.Assert(w.service("a").processes, HasLen, 2)
		c.Check(w.outcome(w.request(client.ServiceActionRestart, "a")), Equals, "failed")
	})
}

func (*scenarioSuite) TestASecondReplanDoesNotCallOffTheRestartOfAServiceThatWasDisabled(c *C) {
	play(c, `
		a: ready: {notify: true, timeout: 1m}
		b: requires: [a]`,
		func(w scenario) {
			w.define(`
				a: ready: {notify: true, timeout: 1m}, environment: {MANNER: hangs}
				b: requires: [a], startup: disabled`)
			w.crash("a")
			w.crash("b")
			w.pass(time.Second)
			c.Assert(w.inCore("b").wait.kind, Equals, forPredecessor)
			first, second := w.replan(), w.replan()
			w.sayReady(w.service("a").live())
			c.Check(w.outcome(first), Equals, "done")
			c.Check(w.outcome(second), Equals, "done")
			c.Check(w.service("b").live(), NotNil)
		})
}

func (*scenarioSuite) TestAReloadSignalThatIsRefusedFailsTheReload(c *C) {
	play(c, "a: reload-signal: SIGHUP, environment: {MANNER: unsignallable}", func(w scenario) {
		c.Check(w.outcome(w.request(client.ServiceActionReload, "a")), Equals, "failed")
		c.Check(w.inCore("a").serving().reloads, Equals, uint64(0))
	})
}

func (*scenarioSuite) TestTheCrashOfALaunchersDaemonIsAFailure(c *C) {
	play(c, "a: on-success: ignore, environment: {MANNER: forks}", func(w scenario) {
		p := w.service("a").live()
		p.leader = false
		w.step(Exited{Process: p.id, GroupAlive: true})
		c.Assert(w.inCore("a").serving(), NotNil)
		w.remove(p)
		w.step(Emptied{Process: p.id, Failure: process.Exit{Code: 1}})
		c.Check(w.inCore("a").outcome.kind, Equals, failed)
	})
}

func (*scenarioSuite) TestWhatACrashLeavesIsEndedEvenWithNoStopSignal(c *C) {
	play(c, "a: stop-signal: none, kill-delay: 1m, environment: {MANNER: forks}", func(w scenario) {
		w.crash("a")
		w.pass(3 * time.Second)
		c.Check(w.inCore("a").starts, Equals, uint64(2))
	})
}

func (*scenarioSuite) TestAJobThatIsLeftToFinishKeepsItsResult(c *C) {
	play(c, "a: type: oneshot, every: 1h, stop-signal: none, kill-delay: 1m", func(w scenario) {
		w.request(client.ServiceActionStart, "a")
		w.version("a")
		p := w.service("a").live()
		w.request(client.ServiceActionStop, "a")
		w.exit(p, process.Exit{Code: 7})
		w.replan()
		c.Check(w.reasons(), Matches, "its last run failed: exited with code 7.*")
	})
}

func (*scenarioSuite) TestAPausedJobKeepsItsFailureInTheMetrics(c *C) {
	play(c, "a: type: oneshot, every: 3s, environment: {DEFECT: crashes}", func(w scenario) {
		w.outcome(w.request(client.ServiceActionStop, "a"))
		c.Check(w.inCore("a").hasFailed(w.now), Equals, true)
	})
}

func (*scenarioSuite) TestTheStatusSaysThatASkippingJobHasTimedOut(c *C) {
	const keys = "type: oneshot, every: 2s, job-timeout: 1s, kill-delay: 4s, stop-signal: none, "
	play(c, "a: "+keys+"environment: {MANNER: hangs}", func(w scenario) {
		w.until("a run is skipped", func() bool { return w.inCore("a").skipsRuns() })
		c.Check(w.reasons(), Matches, ".*an earlier one is stopping: it ran past its job-timeout.*")
	})
}

func (*scenarioSuite) TestAJobThatFinishesWhileItsRequirementWaitsToRestartIsNotRunAgain(c *C) {
	const job = "b: type: oneshot, startup: disabled, requires: [a], stop-signal: none, kill-delay: 5s, "
	play(c, "a: environment: {V: old}\n"+job+"environment: {MANNER: endless}", func(w scenario) {
		w.request(client.ServiceActionStart, "b")
		w.version("b")
		run := w.service("b").live()
		w.define("a: environment: {V: new}")
		change := w.replan()
		w.until("the job is being stopped", func() bool { return run.signalled })
		w.exit(run, process.Exit{})
		c.Check(w.outcome(change), Equals, "done")
		c.Check(w.inCore("b").starts, Equals, uint64(1))
	})
}

func (*scenarioSuite) TestAJobThatFailsWhileItIsLeftToFinishHasFailed(c *C) {
	play(c, "a: type: oneshot, stop-signal: none, kill-delay: 5s, environment: {MANNER: endless}", func(w scenario) {
		run := w.service("a").live()
		w.request(client.ServiceActionStop, "a")
		w.exit(run, process.Exit{Code: 4})
		c.Check(w.inCore("a").hasFailed(w.now), Equals, true)
		c.Check(w.reasons(), Matches, "exited with code 4.*")
	})
}

func (*scenarioSuite) TestAServerThatHasExitedCleanlyIsNotOkUntilItIsBack(c *C) {
	for delay, reasons := range map[string]string{"20s": "exited with code 0; next start in .*", "1m": ""} {
		play(c, "a: backoff-limit: 1m, backoff-delay: "+delay+"\nc: requires: [a]", func(w scenario) {
			w.exit(w.service("a").live(), process.Exit{})
			w.pass(time.Second)
			c.Check(w.reasons(), Matches, reasons)
		})
	}
}
