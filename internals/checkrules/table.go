package checkrules

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/sorting"
)

// Table says which definition of each check is in force. Use NewTable to make one.
type Table struct {
	plan *plan.Plan
	// services has the latest state of each copy, and older those that are judged by their own checks.
	services map[Copy]Service
	older    map[Copy]*plan.Config
	// lastReplica has the highest number among the copies of each service that has several.
	lastReplica map[string]int
	// keptBy lists, for each check, the copies in older whose own config names it.
	keptBy  map[string][]Copy
	inForce map[string]definition
	// concerns has, for each service, the checks that it is bound to, or whose definitions refer to it.
	concerns map[string]map[string]bool
	// saved has the trials that the last daemon had not seen pass, until their checks are first defined.
	saved map[string]SavedTrial
	// lastGood has the configs that the last daemon saved, until the first plan comes.
	lastGood []*plan.Config
	// stateOf returns the present state of a check that the table has defined.
	stateOf func(name string) *Check
}

// definition is a check's config, and the services that it judges.
type definition struct {
	config *plan.CheckConfig
	bound  []binding
	// planned is the plan's definition, or nil. It differs from that of config while an older revision's is in force.
	planned *plan.Check
	// dormant means that the check came with revisions that none of its services runs.
	dormant bool
	// renamedFrom is the check that a service gave up in the very change that bound it to this one, or nil.
	renamedFrom *plan.Check
	// resolve resolves another definition of the same check, for the same processes. It may return nil.
	resolve func(*plan.Check) *plan.CheckConfig
}

// binding is how one copy of a service uses the definition that is in force.
type binding struct {
	plan.Binding
	replica int
	// isProbedAlone means that the service has other copies, and that a probe can tell this one from them.
	// runsOwnDefinition means that it is then probed by own.
	isProbedAlone, runsOwnDefinition bool
	// spared means that the definition came with a revision which the service does not run, so the check takes
	// no action on the service. own is then the definition of the revision that it does run, or nil.
	spared bool
	own    *plan.CheckConfig
	// wantsRollback means that the service has "update.on-failure: rollback".
	wantsRollback bool
}

func (b binding) copy() Copy { return Copy{b.Service, b.replica} }

// Update is an event for one check. A nil Event means that the check no longer exists.
type Update struct {
	Check string
	Event Event
}

// NewTable returns a table for an empty plan. saved has what SaveTrial last said of each check, and the table takes it
// over. lastGood has the last good config of each service, as the last daemon saved it.
func NewTable(saved map[string]SavedTrial, lastGood []*plan.Config, stateOf func(name string) *Check) *Table {
	return &Table{
		plan:        new(plan.Plan),
		services:    make(map[Copy]Service),
		older:       make(map[Copy]*plan.Config),
		lastReplica: make(map[string]int),
		keptBy:      make(map[string][]Copy),
		inForce:     make(map[string]definition),
		concerns:    make(map[string]map[string]bool),
		saved:       saved,
		lastGood:    lastGood,
		stateOf:     stateOf,
	}
}

// Apply takes a new plan, which may be nil, and the services that have changed with it. They must come together,
// or a check could pass through a definition that is right for neither the old state nor the new.
func (t *Table) Apply(p *plan.Plan, changed []Service) (updates []Update) {
	toDefine := make(map[string]bool)
	for _, s := range changed {
		if s.OwnConfig != t.older[s.copy()] {
			t.setOlder(s.copy(), s.OwnConfig, toDefine)
		}
		t.services[s.copy()] = s
		// A state that has only a name says nothing that a missing entry does not, so it is not kept.
		if s == (Service{Name: s.Name, Replica: s.Replica}) {
			delete(t.services, s.copy())
		}
		if t.countCopies(s) {
			maps.Copy(toDefine, t.concerns[s.Name])
		}
	}
	var renamed map[string]*plan.Check
	if p != nil {
		t.findEditsSinceLastDaemon(p)
		renamed = t.findRenames(p)
		t.noteNewPlan(p, toDefine)
	}
	for _, name := range slices.Sorted(maps.Keys(toDefine)) {
		updates = append(updates, t.redefine(name, renamed[name]))
	}
	for _, s := range changed {
		for _, name := range slices.Sorted(maps.Keys(t.concerns[s.Name])) {
			if !toDefine[name] {
				updates = append(updates, Update{name, func(t *Transition) { t.serviceChanged(s) }})
			}
		}
	}
	return updates
}

