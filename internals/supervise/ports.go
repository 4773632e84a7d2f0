package supervise

import (
	"slices"

	"github.com/pebble/pebble/internals/plan"
)

// portWaits lets a port or a command pass from one service to another, though
// no order is declared between them.
type portWaits struct {
	// vacating means that it has a process that is leaving, and was removed or given other ports.
	vacating bool
	holds    holding
	// blocker is the service that its start waits for, and waiters those that wait for it.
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
	vacating := leaving &&
		slices.ContainsFunc(s.processes, func(p *proc) bool { return s.removed || !p.revision.SameAddresses(s.config) })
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

// waitsForPort is the last gate before a spawn.
func (c *Core) waitsForPort(s *service) bool {
	if blocker := s.ports.blocker; blocker != nil && blocker.mayHoldWhatItNeeds(s) {
		return true
	}
	s.ports.blocker = nil
	// The last to begin stopping is likely the last to finish, which saves waking often.
	for _, other := range slices.Backward(c.vacating) {
		if other == s || !other.mayHoldWhatItNeeds(s) {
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

// mayHoldWhatItNeeds reports whether a vacating service is in the way of another's start.
func (s *service) mayHoldWhatItNeeds(starter *service) bool {
	config, last := starter.config, starter.lastRevision()
	// Layers seldom declare their ports, so any new command may want any that is held.
	isNew := last == nil || !slices.Equal(last.Argv, config.Argv) || !last.SamePorts(config)
	return slices.ContainsFunc(s.processes, func(p *proc) bool {
		renamed := s.removed && p.revision.Command == config.Command
		return p.revision.SharesAddress(config) || isNew && (renamed || s.ports.holds != holdsNone)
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

// handsOverPort reports whether a plan gives a declared port of a service's
// process to another service. That process cannot serve on, as the other's start
// may be just what it would wait for.
func (s *service) handsOverPort(to *plan.Plan) bool {
	p, config := s.serving(), to.Configs[s.name]
	if p == nil || config == nil || p.revision.SameAddresses(config) {
		return false
	}
	if config.Update.Order == plan.StopFirst && len(config.Requires) == 0 {
		return false // such a process never serves on, so the search is spared
	}
	for name, other := range to.Configs {
		if name != s.name && other.SharesAddress(p.revision.Config) {
			return true
		}
	}
	return false
}

// without removes an item from a list that has it once.
func without[T comparable](list []T, item T) []T {
	i := slices.Index(list, item)
	return slices.Delete(list, i, i+1)
}
