package tests

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// updateSuite tests how a running service moves to a new config: the "listen" key, the orders of an
// update, rollback, reloads and revert.
type updateSuite struct{ fixture }

var _ = suite(&updateSuite{})

// site is a daemon whose service "web" is testdata/cooperative, on a port that the daemon holds open for it.
type site struct {
	*daemon
	port int
}

// runSite starts a site. The argument update holds the keys of web's "update" section, and more
// continues the layer.
func (f *fixture) runSite(c *C, update, more string) *site {
	port := freePort(c)
	return &site{f.run(c, fmt.Sprintf(`
		services:
		  web:
		    override: replace
		    startup: enabled
		    command: $COOPERATIVE ${ports.http}
		    ports: {http: "127.0.0.1:%d"}
		    listen: [http]
		    ready: {notify: true}
		    backoff-delay: 10ms
		    update: {%s}%s`, port, update, more)), port}
}

func (s *site) answers() bool {
	return fetchPage(fmt.Sprintf("http://127.0.0.1:%d/healthz", s.port)) == "ok\n"
}

// set merges more keys into "web", replans, and returns the replan's change, whether or not it succeeded.
func (s *site) set(keys string) client.Change {
	s.add("change", "services: {web: {override: merge, "+keys+"}}")
	return s.try(s.Replan(s.ctx))
}

// These are bad commands for "web".
const (
	crashes    = `command: "sh -c 'echo no such setting; exit 3'"`
	neverReady = `command: "sh -c 'echo $$ >hung; echo still warming up; exec sleep 600'"`
)

// keepAsking requests a page over and over, and fails the test for each answer that is not good. It
// returns a function that stops the requests, and returns their count.
func keepAsking(c *C, url string, good func(page string) bool) (stop func() int64) {
	var served atomic.Int64
	var over atomic.Bool
	var load sync.WaitGroup
	load.Go(func() {
		for ; !over.Load(); served.Add(1) {
			if page := fetchPage(url); !good(page) {
				c.Errorf("a request failed: %s", page)
			}
		}
	})
	return func() int64 {
		over.Store(true)
		load.Wait()
		return served.Load()
	}
}

func canConnect(port int) bool {
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func (s *updateSuite) TestAPortStaysOpenForAsLongAsItsServiceIsToRun(c *C) {
	w := s.runSite(c, "", "")
	w.add("slow", "services: {web: {override: merge, backoff-delay: 1h, backoff-limit: 1h}}")
	w.kill("web")
	w.untilService("web", client.ServiceBackoff)
	queued := make(chan bool)
	go func() { queued <- w.answers() }()
	c.Check(canConnect(w.port), Equals, true, Commentf("in backoff"))
	w.do(w.Start(w.ctx, "web"))
	c.Check(<-queued, Equals, true, Commentf("a client that came in the backoff"))

	w.do(w.Stop(w.ctx, "web"))
	w.until("a stop closes the port", func() bool { return !canConnect(w.port) })
	w.set("on-failure: ignore")
	w.kill("web")
	w.until("giving up closes the port", func() bool { return !canConnect(w.port) })
}

func (s *updateSuite) TestAProcessGetsItsSocketsAndNoOtherDescriptor(c *C) {
	d := s.run(c, "services:"+recorder("web", "$LISTEN_FDS $LISTEN_FDNAMES $((LISTEN_PID - $$))",
		fmt.Sprintf("ports: {dns: %d/udp}, listen: [dns, $WORK/web.sock]", freePort(c))))
	d.untilSeen("web", "2 dns:web.sock 0")
	d.until("it has become sleep", func() bool {
		return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.service("web").PID)))(c)) == 5
	})
	must(net.Dial("unix", d.path("web.sock")))(c).Close()
}

