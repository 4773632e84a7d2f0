package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/pebble/pebble/client"
)

// scale measures common requests on a plan of n services and n checks, to show how each cost grows with
// the plan.
func scale(s *subject, n int) []figure {
	figures := idle(s, n)
	typical := func(f func(int)) float64 {
		return medianOf(21, func(i int) float64 { return timed(func() { f(i) }) })
	}
	restart := s.newBeacon("restart")
	check(s.AddLayer(s.ctx, client.Layer{Label: "restart", YAML: "services:\n" + restart.service("s0")}))
	s.finish(s.Replan(s.ctx))
	restart.wait()
	timeRestart := func(int) float64 {
		var change string
		elapsed := timed(func() {
			change = must(s.Restart(s.ctx, "s0"))
			restart.wait()
		})
		// A restart that came while this one was still spawning would join it, and no new process would report.
		s.finish(change, nil)
		return elapsed
	}
	return append(figures,
		figure{"replan, no change, ms", typical(func(int) { s.finish(s.Replan(s.ctx)) })},
		figure{"list services, ms", typical(func(int) { must(s.Services(s.ctx)) })},
		figure{"restart one, ms", medianOf(11, timeRestart)},
		figure{"add a layer, ms", typical(func(i int) {
			layer := fmt.Sprintf("services: {s1: {override: merge, summary: s%d}}", i)
			check(s.AddLayer(s.ctx, client.Layer{Label: fmt.Sprint("more", i), YAML: layer}))
		})},
	)
}

// cost returns the time that f takes, and the CPU time that the daemon spends meanwhile.
func (s *subject) cost(f func()) (elapsed, cpu float64) {
	before := s.cpu()
	elapsed = timed(f)
	return elapsed, milliseconds(s.cpu() - before)
}

// growth times requests that involve every service of a plan. The first plan is a chain of n jobs, each
// of which requires the one before, and is skipped because its "creates" path exists. The second has n
// plain services.
func growth(s *subject, n int) []figure {
	s.start("summary: empty")
	var chain strings.Builder
	const job = "  j%d: {override: replace, type: oneshot, command: 'true', creates: /, requires: [%s]}\n"
	for i := range n {
		requires := fmt.Sprint("j", i-1)
		if i == 0 {
			requires = ""
		}
		fmt.Fprintf(&chain, job, i, requires)
	}
	check(s.AddLayer(s.ctx, client.Layer{Label: "jobs", YAML: "services:\n" + chain.String()}))
	jobs := timed(func() { s.finish(s.Start(s.ctx, fmt.Sprint("j", n-1))) })
	check(s.RemoveLayer(s.ctx, "jobs"))

	check(s.AddLayer(s.ctx, client.Layer{Label: "sleepers", YAML: sleepers(n)}))
	replan := func(int) float64 { return timed(func() { s.finish(s.Replan(s.ctx)) }) }
	return []figure{
		{"chain of done jobs, ms", jobs},
		{"replan, all start, ms", replan(0)},
		{"replan, no change, ms", medianOf(9, replan)},
		{"shutdown, ms", timed(s.stop)},
	}
}

// addLayers adds n layers one by one, each with a new service.
func addLayers(s *subject, n int) []figure {
	s.start(sleepers(1))
	elapsed, cpu := s.cost(func() {
		for i := range n {
			layer := fmt.Sprintf("services: {more%d: {override: replace, command: sleep 600}}", i)
			check(s.AddLayer(s.ctx, client.Layer{Label: fmt.Sprint("more", i), YAML: layer}))
		}
	})
	return []figure{{"all added, ms", elapsed}, {"CPU, ms", cpu}}
}

// sharedWatch replans n services that watch one directory of 1,000 files. They
// reload by a signal that does nothing, so that no spawn is counted.
func sharedWatch(s *subject, n int) []figure {
	check(os.Mkdir(s.path("conf"), 0o755))
	write := func(file, version int) {
		check(os.WriteFile(s.path(fmt.Sprint("conf/", file)), fmt.Append(nil, version), 0o644))
	}
	for file := range 1000 {
		write(file, 0)
	}
	watches := fmt.Sprintf(", watch: [%s], reload-signal: SIGWINCH}", s.path("conf"))
	s.start(strings.ReplaceAll(sleepers(n), "}", watches))
	replan := func() float64 {
		_, cpu := s.cost(func() { s.finish(s.Replan(s.ctx)) })
		return cpu
	}
	return []figure{
		{"replan, no change, CPU ms", medianOf(9, func(int) float64 { return replan() })},
		{"replan, a write, CPU ms", medianOf(9, func(i int) float64 { write(0, i+1); return replan() })},
	}
}
