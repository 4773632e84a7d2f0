package process

import (
	"cmp"
	"math/rand/v2"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/proc"
)

// Mark is a number that says which daemon, service and process a process descends from. It is
// stored as the process's soft RLIMIT_LOCKS. That limit restricts nothing on today's kernels, is
// inherited through fork, exec, setsid and a change of user, and can be read by any user.
//
// From the most significant down, a mark's bits identify the daemon, the service, and the service's
// process. The zero Mark means no mark.
type Mark uint64

const (
	processBits = 12
	serviceBits = 20
	daemonBits  = 30
)

// newDaemonMark returns a random mark for a daemon. One bit is always set, so the mark is never
// zero.
func newDaemonMark() Mark {
	return Mark(1<<daemonBits|rand.Uint64N(1<<daemonBits)) << (serviceBits + processBits)
}

// daemon returns only the daemon's bits of a mark. service keeps the service's bits too.
func (m Mark) daemon() Mark  { return m &^ (1<<(serviceBits+processBits) - 1) }
func (m Mark) service() Mark { return m &^ (1<<processBits - 1) }

// markOf returns a process's soft RLIMIT_LOCKS, whether or not a daemon has set it as a mark.
func markOf(pid int) (Mark, error) {
	var limit unix.Rlimit
	// Prlimit is quicker than /proc, but may be refused for a process of another user.
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil {
		return Mark(limit.Cur), nil
	}
	soft, err := proc.LockLimit(pid)
	return Mark(soft), err
}

// freeMark returns the mark for a new process of a service. One copy of a service may outlive thousands of processes of
// another, and must not have its mark given out again.
func (r *Reaper) freeMark(service string) Mark {
	mark, isReused := r.nextMark(service)
	if !isReused {
		return mark
	}
	inUse := make(map[Mark]bool)
	r.mu.Lock()
	for _, processes := range []map[int]*Process{r.leaders, r.reapedGroups} {
		for _, p := range processes {
			inUse[p.mark] = true
		}
	}
	r.mu.Unlock()
	for tries := 0; inUse[mark] && tries < 1<<processBits; tries++ {
		mark, _ = r.nextMark(service)
	}
	return mark
}

// nextMark returns the next of a service's marks, and whether that has been given out before.
func (r *Reaper) nextMark(service string) (mark Mark, isReused bool) {
	r.namesMu.Lock()
	defer r.namesMu.Unlock()
	last, known := r.lastMarks[service]
	if !known {
		last = r.mark | Mark(len(r.lastMarks)+1)%(1<<serviceBits)<<processBits
		r.services[last] = service
	}
	mark = last.service() | (last+1)%(1<<processBits)
	r.lastMarks[service] = mark
	if mark == mark.service() {
		r.reusesMarks[service] = true
	}
	return mark, r.reusesMarks[service]
}

// ServiceMark returns the part that the marks of all a service's processes have in common.
func (r *Reaper) ServiceMark(service string) Mark {
	r.namesMu.Lock()
	defer r.namesMu.Unlock()
	return r.lastMarks[service].service()
}

// setOwnMark marks the daemon itself until restore is called, so that its next child inherits the mark.
func (r *Reaper) setOwnMark(mark Mark) (restore func()) {
	// If marks do not work here, checkScope has already refused the processes that depend on them.
	_ = unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: uint64(mark), Max: r.locks.Max})
	return func() { _ = unix.Setrlimit(unix.RLIMIT_LOCKS, &r.locks) }
}

// Descendants lists the live processes of each service, whatever the service's Scope. It includes
// descendants that have outlived the process that the daemon started. It reads all of /proc.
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
	serviceOf := func(st proc.Stat) (string, bool) {
		service := groups[st.Group]
		// Only an adopted orphan needs its mark read. Any other descendant is known by its parent.
		if service == "" && st.Parent == self {
			mark, _ := markOf(st.PID)
			r.namesMu.Lock()
			service = r.services[mark.service()]
			r.namesMu.Unlock()
		}
		return service, service != ""
	}
	for st, service := range withDescendants(ownNamespace(), serviceOf) {
		found[service] = append(found[service], st.PID)
	}
	return found
}

// Descendants lists the live processes that belong to this one, and not to any other of its service. It reads all of
// /proc.
func (p *Process) Descendants() []int { return DescendantsOf(p)[p] }

// DescendantsOf is Descendants for several processes, with one reading of /proc.
func DescendantsOf(processes ...*Process) map[*Process][]int {
	byGroup, byMain, byMark := make(map[int]*Process), make(map[int]*Process), make(map[Mark]*Process)
	for _, p := range processes {
		byGroup[p.pid] = p
		byMain[p.Main()] = p
		byMark[p.mark] = p
	}
	delete(byMark, 0)
	self := unix.Getpid()
	rootOf := func(st proc.Stat) (*Process, bool) {
		root := cmp.Or(byGroup[st.Group], byMain[st.PID])
		if root == nil && st.Parent == self {
			mark, _ := markOf(st.PID)
			root = byMark[mark]
		}
		return root, root != nil
	}
	found := make(map[*Process][]int)
	for st, root := range withDescendants(ownNamespace(), rootOf) {
		found[root] = append(found[root], st.PID)
	}
	return found
}

// withDescendants returns each live process that has an owner, with that owner. A process for which
// ownerOf finds none gets its parent's owner, because programs such as su reset the mark.
func withDescendants[T any](all []proc.Stat, ownerOf func(proc.Stat) (T, bool)) map[proc.Stat]T {
	owned := make(map[proc.Stat]T)
	children := make(map[int][]proc.Stat)
	var queue []proc.Stat
	for _, st := range all {
		if st.Zombie {
			continue
		}
		if owner, ok := ownerOf(st); ok {
			owned[st] = owner
			queue = append(queue, st)
		} else {
			children[st.Parent] = append(children[st.Parent], st)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, child := range children[queue[0].PID] {
			owned[child] = owned[queue[0]]
			queue = append(queue, child)
		}
	}
	return owned
}
