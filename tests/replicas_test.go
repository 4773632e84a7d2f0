package tests

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/testutil"
)

// replicasSuite tests docs/reference/replicas.md. The core's simulator has the rules. These tests cover what connects
// the core to real processes, checks, ports, screens and saved state.
type replicasSuite struct{ fixture }

var _ = suite(&replicasSuite{})

func (s *replicasSuite) TestOneServiceShowsEachOfItsCopies(c *C) {
	d := s.scripted(c, `echo "I am $COPY"; exec sleep 600`,
		atOnce, "replicas: 3", "on-failure: ignore", `environment: {COPY: "${replica}"}`).start().settle()
	pids := d.untilCopies("app", 3)
	c.Check(must(d.Services(d.ctx))(c), HasLen, 1)
	processes := d.cli("ps")
	for i, replica := range d.service("app").Replicas {
		c.Check(replica.Index, Equals, i)
		c.Check(processes, Matches, fmt.Sprintf(`(?s).*\napp#%d +%d .*`, i, pids[i]))
		line := fmt.Sprintf(" [app#%d] I am %[1]d\n", i)
		d.until("the logs have"+line, func() bool { return strings.Contains(d.cli("logs"), line) })
	}

	c.Assert(syscall.Kill(pids[1], syscall.SIGKILL), IsNil)
	d.untilNoted("app", "2 of 3")
	service := d.service("app")
	c.Check(service.Current, Equals, client.ServiceActive)
	c.Check(service.Replicas[1].Current, Equals, client.ServiceError)
	c.Check(service.Replicas[1].PID, Equals, 0)
	c.Check(d.statusText(), Matches, `(?s)degraded\napp +2 of 3 copies are serving\napp +copy 1: killed by SIGKILL.*`)
	c.Check(d.cli("history"), Matches, `(?s).* app#1 +exit +killed by SIGKILL.*`)
	screen, _, _ := d.tryCLI("status", "app")
	c.Check(screen, Matches, `(?s).*\nCopy +Current +Notes\n0 +active +-\n1 +error +killed by SIGKILL\n2 +active .*`)

	c.Check(d.cli("replan", "--dry-run"), Matches, `Service .*\napp +start +- +copy 1: .*\n`)
	d.replan()
	d.checkReplaced("app", pids, 1)
	c.Check(d.statusText(), Equals, "ok\n")

	d.add("fewer", "services: {app: {override: merge, replicas: 2, environment: {A: b}}}")
	c.Check(d.cli("replan", "--dry-run"), Matches,
		`Service .*\napp +restart +environment.A +copies 0-1: .*\napp +stop +replicas +copy 2: .*\n`)
}

// answerers makes requests one after another, and returns the pids that answered them, in ascending order.
func (w *proxiedSite) answerers() []int {
	pids := make(map[int]bool)
	for range 60 {
		pids[must(strconv.Atoi(w.page("/")))(w.c)] = true
	}
	return slices.Sorted(maps.Keys(pids))
}

func isPID(page string) bool {
	_, err := strconv.Atoi(page)
	return err == nil
}

func ascending(pids ...int) []int { return slices.Sorted(slices.Values(pids)) }

func (s *replicasSuite) TestTheProxySpreadsRequestsAndLosesNoneInARoll(c *C) {
	w := s.runProxiedSite(c, "replicas: 3, ready: {port: web}", "")
	pids := w.untilCopies("web", 3)
	c.Check(w.answerers(), DeepEquals, ascending(pids...))

	stopAsking := keepAsking(c, "http://"+w.address(), isPID)
	defer stopAsking()
	for _, order := range []string{"stop-first", "start-first"} {
		keys := fmt.Sprintf("update: {order: %s}, environment: {ORDER: %[1]s}", order)
		c.Assert(w.merge("web", keys).Err, Equals, "")
		pids = w.checkReplaced("web", pids, 0, 1, 2)
	}
	c.Check(stopAsking(), testutil.Above, int64(0))
	c.Check(w.answerers(), DeepEquals, ascending(pids...))
}

func (s *replicasSuite) TestTheProxyAvoidsACopyThatFailsItsCheck(c *C) {
	w := s.runProxiedSite(c, "replicas: 3, ready: {port: web}, on-check-failure: {up: ignore}", `
		checks:
		  up: {override: replace, level: ready, period: 1h, timeout: 30s, threshold: 1,
		       exec: {command: "test ! -e $WORK/sick.${replica}"}}`)
	pids := w.untilCopies("web", 3)

	w.write("sick.1", "")
	w.probeUntilStatusSays("up", "copy 1: fails check up")
	c.Check(w.answerers(), DeepEquals, ascending(pids[0], pids[2]))
	c.Check(w.check("up").Status, Equals, client.CheckUp)
	w.checkHealthy()

	w.write("sick.0", "")
	w.write("sick.2", "")
	w.refresh("up")
	w.untilCheck("up", client.CheckDown)
	c.Check(w.answerers(), DeepEquals, ascending(pids...), Commentf("when all copies fail, all get requests"))

	c.Assert(os.Remove(w.path("sick.1")), IsNil)
	w.refresh("up")
	w.untilCheck("up", client.CheckUp)
	c.Check(w.answerers(), DeepEquals, []int{pids[1]})
	w.checkReplaced("web", pids)
}

