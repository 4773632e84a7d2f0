package tests

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/testutil"
)

// webhookSuite tests the incident that this supervisor was written for: a healthy service has a check on
// the wrong port. The check must keep restarting the service, and a change of the port must restart it
// once.
type webhookSuite struct{ fixture }

var _ = suite(&webhookSuite{})

const webhookThreshold = 4

func (s *webhookSuite) TestRestartsGoOnUntilThePortIsCorrected(c *C) {
	right, wrong := freePort(c), freePort(c)
	d := s.newDaemon(c, webhookLayer(right, wrong)).start()
	shown := ""
	d.until("the fifth restart", func() bool {
		check := d.check("webhook-up")
		c.Assert(check.Failures <= webhookThreshold, Equals, true, Commentf("%+v", check))
		c.Assert(*check.Restarts == 0 || check.Status == client.CheckDown, Equals, true,
			Commentf("a restart made it look healthy"))
		shown += d.cli("checks")
		return *check.Restarts >= 5
	})
	c.Check(shown, Contains,
		fmt.Sprintf(`connection refused; service "admission-webhook" listens on %d, not %d`, right, wrong))
	c.Check(shown, Contains, "restart admission-webhook after")

	d.untilLogged(`a grace time of 2s`)
	log := d.log()
	beforeGrace, _, _ := strings.Cut(log, "a grace time of 1s")
	c.Check(strings.Count(beforeGrace, "Check \"webhook-up\" failure 4/4"), testutil.AtLeast, 4)
	counts := regexp.MustCompile(`(\d+)/4\b`).FindAllStringSubmatch(shown+log, -1)
	c.Check(len(counts), testutil.Above, 5*webhookThreshold)
	for _, count := range counts {
		c.Assert(must(strconv.Atoi(count[1]))(c) <= webhookThreshold, Equals, true, Commentf("%s", count[0]))
	}

	// After repeated restarts the check gives the process a grace time, during which its failures restart
	// nothing. So the only restart below is the replan's.
	d.add("base", webhookLayer(right, right))
	before := d.service("admission-webhook")
	c.Check(before.Changed, DeepEquals, []string{"check.webhook-up"})
	change := d.replan()
	d.untilStatus(client.StateOK)
	c.Check(d.restarts("admission-webhook"), Equals, *before.Restarts+1)
	c.Check(d.cli("health"), Equals, "healthy\n")
	const reason = `Service "admission-webhook" restarting: config changed (check.webhook-up)`
	c.Check(change.Tasks[1].Log, Contains, reason)
	d.untilLogged(reason)
}

func (s *webhookSuite) TestBreakingThePortRestartsAHealthyService(c *C) {
	port := freePort(c)
	d := s.run(c, webhookLayer(port, port))
	before := d.service("admission-webhook")
	d.add("base", strings.Replace(webhookLayer(port, freePort(c)), "250ms", "1h", 1))
	d.replan()
	after := d.service("admission-webhook")
	c.Check(*after.Restarts, Equals, *before.Restarts+1)
	c.Check(after.ConfigHash, Not(Equals), before.ConfigHash)
	c.Check(before.PID, Not(Runs))
}

func (s *webhookSuite) TestTheSameLayerRestartsNothing(c *C) {
	port := freePort(c)
	d := s.run(c, "")
	d.add("charm", webhookLayer(port, port))
	d.replan()
	before := d.service("admission-webhook")
	check := d.check("webhook-up")
	for range 100 {
		d.add("charm", webhookLayer(port, port))
		c.Assert(d.replan().Tasks, HasLen, 0)
	}
	c.Check(d.service("admission-webhook").PID, Equals, before.PID)
	c.Check(d.check("webhook-up").ChangeID, Equals, check.ChangeID)
}
