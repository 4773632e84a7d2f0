// Package logstate forwards the output of services to the plan's log targets:
// Loki, OpenTelemetry and syslog.
//
// The hub (package servicelog) collects the output of all services. Each target has a feed, which is a
// bounded queue from the hub that remembers which lines the target has already had. Each target also has a
// forwarder, a goroutine that takes batches from the feed and sends them. When a target's type, location or
// trust changes, its forwarder is replaced but its feed is kept, so no change to the plan sends a line
// twice.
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
	// queueSize is how many bytes of output may wait in one target's feed.
	queueSize = 4 << 20
	// maxRetired is how many removed targets are remembered, so that one which returns to the plan goes on
	// from where it left off.
	maxRetired = 64
)

// timings are the delays of a forwarder. Tests shorten them.
type timings struct {
	// gather is how long a batch waits for more lines after its first.
	gather time.Duration
	// request is the timeout of one request.
	request time.Duration
	// The delay between retries begins at firstRetry, and doubles up to slowestRetry.
	firstRetry   time.Duration
	slowestRetry time.Duration
	// beforeIsolating is how long a batch must have failed before the forwarder tests whether the
	// batch itself is to blame, and not an outage.
	beforeIsolating time.Duration
	// outage is how long a target must have failed before that is reported in the status.
	outage time.Duration
	// finalFlush is how long a forwarder has to finish, once it is told to stop.
	finalFlush time.Duration
}

// Options are what a Manager works with. The manager calls Report and Warn from its own goroutines.
type Options struct {
	Hub       *servicelog.Hub
	Log       *logger.Logger
	UserAgent string
	// Report is called with an error once a target has failed for five seconds. It is called with nil when
	// that target works again, moves to another location or is removed.
	Report func(target string, err error)
	// Warn is called when lines are dropped.
	Warn func(message string)
}

// Manager runs a forwarder for each log target in use.
type Manager struct {
	opts    Options
	timings timings
	running sync.WaitGroup

	mu sync.Mutex
	// active has the forwarder of each target in use, by the target's name.
	active map[string]*forwarder
	// retired has the last forwarders of removed targets, oldest first.
	retired []*forwarder
	plan    *plan.Plan
	// removedConfigs has the configs of services that have left the plan, but may still write.
	removedConfigs map[string]*plan.Config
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

// PlanChanged starts, replaces and stops forwarders to match the plan's targets. It does not wait for the
// network.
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

// rememberConfigs returns the configs from which services' labels are made. Beside those of the plan, it
// keeps the config of a service that has left the plan for as long as that service may write, so that its
// last lines keep their labels.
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

// Stop sends the output that is still unsent, and ends all forwarders. It tries for two seconds at most.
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

// apply gives a target in use a forwarder for its present destination, with its present labels and
// services.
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

// start runs a new forwarder. If previous is not nil, the new forwarder waits for it to end, and then takes
// over its unsent lines.
func (m *Manager) start(name string, to destination, labels *labeller, previous *forwarder) *forwarder {
	targetHealth := &health{
		Options: m.opts, target: name, reportAfter: m.timings.outage, warned: make(map[string]time.Time),
	}
	f := &forwarder{
		to:       to,
		sender:   newSender(to, m.opts.UserAgent),
		health:   targetHealth,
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

// retire stops the forwarder of a target that is no longer in use, and remembers it in case the target
// returns.
func (m *Manager) retire(f *forwarder) {
	delete(m.active, f.health.target)
	f.outbox.feed.Select(nil)
	f.stop(flush)
	m.retired = append(m.retired, f)
	if len(m.retired) > maxRetired {
		m.retired = slices.Delete(m.retired, 0, 1)
	}
}

// takeRetired returns the last forwarder of a target that was removed, or nil if none is remembered.
func (m *Manager) takeRetired(name string) *forwarder {
	i := slices.IndexFunc(m.retired, func(f *forwarder) bool { return f.health.target == name })
	if i < 0 {
		return nil
	}
	f := m.retired[i]
	m.retired = slices.Delete(m.retired, i, i+1)
	// The old forwarder may still be flushing. It must not send the lines that are meant for the new one.
	f.stop(handOver)
	return f
}
