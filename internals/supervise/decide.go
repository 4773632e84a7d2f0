package supervise

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

var (
	removedInput  = plan.Changes{"removed"}
	replicasInput = plan.Changes{"replicas"}
)

// replanInput is everything that a replan or a preview goes by.
type replanInput struct {
	now      time.Time
	plan     *plan.Plan
	services map[string]*service
	// readings has a reading of each config that has files, by the service's name.
	readings map[string]Reading
	// scope is the services to bring to the plan, or nil for all.
	scope []string

	// required has each service that a running or enabled service requires. The value names one service that requires
	// it.
	required  map[string]string
	decisions map[copyID]decision
}

// decide works out what a replan does, and changes nothing. It returns the decisions that bring the services in scope
// to the plan, and those that other services must take along with them.
func (x *replanInput) decide() map[copyID]decision {
	x.decisions = make(map[copyID]decision)
	x.required = requirements(x.plan, x.shouldRun)
	consider := func(name string) {
		for replica := range max(x.plannedCount(name), len(x.service(name).copies)) {
			id := copyID{name, replica}
			if d := x.decideAlone(id); d.verb != leave {
				x.decisions[id] = d
			}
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
	for id, d := range x.decisions {
		name := id.name
		starts := d.verb == start || d.verb == await
		if starts && x.isRolledBack(name) {
			// The service starts with its last good revision, and the replan says why.
			d.err = errRejected(x.service(name), x.service(name).rejected)
		} else if starts && x.copy(id).serving() != nil {
			// The old process is kept, but a replan that comes a moment later would be refused.
			d.err = x.reading(name).Err
		}
		d.liftsRejection = d.verb != refuse && x.deservesRetry(name)
		x.decisions[id] = d
	}
	return x.decisions
}

// shouldRun reports whether a service runs, or is about to, for its own sake and not because another requires it.
func (x *replanInput) shouldRun(config *plan.Config) bool {
	hasWorkLeft := config.Schedule != nil || !x.isDone(config.Name)
	startsByItself := config.Enabled && hasWorkLeft
	return slices.ContainsFunc(x.service(config.Name).copies, func(s *service) bool {
		if s.waitsForOthers() {
			return config.Enabled || s.goal.forItself
		}
		return s.meantToRun() || startsByItself
	})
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

// decideAlone decides for one copy of a service, without regard to what its neighbours will do.
func (x *replanInput) decideAlone(id copyID) decision {
	name := id.name
	config, s := x.plan.Configs[name], x.copy(id)
	isUnplanned := id.replica >= x.plannedCount(name)
	wasScaledAway := !s.goal.up && s.goal.cause.kind == scaledDown
	isMissing := id.replica >= len(x.service(name).copies) || wasScaledAway
	switch {
	case isUnplanned && s.idle():
		return decision{}
	case config == nil:
		return decision{verb: stop, cause: cause{kind: isRemoved}, changed: removedInput}
	case isUnplanned:
		return s.decideScaleDown(x.plannedCount(name), x.now)
	case isMissing && s.isUp() && x.shouldRun(config):
		return decision{verb: start, cause: cause{kind: scaledUp}, changed: replicasInput}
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

	changed := x.changes(s)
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
	changed := x.changes(s)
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
	p, r, changed := s.newest(), x.reading(config.Name), x.changes(s)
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
			rolls:   min(len(s.copies), config.Copies()) > 1 && !s.handsOverPort(x.plan),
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
	stops := func(d decision) bool { return d.verb == restart && d.order != plan.StartFirst && !d.rolls }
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
			if x.plan.Configs[name].Schedule != nil || x.reading(name).Revision == nil {
				continue
			}
			for replica := range x.plannedCount(name) {
				id := copyID{name, replica}
				wasStopping := stops(x.decisions[id])
				if x.follow(id, queue[0]) && !wasStopping && queue[len(queue)-1] != name {
					queue = append(queue, name)
				}
			}
		}
	}
}

// follow has a copy that runs restart with a service that it requires. It reports whether that is news.
func (x *replanInput) follow(id copyID, required string) bool {
	d, s := x.decisions[id], x.copy(id)
	isKept := s.serving() != nil && d.verb != leave
	keepsRunning := s.runs() || isKept
	if d.follows || !keepsRunning {
		return false
	}
	if d.verb != restart {
		d.cause = cause{kind: requirementReplaced, name: required}
	}
	d.verb = restart
	d.follows = true
	d.rolls = false
	d.order = plan.StopFirst
	d.changed = x.changes(s)
	x.decisions[id] = d
	return true
}

// addRequired starts each service that is not running, and is required by a service that starts.
func (x *replanInput) addRequired() {
	starting := x.namesWhere(func(d decision) bool {
		// A start that is under way takes up the new config, and so needs what that config requires.
		joinsWithNewConfig := d.verb == await && len(d.changed) > 0
		// New declared files are a new revision, which may need a changed migration as much as a new command would.
		reloadsNewRevision := d.verb == reload && len(d.changed.Declared()) > 0
		return d.verb == start || d.verb == restart || joinsWithNewConfig || reloadsNewRevision
	})
	starts := func(config *plan.Config) bool {
		_, found := slices.BinarySearch(starting, config.Name)
		return found
	}
	for name, requirer := range requirements(x.plan, starts) {
		count := x.plannedCount(name)
		if x.service(name).isUp() {
			// A service that is outside the replan's scope is not scaled.
			count = min(count, len(x.service(name).copies))
		}
		for replica := range count {
			id := copyID{name, replica}
			switch s := x.copy(id); {
			case x.decisions[id].verb != leave, x.isDone(name):
			case s.runs() && s.newest().phase == ready && s.stage == stageNone:
			case s.meantToRun() && !s.retry.pending():
				x.decisions[id] = decision{verb: await}
			default:
				why := cause{kind: requiredBy, name: requirer}
				x.decisions[id] = decision{verb: start, cause: why, changed: x.changes(s)}
			}
		}
	}
}

// namesWhere returns the sorted names of the services that have a certain decision for any copy.
func (x *replanInput) namesWhere(holds func(decision) bool) (names []string) {
	for id, d := range x.decisions {
		if holds(d) {
			names = append(names, id.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// untouched stands in for a service that the core does not know, as only a previewed plan has it.
var untouched = newService(new(plan.Config))

// plannedCount returns how many copies of a service the plan has, which is 0 if it lacks the service.
func (x *replanInput) plannedCount(name string) int {
	if config := x.plan.Configs[name]; config != nil {
		return config.Copies()
	}
	return 0
}

// copy returns a copy of a service, or a stand-in if that copy has not been made.
func (x *replanInput) copy(id copyID) *service {
	first := x.service(id.name)
	if id.replica < len(first.copies) {
		return first.copies[id.replica]
	}
	return first.newCopy(id.replica)
}

// service returns the first copy of a service.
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
	isOutdated := func(s *service) bool { return len(x.changes(s)) > 0 }
	return isInScope && x.plan.Configs[required] != nil && slices.ContainsFunc(x.service(required).copies, isOutdated)
}

// changes returns how the plan differs from what the service runs, or last ran.
func (x *replanInput) changes(s *service) plan.Changes {
	if hasRun := s.starts > 0 || len(s.processes) > 0; !hasRun {
		return nil
	}
	wanted := x.reading(s.name).Revision
	if wanted == nil || x.isRolledBack(s.name) {
		return nil
	}
	return s.changesTo(wanted)
}
