package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// This file orders services by "after", "before" and "requires".

// Required returns the named services and, transitively, all that they require, sorted.
func (p *Plan) Required(names []string) []string {
	return closure(names, func(name string) []string {
		if config := p.Configs[name]; config != nil {
			return config.Requires
		}
		return nil
	})
}

// Dependants returns the named services and, transitively, all that require them.
func (p *Plan) Dependants(names []string) []string {
	requiredBy := p.RequiredBy()
	return closure(names, func(name string) []string { return requiredBy[name] })
}

// RequiredBy maps each service to the services that directly require it.
func (p *Plan) RequiredBy() map[string][]string {
	requiredBy := make(map[string][]string)
	for name, config := range p.Configs {
		for _, required := range config.Requires {
			requiredBy[required] = append(requiredBy[required], name)
		}
	}
	return requiredBy
}

// closure returns names and all that can be reached from them by repeating next, sorted.
func closure(names []string, next func(string) []string) []string {
	reached := make(map[string]bool)
	for queue := slices.Clone(names); len(queue) > 0; queue = queue[1:] {
		if name := queue[0]; !reached[name] {
			reached[name] = true
			queue = append(queue, next(name)...)
		}
	}
	return slices.Sorted(maps.Keys(reached))
}

// Place is a service's place in the order in which services start. They stop in the reverse order.
type Place struct {
	Name string
	// Follows lists the services, all earlier in the order, that this service may have to wait for.
	Follows []Predecessor
}

// Predecessor is a service that another one comes after, requires, or both.
type Predecessor struct {
	Name     string
	Required bool
}

// Ordered reports whether the service has "after", "before" or "requires".
func (c *Config) Ordered() bool { return len(c.After)+len(c.Before)+len(c.Requires) > 0 }

// Order returns the services in the order in which they start. Each service follows those that "after" and
// "before" put ahead of it. It also follows those that it requires, unless that would close a cycle.
func Order(configs []*Config) []Place {
	g := newGraph(configs)
	required := make([][]int, len(g.configs))
	// g has only the edges of "after" and "before" so far. whole has every edge of "requires" too.
	whole := &graph{configs: g.configs}
	for i, config := range g.configs {
		required[i] = g.others(i, config.Requires)
		whole.waits = append(whole.waits, slices.Concat(g.waits[i], required[i]))
	}
	// Only an edge within a strongly connected component can close a cycle, so only those edges need a
	// search.
	component := whole.components()
	for i := range g.configs {
		for _, j := range required[i] {
			if component[i] != component[j] || !g.reaches(j, i) {
				g.waits[i] = append(g.waits[i], j)
			}
		}
		slices.Sort(g.waits[i])
		g.waits[i] = slices.Compact(g.waits[i])
	}
	sorted, _ := g.sort()
	places := make([]Place, len(sorted))
	placed := make([]bool, len(sorted))
	for n, i := range sorted {
		places[n].Name = g.configs[i].Name
		for _, j := range g.waits[i] {
			// A valid plan has no cycle, but configs may include a service that has left the plan, whose
			// "after" contradicts the new plan. Dropping the edges to services that are not placed yet breaks
			// such a cycle.
			if placed[j] {
				_, isRequired := slices.BinarySearch(required[i], j)
				places[n].Follows = append(places[n].Follows, Predecessor{g.configs[j].Name, isRequired})
			}
		}
		placed[i] = true
	}
	return places
}

// InOrder reports whether a service has "after", "before" or "requires", or is named in one of those keys.
// Any other service can be added or removed with no effect on the order.
func (p *Plan) InOrder(name string) bool { return p.ordered[name] }

