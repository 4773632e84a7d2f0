// Package cgroup tells, from the container's memory cgroup, whether the kernel has
// killed a process for want of memory. It only reads.
package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// firstLook keeps the first reading out of the way of the daemon's start.
	firstLook = 20 * time.Millisecond
	// claimTime is how long kills that were noticed together wait for their exits.
	// The rest were of processes that are not our children.
	claimTime = 2 * time.Second
)

// Kills follows the cgroup's count of kills. The kernel does not say whose they were.
type Kills struct {
	root, membership string

	mu        sync.Mutex
	path      string // of the count, once it has been read
	count     int
	unclaimed int
	noticed   time.Time
}

// Watch takes the cgroups' mount point, and the file that says which are ours.
func Watch(root, membership string) *Kills {
	k := &Kills{root: root, membership: membership}
	time.AfterFunc(firstLook, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.look()
	})
	return k
}

// Claim reports whether there is a new kill to explain a SIGKILL. Each explains one.
func (k *Kills) Claim() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.look()
	if k.unclaimed == 0 || time.Since(k.noticed) > claimTime {
		return false
	}
	k.unclaimed--
	return true
}

func (k *Kills) look() {
	if k.path == "" {
		k.path = k.find()
		k.count, _ = countIn(k.path)
	} else if count, _ := countIn(k.path); count > k.count {
		if time.Since(k.noticed) > claimTime {
			k.unclaimed = 0
		}
		k.unclaimed += count - k.count
		k.count = count
		k.noticed = time.Now()
	}
}

// find tries our own cgroup and then the top one, which is ours in most containers.
// It returns the file that has the count, or "".
func (k *Kills) find() string {
	var v1, v2 string
	membership, _ := os.ReadFile(k.membership)
	for line := range strings.Lines(string(membership)) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) < 3:
		case fields[1] == "":
			v2 = fields[2]
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			v1 = fields[2]
		}
	}
	for _, name := range []string{"memory/" + v1 + "/memory.oom_control", "memory/memory.oom_control", v2 + "/memory.events", "memory.events"} {
		path := filepath.Join(k.root, name)
		if _, ok := countIn(path); ok {
			return path
		}
	}
	return ""
}

func countIn(path string) (count int, ok bool) {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if number, found := strings.CutPrefix(line, "oom_kill "); found {
			count, err := strconv.Atoi(strings.TrimSpace(number))
			return count, err == nil
		}
	}
	return 0, false
}
