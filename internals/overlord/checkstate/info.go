package checkstate

// This file answers queries about checks. It reads only snapshots, which are immutable copies of each
// check's state, so it never waits for a probe.

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// Info is a check's entry in the API, and the counts that metrics add to it.
type Info struct {
	client.CheckInfo
	TotalPasses, TotalFailures int
}

// snapshots returns the current state of the named checks, or of all checks, sorted by name.
func (m *Manager) snapshots(names []string) (found []*snapshot) {
	runners := *m.runners.Load()
	if len(names) == 0 {
		names = slices.Collect(maps.Keys(runners))
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		r := runners[name]
		if r != nil {
			found = append(found, r.snapshot.Load())
		}
	}
	return found
}

// Checks describes the named checks, or all checks, sorted by name.
func (m *Manager) Checks(names []string) []Info {
	snapshots := m.snapshots(names)
	infos := make([]Info, len(snapshots))
	for i, s := range snapshots {
		infos[i].CheckInfo = s.info()
		infos[i].TotalPasses, infos[i].TotalFailures = s.Totals()
	}
	return infos
}

// Healthy reports whether none of the selected checks is down. Being ready implies being alive, so the
// level "ready" selects the checks of both levels. That level is also unhealthy while a "ready" check is in
// its start period, the time after a start in which its failures do not count yet, or while a service that
// names such a check is not ready yet.
func (m *Manager) Healthy(level plan.Level, names []string) bool {
	now := time.Now()
	// The names are sorted for a binary search, because any caller of the health route may send thousands.
	names = slices.Sorted(slices.Values(names))
	for name, r := range *m.runners.Load() {
		_, named := slices.BinarySearch(names, name)
		s := r.snapshot.Load()
		hasName := named || len(names) == 0
		own := s.Config().Level
		hasLevel := level == "" || own == level || own == plan.LevelAlive
		if s.Status() == client.CheckInactive || !hasLevel || !hasName {
			continue
		}
		notReadyYet := level == plan.LevelReady && own == level && s.WarmsUp(now)
		if s.Status() == client.CheckDown || notReadyYet {
			return false
		}
	}
	return true
}

// DownFor returns the sorted names of the checks that a service names in "on-check-failure" or "ready", and
// that are down.
func (m *Manager) DownFor(service string) (names []string) {
	runners := *m.runners.Load()
	m.tableMu.RLock()
	defer m.tableMu.RUnlock()
	for _, name := range m.table.ConcernedWith(service) {
		// The table is a moment ahead of the runners when a check is added.
		if runners[name] == nil {
			continue
		}
		if s := runners[name].snapshot.Load(); s.Status() == client.CheckDown && s.IsBoundTo(service) {
			names = append(names, name)
		}
	}
	return names
}

// Reasons returns the checks' part in the daemon's status.
func (m *Manager) Reasons() (reasons []client.StatusReason) {
	now := time.Now()
	for _, s := range m.snapshots(nil) {
		reasons = append(reasons, s.Reasons(now)...)
	}
	return reasons
}

func (s *snapshot) info() client.CheckInfo {
	info := s.Info(time.Now())
	info.ChangeID = s.changeID
	info.PrevChangeID = s.previousID
	if diagnosed, ok := errors.AsType[*diagnosedError](s.LastError()); ok {
		info.Diagnosis = diagnosed.diagnosis("")
	}
	return info
}
