// Package checkstate runs health checks. Each check has two halves. Its state is a plain value, which a
// pure function takes from one state to the next (rules.go). Its runner makes the probes, and carries out
// the effects that the function asks for (runner.go, effects.go).
//
// A service is "bound" to a check if it names the check in "on-check-failure" or "ready".
//
// A check keeps two counts of failures. The consecutive failures decide whether the check is up or down,
// and only a passing probe resets them. The failures against a bound service's current process decide when
// the action "restart" is taken, and each new process begins with none. Every other action is taken when
// the check goes down.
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

// ErrUnknown is wrapped by the error for a check name that is not in the plan.
var ErrUnknown = errors.New("cannot find checks in plan")

// Services is what the checks need from the service manager.
type Services interface {
	// CheckFailed takes a check's action on one process of a service.
	CheckFailed(supervise.CheckFailed)
	// Context returns a service's config, for an exec check that borrows its environment with
	// "service-context".
	Context(service string) (*plan.Revision, error)
}

// Options are what a Manager works with.
type Options struct {
	Reaper   *process.Reaper
	State    *state.State
	Log      *logger.Logger
	Services Services
	// Diagnose says where a service listens, after endpoint has refused a connection. The result is the
	// rest of a sentence about the service, such as "listens on 4443, not 3333", or "" if nothing is known.
	Diagnose func(service, endpoint string) string
}

// Manager runs the plan's checks.
type Manager struct {
	opts Options
	// probing counts the probes under way, which Close waits for.
	probing sync.WaitGroup
	// runners has each check's runner by the check's name, and boundTo has the runners of each service's
	// checks by the service's name. Both maps are replaced whole and never modified, so readers need no
	// lock.
	runners atomic.Pointer[map[string]*runner]
	boundTo atomic.Pointer[map[string][]*runner]
	// follower is the function that was given to Follow, if any.
	follower atomic.Pointer[func(string, Summary)]

	mu   sync.Mutex
	plan *plan.Plan
	// services has the latest state of each service, for a check that is bound to the service later.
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

// Summary is the part of a check's state that Follow reports. A check that is removed is reported as
// inactive.
type Summary struct {
	Level  client.CheckLevel
	Status client.CheckStatus
	// Passed is true if a probe has passed since the check last started.
	Passed bool
}

// Follow arranges for f to be called, in order, with each later change to a check's summary. f runs under
// the check's lock, so it must not block.
func (m *Manager) Follow(f func(name string, now Summary)) { m.follower.Store(&f) }

// PlanChanged starts, redefines and removes checks to match the plan. A check that is unchanged keeps its
// counts and its timer.
func (m *Manager) PlanChanged(p *plan.Plan) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return
	}
	old := *m.runners.Load()
	runners := make(map[string]*runner, len(p.CheckConfigs))
	boundTo := make(map[string][]*runner)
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

// ServiceChanged passes a service's new state to the checks that the service is bound to.
func (m *Manager) ServiceChanged(service supervise.View) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.services[service.Name] = service
	// A view that has only a name says nothing that a missing entry does not, so it is not kept.
	if service == (supervise.View{Name: service.Name}) {
		delete(m.services, service.Name)
	}
	for _, r := range (*m.boundTo.Load())[service.Name] {
		r.send(func(t *transition) { t.serviceChanged(service) })
	}
}

// Start starts the named checks, and returns the names of those that were not running before.
func (m *Manager) Start(names []string) ([]string, error) {
	return m.toggle(names, (*transition).start)
}

// Stop stops the named checks, and returns the names of those that were running before.
func (m *Manager) Stop(names []string) ([]string, error) { return m.toggle(names, (*transition).stop) }

// toggle sends a start or a stop to the named checks, and returns the names of those that it changed. If
// any name is unknown, no check is changed.
func (m *Manager) toggle(names []string, ev event) ([]string, error) {
	runners := *m.runners.Load()
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	unknown := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return runners[name] != nil })
	if len(unknown) > 0 {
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
		s := r.snapshot.Load()
		if !s.running && s.shouldProbe() {
			r.send((*transition).start)
		}
	}
}

// Refresh probes a check now, and waits for the result. If the check is running, the probe counts like any
// other, and the check's period begins again. If the check is stopped, the probe counts for nothing.
func (m *Manager) Refresh(ctx context.Context, name string) (client.RefreshResult, error) {
	for {
		r := (*m.runners.Load())[name]
		if r == nil {
			return client.RefreshResult{}, fmt.Errorf("%w: %s", ErrUnknown, name)
		}
		outcome := make(chan error, 1)
		s := r.snapshot.Load()
		if !s.running {
			outcome <- m.probe(ctx, &s.check)
		} else if !r.call(func() { r.refresh(outcome) }) {
			return client.RefreshResult{}, errInterrupted
		}
		select {
		case err := <-outcome:
			if errors.Is(err, errInterrupted) {
				// The check was stopped or redefined during the probe, so probe it again as it is now.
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

// Passes probes a check once, to learn whether a service is ready. The probe changes none of the check's
// counts.
func (m *Manager) Passes(ctx context.Context, name string) error {
	r := (*m.runners.Load())[name]
	if r == nil {
		return fmt.Errorf("%w: %s", ErrUnknown, name)
	}
	return m.probe(ctx, &r.snapshot.Load().check)
}

// Close stops all probing. It leaves each check's change (the API's record of the running check) open and
// its status as it is, because the Juju orchestrator would mistake the end of a change for a failure or a
// recovery of the check.
func (m *Manager) Close() {
	m.mu.Lock()
	m.closed = true
	for _, r := range *m.runners.Load() {
		r.retire()
	}
	m.mu.Unlock()
	m.probing.Wait()
}
