package supervise

import (
	"fmt"
	"strings"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/process"
)

// rollbackSuite has a short story for each rule by which a bad change is undone.
type rollbackSuite struct{}

var _ = Suite(&rollbackSuite{})

const (
	notifies   = "ready: {notify: true, timeout: 2s}, "
	rollsBack  = notifies + "update: {on-failure: rollback, monitor: 5s}, "
	overlaps   = notifies + "update: {on-failure: rollback, monitor: 5s, order: start-first}, "
	isChecked  = "on-check-failure: {up: restart}, "
	hasOwnFile = "files: {/etc/a: {source: /a}}, "
)

// reasons returns the messages of the services' status, on one line.
func (w scenario) reasons() string {
	var messages []string
	for _, reason := range w.core.Reasons(w.now) {
		messages = append(messages, strings.ReplaceAll(reason.Message, "\n", " "))
	}
	return strings.Join(messages, " | ")
}

// deploy defines services and replans, and then lets any trial pass.
func (w scenario) deploy(lines string) {
	w.define(lines)
	w.replan()
	w.pass(15 * time.Second)
}

// probesFor returns the version that a check probes for now.
func (w scenario) probesFor(check string) string { return w.checks[check].Config().Exec.Argv[1] }

// staysUp asserts that a service's process is neither ended nor replaced for a long while.
func (w scenario) staysUp(name string) {
	before := w.service(name).live()
	w.c.Assert(before, NotNil)
	w.pass(20 * time.Second)
	w.c.Check(w.service(name).live() == before, Equals, true, Commentf("%s was restarted", name))
}

// rollBackAGoodRevision has a revision that works rejected by one crash.
func (w scenario) rollBackAGoodRevision(keys string) {
	w.define(keys + "environment: {V: new}")
	w.c.Assert(w.outcome(w.replan()), Equals, "done")
	w.crash("a")
	w.c.Assert(w.inCore("a").rejected, NotNil)
}

func (*rollbackSuite) TestAShortageRejectsNothing(c *C) {
	for _, policy := range []string{rollsBack, overlaps} {
		play(c, "a: "+policy+"environment: {V: old}", func(w scenario) {
			w.shortageUntil = w.now.Add(2 * time.Second)
			w.deploy("a: " + policy + "environment: {V: new}")
			c.Check(w.version("a"), Equals, "new")
			c.Check(w.inCore("a").starts, Equals, uint64(2))
		})
	}
}

func (*rollbackSuite) TestAFailedPreflightEndsTheRetriesThatFollowedAShortage(c *C) {
	const keys = "a: preflight: check, " + overlaps
	play(c, keys+"environment: {V: old}", func(w scenario) {
		w.shortageUntil = w.now.Add(3 * time.Second)
		w.define(keys + "environment: {V: new}, watch: [/a]")
		c.Assert(w.outcome(w.replan()), Equals, "failed")
		c.Assert(w.inCore("a").updateRetry.owed, Equals, true)
		w.write("a", badContents)
		c.Assert(w.outcome(w.replan()), Equals, "failed")
		w.staysUp("a")
		c.Check(w.reasons(), Matches, "keeps its old process, as its preflight fails.*")
		c.Check(w.inCore("a").updateRetry.owed, Equals, false)
	})
}

func (*rollbackSuite) TestTheFailureOfARequirementRejectsNothingWhicheverIsSeenFirst(c *C) {
	const app = "b: requires: [a], " + rollsBack
	for _, order := range [][]string{{"a", "b"}, {"b", "a"}} {
		play(c, "a: "+notifies+"\n"+app+"environment: {V: old}", func(w scenario) {
			w.define(app + "environment: {V: new}")
			c.Assert(w.outcome(w.replan()), Equals, "done")
			exitCodes := map[string]int{"a": 0, "b": 1}
			for _, name := range order {
				// The requirement's exit is a clean one, which takes its clients down all the same.
				w.exit(w.service(name).live(), process.Exit{Code: exitCodes[name]})
			}
			w.pass(10 * time.Second)
			c.Check(w.version("b"), Equals, "new")
			c.Check(w.reasons(), Equals, "")
		})
	}
}

