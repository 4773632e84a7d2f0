package tests

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// healingSuite tests that services recover to what the plan says without any request, and that the
// status is ok only once they have.
type healingSuite struct{ fixture }

var _ = suite(&healingSuite{})

// flakyDB is a layer whose service "db" exits at once until $WORK/well exists. It needs wellCheck at its
// end.
const flakyDB = `
services:
  db:
    override: replace
    command: "sh -c 'test -e $WORK/well && exec sleep 600'"
    backoff-delay: 10ms
    backoff-limit: 50ms
    ready: {check: well}`

// wellCheck defines the check by which flakyDB's service becomes ready.
const wellCheck = "\nchecks: {well: {override: replace, startup: disabled, exec: {command: test -e $WORK/well}}}"

func (s *healingSuite) TestWhatIsHeldStartsOnceItsPredecessorRecovers(c *C) {
	for _, order := range []string{"requires: [db]", "after: [db]"} {
		d := s.run(c, flakyDB+idler("app", order)+idler("web", "requires: [app, db]")+wellCheck, "--hold")
		c.Check(d.try(d.Replan(d.ctx)).Status, Equals, client.ChangeError)
		d.until("the status promises the start", func() bool {
			const promise = `was not started, as "db" did not start; it will start once that is ready`
			return strings.Contains(d.statusText(), promise)
		})
		c.Check(d.events("app"), HasLen, 0)
		d.write("well", "")
		d.untilStatus(client.StateOK)
		c.Check(d.service("web").Current, Equals, client.ServiceActive)
	}
}

func (s *healingSuite) TestAHeldStartCanBeCalledOff(c *C) {
	d := s.run(c, flakyDB+idler("stopped", "requires: [db]")+idler("disabled", "requires: [db]")+
		idler("removed", "requires: [db]")+idler("kept", "requires: [db]")+wellCheck)
	d.do(d.Stop(d.ctx, "stopped"))
	d.add("less", `
		services:
		  stopped: {override: merge, startup: disabled}
		  disabled: {override: merge, startup: disabled}
		  removed: {override: remove}`)
	d.try(d.Replan(d.ctx))
	d.add("more", "services: {removed: {override: replace, command: sleep 600}}")
	d.write("well", "")
	d.untilService("kept", client.ServiceActive)
	d.untilStatus(client.StateOK)
	for _, name := range []string{"stopped", "disabled", "removed"} {
		c.Check(d.events(name), HasLen, 0, Commentf("%s", name))
	}
}

func (s *healingSuite) TestAReplanStartsWhatARunningServiceRequires(c *C) {
	d := s.run(c, "services:"+idler("app", ""))
	d.add("more", `
		services:
		  db: {override: replace, command: sleep 600, on-failure: ignore, ready: {delay: 1ms}}
		  app: {override: merge, requires: [db]}`)
	c.Check(d.statusText(), Contains, `db  is not running, and "app" requires it`)
	d.replan()
	d.kill("db")
	d.untilStatus(client.StateFailed)
	d.replan()
	c.Check(d.cli("status"), Equals, "ok\n")
	c.Check([]int{d.restarts("app"), d.restarts("db")}, DeepEquals, []int{0, 1})
}

func (s *healingSuite) TestUpstreamsWayToWriteAJobIsNotDown(c *C) {
	d := s.run(c, "services:"+idler("app", "requires: [setup]")+`
	  setup: {override: replace, command: "true", on-success: ignore}`)
	d.untilStatus(client.StateOK)
	c.Check(d.replan().Tasks, HasLen, 0)
}

func (s *healingSuite) TestARequirementIsJudgedAtTheSpawn(c *C) {
	d := s.newDaemon(c, "services:"+idler("db", "on-failure: ignore")+idler("app", "requires: [db, job]")+`
	  job: {override: replace, type: oneshot, command: "sh -c 'until [ -e go ]; do sleep 0.02; done'"}`).start("--hold")
	replan := must(d.Replan(d.ctx))(c)
	d.untilNoted("app", `waits for "job"`)
	d.kill("db")
	d.untilService("db", client.ServiceError)
	d.write("go", "")
	c.Check(d.try(replan, nil).Err, Contains, `"db" is down`)
	c.Check(d.events("app"), HasLen, 0)
}

