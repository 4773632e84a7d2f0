package tests

import (
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// This file holds the harness's helpers for services with "replicas".

// merge adds a layer that merges keys into a service, and returns the replan that follows, however it ends.
func (d *daemon) merge(name, keys string) client.Change {
	d.add("merged", fmt.Sprintf("services: {%s: {override: merge, %s}}", name, keys))
	return d.try(d.Replan(d.ctx))
}

// untilCopies waits until a service has exactly count copies, all active, and returns their pids in order.
func (d *daemon) untilCopies(name string, count int) (pids []int) {
	d.until(fmt.Sprintf("%s has %d active copies", name, count), func() bool {
		pids = nil
		for _, replica := range d.service(name).Replicas {
			if replica.Current != client.ServiceActive || replica.PID < 2 {
				return false
			}
			pids = append(pids, replica.PID)
		}
		return len(pids) == count
	})
	return pids
}

// checkReplaced waits until the given copies have new processes, and checks that every other copy still has the pid
// that it had before. It returns the present pids.
func (d *daemon) checkReplaced(name string, before []int, replaced ...int) []int {
	for _, replica := range replaced {
		d.untilGone(before[replica])
	}
	var now []int
	d.until(fmt.Sprintf("copies %v of %s are replaced", replaced, name), func() bool {
		now = d.untilCopies(name, len(before))
		return !slices.ContainsFunc(replaced, func(replica int) bool { return now[replica] == before[replica] })
	})
	for replica, pid := range before {
		if !slices.Contains(replaced, replica) {
			d.c.Check(now[replica], Equals, pid, Commentf("copy %d:\n%s", replica, d.reasons(name, replica)))
		}
	}
	return now
}

func (d *daemon) untilGone(pids ...int) {
	d.until(fmt.Sprintf("the processes %v have ended", pids), func() bool {
		return !slices.ContainsFunc(pids, isRunning)
	})
}

func (d *daemon) history(name string) []client.HistoryEntry { return must(d.History(d.ctx, name))(d.c) }

// reasons returns the reason of each entry in one copy's history, a line for each.
func (d *daemon) reasons(name string, replica int) string {
	var text strings.Builder
	for _, entry := range d.history(name) {
		if entry.Replica != nil && *entry.Replica == replica {
			fmt.Fprintln(&text, entry.Reason)
		}
	}
	return text.String()
}

// copiesIn returns the number of the copy for each run of entries that are about the same copy.
func copiesIn(entries []client.HistoryEntry) (replicas []int) {
	for _, entry := range entries {
		if entry.Replica != nil {
			replicas = append(replicas, *entry.Replica)
		}
	}
	return slices.Compact(replicas)
}

// environmentOf returns the variables of a process, a line for each.
func environmentOf(c *C, pid int) string {
	return strings.Join(must(must(procfs.NewProc(pid))(c).Environ())(c), "\n")
}
