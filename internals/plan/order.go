package plan

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pebble/pebble/internals/sorting"
)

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

// RequiredBy maps a service to those that directly require it.
func (p *Plan) RequiredBy() map[string][]string {
	requiredBy := make(map[string][]string)
	for name, config := range p.Configs {
		for _, required := range config.Requires {
			requiredBy[required] = append(requiredBy[required], name)
		}
	}
	return requiredBy
}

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

// Step is a service's place in a start. A stop takes the same steps backwards.
type Step struct {
	*Config
	// WaitsFor names services of earlier steps.
	WaitsFor []string
	// Needs names the services of the request that it requires, directly or
	// through others that are not in the request, such as a job that is done.
	Needs []string
}

// Order arranges the services of one request. Each waits for those that it
// comes after, and for those that it requires, unless that would close a cycle.
func (p *Plan) Order(configs []*Config) []Step {
	g := newGraph(configs)
	needs := make([][]string, len(g.configs))
	for i, config := range g.configs {
		for _, required := range closure(config.Requires, func(name string) []string {
			if _, chosen := g.index[name]; chosen || p.Configs[name] == nil {
				return nil
			}
			return p.Configs[name].Requires
		}) {
			j, chosen := g.index[required]
			if !chosen {
				continue
			}
			needs[i] = append(needs[i], required)
			if !slices.Contains(g.waits[i], j) && !g.reaches(j, i) {
				g.waits[i] = append(g.waits[i], j)
			}
		}
	}
	sorted, _ := g.sort()
	steps := make([]Step, len(sorted))
	placed := make([]bool, len(sorted))
	for n, i := range sorted {
		steps[n].Config, steps[n].Needs = g.configs[i], needs[i]
		for _, j := range g.waits[i] {
			// A service that has left the plan may be ordered against the new one.
			if placed[j] {
				steps[n].WaitsFor = append(steps[n].WaitsFor, g.configs[j].Name)
			}
		}
		placed[i] = true
	}
	return steps
}

// orderCycle returns a cycle of "after" and "before", with its first name
// repeated at the end, or nil.
func orderCycle(configs map[string]*Config) []string {
	involved := make(map[*Config]bool)
	for _, config := range configs {
		for _, name := range slices.Concat(config.After, config.Before) {
			if other := configs[name]; other != nil {
				involved[config], involved[other] = true, true
			}
		}
	}
	_, cycle := newGraph(slices.Collect(maps.Keys(involved))).sort()
	return cycle
}

// graph says which services wait for which, by their index in order of name.
type graph struct {
	configs []*Config
	index   map[string]int
	waits   [][]int
	marks   []int // the search that last saw each node
	search  int
}

// newGraph has the edges of "after" and "before".
func newGraph(configs []*Config) *graph {
	g := &graph{
		configs: sorting.By(slices.Clone(configs), func(a, b *Config) int { return cmp.Compare(a.Name, b.Name) }),
		index:   make(map[string]int, len(configs)),
		waits:   make([][]int, len(configs)),
		marks:   make([]int, len(configs)),
	}
	for i, config := range g.configs {
		g.index[config.Name] = i
	}
	for i, config := range g.configs {
		for _, name := range config.After {
			if j, ok := g.index[name]; ok && j != i {
				g.waits[i] = append(g.waits[i], j)
			}
		}
		for _, name := range config.Before {
			if j, ok := g.index[name]; ok && j != i {
				g.waits[j] = append(g.waits[j], i)
			}
		}
	}
	for i := range g.waits {
		slices.Sort(g.waits[i])
		g.waits[i] = slices.Compact(g.waits[i])
	}
	return g
}

// reaches reports whether from waits for to, at any remove.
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

// sort puts each node after those that it waits for, and gives the first cycle
// that made that impossible.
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
		marks[i], path = onPath, append(path, i)
		for _, j := range g.waits[i] {
			visit(j)
		}
		marks[i], path, sorted = done, path[:len(path)-1], append(sorted, i)
	}
	for i := range g.configs {
		visit(i)
	}
	return sorted, cycle
}