// slowPreflight holds the keys for a preflight that reads $WORK/conf at once, and fails if the file says
// "bad". Otherwise the preflight writes to $WORK/vetted, and does not finish until $WORK/go exists.
const slowPreflight = `watch: [$WORK/conf], ` +
	`preflight: "sh -c '! grep -q bad conf && echo >>vetted && until [ -e go ]; do sleep 0.02; done'"`

func (s *healingSuite) TestFilesThatChangeUnderAPreflightAreVettedAgain(c *C) {
	for _, reload := range []string{"", ", reload-signal: SIGUSR1"} {
		d := s.run(c, "services:"+idler("web", slowPreflight+reload))
		pid := d.service("web").PID
		d.write("conf", "good")
		replan := must(d.Replan(d.ctx))(c)
		d.until("the preflight has read the file", func() bool { return d.read("vetted") != "" })
		d.write("conf", "bad")
		d.write("go", "")
		c.Check(d.try(replan, nil).Err, Contains, "preflight fails")
		c.Check(d.service("web").PID, Equals, pid)
	}
}

func (s *healingSuite) TestOnlyDependantsWaitForAPreflight(c *C) {
	d := s.run(c, "services:"+idler("web", slowPreflight)+idler("other", "")+idler("needy", "requires: [web]"))
	d.write("conf", "good")
	d.add("more", "services:\n  other: {override: merge, command: sleep 601}"+idler("new", ""))
	replan := must(d.Replan(d.ctx))(c)
	d.until("the others have gone ahead", func() bool { return d.restarts("other") == 1 && d.service("new").PID != 0 })
	c.Check(d.events("needy"), HasLen, 1)
	d.write("go", "")
	d.do(replan, nil)
	c.Check(d.restarts("needy"), Equals, 1)
}

func (s *healingSuite) TestAProcessThatCameBackOnRejectedFilesIsNeverOK(c *C) {
	const keys = `watch: [$WORK/conf], preflight: "sh -c '! grep bad conf'", backoff-delay: 1ms`
	d := s.run(c, "services:"+recorder("web", "x$(cat $WORK/conf)", keys))
	d.untilSeen("web", "x")
	d.write("conf", "bad")
	d.try(d.Replan(d.ctx))
	d.kill("web")
	d.untilSeen("web", "x", "xbad")
	c.Check(d.statusText(), Contains, "was restarted with files on which its preflight fails")
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, "preflight fails")
	c.Assert(os.Remove(d.path("conf")), IsNil)
	d.untilStatus(client.StateStale)
	d.replan()
	d.untilSeen("web", "x", "xbad", "x")
}

func (s *healingSuite) TestWhatCannotStartIsRefusedBeforeTheStop(c *C) {
	d := s.run(c, "services:"+idler("web", "env-files: [-$WORK/env]"))
	pid := d.service("web").PID
	c.Assert(os.Chmod(d.write("crlf", "#!/bin/sh\r\n"), 0o755), IsNil)
	for keys, cause := range map[string]string{
		"command: $WORK/missing":     "no such file",
		"command: $WORK/crlf":        "CRLF",
		"working-dir: $WORK/nowhere": "does not exist",
		"user: nobody-at-all":        "nobody-at-all",
	} {
		d.add("bad", "services: {web: {override: merge, "+keys+"}}")
		c.Check(d.try(d.Replan(d.ctx)).Err, Contains, cause)
		c.Assert(d.RemoveLayer(d.ctx, "bad"), IsNil)
	}
	d.write("env", "HUGE="+strings.Repeat("x", 200_000))
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, "HUGE")
	c.Check(d.service("web").PID, Equals, pid)
}