// resolveOrder records the services for which InOrder is true, and refuses a cycle of "after" and "before".
func (r *resolver) resolveOrder() {
	p := r.plan
	p.ordered = make(map[string]bool)
	for name, config := range p.Configs {
		for _, other := range slices.Concat(config.After, config.Before, config.Requires) {
			p.ordered[name] = true
			p.ordered[other] = true
		}
	}
	var configs []*Config
	for name := range p.ordered {
		if config := p.Configs[name]; config != nil {
			configs = append(configs, config)
		}
	}
	if _, cycle := newGraph(configs).sort(); cycle != nil {
		r.fault(place{services, cycle[0], "after"}, "is part of a cycle: %s", abridge(strings.Join(cycle, " after ")))
	}
}

// graph says which services wait for which. A node is an index into configs, which is sorted by name.
type graph struct {
	configs []*Config
	index   map[string]int
	// waits lists, for each node, the nodes that it waits for.
	waits [][]int
	// search numbers the calls of reaches, and marks has the number of the last call that visited each node.
	marks  []int
	search int
}

// newGraph returns the graph that has the edges of "after" and "before", but not those of "requires".
func newGraph(configs []*Config) *graph {
	byName := func(a, b *Config) int { return cmp.Compare(a.Name, b.Name) }
	g := &graph{
		configs: slices.SortedFunc(slices.Values(configs), byName),
		index:   make(map[string]int, len(configs)),
		waits:   make([][]int, len(configs)),
		marks:   make([]int, len(configs)),
	}
	for i, config := range g.configs {
		g.index[config.Name] = i
	}
	for i, config := range g.configs {
		g.waits[i] = append(g.waits[i], g.others(i, config.After)...)
		for _, j := range g.others(i, config.Before) {
			g.waits[j] = append(g.waits[j], i)
		}
	}
	for _, waits := range g.waits {
		slices.Sort(waits)
	}
	return g
}

// others returns the sorted nodes of the named services. It leaves out self, and names that are not in the
// graph.
func (g *graph) others(self int, names []string) (nodes []int) {
	for _, name := range names {
		if i, ok := g.index[name]; ok && i != self {
			nodes = append(nodes, i)
		}
	}
	slices.Sort(nodes)
	return nodes
}

// components finds the strongly connected components by Kosaraju's algorithm. It returns a number for each
// node, and two nodes have the same number if each waits for the other, directly or not.
func (g *graph) components() []int {
	waitedForBy := make([][]int, len(g.waits))
	for i, waits := range g.waits {
		for _, j := range waits {
			waitedForBy[j] = append(waitedForBy[j], i)
		}
	}
	component := make([]int, len(g.waits))
	var assign func(i, number int)
	assign = func(i, number int) {
		if component[i] == 0 {
			component[i] = number
			for _, j := range waitedForBy[i] {
				assign(j, number)
			}
		}
	}
	sorted, _ := g.sort()
	for _, i := range slices.Backward(sorted) {
		assign(i, i+1)
	}
	return component
}

// reaches reports whether from waits for to, directly or not.
func (g *graph) reaches(from, to int) bool {
	g.search++
	var visit func(int) bool
	visit = func(i int) bool {
		if g.marks[i] == g.search {
			return false
		}
		g.marks[i] = g.search
		return i == to || slices.ContainsFunc(g.waits[i], visit)
	}
	return visit(from)
}

// sort returns the nodes so that each comes after the nodes that it waits for. If a cycle makes that
// impossible, sort still returns every node, and also the names along the first cycle that it met.
func (g *graph) sort() (sorted []int, cycle []string) {
	const unseen, onPath, done = 0, 1, 2
	marks := make([]byte, len(g.configs))
	var path []int
	var visit func(int)
	visit = func(i int) {
		if marks[i] == onPath && cycle == nil {
			for _, j := range slices.Concat(path[slices.Index(path, i):], []int{i}) {
				cycle = append(cycle, g.configs[j].Name)
			}
		}
		if marks[i] != unseen {
			return
		}
		marks[i] = onPath
		path = append(path, i)
		for _, j := range g.waits[i] {
			visit(j)
		}
		marks[i] = done
		path = path[:len(path)-1]
		sorted = append(sorted, i)
	}
	for i := range g.configs {
		visit(i)
	}
	return sorted, cycle
}
