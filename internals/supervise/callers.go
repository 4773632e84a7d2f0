package supervise

import (
	"slices"

	"github.com/pebble/pebble/internals/plan"
)

// When a port moves, each service that refers to it gets a new revision. If that revision is refused, rolled back
// or held, the caller keeps a process that calls the old port, on which nothing listens any more. Under "rollback",
// this file has such a process renewed: the next one runs the same revision, but with the ports that are in use.

// portsInUse is what decides the meaning of a reference to a service's ports.
type portsInUse struct {
	// running is the result of runningConfig.
	running *plan.Config
	// areChanging means that it is not known yet whether the service will end up with the plan's ports.
	areChanging bool
}

// keepPortsInUse wakes the callers that run an old revision if a service's ports may have changed.
func (c *Core) keepPortsInUse(s *service) {
	if len(s.config.Ports) == 0 {
		return
	}
	hasOtherPorts := func(s *service) bool {
		return !s.idle() && s.latest != nil && !s.latest.revision.SamePorts(s.config)
	}
	now := portsInUse{running: c.runningConfig(s.name)}
	now.areChanging = now.running == nil && s.anyCopy(hasOtherPorts)
	if now != s.portsInUse {
		s.portsInUse = now
		for caller := range c.oldCallers {
			c.touch(caller)
		}
	}
}

// renewOldCaller asks for the renewal of a process that calls a port which has moved, or calls that renewal off if the
// port has moved back. It reports whether it did either.
func (c *Core) renewOldCaller(s *service) bool {
	p := s.serving()
	if p == nil || !p.mayMissMovedPort() {
		delete(c.oldCallers, s)
		return false
	}
	c.oldCallers[s] = true
	isChanging := func(name string) bool { return c.services[name] != nil && c.services[name].portsInUse.areChanging }
	if s.isUpdating() || slices.ContainsFunc(p.revision.UsesPortsOf(), isChanging) {
		return false
	}
	hasMoved := c.plan.Repoint(p.revision, c.runningConfig) != p.revision
	switch why := (cause{kind: portMoved}); {
	case hasMoved && s.stage == stageHeld && !s.lacksRequirement():
		c.restartWhileHeld(p, why)
	case hasMoved && p.whyRenewed().kind == noCause:
		c.wearOut(p, why)
	case !hasMoved && p.renewal.cause.kind == portMoved:
		p.renewal = renewal{}
	default:
		return false
	}
	return true
}

// mayMissMovedPort reports whether a process refers to the ports of others, and no update will give it new ones. A
// process on trial is left to finish that first.
func (p *proc) mayMissMovedPort() bool {
	s := p.service
	keepsOldRevision := s.rejected != nil || s.unreadable != nil || s.stage == stageHeld
	isConcerned := keepsOldRevision || p.renewal.cause.kind == portMoved
	isSupervised := s.goal.up && !s.removed && s.closingAt.IsZero()
	isSettled := p.phase == ready && !p.isOnTrial() && s.replacement() == nil
	return isConcerned && isSupervised && isSettled && s.config.Update.Rollback && p.revision.UsesOthersPorts()
}
