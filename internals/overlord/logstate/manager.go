// Package logstate forwards the output of services to the plan's log targets:
// Loki, OpenTelemetry and syslog.
//
// Each target has a bounded feed from the hub, which knows what the target has
// had, and a forwarder that sends from it. A new type, location or trust replaces
// the forwarder and keeps the feed, so no change to the plan resends a line.
package logstate

import (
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

// Manager runs a forwarder for each log target in use.
type Manager struct {
	hub       *servicelog.Hub
	log       *logger.Logger
	userAgent string
	report    func(target string, err error)
	warn      func(message string)
	timings   timings
	running   sync.WaitGroup

	mu             sync.Mutex
	active         map[string]*forwarder
	retired        []*forwarder // oldest first
	plan           *plan.Plan
	removedConfigs map[string]*plan.Config // of services that have left the plan
	configs        plan.Map[plan.Config]   // those of the plan, and removedConfigs
	stopped        bool
}

// New returns a manager with no targets. It calls report with an error once a
// target has failed for five seconds, and with nil when it works again, moves
// or is removed. It calls warn when lines are dropped. The calls come from the
// manager's own goroutines.
func New(hub *servicelog.Hub, log *logger.Logger, userAgent string, report func(target string, err error), warn func(message string)) *Manager {
	return &Manager{
		plan:           new(plan.Plan),
		removedConfigs: make(map[string]*plan.Config),
		hub:            hub,
		log:            log,
		userAgent:      userAgent,
		report:         report,
		warn:           warn,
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
		if !p.LogTargets.Get(name).InUse() {
			m.retire(f)
		}
	}
	m.rememberConfigs(p)
	for name, target := range p.LogTargets.All() {
		if target.InUse() {
			m.apply(name, target)
		}
	}
}

// rememberConfigs keeps the config of a service that has left the plan for as
// long as it may write, so that its last lines keep their labels.
func (m *Manager) rememberConfigs(p *plan.Plan) {
	for name := range p.ChangedSince(m.plan) {
		if p.Configs.Get(name) == nil {
			m.removedConfigs[name] = m.plan.Configs.Get(name)
		}
	}
	maps.DeleteFunc(m.removedConfigs, func(name string, _ *plan.Config) bool {
		return p.LogTargets.Len() == 0 || p.Configs.Get(name) != nil || !m.hub.Has(name)
	})
	m.plan = p
	m.configs = p.Configs.With(m.removedConfigs)
}

// Stop sends what services have written and is still unsent, trying for two
// seconds at most.
func (m *Manager) Stop() {
	m.mu.Lock()
	m.stopped = true
	if len(m.active) > 0 {
		m.hub.Flush()
	}
	for _, f := range m.active {
		m.retire(f)
	}
	m.mu.Unlock()
	m.running.Wait()
}

func (m *Manager) apply(name string, target *plan.LogTarget) {
	to := destination{target.Type, target.Location, target.Trust.CAFile, target.Trust.IsInsecure()}
	labels := &labeller{target.Labels, m.configs}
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
	var box *outbox
	var previousDone <-chan struct{}
	if previous != nil {
		box, previousDone = previous.outbox, previous.done
	} else {
		box = &outbox{feed: m.hub.NewWholeFeed(queueSize)}
	}
	health := &health{target: name, log: m.log, report: m.report, warn: m.warn, reportAfter: m.timings.outage}
	f := newForwarder(to, newSender(to, m.userAgent), box, health, m.timings)
	f.labels.Store(labels)
	m.running.Go(func() {
		if previousDone != nil {
			<-previousDone
		}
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
