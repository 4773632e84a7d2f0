package tests

import (
	"strings"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// crossingSuite tests requests that arrive while an earlier request is still under way, and what becomes
// of the starts that the earlier request had not reached.
type crossingSuite struct{ fixture }

var _ = suite(&crossingSuite{})

// gatedDB is a layer whose service "db" is ready while $WORK/conf says "good", and exits at once if the
// file says "fatal". With any other text, db runs but is not ready.
const gatedDB = `
checks:
  good: {override: replace, startup: disabled, exec: {command: grep -q good conf}}
services:
  db:
    override: replace
    command: sh -c '! grep -q fatal conf && exec sleep 600'
    watch: [$WORK/conf]
    on-failure: ignore
    ready: {check: good, timeout: 1h}`

// launchGated starts a daemon on gatedDB, with conf in $WORK/conf. The text in more continues the layer.
func (s *crossingSuite) launchGated(c *C, conf, more string) *daemon {
	d := s.newDaemon(c, gatedDB+more)
	d.write("conf", conf)
	return d.start()
}

func (s *crossingSuite) TestAStartThatIsReplacedWaitsForTheNextProcess(c *C) {
	d := s.launchGated(c, "slow", "\n    auto-replan: true"+idler("app", "requires: [db]"))
	d.untilNoted("app", `waits for "db"`)
	d.untilService("db", client.ServiceActive)
	d.write("conf", "slower")
	d.until("db restarts", func() bool { return d.restarts("db") == 1 })
	c.Check(d.service("app").Notes, DeepEquals, []string{`waits for "db"`})
	d.write("conf", "good")
	d.untilService("app", client.ServiceActive)
	d.untilStatus(client.StateOK)
	c.Check(d.cli("warnings"), Equals, "")
}

func (s *crossingSuite) TestAutoReplanStartsWhatItsServiceHeldBack(c *C) {
	dependants := idler("app", "requires: [db]") + idler("web", "requires: [app]")
	d := s.launchGated(c, "fatal", "\n    auto-replan: true"+dependants)
	d.untilNoted("web", `held: "app" did not start`)
	d.write("conf", "good")
	d.untilService("web", client.ServiceActive)
}

func (s *crossingSuite) TestAHeldRestartGoesOnEvenForADisabledService(c *C) {
	d := s.launchGated(c, "good", `
		  tool: {override: replace, command: sleep 600, requires: [db], ready: {delay: 0s}}`)
	d.do(d.Start(d.ctx, "tool"))
	d.write("conf", "fatal")
	c.Check(d.try(d.Replan(d.ctx)).Status, Equals, client.ChangeError)
	c.Check(d.statusText(), Contains, `tool  was not started, as "db" did not start; it will start once that is ready`)
	d.write("conf", "good")
	d.do(d.Start(d.ctx, "db"))
	d.untilService("tool", client.ServiceActive)
	d.untilStatus(client.StateOK)
}

func (s *crossingSuite) TestAServiceThatIsNotReadyIsRestartedRatherThanReloaded(c *C) {
	d := s.launchGated(c, "slow", "\n    reload-signal: SIGCONT\n    startup: enabled")
	d.untilNoted("db", "not ready")
	d.write("conf", "slower")
	c.Check(d.cli("replan", "--dry-run"), Matches, `(?s).*\ndb +restart .*`)
}

// stopping returns a daemon in the middle of a replan that restarts "db". The replan must first stop
// "app", which requires db, and that stop does not finish until $WORK/go exists.
func (s *crossingSuite) stopping(c *C) (d *daemon, replan string) {
	d = s.run(c, "services:"+idler("db", "")+"\n  app:"+slowToStop+"\n    requires: [db]")
	d.pidIn("pid")
	d.add("new", "services: {db: {override: merge, environment: {V: 2}}}")
	replan = must(d.Replan(d.ctx))(c)
	d.untilLogged(`Service "app" stopping`)
	return d, replan
}

func (s *crossingSuite) TestAStartWaitsForWhatIsAboutToBeReplaced(c *C) {
	d, replan := s.stopping(c)
	start := must(d.Start(d.ctx, "app"))(c)
	d.until("the start has reached db", func() bool {
		return must(d.Change(d.ctx, start))(c).Tasks[0].Status != client.ChangeDo
	})
	d.write("go", "")
	d.do(replan, nil)
	d.do(start, nil)
	log := d.log()
	c.Check(strings.Index(log, `"db" restarting`) < strings.Index(log, `"app" restarting`), Equals, true,
		Commentf("%s", log))
}

func (s *crossingSuite) TestAReplanThatShutdownCutsShortIsAnError(c *C) {
	d, replan := s.stopping(c)
	c.Assert(d.cmd.Process.Signal(syscall.SIGTERM), IsNil)
	d.untilLogged("sys_shutdown")
	d.until("starts are refused", func() bool { _, err := d.Start(d.ctx, "db"); return err != nil })
	d.write("go", "")
	c.Check(d.exitCode(), Equals, 0)
	c.Check(must(d.start("--hold").Change(d.ctx, replan))(c).Err, Contains, "the daemon is shutting down")
}

func (s *crossingSuite) TestRestartsAtOnceAllSucceed(c *C) {
	d := s.run(c, "services: {web: {override: replace, command: sleep 600, startup: enabled, ready: {delay: 50ms}}}")
	var changes []string
	for range 30 {
		changes = append(changes, must(d.Restart(d.ctx, "web"))(c))
	}
	for _, change := range changes {
		d.do(change, nil)
	}
}

func (s *crossingSuite) TestANewKillDelayEndsAStopUnderWay(c *C) {
	d, replan := s.stopping(c)
	d.add("impatient", "services: {app: {override: merge, kill-delay: 1ms}}")
	d.do(replan, nil)
}

func (s *crossingSuite) TestAStartEndsWhenItsReplacementWaitsForALateService(c *C) {
	d := s.launchGated(c, "good", `
		  app: {override: replace, command: sleep 600, requires: [db], ready: {delay: 1h}}`)
	start := must(d.Start(d.ctx, "app"))(c)
	d.untilService("app", client.ServiceActive)
	d.write("conf", "slow")
	d.add("hasty", "services: {db: {override: merge, ready: {timeout: 10ms}}}")
	d.try(d.Replan(d.ctx))
	c.Check(d.try(start, nil).Err, Contains, `it waits for "db", which is not ready in time`)
}

func (s *crossingSuite) TestAStopOutlastsTheHoldOfAnEarlierStart(c *C) {
	d := s.launchGated(c, "slow", idler("app", "requires: [db]"))
	d.untilNoted("app", `waits for "db"`)
	d.untilService("db", client.ServiceActive)
	d.do(d.Stop(d.ctx, "app"))
	d.kill("db")
	c.Check(d.settle().statusText(), Contains, "app  was stopped on request")
}

func (s *crossingSuite) TestARenamedServiceWaitsForItsOldSelf(c *C) {
	d := s.run(c, "services:\n  old:"+slowToStop)
	d.pidIn("pid")
	d.add("rename", "services:\n  old: {override: remove}\n  new:"+slowToStop)
	replan := must(d.Replan(d.ctx))(c)
	d.untilNoted("new", `waits for "old" to stop`)
	d.write("go", "")
	d.do(replan, nil)
}
