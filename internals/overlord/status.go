package overlord

import (
	"cmp"
	"slices"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/sorting"
)

// bestToWorst ranks the states.
var bestToWorst = []client.State{
	client.StateOK, client.StateStale, client.StateStarting, client.StateStopped, client.StateDegraded, client.StateFailed,
}

// Status says whether what runs is what the plan says, and if not, why. It is
// derived on each call and never stored, so it cannot itself go stale.
func (o *Overlord) Status() client.Status {
	if o.stopping.Load() {
		// The checks have been ended, and will take no action.
		stopping := client.StatusReason{Kind: client.ReasonDaemon, Name: "daemon", Status: client.StateStopped, Message: "is stopping"}
		return summarize([]client.StatusReason{stopping}, o.Services.Reasons(), o.State.Problems())
	}
	return summarize(o.Services.Reasons(), o.Checks.Reasons(), o.State.Problems())
}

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
	sorting.By(reasons, func(a, b client.StatusReason) int {
		return cmp.Or(
			cmp.Compare(slices.Index(bestToWorst, b.Status), slices.Index(bestToWorst, a.Status)),
			cmp.Compare(a.Name, b.Name),
		)
	})
	if len(reasons) == 0 {
		return client.Status{Status: client.StateOK, Reasons: reasons}
	}
	return client.Status{Status: reasons[0].Status, Reasons: reasons}
}