func (s *replicasSuite) TestACheckThatWasRolledBackKeepsNoCopyFromBeingReady(c *C) {
	const keys = "replicas: 2, ready: {check: up}, on-check-failure: {up: restart}, backoff-delay: 1ms, " +
		"update: {order: start-first, on-failure: rollback, monitor: 1ms}"
	w := s.runProxiedSite(c, keys, `
		checks:
		  up: {override: replace, period: 1h, timeout: 30s, threshold: 1, exec: {command: "true ${ports.web}"}}`)
	pids := w.untilCopies("web", 2)
	c.Assert(w.refresh("up").Error, Equals, "")
	w.add("typo", `checks: {up: {override: merge, exec: {command: "false ${ports.web}"}}}`)
	w.probeUntilStatusSays("up", "rolled back")

	c.Assert(syscall.Kill(pids[1], syscall.SIGKILL), IsNil)
	pids = w.checkReplaced("web", pids, 1)
	w.until("both copies answer", func() bool { return slices.Equal(w.answerers(), ascending(pids...)) })

	c.Check(w.merge("web", "environment: {V: new}").Err, Equals, "")
	w.checkReplaced("web", pids, 0, 1)
}

// runWithPIDCheck starts "app" with a check that restarts it. Each probe appends its variable MAINPID and its word
// $MAINPID to $WORK/probed, and fails if $WORK/sick.PID exists.
func (s *replicasSuite) runWithPIDCheck(c *C, settings ...string) *daemon {
	d := s.scripted(c, "exec sleep 600", append(settings, atOnce, "on-check-failure: {up: restart}")...)
	d.write("probe.sh", d.expand(`echo "$MAINPID $1" >>$WORK/probed; test ! -e "$WORK/sick.$1"`))
	d.write("pebble/layers/002-check.yaml", d.expand(`
		checks:
		  up: {override: replace, period: 1h, timeout: 30s, threshold: 1,
		       exec: {command: sh $WORK/probe.sh $MAINPID}}`))
	return d.start().settle()
}

func (s *replicasSuite) TestAnExecCheckGetsTheMainPID(c *C) {
	d := s.runWithPIDCheck(c)
	for range 2 {
		d.checkSupervises("app")
		d.untilStatus(client.StateOK)
		d.refresh("up")
		c.Check(d.lines("probed"), Contains, fmt.Sprintf("%d %[1]d", d.service("app").PID))
	}

	d.do(d.Stop(d.ctx, "app"))
	probed := d.read("probed")
	c.Check(d.refresh("up").Error, Not(Equals), "")
	c.Check(d.read("probed"), Equals, probed, Commentf("with no process, the check fails without running"))
}

func (s *replicasSuite) TestACheckOfTheMainPIDRestartsOnlyTheCopyThatFails(c *C) {
	d := s.runWithPIDCheck(c, "replicas: 3")
	pids := d.untilCopies("app", 3)
	d.refresh("up")
	for _, pid := range pids {
		c.Check(d.lines("probed"), Contains, fmt.Sprintf("%d %[1]d", pid))
	}

	// A failure counts only against a process that is at least one period old.
	d.add("often", "checks: {up: {override: merge, period: 1s, timeout: 1s, threshold: 2}}")
	d.write(fmt.Sprint("sick.", pids[2]), "")
	d.until("copy 2 is stopped", func() bool {
		c.Assert(d.check("up").Status, Equals, client.CheckUp)
		return !isRunning(pids[2])
	})
	d.checkReplaced("app", pids, 2)
}

func (s *replicasSuite) TestTheWatchdogRestartsOnlyTheCopyThatFallsSilent(c *C) {
	needPrograms(c, "python3")
	d := s.scripted(c, "exec python3 watched.py", "replicas: 2", "watchdog: 2s", "ready: {notify: true}")
	d.write("watched.py", string(must(os.ReadFile("testdata/workers/watched.py"))(c)))
	pids := d.start().settle().untilCopies("app", 2)
	d.until("a copy logs its interval", func() bool {
		return strings.Contains(d.cli("logs"), "[app#0] WATCHDOG_USEC=2000000\n")
	})
	// By the second hang, copy 0 has outlived two whole intervals.
	for range 2 {
		d.write(fmt.Sprint("hang.", pids[1]), "")
		pids = d.checkReplaced("app", pids, 1)
		d.untilNoted("app", "2 of 2")
	}
	c.Check(d.reasons("app", 1), Contains, "it sent no WATCHDOG=1 for 2s (watchdog)")
}

