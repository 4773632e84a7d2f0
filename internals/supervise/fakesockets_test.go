package supervise

import (
	"maps"
	"slices"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// This file has the ports of the simulator's world. The daemon holds a socket for each port under "listen" or
// "proxy". A process binds its other ports itself.

// openSockets holds the sockets that a revision listens on, and returns "". If an address is in use, it stops there
// and returns the name of the service that is in the way.
func (w *world) openSockets(config *plan.Revision) string {
	bindsAddress := func(p *fakeProcess) bool { return p.spawned && p.config.SharesAddress(config.Config) }
	for _, socket := range config.HeldSockets() {
		holder := w.sockets[socket.Address()]
		if holder == "" {
			for _, name := range serviceNames {
				if slices.ContainsFunc(w.service(name).processes, bindsAddress) {
					return name
				}
			}
		} else if holder != config.Name {
			return holder
		}
		w.sockets[socket.Address()] = config.Name
	}
	return ""
}

// closeOtherSockets closes each socket of a service that the core has not asked to keep.
func (w *world) closeOtherSockets(e KeepSockets) {
	maps.DeleteFunc(w.sockets, func(address, holder string) bool {
		return holder == e.Service && !slices.Contains(e.Addresses, address)
	})
}

// reportPortHolders answers FindPorts. A fake process holds only the ports that its config declares.
func (w *world) reportPortHolders() {
	hasPort := func(p *fakeProcess) bool { return len(p.config.Ports) > 0 }
	holders := make(map[string]bool)
	for name, s := range w.services {
		holders[name] = slices.ContainsFunc(s.processes, hasPort)
	}
	w.step(PortsFound{holders})
}

// loseSocket has a process ruin its held socket. The core ignores that news during a spawn, and relies on hearing
// it again afterwards. So the news is repeated each second until the process is told to stop.
func (w *world) loseSocket(p *fakeProcess) {
	if p.gone || p.signalled || w.closed {
		return
	}
	w.tracef("> process %d of %s loses its socket", p.id, p.service.name)
	isSpawning := slices.ContainsFunc(p.service.processes, func(other *fakeProcess) bool { return !other.spawned })
	p.lostSocketSeen = !isSpawning && w.core.services[p.service.name].meantToRun()
	w.step(SocketLost{p.id, p.config.Listen[0].Address()})
	w.after(time.Second, func() { w.loseSocket(p) })
}

// pin answers PinPorts with a new plan.
func (w *world) pin(pin plan.Pin) {
	pinned, err := w.plan.WithPin(pin)
	if err != nil {
		violated("ports cannot be pinned: %v", err)
	}
	w.tracef("> pin %s: %v", pin.Service, pin.Ports)
	w.plan = pinned
	w.step(PlanChanged{pinned, w.readAll(ToRead(pinned))})
}
