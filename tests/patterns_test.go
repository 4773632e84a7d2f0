package tests

import (
	"fmt"
	"strings"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// patternsSuite tests the commands that take shell-style patterns for services.
type patternsSuite struct{ fixture }

var _ = suite(&patternsSuite{})

// greeters returns a layer of disabled services that each print one line. Upstream knows all its keys.
func greeters(names ...string) string {
	layer := "services:"
	for _, name := range names {
		layer += fmt.Sprintf("\n  %q: {override: replace, command: sh -c 'echo hello; exec sleep 600'}", name)
	}
	return layer
}

// activeServices returns the names of the active services, with spaces between them.
func (d *daemon) activeServices() string {
	var names []string
	for _, service := range must(d.Services(d.ctx))(d.c) {
		if service.Current == client.ServiceActive {
			names = append(names, service.Name)
		}
	}
	return strings.Join(names, " ")
}

// checkPatterns needs a daemon of greeters("db", "w-1", "w-a/b").
func checkPatterns(c *C, d *daemon) {
	d.cli("start", "w-*")
	c.Check(d.activeServices(), Equals, "w-1 w-a/b")
	c.Check(d.cli("services", "w-*"), Matches, `Service .*\nw-1 .*\nw-a/b .*\n`)
	c.Check(d.cli("services", "w-?", "db,w-1"), Matches, `Service .*\ndb .*\nw-1 .*\n`)
	d.until("both have written", func() bool { return strings.Count(d.cli("logs", "w-*"), "hello") == 2 })
	c.Check(d.cli("logs", "w-[0-9]"), Matches, `\S+ \[w-1\] hello\n`)
	_, stderr, code := d.tryCLI("restart", "w-?", "d?")
	c.Check(code, Equals, 0)
	c.Check(stderr, Equals, "")
	c.Check(d.activeServices(), Equals, "db w-1 w-a/b")
	_, stderr, code = d.tryCLI("stop", "[!d]*")
	c.Check(code, Equals, 0)
	c.Check(stderr, Equals, "")
	c.Check(d.activeServices(), Equals, "db")
}

func (s *patternsSuite) TestCommandsActOnTheMatches(c *C) {
	checkPatterns(c, s.run(c, greeters("db", "w-1", "w-a/b")))
}

func (s *upstreamSuite) TestPatterns(c *C) {
	checkPatterns(c, s.startPeer(s.newDaemon(c, greeters("db", "w-1", "w-a/b"))))
}

func (s *patternsSuite) TestAnExactNameWins(c *C) {
	d := s.run(c, greeters("w*", "w1", "x["))
	d.cli("start", "w*", "x[")
	c.Check(d.activeServices(), Equals, "w* x[")
	c.Check(d.cli("services", "w*"), Matches, `Service .*\nw\* .*\n`)
}

func (s *patternsSuite) TestNoMatchNeverMeansAllServices(c *C) {
	d := s.run(c, greeters("db", "web"))
	d.cli("start", "db")
	d.until("db has written", func() bool { return d.cli("logs") != "" })
	changes := d.cli("changes", "--abs-time")
	for _, command := range []string{"start", "stop", "restart", "reload"} {
		_, stderr, code := d.tryCLI(command, "*", "x-*")
		c.Check(code, Equals, 1)
		c.Check(stderr, Equals, "error: no service matches \"x-*\"\n")
	}
	c.Check(d.cli("changes", "--abs-time"), Equals, changes)
	for _, command := range []string{"services", "logs"} {
		stdout, stderr, code := d.tryCLI(command, "x-*")
		c.Check(code, Equals, 0)
		c.Check(stdout, Equals, "")
		c.Check(stderr, Matches, `(?s)No service is named "x-\*"; the nearest is .*`)
	}
}

func (s *patternsSuite) TestAMalformedPatternIsAnError(c *C) {
	d := s.run(c, greeters("web"))
	for _, command := range []string{"start", "stop", "restart", "reload", "services", "logs"} {
		_, stderr, code := d.tryCLI(command, "web", "w[0-")
		c.Check(code, Equals, 1)
		c.Check(stderr, Equals, `error: invalid pattern "w[0-": a "[" has no closing "]"`+"\n")
	}
	c.Check(d.activeServices(), Equals, "")
}

func (s *patternsSuite) TestTheRefusalOfAReloadStands(c *C) {
	d := s.run(c, "services:"+idler("x-1", "reload-command: touch $WORK/reloaded")+idler("x-2", ""))
	_, stderr, code := d.tryCLI("reload", "x-*")
	c.Check(code, Equals, 1)
	c.Check(stderr, Matches, `error: .*"x-2".*\n`)
	d.cli("reload", "x-[1]")
}