func (*rollbackSuite) TestARequirementThatHangsExcusesARevisionHoweverSlowItsCheckIs(c *C) {
	const app = "b: requires: [a], " + rollsBack
	play(c, "a: "+isChecked+"\ncheck up: any\n"+app+"environment: {V: old}", func(w scenario) {
		w.checkEntries["up"] = probeOf(anyVersion)
		w.checkEntries["up"].Period = new(10 * time.Second)
		w.checkEntries["up"].Threshold = 3
		w.define(app + "environment: {V: new}")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.service("a").live().hasFallenSick = true
		w.crash("b")
		w.pass(15 * time.Second)
		c.Assert(w.version("b"), Equals, "old")
		w.pass(30 * time.Second)
		c.Check(w.version("b"), Equals, "new")
		c.Check(w.reasons(), Equals, "")
	})
}

func (*rollbackSuite) TestAPauseOfTheWholeContainerDoesNotUseUpTheReadyTimeout(c *C) {
	play(c, "a: "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.define("a: " + rollsBack + "environment: {V: new}")
		change := w.replan()
		w.until("the new process runs", func() bool { return w.inCore("a").processIn(starting) != nil })
		w.pauseEverything(time.Minute)
		c.Check(w.outcome(change), Equals, "done")
		c.Check(w.version("a"), Equals, "new")
	})
}

func (*rollbackSuite) TestTheRejectedRevisionIsTriedAgainIfTheLastGoodOneFailsToo(c *C) {
	for _, manner := range []string{"crashes", "hangs", "missing", "sick"} {
		const keys = "a: " + rollsBack + isChecked
		play(c, keys+"environment: {V: old}\ncheck up: any", func(w scenario) {
			w.rollBackAGoodRevision(keys)
			w.inCore("a").lastGood.Environment["DEFECT"] = manner
			w.pass(30 * time.Second)
			c.Check(w.version("a"), Equals, "new", Commentf("the old revision %s", manner))
			c.Check(w.status(), Equals, client.StateOK)
		})
	}
}

func (*rollbackSuite) TestTwoRevisionsThatBothFailShareTheRestartLimit(c *C) {
	const keys = "a: restart-limit: {count: 6, within: 1m}, auto-replan: true, " + rollsBack
	play(c, keys+"environment: {V: old}", func(w scenario) {
		w.inCore("a").lastGood.Environment["DEFECT"] = "crashes"
		w.deploy(keys + "environment: {V: new, DEFECT: crashes}")
		c.Check(w.inCore("a").outcome.kind, Equals, gaveUp)
		// These are the first start, the trial, the rollback and six restarts.
		c.Check(w.inCore("a").starts, Equals, uint64(9))
		c.Check(w.seen["two revisions take turns"], Equals, true)
	})
}

func (*rollbackSuite) TestAnAbortedRevisionIsNeverTriedAgain(c *C) {
	play(c, "a: "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.define("a: " + rollsBack + "environment: {V: new, MANNER: hangs}")
		w.replan()
		w.until("the new revision runs", func() bool { return w.version("a") == "new" })
		w.abort(w.inCore("a").goal.request)
		w.inCore("a").lastGood.Environment["DEFECT"] = "crashes"
		w.pass(20 * time.Second)
		c.Check(w.inCore("a").turns, Equals, 0)
		c.Check(w.inCore("a").rejected, NotNil)
	})
}

func (*rollbackSuite) TestAutoReplanRetriesAFailedPreflightAndWarnsOnce(c *C) {
	const keys = "a: auto-replan: true, preflight: check, "
	play(c, keys+"environment: {V: old}", func(w scenario) {
		w.define(keys + "environment: {V: new, MANNER: refused}")
		w.pass(20 * time.Second)
		c.Assert(w.version("a"), Equals, "old")
		c.Check(strings.Count(strings.Join(w.trace, "\n"), "warning:"), Equals, 1)
		w.faulty = false
		w.pass(5 * time.Second)
		c.Check(w.version("a"), Equals, "new")
	})
}

func (*rollbackSuite) TestAFailedMigrationBringsBackTheLastGoodRevisionUntilItSucceeds(c *C) {
	const app = "b: requires: [a], " + rollsBack
	play(c, "a: type: oneshot\n"+app+"environment: {V: old}", func(w scenario) {
		w.deploy(
			"a: type: oneshot, on-failure: restart, environment: {MANNER: crashes}\n" + app + "environment: {V: new}",
		)
		c.Check(w.version("b"), Equals, "old")
		c.Check(w.inCore("b").rejected, IsNil)
		w.crash("b")
		c.Check(w.version("b"), Equals, "old", Commentf("it comes back while the job is retried"))
		w.faulty = false
		w.pass(10 * time.Second)
		c.Check(w.version("b"), Equals, "new")
	})
}

