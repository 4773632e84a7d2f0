package process

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// maxProcessors keeps the threads that the runtime may want few, on any host.
	maxProcessors = 8
	// blockedThreads is how many may be in system calls while every processor works.
	blockedThreads = 12
)

// ReserveThreads has the runtime make now the threads that it may need later,
// and returns their number. The runtime dies if it is refused one, as it would be
// once a service has used up the container's processes; and it keeps an idle
// thread for ever, at no cost in time.
func ReserveThreads() int {
	if runtime.GOMAXPROCS(0) > maxProcessors {
		runtime.GOMAXPROCS(maxProcessors)
	}
	count := runtime.GOMAXPROCS(0) + blockedThreads
	count = int(min(uint64(count), processLimit()/8)) // a tight limit is mostly for the services

	var holding sync.WaitGroup
	holding.Add(count)
	for range count {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			holding.Done()
			holding.Wait()
		}()
	}
	holding.Wait()
	return count
}

// processLimit returns the lowest limit on processes and threads that can be
// seen from here. A pod's is set on a cgroup above ours, and cannot.
func processLimit() uint64 {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_NPROC, &limit)
	for _, path := range []string{"/sys/fs/cgroup/pids.max", "/sys/fs/cgroup/pids/pids.max"} {
		text, _ := os.ReadFile(path)
		if pids, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
			limit.Cur = min(limit.Cur, pids)
		}
	}
	return limit.Cur
}
