package supervise

import (
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/testutil"
)

// trafficSuite has a short story for each rule about the clients of a service with "proxy".
type trafficSuite struct{}

var _ = Suite(&trafficSuite{})

const (
	isProxied   = `command: "serve ${ports.p}", ports: {p: 1}, proxy: {p: {mode: http}}, `
	startsFirst = isProxied + "update: {order: start-first, on-failure: rollback, monitor: 5s, max-errors: 10%}, "
)

// withEndlessWork returns a service's process, after making sure that its drain will not end by itself.
func (w scenario) withEndlessWork(name string) *fakeProcess {
	p := w.service(name).live()
	p.workIsEndless = true
	return p
}

// drainTime waits until a process is asked to end, and returns how long it has drained.
func (w scenario) drainTime(p *fakeProcess) time.Duration {
	for !p.wasAskedToEnd {
		w.pass(100 * time.Millisecond)
	}
	return w.now.Sub(p.drainBeganAt).Round(time.Second)
}

func (*trafficSuite) TestAChangeIsDoneOnceTheTrafficHasMoved(c *C) {
	play(c, "a: "+startsFirst+"environment: {V: old}", func(w scenario) {
		old := w.withEndlessWork("a")
		w.define("a: " + startsFirst + "environment: {V: new}")
		c.Check(w.outcome(w.replan()), Equals, "done")
		c.Check(w.service("a").routes[0].To, Equals, w.service("a").live().id)
		c.Check(old.wasAskedToEnd, Equals, false)
		c.Check(w.drainTime(old), Equals, 30*time.Second)
	})
}

func (*trafficSuite) TestADrainIsShortWhileNoOtherProcessServes(c *C) {
	for keys, want := range map[string]time.Duration{"": 5 * time.Second, "drain-timeout: 8s": 8 * time.Second} {
		play(c, "a: "+isProxied+keys, func(w scenario) {
			old := w.withEndlessWork("a")
			w.request(client.ServiceActionRestart, "a")
			w.pass(time.Second)
			c.Check(w.reasons(), Matches, "starts once its old process has finished its work and stopped: .*")
			c.Check(w.drainTime(old), Equals, want)
			c.Check(w.service("a").routes[0].ClientsWait, Equals, true)
		})
	}
}

func (*trafficSuite) TestOnlyAnExitBeforeTheStopSignalIsACrash(c *C) {
	for delay, isCrash := range map[time.Duration]bool{time.Second: true, 31 * time.Second: false} {
		play(c, "a: "+startsFirst+"kill-delay: 1h", func(w scenario) {
			old := w.withEndlessWork("a")
			old.manner = "stubborn"
			c.Assert(w.outcome(w.request(client.ServiceActionRestart, "a")), Equals, "done")
			serving := w.service("a").live()
			w.pass(delay)
			c.Assert(old.leader, Equals, true)
			w.exit(old, exitOfCrash)
			w.pass(time.Second)
			hasRecord := slices.ContainsFunc(w.history, func(e client.HistoryEntry) bool { return e.Crash })
			c.Check(hasRecord, Equals, isCrash)
			c.Check(w.service("a").live(), Equals, serving)
		})
	}
}

func (*trafficSuite) TestAShutdownCutsADrainShort(c *C) {
	play(c, "a: "+isProxied+"drain-timeout: 1h", func(w scenario) {
		old := w.withEndlessWork("a")
		w.request(client.ServiceActionStop, "a")
		c.Check(w.service("a").routes[0].ClientsWait, Equals, false)
		w.pass(20 * time.Second)
		w.closed = true
		w.step(BarStarts{})
		c.Check(w.drainTime(old), Equals, 25*time.Second)
	})
}

func (*trafficSuite) TestOldProcessesThatDrainDoNotKeepACrashedServiceDown(c *C) {
	play(c, "a: "+startsFirst+"drain-timeout: 1h", func(w scenario) {
		var draining []*fakeProcess
		for range maxDraining {
			draining = append(draining, w.withEndlessWork("a"))
			c.Assert(w.outcome(w.request(client.ServiceActionRestart, "a")), Equals, "done")
		}
		w.crash("a")
		w.pass(10 * time.Second)
		c.Check(w.service("a").routes[0].To, Not(Equals), ProcessID(0))
		for i, p := range draining {
			c.Check(p.wasAskedToEnd, Equals, i == 0, Commentf("only the oldest has to make room"))
		}
	})
}

func (*trafficSuite) TestAProcessThatFailsItsCheckDoesNotDrain(c *C) {
	play(c, "a: "+isProxied+isChecked+"\ncheck up: any", func(w scenario) {
		sick := w.withEndlessWork("a")
		sick.manner = "sick"
		w.until("it is stopped", func() bool { return sick.signalled })
		c.Check(sick.wasAskedToEnd, Equals, true)
	})
}