func (*rollbackSuite) TestAReferenceToARolledBackPortIsThePortThatRuns(c *C) {
	const caller = "\nb: environment: {V: '${ports.a.p}'}"
	play(c, "a: "+rollsBack+"ports: {p: 1}"+caller, func(w scenario) {
		w.deploy("a: " + rollsBack + "ports: {p: 2}, environment: {DEFECT: crashes}")
		c.Check(w.version("b"), Equals, "1")
		w.deploy("a: " + rollsBack + "ports: {p: 2}")
		c.Check(w.version("b"), Equals, "2")
	})
}

func (*rollbackSuite) TestACallerThatFailsBeforeAPortHasMovedIsTriedAgain(c *C) {
	const slow = "a: update: {order: start-first, on-failure: rollback}, ready: {notify: true, timeout: 9s}, "
	const caller = "\nb: " + overlaps + "environment: {V: '${ports.a.p}'}"
	play(c, slow+"ports: {p: 1}, listen: [p]"+caller, func(w scenario) {
		w.define(slow + "ports: {p: 2}, listen: [p], environment: {DEFECT: hangs}")
		w.replan()
		isStarting := func(name string) bool { return w.inCore(name).processIn(starting) != nil }
		w.until("both new processes start", func() bool { return isStarting("a") && isStarting("b") })
		w.exit(w.process(w.inCore("b").newest().id), exitOfCrash)
		w.pass(3 * time.Second)
		c.Check(w.version("b"), Equals, "1")
		w.sayReady(w.process(w.inCore("a").newest().id))
		w.pass(5 * time.Second)
		c.Check(w.version("b"), Equals, "2")
	})
}

func (*rollbackSuite) TestACallerThatKeepsItsOldRevisionStillFollowsAPort(c *C) {
	for _, policy := range []string{rollsBack, overlaps} {
		for _, defect := range []string{"refused", "crashes"} {
			caller := "\nb: preflight: check, " + policy + "environment: {V: '${ports.a.p}'"
			play(c, "a: ports: {p: 1}"+caller+"}", func(w scenario) {
				w.deploy("a: ports: {p: 2}" + caller + ", DEFECT: " + defect + "}")
				c.Check(w.version("b"), Equals, "2")
				c.Check(w.service("b").live().manner, Equals, "")
				w.staysUp("b")
			})
		}
	}
}

func (*rollbackSuite) TestACallerThatWaitsForAFailedMigrationStillFollowsAPort(c *C) {
	const caller = "\nb: requires: [c], " + overlaps + "environment: {V: '${ports.a.p}'}"
	play(c, "a: ports: {p: 1}"+caller+"\nc: type: oneshot", func(w scenario) {
		w.deploy("a: ports: {p: 2}\nc: type: oneshot, environment: {DEFECT: crashes}")
		c.Check(w.inCore("b").stage, Equals, stageHeld)
		c.Check(w.version("b"), Equals, "2")
		w.staysUp("b")
	})
}

func (*rollbackSuite) TestACallerThatCrashesDuringAMigrationKeepsThePortThatRuns(c *C) {
	const server = "a: requires: [c], " + overlaps
	const caller = "\nb: requires: [a], " + rollsBack + "environment: {V: '${ports.a.p}'}"
	play(c, server+"ports: {p: 1}, listen: [p]"+caller+"\nc: type: oneshot", func(w scenario) {
		w.define(server + "ports: {p: 2}, listen: [p]\nc: type: oneshot, environment: {DEFECT: endless}")
		w.replan()
		w.pass(time.Second)
		w.crash("b")
		w.pass(2 * time.Second)
		c.Check(w.version("b"), Equals, "1")
		w.exit(w.service("c").live(), process.Exit{})
		w.pass(10 * time.Second)
		c.Check(w.version("b"), Equals, "2")
	})
}