func (s *updateSuite) TestATakenPortFailsLikeAPreflight(c *C) {
	w := s.runSite(c, "", "")
	pid, next := w.service("web").PID, freePort(c)
	stranger := must(net.Listen("tcp", fmt.Sprint("127.0.0.1:", next)))(c)
	c.Check(w.set(fmt.Sprintf(`ports: {http: "127.0.0.1:%d"}`, next)).Err, Contains, "address already in use")
	c.Check(w.service("web").PID, Equals, pid)
	stranger.Close()
	w.replan()
	c.Check(canConnect(next), Equals, true, Commentf("the new port is open once it is free"))
	w.until("the old port closes", func() bool { return !canConnect(w.port) })
}

func (s *updateSuite) TestListenCanBeAddedToARunningService(c *C) {
	for _, order := range []string{"stop-first", "start-first"} {
		port := freePort(c)
		layer := fmt.Sprintf(`
			services:
			  web: {override: replace, startup: enabled, command: $COOPERATIVE %d, ready: {notify: true}}`, port)
		w := &site{s.run(c, layer), port}
		change := w.set(fmt.Sprintf(`ports: {http: "127.0.0.1:%d"}, listen: [http], update: {order: %s}`, port, order))
		c.Check(change.Err, Equals, "")
		c.Check(w.answers(), Equals, true, Commentf("%s", order))
	}
}

func (s *updateSuite) TestWhatCannotWorkIsRefusedWithTheLayer(c *C) {
	w := s.runSite(c, "order: start-first", "")
	const readyByCheck = `
		services: {web: {override: merge, ready: {check: up}}}
		checks: {up: {override: merge, exec: {command: x}}}`
	for _, t := range []struct{ layer, cause string }{
		{"services: {web: {override: merge, ready: {port: http}}}", `"listen"`},
		{"checks: {up: {override: replace, tcp: {port: '${ports.http}'}}}", `under "listen" of service "web"`},
		{"services: {web: {override: merge, ports: {admin: 9}}}", `must be under "listen"`},
		{"services: {web: {override: merge, listen: [htp]}}", `did you mean "http"`},
		{"services: {web: {override: merge, update: {order: first}}}", "stop-first, jobs-first or start-first"},
		{"services: {web: {override: merge, update: {monitor: -1s}}}", "negative"},
		{"services: {job: {override: merge, command: x, type: oneshot, listen: [/run/x]}}", "oneshot"},
		{"services: {other: {override: merge, command: x, ports: {r: 5-9}, listen: [r]}}", "range"},
		{readyByCheck, "the old process could answer"},
	} {
		c.Check(w.tryAdd("bad", t.layer), Contains, t.cause)
	}
}

func (s *updateSuite) TestStartFirstOverlapsAndLeavesDependantsAlone(c *C) {
	w := s.runSite(c, "order: start-first", idler("proxy", "requires: [web]"))
	w.add("change", "services: {web: {override: merge, environment: {V: 2}}}")
	c.Check(w.cli("replan", "--dry-run"), Matches, `(?s).*\nweb +restart .*; start-first\n`)
	w.replan()
	w.do(w.Restart(w.ctx, "web"))
	c.Check(w.events("web"), DeepEquals, []client.HistoryEvent{"start", "start", "stop", "start", "stop"})
	c.Check(w.restarts("proxy"), Equals, 0)
	c.Check(w.cli("status"), Equals, "ok\n")
}

func (s *updateSuite) TestAReplacementThatFailsTakesNoExitAction(c *C) {
	w := s.runSite(c, "order: start-first", "\n    on-failure: shutdown")
	pid := w.service("web").PID
	c.Check(w.set(crashes).Err, Matches, `(?s).*exited with code 3.*no such setting.*`)
	c.Check(w.try(w.Replan(w.ctx)).Status, Equals, client.ChangeError)
	c.Check(w.restarts("web"), Equals, 2, Commentf("each replan tries it once"))
	c.Check(w.set(neverReady+", ready: {timeout: 200ms}").Err, Contains, "was not ready in 200ms")
	web := w.service("web")
	c.Check([]any{web.PID, web.Stale, w.answers()}, DeepEquals, []any{pid, true, true})
	w.untilStatus(client.StateDegraded)
}

