package supervise

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pebble/pebble/internals/plan"
)

var removedInput = plan.Changes{"removed"}

// replanInput is everything that a replan or a preview goes by.
type replanInput struct {
	plan     *plan.Plan
	services map[string]*service
	// readings has the configs that needed reading.
	readings map[string]Reading
	// scope is the services to bring to the plan, or nil for all.
	scope []string

	// required says, for each service that one which runs or should requires, which one.
	required map[string]string
	steps    map[string]step
}

// decide is replan, as a pure function: the steps that bring the services in
// scope to the plan, and those that others must take with them.
func (x *replanInput) decide() map[string]step {
	x.steps = make(map[string]step)
	x.required = requirements(x.plan, x.shouldRun)
	consider := func(name string) {
		if st := x.decideAlone(name); st.verb != leave {
			x.steps[name] = st
		}
	}
	for _, name := range x.scope {
		consider(name)
	}
	if x.scope == nil {
		for name := range x.plan.Configs {
			consider(name)
		}
		for name := range x.services {
			if x.plan.Configs[name] == nil {
				consider(name)
			}
		}
	}
	x.addDependants()
	x.addRequired()
	return x.steps
}

// shouldRun reports whether a service runs, or is to, for its own sake.
func (x *replanInput) shouldRun(config *plan.Config) bool {
	s := x.service(config.Name)
	if s.waitsForOthers() {
		return config.Enabled || s.goal.forItself
	}
	return s.meantToRun() || config.Enabled && (config.Schedule != nil || !x.isDone(config.Name))
}

// waitsForOthers reports whether a requested start waits for a predecessor.
func (s *service) waitsForOthers() bool { return s.goal.with != nil && s.wait.kind == forPredecessor }

// requirements maps all that the root services require, at any remove, to a service that requires it.
func requirements(p *plan.Plan, isRoot func(*plan.Config) bool) map[string]string {
	var queue []string
	for name, config := range p.Configs {
		if len(config.Requires) > 0 && isRoot(config) {
			queue = append(queue, name)
		}
	}
	slices.Sort(queue)
	required := make(map[string]string)
	for ; len(queue) > 0; queue = queue[1:] {
		for _, name := range p.Configs[queue[0]].Requires {
			if _, reached := required[name]; !reached {
				required[name] = queue[0]
				queue = append(queue, name)
			}
		}
	}
	return required
}

func (x *replanInput) decideAlone(name string) step {
	config, s := x.plan.Configs[name], x.service(name)
	if config == nil {
		if s.idle() {
			return step{}
		}
		return step{verb: stop, cause: cause{kind: isRemoved}, changed: removedInput}
	}
	requirer, required := x.required[name]
	why := cause{kind: isEnabled}
	if !config.Enabled && required {
		why = cause{kind: requiredBy, name: requirer}
	}
	if config.Schedule != nil {
		return x.decideScheduled(config, s)
	}
	if s.runs() || s.serving() != nil && (config.Enabled || required) {
		return x.decideLive(config, s, why)
	}

	changed := x.changes(name)
	startStep := step{verb: start, cause: why, changed: changed}
	if len(changed) > 0 {
		startStep.cause = cause{kind: configChanged, changed: changed}
	}
	switch {
	case s.waitsForOthers() && !required && !x.shouldRun(config):
		return step{verb: withdraw, cause: cause{kind: isDisabled}}
	case s.awaitsStart() && !s.retry.pending() && !s.waitsForOthers():
		return step{verb: await}
	case x.isDone(name):
		return step{}
	case config.Enabled, required && (s.down() || s.outcome.kind == jobSkipped), s.retry.pending() && len(changed) > 0:
		return startStep
	case s.waitsForOthers():
		startStep.cause = cause{kind: isWaiting}
		return startStep
	}
	return step{}
}

// decideScheduled never runs a job. A run under way ends with the config that it began with.
func (x *replanInput) decideScheduled(config *plan.Config, s *service) step {
	changed := x.changes(config.Name)
	wasServer := s.serving() != nil && !s.serving().config.Job && len(changed) > 0
	switch {
	case wasServer && !config.Enabled:
		return step{verb: stop, cause: cause{kind: becameJob}, changed: changed}
	case wasServer:
		return step{verb: resume, cause: cause{kind: becameJob}, changed: changed}
	case config.Enabled && !s.goal.up:
		return step{verb: resume, cause: cause{kind: isEnabled}}
	case s.waitsForOthers() && !x.shouldRun(config):
		return step{verb: withdraw, cause: cause{kind: isDisabled}}
	}
	return step{}
}

