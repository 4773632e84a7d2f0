package tests

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// listingsSuite tests the output that scripts read: piped tables, remarks on stderr, and logs.
type listingsSuite struct{ fixture }

var _ = suite(&listingsSuite{})

const smallStack = `
	services:
	  db: {override: replace, command: sleep 600, startup: enabled, ready: {delay: 0s}, ports: {sql: 5}}
	  app: {override: replace, command: sleep 600, startup: enabled, ready: {delay: 0s}, requires: [db], after: [db]}
	  idle: {override: replace, command: sleep 600, requires: [db], after: [db]}
	checks:
	  up: {override: replace, period: 1h, threshold: 1, exec: {command: "false"}}`

func (s *listingsSuite) TestPipedColumnsAreAsReleased(c *C) {
	d := s.run(c, smallStack)
	d.refresh("up")
	d.add("more", "services: {app: {override: merge, command: sleep 601}}")
	d.cli("notify", "example.com/a")
	d.cli("add-identities", "--from", d.write("ids.yaml", "identities: {bob: {access: read, local: {user-id: 42}}}"))
	d.env = append(d.env, "COLUMNS=40")
	gaps := regexp.MustCompile(`  +`)
	for args, want := range map[string]string{
		"services":         "Service Startup Current Since Restarts Notes",
		"checks":           "Check Level Startup Status Successes Failures Change Restarts Next",
		"history":          "Time Service Event Reason",
		"ports":            "Service Name Protocol Port Host State",
		"changes":          "ID Status Spawn Ready Summary",
		"tasks 1":          "Status Spawn Ready Summary",
		"notices":          "ID User Type Key First Repeated Occurrences",
		"layers":           "Order Label Source",
		"identities":       "Name Access Types",
		"replan --dry-run": "Service Action Changed Reason",
	} {
		table, _, _ := strings.Cut(strings.TrimSpace(d.cli(strings.Fields(args)...)), "\n\n")
		lines := strings.Split(table, "\n")
		c.Check(gaps.Split(lines[0], -1), DeepEquals, strings.Fields(want))
		for _, line := range lines[1:] {
			c.Check(gaps.Split(line, -1), HasLen, len(strings.Fields(want)), Commentf("%s: %s", args, line))
		}
	}
	c.Check(d.cli("ls", "-l", d.path("ids.yaml")), Matches,
		`-rw-r--r--  \S+ +\S+ +\d+B  today at \d\d:\d\d \S+  ids.yaml\n`)
	c.Check(d.statusText(), Matches,
		`degraded\nup   check up is down .*\napp  runs an old config .*\n     run: pebble replan\n`)
}

func (s *listingsSuite) TestRemarks(c *C) {
	d := s.run(c, smallStack)
	for _, step := range [][2]string{
		{"restart app", ""}, {"restart db", ""}, {"stop db", "Also stopped: app\n"}, {"stop db", ""},
		{"services app bd", `No service is named "bd"; the nearest is "db".\n`},
		{"stop apq", `No service is named "apq"; the nearest is "app".\nerror: .*\n`},
		{"checks upp", `No check is named "upp"; the nearest is "up".\nNo matching health checks.\n`},
		{"health upp", `No check is named "upp"; the nearest is "up".\n`},
	} {
		_, stderr, _ := d.tryCLI(strings.Fields(step[0])...)
		c.Check(stderr, Matches, step[1], Commentf("%s", step[0]))
	}
}

func (s *listingsSuite) TestOneServiceHasItsOwnExitCode(c *C) {
	d := s.run(c, smallStack)
	d.do(d.Stop(d.ctx, "app"))
	for service, want := range map[string]int{"db": 0, "idle": 0, "app": 1, "nothing": 1} {
		_, _, code := d.tryCLI("status", service)
		c.Check(code, Equals, want, Commentf("%s", service))
	}
}

