package tests

import (
	"fmt"
	"os"
	"slices"
	"strings"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// rollbackSuite tests that a bad change is undone whole. The core's simulator has the rules. These tests
// cover what connects the core to real checks, ports, files and saved state.
type rollbackSuite struct{ fixture }

var _ = suite(&rollbackSuite{})

// untilStatusSays waits until a reason in the daemon's status holds text.
func (d *daemon) untilStatusSays(text string) {
	d.until(fmt.Sprintf("the status says %q", text), func() bool { return d.statusSays(text) })
}

func (d *daemon) statusSays(text string) bool {
	return slices.ContainsFunc(must(d.Status(d.ctx))(d.c).Reasons, func(reason client.StatusReason) bool {
		return strings.Contains(reason.Message, text)
	})
}

// probeUntilStatusSays probes a check on request, until a reason in the daemon's status holds text.
func (d *daemon) probeUntilStatusSays(check, text string) {
	d.until(fmt.Sprintf("the status says %q", text), func() bool {
		d.refresh(check)
		return d.statusSays(text)
	})
}

// nginxTemplate is a config for nginx, with a verb for the directive that answers each request.
const nginxTemplate = `
user daemon;
pid nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path body.tmp;
    proxy_temp_path proxy.tmp;
    fastcgi_temp_path fastcgi.tmp;
    scgi_temp_path scgi.tmp;
    uwsgi_temp_path uwsgi.tmp;
    server {
        listen 127.0.0.1:${ports.http};
        location / { %s; }
    }
}`

func (s *rollbackSuite) TestNginxStaysOnItsGoodFileThoughTheSourceIsBad(c *C) {
	needPrograms(c, "nginx")
	port := freePort(c)
	d := s.newDaemon(c, fmt.Sprintf(`
		services:
		  nginx:
		    override: replace
		    startup: enabled
		    working-dir: $WORK
		    command: nginx -p ./ -e stderr -c etc/nginx.conf -g 'daemon off;'
		    files:
		      etc/nginx.conf: {source: volume/conf, expand: true}
		    preflight: nginx -p ./ -e stderr -c etc/nginx.conf -t -q
		    reload-signal: SIGHUP
		    auto-replan: true
		    ports: {http: "127.0.0.1:%d"}
		    ready: {port: http}
		    backoff-delay: 10ms
		    on-check-failure: {up: restart}
		    update: {on-failure: rollback}
		checks:
		  up: {override: replace, period: 1s, threshold: 2, http: {url: "http://127.0.0.1:${ports.http}/"}}`, port))
	// Only root can mount the volume read-only. The test still writes to it, from outside the namespace.
	if os.Getuid() == 0 {
		d.inNamespaces("--mount", "mount --bind $WORK/volume $WORK/volume; mount -o remount,bind,ro $WORK/volume")
	}
	page := func() string { return fetchPage(fmt.Sprintf("http://127.0.0.1:%d/", port)) }
	untilServed := func(text string) {
		d.until("nginx serves "+text, func() bool { return strings.Contains(page(), text) })
	}
	d.projectVolume("good", fmt.Sprintf(nginxTemplate, "return 200 welcome"))
	d.start("--persist-layers").settle()
	untilServed("welcome")
	goodFile := d.read("etc/nginx.conf")

	badSource := fmt.Sprintf(nginxTemplate, "proxy_pass http://unix:missing.sock")
	d.projectVolume("bad", badSource)
	untilServed("502 Bad Gateway")
	d.untilStatusSays("rolled back")
	untilServed("welcome")
	c.Check(d.read("etc/nginx.conf"), Equals, goodFile)
	c.Check(d.restarts("nginx"), Equals, 0, Commentf("a reload is undone by a reload"))

	d.checkSupervises("nginx")
	c.Check(d.read("etc/nginx.conf"), Equals, goodFile, Commentf("after a crash"))
	untilServed("welcome")

	// A new container has the daemon's state, but none of the files that the last daemon wrote.
	c.Assert(d.stop(), Equals, 0)
	c.Assert(os.RemoveAll(d.path("etc")), IsNil)
	d.start("--persist-layers").settle()
	c.Check(d.read("etc/nginx.conf"), Equals, goodFile, Commentf("after a restart of the daemon"))
	c.Check(page(), Equals, "welcome")
	c.Check(d.restarts("nginx"), Equals, 0)
	d.untilStatusSays("rolled back")
	c.Check(d.read("volume/conf"), Equals, badSource)

	d.projectVolume("fixed", fmt.Sprintf(nginxTemplate, "return 200 fixed"))
	untilServed("fixed")
	d.untilStatus(client.StateOK)
}

// guardedWeb is a layer in which "web" asks for rollback, and records $V in $WORK/web.seen. Its check,
// "up", passes. Tests probe the check on request, and one failure trips it.
var guardedWeb = "services:" + recorder("web", "$V",
	"environment: {V: good}, backoff-delay: 10ms, on-check-failure: {up: restart}, update: {on-failure: rollback}") + `
	checks:
	  up: {override: replace, period: 1h, timeout: 1m, threshold: 1, exec: {command: "true"}}`

// badWebAndCheck is a layer that changes both the service and the check of guardedWeb. The new check
// fails. Its period is short, because no probe counts against a process that is less than a period old.
const badWebAndCheck = `
	services: {web: {override: merge, environment: {V: bad}}}
	checks: {up: {override: merge, period: 1s, timeout: 1s, exec: {command: "false"}}}`

func (s *rollbackSuite) TestARolledBackLayerAndItsCheckStayUndoneAcrossARestart(c *C) {
	d := s.run(c, guardedWeb, "--persist-layers")
	goodPlan := d.cli("plan")
	d.untilSeen("web", "good")
	d.add("bad", badWebAndCheck)
	d.try(d.Replan(d.ctx))
	d.untilSeen("web", "good", "bad", "good")
	c.Check(d.refresh("up").Error, Equals, "", Commentf("the old check is back"))

	c.Assert(d.stop(), Equals, 0)
	d.start("--persist-layers").settle()
	d.untilSeen("web", "good", "bad", "good", "good")
	c.Check(d.refresh("up").Error, Equals, "", Commentf("the old check is restored"))
	c.Check(d.cli("plan"), Contains, "V: bad")
	c.Check(d.try(d.Replan(d.ctx)).Err, Matches, `(?s).*rolled back.*check "up".*`)

	d.cli("revert", "--replan")
	d.untilStatus(client.StateOK)
	c.Check(d.cli("plan"), Equals, goodPlan)
	c.Check(d.restarts("web"), Equals, 0, Commentf("the reverted plan is what already runs"))
}

func (s *rollbackSuite) TestATrialIsStartingUntilItsCheckHasPassed(c *C) {
	d := s.run(c, guardedWeb)
	d.add("next", `
		services: {web: {override: merge, environment: {V: next}}}
		checks: {up: {override: merge, exec: {command: test -e $WORK/warm}}}`)
	d.replan()
	d.untilStatusSays("has yet to pass check up")
	status := must(d.Status(d.ctx))(c)
	c.Check(status.Status, Equals, client.StateStarting)
	for _, reason := range status.Reasons {
		c.Check(reason.Hint, Equals, "", Commentf("a charm takes a start with a hint to be blocked"))
	}

	d.write("warm", "")
	d.until("the check passes", func() bool { return d.refresh("up").Error == "" })
	d.untilStatus(client.StateOK)
}

func (s *rollbackSuite) TestAMistypedCheckAloneIsUndoneAndRestartsNothing(c *C) {
	d := s.run(c, guardedWeb)
	c.Assert(d.refresh("up").Error, Equals, "")
	d.add("typo", `checks: {up: {override: merge, exec: {command: "false"}}}`)
	d.untilStatusSays("check up has a new definition")
	d.probeUntilStatusSays("up", "rolled back")

	c.Check(d.statusText(), Matches, `(?s)degraded\n.*fix the check.*`)
	c.Check(d.check("up").Status, Equals, client.CheckUp)
	c.Check(d.refresh("up").Error, Equals, "", Commentf("the old check is back"))
	d.checkHealthy()

	d.cli("revert")
	d.untilStatus(client.StateOK)
	c.Check(d.events("web"), DeepEquals, []client.HistoryEvent{client.EventStart})
}

func (s *rollbackSuite) TestAReferenceToAPortFollowsARollback(c *C) {
	oldPort, newPort := freePort(c), freePort(c)
	d := s.run(c, fmt.Sprintf(`
		services:
		  api:
		    override: replace
		    startup: enabled
		    command: $WEBHOOK ${ports.http}
		    ports: {http: "127.0.0.1:%d"}
		    ready: {port: http}
		    update: {on-failure: rollback}`, oldPort)+
		recorder("caller", "$API", `environment: {API: "${ports.api.http}"}`))
	untilBothUse := func(port int) {
		d.until(fmt.Sprint("both services use port ", port), func() bool {
			environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", d.service("caller").PID))
			return strings.Contains(string(environment), fmt.Sprintf("API=%d\x00", port)) && canConnect(port)
		})
	}
	untilBothUse(oldPort)

	move := fmt.Sprintf(`services: {api: {override: merge, %s, ports: {http: "127.0.0.1:%d"}}}`, crashes, newPort)
	d.add("move", move)
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, "rolled back")
	untilBothUse(oldPort)
	c.Check(d.service("caller").Stale, Equals, false)

	d.add("move", `services: {api: {override: merge, command: "$WEBHOOK ${ports.http}"}}`)
	d.replan()
	untilBothUse(newPort)
	d.untilStatus(client.StateOK)
}

