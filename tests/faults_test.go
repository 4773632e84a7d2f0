package tests

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// faultsSuite tests the daemon against badly timed signals, processes that misbehave, blocked output,
// and shortages of descriptors and processes.
type faultsSuite struct{ fixture }

var _ = suite(&faultsSuite{})

func (s *faultsSuite) TestOutputThatIsUnreadOrClosed(c *C) {
	for _, closed := range []bool{false, true} {
		reader, writer, err := os.Pipe()
		c.Assert(err, IsNil)
		s.cleanup(func() { reader.Close(); writer.Close() })
		if closed {
			reader.Close()
		}
		d := s.scripted(c, "seq 1000000; echo $$ >$WORK/done; exec sleep 3600", atOnce)
		d.prepare = func(cmd *exec.Cmd) { cmd.Stdout, cmd.Stderr = writer, writer }
		d.start("--verbose")
		// These requests log more than the daemon's own log can queue.
		for range 400 {
			must(d.Services(d.ctx, strings.Repeat("x", 4000)))(c)
		}
		d.checkHealthy()
		d.pidIn("done")
		d.checkSupervises("app")
		c.Check(d.stop(), Equals, 0)
	}
}

func (s *faultsSuite) TestSIGTERMDuringAStart(c *C) {
	d := s.scripted(c, "echo $$ >$WORK/pid; exec sleep 3600", "ready: {notify: true, timeout: 1h}").start()
	pid := d.pidIn("pid")
	c.Check(d.stop(), Equals, 0)
	c.Check(pid, Not(Runs))
}

func (s *faultsSuite) TestSIGTERMDuringAPreflight(c *C) {
	d := s.run(c, napper)
	d.add("new", `
		services:
		  nap:
		    override: merge
		    environment: {A: b}
		    preflight: "sh -c 'echo $$ >$WORK/preflight; exec sleep 3600'"`)
	must(d.Replan(d.ctx))(c)
	preflight := d.pidIn("preflight")
	service := d.pidIn("nap.pid")
	c.Check(d.stop(), Equals, 0)
	c.Check(preflight, Not(Runs))
	c.Check(service, Not(Runs))
}

// Two clients keep changing the plan and replanning until the daemon has exited.
func (s *faultsSuite) TestSIGTERMAtAnyMomentOfAReplan(c *C) {
	random := rand.New(rand.NewPCG(newSeed(c), 0))
	needPrograms(c, "flock")
	d := s.newDaemon(c, lockers)
	d.write("service.sh", d.expand(lockScript))
	for range 10 {
		d.start()
		var clients sync.WaitGroup
		for range 2 {
			// Each client needs its own generator, as a Rand is not safe for concurrent use.
			random := rand.New(rand.NewPCG(random.Uint64(), 0))
			clients.Go(func() {
				for n := 0; ; n++ {
					err := d.tryAdd("new", fmt.Sprintf(`
						services:
						  forking: {override: merge, environment: {N: "%d"}, watch: [$WORK/file%[1]d], notify: [exit]}
						  stubborn: {override: merge, environment: {N: "%[1]d"}, requires: [forking]}
						checks: {true: {override: replace, period: %dms, exec: {command: "true"}}}
						log-targets:
						  none:
						    override: replace
						    type: syslog
						    location: "udp://127.0.0.1:%d"
						    services: [-all]`, n, 5+n, 1+n))
					if err != nil {
						c.Check(err, FitsTypeOf, &client.ConnectionError{})
						return
					}
					// The error is ignored, as a replan is refused once the shutdown has begun.
					_, _ = d.Replan(d.ctx)
					sleepUpTo(random, 20*time.Millisecond)
				}
			})
		}
		sleepUpTo(random, 150*time.Millisecond)
		c.Check(d.stop(), Equals, 0)
		clients.Wait()
		c.Assert(d.lockHolders(), HasLen, 0)
	}
	c.Check(d.log(), Not(Contains), "orphaned")
	c.Check(d.read("doubles"), Equals, "")
}

