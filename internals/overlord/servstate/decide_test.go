package servstate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/plan"
)

type decideSuite struct{}

var _ = Suite(&decideSuite{})

func situationOf(p *plan.Plan, have map[string]*service) situation {
	x := situation{plan: p, have: have, want: make(map[string]*plan.Effective)}
	for name, config := range p.Configs {
		files := plan.Files{Watched: make(map[string]string)}
		for _, path := range config.Watch {
			files.Watched[path] = "digest"
		}
		x.want[name] = config.With(files)
	}
	return x
}

func (x situation) outcome() string {
	steps := x.decide(x.everyone())
	var words []string
	for _, name := range slices.Sorted(maps.Keys(steps)) {
		verb := [...]string{await: "await", start: "start", reload: "reload", restart: "restart", stop: "stop"}[steps[name].verb]
		words = append(words, fmt.Sprintf("%s %s%v", verb, name, []string(steps[name].changed)))
	}
	return strings.Join(words, ", ")
}

func (*decideSuite) TestOneService(c *C) {
	const on, changed = "web: {startup: enabled}", "web: {command: new}"
	up := func() *world { return newWorld("").running() }
	for _, t := range []struct {
		promise, entry string
		have           *world
		want           string
	}{
		{"running, same hash", on, up(), ""},
		{"running, with only live keys changed", "web: {kill-delay: 1s, summary: new}", up(), ""},
		{"a start under way is waited for", on, newWorld("").start(), "await web[]"},
		{"running and stale, though disabled", changed, up(), "restart web[command]"},
		{"starting and stale", changed, newWorld("").start(), "restart web[command]"},
		{"only watched files changed", "web: {watch: [/a], reload-signal: HUP}", up(), "reload web[watch./a]"},
		{"but it cannot reload", "web: {watch: [/a]}", up(), "restart web[watch./a]"},
		{"more than watched files changed", "web: {watch: [/a], reload-signal: HUP, user: x}", up(), "restart web[user watch./a]"},
		{"in backoff and enabled", on, up().exit(1), "start web[]"},
		{"in backoff with a changed hash", changed, up().exit(1), "start web[command]"},
		{"in backoff, disabled and unchanged", "web: {}", up().exit(1), ""},
		{"stopped for a restart that was held", "web: {}", up().replace().exit(0).on(deferred{repose: held}), "start web[]"},
		{"unless it was stopped since", "web: {}", up().replace().exit(0).on(deferred{repose: held}).stop(), ""},
		{"never started and enabled", on, newWorld(""), "start web[]"},
		{"stopping and enabled", on, up().stop(), "start web[]"},
		{"stopped and disabled, whatever changed", changed, up().stop().exit(0), ""},
		{"a launcher's group still runs", on, newWorld("on-success: ignore").running().exitLeaving(0, true), ""},
		{"a launcher's group has gone", on, newWorld("on-success: ignore").running().exit(0), "start web[]"},
		{"running and removed", "other: {}", up(), "stop web[removed]"},
		{"in backoff and removed", "other: {}", up().exit(1), "stop web[removed]"},
		{"a job runs once for each hash", "web: {type: oneshot, startup: enabled}", newWorld("type: oneshot").start().exit(0), ""},
		{"and again for a new one", "web: {type: oneshot, startup: enabled, user: x}", newWorld("type: oneshot").start().exit(0), "start web[user]"},
		{"a failed job is retried", "web: {type: oneshot, startup: enabled}", newWorld("type: oneshot").start().exit(1), "start web[]"},
	} {
		c.Check(situationOf(planOf(t.entry), map[string]*service{"web": &t.have.service}).outcome(), Equals, t.want, Commentf("%s", t.promise))
	}
}

func (*decideSuite) TestDependencies(c *C) {
	up := &newWorld("").running().service
	chain := planOf("db: {command: new}", "api: {requires: [db]}", "web: {requires: [api]}", "tool: {after: [db]}")
	x := situationOf(chain, map[string]*service{"db": up, "api": up, "web": up, "tool": up})
	c.Check(x.outcome(), Equals, "restart api[], restart db[command], restart web[]")

	delete(x.want, "db")
	c.Check(x.outcome(), Equals, "", Commentf("a service that is kept from restarting takes nothing with it"))

	x = situationOf(chain, map[string]*service{"db": up})
	c.Check(x.outcome(), Equals, "restart db[command]", Commentf("a stopped dependant stays stopped"))

	x = situationOf(planOf("db: {}", "api: {requires: [db]}", "web: {requires: [api], startup: enabled}"), map[string]*service{"api": up})
	c.Check(x.outcome(), Equals, "start db[], start web[]")
}

func BenchmarkDecide(b *testing.B) {
	for _, n := range []int{100, 1000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			up, have := &newWorld("").running().service, make(map[string]*service)
			var entries []string
			for i := range n {
				entries, have[fmt.Sprint("s", i)] = append(entries, fmt.Sprintf("s%d: {startup: enabled}", i)), up
			}
			x := situationOf(planOf(entries...), have)
			b.ReportAllocs()
			for b.Loop() {
				x.decide(x.everyone())
			}
		})
	}
}
