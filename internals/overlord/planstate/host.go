package planstate

import (
	"errors"
	"os"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/plan"
)

// emptyPlan is what every plan is derived from. It brings this process's
// environment and this machine's users.
func emptyPlan() *plan.Plan {
	environ := plan.NewEnviron(os.Environ())
	environ.Users = account.Spec.Resolve
	return &plan.Plan{Environ: environ}
}

// Parse is plan.Parse, and also looks up the users of the layer's checks.
func Parse(label, file string, text []byte) (*plan.Layer, error) {
	layer, err := plan.Parse(label, file, text)
	if layer == nil {
		return nil, err
	}
	faults, _ := errors.AsType[plan.Errors](err)
	return layer, append(faults, layer.CheckUsers(account.Spec.Resolve)...).Err()
}