func (s *rollbackSuite) TestTheOldRevisionRunsAfterAFailedMigrationUnderStopFirst(c *C) {
	// A process must not be ready before it has read its file, as a preflight may then put the new one in place.
	d := s.run(c, `
		services:
		  web:
		    override: replace
		    startup: enabled
		    command: sh -c 'cd $WORK; echo $(cat conf) >>web.seen; touch read; exec sleep 600'
		    ready: {check: has-read}
		    requires: [migrate]
		    files: {$WORK/conf: {content: old}}
		    update: {order: stop-first, on-failure: rollback}
		  migrate: {override: replace, type: oneshot, command: "true"}
		checks:
		  has-read: {override: replace, period: 1h, timeout: 1m, exec: {command: rm $WORK/read}}`)
	d.untilSeen("web", "old")
	d.add("release", `
		services:
		  migrate: {override: merge, command: test -e $WORK/fixed}
		  web: {override: merge, files: {$WORK/conf: {content: new}}}`)
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, "job exited with code 1")
	d.untilSeen("web", "old", "old")
	c.Check(d.service("web").Stale, Equals, true)

	// The new revision was not rejected, so it needs no request of its own.
	d.write("fixed", "")
	d.do(d.Start(d.ctx, "migrate"))
	d.untilSeen("web", "old", "old", "new")
	d.untilStatus(client.StateOK)
}

