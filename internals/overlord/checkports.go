package overlord

import (
	"sync"

	"github.com/pebble/pebble/internals/overlord/checkstate"
	"github.com/pebble/pebble/internals/plan"
)

// checkPorts gives the checks their plan. While a service's "update" leaves an
// old config running, a check that refers to its named port probes the one that runs.
type checkPorts struct {
	mu   sync.Mutex
	plan *plan.Plan
	// running has the config of each service's last process, if that has ports.
	running map[string]*plan.Config
}

func (c *checkPorts) planChanged(p *plan.Plan, checks *checkstate.Manager) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.plan = p
	c.apply(checks)
}

// serviceRuns takes a nil config for a service that has been forgotten.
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

func (c *checkPorts) runsOtherPorts(name string) bool {
	running, planned := c.running[name], c.plan.Configs[name]
	if running == nil || planned == nil {
		return false
	}
	return planned.Update.MayRunOldConfig() && !running.SamePorts(planned)
}

func (c *checkPorts) apply(checks *checkstate.Manager) {
	old := make(map[string]*plan.Config)
	for name, config := range c.running {
		if c.runsOtherPorts(name) {
			old[name] = config
		}
	}
	checks.PlanChanged(c.plan.ProbingPorts(old))
}