func (*trafficSuite) TestATakenPrivatePortRejectsNothing(c *C) {
	for _, keys := range []string{startsFirst, isProxied + "update: {on-failure: rollback}, "} {
		play(c, "a: "+keys+"environment: {V: old}", func(w scenario) {
			w.define("a: " + keys + "environment: {V: new, MANNER: collides}")
			w.outcome(w.replan())
			c.Check(w.inCore("a").rejected, IsNil)
			w.faulty = false
			w.pass(15 * time.Second)
			c.Check(w.version("a"), Equals, "new")
		})
	}
}

func (*trafficSuite) TestOnlyARestartRetriesARevisionThatHasFailedRequests(c *C) {
	play(c, "a: "+startsFirst+"environment: {V: old}", func(w scenario) {
		w.deploy("a: " + startsFirst + "environment: {V: new, MANNER: errs}")
		c.Check(w.reasons(), Matches, `rolled back: .* 20 of its 20 replies were errors \(100%; max-errors is 10%.*`)
		w.faulty = false
		c.Check(w.outcome(w.replan()), Equals, "failed")
		for range 2 * loopExits {
			c.Check(w.version("a"), Equals, "old")
			w.crash("a")
		}
		w.version("a")
		c.Check(w.outcome(w.request(client.ServiceActionRestart, "a")), Equals, "done")
		c.Check(w.version("a"), Equals, "new")
	})
}

func (*trafficSuite) TestErrorsDuringARequirementsOutageProlongTheTrial(c *C) {
	const app = "b: requires: [a], " + startsFirst
	play(c, "a: on-failure: ignore\n"+app+"environment: {V: old}", func(w scenario) {
		w.define(app + "environment: {V: new, DEFECT: errs}")
		c.Assert(w.outcome(w.replan()), Equals, "done")
		w.crash("a")
		w.staysUp("b")
		w.request(client.ServiceActionStart, "a")
		starts := w.inCore("b").starts
		w.pass(reconnectTime)
		c.Check(w.inCore("b").starts, Equals, starts)
		// The revision is rejected only when a process that has never been without its requirement fails too.
		w.pass(10 * time.Second)
		c.Check(w.inCore("b").starts, Equals, starts+2)
		c.Check(w.version("b"), Equals, "old")
	})
}

func (*trafficSuite) TestAFirstProcessThatIsExcusedForItsErrorsHasANote(c *C) {
	const app = "b: requires: [a], " + startsFirst
	play(c, "a: \n"+app+"environment: {V: old}", func(w scenario) {
		w.define(app + "environment: {V: new, DEFECT: errs, MANNER: stubborn}")
		w.restartDaemon()
		w.until("the new b is ready", w.inCore("b").isReady)
		w.crash("a")
		w.until("b is to be tried again", w.inCore("b").retry.pending)
		note, _ := w.inCore("b").processNote()
		c.Check(note, Equals, "too many errors")
	})
}

func (*trafficSuite) TestARequirementThatHasExitedCleanlyIsDownToo(c *C) {
	const app = "b: requires: [a], " + startsFirst
	for _, keys := range []string{"backoff-delay: 50s, backoff-limit: 50s", "on-success: ignore, " + notifies} {
		play(c, "a: "+keys+"\n"+app+"environment: {V: old}", func(w scenario) {
			w.define(app + "environment: {V: new, DEFECT: errs}")
			c.Assert(w.outcome(w.replan()), Equals, "done")
			w.exit(w.service("a").live(), process.Exit{})
			w.pass(20 * time.Second)
			c.Check(w.version("b"), Equals, "new", Commentf("%s", keys))
		})
	}
}

func (*trafficSuite) TestTheOldRevisionsErrorsSetTheStandardUnlessARequirementWasDown(c *C) {
	const app = "b: requires: [a], " + startsFirst
	for hadOutage, want := range map[bool]string{false: "new", true: "old"} {
		play(c, "a: "+notifies+"\n"+app+"environment: {V: old}", func(w scenario) {
			w.oldErrorShare = 0.7
			if hadOutage {
				w.crash("a")
				w.pass(5 * time.Second)
			}
			w.deploy(app + "environment: {V: new, DEFECT: errs}")
			c.Check(w.version("b"), Equals, want)
		})
	}
}

