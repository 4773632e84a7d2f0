package overlord

import (
	"sync"

	"github.com/pebble/pebble/internals/overlord/checkstate"
	"github.com/pebble/pebble/internals/plan"
)

// checkPorts passes each plan on to the check manager, with one adjustment. A check may refer to a
// service's port by name, and the service's "update" setting may leave a process running with an old
// config, which has another number for that port. The check must then probe the port of the running
// process, and not the port in the plan.
type checkPorts struct {
	mu   sync.Mutex
	plan *plan.Plan
	// running has the config of each service's latest process, for those configs that declare ports.
	running map[string]*plan.Config
}

func (c *checkPorts) planChanged(p *plan.Plan, checks *checkstate.Manager) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.plan = p
	c.apply(checks)
}

// serviceRuns records the config of a service's latest process. config is nil if the service has been
// forgotten.
func (c *checkPorts) serviceRuns(name string, config *plan.Config, checks *checkstate.Manager) {
	c.mu.Lock()
	defer c.mu.Unlock()
	differed := c.runsOtherPorts(name)
	delete(c.running, name)
	if config != nil && len(config.Ports) > 0 {
		if c.running == nil {
			c.running = make(map[string]*plan.Config)
		}
		c.running[name] = config
	}
	if differed || c.runsOtherPorts(name) {
		c.apply(checks)
	}
}

// runsOtherPorts reports whether a service may stay on an old config whose ports differ from the plan's.
func (c *checkPorts) runsOtherPorts(name string) bool {
	running, planned := c.running[name], c.plan.Configs[name]
	if running == nil || planned == nil {
		return false
	}
	return planned.Update.MayRunOldConfig() && !running.SamePorts(planned)
}

// apply gives the check manager the plan, with the running ports in place of the planned ports where they
// differ.
func (c *checkPorts) apply(checks *checkstate.Manager) {
	old := make(map[string]*plan.Config)
	for name, config := range c.running {
		if c.runsOtherPorts(name) {
			old[name] = config
		}
	}
	checks.PlanChanged(c.plan.ProbingPorts(old))
}
