package tests

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// processesSuite compares "pebble ps", the metrics and the reports of out-of-memory kills with what the
// kernel says.
type processesSuite struct{ fixture }

var _ = suite(&processesSuite{})

// kernelFigures reads a process's memory in bytes and CPU time in seconds from /proc, with none of the
// daemon's code. The CPU time includes the children that the process has waited for.
func kernelFigures(c *C, pid int) (pss, rss, cpu float64) {
	number := func(text string) float64 { return must(strconv.ParseFloat(text, 64))(c) }
	rollup := strings.Fields(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid)))(c)))
	stat := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)))(c))
	for _, ticks := range strings.Fields(stat[strings.LastIndex(stat, ")"):])[12:16] {
		cpu += number(ticks) / 100
	}
	bytesOf := func(field string) float64 { return 1024 * number(rollup[slices.Index(rollup, field)+1]) }
	return bytesOf("Pss:"), bytesOf("Rss:"), cpu
}

// agreesWithKernel waits until a service has at least the given number of processes, and the daemon's
// figures for them are close to the kernel's.
func (d *daemon) agreesWithKernel(service string, processes int) {
	d.until(fmt.Sprintf("%s has %d processes whose figures are the kernel's", service, processes), func() bool {
		list := must(d.Processes(d.ctx, service))(d.c)
		samples := d.scrape()
		near := func(a, b, slack float64) bool { return math.Abs(a-b) <= 0.03*b+slack }
		var memory, resident, cpu float64
		for _, p := range list {
			pss, rss, seconds := kernelFigures(d.c, p.PID)
			if !near(float64(p.MemoryBytes), pss, 0) || p.CPUSeconds > seconds+0.001 {
				return false
			}
			memory += pss
			resident += rss
			cpu += seconds
		}
		// Only if the processes share memory does the test show that shared pages are not counted twice.
		sharesMemory := memory < 0.8*resident
		memoryAgrees := near(samples["pebble_service_memory_bytes,"+service], memory, 0)
		cpuAgrees := near(samples["pebble_service_cpu_seconds_total,"+service], cpu, 0.02)
		return len(list) >= processes && sharesMemory && memoryAgrees && cpuAgrees
	})
}

func (s *processesSuite) TestGunicornAndPostgreSQL(c *C) {
	needRoot(c)
	needPrograms(c, "gunicorn", "initdb", "postgres", "setpriv")
	d := s.newDaemon(c, fmt.Sprintf(`
		services:
		  app:
		    override: replace
		    command: "gunicorn --preload -w 4 -b 127.0.0.1:${ports.http} wsgiref.simple_server:demo_app"
		    ports: {http: %d}
		    ready: {port: http}
		    startup: enabled
		  init: {override: replace, command: initdb --no-sync -D $WORK/data, user: nobody, type: oneshot}
		  db:
		    override: replace
		    command: "postgres -D $WORK/data -h 127.0.0.1 -p ${ports.sql} -k ''"
		    user: nobody
		    ports: {sql: %d}
		    ready: {port: sql}
		    startup: enabled
		    requires: [init]
		    after: [init]`,
		freePort(c), freePort(c)))
	// A container lacks CAP_SYS_PTRACE by default.
	d.beneath("setpriv", "--bounding-set", "-sys_ptrace").start().settle()
	d.agreesWithKernel("app", 5)
	// Each of PostgreSQL's processes has left the service's process group.
	d.agreesWithKernel("db", 5)

	before := d.scrape()["pebble_service_cpu_seconds_total,app"]
	d.do(d.Stop(d.ctx, "app"))
	samples := d.scrape()
	c.Check(before > 0 && samples["pebble_service_cpu_seconds_total,app"] == before, Equals, true,
		Commentf("it was %v: %v", before, samples))
	c.Check(samples["pebble_service_memory_bytes,app"], Equals, 0.0)
}

func (s *processesSuite) TestRunawaysStraysAndSecrets(c *C) {
	needRoot(c)
	d := s.run(c, `
		services:
		  web:
		    override: replace
		    command: "sh -c '(setsid sleep 601 &); exec sleep 600'"
		    startup: enabled
		    ready: {delay: 0s}`)
	d.cli("exec", "sh", "-c", "setsid sleep 602 >&- 2>&- <&- &")
	d.until("all three are listed", func() bool {
		var got []string
		for _, p := range must(d.Processes(d.ctx))(c) {
			got = append(got, p.Service+" "+strings.Join(p.Args, " "))
		}
		return slices.Equal(slices.Sorted(slices.Values(got)), []string{" sleep 602", "web sleep 600", "web sleep 601"})
	})
	reader := d.command("ps", "--format", "json")
	reader.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	shown := string(must(reader.Output())(c))
	c.Check(strings.Count(shown, `"name":"sleep"`), Equals, 3)
	c.Check(shown, Not(Contains), "args")
}

func (s *processesSuite) TestOutOfMemory(c *C) {
	needRoot(c)
	if exec.Command("unshare", "-m", "mount", "--bind", os.TempDir(), "/sys/fs/cgroup").Run() != nil {
		c.Skip("it needs to mount over /sys/fs/cgroup in a new namespace")
	}
	for _, file := range []string{"cgroup/memory.events", "cgroup/memory/memory.oom_control"} {
		d := s.newDaemon(c, `
			services:
			  web:
			    override: replace
			    command: sleep 600
			    startup: enabled
			    on-failure: ignore`)
		d.write(file, "oom_kill_disable 0\noom_kill 7\n")
		// The daemon reads the count of out-of-memory kills from the test's file, in place of the real cgroup's.
		const mountFake = `mount --bind "$0" /sys/fs/cgroup && exec "$@"`
		d.beneath("unshare", "-m", "sh", "-c", mountFake, d.path("cgroup")).start().settle()
		steps := []struct{ kills, want string }{{"7", "SIGKILL"}, {"8", "out of memory"}, {"8", "SIGKILL"}}
		for _, step := range steps {
			d.do(d.Start(d.ctx, "web"))
			d.write(file, "oom_kill_disable 0\noom_kill "+step.kills+"\n")
			pid := d.service("web").PID
			c.Assert(pid > 1, Equals, true, Commentf("its pid is %d", pid))
			c.Assert(syscall.Kill(pid, syscall.SIGKILL), IsNil)
			c.Check(d.untilStatus(client.StateFailed).Reasons[0].Message, Contains, step.want)
			history := must(d.History(d.ctx))(c)
			c.Check(history[len(history)-1].Reason, Contains, step.want)
		}
	}
}
