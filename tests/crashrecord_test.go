package tests

import (
	"slices"
	"strings"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// crashRecordSuite tests crash records: the longer output that history keeps for a service's newest crash.
type crashRecordSuite struct{ fixture }

var _ = suite(&crashRecordSuite{})

// trace is a script that imitates a stack trace. It writes a message, and then more frames than a
// history entry's Output has room for.
const trace = `echo the cause; seq -f 'frame %g' 60`

// untilCrashed waits for an entry with a crash record, and returns it.
func (d *daemon) untilCrashed(name string) (crash client.HistoryEntry) {
	d.until(name+" has a crash record", func() bool {
		history := must(d.History(d.ctx, name))(d.c)
		i := slices.IndexFunc(history, func(e client.HistoryEntry) bool { return e.CrashOutput != "" })
		if i >= 0 {
			crash = history[i]
		}
		return i >= 0
	})
	return crash
}

func (s *crashRecordSuite) TestThePageShowsTheCrashWhole(c *C) {
	d := s.scripted(c, `
		test -e crashed && exec sleep 600
		: >crashed
		seq 500
		printf 'refused \033[2J\377%0200d\n' 0
		seq -f 'frame %0100g' 98
		printf unfinished
		exit 1`, "log-buffer: 4KiB", atOnce).start()
	crash := d.untilCrashed("app")
	c.Check(crash.CrashOutput, Matches, "refused \x1b\\[2J0{200}\n(frame \\d+\n){98}unfinished")
	c.Check(crash.Output, Matches, "(frame \\d+\n){9}unfinished")

	c.Check(d.stop(), Equals, 0)
	d.start().untilStatus(client.StateOK)
	c.Check(d.cli("history", "--format", "json"), Contains, `"crash":true,"crash-output":"refused `)
	c.Check(d.cli("status", "app"), Matches,
		`(?s).*\nLast crash, [^\n]*: exited with code 1\n`+
			`\| refused \\x1b\[2J0{200}\n(\| frame \d+\n){98}\| unfinished\n.*`)
}

func (s *crashRecordSuite) TestEachKindOfCrashHasARecord(c *C) {
	d := s.newDaemon(c, `
		services:
		  job: {override: replace, startup: enabled, type: oneshot, command: sh trace.sh exit 1}
		  hung:
		    override: replace
		    startup: enabled
		    command: sh trace.sh eval ':>hung; exec sleep 600'
		    ready: {delay: 1ms}
		    backoff-delay: 1h
		    backoff-limit: 1h
		    on-check-failure: {responds: restart}
		  updated:
		    override: replace
		    startup: enabled
		    command: sleep 600
		    ready: {delay: 1ms}
		    update: {on-failure: rollback, monitor: 1m}
		  done: {override: replace, startup: enabled, type: oneshot, command: sh trace.sh exit 0}
		  stopped: {override: replace, startup: enabled, command: sh trace.sh sleep 600, ready: {delay: 1ms}}
		checks:
		  responds:
		    override: replace
		    period: 50ms
		    timeout: 10s
		    threshold: 1
		    exec: {command: test ! -e $WORK/hung}`)
	d.write("trace.sh", trace+`; "$@"`)
	d.start().settle()
	d.add("release", `services: {updated: {override: merge, command: sh trace.sh exit 0}}`)
	d.try(d.Restart(d.ctx, "updated"))
	d.do(d.Stop(d.ctx, "stopped"))
	for _, name := range []string{"job", "hung", "updated"} {
		c.Check(d.untilCrashed(name).CrashOutput, Matches, `the cause(\nframe \d+){60}`, Commentf("%s", name))
	}
	for _, entry := range must(d.History(d.ctx, "done", "stopped"))(c) {
		c.Check(entry.Crash, Equals, false, Commentf("%+v", entry))
	}
}

func (s *crashRecordSuite) TestWhatALauncherLeftRunningHasARecord(c *C) {
	d := s.scripted(c, `(until test -e fail; do sleep 0.02; done; `+trace+`; exit 3) &`, "on-success: ignore").start()
	d.untilLogged("exited with code 0")
	d.write("fail", "")
	c.Check(d.untilCrashed("app").CrashOutput, Matches, `the cause(\nframe \d+){60}`)
}

func (s *crashRecordSuite) TestATaskStillQuotesTwentyLines(c *C) {
	d := s.scripted(c, trace+"; exit 1", "on-failure: ignore", "ready: {delay: 1m}").start("--hold")
	log := strings.Join(d.try(d.Start(d.ctx, "app")).Tasks[0].Log, "\n")
	c.Check(log, Contains, "    (...)\n    frame 41\n")
}

func (s *crashRecordSuite) TestJavaAndNodeKeepTheirMessages(c *C) {
	needPrograms(c, "java", "node")
	d := s.newDaemon(c, `
		services:
		  java: {override: replace, startup: enabled, command: java App.java, on-failure: ignore}
		  node: {override: replace, startup: enabled, command: node app.js, on-failure: ignore}`)
	d.write("App.java", `class App {
		static void call(int n) { if (n == 0) throw new IllegalStateException("database refused us"); call(n - 1); }
		public static void main(String[] args) { call(60); }
	}`)
	d.write("app.js",
		`const call = n => { if (!n) throw new Error("database " + "refused us"); call(n - 1) }; call(60)`)
	d.start()
	for _, name := range []string{"java", "node"} {
		c.Check(d.untilCrashed(name).Output, Not(Contains), "database refused us")
		page, _, _ := d.tryCLI("status", name)
		c.Check(page, Matches, `(?s).*\nLast crash.*\n\| [^\n]*(Exception|Error): database refused us\n.*`)
	}
}
