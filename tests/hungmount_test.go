package tests

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// hungMountSuite tests the daemon when a file system under some of a layer's paths stops answering.
type hungMountSuite struct{ fixture }

var _ = suite(&hungMountSuite{})

// hangs is what every error about such a path says.
const hangs = "hangs: its file system does not answer"

// withMounts makes a daemon that has a mount namespace of its own, and the directory $WORK/mnt.
func (s *hungMountSuite) withMounts(c *C, layer string) *daemon {
	needRoot(c)
	needPrograms(c, "nsenter")
	d := s.newDaemon(c, layer).inNamespaces("-m", ":")
	d.write("mnt/env", "V=1\n")
	d.write("mnt/run.sh", "#!/bin/sh\nexec sleep 600\n")
	c.Assert(os.Chmod(d.path("mnt/run.sh"), 0o755), IsNil)
	return d
}

// hang covers $WORK/mnt with a FUSE file system that nobody serves. It returns a function
// that takes the mount away again, while the calls that are stuck on it stay stuck.
func (s *hungMountSuite) hang(d *daemon) (unmount func()) {
	fuse, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		d.c.Skip(fmt.Sprint("it needs FUSE: ", err))
	}
	s.cleanup(func() { fuse.Close() })
	beside := func(args ...string) ([]byte, error) {
		cmd := exec.Command("nsenter", append([]string{"-m", "-t", strconv.Itoa(d.cmd.Process.Pid)}, args...)...)
		cmd.ExtraFiles = []*os.File{fuse}
		return cmd.CombinedOutput()
	}
	const options = "fd=3,rootmode=40000,user_id=0,group_id=0,allow_other"
	if output, err := beside("mount", "-icn", "-t", "fuse", "-o", options, "hung", d.path("mnt")); err != nil {
		d.c.Skip(fmt.Sprintf("it needs to mount FUSE: %s", output))
	}
	return func() { must(beside("umount", "-icnl", d.path("mnt")))(d.c) }
}

// untilReason waits until the status has a reason for the named service or check whose message contains
// text.
func (d *daemon) untilReason(name, text string) (found client.StatusReason) {
	d.until(fmt.Sprintf("the status says %q of %s", text, name), func() bool {
		for _, found = range must(d.Status(d.ctx))(d.c).Reasons {
			if found.Name == name && strings.Contains(found.Message, text) {
				return true
			}
		}
		return false
	})
	return found
}

func (s *hungMountSuite) TestOnlyWhatNamesThePathSuffersAndItHeals(c *C) {
	victims := map[string]string{
		"dir":     "command: sleep 600, working-dir: $WORK/mnt",
		"program": "command: $WORK/mnt/run.sh",
		"script":  "command: $WORK/script",
		"env":     "command: sleep 600, env-files: [$WORK/mnt/env]",
		"watch":   "command: sleep 600, watch: [$WORK/mnt/*.conf]",
		"socket":  "command: sleep 600, listen: [$WORK/mnt/web.sock]",
		"creates": "command: 'true', type: oneshot, creates: $WORK/mnt/made",
		"job":     "command: 'true', type: oneshot, every: 200ms, working-dir: $WORK/mnt",
	}
	layer := "services:" + recorder("web", "$V", "env-files: [$WORK/env], backoff-delay: 10ms")
	for name, keys := range victims {
		layer += fmt.Sprintf("\n  %s: {override: replace, startup: enabled, backoff-limit: 1s, %s}", name, keys)
	}
	d := s.withMounts(c, layer+`
		checks:
		  exec: {override: replace, period: 500ms, threshold: 1, exec: {command: "true", working-dir: $WORK/mnt}}
		  trust:
		    override: replace
		    period: 500ms
		    threshold: 1
		    http: {url: "https://localhost:1", ca-file: $WORK/mnt/ca}`)
	d.write("env", "V=old")
	c.Assert(os.Chmod(d.write("script", d.expand("#!$WORK/mnt/run.sh\n")), 0o755), IsNil)
	unmount := s.hang(d.start("--hold"))

	boot := must(d.Replan(d.ctx))(c)
	d.untilSeen("web", "old")
	d.checkSupervises("web")
	d.untilSeen("web", "old", "old")
	c.Check(d.try(boot, nil).Err, Contains, hangs)
	for _, name := range []string{"dir", "program", "script", "socket", "job", "exec", "trust"} {
		c.Check(d.untilReason(name, hangs).Status, Equals, client.StateDegraded)
	}
	for _, name := range []string{"env", "watch", "creates"} {
		d.untilReason(name, hangs)
	}
	_, stderr, _ := d.tryCLI("exec", "-w", d.path("mnt"), "true")
	c.Check(strings.Join(strings.Fields(stderr), " "), Contains, hangs)
	c.Check(d.cli("exec", "echo", "fine"), Equals, "fine\n")

	d.write("env", "V=new")
	d.try(d.Replan(d.ctx))
	d.untilSeen("web", "old", "old", "new")

	unmount()
	must(d.StopChecks(d.ctx, "trust"))(c)
	d.add("drop", "checks: {trust: {override: remove}}")
	d.untilStatus(client.StateOK)
}

func (s *hungMountSuite) TestAShutdownDoesNotWaitForThePath(c *C) {
	d := s.withMounts(c, "services:"+idler("socket", "listen: [$WORK/mnt/web.sock]")+`
		  late: {override: replace, command: sleep 600, working-dir: $WORK/mnt}`)
	pid := d.start().settle().service("socket").PID
	s.hang(d)
	must(d.Start(d.ctx, "late"))(c)
	c.Check(d.stop(), Equals, 0)
	c.Check(pid, Not(Runs))
	c.Check(d.log(), Not(Contains), `"late" cannot start`)
}

func (s *hungMountSuite) TestARestartThatAHangRefusedLeavesNoTrace(c *C) {
	d := s.withMounts(c, "services:"+idler("web", "working-dir: $WORK/mnt")).start().settle()
	unmount := s.hang(d)
	c.Check(d.try(d.Restart(d.ctx, "web")).Err, Contains, hangs)
	unmount()
	c.Check(d.cli("status"), Equals, "ok\n")
	d.do(d.Restart(d.ctx, "web"))
}

// A write lease makes the kernel hold back an exec of the file, although every test of its path passes.
func (s *hungMountSuite) TestAForkThatHangsIsReported(c *C) {
	// A garbage collection would wait for the fork, and the daemon would then not answer at all.
	d := s.newDaemon(c, `
		services:
		  held: {override: replace, command: $WORK/run.sh}`).beneath("env", "GOGC=off").start()
	script := d.write("run.sh", "#!/bin/sh\nexec sleep 600\n")
	c.Assert(os.Chmod(script, 0o755), IsNil)
	leased := must(os.Open(script))(c)
	defer leased.Close()
	if _, err := unix.FcntlInt(leased.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		c.Skip(fmt.Sprint("it needs a lease on a file: ", err))
	}

	start := must(d.Start(d.ctx, "held"))(c)
	c.Check(d.untilReason("processes", script).Status, Equals, client.StateFailed)
	c.Check(d.healthy(client.LevelAlive), Equals, false)

	leased.Close()
	d.do(start, nil)
	d.checkHealthy()
}
