package tests

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// daemonSuite tests how the daemon works with the programs around it: Prometheus, systemd, container
// runtimes, and readers of its log.
type daemonSuite struct{ fixture }

var _ = suite(&daemonSuite{})

func (s *daemonSuite) TestPrometheusParsesTheMetrics(c *C) {
	c.Check(s.run(c, "").scrape(), DeepEquals, map[string]float64{
		"pebble_status,ok": 1, "pebble_status,stale": 0, "pebble_status,starting": 0,
		"pebble_status,stopped": 0, "pebble_status,degraded": 0, "pebble_status,failed": 0,
	})
	d := s.run(c, `
		services:
		  web: {override: replace, command: sleep 600, startup: enabled, ready: {delay: 10ms}}
		  'a "b" \c': {override: replace, command: sleep 600, startup: enabled, ready: {delay: 10ms}}
		checks:
		  good: {override: replace, period: 1h, timeout: 1m, exec: {command: "true"}}
		  bad: {override: replace, period: 1h, timeout: 1m, threshold: 2, exec: {command: "false"}}
		  off: {override: replace, startup: disabled, exec: {command: "true"}}`)
	for _, check := range []string{"good", "bad", "bad", "bad"} {
		d.refresh(check)
	}
	d.do(d.Restart(d.ctx, "web"))
	d.add("later", "services: {web: {override: merge, command: sleep 601}}")
	samples := d.scrape()
	for key, want := range map[string]float64{
		`pebble_service_active,a "b" \c`:           1,
		`pebble_service_stale,a "b" \c`:            0,
		"pebble_service_stale,web":                 1,
		"pebble_service_start_count,web":           2,
		"pebble_service_restart_count,web,request": 1,
		"pebble_check_up,good":                     1,
		"pebble_check_up,bad":                      0,
		"pebble_check_success_count,good":          1,
		"pebble_check_failure_count,bad":           3,
		"pebble_check_consecutive_failures,bad":    3,
		"pebble_check_restart_count,bad":           0,
	} {
		got, present := samples[key]
		c.Check(present && got == want, Equals, true, Commentf("%s in %v", key, samples))
	}
	_, present := samples["pebble_check_up,off"]
	c.Check(present, Equals, false, Commentf("a stopped check has a sample: %v", samples))
}

func (s *daemonSuite) TestTellsSystemd(c *C) {
	d := s.newDaemon(c, "services: {env: {override: replace, command: env, type: oneshot, startup: enabled}}")
	systemd := must(net.ListenPacket("unixgram", d.path("notify")))(c)
	defer systemd.Close()
	c.Assert(systemd.SetReadDeadline(time.Now().Add(patience)), IsNil)
	messages := make(chan string, 1<<16)
	go func() {
		defer close(messages)
		buffer := make([]byte, 100)
		for n, _, err := systemd.ReadFrom(buffer); err == nil; n, _, err = systemd.ReadFrom(buffer) {
			messages <- string(buffer[:n])
		}
	}()
	d.env = append(d.env, "NOTIFY_SOCKET="+d.path("notify"), "WATCHDOG_USEC=100000")
	d.launch()
	c.Assert(<-messages, Equals, "READY=1")
	c.Check([]string{<-messages, <-messages}, DeepEquals, []string{"WATCHDOG=1", "WATCHDOG=1"})
	c.Check(d.settle().cli("logs"), Matches, `(?s).*PEBBLE=.*`)
	c.Check(d.cli("logs"), Not(Matches), `(?s).*(NOTIFY_SOCKET|WATCHDOG).*`,
		Commentf("a service could speak in the daemon's name"))
	c.Check(d.stop(), Equals, 0)
	last := <-messages
	for last == "WATCHDOG=1" {
		last = <-messages
	}
	c.Check(last, Equals, "STOPPING=1")
}

// enterLayer is the layer for the tests of "pebble enter". Its service writes its arguments to $WORK/args.
const enterLayer = `
	services:
	  web:
	    override: replace
	    command: sh -c 'echo "$*" > args; echo $$ > pid; exec sleep 600' sh [ default ]
	    startup: enabled
	    ready: {check: wrote}
	checks:
	  wrote: {override: replace, exec: {command: test -s $WORK/pid}}`

func (s *daemonSuite) TestEnterRunsACommandAndLeavesNothing(c *C) {
	d := s.newDaemon(c, enterLayer)
	c.Check(d.cli("enter", "services"), Matches, `(?s).*web +enabled +inactive.*`)
	stdout, stderr, code := d.tryCLI("enter", "exec", "sh", "-c", "echo out; echo err >&2; exit 7")
	c.Check([]any{stdout, stderr, code}, DeepEquals, []any{"out\n", "err\n", 7})
	c.Check(d.read("pid"), Equals, "")

	c.Check(d.cli("enter", "--run", "exec", "cat", d.path("args")), Equals, "default\n")
	c.Check(d.pidIn("pid"), Not(Runs))
	_, stderr, code = d.tryCLI("enter", "restart", "web")
	c.Check(stderr, Contains, `cannot use "restart" with "enter"`)
	c.Check(code, Equals, 1)
}

