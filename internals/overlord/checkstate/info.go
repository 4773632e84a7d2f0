package checkstate

import (
	"fmt"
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

// snapshots returns the named checks, or all, by name.
func (m *Manager) snapshots(names []string) (found []*snapshot) {
	owners := *m.owners.Load()
	if len(names) == 0 {
		names = slices.Collect(maps.Keys(owners))
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if o := owners[name]; o != nil {
			found = append(found, o.snapshot.Load())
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
	for name, o := range *m.owners.Load() {
		_, named := slices.BinarySearch(names, name)
		s := o.snapshot.Load()
		selected := level == "" || s.probe.Level == level || s.probe.Level == plan.LevelAlive
		if !s.running || !selected || len(names) > 0 && !named {
			continue
		}
		if s.down || level == plan.LevelReady && s.probe.Level == level && s.startPeriod(now) != "" {
			return false
		}
	}
	return true
}

// DownFor returns the checks that are down and bound to a service, by name.
func (m *Manager) DownFor(service string) (names []string) {
	for _, o := range (*m.boundTo.Load())[service] {
		if s := o.snapshot.Load(); s.status() == client.CheckDown {
			names = append(names, s.probe.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (s *snapshot) info() client.CheckInfo {
	now := time.Now()
	info := client.CheckInfo{
		Name:                s.probe.Name,
		Level:               client.CheckLevel(s.probe.Level),
		Startup:             client.StartupDisabled,
		Status:              s.status(),
		Successes:           &s.successes,
		Failures:            s.failures(),
		Threshold:           s.probe.Threshold,
		ChangeID:            s.changeID,
		PrevChangeID:        s.previousID,
		ConsecutiveFailures: &s.consecutive,
		Restarts:            &s.restarts,
		LastError:           s.lastError,
		LastChecked:         s.lastChecked,
		Starting:            s.running && (s.startPeriod(now) != "" || s.inGrace(now)),
		Next:                s.upcoming(now),
	}
	if s.probe.Enabled {
		info.Startup = client.StartupEnabled
	}
	return info
}

// upcoming says what a failing check will do next, such as "restart web after 2 more".
func (c *check) upcoming(now time.Time) string {
	if !c.running || c.lastError == "" {
		return ""
	}
	var soonest *ward
	fewest := 0
	for i := range c.wards {
		w := &c.wards[i]
		left := c.probe.Threshold - c.consecutive
		if w.rearms() {
			left = c.probe.Threshold - w.failures
		}
		acts := w.Action != "" && w.Action != plan.Ignore && (w.rearms() || left > 0)
		if acts && w.beyondReach(c.probe) == "" && (soonest == nil || left < fewest) {
			soonest, fewest = w, left
		}
	}
	switch {
	case soonest == nil:
		return c.underWay()
	case !soonest.Action.Restarts():
		return fmt.Sprintf("shut down after %d more", fewest)
	case soonest.tripped:
		return fmt.Sprintf("restart %s now", soonest.Service)
	case soonest.grace > 0 && now.Before(soonest.countsFrom(c.probe)):
		grace := soonest.countsFrom(c.probe).Sub(now).Truncate(time.Second) + time.Second
		return fmt.Sprintf("restart %s after %s of grace and %d more", soonest.Service, grace, fewest)
	}
	return fmt.Sprintf("restart %s after %d more", soonest.Service, max(fewest, 1))
}

// underWay names a restart that the check has asked for, and that has not happened yet.
func (c *check) underWay() string {
	for _, w := range c.wards {
		if w.tripped && !w.service.StoppedOnRequest {
			return fmt.Sprintf("restart %s now", w.Service)
		}
	}
	return ""
}

// Reasons lists the checks that are down, starting, or stopped though enabled. One
// that runs, and whose services were all stopped on request, is left out.
func (m *Manager) Reasons() (reasons []client.StatusReason) {
	now := time.Now()
	for _, s := range m.snapshots(nil) {
		if status, message := s.reason(now); status != client.StateOK {
			reason := client.StatusReason{Kind: client.ReasonCheck, Name: s.probe.Name, Status: status, Message: message}
			if status == client.StateStopped {
				reason.Hint = "run: pebble replan"
			}
			reasons = append(reasons, reason)
		}
	}
	return reasons
}

func (c *check) reason(now time.Time) (client.State, string) {
	if !c.running && c.probe.Enabled {
		return client.StateStopped, fmt.Sprintf("check %s was stopped on request", c.probe.Name)
	}
	expected := len(c.wards) == 0 || slices.ContainsFunc(c.wards, func(w ward) bool { return !w.service.StoppedOnRequest })
	if !c.running || !expected {
		return client.StateOK, ""
	}
	if !c.down {
		if why := c.startPeriod(now); why != "" {
			return client.StateStarting, fmt.Sprintf("check %s does not count yet: %s", c.probe.Name, why)
		}
		return client.StateOK, ""
	}
	message := fmt.Sprintf("check %s is down (%s)", c.probe.Name, c.lastError)
	if c.restarts == 1 {
		message += "; it has caused 1 restart"
	} else if c.restarts > 1 {
		message += fmt.Sprintf("; it has caused %d restarts", c.restarts)
	}
	if next := c.upcoming(now); next != "" {
		return client.StateDegraded, message + "; next: " + next
	}
	for i := range c.wards {
		if w := &c.wards[i]; w.rearms() {
			return client.StateDegraded, message + "; no restart is coming, as " + w.beyondReach(c.probe)
		}
	}
	return client.StateDegraded, message + "; it will take no action"
}
