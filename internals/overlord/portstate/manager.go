// Package portstate finds the ports that services really listen on, and compares
// them with the ports that the plan declares.
package portstate

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/proc"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/sorting"
)

// Manager tracks the services' process groups, and finds their sockets in /proc. It does no polling: it
// reads /proc only when one of its methods is called.
type Manager struct {
	// descendants returns the pids of each service's processes.
	descendants func() map[string][]int
	// proxied returns the ports that the daemon serves for services with "proxy".
	proxied func() []client.PortInfo

	mu sync.Mutex
	// groups maps the id of each running process group to its service.
	groups map[int]string
	// newest has the most recently started group of each service, while that group runs.
	newest map[string]startedGroup

	// listing makes List calls take turns, so that a burst of requests does not block a thread each in
	// /proc.
	listing sync.Mutex

	// scanning guards lastScan and scannedAt, which are the reading of /proc that Diagnose calls share, and its
	// time.
	scanning  sync.Mutex
	lastScan  *scan
	scannedAt time.Time
}

// startedGroup is a process group, and when the manager was told that it had begun.
type startedGroup struct {
	id    int
	since time.Time
}

// New returns a manager that knows of no service yet. descendants returns the pids of each service's
// processes, and proxied the ports that the daemon serves for them.
func New(descendants func() map[string][]int, proxied func() []client.PortInfo) *Manager {
	return &Manager{
		descendants: descendants,
		proxied:     proxied,
		groups:      make(map[int]string),
		newest:      make(map[string]startedGroup),
	}
}

// GroupChanged records that one of a service's process groups has begun or, if empty is true, has no
// process left.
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
	m.newest[service] = startedGroup{group, time.Now()}
}

// scan reads /proc now, to find the sockets of every running service.
func (m *Manager) scan() *scan {
	members := m.descendants()
	m.mu.Lock()
	for _, service := range m.groups {
		if members[service] == nil {
			// The service is running, so the scan must include it even if /proc shows none of its
			// processes.
			members[service] = []int{}
		}
	}
	m.mu.Unlock()
	return takeScan(members)
}

// List returns the ports of the named services, or of all services: those that the plan declares, and any
// others that the services listen on.
func (m *Manager) List(p *plan.Plan, services []string) []client.PortInfo {
	m.listing.Lock()
	s := m.scan()
	m.listing.Unlock()
	if len(services) == 0 {
		services = slices.AppendSeq(slices.Collect(maps.Keys(p.Configs)), maps.Keys(s.holdings))
	}
	proxied := make(map[string][]client.PortInfo)
	for _, port := range m.proxied() {
		proxied[port.Service] = append(proxied[port.Service], port)
	}
	infos := []client.PortInfo{}
	for _, service := range slices.Compact(slices.Sorted(slices.Values(services))) {
		var declared map[string]*plan.Port
		config := p.Configs[service]
		if config != nil {
			declared = config.Ports
		}
		infos = append(infos, sorted(withProxied(s.list(service, declared), proxied[service]))...)
	}
	return infos
}

// list returns one service's declared ports with their states, and the undeclared ports that it holds.
func (s *scan) list(service string, declared map[string]*plan.Port) (infos []client.PortInfo) {
	var undeclared []socket
	h := s.holdings[service]
	if h != nil {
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
		info := client.PortInfo{
			Service: service, Protocol: client.Protocol(sock.protocol), Port: sock.Port, State: client.PortUndeclared,
		}
		if !sock.Addr.IsUnspecified() {
			info.Host = sock.Addr.String()
		}
		infos = append(infos, info)
	}
	return infos
}

// withProxied adds to one service's list what the daemon knows of the public ports that it serves. It takes the
// private ports out, as each is shown with its public one.
func withProxied(infos, proxied []client.PortInfo) []client.PortInfo {
	for _, public := range proxied {
		isPrivate := func(info client.PortInfo) bool {
			hasIt := func(process client.ProxiedProcess) bool { return process.PrivatePort == info.Port }
			return info.Name == "" && info.Protocol == client.TCP && slices.ContainsFunc(public.Proxy.Processes, hasIt)
		}
		infos = slices.DeleteFunc(infos, isPrivate)
		i := slices.IndexFunc(infos, func(info client.PortInfo) bool {
			return info.Port == public.Port && info.Host == public.Host && info.Protocol == public.Protocol
		})
		if i >= 0 {
			infos[i].State = public.State
			infos[i].Proxy = public.Proxy
			continue
		}
		// A process with an older config has a port that the plan has dropped, or has moved.
		public.State = client.PortUndeclared
		infos = append(infos, public)
	}
	return infos
}

