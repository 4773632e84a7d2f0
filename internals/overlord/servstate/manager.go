// Package servstate runs services. Each is a value that a pure function takes
// from state to state (machine.go), and one goroutine owns (owner.go). Requests
// become jobs that run in dependency order (schedule.go), and a replan's jobs
// come from another pure function (decide.go).
package servstate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gopkg.in/tomb.v2"

	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/servicelog"
)

// Files gives the effective config of a service that has files.
type Files interface {
	// Read reads them afresh.
	Read(*plan.Config) (*plan.Effective, error)
	// Cached goes by the last reading. Before the first it returns nil, nil.
	Cached(*plan.Config) (*plan.Effective, error)
}

// Prober looks at services from outside.
type Prober interface {
	// Passes and Listens test readiness, and return nil for ready.
	Passes(ctx context.Context, check string) error
	Listens(ctx context.Context, service string, port plan.Port) error
	// PortHolders names the services that have a port open, or may have.
	PortHolders() map[string]bool
}

// Options are what a Manager works with.
type Options struct {
	Reaper *process.Reaper
	Logs   *servicelog.Hub
	State  *state.State
	Log    *logger.Logger
	Files  Files
	Prober Prober
	// DownChecks names the checks that are down and bound to a service.
	DownChecks func(service string) []string
	// Cleared is closed once an earlier daemon's processes are gone. No
	// service starts before then.
	Cleared <-chan struct{}
	// Observe is told of each change to a service, in order, by its owner.
	Observe func(before, after View)
	// End is called when an action asks the daemon to exit. It must not block.
	End func(Ending)
}

// Manager runs the plan's services.
type Manager struct {
	opts Options
	plan atomic.Pointer[plan.Plan]
	tomb tomb.Tomb
	auto autoReplanner

	// closing bars every start, from the moment that a shutdown is asked for.
	closing atomic.Bool
	// requestsCtx ends at shutdown, and with it every request but the shutdown's own.
	requestsCtx    context.Context
	cancelRequests context.CancelCauseFunc
	requests       tally

	mu         sync.RWMutex
	owners     map[string]*owner // made at a service's first request
	lastTicket ticket
}

// New returns a manager with an empty plan.
func New(opts Options) *Manager {
	m := &Manager{opts: opts, owners: make(map[string]*owner)}
	m.plan.Store(new(plan.Plan))
	m.requestsCtx, m.cancelRequests = context.WithCancelCause(context.Background())
	m.tomb.Go(func() error { // keeps the tomb alive while there are no owners
		<-m.tomb.Dying()
		return nil
	})
	return m
}

// PlanChanged adopts a plan. It starts and stops nothing.
func (m *Manager) PlanChanged(p *plan.Plan) {
	old := m.plan.Swap(p)
	for name, config := range p.Configs {
		if config == old.Configs[name] {
			continue
		}
		m.ConfigMayHaveChanged(name)
		o := m.owner(name)
		if o == nil {
			continue
		}
		before := cmp.Or(old.Configs[name], new(plan.Config))
		if before.Ready != config.Ready {
			o.send(replanned{})
		}
		if before.KillDelay != config.KillDelay || before.Backoff != config.Backoff {
			o.send(retimed{backoff: before.Backoff != config.Backoff})
		}
	}
	m.retireOwners()
}

// retireOwners forgets services that have left the plan and come to rest.
func (m *Manager) retireOwners() {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.plan.Load()
	for name, o := range m.owners {
		if p.Configs[name] != nil || o.users > 0 {
			continue
		}
		if s := o.snapshot.Load(); s.idle() {
			delete(m.owners, name)
			close(o.retired)
			m.opts.Logs.Remove(name)
			m.opts.Observe(s.view(), View{Name: name})
		}
	}
}

// acquire returns a service's owner, which is not retired until it is released.
// The caller holds mu.
func (m *Manager) acquire(name string) *owner {
	o := m.owners[name]
	if o == nil {
		o = newOwner(m, name)
		m.owners[name] = o
		m.tomb.Go(o.loop)
	}
	o.users++
	return o
}

func (m *Manager) owner(name string) *owner {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.owners[name]
}

// snapshotOf returns a service's state, which is the zero state if no request
// has touched it.
func (m *Manager) snapshotOf(name string) *snapshot {
	if o := m.owner(name); o != nil {
		return o.snapshot.Load()
	}
	return &snapshot{service: service{name: name}}
}

func (m *Manager) observe(before, after View) {
	m.opts.Observe(before, after)
	if after.Generation != before.Generation && after.Config.AutoReplan {
		m.ConfigMayHaveChanged(after.Name) // it may have, while the start was under way
	}
}

// effective returns the config that a start would use now.
func (m *Manager) effective(config *plan.Config) (*plan.Effective, error) {
	if !config.HasFiles() {
		return config.With(plan.Files{}), nil
	}
	return m.opts.Files.Read(config)
}

// cachedEffective is effective without touching the disk. It may return nil.
func (m *Manager) cachedEffective(config *plan.Config) (*plan.Effective, error) {
	if !config.HasFiles() {
		return config.With(plan.Files{}), nil
	}
	return m.opts.Files.Cached(config)
}

// Context returns what a service lends to a command that runs in its context.
// While an env file is broken that is what its process has, or an exec check
// would fail, and end a process that could not be started again.
func (m *Manager) Context(name string) (*plan.Effective, error) {
	config := m.plan.Load().Configs[name]
	if config == nil {
		return nil, fmt.Errorf("context service %q not found", name)
	}
	if cached, _ := m.cachedEffective(config); cached != nil {
		return cached, nil
	}
	want, err := m.effective(config)
	if s := m.snapshotOf(name); err != nil && s.alive() {
		return s.active, nil
	}
	return want, err
}

// CheckFailed takes a check's action on one process of a service. If another
// has taken its place, nothing happens.
func (m *Manager) CheckFailed(service string, generation uint64, check string, action plan.Action, reason string) {
	if o := m.owner(service); o != nil {
		o.send(checkTripped{generation, action, cause{ByCheck, reason, check}})
	}
}

// Signal sends a signal, by its name, to the leader of each service. One that
// fails does not keep the others from getting it.
func (m *Manager) Signal(name string, services []string) error {
	var failures []string
	for _, service := range services {
		s, sig := m.snapshotOf(service), unix.SignalNum(name)
		err := errors.New("service is not running")
		if sig == 0 {
			err = fmt.Errorf("invalid signal name %q", name)
		} else if s.alive() && s.leader {
			err = s.process.Signal(sig)
		}
		if err != nil {
			failures = append(failures, fmt.Sprintf("cannot send signal to %q: %v", service, err))
		}
	}
	if len(failures) > 0 {
		return errors.New(strings.Join(failures, "; "))
	}
	return nil
}
