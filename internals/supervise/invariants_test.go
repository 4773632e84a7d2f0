package supervise

import (
	"fmt"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// An invariant is a promise to the user that must hold in every history. The invariants are grouped by when they
// are checked:
//
//   - invariants_effects_test.go judges each effect before the world carries it out.
//   - invariants_steps_test.go judges the core's state after each step.
//   - invariants_rest_test.go judges the end of a history, once the faults have ceased.
//
// This file has what those three share: the way to fail, and the world's own account of what has been asked for.

// violation is the value of the panic that ends a history when an invariant is broken.
type violation string

func violated(format string, args ...any) { panic(violation(fmt.Sprintf(format, args...))) }

// expectations is what the world has worked out for itself about a service. It is kept apart from the core's
// state, so that a mistake in that state cannot excuse itself.
type expectations struct {
	// stoppedBy is the number of the request that stopped the service. It is 0 if no request has, or if a later
	// request may have started the service again.
	stoppedBy int
	// needs has the services that this one required when it was last asked to start. The spawn clears it.
	needs []string
	// passed has the hash of each revision whose preflight command has passed.
	passed map[string]bool
	// preflightTimes has the times of the service's latest preflights.
	preflightTimes []time.Time
	// spawnFailed is true if the last spawn failed, and spawnedAt is when a spawn last succeeded.
	spawnFailed bool
	spawnedAt   time.Time
	// failedTrial is the config that was last rolled back, until the plan's config is tried again.
	failedTrial *plan.Config
	// hadNoSchedule is true if any plan has had the service with no schedule, so a replan may have asked for a run.
	hadNoSchedule bool
	// automatic has the times of the service's latest restarts after an exit. The list begins again when the
	// world's count of moves is no longer automaticAt, or the revision's hash is no longer automaticHash.
	automatic     []time.Time
	automaticAt   int
	automaticHash string
}

// noteRequest records which services a request stops, and which it may start.
func (w *world) noteRequest(action client.ServiceAction, names []string) {
	if w.willBeRefused(action, names) {
		return
	}
	switch action {
	case client.ServiceActionStop:
		for _, name := range w.plan.Dependants(names) {
			w.service(name).stoppedBy = w.requests
		}
	case client.ServiceActionStart, client.ServiceActionRestart:
		w.allow(w.plan.Required(names), w.requests)
	case client.ServiceActionAutostart:
		w.allowPlanned(w.requests)
	case client.ServiceActionReplan:
		// A replan that has files to read takes effect later, in noteReadingEnds.
		if len(ToRead(w.plan)) == 0 {
			w.allowPlanned(w.requests)
		}
	case client.ServiceActionReload:
	}
}

// willBeRefused reports whether a request names a service that does not exist. A service that has left the plan
// can still be stopped for as long as the core knows it.
func (w *world) willBeRefused(action client.ServiceAction, names []string) bool {
	if len(names) == 0 || w.plan.Configs[names[0]] != nil {
		return false
	}
	return action != client.ServiceActionStop || w.core.services[names[0]] == nil
}

// noteReadingEnds lets a replan take effect, if the reading was made for one. Such a reading has its request's id.
func (w *world) noteReadingEnds(id WorkID) {
	if change := w.changes[RequestID(id)]; change != nil {
		w.allowPlanned(change.number)
	}
}

// allowPlanned lets a replan or an autostart start each service that is enabled or has not been stopped, and all
// that those services require.
func (w *world) allowPlanned(request int) {
	var names []string
	for name, config := range w.plan.Configs {
		if config.Enabled || w.service(name).stoppedBy == 0 {
			names = append(names, name)
		}
	}
	w.allow(w.plan.Required(names), request)
}

// allow lets a request start some services, except for any that a later request has stopped.
func (w *world) allow(names []string, request int) {
	for _, name := range names {
		if s := w.service(name); s.stoppedBy < request {
			s.stoppedBy = 0
		}
	}
}

// noteAbort lets a service run on if its stop is aborted, because its process may not have been signalled yet.
func (w *world) noteAbort(change *fakeChange) {
	for _, t := range w.tasks {
		if t.change == change && t.kind == client.KindStop && len(t.service.processes) > 0 {
			t.service.stoppedBy = 0
		}
	}
}

// noteTask records which services a requested start must wait for. A requirement that the user has stopped is left
// out, as the request may have no right to start it.
func (w *world) noteTask(t *fakeTask) {
	if t.kind != client.KindStart {
		return
	}
	config := w.plan.Configs[t.service.name]
	if config == nil || w.core.services[t.service.name].goal.with == nil {
		return
	}
	wasStopped := func(name string) bool { return w.service(name).stoppedBy != 0 }
	t.service.needs = slices.DeleteFunc(slices.Clone(config.Requires), wasStopped)
}

// isReady reports whether the core may treat a process as ready. The plan's "ready" can be corrected while a
// process runs, so either the setting from the spawn or a later one will do.
func (w *world) isReady(p *fakeProcess) bool {
	hasFailed := !p.leader && p.exit.Code != 0
	if !p.spawned || p.signalled || hasFailed {
		return false
	}
	if p.ready {
		return true
	}
	// The process has not said that it is ready, so it can count as ready only by having lived long enough.
	if w.now.Sub(p.spawnedAt) < shortestReadyDelay {
		return false
	}
	inCore := w.core.processes[p.id]
	return p.config.Ready.Kind != plan.ReadyByNotify || inCore.ready.Timed() || inCore.phase == ready
}

// hasFinished reports whether a service last exited by itself with code 0, or was found to have no need to run.
func (w *world) hasFinished(s *fakeService) bool {
	inCore := w.core.services[s.name]
	wasSkipped := inCore != nil && inCore.outcome.kind == jobSkipped
	return s.exitedCleanly || wasSkipped
}

// isAvailable reports whether the services that require s may go ahead.
func (w *world) isAvailable(s *fakeService) bool {
	return slices.ContainsFunc(s.processes, w.isReady) || w.hasFinished(s)
}

func (w *world) isScheduled(name string) bool {
	config := w.plan.Configs[name]
	return config != nil && config.Schedule != nil
}