func (s *updateSuite) TestAStopOrAKilledDaemonCoversBothProcesses(c *C) {
	for _, end := range []func(*site){
		func(w *site) { w.do(w.Stop(w.ctx, "web")) },
		func(w *site) {
			// Once a notice is acknowledged, all earlier state is on disk too.
			must(w.Notify(w.ctx, "example.com/fence", nil, 0))(c)
			w.stopWith(syscall.SIGKILL)
			w.start("--hold")
		},
	} {
		w := s.runSite(c, "order: start-first", "")
		old := w.service("web").PID
		w.add("change", `
			services:
			  web:
			    override: merge
			    kill-delay: 100ms
			    command: "sh -c 'trap \"\" TERM; echo $$ >hung; exec sleep 600'"`)
		must(w.Replan(w.ctx))(c)
		second := w.pidIn("hung")
		w.untilNoted("web", "being replaced")
		end(w)
		w.until("both are gone", func() bool { return !isRunning(old) && !isRunning(second) })
	}
}

func (s *updateSuite) TestJobsFirstServesOnThroughAFailedMigration(c *C) {
	w := s.runSite(c, "order: jobs-first", `
		    requires: [migrate]
		  migrate: {override: replace, type: oneshot, command: "true"}`+idler("proxy", "requires: [web]"))
	pid := w.service("web").PID
	w.add("migration", `services: {migrate: {override: merge, command: test -e fixed}}`)
	c.Check(w.set("environment: {V: 2}").Err, Contains, "job exited with code 1")
	c.Check([]int{w.service("web").PID, w.restarts("proxy")}, DeepEquals, []int{pid, 0})
	c.Check(w.statusText(), Contains, `it will be replaced once "migrate" is done`)

	w.kill("web")
	w.until("the old config is back", func() bool { return w.restarts("web") == 1 && w.answers() })
	c.Check(w.service("web").Stale, Equals, true, Commentf("the old config is not the plan's"))
	w.write("fixed", "")
	w.do(w.Start(w.ctx, "migrate"))
	w.untilStatus(client.StateOK)
	c.Check([]int{w.restarts("web"), w.restarts("proxy")}, DeepEquals, []int{2, 1})
}

func (s *updateSuite) TestEachKindOfFailureIsRolledBack(c *C) {
	const checks = `
		checks:
		  up: {override: replace, period: 1h, timeout: 1m, threshold: 1, exec: {command: test ! -e $WORK/sick}}`
	const timesOut = `command: "sh -c 'echo no such setting; exec sleep 600'", ready: {timeout: 1s}`
	const failsItsCheck = `ready: {delay: 0s}, ` +
		`command: "sh -c 'echo no such setting; trap \"rm sick; exit\" TERM; sleep 600 & touch sick; wait'"`
	for keys, why := range map[string]string{
		crashes:       "exited with code 3",
		timesOut:      "was not ready in 1s",
		failsItsCheck: `check "up" failed`,
	} {
		w := s.runSite(c, "on-failure: rollback", "\n    on-check-failure: {up: restart-once}"+checks)
		good := w.service("web").ConfigHash
		w.add("slow", "services: {web: {override: merge, backoff-delay: 1h, backoff-limit: 1h}}")
		w.set(keys)
		untilBack := func(restarts int) {
			w.until("the last good config serves", func() bool {
				return w.refresh("up").Error == "" && w.restarts("web") == restarts &&
					w.service("web").ConfigHash == good && w.answers()
			})
		}
		untilBack(2)
		w.untilWarned("rolled back")
		byCheck := strings.Count(why, `check "up"`)
		w.until("the check has counted its own rollback, and no other", func() bool {
			return *w.check("up").Restarts == byCheck
		})
		c.Check(w.statusText(), Matches, `(?s)degraded\n.*rolled back: [^\n]*`+why+`.*no such setting.*pebble revert.*`)
		c.Check(w.cli("history"), Matches, `(?s).*no such setting.*rolled back: .*`)

		c.Check(w.try(w.Replan(w.ctx)).Err, Contains, why)
		c.Check(w.restarts("web"), Equals, 2, Commentf("a replan does not try it again"))
		w.try(w.Restart(w.ctx, "web"))
		untilBack(4)
		w.cli("revert", "--replan")
		w.untilStatus(client.StateOK)
	}
}

