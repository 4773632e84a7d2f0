package servstate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/plan"
)

// ErrNoDefaultServices is Autostart's error when no service is enabled.
var ErrNoDefaultServices = errors.New("no default services")

// begin accepts a request and records its change. The caller must run it.
func (m *Manager) begin(kind client.ChangeKind, summary string, services []string) (*request, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closing.Load() {
		return nil, errShuttingDown
	}
	m.lastTicket++
	return m.newRequest(m.requestsCtx, m.lastTicket, state.ChangeSpec{Kind: kind, Summary: summary, Services: services}), nil
}

func (m *Manager) newRequest(ctx context.Context, t ticket, spec state.ChangeSpec) *request {
	r := &request{manager: m, ticket: t}
	r.ctx, r.abort = context.WithCancelCause(ctx)
	if t != shutdownTicket {
		spec.Abort = func() { r.abort(errAborted) }
	}
	r.change = m.opts.State.Begin(spec)
	m.requests.add()
	return r
}

func summarize(verb, first string, count int) string {
	if count > 1 {
		return fmt.Sprintf("%s service %q and %d more", verb, first, count-1)
	}
	return fmt.Sprintf("%s service %q", verb, first)
}

// mustExist refuses a request that names no service, or one for which known fails.
func mustExist(verb string, names []string, known func(string) bool) error {
	if len(names) == 0 {
		return fmt.Errorf("cannot %s services: no service is named", verb)
	}
	for _, name := range names {
		if !known(name) {
			return fmt.Errorf("cannot %s services: service %q does not exist", verb, name)
		}
	}
	return nil
}

func inPlan(p *plan.Plan) func(string) bool {
	return func(name string) bool { return p.Configs[name] != nil }
}

func enabledIn(p *plan.Plan) (names []string) {
	for name, config := range p.Configs {
		if config.Enabled {
			names = append(names, name)
		}
	}
	return names
}

// Start starts the named services and all that they require.
func (m *Manager) Start(names []string) (*state.Change, error) {
	p := m.plan.Load()
	if err := mustExist("start", names, inPlan(p)); err != nil {
		return nil, err
	}
	all := p.Required(names)
	r, err := m.begin(client.KindStart, summarize("Start", names[0], len(all)), names)
	if err != nil {
		return nil, err
	}
	r.addStarts(r.startJobs(p, all, names, startAsked{cause: cause{text: "start requested"}, named: true}))
	go r.run()
	return r.change, nil
}

// Autostart starts the enabled services and all that they require. The reason
// goes into their history.
func (m *Manager) Autostart(reason string) (*state.Change, error) {
	p := m.plan.Load()
	enabled := enabledIn(p)
	if len(enabled) == 0 {
		return nil, ErrNoDefaultServices
	}
	all := p.Required(enabled)
	r, err := m.begin(client.KindAutostart, summarize("Autostart", slices.Min(enabled), len(all)), all)
	if err != nil {
		return nil, err
	}
	r.addStarts(r.startJobs(p, all, enabled, startAsked{cause: cause{text: reason}}))
	go r.run()
	return r.change, nil
}

// startJobs asks the chosen services as ask says, and the rest as required.
func (r *request) startJobs(p *plan.Plan, all, chosen []string, ask startAsked) []*job {
	asks := make(map[string]startAsked, len(all))
	for _, name := range all {
		for _, required := range p.Configs[name].Requires {
			asks[required] = startAsked{cause: requiredBy(name)}
		}
	}
	for _, name := range chosen {
		asks[name] = ask
	}
	jobs := make([]*job, len(all))
	for i, name := range all {
		ev := asks[name]
		ev.ticket = r.ticket
		jobs[i] = &job{config: p.Configs[name], event: ev}
	}
	return jobs
}

// Stop stops the named services and all that require them. It also takes one
// that has left the plan but still runs.
func (m *Manager) Stop(names []string) (*state.Change, error) {
	p := m.plan.Load()
	configs := make(map[string]*plan.Config)
	for _, name := range p.Dependants(names) {
		configs[name] = p.Configs[name]
		if configs[name] == nil {
			configs[name] = m.snapshotOf(name).config
		}
	}
	if err := mustExist("stop", names, func(name string) bool { return configs[name] != nil }); err != nil {
		return nil, err
	}
	r, err := m.begin(client.KindStop, summarize("Stop", names[0], len(configs)), names)
	if err != nil {
		return nil, err
	}
	causes := make(map[string]cause, len(configs))
	for _, name := range names {
		causes[name] = cause{text: "stop requested"}
	}
	var jobs []*job
	for name, config := range configs {
		why, named := causes[name]
		if !named {
			required := config.Requires[slices.IndexFunc(config.Requires, func(other string) bool { return configs[other] != nil })]
			why = cause{kind: ByDependency, text: fmt.Sprintf("stop requested for %q, which it requires", required)}
		}
		jobs = append(jobs, &job{config: config, event: stopAsked{r.ticket, why}})
	}
	r.addStops(jobs)
	go r.run()
	return r.change, nil
}

// Restart stops the named services, and only those, and then starts as Start does.
func (m *Manager) Restart(names []string) (*state.Change, error) {
	p := m.plan.Load()
	if err := mustExist("restart", names, inPlan(p)); err != nil {
		return nil, err
	}
	all := p.Required(names)
	r, err := m.begin(client.KindRestart, summarize("Restart", names[0], len(all)), names)
	if err != nil {
		return nil, err
	}
	have, guarded := make(map[string]*service), make(map[string]*plan.Config)
	for _, name := range names {
		have[name] = &m.snapshotOf(name).service
		if config := p.Configs[name]; have[name].alive() && (config.Preflight != nil || len(config.EnvFiles) > 0) {
			guarded[name] = config
		}
	}
	r.planThenRun(len(guarded) > 0, func() {
		for name := range r.vet(r.read(guarded)) {
			delete(guarded, name)
		}
		why := cause{text: "restart requested"}
		var stops []*job
		for name, s := range have {
			if guarded[name] == nil {
				config := p.Configs[name]
				mayMovePorts := s.active != nil && s.active.Config != config
				stops = append(stops, &job{config: config, event: replaceAsked{s.gen, why}, blocking: mayMovePorts})
			}
		}
		r.addStopsThenStarts(stops, r.startJobs(p, all, names, startAsked{cause: why, named: true}))
	})
	return r.change, nil
}

// planThenRun lets addJobs fill the request, and runs it. Only if that is slow
// does the caller's reply not wait for it, so a client usually sees the tasks at once.
func (r *request) planThenRun(slow bool, addJobs func()) {
	if slow {
		go func() {
			addJobs()
			r.run()
		}()
		return
	}
	addJobs()
	if len(r.jobs) == 0 {
		r.run()
	} else {
		go r.run()
	}
}
