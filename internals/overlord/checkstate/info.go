package checkstate

// This file answers queries about checks. It reads only snapshots, which are immutable copies of each
// check's state, so it takes no lock and never waits for a probe.

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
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
		infos[i] = Info{s.info(), s.totalPasses, s.totalFailures}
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
		hasLevel := level == "" || s.config.Level == level || s.config.Level == plan.LevelAlive
		if !s.running || !hasLevel || !hasName {
			continue
		}
		gatesReady := level == plan.LevelReady && s.config.Level == level
		notReadyYet := gatesReady && s.whyNotCounted(now) != ""
		if s.down || notReadyYet {
			return false
		}
	}
	return true
}

// DownFor returns the sorted names of the checks that a service names in "on-check-failure" or "ready", and
// that are down.
func (m *Manager) DownFor(service string) (names []string) {
	for _, r := range (*m.boundTo.Load())[service] {
		s := r.snapshot.Load()
		if s.status() == client.CheckDown {
			names = append(names, s.config.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (s *snapshot) info() client.CheckInfo {
	now := time.Now()
	failuresDoNotCount := s.whyNotCounted(now) != "" || s.inGrace(now)
	info := client.CheckInfo{
		Name:                s.config.Name,
		Level:               client.CheckLevel(s.config.Level),
		Startup:             client.StartupDisabled,
		Status:              s.status(),
		Successes:           &s.successes,
		Failures:            s.reportedFailures(),
		Threshold:           s.config.Threshold,
		ChangeID:            s.changeID,
		PrevChangeID:        s.previousID,
		ConsecutiveFailures: &s.consecutive,
		Restarts:            &s.restarts,
		LastChecked:         s.lastChecked,
		Starting:            s.running && failuresDoNotCount,
		Next:                s.upcoming(now).String(),
		Outlook:             s.outlook(now),
	}
	for _, b := range s.bound {
		info.Services = append(info.Services, b.Service)
	}
	if s.lastError != nil {
		var subject string
		if len(s.bound) == 1 {
			subject = s.bound[0].Service
		}
		info.LastError = s.lastError.Error()
		info.ErrorSummary = phrase.Concise(s.lastError, subject)
	}
	if diagnosed, ok := errors.AsType[*diagnosedError](s.lastError); ok {
		info.Diagnosis = diagnosed.diagnosis("")
	}
	if s.config.Enabled {
		info.Startup = client.StartupEnabled
	}
	return info
}
