package supervise

import (
	"maps"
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
	x := &replanInput{plan: p, services: c.services, readings: make(map[string]Reading, len(readings))}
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
	for _, name := range c.leftAlone(r, decided) {
		delete(decided, name)
	}
	for name, d := range decided {
		s := c.services[name]
		decisions[s] = d
		if d.verb != withdraw {
			touched = append(touched, name)
		}
	}
	slices.Sort(touched)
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
func (c *Core) leftAlone(r *request, decisions map[string]decision) (names []string) {
	var stopped []string
	for name, d := range decisions {
		switch s := c.services[name]; {
		case r.mustLeave(s):
			stopped = append(stopped, name)
		case s.goal.request > r.id && slices.Contains([]verb{stop, withdraw}, d.verb):
			names = append(names, name)
		}
	}
	if len(stopped) == 0 {
		return names
	}
	unstarted := slices.DeleteFunc(
		c.plan.Dependants(stopped),
		func(name string) bool { return c.services[name].runs() },
	)
	return append(names, unstarted...)
}

// mustLeave reports whether a service was stopped by a request that r may not overrule. That is any later request, and
// for an auto-replan any request at all.
func (r *request) mustLeave(s *service) bool {
	wasStopped := !s.goal.up && s.goal.request != 0
	isBinding := s.goal.request > r.id || r.isAutoReplan()
	return wasStopped && isBinding
}

// Preview returns what a replan would do if p were the plan, in order of name. It needs readings of ToRead(p). A file
// on which the replan would fail is an error.
func (c *Core) Preview(p *plan.Plan, readings []Reading) ([]client.PreviewStep, error) {
	x := c.replanInput(p, readings)
	decisions := x.decide()
	preview := []client.PreviewStep{}
	for _, name := range slices.Sorted(maps.Keys(decisions)) {
		d, r := decisions[name], x.readings[name]
		if r.Err != nil {
			return nil, errUnreadable(name, r.Err)
		}
		entry := client.PreviewStep{Name: name, Changed: append([]string{}, d.changed...), Reason: d.cause.String()}
		if d.verb == refuse && x.service(name).verbForEdits() != leave {
			d.verb = x.service(name).verbForEdits()
			d.order = plan.StopFirst
			entry.Changed = x.service(name).serving().edited
			entry.Reason = cause{kind: filesEdited}.String()
		}
		switch {
		case d.verb == start && !r.Created:
			entry.Action = client.PreviewStart
		case d.verb == reload:
			entry.Action = client.PreviewReload
		case d.verb == restart && !r.Created:
			entry.Action = client.PreviewRestart
			if p.Configs[name].Update.Order != plan.StopFirst {
				entry.Order = client.UpdateOrder(d.order)
			}
		case d.verb == restart, d.verb == stop, d.cause.kind == becameJob:
			// The restart of a job whose "creates" path exists starts nothing.
			entry.Action = client.PreviewStop
		default:
			continue
		}
		preview = append(preview, entry)
	}
	return preview, nil
}
