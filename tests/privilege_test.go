package tests

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// privilegeSuite runs a root daemon that may start processes as other users, and has no other
// capability. Without CAP_KILL, the daemon cannot signal those processes.
type privilegeSuite struct{ fixture }

var _ = suite(&privilegeSuite{})

const (
	asAnotherUser = "user-id: 54321, group-id: 54321"
	lacksKill     = "the daemon lacks CAP_KILL"
)

// onlySetID is a wrapper command that drops every capability but CAP_SETUID and CAP_SETGID.
var onlySetID = []string{"setpriv", "--bounding-set=-all,+setuid,+setgid", "--inh-caps=-all"}

// withoutKill starts a daemon that lacks CAP_KILL. It kills the daemon's children after the test, as the
// daemon cannot.
func (s *privilegeSuite) withoutKill(c *C, layer string) *daemon {
	needRoot(c)
	needPrograms(c, "setpriv")
	d := s.newDaemon(c, layer).beneath(onlySetID...).start().settle()
	s.cleanup(func() {
		// Only one test has this check, which would otherwise start new probes. In the others the request fails.
		_, _ = d.StopChecks(d.ctx, "slow")
		for _, pid := range childrenOf(c, d.cmd.Process.Pid) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	return d
}

func (s *privilegeSuite) TestARefusedReloadFailsAndLeavesTheServiceStale(c *C) {
	d := s.withoutKill(c, "services:"+idler("web", asAnotherUser+", watch: [$WORK/conf], reload-signal: SIGHUP"))
	d.write("conf", "new")
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, lacksKill)
	c.Check(d.service("web").Stale, Equals, true)
	c.Check(d.untilReason("web", lacksKill).Status, Equals, client.StateDegraded)
	c.Check(d.try(d.Reload(d.ctx, "web")).Err, Contains, lacksKill)
	c.Check(d.Signal(d.ctx, "SIGHUP", "web"), ErrorMatches, ".*"+lacksKill)
}

func (s *privilegeSuite) TestARefusedStopFailsWithoutWaitingForKillDelay(c *C) {
	for _, mode := range []string{"group", "tree", "leader"} {
		d := s.withoutKill(c, "services:"+idler("web", asAnotherUser+", kill-delay: 1h, stop-mode: "+mode))
		pid := d.service("web").PID
		c.Check(d.try(d.Stop(d.ctx, "web")).Err, Contains, lacksKill)
		c.Check(d.untilReason("web", lacksKill).Status, Equals, client.StateFailed)
		c.Check(d.service("web").Current, Equals, client.ServiceActive)
		c.Check(d.Signal(d.ctx, "SIGHUP", "web"), ErrorMatches, ".*"+lacksKill)

		c.Assert(syscall.Kill(pid, syscall.SIGKILL), IsNil)
		d.untilService("web", client.ServiceInactive)
	}
}

func (s *privilegeSuite) TestAChangeWhoseStopWouldBeRefusedStopsNothing(c *C) {
	d := s.withoutKill(c, "services:"+idler("db", asAnotherUser)+idler("app", "requires: [db]"))
	db, app := d.service("db").PID, d.service("app").PID
	c.Check(d.try(d.Restart(d.ctx, "db")).Err, Contains, lacksKill)
	d.untilReason("db", "runs on, but cannot be restarted, as its process cannot be stopped")
	d.add("change", "services: {db: {override: merge, environment: {V: new}}}")
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, lacksKill)
	c.Check(d.untilReason("db", lacksKill).Status, Equals, client.StateDegraded)
	c.Check([]int{d.service("db").PID, d.service("app").PID}, DeepEquals, []int{db, app})

	c.Assert(syscall.Kill(db, syscall.SIGKILL), IsNil)
	d.untilStatus(client.StateOK)
	c.Check(d.service("db").Stale, Equals, false)
}

func (s *privilegeSuite) TestARefusalNamesAProcessThatIsLeft(c *C) {
	d := s.withoutKill(c, `
		services:
		  web: {override: replace, startup: enabled, `+asAnotherUser+`,
		        command: "sh -c 'sleep 600 & echo worker $!; wait'"}`)
	var worker int
	d.until("the worker runs", func() bool {
		_, text, _ := strings.Cut(d.cli("logs", "web"), "worker ")
		worker, _ = strconv.Atoi(strings.TrimSpace(text))
		return worker != 0
	})
	c.Assert(syscall.Kill(d.service("web").PID, syscall.SIGKILL), IsNil)
	d.untilReason("web", fmt.Sprintf("to process %d is not permitted", worker))
}

