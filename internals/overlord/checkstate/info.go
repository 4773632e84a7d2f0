package checkstate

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

// snapshots returns the named checks, or all, by name.
func (m *Manager) snapshots(names []string) (found []*snapshot) {
	runners := *m.runners.Load()
	if len(names) == 0 {
		names = slices.Collect(maps.Keys(runners))
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if r := runners[name]; r != nil {
			found = append(found, r.snapshot.Load())
		}
	}
	return found
}

// Checks describes the named checks, or all, by name.
func (m *Manager) Checks(names []string) []Info {
	snapshots := m.snapshots(names)
	infos := make([]Info, len(snapshots))
	for i, s := range snapshots {
		infos[i] = Info{s.info(), s.totalPasses, s.totalFailures}
	}
	return infos
}

// Healthy reports whether no selected check is down. Ready implies alive, so
// that level selects both; it also waits for a ready check's start period.
func (m *Manager) Healthy(level plan.Level, names []string) bool {
	now := time.Now()
	names = slices.Sorted(slices.Values(names)) // anyone may send thousands
	for name, r := range *m.runners.Load() {
		_, named := slices.BinarySearch(names, name)
		s := r.snapshot.Load()
		hasName := named || len(names) == 0
		hasLevel := level == "" || s.config.Level == level || s.config.Level == plan.LevelAlive
		if !s.running || !hasLevel || !hasName {
			continue
		}
		gatesReady := level == plan.LevelReady && s.config.Level == level
		if s.down || gatesReady && s.whyNotCounted(now) != "" {
			return false
		}
	}
	return true
}

// DownFor returns the checks that are down and bound to a service, by name.
func (m *Manager) DownFor(service string) (names []string) {
	for _, r := range (*m.boundTo.Load())[service] {
		if s := r.snapshot.Load(); s.status() == client.CheckDown {
			names = append(names, s.config.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (s *snapshot) info() client.CheckInfo {
	now := time.Now()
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
		Starting:            s.running && (s.whyNotCounted(now) != "" || s.inGrace(now)),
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
