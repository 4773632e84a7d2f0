package supervise

import (
	"fmt"
	"slices"
	"strings"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// copiesSuite has a short story for each rule about the copies of a service, and about workers that leak or hang.
type copiesSuite struct{}

var _ = Suite(&copiesSuite{})

const threeCopies = "a: replicas: 3, "

// playCopies is play for services with "replicas".
func playCopies(c *C, services string, story func(w scenario)) {
	playIn(c, func(w *world) { w.hasCopies = true }, services, story)
}

// copyOf returns the live process of a copy of "a", or nil.
func (w scenario) copyOf(replica int) *fakeProcess {
	for _, p := range w.service("a").processes {
		if p.isLive() && p.config.Replica() == replica {
			return p
		}
	}
	return nil
}

// versions returns the variable V of what each copy of "a" runs or last ran, in order.
func (w scenario) versions() string {
	var versions []string
	for _, s := range w.inCore("a").copies {
		versions = append(versions, s.lastRevision().Env["V"])
	}
	return strings.Join(versions, " ")
}

// starts returns how many processes each copy of "a" has had.
func (w scenario) starts() (counts []uint64) {
	for _, s := range w.inCore("a").copies {
		counts = append(counts, s.starts)
	}
	return counts
}

// reloads returns how often the latest process of each copy of "a" has been reloaded.
func (w scenario) reloads() (counts []uint64) {
	for _, s := range w.inCore("a").copies {
		counts = append(counts, s.latest.reloads)
	}
	return counts
}

func (*copiesSuite) TestANewNumberStartsOrStopsOnlyTheDifference(c *C) {
	playCopies(c, "a: ", func(w scenario) {
		w.define("a: replicas: 4")
		c.Check(w.reasons(), Equals, "has 1 copy, but the plan has 4")
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.starts(), DeepEquals, []uint64{1, 1, 1, 1})
		w.deploy("a: replicas: 2")
		c.Check(w.starts(), DeepEquals, []uint64{1, 1})
		c.Check(w.service("a").processes, HasLen, 2)
		c.Check(w.core.Services(w.now, nil, func(string) []string { return nil })[0].Starts, Equals, uint64(4))
	})
}

func (*copiesSuite) TestACopyStillGoesBackAfterAStopThatIsOverruled(c *C) {
	const slowToStop = "\nc: requires: [a], environment: {MANNER: stubborn}"
	playCopies(c, threeCopies+rollsBack+"environment: {V: old}"+slowToStop, func(w scenario) {
		w.define(threeCopies + rollsBack + "environment: {V: new}")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.exit(w.copyOf(2), exitOfCrash)
		w.request(client.ServiceActionStop, "a")
		w.pass(100 * time.Millisecond)
		w.replan()
		w.pass(15 * time.Second)
		c.Check(w.versions(), Equals, "old old old")
	})
}

func (*copiesSuite) TestARollLeavesThoseThatRequireTheServiceAlone(c *C) {
	playCopies(c, threeCopies+"environment: {V: old}\nc: requires: [a]", func(w scenario) {
		w.define(threeCopies + "environment: {V: new}")
		change := w.replan()
		w.until("the first copy has changed", func() bool { return w.versions() == "new old old" })
		c.Check(w.outcome(change), Equals, "done")
		c.Check(w.versions(), Equals, "new new new")
		c.Check(w.inCore("c").starts, Equals, uint64(1))
	})
}

func (*copiesSuite) TestAFailureStopsTheRollAndEachCopyKeepsItsRevision(c *C) {
	const keys = threeCopies + notifies + "auto-replan: true, "
	playCopies(c, keys+"environment: {V: old}", func(w scenario) {
		w.define(keys + "environment: {V: new, DEFECT: crashes}")
		for range 3 {
			c.Check(w.outcome(w.replan()), Equals, "failed")
			w.pass(5 * time.Second)
		}
		c.Check(w.starts()[1:], DeepEquals, []uint64{1, 1})
		w.exit(w.copyOf(1), exitOfCrash)
		w.exit(w.copyOf(2), exitOfCrash)
		w.pass(5 * time.Second)
		c.Check(w.versions(), Equals, "new old old")
		c.Check(w.reasons(), Matches, "2 of 3 copies are serving .*its roll has stopped: copy 0 has failed.*")
		w.deploy(keys + "environment: {V: old}")
		c.Check(w.starts()[1:], DeepEquals, []uint64{2, 2})
		c.Check(w.reasons(), Equals, "")
	})
}

