package process

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/proc"
	"github.com/pebble/pebble/internals/testutil"
)

func until(c *check.C, what string, holds func() bool) {
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("timed out waiting until %s", what)
		}
	}
}

// tree runs a script as the service "web". The returned pidOf waits for the script to write a pid
// to a file, as with "echo $$ >NAME", and returns that pid.
func (s *processSuite) tree(c *check.C, scope Scope, script string) (p *Process, pidOf func(name string) int) {
	spec := shell(script)
	spec.Dir = c.MkDir()
	spec.Service = "web"
	spec.Scope = scope
	spec.Follow = true
	p, err := s.reaper.Start(context.Background(), spec)
	c.Assert(err, check.IsNil)
	return p, func(name string) (pid int) {
		until(c, name+" is written", func() bool {
			text, _ := os.ReadFile(spec.Dir + "/" + name)
			pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
			return pid > 0
		})
		return pid
	}
}

// escapee returns a shell command that starts an orphan in a new session. The orphan runs the
// commands in first, writes its pid to the file name, and sleeps.
func escapee(name, first string) string {
	return "(env -i setsid sh -c '" + first + " echo $$ >" + name + "; exec sleep 600' &); "
}

func (s *processSuite) TestEscapeesAreListedButOnlyATreeStopsThem(c *check.C) {
	group, pidOf := s.tree(c, ScopeGroup, escapee("a", "")+"exec sleep 600")
	survivor := pidOf("a")
	tree, pidOf := s.tree(c, ScopeTree, escapee("a", "")+"exec sleep 600")
	c.Check(pidOf("a"), check.Not(check.Equals), survivor)
	for _, p := range []*Process{group, tree} {
		c.Assert(p.SignalGroup(unix.SIGTERM), check.IsNil)
		await(c, p.Gone())
	}
	until(c, "only the group's escapee is left", func() bool {
		return slices.Equal(s.reaper.Descendants()["web"], []int{survivor})
	})
	c.Check(exists(pidOf("a")), check.Equals, false, check.Commentf("a tree's stop ends its escapee"))
	c.Check(tree.SignalGroup(unix.SIGKILL), check.Equals, ErrEnded)
}

func (s *processSuite) TestSignalsThatWereAskedForTogetherShareAListing(c *check.C) {
	start := func() *Process {
		p, pidOf := s.tree(c, ScopeTree, escapee("a", "")+"exec sleep 600")
		pidOf("a")
		return p
	}
	stop := func(p *Process, asked time.Time) (listed time.Time) {
		c.Assert(p.SignalGroupAsOf(unix.SIGTERM, asked), check.IsNil)
		await(c, p.Gone())
		return s.reaper.listing.began
	}
	first, second := start(), start()
	asked := time.Now()
	shared := stop(first, asked)
	c.Check(stop(second, asked), check.Equals, shared)
	c.Check(stop(start(), time.Now()), check.Not(check.Equals), shared)
}

func (s *processSuite) TestWorkersAreSignalledThoughTheirMasterDiedSinceTheListing(c *check.C) {
	p, pidOf := s.tree(c, ScopeTree, "sleep 600 & echo $! >worker; wait")
	pidOf("worker")
	asked := time.Now()
	s.reaper.listing.since(asked)
	c.Assert(p.Signal(unix.SIGKILL), check.IsNil)
	await(c, p.Exited())
	c.Assert(p.SignalGroupAsOf(unix.SIGTERM, asked), check.IsNil)
	await(c, p.Gone())
}

func (s *processSuite) TestEachOfManyOrphansIsCountedForItsOwnGroup(c *check.C) {
	servers := make(map[*Process]int)
	for range 40 {
		p, pidOf := s.tree(c, ScopeGroup, "sleep 600 & echo $! >server")
		await(c, p.Exited())
		servers[p] = pidOf("server")
	}
	for _, pid := range servers {
		c.Assert(kill(pid, unix.SIGKILL), check.IsNil)
	}
	for p := range servers {
		c.Check(p.OrphanFailure(), check.Equals, Exit{Code: 137, Signal: unix.SIGKILL})
	}
}

