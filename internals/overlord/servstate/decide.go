package servstate

import (
	"fmt"
	"maps"
	"slices"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// verb is what a replan does to a service.
type verb int

const (
	leave verb = iota
	await      // a start is under way
	start
	reload
	restart
	stop
)

// step is a verb and its reason.
type step struct {
	verb    verb
	cause   cause
	changed plan.Changes
}

// situation is everything that a replan goes by. Files are read before it is made.
type situation struct {
	plan *plan.Plan
	// have lacks the services that no request has touched.
	have map[string]*service
	// want lacks the services whose new config is unusable: a file cannot be
	// read, or the preflight fails. If they run, they are left as they are.
	want map[string]*plan.Effective
}

var (
	untouched    = new(service)
	removedInput = plan.Changes{"removed"}
	isEnabled    = cause{text: "replan (it is enabled)"}
	isOwed       = cause{text: "replan (its last restart was held)"}
)

// decide is replan, as a pure function: the steps that bring the services in
// scope to the plan, and those that others must take with them.
func (x situation) decide(scope []string) map[string]step {
	steps := make(map[string]step)
	var restarting []string
	for _, name := range scope {
		if s := x.decideAlone(name); s.verb != leave {
			steps[name] = s
			if s.verb == restart {
				restarting = append(restarting, name)
			}
		}
	}
	if len(restarting) > 0 {
		x.addDependants(steps, restarting)
	}
	x.addRequired(steps)
	return steps
}

func (x situation) decideAlone(name string) step {
	config, have, want := x.plan.Configs[name], x.service(name), x.want[name]
	changed := x.changes(name)
	switch {
	case config == nil && !have.idle():
		return step{stop, cause{text: "removed from the plan"}, removedInput}
	case config == nil:
		return step{}
	case have.alive() && len(changed) > 0 && have.canReload(want, changed):
		return step{reload, configChanged(changed), changed}
	case have.alive() && len(changed) > 0:
		return step{restart, configChanged(changed), changed}
	case have.phase == starting, have.launching():
		return step{verb: await}
	case have.alive(), have.doneFor(want):
		return step{}
	case len(changed) > 0 && (config.Enabled || have.retrying() || have.owed):
		return step{start, configChanged(changed), changed}
	case config.Enabled:
		return step{verb: start, cause: isEnabled}
	case have.owed:
		return step{verb: start, cause: isOwed}
	}
	return step{}
}

// addDependants restarts what runs and requires a service that restarts.
func (x situation) addDependants(steps map[string]step, restarting []string) {
	requiredBy := x.plan.RequiredBy()
	slices.Sort(restarting)
	for ; len(restarting) > 0; restarting = restarting[1:] {
		required := restarting[0]
		for _, name := range slices.Sorted(slices.Values(requiredBy[required])) {
			if steps[name].verb != restart && x.service(name).alive() && x.want[name] != nil {
				why := cause{kind: ByDependency, text: fmt.Sprintf("it requires %q, which is being replaced", required)}
				steps[name] = step{restart, why, x.changes(name)}
				restarting = append(restarting, name)
			}
		}
	}
}

// addRequired starts what is not running, and is required by a service that starts.
func (x situation) addRequired(steps map[string]step) {
	var queue []string
	reached := make(map[string]bool)
	for _, name := range slices.Sorted(maps.Keys(steps)) {
		if verb := steps[name].verb; verb == start || verb == restart {
			queue, reached[name] = append(queue, name), true
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, name := range x.plan.Configs[queue[0]].Requires {
			if reached[name] {
				continue
			}
			queue, reached[name] = append(queue, name), true
			switch have := x.service(name); {
			case steps[name].verb != leave, have.phase == running, have.doneFor(x.want[name]):
			case have.phase == starting, have.launching():
				steps[name] = step{verb: await}
			default:
				steps[name] = step{start, requiredBy(queue[0]), x.changes(name)}
			}
		}
	}
}

func requiredBy(name string) cause {
	return cause{kind: ByDependency, text: fmt.Sprintf("required by %q", name)}
}

func (x situation) service(name string) *service {
	if have := x.have[name]; have != nil {
		return have
	}
	return untouched
}

// changes is how the plan differs from what the service last ran with.
func (x situation) changes(name string) plan.Changes {
	have, want := x.service(name), x.want[name]
	if have.active == nil || want == nil {
		return nil
	}
	return want.ChangedFrom(have.active)
}

// everyone names the services in the plan, and those that have left it.
func (x situation) everyone() []string {
	names := slices.AppendSeq(make([]string, 0, len(x.plan.Configs)), maps.Keys(x.plan.Configs))
	for name := range x.have {
		if x.plan.Configs[name] == nil {
			names = append(names, name)
		}
	}
	return names
}

// previewActions has the verbs that touch a service.
var previewActions = [...]client.PreviewAction{
	start:   client.PreviewStart,
	reload:  client.PreviewReload,
	restart: client.PreviewRestart,
	stop:    client.PreviewStop,
}