func (*copiesSuite) TestACopyThatIsReadyOnlyByItsPortMustLiveASecondBeforeTheNextIsChanged(c *C) {
	const keys = threeCopies + isProxied + "drain-timeout: 1s, "
	playCopies(c, keys+"environment: {V: old}", func(w scenario) {
		w.define(keys + "environment: {V: good}")
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.versions(), Equals, "good good good")

		w.define(keys + "environment: {V: bad}")
		change := w.replan()
		first := w.inCore("a")
		w.until("the first copy is ready", func() bool { return w.versions() == "bad good good" && first.isReady() })
		w.pass(first.serving().startedAt.Add(900 * time.Millisecond).Sub(w.now))
		c.Assert(first.copies[1].waitsForTurn(), Equals, true)
		w.exit(w.copyOf(0), exitOfCrash)
		c.Check(w.outcome(change), Equals, "failed")
		w.pass(5 * time.Second)
		c.Check(w.versions(), Equals, "bad good good")
	})
}

func (*copiesSuite) TestUnderRollbackTheCopiesThatHaveChangedGoBack(c *C) {
	for _, policy := range []string{rollsBack, overlaps} {
		playCopies(c, threeCopies+policy+"environment: {V: old}", func(w scenario) {
			w.define(threeCopies + policy + "environment: {V: new}")
			change := w.replan()
			w.until("the last copy starts", func() bool { return w.starts()[2] == 2 })
			w.exit(w.process(w.inCore("a").copies[2].newest().id), exitOfCrash)
			c.Check(w.outcome(change), Equals, "failed")
			w.until("all have gone back", func() bool {
				c.Assert(w.inCore("a").overview.isServed, Equals, true)
				return w.versions() == "old old old"
			})
			w.pass(20 * time.Second)
			c.Check(w.starts()[:2], DeepEquals, []uint64{3, 3})
		})
	}
}

func (*copiesSuite) TestAnAbortAtAnyMomentOfARollTakesAllCopiesBack(c *C) {
	for _, policy := range []string{rollsBack, overlaps} {
		for wait := time.Duration(0); wait < time.Second; wait += 100 * time.Millisecond {
			playCopies(c, threeCopies+policy+"environment: {V: old}", func(w scenario) {
				w.define(threeCopies + policy + "environment: {V: new}")
				w.replan()
				w.until("the first copy has changed", func() bool {
					return w.inCore("a").latest.revision.Env["V"] == "new"
				})
				w.pass(wait)
				if !w.inCore("a").roll.isUnderWay {
					return
				}
				w.abort(w.inCore("a").goal.request)
				w.pass(time.Minute)
				c.Check(w.versions(), Equals, "old old old")
				c.Check(w.reasons(), Matches, ".*rolled back: .*aborted.*")
			})
		}
	}
}

func (*copiesSuite) TestCopiesGoOnGoingBackAfterAStopIsAborted(c *C) {
	playCopies(c, threeCopies+overlaps+"environment: {V: old}\nb: requires: [a]", func(w scenario) {
		w.define(threeCopies + overlaps + "environment: {V: new}")
		w.replan()
		w.until("all have changed", func() bool { return !w.inCore("a").roll.isUnderWay && w.starts()[2] == 2 })
		w.exit(w.process(w.inCore("a").copies[2].newest().id), exitOfCrash)
		// The stop has to wait for "b", so the abort comes before any copy has been signalled.
		w.request(client.ServiceActionStop, "a")
		w.abort(w.inCore("a").goal.request)
		w.pass(time.Minute)
		c.Check(w.versions(), Matches, "old old .*")
	})
}

func (*copiesSuite) TestOneFailedCopyDoesNotKeepDownAServiceThatWasStoppedForAnUpdate(c *C) {
	callers := func(version string) string {
		return fmt.Sprintf("b: requires: [a], environment: {V: %s}\nc: requires: [b], environment: {V: %[1]s}", version)
	}
	playCopies(c, threeCopies+notifies+"backoff-delay: 1h, backoff-limit: 1h\n"+callers("old"), func(w scenario) {
		w.define(callers("new"))
		w.replan()
		for end := w.now.Add(15 * time.Second); w.now.Before(end); w.pass(time.Millisecond) {
			if p := w.copyOf(2); p != nil {
				w.exit(p, exitOfCrash)
			}
		}
		c.Check(w.version("b"), Equals, "new")
		c.Check(w.version("c"), Equals, "new")
	})
}

