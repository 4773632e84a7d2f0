package process

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/proc"
)

const (
	orphanPoll = 5 * time.Millisecond
	// killWait is how long SIGKILL is given before a process is left behind.
	killWait = time.Second
)

// EndOrphans ends the children that remain at shutdown, each by its pid: with
// SIGTERM, and with SIGKILL after grace. Their own children follow, as we adopt
// those in turn. It returns how many had to be killed.
func (r *Reaper) EndOrphans(grace time.Duration) (killed int) {
	r.signalChildren(unix.SIGTERM, grace)
	return r.signalChildren(unix.SIGKILL, killWait)
}

// signalChildren signals each child once, until none is left or time is up.
func (r *Reaper) signalChildren(sig unix.Signal, patience time.Duration) (count int) {
	told := make(map[int]bool)
	for deadline := time.Now().Add(patience); r.reap() && time.Now().Before(deadline); time.Sleep(orphanPoll) {
		pids, err := proc.PIDs()
		if err != nil {
			break // without /proc they cannot be found
		}
		r.mu.Lock()
		for _, pid := range pids {
			if !told[pid] && isChild(pid) && kill(pid, sig) == nil {
				told[pid] = true
				_ = kill(pid, unix.SIGCONT)
			}
		}
		r.mu.Unlock()
	}
	return len(told)
}

// isChild asks the kernel rather than /proc, which may have been mounted for
// another PID namespace.
func isChild(pid int) bool {
	var info unix.Siginfo
	return unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil
}