func (s *rollbackSuite) TestAStopCommandGetsTheOldPortWhenAnUpdateMovesIt(c *C) {
	w := s.runSite(c, "order: start-first", `
		    stop-command: sh -c 'echo ${ports.http} $MAINPID >>$WORK/stops; kill $MAINPID'`)
	oldProcess := w.service("web").PID
	moved := &site{w.daemon, freePort(c)}
	c.Check(w.set(fmt.Sprintf(`ports: {http: "127.0.0.1:%d"}`, moved.port)).Err, Equals, "")
	w.until("the old process has gone", func() bool { return !isRunning(oldProcess) })
	c.Check(w.lines("stops"), DeepEquals, []string{fmt.Sprint(w.port, " ", oldProcess)})
	c.Check(moved.answers(), Equals, true)
}

func (s *rollbackSuite) TestTheOldStopCommandRunsIfTheNewOneFails(c *C) {
	d := s.run(c, `
		services:
		  web: {override: replace, startup: enabled, command: sleep 600, ready: {delay: 1ms},
		    stop-signal: none, kill-delay: 1h, stop-command: "sh -c 'echo old >>$WORK/stops; kill $MAINPID'"}`)
	d.add("new", `
		services:
		  web: {override: merge, command: sleep 601, stop-command: "sh -c 'echo new >>$WORK/stops; exit 1'"}`)
	d.replan()
	c.Check(d.lines("stops"), DeepEquals, []string{"new", "old"})
	d.add("new", "services: {web: {override: merge, stop-signal: SIGTERM}}")
}

func (s *rollbackSuite) TestAWarningNamesTheFileThatTheSavedRevisionLacks(c *C) {
	d := s.newDaemon(c, "services:"+idler("web", "env-files: [$WORK/old.env], update: {on-failure: rollback}"))
	d.write("old.env", "A=1\n")
	d.start("--persist-layers").settle()
	d.add("new", "services:"+idler("web", "update: {on-failure: rollback}"))
	c.Assert(d.stop(), Equals, 0)
	c.Assert(os.Remove(d.path("old.env")), IsNil)
	d.start("--persist-layers").settle()
	d.untilWarned("cannot be rolled back")
	c.Check(d.cli("warnings"), Contains, "old.env")
}

func (s *rollbackSuite) TestAMistypedNewCheckStaysHarmlessAcrossARestart(c *C) {
	d := s.run(c, "services:"+idler("web", "update: {on-failure: rollback}"), "--persist-layers")
	d.add("check", `
		services: {web: {override: merge, on-check-failure: {up: restart}}}
		checks: {up: {override: replace, period: 1s, timeout: 1s, threshold: 1, exec: {command: "false"}}}`)
	d.untilStatusSays("check up was rolled back")
	c.Assert(d.stop(), Equals, 0)
	d.start("--persist-layers").settle()
	d.untilStatusSays("check up was rolled back")
	d.untilCheck("up", client.CheckInactive)
	c.Check(d.restarts("web"), Equals, 0)
}