func (*copiesSuite) TestARollGoesOnOneCopyAtATimeAfterAnOutageOfARequirement(c *C) {
	const keys = threeCopies + rollsBack + "requires: [c], "
	playCopies(c, keys+"environment: {V: old}\nc: "+notifies+"backoff-delay: 5s", func(w scenario) {
		w.define(keys + "environment: {V: new, DEFECT: hangs}")
		w.replan()
		w.until("the first copy is stopped", func() bool { return w.copyOf(0) == nil })
		w.crash("c")
		w.until("the change is rolled back", func() bool { return w.inCore("a").rejected != nil })
		w.pass(10 * time.Second)
		c.Check(w.starts(), DeepEquals, []uint64{3, 1, 1})
	})
}

func (*copiesSuite) TestNothingWaitsForACopyThatAnAbortHasLeftStopped(c *C) {
	playCopies(c, threeCopies+notifies+"\nb: requires: [a, c]\nc: ready: {delay: 5s}", func(w scenario) {
		c.Assert(w.outcome(w.request(client.ServiceActionStop, "c")), Equals, "done")
		waitsForBoth := w.request(client.ServiceActionStart, "b")
		w.exit(w.copyOf(0), exitOfCrash)
		w.request(client.ServiceActionStart, "a")
		w.pass(10 * time.Millisecond)
		w.abort(w.inCore("a").goal.request)
		c.Check(w.outcome(waitsForBoth), Equals, "done")
		c.Check(w.copyOf(0), IsNil)
	})
}

func (*copiesSuite) TestTheFailureOfAnEarlierRevisionDoesNotStopTheRollOfItsCure(c *C) {
	playCopies(c, threeCopies+rollsBack+"environment: {V: old}", func(w scenario) {
		w.define(threeCopies + rollsBack + "environment: {V: bad}")
		c.Check(w.outcome(w.replan()), Equals, "done")
		w.define(threeCopies + rollsBack + "environment: {V: cure}")
		change := w.replan()
		w.until("the first copy has changed", func() bool { return w.versions() == "cure bad bad" })
		c.Assert(w.inCore("a").copies[2].serving().isOnTrial(), Equals, true)
		w.exit(w.copyOf(2), exitOfCrash)
		c.Check(w.outcome(change), Equals, "done")
		w.pass(time.Minute)
		c.Check(w.versions(), Equals, "cure cure cure")
		c.Check(w.reasons(), Equals, "")
	})
}

func (*copiesSuite) TestARollOfReloadsStopsAtTheFirstCopyThatDoesNotSurviveItsOwn(c *C) {
	const keys = threeCopies + "reload-signal: SIGHUP, " + isChecked + hasOwnFile + "\ncheck up: any"
	for _, fate := range []string{"crashes", "is sick"} {
		playCopies(c, keys, func(w scenario) {
			w.write("a", sickContents)
			change := w.replan()
			w.until("the first copy is reloaded", func() bool { return w.reloads()[0] == 1 })
			if fate == "crashes" {
				w.pass(plan.OkayDelay / 2)
				w.exit(w.copyOf(0), exitOfCrash)
			}
			c.Check(w.outcome(change), Equals, "failed")
			c.Check(w.reloads()[1:], DeepEquals, []uint64{0, 0})
		})
	}
}

func (*copiesSuite) TestAReloadThatNoCheckConfirmsIsRolledBackAtTheReadyTimeout(c *C) {
	const keys = threeCopies + "reload-signal: SIGHUP, " + rollsBack + isChecked + hasOwnFile
	playCopies(c, keys+"\ncheck up: any", func(w scenario) {
		w.checkEntries["up"].Threshold = 1000
		w.deploy(keys)
		w.write("a", sickContents)
		w.replan()
		w.pass(time.Minute)
		c.Check(w.reasons(), Matches, "rolled back: .*has not passed since the reload.*")
		c.Check(w.reloads(), DeepEquals, []uint64{2, 0, 0})
	})
}

