package supervise

import (
	"io/fs"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/process"
)

// These stories are about declared files, and about reloads.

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

func (*rollbackSuite) TestNewFilesWaitForAnOldProcessThatIsStartingBesideItsReplacement(c *C) {
	const app = "a: requires: [b], " + overlaps + hasOwnFile
	play(c, app+"environment: {MANNER: hangs}\nb: type: oneshot", func(w scenario) {
		w.sayReady(w.service("a").live())
		w.pass(10 * time.Second)
		w.define(app + "environment: {V: new}\nb: type: oneshot, environment: {DEFECT: endless}")
		w.replan()
		w.pass(time.Second)
		w.crash("a")
		w.until("the old revision starts again", func() bool { return w.inCore("a").processIn(starting) != nil })
		w.exit(w.service("b").live(), process.Exit{})
		w.until("the replacement is ready", func() bool { return w.inCore("a").processIn(ready) != nil })
		c.Assert(w.inCore("a").serving().phase, Equals, starting)
		w.write("a", "newer")
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.service("a").onDisk, Equals, "file:newer")
	})
}

func (*rollbackSuite) TestARejectionOutlastsDaemonsThatCannotReadTheSource(c *C) {
	play(c, "a: auto-replan: true, "+rollsBack+isChecked+hasOwnFile+"\ncheck up: any", func(w scenario) {
		w.write("a", sickContents)
		w.pass(10 * time.Second)
		w.service("a").contents = brokenContents
		for range 2 {
			w.restartDaemon()
			w.pass(5 * time.Second)
		}
		w.write("a", sickContents)
		w.staysUp("a")
		c.Check(w.service("a").live().loaded, Equals, "")
		c.Check(w.reasons(), Matches, `.*rolled back: the new process was stopped, as check "up" failed.*`)

		w.write("a", "cured")
		w.pass(10 * time.Second)
		c.Check(w.service("a").live().loaded, Equals, "cured")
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

func (*rollbackSuite) TestFailuresFromBeforeAReloadRejectNothing(c *C) {
	play(c, "a: reload-signal: SIGHUP, "+rollsBack+isChecked+hasOwnFile+"\ncheck up: any", func(w scenario) {
		w.pass(2 * time.Second)
		w.service("a").live().manner = "sick"
		w.until("a probe fails", func() bool { return w.checks["up"].LastError() != nil })
		w.write("a", "new")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		c.Assert(w.inCore("a").serving().reloads, Equals, uint64(1))
		w.pass(time.Minute)
		c.Check(w.service("a").live().loaded, Equals, "new")
		c.Check(w.reasons(), Equals, "")
	})
}

func (*rollbackSuite) TestAnotherWayToReloadLiftsARejection(c *C) {
	play(c, "a: reload-command: reload, "+rollsBack+hasOwnFile, func(w scenario) {
		w.write("a", badContents)
		c.Assert(w.outcome(w.replan()), Equals, "failed")
		w.deploy("a: reload-signal: SIGHUP, " + rollsBack + hasOwnFile)
		c.Check(w.service("a").live().loaded, Equals, badContents)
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

func (*rollbackSuite) TestAJobThatFailsAfterAChangeToAWatchedFileIsNotAdvisedToRollBack(c *C) {
	play(c, "a: type: oneshot, watch: [/site.conf]", func(w scenario) {
		w.write("a", "two")
		w.replan()
		w.until("the job runs again", func() bool { return w.service("a").live() != nil })
		w.crash("a")
		c.Check(w.reasons(), Matches, `.*this follows a change to /site.conf`)
	})
}

func (*rollbackSuite) TestAReloadCommandThatMeetsAKnownHangRejectsNoFiles(c *C) {
	const keys = "a: reload-command: reload, " + rollsBack + isChecked + hasOwnFile
	// The command fails either before or after the check has reached its threshold.
	for _, reloadTime := range []time.Duration{time.Millisecond, 5 * time.Second} {
		play(c, keys+"\ncheck up: any", func(w scenario) {
			w.reloadTime = reloadTime
			hung := w.service("a").live()
			hung.isHung = true
			hung.hasFallenSick = true
			w.until("a probe has failed", w.inCore("a").latest.isFailingAnyCheck)
			w.write("a", "new")
			c.Check(w.outcome(w.replan()), Equals, "done")
			w.staysUp("a")
			c.Check(w.service("a").live().loaded, Equals, "new")
			c.Check(w.reasons(), Equals, "")
		})
	}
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

func (*rollbackSuite) TestTheRejectedRevisionGetsATurnIfTheOldFilesDoNotFitOnTheDisk(c *C) {
	play(c, "a: "+rollsBack+hasOwnFile, func(w scenario) {
		w.write("a", "new")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.diskFullUntil = w.now.Add(time.Hour)
		w.crash("a")
		w.pass(5 * time.Second)
		w.staysUp("a")
		c.Check(w.service("a").live().loaded, Equals, "new")
	})
}

func (*rollbackSuite) TestAStartThatMayNotWriteItsFilesBarsNothing(c *C) {
	play(c, "a: "+rollsBack+hasOwnFile, func(w scenario) {
		w.write("a", "new")
		w.writeErr = fs.ErrPermission
		w.crash("a")
		w.pass(10 * time.Second)
		c.Assert(w.service("a").live().loaded, Equals, "")
		w.writeErr = nil
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.service("a").live().loaded, Equals, "new")
	})
}

func (*rollbackSuite) TestTheHistoryTellsATurnOfTheRejectedRevisionFromARollback(c *C) {
	play(c, "a: "+rollsBack+hasOwnFile, func(w scenario) {
		w.write("a", "new")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.writeErr = fs.ErrPermission
		w.crash("a")
		w.pass(3 * time.Second)
		c.Assert(w.service("a").live().loaded, Equals, "new")
		c.Check(w.history[len(w.history)-1].Reason, Equals, "its new config is tried again, as the old one fails too")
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

func (*rollbackSuite) TestAFixThatComesDuringAFailingReloadIsApplied(c *C) {
	for _, policy := range []string{"", rollsBack} {
		play(c, "a: reload-command: reload, "+policy+hasOwnFile, func(w scenario) {
			w.reloadTime = time.Second
			w.write("a", badContents)
			first := w.replan()
			w.until("the reload runs", func() bool { return w.inCore("a").work.is(reloading) })
			w.pass(100 * time.Millisecond)
			w.write("a", "fix")
			second := w.replan()
			c.Check(w.outcome(first), Equals, "failed")
			c.Check(w.outcome(second), Equals, "done")
			c.Check(w.service("a").live().loaded, Equals, "fix")
		})
	}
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

func (*rollbackSuite) TestAnAbortDoesNotWaitForASlowReloadCommand(c *C) {
	play(c, "a: reload-command: reload, "+rollsBack+hasOwnFile, func(w scenario) {
		w.reloadTime = 15 * time.Second
		w.write("a", "new")
		replan := w.replan()
		w.until("the new file is loaded", func() bool { return w.service("a").live().loaded == "new" })
		w.abort(w.inCore("a").goal.request)
		w.pass(time.Second)
		c.Check(w.service("a").live().loaded, Equals, "")
		c.Check(w.outcome(replan), Equals, "failed")
		c.Check(w.reasons(), Matches, "(?s).*rolled back: reload-command was aborted.*")
	})
}

func (*rollbackSuite) TestABadReloadOfARequirementRejectsNothingElse(c *C) {
	const app = "\nb: requires: [a], " + rollsBack
	play(c, "a: reload-signal: SIGHUP, "+rollsBack+isChecked+hasOwnFile+"\ncheck up: any"+app, func(w scenario) {
		w.define(app + "environment: {V: new}")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.write("a", sickContents)
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.crash("b")
		w.pass(10 * time.Second)
		c.Check(w.version("b"), Equals, "new")
	})
}

func (*rollbackSuite) TestAReloadWithNewFilesWaitsForAChangedMigration(c *C) {
	const job = "b: type: oneshot, startup: disabled, "
	play(c, job+"\na: requires: [b], reload-signal: SIGHUP, "+hasOwnFile, func(w scenario) {
		w.define(job + "environment: {DEFECT: crashes}")
		w.write("a", "new")
		c.Check(w.outcome(w.replan()), Equals, "failed")
		c.Check(w.service("a").live().loaded, Equals, "")
	})
}

func (*rollbackSuite) TestACheckThatTripsDuringAReloadCommandUndoesTheReload(c *C) {
	play(c, "a: reload-command: reload, "+rollsBack+isChecked+hasOwnFile+"\ncheck up: any", func(w scenario) {
		process := w.service("a").live()
		w.reloadTime = 15 * time.Second
		w.write("a", sickContents)
		change := w.replan()
		w.until("the bad file is loaded", func() bool { return process.loaded == sickContents })
		w.reloadTime = 0
		c.Check(w.outcome(change), Equals, "failed")
		w.staysUp("a")
		c.Check(w.service("a").live() == process, Equals, true)
		c.Check(process.loaded, Equals, "")
	})
}

func (*rollbackSuite) TestASecretThatIsLateAtBootDoesNotCostTheWayBack(c *C) {
	const secret = "env-files: [/secret], "
	const app = "b: requires: [a], " + rollsBack + secret
	play(c, "a: "+notifies+secret+"\n"+app+"environment: {V: old}", func(w scenario) {
		w.deploy(app + "environment: {V: new, DEFECT: fades}")
		w.write("a", brokenContents)
		w.write("b", brokenContents)
		w.restartDaemon()
		w.pass(3 * time.Second)
		w.write("a", "")
		w.write("b", "")
		w.pass(time.Second)
		w.replan()
		c.Check(w.version("b"), Equals, "old")
		c.Check(w.reasons(), Matches, ".*rolled back.*")
	})
}

func (*rollbackSuite) TestTheLastGoodRevisionTakesUpARotatedSecretIfItFailsWithTheOldOne(c *C) {
	const keys = "a: env-files: [/secret], " + rollsBack
	play(c, keys+"environment: {V: old}", func(w scenario) {
		w.write("a", "rotated")
		w.define(keys + "environment: {V: new, DEFECT: crashes}")
		w.outcome(w.replan())
		c.Assert(w.version("a"), Equals, "old")
		c.Check(w.service("a").live().config.Environment["FILE"], Equals, "")
		w.crash("a")
		c.Check(w.version("a"), Equals, "old")
		c.Check(w.service("a").live().config.Environment["FILE"], Equals, "rotated")
		w.staysUp("a")
		c.Check(w.inCore("a").lastGood.Environment["FILE"], Equals, "rotated")
	})
}

func (*rollbackSuite) TestALoopOnAnOldSecretRunsTheJobThatKeepsTheNewOneBack(c *C) {
	const job, app = "a: type: oneshot, env-files: [/secret]", "\nb: requires: [a], env-files: [/secret], " + rollsBack
	play(c, job+app, func(w scenario) {
		secret := func() string {
			w.version("b")
			return w.service("b").live().config.Environment["FILE"]
		}
		w.write("a", "rotated")
		w.write("b", "rotated")
		for range loopExits {
			w.pass(2 * time.Second)
			c.Assert(secret(), Equals, "")
			w.crash("b")
		}
		w.pass(5 * time.Second)
		c.Check(w.inCore("a").outcome.revision.Environment["FILE"], Equals, "rotated")
		c.Check(secret(), Equals, "rotated")
	})
}

func (*rollbackSuite) TestAFailedJobKeepsBackANewEnvFileButNotANewSecret(c *C) {
	for keys, want := range map[string]string{"env-from: {FILE: /secret}, ": "rotated", "env-files: [/env], ": ""} {
		app := "\nb: requires: [a], " + keys + rollsBack
		play(c, "a: type: oneshot"+app, func(w scenario) {
			w.define("a: type: oneshot, environment: {DEFECT: crashes}" + app)
			w.write("b", "rotated")
			c.Assert(w.outcome(w.replan()), Equals, "failed")
			w.pass(2 * time.Second)
			c.Assert(w.service("b").live().config.Environment["FILE"], Equals, "")
			w.crash("b")
			w.pass(2 * time.Second)
			w.staysUp("b")
			c.Check(w.service("b").live().config.Environment["FILE"], Equals, want, Commentf("%s", keys))
		})
	}
}

func (*rollbackSuite) TestAFallbackThatIsNeverReadyTriesBothSecretsWhileAJobHasFailed(c *C) {
	const app = "\nb: requires: [a], env-from: {FILE: /secret}, environment: {MANNER: hangs}, " + rollsBack
	playIn(c, func(w *world) { w.faulty = false }, "a: type: oneshot"+app, func(w scenario) {
		w.define("a: type: oneshot, environment: {DEFECT: crashes}" + app)
		w.write("b", "rotated")
		w.faulty = true
		c.Assert(w.outcome(w.replan()), Equals, "failed")
		for _, secret := range []string{"", "rotated", ""} {
			w.until("b has the secret "+secret, func() bool {
				p := w.service("b").live()
				return p != nil && p.config.Environment["FILE"] == secret
			})
		}
	})
}

func (*rollbackSuite) TestALoopRunsNoMigrationThatALayerHasChanged(c *C) {
	const app = "\nb: requires: [a], " + rollsBack
	play(c, "a: type: oneshot"+app+"environment: {V: old}", func(w scenario) {
		w.define("a: type: oneshot, environment: {V: new}" + app + "environment: {V: new}")
		for range 2 * loopExits {
			w.crash("b")
			c.Assert(w.version("b"), Equals, "old")
		}
		c.Check(w.inCore("a").outcome.revision.Environment["V"], Equals, "")
	})
}

func (*rollbackSuite) TestTheStatusSaysWhenAFullDiskHoldsUpTheUndoingOfAReload(c *C) {
	play(c, "a: reload-signal: SIGHUP, "+rollsBack+isChecked+hasOwnFile+"\ncheck up: any", func(w scenario) {
		w.write("a", sickContents)
		w.outcome(w.replan())
		w.diskFullUntil = w.now.Add(time.Minute)
		w.pass(5 * time.Second)
		c.Check(w.reasons(), Matches, ".*still serves the config that failed.*")
	})
}
