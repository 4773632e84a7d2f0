package tests

import (
	"fmt"
	"strings"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// preflightSuite tests the keys preflight, reload-signal and stop-signal.
type preflightSuite struct{ fixture }

var _ = suite(&preflightSuite{})

// reloader is a layer whose service records its start and its signals in $WORK/web.seen, and exits if
// its child does. Its preflight fails if $WORK/conf or $V says "bad".
const reloader = `
services:
  web:
    override: replace
    startup: enabled
    working-dir: $WORK
    command: sh serve.sh
    environment: {V: one}
    watch: [conf]
    preflight: sh -c 'echo $V >>preflights; ! echo $V $(cat conf) | grep bad'
    reload-signal: SIGHUP
    stop-signal: SIGUSR1
    backoff-delay: 1ms
    ready: {check: up}
checks:
  up: {override: replace, exec: {command: test -s $WORK/web.seen}}
`

func (s *preflightSuite) runReloader(c *C) *daemon {
	d := s.newDaemon(c, reloader)
	d.write("conf", "good")
	d.write("serve.sh", `
		sleep 600 &
		trap 'echo reload >>web.seen' HUP
		trap 'echo stop >>web.seen; exit' USR1
		echo $V >>web.seen
		while kill -0 $!; do wait $!; done`)
	return d.start().settle()
}

func (s *preflightSuite) TestReloadSignalsTheLeaderAlone(c *C) {
	d := s.runReloader(c)
	before := d.service("web")
	d.write("conf", "better")
	c.Check(d.cli("replan", "--dry-run"), Matches, `(?s).*\nweb +reload +watch\.`+d.path("conf")+`.*`)
	c.Check(d.read("preflights"), Equals, "", Commentf("neither a first start nor a preview runs it"))
	d.replan()
	d.untilSeen("web", "one", "reload")
	after := d.service("web")
	c.Check([]any{after.PID, after.Stale, after.ConfigHash}, DeepEquals, []any{before.PID, false, after.PlanHash})
	c.Check(after.ConfigHash, Not(Equals), before.ConfigHash)

	// If the reload had signalled the child too, the main process would have exited with it, and web.seen
	// would show an extra start.
	d.write("conf", "best")
	d.add("more", "services: {web: {override: merge, environment: {V: two}}}")
	d.replan()
	d.untilSeen("web", "one", "reload", "stop", "two")
	c.Check(d.lines("preflights"), DeepEquals, []string{"one", "two"})
}

func (s *preflightSuite) TestFailureKeepsTheOldProcess(c *C) {
	d := s.runReloader(c)
	pid := d.service("web").PID
	d.add("more", "services:\n  web: {override: merge, environment: {V: bad}}"+idler("other", ""))
	change := d.try(d.Replan(d.ctx))
	c.Check(change.Status, Equals, client.ChangeError)
	c.Check(change.Err, Contains, "preflight fails (exited with code 1): bad good")
	c.Check(d.try(d.Restart(d.ctx, "web")).Err, Contains, "preflight fails")
	c.Check(d.service("other").Current, Equals, client.ServiceActive)
	c.Check(d.service("web").PID, Equals, pid)
	status, _, _ := d.tryCLI("status")
	c.Check(status, Equals, "degraded\n"+
		"web  keeps its old process, as its preflight fails (exited with code 1): bad good\n"+
		"     fix it, then run: pebble replan\n"+
		"web  runs an old config (environment.V)\n")

	d.kill("web")
	d.until("it is back", func() bool { return strings.Count(d.read("web.seen"), "one") == 2 })
	c.Check(d.service("web").Notes[:2], DeepEquals, []string{"stale: environment.V", "preflight fails"})

	d.add("more", "services: {web: {override: merge, environment: {V: fixed}}}")
	d.replan()
	d.until("it runs the new config", func() bool { return strings.HasSuffix(d.read("web.seen"), "fixed\n") })
	d.untilStatus(client.StateOK)
}

func (s *preflightSuite) TestGoingBackEndsTheFailure(c *C) {
	d := s.runReloader(c)
	d.write("conf", "bad")
	c.Check(d.try(d.Replan(d.ctx)).Status, Equals, client.ChangeError)
	d.write("conf", "good")
	d.untilStatus(client.StateOK)
	c.Check(d.replan().Tasks, HasLen, 0)
}

func (s *preflightSuite) TestAutoReplanTriesAFailedPreflightAgainAndWarnsOnce(c *C) {
	d := s.runReloader(c)
	d.add("more", "services: {web: {override: merge, auto-replan: true, backoff-delay: 1ms, backoff-limit: 1ms}}")
	d.write("conf", "bad")
	d.until("the preflight has run three times", func() bool { return len(d.lines("preflights")) >= 3 })
	notices := must(d.Notices(d.ctx, client.NoticeFilter{Types: []client.NoticeType{client.NoticeWarning}}))(c)
	c.Assert(notices, HasLen, 1)
	c.Check(notices[0].Occurrences, Equals, 1)

	d.write("conf", "better")
	d.untilSeen("web", "one", "reload")
}

func (s *preflightSuite) TestRunsAsTheServiceWould(c *C) {
	needRoot(c)
	const keys = `user: nobody, working-dir: $WORK, env-files: [-env], preflight: "sh -c 'echo $(id -un) $V >said'"`
	d := s.run(c, "services:"+idler("web", keys))
	d.write("env", "V=new")
	d.replan()
	c.Check(d.read("said"), Equals, "nobody new\n")
}

func (s *preflightSuite) TestHungPreflightHoldsUpNoShutdown(c *C) {
	const keys = `watch: [$WORK/conf], preflight: "sh -c 'echo $$ >$WORK/pid; exec sleep 600'"`
	d := s.run(c, "services:"+idler("web", keys))
	d.write("conf", "new")
	must(d.Replan(d.ctx))(c)
	pid := d.pidIn("pid")
	c.Check(d.service("web").Current, Equals, client.ServiceActive)
	c.Check(d.stop(), Equals, 0)
	c.Check(pid, Not(Runs))
}

func (s *preflightSuite) TestARefusedConfigIsNotStartedAfterADeath(c *C) {
	d := s.runReloader(c)
	d.add("more", "services: {web: {override: merge, on-failure: ignore, environment: {V: bad}}}")
	d.try(d.Replan(d.ctx))
	d.kill("web")
	d.untilService("web", client.ServiceError)
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, "preflight fails")
	d.until("it is back", func() bool { return strings.Count(d.read("web.seen"), "one") == 2 })
	d.until("the history says why", func() bool {
		history := must(d.History(d.ctx))(c)
		return history[len(history)-1].Reason == "replan; with its old config, as the preflight fails"
	})

	d.add("more", "services: {web: {override: merge, preflight: 'true'}}")
	c.Check(d.statusText(), Not(Contains), "preflight")
}

func (s *preflightSuite) TestACheckStaysOnThePortOfAProcessThatCannotMove(c *C) {
	const layer = `
		services:
		  web: {override: replace, startup: enabled, command: "$WEBHOOK ${ports.http}", ports: {http: %d},
		    ready: {port: http}, preflight: "false", on-check-failure: {up: restart}}
		checks:
		  up: {override: replace, period: 1h, threshold: 1, tcp: {port: "${ports.http}"}}`
	d := s.run(c, fmt.Sprintf(layer, freePort(c)))
	d.add("move", fmt.Sprintf(layer, freePort(c)))
	d.try(d.Replan(d.ctx))
	d.add("move", "checks: {up: {override: merge, period: 10ms}}")
	d.until("it has passed for a while", func() bool { return *d.check("up").Successes > 5 })
	c.Check(d.restarts("web"), Equals, 0)

	d.add("move", "services: {web: {override: merge, preflight: 'true'}}")
	d.replan()
	d.untilCheck("up", client.CheckUp)
}
