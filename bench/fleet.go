package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// fleetSize is the number of services in the "fleet" case, which is the one case that runit can run too.
const fleetSize = 100

// fleetScript returns the script of each service, which reports its pid to the beacon and then sleeps.
func fleetScript(b *beacon) string { return fmt.Sprintf("echo $$ > %s; exec sleep 600", b.Name()) }

// fleet measures the start, the memory and the restart of many services under a pebble binary.
func fleet(s *subject) []figure {
	b := s.newBeacon("beacon")
	var layer strings.Builder
	const entry = `  s%d: {override: replace, startup: enabled, backoff-delay: 1us, command: "sh -c '%s'"}` + "\n"
	for i := range fleetSize {
		fmt.Fprintf(&layer, entry, i, fleetScript(b))
	}
	return s.measureServices(b, layer.String())
}

// fleetOfCopies is like fleet, but its processes are the copies of one service.
func fleetOfCopies(s *subject) []figure {
	b := s.newBeacon("beacon")
	const entry = `  s: {override: replace, startup: enabled, backoff-delay: 1us, replicas: %d, command: "sh -c '%s'"}`
	return s.measureServices(b, fmt.Sprintf(entry, fleetSize, fleetScript(b)))
}

// measureServices is measureFleet for a pebble binary, whose layer has the given entries under "services".
func (s *subject) measureServices(b *beacon, entries string) []figure {
	return measureFleet(b, s.prepare("services:\n"+entries), func([]int) []int {
		s.awaitStartup()
		return []int{s.daemon.Process.Pid}
	})
}

// copiesBesideServices returns a case that measures fleetOfCopies and fleet, each under a new daemon. The two
// take turns to go first, so that neither always follows the other's shutdown.
func copiesBesideServices() func(*subject) []figure {
	copiesFirst := false
	return func(s *subject) (figures []figure) {
		var copies, services []figure
		copiesFirst = !copiesFirst
		if copiesFirst {
			copies, services = run(fleetOfCopies, s.binary, false), run(fleet, s.binary, false)
		} else {
			services, copies = run(fleet, s.binary, false), run(fleetOfCopies, s.binary, false)
		}
		for i, f := range copies {
			figures = append(figures, figure{"copies: " + f.name, f.value})
			figures = append(figures, figure{"services: " + f.name, services[i].value})
		}
		return figures
	}
}

// runitFleet is fleet for a subject whose binary is runsvdir.
func runitFleet(s *subject) []figure {
	b := s.newBeacon("beacon")
	for i := range fleetSize {
		dir := s.path(fmt.Sprint("services/s", i))
		check(os.MkdirAll(dir, 0o755))
		check(os.WriteFile(filepath.Join(dir, "run"), []byte("#!/bin/sh\n"+fleetScript(b)+"\n"), 0o755))
	}
	runsvdir := exec.Command(s.binary, s.path("services"))
	runsvdir.Env = []string{"PATH=" + filepath.Dir(s.binary) + ":" + os.Getenv("PATH")}
	// A Stderr that is not a file makes exec create a pipe. Each runsv inherits the pipe, so Wait returns
	// only once all of them have exited.
	runsvdir.Stderr = new(strings.Builder)
	runsvdir.WaitDelay = patience
	defer func() {
		if runsvdir.Process != nil {
			check(runsvdir.Process.Signal(unix.SIGHUP))
			// The error is expected, as runsvdir exits with code 111 at SIGHUP.
			_ = runsvdir.Wait()
		}
	}()
	return measureFleet(b, func() { check(runsvdir.Start()) }, func(services []int) []int {
		supervisors := []int{runsvdir.Process.Pid}
		for _, pid := range services {
			supervisors = append(supervisors, int(procField(pid, "status", "PPid")))
		}
		return supervisors
	})
}

// measureFleet launches a supervisor, and measures it. The function supervisorsOf is given the services'
// pids, and returns the pids of the processes whose memory counts as the supervisor's.
func measureFleet(b *beacon, launch func(), supervisorsOf func(services []int) []int) []figure {
	services := make([]int, fleetSize)
	start := timed(func() {
		launch()
		for i := range services {
			services[i] = b.pid()
		}
	})
	supervisors := supervisorsOf(services)
	// The services must age first, as runsv delays the restart of a process that is a second old or less.
	time.Sleep(3 * time.Second)
	var memory float64
	for _, pid := range supervisors {
		memory += procField(pid, "smaps_rollup", "Anonymous") / 1024
	}
	respawn := medianOf(21, func(i int) float64 {
		time.Sleep(20 * time.Millisecond)
		return timed(func() { kill(services[i]); b.wait() })
	})
	return []figure{{"exec to all running, ms", start}, {"anonymous, MiB", memory}, {"kill to successor, ms", respawn}}
}
