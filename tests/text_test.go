package tests

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// textSuite tests that hostile names and output cannot forge lines or drive a terminal wherever the
// daemon shows them, and that the values of environment variables are shown only to admins.
type textSuite struct{ fixture }

var _ = suite(&textSuite{})

// forgery tries to close a quote, begin a line and drive a terminal. It is written with the escapes that
// Go, JSON and YAML share.
const forgery = `x\"} 1\r\nFORGED\t\u001b[2J\u009b\"`

// forgeryText is forgery with its escapes decoded.
var forgeryText = strings.NewReplacer(
	`\"`, `"`, `\r`, "\r", `\n`, "\n", `\t`, "\t", `\u001b`, "\x1b", `\u009b`, "\u009b",
).Replace(forgery)

// forged is a layer that has the forgery in the names of a service and a check, and in their output.
var forged = strings.ReplaceAll(`
	services:
	  "TEXT":
	    override: replace
	    command: sh $WORK/say.sh
	    startup: enabled
	    ready: {delay: 10ms}
	  failing:
	    override: replace
	    command: sh -c 'cat $WORK/text; exit 1'
	    startup: enabled
	    on-failure: ignore
	checks:
	  "TEXT":
	    override: replace
	    period: 50ms
	    threshold: 1
	    exec: {command: "sh -c 'cat $WORK/text; exit 1'"}`, "TEXT", forgery)

func (s *textSuite) newForger(c *C) *daemon {
	d := s.newDaemon(c, forged)
	d.write("text", forgeryText+"\n")
	d.write("say.sh", "echo said; exec sleep 3600")
	return d
}

var forgedLineOrCode = regexp.MustCompile("(?m)^FORGED|[\r\x1b\u009b]")

func checkNotForged(c *C, what, text string) {
	c.Check(text, Contains, "FORGED", Commentf("%s", what))
	c.Check(forgedLineOrCode.FindString(text), Equals, "", Commentf("%s:\n%q", what, text))
}

func (s *textSuite) TestLogsTablesAndMetrics(c *C) {
	d := s.newForger(c).start().settle()
	d.untilCheck(forgeryText, client.CheckDown)
	d.add(forgeryText, "summary: any")
	// Stopping a check writes an audit event with the check's name.
	must(d.StopChecks(d.ctx, forgeryText))(c)
	must(d.StartChecks(d.ctx, forgeryText))(c)
	d.untilCheck(forgeryText, client.CheckDown)
	readReply(c, s.sendRaw(d, "GET /"+url.PathEscape(forgeryText)+" HTTP/1.0\r\n\r\n"))
	c.Assert(os.Mkdir(d.path(forgeryText), 0o755), IsNil)
	for _, args := range [][]string{
		{"services"}, {"checks"}, {"status"}, {"history"}, {"layers"}, {"changes"},
		{"logs", forgeryText}, {"tasks", d.check(forgeryText).PrevChangeID}, {"ls", "-l", d.work},
	} {
		stdout, _, _ := d.tryCLI(args...)
		checkNotForged(c, args[0], stdout)
	}

	// Prometheus's format escapes only newlines, quotes and backslashes. Other control characters may pass,
	// as its parsers end a line only at a newline.
	metric := regexp.MustCompile(`^(# .*|\w+\{(\w+="([^"\\]|\\["\\n])*",?)+\} \d+)\n$`)
	metrics := string(must(d.Metrics(d.ctx))(c))
	c.Check(metrics, Contains, "FORGED")
	for line := range strings.Lines(metrics) {
		c.Check(metric.MatchString(line), Equals, true, Commentf("%q", line))
	}

	d.stop()
	checkNotForged(c, "the log", d.log())
	var events []string
	for _, line := range d.lines("daemon.log") {
		c.Check(line, Matches, `\S+Z \[pebble\] .*`)
		if _, text, _ := strings.Cut(line, " [pebble] "); strings.HasPrefix(text, "{") {
			var audit struct{ Event string }
			c.Check(json.Unmarshal([]byte(text), &audit), IsNil)
			events = append(events, audit.Event)
		}
	}
	c.Check(strings.Join(events, " "), Contains, ","+forgeryText)
}

