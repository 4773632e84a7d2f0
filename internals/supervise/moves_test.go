package supervise

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"gopkg.in/yaml.v3"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// This file has the ordinary histories, in which any service may have any config and every fault ceases in the end.
// deploys_test.go has the other kind.

// boot starts the daemon with a random plan. Time does not always pass afterwards, so the first move may find the
// services still starting.
func (w *world) boot() {
	if oneIn(w.random, 2) {
		w.checkEntries["shared"] = probeOf(anyVersion)
	}
	for _, name := range serviceNames[:pick(w.random, 1, 2, 3, 4, 4)] {
		s := randomService(w.random, name)
		if oneIn(w.random, 2) {
			s.Environment["MANNER"] = "plain"
		}
		w.edit(func(entries map[string]*plan.Service) { entries[name] = s })
	}
	// Sometimes the processes of an earlier daemon take a while to end.
	leftoversLast := pick(w.random, 0, 0, 0, time.Second)
	w.after(leftoversLast, func() { w.step(Cleared{}) })
	w.request(client.ServiceActionAutostart)
	w.pass(pick(w.random, 0, 5*time.Second, 5*time.Second))
}

// edit changes the services in the plan, and tells the core. Random changes can make a plan that is not valid, and
// edit then does nothing, as the daemon would refuse such a layer.
func (w *world) edit(change func(map[string]*plan.Service)) {
	entries := make(map[string]*plan.Service)
	maps.Copy(entries, w.plan.Services)
	change(entries)
	sections := plan.Sections{Services: entries, Checks: maps.Clone(w.checkEntries)}
	p, err := w.plan.Restack([]*plan.Layer{{Label: "all", Document: plan.Document{Sections: sections}}})
	if err != nil {
		return
	}
	for _, name := range serviceNames {
		if w.traced && p.Configs[name] != w.plan.Configs[name] {
			w.tracef("> plan %s: %s %v", name, oneLineYAML(p.Services[name]), portsOf(p.Configs[name]))
		}
	}
	w.plan = p
	for name, s := range w.services {
		if config := p.Configs[name]; config != nil && config.Schedule == nil {
			s.hadNoSchedule = true
		}
	}
	w.step(PlanChanged{p, w.readAll(ToRead(p))})
}

// oneLineYAML words a service's entry for the trace. It ignores errors, because they could only spoil that trace.
func oneLineYAML(entry *plan.Service) string {
	var node yaml.Node
	_ = node.Encode(entry)
	node.Style = yaml.FlowStyle
	text, _ := yaml.Marshal(&node)
	return strings.TrimSpace(string(text))
}

// portsOf words a config's port for the trace. The config may be nil.
func portsOf(config *plan.Config) string {
	if config == nil || config.Ports["p"] == nil {
		return ""
	}
	return config.Ports["p"].String()
}

// editService changes a service's entry, if the plan has one. It changes a copy, because the old plan still points
// to the original.
func (w *world) editService(name string, change func(*plan.Service)) {
	if old := w.plan.Services[name]; old != nil {
		s := *old
		change(&s)
		w.edit(func(entries map[string]*plan.Service) { entries[name] = &s })
	}
}

// These are the choices that a move picks from. A value that is listed twice is twice as likely.
var (
	singleActions = []client.ServiceAction{
		client.ServiceActionStart,
		client.ServiceActionStop, client.ServiceActionStop,
		client.ServiceActionRestart, client.ServiceActionRestart,
		client.ServiceActionReload,
	}
	twinActions = []client.ServiceAction{
		client.ServiceActionStart, client.ServiceActionStop, client.ServiceActionRestart, client.ServiceActionReplan,
	}
	suddenExits = []process.Exit{{Code: 0}, {Code: 1}, {Code: 137, Signal: unix.SIGKILL}}
	// Most pauses are short, so that the next move comes while the core is still busy with the last.
	pausesAfterMove = []time.Duration{
		0, 0, 3 * time.Millisecond, 30 * time.Millisecond, 300 * time.Millisecond, 1100 * time.Millisecond,
		3 * time.Second,
	}
)

