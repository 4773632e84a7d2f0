package checkrules

import (
	"fmt"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/plan"
)

type tableSuite struct{}

var _ = Suite(&tableSuite{})

// webWith returns a plan in which the check "up" restarts "web", and probes a path on web's port.
func webWith(c *C, port int, path string) *plan.Plan {
	layer, err := plan.Parse("base", "base", fmt.Appendf(nil, `
services:
  web: {override: replace, command: web, ports: {http: %d}, on-check-failure: {up: restart},
    update: {on-failure: rollback}}
checks:
  up: {override: replace, http: {url: "http://web:${ports.http}%s"}}
`, port, path))
	c.Assert(err, IsNil)
	p, err := new(plan.Plan).Restack([]*plan.Layer{layer})
	c.Assert(err, IsNil)
	return p
}

func (w *world) apply(table *Table, p *plan.Plan, services ...Service) *world {
	for _, update := range table.Apply(p, services) {
		w.on(update.Event)
	}
	return w
}

func (*tableSuite) TestTheDefinitionThatATrialGoesBackToFollowsAPortThatMoves(c *C) {
	table, w := NewTable(nil, nil, nil), new(world)
	web := Service{Name: "web", Generation: 1, Alive: true, Restartable: true}
	w.apply(table, webWith(c, 1, "/good"), web).pass()
	w.apply(table, webWith(c, 1, "/typo")).fail(threshold)
	c.Assert(w.config.HTTP.URL, Equals, "http://web:1/good")

	web.Generation++
	web.NewRevision = true
	w.apply(table, webWith(c, 2, "/typo"), web).fail(threshold)
	c.Check(w.config.HTTP.URL, Equals, "http://web:2/good")
	c.Check(w.actions, HasLen, 0)
}