// Under --verbose, output is passed on unescaped, but each line of it must begin with the service's name.
func (s *textSuite) TestVerboseOutput(c *C) {
	d := s.newForger(c)
	var stdout bytes.Buffer
	d.prepare = func(cmd *exec.Cmd) { cmd.Stdout = &stdout }
	d.start("--verbose").settle().untilService("failing", client.ServiceError)
	d.stop()
	c.Check(stdout.String(), Contains, "[failing] FORGED")
	for line := range strings.Lines(stdout.String()) {
		c.Check(line, Matches, `\S+Z \[.*\n`)
	}
}

func (s *textSuite) TestMultipartHeader(c *C) {
	d := s.run(c, "")
	path := d.write(forgeryText, "content")
	target := "/v1/files?action=read&path=" + url.QueryEscape(path)
	_, form := readReply(c, s.sendRaw(d, "GET "+target+" HTTP/1.0\r\nAccept: multipart/form-data\r\n\r\n"))
	c.Check(form, Contains, "FORGED")
	c.Check(form, Not(Contains), "\nFORGED")
}

func (s *textSuite) TestSyslogFrame(c *C) {
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(c)
	defer listener.Close()
	c.Assert(listener.SetDeadline(time.Now().Add(patience)), IsNil)
	d := s.newForger(c).start().settle()
	d.add("target", fmt.Sprintf(`
		log-targets:
		  t:
		    override: replace
		    type: syslog
		    location: "tcp://%s"
		    services: [all]
		    labels: {"%s": "] %[2]s"}`, listener.Addr(), forgery))
	conn := must(listener.Accept())(c)
	defer conn.Close()
	c.Assert(conn.SetDeadline(time.Now().Add(patience)), IsNil)
	stream := bufio.NewReader(conn)
	// One service writes one line, and the other writes two.
	for range 3 {
		var size int
		must(fmt.Fscanf(stream, "%d ", &size))(c)
		frame := make([]byte, size)
		must(io.ReadFull(stream, frame))(c)
		c.Check(string(frame), Matches,
			`<13>1 \S+ \S+ [!-~]+ - - \[pebble@28978 [^ ="\]\pC]+="([^"\\\]\pC]|\\.)*"\] [^\n]*`)
	}
}

func (s *textSuite) TestEnvironmentValuesAreOnlyForAdmins(c *C) {
	d := s.newDaemon(c, `
		services:
		  app:
		    override: replace
		    command: sleep 3600
		    startup: enabled
		    ready: {delay: 10ms}
		    environment: {TOKEN: hush-layer}
		    env-files: [$WORK/env]
		checks:
		  down:
		    override: replace
		    period: 50ms
		    threshold: 1
		    exec: {command: "false", service-context: app, environment: {KEY: hush-check}}`)
	d.write("env", "FILE=hush-file\n")
	d.start().settle().untilCheck("down", client.CheckDown)
	d.add("new", "services: {app: {override: merge, environment: {TOKEN: hush-new}}}")
	d.replan()
	d.cli("exec", "--context", "app", "--env", "A=hush-exec", "true")
	for _, broken := range []string{"FILE=\"hush-unclosed\n", "hush-bare\n", "FILE=hush-\x00\n"} {
		d.write("env", broken)
		c.Check(d.try(d.Replan(d.ctx)).Status, Equals, client.ChangeError)
	}
	c.Assert(must(d.Plan(d.ctx))(c), Contains, "hush-new")

	c.Assert(d.addReader("lowered", uint32(os.Getuid())), IsNil)
	for _, path := range []string{
		"services", "checks", "status", "history", "ports", "logs", "metrics", "changes?select=all", "notices",
		"identities", "plan?format=yaml", "files?action=read&path=" + d.path("env"),
	} {
		_, body := readReply(c, s.sendRaw(d, "GET /v1/"+path+" HTTP/1.0\r\n\r\n"))
		c.Check(body, Not(Contains), "hush-", Commentf("%s", path))
	}
	d.stop()
	c.Check(d.log()+d.read(journalFile), Not(Contains), "hush-")
}
