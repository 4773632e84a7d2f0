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

// fleetSize is how many services the case that runit shares has.
const fleetSize = 100

// fleetScript is what each of them runs.
func fleetScript(b *beacon) string { return fmt.Sprintf("echo $$ > %s; exec sleep 600", b.Name()) }

func fleet(s *subject) []figure {
	b := s.newBeacon("beacon")
	var layer strings.Builder
	for i := range fleetSize {
		fmt.Fprintf(&layer, "  s%d: {override: replace, startup: enabled, backoff-delay: 1us, command: \"sh -c '%s'\"}\n", i, fleetScript(b))
	}
	launch := s.prepare("services:\n" + layer.String())
	return measureFleet(b, launch, func([]int) []int {
		s.awaitStartup()
		return []int{s.daemon.Process.Pid}
	})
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
	// Each runsv inherits this pipe, so Wait returns only once all have gone.
	runsvdir.Stderr, runsvdir.WaitDelay = new(strings.Builder), patience
	defer func() {
		if runsvdir.Process != nil {
			check(runsvdir.Process.Signal(unix.SIGHUP))
			_ = runsvdir.Wait() // it exits with 111 at this signal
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

// measureFleet takes from supervisorsOf the processes whose memory counts.
func measureFleet(b *beacon, launch func(), supervisorsOf func(services []int) []int) []figure {
	services := make([]int, fleetSize)
	start := timed(func() {
		launch()
		for i := range services {
			services[i] = b.pid()
		}
	})
	supervisors := supervisorsOf(services)
	time.Sleep(3 * time.Second) // runsv delays the restart of a process that is a second old or less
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
