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
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

var serviceNames = []string{"a", "b", "c", "d"}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func oneIn(random *rand.Rand, n int) bool { return random.IntN(n) == 0 }

// randomManner is how a config's processes behave for as long as there are faults.
func randomManner(random *rand.Rand) string {
	if oneIn(random, 2) {
		return "plain"
	}
	return pick(random, "crashes", "hangs", "fades", "quits", "missing", "stubborn", "forks", "launches", "writes",
		"unkillable", "refused", "stalls", "unsignallable", "sick")
}

func randomService(random *rand.Rand, name string) *plan.Service {
	s := &plan.Service{
		Override:     plan.Replace,
		Command:      pick(random, "serve "+name, "serve "+name, "serve"),
		Startup:      pick(random, plan.Enabled, plan.Enabled, plan.Disabled),
		Environment:  map[string]string{"MANNER": randomManner(random), "V": "0"},
		OnFailure:    pick(random, plan.Restart, plan.Restart, plan.Ignore),
		KillDelay:    new(time.Second),
		BackoffDelay: new(pick(random, 0, 300*time.Millisecond, 300*time.Millisecond, time.Second)),
		BackoffLimit: new(4 * time.Second),
		AutoReplan:   new(oneIn(random, 4)),
	}
	if *s.BackoffDelay == 0 {
		s.BackoffDelay = new(time.Millisecond)
		s.BackoffFactor = new(20.0)
	}
	for _, other := range serviceNames {
		// Mostly in one direction, as a cycle of "after" is refused.
		if other < name && oneIn(random, 2) || other > name && oneIn(random, 16) {
			list := pick(random, &s.Requires, &s.Requires, &s.After)
			*list = append(*list, other)
		}
	}
	if oneIn(random, 3) {
		s.Watch = []string{"/" + name}
		s.ReloadSignal = pick[plan.Signal](random, "", "SIGHUP")
		s.ReloadCommand = pick(random, "", "", "reload")
	}
	if oneIn(random, 8) {
		s.EnvFiles = []string{"/" + name}
	}
	if oneIn(random, 5) {
		s.Files = map[string]*plan.FileEntry{"/etc/" + name: {Source: "/" + name}}
		s.ReloadSignal = pick[plan.Signal](random, "", "SIGHUP")
	}
	s.Preflight = pick(random, "", "", "check")
	s.StopCommand = pick(random, "", "", "", "halt")
	s.StopSignal = pick(random, "", "", "", "", "", plan.NoSignal)
	if oneIn(random, 5) {
		s.RestartLimit = &plan.Restarts{
			Count:  new(2),
			Within: new(20 * time.Second),
			Then:   pick(random, plan.Fail, plan.Fail, plan.Fail, plan.Exit),
		}
	}
	if oneIn(random, 40) {
		s.OnFailure = plan.Exit
	}
	if oneIn(random, 4) {
		s.Type = plan.Oneshot
		s.Every = pick[plan.Interval](random, "", "", "2s")
		s.JobTimeout = pick(random, nil, new(4*time.Second))
		s.Creates = pick(random, "", "", "/made/"+name)
		return s
	}
	if oneIn(random, 4) {
		s.OnCheckFailure = map[string]plan.Action{"shared": plan.Restart}
	}
	s.OnSuccess = pick(random, plan.Restart, plan.Restart, plan.Ignore)
	s.Ready = pick(
		random,
		nil,
		&plan.Ready{Delay: new(100 * time.Millisecond)},
		&plan.Ready{Notify: true, Timeout: new(2 * time.Second)},
	)
	if oneIn(random, 2) {
		s.Update = &plan.Update{
			Order:     pick(random, plan.StopFirst, plan.JobsFirst, plan.StartFirst, plan.StartFirst),
			OnFailure: pick(random, plan.Retry, plan.Rollback),
			Monitor:   new(3 * time.Second),
		}
	}
	if oneIn(random, 2) {
		s.Ports = map[string]*plan.Port{"p": randomPort(random)}
		if oneIn(random, 2) || s.Update != nil && s.Update.Order == plan.StartFirst {
			s.Listen = []string{"p"}
		}
	}
	return s
}