// move does one random thing to the world, and lets some time pass.
func (w *world) move(random *rand.Rand) {
	name := pick(random, serviceNames...)
	w.moves++
	w.lastMove = w.now
	switch roll := random.IntN(100); {
	case roll < 4:
		w.editService(name, func(s *plan.Service) { s.Requires = []string{pick(random, serviceNames...)} })
	case roll < 22:
		w.editService(name, func(s *plan.Service) {
			s.Environment = map[string]string{"MANNER": randomManner(random), "V": fmt.Sprint(random.IntN(3))}
		})
		if !oneIn(random, 4) {
			w.request(client.ServiceActionReplan)
		}
	case roll < 27:
		w.edit(func(entries map[string]*plan.Service) { entries[name] = randomService(random, name) })
	case roll < 30:
		w.edit(func(entries map[string]*plan.Service) { delete(entries, name) })
	case roll < 33:
		w.editService(name, func(s *plan.Service) { s.Startup = pick(random, plan.Enabled, plan.Disabled) })
	case roll < 37:
		w.swapPorts(name, pick(random, serviceNames...))
		w.request(client.ServiceActionReplan)
	case roll < 47:
		w.request(client.ServiceActionReplan)
	case roll < 66:
		w.request(pick(random, singleActions...), name)
	case roll < 70:
		w.requestTwice(pick(random, twinActions...), name)
	case roll < 75:
		w.abortAnyChange(random)
	case roll < 83:
		if p := w.service(name).live(); p != nil {
			w.exit(p, pick(random, suddenExits...))
		}
	case roll < 87:
		w.failCheck(random, name)
	case roll < 89:
		if p := w.service(name).live(); p != nil && len(p.config.Listen) > 0 {
			w.loseSocket(p)
		}
	case roll < 97:
		w.write(name, pick(random, "one", "two", "three", badContents, brokenContents))
	case roll < 98:
		w.editFile(w.service(name))
	default:
		w.service(name).made = oneIn(random, 2)
	}
	w.pass(pick(random, pausesAfterMove...))
	// An occasional long pause lets checkTasksEnd find a task that is stuck.
	if oneIn(random, 40) {
		w.pass(taskLimit + time.Second)
	}
}

// abortAnyChange aborts one of the open changes, if there is one. The ids are sorted so that a seed replays.
func (w *world) abortAnyChange(random *rand.Rand) {
	if open := slices.Sorted(maps.Keys(w.changes)); len(open) > 0 {
		w.abort(pick(random, open...))
	}
}

// failCheck tells the core that a check wants a service restarted. Sometimes the failure is about the process
// before the present one, as when a probe ends late.
func (w *world) failCheck(random *rand.Rand, name string) {
	w.tracef("> check of %s fails", name)
	view := w.service(name).view
	generationsAgo := pick[uint64](random, 0, 0, 1)
	w.step(CheckFailed{
		Copy:            checkrules.Copy{Service: name},
		Check:           "up",
		Action:          plan.Restart,
		Reason:          "check failed",
		Generation:      view.Generation - generationsAgo,
		RevisionReloads: view.RevisionReloads,
	})
}

// swapPorts exchanges the ports of two services in a single change to the plan. If the first service would gain no
// other port by that, it gets a random one.
func (w *world) swapPorts(one, other string) {
	a, b := w.plan.Services[one], w.plan.Services[other]
	if a == nil || b == nil || a.Ports == nil {
		return
	}
	newA, newB := *a, *b
	newA.Ports, newB.Ports = b.Ports, a.Ports
	if b.Ports == nil || a == b {
		newA.Ports = map[string]*plan.Port{"p": randomPort(w.random)}
	}
	w.edit(func(entries map[string]*plan.Service) { entries[other], entries[one] = &newB, &newA })
}

// calm ends every fault and lets the world come to rest. It sends no request, so the core must recover by itself.
func (w *world) calm() {
	w.tracef("> calm")
	w.faulty = false
	w.lastMove = w.now
	for _, name := range serviceNames {
		s := w.service(name)
		if slices.Contains([]string{badContents, brokenContents, sickContents}, s.contents) {
			w.write(name, "mended")
		}
		for _, p := range slices.Clone(s.processes) {
			if p.manner == "hangs" && p.isLive() {
				w.sayReady(p)
			}
		}
	}
	w.pass(taskLimit)
	// A scheduled job would never come to rest, so each schedule is removed once it has been checked.
	for _, name := range serviceNames {
		w.checkScheduleIsKept(w.service(name))
		w.editService(name, func(s *plan.Service) { s.Every = "" })
	}
	w.pass(2 * time.Minute)
}

// finish ends a history of either kind with a shutdown. One ordinary history in five has no calm before that, so
// that shutdowns meet faults too.
func (w *world) finish() {
	w.moves++
	switch {
	case w.hasCopies:
		w.finishCopies()
	case w.isDeploy:
		w.finishDeploy()
	case !oneIn(w.random, 5) && !w.closed:
		w.calm()
		if !w.closed {
			w.checkAtRest()
			w.checkFilesAtRest()
			w.checkThatAReplanMendsAll()
		}
	}
	w.tracef("> shutdown")
	w.closed = true
	w.lastMove = w.now
	w.step(BarStarts{})
	w.pass(pick(w.random, 0, 5*time.Millisecond))
	w.step(Shutdown{Reason: "test"})
	w.pass(taskLimit)
	w.checkNothingIsLeft()
}
