package checkrules

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	. "gopkg.in/check.v1"
	"pgregory.net/rapid"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/testutil"
)

func Test(t *testing.T) { TestingT(t) }

const period, threshold = 10 * time.Second, 3

// world drives one check through its rules on a fake clock. It stands in for the runner and for the service
// manager. Its methods return the world, so that a scenario can be written as a chain of calls.
type world struct {
	Check
	now, due time.Time
	// extra is when the last probe outside the check's period was due. One is made as soon as a new process is ready.
	extra time.Time
	// saved is the old definition that the check last asked to have stored, so that it can come back if a new one
	// fails.
	saved *plan.Check
	// wantsRollback applies to each service that is bound from then on.
	wantsRollback bool
	services      map[string]Service
	// actions has each action that the check asked for, as "ACTION SERVICE GENERATION".
	actions []string
	// changes has "failed" or "recovered" for each time that clients who follow the check through the API are told so.
	changes []string
	log     []string
	change  client.ChangeKind
}

func newWorld(edit func(*plan.CheckConfig), bindings ...plan.Binding) *world {
	w := &world{now: time.Unix(1e9, 0), services: make(map[string]Service)}
	return w.define(edit, bindings...)
}

func restarts(service string) plan.Binding {
	return plan.Binding{Service: service, Action: plan.Restart}
}

// bound returns a world whose check restarts the service "web", which has just been started.
func bound() *world { return newWorld(nil, restarts("web")).spawn("web", Service{}) }

func (w *world) define(edit func(*plan.CheckConfig), bindings ...plan.Binding) *world {
	probe := &plan.CheckConfig{Name: "up", Enabled: true, Period: period, Threshold: threshold}
	if edit != nil {
		edit(probe)
	}
	def := definition{config: probe}
	var states []Service
	for _, b := range bindings {
		def.bound = append(def.bound, binding{Binding: b, wantsRollback: w.wantsRollback})
		states = append(states, w.services[b.Service])
	}
	return w.on(func(t *Transition) { t.define(def, states) })
}

func (w *world) on(ev Event) *world {
	var effects []Effect
	w.Check, effects = w.Next(ev, w.now)
	for _, e := range effects {
		switch e := e.(type) {
		case ScheduleExtra:
			w.extra = e.At
		case SaveTrial:
			w.saved = e.Previous
		case Schedule:
			w.due = e.At
		case TakeAction:
			w.actions = append(w.actions, fmt.Sprint(e.Action, " ", e.Service, " ", e.Generation))
		case Log:
			w.log = append(w.log, e.Text)
		case BeginChange:
			w.change = e.Kind
		case EndChange:
			if e.Err != nil {
				w.changes = append(w.changes, "failed")
			} else if w.change == client.KindRecoverCheck {
				w.changes = append(w.changes, "recovered")
			}
		}
	}
	return w
}

func (w *world) set(name string, s Service) *world {
	s.Name = name
	w.services[name] = s
	return w.on(func(t *Transition) { t.serviceChanged(s) })
}

// spawn starts a new process of a service.
func (w *world) spawn(name string, s Service) *world {
	s.Generation = w.services[name].Generation + 1
	s.StartedAt = w.now
	s.Alive = true
	s.Restartable = true
	return w.set(name, s)
}

// started starts a new process of each service, for a reason that has nothing to do with the check.
func (w *world) started(names ...string) *world {
	for _, name := range names {
		w.spawn(name, Service{})
	}
	return w
}

func (w *world) stopCheck() *world { return w.on((*Transition).Stop) }

func (w *world) startCheck() *world { return w.on((*Transition).Start) }

// restarted starts a new process of "web", as the result of the check's action.
func (w *world) restarted() *world { return w.spawn("web", Service{RestartedBy: "up"}) }

func (w *world) stopService(name string) *world {
	s := w.services[name]
	s.Alive = false
	s.Restartable = false
	s.StoppedOnRequest = true
	return w.set(name, s)
}

func (w *world) after(d time.Duration) *world {
	w.now = w.now.Add(d)
	return w
}

