// Package procstate lists the daemon's descendants, and measures the memory and CPU time that each
// service uses. It reads /proc only when it is asked, and never in the background.
package procstate

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"sync"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/proc"
	"github.com/pebble/pebble/internals/sorting"
)

// ticksPerSecond is the unit of the CPU times in /proc.
const ticksPerSecond = 100

// Manager lists and measures processes. It is safe for concurrent use.
type Manager struct {
	descendants func() map[string][]int
	copies      func() map[int]int

	mu     sync.Mutex
	meters map[string]meter
}

// New returns a Manager. descendants must list the pids of each service's live processes, and copies must
// give the number of the copy for each of those whose service has "replicas".
func New(descendants func() map[string][]int, copies func() map[int]int) *Manager {
	return &Manager{descendants: descendants, copies: copies}
}

// List describes the processes of the named services or, with no names, every descendant of the
// daemon. The result is sorted by service, copy and pid. Processes that belong to no service come
// last.
func (m *Manager) List(services []string, withArgs bool) ([]client.ProcessInfo, error) {
	if proc.Foreign() {
		return nil, errors.New("cannot list processes: /proc is not mounted for this PID namespace")
	}
	children := make(map[int][]int)
	owners := make(map[int]string)
	for _, stat := range proc.Stats() {
		children[stat.Parent] = append(children[stat.Parent], stat.PID)
	}
	for service, pids := range m.descendants() {
		for _, pid := range pids {
			owners[pid] = service
		}
	}
	members := make(map[string][]int)
	for queue := []int{os.Getpid()}; len(queue) > 0; queue = queue[1:] {
		for _, pid := range children[queue[0]] {
			// descendants leaves zombies out, so a zombie belongs to the service of its parent.
			owner := cmp.Or(owners[pid], owners[queue[0]])
			owners[pid] = owner
			members[owner] = append(members[owner], pid)
			queue = append(queue, pid)
		}
		// Visit each parent only once, because a pid that was reused during the listing could make
		// a cycle.
		delete(children, queue[0])
	}
	copies := m.copies()
	var list []client.ProcessInfo
	for service, pids := range members {
		if len(services) > 0 && !slices.Contains(services, service) {
			continue
		}
		for _, u := range measure(pids) {
			info := client.ProcessInfo{
				Service: service, PID: u.PID, Parent: u.Parent, Name: u.Name, State: u.State,
				MemoryBytes: u.Memory, CPUSeconds: float64(u.CPU) / ticksPerSecond,
			}
			if replica, isOfCopy := copies[u.PID]; isOfCopy {
				info.Replica = &replica
			}
			if withArgs {
				info.Args = proc.Args(u.PID)
			}
			list = append(list, info)
		}
	}
	sorting.Stable(list, func(a, b client.ProcessInfo) int {
		if a.Service == "" || b.Service == "" {
			return cmp.Compare(b.Service, a.Service)
		}
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(copies[a.PID], copies[b.PID]))
	})
	return list, nil
}

// measure reads the usage of one service's processes. Normally the kernel divides each shared page
// among the processes that share it (the proportional set size). If it refuses to give that figure,
// the shared pages are counted only once, as the largest amount that any one of the processes has.
func measure(pids []int) (usages []proc.Usage) {
	var counted int64
	for _, pid := range slices.Sorted(slices.Values(pids)) {
		if u, err := proc.ReadUsage(pid); err == nil {
			u.Memory += max(0, u.Shared-counted)
			counted = max(counted, u.Shared)
			usages = append(usages, u)
		}
	}
	return usages
}

// Memory returns the memory that List shows for some processes together.
func Memory(pids []int) (bytes int64) {
	for _, u := range measure(pids) {
		bytes += u.Memory
	}
	return bytes
}

// Total is what a service uses.
type Total struct {
	MemoryBytes int64
	// CPUSeconds never decreases. It includes the time that ended processes had used when they were
	// last seen.
	CPUSeconds float64
}

// Totals measures the given services, and forgets the CPU time of all other services. It returns
// nil if /proc is not available.
func (m *Manager) Totals(services []string) map[string]Total {
	if proc.Foreign() {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	members := m.descendants()
	meters := make(map[string]meter)
	totals := make(map[string]Total)
	for _, service := range services {
		usages := measure(members[service])
		meters[service] = m.meters[service].next(usages)
		total := Total{CPUSeconds: float64(meters[service].total) / ticksPerSecond}
		for _, u := range usages {
			total.MemoryBytes += u.Memory
		}
		totals[service] = total
	}
	m.meters = meters
	return totals
}

// meter is a service's CPU time, as of the last reading.
type meter struct {
	// live holds the processes of that reading, by pid.
	live map[int]proc.Usage
	// ended is the time, in ticks, of ended processes that no live process accounts for.
	ended int64
	// total is ended plus the time of the live processes.
	total int64
}

// next returns the meter after a new reading of the service's processes.
func (old meter) next(usages []proc.Usage) meter {
	m := meter{live: make(map[int]proc.Usage, len(usages)), ended: old.ended}
	var live int64
	for _, u := range usages {
		m.live[u.PID] = u
		live = live + u.CPU + u.ChildCPU
	}
	survives := func(u proc.Usage) bool {
		now, ok := m.live[u.PID]
		return ok && now.Started == u.Started
	}
	for _, u := range old.live {
		// When a parent waits for a child, the kernel adds the child's time to the parent's
		// ChildCPU. So the time of an ended process is added here only if none of its ancestors in
		// the service survives. The limit on hops guards against a cycle of reused pids.
		ancestor := u
		ok := true
		for hops := 0; ok && !survives(ancestor) && hops < len(old.live); hops++ {
			ancestor, ok = old.live[ancestor.Parent]
		}
		if !ok {
			m.ended += u.CPU + u.ChildCPU
		}
	}
	// Never let the total fall below the previous total.
	m.ended = max(m.ended, old.total-live)
	m.total = m.ended + live
	return m
}