func randomPort(random *rand.Rand) *plan.Port {
	n := 1 + random.IntN(5)
	return &plan.Port{First: n, Last: n, Protocol: plan.TCP}
}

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
	w.after(pick(w.random, 0, 0, 0, time.Second), func() { w.step(Cleared{}) })
	w.request(client.ServiceActionAutostart)
	w.pass(pick(w.random, 0, 5*time.Second, 5*time.Second))
}

// edit changes the plan, unless the result is not valid.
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
			var node yaml.Node
			_ = node.Encode(p.Services[name]) // only for the trace
			node.Style = yaml.FlowStyle
			text, _ := yaml.Marshal(&node)
			w.tracef("> plan %s: %s %v", name, strings.TrimSpace(string(text)), portsOf(p.Configs[name]))
		}
	}
	w.plan = p
	for name, s := range w.services {
		s.hadNoSchedule = s.hadNoSchedule || p.Configs[name] != nil && p.Configs[name].Schedule == nil
	}
	w.step(PlanChanged{p, w.readAll(ToRead(p))})
}

func portsOf(config *plan.Config) string {
	if config == nil || config.Ports["p"] == nil {
		return ""
	}
	return config.Ports["p"].String()
}

// editService changes a copy of a service's entry, if it has one.
func (w *world) editService(name string, change func(*plan.Service)) {
	if old := w.plan.Services[name]; old != nil {
		s := *old
		change(&s)
		w.edit(func(entries map[string]*plan.Service) { entries[name] = &s })
	}
}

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
		w.request(pick(random, client.ServiceActionStart, client.ServiceActionStop, client.ServiceActionStop,
			client.ServiceActionRestart, client.ServiceActionRestart, client.ServiceActionReload), name)
	case roll < 70:
		w.requestTwice(
			pick(
				random,
				client.ServiceActionStart,
				client.ServiceActionStop,
				client.ServiceActionRestart,
				client.ServiceActionReplan,
			),
			name,
		)
	case roll < 75:
		if open := slices.Sorted(maps.Keys(w.changes)); len(open) > 0 {
			w.abort(pick(random, open...))
		}
	case roll < 83:
		if p := w.service(name).live(); p != nil {
			w.exit(
				p,
				pick(random, process.Exit{}, process.Exit{Code: 1}, process.Exit{Code: 137, Signal: unix.SIGKILL}),
			)
		}
	case roll < 87:
		w.tracef("> check of %s fails", name)
		view := w.service(name).view
		w.step(CheckFailed{
			Service: name, Check: "up", Action: plan.Restart, Reason: "check failed",
			Generation: view.Generation - pick[uint64](random, 0, 0, 1), RevisionReloads: view.RevisionReloads,
		})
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
	w.pass(
		pick(
			random,
			0,
			0,
			3*time.Millisecond,
			30*time.Millisecond,
			300*time.Millisecond,
			1100*time.Millisecond,
			3*time.Second,
		),
	)
	if oneIn(random, 40) {
		w.pass(taskLimit + time.Second)
	}
}

func (w *world) swapPorts(one, other string) {
	a, b := w.plan.Services[one], w.plan.Services[other]
	if a == nil || b == nil || a.Ports == nil {
		return
	}
	newA, newB := *a, *b
	if newA.Ports, newB.Ports = b.Ports, a.Ports; b.Ports == nil || a == b {
		newA.Ports = map[string]*plan.Port{"p": randomPort(w.random)}
	}
	w.edit(func(entries map[string]*plan.Service) { entries[other], entries[one] = &newB, &newA })
}

// finish ends the history with a shutdown: at once, or after the faults have ceased.
func (w *world) finish() {
	w.moves++
	if w.isDeploy {
		w.finishDeploy()
	} else if !oneIn(w.random, 5) && !w.closed {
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
	w.step(Shutdown{"test"})
	w.pass(taskLimit)
	w.checkNothingIsLeft()
}
