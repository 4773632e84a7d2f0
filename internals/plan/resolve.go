package plan

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// resolver turns the entries of the merged layers, such as services and checks, into Configs and
// CheckConfigs, and reports whatever is wrong with the plan as a whole.
type resolver struct {
	reporter
	// plan is being resolved, and old is the previous plan. Unchanged configs are taken from old, which also
	// shows which of two clashing entries is the new one.
	plan, old *Plan
	// ports is empty until a port reference first needs it.
	ports portIndex
	// expandedBytes is how much the variables in one service's schedule, user, groups and paths have
	// expanded to so far.
	expandedBytes int
	// running is nil unless an entry is being resolved for processes that run older configs.
	running Running
	// resolving is the service whose config is being resolved, and "" for a check. uses has the other services
	// whose ports or context that entry has referred to so far.
	resolving string
	uses      []string
	// wantsPrivate makes a reference to a private port a placeholder. privateRefs has those that have been made.
	wantsPrivate bool
	privateRefs  []privateRef
	// usesReplica means that ${replica} has been filled in.
	usesReplica bool
}

// resolve fills in p's bindings (which services name each check), configs and start order from its merged
// sections. It returns every fault that it finds.
func resolve(p, old *Plan) error {
	r := &resolver{reporter: reporter{layers: p.Layers}, plan: p, old: old, ports: make(portIndex)}
	r.checkOverlaps()
	p.Bindings = p.bindings()

	// Checks come first, as a service's config has the endpoints of the checks that restart it.
	p.CheckConfigs = make(map[string]*CheckConfig, len(p.Checks))
	for name, check := range p.Checks {
		var owners []string
		for _, binding := range p.Bindings[name] {
			owners = append(owners, binding.Service)
		}
		p.CheckConfigs[name] = r.resolveCheck(name, check, owners)
	}
	p.Configs = make(map[string]*Config, len(p.Services))
	for name, service := range p.Services {
		r.checkReferences(name, service)
		p.Configs[name] = r.resolveConfig(name, service)
	}
	reuseUnchanged(p.CheckConfigs, old.CheckConfigs)
	r.finishConfigs()

	r.checkHeldSockets()
	r.checkProxies()
	r.checkDeclaredPaths()
	r.resolveOrder()
	r.checkCopies()
	for name, target := range p.LogTargets {
		r.checkLogTarget(name, target)
	}
	for name, workload := range p.Workloads {
		r.checkWorkload(name, workload)
	}
	return r.errs.Err()
}

// finishConfigs replaces each config that has not changed with the previous plan's pointer. For a changed
// config that has no env files or watched files to read, it computes the config's hash now, so that readers
// of the plan need not. The hash is what shows whether a running process is out of date.
func (r *resolver) finishConfigs() {
	for name, config := range r.plan.Configs {
		old := r.old.Configs[name]
		switch {
		case old != nil && old.sameAs(config):
			r.plan.Configs[name] = old
		case !config.HasFiles() && len(r.errs) == 0:
			config.precomputed = config.With(Contents{})
		}
	}
}

// sameAs reports whether a config that has just been resolved, and not yet hashed, equals c.
func (c *Config) sameAs(fresh *Config) bool {
	// Lending fresh the hash for a moment is much cheaper than copying c without it.
	fresh.precomputed = c.precomputed
	defer func() { fresh.precomputed = nil }()
	return reflect.DeepEqual(c, fresh)
}

// checkWorkload verifies that the user and group of a new workload exist. A workload is a user and an
// environment that services share. It skips a workload that the previous plan had: workloads cannot change
// while the daemon runs, so if the user had been deleted since, every later layer would be refused with no
// remedy.
func (r *resolver) checkWorkload(name string, workload *Workload) {
	if workload == r.old.Workloads[name] {
		return
	}
	if _, err := r.plan.Environ.Users.find(workload.Account); err != nil {
		r.fault(place{section: workloads, name: name}, "cannot be used: %v", err)
	}
}

// checkReferences reports the services, workloads and checks that a service names but the plan lacks.
func (r *resolver) checkReferences(name string, service *Service) {
	for _, required := range service.Requires {
		mustExist(r, place{services, name, "requires"}, "service", required, r.plan.Services)
		if s := r.plan.Services[required]; s.scheduled() {
			r.fault(place{services, name, "requires"}, "names the scheduled job %q, which runs only at its own times",
				abridge(required))
		}
	}
	if service.Workload != "" {
		mustExist(r, place{services, name, "workload"}, "workload", service.Workload, r.plan.Workloads)
	}
	if service.Ready != nil && service.Ready.Check != "" {
		mustExist(r, place{services, name, "ready.check"}, "check", service.Ready.Check, r.plan.Checks)
	}
}

func (r *resolver) checkLogTarget(name string, target *LogTarget) {
	at := place{section: logTargets, name: name}
	if target.Type == "" {
		r.fault(at, `needs a "type": loki, opentelemetry or syslog`)
	}
	if target.Location == "" {
		r.fault(at, `needs a "location"`)
	}
	for _, selector := range target.Services {
		if service := strings.TrimPrefix(selector, "-"); service != "all" {
			mustExist(r, at.child("services"), "service", service, r.plan.Services)
		}
	}
}

// mustExist reports a fault if entries has no such name, and suggests a similar name if there is one.
func mustExist[T any](r *resolver, at place, kind, name string, entries map[string]*T) {
	if entries[name] == nil && !r.errs.full() {
		r.fault(at, "names %s %q, which is not in the plan%s",
			kind, abridge(name), suggest(name, slices.Sorted(maps.Keys(entries))))
	}
}