func (s *processSuite) TestABackgroundServerIsFollowedAndItsWorkersOutliveIt(c *check.C) {
	script := "sleep 600 & " + escapee("master", "sleep 600 &") + "until [ -s master ]; do sleep 0.01; done"
	p, pidOf := s.tree(c, ScopeTree, script)
	master := pidOf("master")
	until(c, "the master is followed", func() bool { return p.Main() == master })
	c.Check(isClosed(p.Exited()), check.Equals, false,
		check.Commentf("a followed background server keeps the service from exiting"))

	c.Assert(p.Signal(unix.SIGKILL), check.IsNil)
	c.Check(p.Wait(), check.Equals, Exit{Code: 137, Signal: unix.SIGKILL})
	c.Check(p.GroupAlive(), check.Equals, true, check.Commentf("the workers have outlived the master"))
	c.Check(s.reaper.Descendants()["web"], check.HasLen, 2)
	c.Assert(p.SignalGroup(unix.SIGTERM), check.IsNil)
	await(c, p.Gone())
}

func (s *processSuite) TestNoDoubleForkIsLost(c *check.C) {
	testutil.SkipIfShort(c)
	for range 50 {
		p, pidOf := s.tree(c, ScopeTree, `setsid sh -c 'sh -c "echo \$\$ >server; exec sleep 600" &' &`)
		server := pidOf("server")
		until(c, "the background server is followed", func() bool { return p.Main() == server || isClosed(p.Exited()) })
		c.Assert(p.Signal(unix.SIGTERM), check.IsNil)
		await(c, p.Gone())
		c.Assert(p.Wait().Signal, check.Equals, unix.SIGTERM)
	}
}

func (s *processSuite) TestAFailedLauncherIsNotFollowed(c *check.C) {
	p, _ := s.tree(c, ScopeTree, escapee("a", "")+"exit 3")
	c.Check(p.Wait(), check.Equals, Exit{Code: 3})
	c.Assert(p.SignalGroup(unix.SIGKILL), check.IsNil)
	await(c, p.Gone())
}

// When the leader gets SIGTERM, it sends its worker SIGUSR1 and exits with the worker's status. So
// the leader's exit code shows whether the worker had been signalled before that.
func (s *processSuite) TestALeaderIsToldAloneAndTheRestAreKilledAfterIt(c *check.C) {
	p, pidOf := s.tree(c, ScopeLeader, escapee("deaf", `trap "" TERM;`)+
		`sleep 600 & worker=$!; trap 'kill -USR1 $worker; wait $worker; exit $?' TERM; echo $worker >worker; wait`)
	deaf, worker := pidOf("deaf"), pidOf("worker")
	until(c, "the worker runs", func() bool {
		name, _ := os.ReadFile("/proc/" + strconv.Itoa(worker) + "/comm")
		return string(name) == "sleep\n"
	})
	c.Assert(p.SignalGroup(unix.SIGTERM), check.IsNil)
	await(c, p.Gone())
	c.Check(p.Wait(), check.Equals, Exit{Code: 128 + int(unix.SIGUSR1)})
	c.Check(exists(deaf), check.Equals, false, check.Commentf("the rest are killed after the leader"))
}

func (s *processSuite) TestADescendantThatLostItsMarkIsKnownByItsParent(c *check.C) {
	p, pidOf := s.tree(c, ScopeLeader, `setsid sh -c 'echo $$ >a; exec sleep 600' & wait`)
	c.Assert(unix.Prlimit(pidOf("a"), unix.RLIMIT_LOCKS, &s.reaper.locks, nil), check.IsNil)
	c.Assert(p.SignalGroup(unix.SIGTERM), check.IsNil)
	await(c, p.Gone())
	c.Check(exists(pidOf("a")), check.Equals, false, check.Commentf("its parent makes it one of the tree"))

	own, err := markOf(os.Getpid())
	c.Assert(err, check.IsNil)
	c.Check(own, check.Equals, Mark(s.reaper.locks.Cur))
}

func (s *processSuite) TestAnOldHelperInTheLaunchersGroupDoesNotSucceedABackgroundServer(c *check.C) {
	const launcher, server = 100, 101
	p := &Process{pid: launcher, mainGroup: server}
	c.Check(p.hasLeftGroup(orphan{Stat: proc.Stat{PID: 102, Group: launcher}}), check.Equals, false)
	c.Check(p.hasLeftGroup(orphan{Stat: proc.Stat{PID: 103, Group: 103}}), check.Equals, true)
}