// sorted puts one service's ports in order of number, and drops duplicates.
func sorted(infos []client.PortInfo) []client.PortInfo {
	sorting.Stable(infos, func(a, b client.PortInfo) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.Host, b.Host))
	})
	return slices.Compact(infos)
}

// state says whether a service holds a port that it declares.
func (s *scan) state(service string, port plan.Port) client.PortState {
	serves := func(sock socket) bool { return sock.serves(port) }
	h := s.holdings[service]
	if h == nil {
		return client.PortClosed
	}
	servesAsServicesUser := func(sock socket) bool { return serves(sock) && slices.Contains(h.hiddenUIDs, sock.UID) }
	mayHoldUnseen := h.isPartlyHidden() && slices.ContainsFunc(s.unclaimed, serves)
	switch {
	case slices.ContainsFunc(h.sockets, serves):
		return client.PortListening
	case slices.ContainsFunc(s.unclaimed, servesAsServicesUser):
		// The socket's holder cannot be seen. But the service declares this port and runs as the socket's user,
		// which is evidence enough.
		return client.PortListening
	case s.procUnusable, mayHoldUnseen:
		return client.PortUnknown
	}
	return client.PortClosed
}

// Holders maps each running service to whether it has a port open, or may have one that cannot be seen.
func (m *Manager) Holders() map[string]bool {
	s := m.scan()
	holders := make(map[string]bool)
	for service, h := range s.holdings {
		mayHoldUnseen := h.isPartlyHidden() && len(s.unclaimed) > 0
		holders[service] = s.procUnusable || len(h.sockets) > 0 || mayHoldUnseen
	}
	return holders
}

// MayHold reports whether a service has the given port open, or may have but cannot be inspected. Another user's socket
// can be the service's only if the service started as root, and changed its user after it had bound the port.
func (m *Manager) MayHold(service string, port plan.Port, startedAsRoot bool) bool {
	s := m.scan()
	// The host is ignored, because a socket on any address may conflict with the port.
	port.Host = ""
	state := s.state(service, port)
	if state != client.PortUnknown {
		return state == client.PortListening
	}
	return startedAsRoot || s.procUnusable || s.holdings[service].invisible
}

// Listeners looks at a TCP port for some processes. addresses are those on which the port is bound, other than the
// usual loopback ones and wildcards. ownPorts are the TCP ports that the processes surely listen on. isTaken means that
// a program which is surely not among them has bound the port, on any address.
func Listeners(pids []int, port int) (addresses []netip.Addr, ownPorts []int, isTaken bool) {
	const owner = "owner"
	s := takeScan(map[string][]int{owner: pids})
	h := s.holdings[owner]
	isOnPort := func(sock socket) bool { return sock.protocol == plan.TCP && sock.Port == port }
	for _, sock := range slices.Concat(h.sockets, s.unclaimed) {
		if isOnPort(sock) && !sock.reachableAt("localhost") {
			addresses = append(addresses, sock.Addr)
		}
	}
	if len(h.hiddenUIDs) > 0 || process.HidesOtherUsers() {
		return addresses, nil, false
	}
	for _, sock := range h.sockets {
		if sock.protocol == plan.TCP {
			ownPorts = append(ownPorts, sock.Port)
		}
	}
	return addresses, ownPorts, slices.ContainsFunc(s.unclaimed, isOnPort)
}

// HasClosed reports whether it is certain that no process of a service has open the socket with an inode.
func (m *Manager) HasClosed(service string, inode uint64) bool {
	pids := m.descendants()[service]
	if len(pids) == 0 || proc.Foreign() || process.HidesOtherUsers() {
		return false
	}
	var h holding
	hasSocket := func(pid int) bool { return slices.Contains(h.inspect(pid), inode) }
	return !slices.ContainsFunc(pids, hasSocket) && !h.isPartlyHidden()
}

var errNotBound = errors.New("nothing is bound to it")

// Bound returns nil if any process is bound to a port. It is the test of whether a UDP port is open,
// because UDP has no connection to try.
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
