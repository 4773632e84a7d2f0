package proxy

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// This file opens connections to servers. Many servers trust a client on loopback, so a remote client must never seem
// to be there. Linux lets a connection to a loopback address come from any address of the host. So the proxy connects
// from the address that the client reached.

const (
	// minDialTime lets a client connect even if it may not wait.
	minDialTime = 3 * time.Second
	probeTime   = time.Second
	// hostAddressesLife is how long a list of the host's addresses is used before it is read again.
	hostAddressesLife = 5 * time.Second
)

var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// origin is what a server may learn of where a client is. Clients with the same origin can share connections.
type origin struct {
	// reached is the address of this host that the client connected to.
	reached netip.Addr
	// isLocal means that the client is on loopback itself.
	isLocal bool
}

func originOf(conn *net.TCPConn) origin {
	return origin{reached: ipOf(conn.LocalAddr()), isLocal: ipOf(conn.RemoteAddr()).IsLoopback()}
}

func ipOf(addr net.Addr) netip.Addr { return addr.(*net.TCPAddr).AddrPort().Addr().Unmap() }

// sourceFor returns the address from which to connect to a target. It reports false if there is none but loopback,
// and the client is remote. The address is the zero value if the kernel's own choice will do.
func (o origin) sourceFor(target netip.Addr, others func() []netip.Addr) (source netip.Addr, found bool) {
	if o.isLocal {
		return netip.Addr{}, true
	}
	suits := func(addr netip.Addr) bool {
		// An IPv6 link-local address works only on its own interface.
		isScoped := addr.Is6() && addr.IsLinkLocalUnicast()
		return addr.Is4() == target.Is4() && !addr.IsLoopback() && !isScoped
	}
	if suits(o.reached) {
		return o.reached, true
	}
	candidates := others()
	if i := slices.IndexFunc(candidates, suits); i >= 0 {
		return candidates[i], true
	}
	return netip.Addr{}, false
}

// hostAddressList caches the host's addresses, as reading them costs more than a request does.
var hostAddressList struct {
	sync.Mutex
	addresses []netip.Addr
	readAt    time.Time
}

func hostAddresses() []netip.Addr {
	list := &hostAddressList
	list.Lock()
	defer list.Unlock()
	if time.Since(list.readAt) < hostAddressesLife {
		return list.addresses
	}
	// After an error there are no addresses, and the client is turned away.
	networks, _ := net.InterfaceAddrs()
	list.addresses = nil
	list.readAt = time.Now()
	for _, network := range networks {
		if prefix, err := netip.ParsePrefix(network.String()); err == nil {
			list.addresses = append(list.addresses, prefix.Addr())
		}
	}
	return list.addresses
}

// Probe returns nil if the server accepts a connection, and notes at which addresses it does. It tries both loopback
// addresses, those that accepted last time, and the others that are given.
func (b *Backend) Probe(ctx context.Context, others []netip.Addr) error {
	b.mu.Lock()
	targets := slices.Concat(loopbacks, others, b.addresses)
	b.mu.Unlock()
	var accepting []netip.Addr
	var firstErr error
	for i, target := range targets {
		if slices.Contains(targets[:i], target) {
			continue
		}
		conn, err := b.dialFrom(ctx, netip.Addr{}, target, time.Now().Add(probeTime))
		firstErr = cmp.Or(firstErr, err)
		if err == nil {
			conn.Close()
			accepting = append(accepting, target)
		}
	}
	if len(accepting) == 0 {
		return firstErr
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.addresses = accepting
	b.refusing = false
	return nil
}

// dial connects to the server for a client. It prefers the client's own IP family.
func (b *Backend) dial(ctx context.Context, from origin, deadline time.Time) (*net.TCPConn, error) {
	if soonest := time.Now().Add(minDialTime); deadline.Before(soonest) {
		deadline = soonest
	}
	b.mu.Lock()
	known := b.addresses
	b.mu.Unlock()
	var failure error = WouldLookLocal
	for _, target := range targetsFor(from, known) {
		source, found := from.sourceFor(target, hostAddresses)
		if !found {
			continue
		}
		conn, err := b.dialFrom(ctx, source, target, deadline)
		if err == nil {
			return conn, nil
		}
		if slices.Contains(known, target) {
			// The server could take this client, so it may be worth waiting for.
			failure = err
		}
	}
	return nil, failure
}

// targetsFor lists the addresses to try: first those at which the server is known to accept, and then the other
// loopback address, as a reload may have moved the server there.
func targetsFor(from origin, known []netip.Addr) []netip.Addr {
	var sameFamily, otherFamily []netip.Addr
	for _, addr := range known {
		if addr.Is4() == from.reached.Is4() {
			sameFamily = append(sameFamily, addr)
		} else {
			otherFamily = append(otherFamily, addr)
		}
	}
	isKnown := func(addr netip.Addr) bool { return slices.Contains(known, addr) }
	return slices.Concat(sameFamily, otherFamily, slices.DeleteFunc(slices.Clone(loopbacks), isKnown))
}

func (b *Backend) dialFrom(ctx context.Context, source, target netip.Addr, deadline time.Time) (*net.TCPConn, error) {
	// The server is on this host, so the kernel knows of its end with no keep-alive.
	dialer := net.Dialer{Deadline: deadline, KeepAlive: -1}
	var local netip.AddrPort
	if source.IsValid() {
		local = netip.AddrPortFrom(source, 0)
		dialer.Control = choosePortLate
	}
	return dialer.DialTCP(ctx, "tcp", local, netip.AddrPortFrom(target, b.port))
}

// choosePortLate has the kernel pick the source port at connect, and not at bind. At bind it would need a port that no
// connection has used in the last minute, and a busy proxy would run out of those.
func choosePortLate(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(fd uintptr) {
		// A kernel that lacks the option still connects.
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
	})
}