func (s *listingsSuite) TestLogBufferAndSearch(c *C) {
	d := s.run(c, `
		services:
		  web:
		    override: replace
		    command: "sh -c 'trap \"seq 200000\" HUP; echo ready; while :; do sleep 600 & wait; done'"
		    startup: enabled`)
	// A SIGHUP that came before the script has set its trap would end the service.
	d.until("the script has set its trap", func() bool { return strings.Contains(d.cli("logs"), "[web] ready") })
	flood := func() {
		since := time.Now().Format(time.RFC3339Nano)
		d.cli("signal", "HUP", "web")
		d.until("it has written", func() bool { return d.cli("logs", "--since", since, "--grep", "^200000$") != "" })
	}
	kept := func() int { return strings.Count(d.cli("logs", "--since", "1h"), "\n") }
	flood()
	c.Check(kept(), Equals, 100<<10/len("200000\n"))
	d.add("size", "services: {web: {override: merge, log-buffer: 8MiB}}")
	flood()
	c.Check(kept(), Equals, 100<<10/len("200000\n")+200000)
	c.Check(d.cli("logs", "--grep", "^[1-3]$"), Matches, `\S+ \[web\] 1\n\S+ \[web\] 2\n\S+ \[web\] 3\n`)
	c.Check(d.cli("logs", "--grep", "^[1-3]$", "-n", "1"), Matches, `\S+ \[web\] 3\n`)
	c.Check(d.cli("logs", "--since", "0s"), Equals, "")

	found := 0
	for entry, err := range d.Logs(d.ctx, client.LogFilter{Grep: "^199999$", N: 1, Follow: true}) {
		c.Assert(err, IsNil)
		if entry.Message == "199999" {
			found++
			if found == 2 {
				break
			}
			d.cli("signal", "HUP", "web")
		} else {
			c.Check(entry.Message, Contains, "truncated")
		}
	}
	d.add("size", "services: {web: {override: merge, log-buffer: 7KB}}")
	d.until("the buffer has shrunk", func() bool { return kept() == 1000 })
	d.replan()
	c.Check(d.restarts("web"), Equals, 0)
	for _, size := range []string{"65MiB", "1", "lots", "-1MiB", "99999999999999999999"} {
		c.Check(d.tryAdd("size", "services: {web: {override: merge, log-buffer: "+size+"}}"), ErrorMatches,
			".*from 4KiB to 64MiB.*")
	}
	_, stderr, _ := d.tryCLI("logs", "--grep", "(a{100}){10}(b{100}){10}(c{100}){10}")
	c.Check(stderr, Contains, "longer than 1024 bytes")
}

func (s *listingsSuite) TestLogFormats(c *C) {
	// The second service writes while the first is in the middle of its line. The sleeps outlast the half
	// second after which the text format would show that unfinished line.
	const layer = `
		services:
		  slow:
		    override: replace
		    command: "sh -c 'printf \"{\\\"a\\\":\"; sleep 1.2; echo 1}'"
		    type: oneshot
		    startup: enabled
		  quick: {override: replace, command: "sh -c 'sleep 0.8; echo \"<b>\"'", type: oneshot, startup: enabled}`
	for _, format := range []string{"raw", "json"} {
		d := s.newDaemon(c, layer)
		d.prepare = func(cmd *exec.Cmd) { cmd.Stdout = must(os.Create(d.path("stdout")))(c) }
		// The flag must win over the variable.
		d.env = append(d.env, "PEBBLE_LOG_FORMAT=json")
		if format == "json" {
			d.start("-v")
		} else {
			d.start("-v", "--log-format", format)
		}
		d.settle().stop()
		got := make(map[string]bool)
		for _, line := range d.lines("stdout") {
			if format == "json" {
				var entry client.LogEntry
				c.Assert(json.Unmarshal([]byte(line), &entry), IsNil)
				c.Check(fmt.Sprint(entry.Service, " ", entry.Time.IsZero()), Matches, "(slow|quick) false")
				line = entry.Message
			}
			got[line] = true
		}
		c.Check(got, DeepEquals, map[string]bool{`{"a":1}`: true, "<b>": true})
	}
}
