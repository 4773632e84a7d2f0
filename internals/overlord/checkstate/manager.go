// Package checkstate runs health checks. Package checkrules decides which definition of each check is in force,
// and what its probes mean. This package gives each check a runner, which makes the probes and carries out the
// effects that the rules ask for (runner.go, effects.go).
package checkstate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/store"
)

// ErrUnknown is wrapped by the error for a check name that is not in the plan.
var ErrUnknown = errors.New("cannot find checks in plan")

// Services is what the checks need from the service manager.
type Services interface {
	// CheckFailed takes a check's action on one process of a service.
	CheckFailed(checkrules.Failure)
	// SetPending tells a service's trial whether to wait for a check. It must not block.
	SetPending(checkrules.SetPending)
	// SetFailing tells the service manager whether a copy fails a check. It must not block.
	SetFailing(checkrules.SetFailing)
	// SetUnproven tells the service manager whether a check's changed definition has yet to pass. It must not block.
	SetUnproven(check string, trial checkrules.SavedTrial)
	// Context returns the config of a service's copy, for an exec check that borrows its environment with
	// "service-context".
	Context(service string, replica int) (*plan.Revision, error)
}

// Options are what a Manager works with.
type Options struct {
	Reaper   *process.Reaper
	State    *state.State
	Log      *logger.Logger
	Services Services
	// Store keeps the trials of changed definitions for the next daemon. If it is nil, they are not kept.
	Store *store.Store
	// LastGood has the last good configs that the last daemon saved. It must be empty if Store is nil.
	LastGood []*plan.Config
	// Diagnose says where a service listens, after endpoint has refused a connection. The result is the
	// rest of a sentence about the service, such as "listens on 4443, not 3333", or "" if nothing is known.
	// hasAnswered means that the check has passed under the service's present config.
	Diagnose func(service, endpoint string, hasAnswered bool) string
}

// Manager runs the plan's checks.
type Manager struct {
	opts Options
	// probing counts the probes under way, which Close waits for.
	probing sync.WaitGroup
	// runners has each check's runner by the check's name. The map is replaced whole and never modified, so
	// readers need no lock.
	runners atomic.Pointer[map[string]*runner]
	// follower is the function that was given to Follow, if any.
	follower atomic.Pointer[func(string, Summary)]

	// tableMu guards table. It is never held while a runner's lock is taken.
	tableMu sync.RWMutex
	table   *checkrules.Table

	// mu keeps the calls of Update and Close apart.
	mu     sync.Mutex
	closed bool
}

// New returns a manager with no checks.
func New(opts Options) *Manager {
	m := &Manager{opts: opts}
	m.table = checkrules.NewTable(loadTrials(opts.Store), opts.LastGood, func(name string) *checkrules.Check {
		return &(*m.runners.Load())[name].snapshot.Load().Check
	})
	m.runners.Store(new(map[string]*runner))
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

// Update takes a new plan, which may be nil, and the services that have changed with it. It starts, redefines
// and removes checks to match. A check that is unchanged keeps its counts and its timer.
func (m *Manager) Update(p *plan.Plan, services []checkrules.Service) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return
	}
	m.tableMu.Lock()
	updates := m.table.Apply(p, services)
	m.tableMu.Unlock()

	old := *m.runners.Load()
	added := make(map[string]*runner)
	var removed []string
	for _, u := range updates {
		r := old[u.Check]
		switch {
		case u.Event == nil && r != nil:
			removed = append(removed, u.Check)
		case u.Event != nil && r == nil:
			added[u.Check] = &runner{manager: m, check: new(checkrules.Check)}
			added[u.Check].send(u.Event)
		case u.Event != nil:
			r.send(u.Event)
		}
	}
	if len(added)+len(removed) == 0 {
		return
	}
	runners := make(map[string]*runner, len(old)+len(added))
	maps.Copy(runners, old)
	maps.Copy(runners, added)
	for _, name := range removed {
		delete(runners, name)
	}
	m.runners.Store(&runners)
	for _, name := range removed {
		old[name].send((*checkrules.Transition).Remove)
		old[name].retire()
	}
}

// Start starts the named checks, and returns the names of those that were not running before.
func (m *Manager) Start(names []string) ([]string, error) {
	return m.toggle(names, (*checkrules.Transition).Start)
}

// Stop stops the named checks, and returns the names of those that were running before.
func (m *Manager) Stop(names []string) ([]string, error) {
	return m.toggle(names, (*checkrules.Transition).Stop)
}

// toggle sends a start or a stop to the named checks, and returns the names of those that it changed. If
// any name is unknown, no check is changed.
func (m *Manager) toggle(names []string, ev checkrules.Event) ([]string, error) {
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
		if !s.Running() && s.ShouldProbe() {
			r.send((*checkrules.Transition).Start)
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
		if !s.Running() {
			_, err := m.probeAll(ctx, &s.Check)
			outcome <- err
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

// Passes probes a check once, to learn whether a process is ready. The probe changes none of the check's
// counts.
func (m *Manager) Passes(ctx context.Context, process *plan.Revision, pid int, name string) error {
	r := (*m.runners.Load())[name]
	if r == nil {
		return fmt.Errorf("%w: %s", ErrUnknown, name)
	}
	check := &r.snapshot.Load().Check
	return m.passesAny(ctx, check.ForReadiness(process.Name), targetOf(check).withStarting(process, pid))
}

// passesAny probes by each definition until one passes. If none does, it returns the first error.
func (m *Manager) passesAny(ctx context.Context, configs []*plan.CheckConfig, at target) error {
	var first error
	for _, config := range configs {
		err := m.probe(ctx, config, at)
		if err == nil {
			return nil
		}
		first = cmp.Or(first, err)
	}
	return first
}

// PassesOwn is Passes for a process that has yet to take over from another. It is probed by its own revision's
// definition, and a "service-context" that names its service gives that revision's environment.
func (m *Manager) PassesOwn(ctx context.Context, config *plan.CheckConfig, process *plan.Revision, pid int) error {
	configs := []*plan.CheckConfig{config}
	if r := (*m.runners.Load())[config.Name]; r != nil {
		configs = r.snapshot.Load().ForOwnReadiness(config)
	}
	return m.passesAny(ctx, configs, target{live: []string{process.Name}, context: process}.withStarting(process, pid))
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
