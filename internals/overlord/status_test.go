package overlord

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/testutil"
)

func TestStatusIsTheWorstOfItsPartsAndHidesNone(t *testing.T) {
	worstFirst := []client.State{"failed", "degraded", "stopped", "starting", "stale"}
	part := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) client.StatusReason {
		return client.StatusReason{
			Name:   rapid.SampledFrom([]string{"a", "b"}).Draw(t, "name"),
			Status: rapid.SampledFrom(worstFirst).Draw(t, "status"),
		}
	}), 0, 3)
	testutil.Property(t, func(t *rapid.T) {
		services, checks, problems := part.Draw(t, "services"), part.Draw(t, "checks"), part.Draw(t, "problems")
		all := slices.Concat(services, checks, problems)
		got := summarize(services, checks, problems)
		want := client.StateOK
		for _, state := range slices.Backward(worstFirst) {
			if slices.ContainsFunc(all, func(r client.StatusReason) bool { return r.Status == state }) {
				want = state
			}
		}
		hidden := slices.ContainsFunc(all, func(r client.StatusReason) bool { return !slices.Contains(got.Reasons, r) })
		if got.Status != want || hidden || len(got.Reasons) != len(all) || got.Reasons == nil {
			t.Fatalf("got %v, want %s with %v", got, want, all)
		}
	})
}
