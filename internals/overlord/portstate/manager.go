// Package portstate finds the ports that services really listen on, and sets
// them beside those that the plan declares.
package portstate

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// Manager knows the services' process groups. It reads /proc only when asked.
type Manager struct {
	descendants func() map[string][]int

	mu     sync.Mutex
	groups map[int]string // the service of each
	newest map[string]newGroup

	// listing keeps many requests from blocking a thread each in /proc.
	listing sync.Mutex

	scanning  sync.Mutex
	lastScan  *scan
	scannedAt time.Time
}

// newGroup is the last group that a service began.
type newGroup struct {
	id    int
	since time.Time
}

// New returns a manager that knows of no service. descendants lists the pids of each.
func New(descendants func() map[string][]int) *Manager {
	return &Manager{descendants: descendants, groups: make(map[int]string), newest: make(map[string]newGroup)}
}

// GroupChanged records that one of a service's process groups has begun, or is empty.
func (m *Manager) GroupChanged(service string, group int, empty bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if empty {
		delete(m.groups, group)
		if m.newest[service].id == group {
			delete(m.newest, service)
		}
		return
	}
	m.groups[group] = service
	m.newest[service] = newGroup{group, time.Now()}
}

func (m *Manager) scan() *scan {
	members := m.descendants()
	m.mu.Lock()
	for _, service := range m.groups {
		if members[service] == nil {
			members[service] = []int{} // it runs, though /proc may not show it
		}
	}
	m.mu.Unlock()
	return takeScan(members)
}

// List returns the declared ports of the named services, or of all, and the
// others that they listen on.
func (m *Manager) List(p *plan.Plan, services []string) []client.PortInfo {
	m.listing.Lock()
	s := m.scan()
	m.listing.Unlock()
	if len(services) == 0 {
		services = slices.AppendSeq(slices.Collect(maps.Keys(p.Configs)), maps.Keys(s.holdings))
	}
	infos := []client.PortInfo{}
	for _, service := range slices.Compact(slices.Sorted(slices.Values(services))) {
		var declared map[string]*plan.Port
		if config := p.Configs[service]; config != nil {
			declared = config.Ports
		}
		infos = append(infos, s.list(service, declared)...)
	}
	return infos
}

func (s *scan) list(service string, declared map[string]*plan.Port) (infos []client.PortInfo) {
	var undeclared []socket
	if h := s.holdings[service]; h != nil {
		undeclared = slices.Clone(h.sockets)
	}
	for name, port := range declared {
		info := client.PortInfo{
			Service:  service,
			Name:     name,
			Protocol: client.Protocol(port.Protocol),
			Port:     port.First,
			Host:     port.Host,
			State:    s.state(service, *port),
		}
		if port.Last != port.First {
			info.EndPort = port.Last
		}
		infos = append(infos, info)
		undeclared = slices.DeleteFunc(undeclared, func(sock socket) bool { return sock.serves(*port) })
	}
	for _, sock := range undeclared {
		info := client.PortInfo{Service: service, Protocol: client.Protocol(sock.protocol), Port: sock.Port, State: client.PortUndeclared}
		if !sock.Addr.IsUnspecified() {
			info.Host = sock.Addr.String()
		}
		infos = append(infos, info)
	}
	slices.SortStableFunc(infos, func(a, b client.PortInfo) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.Host, b.Host))
	})
	return slices.Compact(infos)
}

func (s *scan) state(service string, port plan.Port) client.PortState {
	serves := func(sock socket) bool { return sock.serves(port) }
	switch h := s.holdings[service]; {
	case h == nil:
		return client.PortClosed
	case slices.ContainsFunc(h.sockets, serves):
		return client.PortListening
	case slices.ContainsFunc(s.unclaimed, func(sock socket) bool { return serves(sock) && slices.Contains(h.hiddenUIDs, sock.UID) }):
		return client.PortListening // it was declared, and the user is right
	case s.procUnusable, h.isPartlyHidden() && slices.ContainsFunc(s.unclaimed, serves):
		return client.PortUnknown
	}
	return client.PortClosed
}

// Holders names the services that have a port open, or whose ports cannot be seen.
func (m *Manager) Holders() map[string]bool {
	s := m.scan()
	holders := make(map[string]bool)
	for service, h := range s.holdings {
		mayHoldUnseen := h.isPartlyHidden() && len(s.unclaimed) > 0
		holders[service] = s.procUnusable || len(h.sockets) > 0 || mayHoldUnseen
	}
	return holders
}

// MayHold reports whether one of the services has a port open, or has ports that cannot be seen.
func (m *Manager) MayHold(services []string, port plan.Port) bool {
	s := m.scan()
	port.Host = "" // any address may be in the way
	return slices.ContainsFunc(services, func(service string) bool { return s.state(service, port) != client.PortClosed })
}

var errNotBound = errors.New("nothing is bound to it")

// Bound returns nil if anything is bound to a port. It is how a UDP port is
// known to be open, as there is no connection to try.
func (*Manager) Bound(port plan.Port) error {
	sockets, err := readSockets(port.Protocol)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(sockets, func(s socket) bool { return s.serves(port) }) {
		return errNotBound
	}
	return nil
}