func (s *updateSuite) TestAConfigThatHasFinishedItsTrialIsNotRolledBack(c *C) {
	w := s.runSite(c, "on-failure: rollback, monitor: 0s", "")
	w.set("environment: {V: 2}")
	second := w.service("web").ConfigHash
	w.kill("web")
	w.until("it restarts", func() bool { return w.restarts("web") == 2 })
	w.untilStatus(client.StateOK)
	w.set(crashes)
	w.until("the newest good config is back", func() bool { return w.service("web").ConfigHash == second })
}

func (s *updateSuite) TestWatchedFilesAreNotRolledBack(c *C) {
	d := s.run(c, `
		services:
		  web:
		    override: replace
		    startup: enabled
		    command: sh -c '! grep -s bad conf && exec sleep 600'
		    watch: [$WORK/conf]
		    backoff-delay: 1h
		    backoff-limit: 1h
		    update: {on-failure: rollback}`)
	d.write("conf", "bad")
	d.try(d.Replan(d.ctx))
	c.Check(d.statusText(), Contains,
		"this follows a change to "+d.path("conf")+`, which is only watched; "files" would restore it`)
}

func (s *updateSuite) TestACheckProbesThePortThatRuns(c *C) {
	w := s.runSite(c, "on-failure: rollback", `
		checks:
		  up: {override: replace, http: {url: 'http://127.0.0.1:${ports.http}/healthz'}}`)
	next := freePort(c)
	w.set(fmt.Sprintf(`%s, ports: {http: "127.0.0.1:%d"}`, crashes, next))
	w.until("the check passes on the old port", func() bool {
		return w.restarts("web") == 2 && w.refresh("up").Error == ""
	})
	w.set("command: '$COOPERATIVE ${ports.http}'")
	w.until("the old port closes", func() bool { return !canConnect(w.port) })
	c.Check(w.refresh("up").Error, Equals, "")
}

func (s *updateSuite) TestReloadCommand(c *C) {
	const keys = `watch: [$WORK/conf], watch-restart: [$WORK/deep], reload-signal: SIGTERM, ` +
		`reload-command: "sh $WORK/reload.sh $MAINPID x$MAINPID"`
	d := s.newDaemon(c, "services:"+idler("web", keys))
	d.write("reload.sh", `echo $MAINPID $1 $2 >>reloads; ! grep bad conf || exit; ! grep -q slow conf || sleep 600`)
	d.write("conf", "")
	pid := d.start().settle().service("web").PID

	d.write("conf", "bad")
	for range 2 {
		c.Check(d.try(d.Replan(d.ctx)).Err, Contains, "reload-command fails (exited with code 1): bad")
	}
	c.Check(d.service("web").Notes, DeepEquals, []string{"stale: watch." + d.path("conf"), "reload fails"})
	d.write("conf", "good")
	d.replan()
	d.cli("reload", "web")
	c.Check(d.lines("reloads"), DeepEquals, slices.Repeat([]string{fmt.Sprint(pid, " ", pid, " x$MAINPID")}, 4))
	c.Check(d.cli("status"), Equals, "ok\n")

	d.write("conf", "slow")
	d.add("hasty", "services: {web: {override: merge, preflight-timeout: 100ms}}")
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, "timed out after 100ms")
	d.write("deep/file", "")
	c.Check(d.try(d.Reload(d.ctx, "web")).Err, Contains, "need a restart")
	d.replan()
	c.Check(d.restarts("web"), Equals, 1)
}