func (*copiesSuite) TestAReloadIsUndoneOnAllCopiesWithoutARestart(c *C) {
	const keys = threeCopies + "reload-signal: SIGHUP, " + rollsBack + isChecked + hasOwnFile
	playCopies(c, keys+"\ncheck up: any", func(w scenario) {
		w.write("a", "other")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.copyOf(0).hasFallenSick = true
		w.until("the reload is undone", func() bool { return w.reloads()[0] == 2 })
		w.copyOf(0).hasFallenSick = false
		w.pass(20 * time.Second)
		c.Check(w.reloads(), DeepEquals, []uint64{2, 2, 2})
		c.Check(w.starts(), DeepEquals, []uint64{1, 1, 1})
	})
}

func (*copiesSuite) TestTheTurnsEndWithTheOnlyCopyThatFails(c *C) {
	playCopies(c, "a: replicas: 2, "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.faulty = true
		w.service("a").brokenCopies[2] = true
		w.deploy(threeCopies + rollsBack + "environment: {V: new}")
		w.pass(time.Minute)
		w.deploy("a: replicas: 2, " + rollsBack + "environment: {V: new}")
		w.pass(time.Minute)
		c.Check(w.reasons(), Not(Matches), ".*take turns.*")
	})
}

func (*copiesSuite) TestTheOthersGoBackThoughOneCopyFailsWithEitherRevision(c *C) {
	playCopies(c, "a: replicas: 2, "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.faulty = true
		w.service("a").brokenCopies[2] = true
		w.deploy(threeCopies + rollsBack + "environment: {V: new}")
		w.pass(time.Minute)
		c.Check(w.versions(), Equals, "old old old")
	})
}

func (*copiesSuite) TestALeakServesOnWhileNoNewProcessCouldStart(c *C) {
	playCopies(c, "b: on-failure: ignore\na: replicas: 2, requires: [b], memory-limit: 1MiB", func(w scenario) {
		w.crash("b")
		w.copyOf(0).leaks = true
		w.copyOf(1).leaks = true
		w.pass(time.Minute)
		c.Check(w.service("a").processes, HasLen, 2)
		w.request(client.ServiceActionStart, "b")
		w.until("both are renewed", func() bool { return slices.Equal(w.starts(), []uint64{2, 2}) })
	})
}

func (*copiesSuite) TestALeakOnTrialWaitsForARequirementToo(c *C) {
	const keys = "a: requires: [b], memory-limit: 1MiB, " + notifies + "update: {on-failure: rollback, monitor: 1m}, "
	playCopies(c, "b: backoff-delay: 40s, backoff-limit: 40s\n"+keys+"environment: {V: old}", func(w scenario) {
		w.pass(time.Minute)
		w.deploy(keys + "environment: {V: new}")
		leaker := w.copyOf(0)
		w.crash("b")
		leaker.leaks = true
		w.pass(25 * time.Second)
		c.Check(w.copyOf(0), Equals, leaker)
		w.until("it is replaced", func() bool { return w.copyOf(0) != nil && w.copyOf(0) != leaker })
	})
}

func (*copiesSuite) TestAgeWaitsForARequirementThatHasGivenUp(c *C) {
	playCopies(c, "b: on-failure: ignore\na: replicas: 2, requires: [b], max-lifetime: 30s", func(w scenario) {
		w.pass(5 * time.Second)
		w.crash("b")
		w.pass(time.Minute)
		c.Check(w.starts(), DeepEquals, []uint64{1, 1})
		w.request(client.ServiceActionStart, "b")
		w.until("both are renewed", func() bool { return slices.Equal(w.starts(), []uint64{2, 2}) })
	})
}

func (*copiesSuite) TestATrialThatEndsDuringTheNextRollCounts(c *C) {
	playCopies(c, threeCopies+rollsBack+"environment: {V: first}", func(w scenario) {
		w.define(threeCopies + rollsBack + "environment: {V: second}")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.define(threeCopies + strings.Replace(rollsBack, notifies, "", 1) +
			"ready: {notify: true, timeout: 1m}, environment: {V: third, MANNER: hangs}")
		w.replan()
		w.pass(2 * time.Minute)
		c.Check(w.versions(), Equals, "second second second")
		c.Check(w.starts()[1:], DeepEquals, []uint64{2, 2})
	})
}

func (*copiesSuite) TestANewMemoryLimitLiftsTheRejectionThatTheOldOneCaused(c *C) {
	playCopies(c, "a: replicas: 1, "+rollsBack+"memory-limit: 1MiB, environment: {V: old}", func(w scenario) {
		w.define("a: replicas: 1, " + rollsBack + "memory-limit: 1MiB, environment: {V: new}")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.copyOf(0).leaks = true
		w.until("it is rolled back", func() bool { return w.versions() == "old" })
		w.deploy("a: replicas: 1, " + rollsBack + "memory-limit: 2MiB, environment: {V: new}")
		c.Check(w.versions(), Equals, "new")
	})
}