func (s *daemonSuite) TestEnterLetsItsCommandCleanUpAfterASignal(c *C) {
	for _, t := range []struct {
		trap, left string
		code       int
	}{
		{
			// The cleanup is slow on purpose, so that a daemon that did not wait for it would stop the service first.
			trap: `sleep 0.5; kill -0 $(cat pid) && echo "the service still ran" > left; kill $!; exit 5`,
			left: "the service still ran\n",
			code: 5,
		},
		// An empty trap ignores SIGTERM, so the command is killed.
		{trap: "", left: "", code: 137},
	} {
		d := s.newDaemon(c, enterLayer)
		d.prepare = func(cmd *exec.Cmd) { cmd.Args[1] = "enter" }
		d.launch("--run", "exec", "sh", "-c", "trap '"+t.trap+"' TERM; sleep 600 & echo $! > child; wait")
		child := d.pidIn("child")
		c.Check(d.stop(), Equals, t.code)
		c.Check(d.read("left"), Equals, t.left)
		c.Check(child, Not(Runs))
		c.Check(d.pidIn("pid"), Not(Runs))
	}
}

// A rock (an image built by Rockcraft) has the entrypoint "enter --args SERVICE". The arguments of
// "docker run" follow that entrypoint.
func (s *daemonSuite) TestEnterAsARocksEntrypoint(c *C) {
	for words, args := range map[string]string{
		"--args web":                      "",
		"--args web --port 80 exec":       "--port 80 exec",
		"--args web -v ; --verbose":       "-v",
		"--args web held ; start web":     "held",
		"--verbose --http 127.0.0.1:0 -v": "default",
	} {
		d := s.newDaemon(c, enterLayer)
		d.prepare = func(cmd *exec.Cmd) { cmd.Args[1] = "enter" }
		pid := d.start(strings.Fields(words)...).pidIn("pid")
		c.Check(d.read("args"), Equals, args+"\n", Commentf("%s", words))
		c.Check(d.settle().stop(), Equals, 0, Commentf("%s", words))
		c.Check(pid, Not(Runs))
	}
}

func (s *daemonSuite) TestPersistNeverWritesNothing(c *C) {
	d := s.newDaemon(c, switchable)
	d.env = append(d.env, "PEBBLE_PERSIST=never")
	d.start().settle().cli("notify", "example.com/fleeting")
	c.Check(d.cli("notices"), Contains, "example.com/fleeting")
	c.Check(d.stop(), Equals, 0)
	entries := must(os.ReadDir(d.dir))(c)
	c.Assert(entries, HasLen, 1)
	c.Check(entries[0].Name(), Equals, "layers")
	c.Check(d.start().cli("notices"), Not(Contains), "example.com/fleeting")
	c.Check(d.stop(), Equals, 0)

	for _, flags := range []string{"--https=127.0.0.1:0", "--persist-layers"} {
		_, stderr, code := d.tryCLI("run", flags)
		c.Check(stderr, Contains, "PEBBLE_PERSIST=never")
		c.Check(code, Equals, 1)
	}
}

func (s *daemonSuite) TestLogLinesThatOthersMatch(c *C) {
	for action, want := range map[string]struct {
		outcome string
		code    int
	}{"shutdown": {"failure", 10}, "success-shutdown": {"success", 0}} {
		d := s.run(c, fmt.Sprintf(`
			services:
			  web: {override: replace, command: sleep 600, startup: enabled, ready: {delay: 10ms}, on-failure: %s}
			checks:
			  up: {override: replace, period: 1h, timeout: 1m, exec: {command: "false"}}`, action))
		d.refresh("up")
		d.refresh("up")
		c.Assert(must(os.FindProcess(d.service("web").PID))(c).Kill(), IsNil)
		c.Check(d.exitCode(), Equals, want.code)
		for _, line := range []string{
			`Started daemon\.`,
			`Service "web" starting: sleep 600`,
			`Started default services with change \d+\.`,
			`Check "up" failure 2/3: exit status 1`,
			`Service "web" stopped unexpectedly with code 137`,
			fmt.Sprintf(`Service "web" on-failure action is %q, triggering %s shutdown`, action, want.outcome),
		} {
			c.Check(d.log(), Matches, `(?sm).*^\d{4}-\d\d-\d\dT[\d:.]+Z \[pebble\] `+line+".*")
		}
	}
}

// auditLine matches a security event in the log, and captures its JSON, its level and its name.
var auditLine = regexp.MustCompile(`(?m)^\S+ \[pebble\] (\{"type":"security","datetime":"[^"]+",` +
	`"level":"(\w+)","event":"([^"]+)","description":".+","appid":"pebble"\})$`)

