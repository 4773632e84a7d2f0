package servstate

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/proxy"
	"github.com/pebble/pebble/internals/supervise"
)

// This file gives a process its private ports, and confirms that it is the one that listens on them. The containers of
// a pod share a network, so another container may take a port between its choice and the server's bind.

const (
	// scanPause is the least time between two readings of /proc for a private port that does not accept yet.
	scanPause = 500 * time.Millisecond
	// reloadTime is how long a server is given to replace its workers, once it has been told to reload.
	reloadTime = 5 * time.Second
	// secondLookPause is the wait before a listener is taken for a stranger's. A server that forks or exits while /proc
	// is being read can seem not to own its socket.
	secondLookPause = 50 * time.Millisecond
)

// privatePort is one of a process's private ports.
type privatePort struct {
	*proxy.Backend
	config plan.Proxy

	// mu guards what /proc last showed of the port while it did not accept, and when.
	mu     sync.Mutex
	seen   PortSighting
	seenAt time.Time
}

// PortSighting is what /proc shows of a private port and of the process that it is meant for.
type PortSighting struct {
	// Addresses are those on which the port is bound, other than loopback and wildcards.
	Addresses []netip.Addr
	// OwnPorts are the TCP ports that the process is known to listen on.
	OwnPorts []int
	// IsTaken means that some other process has bound the port. That may be an older one of the same service.
	IsTaken bool
}

// takenError says that another program listens on a private port.
type takenError struct{ port int }

func (e takenError) Error() string { return fmt.Sprintf("another program listens on port %d", e.port) }

// pickPrivatePorts chooses the private ports for a process of a revision. They are not given to another process until
// releasePrivatePorts is called.
func (m *Manager) pickPrivatePorts(revision *plan.Revision) (*plan.PrivatePorts, error) {
	m.planMu.Lock()
	planned := m.plan
	m.planMu.Unlock()
	t := &m.traffic
	t.mu.Lock()
	defer t.mu.Unlock()
	ports := &plan.PrivatePorts{Service: revision.Name, Numbers: make(map[string]int)}
	chosen := func(port int) bool { return slices.Contains(slices.Collect(maps.Values(ports.Numbers)), port) }
	isReserved := func(port int) bool { return t.privatePorts[port] || chosen(port) || planned.ReservesPort(port) }
	for _, config := range revision.Proxies {
		number := config.To
		if number == 0 {
			var err error
			if number, err = proxy.PickPort(isReserved); err != nil {
				return nil, err
			}
		}
		ports.Numbers[config.Name] = number
	}
	for _, number := range ports.Numbers {
		t.privatePorts[number] = true
	}
	return ports, nil
}

func (m *Manager) releasePrivatePorts(ports *plan.PrivatePorts) {
	m.traffic.mu.Lock()
	defer m.traffic.mu.Unlock()
	for _, number := range ports.Numbers {
		delete(m.traffic.privatePorts, number)
	}
}

// prepare gives the child any private ports, and writes its declared files. It returns the revision with the ports
// filled in.
func (c *child) prepare(ctx context.Context, revision *plan.Revision) (filled *plan.Revision, err error) {
	m := c.manager
	c.revision = revision
	if len(revision.Proxies) == 0 {
		return revision.Filled(), m.putFilesToSpawn(ctx, revision)
	}
	if c.portNumbers, err = m.pickPrivatePorts(revision); err != nil {
		return nil, err
	}
	c.revision = revision.At(c.portNumbers)
	if err := m.putFilesToSpawn(ctx, c.revision); err != nil {
		return nil, err
	}
	c.meter = new(proxy.Meter)
	for _, config := range revision.Proxies {
		backend := proxy.NewBackend(c.portNumbers.Numbers[config.Name], m.traffic.budget(), c.meter)
		c.privatePorts = append(c.privatePorts, &privatePort{Backend: backend, config: config})
	}
	return c.revision.Filled(), nil
}