func (*copiesSuite) TestOnlyTheFirstCopyRunsARevisionThatBindsItsOwnPort(c *C) {
	playCopies(c, "a: ports: {p: 1}, "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.define(threeCopies + "ports: {p: 1}, listen: [p], " + rollsBack + "environment: {V: new}")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.exit(w.copyOf(2), exitOfCrash)
		w.pass(10 * time.Second)
		c.Assert(w.service("a").processes, HasLen, 1)
		c.Check(w.copyOf(0).config.Env["V"], Equals, "old")
		c.Check(w.reasons(), Matches, ".*copies 1-2: cannot start: its old config is from before.*")
	})
}

// rollBackToOwnPort adds copies, a held port and a check in one change, and has that change rolled back.
func (w scenario) rollBackToOwnPort(policy string) (keys string) {
	keys = threeCopies + "ports: {p: 1}, listen: [p], " + policy + isChecked
	w.define(keys + "environment: {V: bad}\ncheck up: any")
	w.c.Assert(w.outcome(w.replan()), Equals, "done")
	w.exit(w.copyOf(2), exitOfCrash)
	w.pass(10 * time.Second)
	w.c.Assert(w.service("a").processes, HasLen, 1)
	w.c.Assert(w.copyOf(0).config.Env["V"], Equals, "old")
	return keys
}

func (*copiesSuite) TestTheCopyThatBindsItsOwnPortChangesBeforeTheOthersStart(c *C) {
	for _, policy := range []string{rollsBack, overlaps} {
		for _, restartsDaemon := range []bool{false, true} {
			playCopies(c, "a: ports: {p: 1}, "+rollsBack+"environment: {V: old}", func(w scenario) {
				keys := w.rollBackToOwnPort(policy)
				if restartsDaemon {
					w.restartDaemon()
					w.pass(10 * time.Second)
				}
				w.define(keys + "environment: {V: cured}")
				c.Check(w.outcome(w.replan()), Equals, "done")
				w.pass(20 * time.Second)
				c.Check(w.versions(), Equals, "cured cured cured")
				c.Check(w.reasons(), Equals, "")
			})
		}
	}
}

func (*copiesSuite) TestARevisionFromBeforeAHeldPortIsTakenToBindThatPortItself(c *C) {
	playCopies(c, "a: "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.define(w.rollBackToOwnPort(rollsBack) + "environment: {V: cured}")
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.versions(), Equals, "cured cured cured")
	})
}

func (*copiesSuite) TestAllCopiesComeBackIfTheyRanTogetherBeforeAPortWasAdded(c *C) {
	playCopies(c, "a: "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.deploy(threeCopies + rollsBack + "environment: {V: old}")
		w.define(threeCopies + rollsBack + "ports: {p: 1}, listen: [p], environment: {V: bad}")
		w.exit(w.copyOf(1), exitOfCrash)
		w.pass(5 * time.Second)
		c.Check(w.service("a").processes, HasLen, 3)
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.exit(w.copyOf(2), exitOfCrash)
		w.pass(20 * time.Second)
		c.Check(w.versions(), Equals, "old old old")
		c.Check(w.service("a").processes, HasLen, 3)
	})
}

func (*copiesSuite) TestAStartBesideTheCopyThatBindsItsOwnPortRejectsNothing(c *C) {
	playCopies(c, "a: ports: {p: 1}, "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.define(w.rollBackToOwnPort(rollsBack) + "environment: {V: cured}")
		c.Check(w.outcome(w.request(client.ServiceActionStart, "a")), Equals, "failed")
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.versions(), Equals, "cured cured cured")
	})
}

func (*copiesSuite) TestCopiesAtRestDoNotKeepTheCheckOfARejectedRevisionRunning(c *C) {
	playCopies(c, "a: ports: {p: 1}, "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.rollBackToOwnPort(rollsBack)
		c.Check(w.checks["up"].Status(), Equals, client.CheckInactive)
		w.restartDaemon()
		w.pass(10 * time.Second)
		c.Check(w.checks["up"].Status(), Equals, client.CheckInactive)
	})
}

