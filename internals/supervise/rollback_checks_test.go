package supervise

import (
	"fmt"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/plan"
)

// These stories are about which checks judge a process.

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
		c.Check(w.inCore("b").restarts[ByCheck], Not(Equals), 0, Commentf("b runs the plan's revision"))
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

func (*rollbackSuite) TestACheckThatOnlyANewFileHasPassedGoesBackWithTheFile(c *C) {
	const hasCopies = rollsBack + "replicas: 3, "
	for _, keys := range []string{rollsBack, overlaps, hasCopies, rollsBack + "reload-signal: SIGHUP, "} {
		setUp := func(w *world) { w.hasCopies = keys == hasCopies }
		// The longer delay lets the check fail by itself before the file comes.
		for _, delay := range []time.Duration{0, 10 * time.Second} {
			playIn(c, setUp, "a: "+keys+isChecked+hasOwnFile+"environment: {API: 1}\ncheck up: 1", func(w scenario) {
				w.define("check up: 2")
				w.pass(delay)
				w.write("a", "api 2")
				c.Assert(w.outcome(w.replan()), Equals, "done")
				w.pass(time.Second)
				c.Check(w.probesFor("up"), Equals, "2")
				w.crash("a")
				w.pass(10 * time.Second)
				c.Check(w.probesFor("up"), Equals, "1")
				w.staysUp("a")
				w.restartDaemon()
				w.pass(10 * time.Second)
				c.Check(w.probesFor("up"), Equals, "1")
				w.staysUp("a")
			})
		}
	}
}

func (*rollbackSuite) TestACheckThatFailedByItselfRejectsNoGoodFileEvenAfterABadOne(c *C) {
	const hasCopies = rollsBack + "replicas: 3, "
	for _, keys := range []string{rollsBack, overlaps, hasCopies, rollsBack + "reload-signal: SIGHUP, "} {
		setUp := func(w *world) { w.hasCopies = keys == hasCopies }
		playIn(c, setUp, "a: "+keys+isChecked+hasOwnFile+"environment: {API: 1}\ncheck up: 1", func(w scenario) {
			w.define("check up: typo")
			w.pass(10 * time.Second)
			for _, step := range []struct{ written, loaded string }{
				{"good", "good"}, {sickContents, "good"}, {"better", "better"},
			} {
				w.write("a", step.written)
				w.replan()
				w.pass(time.Minute)
				c.Check(w.service("a").live().loaded, Equals, step.loaded, Commentf("%s", keys))
			}
		})
	}
}

func (*rollbackSuite) TestACheckThatWasEditedWhileNoDaemonRanHasATrial(c *C) {
	play(c, "a: "+rollsBack+isChecked+hasOwnFile+"environment: {API: 1}\ncheck up: 1", func(w scenario) {
		w.pass(10 * time.Second)
		for _, mistake := range []string{"typo", "worse"} {
			w.checkEntries["up"] = probeOf(mistake)
			w.restartDaemon()
			w.pass(time.Second)
			w.staysUp("a")
			c.Check(w.probesFor("up"), Equals, "1")
		}
	})
}

