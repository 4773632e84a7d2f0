package tests

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// crashSuite kills the daemon with SIGKILL. The next daemon must have lost no state, and must never run
// a second copy of a service beside the processes that were left.
type crashSuite struct{ fixture }

var _ = suite(&crashSuite{})

// newLockers makes a daemon with two services, "forking" and "stubborn". Each holds a lock while any of
// its processes lives, and writes to $WORK/doubles if it starts while its lock is held.
func (s *crashSuite) newLockers(c *C) *daemon {
	needPrograms(c, "flock")
	d := s.newDaemon(c, lockers)
	d.write("service.sh", d.expand(lockScript))
	return d
}

// untilLocked waits until both services have taken their locks and forked their workers. The script's
// last step, after both of those, is to become sleep.
func (d *daemon) untilLocked() {
	for _, name := range []string{"forking", "stubborn"} {
		d.until(name+" holds its lock, and has a worker", func() bool {
			program, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", d.service(name).PID))
			return string(program) == "sleep\n" && d.isLocked(name)
		})
	}
}

// checkOneCopyRuns starts and stops a daemon from newLockers. No service may ever have run twice at
// once, and no process may remain.
func (d *daemon) checkOneCopyRuns() {
	d.start().settle().untilLocked()
	d.c.Check(d.stop(), Equals, 0)
	d.c.Check(d.read("doubles"), Equals, "", Commentf("%s", d.logTail()))
	d.c.Check(d.lockHolders(), HasLen, 0)
}

func (s *crashSuite) TestNothingAcknowledgedIsLost(c *C) {
	random := rand.New(rand.NewPCG(newSeed(c), 0))
	d := s.newDaemon(c, "").start()
	var keys, names, noticeIDs, changeIDs []string
	for round := range 15 {
		var clients sync.WaitGroup
		sendUntilKilled := func(send func(n int) error) {
			// The first request is sent before the kill, so that each round has something to lose, however slow the
			// disk.
			c.Assert(send(round*200), IsNil)
			clients.Go(func() {
				for n := 1; n < 200; n++ {
					if send(round*200+n) != nil {
						return
					}
				}
			})
		}
		sendUntilKilled(func(n int) error {
			key := fmt.Sprintf("example.com/%d", n)
			id, err := d.Notify(d.ctx, key, nil, 0)
			if err == nil {
				keys = append(keys, key)
				noticeIDs = append(noticeIDs, id)
			}
			return err
		})
		sendUntilKilled(func(n int) error {
			name := fmt.Sprintf("user%d", n)
			err := d.addReader(name, uint32(10000+n))
			if err == nil {
				names = append(names, name)
			}
			return err
		})
		sendUntilKilled(func(int) error {
			id, err := d.Replan(d.ctx)
			if err == nil {
				changeIDs = append(changeIDs, id)
			}
			return err
		})
		sleepUpTo(random, 60*time.Millisecond)
		d.stopWith(syscall.SIGKILL)
		clients.Wait()

		found := d.start().customKeys()
		identities := must(d.Identities(d.ctx))(c)
		for _, key := range keys {
			c.Assert(slices.Contains(found, key), Equals, true, Commentf("%s", key))
		}
		for _, name := range names {
			c.Assert(identities[name], NotNil, Commentf("%s", name))
		}
	}
	for _, ids := range [][]string{noticeIDs, changeIDs} {
		c.Check(ids, Not(HasLen), 0)
		c.Check(len(slices.Compact(slices.Sorted(slices.Values(ids)))), Equals, len(ids))
	}
	c.Check(d.log(), Not(Contains), "damaged")
}

func (s *crashSuite) TestNextDaemonEndsWhatWasLeft(c *C) {
	d := s.newLockers(c).start().settle()
	d.untilLocked()
	// Once a notice is acknowledged, the earlier records of the services' processes are on disk too.
	d.notify("example.com/flush")
	d.stopWith(syscall.SIGKILL)
	c.Assert(d.lockHolders(), DeepEquals, []string{"forking", "stubborn"})

	d.checkOneCopyRuns()
	history := must(d.start("--hold").History(d.ctx, "forking"))(c)
	blamesTheKill := func(e client.HistoryEntry) bool { return strings.Contains(e.Reason, "last daemon was killed") }
	c.Check(slices.ContainsFunc(history, blamesTheKill), Equals, true, Commentf("%+v", history))
}

func (s *crashSuite) TestAServiceGetsItsOwnStopSignalWhenTheDaemonIsKilled(c *C) {
	// A umask has the process started by way of the exec helper.
	for _, keys := range []string{"", `umask: "022"`} {
		d := s.run(c, `
			services:
			  app:
			    override: replace
			    command: sh -c 'trap "echo graceful > how; exit" USR1; echo $$ > pid; while :; do sleep 0.05; done'
			    stop-signal: SIGUSR1
			    ready: {delay: 0s}
			    startup: enabled
			    `+keys)
		d.pidIn("pid")
		d.stopWith(syscall.SIGKILL)
		d.until("the service has had its stop signal", func() bool { return d.read("how") == "graceful\n" })
	}
}

