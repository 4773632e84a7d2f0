package supervise

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/plan"
)

// This file runs the real rules of checks in the simulator's world. Only the probes and the timers are fake.

// anyVersion is the argument of a probe that passes against any process that is not sick.
const anyVersion = "any"

// fakeCheck runs one check, as the daemon's check manager would.
type fakeCheck struct {
	checkrules.Check
	// timer numbers the check's schedules. A probe that an earlier schedule set up sees a newer number, and does
	// not run.
	timer int
}

// probeOf returns a check whose probe passes against a process with the given value in its variable API.
func probeOf(version string) *plan.Check {
	return &plan.Check{
		Override:  plan.Replace,
		Level:     plan.LevelReady,
		Period:    new(700 * time.Millisecond),
		Threshold: 2,
		Exec:      &plan.ExecCheck{Command: plan.Text("probe " + version)},
	}
}

// tellChecks tells the checks of the plan and the services that one step of the core has changed. The table must
// get both together, or a check could briefly have a definition that suits neither the old state nor the new.
func (w *world) tellChecks(effects []Effect) {
	var adopted *plan.Plan
	var changed []checkrules.Service
	for _, effect := range effects {
		switch e := effect.(type) {
		case PlanAdopted:
			adopted = e.Plan
		case ServiceChanged:
			changed = append(changed, e.After.Service)
		case Forgotten:
			changed = append(changed, checkrules.Service{Name: e.Last.Name})
		}
	}
	if adopted == nil && changed == nil {
		return
	}
	for _, u := range w.table.Apply(adopted, changed) {
		if w.checks[u.Check] == nil {
			w.checks[u.Check] = new(fakeCheck)
		}
		if u.Event != nil {
			w.sendToCheck(u.Check, u.Event)
			continue
		}
		// An update with no event means that the check no longer exists.
		w.sendToCheck(u.Check, (*checkrules.Transition).Remove)
		delete(w.checks, u.Check)
	}
}

func (w *world) checkState(name string) *checkrules.Check { return &w.checks[name].Check }

// sendToCheck applies an event to a check, and carries out the effects that matter to the core.
func (w *world) sendToCheck(name string, event checkrules.Event) {
	check := w.checks[name]
	next, effects := check.Next(event, w.now)
	check.Check = next
	for _, effect := range effects {
		switch e := effect.(type) {
		case checkrules.Schedule:
			check.timer++
			w.scheduleProbe(name, check, e.At)
		case checkrules.ScheduleExtra:
			w.after(e.At.Sub(w.now), func() { w.probe(name, check, true) })
		case checkrules.StopProbing:
			check.timer++
		case checkrules.TakeAction:
			w.after(time.Millisecond, func() { w.step(CheckFailed(e.Failure)) })
		case checkrules.SetPending:
			w.after(0, func() { w.step(CheckPending(e)) })
		case checkrules.SetFailing:
			w.after(0, func() { w.step(CheckFailing(e)) })
		case checkrules.SaveTrial:
			w.after(0, func() { w.step(CheckUnproven{Check: name, Trial: e.SavedTrial}) })
			w.savedTrials[name] = e.SavedTrial
			if e.Unproven == nil {
				delete(w.savedTrials, name)
			}
		case checkrules.Log:
			w.tracef("  %s", e.Text)
		case checkrules.Warn:
			// A check warns only when it rejects its new definition.
			w.seen["a check is rolled back"] = true
		}
	}
}

// scheduleProbe has a check probe at the given time and then once each period, until its schedule changes.
func (w *world) scheduleProbe(name string, check *fakeCheck, at time.Time) {
	timer := check.timer
	w.after(at.Sub(w.now), func() {
		if check.timer == timer && !w.closed {
			w.scheduleProbe(name, check, at.Add(check.Config().Period))
			w.probe(name, check, false)
		}
	})
}

// probe tests each service that is bound to a check. The result arrives a moment later, so a process can be
// replaced while its probe is under way.
func (w *world) probe(name string, check *fakeCheck, isExtra bool) {
	if w.checks[name] != check || !check.Running() || w.closed {
		return
	}
	result := checkrules.Probe{Run: check.Run(), Began: w.now, Extra: isExtra}
	for _, service := range serviceNames {
		if check.IsBoundTo(service) && !w.answersProbe(w.service(service), check.Config().Exec.Argv[1]) {
			result.Err = errors.New("the probe fails")
		}
	}
	for _, target := range check.Targets() {
		result.Copies = append(result.Copies, checkrules.CopyProbe{Target: target, Err: w.probeCopy(target)})
	}
	w.after(5*time.Millisecond, func() {
		if w.checks[name] == check {
			w.sendToCheck(name, checkrules.Probed(result))
		}
	})
}

// probeCopy probes the process of one copy, by the definition that the rules have given for it.
func (w *world) probeCopy(target checkrules.Target) error {
	version := target.Config.Exec.Argv[1]
	for _, p := range w.service(target.Name).processes {
		servesVersion := p.ready && p.apiVersion() == version
		passes := version == anyVersion || servesVersion
		if int(p.id) == target.MainPid && !w.isSick(p) && passes {
			return nil
		}
	}
	return errors.New("the probe fails")
}

// answersProbe reports whether a probe for a version passes against a service. During an overlap, any live process
// that shares the held socket may take the connection.
func (w *world) answersProbe(s *fakeService, version string) bool {
	p := s.live()
	if p == nil {
		return version == anyVersion
	}
	for _, other := range s.processes {
		mayAccept := other.isLive() && sharesSocket(p.config.Config, other.config.Config)
		if mayAccept && oneIn(w.random, 2) {
			p = other
		}
	}
	if w.isSick(p) {
		return false
	}
	servesVersion := p.ready && p.apiVersion() == version
	return version == anyVersion || servesVersion
}

// isSick reports whether a process runs, but fails every probe.
func (w *world) isSick(p *fakeProcess) bool {
	hasSickManner := p.manner == "sick" && w.isAfflicted(p)
	return hasSickManner || p.hasFallenSick || p.loaded == sickContents
}

// status returns the worst state of all services and checks.
func (w *world) status() client.State {
	reasons := w.core.Reasons(w.now)
	for _, name := range slices.Sorted(maps.Keys(w.checks)) {
		reasons = append(reasons, w.checks[name].Reasons(w.now)...)
	}
	worst := 0
	for _, reason := range reasons {
		worst = max(worst, slices.Index(client.States(), reason.Status))
	}
	return client.States()[worst]
}

// isHealthy answers as the health route would for the level "ready".
func (w *world) isHealthy() bool {
	for _, check := range w.checks {
		if !check.Running() {
			continue
		}
		if check.Status() == client.CheckDown || check.WarmsUp(w.now) {
			return false
		}
	}
	return w.core.Ready()
}

// apiVersion returns the version that a process serves. A file that holds "api 2" overrides the variable API.
func (p *fakeProcess) apiVersion() string {
	if version, isInFile := strings.CutPrefix(p.loaded, "api "); isInFile {
		return version
	}
	return p.config.Environment["API"]
}
