package supervise

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pebble/pebble/internals/plan"
)

// order is a service's place in the one order that both gates use.
type order struct {
	// rank is higher than the rank of each predecessor. It is 0 for a service that has no order. All
	// copies of a service have the same rank, and each has an edge to every copy of a neighbour.
	rank                     int
	predecessors, successors []edge
}

// edge leads to a predecessor or a successor.
type edge struct {
	to *service
	// required means that the later of the two services requires the earlier.
	required bool
}

func startsEarlier(a, b *service) bool {
	return cmp.Or(cmp.Compare(a.rank, b.rank), byName(a, b)) < 0
}

func byName(a, b *service) int {
	return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.replica, b.replica))
}

func sameOrder(a, b *plan.Config) bool {
	return slices.Equal(a.After, b.After) && slices.Equal(a.Before, b.Before) && slices.Equal(a.Requires, b.Requires)
}

// reorder works out the order afresh. A service that has left the plan keeps its place for as long as it runs. The
// core's queues must be empty, as they are sorted by rank.
func (c *Core) reorder() {
	linked := make(map[*service]bool)
	configOf := func(s *service) *plan.Config { return cmp.Or(c.plan.Configs[s.name], s.config) }
	for _, s := range c.services {
		config := configOf(s)
		if config.Ordered() || s.rank > 0 {
			linked[s] = true
		}
		for _, name := range slices.Concat(config.After, config.Before, config.Requires) {
			if other := c.services[name]; other != nil {
				linked[other] = true
			}
		}
	}
	var configs []*plan.Config
	c.linksToDeparted = false
	for first := range linked {
		c.linksToDeparted = c.linksToDeparted || c.plan.Configs[first.name] == nil
		configs = append(configs, configOf(first))
		for _, s := range first.copies {
			s.order = order{}
			s.requirementsAt = [stageCount]int32{}
			s.successorsStopping = 0
		}
	}
	for i, place := range plan.Order(configs) {
		for _, s := range c.services[place.Name].copies {
			s.rank = i + 1
			for _, follows := range place.Follows {
				for _, earlier := range c.services[follows.Name].copies {
					link(earlier, s, follows.Required)
				}
			}
		}
	}
	for first := range linked {
		c.touchCopies(first.shared)
	}
}

func link(earlier, later *service, required bool) {
	earlier.successors = append(earlier.successors, edge{later, required})
	later.predecessors = append(later.predecessors, edge{earlier, required})
	if required {
		later.requirementsAt[earlier.outlook.stage]++
	}
	if later.holdsUpStops {
		earlier.successorsStopping++
	}
}

// unlink takes a copy that is being dropped out of the order.
func (c *Core) unlink(s *service) {
	for _, e := range s.predecessors {
		e.to.successors = without(e.to.successors, edge{s, e.required})
		if s.holdsUpStops {
			e.to.successorsStopping--
		}
		c.touch(e.to)
	}
	for _, e := range s.successors {
		e.to.predecessors = without(e.to.predecessors, edge{s, e.required})
		if e.required {
			e.to.requirementsAt[s.outlook.stage]--
		}
		c.touch(e.to)
	}
	s.predecessors = nil
	s.successors = nil
}

// waitsForRequirement reports whether the order has s wait for a service that it requires. It does not if the two
// require each other.
func (s *service) waitsForRequirement(name string) bool {
	return slices.ContainsFunc(s.predecessors, func(e edge) bool { return e.required && e.to.name == name })
}

// inOrder lists the keys of a map by name, except that each service comes after its predecessors.
func inOrder[T any](services map[*service]T) []*service {
	sorted := make([]*service, 0, len(services))
	seen := make(map[*service]bool, len(services))
	var visit func(*service)
	visit = func(s *service) {
		if seen[s] {
			return
		}
		seen[s] = true
		for _, e := range s.predecessors {
			visit(e.to)
		}
		if _, listed := services[s]; listed {
			sorted = append(sorted, s)
		}
	}
	for _, s := range slices.SortedFunc(maps.Keys(services), byName) {
		visit(s)
	}
	return sorted
}

// isAfter reports whether s comes later in the order than another service, which must be in the order too.
func (s *service) isAfter(other *service) bool { return other.rank > 0 && s.rank > other.rank }
