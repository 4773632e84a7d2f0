package tests

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/testutil"
)

// enduranceSuite tests that the daemon's memory, descriptors and state stay bounded over a lot of work.
type enduranceSuite struct{ fixture }

var _ = suite(&enduranceSuite{})

// scaled returns a count in full under ENDURANCE=full, which "make endurance" sets, and otherwise a
// fiftieth.
func scaled(full int) int {
	if os.Getenv("ENDURANCE") == "full" {
		return full
	}
	return full / 50
}

// footprint is what a daemon holds once its work is over.
type footprint struct {
	descriptors, goroutines int
	memoryKiB, stateKiB     int
}

func (s *enduranceSuite) TestNothingPilesUp(c *C) {
	light := s.footprintAfter(c, 10, 10, 1)
	heavy := s.footprintAfter(c, scaled(10000), scaled(10000), scaled(1000))
	measured("after 10 crashes, 10 replans and 1 exec: %+v", light)
	measured("after %d crashes, %[1]d replans and %d execs: %+v", scaled(10000), scaled(1000), heavy)
	// The slack allows for descriptors and goroutines that are about to be released.
	const slack = 5
	c.Check(heavy.descriptors, testutil.AtMost, light.descriptors+slack)
	c.Check(heavy.goroutines, testutil.AtMost, light.goroutines+slack)
	c.Check(heavy.stateKiB, testutil.Below, 16<<10)
	// The race detector's own memory is far more than the daemon's.
	if !raceEnabled() {
		c.Check(heavy.memoryKiB, testutil.Below, 64<<10)
	}
}

// If each process kept a reference to the one before, memory would grow with every crash. A start or
// stop request would cut such a chain and hide the leak, so the test sends none.
func (s *enduranceSuite) TestMemoryIsFlatInACrashLoop(c *C) {
	needNoRaceDetector(c)
	d := s.newDaemon(c, `
		services:
		  crasher:
		    override: replace
		    startup: enabled
		    command: cat trace missing
		    backoff-delay: 1ms
		    backoff-limit: 1ms`)
	d.write("trace", strings.Repeat(strings.Repeat("x", 1000)+"\n", 20))
	d.start()
	// The least of several readings is used, to leave out garbage that has yet to be collected.
	leastMemoryUpTo := func(restarts int) (leastKiB int) {
		leastKiB = math.MaxInt
		for done := 0; done < restarts; done = d.restarts("crasher") {
			d.until("it crashes on", func() bool { return d.restarts("crasher") >= done+50 })
			if done > restarts-500 {
				leastKiB = min(leastKiB, int(must(d.proc().NewStatus())(c).RssAnon>>10))
			}
		}
		return leastKiB
	}
	warmUp := max(1000, scaled(5000))
	early := leastMemoryUpTo(warmUp)
	late := leastMemoryUpTo(warmUp + scaled(50000))
	measured("in a crash loop: %d KiB after %d restarts, and %d KiB after %d more", early, warmUp, late, scaled(50000))
	c.Check(late, testutil.Below, early+6<<10)
}

// footprintAfter puts a new daemon through some crashes, replans and execs, and measures what it then
// holds.
func (s *enduranceSuite) footprintAfter(c *C, crashes, replans, execs int) footprint {
	d := s.run(c, `
		services:
		  crasher:
		    override: replace
		    command: sh -c 'echo crashing; exit 1'
		    backoff-delay: 1ms
		    backoff-limit: 1ms`)
	d.try(d.Start(d.ctx, "crasher"))
	for done := 0; done < crashes; done = d.restarts("crasher") {
		d.until("it crashes on", func() bool { return d.restarts("crasher") >= min(done+100, crashes) })
	}
	d.do(d.Stop(d.ctx, "crasher"))

	// Each replan replaces a process. Every tenth round also changes the names, so the daemon must forget
	// whatever it keeps by name.
	for i := range replans {
		d.add("churn", fmt.Sprintf(`
			services:
			  s%[1]d:
			    override: replace
			    command: sleep 3600
			    startup: enabled
			    environment: {N: "%d"}
			    ready: {delay: 1ms}
			    watch: [$WORK/file%[1]d]
			checks:
			  c%[1]d: {override: replace, period: 1h, exec: {command: "true"}}`, i/10, i))
		// This avoids d.replan, which would read the whole log each time.
		must(d.WaitChange(d.ctx, must(d.Replan(d.ctx))(c)))(c)
		if i%10 == 9 {
			c.Assert(d.RemoveLayer(d.ctx, "churn"), IsNil)
		}
	}
	d.replan()

	for range execs {
		var output strings.Builder
		request := client.ExecRequest{Command: []string{"echo", "hello"}}
		process := must(d.Exec(d.ctx, request, client.Streams{Stdout: &output}))(c)
		c.Assert(must(process.Wait(d.ctx))(c), Equals, 0)
		c.Assert(output.String(), Equals, "hello\n")
	}
	d.settle().until("no child is left", func() bool { return len(childrenOf(c, d.cmd.Process.Pid)) == 0 })

	held := footprint{descriptors: d.descriptors(), memoryKiB: d.memoryKiB(), stateKiB: len(d.read(journalFile)) >> 10}
	// At SIGTRAP, Go's runtime lists its goroutines and exits.
	d.stopWith(syscall.SIGTRAP)
	held.goroutines = strings.Count(d.log(), "\ngoroutine ") - strings.Count(d.log(), "[GC worker")
	c.Assert(held.goroutines, testutil.Above, 0)
	return held
}

func (d *daemon) memoryKiB() int { return int(must(d.proc().NewStatus())(d.c).VmRSS >> 10) }

func (s *enduranceSuite) TestManyServicesAndChecks(c *C) {
	count := scaled(1000)
	const service = `
		  s%[1]d: {override: replace, command: sleep 3600, startup: enabled, on-check-failure: {c%[1]d: restart}}`
	const check = `
		  c%d: {override: replace, period: 3s, timeout: 3s, threshold: 20, exec: {command: "true"}}`
	d := s.newDaemon(c, "services:"+repeated(count, service)+"\nchecks:"+repeated(count, check))
	began := time.Now()
	d.start().settle()
	started := time.Since(began)
	d.until("every check has passed", func() bool {
		checks := must(d.Checks(d.ctx, client.CheckFilter{}))(c)
		return !slices.ContainsFunc(checks, func(check client.CheckInfo) bool { return *check.Successes == 0 })
	})
	d.untilStatus(client.StateOK)
	var pids []int
	for _, service := range must(d.Services(d.ctx))(c) {
		c.Assert(isRunning(service.PID) && *service.Restarts == 0, Equals, true, Commentf("%+v", service))
		pids = append(pids, service.PID)
	}
	c.Assert(pids, HasLen, count)
	memory := d.memoryKiB()

	began = time.Now()
	c.Check(d.stop(), Equals, 0)
	measured("%d services with %[1]d checks: started in %s, held %d KiB, shut down in %s",
		count, started, memory, time.Since(began))
	for _, pid := range pids {
		c.Check(pid, Not(Runs))
	}
	c.Check(d.log(), Not(Contains), "SIGKILL")
}