func (*copiesSuite) TestASickCopyLosesItsTrafficAndIsRestartedAlone(c *C) {
	const keys = threeCopies + isProxied + isChecked
	playCopies(c, keys, func(w scenario) {
		w.checkEntries["up"] = probeOf(anyVersion)
		w.checkEntries["up"].Exec.Environment = plan.Variables{"PORT": "${ports.p}"}
		w.deploy(keys)
		w.copyOf(1).hasFallenSick = true
		w.until("the copy gets no traffic", func() bool { return w.service("a").routes[1].IsFailing })
		c.Check(w.reasons(), Equals, "2 of 3 copies are serving | copy 1: fails check up (the probe fails)")
		w.until("the copy is restarted", func() bool {
			c.Assert(w.isHealthy(), Equals, true)
			return w.starts()[1] == 2
		})
		w.pass(10 * time.Second)
		c.Check(w.starts(), DeepEquals, []uint64{1, 2, 1})
		c.Check(w.status(), Equals, client.StateOK)
	})
}

func (*copiesSuite) TestARollBeginsWithACopyThatIsSick(c *C) {
	const keys = threeCopies + isProxied + isChecked
	playCopies(c, keys+"environment: {V: old}", func(w scenario) {
		w.checkEntries["up"] = probeOf(anyVersion)
		w.checkEntries["up"].Exec.Environment = plan.Variables{"PORT": "${ports.p}"}
		w.deploy(keys + "environment: {V: old}")
		w.copyOf(1).hasFallenSick = true
		w.until("the copy gets no traffic", func() bool { return w.service("a").routes[1].IsFailing })
		w.define(keys + "environment: {V: new}")
		w.replan()
		w.until("the sick copy is stopped", func() bool { return !w.inCore("a").copies[1].isReady() })
		c.Check(w.inCore("a").copies[0].isReady(), Equals, true)
		c.Check(w.versions(), Equals, "old old old")
	})
}

func (*copiesSuite) TestNoCopyIsGivenUpForOneThatIsSick(c *C) {
	const keys = isProxied + isChecked
	for _, change := range []string{"replicas: 1", "replicas: 2, max-lifetime: 1s"} {
		playCopies(c, "a: replicas: 2, "+keys, func(w scenario) {
			w.checkEntries["up"] = probeOf(anyVersion)
			w.checkEntries["up"].Exec.Environment = plan.Variables{"PORT": "${ports.p}"}
			w.checkEntries["up"].Threshold = 1000
			w.deploy("a: replicas: 2, " + keys)
			healthy := w.copyOf(1)
			w.copyOf(0).hasFallenSick = true
			w.until("the copy gets no traffic", func() bool { return w.service("a").routes[0].IsFailing })
			w.define("a: " + keys + change)
			w.replan()
			w.pass(10 * time.Millisecond)
			c.Check(w.inCore("a").copies[1].isReady(), Equals, true, Commentf("%s", change))
			c.Check(w.copyOf(1), Equals, healthy)
		})
	}
}

func (*copiesSuite) TestNoCopyIsGivenUpForOneThatItsCheckIsRestarting(c *C) {
	const keys = isProxied + isChecked + "drain-timeout: 1s, "
	playCopies(c, "a: replicas: 2, "+keys, func(w scenario) {
		w.checkEntries["up"] = probeOf(anyVersion)
		w.checkEntries["up"].Exec.Environment = plan.Variables{"PORT": "${ports.p}"}
		w.deploy("a: replicas: 2, " + keys)
		sick, healthy := w.copyOf(0), w.copyOf(1)
		sick.hasFallenSick = true
		w.until("the copy has a new process", func() bool { return w.copyOf(0) != nil && w.copyOf(0) != sick })
		c.Check(w.reasons(), Matches, "(?s).*1 of 2 copies are serving.*")

		w.define("a: replicas: 1, " + keys)
		c.Check(w.outcome(w.replan()), Equals, "failed")
		c.Check(w.copyOf(1), Equals, healthy)
		w.pass(time.Minute)
		c.Check(w.outcome(w.replan()), Equals, "done")
	})
}

func (*copiesSuite) TestACheckThatCannotTellCopiesApartRestartsAll(c *C) {
	playCopies(c, threeCopies+isChecked+"\ncheck up: any", func(w scenario) {
		w.copyOf(0).hasFallenSick = true
		w.pass(10 * time.Second)
		c.Check(w.starts(), DeepEquals, []uint64{2, 2, 2})
	})
}

