package supervise

import (
	"slices"

	"github.com/pebble/pebble/client"
)

// A former requirement is a server that a service's last good revision requires, and that the plan's config does not.
// The order has no edge to it, and no request starts it. This file has it up before the last good revision comes back.

// formerRequirements lists the former requirements that are still in the plan. It leaves out any that waits for s in
// turn, as when a change has reversed a dependency.
func (c *Core) formerRequirements(s *service) (former []*service) {
	if !s.config.Update.Rollback {
		return nil
	}
	isStillRequired := func(name string) bool { return slices.Contains(s.config.Requires, name) }
	dropped := slices.DeleteFunc(slices.Clone(s.fallback().Requires), isStillRequired)
	// A server may be required only through another service, as a database is through its migration.
	for _, name := range c.plan.Required(dropped) {
		other := c.services[name]
		isPlannedServer := other != nil && !other.removed && !other.config.Job
		if isPlannedServer && name != s.name && !isStillRequired(name) && !other.mayWaitFor(s) {
			former = append(former, other.plannedCopies()...)
		}
	}
	return former
}

// mayWaitFor reports whether the start of s can depend on that of target, directly or through others.
func (s *service) mayWaitFor(target *service) bool {
	seen := make(map[*service]bool)
	for queue := []*service{s}; len(queue) > 0; queue = queue[1:] {
		next := queue[0]
		if next == nil || seen[next] {
			continue
		}
		seen[next] = true
		queue = append(queue, next.wait.on)
		for _, e := range next.predecessors {
			queue = append(queue, e.to)
		}
	}
	return seen[target]
}

// startFormerRequirements starts each former requirement that nobody has asked for yet, as after a restart of the
// daemon. It reports whether there was one. It never overrules a stop.
func (c *Core) startFormerRequirements(s *service) bool {
	wasStopped := func(name string) bool { return !c.services[name].goal.up && c.services[name].goal.request != 0 }
	var names []string
	for _, other := range c.formerRequirements(s) {
		isUnasked := other.replica == 0 && !other.goal.up
		if isUnasked && !slices.ContainsFunc(c.plan.Required([]string{other.name}), wasStopped) {
			names = append(names, other.name)
		}
	}
	if len(names) == 0 {
		return false
	}
	r := c.newRequest(true)
	r.scope = names
	c.requestStart(r, client.KindStart, names, cause{kind: requiredBy, name: s.name})
	return true
}

// waitForFormerRequirements is the last part of a fallback's start gate. It is closed while a former requirement is
// on its way. As no edge leads from those to s, it also has s woken when the outlook of one changes.
func (c *Core) waitForFormerRequirements(s *service) wait {
	for _, other := range c.formerRequirements(s) {
		if !slices.Contains(other.formerDependants, s) {
			other.formerDependants = append(other.formerDependants, s)
		}
		if other.outlook.comingUp {
			return other.outlook.obstacle
		}
	}
	return wait{}
}

// wakeFormerDependants is called when a service's outlook changes.
func (c *Core) wakeFormerDependants(s *service) {
	for _, dependant := range s.formerDependants {
		c.touch(dependant)
	}
	s.formerDependants = nil
}
