// Package notifystate raises the custom notices that a service asks for with its "notify" key: when
// it is ready, when it exits, and when its ports open or close.
//
// Each notice makes the Juju orchestrator run a hook in the charm, which is the code that operates
// the application. A hook is costly. So the package raises a notice only when the state changes,
// and raises none for the repeated exits and restarts of a crash loop.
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
	// A process is stable, and its crash loop is over, once it has lived for the service's
	// backoff-limit, and for at least minStable.
	minStable = 5 * time.Second
	// maxRecoveryDelay bounds how long the notice of a recovery is delayed after a single crash.
	maxRecoveryDelay = 3 * time.Second
	// The kernel sends no notification when a port opens, so ports are polled. The pause is a tenth
	// of the process's age, within these bounds.
	minPortPoll = 50 * time.Millisecond
	maxPortPoll = 2 * time.Second
)

// These are the values of "state" in a service's notice. A port's notice has a client.PortState
// instead.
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
	// copies has an entry for each service that has had more than one.
	copies map[string]*copies
	closed bool
}

// service is what the manager remembers of one service.
type service struct {
	supervise.View
	startedAt time.Time
	// lastRun is how long the previous process lived.
	lastRun time.Duration
	// crashes counts the processes in a row that have ended. A stable run or a deliberate start
	// resets it.
	crashes int
	// lastNotified is the state in the service's last notice, which is not raised again. It is ""
	// if the next notice should be raised whatever its state.
	lastNotified string
	// open holds the ports that were last reported as listening, by name.
	open  map[string]client.PortInfo
	timer *time.Timer
}

// New returns a manager that knows of no service.
func New(raise func(state.Occurrence), listPorts func(*plan.Plan, []string) []client.PortInfo) *Manager {
	return &Manager{
		raise: raise, listPorts: listPorts, plan: new(plan.Plan),
		services: make(map[string]*service), copies: make(map[string]*copies),
	}
}

// PlanChanged applies "notify" at once, to what happens from now on.
func (m *Manager) PlanChanged(p *plan.Plan) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.plan
	m.plan = p
	for _, name := range p.ChangedSince(old) {
		s := m.services[name]
		config := p.Configs[name]
		wantsPorts := config != nil && config.Notifies(plan.TopicPorts)
		if wantsPorts && s != nil && s.Alive {
			m.pollAfter(s, minPortPoll)
		}
	}
}

// ServiceChanged takes the new state of a service or of one of its copies, and raises the notices that are due.
func (m *Manager) ServiceChanged(view supervise.View) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.follow(m.sumUp(view))
}

// follow takes the state of a service as a whole. The generation numbers the service's processes. A generation of 0
// means that the service has had no process or has been removed, and the manager then forgets it.
func (m *Manager) follow(now supervise.View) {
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
		followsFailure := before.Exit != nil || now.RestartedBy != ""
		if now.Deliberate || !followsFailure {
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

// processEnded counts the end of a process, and reports its ports as closed.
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

// untilStable returns how much longer the current process must live to count as stable.
func (s *service) untilStable(config *plan.Config) time.Duration {
	return max(config.Backoff.Limit, minStable) - time.Since(s.startedAt)
}

// notifyDelay returns how much longer a notice of recovery must wait. After one crash, the new
// process need only live twice as long as the old one did, up to maxRecoveryDelay. After more
// crashes, it must become stable.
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
	// After a crash, the notice may have been delayed past the moment when the process became ready.
	noticeIsDue := justReady || s.crashes > 0
	if s.Ready && noticeIsDue && config.Notifies(plan.TopicReady) {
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

// poll runs on the service's timer. It checks the service's ports, and raises any notice that was
// delayed.
func (m *Manager) poll(s *service) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.plan
	generation := s.Generation
	name := s.Name
	config := p.Configs[name]
	if config == nil || !s.Alive || m.closed {
		return
	}
	if config.Notifies(plan.TopicPorts) && s.notifyDelay(config) <= 0 {
		m.mu.Unlock()
		// Listing the ports reads /proc, so it is done without the lock. The process may end meanwhile.
		ports := m.listPorts(p, []string{name})
		m.mu.Lock()
		if !s.Alive || s.Generation != generation || m.closed {
			return
		}
		m.notifyPorts(s, ports)
	}
	m.notifyIfHealthy(s, config, false)
}

// notifyState raises the service's own notice, unless its last notice had the same state.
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
		// The counts of a proxied port change all the time, and are no news.
		port.Proxy = nil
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

// keyWord turns a name into a valid part of a notice's key: lower-case letters and digits, with
// single hyphens between them. If the result would be empty or too long, keyWord returns a hash of
// the name. The exact name is in the notice's data.
func keyWord(name string) string {
	const most = 100
	word := strings.Join(strings.FieldsFunc(strings.ToLower(name), func(c rune) bool {
		isLetter := c >= 'a' && c <= 'z'
		isDigit := c >= '0' && c <= '9'
		return !isLetter && !isDigit
	}), "-")
	if word == "" || len(word) > most {
		return fmt.Sprintf("%.8x", sha256.Sum256([]byte(name)))
	}
	return word
}

// Close stops all further notices, so that a charm does not get a hook for each service that a
// shutdown stops.
func (m *Manager) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
}
