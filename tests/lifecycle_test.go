package tests

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/proc"
)

// lifecycleSuite tests schedules, the exit action, and the keys job-timeout, restart-limit, stop-command
// and health.
type lifecycleSuite struct{ fixture }

var _ = suite(&lifecycleSuite{})

// scheduledJob returns a layer whose job records each run in $WORK/runs, and fails while $WORK/broken
// exists. The argument keys gives the schedule.
func scheduledJob(keys string) string {
	return `
		services:
		  job: {override: replace, type: oneshot, startup: enabled,
		        command: "sh -c 'echo x >>runs; ! cat broken'", ` + keys + "}"
}

func (s *lifecycleSuite) TestOnlyItsScheduleOrAStartRunsAJob(c *C) {
	d := s.run(c, scheduledJob(`cron: "0 0 1 1 *"`))
	d.add("new", "services: {job: {override: merge, environment: {V: 2}}}")
	c.Check(d.replan().Tasks, HasLen, 0)
	c.Check(d.cli("status"), Equals, "ok\n")
	c.Check(d.events("job"), HasLen, 0)
	next := d.service("job").NextRun
	c.Check(next.Local().Format("01-02 15:04"), Equals, "01-01 00:00")

	d.do(d.Start(d.ctx, "job"))
	c.Check(d.lines("runs"), HasLen, 1)
	c.Check(d.service("job").NextRun, Equals, next)
	d.do(d.Stop(d.ctx, "job"))
	c.Check(d.service("job").NextRun, Equals, time.Time{})
	c.Check(d.statusText(), Contains, "its schedule is paused")
	d.replan()
	c.Check(d.service("job").NextRun, Equals, next)
	c.Check(d.lines("runs"), HasLen, 1)
	c.Check(d.tryAdd("needy", "services:"+idler("web", "requires: [job]")), Contains, "schedule")
}

func (s *lifecycleSuite) TestAFailedRunIsDegradedUntilOneSucceeds(c *C) {
	d := s.newDaemon(c, scheduledJob("every: 50ms"))
	broken := d.write("broken", "disk full\n")
	d.start().untilStatus(client.StateDegraded)
	d.until("it has run a few times more", func() bool {
		// On a busy machine a run may outlast the interval, and the status then gives the skipped runs instead.
		status := d.statusText()
		c.Assert(status, Matches, `(?s)degraded\n.*(exited with code 1.*disk full|has skipped).*`)
		return len(d.lines("runs")) > 5 && strings.Contains(status, "its last run failed")
	})
	c.Assert(os.Remove(broken), IsNil)
	d.untilStatus(client.StateOK)
}

func (s *lifecycleSuite) TestARunWaitsForWhatTheJobRequires(c *C) {
	const job = `
		  job: {override: replace, type: oneshot, startup: enabled, command: touch ran, every: 20ms, requires: [db]}`
	d := s.run(c, flakyDB+job+wellCheck)
	d.untilNoted("job", `held: "db" did not start`)
	c.Check(d.events("job"), HasLen, 0)
	d.write("well", "")
	d.until("it runs", func() bool { return len(d.events("job")) > 0 })
}

func (s *lifecycleSuite) TestAJobThatTimesOutHasFailedWhateverItsCode(c *C) {
	d := s.run(c, "services:"+idler("app", "requires: [job]")+`
	  job:
	    override: replace
	    type: oneshot
	    job-timeout: 500ms
	    command: "sh -c 'trap \"exit 0\" TERM; sleep 600 & wait'"`, "--hold")
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, "job timed out after 500ms")
	d.untilStatus(client.StateFailed)
	c.Check(d.events("app"), HasLen, 0)
}

// crashLoop is a layer whose service always exits with code 3. Its %s takes more keys, separated by commas.
const crashLoop = `
	services:
	  web: {override: replace, startup: enabled, command: "sh -c 'echo last words; exit 3'", backoff-delay: 1ms, %s}`

func (s *lifecycleSuite) TestTheFailureAfterTheRestartLimitIsFinal(c *C) {
	d := s.run(c, fmt.Sprintf(crashLoop, "restart-limit: {count: 3}"))
	c.Check(d.untilStatus(client.StateFailed).Reasons[0].Message, Matches,
		`(?s)gave up at its restart-limit of 3 in 10m0s: exited with code 3.*last words`)
	web := d.service("web")
	c.Check([]any{web.Current, *web.Restarts, *web.Crashes}, DeepEquals, []any{client.ServiceError, 3, 3})
	d.try(d.Start(d.ctx, "web"))
	d.untilStatus(client.StateFailed)
	c.Check(d.restarts("web"), Equals, 7, Commentf("a request clears the count"))

	d = s.run(c, fmt.Sprintf(crashLoop, "backoff-factor: 1, restart-limit: {count: 3, within: 1ms}"))
	d.until("old restarts do not count", func() bool { return d.restarts("web") > 10 })
}

