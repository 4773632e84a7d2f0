package notifystate

import (
	"slices"

	"github.com/pebble/pebble/internals/supervise"
)

// A charm hears of a service with "replicas" as of any other. That service is ready while any copy is, and has exited
// only when the last has. This file makes one view of it from those of its copies.

// copies has the latest view of each copy of one service, by number, and the view that was made from them.
type copies struct {
	views []supervise.View
	whole supervise.View
}

// sumUp takes the view of one copy, and returns that of the whole service.
func (m *Manager) sumUp(view supervise.View) supervise.View {
	c := m.copies[view.Name]
	if c == nil && view.Replica == 0 {
		return view
	}
	if c == nil {
		c = &copies{whole: supervise.EmptyView(view.Name)}
		if first := m.services[view.Name]; first != nil {
			c.whole = first.View
		}
		c.views = []supervise.View{c.whole}
		m.copies[view.Name] = c
	}
	if view == supervise.EmptyView(view.Name) {
		delete(m.copies, view.Name)
		return view
	}
	for len(c.views) <= view.Replica {
		c.views = append(c.views, supervise.View{})
	}
	hasEnded := c.views[view.Replica].Alive && !view.Alive
	c.views[view.Replica] = view

	isAlive := slices.ContainsFunc(c.views, func(v supervise.View) bool { return v.Alive })
	switch {
	case isAlive && !c.whole.Alive:
		// The first copy to start is, for a charm, the service's next process.
		view.Generation = c.whole.Generation + 1
		c.whole = view
	case !isAlive && hasEnded:
		c.whole.Exit = view.Exit
	}
	c.whole.Alive = isAlive
	c.whole.Ready = slices.ContainsFunc(c.views, func(v supervise.View) bool { return v.Ready })
	return c.whole
}
