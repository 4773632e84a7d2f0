package portstate

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/pebble/pebble/internals/outbound"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

// A scan serves diagnoses for as long as the process had run when it was taken,
// within these bounds: a young process is still opening its ports.
const (
	minScanLife = 100 * time.Millisecond
	maxScanLife = 30 * time.Second
)

// Diagnose says where a service listens, given a TCP address on this host that
// refused a connection. It returns "" if it has nothing to add.
func (m *Manager) Diagnose(service, endpoint string) string {
	host, port, err := net.SplitHostPort(endpoint)
	if err != nil || host != "localhost" && !outbound.IsOwn(net.ParseIP(host)) {
		return ""
	}
	s := m.recentScan(service)
	if s == nil || s.procUnusable || s.holdings[service] == nil {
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
	case h.isPartlyHidden():
		return ""
	}
	return fmt.Sprintf("service %q has no TCP port open", service)
}

// recentScan returns a scan that was taken while the service's present process
// ran, or nil if it is too soon for one.
func (m *Manager) recentScan(service string) *scan {
	m.mu.Lock()
	group, running := m.newest[service]
	m.mu.Unlock()
	since := group.since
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
	return phrase.Join(words, "and")
}
