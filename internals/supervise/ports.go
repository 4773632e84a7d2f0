package supervise

import (
	"slices"

	"github.com/pebble/pebble/internals/plan"
)

// portWaits lets a port or a command pass from one service to another in a single replan, although no order is
// declared between the two.
type portWaits struct {
	// vacating means that the service was removed or given other ports, and has a process that is about to end.
	vacating bool
	holds    holding
	// blocker is the service that this one's start waits for, and waiters has the services that wait for this one.
	blocker *service
	waiters []*service
}

// holding says whether a vacating service holds any port, declared or not.
type holding uint8

const (
	mayHold holding = iota
	holdsSome
	holdsNone
)

func (c *Core) deriveVacating(s *service, leaving bool) {
	losesAddress := func(p *proc) bool { return s.removed || !p.revision.SameAddresses(s.config) }
	vacating := leaving && slices.ContainsFunc(s.processes, losesAddress)
	switch {
	case vacating == s.ports.vacating:
		return
	case vacating:
		c.vacating = append(c.vacating, s)
	default:
		c.vacating = without(c.vacating, s)
	}
	s.ports.vacating = vacating
	s.ports.holds = mayHold
	c.wakePortWaiters(s)
}

func (c *Core) wakePortWaiters(s *service) {
	for _, waiter := range s.ports.waiters {
		if waiter.ports.blocker == s {
			waiter.ports.blocker = nil
			c.touch(waiter)
		}
	}
	s.ports.waiters = nil
}

// waitsForPort is the last gate before a spawn. It reports whether another service must first give up a port.
func (c *Core) waitsForPort(s *service) bool {
	if blocker := s.ports.blocker; blocker != nil && blocker.mayBlockStartOf(s) {
		return true
	}
	s.ports.blocker = nil
	// The service that began to stop last will probably finish last, so waiting for it causes the fewest wake-ups.
	for _, other := range slices.Backward(c.vacating) {
		if other.shared == s.shared || !other.mayBlockStartOf(s) {
			continue
		}
		s.ports.blocker = other
		other.ports.waiters = append(other.ports.waiters, s)
		if other.ports.holds == mayHold && !c.scanning {
			c.scanning = true
			c.emit(FindPorts{})
		}
		return true
	}
	return false
}

// mayBlockStartOf reports whether a vacating service is in the way of another's start.
func (s *service) mayBlockStartOf(starter *service) bool {
	config, last := starter.config, starter.lastRevision()
	// Layers seldom declare their ports, so a new command may want any port that the other service holds.
	isNew := last == nil || !slices.Equal(last.Argv, config.Argv) || !last.SamePorts(config)
	return slices.ContainsFunc(s.processes, func(p *proc) bool {
		renamed := s.removed && p.revision.Command == config.Command
		mayClash := renamed || s.ports.holds != holdsNone
		mayBeWanted := isNew && mayClash
		return p.revision.SharesAddress(config) || mayBeWanted
	})
}

func (in PortsFound) apply(c *Core) {
	c.scanning = false
	for _, s := range c.vacating {
		s.ports.holds = holdsNone
		if in.Holders[s.name] {
			s.ports.holds = holdsSome
		}
		c.wakePortWaiters(s)
	}
}

// handsOverPort reports whether a plan gives a declared port of a service's process to another service. That process
// cannot serve on during its update, as the update might be waiting for the other service to start. The same goes for
// a socket that passes between the process and the proxy, as the two would take each other's clients.
func (s *service) handsOverPort(to *plan.Plan) bool {
	p, config := s.serving(), to.Configs[s.name]
	switch {
	case p == nil, config == nil:
		return false
	case !p.revision.UsesSocketsAlike(config):
		return true
	case p.revision.SameAddresses(config):
		return false
	case config.Update.Order == plan.StopFirst && len(config.Requires) == 0:
		// Such a process never serves on, so the search can be skipped.
		return false
	}
	for name, other := range to.Configs {
		if name != s.name && other.SharesAddress(p.revision.Config) {
			return true
		}
	}
	return false
}

// without removes an item from a list that has it exactly once.
func without[T comparable](list []T, item T) []T {
	i := slices.Index(list, item)
	return slices.Delete(list, i, i+1)
}
