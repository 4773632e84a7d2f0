// Package notifystate raises the custom notices that services ask for with
// "notify". Each costs a charm a hook, so it raises one only for news, and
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
)

const (
	// A crash loop is over when a process has lived for its backoff-limit, and
	// for at least minStable.
	minStable = 5 * time.Second
	// maxProbation bounds the wait before a first recovery is told.
	maxProbation = 3 * time.Second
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

// Service is what the manager needs to know of a service.
type Service struct {
	Generation uint64
	// Deliberate means that its last start did not follow a crash or a failed check.
	Deliberate   bool
	Alive, Ready bool
	// Exit is how its last process ended, if nobody asked it to.
	Exit *process.Exit
}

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
	Service
	name      string
	startedAt time.Time
	lastRun   time.Duration
	falls     int    // ends in a row, none after a stable run
	told      string // the last state in its own notice, while that is still the news
	open      map[string]client.PortInfo
	timer     *time.Timer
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
	for name := range p.ChangedSince(old) {
		if s, config := m.services[name], p.Configs[name]; s != nil && config != nil && config.Notifies(plan.TopicPorts) && s.Alive {
			m.lookAgain(s, minPortPoll)
		}
	}
}

// ServiceChanged takes news of a service. The zero Service forgets it.
func (m *Manager) ServiceChanged(name string, now Service) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.services[name]
	if now.Generation == 0 {
		delete(m.services, name)
		return
	}
	if s == nil {
		s = &service{name: name}
		m.services[name] = s
	}
	before := s.Service
	s.Service = now
	if now.Generation != before.Generation {
		s.startedAt = time.Now()
		if now.Deliberate {
			s.falls, s.told = 0, ""
		}
	}
	config := m.plan.Configs[name]
	if config == nil || len(config.Notify) == 0 || m.closed {
		return
	}
	if before.Alive && !now.Alive {
		m.fell(s, config)
	}
	if now.Exit != nil && now.Exit != before.Exit && config.Notifies(plan.TopicExit) {
		data := map[string]string{"code": strconv.Itoa(now.Exit.Code)}
		if now.Exit.Signal != 0 {
			data["signal"] = process.SignalName(now.Exit.Signal)
		}
		m.tell(s, stateExited, data)
	}
	if now.Alive {
		m.review(s, config, now.Ready && !before.Ready)
	}
}

func (m *Manager) fell(s *service, config *plan.Config) {
	if s.untilStable(config) <= 0 {
		s.falls, s.told = 0, ""
	}
	s.lastRun = time.Since(s.startedAt)
	s.falls++
	if s.told == stateReady {
		s.told = ""
	}
	m.tellPorts(s, nil)
}

func (s *service) untilStable(config *plan.Config) time.Duration {
	return max(config.Backoff.Limit, minStable) - time.Since(s.startedAt)
}

// untilTrusted is how much longer good news must wait. After one fall the new
// process need only outlast the old; after more it must be stable.
func (s *service) untilTrusted(config *plan.Config) time.Duration {
	switch s.falls {
	case 0:
		return 0
	case 1:
		return min(2*s.lastRun, maxProbation) - time.Since(s.startedAt)
	}
	return s.untilStable(config)
}

// review tells the good news of a live service, once it can be trusted.
func (m *Manager) review(s *service, config *plan.Config, justReady bool) {
	if wait := s.untilTrusted(config); wait > 0 {
		m.lookAgain(s, wait)
		return
	}
	if s.Ready && (justReady || s.falls > 0) && config.Notifies(plan.TopicReady) {
		m.tell(s, stateReady, map[string]string{})
	}
	if config.Notifies(plan.TopicPorts) && len(config.Ports)+len(s.open) > 0 {
		m.lookAgain(s, min(max(time.Since(s.startedAt)/10, minPortPoll), maxPortPoll))
	}
}

func (m *Manager) lookAgain(s *service, after time.Duration) {
	if s.timer == nil {
		s.timer = time.AfterFunc(after, func() { m.look(s) })
	} else {
		s.timer.Reset(after)
	}
}

func (m *Manager) look(s *service) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p, generation := m.plan, s.Generation
	config := p.Configs[s.name]
	if config == nil || !s.Alive || m.closed {
		return
	}
	if config.Notifies(plan.TopicPorts) && s.untilTrusted(config) <= 0 {
		m.mu.Unlock()
		ports := m.listPorts(p, []string{s.name})
		m.mu.Lock()
		if !s.Alive || s.Generation != generation || m.closed {
			return
		}
		m.tellPorts(s, ports)
	}
	m.review(s, config, false)
}

func (m *Manager) tell(s *service, news string, data map[string]string) {
	if s.told != news {
		s.told, data["state"], data["service"] = news, news, s.name
		m.raise(state.Occurrence{Type: client.NoticeCustom, Key: "pebble.local/service/" + fold(s.name), Data: data})
	}
}

// tellPorts raises a notice for each declared port that has opened or closed.
func (m *Manager) tellPorts(s *service, ports []client.PortInfo) {
	open := make(map[string]client.PortInfo)
	for _, port := range ports {
		if port.State != client.PortListening {
			continue
		}
		open[port.Name] = port
		if s.open[port.Name] != port {
			m.tellPort(port)
		}
	}
	for name, port := range s.open {
		if _, still := open[name]; !still {
			port.State = client.PortClosed
			m.tellPort(port)
		}
	}
	s.open = open
}

func (m *Manager) tellPort(port client.PortInfo) {
	m.raise(state.Occurrence{
		Type: client.NoticeCustom,
		Key:  "pebble.local/port/" + fold(port.Service) + "/" + fold(port.Name),
		Data: map[string]string{
			"state":    string(port.State),
			"service":  port.Service,
			"name":     port.Name,
			"port":     strconv.Itoa(port.Port),
			"protocol": string(port.Protocol),
		},
	})
}

// fold fits a name to a word of a notice's key: lower-case letters and digits,
// with single hyphens inside. The exact name is in the notice's data.
func fold(name string) string {
	const most = 100
	word := strings.Join(strings.FieldsFunc(strings.ToLower(name), func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < '0' || c > '9')
	}), "-")
	if word == "" || len(word) > most {
		return fmt.Sprintf("%.8x", sha256.Sum256([]byte(name)))
	}
	return word
}

// Close stops the notices: a shutdown is no news to a charm.
func (m *Manager) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
}
