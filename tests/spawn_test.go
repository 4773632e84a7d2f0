package tests

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
	"time"

	"github.com/creack/pty"
	. "gopkg.in/check.v1"
)

// spawnSuite tests what a process is given: its user, its streams and its terminal.
type spawnSuite struct{ fixture }

var _ = suite(&spawnSuite{})

func (s *spawnSuite) TestTheDaemonsOwnUserUnderAnotherGroup(c *C) {
	nobody := must(user.Lookup("nobody"))(c)
	d := s.newDaemon(c, "services:"+
		recorder("named", "$(id -u):$(id -g)", "user: nobody")+
		recorder("grouped", "$(id -u):$(id -g)", "user: nobody, group-id: "+nobody.Gid)+`
		  other: {override: replace, command: sleep 600, user: nobody, group-id: 54322}
		checks:
		  own: {override: replace, period: 50ms, exec: {command: "sh -c 'echo $$ >$WORK/checked'", user: nobody}}`)
	d.runningAs(c, must(strconv.Atoi(nobody.Uid))(c), 54321).start().settle()
	d.untilSeen("named", nobody.Uid+":54321")
	d.untilSeen("grouped", nobody.Uid+":54321")
	d.pidIn("checked")
	c.Check(d.cli("exec", "--user", "nobody", "-w", "/", "--", "id", "-g"), Equals, "54321\n")
	c.Check(d.try(d.Start(d.ctx, "other")).Err, Contains, "and group-id 54322: operation not permitted for the daemon")
}

func (s *spawnSuite) TestAWorkingDirThatTheDaemonCannotEnterIsNamed(c *C) {
	d := s.newDaemon(c, "services: {web: {override: replace, command: sleep 600, working-dir: $WORK/private}}")
	c.Assert(os.Mkdir(d.path("private"), 0), IsNil)
	d.runningAs(c, 54321, 54321).start().settle()
	c.Check(d.try(d.Start(d.ctx, "web")).Err, Contains, "private\" cannot be entered: permission denied")
}

func (s *spawnSuite) TestTheDaemonsOwnIDNeedsNoEntry(c *C) {
	d := s.newDaemon(c, "services:"+recorder("own", "$(id -u):$(id -g)", "user-id: 54321"))
	d.runningAs(c, 54321, 54322).start().untilSeen("own", "54321:54322")
}

func (s *spawnSuite) TestAnyUserCanOpenItsStreamsByPath(c *C) {
	needRoot(c)
	needPrograms(c, "setpriv")
	d := s.newDaemon(c, `
		services:
		  given: {override: replace, command: sh say.sh, user: nobody, type: oneshot, startup: enabled}
		  taken: {override: replace, command: setpriv --reuid 54321 sh say.sh, type: oneshot, startup: enabled}
		checks:
		  say:
		    override: replace
		    period: 50ms
		    exec: {command: "sh -c 'sh say.sh && echo $$ >checked'", user: nobody}`)
	d.write("say.sh", "echo out >/dev/stdout && echo err >/dev/stderr && cat /dev/stdin")
	logs := d.start().settle().cli("logs")
	for _, line := range []string{"[given] out", "[given] err", "[taken] out", "[taken] err"} {
		c.Check(logs, Contains, line)
	}
	d.pidIn("checked")
	const script = ": </dev/stdin && echo out >/dev/stdout"
	c.Check(d.cli("exec", "--user", "nobody", "-w", d.work, "--", "sh", "-c", script), Equals, "out\n")
}

func (s *spawnSuite) TestAProgramInTheServicesOwnPath(c *C) {
	d := s.newDaemon(c, `
		services:
		  app: {override: replace, command: app, environment: {PATH: $WORK/bin}, type: oneshot, startup: enabled}`)
	c.Assert(os.Chmod(d.write("bin/app", "#!/bin/sh\necho found"), 0o755), IsNil)
	c.Check(d.start().settle().cli("logs"), Contains, "[app] found")
	c.Check(d.cli("exec", "--context", "app", "app"), Equals, "found\n")
}

// underTerminal gives each daemon a controlling terminal, as "docker run -t" does.
func (s *spawnSuite) underTerminal(d *daemon) *daemon {
	d.prepare = func(cmd *exec.Cmd) {
		master, device, err := pty.Open()
		d.c.Assert(err, IsNil)
		// Cleanups run in reverse, so the terminal is closed only after the daemon has ended.
		s.cleanups = append([]func(){func() { master.Close(); device.Close() }}, s.cleanups...)
		cmd.Stdin = device
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	}
	return d
}

func (s *spawnSuite) TestTheTerminalFreezesNoService(c *C) {
	d := s.underTerminal(s.newDaemon(c, "services:"+
		recorder("reads", "$(head -1 /dev/tty || echo refused)", "")+
		recorder("sets", "$(stty -F /dev/tty -echo || echo refused)", ""))).start()
	d.untilSeen("reads", "refused")
	d.untilSeen("sets", "refused")
}

func (s *spawnSuite) TestWhatADaemonWithATerminalLeftIsEnded(c *C) {
	d := s.underTerminal(s.newDaemon(c, `
		services:
		  web:
		    override: replace
		    command: "sh -c 'sleep 600 & echo $! >worker; wait'"
		    ready: {delay: 1ms}
		    startup: enabled`))
	worker := d.start().settle().pidIn("worker")
	d.stopWith(syscall.SIGKILL)
	c.Assert(isRunning(worker), Equals, true, Commentf("the worker was to outlive the daemon"))
	d.start("--hold").until("the worker has been ended", func() bool { return !isRunning(worker) })
}

func (s *spawnSuite) TestOnlyItsOwnWatchdogIsFed(c *C) {
	for pid, want := range map[string]string{"$$": "WATCHDOG=1", fmt.Sprint(os.Getpid()): "STOPPING=1"} {
		d := s.newDaemon(c, "services:"+idler("slow", ""))
		d.write("pebble/layers/002-slow.yaml", "services: {slow: {override: merge, ready: {delay: 200ms}}}")
		conn := must(net.ListenPacket("unixgram", d.path("notify")))(c)
		c.Assert(conn.SetReadDeadline(time.Now().Add(patience)), IsNil)
		next := func() string {
			message := make([]byte, 64)
			size, _, err := conn.ReadFrom(message)
			c.Assert(err, IsNil)
			return string(message[:size])
		}
		d.env = append(d.env, "NOTIFY_SOCKET="+d.path("notify"), "WATCHDOG_USEC=100000")
		d.beneath("sh", "-c", "WATCHDOG_PID="+pid+` exec "$@"`, "sh").start()
		c.Check(next(), Equals, "READY=1")
		// This restart lasts for several of the watchdog's periods.
		d.do(d.Restart(d.ctx, "slow"))
		c.Assert(d.cmd.Process.Signal(syscall.SIGTERM), IsNil)
		c.Check(next(), Equals, want)
		conn.Close()
	}
}