func (*rollbackSuite) TestACheckThatFailedByItselfRejectsNoRevisionUnderTheNextDaemon(c *C) {
	play(c, "a: "+rollsBack+isChecked+"environment: {V: old, API: 1}\ncheck up: 1", func(w scenario) {
		w.define("check up: typo")
		w.staysUp("a")
		w.define("a: " + rollsBack + isChecked + "environment: {V: new, API: 1}")
		for range 2 {
			w.restartDaemon()
			c.Check(w.version("a"), Equals, "new")
			w.pass(time.Second)
		}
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

func (*rollbackSuite) TestATrialDoesNotEndBeforeItsCheckHasPassed(c *C) {
	const keys = "a: " + rollsBack + isChecked
	play(c, keys+"environment: {V: old}\ncheck up: any", func(w scenario) {
		w.sendToCheck("up", (*checkrules.Transition).Stop)
		w.deploy(keys + "environment: {V: new, DEFECT: sick}")
		w.sendToCheck("up", (*checkrules.Transition).Start)
		w.pass(5 * time.Second)
		c.Check(w.version("a"), Equals, "old")
	})
}

func (*rollbackSuite) TestABadFileIsUndoneByTheCheckThatChangedWithIt(c *C) {
	play(c, "a: reload-signal: SIGHUP, "+rollsBack+isChecked+hasOwnFile+"\ncheck up: any", func(w scenario) {
		w.write("a", "newer")
		w.deploy("check up: typo")
		w.staysUp("a")
		c.Check(w.service("a").live().loaded, Equals, "")
		c.Check(w.probesFor("up"), Equals, "any")
	})
}

func (*rollbackSuite) TestAMistakeInAnAddedCheckRestartsNothingEvenUnderTheNextDaemon(c *C) {
	play(c, "a: "+rollsBack+"environment: {API: 1}", func(w scenario) {
		w.define("a: " + rollsBack + isChecked + "environment: {API: 1}\ncheck up: typo")
		w.staysUp("a")
		c.Check(w.status(), Equals, client.StateDegraded)
		w.restartDaemon()
		w.version("a")
		w.staysUp("a")
		c.Check(w.checks["up"].Status(), Equals, client.CheckInactive)
	})
}

func (*rollbackSuite) TestACheckThatChangesDuringATrialGoesBackWithTheRevision(c *C) {
	const keys = "a: " + rollsBack + isChecked
	play(c, keys+"environment: {V: old, API: 1}\ncheck up: 1", func(w scenario) {
		w.define(keys + "environment: {V: new, API: 2, DEFECT: sick}")
		w.replan()
		w.until("the new revision fails a probe", func() bool { return w.checks["up"].LastError() != nil })
		w.deploy("check up: 2")
		c.Check(w.version("a"), Equals, "old")
		c.Check(w.probesFor("up"), Equals, "1")
		w.staysUp("a")
	})
}

func (*rollbackSuite) TestAFixToTheCheckLiftsARejectionThatTheLastDaemonSaved(c *C) {
	const keys = "a: " + rollsBack + isChecked
	play(c, keys+"environment: {V: old, API: 1}\ncheck up: 1", func(w scenario) {
		w.deploy(keys + "environment: {V: new, API: 2}\ncheck up: typo")
		w.restartDaemon()
		c.Check(w.version("a"), Equals, "old")
		w.deploy("check up: 2")
		c.Check(w.version("a"), Equals, "new")
		c.Check(w.status(), Equals, client.StateOK)
	})
}

func (*rollbackSuite) TestAMistakeInARenamedCheckLeavesTheOldDefinitionOnGuard(c *C) {
	play(c, "a: "+rollsBack+isChecked+"environment: {V: old, API: 1}\ncheck up: 1", func(w scenario) {
		const keys = "a: " + rollsBack + "on-check-failure: {alive: restart}, "
		delete(w.checkEntries, "up")
		w.define(keys + "environment: {V: old, API: 1}\ncheck alive: typo")
		w.staysUp("a")
		c.Check(w.probesFor("alive"), Equals, "1")
		w.deploy(keys + "environment: {V: new, API: 1, DEFECT: sick}")
		c.Check(w.version("a"), Equals, "old")
	})
}

func (*rollbackSuite) TestACheckThatWasRenamedWhileNoDaemonRanLeavesTheOldDefinitionOnGuard(c *C) {
	play(c, "a: "+rollsBack+isChecked+"environment: {API: 1}\ncheck up: 1", func(w scenario) {
		w.pass(10 * time.Second)
		delete(w.checkEntries, "up")
		w.checkEntries["alive"] = probeOf("typo")
		renamed := *w.plan.Services["a"]
		renamed.OnCheckFailure = map[string]plan.Action{"alive": plan.Restart}
		w.plan.Services["a"] = &renamed
		for range 2 {
			w.restartDaemon()
			w.pass(time.Second)
			w.staysUp("a")
			c.Check(w.probesFor("alive"), Equals, "1")
		}
	})
}

func (*rollbackSuite) TestRenamingACheckThatNeverPassedDoesNotPutItInForce(c *C) {
	play(c, "a: "+rollsBack+"environment: {API: 1}", func(w scenario) {
		w.define("a: " + rollsBack + isChecked + "environment: {API: 1}\ncheck up: typo")
		w.staysUp("a")
		delete(w.checkEntries, "up")
		w.define("a: " + rollsBack + "on-check-failure: {alive: restart}, environment: {API: 1}\ncheck alive: wrong")
		w.staysUp("a")
	})
}
