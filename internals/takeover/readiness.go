// This file has the readiness check. It is a check of the level "ready" in the outer daemon, which is the daemon that
// this program takes over, and the one that Kubernetes probes. It is the mirror of all our services that have
// "health: ready", as if they were one check, and it is switched off while the plan has no such service.

package takeover

import (
	"sync"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/checkstate"
	"github.com/pebble/pebble/internals/plan"
)

const readinessName = ownName + "-ready"

// readiness tells the mirror of each change in the readiness of our services.
type readiness struct {
	mirror *mirror

	mu sync.Mutex
	// isDeclared is true if the plan has a service with "health: ready", and isReady if all such services are ready.
	isDeclared, isReady bool
	// told is the status that the mirror was last given.
	told client.CheckStatus
}

// followReadiness has the mirror keep the readiness check up to date from now on.
func (m *mirror) followReadiness() {
	r := &readiness{mirror: m, isReady: true, told: client.CheckInactive}
	m.overlord.FollowReadiness(func(isReady bool) { r.set(&r.isReady, isReady) })
	m.overlord.Plans.Listen(func(p *plan.Plan) { r.set(&r.isDeclared, declaresReadiness(p)) })
}

func declaresReadiness(p *plan.Plan) bool {
	for _, config := range p.Configs {
		if config.HealthReady {
			return true
		}
	}
	return false
}

// set changes one of r's fields, and tells the mirror if that changes the status.
func (r *readiness) set(field *bool, value bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*field = value
	status := client.CheckDown
	if !r.isDeclared {
		status = client.CheckInactive
	} else if r.isReady {
		status = client.CheckUp
	}
	if status != r.told {
		r.told = status
		now := checkstate.Summary{Level: client.LevelReady, Status: status}
		r.mirror.update(readinessName, func(c *mirrored) { c.follow(now) })
	}
}