// expectReload is called before the child's process is told to reload, or gets any signal that may mean that. The
// reload may take so long to begin.
func (c *child) expectReload(within time.Duration) {
	for _, private := range c.privatePorts {
		private.PauseReuse(within + reloadTime)
		c.meter.PauseRecent(within + reloadTime)
	}
}

// closePrivatePorts is called when the child's process has ended, or could not be started.
func (c *child) closePrivatePorts() {
	for _, private := range c.privatePorts {
		private.Close()
	}
	if c.portNumbers != nil {
		c.manager.releasePrivatePorts(c.portNumbers)
	}
}

// openPublicPorts has the daemon hold and serve a revision's public ports. It stops serving any socket that the
// revision's process is to be passed instead.
func (m *Manager) openPublicPorts(ctx context.Context, revision *plan.Revision) error {
	m.traffic.closeWhere(revision.Name, func(open plan.Proxy) bool {
		return slices.ContainsFunc(revision.Listen, func(s plan.Socket) bool { return s.Address() == open.Address() })
	})
	for _, config := range revision.Proxies {
		var daemonsOwn *account.Account
		held, err := m.sockets.Open(ctx, revision.Name, []plan.Socket{config.Socket}, daemonsOwn)
		if err != nil {
			return err
		}
		if err := m.traffic.open(revision.Name, config, held[0].Listener); err != nil {
			return err
		}
	}
	return nil
}

// confirmPorts returns nil if the child's process accepts on each of its private ports. The error is a takenError if
// another program listens on one. Calls may overlap.
func (c *child) confirmPorts(ctx context.Context) error {
	if c.portsConfirmed.Load() {
		return nil
	}
	for _, private := range c.privatePorts {
		if err := c.confirmPort(ctx, private); err != nil {
			return err
		}
	}
	c.portsConfirmed.Store(true)
	return nil
}

func (c *child) confirmPort(ctx context.Context, private *privatePort) error {
	// A server that listens only on another address of the host is found through /proc.
	earlier := c.recentSighting(private)
	if private.Probe(ctx, earlier.Addresses) != nil {
		return supervise.ClosedPortError{Name: private.config.Name, Port: private.Port(), Open: earlier.OwnPorts}
	}
	// The owner is looked up after a connection has been accepted, as the port could be taken at any time before.
	seen := c.findListeners(private.Port())
	if seen.IsTaken {
		return takenError{private.Port()}
	}
	return private.Probe(ctx, seen.Addresses)
}

// recentSighting reads /proc, unless the last reading or the process's start lies within scanPause.
func (c *child) recentSighting(private *privatePort) PortSighting {
	private.mu.Lock()
	defer private.mu.Unlock()
	if min(time.Since(private.seenAt), time.Since(c.startedAt)) >= scanPause {
		private.seen = c.manager.opts.Prober.Listeners(c.process, private.Port())
		private.seenAt = time.Now()
	}
	return private.seen
}

// findListeners reads /proc now, and again if the port seems to be taken.
func (c *child) findListeners(port int) PortSighting {
	prober := c.manager.opts.Prober
	seen := prober.Listeners(c.process, port)
	if seen.IsTaken {
		time.Sleep(secondLookPause)
		seen = prober.Listeners(c.process, port)
	}
	return seen
}

// reportTakenPort is called when the child's process has exited. If that has never listened, it may have failed to
// bind a port that another program had taken, and the core must hear of that first.
func (c *child) reportTakenPort() {
	if c.portsConfirmed.Load() {
		return
	}
	for _, private := range c.privatePorts {
		// The usual case is told quickly, with no reading of /proc.
		if isFree, _ := proxy.IsFree(private.Port()); isFree {
			continue
		}
		if c.findListeners(private.Port()).IsTaken {
			c.manager.post(supervise.PortTaken{Process: c.id, Port: private.Port()})
			return
		}
	}
}
