package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"
)

// takeover measures what "pebble takeover" adds, with one service and one check, over a minute. The
// peer's figures are for its daemon alone. Ours are for both daemons, after ours has taken over from the
// peer's.
func takeover(s *subject) []figure {
	t := newTarget()
	defer t.Close()
	command := s.command("takeover", "--force")
	if peer := os.Getenv("PEER"); peer != "" {
		s.binary = must(filepath.Abs(peer))
	}
	s.start(sleepers(1) + t.checks(1, 10*time.Second))
	s.finish(s.Stop(s.ctx, "s0"))
	var elapsed float64
	daemons := []int{s.daemon.Process.Pid}
	if !s.isPeer {
		elapsed = timed(func() { check(command.Run()) })
		for _, p := range must(procfs.AllProcs()) {
			if stat, err := p.Stat(); err == nil && stat.PPID == daemons[0] {
				daemons = append(daemons, p.PID)
			}
		}
		if len(daemons) != 2 {
			panic(fmt.Sprint("the outer daemon should have one child: ", daemons))
		}
		s.Close()
	}
	s.finish(s.Start(s.ctx, "s0"))

	const window = time.Minute
	total := func(each func(pid int) float64) (sum float64) {
		for _, pid := range daemons {
			sum += each(pid)
		}
		return sum
	}
	cpu := func(pid int) float64 { return milliseconds(processCPU(pid)) }
	memory := func(pid int) procfs.ProcSMapsRollup { return must(must(procfs.NewProc(pid)).ProcSMapsRollup()) }
	before := total(cpu)
	time.Sleep(window)
	return []figure{
		{"takeover, ms", elapsed},
		{"idle CPU, ms/s", (total(cpu) - before) / window.Seconds()},
		{"resident, MiB", total(func(pid int) float64 { return float64(memory(pid).Rss) }) / (1 << 20)},
		{"anonymous, MiB", total(func(pid int) float64 { return float64(memory(pid).Anonymous) }) / (1 << 20)},
	}
}