// decideLive decides for a service that has a live process, and is to keep one.
func (x *replanInput) decideLive(config *plan.Config, s *service, why cause) step {
	p, r, changed := s.newest(), x.reading(config.Name), x.changes(config.Name)
	changedCause := cause{kind: configChanged, changed: changed}
	// A reload waits until the process is ready, which with its old config it may never be.
	reloadable := p.leader && (p.phase == ready || p.ready.Timed()) && config.CanReload(changed)
	switch {
	case r.Err != nil && s.goal.up:
		return step{verb: refuse, err: r.Err}
	case x.wasTurnedBack(config.Name) && s.goal.up:
		return step{verb: refuse, err: errRejected(s.rejected)}
	case len(changed) > 0 && reloadable:
		return step{verb: reload, own: reload, cause: changedCause, changed: changed}
	case len(changed) > 0:
		return step{verb: restart, own: restart, cause: changedCause, changed: changed, order: x.orderFor(config, s)}
	case !s.goal.up:
		return step{verb: start, cause: why}
	case s.rejected.isOf(r.Effective) && s.rejected.kind == preflightFailed:
		return step{verb: recheck}
	case p.phase != ready, s.stage != noUpdate:
		return step{verb: await}
	}
	return step{}
}

// orderFor foresees the order of a restart, which deriveStage settles as it goes.
func (x *replanInput) orderFor(config *plan.Config, s *service) plan.UpdateOrder {
	old := s.serving()
	bindsItself := func(socket plan.Socket) bool {
		return !listensOn(old.config.Config, socket) && slices.ContainsFunc(slices.Collect(maps.Values(old.config.Ports)),
			func(port *plan.Port) bool { return port.Overlaps(socket.Port) })
	}
	switch order := config.Update.Order; {
	case order == plan.StopFirst, old.phase != ready, s.handsOverPort(x.plan):
		return plan.StopFirst
	case slices.ContainsFunc(config.Listen, bindsItself):
		return plan.JobsFirst
	default:
		return order
	}
}

// addDependants restarts what runs and requires a service that stops for its restart.
func (x *replanInput) addDependants() {
	stops := func(st step) bool { return st.verb == restart && st.order != plan.StartFirst }
	queue := x.namesWhere(stops)
	if len(queue) == 0 {
		return
	}
	dependants := x.plan.RequiredBy()
	for ; len(queue) > 0; queue = queue[1:] {
		for _, name := range slices.Sorted(slices.Values(dependants[queue[0]])) {
			st, s := x.steps[name], x.service(name)
			keepsRunning := s.runs() || s.serving() != nil && st.verb != leave
			if st.follows || !keepsRunning || x.plan.Configs[name].Schedule != nil || x.reading(name).Effective == nil || x.wasTurnedBack(name) {
				continue
			}
			if !stops(st) {
				queue = append(queue, name)
			}
			if st.verb != restart {
				st.cause = cause{kind: requirementReplaced, name: queue[0]}
			}
			st.verb = restart
			st.follows = true
			st.order = plan.StopFirst
			st.changed = x.changes(name)
			x.steps[name] = st
		}
	}
}

// addRequired starts what is not running, and is required by a service that starts.
func (x *replanInput) addRequired() {
	starts := func(config *plan.Config) bool {
		verb := x.steps[config.Name].verb
		return verb == start || verb == restart
	}
	for name, requirer := range requirements(x.plan, starts) {
		switch s := x.service(name); {
		case x.steps[name].verb != leave, x.isDone(name):
		case s.runs() && s.newest().phase == ready && s.stage == noUpdate:
		case s.meantToRun() && !s.retry.pending():
			x.steps[name] = step{verb: await}
		default:
			x.steps[name] = step{verb: start, cause: cause{kind: requiredBy, name: requirer}, changed: x.changes(name)}
		}
	}
}

func (x *replanInput) namesWhere(holds func(step) bool) (names []string) {
	for name, st := range x.steps {
		if holds(st) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// untouched stands for a service that only a previewed plan has.
var untouched = new(service)

func (x *replanInput) service(name string) *service { return cmp.Or(x.services[name], untouched) }

func (x *replanInput) reading(name string) Reading {
	if config := x.plan.Configs[name]; !needsReading(config) {
		return Reading{Config: config, Effective: config.With(plan.Files{})}
	}
	return x.readings[name]
}

// isDone reports whether a job need not run. One that was only skipped is judged again.
func (x *replanInput) isDone(name string) bool {
	switch o, r := x.service(name).outcome, x.reading(name); {
	case !o.done() || r.Effective == nil || !r.Effective.Job:
		return false
	case o.kind == jobSkipped:
		return r.Created
	default:
		return o.config.Hash == r.Effective.Hash
	}
}

// wasTurnedBack reports whether the plan's config is one that was rolled back.
func (x *replanInput) wasTurnedBack(name string) bool {
	rejected := x.service(name).rejected
	return rejected.isOf(x.reading(name).Effective) && rejected.kind == turnedBack
}

// changes is how the plan differs from what the service last ran with.
func (x *replanInput) changes(name string) plan.Changes {
	s, want := x.service(name), x.reading(name).Effective
	if last := s.lastConfig(); last != nil && want != nil && s.starts+uint64(len(s.processes)) > 0 && !x.wasTurnedBack(name) {
		return want.ChangedFrom(last)
	}
	return nil
}