func (s *faultsSuite) TestSIGTERMWithFollowersAndPollsOpen(c *C) {
	d := s.scripted(c, "echo $$ >$WORK/pid; exec sleep 3600", "ready: {notify: true, timeout: 1h}").start()
	pid := d.pidIn("pid")
	get := func(path string) net.Conn { return s.sendRaw(d, "GET "+path+" HTTP/1.1\r\nHost: pebble\r\n\r\n") }
	get("/v1/notices?types=custom&timeout=1h")
	get("/v1/changes/1/wait")
	follower := get("/v1/logs?follow=true")
	must(follower.Read(make([]byte, 1)))(c)
	c.Check(d.stop(), Equals, 0)
	c.Check(pid, Not(Runs))
	// The stream must end with HTTP's final chunk, and not be cut off.
	c.Check(readUntilClosed(c, follower), Matches, "(?s).*\r\n0\r\n\r\n")
}

func (s *faultsSuite) TestGrandchildHoldsThePipe(c *C) {
	needPrograms(c, "setsid")
	const script = "setsid sh -c 'echo $$ >>$WORK/holders; exec sleep 3600' &\nexec sleep 3600"
	d := s.scripted(c, script, atOnce).start().settle()
	holder := d.pidIn("holders")
	d.checkSupervises("app")
	d.do(d.Stop(d.ctx, "app"))
	c.Check(holder, Runs)
	c.Check(d.stop(), Equals, 0)
	c.Check(holder, Not(Runs))
}

func (s *faultsSuite) TestWorkersOutliveTheirLeader(c *C) {
	const script = "trap '' TERM; sleep 3600 & echo $! >>$WORK/workers; wait"
	d := s.scripted(c, script, atOnce, "kill-delay: 100ms").start().settle()
	worker := d.pidIn("workers")
	d.checkSupervises("app")
	c.Check(worker, Not(Runs))
}

func (s *faultsSuite) TestAZombieIsAllThatIsLeftOfAGroup(c *C) {
	// This parent forks a child and then leaves the group. It never reaps the child, which stays in the
	// group as a zombie once the stop has ended it.
	const parent = `(sleep 3600 & exec setsid sh -c 'echo $$ >$WORK/escaped; exec sleep 3600') &`
	d := s.scripted(c, parent+" exec sleep 3600", atOnce, "kill-delay: 1h").start().settle()
	d.pidIn("escaped")
	d.do(d.Stop(d.ctx, "app"))
}

func (s *faultsSuite) TestSlowStdoutLosesNothingAtExit(c *C) {
	reader, writer, err := os.Pipe()
	c.Assert(err, IsNil)
	defer reader.Close()
	d := s.scripted(c, "seq 20000", "on-success: shutdown")
	d.prepare = func(cmd *exec.Cmd) { cmd.Stdout = writer }
	d.launch("--verbose")
	writer.Close()
	var last string
	lines := bufio.NewScanner(reader)
	for n := 0; lines.Scan(); n++ {
		last = lines.Text()
		if n%100 == 0 {
			// The pauses make this a slow reader, which takes eight seconds over the whole output.
			time.Sleep(40 * time.Millisecond)
		}
	}
	c.Check(last, Matches, `.* \[app\] 20000`)
}

func (s *faultsSuite) TestChildIgnoresSIGTERM(c *C) {
	const script = "trap '' TERM; echo $$ >$WORK/pid; exec sleep 3600"
	d := s.scripted(c, script, atOnce, "kill-delay: 100ms").start().settle()
	pid := d.pidIn("pid")
	c.Check(fmt.Sprint(d.do(d.Stop(d.ctx, "app")).Tasks[0].Log), Contains, "killed with SIGKILL")
	c.Check(pid, Not(Runs))
}

