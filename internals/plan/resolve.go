package plan

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// changedEntries names the entries that an update adds, alters or removes.
type changedEntries struct{ services, checks, workloads []string }

// resolver turns merged entries into Configs and Probes, and reports whatever
// is wrong with the plan as a whole. The old plan is valid, so it looks only at
// what the changed entries can bear on.
type resolver struct {
	reporter
	plan, old *Plan
	changed   changedEntries
	ports     portIndex // empty until a reference needs it
	// portsChanged means that any reference may now resolve differently.
	portsChanged bool
	// references counts those to ports that have been looked up.
	references int
}

func resolve(p, old *Plan, changed changedEntries) error {
	r := &resolver{reporter: reporter{layers: p.Layers}, plan: p, old: old, changed: changed, ports: make(portIndex)}
	r.portsChanged = slices.ContainsFunc(changed.services, func(name string) bool {
		return p.Services[name].hasPorts() || old.Services[name].hasPorts()
	})
	if r.portsChanged {
		r.checkOverlaps()
	}
	p.Bindings = r.rebind()

	serviceNames, checkNames := r.affected()
	var changedProbes []string
	p.Probes, changedProbes = update(old.Probes, checkNames, func(name string) *Probe {
		switch check := p.Checks[name]; {
		case check == nil:
			return nil
		case r.probeOutdated(name, check):
			return r.resolveProbe(name, check)
		}
		return old.Probes[name]
	})
	p.Configs, p.changedConfigs = update(old.Configs, serviceNames, func(name string) *Config {
		service := p.Services[name]
		if service == nil {
			return nil
		}
		if r.checkReferences(name, service); r.configOutdated(name, service) {
			return r.resolveConfig(name, service)
		}
		return old.Configs[name]
	})
	if r.mayClashWithHeldSockets(changedProbes) {
		r.checkHeldSockets()
	}
	for name, target := range p.LogTargets {
		r.checkLogTarget(name, target)
	}
	for _, name := range changed.workloads {
		if workload := p.Workloads[name]; workload != nil {
			if _, err := p.Environ.Users.find(workload.Account); err != nil {
				r.fault(place{section: workloads, name: name}, "cannot be used: %v", err)
			}
		}
	}
	r.resolveOrder()
	return r.errs.Err()
}

// affected names the services and checks to look at. If entries are only added,
// and bring no ports, those are the new ones and the services that already name
// a new check. Otherwise any entry may refer to one that has changed.
func (r *resolver) affected() (serviceNames, checkNames []string) {
	serviceNames, checkNames = slices.Clone(r.changed.services), slices.Clone(r.changed.checks)
	if r.portsChanged || hasAny(r.old.Services, serviceNames) || hasAny(r.old.Checks, checkNames) || len(r.changed.workloads) > 0 {
		serviceNames = slices.AppendSeq(serviceNames, maps.Keys(r.plan.Services))
		checkNames = slices.AppendSeq(checkNames, maps.Keys(r.plan.Checks))
		return serviceNames, checkNames
	}
	for _, check := range checkNames {
		for _, binding := range r.plan.Bindings[check] {
			serviceNames = append(serviceNames, binding.Service)
		}
	}
	return serviceNames, checkNames
}

func hasAny[T any](entries map[string]*T, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return entries[name] != nil })
}

// update returns old with the named entries made anew, and the names of those
// that differ. Nil removes an entry. One that comes out the same keeps its
// address, which is how later steps know to skip it.
func update[T any](old map[string]*T, names []string, makeEntry func(name string) *T) (updated map[string]*T, changed []string) {
	fresh := make(map[string]*T)
	for _, name := range names {
		if _, done := fresh[name]; done {
			continue
		}
		if e := keepIfSame(old[name], makeEntry(name)); e != old[name] {
			fresh[name], changed = e, append(changed, name)
		}
	}
	if old == nil {
		return fresh, changed
	}
	updated = union(old, fresh)
	for _, name := range changed {
		if fresh[name] == nil {
			delete(updated, name)
		}
	}
	return updated, changed
}

func (r *resolver) probeOutdated(name string, check *Check) bool {
	if check != r.old.Checks[name] || r.portsChanged {
		return true
	}
	return check.Exec != nil && r.plan.Services[check.Exec.ServiceContext] != r.old.Services[check.Exec.ServiceContext]
}

func (r *resolver) configOutdated(name string, service *Service) bool {
	if service != r.old.Services[name] || r.plan.Workloads[service.Workload] != r.old.Workloads[service.Workload] {
		return true
	}
	if r.portsChanged && r.old.Configs[name].refersToPorts {
		return true
	}
	for check := range service.OnCheckFailure {
		if r.plan.Probes[check] != r.old.Probes[check] {
			return true
		}
	}
	return false
}

func keepIfSame[T any](old, fresh *T) *T {
	if old == fresh || reflect.DeepEqual(old, fresh) {
		return old
	}
	return fresh
}

// checkReferences runs for unchanged services too, as what they name can go.
func (r *resolver) checkReferences(name string, service *Service) {
	for _, required := range service.Requires {
		mustExist(r, place{services, name, "requires"}, "service", required, r.plan.Services)
		if r.plan.Services[required].scheduled() {
			r.fault(place{services, name, "requires"}, "names the scheduled job %q, which runs only at its own times", abridge(required))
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

func mustExist[T any](r *resolver, at place, kind, name string, entries map[string]*T) {
	if entries[name] == nil && len(r.errs) < maxErrors {
		r.fault(at, "names %s %q, which is not in the plan%s", kind, abridge(name), suggest(name, slices.Sorted(maps.Keys(entries))))
	}
}