func (*rollbackSuite) TestAHeldCallerFollowsAPortAsSoonAsItsServerIsBack(c *C) {
	const server = "a: preflight: check, " + rollsBack + hasOwnFile
	const caller = "\nb: requires: [a, c], " + rollsBack + "environment: {V: '${ports.a.p}', SCHEMA: %d}"
	const job = "\nc: type: oneshot, "
	play(c, server+"ports: {p: 1}"+fmt.Sprintf(caller, 1)+job, func(w scenario) {
		w.write("a", "new")
		w.define(server + "ports: {p: 2}" + fmt.Sprintf(caller, 2) + job + "environment: {DEFECT: crashes}")
		c.Assert(w.outcome(w.replan()), Equals, "failed")
		w.until("the caller uses the new port", func() bool { return w.inCore("b").isReady() && w.version("b") == "2" })
		w.crash("a")
		w.until("the old server starts", func() bool { return w.inCore("a").processIn(starting) != nil })
		// The restart keeps the server's successors waiting, so only its readiness can wake the caller.
		w.request(client.ServiceActionRestart, "a")
		w.pass(15 * time.Second)
		c.Check(w.version("b"), Equals, "2")
	})
}

func (*rollbackSuite) TestACallerWithABrokenSourceFollowsAPortBack(c *C) {
	const caller = "\nb: files: {/etc/b: {source: /b}}, " + rollsBack + "environment: {V: '${ports.a.p}'}"
	play(c, "a: "+rollsBack+"ports: {p: 1}"+caller, func(w scenario) {
		w.define("a: " + rollsBack + "ports: {p: 2}")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		c.Check(w.version("b"), Equals, "2")
		w.write("b", brokenContents)
		w.crash("a")
		w.pass(15 * time.Second)
		c.Check(w.version("b"), Equals, "1")
		w.staysUp("b")
	})
}

func (*rollbackSuite) TestACallerWhoseReloadIsUndoneStillFollowsAPort(c *C) {
	const files = `files: {/etc/b: {content: "%s${ports.a.p}", expand: true}}, `
	caller := func(text string) string {
		return "\nb: reload-command: reload, " + rollsBack + isChecked + fmt.Sprintf(files, text)
	}
	play(c, "a: ports: {p: 1}"+caller("old")+"\ncheck up: any", func(w scenario) {
		w.define("a: ports: {p: 2}" + caller("new"))
		c.Assert(w.outcome(w.replan()), Equals, "done")
		reloaded := w.service("b").live()
		reloaded.hasFallenSick = true
		w.until("the reload is undone", func() bool { return w.inCore("b").rejected != nil })
		reloaded.hasFallenSick = false
		w.pass(15 * time.Second)
		c.Check(w.service("b").live().loaded, Equals, "old2")
	})
}

func (*rollbackSuite) TestAReadyCheckOfACopyProbesThePortThatRuns(c *C) {
	const caller = "\nb: replicas: 2, ready: {check: up, timeout: 1h}, environment: {DEFECT: hangs}"
	playCopies(c, "a: "+rollsBack+"ports: {p: 1}", func(w scenario) {
		probedPort := func() string { return w.service("b").live().readyCheck.Exec.Argv[1] }
		w.define("check up: ${ports.a.p}" + caller)
		w.define("a: " + rollsBack + "ports: {p: 2}, environment: {DEFECT: crashes}")
		w.request(client.ServiceActionStart, "b")
		w.pass(time.Second)
		c.Check(probedPort(), Equals, "1")
		w.request(client.ServiceActionRestart, "a")
		w.pass(10 * time.Second)
		c.Check(probedPort(), Equals, "1")
		w.define("a: " + rollsBack + "ports: {p: 3}")
		w.request(client.ServiceActionRestart, "a")
		w.pass(10 * time.Second)
		c.Check(probedPort(), Equals, "3")
	})
}

func (*rollbackSuite) TestNothingWaitsForADrainingProcessUpToTheBound(c *C) {
	revision := func(n int) string {
		return fmt.Sprintf("a: %skill-delay: 20s, environment: {MANNER: stubborn, V: %d}", overlaps, n)
	}
	play(c, revision(0), func(w scenario) {
		for n := 1; n <= maxDraining+1; n++ {
			w.define(revision(n))
			w.replan()
			w.pass(2 * time.Second)
		}
		c.Check(w.version("a"), Equals, fmt.Sprint(maxDraining))
		c.Check(w.reasons(), Matches, ".*waits for one of its 4 old processes to end.*")
		w.pass(15 * time.Second)
		c.Check(w.version("a"), Equals, fmt.Sprint(maxDraining+1))
	})
}

