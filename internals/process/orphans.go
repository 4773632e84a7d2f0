package process

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/proc"
)

const (
	// orphanPoll is how often a shutdown checks whether its remaining children have gone.
	orphanPoll = 5 * time.Millisecond
	// killWait is how long the daemon waits after SIGKILL before it gives up on a process.
	killWait = time.Second
)

// EndOrphans ends the children that remain at shutdown. It sends each of them SIGTERM, and then
// SIGKILL once grace has passed. When a child dies, the daemon adopts that child's own children,
// and signals them in turn. EndOrphans returns how many processes had to be killed.
func (r *Reaper) EndOrphans(grace time.Duration) (killed int) {
	r.signalChildren(unix.SIGTERM, grace)
	return r.signalChildren(unix.SIGKILL, killWait)
}

// signalChildren signals each child once, until no child is left or the timeout has passed. It
// returns how many it signalled.
func (r *Reaper) signalChildren(sig unix.Signal, timeout time.Duration) (count int) {
	signalled := make(map[int]bool)
	for deadline := time.Now().Add(timeout); r.reap() && time.Now().Before(deadline); time.Sleep(orphanPoll) {
		pids, err := proc.PIDs()
		if err != nil {
			// Without /proc, the children cannot be listed.
			break
		}
		r.mu.Lock()
		for _, pid := range pids {
			if !signalled[pid] && isChild(pid) && kill(pid, sig) == nil {
				signalled[pid] = true
				_ = kill(pid, unix.SIGCONT)
			}
		}
		r.mu.Unlock()
	}
	return len(signalled)
}

// isChild reports whether pid is a child of the daemon. It asks the kernel directly, because /proc
// may have been mounted for another PID namespace.
func isChild(pid int) bool {
	var info unix.Siginfo
	return unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil
}