// result moves the clock to the next probe, and ends that probe with err.
func (w *world) result(err error) *world {
	if w.due.After(w.now) {
		w.now = w.due
	}
	w.due = w.now.Add(w.config.Period)
	return w.on(func(t *Transition) { t.probed(Probe{Run: w.run, Began: w.now, Err: err}) })
}

func (w *world) pass() *world { return w.result(nil) }

func (w *world) fail(times int) *world {
	for range times {
		w.result(errors.New("refused"))
	}
	return w
}

// failUntilRestart fails probes until the check restarts "web", and returns how long that took.
func (w *world) failUntilRestart() time.Duration {
	began := w.now
	for before := len(w.actions); len(w.actions) == before; {
		w.fail(1)
	}
	defer w.restarted()
	return w.now.Sub(began)
}

type rulesSuite struct{}

var _ = Suite(&rulesSuite{})

func (*rulesSuite) TestCounts(c *C) {
	slow := func(p *plan.CheckConfig) { p.StartPeriod = 25 * time.Second }
	once := plan.Binding{Service: "web", Action: plan.RestartOnce}
	ignores := plan.Binding{Service: "web", Action: plan.Ignore}
	disable := func(p *plan.CheckConfig) { p.Enabled = false }
	move := func(p *plan.CheckConfig) { p.Endpoint = "new" }
	probeOfFirstRun := func(t *Transition) { t.probed(Probe{Run: 1, Err: errors.New("old")}) }
	for _, t := range []struct {
		promise               string
		w                     *world
		status                client.CheckStatus
		failures, consecutive int
		actions               string
	}{
		{"a probe that the daemon could not even make does not count",
			bound().result(fmt.Errorf("pipe2: %w", syscall.EMFILE)), "up", 0, 0, ""},
		{"a check begins up", bound(), "up", 0, 0, ""},
		{"a pass resets the count", bound().fail(2).pass().fail(2), "up", 2, 2, ""},
		{"a check acts at the threshold", bound().fail(3), "down", 3, 3, "restart web 1"},
		{"a check acts once for each process, and the count stays at the threshold",
			bound().fail(9), "down", 3, 9, "restart web 1"},
		{"a restart resets the service's count, but does not make the check up",
			bound().fail(3).restarted(), "down", 0, 3, "restart web 1"},
		{"the new process is restarted too",
			bound().fail(3).restarted().fail(3), "down", 3, 6, "restart web 1, restart web 2"},
		{"any start resets the service's count, and the first probe after it is too early to count",
			bound().fail(2).after(time.Second).started("web").fail(3), "down", 2, 5, ""},
		{"a crash loop cannot look healthy",
			bound().fail(1).after(1).started("web").fail(1).after(1).started("web").fail(1), "down", 0, 3, ""},
		{"a stopped service is left alone", bound().stopService("web").fail(9), "down", 3, 9, ""},
		{"a check that restarts nothing keeps counting", newWorld(nil).fail(9), "down", 9, 9, ""},
		{"restart-once acts once, and keeps counting",
			newWorld(nil, once).started("web").fail(3).restarted().fail(6), "down", 9, 9, "restart-once web 1"},
		{"restart-once acts again in the next outage",
			newWorld(nil, once).started("web").fail(3).restarted().pass().fail(3),
			"down", 3, 3, "restart-once web 1, restart-once web 2"},
		{"each service has its own count, and the highest shows",
			newWorld(nil, restarts("a"), restarts("b")).started("a", "b").fail(2).started("a").fail(1),
			"down", 3, 3, "restart b 1"},
		{"an unchanged check keeps its counts", bound().fail(2).define(nil, restarts("web")), "up", 2, 2, ""},
		{"a check that is only disabled keeps its counts",
			bound().fail(2).define(disable, restarts("web")), "up", 2, 2, ""},
		{"a new definition begins afresh", bound().fail(3).define(move, restarts("web")), "up", 0, 0, "restart web 1"},
		{"an action that is added later still acts",
			newWorld(nil, ignores).started("web").fail(5).define(nil, restarts("web")).fail(1),
			"down", 3, 6, "restart web 1"},
		{"a stopped check keeps its counts", bound().fail(2).stopCheck(), "inactive", 2, 2, ""},
		{"a check that is started again has no counts", bound().fail(2).stopCheck().startCheck(), "up", 0, 0, ""},
		{"a probe from before the check's last start counts for nothing",
			bound().stopCheck().startCheck().on(probeOfFirstRun), "up", 0, 0, ""},
		{"failures in a start period do not count", newWorld(slow).fail(3), "up", 1, 1, ""},
		{"the first pass ends the start period", newWorld(slow).pass().fail(1), "up", 1, 1, ""},
		{"each start of a bound service has a start period",
			newWorld(slow, restarts("web")).pass().pass().pass().started("web").fail(2), "up", 0, 0, ""},
		{"a service that is not ready is in its start period",
			newWorld(nil, restarts("web")).spawn("web", Service{AwaitingReady: true}).fail(9), "up", 0, 0, ""},
	} {
		got := []any{t.w.Status(), t.w.reportedFailures(), t.w.consecutive, strings.Join(t.w.actions, ", ")}
		c.Check(got, DeepEquals, []any{t.status, t.failures, t.consecutive, t.actions}, Commentf("%s", t.promise))
	}
}