func (s *daemonSuite) TestAuditEvents(c *C) {
	d := s.run(c, switchable)
	d.add("more", "{}")
	d.cli("exec", "true")
	d.cli("push", d.write("a", "text"), d.path("b"))
	d.cli("pull", d.path("b"), d.path("c"))
	d.cli("stop-checks", "up")
	bob := fmt.Sprintf("identities: {bob: {access: read, basic: {password: %q}}}", sesameHash)
	d.cli("add-identities", "--from", d.write("bob.yaml", bob))
	s.onSocket(d, os.Getuid()).as("bob", "sesame").request(c, http.MethodGet, "/v1/plan?format=yaml", "")
	c.Check(d.stop(), Equals, 0)

	var events []string
	for _, match := range auditLine.FindAllStringSubmatch(d.log(), -1) {
		var event struct{ Datetime time.Time }
		c.Check(json.Unmarshal([]byte(match[1]), &event), IsNil)
		events = append(events, match[2]+" "+strings.Replace(match[3], fmt.Sprint(":", os.Getuid()), ":UID", 1))
	}
	c.Check(events, DeepEquals, []string{
		"WARN sys_startup:UID",
		"WARN authz_admin:UID,add_layer",
		"WARN authz_admin:UID,exec",
		"WARN authz_admin:UID,push_file",
		"WARN authz_admin:UID,pull_file",
		"WARN sys_monitor_disabled:UID,up",
		"WARN user_created:UID,bob,read",
		"CRITICAL authz_fail:bob,/v1/plan",
		"WARN sys_shutdown:UID",
	})
}

func (s *daemonSuite) TestOnlyAnIdentityReplyHasNoResult(c *C) {
	own := s.onSocket(s.run(c, ""), os.Getuid())
	_, body := own.request(c, http.MethodPost, "/v1/identities", `{"action":"replace","identities":{"gone":null}}`)
	c.Check(string(body), Equals, `{"type":"sync","status-code":200,"status":"OK"}`+"\n")
	_, body = own.request(c, http.MethodPost, "/v1/services", `{"action":"replan"}`)
	c.Check(string(body), Contains, `"result":null`)
}

func (s *daemonSuite) TestPairingAsTheManualSays(c *C) {
	needPrograms(c, "openssl")
	address := fmt.Sprint("127.0.0.1:", freePort(c))
	d := s.run(c, "pairing: {mode: single}", "--https", address)
	openssl := exec.Command("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=laptop",
		"-days", "365", "-keyout", d.path("key.pem"), "-out", d.path("cert.pem"))
	c.Assert(openssl.Run(), IsNil)
	_, fingerprint, _ := strings.Cut(strings.TrimSpace(d.cli("open-pairing", "--timeout", "5m")), "Fingerprint: ")
	laptop := func(fingerprint string) *daemon {
		return &daemon{c: c, work: d.work, env: []string{"HOME=" + d.work, "PEBBLE_BASEURL=https://" + address,
			"PEBBLE_FINGERPRINT=" + fingerprint, "PEBBLE_CLIENT_CERT=cert.pem", "PEBBLE_CLIENT_KEY=key.pem"}}
	}

	_, stderr, code := laptop(strings.Repeat("A", len(fingerprint))).tryCLI("pair")
	c.Check(stderr, Contains, "fingerprint")
	c.Check(code, Equals, 1)
	_, stderr, _ = laptop(fingerprint).tryCLI("plan")
	c.Check(stderr, Contains, "access denied")
	c.Check(stderr, Not(Contains), "sudo")
	laptop(fingerprint).cli("pair")
	c.Check(laptop(fingerprint).cli("exec", "echo", "paired"), Equals, "paired\n")
	c.Check(must(d.Identities(d.ctx))(c)["user-1"].Access, Equals, client.AccessAdmin)
	d.untilLogged(`"event":"authz_admin:user-1,exec"`)
}

func (s *daemonSuite) TestCopyOnceLeavesTheSocketWithinReach(c *C) {
	d := s.newDaemon(c, "")
	d.moveFile("pebble", "seed")
	d.env = append(d.env, "PEBBLE_COPY_ONCE="+d.path("seed"))
	d.beneath("sh", "-c", `umask 022; exec "$@"`, "sh").start()
	c.Check(must(os.Stat(d.dir))(c).Mode().Perm(), Equals, os.FileMode(0o755))
}

func (s *daemonSuite) TestEnterSaysWhyItHasNoSocket(c *C) {
	needRoot(c)
	enter := s.newDaemon(c, "").command("enter", "exec", "true")
	enter.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	output, _ := enter.CombinedOutput()
	c.Check(string(output), Contains, "set PEBBLE_SOCKET to a writable place")
}
