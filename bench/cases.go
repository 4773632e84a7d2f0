package main

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
)

// cases lists every benchmark, in the order in which they run.
var cases = []benchCase{
	{name: "size", rounds: 1, measure: size},
	{name: "cold-start", rounds: 21, measure: coldStart},
	{name: "idle-1", rounds: 1, measure: func(s *subject) []figure { return idle(s, 1) }},
	{name: "idle-100", rounds: 1, measure: func(s *subject) []figure { return idle(s, 100) }},
	{name: "takeover", rounds: 1, measure: takeover},
	{name: "probe", rounds: 3, measure: func(s *subject) []figure { return probes(s, 100, 100*time.Millisecond) }},
	{name: "probe-floor", rounds: 3, measure: probeFloor, alone: true},
	{name: "services-100", rounds: 3, measure: hundredServices},
	{name: "fleet-100", rounds: 3, measure: fleet, runit: runitFleet},
	{name: "copies-100", rounds: 9, measure: copiesBesideServices(), alone: true},
	{name: "good-start-first", rounds: 1, measure: update("start-first", works)},
	{name: "good-stop-first", rounds: 1, measure: update("stop-first", works)},
	{name: "crash-start-first", rounds: 1, measure: update("start-first", crashes)},
	{name: "crash-stop-first", rounds: 1, measure: update("stop-first", crashes)},
	{name: "hang-start-first", rounds: 1, measure: update("start-first", hangs)},
	{name: "hang-stop-first", rounds: 1, measure: update("stop-first", hangs)},
	{name: "killed", rounds: 1, measure: killServer},
	{name: "proxy", rounds: 5, measure: proxyRates, alone: true, canRun: canMeasureProxy},
	{name: "chain-10", rounds: 1, measure: chain},
	{name: "logs", rounds: 3, measure: func(s *subject) []figure { return logs(s) }},
	{name: "logs-verbose", rounds: 3, measure: func(s *subject) []figure { return logs(s, "--verbose") }},
	{name: "logs-floor", rounds: 3, measure: logsFloor, alone: true},
	{name: "cli", rounds: 3, measure: commands},
	{name: "scale-100", rounds: 1, measure: func(s *subject) []figure { return scale(s, 100) }, alone: true},
	{name: "scale-1000", rounds: 1, measure: func(s *subject) []figure { return scale(s, 1000) }, alone: true},
	{name: "growth-1000", rounds: 1, measure: func(s *subject) []figure { return growth(s, 1000) }, alone: true},
	{name: "growth-10000", rounds: 1, measure: func(s *subject) []figure { return growth(s, 10000) }, alone: true},
	{name: "probe-1000", rounds: 3, measure: thousandProbes, alone: true},
	{name: "layers-200", rounds: 3, measure: func(s *subject) []figure { return addLayers(s, 200) }, alone: true},
	{name: "layers-2000", rounds: 3, measure: func(s *subject) []figure { return addLayers(s, 2000) }, alone: true},
	{name: "watch-1", rounds: 1, measure: func(s *subject) []figure { return sharedWatch(s, 1) }, alone: true},
	{name: "watch-100", rounds: 1, measure: func(s *subject) []figure { return sharedWatch(s, 100) }, alone: true},
}

// sleepers returns a layer with n enabled services, s0 and up, that only sleep.
func sleepers(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "  s%d: {override: replace, startup: enabled, command: sleep 600}\n", i)
	}
	return "services:\n" + text.String()
}

// target is a TCP server for checks to probe. It counts each connection, and closes it.
type target struct {
	net.Listener
	accepted atomic.Int64
}

func newTarget() *target {
	t := &target{Listener: must(net.Listen("tcp", "127.0.0.1:0"))}
	go func() {
		for conn, err := t.Accept(); err == nil; conn, err = t.Accept() {
			t.accepted.Add(1)
			conn.Close()
		}
	}()
	return t
}

func (t *target) port() int { return t.Addr().(*net.TCPAddr).Port }

// checks returns the "checks" section of a layer, with n checks that probe the target.
func (t *target) checks(n int, period time.Duration) string {
	var text strings.Builder
	const entry = "  c%d: {override: replace, period: %s, timeout: %s, tcp: {host: 127.0.0.1, port: %d}}\n"
	for i := range n {
		fmt.Fprintf(&text, entry, i, period, period*9/10, t.port())
	}
	return "checks:\n" + text.String()
}

func size(s *subject) []figure {
	return []figure{{"binary, MB", float64(must(os.Stat(s.binary)).Size()) / 1e6}}
}

// coldStart times the daemon from its launch until its one service runs.
func coldStart(s *subject) []figure {
	b := s.newBeacon("beacon")
	launch := s.prepare("services:\n" + b.service("s"))
	elapsed := timed(func() { launch(); b.wait() })
	s.Close()
	// The daemon must have finished starting before it is stopped.
	must(s.SystemInfo(s.ctx))
	return []figure{{"exec to service running, ms", elapsed}}
}

// idle measures a daemon with n services and n checks, over one default period of a check.
func idle(s *subject, n int) []figure {
	t := newTarget()
	defer t.Close()
	const period = 10 * time.Second
	s.start(sleepers(n) + t.checks(n, period))
	cpu := s.cpu()
	time.Sleep(period)
	return []figure{
		{"idle CPU, ms/s", milliseconds(s.cpu()-cpu) / period.Seconds()},
		{"resident, MiB", s.proc("smaps_rollup", "Rss") / 1024},
		{"anonymous, MiB", s.proc("smaps_rollup", "Anonymous") / 1024},
	}
}

