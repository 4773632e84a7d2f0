// Package notifystate raises the custom notices that services ask for with
// "notify". Each costs a charm a hook, so it raises one only for a change of state, and
// keeps quiet through a crash loop.
package notifystate

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/supervise"
)

const (
	// A crash loop is over when a process has lived for its backoff-limit, and
	// for at least minStable.
	minStable = 5 * time.Second
	// maxRecoveryDelay bounds the wait before the notice of a first recovery.
	maxRecoveryDelay = 3 * time.Second
	// The kernel cannot tell us of a new port, so ports are polled, more slowly
	// as the process ages.
	minPortPoll = 50 * time.Millisecond
	maxPortPoll = 2 * time.Second
)

// The values of "state" in a notice's data, beside the states of ports.
const (
	stateReady  = "ready"
	stateExited = "exited"
)

// Manager follows the services that have "notify".
type Manager struct {
	raise     func(state.Occurrence)
	listPorts func(*plan.Plan, []string) []client.PortInfo

	mu       sync.Mutex
	plan     *plan.Plan
	services map[string]*service
	closed   bool
}

type service struct {
	supervise.View
	startedAt    time.Time
	lastRun      time.Duration
	crashes      int    // ends in a row, none after a stable run
	lastNotified string // the last state in its own notice, or "" if the next is to be raised in any case
	open         map[string]client.PortInfo
	timer        *time.Timer
}

// New returns a manager that knows of no service.
func New(raise func(state.Occurrence), listPorts func(*plan.Plan, []string) []client.PortInfo) *Manager {
	return &Manager{raise: raise, listPorts: listPorts, plan: new(plan.Plan), services: make(map[string]*service)}
}

// PlanChanged applies "notify" at once, to what happens from now on.
func (m *Manager) PlanChanged(p *plan.Plan) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.plan
	m.plan = p
	for _, name := range p.ChangedSince(old) {
		s, config := m.services[name], p.Configs[name]
		wantsPorts := config != nil && config.Notifies(plan.TopicPorts)
		if wantsPorts && s != nil && s.Alive {
			m.pollAfter(s, minPortPoll)
		}
	}
}

// ServiceChanged takes the new state of a service. One with no process yet is forgotten.
func (m *Manager) ServiceChanged(now supervise.View) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.services[now.Name]
	if now.Generation == 0 {
		delete(m.services, now.Name)
		return
	}
	if s == nil {
		s = new(service)
		m.services[now.Name] = s
	}
	before := s.View
	s.View = now
	if now.Generation != before.Generation {
		s.startedAt = time.Now()
		if followsFailure := before.Exit != nil || now.RestartedBy != ""; now.Deliberate || !followsFailure {
			s.crashes = 0
			s.lastNotified = ""
		}
	}
	config := m.plan.Configs[now.Name]
	if config == nil || len(config.Notify) == 0 || m.closed {
		return
	}
	if before.Alive && !now.Alive {
		m.processEnded(s, config)
	}
	if now.Exit != nil && now.Exit != before.Exit && config.Notifies(plan.TopicExit) {
		data := map[string]string{"code": strconv.Itoa(now.Exit.Code)}
		if now.Exit.Signal != 0 {
			data["signal"] = process.SignalName(now.Exit.Signal)
		}
		m.notifyState(s, stateExited, data)
	}
	if now.Alive {
		m.notifyIfHealthy(s, config, now.Ready && !before.Ready)
	}
}

func (m *Manager) processEnded(s *service, config *plan.Config) {
	if s.untilStable(config) <= 0 {
		s.crashes = 0
		s.lastNotified = ""
	}
	s.lastRun = time.Since(s.startedAt)
	s.crashes++
	if s.lastNotified == stateReady {
		s.lastNotified = ""
	}
	m.notifyPorts(s, nil)
}

func (s *service) untilStable(config *plan.Config) time.Duration {
	return max(config.Backoff.Limit, minStable) - time.Since(s.startedAt)
}

