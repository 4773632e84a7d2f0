package supervise

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pebble/pebble/internals/plan"
)

// Other services refer to a service's ports as ${ports.SERVICE.NAME}. If a change moves a port and is rolled back or
// refused, those references must mean the port that runs, or its clients would call a port on which nothing listens.
// The core therefore asks for a plan in which the old ports are pinned, and updates each service that this changes.

// pin is what the core last asked to have pinned for a service. Its zero value is no pin.
type pin struct {
	// failed was the plan's config at the time, and running is the config whose ports are pinned.
	failed, running *plan.Config
}

// keepPin asks for a service's old ports to be pinned, or for its pin to end.
func (c *Core) keepPin(s *service) {
	// Most services have no pin and need none. They leave here, as the search below is slow among many copies.
	isPinned := s.pin.running != nil
	isHeld := func(s *service) bool { return s.stage == stageHeld }
	if !isPinned && s.rejected == nil && !s.anyCopy(isHeld) {
		return
	}
	// The old ports stay pinned for as long as any copy has them.
	hasOtherPorts := func(s *service) bool {
		return !s.idle() && s.runningRevision() != nil && !s.runningRevision().SamePorts(s.config)
	}
	if s.hasSiblings() || s.isDropped {
		s = s.copies[max(0, slices.IndexFunc(s.copies, hasOtherPorts))]
	}
	running := s.runningRevision()
	// A service that is stopped while rolled back will come back on its old ports, so its pin stays.
	keepsPorts := s.meantToRun() || s.rejected.is(wasRolledBack)
	runsOtherPorts := keepsPorts && !s.removed && running != nil && !running.SamePorts(s.config)
	isRolledBack := s.rejected != nil || isHeld(s)
	switch {
	case !runsOtherPorts && isPinned:
		s.pin = pin{}
		c.emit(PinPorts{plan.Pin{Service: s.name}})
	case !runsOtherPorts:
	case isRolledBack && s.pin.failed != s.config:
		c.askForPin(s, pin{s.config, running.Config})
	case isPinned && !s.pin.running.SamePorts(running.Config):
		// A rejection can lapse long before the next start, so a pin lasts until a process has the plan's ports.
		c.askForPin(s, pin{s.pin.failed, running.Config})
	}
}

// runningRevision returns the revision of the service's newest process, or else its fallback, or nil.
func (s *service) runningRevision() *plan.Revision {
	if p := s.newest(); p != nil {
		return p.revision
	}
	return s.fallback()
}

// configWithPortsInUse returns the config whose ports a service has, or will come back with. It returns nil if those
// are to be taken from the plan.
func (c *Core) configWithPortsInUse(name string) *plan.Config {
	if s := c.services[name]; s != nil {
		return cmp.Or(c.runningConfig(name), s.pin.running)
	}
	return nil
}

// isMovingPorts reports whether a service has last worked with other ports than the plan's, and no copy is ready with
// the plan's yet.
func (sh *shared) isMovingPorts() bool {
	hasMoved := func(s *service) bool { return s.isReady() && s.serving().revision.SamePorts(sh.config) }
	return sh.lastGood != nil && !sh.lastGood.SamePorts(sh.config) && !sh.anyCopy(hasMoved)
}

func (c *Core) askForPin(s *service, wanted pin) {
	s.pin = wanted
	c.awaitsPin = true
	// The map is never nil, as that would end the pin.
	ports := make(map[string]*plan.Port)
	maps.Copy(ports, wanted.running.Ports)
	c.emit(PinPorts{plan.Pin{Service: s.name, Failed: wanted.failed, Ports: ports}})
}

// waitsForPin keeps a service from taking up a port of a neighbour in the moment before that port is pinned.
func (c *Core) waitsForPin(s *service) bool {
	waits := c.awaitsPin && s.config.UsesOthersPorts()
	if waits {
		c.pinWaiters[s] = true
	}
	return waits
}

// wakePinWaiters is called with each new plan.
func (c *Core) wakePinWaiters() {
	c.awaitsPin = false
	for s := range c.pinWaiters {
		c.touch(s)
	}
	clear(c.pinWaiters)
}