func (*copiesSuite) TestARenewalKeepsTheRevisionAndIsNoCrash(c *C) {
	const keys = threeCopies + overlaps + "memory-limit: 1MiB, restart-limit: {count: 1}, "
	playCopies(c, keys+"environment: {V: old}", func(w scenario) {
		w.define(keys + "environment: {V: not-yet-replanned}")
		for replica := range 3 {
			w.copyOf(replica).leaks = true
		}
		w.pass(15 * time.Second)
		c.Check(w.starts(), DeepEquals, []uint64{2, 2, 2})
		c.Check(w.versions(), Equals, "old old old")
		c.Check(w.inCore("a").crashCount(), Equals, 0)
		c.Check(w.reasons(), Matches, "has passed its memory-limit 3 times in .*")
		w.pass(leakWindow)
		c.Check(w.reasons(), Not(Matches), ".*memory-limit.*")
	})
}

func (*copiesSuite) TestANewConfigIsNotReportedForTheLeaksOfTheOld(c *C) {
	const keys = threeCopies + overlaps + "memory-limit: 1MiB, "
	playCopies(c, keys+"environment: {V: old}", func(w scenario) {
		w.define(keys + "environment: {V: fixed}")
		for replica := range 3 {
			w.copyOf(replica).leaks = true
		}
		w.pass(15 * time.Second)
		c.Check(w.reasons(), Matches, ".*memory-limit.*")
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.reasons(), Not(Matches), ".*memory-limit.*")
	})
}

func (*copiesSuite) TestAProcessThatCannotBeRenewedServesOn(c *C) {
	playCopies(c, "a: replicas: 1, max-lifetime: 15s, preflight: check, watch: [/a]", func(w scenario) {
		w.write("a", badContents)
		w.staysUp("a")
		c.Check(w.reasons(), Matches, `cannot be replaced \(it ran for .* of its 15s .*\): preflight fails.*`)
		w.write("a", "good")
		w.until("it is renewed", func() bool { return w.starts()[0] == 2 })
	})
}

func (*copiesSuite) TestWornCopiesServeOnWhileAnotherCannotStart(c *C) {
	for limit, serving := range map[string]int{"max-lifetime: 15s": 2, "memory-limit: 1MiB": 1} {
		playCopies(c, threeCopies+notifies+limit, func(w scenario) {
			w.faulty = true
			for replica := range 3 {
				w.copyOf(replica).leaks = true
				w.service("a").brokenCopies[replica] = true
			}
			w.pass(time.Minute)
			c.Check(w.reasons(), Matches, fmt.Sprintf("%d of 3 copies are serving.*", serving))
			w.service("a").brokenCopies = [maxFakeCopies]bool{}
			w.until("all are renewed", func() bool { return !slices.Contains(w.starts(), 1) })
		})
	}
}

func (*copiesSuite) TestAWornCopyServesOnWhileAnotherKeepsDyingAfterItsFirstSecond(c *C) {
	playCopies(c, "a: replicas: 2, max-lifetime: 15s, backoff-limit: 5s", func(w scenario) {
		w.pass(4 * time.Second)
		w.until("a copy is renewed", func() bool { return slices.Contains(w.starts(), 2) })
		renewed := slices.Index(w.starts(), 2)
		for range 5 {
			w.until("it runs", func() bool { return w.inCore("a").copies[renewed].isReady() })
			w.pass(2 * time.Second)
			w.exit(w.copyOf(renewed), exitOfCrash)
		}
		c.Check(w.starts()[1-renewed], Equals, uint64(1))
		w.pass(15 * time.Second)
		c.Check(w.starts()[1-renewed], Equals, uint64(2))
	})
}

func (*copiesSuite) TestCopiesThatAreOverdueTakeTurnsFairly(c *C) {
	for _, lifetime := range []string{"5s", "11s"} {
		playCopies(c, threeCopies+"backoff-limit: 30s, max-lifetime: "+lifetime, func(w scenario) {
			w.pass(2 * time.Minute)
			c.Check(slices.Max(w.starts())-slices.Min(w.starts()) <= 1, Equals, true, Commentf("%v", w.starts()))
		})
	}
}

