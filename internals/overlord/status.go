package overlord

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/sorting"
)

// Status says whether what runs is what the plan says, and if not, why. The status is derived on each call
// and never stored, so it cannot be out of date.
func (o *Overlord) Status() client.Status {
	if o.stopping.Load() {
		const message = "is stopping\nits checks have ended, and it exits once its services have stopped"
		stopping := []client.StatusReason{
			{Kind: client.ReasonDaemon, Name: "daemon", Status: client.StateStopped, Message: message},
		}
		return addCauses(summarize(stopping, o.Services.Reasons(), o.State.Problems()), o.Plans.Plan())
	}
	status := summarize(
		o.Services.Reasons(), o.Checks.Reasons(), o.State.Problems(),
		o.leftOutLayers(), o.stuckFork(), o.groups.reasons(),
	)
	p := o.Plans.Plan()
	if len(p.Services) == 0 && len(p.Checks) == 0 {
		// A volume that is mounted over the layers directory hides the layers, and nothing else would show that.
		status.Note = "the plan is empty: no service or check was found in " + strings.Join(o.Plans.Origin(), ", ")
	}
	return addCauses(status, p)
}

// leftOutLayers returns a reason for each saved layer that could not be restored. The services of such a
// layer are not in the plan, so no other reason would show that they are not running.
func (o *Overlord) leftOutLayers() (reasons []client.StatusReason) {
	for _, label := range o.Plans.LeftOut() {
		reasons = append(reasons, client.StatusReason{
			Kind: client.ReasonDaemon, Name: "layers", Status: client.StateDegraded,
			Message: fmt.Sprintf("the saved layer %q could not be restored, and is not in the plan", label),
			Hint:    `see why with "pebble warnings", then add it again, or forget it with "pebble remove-layer"`,
		})
	}
	return reasons
}

// stuckFork returns a reason if a fork hangs. No exit is noticed meanwhile, so every service would
// otherwise look well.
func (o *Overlord) stuckFork() []client.StatusReason {
	path := o.reaper.StuckFork()
	if path == "" {
		return nil
	}
	return []client.StatusReason{{
		Kind: client.ReasonDaemon, Name: "processes", Status: client.StateFailed,
		Message: fmt.Sprintf("the start of %q hangs, so no process can be started, stopped or seen to exit", path),
		Hint:    "look for a disk or mount that does not answer",
	}}
}

// addCauses fills in the Service and Cause of the reasons. If a service is degraded or failed, and a
// service that it requires or starts after is stopped or worse, then that other service is named as the
// cause.
func addCauses(status client.Status, p *plan.Plan) client.Status {
	troubled := make(map[string]bool)
	for i := range status.Reasons {
		r := &status.Reasons[i]
		if r.Kind == client.ReasonService {
			r.Service = r.Name
		}
		if severity(r.Status) >= severity(client.StateStopped) {
			troubled[r.Service] = true
		}
	}
	for i := range status.Reasons {
		r := &status.Reasons[i]
		config := p.Configs[r.Service]
		if config == nil || r.Cause != "" || severity(r.Status) < severity(client.StateDegraded) {
			continue
		}
		needs := slices.Concat(config.Requires, config.After)
		j := slices.IndexFunc(needs, func(name string) bool { return troubled[name] })
		if j >= 0 {
			r.Cause = needs[j]
		}
	}
	return status
}

// severity orders the states: it is 0 for "ok", and higher for each worse state.
func severity(state client.State) int { return slices.Index(client.States(), state) }

// Healthy answers a health request about the named checks, or about all checks. A daemon that is stopping
// is alive but not ready, so that it is sent no more traffic. A daemon whose fork hangs is neither,
// because it supervises nothing.
func (o *Overlord) Healthy(level plan.Level, names []string) bool {
	if o.reaper.StuckFork() != "" {
		return false
	}
	asksEverything := level == "" && len(names) == 0
	if level == plan.LevelReady || asksEverything {
		if o.stopping.Load() || !o.Services.Ready() {
			return false
		}
	}
	return o.Checks.Healthy(level, names)
}

// FollowReadiness calls f, now and at least at each change, with whether all services that have "health: ready" are
// ready. It ceases when the daemon begins to shut down. f must not block.
func (o *Overlord) FollowReadiness(f func(isReady bool)) {
	o.Services.FollowReadiness(func(isReady bool) {
		if !o.stopping.Load() {
			f(isReady)
		}
	})
}

// summarize merges lists of reasons, worst first, into a status whose state is that of the worst reason.
func summarize(parts ...[]client.StatusReason) client.Status {
	reasons := append([]client.StatusReason{}, slices.Concat(parts...)...)
	sorting.Stable(reasons, func(a, b client.StatusReason) int {
		return cmp.Or(
			cmp.Compare(severity(b.Status), severity(a.Status)),
			cmp.Compare(a.Name, b.Name),
		)
	})
	if len(reasons) == 0 {
		return client.Status{Status: client.StateOK, Reasons: reasons}
	}
	return client.Status{Status: reasons[0].Status, Reasons: reasons}
}
