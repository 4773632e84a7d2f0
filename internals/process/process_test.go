package process

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
	"gopkg.in/check.v1"
)

func TestMain(m *testing.M) {
	sabotageHelper()
	ExecHelper()
	goleak.VerifyTestMain(m)
}

func Test(t *testing.T) { check.TestingT(t) }

type processSuite struct{ reaper *Reaper }

var _ = check.Suite(&processSuite{})

func (s *processSuite) SetUpTest(c *check.C) {
	var err error
	s.reaper, err = NewReaper()
	c.Assert(err, check.IsNil)
}

func (s *processSuite) TearDownTest(c *check.C) {
	s.reaper.EndOrphans(0)
	c.Check(s.reaper.reap(), check.Equals, false, check.Commentf("the test left a child running"))
	s.reaper.Close()
}

func shell(script string) Spec { return Spec{Argv: []string{"sh", "-c", script}, Env: os.Environ()} }

// start runs a script, and returns once it has written something.
func (s *processSuite) start(c *check.C, script string) *Process {
	reader, writer, err := os.Pipe()
	c.Assert(err, check.IsNil)
	defer reader.Close()
	spec := shell(script)
	spec.Stdout = writer
	p, err := s.reaper.Start(context.Background(), spec)
	writer.Close()
	c.Assert(err, check.IsNil)
	_, err = io.ReadFull(reader, make([]byte, 1))
	c.Assert(err, check.IsNil)
	return p
}

func await(c *check.C, done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(time.Minute):
		c.Fatal("timed out")
	}
}

// Many children exit at once here. Their SIGCHLDs coalesce, and a child can die before its pid is
// recorded.
func (s *processSuite) TestNoExitIsLostOrMixedUp(c *check.C) {
	var children sync.WaitGroup
	for code := range 200 {
		children.Go(func() {
			p, err := s.reaper.Start(context.Background(), shell(fmt.Sprint("exit ", code)))
			if c.Check(err, check.IsNil) {
				c.Check(p.Wait(), check.Equals, Exit{Code: code})
			}
		})
	}
	children.Wait()
}

func (s *processSuite) TestDeathBySignal(c *check.C) {
	p := s.start(c, "echo; exec sleep 600")
	c.Assert(p.Signal(unix.SIGKILL), check.IsNil)
	c.Check(p.Wait(), check.Equals, Exit{Code: 137, Signal: unix.SIGKILL})
	c.Check(p.Signal(unix.SIGKILL), check.Equals, ErrEnded)
	c.Check(p.SignalGroup(unix.SIGKILL), check.Equals, ErrEnded)
}

func (s *processSuite) TestGroupOutlivesItsLeader(c *check.C) {
	p := s.start(c, "sleep 600 & echo")
	await(c, p.Exited())
	c.Check(p.GroupAlive(), check.Equals, true, check.Commentf("the worker has outlived its leader"))
	c.Assert(p.SignalGroup(unix.SIGTERM), check.IsNil)
	await(c, p.Gone())
}

// This test uses the null signal, which would harm no process even if kill failed to refuse the id.
func (s *processSuite) TestSpecialIDsAreRefused(c *check.C) {
	for _, id := range []int{-1, 0, 1} {
		c.Check(kill(id, 0), check.ErrorMatches, "cannot signal process id .*")
	}
}

func (s *processSuite) TestRunKeepsTheTailAndDoesNotWaitForThePipe(c *check.C) {
	exit, output, err := s.reaper.Run(context.Background(), shell("sleep 600 & seq 100000; exit 3"), 13)
	c.Assert(err, check.IsNil)
	c.Check(exit.Code, check.Equals, 3)
	c.Check(output, check.Equals, "99999\n100000\n")
}

func (s *processSuite) TestRunEndsWithItsContext(c *check.C) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	_, _, err := s.reaper.Run(ctx, shell("trap '' TERM; sleep 600"), 0)
	c.Check(err, check.Equals, context.DeadlineExceeded)
}