// findEditsSinceLastDaemon gives a trial to each check that has changed by itself since the last daemon ran, as with a
// new image. A check that has changed together with its service has the trial of that service's revision instead.
func (t *Table) findEditsSinceLastDaemon(first *plan.Plan) {
	for _, old := range t.lastGood {
		config := first.Configs[old.Name]
		if config == nil || !config.Update.Rollback || !old.SameProcess(config) {
			continue
		}
		previous := make(map[string]*plan.Check)
		for _, check := range old.Checks {
			previous[check.Name] = t.saved[check.Name].wayBack(check.Entry)
		}
		for _, r := range renames(old, config) {
			previous[r.to] = previous[r.from]
		}
		for _, check := range config.Checks {
			// A check that is new to this service may have guarded another all along, and must not be taken back.
			if previous[check.Name] != nil || len(first.Bindings[check.Name]) == 1 {
				t.saved[check.Name] = t.saved[check.Name].afterEdit(previous[check.Name], check)
			}
		}
	}
	t.lastGood = nil
}

// countCopies follows the number of a service's copies after one has changed, and reports whether that number has.
func (t *Table) countCopies(changed Service) bool {
	before := t.lastReplica[changed.Name]
	last := max(before, changed.Replica)
	for ; last > 0; last-- {
		if _, exists := t.services[Copy{changed.Name, last}]; exists {
			break
		}
	}
	if last == 0 {
		delete(t.lastReplica, changed.Name)
	} else {
		t.lastReplica[changed.Name] = last
	}
	return last != before
}

// setOlder records the config whose checks judge a copy, and adds the checks that this may affect to toDefine.
func (t *Table) setOlder(id Copy, config *plan.Config, toDefine map[string]bool) {
	maps.Copy(toDefine, t.concerns[id.Service])
	if before := t.older[id]; before != nil {
		for _, check := range before.Checks {
			t.keptBy[check.Name] = slices.DeleteFunc(t.keptBy[check.Name], func(other Copy) bool { return other == id })
			if len(t.keptBy[check.Name]) == 0 {
				delete(t.keptBy, check.Name)
			}
		}
	}
	delete(t.older, id)
	if config == nil {
		return
	}
	t.older[id] = config
	for _, check := range config.Checks {
		t.keptBy[check.Name] = append(t.keptBy[check.Name], id)
		toDefine[check.Name] = true
	}
}

// noteNewPlan takes up a plan, and adds the checks that it may affect to toDefine.
func (t *Table) noteNewPlan(p *plan.Plan, toDefine map[string]bool) {
	old := t.plan
	t.plan = p
	for name, config := range p.CheckConfigs {
		if config != old.CheckConfigs[name] || !slices.Equal(p.Bindings[name], old.Bindings[name]) {
			toDefine[name] = true
		}
	}
	for name := range old.CheckConfigs {
		if p.CheckConfigs[name] == nil {
			toDefine[name] = true
		}
	}
	for _, service := range p.ChangedSince(old) {
		maps.Copy(toDefine, t.concerns[service])
	}
}

// findRenames returns the definition by which each renamed check was working, by its new name.
func (t *Table) findRenames(p *plan.Plan) map[string]*plan.Check {
	old := t.plan
	renamed := make(map[string]*plan.Check)
	for _, service := range p.ChangedSince(old) {
		before, after := old.Configs[service], p.Configs[service]
		if before == nil || after == nil {
			continue
		}
		for _, r := range renames(before, after) {
			if previous, canGoBack := t.stateOf(r.from).wayBack(); canGoBack && previous != nil {
				renamed[r.to] = previous.Entry
			}
		}
	}
	return renamed
}

// rename is the old and the new name of a check.
type rename struct{ from, to string }

// renames pairs each check that has ceased to restart a service with one that has begun to in the same change.
func renames(before, after *plan.Config) (pairs []rename) {
	dropped, added := restartsOnly(before, after), restartsOnly(after, before)
	for i := range min(len(dropped), len(added)) {
		pairs = append(pairs, rename{dropped[i].Name, added[i].Name})
	}
	return pairs
}

// restartsOnly lists the checks that restart a service under one config, and that another config does not name.
func restartsOnly(config, other *plan.Config) []plan.BoundCheck {
	return slices.DeleteFunc(slices.Clone(config.Checks), func(check plan.BoundCheck) bool {
		return !check.Action.Restarts() || other.Check(check.Name).Entry != nil
	})
}

// redefine works out a check's definition afresh, and returns the update that tells the check.
func (t *Table) redefine(name string, renamedFrom *plan.Check) Update {
	for _, service := range t.inForce[name].services() {
		delete(t.concerns[service], name)
		if len(t.concerns[service]) == 0 {
			delete(t.concerns, service)
		}
	}
	delete(t.inForce, name)
	def := t.define(name)
	if def.config == nil {
		return Update{Check: name}
	}
	t.inForce[name] = def
	def.renamedFrom = renamedFrom
	for _, service := range def.services() {
		if t.concerns[service] == nil {
			t.concerns[service] = make(map[string]bool)
		}
		t.concerns[service][name] = true
	}
	states := make([]Service, len(def.bound))
	for i, b := range def.bound {
		states[i] = t.services[b.copy()]
		states[i].Name = b.Service
		states[i].Replica = b.replica
	}
	var resumed trial
	if saved, found := t.saved[name]; found {
		delete(t.saved, name)
		resumed = saved.resume(def)
	}
	return Update{name, func(t *Transition) {
		if resumed.unproven != nil {
			t.trial = resumed
		}
		t.define(def, states)
		if resumed.unproven != nil {
			// The service manager of this daemon has yet to hear of the trial.
			t.saveTrial()
		}
	}}
}