func (*rollbackSuite) TestARevisionThatFailedBesideAnOutdatedRequirementIsTriedWithItsFix(c *C) {
	const app = "\nb: requires: [a], " + rollsBack
	play(c, "a: "+rollsBack+app+"environment: {V: old}", func(w scenario) {
		w.define("a: " + rollsBack + "environment: {DEFECT: crashes}" + app + "environment: {V: new}")
		w.replan()
		w.until("the new b is ready", func() bool { return w.version("b") == "new" && w.inCore("b").view.Ready })
		w.crash("b")
		w.pass(15 * time.Second)
		c.Assert(w.outcome(w.replan()), Equals, "failed")
		c.Assert(w.version("b"), Equals, "old")

		w.define("a: " + rollsBack + "environment: {V: fixed}")
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.version("b"), Equals, "new")
	})
}

func (*rollbackSuite) TestAfterALaterChangeOfARequirementOneFailureGivesTheRejectedRevisionATurn(c *C) {
	const app = "b: requires: [a], " + rollsBack
	play(c, "a: "+rollsBack+"\n"+app+"environment: {V: old}", func(w scenario) {
		w.define(app + "environment: {V: new}")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.crash("b")
		w.pass(15 * time.Second)
		w.crash("b")
		c.Assert(w.version("b"), Equals, "old")

		w.deploy("a: " + rollsBack + "environment: {V: new}")
		c.Assert(w.version("b"), Equals, "old", Commentf("a change that may be bad is not tried while the old works"))
		w.crash("b")
		c.Check(w.version("b"), Equals, "new")
	})
}

func (*rollbackSuite) TestStoppingARolledBackServiceLeavesItsCallersAlone(c *C) {
	play(c, "a: "+rollsBack+"ports: {p: 1}\nb: environment: {V: '${ports.a.p}'}", func(w scenario) {
		w.deploy("a: " + rollsBack + "ports: {p: 2}, environment: {DEFECT: crashes}")
		w.request(client.ServiceActionStop, "a")
		w.staysUp("b")
		w.request(client.ServiceActionStart, "a")
		w.staysUp("b")
	})
}

func (*rollbackSuite) TestAJobThatSucceedsAtLastDoesNotRestartAFallback(c *C) {
	const app = "b: requires: [a], " + rollsBack
	play(c, "a: type: oneshot\n"+app+"environment: {V: old}", func(w scenario) {
		w.deploy(app + "environment: {V: new, DEFECT: crashes}")
		w.define("a: type: oneshot, on-failure: restart, environment: {MANNER: crashes}")
		w.restartDaemon()
		c.Assert(w.version("b"), Equals, "old")
		w.faulty = false
		w.staysUp("b")
		c.Check(w.inCore("a").outcome.done(), Equals, true)
	})
}

func (*rollbackSuite) TestANewDaemonDoesNotLetAHungJobKeepTheLastGoodRevisionDown(c *C) {
	const app = "b: requires: [a, c], " + overlaps
	play(c, "a: type: oneshot\nc: "+notifies+"\n"+app+"environment: {V: old}", func(w scenario) {
		w.define("a: type: oneshot, environment: {MANNER: endless}\n" + app + "environment: {V: new}")
		w.restartDaemon()
		c.Check(w.version("b"), Equals, "old")
		w.exit(w.service("a").live(), process.Exit{})
		w.pass(5 * time.Second)
		c.Check(w.version("b"), Equals, "new")
	})
}

func (*rollbackSuite) TestALateReplacementIsEndedThoughANewerConfigWaitsForAFailedJob(c *C) {
	const app = "b: requires: [a], " + overlaps
	play(c, "a: type: oneshot\n"+app+"environment: {V: old}", func(w scenario) {
		w.define(app + "environment: {V: late, DEFECT: hangs}")
		w.replan()
		w.until("the replacement starts", func() bool { return w.inCore("b").replacement() != nil })
		w.deploy("a: type: oneshot, environment: {DEFECT: crashes}\n" + app + "environment: {V: new}")
		c.Check(w.inCore("b").stage, Equals, stageHeld)
		c.Check(w.service("b").processes, HasLen, 1)
		c.Check(w.version("b"), Equals, "old")
	})
}

func (*rollbackSuite) TestARevertIsAdvisedOnlyWhileTheBadChangeIsTheLatest(c *C) {
	play(c, "a: "+rollsBack, func(w scenario) {
		w.deploy("a: " + rollsBack + "environment: {DEFECT: crashes}")
		c.Check(w.core.Reasons(w.now)[0].Hint, Matches, ".*pebble revert.*")
		w.deploy("b: ")
		c.Check(w.core.Reasons(w.now)[0].Hint, Not(Matches), ".*pebble revert.*")
	})
}