func (s *lifecycleSuite) TestRestartsByACheckCountTowardsTheLimit(c *C) {
	const keys = "backoff-delay: 1ms, restart-limit: {count: 2}, on-check-failure: {up: restart}"
	d := s.run(c, "services:"+idler("web", keys)+`
	checks: {up: {override: replace, period: 50ms, threshold: 1, exec: {command: "false"}}}`)
	d.untilNoted("web", "gave up")
	c.Check(d.restarts("web"), Equals, 2)
}

func (s *lifecycleSuite) TestAServiceEndsTheDaemonWithItsOwnCode(c *C) {
	for keys, want := range map[string]struct {
		code int
		says string
	}{
		`on-failure: exit`:                                           {3, "last words"},
		`on-failure: shutdown`:                                       {10, "last words"},
		`on-success: exit, command: echo bye`:                        {0, "bye"},
		`on-failure: exit, command: "sh -c 'echo ouch; kill -9 $$'"`: {137, "ouch"},
		`on-failure: exit, command: /no/such`:                        {127, "no such file"},
		`restart-limit: {count: 1, then: exit}`:                      {3, "last words"},
		`restart-limit: {count: 1, then: shutdown}`:                  {10, "last words"},
	} {
		d := s.newDaemon(c, fmt.Sprintf(crashLoop, ""))
		d.write("pebble/layers/002-keys.yaml", "services: {web: {override: merge, "+keys+"}}")
		_, stderr, code := d.tryCLI("run")
		c.Check(code, Equals, want.code, Commentf("%s", keys))
		c.Check(stderr, Matches, `(?s).*Its last output:\n[^\n]*`+want.says+`[^\n]*\n`, Commentf("%s", keys))
	}
}

func (s *lifecycleSuite) TestAStopCommandRunsBeforeTheSignal(c *C) {
	const stopCommand = `stop-command: "sh -c 'echo command $V $MAINPID $0 >>events' $MAINPID"`
	d := s.runTracked(c, [2]string{"web", "startup: enabled, environment: {V: own}, " + stopCommand})
	pid := d.service("web").PID
	d.do(d.Stop(d.ctx, "web"))
	c.Check(d.lines("events"), DeepEquals, []string{"start web", fmt.Sprint("command own ", pid, " ", pid), "stop web"})
}

func (s *lifecycleSuite) TestAStopCommandHasOnlyTheKillDelay(c *C) {
	d := s.run(c, "services:"+
		idler("hangs", `kill-delay: 500ms, stop-command: "sh -c 'echo $$ >command; exec sleep 600'"`)+
		idler("fails", "kill-delay: 1h, stop-command: /no/such"))
	c.Check(fmt.Sprint(d.do(d.Stop(d.ctx, "hangs")).Tasks[0].Log), Contains,
		"stop-command that has not ended at kill-delay")
	c.Check(d.service("hangs").LastExit.Signal, Equals, "SIGTERM")
	d.until("the command has ended too", func() bool { return !isRunning(d.pidIn("command")) })
	c.Check(fmt.Sprint(d.do(d.Stop(d.ctx, "fails")).Tasks[0].Log), Contains, "stop-command fails")
}

func (s *lifecycleSuite) TestHealthWaitsForServicesThatAskForIt(c *C) {
	d := s.newDaemon(c, migration("health: ready")+
		idler("web", "health: ready")+
		idler("off", "health: ready, enabled-if: NO_SUCH_VARIABLE"))
	healthy := func() (levels []client.CheckLevel) {
		for _, level := range []client.CheckLevel{"", client.LevelReady, client.LevelAlive} {
			if must(d.Healthy(d.ctx, client.CheckFilter{Level: level}))(c) {
				levels = append(levels, level)
			}
		}
		return levels
	}
	onlyAlive := []client.CheckLevel{client.LevelAlive}
	broken := d.write("broken", "")
	d.start().settle()
	c.Check(healthy(), DeepEquals, onlyAlive)
	c.Assert(os.Remove(broken), IsNil)
	d.replan()
	c.Check(healthy(), HasLen, 3)
	d.do(d.Stop(d.ctx, "web"))
	c.Check(healthy(), DeepEquals, onlyAlive)
}

func (s *lifecycleSuite) TestAFollowedDaemonIsTheMainProcess(c *C) {
	needPrograms(c, "setsid")
	d := s.run(c, `
		services:
		  web:
		    override: replace
		    startup: enabled
		    stop-mode: tree
		    stop-command: sh -c 'echo $MAINPID >stopped'
		    command: setsid --fork sh -c 'echo $$ >pid; exec sleep 600'`)
	c.Check(d.service("web").PID, Equals, d.pidIn("pid"))
	d.do(d.Stop(d.ctx, "web"))
	c.Check(d.pidIn("stopped"), Equals, d.pidIn("pid"))
}

