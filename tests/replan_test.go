package tests

import (
	"fmt"
	"strings"
	"sync"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// replanSuite tests which services a replan stops and starts, and in what order.
type replanSuite struct{ fixture }

var _ = suite(&replanSuite{})

// tracked returns a layer whose service writes its start and its stop to $WORK/events. The service is
// ready only once its script has set the trap that records the stop.
func (d *daemon) tracked(name, keys string) string {
	script := d.write("tracked.sh", `
		trap 'echo stop $1 >> events; exit' TERM
		echo start $1 >> events
		sleep 600 &
		echo $$ > $1.pid
		wait`)
	return fmt.Sprintf(`
		services:
		  %s: {override: replace, command: sh %s %[1]s, ready: {check: %[1]s-up}, %[3]s}
		checks:
		  %[1]s-up:
		    override: replace
		    startup: disabled
		    exec: {command: "sh -c 'kill -0 $(cat %[1]s.pid)'"}`, name, script, keys)
}

// runTracked starts a daemon, and replans it with tracked services, given as name and keys.
func (f *fixture) runTracked(c *C, services ...[2]string) *daemon {
	d := f.run(c, "")
	for _, service := range services {
		d.add(service[0], d.tracked(service[0], service[1]))
	}
	d.replan()
	return d
}

func (s *replanSuite) TestStaleUntilReplanned(c *C) {
	d := s.runTracked(c, [2]string{"web", ""})
	d.do(d.Start(d.ctx, "web"))
	first := d.service("web")
	c.Check(first.ConfigHash, Equals, first.PlanHash)

	d.add("live", "services: {web: {override: merge, summary: new, kill-delay: 9s, on-failure: ignore}}")
	c.Check(d.service("web").Stale, Equals, false, Commentf("those keys apply with no restart"))
	d.add("env", "services: {web: {override: merge, working-dir: $WORK, environment: {TOKEN: hunter2}}}")
	d.do(d.Start(d.ctx, "web"))
	stale := d.service("web")
	c.Check([]any{stale.PID, stale.Stale, stale.Changed}, DeepEquals,
		[]any{first.PID, true, []string{"environment.TOKEN", "working-dir"}})
	c.Check(d.cli("services"), Contains, "stale: environment.TOKEN, working-dir")

	change := d.replan()
	fresh := d.service("web")
	c.Check([]any{*fresh.Restarts, fresh.Stale, fresh.ConfigHash}, DeepEquals, []any{1, false, stale.PlanHash})
	c.Check(fmt.Sprint(change, d.log(), d.cli("history")), Not(Contains), "hunter2")
}

func (s *replanSuite) TestDependantsStopFirstAndStartLast(c *C) {
	d := s.runTracked(c,
		[2]string{"db", "startup: enabled"},
		[2]string{"api", "requires: [db]"},
		[2]string{"web", "startup: enabled, requires: [api]"})
	d.add("new", "services: {db: {override: merge, environment: {V: 2}}}")
	d.replan()
	c.Check(strings.Join(d.lines("events"), ", "), Equals,
		"start db, start api, start web, stop web, stop api, stop db, start db, start api, start web")
	c.Check(d.stop(), Equals, 0)
	c.Check(d.lines("events")[9:], DeepEquals, []string{"stop web", "stop api", "stop db"})
}

func (s *replanSuite) TestRemovedServiceRunsUntilReplan(c *C) {
	d := s.runTracked(c, [2]string{"old", "startup: enabled"})
	d.add("gone", "services: {old: {override: remove}}")
	info := d.service("old")
	c.Check([]any{info.Current, info.Changed}, DeepEquals, []any{client.ServiceActive, []string{"removed"}})
	d.replan()
	c.Check(info.PID, Not(Runs))
	c.Check(must(d.Services(d.ctx))(c), HasLen, 0)
}

func (s *replanSuite) TestACrashRestartsWithTheCurrentPlan(c *C) {
	d := s.runTracked(c, [2]string{"web", "startup: enabled, backoff-delay: 1ms"})
	d.add("new", "services: {web: {override: merge, environment: {V: 2}}}")
	d.kill("web")
	d.until("it restarts", func() bool { return d.restarts("web") == 1 })
	info := d.service("web")
	c.Check([]any{info.Stale, info.ConfigHash, info.LastExit.Signal}, DeepEquals,
		[]any{false, info.PlanHash, "SIGKILL"})
}

func (s *replanSuite) TestIdenticalRequestsAtOnce(c *C) {
	d := s.run(c, "")
	atOnce := func(request func() (string, error)) {
		var requests sync.WaitGroup
		for range 20 {
			requests.Go(func() {
				id, err := request()
				if c.Check(err, IsNil) && id != "" {
					_, err = d.WaitChange(d.ctx, id)
					c.Check(err, IsNil)
				}
			})
		}
		requests.Wait()
	}
	layer := client.Layer{Label: "web", YAML: d.expand(d.tracked("web", "startup: enabled"))}
	atOnce(func() (string, error) { return "", d.AddLayer(d.ctx, layer) })
	atOnce(func() (string, error) { return d.Start(d.ctx, "web") })
	d.add("new", "services: {web: {override: merge, environment: {V: 2}}}")
	atOnce(func() (string, error) { return d.Replan(d.ctx) })
	atOnce(func() (string, error) { return d.Stop(d.ctx, "web") })
	c.Check(d.lines("events"), DeepEquals, []string{"start web", "stop web", "start web", "stop web"})
}

func (s *replanSuite) TestAFailedStartHoldsOnlyWhatRequiresIt(c *C) {
	d := s.run(c, `
		services:
		  db: {override: replace, command: "sh -c 'echo no disk; exit 3'", on-failure: ignore}
		  needs: {override: replace, command: sleep 600, requires: [db]}
		  follows: {override: replace, command: sleep 600, after: [db]}`)
	change := d.try(d.Start(d.ctx, "needs", "follows"))
	c.Check(change.Err, Contains, "exited quickly with code 3, will ignore")
	c.Check(change.Tasks[0].Log[0], Contains, "Most recent service output:\n    no disk")
	c.Check(d.service("needs").Notes, DeepEquals, []string{`held: "db" did not start`})
	c.Check(d.service("follows").Current, Equals, client.ServiceActive)
}

// Each of "a" and "b" can become ready only once the other has been spawned.
func (s *replanSuite) TestUnrelatedServicesStartInParallel(c *C) {
	d := s.run(c, `
		services:
		  a: {override: replace, command: "sh -c 'touch a; exec sleep 600'", ready: {check: both}}
		  b: {override: replace, command: "sh -c 'touch b; exec sleep 600'", ready: {check: both}}
		  top: {override: replace, command: sleep 600, requires: [a, b], ready: {delay: 0s}}
		checks:
		  both: {override: replace, startup: disabled, exec: {command: ls a b}}`)
	c.Check(d.do(d.Start(d.ctx, "top")).Tasks, HasLen, 3)
}

func (s *replanSuite) TestAStopOvertakesARestart(c *C) {
	d := s.run(c, "services:\n  web:"+slowToStop)
	d.pidIn("pid")
	restart := must(d.Restart(d.ctx, "web"))(c)
	stop := must(d.Stop(d.ctx, "web"))(c)
	d.write("go", "")
	d.do(stop, nil)
	d.try(restart, nil)
	c.Check(d.service("web").Current, Equals, client.ServiceInactive)
}

func (s *replanSuite) TestALaunchersDaemonIsTheService(c *C) {
	d := s.run(c, `
		services:
		  web:
		    override: replace
		    command: "sh -c 'sleep 600 & echo $! >> pids'"
		    on-success: ignore
		    startup: enabled`, "--hold")
	d.replan()
	pid := d.pidIn("pids")
	c.Check(d.replan().Tasks, HasLen, 0)
	c.Check(pid, Runs)
	d.do(d.Stop(d.ctx, "web"))
	c.Check(pid, Not(Runs))
}

func (s *replanSuite) TestALaunchersDaemonThatCrashesHasFailed(c *C) {
	d := s.run(c, `
		services:
		  web:
		    override: replace
		    command: "sh -c 'sleep 600 & echo $! > pid'"
		    on-success: ignore
		    startup: enabled`, "--hold")
	d.replan()
	c.Assert(syscall.Kill(d.pidIn("pid"), syscall.SIGKILL), IsNil)
	d.untilStatus(client.StateFailed)
	c.Check(d.service("web").LastExit.Signal, Equals, "SIGKILL")
	d.replan()
	c.Check(must(d.Status(d.ctx))(c).Status, Equals, client.StateOK)
}

func (s *replanSuite) TestARefusedLayerLeavesNothing(c *C) {
	d := s.run(c, "services: {web: {override: replace, command: sleep 600}}")
	before := d.cli("plan") + d.cli("layers")
	file := d.write("bad.yaml", d.expand(`checks:
	  up: {override: replace, tcp: {port: 1}}
	services:
	  api:
	    override: replace
	    enviroment: {}
	`))
	_, stderr, code := d.tryCLI("add", "bad", file)
	c.Check(code, Equals, 1)
	c.Check(stderr, Contains, `bad.yaml:6: service "api" has unknown key "enviroment" (did you mean "environment"?)`)
	c.Check(d.cli("plan")+d.cli("layers"), Equals, before)
	c.Check(must(d.Checks(d.ctx, client.CheckFilter{}))(c), HasLen, 0)
}

func (s *replanSuite) TestNothingChangedNothingWritten(c *C) {
	const layer = `
		services:
		  web: {override: replace, command: sleep 600, startup: enabled, ready: {delay: 0s}}
		checks:
		  up: {override: replace, period: 1h, exec: {command: "true"}}`
	d := s.run(c, layer)
	// Once a notice is acknowledged, all earlier state is on disk too.
	must(d.Notify(d.ctx, "example.com/fence", nil, 0))(c)
	before := d.read("pebble/.pebble.journal")
	for range 20 {
		d.add("base", layer)
		d.replan()
		must(d.RefreshCheck(d.ctx, "up"))(c)
	}
	c.Check(d.read("pebble/.pebble.journal"), Equals, before)
}

func (s *replanSuite) TestACorrectedReadyAppliesToTheRunningProcess(c *C) {
	right := freePort(c)
	d := s.run(c, fmt.Sprintf(`
		services:
		  db: {override: replace, command: $WEBHOOK %d, ready: {port: %d, timeout: 50ms}}
		  app: {override: replace, command: sleep 600, requires: [db], startup: enabled}`, right, freePort(c)))
	d.add("fix", fmt.Sprintf("services: {db: {override: merge, ready: {port: %d, timeout: 1m}}}", right))
	d.untilService("app", client.ServiceActive)
	c.Check(d.restarts("db"), Equals, 0)
}

func (s *replanSuite) TestWhatWaitsForALateServiceOutlastsItsRestart(c *C) {
	d := s.run(c, `
		services:
		  db: {override: replace, command: sleep 600, backoff-delay: 1ms, ready: {check: up, timeout: 50ms}}
		  app: {override: replace, command: sleep 600, requires: [db], startup: enabled}
		checks:
		  up: {override: replace, startup: disabled, exec: {command: test -e up}}`)
	d.kill("db")
	d.until("db restarts", func() bool { return d.restarts("db") == 1 })
	d.write("up", "")
	d.untilService("app", client.ServiceActive)
}

func (s *replanSuite) TestASlowRemovalKeepsNoOtherServiceDown(c *C) {
	d := s.run(c, `
		services:
		  web: {override: replace, command: sleep 600, startup: enabled, ready: {delay: 0s}}
		  old:`+slowToStop)
	d.pidIn("pid")
	d.add("new", "services: {old: {override: remove}, web: {override: merge, command: sleep 601}}")
	d.add("new", "services:"+idler("new", ""))
	replan := must(d.Replan(d.ctx))(c)
	defer d.write("go", "")
	d.until("web restarts", func() bool { return d.restarts("web") == 1 })
	d.untilService("new", client.ServiceActive)
	c.Check(must(d.Change(d.ctx, replan))(c).Ready, Equals, false, Commentf("the replan still waits"))
}

func (s *replanSuite) TestASecondReplanKeepsTheOrderOfStops(c *C) {
	d := s.run(c, `
		services:
		  db: {override: replace, command: sleep 600, ready: {delay: 0s}}
		  app:`+slowToStop+`
		    requires: [db]`)
	d.pidIn("pid")
	d.add("new", "services: {db: {override: merge, environment: {V: 2}}}")
	must(d.Replan(d.ctx))(c)
	d.untilLogged(`Service "app" stopping`)
	second := must(d.Replan(d.ctx))(c)
	d.write("go", "")
	tasks := d.do(second, nil).Tasks
	c.Check([]string{tasks[0].Summary, tasks[1].Summary}, DeepEquals,
		[]string{`Stop service "app"`, `Stop service "db"`})
	c.Check([]int{d.restarts("app"), d.restarts("db")}, DeepEquals, []int{1, 1})
}