func (s *healingSuite) TestAJobOfTheSameRequestMaySupplyTheProgram(c *C) {
	d := s.run(c, "services:"+idler("web", ""))
	d.add("new", `
		services:
		  build: {override: replace, type: oneshot, command: ln -s /bin/sleep $WORK/sleep}
		  web: {override: merge, command: $WORK/sleep 600, requires: [build]}`)
	d.replan()
	c.Check(d.cli("status"), Equals, "ok\n")
}

func (s *healingSuite) TestAutoReplanNeverOverrulesAStop(c *C) {
	// The restart of "fence" shows that auto-replan has acted on the new layer, while the stop of "db" still
	// waits.
	d := s.run(c, "services:"+idler("db", "auto-replan: true")+recorder("fence", "x$V", "auto-replan: true")+
		"\n  app:"+slowToStop+"\n    requires: [db]")
	d.pidIn("pid")
	d.untilSeen("fence", "x")
	stop := must(d.Stop(d.ctx, "db"))(c)
	d.add("new", `
		services:
		  db: {override: merge, environment: {V: 2}}
		  fence: {override: merge, environment: {V: 2}}`)
	d.untilSeen("fence", "x", "x2")
	d.write("go", "")
	d.do(stop, nil)
	c.Check(d.settle().events("db"), DeepEquals, []client.HistoryEvent{client.EventStart, client.EventStop})
}

func (s *healingSuite) TestAutoReplanLooksAgain(c *C) {
	d := s.run(c, `
		services:
		  web:
		    override: replace
		    startup: enabled
		    command: /no/such
		    auto-replan: true
		    ready: {delay: 1ms}`)
	d.untilStatus(client.StateFailed)
	d.add("fix", "services: {web: {override: merge, command: sleep 600, reload-signal: SIGCONT, "+slowPreflight+"}}")
	d.untilStatus(client.StateOK)

	d.write("conf", "edited")
	d.until("the preflight has read the file", func() bool { return d.read("vetted") != "" })
	c.Assert(os.Remove(d.path("conf")), IsNil)
	d.write("go", "")
	d.settle().untilStatus(client.StateOK)
}

func (s *healingSuite) TestAutoReplanBacksOffFromAFileThatTheServiceWrites(c *C) {
	d := s.run(c, "services:"+recorder("web", "$$", "auto-replan: true, watch: [$WORK/web.seen]"))
	message := d.untilStatus(client.StateDegraded).Reasons[0].Message
	c.Check(message, Matches, `.*\(watch\..*/web.seen\), so auto-replan backs off.*`)
	d.add("fix", "services: {web: {override: merge, command: sleep 600}}")
	d.untilStatus(client.StateOK)
}

func (s *healingSuite) TestALoopIsDegradedBetweenDeathsToo(c *C) {
	for _, keys := range []string{
		// This command daemonises, so the service never counts as started.
		`command: "sh -c 'sleep 600 & exit 0'"`,
		`command: sleep 0.2, ready: {delay: 0s}`,
	} {
		const usual = "override: replace, startup: enabled, backoff-delay: 10ms, backoff-factor: 1"
		d := s.run(c, "services: {web: {"+usual+", "+keys+"}}")
		d.until("it has been round three times", func() bool { return d.restarts("web") >= 3 })
		d.until("it has been round twice more", func() bool {
			c.Assert(must(d.Status(d.ctx))(c).Status, Equals, client.StateDegraded, Commentf("%s", keys))
			return d.restarts("web") >= 5
		})
		d.add("fix", "services: {web: {override: merge, command: sleep 600}}")
		d.untilStatus(client.StateOK)
	}
}

func (s *healingSuite) TestUpstreamsWayToWriteATimerIsOK(c *C) {
	d := s.run(c, `
		services:
		  tick:
		    override: replace
		    startup: enabled
		    command: "true"
		    backoff-delay: 1m
		    backoff-limit: 1m`)
	d.untilService("tick", client.ServiceBackoff)
	c.Check(d.cli("status"), Equals, "ok\n")
}

