package tests

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

var recordScreens = flag.Bool("record", false,
	"save the daemon's replies in each state, for the golden screens of internals/cli")

// screensSuite reads the CLI's tables in a real terminal, when all is well and in each common kind of
// trouble.
type screensSuite struct{ fixture }

var _ = suite(&screensSuite{})

func (*screensSuite) SetUpSuite(c *C) { needPrograms(c, "tmux") }

// inTmux returns what a command shows, and fails the test if the terminal had to wrap a line.
func (d *daemon) inTmux(width int, args string) string {
	tmux := func(args ...string) string {
		cmd := exec.Command("tmux", append([]string{"-u", "-f", "/dev/null", "-S", d.path("tmux")}, args...)...)
		cmd.Env = append([]string{"LC_ALL=C.UTF-8"}, d.env...)
		output, err := cmd.CombinedOutput()
		d.c.Assert(err, IsNil, Commentf("tmux %q: %s", args, output))
		return string(output)
	}
	const end = "THE END"
	// The previous tmux server may still be exiting, so its socket must not be reused.
	_ = os.Remove(d.path("tmux"))
	command := fmt.Sprintf("%s %s; echo %s; read line", pebbleBinary, args, end)
	tmux("new-session", "-d", "-x", strconv.Itoa(width), "-y", "200", command)
	defer tmux("kill-server")
	var screen string
	d.until(args+" has ended", func() (ended bool) {
		screen, _, ended = strings.Cut(tmux("capture-pane", "-p"), end)
		return ended
	})
	joined, _, _ := strings.Cut(tmux("capture-pane", "-p", "-J"), end)
	d.c.Check(strings.Count(joined, "\n"), Equals, strings.Count(screen, "\n"), Commentf("a line wraps:\n%s", screen))
	screen, _, _ = strings.Cut(screen, "WARNING:")
	return screen
}

// checkScreens checks that the output of each listing command matches pattern, however it is wrapped. It
// returns the output of "pebble status". Under -record it also calls record, with the same state,
// service and aliases.
func (d *daemon) checkScreens(state, service, pattern string, aliases ...string) (status string) {
	if *recordScreens {
		d.record(state, service, aliases)
	}
	for _, width := range []int{80, 120} {
		for _, args := range []string{"services", "checks", "status " + service, "history", "ps", "status"} {
			status = strings.Join(strings.Fields(d.inTmux(width, args)), " ")
			if args != "checks" || strings.HasPrefix(pattern, "connection") {
				d.c.Check(status, Matches, ".*"+pattern+".*", Commentf("%s at %d", args, width))
			}
			d.c.Check(status, Not(Matches), ".*(dial tcp|no restart is coming).*")
		}
	}
	return status
}

// record saves the daemon's replies as internals/cli/testdata/STATE.json. The aliases are pairs of an
// old and a new string, which replace the test's random ports with fixed ones.
func (d *daemon) record(state, service string, aliases []string) {
	var logs []client.LogEntry
	for entry := range d.Logs(d.ctx, client.LogFilter{Services: []string{service}, N: 8}) {
		logs = append(logs, entry)
	}
	text := must(json.Marshal(map[string]any{
		"service":   service,
		"logs":      logs,
		"status":    must(d.Status(d.ctx))(d.c),
		"services":  must(d.Services(d.ctx))(d.c),
		"checks":    must(d.Checks(d.ctx, client.CheckFilter{}))(d.c),
		"history":   must(d.History(d.ctx))(d.c),
		"ports":     must(d.Ports(d.ctx))(d.c),
		"processes": must(d.Processes(d.ctx))(d.c),
		"time":      time.Now(),
	}))(d.c)
	aliases = append(aliases, d.work, "/srv", webhookBinary, "admission-webhook", `},{`, "},\n{")
	tidy := strings.NewReplacer(aliases...).Replace(string(text))
	d.c.Assert(os.WriteFile("../internals/cli/testdata/"+state+".json", []byte(tidy+"\n"), 0o644), IsNil)
}

func (s *screensSuite) TestHealthy(c *C) {
	d := s.run(c, fmt.Sprintf(`
		services:
		  web:
		    override: replace
		    command: "$WEBHOOK ${ports.http}"
		    startup: enabled
		    ports: {http: %d}
		    ready: {port: http}
		    on-check-failure: {web-up: restart}
		  注文処理サービス:
		    override: replace
		    command: "sh -c 'echo 起動しました; sleep 600 & setsid sleep 601 & wait'"
		    startup: enabled
		    stop-mode: tree
		    ready: {delay: 0s}
		  a-service-whose-name-goes-on-for-much-longer-than-it-should:
		    override: replace
		    command: sleep 600
		    startup: enabled
		    ready: {delay: 0s}
		  backup: {override: replace, command: "true", type: oneshot, every: 6h, startup: enabled}
		checks:
		  web-up: {override: replace, level: ready, period: 1h, tcp: {port: "${ports.http}"}}
		  データベースへの接続を確認するためのとても長い名前のチェック: {override: replace, period: 1h, exec: {command: "true"}}`, freePort(c)))
	d.do(d.Restart(d.ctx, "web"))
	d.refresh("web-up")
	c.Check(d.checkScreens("healthy", "web", ""), Equals, "ok")
	c.Check(d.inTmux(80, "services"), Matches, `(?s).*\nweb +enabled +active .* 1 \(no crash\)\n.*`)
}

