package tests

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// execSuite tests commands that clients run through the exec API.
type execSuite struct{ fixture }

var _ = suite(&execSuite{})

func (s *execSuite) TestStreamsAndExitCode(c *C) {
	d := s.run(c, "")
	var stdout, stderr strings.Builder
	p := must(d.Exec(d.ctx, client.ExecRequest{Command: []string{"sh", "-c", "cat; echo err >&2; exit 3"}},
		client.Streams{Stdin: strings.NewReader("in"), Stdout: &stdout, Stderr: &stderr}))(c)
	c.Check(must(p.Wait(d.ctx))(c), Equals, 3)
	c.Check([]string{stdout.String(), stderr.String()}, DeepEquals, []string{"in", "err\n"})
}

func (s *execSuite) TestServiceContextIncludesEnvFiles(c *C) {
	d := s.newDaemon(c, `
		services:
		  web:
		    override: replace
		    command: sleep 600
		    working-dir: /
		    env-files: [$WORK/web.env]
		    environment: {B: layer, C: layer}`)
	d.write("web.env", "A=file\nB=file\n")
	d.start()
	output := d.cli("exec", "--context", "web", "--env", "C=request", "--", "sh", "-c", "echo $A $B $C $(pwd)")
	c.Check(output, Equals, "file layer request /\n")
	_, stderr, _ := d.tryCLI("exec", "--context", "ghost", "true")
	c.Check(stderr, Contains, `context service "ghost" not found`)
}

func (s *execSuite) TestAnEscapedHolderOfThePipesCannotHoldATimeoutOpen(c *C) {
	needPrograms(c, "setsid")
	d := s.run(c, "")
	stdout, stderr, code := d.tryCLI("exec", "--timeout", "1s", "--", "sh", "-c",
		"setsid sleep 600 & echo $! >escaped; sleep 600 & echo $! >member; echo before; wait")
	c.Check(code, Not(Equals), 0)
	c.Check(stdout, Equals, "before\n")
	c.Check(stderr, Contains, "timed out after 1s")
	d.until("the group has gone", func() bool { return !isRunning(d.pidIn("member")) })
	c.Check(d.pidIn("escaped"), Runs)
}

func (s *execSuite) TestArgumentsAndEnvironmentStayPrivate(c *C) {
	d := s.run(c, "")
	d.cli("exec", "--env", "TOKEN=hush-1", "true", "hush-2")
	changes := string(must(json.Marshal(must(d.Changes(d.ctx, client.ChangeFilter{Select: client.ChangesAll}))(c)))(c))
	c.Check(d.stop(), Equals, 0)
	c.Check(d.log(), Contains, fmt.Sprintf(`"event":"authz_admin:%d,exec"`, os.Getuid()))
	for _, record := range []string{changes, d.log(), d.read("pebble/.pebble.journal")} {
		c.Check(record, Contains, `\"true\"`)
		c.Check(record, Not(Contains), "hush-")
	}
}

func (s *execSuite) TestLostClientEndsItsCommand(c *C) {
	d := s.run(c, "")
	cli := d.command("exec", "--", "sh", "-c", "sleep 600 & echo $! >child; wait")
	c.Assert(cli.Start(), IsNil)
	child := d.pidIn("child")
	c.Assert(cli.Process.Signal(syscall.SIGKILL), IsNil)
	c.Check(cli.Wait(), NotNil)
	d.until("the child has gone", func() bool { return !isRunning(child) })
}

func (s *execSuite) TestShutdownEndsCommands(c *C) {
	d := s.run(c, "")
	request := client.ExecRequest{Command: []string{"sh", "-c", "trap '' TERM; sleep 600 & echo $! >child; wait"}}
	p := must(d.Exec(d.ctx, request, client.Streams{}))(c)
	child := d.pidIn("child")
	c.Check(d.stop(), Equals, 0)
	c.Check(child, Not(Runs))
	d.start()
	c.Check(must(p.Wait(d.ctx))(c), Equals, 137)
}