// notifyDelay is how much longer a notice of recovery must wait. After one crash the new
// process need only outlast the old; after more it must be stable.
func (s *service) notifyDelay(config *plan.Config) time.Duration {
	switch s.crashes {
	case 0:
		return 0
	case 1:
		return min(2*s.lastRun, maxRecoveryDelay) - time.Since(s.startedAt)
	}
	return s.untilStable(config)
}

// notifyIfHealthy raises "ready" for a live service and polls its ports, once notifyDelay has passed.
func (m *Manager) notifyIfHealthy(s *service, config *plan.Config, justReady bool) {
	if wait := s.notifyDelay(config); wait > 0 {
		m.pollAfter(s, wait)
		return
	}
	newlyReady := s.Ready && (justReady || s.crashes > 0)
	if newlyReady && config.Notifies(plan.TopicReady) {
		m.notifyState(s, stateReady, map[string]string{})
	}
	if config.Notifies(plan.TopicPorts) && len(config.Ports)+len(s.open) > 0 {
		m.pollAfter(s, min(max(time.Since(s.startedAt)/10, minPortPoll), maxPortPoll))
	}
}

func (m *Manager) pollAfter(s *service, after time.Duration) {
	if s.timer == nil {
		s.timer = time.AfterFunc(after, func() { m.poll(s) })
	} else {
		s.timer.Reset(after)
	}
}

func (m *Manager) poll(s *service) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p, generation := m.plan, s.Generation
	config := p.Configs[s.Name]
	if config == nil || !s.Alive || m.closed {
		return
	}
	if config.Notifies(plan.TopicPorts) && s.notifyDelay(config) <= 0 {
		m.mu.Unlock()
		ports := m.listPorts(p, []string{s.Name})
		m.mu.Lock()
		if !s.Alive || s.Generation != generation || m.closed {
			return
		}
		m.notifyPorts(s, ports)
	}
	m.notifyIfHealthy(s, config, false)
}

func (m *Manager) notifyState(s *service, newState string, data map[string]string) {
	if s.lastNotified != newState {
		s.lastNotified = newState
		data["state"] = newState
		data["service"] = s.Name
		m.raise(state.Occurrence{Type: client.NoticeCustom, Key: "pebble.local/service/" + keyWord(s.Name), Data: data})
	}
}

// notifyPorts raises a notice for each declared port that has opened or closed.
func (m *Manager) notifyPorts(s *service, ports []client.PortInfo) {
	open := make(map[string]client.PortInfo)
	for _, port := range ports {
		if port.State != client.PortListening {
			continue
		}
		open[port.Name] = port
		if s.open[port.Name] != port {
			m.notifyPort(port)
		}
	}
	for name, port := range s.open {
		if _, still := open[name]; !still {
			port.State = client.PortClosed
			m.notifyPort(port)
		}
	}
	s.open = open
}

func (m *Manager) notifyPort(port client.PortInfo) {
	m.raise(state.Occurrence{
		Type: client.NoticeCustom,
		Key:  "pebble.local/port/" + keyWord(port.Service) + "/" + keyWord(port.Name),
		Data: map[string]string{
			"state":    string(port.State),
			"service":  port.Service,
			"name":     port.Name,
			"port":     strconv.Itoa(port.Port),
			"protocol": string(port.Protocol),
		},
	})
}

// keyWord fits a name to a word of a notice's key: lower-case letters and digits,
// with single hyphens inside. The exact name is in the notice's data.
func keyWord(name string) string {
	const most = 100
	word := strings.Join(strings.FieldsFunc(strings.ToLower(name), func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < '0' || c > '9')
	}), "-")
	if word == "" || len(word) > most {
		return fmt.Sprintf("%.8x", sha256.Sum256([]byte(name)))
	}
	return word
}

// Close stops the notices: a charm needs no hook for each service that a shutdown stops.
func (m *Manager) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
}