func (*rulesSuite) TestOnlyItsOwnRestartMovesTheTimer(c *C) {
	w := bound().fail(3)
	due := w.due
	c.Check(w.after(time.Second).spawn("web", Service{}).due, Equals, due)
	c.Check(w.define(nil, restarts("web")).due, Equals, due)
	c.Check(w.restarted().due, Equals, w.now.Add(period))
}

func (*rulesSuite) TestGraceDoublesUpToTenMinutes(c *C) {
	w := bound()
	var given []int
	for range 11 {
		given = append(given, int(w.failUntilRestart().Seconds()))
	}
	// The first probe after a grace time counts, so a process then has two more periods until the
	// threshold.
	c.Check(given, DeepEquals, []int{
		30, 30, 30, 30, 30 + 20, 60 + 20, 120 + 20, 240 + 20, 480 + 20, 600 + 20, 600 + 20,
	})
	c.Check(w.restarts, Equals, 11)
	c.Check(w.changes, DeepEquals, []string{"failed"})
	c.Check(strings.Join(w.log, "\n"), Matches, `(?s).*gives service "web" a grace time of 30s`+
		`.*not counted towards a restart: service "web" is in a grace time of 30s.*`)
	c.Check(w.inGrace(w.now), Equals, true, Commentf("a fourth restart in a row earns a grace time"))
	c.Check(w.upcoming(w.now.Add(time.Second/2)).String(), Equals, "restart web after 10m0s of grace and 3 more")
}

func (*rulesSuite) TestWhatClearsTheGrace(c *C) {
	for promise, clear := range map[string]func(*world){
		"a reload": func(w *world) {
			reloaded := w.services["web"]
			reloaded.Reloads++
			w.set("web", reloaded)
		},
		"a pass":                            func(w *world) { w.pass() },
		"a requested start or a new config": func(w *world) { w.spawn("web", Service{Deliberate: true}) },
	} {
		w := bound()
		for range 6 {
			w.failUntilRestart()
		}
		clear(w)
		c.Check(w.failUntilRestart(), Equals, threshold*period, Commentf("%s", promise))
	}
}

func (*rulesSuite) TestSaysWhatComesNext(c *C) {
	w := bound()
	c.Check(w.upcoming(w.now).String(), Equals, "")
	c.Check(w.fail(1).upcoming(w.now).String(), Equals, "restart web after 2 more")
	c.Check(w.fail(2).upcoming(w.now).String(), Equals, "restart web now")
	state, _ := w.reason(w.now)
	c.Check(state, Equals, client.StateDegraded)
	c.Check(w.stopService("web").upcoming(w.now).String(), Equals, "")
	state, _ = w.reason(w.now)
	c.Check(state, Equals, client.StateOK, Commentf("its services were all stopped on request"))
}

