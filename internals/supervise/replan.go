package supervise

import (
	"cmp"
	"slices"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// beginReplan has the services' files read, if they have any. The replan writes its goals only once that is done, and
// never over those of a request that came meanwhile.
func (c *Core) beginReplan(r *request) {
	configs := ToRead(c.plan)
	if r.isAutoReplan() {
		reach := c.plan.Required(c.plan.Dependants(r.scope))
		configs = slices.DeleteFunc(configs, func(config *plan.Config) bool {
			_, reached := slices.BinarySearch(reach, config.Name)
			return !reached
		})
	}
	if len(configs) == 0 {
		c.finishReplan(r, nil)
		return
	}
	r.reading = true
	c.emit(ReadFiles{WorkID(r.id), configs})
}

// ToRead returns the configs that a replan or a preview needs readings of.
func ToRead(p *plan.Plan) (configs []*plan.Config) {
	for _, config := range p.Configs {
		if needsReading(config) {
			configs = append(configs, config)
		}
	}
	return configs
}

func (c *Core) replanInput(p *plan.Plan, readings []Reading) *replanInput {
	x := &replanInput{now: c.now, plan: p, services: c.services, readings: make(map[string]Reading, len(readings))}
	for _, r := range readings {
		x.readings[r.Config.Name] = r
	}
	return x
}

func (c *Core) finishReplan(r *request, readings []Reading) {
	r.reading = false
	x := c.replanInput(c.plan, readings)
	x.scope = r.scope
	decisions := make(map[*service]decision)
	var touched []string
	decided := x.decide()
	leftAlone := c.leftAlone(r, decided)
	for id, d := range decided {
		if leftAlone[id.name] {
			continue
		}
		decisions[c.makeCopy(id)] = d
		if d.verb != withdraw {
			touched = append(touched, id.name)
		}
	}
	slices.Sort(touched)
	touched = slices.Compact(touched)
	switch {
	case len(touched) == 0:
	case r.isAutoReplan():
		c.accept(r, client.KindReplan, touched[0], len(touched), touched)
	default:
		c.emit(ChangeDescribed{r.id, summary(client.KindReplan, touched[0], len(touched)), touched})
	}
	c.applyDecisions(r, decisions)
	c.endIfFinal(r)
}

// leftAlone names the services whose decisions must be dropped. Such a decision would overrule a later request, or
// would start a service without a requirement that must stay stopped.
func (c *Core) leftAlone(r *request, decisions map[copyID]decision) map[string]bool {
	names := make(map[string]bool)
	var stopped []string
	for id, d := range decisions {
		// A copy that is yet to be made stands or falls with the first.
		switch s := cmp.Or(c.findCopy(id.name, id.replica), c.services[id.name]); {
		case r.mustLeave(s):
			stopped = append(stopped, id.name)
		case s.goal.request > r.id && slices.Contains([]verb{stop, withdraw}, d.verb):
			names[id.name] = true
		}
	}
	if len(stopped) == 0 {
		return names
	}
	for _, name := range c.plan.Dependants(stopped) {
		if !slices.ContainsFunc(c.services[name].copies, (*service).runs) {
			names[name] = true
		}
	}
	return names
}

// mustLeave reports whether a service was stopped by a request that r may not overrule. That is any later request, and
// for an auto-replan any request at all.
func (r *request) mustLeave(s *service) bool {
	wasStopped := !s.goal.up && s.goal.request != 0 && s.goal.cause.kind != scaledDown
	isBinding := s.goal.request > r.id || r.isAutoReplan()
	return wasStopped && isBinding
}