func (s *privilegeSuite) TestAStopCommandCanDoWithoutTheSignal(c *C) {
	d := s.withoutKill(c, `
		services:
		  web: {override: replace, startup: enabled, ready: {delay: 1ms}, kill-delay: 1h, `+asAnotherUser+`,
		        command: "sh -c 'until [ -e go ]; do sleep 0.05; done'", stop-command: "true"}`)
	stop := must(d.Stop(d.ctx, "web"))(c)
	d.untilLogged("did not get its stop signal")
	d.write("go", "")
	d.do(stop, nil)
}

func (s *privilegeSuite) TestProbesThatCannotBeKilledDoNotPileUp(c *C) {
	d := s.withoutKill(c, `
		checks:
		  slow: {override: replace, period: 300ms, exec: {command: sleep 600, `+asAnotherUser+`}}`)
	d.until("it has failed often", func() bool { return *d.check("slow").ConsecutiveFailures >= 5 })
	d.untilReason("slow", lacksKill)
	c.Check(d.children(), HasLen, 1)
}

func (s *privilegeSuite) TestAnExecThatCannotBeKilledSaysSo(c *C) {
	d := s.withoutKill(c, "")
	_, stderr, _ := d.tryCLI("exec", "--uid", "54321", "--gid", "54321", "--timeout", "100ms", "-w", "/",
		"sleep", "600")
	c.Check(strings.Join(strings.Fields(stderr), " "), Contains, lacksKill)
}

func (s *privilegeSuite) TestATreeIsRefusedWhereProcHidesIt(c *C) {
	needRoot(c)
	needPrograms(c, "setpriv")
	address := fmt.Sprint("127.0.0.1:", freePort(c))
	d := s.newDaemon(c, "services:"+idler("tree", asAnotherUser+", stop-mode: tree")+
		idler("group", fmt.Sprintf("%s, on-failure: ignore, ports: {p: %q}, listen: [p]", asAnotherUser, address)))
	const hideProcesses = "mount -t proc -o hidepid=2,gid=54322 proc /proc"
	d.inNamespaces("-m", hideProcesses+"; set -- "+strings.Join(onlySetID, " ")+` "$@"`)
	c.Check(d.start().untilReason("tree", "hidepid").Status, Equals, client.StateFailed)
	d.untilService("group", client.ServiceActive)
	c.Check(must(d.Ports(d.ctx))(c)[0].State, Equals, client.PortUnknown)
	c.Check(syscall.Kill(d.service("group").PID, syscall.SIGKILL), IsNil)
	d.untilNoted("group", "killed by SIGKILL")
}

func (s *privilegeSuite) TestAJobThatOutlivesItsTimeoutFailsOnce(c *C) {
	d := s.withoutKill(c, `
		services:
		  job: {override: replace, type: oneshot, job-timeout: 50ms, `+asAnotherUser+`,
		        command: "sh -c 'echo x >>runs; until [ -e go ]; do sleep 0.05; done'"}`)
	start := must(d.Start(d.ctx, "job"))(c)
	d.untilReason("job", lacksKill)
	d.write("go", "")
	c.Check(d.try(start, nil).Status, Equals, client.ChangeError)
	c.Check(d.untilReason("job", "timed out").Status, Equals, client.StateFailed)
	c.Check(d.lines("runs"), HasLen, 1)
}

func (s *privilegeSuite) TestWhatTheLastDaemonLeftAndCannotBeEndedIsReported(c *C) {
	for _, end := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		d := s.withoutKill(c, "services:"+idler("web", asAnotherUser+", kill-delay: 10ms"))
		pid := d.service("web").PID
		d.until("the group is on record", func() bool { return strings.Contains(d.read(journalFile), fmt.Sprint(pid)) })
		d.stopWith(end)
		reason := d.start().untilReason("leftovers", lacksKill)
		c.Assert(syscall.Kill(pid, syscall.SIGKILL), IsNil)
		c.Check(reason.Status, Equals, client.StateDegraded)
		c.Check(d.log(), Not(Contains), "Ended the processes")
		d.untilStatus(client.StateOK)
	}
}
