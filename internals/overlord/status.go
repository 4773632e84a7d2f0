package overlord

import (
	"cmp"
	"slices"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/sorting"
)

// bestToWorst ranks the states.
var bestToWorst = []client.State{
	client.StateOK, client.StateStale, client.StateStarting, client.StateStopped, client.StateDegraded, client.StateFailed,
}

// Status says whether what runs is what the plan says, and if not, why. It is
// derived on each call and never stored, so it cannot itself go stale.
func (o *Overlord) Status() client.Status {
	return summarize(o.Services.Reasons(), o.Checks.Reasons(), o.State.Problems())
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