func (*copiesSuite) TestCopiesThatLeakQuicklyAllGetTheirTurns(c *C) {
	playCopies(c, threeCopies+"memory-limit: 1MiB", func(w scenario) {
		for range 1200 {
			for replica := range 3 {
				if p := w.copyOf(replica); p != nil {
					p.leaks = true
				}
			}
			w.pass(100 * time.Millisecond)
		}
		c.Check(slices.Max(w.starts())-slices.Min(w.starts()) <= 1, Equals, true, Commentf("%v", w.starts()))
	})
}

func (*copiesSuite) TestALeakDoesNotWaitForACopyThatIsSlowToEnd(c *C) {
	const keys = "a: replicas: 2, memory-limit: 1MiB, kill-delay: 30s, environment: {DEFECT: stubborn}"
	playCopies(c, keys, func(w scenario) {
		w.copyOf(0).leaks = true
		w.copyOf(1).leaks = true
		w.pass(leakPatience / 2)
		c.Check(w.inCore("a").overview.isServed, Equals, true)
		w.pass(leakPatience)
		c.Check(w.inCore("a").overview.isServed, Equals, false)
	})
}

func (*copiesSuite) TestALowerNumberDoesNotStopTheLastCopyThatWorks(c *C) {
	playCopies(c, "a: replicas: 2, "+notifies+"environment: {V: old}", func(w scenario) {
		w.deploy("a: replicas: 2, " + notifies + "environment: {V: new, DEFECT: crashes}")
		w.deploy("a: replicas: 1, " + notifies + "environment: {V: new, DEFECT: crashes}")
		c.Check(w.inCore("a").copies[1].isReady(), Equals, true)
		w.deploy("a: replicas: 1, " + notifies + "environment: {V: fixed}")
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.versions(), Equals, "fixed")
	})
}

func (*copiesSuite) TestALowerNumberDoesNotStopTheCopiesThatWorkForOneThatTriesANewRevision(c *C) {
	playCopies(c, threeCopies+notifies+"environment: {V: old}", func(w scenario) {
		w.define(threeCopies + notifies + "environment: {V: new, DEFECT: hangs}")
		w.replan()
		w.until("the first copy has changed", func() bool { return w.versions() == "new old old" })
		w.define("a: replicas: 1, " + notifies + "environment: {V: new, DEFECT: hangs}")
		c.Check(w.outcome(w.replan()), Equals, "failed")
		w.pass(10 * time.Second)
		c.Check(w.service("a").processes, HasLen, 3)
		c.Check(w.versions(), Equals, "new old old")
	})
}

func (*copiesSuite) TestAPauseOfTheWholeContainerDoesNotSetOffTheWatchdog(c *C) {
	playCopies(c, threeCopies+"watchdog: 3s", func(w scenario) {
		w.pauseEverything(time.Minute)
		w.pass(10 * time.Second)
		c.Check(w.starts(), DeepEquals, []uint64{1, 1, 1})
	})
}

func (*copiesSuite) TestOnTrialMemoryAndTheWatchdogFailTheRevision(c *C) {
	const keys = threeCopies + rollsBack + "memory-limit: 1MiB, watchdog: 3s, "
	for _, fault := range []string{"memory-limit", "watchdog"} {
		playCopies(c, keys+"environment: {V: old}", func(w scenario) {
			w.define(keys + "environment: {V: new}")
			w.replan()
			w.until("the first copy has changed", func() bool { return w.starts()[0] == 2 })
			w.copyOf(0).leaks = fault == "memory-limit"
			w.copyOf(0).isHung = fault == "watchdog"
			w.pass(20 * time.Second)
			c.Check(w.versions(), Equals, "old old old")
			c.Check(w.reasons(), Matches, `rolled back: .* \(`+fault+`\).*`)
		})
	}
}

func (*copiesSuite) TestSuccessCodesDecideWhatAnExitMeans(c *C) {
	const keys = "a: success-codes: [143], on-success: ignore, on-failure: restart"
	for code, starts := range map[int]uint64{143: 1, 0: 2} {
		playCopies(c, keys, func(w scenario) {
			w.exit(w.service("a").live(), process.Exit{Code: code})
			w.pass(5 * time.Second)
			c.Check(w.inCore("a").starts, Equals, starts)
		})
	}
}

func (*copiesSuite) TestCopiesThatAreAsPlannedNeedNoTimer(c *C) {
	playCopies(c, threeCopies+rollsBack, func(w scenario) { c.Check(w.core.Deadline().IsZero(), Equals, true) })
}
