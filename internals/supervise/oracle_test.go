package supervise

import (
	"slices"

	"github.com/pebble/pebble/internals/plan"
)

// This file is a second opinion on the core's status. It compares the fake processes with the plan in the most
// direct way, and knows nothing of gates, updates or retries.

// differenceFromPlan describes one way in which what runs is not what the plan says. It returns "" if there is none.
func (w *world) differenceFromPlan() string {
	var required []string
	for _, name := range serviceNames {
		s, config := w.service(name), w.plan.Configs[name]
		if config == nil {
			if len(s.processes) > 0 {
				return name + " has left the plan, and runs"
			}
			continue
		}
		var difference string
		needsRequirements := true
		if config.Enabled && config.Schedule != nil {
			difference = w.differenceFromSchedule(s)
		} else {
			difference = w.differenceFromConfig(s, config)
			needsRequirements = slices.ContainsFunc(s.processes, w.isMeantToStay)
		}
		if difference != "" {
			return name + " " + difference
		}
		if needsRequirements {
			required = append(required, config.Requires...)
		}
	}
	for _, name := range w.plan.Required(required) {
		if !w.isAvailable(w.service(name)) {
			return name + " is required, and does not run"
		}
	}
	return ""
}

// differenceFromSchedule says why a scheduled job does not run at its times, or returns "".
func (w *world) differenceFromSchedule(s *fakeService) string {
	if s.stoppedBy != 0 {
		return "is paused"
	}
	if p := s.live(); p != nil && p.config.Job && w.hasMissedATime(p) {
		return "skips its runs"
	}
	return ""
}

// hasMissedATime reports whether a job's run has lasted for more than a whole interval of its schedule. Only the
// time since the last move counts, because that move may have changed the schedule.
func (w *world) hasMissedATime(p *fakeProcess) bool {
	every := w.plan.Configs[p.service.name].Schedule.Every
	hasRunFor := w.now.Sub(latest(p.spawnedAt, w.lastMove))
	return hasRunFor > every && w.core.services[p.service.name].goal.up
}

// differenceFromConfig says how a service's processes differ from its config in the plan, or returns "".
func (w *world) differenceFromConfig(s *fakeService, config *plan.Config) string {
	for _, p := range s.processes {
		if !w.isMeantToStay(p) {
			continue
		}
		if !w.isReady(p) {
			return "is not ready"
		}
		r := w.read(config)
		switch {
		case r.Err != nil || w.core.processes[p.id].revision.Hash != r.Revision.Hash:
			return "runs an old config"
		case p.lostSocketSeen:
			return "has lost its socket"
		case p.config.Environment["V"] != config.Env["V"]:
			return "has an old environment"
		}
	}
	if config.Enabled && !w.isAvailable(s) {
		return "is enabled, and does not run"
	}
	return ""
}

// isMeantToStay reports whether a process is live, and no request is about to stop it.
func (w *world) isMeantToStay(p *fakeProcess) bool {
	return p.isLive() && p.service.stoppedBy == 0 && w.core.services[p.service.name].goal.up
}
