package servstate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// View is what other parts of the daemon may know of a service.
type View struct {
	Name string
	// Config is what its last process was started with; nil before the first.
	Config *plan.Config
	// Generation counts its processes.
	Generation uint64
	StartedAt  time.Time
	// Fresh means that the last start was asked for, or had a new config.
	Fresh bool
	// Reload changes each time that it is reloaded with a new config.
	Reload uint64
	// RestartedBy is the check that caused the last start, if one did.
	RestartedBy string
	// Group is its process group, or 0 once that is empty.
	Group int

	Alive bool
	// AwaitingReady holds until a declared "ready" is met or has timed out.
	AwaitingReady bool
	Ready         bool
	// Restartable means that a failing check would restart it now.
	Restartable      bool
	StoppedOnRequest bool
	// Exit is how its last process ended, if nobody asked it to.
	Exit *process.Exit
}

func (s *service) view() View {
	v := View{
		Name:             s.name,
		Generation:       s.gen,
		StartedAt:        s.startedAt,
		Reload:           uint64(s.lastReload),
		Fresh:            s.fresh,
		RestartedBy:      s.startedBy.check,
		Group:            s.group,
		Alive:            s.alive(),
		Ready:            s.phase == running,
		Restartable:      s.alive() || s.phase == failed,
		StoppedOnRequest: s.phase == stopped && s.repose == stoppedOnRequest || s.phase == stopping && !s.retrying() && !s.launching(),
	}
	if s.active != nil {
		v.Config = s.active.Config
		v.AwaitingReady = s.phase == starting && s.active.Ready.Declared() && !s.active.Job && !s.overdue
	}
	if s.lastExit != nil && !s.lastExit.asked && !s.leader {
		v.Exit = &s.lastExit.Exit
	}
	return v
}

// View returns a service's view, which is empty if it has never been started.
func (m *Manager) View(name string) View { return m.snapshotOf(name).view() }

// Info is a service's entry in the API, and the counts that metrics add to it.
type Info struct {
	client.ServiceInfo
	Starts     uint64
	RestartsBy [causeKinds]int
}

// standing is a service beside what the plan has for it.
type standing struct {
	*service
	config     *plan.Config    // nil once it has left the plan
	want       *plan.Effective // nil if its files have not been read, or cannot be
	unreadable error
	// blocking means that an enabled service is held back for want of it, so
	// that a replan would start it. Only Reasons sets it.
	blocking bool
}

// standings lists the named services, or all, by name. One that has left the
// plan is listed for as long as anything of it runs.
func (m *Manager) standings(names []string) []standing {
	p := m.plan.Load()
	if len(names) == 0 {
		m.mu.RLock()
		names = slices.AppendSeq(slices.Collect(maps.Keys(p.Configs)), maps.Keys(m.owners))
		m.mu.RUnlock()
	}
	var all []standing
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		s := standing{service: &m.snapshotOf(name).service, config: p.Configs[name]}
		if s.config != nil {
			s.want, s.unreadable = m.cachedEffective(s.config)
		} else if s.idle() {
			continue
		}
		all = append(all, s)
	}
	return all
}

// changed is how a stale service differs from the plan, and empty for any other.
func (s standing) changed() plan.Changes {
	switch {
	case s.config == nil:
		return removedInput
	case s.alive() && s.want != nil:
		return s.want.ChangedFrom(s.active)
	}
	return nil
}

// preflightError is why a replan did not replace a stale service, or nil.
func (s standing) preflightError() error {
	if s.want != nil && s.want.Preflight != nil && s.want.Hash == s.verdict.hash && len(s.changed()) > 0 {
		return s.verdict.err
	}
	return nil
}

// Services describes the named services, or all, by name.
func (m *Manager) Services(names []string) []Info {
	standings := m.standings(names)
	infos := make([]Info, len(standings))
	for i, s := range standings {
		infos[i] = Info{s.info(), s.gen, s.restarts}
	}
	return infos
}

func (s standing) info() client.ServiceInfo {
	changed := s.changed()
	info := client.ServiceInfo{
		Name:         s.name,
		Startup:      client.StartupDisabled,
		Current:      cmp.Or(s.current, client.ServiceInactive),
		CurrentSince: s.since,
		Restarts:     new(int(max(s.gen, 1) - 1)),
		Stale:        len(changed) > 0,
		Changed:      changed,
		Notes:        s.notes(changed),
	}
	if s.config != nil && s.config.Enabled {
		info.Startup = client.StartupEnabled
	}
	if s.leader {
		info.PID = s.group
	}
	if s.leader || s.alive() {
		info.ConfigHash = s.active.Hash
	}
	if s.want != nil {
		info.PlanHash = s.want.Hash
	}
	if last := s.lastExit; last != nil {
		info.LastExit = &client.ServiceExit{Time: last.time}
		if last.Signal != 0 {
			info.LastExit.Signal = process.SignalName(last.Signal)
		} else {
			info.LastExit.Code = &last.Code
		}
	}
	return info
}

// notes are the few words that the Notes column has room for.
func (s standing) notes(changed plan.Changes) (notes []string) {
	if len(changed) > 0 {
		notes = append(notes, "stale: "+changed.String())
	}
	if s.preflightError() != nil {
		notes = append(notes, "preflight fails")
	}
	if s.unreadable != nil {
		notes = append(notes, "bad env file")
	}
	switch {
	case s.phase == starting && s.active.Job:
		notes = append(notes, "job running")
	case s.phase == starting && s.overdue:
		notes = append(notes, "not ready: timed out")
	case s.phase == starting && s.active.Ready.Declared():
		notes = append(notes, "not ready")
	case s.alive() && !s.leader:
		notes = append(notes, "runs in the background")
	case s.alive() && s.startedBy.kind == ByCheck:
		notes = append(notes, fmt.Sprintf("restarted: check %s failed", s.startedBy.check))
	case s.alive() && s.startedBy.kind == ByExit && s.lastExit.Code != 0:
		notes = append(notes, "restarted: "+s.lastExit.note())
	case s.alive():
	case s.phase == stopped && s.repose == jobDone:
		notes = append(notes, "done")
	case s.phase == stopped && s.repose == queued:
		notes = append(notes, s.detail)
	case s.phase == stopped && s.repose == held:
		notes = append(notes, "held: "+s.detail)
	case s.detail != "" && s.phase != stopping:
		notes = append(notes, "cannot start")
	case s.retrying() && s.nextCause.kind == ByCheck:
		notes = append(notes, fmt.Sprintf("check %s failed", s.nextCause.check))
	case s.retrying(), s.phase == failed, s.phase == stopped && s.repose == exitedCleanly:
		notes = append(notes, s.lastExit.note())
	case s.phase == stopping:
		notes = append(notes, "stopping")
	}
	return notes
}

func (e *exit) note() string {
	if e.Signal != 0 {
		return e.String()
	}
	return fmt.Sprintf("exit %d", e.Code)
}