func (s *processSuite) TestSpawnErrorsNameTheirCause(c *check.C) {
	spec := shell("true")
	spec.Dir = c.MkDir() + "/missing"
	_, err := s.reaper.Start(context.Background(), spec)
	c.Check(err, check.ErrorMatches, `working-dir ".*/missing" does not exist`)
	c.Check(IsShortage(err), check.Equals, false, check.Commentf("%v", err))
	err = spawnError(context.Background(), Spec{}, "/bin/sh", unix.EAGAIN)
	c.Check(IsShortage(err), check.Equals, true, check.Commentf("EAGAIN may pass"))
}

func (s *processSuite) TestOrphansThatIgnoreSIGTERMAreKilled(c *check.C) {
	p := s.start(c, "trap '' TERM; sleep 600 & echo")
	await(c, p.Exited())
	c.Check(s.reaper.EndOrphans(10*time.Millisecond), check.Equals, 1)
	await(c, p.Gone())
}

// leftover starts a process group whose leader is not the test's own child, just like a group that
// a dead daemon left behind.
func (s *processSuite) leftover(c *check.C) (Supervisor, Group) {
	if _, err := exec.LookPath("bash"); err != nil {
		c.Skip("bash is not on the PATH")
	}
	self, err := s.reaper.Self()
	c.Assert(err, check.IsNil)
	file := c.MkDir() + "/pid"
	s.start(c, fmt.Sprintf(`exec bash -c 'set -m; sleep 600 & echo $! >%s; echo; exec sleep 600'`, file))
	text, err := os.ReadFile(file)
	c.Assert(err, check.IsNil)
	group := Group{Began: Now(), StopSignal: unix.SIGTERM, KillDelay: time.Minute}
	_, err = fmt.Sscan(string(text), &group.ID)
	c.Assert(err, check.IsNil)
	return self, group
}

func (s *processSuite) TestLeftoversAreEndedOnlyIfTheyAreTheRecordedOnes(c *check.C) {
	predecessor, group := s.leftover(c)
	end := func(groups ...Group) int {
		ended, remaining := predecessor.EndLeftovers(nil, groups)
		c.Check(remaining, check.HasLen, 0)
		return ended
	}
	c.Check(end(), check.Equals, 0)

	reusedPid := group
	reusedPid.Began = predecessor.Began - 1
	c.Check(end(reusedPid), check.Equals, 0)

	c.Check(end(group), check.Equals, 1)
}

// A descriptor without close-on-exec shows in a child that was forked with a copy of it.
func (s *processSuite) TestAChildIsForkedWithNoCopyOfTheDaemonsFiles(c *check.C) {
	fd, err := unix.Open(os.DevNull, unix.O_RDONLY, 0)
	c.Assert(err, check.IsNil)
	defer unix.Close(fd)
	_, output, err := s.reaper.Run(context.Background(), shell("ls /proc/$$/fd; :"), 100)
	c.Assert(err, check.IsNil)
	c.Check(slices.Contains(strings.Fields(output), strconv.Itoa(fd)), check.Equals, false,
		check.Commentf("%s", output))
	c.Check(output, check.Matches, "(?s)0\n1\n.*")
}

func (s *processSuite) TestMoreSocketsCanBePassedThanFitInOneMessage(c *check.C) {
	spec := shell("ls /proc/$$/fd | wc -l")
	for range 2 * maxPassedAtOnce {
		spec.Sockets = append(spec.Sockets, Socket{FD: int(s.reaper.null.Fd()), Name: "null"})
	}
	_, output, err := s.reaper.Run(context.Background(), spec, 100)
	c.Assert(err, check.IsNil)
	count, _ := strconv.Atoi(strings.TrimSpace(output))
	c.Check(count >= 3+2*maxPassedAtOnce, check.Equals, true, check.Commentf("%s", output))
}
