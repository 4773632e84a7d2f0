package tests

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"

	"github.com/creack/pty"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// statusSuite tests the status and history commands, and the notices of the "notify" key.
type statusSuite struct{ fixture }

var _ = suite(&statusSuite{})

// Each step makes the status worse, and no earlier reason may vanish.
func (s *statusSuite) TestWorstPartWinsAndHidesNothing(c *C) {
	d := s.run(c, "services:"+idler("old", "")+idler("halted", ""))
	c.Check(d.cli("status"), Equals, "ok\n")
	var said []string
	expect := func(state client.State, line string) {
		said = append(said, line)
		d.untilStatus(state)
		text, _, code := d.tryCLI("status", "--wait", "10ms")
		c.Check(code, Equals, 1)
		for _, line := range said {
			c.Check(text, Matches, string(state)+`(?s:.*)\n`+line+`(?s:.*)`)
		}
	}
	start := func(name, keys string) {
		d.add(name, fmt.Sprintf("services: {%s: {override: replace, %s}}", name, keys))
		must(d.Start(d.ctx, name))(c)
	}
	d.add("more", "services: {old: {override: merge, command: sleep 601}}")
	expect(client.StateStale, `old +runs an old config \(command\)\n +run: pebble replan`)
	start("slow", "command: sleep 600, ready: {notify: true, timeout: 1h}")
	d.untilNoted("slow", "not ready")
	expect(client.StateStarting, `slow +started .* ago; waiting for READY=1`)
	d.do(d.Stop(d.ctx, "halted"))
	expect(client.StateStopped, `halted +was stopped on request\n +run: pebble replan`)
	start("crash", `command: "sh -c 'echo boom; exit 3'", backoff-delay: 1h, backoff-limit: 2h`)
	expect(client.StateDegraded, `crash +exited with code 3; next start in 1h.*; its last output:\n +boom`)
	start("dead", "command: 'false', on-failure: ignore")
	expect(client.StateFailed,
		`dead +exited with code 1, and will not be restarted\n +fix it, then run: pebble start dead`)

	text, _, _ := d.tryCLI("status", "--format", "json")
	var status client.Status
	c.Assert(json.Unmarshal([]byte(text), &status), IsNil)
	c.Check(status.Reasons, HasLen, 5)
}

func (s *statusSuite) TestCleanExitsAndStoppedChecksAreNoFailure(c *C) {
	d := s.run(c, "services:"+idler("web", "on-check-failure: {up: ignore}")+`
	  once: {override: replace, startup: enabled, command: "true", on-success: ignore}
	checks: {up: {override: replace, period: 50ms, threshold: 1, exec: {command: "false"}}}`)
	reasons := d.untilStatus(client.StateDegraded).Reasons
	c.Assert(reasons, HasLen, 1)
	c.Check(reasons[0].Message, Matches, `check up is down \(.*\); it will take no action`)
	d.do(d.Stop(d.ctx, "web"))
	c.Check(d.untilStatus(client.StateStopped).Reasons, HasLen, 1)
}

// "status --wait" may reach the daemon just as it starts. It must not say "ok" before the enabled
// services run.
func (s *statusSuite) TestWaitOutlastsADaemonThatIsNotUpYet(c *C) {
	d := s.newDaemon(c, "services:"+idler("web", ""))
	wait := d.command("status", "--wait", "1m")
	c.Assert(wait.Start(), IsNil)
	d.launch()
	c.Check(wait.Wait(), IsNil)
	c.Check(d.service("web").Current, Equals, client.ServiceActive)
}

