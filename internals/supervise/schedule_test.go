package supervise

import (
	"time"
	_ "time/tzdata" // so that the test needs no zone files

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

type scheduleSuite struct{}

var _ = Suite(&scheduleSuite{})

// runTimes replans a job at a time, and gives its next spawns on a fake clock. Each run takes a while.
func runTimes(c *C, keys, from string, takes time.Duration, count int) (times []string) {
	text := "services: {job: {override: replace, type: oneshot, startup: enabled, command: x, " + keys + "}}"
	layer, err := plan.Parse("job", "job", []byte(text))
	c.Assert(err, IsNil)
	p, err := new(plan.Plan).Restack([]*plan.Layer{layer})
	c.Assert(err, IsNil)
	now, err := time.Parse(time.RFC3339, from)
	c.Assert(err, IsNil)

	core := New(0)
	var running ProcessID
	var ends time.Time
	step := func(in Input) {
		for _, effect := range core.Step(now, in) {
			if spawn, isSpawn := effect.(Spawn); isSpawn {
				c.Assert(running, Equals, ProcessID(0), Commentf("two runs at once"))
				running, ends = spawn.Process, now.Add(takes)
				times = append(times, now.UTC().Format("02 15:04"))
				core.Step(now, Spawned{Process: running, Pid: 2})
			}
		}
	}
	step(Cleared{})
	step(PlanChanged{Plan: p})
	step(Request{Action: client.ServiceActionReplan})
	for len(times) < count {
		if now = earliest(core.Deadline(), ends); now.Equal(ends) {
			ended := running
			running, ends = 0, time.Time{}
			step(Exited{Process: ended, Exit: process.Exit{Code: len(times) % 2}})
		} else {
			step(Tick{})
		}
		step(Request{Action: client.ServiceActionReplan})
	}
	return times
}

// Paris is an hour ahead of UTC until 01:00 UTC on 31 March 2030, and two until 01:00 UTC on 27 October.
func (*scheduleSuite) TestRunTimes(c *C) {
	const paris = `cron: "CRON_TZ=Europe/Paris 30 2 * * *"`
	for _, t := range []struct {
		promise, keys, from string
		takes               time.Duration
		want                []string
	}{
		{
			"an interval counts from the replan, and does not drift",
			"every: 1h", "2030-01-01T00:10:00Z", time.Minute, []string{"01 01:10", "01 02:10", "01 03:10"},
		},
		{
			"a time that passes during a run is skipped",
			"every: 1h", "2030-01-01T00:00:00Z", 90 * time.Minute, []string{"01 01:00", "01 03:00", "01 05:00"},
		},
		{
			"a skipped local time runs as the gap ends",
			paris, "2030-03-29T12:00:00Z", time.Minute, []string{"30 01:30", "31 01:00", "01 00:30"},
		},
		{
			"a repeated local time runs once",
			paris, "2030-10-25T12:00:00Z", time.Minute, []string{"26 00:30", "27 00:30", "28 01:30"},
		},
	} {
		c.Check(runTimes(c, t.keys, t.from, t.takes, len(t.want)), DeepEquals, t.want, Commentf("%s", t.promise))
	}
}
