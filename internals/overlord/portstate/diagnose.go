package portstate

// This file explains a refused connection by saying which ports a service really listens on.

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

// Checks can fail many times a second, so diagnoses share one scan of /proc. A scan is reused for as long
// as the service's process had been running when the scan was taken, within these bounds. A young process
// is still opening its ports, so a scan of it is soon out of date.
const (
	minScanLife = 100 * time.Millisecond
	maxScanLife = 30 * time.Second
)

// Diagnose says where a service does listen, given a TCP address on this host that refused a connection.
// The result is the rest of a sentence about the service, such as "listens on 4443, not 3333". It is "" if
// Diagnose has nothing to add. hasAnswered means that the address has accepted before, under the service's present
// config. The service's other ports are then beside the point, as the address is probably that of a dependency.
func (m *Manager) Diagnose(service, endpoint string, hasAnswered bool) string {
	host, port, err := net.SplitHostPort(endpoint)
	if err != nil {
		return ""
	}
	if host != "localhost" && !outbound.IsOwn(net.ParseIP(host)) {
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
		// The scan contradicts the refusal: the service opened or closed the port between the two.
		return ""
	}
	var ports []int
	for _, sock := range h.sockets {
		switch {
		case sock.protocol != plan.TCP:
		case strconv.Itoa(sock.Port) != port:
			ports = append(ports, sock.Port)
		default:
			return fmt.Sprintf("listens on %s, not %s", netip.AddrPortFrom(sock.Addr, uint16(sock.Port)), endpoint)
		}
	}
	switch {
	case len(ports) > 0 && hasAnswered:
		return ""
	case len(ports) > 0:
		return fmt.Sprintf("listens on %s, not %s", phrase.Ports(ports), port)
	case h.isPartlyHidden():
		// Some of the service's sockets cannot be seen, so it may have a port open after all.
		return ""
	}
	return "has no TCP port open"
}

// recentScan returns a scan that was taken while the service's present process ran. It returns nil if the
// service is not running, if its process has only just started, or if the shared scan is older than that
// process and is not yet due to be repeated.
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
	life := min(max(m.scannedAt.Sub(since), minScanLife), maxScanLife)
	if m.lastScan == nil || time.Since(m.scannedAt) > life {
		m.scannedAt = time.Now()
		m.lastScan = m.scan()
	}
	if m.scannedAt.Before(since) {
		return nil
	}
	return m.lastScan
}