func (s *updateSuite) TestOnlyARunningServiceWithAWayToReloadIsReloaded(c *C) {
	d := s.run(c, "services:"+idler("plain", "")+`
		  idle: {override: replace, command: sleep 600, reload-signal: SIGHUP}`)
	causes := map[string]string{"plain": `no "reload-signal"`, "idle": "is not running", "ghost": "does not exist"}
	for name, cause := range causes {
		_, err := d.Reload(d.ctx, name)
		c.Check(err, Contains, cause)
	}
}

func (s *updateSuite) TestRevertGoesBackTenChangesToThePlan(c *C) {
	d := s.run(c, "services:"+idler("web", ""), "--persist-layers")
	var plans []string
	for i := range 12 {
		plans = append(plans, d.cli("plan"))
		// The second add changes nothing, so it must not count as a step to revert.
		for range 2 {
			d.add("charm", fmt.Sprintf("services: {web: {override: merge, environment: {V%d: x}}}", i))
		}
	}
	d.replan()
	c.Check(d.cli("revert", "--dry-run"), Matches, `(?s).*\nweb +restart +environment.V11 .*`)
	for i, want := range slices.Backward(plans[2:]) {
		if i == 5 {
			d.stopWith(syscall.SIGKILL)
			d.start("--persist-layers")
		}
		d.cli("revert")
		c.Assert(d.cli("plan"), Equals, want)
	}
	c.Check(d.RevertLayers(d.ctx), ErrorMatches, "cannot revert: .*")
	d.stop()
	c.Check(d.start("--persist-layers").cli("plan"), Equals, plans[2])
}

// A handover from an old process to a new one takes a second. To get through a thousand of them, the
// test restarts many services at once.
func (s *updateSuite) TestHandoversLeaveNothingBehind(c *C) {
	const services, rounds = 100, 10
	var layer strings.Builder
	var names []string
	for i := range services {
		names = append(names, serviceName(i))
		layer.WriteString(idler(names[i], fmt.Sprintf("listen: [$WORK/%d.sock], update: {order: start-first}", i)))
	}
	d := s.run(c, "services:"+layer.String())
	descriptors := func() int { return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.cmd.Process.Pid)))(c)) }
	d.do(d.Restart(d.ctx, names...))
	before := descriptors()
	for range rounds {
		d.do(d.Restart(d.ctx, names...))
	}
	d.until("no descriptor is left", func() bool { return descriptors() <= before })
	c.Check(childrenOf(c, d.cmd.Process.Pid), HasLen, services)
	c.Check(strings.Count(d.cli("history", "s0"), "beside its old process"), Equals, rounds+1)
}

func (s *updateSuite) TestAnotherConfigsReadyLetsNoProcessPassItsTrial(c *C) {
	d := s.run(c, "services:"+idler("web", "update: {order: start-first}"))
	pid := d.service("web").PID
	d.add("hangs", "services: {web: {override: merge, command: sleep 601, ready: {notify: true, timeout: 1500ms}}}")
	replan := must(d.Replan(d.ctx))(c)
	d.untilNoted("web", "being replaced")
	d.cli("revert")
	c.Check(d.try(replan, nil).Err, Contains, "was not ready")
	c.Check(d.service("web").PID, Equals, pid)
}

func (s *updateSuite) TestAUnixSocketPassesFromOneServiceToAnother(c *C) {
	d := s.run(c, "services:\n  old:"+slowToStop+"\n    listen: [$WORK/web.sock]")
	d.pidIn("pid")
	d.add("rename", "services:\n  old: {override: remove}"+idler("new", "listen: [$WORK/web.sock]"))
	replan := must(d.Replan(d.ctx))(c)
	d.untilNoted("new", `waits for "old" to stop`)
	d.write("go", "")
	d.do(replan, nil)
}