// running returns the config whose checks judge a service, or nil if the plan's checks judge any of its copies.
func (t *Table) running(service string) *plan.Config {
	for replica := range t.lastReplica[service] {
		if t.older[Copy{service, replica}] == nil {
			return nil
		}
	}
	return t.older[Copy{service, t.lastReplica[service]}]
}

// define returns the definition of a check that is in force. Its config is nil if there is no such check.
func (t *Table) define(name string) definition {
	def := definition{bound: t.bindings(name), planned: t.plan.Checks[name]}
	planned, owners := t.plan.CheckConfigs[name], def.owners()
	def.resolve = func(entry *plan.Check) *plan.CheckConfig {
		return t.plan.ResolveCheck(name, entry, owners, t.running)
	}
	def.config = planned
	if planned != nil && slices.ContainsFunc(planned.Uses, func(s string) bool { return t.running(s) != nil }) {
		def.config = cmp.Or(def.resolve(planned.Entry), planned)
	}
	t.resolveOwn(name, def.bound, owners)
	// A check that several services name keeps the plan's definition, if the plan still has one. So does one that a
	// roll has brought to some copies.
	isOnlyForOlder := len(owners) == 1 && t.running(owners[0]) != nil
	firstWithOwn := slices.IndexFunc(def.bound, func(b binding) bool { return b.own != nil })
	mayUseOwn := isOnlyForOlder || def.config == nil
	if firstWithOwn >= 0 && mayUseOwn {
		def.config = def.bound[firstWithOwn].own
	}
	def.dormant = len(def.bound) > 0
	for i := range def.bound {
		b := &def.bound[i]
		isOlder := t.older[b.copy()] != nil
		def.dormant = def.dormant && isOlder && b.own == nil
		hasOtherDefinition := b.own == nil || !b.own.SameAs(def.config)
		b.spared = isOlder && hasOtherDefinition
		tellsApart := func(config *plan.CheckConfig) bool { return config != nil && config.TellsCopiesApart(b.Service) }
		hasWayToProbe := !b.spared || tellsApart(b.own)
		if t.lastReplica[b.Service] > 0 && tellsApart(def.config) && hasWayToProbe {
			b.isProbedAlone = true
			b.runsOwnDefinition = b.spared
			b.spared = false
		}
	}
	return def
}

// resolveOwn gives each copy that runs an older config that config's definition of a check.
func (t *Table) resolveOwn(name string, bound []binding, owners []string) {
	// The copies of a service mostly have one config, for which the definition is resolved only once.
	var lastConfig *plan.Config
	var lastOwn *plan.CheckConfig
	for i, b := range bound {
		config := t.older[b.copy()]
		if config == nil || config.Check(name).Entry == nil {
			continue
		}
		if config != lastConfig {
			lastConfig = config
			lastOwn = t.plan.ResolveCheck(name, config.Check(name).Entry, owners, func(service string) *plan.Config {
				if service == b.Service {
					return config
				}
				return t.running(service)
			})
		}
		bound[i].own = lastOwn
	}
}

// bindings lists the copies of the services that name a check in the plan, and those that name it in the older config
// that they run.
func (t *Table) bindings(name string) (bound []binding) {
	add := func(b plan.Binding, replica int) {
		config := t.plan.Configs[b.Service]
		wantsRollback := config != nil && config.Update.Rollback
		bound = append(bound, binding{Binding: b, replica: replica, wantsRollback: wantsRollback})
	}
	for _, b := range t.plan.Bindings[name] {
		for replica := range t.lastReplica[b.Service] + 1 {
			add(b, replica)
		}
	}
	for _, id := range t.keptBy[name] {
		if planned := t.plan.Configs[id.Service]; planned == nil || planned.Check(name).Entry == nil {
			add(t.older[id].Check(name).Binding, id.Replica)
		}
	}
	sorting.Sort(bound, func(a, b binding) int { return a.copy().compare(b.copy()) })
	return bound
}

// ConcernedWith returns the names of the checks that a service is bound to, or whose definitions refer to it.
func (t *Table) ConcernedWith(service string) []string {
	return slices.Sorted(maps.Keys(t.concerns[service]))
}

// owners returns the names of the bound services.
func (d definition) owners() (names []string) {
	for _, b := range d.bound {
		names = append(names, b.Service)
	}
	return slices.Compact(names)
}

// services returns the names of all services on which the definition depends.
func (d definition) services() []string {
	if d.config == nil {
		return nil
	}
	return append(d.owners(), d.config.Uses...)
}
