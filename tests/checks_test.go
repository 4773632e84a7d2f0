package tests

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// checksSuite tests how checks fail, what a failure does to services, and how checks start and stop.
type checksSuite struct{ fixture }

var _ = suite(&checksSuite{})

func (d *daemon) healthy(level client.CheckLevel) bool {
	return must(d.Healthy(d.ctx, client.CheckFilter{Level: level}))(d.c)
}

func (s *checksSuite) TestEachKindSaysWhyItFails(c *C) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Key") != "k" {
			http.Error(w, "1\n2\n3\n4\n5\n6", http.StatusForbidden)
		}
	}))
	defer server.Close()
	port := freePort(c)
	d := s.run(c, fmt.Sprintf(`
		services:
		  web: {override: replace, command: x, environment: {A: web, B: web}}
		checks:
		  open: {override: replace, period: 1h, timeout: 1m, http: {url: %[1]q, headers: {X-Key: k}}}
		  http: {override: replace, period: 1h, timeout: 1m, http: {url: %[1]q}}
		  tcp: {override: replace, period: 1h, timeout: 1m, tcp: {port: %[2]d}}
		  exec:
		    override: replace
		    startup: disabled
		    period: 1h
		    timeout: 1m
		    exec: {command: "sh -c 'echo $A $B; exit 3'", service-context: web, environment: {B: check}}
		  slow: {override: replace, period: 1h, timeout: 100ms, exec: {command: sleep 600}}`, server.URL, port))
	for check, want := range map[string]string{
		"open": "",
		"http": "non-2xx status code 403; 1\n2\n3\n4\n5",
		"tcp":  fmt.Sprintf("dial tcp 127.0.0.1:%d: connect: connection refused", port),
		"exec": "exit status 3; web check",
		"slow": "check timed out after 100ms",
	} {
		c.Check(d.refresh(check).Error, Equals, want)
	}
}

func (s *checksSuite) TestAStartPeriodHoldsReadinessBack(c *C) {
	d := s.run(c, `
		checks:
		  up:
		    override: replace
		    level: ready
		    period: 1h
		    threshold: 1
		    start-period: 1h
		    exec: {command: test -e up}`)
	info := d.refresh("up").Info
	c.Check([]any{info.Status, info.Failures, info.Starting}, DeepEquals, []any{client.CheckUp, 0, true})
	c.Check([]bool{d.healthy(client.LevelAlive), d.healthy(client.LevelReady)}, DeepEquals, []bool{true, false})
	d.write("up", "")
	c.Check(d.refresh("up").Info.Starting, Equals, false, Commentf("a pass ends the start period"))
	c.Check(d.healthy(client.LevelReady), Equals, true, Commentf("the ready check has passed"))
	c.Assert(os.Remove(d.path("up")), IsNil)
	c.Check(d.refresh("up").Info.Status, Equals, client.CheckDown)
}

func (s *checksSuite) TestActionsByBinding(c *C) {
	d := s.run(c, `
		services:
		  always:
		    override: replace
		    command: sleep 600
		    startup: enabled
		    backoff-delay: 1ms
		    on-check-failure: {up: restart}
		  once:
		    override: replace
		    command: sleep 600
		    startup: enabled
		    backoff-delay: 1ms
		    on-check-failure: {up: restart-once}
		  stopped: {override: replace, command: sleep 600, startup: enabled, on-check-failure: {up: restart}}
		  ignored: {override: replace, command: sleep 600, startup: enabled, on-check-failure: {up: ignore}}
		checks:
		  up: {override: replace, startup: disabled, period: 100ms, threshold: 2, exec: {command: "false"}}`)
	d.do(d.Stop(d.ctx, "stopped"))
	must(d.StartChecks(d.ctx, "up"))(c)
	d.until("three restarts", func() bool { return d.restarts("always") >= 3 && d.restarts("once") >= 1 })
	c.Check([]int{d.restarts("once"), d.restarts("stopped"), d.restarts("ignored")}, DeepEquals, []int{1, 0, 0})
	c.Check(d.service("stopped").Current, Equals, client.ServiceInactive)
	c.Check(d.service("ignored").Notes, DeepEquals, []string{"check up failed"})
	c.Check(d.healthy(""), Equals, false, Commentf("a check that is down counts, whatever its services do"))
}

func (s *checksSuite) TestAStoppedCheckWaitsForAReplan(c *C) {
	d := s.run(c, "checks: {up: {override: replace, period: 1h, exec: {command: 'false'}}}")
	d.refresh("up")
	c.Check(d.cli("stop-checks", "up"), Equals, "Checks stopped: up\n")
	d.add("other", "summary: unrelated")
	c.Check([]any{d.check("up").Status, d.check("up").Failures}, DeepEquals, []any{client.CheckInactive, 1})
	d.replan()
	c.Check([]any{d.check("up").Status, d.check("up").Failures}, DeepEquals, []any{client.CheckUp, 0})
}