func (s *healingSuite) TestASkippedJobIsJudgedAgain(c *C) {
	for _, request := range []string{"start", "replan"} {
		d := s.newDaemon(c, migration("creates: $WORK/made"))
		made := d.write("made", "")
		d.start().untilStatus(client.StateOK)
		d.do(d.Stop(d.ctx, "app"))
		c.Assert(os.Remove(made), IsNil)
		d.cli(request, "app")
		c.Check(d.lines("job.seen"), HasLen, 1, Commentf("%s", request))
	}
}

func (s *healingSuite) TestEachTaskHasItsOwnDeadline(c *C) {
	d := s.run(c, `
		services:
		  db:
		    override: replace
		    startup: enabled
		    command: sleep 600
		    ready: {notify: true, timeout: 300ms}`)
	first := must(d.Replan(d.ctx))(c)
	d.until("the first replan ends while others keep coming", func() bool {
		must(d.Replan(d.ctx))(c)
		return must(d.Change(d.ctx, first))(c).Ready
	})
}

func (s *healingSuite) TestASecondReplanWaitsForAPortToo(c *C) {
	quick := strings.Replace(idler("quick", "ports: {p: %d}"), "sleep 600", `"$WEBHOOK ${ports.p}"`, 1)
	layer := "services:" + quick + "\n  slow:" + slowToStop + "\n    ports: {p: %d}"
	one, other := freePort(c), freePort(c)
	d := s.run(c, fmt.Sprintf(layer, one, other))
	d.pidIn("pid")
	d.add("swap", fmt.Sprintf(layer, other, one))
	first := must(d.Replan(d.ctx))(c)
	d.untilNoted("quick", `waits for "slow" to stop`)
	second := must(d.Replan(d.ctx))(c)
	c.Check(d.service("quick").Notes, DeepEquals, []string{`waits for "slow" to stop`})
	d.write("go", "")
	d.do(first, nil)
	d.do(second, nil)
}

func (s *healingSuite) TestAShutdownIsAliveButNotReady(c *C) {
	d := s.run(c, "services:\n  web:"+slowToStop)
	d.pidIn("pid")
	c.Assert(d.cmd.Process.Signal(syscall.SIGTERM), IsNil)
	d.untilLogged(`Service "web" stopping`)
	for level, want := range map[string]int{"ready": http.StatusBadGateway, "alive": http.StatusOK} {
		response, _ := s.onSocket(d, os.Getuid()).request(c, http.MethodGet, "/v1/health?level="+level, "")
		c.Check(response.StatusCode, Equals, want, Commentf("%s", level))
	}
	c.Check(d.statusText(), Matches, `(?s)stopped\n.*daemon +is stopping\n.*`)
	d.write("go", "")
	c.Check(d.exitCode(), Equals, 0)
}

// The job "clock" makes the 2 s timeout pass. It starts after "db" has asked for more time, and runs for
// 2.5 s.
func (s *healingSuite) TestAServiceMayExtendItsReadyTimeout(c *C) {
	db := strings.Replace(recorder("db", "$NOTIFY_SOCKET", ""), "delay: 1ms", "notify: true, timeout: 1h", 1)
	d := s.run(c, "services:"+db+`
	  clock: {override: replace, type: oneshot, command: sleep 2.5}`, "--hold")
	start := must(d.Start(d.ctx, "db"))(c)
	d.until("the socket is named", func() bool { return len(d.lines("db.seen")) > 0 })
	conn := must(net.Dial("unixgram", d.lines("db.seen")[0]))(c)
	defer conn.Close()
	must(fmt.Fprint(conn, "EXTEND_TIMEOUT_USEC=3600000000\x00"))(c)
	d.add("hasty", "services: {db: {override: merge, ready: {timeout: 2s}}}")
	d.do(d.Start(d.ctx, "clock"))
	must(fmt.Fprint(conn, "READY=1\x00"))(c)
	d.do(start, nil)
}

func (s *healingSuite) TestACleanExitBeforeADeclaredReadyIsNotOK(c *C) {
	d := s.run(c, `
		services:
		  web:
		    override: replace
		    startup: enabled
		    command: "true"
		    on-success: ignore
		    ready: {notify: true}`)
	c.Check(d.statusText(), Matches, `(?s)degraded\n.*exited with code 0 before it was ready.*`)
}
