// Package logstate forwards the output of services to the plan's log targets:
// Loki, OpenTelemetry and syslog.
//
// Each target has a bounded feed from the hub, which knows what the target has
// had, and a forwarder that sends from it. A new type, location or trust replaces
// the forwarder and keeps the feed, so no change to the plan resends a line.
package logstate

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/servicelog"
)

const (
	// queueSize is how much output may wait for one target.
	queueSize = 4 << 20
	// maxRetired is how many removed targets are remembered, in case they return.
	maxRetired = 64
)

// timings are the delays of a forwarder.
type timings struct {
	gather          time.Duration // from a batch's first line to its sending
	request         time.Duration // for one attempt
	firstRetry      time.Duration
	slowestRetry    time.Duration
	beforeIsolating time.Duration // of failure before the batch itself may be to blame
	outage          time.Duration // of failure before it is reported
	finalFlush      time.Duration // for a forwarder to finish, once told to
}

// Options are what a Manager works with. It calls the functions from its own goroutines.
type Options struct {
	Hub       *servicelog.Hub
	Log       *logger.Logger
	UserAgent string
	// Report gets an error once a target has failed for five seconds, and nil when
	// it works again, moves or is removed.
	Report func(target string, err error)
	// Warn is called when lines are dropped.
	Warn func(message string)
}

// Manager runs a forwarder for each log target in use.
type Manager struct {
	opts    Options
	timings timings
	running sync.WaitGroup

	mu             sync.Mutex
	active         map[string]*forwarder
	retired        []*forwarder // oldest first
	plan           *plan.Plan
	removedConfigs map[string]*plan.Config // of services that have left the plan
	stopped        bool
}

// New returns a manager with no targets.
func New(opts Options) *Manager {
	return &Manager{
		opts:           opts,
		plan:           new(plan.Plan),
		removedConfigs: make(map[string]*plan.Config),
		active:         make(map[string]*forwarder),
		timings: timings{
			gather:          time.Second,
			request:         10 * time.Second,
			firstRetry:      250 * time.Millisecond,
			slowestRetry:    5 * time.Second,
			beforeIsolating: 2500 * time.Millisecond,
			outage:          5 * time.Second,
			finalFlush:      2 * time.Second,
		},
	}
}

// PlanChanged makes the targets those of p. It does not wait for the network.
func (m *Manager) PlanChanged(p *plan.Plan) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped {
		return
	}
	for name, f := range m.active {
		if !p.LogTargets[name].InUse() {
			m.retire(f)
		}
	}
	configs := m.rememberConfigs(p)
	for name, target := range p.LogTargets {
		if target.InUse() {
			m.apply(name, target, &labeller{target.Labels, configs})
		}
	}
}

// rememberConfigs keeps the config of a service that has left the plan for as
// long as it may write, so that its last lines keep their labels.
func (m *Manager) rememberConfigs(p *plan.Plan) map[string]*plan.Config {
	for _, name := range p.ChangedSince(m.plan) {
		if p.Configs[name] == nil {
			m.removedConfigs[name] = m.plan.Configs[name]
		}
	}
	maps.DeleteFunc(m.removedConfigs, func(name string, _ *plan.Config) bool {
		return len(p.LogTargets) == 0 || p.Configs[name] != nil || !m.opts.Hub.Has(name)
	})
	m.plan = p
	all := maps.Clone(m.removedConfigs)
	maps.Copy(all, p.Configs)
	return all
}

// Stop sends what services have written and is still unsent, trying for two
// seconds at most.
func (m *Manager) Stop() {
	m.mu.Lock()
	m.stopped = true
	if len(m.active) > 0 {
		m.opts.Hub.Flush()
	}
	for _, f := range m.active {
		m.retire(f)
	}
	m.mu.Unlock()
	m.running.Wait()
}

func (m *Manager) apply(name string, target *plan.LogTarget, labels *labeller) {
	to := destination{target.Type, target.Location, target.Trust.CAFile, target.Trust.IsInsecure()}
	f := m.active[name]
	switch {
	case f == nil:
		f = m.start(name, to, labels, m.takeRetired(name))
	case f.to != to:
		f.stop(handOver)
		f = m.start(name, to, labels, f)
	default:
		f.labels.Store(labels)
	}
	m.active[name] = f
	f.outbox.feed.Select(target.Selects)
}

// start runs a forwarder that goes on from where previous, if any, leaves off.
func (m *Manager) start(name string, to destination, labels *labeller, previous *forwarder) *forwarder {
	f := &forwarder{
		to:       to,
		sender:   newSender(to, m.opts.UserAgent),
		health:   &health{Options: m.opts, target: name, reportAfter: m.timings.outage, warned: make(map[string]time.Time)},
		timings:  m.timings,
		suspects: make(map[string]time.Time),
		stopping: make(chan struct{}),
		done:     make(chan struct{}),
	}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.labels.Store(labels)
	if previous == nil {
		f.outbox = &outbox{feed: m.opts.Hub.NewWholeFeed(queueSize), repeats: make(map[string]*instant)}
		m.running.Go(f.run)
		return f
	}
	f.outbox = previous.outbox
	previousDone := previous.done
	m.running.Go(func() {
		<-previousDone
		f.run()
	})
	return f
}

func (m *Manager) retire(f *forwarder) {
	delete(m.active, f.health.target)
	f.outbox.feed.Select(nil)
	f.stop(flush)
	m.retired = append(m.retired, f)
	if len(m.retired) > maxRetired {
		m.retired = slices.Delete(m.retired, 0, 1)
	}
}

// takeRetired returns the last forwarder of a target that was removed, or nil.
func (m *Manager) takeRetired(name string) *forwarder {
	i := slices.IndexFunc(m.retired, func(f *forwarder) bool { return f.health.target == name })
	if i < 0 {
		return nil
	}
	f := m.retired[i]
	m.retired = slices.Delete(m.retired, i, i+1)
	f.stop(handOver) // if it is still flushing, new lines are not for it
	return f
}