func (s *lifecycleSuite) TestGivingUpEndsWhatIsLeftAndSparesCleanExits(c *C) {
	d := s.run(c, `
		services:
		  forks:
		    override: replace
		    startup: enabled
		    command: "sh -c 'sleep 600 & echo $! >>workers; exit 1'"
		    backoff-delay: 1ms
		    restart-limit: {count: 1}
		  recycles:
		    override: replace
		    startup: enabled
		    command: sleep 0.1
		    ready: {delay: 0s}
		    backoff-delay: 1ms
		    backoff-limit: 1ms
		    restart-limit: {count: 1}`)
	d.untilNoted("forks", "gave up")
	d.until("its last worker has gone", func() bool { return !isRunning(must(strconv.Atoi(d.lines("workers")[1]))(c)) })
	d.until("a clean exit after a whole life is no failure", func() bool { return d.restarts("recycles") > 3 })
}

func (s *lifecycleSuite) TestAnAbortEndsOneRunAndNotTheSchedule(c *C) {
	d := s.run(c, scheduledJob("every: 1h"))
	d.add("slow", "services: {job: {override: merge, command: sleep 600}}")
	start := must(d.Start(d.ctx, "job"))(c)
	d.untilService("job", client.ServiceActive)
	must(d.AbortChange(d.ctx, start))(c)
	d.untilNoted("job", "scheduled")
	d.untilStatus(client.StateOK)
}

func (s *lifecycleSuite) TestNoStopSignalLeavesTheServiceToFinish(c *C) {
	for _, mode := range []string{"group", "tree", "leader"} {
		d := s.scripted(c, `
			trap 'echo signal >>events' TERM CONT
			echo $$ >pid
			until [ -e go ]; do sleep 0.05; done
			echo finished >>events`,
			atOnce, "stop-signal: none", "stop-command: touch asked", "kill-delay: 1h", "stop-mode: "+mode)
		d.start().settle().pidIn("pid")
		stop := must(d.Stop(d.ctx, "app"))(c)
		d.until("the stop-command has ended", func() bool {
			_, err := os.Stat(d.path("asked"))
			return err == nil && len(d.children()) == 1
		})
		d.write("go", "")
		d.do(stop, nil)
		c.Check(d.lines("events"), DeepEquals, []string{"finished"})
	}

	d := s.run(c, "services:"+idler("deaf", "stop-signal: none, kill-delay: 50ms"))
	d.do(d.Stop(d.ctx, "deaf"))
	c.Check(d.service("deaf").LastExit.Signal, Equals, "SIGKILL")
}

func (s *lifecycleSuite) TestAStopThatBeginsWithNoSignalWakesASuspendedProcess(c *C) {
	for _, keys := range []string{"stop-signal: none", "stop-command: sh -c 'until [ -s done ]; do sleep 0.05; done'"} {
		d := s.scripted(c, `
			echo $$ >pid
			kill -STOP $$
			echo finished >done`,
			atOnce, keys, "kill-delay: 1h")
		pid := d.start().settle().pidIn("pid")
		d.until("it is suspended", func() bool { return must(proc.ReadStat(pid))(c).Stopped })
		d.do(d.Stop(d.ctx, "app"))
		c.Check(d.read("done"), Equals, "finished\n")
	}
}

func (s *lifecycleSuite) TestSIGTERMStandsInForAStopCommandThatCannotRun(c *C) {
	d := s.run(c, "services:"+idler("app", "stop-signal: none, stop-command: /no/such, kill-delay: 10s"))
	d.do(d.Stop(d.ctx, "app"))
	c.Check(d.service("app").LastExit.Signal, Equals, "SIGTERM")
}

func (s *lifecycleSuite) TestDisablingAScheduledJobClearsItsLastFailure(c *C) {
	d := s.run(c, `services: {job: {override: replace, type: oneshot, startup: enabled, every: 1h, command: "false"}}`)
	d.try(d.Start(d.ctx, "job"))
	c.Check(d.untilReason("job", "its last run failed").Status, Equals, client.StateDegraded)
	d.add("off", "services: {job: {override: merge, startup: disabled}}")
	d.replan()
	d.untilStatus(client.StateOK)

	// A run that is asked for while the job is disabled fails as any job does.
	d.try(d.Start(d.ctx, "job"))
	d.untilStatus(client.StateFailed)
}

func (s *lifecycleSuite) TestAStopNamesTheSchedulesThatItPauses(c *C) {
	d := s.run(c, "services:"+idler("db", "summary: database")+`
		  backup: {override: replace, type: oneshot, startup: enabled, every: 1h, requires: [db], command: "true"}`)
	_, stderr, _ := d.tryCLI("stop", "db")
	c.Check(stderr, Equals, "Also stopped: backup\n")
}

