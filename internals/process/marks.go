package process

import (
	"math/rand/v2"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/proc"
)

// Mark says whose descendant a process is. It is the soft RLIMIT_LOCKS, which
// limits nothing, is inherited through fork, exec, setsid and a change of user,
// and can be read by anyone. From the top, its bits name the daemon, the service,
// and the service's process. The zero Mark is none.
type Mark uint64

const (
	processBits = 12
	serviceBits = 20
	daemonBits  = 30
)

func newDaemonMark() Mark {
	return Mark(1<<daemonBits|rand.Uint64N(1<<daemonBits)) << (serviceBits + processBits)
}

func (m Mark) daemon() Mark  { return m &^ (1<<(serviceBits+processBits) - 1) }
func (m Mark) service() Mark { return m &^ (1<<processBits - 1) }

// markOf returns whatever the process's limit is, which may be no mark of ours.
func markOf(pid int) (Mark, error) {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil { // quicker, but not for other users
		return Mark(limit.Cur), nil
	}
	soft, err := proc.LockLimit(pid)
	return Mark(soft), err
}

// nextMark returns the mark for a new process of a service.
func (r *Reaper) nextMark(service string) Mark {
	r.namesMu.Lock()
	defer r.namesMu.Unlock()
	last, known := r.lastMarks[service]
	if !known {
		last = r.mark | Mark(len(r.lastMarks)+1)%(1<<serviceBits)<<processBits
		r.services[last] = service
	}
	r.lastMarks[service] = last.service() | (last+1)%(1<<processBits)
	return r.lastMarks[service]
}

// ServiceMark returns what the marks of a service's processes have in common.
func (r *Reaper) ServiceMark(service string) Mark {
	r.namesMu.Lock()
	defer r.namesMu.Unlock()
	return r.lastMarks[service].service()
}

// setOwnMark marks the daemon itself until restore is called, so that its next child inherits the mark.
func (r *Reaper) setOwnMark(mark Mark) (restore func()) {
	_ = unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: uint64(mark), Max: r.locks.Max}) // see checkScope
	return func() { _ = unix.Setrlimit(unix.RLIMIT_LOCKS, &r.locks) }
}

// Descendants lists the live processes of each service, whatever its scope, with
// those that have outlived the process that they came from. It reads all of /proc.
func (r *Reaper) Descendants() map[string][]int {
	groups := make(map[int]string)
	r.mu.Lock()
	for _, processes := range []map[int]*Process{r.leaders, r.reapedGroups} {
		for pid, p := range processes {
			groups[pid] = p.service
		}
	}
	r.mu.Unlock()

	found := make(map[string][]int)
	self := unix.Getpid()
	for st, service := range withDescendants(ownNamespace(), func(st proc.Stat) (string, bool) {
		service := groups[st.Group]
		if service == "" && st.Parent == self { // an orphan: any other is known by its parent
			mark, _ := markOf(st.PID)
			r.namesMu.Lock()
			service = r.services[mark.service()]
			r.namesMu.Unlock()
		}
		return service, service != ""
	}) {
		found[service] = append(found[service], st.PID)
	}
	return found
}

// withDescendants returns the live processes that have an owner, and gives those
// that have none their parent's: su and its like reset a mark.
func withDescendants[T any](all []proc.Stat, ownerOf func(proc.Stat) (T, bool)) map[proc.Stat]T {
	owned, children := make(map[proc.Stat]T), make(map[int][]proc.Stat)
	var queue []proc.Stat
	for _, st := range all {
		if st.Zombie {
			continue
		}
		if owner, ok := ownerOf(st); ok {
			owned[st], queue = owner, append(queue, st)
		} else {
			children[st.Parent] = append(children[st.Parent], st)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, child := range children[queue[0].PID] {
			owned[child], queue = owned[queue[0]], append(queue, child)
		}
	}
	return owned
}