func (*rollbackSuite) TestARevertIsNotAdvisedIfAWatchedFileWasEditedToo(c *C) {
	const keys = "a: " + rollsBack + "watch: [/site.conf], "
	play(c, keys, func(w scenario) {
		w.write("a", "edited")
		w.deploy(keys + "environment: {DEFECT: crashes}")
		c.Check(w.core.Reasons(w.now)[0].Hint, Equals, "to try it again, run: pebble restart a")
	})
}

func (*rollbackSuite) TestAFixThatComesDuringAFailingPreflightGetsItsOwn(c *C) {
	play(c, "a: preflight: check", func(w scenario) {
		w.define("a: preflight: check, environment: {MANNER: refused}")
		w.replan()
		w.pass(2 * time.Millisecond)
		w.define("a: preflight: check, environment: {V: fixed}")
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.version("a"), Equals, "fixed")
	})
}

func (*rollbackSuite) TestASecondChangeToARunningMigrationLeavesTheOldProcessServing(c *C) {
	const app = "\nb: requires: [a], " + notifies + "update: {order: jobs-first}, "
	play(c, "a: type: oneshot"+app+"environment: {V: old}", func(w scenario) {
		w.deploy("a: type: oneshot, environment: {MANNER: endless}" + app + "environment: {V: new}")
		w.define("a: type: oneshot, environment: {DEFECT: crashes}")
		w.replan()
		w.staysUp("b")
		c.Check(w.version("b"), Equals, "old")
	})
}

func (*rollbackSuite) TestARefusedMoveOfAPortLeavesItsCallersAlone(c *C) {
	play(c, "a: ports: {p: 1}\nb: requires: [a], environment: {V: '${ports.a.p}'}", func(w scenario) {
		w.define("a: ports: {p: 2}, environment: {DEFECT: missing}")
		w.replan()
		w.staysUp("b")
	})
}

func (*rollbackSuite) TestAShortageThatOutlastsTheRejectedProcessLiftsTheRejection(c *C) {
	play(c, "a: "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.rollBackAGoodRevision("a: " + rollsBack)
		w.shortageUntil = w.now.Add(2 * time.Second)
		w.pass(10 * time.Second)
		c.Check(w.version("a"), Equals, "new")
	})
}

func (*rollbackSuite) TestAFallbackThatFailsForGoodLeavesTheNextStartToTheRejectedRevision(c *C) {
	for _, action := range []string{"ignore", "shutdown"} {
		keys := "a: on-failure: " + action + ", " + rollsBack
		play(c, keys+"environment: {V: old}", func(w scenario) {
			w.rollBackAGoodRevision(keys)
			w.pass(10 * time.Second)
			w.crash("a")
			if w.closed {
				w.closed = false
				w.restartDaemon()
			} else {
				w.replan()
			}
			c.Check(w.version("a"), Equals, "new", Commentf("on-failure: %s", action))
		})
	}
}

func (*rollbackSuite) TestARevisionThatEndsTheDaemonByACheckIsNotStartedByTheNext(c *C) {
	const keys = "a: on-check-failure: {up: shutdown}, " + rollsBack
	play(c, keys+"environment: {V: old}\ncheck up: any", func(w scenario) {
		w.deploy(keys + "environment: {V: new, DEFECT: sick}")
		c.Assert(w.closed, Equals, true)
		w.closed = false
		w.restartDaemon()
		c.Check(w.version("a"), Equals, "old")
	})
}

func (*rollbackSuite) TestAFailedReplacementBringsBackTheOldRevisionThoughItsProcessHasDied(c *C) {
	const keys = "a: " + notifies + "update: {order: start-first}, "
	play(c, keys+"environment: {V: old}", func(w scenario) {
		w.define(keys + "environment: {V: new, DEFECT: hangs}")
		w.replan()
		w.pass(time.Second)
		w.crash("a")
		w.pass(5 * time.Second)
		c.Check(w.version("a"), Equals, "old")
	})
}

func (*rollbackSuite) TestAFailedRestartDoesNotRejectTheRevisionThatServesOn(c *C) {
	play(c, "a: "+overlaps+"environment: {V: old}", func(w scenario) {
		w.define("a: " + overlaps + "environment: {V: new}")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.request(client.ServiceActionRestart, "a")
		w.pass(10 * time.Millisecond)
		w.exit(w.service("a").processes[1], process.Exit{Code: 1})
		w.pass(10 * time.Second)
		c.Check(w.reasons(), Equals, "")
		c.Check(w.inCore("a").lastGood.Environment["V"], Equals, "new")
	})
}