func (s *statusSuite) TestWatchAndColour(c *C) {
	d := s.run(c, "services:"+idler("web", ""))
	onTerminal := func(env string, args ...string) (*bufio.Reader, func()) {
		cmd := d.command(args...)
		cmd.Env = append(slices.Clone(cmd.Env), env)
		terminal := must(pty.Start(cmd))(c)
		return bufio.NewReader(terminal), func() {
			_ = cmd.Process.Signal(syscall.SIGINT)
			_ = cmd.Wait()
			terminal.Close()
		}
	}
	screen, end := onTerminal("NO_COLOR=1", "status")
	// Reading a terminal ends with an error, and not EOF, when the command exits.
	text, _ := io.ReadAll(screen)
	end()
	c.Check(string(text), Equals, "ok\r\n")

	screen, end = onTerminal("TERM=xterm", "status", "--watch")
	defer end()
	c.Check(must(screen.ReadString('\n'))(c), Contains, "\x1b[32mok")
	d.do(d.Stop(d.ctx, "web"))
	c.Check(must(screen.ReadString('\n'))(c), Contains, "stopped")
}

func (s *statusSuite) TestHistoryGivesEachCause(c *C) {
	d := s.newDaemon(c, `
	services:
	  web:
	    override: replace
	    startup: enabled
	    working-dir: $WORK
	    command: sh serve.sh
	    watch: [conf]
	    reload-signal: SIGWINCH
	    ready: {check: trapping}
	    kill-delay: 2s
	    backoff-delay: 1ms
	    on-check-failure: {up: restart}
	checks:
	  trapping: {override: replace, period: 1h, exec: {command: rm $WORK/trapping}}
	  up:
	    override: replace
	    period: 500ms
	    timeout: 450ms
	    threshold: 2
	    exec: {command: "sh -c '! cat $WORK/sick 2>&-'"}`)
	d.write("serve.sh", `
		rm -f sick; echo last words; trap 'exit 3' USR1
		[ -z "$DEAF" ] || trap '' TERM
		: >trapping; while :; do read line <>idle; done`)
	// The script waits by reading this FIFO, so that it needs no child process.
	c.Assert(syscall.Mkfifo(d.path("idle"), 0o600), IsNil)
	var want []string
	expect := func(entries ...string) {
		want = append(want, entries...)
		d.until(want[len(want)-1], func() bool { return len(d.events("web")) >= len(want) })
		d.untilStatus(client.StateOK)
	}
	d.start()
	expect("start: the daemon started")
	c.Assert(d.Signal(d.ctx, "SIGUSR1", "web"), IsNil)
	expect("signal: SIGUSR1 requested",
		`exit: exited with code 3; it will be restarted \[last words\]`,
		`start: automatic restart \(last process exited with code 3\)`)
	d.kill("web")
	expect("signal: SIGKILL requested",
		`exit: killed by SIGKILL; it will be restarted \[last words\]`,
		`start: automatic restart \(last process killed by SIGKILL\)`)
	d.write("sick", "out of handles")
	expect(`stop: check "up" failed \(.*\)`, `start: automatic restart, as check "up" failed \(.*\)`)
	d.add("more", "services: {web: {override: merge, environment: {DEAF: deaf}}}")
	d.replan()
	expect(`stop: config changed \(environment.DEAF\)`, `start: config changed \(environment.DEAF\)`)
	d.write("conf", "new")
	d.replan()
	expect(`reload: config changed \(watch./.*/conf\)`)
	d.add("more", "services: {web: {override: merge, kill-delay: 50ms, environment: {DEAF: ''}}}")
	d.do(d.Restart(d.ctx, "web"))
	expect(`stop: restart requested; killed with SIGKILL at kill-delay \(50ms\)`,
		`start: restart requested; config changed \(environment.DEAF\)`)
	d.stop()
	d.start()
	expect(`stop: the daemon is shutting down \(SIGTERM\).*`, "start: the daemon started")
	// Once a notice is acknowledged, all earlier state is on disk too.
	must(d.Notify(d.ctx, "example.com/fence", nil, 0))(c)
	d.stopWith(syscall.SIGKILL)
	d.start()
	expect("stop: the last daemon was killed, or crashed, while it ran", "start: the daemon started")

	var got []string
	for _, entry := range must(d.History(d.ctx))(c) {
		line := fmt.Sprintf("%s: %s [%s]", entry.Event, entry.Reason, entry.Output)
		got = append(got, strings.TrimSuffix(line, " []"))
	}
	c.Check(strings.Join(got, "\n"), Matches, strings.Join(want, "\n"))
	c.Check(d.cli("history", "web"), Contains, "| last words\n")
}