func (s *screensSuite) TestTheWebhookFault(c *C) {
	right, wrong := freePort(c), freePort(c)
	d := s.run(c, strings.Replace(webhookLayer(right, wrong), "250ms", "500ms", 1))
	d.until("it has been restarted twice", func() bool { return d.restarts("admission-webhook") >= 2 })
	d.add("slow", "services: {admission-webhook: {override: merge, backoff-delay: 1h, backoff-limit: 1h}}")
	d.until("the count has begun again", func() bool { return d.check("webhook-up").Failures >= 2 })
	status := d.checkScreens("webhook", "admission-webhook", "connection refused",
		fmt.Sprint(" ", right), " 4443",
		fmt.Sprintf(`"%d"`, right), `"4443"`,
		fmt.Sprint(" ", wrong), " 3333",
		fmt.Sprint(":", right), ":4443",
		fmt.Sprint(":", wrong), ":3333")
	c.Check(strings.Count(status, "connection refused"), Equals, 1, Commentf("%s", status))
	c.Check(status, Contains, fmt.Sprintf("connection refused; it listens on %d, not %d", right, wrong))
}

// crashing holds the keys that give a crashing service three quick restarts, and then a long backoff.
const crashing = "startup: enabled, backoff-delay: 200us, backoff-factor: 80, backoff-limit: 1h"

func (s *screensSuite) TestACrashLoop(c *C) {
	d := s.run(c, fmt.Sprintf(`
		services:
		  app: {override: replace, on-check-failure: {app-up: restart}, %s,
		        command: "sh -c 'echo starting; echo cannot open /data/app.db: 許可がありません; exit 3'"}
		checks:
		  app-up: {override: replace, period: 100ms, tcp: {port: %d}}
		  upstream:
		    override: replace
		    period: 100ms
		    http: {url: "http://127.0.0.1:%d/healthz"}`, crashing, freePort(c), freePort(c)))
	d.until("it backs off for long", func() bool {
		return d.restarts("app") == 3 && d.service("app").Current == client.ServiceBackoff
	})
	d.untilCheck("upstream", client.CheckDown)
	d.checkScreens("crash-loop", "app", "exited with code 3.*next start in")
	c.Check(d.inTmux(80, "history"), Matches, `(?s).*\d\d:\d\d:\d\d .*start ×3.*exit ×4.*`)
	c.Check(d.inTmux(80, "checks"), Matches,
		`(?s).*down for \d+ probes; restarts nothing\n  connection refused at 127.*`)
}

func (s *screensSuite) TestADependencyDown(c *C) {
	d := s.run(c, fmt.Sprintf(`
		services:
		  app:
		    override: replace
		    command: sleep 600
		    startup: enabled
		    requires: [db]
		    after: [db]
		    on-check-failure: {app-up: restart}
		  db: {override: replace, ready: {delay: 1m}, %s,
		       command: "sh -c 'echo FATAL: data directory has wrong ownership; exit 1'"}
		checks:
		  app-up: {override: replace, period: 100ms, tcp: {port: %d}}`, crashing, freePort(c)))
	d.until("it backs off for long", func() bool {
		return d.restarts("db") == 3 && d.service("db").Current == client.ServiceBackoff
	})
	c.Check(d.checkScreens("dependency-down", "app", "exited with code 1.*next start in"), Matches,
		`degraded db exited .* app .*it will start once.*`)
}

func (s *screensSuite) TestAFailedPreflight(c *C) {
	d := s.newDaemon(c, `
		services:
		  proxy:
		    override: replace
		    command: sleep 600
		    startup: enabled
		    ready: {delay: 0s}
		    watch: [$WORK/nginx.conf]
		    preflight: sh -c '! sed -n "s/^proxy_pas .*/unknown directive \"proxy_pas\"/p" $WORK/nginx.conf | grep .'
		checks:
		  warm: {override: replace, period: 100ms, start-period: 1h, exec: {command: "false"}}`)
	d.write("nginx.conf", "proxy_pass web;\n")
	d.start().settle().write("nginx.conf", "proxy_pas web;\n")
	d.try(d.Replan(d.ctx))
	d.checkScreens("preflight", "proxy", `unknown directive "proxy_pas".*pebble replan`)
	c.Check(d.inTmux(80, "checks"), Matches, `(?s).*\nwarm +- +enabled +starting .*`)
}

func (s *screensSuite) TestARollback(c *C) {
	d := s.run(c, `
		services:
		  web:
		    override: replace
		    command: sleep 600
		    startup: enabled
		    ready: {delay: 500ms}
		    update: {on-failure: rollback, monitor: 1s}`)
	d.add("release", `services: {web: {override: merge, command: "sh -c 'echo no such setting: WORKERS; exit 2'"}}`)
	d.try(d.Replan(d.ctx))
	d.until("the old config is back", func() bool { s := d.service("web"); return *s.Restarts == 2 && s.Next == "" })
	d.checkScreens("rollback", "web", "rolled back.*pebble revert")
}

func (s *screensSuite) TestAShutdown(c *C) {
	d := s.run(c, `
		services:
		  app:
		    override: replace
		    command: "sh -c 'trap \"echo draining\" TERM; until test -e $WORK/drained; do sleep 1 & wait; done'"
		    startup: enabled
		    after: [db]
		    kill-delay: 1m
		  db: {override: replace, command: sleep 600, startup: enabled, ready: {delay: 0s}}
		checks:
		  app-up: {override: replace, exec: {command: "true"}}`)
	defer d.write("drained", "")
	c.Assert(d.cmd.Process.Signal(syscall.SIGTERM), IsNil)
	d.untilLogged(`"app" stopping`)
	d.checkScreens("shutdown", "app", "is stopping")
}