func (*rollbackSuite) TestACrashDoesNotStartANewRevisionAheadOfItsMigration(c *C) {
	const app = "\nb: requires: [a], " + rollsBack
	play(c, "a: type: oneshot"+app+"environment: {V: old}", func(w scenario) {
		w.define("a: type: oneshot, environment: {V: new}" + app + "environment: {V: new}")
		w.crash("b")
		c.Check(w.version("b"), Equals, "old")
		w.pass(time.Second)
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.version("b"), Equals, "new")
	})
}

func (*rollbackSuite) TestAMistakeInReadyAloneIsRolledBackAtTheNextStart(c *C) {
	const policy = "a: update: {on-failure: rollback, monitor: 5s}, environment: {MANNER: hangs}, "
	play(c, policy+"ready: {delay: 100ms}", func(w scenario) {
		w.define(policy + notifies)
		w.crash("a")
		w.pass(5 * time.Second)
		c.Check(w.inCore("a").view.Ready, Equals, true)
		c.Check(w.reasons(), Matches, "rolled back: the new process was not ready in 2s.*")
		w.staysUp("a")
	})
}

func (*rollbackSuite) TestABrokenServerThatOnlyTheNewRevisionRequiresKeepsTheOldOneUp(c *C) {
	for _, policy := range []string{rollsBack, overlaps} {
		play(c, "b: "+policy+"environment: {V: old}", func(w scenario) {
			w.deploy("a: environment: {MANNER: crashes}\nb: requires: [a], " + policy + "environment: {V: new}")
			c.Check(w.version("b"), Equals, "old")
			w.crash("b")
			c.Check(w.version("b"), Equals, "old")
			w.faulty = false
			w.pass(10 * time.Second)
			c.Check(w.version("b"), Equals, "new")
		})
	}
}

func (*rollbackSuite) TestAFixThatWorksSoFarIsABetterWayBackThanAFirstRevisionThatFailed(c *C) {
	const keys = "a: " + notifies + isChecked + "update: {on-failure: rollback, monitor: 1h}, "
	play(c, keys+"environment: {V: first, DEFECT: sick}\ncheck up: any", func(w scenario) {
		w.until("the check restarts it", func() bool { return w.inCore("a").restarts[ByCheck] > 0 })
		w.deploy(keys + "environment: {V: fix}")
		w.deploy(keys + "environment: {V: bad, DEFECT: crashes}")
		c.Check(w.version("a"), Equals, "fix")
		w.staysUp("a")
	})
}

func (*rollbackSuite) TestTheNextDaemonStartsWhatOnlyTheLastGoodRevisionRequires(c *C) {
	for _, startup := range []string{"disabled", "enabled"} {
		services := "a: " + notifies + "startup: " + startup +
			"\nb: requires: [a], " + rollsBack + "environment: {V: old}"
		play(c, services, func(w scenario) {
			w.deploy("b: " + rollsBack + "environment: {V: new, DEFECT: crashes}")
			w.restartDaemon()
			c.Check(w.version("b"), Equals, "old")
			c.Assert(w.service("a").live(), NotNil)
			c.Check(w.service("a").live().ready, Equals, true)
		})
	}
}

func (*rollbackSuite) TestTheNextDaemonStartsWhatTheLastGoodRevisionRequiresThroughAJob(c *C) {
	const needs = "a: " + notifies + "startup: disabled\nc: type: oneshot, requires: [a], startup: disabled\n"
	play(c, needs+"b: requires: [c], "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.deploy("b: " + rollsBack + "environment: {V: new, DEFECT: crashes}")
		w.restartDaemon()
		c.Check(w.version("b"), Equals, "old")
		c.Assert(w.service("a").live(), NotNil)
		c.Check(w.service("a").live().ready, Equals, true)
	})
}

func (*rollbackSuite) TestAStopSignalThatReachesTheServiceJustBeforeTheDaemonRejectsNothing(c *C) {
	for exit, next := range map[process.Exit]string{{}: "new", {Code: 143}: "new", {Code: 1}: "old"} {
		play(c, "a: "+rollsBack+"environment: {V: old}", func(w scenario) {
			w.define("a: " + rollsBack + "environment: {V: new}")
			c.Assert(w.outcome(w.replan()), Equals, "done")
			w.exit(w.service("a").live(), exit)
			w.until("it is rolled back", func() bool { return w.inCore("a").rejected != nil })
			w.step(BarStarts{})
			w.restartDaemon()
			c.Check(w.version("a"), Equals, next)
		})
	}
}

