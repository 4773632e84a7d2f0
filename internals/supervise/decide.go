package supervise

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

var removedInput = plan.Changes{"removed"}

// replanInput is everything that a replan or a preview goes by.
type replanInput struct {
	plan     *plan.Plan
	services map[string]*service
	// readings has a reading of each config that has files, by the service's name.
	readings map[string]Reading
	// scope is the services to bring to the plan, or nil for all.
	scope []string

	// required has each service that a running or enabled service requires. The value names one service that requires
	// it.
	required  map[string]string
	decisions map[string]decision
}

// decide works out what a replan does, and changes nothing. It returns the decisions that bring the services in scope
// to the plan, and those that other services must take along with them.
func (x *replanInput) decide() map[string]decision {
	x.decisions = make(map[string]decision)
	x.required = requirements(x.plan, x.shouldRun)
	consider := func(name string) {
		if d := x.decideAlone(name); d.verb != leave {
			x.decisions[name] = d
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
	for name, d := range x.decisions {
		starts := d.verb == start || d.verb == await
		if starts && x.isRolledBack(name) {
			// The service starts with its last good revision, and the replan says why.
			d.err = errRejected(x.service(name), x.service(name).rejected)
		} else if starts && x.service(name).serving() != nil {
			// The old process is kept, but a replan that comes a moment later would be refused.
			d.err = x.reading(name).Err
		}
		d.liftsRejection = d.verb != refuse && x.deservesRetry(name)
		x.decisions[name] = d
	}
	return x.decisions
}

// shouldRun reports whether a service runs, or is about to, for its own sake and not because another requires it.
func (x *replanInput) shouldRun(config *plan.Config) bool {
	s := x.service(config.Name)
	if s.waitsForOthers() {
		return config.Enabled || s.goal.forItself
	}
	hasWorkLeft := config.Schedule != nil || !x.isDone(config.Name)
	startsByItself := config.Enabled && hasWorkLeft
	return s.meantToRun() || startsByItself
}

// waitsForOthers reports whether a requested start waits for a predecessor.
func (s *service) waitsForOthers() bool { return s.goal.with != nil && s.wait.kind == forPredecessor }

// requirements finds all that the root services require, directly or through others. It maps each of those services to
// one that requires it.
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

// decideAlone decides for one service, without regard to what its neighbours will do.
func (x *replanInput) decideAlone(name string) decision {
	config, s := x.plan.Configs[name], x.service(name)
	if config == nil {
		if s.idle() {
			return decision{}
		}
		return decision{verb: stop, cause: cause{kind: isRemoved}, changed: removedInput}
	}
	requirer, required := x.required[name]
	why := cause{kind: isEnabled}
	if !config.Enabled && required {
		why = cause{kind: requiredBy, name: requirer}
	}
	if config.Schedule != nil {
		return x.decideScheduled(config, s)
	}
	// A process that a stop has not signalled yet is kept, if the plan wants the service to run.
	isNeeded := config.Enabled || required
	isKept := s.serving() != nil && isNeeded
	if s.runs() || isKept {
		return x.decideLive(config, s, why)
	}

	changed := x.changes(name)
	toStart := decision{verb: start, cause: why, changed: changed}
	if len(changed) > 0 {
		toStart.cause = cause{kind: configChanged, changed: changed}
	}
	mayBeMissing := s.down() || s.outcome.kind == jobSkipped
	requiredButMissing := required && mayBeMissing
	newConfigEndsBackoff := s.retry.pending() && len(changed) > 0
	switch {
	case s.waitsForOthers() && !required && !x.shouldRun(config):
		// The start is still waiting, and nothing needs the service any more.
		return decision{verb: withdraw, cause: cause{kind: isDisabled}}
	case s.awaitsStart() && !s.retry.pending() && !s.waitsForOthers():
		// A start is under way already, so the replan joins it.
		return decision{verb: await, changed: changed}
	case x.isDone(name):
		return decision{}
	case config.Enabled, requiredButMissing, newConfigEndsBackoff:
		return toStart
	case s.waitsForOthers():
		toStart.cause = cause{kind: isWaiting}
		return toStart
	}
	return decision{}
}

// decideScheduled decides for a scheduled job. A replan never runs such a job, and a run that is under way ends with
// the config that it began with.
func (x *replanInput) decideScheduled(config *plan.Config, s *service) decision {
	changed := x.changes(config.Name)
	wasServer := s.serving() != nil && !s.serving().revision.Job && len(changed) > 0
	isBeingStopped := s.goal.cause.kind == becameJob && s.hasTask(client.KindStop)
	switch {
	case isBeingStopped && !config.Enabled:
		// The replan joins the stop that an earlier one began, so that both end the same way.
		return decision{verb: stop, cause: s.goal.cause}
	case wasServer && !config.Enabled:
		return decision{verb: stop, cause: cause{kind: becameJob}, changed: changed}
	case wasServer:
		return decision{verb: armSchedule, cause: cause{kind: becameJob}, changed: changed}
	case config.Enabled && !s.goal.up:
		return decision{verb: armSchedule, cause: cause{kind: isEnabled}}
	case s.waitsForOthers() && !x.shouldRun(config):
		return decision{verb: withdraw, cause: cause{kind: isDisabled}}
	}
	return decision{}
}

// decideLive decides for a service that has a live process, and is to keep one.
func (x *replanInput) decideLive(config *plan.Config, s *service, why cause) decision {
	p, r, changed := s.newest(), x.reading(config.Name), x.changes(config.Name)
	changedCause := cause{kind: configChanged, changed: changed}
	// A reload waits until the process is ready. A process that waits for a check or a port may never be ready with
	// its old config, so it is restarted instead.
	isSureToBeReady := p.phase == ready || p.ready.Timed()
	reloadable := p.leader && isSureToBeReady && config.CanReload(changed)
	switch {
	case r.Err != nil && s.goal.up:
		return decision{verb: refuse, err: r.Err}
	case x.isRolledBack(config.Name) && s.goal.up:
		return decision{verb: refuse, err: errRejected(s, s.rejected)}
	case len(changed) > 0 && reloadable:
		return decision{verb: reload, own: reload, cause: changedCause, changed: changed}
	case len(changed) > 0:
		return decision{
			verb:    restart,
			own:     restart,
			cause:   changedCause,
			changed: changed,
			order:   x.orderFor(config, s),
		}
	case !s.goal.up:
		// A stop has been asked for but has not begun, and the replan overrules it.
		return decision{verb: start, cause: why}
	case p.phase == ready && s.rejected.isOf(r.Revision) && s.rejected.kind == preflightFailed:
		// The process was restarted with files that had failed the preflight, which may pass by now.
		return decision{verb: recheck}
	case p.phase != ready, s.stage != stageNone:
		return decision{verb: await}
	}
	return decision{}
}

// orderFor predicts the order of a restart. The real order is settled by deriveStage as the update goes on.
func (x *replanInput) orderFor(config *plan.Config, s *service) plan.UpdateOrder {
	old := s.serving()
	bindsItself := func(socket plan.Socket) bool {
		declared := slices.Collect(maps.Values(old.revision.Ports))
		overlaps := func(port *plan.Port) bool { return port.Overlaps(socket.Port) }
		return !holds(old.revision.Config, socket) && slices.ContainsFunc(declared, overlaps)
	}
	switch order := config.Update.Order; {
	case order == plan.StopFirst, old.phase != ready, s.handsOverPort(x.plan):
		return plan.StopFirst
	case slices.ContainsFunc(config.HeldSockets(), bindsItself):
		return plan.JobsFirst
	default:
		return order
	}
}

// addDependants restarts each running service that requires a service which stops for its own restart.
func (x *replanInput) addDependants() {
	stops := func(d decision) bool { return d.verb == restart && d.order != plan.StartFirst }
	queue := x.namesWhere(stops)
	if len(queue) == 0 {
		return
	}
	dependants := x.plan.RequiredBy()
	for ; len(queue) > 0; queue = queue[1:] {
		if x.service(queue[0]).runsJob() {
			// Those that require a job need only its result, so they lose nothing when a run of it is cut short.
			continue
		}
		for _, name := range slices.Sorted(slices.Values(dependants[queue[0]])) {
			d, s := x.decisions[name], x.service(name)
			isKept := s.serving() != nil && d.verb != leave
			keepsRunning := s.runs() || isKept
			if d.follows || !keepsRunning || x.plan.Configs[name].Schedule != nil || x.reading(name).Revision == nil {
				continue
			}
			if !stops(d) {
				queue = append(queue, name)
			}
			if d.verb != restart {
				d.cause = cause{kind: requirementReplaced, name: queue[0]}
			}
			d.verb = restart
			d.follows = true
			d.order = plan.StopFirst
			d.changed = x.changes(name)
			x.decisions[name] = d
		}
	}
}

// addRequired starts each service that is not running, and is required by a service that starts.
func (x *replanInput) addRequired() {
	starts := func(config *plan.Config) bool {
		d := x.decisions[config.Name]
		// A start that is under way takes up the new config, and so needs what that config requires.
		joinsWithNewConfig := d.verb == await && len(d.changed) > 0
		// New declared files are a new revision, which may need a changed migration as much as a new command would.
		reloadsNewRevision := d.verb == reload && len(d.changed.Declared()) > 0
		return d.verb == start || d.verb == restart || joinsWithNewConfig || reloadsNewRevision
	}
	for name, requirer := range requirements(x.plan, starts) {
		switch s := x.service(name); {
		case x.decisions[name].verb != leave, x.isDone(name):
		case s.runs() && s.newest().phase == ready && s.stage == stageNone:
		case s.meantToRun() && !s.retry.pending():
			x.decisions[name] = decision{verb: await}
		default:
			x.decisions[name] = decision{
				verb:    start,
				cause:   cause{kind: requiredBy, name: requirer},
				changed: x.changes(name),
			}
		}
	}
}

func (x *replanInput) namesWhere(holds func(decision) bool) (names []string) {
	for name, d := range x.decisions {
		if holds(d) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// untouched stands in for a service that the core does not know, as only a previewed plan has it.
var untouched = new(service)

func (x *replanInput) service(name string) *service { return cmp.Or(x.services[name], untouched) }

func (x *replanInput) reading(name string) Reading {
	if config := x.plan.Configs[name]; !needsReading(config) {
		return Reading{Config: config, Revision: config.With(plan.Contents{})}
	}
	return x.readings[name]
}

// isDone reports whether a job need not run. A job that was skipped for its "creates" path is done only while that
// path exists.
func (x *replanInput) isDone(name string) bool {
	switch o, r := x.service(name).outcome, x.reading(name); {
	case !o.done() || r.Revision == nil || !r.Revision.Job:
		return false
	case o.kind == jobSkipped:
		return r.Created
	default:
		return o.revision.Hash == r.Revision.Hash
	}
}

// isRolledBack reports whether the wanted revision was rolled back, and is not to be tried again by this replan.
func (x *replanInput) isRolledBack(name string) bool {
	rejected := x.service(name).rejected
	return rejected.isOf(x.reading(name).Revision) && rejected.kind == wasRolledBack && !x.deservesRetry(name)
}

// deservesRetry reports whether a service was rolled back beside an outdated requirement that this replan updates.
func (x *replanInput) deservesRetry(name string) bool {
	rejected := x.service(name).rejected
	if rejected == nil || !x.service(name).isAfter(x.service(rejected.outdatedRequirement)) {
		return false
	}
	required := rejected.outdatedRequirement
	isInScope := x.scope == nil || slices.Contains(x.scope, required)
	return isInScope && x.plan.Configs[required] != nil && len(x.changes(required)) > 0
}

// changes returns how the plan differs from what the service runs, or last ran.
func (x *replanInput) changes(name string) plan.Changes {
	s, wanted := x.service(name), x.reading(name).Revision
	hasRun := s.starts > 0 || len(s.processes) > 0
	if !hasRun || wanted == nil || x.isRolledBack(name) {
		return nil
	}
	return s.changesTo(wanted)
}
