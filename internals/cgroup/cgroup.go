// Package cgroup tells, from the container's memory cgroup, whether the kernel has
// killed a process for want of memory, and what the limit is. It only reads.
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
	// firstReadDelay keeps the first reading of the count from slowing the daemon's start.
	firstReadDelay = 20 * time.Millisecond
	// claimWindow is how long after they were noticed kills can be claimed. A kill that nobody claims in that
	// time was of a process that is not our child.
	claimWindow = 2 * time.Second
)

// Kills follows the cgroup's count of out-of-memory kills. The kernel does not say which processes it killed,
// so each new kill is attributed to a child that has just died of SIGKILL.
type Kills struct {
	root, membership string

	mu sync.Mutex
	// path is the file that has the count. It is empty until that file has been found.
	path string
	// count is the number of kills at the latest reading.
	count int
	// unclaimed counts the kills that Claim has not attributed yet. noticed is when the count last rose.
	unclaimed int
	noticed   time.Time
}

// Watch begins to follow the count of kills. root is where cgroups are mounted, and membership is the file
// that lists this process's cgroups, normally /proc/self/cgroup.
func Watch(root, membership string) *Kills {
	k := &Kills{root: root, membership: membership}
	time.AfterFunc(firstReadDelay, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.readCount()
	})
	return k
}

// Claim reports whether a recent out-of-memory kill explains a child's death by SIGKILL. Each kill can be
// claimed only once.
func (k *Kills) Claim() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.readCount()
	if k.unclaimed == 0 || time.Since(k.noticed) > claimWindow {
		return false
	}
	k.unclaimed--
	return true
}

// readCount adds any new kills to k.unclaimed. The first successful reading only sets the baseline. The
// caller holds k.mu.
func (k *Kills) readCount() {
	if k.path == "" {
		k.path = k.find()
		k.count, _ = countIn(k.path)
	} else if count, _ := countIn(k.path); count > k.count {
		if time.Since(k.noticed) > claimWindow {
			k.unclaimed = 0
		}
		k.unclaimed += count - k.count
		k.count = count
		k.noticed = time.Now()
	}
}

// find returns the file that has the count of kills, or "". For cgroup v1 and then v2, it tries our own
// cgroup and then the top one, which in most containers is ours.
func (k *Kills) find() string {
	var v1, v2 string
	membership, _ := os.ReadFile(k.membership)
	for line := range strings.Lines(string(membership)) {
		// Each line is ID:CONTROLLERS:PATH, and that of cgroup v2 lists no controllers.
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		switch {
		case len(fields) < 3:
		case fields[1] == "":
			v2 = fields[2]
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			v1 = fields[2]
		}
	}
	for _, name := range []string{
		"memory/" + v1 + "/memory.oom_control",
		"memory/memory.oom_control",
		v2 + "/memory.events",
		"memory.events",
	} {
		path := filepath.Join(k.root, name)
		if _, ok := countIn(path); ok {
			return path
		}
	}
	return ""
}

// countIn returns the value of the "oom_kill" line in a file.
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

// MemoryLimit returns the bytes of memory that the cgroup may use, or 0 if it has no limit that can be found. The
// arguments are as for Watch.
func MemoryLimit(root, membership string) int {
	counts := (&Kills{root: root, membership: membership}).find()
	if counts == "" {
		return 0
	}
	for _, name := range []string{"memory.max", "memory.limit_in_bytes"} {
		// Under cgroup v2, no limit is the word "max". Under v1 it is a huge number, which serves as well.
		text, _ := os.ReadFile(filepath.Join(filepath.Dir(counts), name))
		if limit, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			return limit
		}
	}
	return 0
}