const probeWindow = 3 * time.Second

// probes measures the cost of a TCP probe with n checks, and how well the daemon keeps to their period.
func probes(s *subject, n int, period time.Duration) []figure {
	t := newTarget()
	defer t.Close()
	s.start(t.checks(n, period))
	time.Sleep(1500 * time.Millisecond)
	cpu := s.cpu()
	written := s.proc("io", "write_bytes")
	accepted := t.accepted.Load()
	elapsed := timed(func() { time.Sleep(probeWindow) })
	count := float64(t.accepted.Load() - accepted)
	return []figure{
		{"CPU a probe, µs", 1000 * milliseconds(s.cpu()-cpu) / count},
		{"written a probe, bytes", (s.proc("io", "write_bytes") - written) / count},
		{"period kept, ms", elapsed * float64(n) / count},
	}
}

func thousandProbes(s *subject) []figure { return probes(s, 1000, time.Second) }

// probeFloor measures the least that a probe can cost. It makes a probe's three system calls, at the
// same rate as the "probe" case, from a thread that does nothing else.
func probeFloor(*subject) []figure {
	t := newTarget()
	defer t.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	const batch, period = 100, 100 * time.Millisecond
	address := &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: t.port()}
	cpu := cpuClock(unix.CLOCK_THREAD_CPUTIME_ID)
	for range probeWindow / period {
		for range batch {
			fd := must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0))
			if err := unix.Connect(fd, address); !errors.Is(err, unix.EINTR) {
				check(err)
			}
			check(unix.Close(fd))
		}
		time.Sleep(period)
	}
	spent := cpuClock(unix.CLOCK_THREAD_CPUTIME_ID) - cpu
	return []figure{{"CPU a connect and close, µs", 1000 * milliseconds(spent) / float64(batch*(probeWindow/period))}}
}

// replanOne changes one service, and times the replan until the new process runs.
func replanOne(s *subject, name string) float64 {
	b := s.newBeacon(name)
	check(s.AddLayer(s.ctx, client.Layer{Label: name, YAML: "services:\n" + b.service(name)}))
	var change string
	elapsed := timed(func() { change = must(s.Replan(s.ctx)); b.wait() })
	s.finish(change, nil)
	return elapsed
}

func hundredServices(s *subject) []figure {
	s.start(sleepers(100))
	return []figure{
		{"replan, no change, ms", timed(func() { s.finish(s.Replan(s.ctx)) })},
		{"replan to one running, ms", replanOne(s, "s50")},
		{"shutdown, ms", timed(s.stop)},
	}
}

// chain times the start of ten servers, each of which waits for the one before. Upstream has no "ready"
// key, so only our layer has it. Each service has "requires" as well as "after", because upstream orders
// only the services that are required.
func chain(s *subject) []figure {
	server := filepath.Join(filepath.Dir(must(os.Executable())), "admission-webhook")
	layer := "services:\n"
	var held []*target
	for i := range 10 {
		held = append(held, newTarget())
		keys := fmt.Sprintf("override: replace, command: %s %d", server, held[i].port())
		if i > 0 {
			keys += fmt.Sprintf(", after: [s%d], requires: [s%[1]d]", i-1)
		}
		if !s.isPeer {
			keys += fmt.Sprintf(", ready: {port: %d}", held[i].port())
		}
		layer += fmt.Sprintf("  s%d: {%s}\n", i, keys)
	}
	for _, t := range held {
		t.Close()
	}
	s.start(layer)
	return []figure{{"all up, ms", timed(func() { s.finish(s.Start(s.ctx, "s9")) })}}
}

// catLines returns a command that writes 200 MB of 100-byte lines.
func catLines(s *subject) string {
	check(os.WriteFile(s.path("lines"), bytes.Repeat([]byte(strings.Repeat("x", 99)+"\n"), 100_000), 0o644))
	return "cat" + strings.Repeat(" "+s.path("lines"), 20)
}

// logs times a service that writes 200 MB of output, with args as the daemon's flags.
func logs(s *subject, args ...string) []figure {
	gate, done := s.newBeacon("gate"), s.newBeacon("done")
	script := fmt.Sprintf("read go < %s; %s; echo > %s; exec sleep 600", gate.Name(), catLines(s), done.Name())
	const layer = `services: {s: {override: replace, startup: enabled, command: "sh -c '%s'"}}`
	s.start(fmt.Sprintf(layer, script), args...)
	return []figure{{"200 MB, ms", timed(func() { must(gate.WriteString("\n")); done.wait() })}}
}

// logsFloor times the same output through a plain pipe, which is the least that it can take.
func logsFloor(s *subject) []figure {
	pipeline := exec.Command("sh", "-c", catLines(s)+" | cat > /dev/null")
	return []figure{{"200 MB through cat, ms", timed(func() { check(pipeline.Run()) })}}
}

// commands times a few CLI commands, each from launch to exit.
func commands(s *subject) (figures []figure) {
	s.start(sleepers(1))
	for _, command := range []string{"health", "services", "exec true"} {
		figures = append(figures, figure{command + ", ms", medianOf(31, func(int) float64 {
			return timed(func() { check(s.command(strings.Fields(command)...).Run()) })
		})})
	}
	return figures
}
