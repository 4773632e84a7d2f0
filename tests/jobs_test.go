package tests

import (
	"os"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// jobsSuite tests jobs, which are services of the type "oneshot".
type jobsSuite struct{ fixture }

var _ = suite(&jobsSuite{})

func (s *jobsSuite) TestRunsOnceForEachHashAndDaemon(c *C) {
	d := s.run(c, migration("startup: enabled"))
	c.Check(d.service("job").Notes, DeepEquals, []string{"done"})
	c.Check(d.cli("status"), Equals, "ok\n")
	c.Check(d.replan().Tasks, HasLen, 0)
	d.do(d.Restart(d.ctx, "app"))
	c.Check(d.lines("job.seen"), HasLen, 1)

	d.do(d.Start(d.ctx, "job"))
	d.do(d.Restart(d.ctx, "job"))
	c.Check(d.lines("job.seen"), HasLen, 3)

	d.add("more", "services: {job: {override: merge, environment: {V: new}}}")
	c.Check(d.untilStatus(client.StateStale).Reasons[0].Message, Equals, "was done with an old config (environment.V)")
	d.replan()
	c.Check(d.lines("job.seen"), DeepEquals, []string{"x", "x", "x", "xnew"})
	c.Check(d.restarts("app"), Equals, 1)

	d.stop()
	c.Check(d.start().settle().lines("job.seen"), HasLen, 5)
}

func (s *jobsSuite) TestCreates(c *C) {
	d := s.newDaemon(c, migration("creates: $WORK/made"))
	made := d.write("made", "")
	d.start().untilStatus(client.StateOK)
	c.Check(d.service("job").Notes, DeepEquals, []string{"done"})
	d.do(d.Start(d.ctx, "job"))
	c.Check(d.lines("job.seen"), HasLen, 0)

	c.Assert(os.Remove(made), IsNil)
	d.do(d.Start(d.ctx, "job"))
	c.Check(d.lines("job.seen"), HasLen, 1)
}

func (s *jobsSuite) TestFailureHoldsWhatFollowsUntilTheNextReplan(c *C) {
	d := s.newDaemon(c, migration("")+idler("later", "after: [job]"))
	broken := d.write("broken", "no such table\n")
	change := d.start("--hold").try(d.Replan(d.ctx))
	c.Check(change.Status, Equals, client.ChangeError)
	c.Check(change.Err, Contains, "job exited with code 1: no such table")
	status, _, _ := d.tryCLI("status")
	c.Check(status, Equals, d.expand(`failed
	job    exited with code 1, and will not be restarted; its last output:
	       no such table
	       fix it, then run: pebble replan
	app    was not started, as "job" did not start; it will start once that is done
	later  was not started, as "job" did not start; it will start once that is done
	`))

	c.Assert(os.Remove(broken), IsNil)
	d.replan()
	c.Check(d.cli("status"), Equals, "ok\n")
	c.Check(d.lines("job.seen"), HasLen, 2)
}

func (s *jobsSuite) TestAutoReplanRunsAJobAgain(c *C) {
	d := s.run(c, migration("startup: enabled, auto-replan: true, env-files: [-$WORK/env]"))
	d.write("env", "V=new")
	d.untilSeen("job", "x", "xnew")
}

func (s *jobsSuite) TestRetriesIfAsked(c *C) {
	d := s.newDaemon(c, migration("on-failure: restart, backoff-delay: 10ms, backoff-limit: 50ms"))
	broken := d.write("broken", "")
	d.start().until("it has been retried", func() bool { return len(d.lines("job.seen")) > 1 })
	c.Assert(os.Remove(broken), IsNil)
	d.untilNoted("job", "done")
}

func (s *jobsSuite) TestStopEndsARunningJob(c *C) {
	d := s.newDaemon(c, "services:"+idler("app", "after: [job]")+`
		  job: {override: replace, startup: enabled, type: oneshot, command: sleep 600}`).start()
	d.untilNoted("job", "job running")
	pid := d.service("job").PID
	d.do(d.Stop(d.ctx, "job"))
	c.Check(pid, Not(Runs))
	c.Check(d.settle().events("app"), HasLen, 0)
	c.Check(d.untilStatus(client.StateStopped).Reasons, HasLen, 2)
}
