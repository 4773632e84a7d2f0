package tests

import (
	"os"
	"strings"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// mirrorSuite tests what Juju and Kubernetes see after a takeover. Both go on asking the outer daemon,
// the one that Juju started. So for each of its own checks, our daemon keeps a "mirror" check in the
// outer daemon, which goes down and up with the real check.
type mirrorSuite struct{ fixture }

var _ = suite(&mirrorSuite{})

// readyCheck is a layer whose check, "up", fails while $WORK/broken exists, and is probed only on request.
const readyCheck = `
	checks:
	  up:
	    override: replace
	    level: ready
	    period: 1h
	    timeout: 30s
	    threshold: 1
	    exec: {command: test ! -e $WORK/broken}`

// noticers are two of Juju's pollers for notices. The early one connected before the takeover, and still
// talks to the outer daemon. The later one connected afterwards, and talks to ours.
type noticers struct {
	p            *pod
	early, later *agent
}

func (p *pod) noticers() noticers { return noticers{p, &agent{d: p.outer}, &agent{d: p.dial()}} }

// expect checks that each noticer has fired these hooks, and no others.
func (n noticers) expect(hooks ...string) {
	n.p.c.Check(n.later.fired(), Equals, strings.Join(hooks, ", "))
	n.expectEarly(hooks...)
}

// expectEarly is like expect for the early noticer alone. It waits, as the outer daemon hears of events
// later.
func (n noticers) expectEarly(hooks ...string) {
	if len(hooks) > 0 && strings.HasPrefix(hooks[0], "check-") && !n.p.outerSince(11) {
		// Before release 1.11, checks have no changes, so Juju fires no hooks for them.
		hooks = nil
	}
	n.early.followUntil("the outer daemon has told", func() bool { return len(n.early.hooks) >= len(hooks) })
	n.p.c.Check(n.early.fired(), Equals, strings.Join(hooks, ", "))
}

func (p *pod) setBroken(broken bool) {
	p.write("broken", "")
	if !broken {
		p.c.Assert(os.Remove(p.path("broken")), IsNil)
	}
}

// probeAsBroken makes the check "up" fail or pass, and probes it once.
func (p *pod) probeAsBroken(broken bool) {
	p.setBroken(broken)
	p.refresh("up")
}

// untilProbe waits until Kubernetes' probe of a health level passes, or fails.
func (p *pod) untilProbe(level string, passes bool) {
	p.until("the probe of "+level+" follows", func() bool { return p.passes(level) == passes })
}

func (s *mirrorSuite) TestEachOutageIsOnePairOfHooks(c *C) {
	p := s.newPod(c, readyCheck).boot().takeover()
	n := p.noticers()
	n.expect()
	for range 2 {
		p.probeAsBroken(true)
		p.untilProbe("ready", false)
		c.Check(p.passes("alive"), Equals, true, Commentf("a failing ready check leaves it alive"))
		p.probeAsBroken(true)
		p.add("charm", "checks: {other: {override: replace, period: 1h, exec: {command: 'true'}}}")
		n.expect("check-failed up")
		p.probeAsBroken(false)
		p.untilProbe("ready", true)
		n.expect("check-recovered up")
	}
	p.probeAsBroken(true)
	p.probeAsBroken(false)
	n.expect("check-failed up", "check-recovered up")

	must(p.Notify(p.ctx, "example.com/a", map[string]string{"b": "<c>"}, 0))(c)
	n.expect("custom-notice example.com/a")
	repeated := must(p.outer.Notices(p.ctx, client.NoticeFilter{Keys: []string{"example.com/a"}}))(c)[0]
	c.Check(must(p.Notice(p.ctx, repeated.ID))(c).LastData, DeepEquals, map[string]string{"b": "<c>"})
}

func (s *mirrorSuite) TestMirrorsFollowThePlan(c *C) {
	p := s.newPod(c, "").boot().takeover()
	n := p.noticers()
	p.add("charm", readyCheck)
	p.add("charm", "checks: {up: {override: merge, level: alive}}")
	p.probeAsBroken(true)
	p.untilProbe("alive", false)
	n.expect("check-failed up")
	must(p.StopChecks(p.ctx, "up"))(c)
	p.untilProbe("alive", true)
	n.expect("check-recovered up")
	p.until("the mirror is off", func() bool { return p.outer.check("up").Level == "" })

	must(p.StartChecks(p.ctx, "up"))(c)
	p.probeAsBroken(true)
	p.untilProbe("alive", false)
	n.expect("check-failed up")
	p.add("charm", "checks: {up: {override: remove}}")
	p.untilProbe("alive", true)
	n.expect("check-recovered up")
	c.Check(p.check("up").Name, Equals, "up", Commentf("that hook must find the check"))
}

func (s *mirrorSuite) TestAnOutageThatSpansTheTakeover(c *C) {
	probedOften := strings.NewReplacer("period: 1h", "period: 1s", "timeout: 30s", "timeout: 900ms")
	p := s.newPod(c, probedOften.Replace(readyCheck))
	p.setBroken(true)
	p.boot().untilProbe("ready", false)
	n := p.takeover().noticers()
	p.untilCheck("up", client.CheckDown)
	p.untilProbe("ready", false)
	n.expect("check-failed up")
	p.setBroken(false)
	p.until("the mirror takes its place", func() bool {
		return !strings.Contains(must(p.outer.Plan(p.ctx))(c), "exec:")
	})
	p.untilCheck("up", client.CheckUp)
	n.expect("check-recovered up")
}

func (s *mirrorSuite) TestAnOutageStaysInTheStatusUntilItsCheckPasses(c *C) {
	p := s.newPod(c, strings.Replace(readyCheck, "threshold: 1", "threshold: 2", 1)).boot()
	if !p.outerSince(20) {
		c.Skip("the outer daemon cannot refresh a check")
	}
	p.probeAsBroken(true)
	p.probeAsBroken(true)
	p.untilProbe("ready", false)
	status := must(p.takeover().Status(p.ctx))(c)
	c.Assert(status.Status, Equals, client.StateDegraded)
	c.Check(status.Reasons[0].Message, Contains, "check up was down before the takeover")
	p.probeAsBroken(false)
	p.until("the status is ok", func() bool { return must(p.Status(p.ctx))(c).Status == client.StateOK })
	p.untilProbe("ready", true)
}

func (s *mirrorSuite) TestAHangFailsOnlyItsOwnCheck(c *C) {
	p := s.newPod(c, readyCheck).boot().takeover()
	n := p.noticers()
	p.signalOurs("SIGSTOP")
	defer p.signalOurs("SIGCONT")
	// If the outer daemon is too old to refresh a check, the test waits for the check's period.
	_, _ = p.outer.RefreshCheck(p.ctx, "takeover-daemon")
	p.untilProbe("alive", false)
	n.expectEarly("check-failed takeover-daemon")
	p.signalOurs("SIGCONT")
	p.untilProbe("alive", true)
	n.expectEarly("check-recovered takeover-daemon")
	c.Check(p.check("takeover-daemon").Status, Equals, client.CheckUp, Commentf("a hook must find the check"))
	c.Check(must(p.Checks(p.ctx, client.CheckFilter{}))(c), HasLen, 1)
}

func (s *mirrorSuite) TestReadinessReachesTheProbeWhileAServiceAsksForThat(c *C) {
	p := s.newPod(c, "services: {web: {override: replace, command: sleep 600}}").boot().takeover()
	n := p.noticers()
	p.do(p.Start(p.ctx, "web"))
	p.do(p.Stop(p.ctx, "web"))
	c.Check(must(p.outer.Plan(p.ctx))(c), Not(Contains), "takeover-daemon-ready")

	p.add("charm", "services: {web: {override: merge, health: ready}}")
	p.untilProbe("ready", false)
	c.Check(p.passes("alive"), Equals, true)
	n.expectEarly("check-failed takeover-daemon-ready")
	c.Check(p.check("takeover-daemon-ready").Status, Equals, client.CheckDown)
	c.Check(must(p.Checks(p.ctx, client.CheckFilter{}))(c), HasLen, 0)
	p.do(p.Start(p.ctx, "web"))
	p.untilProbe("ready", true)
	n.expectEarly("check-recovered takeover-daemon-ready")

	p.do(p.Stop(p.ctx, "web"))
	p.untilProbe("ready", false)
	p.add("charm", "services: {web: {override: replace, command: sleep 600}}")
	p.untilProbe("ready", true)
	p.until("the check is off", func() bool { return p.outer.check("takeover-daemon-ready").Level == "" })
}

func (s *mirrorSuite) TestAHookFindsTheTrueSenderOfANotice(c *C) {
	needRoot(c)
	p := s.newPod(c, "").boot().takeover()
	n := p.noticers()
	for _, t := range []struct {
		uid        uint32
		key, value string
	}{
		{4321, "takeover-sender", "uid 0, notice 1"},
		{0, "a", "b"},
		{4321, "a", strings.Repeat("x", 4096-len(`{"a":""}`))},
	} {
		c.Assert(p.cliAs(t.uid, "notify", "example.com/done", t.key+"="+t.value), Matches, "Recorded notice .*\n")
		n.expect("custom-notice example.com/done")
		id := must(p.outer.Notices(p.ctx, client.NoticeFilter{Keys: []string{"example.com/done"}}))(c)[0].ID
		notice := must(p.Notice(p.ctx, id))(c)
		c.Check(notice.ID, Equals, id)
		c.Check(*notice.UserID, Equals, t.uid)
		c.Check(notice.LastData, DeepEquals, map[string]string{t.key: t.value})
		c.Check(p.cliAs(t.uid, "notice", id), Contains, "example.com/done")
		c.Check(p.cliAs(4322, "notice", id), Contains, "another user's")
	}
}

func (s *mirrorSuite) TestAShutdownFiresNoHook(c *C) {
	p := s.newPod(c, workload).boot().takeover()
	p.replan()
	c.Check(p.stop(), Equals, 0)
	p.boot().takeover().noticers().expect()
}
