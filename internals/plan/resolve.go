package plan

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/pebble/pebble/internals/sorting"
)

// Binding is a service's stake in a check.
type Binding struct {
	Service string
	// Action is empty if the service names the check only in "ready".
	Action Action
	// Ready is set if the service is ready when the check passes.
	Ready bool
}

// resolver turns merged entries into Configs and Probes, and reports whatever
// is wrong with the plan as a whole.
type resolver struct {
	reporter
	plan, old *Plan
	ports     portIndex
	// portsChanged means that any reference may now resolve differently.
	portsChanged bool
}

func resolve(p, old *Plan) error {
	r := &resolver{reporter: reporter{layers: p.Layers}, plan: p, old: old, ports: indexPorts(p.Services)}
	r.portsChanged = hasNewPorts(p, old) || hasNewPorts(old, p)
	if r.portsChanged {
		r.checkOverlaps(r.ports)
	}
	p.Bindings = bindingsOf(p.Services)

	p.Probes = make(map[string]*Probe, len(p.Checks))
	for name, check := range p.Checks {
		p.Probes[name] = old.Probes[name]
		if r.probeOutdated(name, check) {
			p.Probes[name] = keepIfSame(old.Probes[name], r.resolveProbe(name, check))
		}
	}
	p.Configs = make(map[string]*Config, len(p.Services))
	for name, service := range p.Services {
		r.checkReferences(name, service)
		p.Configs[name] = old.Configs[name]
		if r.configOutdated(name, service) {
			p.Configs[name] = keepIfSame(old.Configs[name], r.resolveConfig(name, service))
		}
	}
	r.checkHeldSockets()
	for name, target := range p.LogTargets {
		r.checkLogTarget(name, target)
	}
	for name, workload := range p.Workloads {
		if workload == old.Workloads[name] {
			continue
		}
		if _, err := workload.Account.Resolve(); err != nil {
			r.fault(place{section: workloads, name: name}, "cannot be used: %v", err)
		}
	}
	if cycle := orderCycle(p.Configs); cycle != nil {
		r.fault(place{services, cycle[0], "after"}, "is part of a cycle: %s", abridge(strings.Join(cycle, " after ")))
	}
	return r.errs.Err()
}

// hasNewPorts reports whether a service with ports is in p, but not as it is in other.
func hasNewPorts(p, other *Plan) bool {
	for name, service := range p.Services {
		if len(service.Ports) > 0 && service != other.Services[name] {
			return true
		}
	}
	return false
}

func bindingsOf(entries map[string]*Service) map[string][]Binding {
	bindings := make(map[string][]Binding)
	for name, service := range entries {
		readyCheck := ""
		if service.Ready != nil {
			readyCheck = service.Ready.Check
		}
		for check, action := range service.OnCheckFailure {
			if action != "" {
				bindings[check] = append(bindings[check], Binding{name, action, check == readyCheck})
			}
		}
		if readyCheck != "" && service.OnCheckFailure[readyCheck] == "" {
			bindings[readyCheck] = append(bindings[readyCheck], Binding{Service: name, Ready: true})
		}
	}
	for _, list := range bindings {
		sorting.By(list, func(a, b Binding) int { return cmp.Compare(a.Service, b.Service) })
	}
	return bindings
}

func (r *resolver) probeOutdated(name string, check *Check) bool {
	if check != r.old.Checks[name] || r.portsChanged {
		return true
	}
	return check.Exec != nil && r.plan.Services[check.Exec.ServiceContext] != r.old.Services[check.Exec.ServiceContext]
}

func (r *resolver) configOutdated(name string, service *Service) bool {
	if service != r.old.Services[name] || r.portsChanged || r.plan.Workloads[service.Workload] != r.old.Workloads[service.Workload] {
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
	if reflect.DeepEqual(old, fresh) {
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
