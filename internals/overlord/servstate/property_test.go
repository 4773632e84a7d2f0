package servstate

import (
	"errors"
	"testing"

	"pgregory.net/rapid"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/testutil"
)

var someKeys = rapid.SampledFrom([]string{
	"", "startup: enabled", "startup: enabled, command: other", "on-success: ignore", "on-failure: ignore", "ready: {port: 1}", "type: oneshot", "type: oneshot, on-failure: restart",
})

// Whatever happens, in whatever order: there is never a second copy, no phase
// is a dead end, and every waiter is answered.
func TestNoOrderOfEventsBreaksAService(t *testing.T) {
	testutil.Property(t, func(t *rapid.T) {
		w := newWorld(someKeys.Draw(t, "keys"))
		mustRest := false
		when := func(possible func() bool, happen func(*rapid.T)) func(*rapid.T) {
			return func(t *rapid.T) {
				if !possible() {
					t.Skip()
				}
				happen(t)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"start":   func(*rapid.T) { w.start(); mustRest = false },
			"replan":  func(*rapid.T) { w.replan(); mustRest = false },
			"stop":    func(*rapid.T) { w.stop(); mustRest = true },
			"replace": func(*rapid.T) { w.replace() },
			"hold":    func(*rapid.T) { w.on(deferred{ticket: w.tickets, repose: held}) },
			"queue":   func(*rapid.T) { w.on(deferred{ticket: w.tickets, repose: queued}) },
			"doom":    func(*rapid.T) { w.on(doomed{w.ticket(), w.gen}) },
			"retime":  func(*rapid.T) { w.on(retimed{true}) },
			"abort":   func(*rapid.T) { w.on(abortAsked{w.tickets}) },
			"trip":    func(*rapid.T) { w.trip(plan.Restart) },
			"ready":   func(*rapid.T) { w.on(probed{gen: w.gen}) },
			"plan":    func(t *rapid.T) { w.plan(someKeys.Draw(t, "keys")).on(replanned{}) },
			"remove":  when(func() bool { return w.service.config != nil }, func(*rapid.T) { w.moment.config = nil }),
			"program": func(t *rapid.T) { w.spawnErr = rapid.SampledFrom([]error{nil, nil, errors.New("gone")}).Draw(t, "err") },
			"timer":   when(func() bool { return w.timer != 0 }, func(*rapid.T) { w.tick() }),
			"exit": when(func() bool { return w.leaders > 0 }, func(t *rapid.T) {
				w.exitLeaving(rapid.IntRange(0, 1).Draw(t, "code"), rapid.Bool().Draw(t, "workers"))
			}),
			"workers": when(func() bool { return w.leaders == 0 && w.hasGroup }, func(*rapid.T) { w.workersExit() }),
			"": func(t *rapid.T) {
				switch {
				case w.violation != "":
					t.Fatal(w.violation)
				case w.leader != (w.leaders == 1) || (w.group != 0) != w.hasGroup:
					t.Fatal("it has lost track of its process")
				case (w.phase == stopping || w.phase == backoff) && w.timer == 0:
					t.Fatal("it waits with no timer")
				case mustRest && w.meantToRun():
					t.Fatal("it runs again after a stop")
				case w.stoppers > 0 && w.phase != stopping, w.starters > 0 && (!w.meantToRun() || w.phase == running && w.doomedBy == 0):
					t.Fatal("a waiter will never be answered")
				case w.logged(" restarting: ") != int(max(w.gen, 1)-1):
					t.Fatal("the log does not have one line for each restart")
				}
				if config := w.moment.config; config != nil {
					checkReasons(t, w, standing{service: &w.service, config: config, want: config.With(plan.Files{})})
				}
			},
		})
	})
}

// checkReasons holds a service's part of the status beside its entry in the
// listing: it is ok only if nothing there is amiss, and no fault hides another.
func checkReasons(t *rapid.T, w *world, s standing) {
	info, states := s.info(), make(map[client.State]bool)
	for _, reason := range s.reasons(w.now) {
		states[reason.Status] = true
	}
	badExit := w.lastExit != nil && w.lastExit.Code != 0 && !w.lastExit.asked
	switch {
	case info.Stale && !states[client.StateStale],
		w.phase == starting && !states[client.StateStarting],
		info.Current == client.ServiceError && badExit && !states[client.StateFailed],
		info.Current == client.ServiceBackoff && badExit && !states[client.StateDegraded],
		s.wanted() && w.phase == stopped && w.repose != exitedCleanly && w.repose != jobDone && len(states) == 0,
		w.phase == running && !info.Stale && len(states) > 0:
		t.Fatalf("%+v has the states %v", info, states)
	}
}