func (s *replicasSuite) TestMaxLifetimeReplacesCopiesWithoutACrashOrALostRequest(c *C) {
	w := s.runProxiedSite(c, "replicas: 2, ready: {port: web}, update: {order: start-first}", "")
	pids := w.untilCopies("web", 2)
	stopAsking := keepAsking(c, "http://"+w.address(), isPID)
	defer stopAsking()
	w.add("lifetime", "services: {web: {override: merge, max-lifetime: 1s}}")
	w.checkReplaced("web", pids, 0, 1)
	c.Check(stopAsking(), testutil.Above, int64(0))
	for replica := range pids {
		c.Check(w.reasons("web", replica), Matches, `(?s).*it ran for \S+ of its 1s \(max-lifetime\).*`)
	}
	c.Check(*w.service("web").Crashes, Equals, 0)
}

func (s *replicasSuite) TestSuccessCodesDecideWhetherAJobIsDone(c *C) {
	d := s.run(c, `
		services:
		  job: {override: replace, type: oneshot, command: sh $WORK/job.sh, success-codes: [3, 143]}`)
	for script, want := range map[string]client.ChangeStatus{
		"exit 3":        client.ChangeDone,
		"kill -TERM $$": client.ChangeDone,
		"exit 4":        client.ChangeError,
		"exit 0":        client.ChangeError,
	} {
		d.write("job.sh", script)
		c.Check(d.try(d.Start(d.ctx, "job")).Status, Equals, want, Commentf("%s", script))
	}
}

func (s *replicasSuite) TestASignalReachesEveryCopy(c *C) {
	d := s.scripted(c, `
		trap 'echo $$ >>signalled' USR1
		echo $$ >>trapping
		while :; do sleep 0.05; done 2>/dev/null`, atOnce, "replicas: 3").start().settle()
	pids := d.untilCopies("app", 3)
	d.until("each copy has set its trap", func() bool { return len(d.lines("trapping")) == 3 })
	d.cli("signal", "SIGUSR1", "app")
	d.until("three signals have come", func() bool { return len(d.lines("signalled")) >= 3 })
	for _, pid := range pids {
		c.Check(d.lines("signalled"), Contains, strconv.Itoa(pid))
	}
	d.checkReplaced("app", pids)
}

func (s *replicasSuite) TestARollbackOfCopiesOutlastsTheDaemon(c *C) {
	// The bad release works on copy 0, so the rollback has a changed copy to take back.
	d := s.scripted(c, `
		echo "$RELEASE $COPY" >>started
		[ "$RELEASE $COPY" = "bad 1" ] && exit 1
		touch up.$$
		exec sleep 600`,
		"replicas: 3", `environment: {RELEASE: good, COPY: "${replica}"}`,
		"ready: {check: up}", "update: {on-failure: rollback}")
	d.write("pebble/layers/002-check.yaml", d.expand(`
		checks:
		  up: {override: replace, exec: {command: "sh -c 'test -e $WORK/up.$MAINPID'"}}`))
	pids := d.start("--persist-layers").settle().untilCopies("app", 3)
	c.Check(d.merge("app", "environment: {RELEASE: bad}").Err, Contains, "rolled back")
	d.until("copy 0 has gone back", func() bool { return strings.Count(d.read("started"), "good 0\n") == 2 })
	d.checkReplaced("app", pids, 0, 1)
	c.Check(d.lines("started")[3:], DeepEquals, []string{"bad 0", "bad 1", "good 1", "good 0"})

	c.Assert(d.stop(), Equals, 0)
	d.write("started", "")
	d.start("--persist-layers").settle().untilCopies("app", 3)
	d.untilNoted("app", "3 of 3")
	c.Check(slices.Sorted(slices.Values(d.lines("started"))), DeepEquals, []string{"good 0", "good 1", "good 2"})
	c.Check(d.statusText(), Matches, `(?s)degraded\n.*rolled back.*`)
	c.Check(d.cli("plan"), Contains, "RELEASE: bad")
}

func (s *replicasSuite) TestCopiesRaiseOneNoticeBetweenThem(c *C) {
	d := s.scripted(c, "exec sleep 600", atOnce, "replicas: 3", "notify: [ready, exit]", "on-failure: ignore")
	pids := d.start().settle().untilCopies("app", 3)
	checkNotice := func(state string, occurrences int) {
		var notices []client.Notice
		d.until("a notice says "+state, func() bool {
			notices = must(d.Notices(d.ctx, client.NoticeFilter{Keys: []string{"pebble.local/service/app"}}))(c)
			return len(notices) == 1 && notices[0].LastData["state"] == state
		})
		c.Check(notices[0].Occurrences, Equals, occurrences)
	}
	checkNotice("ready", 1)

	c.Assert(syscall.Kill(pids[0], syscall.SIGKILL), IsNil)
	d.untilNoted("app", "2 of 3")
	checkNotice("ready", 1)
	d.kill("app")
	d.untilService("app", client.ServiceError)
	checkNotice("exited", 2)
}