func (s *faultsSuite) TestStoppedProcessEndsWithoutSIGKILL(c *C) {
	const script = "trap 'exit 7' TERM; echo $$ >$WORK/pid; kill -STOP $$; sleep 3600"
	d := s.scripted(c, script, atOnce, "kill-delay: 1h").start().settle()
	proc := must(procfs.NewProc(d.pidIn("pid")))(c)
	d.until("it has stopped itself", func() bool { return must(proc.Stat())(c).State == "T" })
	d.do(d.Stop(d.ctx, "app"))
	c.Check(d.service("app").LastExit.Code, DeepEquals, new(7))
}

// orphanMaker is a script that leaves 300 orphans that exit at once, and 200 that keep running. With the
// script's own process, the daemon should end up with 201 children.
const orphanMaker = `
	for i in $(seq 300); do (true &); done
	for i in $(seq 200); do (setsid sleep 3600 &); done
	echo 1 >$WORK/made; exec sleep 3600`

func (s *faultsSuite) TestOrphansAreReapedAndEnded(c *C) {
	needPrograms(c, "setsid")
	d := s.scripted(c, orphanMaker, atOnce).start()
	d.pidIn("made")
	var children []int
	d.until("only the living are left", func() bool {
		children = childrenOf(c, d.cmd.Process.Pid)
		return len(children) == 201
	})
	c.Check(d.stop(), Equals, 0)
	for _, pid := range children {
		c.Check(pid, Not(Runs))
	}
}

func (s *faultsSuite) TestOrphansAsPID1(c *C) {
	needPrograms(c, "setsid")
	d := s.scripted(c, "echo $PPID >$WORK/parent\n"+orphanMaker, atOnce)
	d.inNamespaces("-pf --mount-proc --kill-child", "").start()
	// Here d.cmd is unshare, which passes no signal on. Only killing it ends the daemon, through --kill-child.
	s.cleanup(func() { _ = d.cmd.Process.Kill() })
	c.Assert(d.pidIn("parent"), Equals, 1)
	d.pidIn("made")
	first := must(os.FindProcess(childrenOf(c, d.cmd.Process.Pid)[0]))(c)
	d.until("only the living are left", func() bool { return len(childrenOf(c, first.Pid)) == 201 })
	c.Assert(first.Signal(syscall.SIGTERM), IsNil)
	c.Check(d.exitCode(), Equals, 0)
}

func (s *faultsSuite) TestProgramVanishesBetweenRestarts(c *C) {
	d := s.newDaemon(c, `
		services:
		  app:
		    override: replace
		    command: $WORK/program 3600
		    startup: enabled
		    backoff-delay: 10ms
		    backoff-limit: 50ms
		    `+atOnce)
	d.write("script", "#!/bin/sh\nexec sleep $1\n")
	c.Assert(os.Chmod(d.path("script"), 0o755), IsNil)
	c.Assert(os.Symlink("script", d.path("program")), IsNil)
	d.start().settle()
	c.Assert(os.Remove(d.path("program")), IsNil)
	d.kill("app")
	d.untilWarned(`"app" cannot be started again`)
	c.Check(fmt.Sprint(d.untilStatus(client.StateDegraded).Reasons), Contains, "no such file")
	c.Assert(os.Symlink("script", d.path("program")), IsNil)
	d.untilStatus(client.StateOK)
}

// exhaust sets one of the daemon's soft resource limits to zero, and returns a function that restores it.
// It runs prlimit as the daemon's own user, which needs no privilege.
func (d *daemon) exhaust(resource string) (restore func()) {
	needPrograms(d.c, "prlimit")
	prlimit := func(args ...string) string {
		cmd := exec.Command("prlimit", append(args, "--pid", strconv.Itoa(d.cmd.Process.Pid))...)
		cmd.SysProcAttr = d.cmd.SysProcAttr
		return strings.TrimSpace(string(must(cmd.Output())(d.c)))
	}
	old := prlimit("--"+resource, "--output=SOFT", "--noheadings")
	prlimit("--" + resource + "=0:")
	return func() { prlimit("--" + resource + "=" + old + ":") }
}

