// Package portstate finds the ports that services really listen on, and sets
// them beside those that the plan declares.
package portstate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/sorting"
)

// A scan serves diagnoses for as long as the process had run when it was taken,
// within these bounds: a young process is still opening its ports.
const (
	minScanLife = 100 * time.Millisecond
	maxScanLife = 30 * time.Second
)

// Manager knows the services' process groups. It reads /proc only when asked.
type Manager struct {
	mu     sync.Mutex
	groups map[string]int
	since  map[string]time.Time

	// listing keeps a crowd of requests from blocking a thread each in /proc.
	listing sync.Mutex

	scanning  sync.Mutex
	lastScan  *scan
	scannedAt time.Time
}

// New returns a manager that knows of no service.
func New() *Manager {
	return &Manager{groups: make(map[string]int), since: make(map[string]time.Time)}
}

// GroupChanged records a service's process group, which is 0 once it is empty.
func (m *Manager) GroupChanged(service string, group int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.groups[service], m.since[service] = group, time.Now()
	if group == 0 {
		delete(m.groups, service)
		delete(m.since, service)
	}
}

func (m *Manager) scan() *scan {
	m.mu.Lock()
	groups := maps.Clone(m.groups)
	m.mu.Unlock()
	return takeScan(groups)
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
		info := client.PortInfo{Service: service, Name: name, Protocol: client.Protocol(port.Protocol), Port: port.First, Host: port.Host, State: s.state(service, *port)}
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
	sorting.By(infos, func(a, b client.PortInfo) int {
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
	case s.blind, len(h.hiddenUIDs) > 0 && slices.ContainsFunc(s.unclaimed, serves):
		return client.PortUnknown
	}
	return client.PortClosed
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

// Diagnose says where a service listens, given a TCP address on this host that
// refused a connection. It returns "" if it has nothing to add.
func (m *Manager) Diagnose(service, endpoint string) string {
	host, port, err := net.SplitHostPort(endpoint)
	if err != nil || !isLocal(host) {
		return ""
	}
	s := m.recentScan(service)
	if s == nil || s.blind || s.holdings[service] == nil {
		return ""
	}
	h := s.holdings[service]
	if slices.ContainsFunc(h.sockets, func(sock socket) bool {
		return sock.protocol == plan.TCP && strconv.Itoa(sock.Port) == port && sock.reachableAt(host)
	}) {
		return "" // it has opened the port since, or closed it
	}
	var ports []int
	for _, sock := range h.sockets {
		switch {
		case sock.protocol != plan.TCP:
		case strconv.Itoa(sock.Port) != port:
			ports = append(ports, sock.Port)
		default:
			return fmt.Sprintf("service %q listens on %s, not %s", service, netip.AddrPortFrom(sock.Addr, uint16(sock.Port)), endpoint)
		}
	}
	switch {
	case len(ports) > 0:
		return fmt.Sprintf("service %q listens on %s, not %s", service, joinPorts(ports), port)
	case len(h.hiddenUIDs) > 0:
		return ""
	}
	return fmt.Sprintf("service %q has no TCP port open", service)
}

// recentScan returns a scan that was taken while the service's present process
// ran, or nil if it is too soon for one.
func (m *Manager) recentScan(service string) *scan {
	m.mu.Lock()
	since, running := m.since[service]
	m.mu.Unlock()
	if !running || time.Since(since) < minScanLife/2 {
		return nil
	}
	m.scanning.Lock()
	defer m.scanning.Unlock()
	if life := min(max(m.scannedAt.Sub(since), minScanLife), maxScanLife); m.lastScan == nil || time.Since(m.scannedAt) > life {
		m.scannedAt = time.Now()
		m.lastScan = m.scan()
	}
	if m.scannedAt.Before(since) {
		return nil
	}
	return m.lastScan
}

// isLocal reports whether a host is this one, such as a pod by its own address.
func isLocal(host string) bool {
	ip := net.ParseIP(host)
	if ip == nil || ip.IsLoopback() || ip.IsUnspecified() {
		return ip != nil || host == "localhost"
	}
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(addr net.Addr) bool {
		network, ok := addr.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}

func joinPorts(ports []int) string {
	const most = 8
	slices.Sort(ports)
	var words []string
	for _, port := range slices.Compact(ports) {
		words = append(words, strconv.Itoa(port))
	}
	if len(words) > most {
		words = append(words[:most], "more")
	}
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " and " + words[last]
	}
	return words[0]
}