func (*rollbackSuite) TestARollbackDoesNotOverruleTheStopOfAFormerRequirement(c *C) {
	play(c, "a: startup: disabled\nb: requires: [a], "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.define("b: " + rollsBack + "environment: {V: new, DEFECT: crashes}")
		w.request(client.ServiceActionStop, "a")
		w.replan()
		w.pass(10 * time.Second)
		c.Check(w.version("b"), Equals, "old")
		c.Check(w.service("a").live(), IsNil)
	})
}

func (*rollbackSuite) TestARequestDoesNotHangBehindAFormerRequirementThatKeepsFailing(c *C) {
	const dependant = "\nc: requires: [b], startup: disabled"
	play(c, "a: "+notifies+"\nb: requires: [a], "+rollsBack+"environment: {V: old}"+dependant, func(w scenario) {
		w.deploy("a: " + notifies + "environment: {DEFECT: crashes}")
		w.deploy("b: " + rollsBack + "environment: {V: new, DEFECT: crashes}")
		c.Check(w.outcome(w.request(client.ServiceActionStart, "c")), Equals, "failed")
	})
}

func (*rollbackSuite) TestTheRetriesOfAServersPreflightDoNotExcuseAMissingProgram(c *C) {
	const server = "a: " + notifies + "auto-replan: true, preflight: check, "
	const app = "\nb: requires: [a], auto-replan: true, " + rollsBack
	play(c, server+"environment: {V: old}"+app+"environment: {V: old}", func(w scenario) {
		before := w.service("b").live()
		w.deploy(server + "environment: {DEFECT: missing}" + app + "environment: {DEFECT: missing}")
		w.pass(2 * time.Minute)
		c.Check(w.service("b").live() == before, Equals, true)
	})
}

func (*rollbackSuite) TestARollbackDoesNotWaitForAFormerRequirementThatNowWaitsForIt(c *C) {
	play(c, "a: "+notifies+"\nb: requires: [a], "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.deploy("a: " + notifies + "requires: [b]\nb: " + rollsBack + "environment: {V: new, DEFECT: crashes}")
		w.restartDaemon()
		c.Check(w.version("b"), Equals, "old")
		w.version("a")
	})
}

func (*rollbackSuite) TestARequirementsFailureAlsoExcusesARevisionThatWasTakingTurns(c *C) {
	const app = "b: requires: [a], " + rollsBack
	play(c, "a: "+notifies+"\n"+app+"environment: {V: old}", func(w scenario) {
		w.define(app + "environment: {V: new}")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		for w.inCore("b").turns == 0 || w.inCore("b").rejected == nil {
			w.version("b")
			w.crash("b")
		}
		w.crash("a")
		w.pass(20 * time.Second)
		c.Check(w.version("b"), Equals, "new")
	})
}

func (*rollbackSuite) TestANewRequirementThatKeepsFailingIsPartOfTheBadChange(c *C) {
	const backend = "a: startup: disabled, " + notifies
	play(c, "b: "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.define(backend + "environment: {V: one}\nb: requires: [a], " + rollsBack + "environment: {V: new}")
		w.replan()
		for range 2 {
			w.until("the new revision runs", func() bool { return w.version("b") == "new" })
			w.crash("a")
			w.crash("b")
		}
		c.Check(w.version("b"), Equals, "old")
		w.version("a")
		w.crash("a")
		w.staysUp("b")

		w.deploy(backend + "environment: {V: mended}")
		c.Check(w.version("b"), Equals, "new")
	})
}

func (*rollbackSuite) TestTheStatusSaysWhenTheFilesOfAFailedStartHaveCome(c *C) {
	play(c, "a: startup: disabled, env-files: [/secret]\nb: "+notifies, func(w scenario) {
		w.write("a", brokenContents)
		w.outcome(w.request(client.ServiceActionStart, "a"))
		c.Check(w.reasons(), Matches, ".*the file is broken.*")
		w.write("a", "")
		w.pass(time.Second)
		c.Check(w.reasons(), Matches, ".*they can be read now")
	})
}