// drainingWorker acts as a queue worker does. Its job runs in a process group of its own, and ends when the
// file "go" appears. Once the file "killed" appears, any further SIGTERM to the worker is one too many.
const drainingWorker = `
[ -e killed ] && exec sleep 600
trap : TERM
set -m
sh -c 'echo $$ > job; until [ -e go ] || [ ! -e job ]; do sleep 0.05; done; echo finished > outcome' &
set +m
until [ -e killed ] || [ ! -e worker.sh ]; do sleep 0.05; done
trap 'echo again > signalled' TERM
echo $$ > draining
wait
`

func (s *crashSuite) TestALeaderFinishesItsWorkAfterTheDaemonIsKilled(c *C) {
	needPrograms(c, "bash")
	d := s.newDaemon(c, `
		services:
		  worker:
		    override: replace
		    command: bash worker.sh
		    stop-mode: leader
		    kill-delay: 1h
		    ready: {delay: 0s}
		    startup: enabled
		  other:
		    override: replace
		    command: sh -c 'sleep 600 & echo $! > child; wait'
		    ready: {delay: 0s}
		    startup: enabled`)
	d.write("worker.sh", drainingWorker)
	d.start().settle()
	d.pidIn("job")
	child := d.pidIn("child")
	d.notify("example.com/flush")
	d.stopWith(syscall.SIGKILL)
	d.write("killed", "")
	d.pidIn("draining")

	d.start()
	d.until("the next daemon has signalled what was left", func() bool { return !isRunning(child) })
	d.write("go", "")
	d.settle()
	c.Check(d.read("outcome"), Equals, "finished\n")
	c.Check(d.read("signalled"), Equals, "")
}

// The kernel does not signal a process that has changed its user, so the next daemon has to.
func (s *crashSuite) TestALeaderThatChangedItsUserIsStoppedByTheNextDaemon(c *C) {
	needRoot(c)
	needPrograms(c, "setpriv")
	d := s.run(c, `
		services:
		  app:
		    override: replace
		    command: setpriv --reuid 54321 sleep 600
		    stop-mode: leader
		    kill-delay: 1h
		    ready: {delay: 0s}
		    startup: enabled`)
	old := d.service("app").PID
	d.until("the service has changed its user", func() bool {
		program, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", old))
		return string(program) == "sleep\n"
	})
	d.notify("example.com/flush")
	d.stopWith(syscall.SIGKILL)
	c.Check(isRunning(old), Equals, true)

	d.start().settle()
	c.Check(isRunning(old), Equals, false)
}

func (s *crashSuite) TestSIGTERMDuringTheTakeoverStartsNothing(c *C) {
	d := s.run(c, `
		services:
		  app:
		    override: replace
		    command: sh -c 'trap "" TERM; echo $$ >> pids; until [ -e go ] || [ ! -e pids ]; do sleep 0.05; done'
		    kill-delay: 1h
		    ready: {delay: 0s}
		    startup: enabled`)
	old := d.pidIn("pids")
	d.notify("example.com/flush")
	d.stopWith(syscall.SIGKILL)
	for range 5 {
		c.Assert(d.start().stop(), Equals, 0)
	}
	c.Check(strings.Count(d.log(), " starting: "), Equals, 1)
	d.write("go", "")
	d.until("the old process ends", func() bool { return !isRunning(old) })
}

// The kills land during start-up, while the daemon ends the processes that the previous daemon left, and
// between the spawn of a process and the writing of its record.
func (s *crashSuite) TestKilledAtAnyMomentOfAStart(c *C) {
	random := rand.New(rand.NewPCG(newSeed(c), 0))
	d := s.newLockers(c)
	d.prepare = func(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }
	for round := range 20 {
		starts := strings.Count(d.log(), " starting: ")
		d.launch()
		if round%4 == 0 {
			d.until("a service starts", func() bool { return strings.Count(d.log(), " starting: ") > starts })
		} else {
			sleepUpTo(random, 30*time.Millisecond)
		}
		d.stopWith(syscall.SIGKILL)
	}
	d.checkOneCopyRuns()
}

// A child that a killed daemon had just forked keeps that daemon's socket open until the child calls
// exec. The next daemon must wait for the socket to close, and not conclude that another daemon runs.
func (s *crashSuite) TestASocketThatIsAboutToCloseIsWaitedFor(c *C) {
	d := s.newDaemon(c, "")
	held := must(net.ListenUnix("unix", &net.UnixAddr{Name: d.socket}))(c)
	held.SetUnlinkOnClose(false)
	d.launch()
	must(held.Accept())(c).Close()
	held.Close()
	d.until("the API answers", func() bool { _, err := d.SystemInfo(d.ctx); return err == nil })
}