func TestCountsStayTrueInAnyOrderOfEvents(t *testing.T) {
	counts := regexp.MustCompile(`failure (\d+)/`)
	testutil.Property(t, func(t *rapid.T) {
		w := newWorld(nil, restarts("a"), restarts("b"))
		name := rapid.SampledFrom([]string{"a", "b"})
		// The model keeps the consecutive failures, and the failures against each service's process.
		inARow := 0
		against := map[string]int{}
		t.Repeat(map[string]func(*rapid.T){
			"wait": func(t *rapid.T) { w.after(time.Duration(rapid.IntRange(1, 9).Draw(t, "seconds")) * time.Second) },
			"pass": func(*rapid.T) { w.pass(); inARow = 0; clear(against) },
			"fail": func(t *rapid.T) {
				for range rapid.IntRange(1, 4).Draw(t, "times") {
					before := len(w.actions)
					w.fail(1)
					inARow++
					for name, s := range w.services {
						if w.now.Sub(s.StartedAt) >= period {
							against[name]++
						}
						restart := fmt.Sprint("restart ", name, " ", s.Generation)
						acted := slices.Contains(w.actions[before:], restart)
						due := against[name] == threshold && s.Alive
						if acted != due {
							t.Fatalf("after %d failures against %s, a restart is %v", against[name], name, acted)
						}
					}
				}
			},
			"spawn": func(t *rapid.T) {
				name := name.Draw(t, "name")
				w.spawn(name, Service{})
				against[name] = 0
			},
			"stop":   func(t *rapid.T) { w.stopService(name.Draw(t, "name")) },
			"replan": func(*rapid.T) { w.define(nil, restarts("a"), restarts("b")).on((*Transition).Start) },
			"": func(t *rapid.T) {
				wantDown := inARow >= threshold
				if w.consecutive != inARow || w.down != wantDown || w.reportedFailures() > threshold {
					t.Fatalf("after %d failures in a row it shows %d of %d, down: %v",
						inARow, w.reportedFailures(), w.consecutive, w.down)
				}
				for i, event := range w.changes {
					alternates := event == []string{"failed", "recovered"}[i%2]
					endsInFailure := len(w.changes)%2 == 1
					if !alternates || endsInFailure != w.down {
						t.Fatalf("Juju would hear %v", w.changes)
					}
				}
			},
		})
		for _, match := range counts.FindAllStringSubmatch(strings.Join(w.log, "\n"), -1) {
			n, _ := strconv.Atoi(match[1])
			if n > threshold {
				t.Fatalf("the log says %q", match[0])
			}
		}
	})
}

func (*rulesSuite) TestAStoppedServiceDoesNotPinTheCount(c *C) {
	w := newWorld(nil, restarts("idle"), restarts("web")).started("web", "idle").stopService("idle")
	w.failUntilRestart()
	c.Check(w.reportedFailures(), Equals, 0)
	c.Check(w.fail(1).reportedFailures(), Equals, 1)
}

func (*rulesSuite) TestALineNamesOnlyAFewServices(c *C) {
	var bindings []plan.Binding
	for i := range 100 {
		bindings = append(bindings, restarts(strconv.Itoa(i)))
	}
	c.Check(strings.Count(newWorld(nil, bindings...).fail(1).log[0], "not counted"), Equals, MaxNamed)
}

func (*rulesSuite) TestADrainDoesNotShutTheDaemonDownButAFailingSuccessorDoes(c *C) {
	w := newWorld(nil, plan.Binding{Service: "web", Action: plan.Shutdown}).started("web").pass()
	w.set("web", Service{Generation: 1, IsBeingReplaced: true}).fail(2 * threshold)
	c.Check(w.started("web").fail(threshold-1).actions, HasLen, 0)
	c.Check(w.fail(2*threshold).actions, DeepEquals, []string{"shutdown web 2"})
}