func (*trafficSuite) TestTheOldRevisionsErrorsOutlastAStopAndTheDaemon(c *C) {
	for _, isDaemonRestarted := range []bool{false, true} {
		play(c, "a: "+startsFirst+"environment: {V: old}", func(w scenario) {
			w.define("a: " + startsFirst + "environment: {V: new, DEFECT: errs}")
			w.step(ErrorsSettled{"a", w.inCore("a").lastGood.Hash, ErrorShare{Share: 1, Replies: 400}})
			if isDaemonRestarted {
				w.restartDaemon()
			} else {
				w.outcome(w.request(client.ServiceActionStop, "a"))
				w.replan()
			}
			w.pass(10 * time.Second)
			c.Check(w.version("a"), Equals, "new")
		})
	}
}

func (*trafficSuite) TestTheFilesOfTheOldProcessGoBackWithItsOwnPrivatePort(c *C) {
	const keys = "a: " + startsFirst + `files: {/etc/a: {content: "${ports.p}", expand: true}}, `
	play(c, keys+"environment: {V: old}", func(w scenario) {
		old := w.service("a").live()
		w.deploy(keys + "environment: {V: new, DEFECT: crashes}")
		c.Check(w.inCore("a").files.inPlace.PrivatePorts(), DeepEquals, privatePortsOf(old))
	})
}

func (*trafficSuite) TestASocketPassesBetweenAProcessAndTheProxyWithNoOverlap(c *C) {
	const listens = "a: ports: {p: 1}, listen: [p], " + overlaps
	play(c, listens, func(w scenario) {
		for _, next := range []string{"a: " + startsFirst, listens} {
			w.deploy(next)
			c.Check(w.reasons(), Equals, "")
		}
		c.Check(w.inCore("a").starts, Equals, uint64(3))
		c.Check(w.seen["two processes overlap"], Equals, false)
	})
}

func (*trafficSuite) TestTheHistorySaysWhatWasCut(c *C) {
	play(c, "a: "+isProxied, func(w scenario) {
		old := w.withEndlessWork("a")
		w.request(client.ServiceActionStop, "a")
		w.until("it is signalled", func() bool { return old.wasAskedToEnd })
		w.pass(time.Second)
		c.Check(strings.Join(w.trace, "\n"), testutil.Contains, "cut 1 request at drain-timeout (5s)")
	})
}

// failsTrial reports whether a trial with so many requests is failed, if each fails by the same chance. The old
// revision's share is drawn from oldReplies requests that fail by oldChance.
func failsTrial(random *rand.Rand, limit, chance float64, requests int, oldChance float64, oldReplies int) bool {
	seen := ErrorsSeen{OldReplies: float64(oldReplies)}
	for range oldReplies {
		if random.Float64() < oldChance {
			seen.OldShare += 1 / float64(oldReplies)
		}
	}
	for seen.Replies < requests {
		seen.Replies++
		if random.Float64() >= chance {
			continue
		}
		seen.Errors++
		if seen.exceed(limit) {
			return true
		}
	}
	return false
}

// The manual quotes the figures that this test logs.
func (*trafficSuite) TestAnUnchangedServiceIsSeldomRolledBackAndAWorseOneAlways(c *C) {
	const trials, requests = 4000, 2000
	random := rand.New(rand.NewPCG(1, 2))
	share := func(limit, chance float64, oldReplies int) float64 {
		failed := 0
		for range trials {
			if failsTrial(random, limit, chance, requests, 0.05, oldReplies) {
				failed++
			}
		}
		c.Logf("limit %g, errors %g, %d old replies: %d of %d rolled back", limit, chance, oldReplies, failed, trials)
		return float64(failed) / trials
	}
	for _, oldReplies := range []int{0, 20, 200, 2000} {
		c.Check(share(0.10, 0.05, oldReplies) < 0.01, Equals, true)
	}
	// With a limit that the service does not keep anyway, all depends on the old share.
	for _, oldReplies := range []int{200, 2000} {
		c.Check(share(0.01, 0.05, oldReplies) < 0.01, Equals, true)
	}
	c.Check(share(0.10, 0.25, 2000) > 0.99, Equals, true)
}

func (*trafficSuite) TestErrorsThatOutlastTheUndoingOfAReloadRestartTheProcess(c *C) {
	for _, errorsPersist := range []bool{false, true} {
		play(c, "a: reload-signal: SIGHUP, "+startsFirst+hasOwnFile, func(w scenario) {
			p := w.service("a").live()
			p.manner = "errs"
			w.write("a", "new")
			w.replan()
			w.until("the reload is undone", func() bool { return w.inCore("a").rejected != nil })
			if !errorsPersist {
				// The old workers go on answering for a moment.
				w.pass(2 * time.Second)
				p.manner = "plain"
			}
			w.pass(15 * time.Second)
			c.Check(w.service("a").live() != p, Equals, errorsPersist)
			c.Check(w.service("a").live().loaded, Equals, "")
			c.Check(w.service("a").routes[0].ErrorCount, Equals, uint64(0))
		})
	}
}
