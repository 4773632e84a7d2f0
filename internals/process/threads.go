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
	// maxProcessors caps GOMAXPROCS, so that the runtime needs few threads even on a large host.
	maxProcessors = 8
	// blockedThreads is how many threads can be in system calls while every processor is busy.
	blockedThreads = 12
)

// ReserveThreads makes the runtime create now the threads that it may need later, and returns their
// number. Go's runtime aborts if it cannot create a thread, which would happen once a service had
// used up the container's limit on processes. The runtime keeps an idle thread for ever, and an
// idle thread takes no processor time.
func ReserveThreads() int {
	if runtime.GOMAXPROCS(0) > maxProcessors {
		runtime.GOMAXPROCS(maxProcessors)
	}
	count := runtime.GOMAXPROCS(0) + blockedThreads
	// If the limit on processes is tight, leave most of it to the services.
	count = int(min(uint64(count), processLimit()/8))

	// Each goroutine holds a thread until all of them have one, which forces the runtime to create
	// that many.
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

// processLimit returns the lowest limit on processes and threads that the daemon can see. It cannot
// see the limit of a Kubernetes pod, which is set on a cgroup above the container's.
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
