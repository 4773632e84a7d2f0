// Package procstate lists the daemon's descendants, and measures services. It reads
// /proc only when it is asked.
package procstate

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"sync"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/proc"
)

const ticksPerSecond = 100

// Manager is safe for concurrent use.
type Manager struct {
	descendants func() map[string][]int

	mu     sync.Mutex
	meters map[string]meter
}

// New takes a function that lists the live processes of each service.
func New(descendants func() map[string][]int) *Manager { return &Manager{descendants: descendants} }

// List describes the processes of the named services or, with no names, every
// descendant. They come by service, strays last, and then by pid.
func (m *Manager) List(services []string, withArgs bool) ([]client.ProcessInfo, error) {
	if proc.Foreign() {
		return nil, errors.New("cannot list processes: /proc is not mounted for this PID namespace")
	}
	children, owners := make(map[int][]int), make(map[int]string)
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
			owner := cmp.Or(owners[pid], owners[queue[0]]) // a zombie is known only by its parent
			owners[pid], members[owner], queue = owner, append(members[owner], pid), append(queue, pid)
		}
		delete(children, queue[0]) // a reused pid could make a cycle
	}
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
			if withArgs {
				info.Args = proc.Args(u.PID)
			}
			list = append(list, info)
		}
	}
	slices.SortStableFunc(list, func(a, b client.ProcessInfo) int {
		if a.Service == "" || b.Service == "" {
			return cmp.Compare(b.Service, a.Service)
		}
		return cmp.Compare(a.Service, b.Service)
	})
	return list, nil
}

// measure reads one service's processes. Where the kernel will not divide their
// shared pages, those are counted once, as the most that any of them has.
func measure(pids []int) (usages []proc.Usage) {
	var counted int64
	for _, pid := range slices.Sorted(slices.Values(pids)) {
		if u, err := proc.ReadUsage(pid); err == nil {
			u.Memory += max(0, u.Shared-counted)
			counted, usages = max(counted, u.Shared), append(usages, u)
		}
	}
	return usages
}

// Total is what a service uses.
type Total struct {
	MemoryBytes int64
	// CPUSeconds never falls: it keeps what ended processes were last seen to have used.
	CPUSeconds float64
}

// Totals measures the given services, and forgets all others. It is empty without /proc.
func (m *Manager) Totals(services []string) map[string]Total {
	if proc.Foreign() {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	members, meters, totals := m.descendants(), make(map[string]meter), make(map[string]Total)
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
	live         map[int]proc.Usage
	ended, total int64
}

func (old meter) next(usages []proc.Usage) meter {
	m := meter{live: make(map[int]proc.Usage, len(usages)), ended: old.ended}
	var live int64
	for _, u := range usages {
		m.live[u.PID] = u
		live = live + u.CPU + u.ChildCPU
	}
	survives := func(u proc.Usage) bool { now, ok := m.live[u.PID]; return ok && now.Started == u.Started }
	for _, u := range old.live {
		// A survivor that has waited for it has its time already.
		heir, ok := u, true
		for hops := 0; ok && !survives(heir) && hops < len(old.live); hops++ {
			heir, ok = old.live[heir.Parent]
		}
		if !ok {
			m.ended += u.CPU + u.ChildCPU
		}
	}
	m.ended = max(m.ended, old.total-live)
	m.total = m.ended + live
	return m
}
