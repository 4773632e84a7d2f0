package supervise

import (
	"fmt"
	"strings"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/checkrules"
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

func (*rollbackSuite) TestTheCheckOfARolledBackRevisionGoesBackWithIt(c *C) {
	play(c, "a: "+rollsBack+isChecked+"environment: {V: old, API: 1}\ncheck up: 1", func(w scenario) {
		w.deploy("a: " + rollsBack + isChecked + "environment: {V: new, API: 2, DEFECT: crashes}\ncheck up: 2")
		c.Check(w.version("a"), Equals, "old")
		c.Check(w.probesFor("up"), Equals, "1")
		c.Check(w.isHealthy(), Equals, true)
		w.staysUp("a")

		w.define("check up: any")
		c.Check(w.probesFor("up"), Equals, "any", Commentf("the user has changed the check again"))
	})
}

func (*rollbackSuite) TestTheCheckOfARefusedRevisionSparesTheProcessWithNoUpdatePolicy(c *C) {
	const keys = "a: preflight: check, " + notifies + isChecked
	play(c, keys+"environment: {API: 1}\ncheck up: 1", func(w scenario) {
		w.define(keys + "environment: {API: 2, DEFECT: missing}\ncheck up: 2")
		c.Check(w.probesFor("up"), Equals, "2", Commentf("a check applies at once"))
		c.Assert(w.outcome(w.replan()), Equals, "failed")
		c.Check(w.probesFor("up"), Equals, "1")
		w.staysUp("a")
	})
}

func (*rollbackSuite) TestACheckThatOnlyTheFailedRevisionHasDoesNotRun(c *C) {
	play(c, "a: "+rollsBack+"environment: {V: old}", func(w scenario) {
		w.deploy("a: " + rollsBack + isChecked + "environment: {API: 2, DEFECT: crashes}\ncheck up: 2")
		c.Check(w.checks["up"].Status(), Equals, client.CheckInactive)
		w.sendToCheck("up", (*checkrules.Transition).Start)
		c.Check(w.checks["up"].Status(), Equals, client.CheckInactive, Commentf("not even a request starts it"))
		w.staysUp("a")
	})
}

func (*rollbackSuite) TestACheckThatTheFailedRevisionDroppedStillRestartsTheOldOne(c *C) {
	play(c, "a: "+rollsBack+isChecked+"environment: {API: 1}\ncheck up: 1", func(w scenario) {
		delete(w.checkEntries, "up")
		w.deploy("a: " + rollsBack + "environment: {DEFECT: crashes}")
		sick := w.service("a").live()
		sick.loaded = sickContents
		w.until("the check ends the process", func() bool { return sick.signalled })
	})
}

func (*rollbackSuite) TestASharedCheckKeepsThePlansDefinitionAndSparesTheOldRevision(c *C) {
	services := func(api, defect string) string {
		return fmt.Sprintf("a: %[1]senvironment: {API: %[2]s, DEFECT: '%[3]s'}\nb: %[1]senvironment: {API: %[2]s}\n"+
			"check up: %[2]s", notifies+"update: {on-failure: rollback, monitor: 1ms}, "+isChecked, api, defect)
	}
	play(c, services("1", ""), func(w scenario) {
		w.deploy(services("2", "missing"))
		c.Check(w.probesFor("up"), Equals, "2")
		w.staysUp("a")
		c.Check(w.inCore("b").restarts[ByCheck], Not(Equals), 0)
	})
}

func (*rollbackSuite) TestAMistakeInACheckAloneRestartsNothingEvenUnderTheNextDaemon(c *C) {
	play(c, "a: "+rollsBack+isChecked+"environment: {API: 1}\ncheck up: 1", func(w scenario) {
		w.define("check up: typo")
		w.staysUp("a")
		c.Check(w.status(), Equals, client.StateDegraded)
		w.restartDaemon()
		w.version("a")
		w.staysUp("a")
		c.Check(w.probesFor("up"), Equals, "1")
	})
}

func (*rollbackSuite) TestAReplacementThatFailsProbesOnTheSharedSocketLeavesTheOldProcessAlone(c *C) {
	const keys = "a: listen: [/run/a], " + overlaps + isChecked
	play(c, keys+"environment: {API: 1}\ncheck up: 1", func(w scenario) {
		w.define(keys + "environment: {API: 1, DEFECT: hangs}")
		w.replan()
		w.staysUp("a")
	})
}

func (*rollbackSuite) TestAStartFirstUpdateIsHealthyThroughout(c *C) {
	const keys = "a: listen: [/run/a], " + overlaps + isChecked
	play(c, keys+"environment: {API: 1}\ncheck up: 1", func(w scenario) {
		w.define(keys + "environment: {API: 2}\ncheck up: 2")
		w.replan()
		w.until("the new revision has passed its check", func() bool {
			c.Assert(w.isHealthy(), Equals, true)
			return w.status() == client.StateOK
		})
		c.Check(w.probesFor("up"), Equals, "2")
		c.Check(w.checks["up"].HasPassed(), Equals, true)
	})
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

// rollBackAGoodRevision has a revision that works rejected by one crash.
func (w scenario) rollBackAGoodRevision(keys string) {
	w.define(keys + "environment: {V: new}")
	w.c.Assert(w.outcome(w.replan()), Equals, "done")
	w.crash("a")
	w.c.Assert(w.inCore("a").rejected, NotNil)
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

func (*rollbackSuite) TestTheNextDaemonStartsTheLastGoodRevisionWithItsFiles(c *C) {
	play(c, "a: "+rollsBack+isChecked+hasOwnFile+"\ncheck up: any", func(w scenario) {
		w.write("a", sickContents)
		w.replan()
		w.pass(10 * time.Second)
		w.restartDaemon()
		w.version("a")
		c.Check(w.service("a").live().loaded, Equals, "")
		c.Check(w.reasons(), Matches, `.*rolled back: the new process was stopped, as check "up" failed.*`)
		w.staysUp("a")
	})
}

func (*rollbackSuite) TestFilesGoBackWhenThePreflightRefusesThem(c *C) {
	play(c, "a: "+hasOwnFile+"preflight: check", func(w scenario) {
		w.write("a", badContents)
		c.Assert(w.outcome(w.replan()), Equals, "failed")
		w.pass(5 * time.Millisecond)
		c.Check(w.service("a").onDisk, Equals, "file:")
	})
}

func (*rollbackSuite) TestFilesThatCannotGoBackAreReportedAndTriedAgain(c *C) {
	play(c, "a: "+hasOwnFile+"preflight: check", func(w scenario) {
		w.write("a", badContents)
		w.replan()
		w.until("the new file is written", func() bool { return w.service("a").onDisk != "file:" })
		w.diskFullUntil = w.now.Add(3 * time.Second)
		w.pass(2 * time.Second)
		c.Check(w.reasons(), Matches, ".*cannot be put back: no space left on device.*")
		w.pass(2 * time.Second)
		c.Check(w.service("a").onDisk, Equals, "file:")
	})
}

func (*rollbackSuite) TestABadReloadIsUndoneByAnotherReload(c *C) {
	play(c, "a: reload-signal: SIGHUP, "+rollsBack+isChecked+hasOwnFile+"\ncheck up: any", func(w scenario) {
		w.write("a", sickContents)
		w.replan()
		w.staysUp("a")
		c.Check(w.service("a").live().loaded, Equals, "")
		c.Check(w.inCore("a").serving().reloads, Equals, uint64(2))
		c.Check(w.isHealthy(), Equals, true)
	})
}

func (*rollbackSuite) TestAProcessThatAReloadDoesNotCureIsRestartedWithTheOldFiles(c *C) {
	play(c, "a: reload-signal: SIGHUP, "+rollsBack+isChecked+hasOwnFile+"\ncheck up: any", func(w scenario) {
		wedged := w.service("a").live()
		w.write("a", "poison")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		wedged.manner = "sick"
		w.pass(10 * time.Second)
		c.Check(wedged.gone, Equals, true)
		c.Check(w.service("a").live().loaded, Equals, "")
	})
}

func (*rollbackSuite) TestNewFilesWaitUntilAStartingProcessIsReady(c *C) {
	play(c, "a: "+hasOwnFile+"ready: {notify: true, timeout: 1m}", func(w scenario) {
		w.define("a: " + hasOwnFile + "ready: {notify: true, timeout: 1m}, environment: {MANNER: hangs}")
		w.replan()
		w.pass(2 * time.Second)
		w.write("a", "newer")
		w.replan()
		w.pass(5 * time.Second)
		c.Check(w.service("a").onDisk, Equals, "file:")
		w.sayReady(w.service("a").live())
		w.pass(2 * time.Second)
		c.Check(w.service("a").onDisk, Equals, "file:newer")
	})
}

func (*rollbackSuite) TestAnEditFromOutsideIsStaleUntilTheNextReplan(c *C) {
	play(c, "a: "+hasOwnFile+"reload-signal: SIGHUP", func(w scenario) {
		w.editFile(w.service("a"))
		w.pass(time.Second)
		c.Check(w.reasons(), Equals, "runs an old config (files./etc/a)")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		c.Check(w.service("a").onDisk, Equals, "file:")
		c.Check(w.reasons(), Equals, "")
	})
}

func (*rollbackSuite) TestAFailureAfterAChangeToAWatchedFileNamesTheFile(c *C) {
	play(c, "a: "+rollsBack+"watch: [/site.conf]", func(w scenario) {
		w.write("a", "two")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.crash("a")
		c.Check(w.reasons(), Matches, `.*a change to /site.conf, which is only watched; "files" would restore it.*`)
	})
}

func (*rollbackSuite) TestADiskThatFillsAfterThePreflightBarsNothing(c *C) {
	play(c, "a: "+rollsBack+hasOwnFile, func(w scenario) {
		w.write("a", "new")
		w.diskFullUntil = w.now.Add(5 * time.Second)
		w.crash("a")
		w.pass(10 * time.Second)
		c.Assert(w.service("a").live().loaded, Equals, "")
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.service("a").live().loaded, Equals, "new")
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

func (*rollbackSuite) TestARevertIsAdvisedOnlyWhileTheBadChangeIsTheLatest(c *C) {
	play(c, "a: "+rollsBack, func(w scenario) {
		w.deploy("a: " + rollsBack + "environment: {DEFECT: crashes}")
		c.Check(w.core.Reasons(w.now)[0].Hint, Matches, ".*pebble revert.*")
		w.deploy("b: ")
		c.Check(w.core.Reasons(w.now)[0].Hint, Not(Matches), ".*pebble revert.*")
	})
}

func (*rollbackSuite) TestAnEditToTheFilesOfAFallbackIsUndoneWithAReload(c *C) {
	play(c, "a: reload-signal: SIGHUP, "+rollsBack+isChecked+hasOwnFile+"\ncheck up: any", func(w scenario) {
		w.write("a", sickContents)
		w.replan()
		w.pass(10 * time.Second)
		w.editFile(w.service("a"))
		w.service("a").live().loaded = editedContents
		w.pass(time.Second)
		c.Check(w.reasons(), Matches, ".*may have loaded files that are not its own.*")
		w.replan()
		w.pass(time.Second)
		c.Check(w.service("a").live().loaded, Equals, "")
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

func (*rollbackSuite) TestAReloadIsUndoneOnceAFullDiskHasRoomAgain(c *C) {
	play(c, "a: reload-signal: SIGHUP, "+rollsBack+isChecked+hasOwnFile+"\ncheck up: any", func(w scenario) {
		w.write("a", sickContents)
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.diskFullUntil = w.now.Add(15 * time.Second)
		w.pass(10 * time.Second)
		c.Check(w.reasons(), Matches, ".*cannot be put back: no space left on device.*")
		w.staysUp("a")
		c.Check(w.service("a").live().loaded, Equals, "")
	})
}

func (*rollbackSuite) TestARollbackDoesNotBringBackAMistakenCheckUnguarded(c *C) {
	play(c, "a: "+rollsBack+isChecked+"environment: {API: 1}\ncheck up: 1", func(w scenario) {
		w.deploy("check up: typo")
		w.deploy("a: " + rollsBack + isChecked + "environment: {API: 2, DEFECT: fades}\ncheck up: 2")
		w.staysUp("a")
		w.restartDaemon()
		w.version("a")
		w.staysUp("a")
		c.Check(w.probesFor("up"), Equals, "1")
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

func (*rollbackSuite) TestAStopCommandFindsTheFilesOfTheProcessThatItStops(c *C) {
	play(c, "a: stop-command: halt, "+hasOwnFile, func(w scenario) {
		w.write("a", "new")
		w.replan()
		w.until("the stop-command runs", func() bool { return w.service("a").live() == nil })
		w.pass(2 * time.Millisecond)
		c.Check(w.service("a").onDisk, Equals, "file:")
		w.version("a")
		c.Check(w.service("a").live().loaded, Equals, "new")
	})
}

func (*rollbackSuite) TestAScheduledJobWhoseFilesCannotBeReadIsDegraded(c *C) {
	play(c, "a: type: oneshot, every: 1h, "+hasOwnFile, func(w scenario) {
		w.write("a", brokenContents)
		w.pass(time.Second)
		c.Check(w.reasons(), Matches, "its next run would fail: .*")
	})
}

func (*rollbackSuite) TestAFailedReloadCommandLeavesTheProcessStaleEvenOnceTheSourceIsBack(c *C) {
	play(c, "a: reload-command: reload, "+hasOwnFile, func(w scenario) {
		w.write("a", badContents)
		c.Assert(w.outcome(w.replan()), Equals, "failed")
		w.write("a", "")
		w.pass(time.Second)
		c.Check(w.status(), Equals, client.StateStale)
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.status(), Equals, client.StateOK)
	})
}

func (*rollbackSuite) TestAnAbortDuringAReloadUndoesIt(c *C) {
	play(c, "a: reload-command: reload, "+rollsBack+hasOwnFile, func(w scenario) {
		w.write("a", "new")
		replan := w.replan()
		w.until("the reload runs", func() bool { return w.inCore("a").work.is(reloading) })
		w.abort(w.inCore("a").goal.request)
		c.Check(w.outcome(replan), Equals, "failed")
		w.pass(time.Second)
		c.Check(w.service("a").live().loaded, Equals, "")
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
