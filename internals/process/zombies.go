package process

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/proc"
)

// forgetDeadGroups gives up on each process group that was told to end and now holds only zombies.
// If a zombie's parent has left the group and never reaps it, the zombie keeps the group in
// existence for ever, although it holds no port or other resource.
func (r *Reaper) forgetDeadGroups() {
	var ending []*Process
	r.mu.Lock()
	for _, p := range r.reapedGroups {
		if p.ending {
			ending = append(ending, p)
		}
	}
	r.mu.Unlock()

	processes := sync.OnceValue(ownNamespace)
	for _, p := range ending {
		if !p.onlyZombies(processes) {
			continue
		}
		r.mu.Lock()
		if r.groupAlive(p) {
			// Kill any member that was forked while /proc was being read.
			_ = kill(-p.pid, unix.SIGKILL)
			r.forget(p)
		}
		r.mu.Unlock()
	}
}

// onlyZombies reports whether all members of the group are zombies. Listing all processes is slow,
// so onlyZombies does that only if the member that it last saw alive has gone.
func (p *Process) onlyZombies(processes func() []proc.Stat) bool {
	if st, err := proc.ReadStat(p.liveMember); err == nil && st.Group == p.pid && !st.Zombie {
		return false
	}
	zombies := 0
	for _, st := range processes() {
		switch {
		case st.Group != p.pid:
		case st.Zombie:
			zombies++
		default:
			p.liveMember = st.PID
			return false
		}
	}
	return zombies > 0
}

// ownNamespace lists the processes, or none if /proc was mounted for another
// PID namespace.
func ownNamespace() []proc.Stat {
	if proc.Foreign() {
		return nil
	}
	return proc.Stats()
}
