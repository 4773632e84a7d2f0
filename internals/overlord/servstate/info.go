package servstate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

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
	// blocking means that another service is held back for want of it, so that a
	// replan would start it; unblocked, that the one which held it is up by now.
	// Only Reasons sets them.
	blocking, unblocked bool
	// downChecks are those bound to it that are down. Only Services sets it.
	downChecks []string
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

// preflightError is why the service has not taken up the plan's config, or nil.
func (s standing) preflightError() error {
	if s.keptOld() && s.meantToRun() && s.want != nil && s.verdict.isOn(s.want) {
		return s.verdict.err
	}
	return nil
}

// Services describes the named services, or all, by name.
func (m *Manager) Services(names []string) []Info {
	standings := m.standings(names)
	infos := make([]Info, len(standings))
	for i, s := range standings {
		s.downChecks = m.opts.DownChecks(s.name)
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
	note, blamed := s.lifeNote()
	if note != "" {
		notes = append(notes, note)
	}
	for _, check := range s.downChecks {
		if check != blamed && !s.stoppedOnRequest() {
			notes = append(notes, fmt.Sprintf("check %s failed", check))
		}
	}
	return notes
}

// lifeNote says where the service is in its life, and which check that names.
func (s *service) lifeNote() (note, check string) {
	switch {
	case s.phase == starting && s.active.Job:
		return "job running", ""
	case s.phase == starting && s.overdue:
		return "not ready: timed out", ""
	case s.phase == starting && s.active.Ready.Declared():
		return "not ready", ""
	case s.alive() && !s.leader:
		return "runs in the background", ""
	case s.alive() && s.startedBy.kind == ByCheck:
		return fmt.Sprintf("restarted: check %s failed", s.startedBy.check), s.startedBy.check
	case s.alive() && s.startedBy.kind == ByExit && s.lastExit.Code != 0:
		return "restarted: " + s.lastExit.note(), ""
	case s.alive():
	case s.rests(jobDone):
		return "done", ""
	case s.rests(queued):
		return s.detail, ""
	case s.rests(held):
		return "held: " + s.detail, ""
	case s.detail != "" && s.phase != stopping:
		return "cannot start", ""
	case s.retrying() && s.nextCause.kind == ByCheck:
		return fmt.Sprintf("check %s failed", s.nextCause.check), s.nextCause.check
	case s.retrying(), s.phase == failed, s.rests(exitedCleanly):
		return s.lastExit.note(), ""
	case s.phase == stopping:
		return "stopping", ""
	}
	return "", ""
}

func (e *exit) note() string {
	if e.Signal != 0 {
		return e.String()
	}
	return fmt.Sprintf("exit %d", e.Code)
}