func (s *lifecycleSuite) TestAJobThatSkipsRunsIsDegradedAndItsRunsAreNoRestarts(c *C) {
	d := s.run(c, `
		services:
		  job: {override: replace, type: oneshot, startup: enabled, every: 200ms,
		        command: "sh -c 'echo x >>runs; until [ -e go ]; do sleep 0.05; done'"}`)
	c.Check(d.untilReason("job", "has skipped").Status, Equals, client.StateDegraded)
	d.write("go", "")
	d.untilStatus(client.StateOK)
	d.until("it has run often", func() bool { return len(d.lines("runs")) > 3 })
	c.Check(d.restarts("job"), Equals, 0)
	c.Check(d.scrape()["pebble_service_restarts_total,job,request"], Equals, 0.0)
}

func (s *lifecycleSuite) TestTheChecksOfAServiceThatIsSwitchedOffDoNotRun(c *C) {
	d := s.run(c, "services:"+idler("app", "on-check-failure: {shared: ignore}")+`
		  extra:
		    override: replace
		    command: sleep 600
		    enabled-if: UNSET
		    on-check-failure: {own: ignore, shared: ignore}
		checks:
		  own: {override: replace, level: alive, period: 10ms, threshold: 1, exec: {command: "false"}}
		  shared: {override: replace, period: 1h, exec: {command: "true"}}`)
	d.replan()
	c.Check(d.check("own").Status, Equals, client.CheckInactive)
	c.Check(d.check("shared").Status, Equals, client.CheckUp)
	c.Check(d.cli("status"), Equals, "ok\n")

	d.do(d.Start(d.ctx, "extra"))
	d.untilCheck("own", client.CheckDown)
	d.do(d.Stop(d.ctx, "extra"))
	d.untilCheck("own", client.CheckInactive)
	d.checkHealthy()

	d.add("on", "services: {extra: {override: merge, enabled-if: PATH}}")
	d.untilCheck("own", client.CheckDown)
}

func (s *lifecycleSuite) TestMetricsNameWhatHasFailed(c *C) {
	d := s.newDaemon(c, scheduledJob("every: 1h"))
	broken := d.write("broken", "")
	d.start().add("more", "services:"+idler("fine", "")+`
		  absent: {override: replace, startup: enabled, command: /no/such}
		  crashes: {override: replace, startup: enabled, command: "false"}`)
	d.try(d.Replan(d.ctx))
	d.try(d.Start(d.ctx, "job"))
	for name, failed := range map[string]float64{"job": 1, "absent": 1, "crashes": 1, "fine": 0} {
		value, has := d.scrape()["pebble_service_failed,"+name]
		c.Check(has && value == failed, Equals, true, Commentf("%s has %v", name, value))
	}
	c.Check(d.scrape()["pebble_job_last_success_timestamp_seconds,job"], Equals, 0.0)

	c.Assert(os.Remove(broken), IsNil)
	before := time.Now().Unix()
	d.do(d.Start(d.ctx, "job"))
	c.Check(d.scrape()["pebble_service_failed,job"], Equals, 0.0)
	c.Check(int64(d.scrape()["pebble_job_last_success_timestamp_seconds,job"]) >= before, Equals, true)
}

func (s *lifecycleSuite) TestAJobWhoseRequirementIsNeverReadySkipsRuns(c *C) {
	d := s.newDaemon(c, `
		services:
		  job: {override: replace, type: oneshot, startup: enabled, command: "true", every: 100ms, requires: [db]}
		  db: {override: replace, command: sleep 600, ready: {notify: true, timeout: 1h}}`).start()
	d.untilReason("job", `as an earlier one waits for "db"`)
	c.Check(d.scrape()["pebble_service_failed,job"], Equals, 1.0)
}

func (s *lifecycleSuite) TestAStopCommandThatDoesNotEndItsServiceIsWarnedOf(c *C) {
	d := s.run(c, "services:"+idler("db", `stop-command: echo NOAUTH, stop-signal: none, kill-delay: 2s`))
	d.do(d.Stop(d.ctx, "db"))
	c.Check(d.cli("history", "db"), Contains, "NOAUTH")
	d.untilWarned("was killed at its kill-delay, as its stop-command did not end it")
}

func (s *lifecycleSuite) TestAStopCommandThatHangsIsFollowedBySIGTERMEvenWithNoStopSignal(c *C) {
	d := s.run(c, "services:"+idler("db", "stop-command: sleep 600, stop-signal: none, kill-delay: 50ms"))
	d.do(d.Stop(d.ctx, "db"))
	c.Check(d.service("db").LastExit.Signal, Equals, "SIGTERM")
}
