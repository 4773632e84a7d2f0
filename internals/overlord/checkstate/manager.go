// Package checkstate runs health checks. Each is a value that a pure function
// takes from state to state (rules.go), and a runner that probes and applies the
// effects (runner.go, effects.go).
//
// A check keeps two counts. Consecutive failures decide its status, and only a
// pass resets them. Failures against a service's process decide its "restart"
// action, and each new process begins with none. Other actions follow the status.
package checkstate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/supervise"
)

// ErrUnknown is the cause of the error for a name that is not in the plan.
var ErrUnknown = errors.New("cannot find checks in plan")

// Services is what checks need of the services.
type Services interface {
	// CheckFailed takes an action on one process of a service.
	CheckFailed(supervise.CheckFailed)
	// Context returns the config whose environment an exec check with "service-context" takes.
	Context(service string) (*plan.Effective, error)
}

// Options are what a Manager works with.
type Options struct {
	Reaper   *process.Reaper
	State    *state.State
	Log      *logger.Logger
	Services Services
	// Diagnose explains why a service refused a connection, or returns "".
	Diagnose func(service, endpoint string) string
}

// Manager runs the plan's checks.
type Manager struct {
	opts    Options
	probing sync.WaitGroup
	// These two are replaced and never modified, so readers take no lock.
	runners  atomic.Pointer[map[string]*runner]
	boundTo  atomic.Pointer[map[string][]*runner] // by service
	follower atomic.Pointer[func(string, Summary)]

	mu       sync.Mutex
	plan     *plan.Plan
	services map[string]supervise.View
	closed   bool
}

// New returns a manager with no checks.
func New(opts Options) *Manager {
	m := &Manager{opts: opts, plan: new(plan.Plan), services: make(map[string]supervise.View)}
	m.runners.Store(new(map[string]*runner))
	m.boundTo.Store(new(map[string][]*runner))
	return m
}

// Summary is what a follower is told of a check. One that is removed is inactive.
type Summary struct {
	Level  client.CheckLevel
	Status client.CheckStatus
	// Passed means that it has, since it last started.
	Passed bool
}

// Follow calls f with each later change to a check's summary, in order. It must not block.
func (m *Manager) Follow(f func(name string, now Summary)) { m.follower.Store(&f) }

// PlanChanged starts, redefines and removes checks. One that is unchanged keeps
// its counts and its timer.
func (m *Manager) PlanChanged(p *plan.Plan) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return
	}
	old := *m.runners.Load()
	runners, boundTo := make(map[string]*runner, len(p.CheckConfigs)), make(map[string][]*runner)
	var affected []string
	for name, probe := range p.CheckConfigs {
		runners[name] = old[name]
		if old[name] == nil {
			runners[name] = &runner{manager: m, check: new(check)}
		}
		if probe != m.plan.CheckConfigs[name] || !slices.Equal(p.Bindings[name], m.plan.Bindings[name]) {
			affected = append(affected, name)
		}
		for _, binding := range p.Bindings[name] {
			boundTo[binding.Service] = append(boundTo[binding.Service], runners[name])
		}
	}
	slices.Sort(affected)
	for _, name := range affected {
		var bound []boundService
		for _, binding := range p.Bindings[name] {
			bound = append(bound, boundService{Binding: binding, service: m.services[binding.Service]})
		}
		runners[name].send(func(t *transition) { t.define(p.CheckConfigs[name], bound) })
	}
	m.plan = p
	m.boundTo.Store(&boundTo)
	m.runners.Store(&runners)
	for name, r := range old {
		if runners[name] == nil {
			r.send((*transition).stop)
			r.retire()
		}
	}
}

// ServiceChanged tells the checks that are bound to a service about it.
func (m *Manager) ServiceChanged(service supervise.View) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.services[service.Name] = service
	if service == (supervise.View{Name: service.Name}) {
		delete(m.services, service.Name)
	}
	for _, r := range (*m.boundTo.Load())[service.Name] {
		r.send(func(t *transition) { t.serviceChanged(service) })
	}
}

// Start starts checks, and returns the names of those that were stopped.
func (m *Manager) Start(names []string) ([]string, error) {
	return m.toggle(names, (*transition).start)
}

// Stop stops checks, and returns the names of those that were running.
func (m *Manager) Stop(names []string) ([]string, error) { return m.toggle(names, (*transition).stop) }

func (m *Manager) toggle(names []string, ev event) ([]string, error) {
	runners := *m.runners.Load()
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if unknown := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return runners[name] != nil }); len(unknown) > 0 {
		return nil, fmt.Errorf("%w: %s", ErrUnknown, strings.Join(unknown, ", "))
	}
	changed := []string{}
	for _, name := range names {
		if runners[name].send(ev) {
			changed = append(changed, name)
		}
	}
	return changed, nil
}

// StartEnabled starts every stopped check that is enabled, as a replan does.
func (m *Manager) StartEnabled() {
	for _, r := range *m.runners.Load() {
		if s := r.snapshot.Load(); !s.running && s.shouldProbe() {
			r.send((*transition).start)
		}
	}
}

// Refresh probes now. For a running check the probe counts like any other, and
// its period begins again.
func (m *Manager) Refresh(ctx context.Context, name string) (client.RefreshResult, error) {
	for {
		r := (*m.runners.Load())[name]
		if r == nil {
			return client.RefreshResult{}, fmt.Errorf("%w: %s", ErrUnknown, name)
		}
		outcome := make(chan error, 1)
		if s := r.snapshot.Load(); !s.running {
			outcome <- m.probe(ctx, &s.check)
		} else if !r.call(func() { r.refresh(outcome) }) {
			return client.RefreshResult{}, errInterrupted
		}
		select {
		case err := <-outcome:
			if errors.Is(err, errInterrupted) {
				continue
			}
			result := client.RefreshResult{Info: r.snapshot.Load().info()}
			if err != nil {
				result.Error = err.Error()
			}
			return result, nil
		case <-ctx.Done():
			return client.RefreshResult{}, ctx.Err()
		}
	}
}

// Passes probes once, for a service's readiness, and counts nothing.
func (m *Manager) Passes(ctx context.Context, name string) error {
	r := (*m.runners.Load())[name]
	if r == nil {
		return fmt.Errorf("%w: %s", ErrUnknown, name)
	}
	return m.probe(ctx, &r.snapshot.Load().check)
}

// Close stops all probing. The checks' changes are left running and their
// statuses stand, so that a shutdown is not taken for a failure or a recovery.
func (m *Manager) Close() {
	m.mu.Lock()
	m.closed = true
	for _, r := range *m.runners.Load() {
		r.retire()
	}
	m.mu.Unlock()
	m.probing.Wait()
}