func (s *faultsSuite) TestAShortageIsNoChangeToAWatchedFile(c *C) {
	d := s.scripted(c, "exec sleep 3600", atOnce, "watch: [$WORK/app.sh]").start().settle()
	pid := d.service("app").PID
	restore := d.exhaust("nofile")
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, "too many open files")
	restore()
	d.untilStatus(client.StateOK)
	c.Check(d.service("app").PID, Equals, pid)
}

// startedLater adds to a layer a service that only a request starts.
const startedLater = `
	  later:
	    override: replace
	    command: sleep 3600
	    ready: {delay: 10ms}
	    auto-replan: true
	    backoff-delay: 10ms
	    backoff-limit: 50ms`

// checkRetries makes the first start of "later", and a restart of "nap", fail for want of a resource. It
// calls meanwhile during the shortage. Both services must then start by themselves once the resource is
// back.
func (d *daemon) checkRetries(resource, complaint string, meanwhile func()) {
	restore := d.exhaust(resource)
	d.c.Check(d.try(d.Start(d.ctx, "later")).Err, Contains, complaint)
	d.kill("nap")
	d.untilWarned(complaint)
	d.add("new", `services: {later: {override: merge, environment: {A: b}}}`)
	d.until("it is retried for a while", func() bool { return strings.Count(d.log(), `"later" cannot start`) > 10 })
	meanwhile()
	d.checkHealthy()
	restore()
	d.untilService("later", client.ServiceActive)
	d.untilService("nap", client.ServiceActive)
}

func (s *faultsSuite) TestOutOfDescriptors(c *C) {
	d := s.run(c, napper+startedLater)
	var waiting net.Conn
	d.checkRetries("nofile", "too many open files", func() {
		waiting = s.sendRaw(d, "GET /v1/health HTTP/1.0\r\n\r\n")
	})
	c.Check(readUntilClosed(c, waiting), Contains, "200 OK")
}

// The limit on processes counts threads too, and Go's runtime dies if it is refused a thread. So the
// test keeps the daemon busy with requests while the daemon cannot create any more threads.
func (s *faultsSuite) TestOutOfProcesses(c *C) {
	needRoot(c)
	// The limit on processes does not apply to root.
	const nobody = 65534
	// Each caller may block a thread, and the daemon keeps twelve spare threads for that.
	const callers = 6
	d := s.newDaemon(c, napper+startedLater)
	d.env = append(d.env, "PEBBLE_DEBUG=1")
	c.Assert(os.Chown(d.dir, nobody, nobody), IsNil)
	d.prepare = func(cmd *exec.Cmd) {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	d.start().settle().untilLogged("DEBUG Reserved ")
	d.checkRetries("nproc", "resource temporarily unavailable", func() {
		var clients sync.WaitGroup
		for i := range callers {
			clients.Go(func() {
				for range 50 {
					_, notifyErr := d.Notify(d.ctx, "example.com/"+strconv.Itoa(i), nil, 0)
					_, listErr := d.ListFiles(d.ctx, client.FileFilter{Path: "/etc"})
					_, portsErr := d.Ports(d.ctx)
					c.Check([]error{notifyErr, listErr, portsErr}, DeepEquals, []error{nil, nil, nil})
				}
			})
		}
		clients.Wait()
	})
}

func (s *faultsSuite) TestLogTargetsHang(c *C) {
	// The kernel completes connections to this listener, but nothing ever reads from them.
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(c)
	s.cleanup(func() { listener.Close() })
	d := s.scripted(c, "seq -f '%100g' 200000; echo $$ >$WORK/done; exec sleep 3600", atOnce)
	d.write("pebble/layers/002-targets.yaml", d.expand(fmt.Sprintf(`
		log-targets:
		  loki: {override: replace, type: loki, location: "http://%s/push", services: [all]}
		  syslog: {override: replace, type: syslog, location: "tcp://%[1]s", services: [all]}`, listener.Addr())))
	d.start().pidIn("done")
	d.checkHealthy()
	d.checkSupervises("app")
	c.Check(d.stop(), Equals, 0)
}
