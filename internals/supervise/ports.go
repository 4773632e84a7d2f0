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
	vacating := leaving && slices.ContainsFunc(s.processes, func(p *proc) bool { return s.removed || !p.config.SameAddresses(s.config) })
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
	config, last := starter.config, starter.lastConfig()
	// Layers seldom declare their ports, so any new command may want any that is held.
	isNew := last == nil || !slices.Equal(last.Argv, config.Argv) || !last.SamePorts(config)
	return slices.ContainsFunc(s.processes, func(p *proc) bool {
		renamed := s.removed && p.config.Command == config.Command
		return p.config.SharesAddress(config) || isNew && (renamed || s.ports.holds != holdsNone)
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
	p, config := s.serving(), to.Configs.Get(s.name)
	if p == nil || config == nil || p.config.SameAddresses(config) || config.Update.Order == plan.StopFirst && len(config.Requires) == 0 {
		return false // the last of these never serves on, so the search is spared
	}
	for name, other := range to.Configs.All() {
		if name != s.name && other.SharesAddress(p.config.Config) {
			return true
		}
	}
	return false
}

// keepSockets holds the sockets of each process, and between processes those
// that the next will want, so that clients queue.
func (c *Core) keepSockets(s *service) {
	var keep []string
	add := func(config *plan.Effective, onlyIn *plan.Config) {
		if config == nil {
			return
		}
		for _, socket := range config.Listen {
			if onlyIn == nil || listensOn(onlyIn, socket) {
				keep = append(keep, socket.Address())
			}
		}
	}
	for _, p := range s.processes {
		if p.leader || p.live() || p.phase == stopping {
			add(p.config, nil)
		}
	}
	if s.meantToRun() {
		add(s.passed.config, s.config)
		if s.work != nil {
			add(s.work.config, s.config)
		}
	}
	switch old := s.nextOldConfig(); {
	case !s.awaitsStart():
	case old == nil:
		add(s.tried, s.config)
		add(s.lastConfig(), s.config)
	case s.wait.kind == forPredecessor:
		add(old, s.config) // its other ports may by now be those of the service that it waits for
	default:
		add(old, nil)
	}
	slices.Sort(keep)
	if keep = slices.Compact(keep); !slices.Equal(keep, s.sockets) {
		s.sockets = keep
		c.emit(KeepSockets{s.name, keep})
	}
}

// nextOldConfig returns the config that the next start will run in place of the plan's, or nil.
func (s *service) nextOldConfig() *plan.Effective {
	if s.next.oldConfig == nil && s.rejected != nil {
		return s.rejected.instead
	}
	return s.next.oldConfig
}

func listensOn(config *plan.Config, socket plan.Socket) bool {
	return slices.ContainsFunc(config.Listen, func(own plan.Socket) bool { return own.Address() == socket.Address() })
}

// without removes an item from a list that has it once.
func without[T comparable](list []T, item T) []T {
	i := slices.Index(list, item)
	return slices.Delete(list, i, i+1)
}
