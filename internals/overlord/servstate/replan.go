package servstate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/plan"
)

// Replan brings every service to the plan, and does no more.
func (m *Manager) Replan() (*state.Change, error) { return m.replan(nil) }

// replan takes only the services in scope, or all if that is nil.
func (m *Manager) replan(scope []string) (*state.Change, error) {
	r, err := m.begin(client.KindReplan, "Replan - no services", nil)
	if err != nil {
		return nil, err
	}
	slow := false
	for _, config := range m.plan.Load().Configs {
		slow = slow || config.HasFiles() || config.Preflight != nil
	}
	r.planThenRun(slow, func() { r.addReplan(scope) })
	return r.change, nil
}

func (r *request) addReplan(scope []string) {
	if scope == nil {
		r.claimEnabled()
	}
	// What runs is noted before the plan and its files are read. So a process
	// that begins in between is not taken for stale, and is not replaced.
	have := r.manager.settledServices(r.ctx)
	x, unreadable := r.manager.survey(r.manager.plan.Load(), have, scope)
	if scope == nil {
		scope = x.everyone()
	}
	var touched []string
	for _, name := range scope {
		if err := unreadable[name]; err != nil && x.service(name).alive() {
			r.unreadable(name, err)
			touched = append(touched, name)
		}
	}

	steps := x.decide(scope)
	replaced := make(map[string]*plan.Effective)
	for name, s := range steps {
		if s.verb == restart || s.verb == reload {
			replaced[name] = x.want[name]
		}
	}
	touched = slices.AppendSeq(touched, maps.Keys(steps))
	if len(touched) > 0 {
		r.change.Describe(summarize("Replan", slices.Min(touched), len(touched)), touched)
	}
	if passed := r.vet(replaced); len(passed) < len(replaced) {
		maps.DeleteFunc(x.want, func(name string, _ *plan.Effective) bool { return replaced[name] != nil && passed[name] == nil })
		steps = x.decide(scope)
	}
	r.addSteps(x, steps)
}

// claimEnabled overrules earlier stops that have yet to reach their services.
// The replan would leave those services as running, and they would then stop.
func (r *request) claimEnabled() {
	m := r.manager
	if m.requests.count.Load() == 1 {
		return // there is no other
	}
	p := m.plan.Load()
	for _, name := range p.Required(enabledIn(p)) {
		if o := m.owner(name); o != nil {
			o.send(claimed{r.ticket})
		}
	}
}

func (r *request) addSteps(x situation, steps map[string]step) {
	var stops, starts []*job
	for name, s := range steps {
		config, have := x.plan.Configs[name], x.service(name)
		// Merely waiting for a start must not overrule a stop that is on its way.
		join := startAsked{ticket: have.lastStart, cause: isEnabled}
		switch s.verb {
		case await:
			if have.phase == stopping { // what it requires must outlast it
				stops = append(stops, &job{config: config, event: replaceAsked{gen: have.gen}})
			}
			starts = append(starts, &job{config: config, event: join, exempt: true})
		case reload:
			join.cause = s.cause
			starts = append(starts, &job{config: config, event: join, reload: reloadAsked{r.ticket, have.gen, x.want[name]}, exempt: true})
		case restart:
			// A port may be passing from one service to another.
			newPorts := slices.ContainsFunc(s.changed, func(input string) bool { return strings.HasPrefix(input, "ports.") })
			samePorts := !newPorts && !slices.Contains(s.changed, "command")
			stops = append(stops, &job{config: config, event: replaceAsked{have.gen, s.cause}, blocking: newPorts})
			starts = append(starts, &job{config: config, event: startAsked{ticket: r.ticket, cause: s.cause}, exempt: samePorts})
		case start:
			starts = append(starts, &job{config: config, event: startAsked{ticket: r.ticket, cause: s.cause}})
		case stop:
			stops = append(stops, &job{config: have.config, event: stopAsked{r.ticket, s.cause}, blocking: true})
		case leave:
		}
	}
	r.addStopsThenStarts(stops, starts)
}

func (m *Manager) settledServices(ctx context.Context) map[string]*service {
	m.mu.RLock()
	owners := maps.Clone(m.owners)
	m.mu.RUnlock()
	have := make(map[string]*service, len(owners))
	for name, o := range owners {
		have[name] = o.settled(ctx)
	}
	return have
}

// survey reads the files of each service that a replan of scope could touch, and
// says which could not be read. A nil scope is every service.
func (m *Manager) survey(p *plan.Plan, have map[string]*service, scope []string) (situation, map[string]error) {
	x := situation{plan: p, have: have, want: make(map[string]*plan.Effective, len(p.Configs))}
	unreadable := make(map[string]error)
	reach := p.Required(p.Dependants(scope))
	for name, config := range p.Configs {
		if _, reached := slices.BinarySearch(reach, name); scope != nil && !reached {
			continue
		}
		if want, err := m.effective(config); err != nil {
			unreadable[name] = err
		} else {
			x.want[name] = want
		}
	}
	return x, unreadable
}

// Preview returns what a replan would do if p were the plan, by name. It runs
// no preflight. An env file that the replan would fail on is an error.
func (m *Manager) Preview(ctx context.Context, p *plan.Plan) ([]client.PreviewStep, error) {
	x, unreadable := m.survey(p, m.settledServices(ctx), nil)
	steps := x.decide(x.everyone())
	for _, name := range slices.Sorted(maps.Keys(unreadable)) {
		if x.service(name).alive() || steps[name].verb != leave {
			return nil, fmt.Errorf("cannot read the files of service %q: %w", name, unreadable[name])
		}
	}
	preview := []client.PreviewStep{}
	for _, name := range slices.Sorted(maps.Keys(steps)) {
		s := steps[name]
		done := (s.verb == start || s.verb == restart) && exists(p.Configs[name].Creates)
		if s.verb == await || s.verb == start && done {
			continue
		} else if done {
			s.verb = stop // the job that takes the process's place has nothing to do
		}
		preview = append(preview, client.PreviewStep{
			Name:    name,
			Action:  previewActions[s.verb],
			Changed: append([]string{}, s.changed...),
			Reason:  s.cause.text,
		})
	}
	return preview, nil
}
