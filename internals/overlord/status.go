package overlord

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

// Status says whether what runs is what the plan says, and if not, why. It is
// derived on each call and never stored, so it cannot itself go stale.
func (o *Overlord) Status() client.Status {
	if o.stopping.Load() {
		const message = "is stopping\nits checks have ended, and it exits once its services have stopped"
		stopping := client.StatusReason{Kind: client.ReasonDaemon, Name: "daemon", Status: client.StateStopped, Message: message}
		return explain(summarize([]client.StatusReason{stopping}, o.Services.Reasons(), o.State.Problems()), o.Plans.Plan())
	}
	status := summarize(
		o.Services.Reasons(), o.Checks.Reasons(), o.State.Problems(), o.leftOutLayers(), o.groups.reasons(),
	)
	return explain(status, o.Plans.Plan())
}

// leftOutLayers tells of saved layers that could not be restored, as none of their services runs.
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

// explain puts reasons in plain words, and gives a cause to a service's trouble
// where one that it requires, or comes after, is in trouble too.
func explain(status client.Status, p *plan.Plan) client.Status {
	troubled := make(map[string]bool)
	for i := range status.Reasons {
		r := &status.Reasons[i]
		if r.Kind == client.ReasonService {
			r.Service = r.Name
		}
		r.Message = phrase.Plain(r.Message, r.Service)
		troubled[r.Service] = troubled[r.Service] || rank(r.Status) >= rank(client.StateStopped)
	}
	for i := range status.Reasons {
		r := &status.Reasons[i]
		if config := p.Configs[r.Service]; config != nil && r.Cause == "" && rank(r.Status) >= rank(client.StateDegraded) {
			needs := slices.Concat(config.Requires, config.After)
			if j := slices.IndexFunc(needs, func(name string) bool { return troubled[name] }); j >= 0 {
				r.Cause = needs[j]
			}
		}
	}
	return status
}

func rank(state client.State) int { return slices.Index(client.States(), state) }

// Healthy answers a probe about the named checks, or about all. A daemon that is
// stopping is still alive, but wants no more traffic.
func (o *Overlord) Healthy(level plan.Level, names []string) bool {
	asksReady := level == plan.LevelReady || level == "" && len(names) == 0
	if asksReady && (o.stopping.Load() || !o.Services.Ready()) {
		return false
	}
	return o.Checks.Healthy(level, names)
}

// summarize is as bad as the worst reason, and keeps them all, worst first.
func summarize(parts ...[]client.StatusReason) client.Status {
	reasons := append([]client.StatusReason{}, slices.Concat(parts...)...)
	slices.SortStableFunc(reasons, func(a, b client.StatusReason) int {
		return cmp.Or(
			cmp.Compare(rank(b.Status), rank(a.Status)),
			cmp.Compare(a.Name, b.Name),
		)
	})
	if len(reasons) == 0 {
		return client.Status{Status: client.StateOK, Reasons: reasons}
	}
	return client.Status{Status: reasons[0].Status, Reasons: reasons}
}
