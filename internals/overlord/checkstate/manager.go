// Package checkstate runs health checks. Each is a value that a pure function
// takes from state to state (machine.go), and an owner that acts on it (owner.go).
//
// A check keeps two counts. Consecutive failures decide its status, and only a
// pass resets them. Failures against a service's process decide that service's
// restart, and each new process begins with none.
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
)

// ErrUnknown is the cause of the error for a name that is not in the plan.
var ErrUnknown = errors.New("cannot find checks in plan")

// Services is what checks need of the services.
type Services interface {
	// CheckFailed takes an action on one process of a service.
	CheckFailed(service string, generation uint64, check string, action plan.Action, reason string)
	// Context returns what a service lends to an exec check.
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
	owners   atomic.Pointer[map[string]*owner]
	boundTo  atomic.Pointer[map[string][]*owner] // by service
	follower atomic.Pointer[func(string, Summary)]

	mu       sync.Mutex
	plan     *plan.Plan
	services map[string]Service
	closed   bool
}

// New returns a manager with no checks.
func New(opts Options) *Manager {
	m := &Manager{opts: opts, plan: new(plan.Plan), services: make(map[string]Service)}
	m.owners.Store(new(map[string]*owner))
	m.boundTo.Store(new(map[string][]*owner))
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
	old := *m.owners.Load()
	owners, boundTo := make(map[string]*owner, len(p.Probes)), make(map[string][]*owner)
	var affected []string
	for name, probe := range p.Probes {
		owners[name] = old[name]
		if old[name] == nil {
			owners[name] = &owner{manager: m, check: new(check)}
		}
		if probe != m.plan.Probes[name] || !slices.Equal(p.Bindings[name], m.plan.Bindings[name]) {
			affected = append(affected, name)
		}
		for _, binding := range p.Bindings[name] {
			boundTo[binding.Service] = append(boundTo[binding.Service], owners[name])
		}
	}
	slices.Sort(affected)
	for _, name := range affected {
		var wards []ward
		for _, binding := range p.Bindings[name] {
			wards = append(wards, ward{Binding: binding, service: m.services[binding.Service]})
		}
		owners[name].send(defined{p.Probes[name], wards})
	}
	m.plan = p
	m.boundTo.Store(&boundTo)
	m.owners.Store(&owners)
	for name, o := range old {
		if owners[name] == nil {
			o.send(stopAsked{})
			o.retire()
		}
	}
}

// ServiceChanged tells the checks that are bound to a service about it.
func (m *Manager) ServiceChanged(name string, service Service) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.services[name] == service {
		return
	}
	if service == (Service{}) {
		delete(m.services, name)
	} else {
		m.services[name] = service
	}
	for _, o := range (*m.boundTo.Load())[name] {
		o.send(serviceChanged{name, service})
	}
}

// Start starts checks, and returns the names of those that were stopped.
func (m *Manager) Start(names []string) ([]string, error) { return m.toggle(names, startAsked{}) }

// Stop stops checks, and returns the names of those that were running.
func (m *Manager) Stop(names []string) ([]string, error) { return m.toggle(names, stopAsked{}) }

func (m *Manager) toggle(names []string, ev event) ([]string, error) {
	owners := *m.owners.Load()
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if unknown := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return owners[name] != nil }); len(unknown) > 0 {
		return nil, fmt.Errorf("%w: %s", ErrUnknown, strings.Join(unknown, ", "))
	}
	changed := []string{}
	for _, name := range names {
		if owners[name].send(ev) {
			changed = append(changed, name)
		}
	}
	return changed, nil
}

// StartEnabled starts every stopped check that is enabled, as a replan does.
func (m *Manager) StartEnabled() {
	for _, o := range *m.owners.Load() {
		if s := o.snapshot.Load(); !s.running && s.probe.Enabled {
			o.send(startAsked{})
		}
	}
}

// Refresh probes now. For a running check the probe counts like any other, and
// its period begins again.
func (m *Manager) Refresh(ctx context.Context, name string) (client.RefreshResult, error) {
	for {
		o := (*m.owners.Load())[name]
		if o == nil {
			return client.RefreshResult{}, fmt.Errorf("%w: %s", ErrUnknown, name)
		}
		outcome := make(chan error, 1)
		if s := o.snapshot.Load(); !s.running {
			outcome <- m.probe(ctx, &s.check)
		} else if !o.call(func() { o.refresh(outcome) }) {
			return client.RefreshResult{}, errInterrupted
		}
		select {
		case err := <-outcome:
			if errors.Is(err, errInterrupted) {
				continue
			}
			result := client.RefreshResult{Info: o.snapshot.Load().info()}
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
	o := (*m.owners.Load())[name]
	if o == nil {
		return fmt.Errorf("%w: %s", ErrUnknown, name)
	}
	return m.probe(ctx, &o.snapshot.Load().check)
}

// Close stops all probing. The checks' changes are left running and their
// statuses stand, so that a shutdown is not taken for a failure or a recovery.
func (m *Manager) Close() {
	m.mu.Lock()
	m.closed = true
	for _, o := range *m.owners.Load() {
		o.retire()
	}
	m.mu.Unlock()
	m.probing.Wait()
}
