package process

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/proc"
)

// forgetDeadGroups gives up on the groups that were told to end, and hold only
// zombies. A zombie whose parent has left the group, and never reaps it, would
// keep the group in being for ever, though it holds nothing.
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
			_ = kill(-p.pid, unix.SIGKILL) // in case one was forked while we looked
			r.forget(p)
		}
		r.mu.Unlock()
	}
}

// onlyZombies reports whether all members of the group are zombies. It lists all
// processes only if the member that it last saw alive has gone.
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