func (s *updateSuite) TestARollbackNeedsNothingThatTheBadLayerTookAway(c *C) {
	port := freePort(c)
	const layer = `
		services:
		  web: {override: replace, startup: enabled, %s,
		    ports: {http: "%s"}, listen: [http], environment: {PORT: "${ports.http}"},
		    ready: {check: %s}, on-failure: exit, update: {on-failure: rollback}}
		checks:
		  %[3]s: {override: replace, exec: {command: test -e $WORK/%[3]s}}
		  context: {override: replace, exec: {command: "sh -c 'test -z $V'", service-context: web}}`
	d := s.run(c, "")
	d.write("first", "")
	d.add("good", fmt.Sprintf(layer, "command: sleep 600", fmt.Sprint(port), "first"))
	d.replan()
	d.add("bad", fmt.Sprintf(layer, crashes, fmt.Sprint("127.0.0.1:", port), "second")+"\n  first: {override: remove}")
	d.add("bad", "services: {web: {override: merge, environment: {V: new}}}")
	d.try(d.Replan(d.ctx))
	d.until("the old config is ready", func() bool {
		return d.restarts("web") == 2 && !strings.Contains(d.statusText(), "started")
	})
	c.Check(canConnect(port), Equals, true, Commentf("the old config's socket is open again"))
	c.Check(d.refresh("context").Error, Equals, "")
}

func (s *updateSuite) TestAConfigThatWasRolledBackStaysBarredUntilItChanges(c *C) {
	w := s.runSite(c, "on-failure: rollback", "\n    requires: [db]"+idler("db", ""))
	good := w.service("web").ConfigHash
	w.set(`command: "sh -c 'until [ -e go ]; do sleep 0.02; done; exec $COOPERATIVE 0'", ready: {timeout: 300ms}`)
	w.until("it is back", w.answers)
	w.do(w.Stop(w.ctx, "web"))
	c.Check(w.try(w.Replan(w.ctx)).Err, Contains, "rolled back")
	restarts := w.restarts("web")
	w.add("db", "services: {db: {override: merge, environment: {V: 2}}}")
	w.try(w.Replan(w.ctx))
	c.Check([]any{w.restarts("web"), w.service("web").ConfigHash}, DeepEquals, []any{restarts + 1, good})
	w.write("go", "")
	c.Check(w.set("ready: {timeout: 1m}").Err, Equals, "")
}

func (s *updateSuite) TestAnAbortedTrialIsRolledBack(c *C) {
	w := s.runSite(c, "on-failure: rollback", "")
	w.add("change", "services: {web: {override: merge, "+neverReady+"}}")
	replan := must(w.Replan(w.ctx))(c)
	w.pidIn("hung")
	w.untilNoted("web", "not ready")
	must(w.AbortChange(w.ctx, replan))(c)
	w.until("the old config serves", w.answers)
}

func (s *updateSuite) TestUndoingAHeldUpdateRestartsNothing(c *C) {
	w := s.runSite(c, "order: jobs-first", `
		    requires: [migrate]
		  migrate: {override: replace, type: oneshot, command: "true"}`+idler("proxy", "requires: [web]"))
	w.add("bad", `
		services:
		  migrate: {override: merge, command: "false"}
		  web: {override: merge, environment: {V: 2}}`)
	w.try(w.Replan(w.ctx))
	w.cli("revert", "--replan")
	w.untilStatus(client.StateOK)
	c.Check([]int{w.restarts("web"), w.restarts("proxy")}, DeepEquals, []int{0, 0})
}

func (s *updateSuite) TestAReloadThatComesDuringAnotherRunsToo(c *C) {
	const keys = `reload-command: "sh -c 'echo x >>reloads; until [ -e go ]; do sleep 0.02; done'"`
	d := s.run(c, "services:"+idler("web", keys))
	first := must(d.Reload(d.ctx, "web"))(c)
	d.until("the first has begun", func() bool { return len(d.lines("reloads")) == 1 })
	second := must(d.Reload(d.ctx, "web"))(c)
	d.write("go", "")
	d.do(first, nil)
	d.do(second, nil)
	c.Check(d.lines("reloads"), HasLen, 2)
}