// noticeAt returns the custom notice whose key is "pebble.local/" and then key, or a zero Notice.
func (d *daemon) noticeAt(key string) client.Notice {
	notices := must(d.Notices(d.ctx, client.NoticeFilter{Keys: []string{"pebble.local/" + key}}))(d.c)
	return append(notices, client.Notice{})[0]
}

func (d *daemon) untilNotice(key, state string) client.Notice {
	d.until(key+" is "+state, func() bool { return d.noticeAt(key).LastData["state"] == state })
	return d.noticeAt(key)
}

func (s *statusSuite) TestNotify(c *C) {
	port := fmt.Sprint(freePort(c))
	d := s.run(c, "services:"+idler("quiet", "")+`
	  My_Web:
	    override: replace
	    startup: enabled
	    command: $WEBHOOK ${ports.Main_Port}
	    ports: {Main_Port: `+port+`}
	    ready: {port: Main_Port}
	    on-failure: ignore
	    notify: [exit, ready, ports]`)
	c.Check(d.untilNotice("service/my-web", "ready").LastData["service"], Equals, "My_Web")
	c.Check(d.untilNotice("port/my-web/main-port", "listening").LastData, DeepEquals, map[string]string{
		"state": "listening", "service": "My_Web", "name": "Main_Port", "port": port, "protocol": "tcp",
	})

	d.kill("quiet")
	d.kill("My_Web")
	exit := d.untilNotice("service/my-web", "exited")
	c.Check([]any{exit.LastData["signal"], exit.Occurrences}, DeepEquals, []any{"SIGKILL", 2})
	d.untilNotice("port/my-web/main-port", "closed")
	c.Check(must(d.Notices(d.ctx, client.NoticeFilter{Types: []client.NoticeType{client.NoticeCustom}}))(c), HasLen, 2)
}

func (s *statusSuite) TestCrashLoopRaisesOneNotice(c *C) {
	d := s.run(c, `
		services:
		  loop:
		    override: replace
		    startup: enabled
		    command: "false"
		    backoff-delay: 10ms
		    backoff-factor: 1
		    notify: [exit, ready, ports]`)
	d.until("it has crashed often", func() bool { return d.restarts("loop") > 10 })
	c.Check(d.untilNotice("service/loop", "exited").Occurrences, Equals, 1)
}

func (s *statusSuite) TestARollbackIsWordedExactlyInTheLogAndConciselyInTheStatus(c *C) {
	port := freePort(c)
	d := s.run(c, fmt.Sprintf(`
		services:
		  web:
		    override: replace
		    command: sleep 600
		    startup: enabled
		    ready: {delay: 0s}
		    update: {on-failure: rollback, monitor: 1s}
		checks:
		  up: {override: replace, period: 1h, tcp: {port: %d}}`, port))
	d.add("release", `services: {web: {override: merge, command: sleep 601, ready: {check: up, timeout: 500ms}}}`)
	d.try(d.Replan(d.ctx))
	d.until("the old config is back", func() bool { return d.restarts("web") == 2 && d.service("web").Next == "" })

	exact := fmt.Sprintf("(dial tcp 127.0.0.1:%d: connect: connection refused", port)
	d.untilLogged(exact)
	c.Check(d.statusText(), Contains, `waiting for check "up" to pass (connection refused`)
	c.Check(d.statusText(), Not(Contains), "dial tcp")
	history := must(d.History(d.ctx))(c)
	restart := history[len(history)-1]
	c.Check(restart.Reason, Contains, exact)
	c.Check(restart.Summary, Contains, "to pass (connection refused")
}
