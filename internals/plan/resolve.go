package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// resolver turns merged entries into Configs and CheckConfigs, and reports whatever
// is wrong with the plan as a whole. The old plan is valid, so it looks only at
// what the changed entries can bear on.
type resolver struct {
	reporter
	plan, old *Plan
	ports     portIndex // empty until a reference needs it
	// portsChanged means that any reference may now resolve differently.
	portsChanged bool
	// references counts those to ports that have been looked up.
	references int
	// expandedBytes is how much the variables in one service's settings have brought in, which is limited.
	expandedBytes int
}

func resolve(p, old *Plan) error {
	r := &resolver{reporter: reporter{layers: p.Layers}, plan: p, old: old, ports: make(portIndex)}
	changedServices := p.Services.ChangedSince(old.Services)
	r.portsChanged = slices.ContainsFunc(changedServices, func(name string) bool {
		return p.Services.Get(name).hasPorts() || old.Services.Get(name).hasPorts()
	})
	if r.portsChanged {
		r.checkOverlaps()
	}
	p.Bindings = r.rebind(changedServices)

	serviceNames, checkNames := r.affected(changedServices)
	p.CheckConfigs = old.CheckConfigs.With(r.resolveChecks(checkNames))
	p.Configs = old.Configs.With(r.resolveConfigs(serviceNames))
	changedConfigs := p.Configs.ChangedSince(old.Configs)
	r.checkHeldSockets(changedConfigs)
	for name, target := range p.LogTargets.All() {
		r.checkLogTarget(name, target)
	}
	for _, name := range p.Workloads.ChangedSince(old.Workloads) {
		if workload := p.Workloads.Get(name); workload != nil {
			if _, err := p.Environ.Users.find(workload.Account); err != nil {
				r.fault(place{section: workloads, name: name}, "cannot be used: %v", err)
			}
		}
	}
	r.resolveOrder(changedConfigs)
	return r.errs.Err()
}

// affected names the services and checks to look at, some of them twice. If entries
// are only added, and bring no ports, those are the new ones and the services that
// already name a new check. Otherwise any entry may refer to one that has changed.
func (r *resolver) affected(changedServices []string) (serviceNames, checkNames []string) {
	p, old := r.plan, r.old
	serviceNames, checkNames = changedServices, p.Checks.ChangedSince(old.Checks)
	if r.portsChanged || hasAny(old.Services, serviceNames) || hasAny(old.Checks, checkNames) || p.Workloads.ChangedSince(old.Workloads) != nil {
		return append(serviceNames, p.Services.Names()...), append(checkNames, p.Checks.Names()...)
	}
	for _, check := range checkNames {
		for _, binding := range p.Bindings[check] {
			serviceNames = append(serviceNames, binding.Service)
		}
	}
	return serviceNames, checkNames
}

func hasAny[T any](entries Map[T], names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return entries.Get(name) != nil })
}

// resolveChecks returns the named probes that may have changed, with nil for one that is gone.
func (r *resolver) resolveChecks(names []string) map[string]*CheckConfig {
	probes := make(map[string]*CheckConfig)
	for _, name := range names {
		if check := r.plan.Checks.Get(name); check == nil {
			probes[name] = nil
		} else if probes[name] == nil && r.probeOutdated(name, check) {
			probes[name] = r.resolveCheck(name, check)
		}
	}
	return probes
}

// resolveConfigs is resolveChecks for services.
func (r *resolver) resolveConfigs(names []string) map[string]*Config {
	configs := make(map[string]*Config)
	for _, name := range names {
		if service := r.plan.Services.Get(name); service == nil {
			configs[name] = nil
		} else if configs[name] == nil {
			r.checkReferences(name, service)
			if r.configOutdated(name, service) {
				configs[name] = r.resolveConfig(name, service)
			}
		}
	}
	return configs
}

func (r *resolver) probeOutdated(name string, check *Check) bool {
	if check != r.old.Checks.Get(name) || r.portsChanged {
		return true
	}
	return check.Exec != nil && r.plan.Services.Get(check.Exec.ServiceContext) != r.old.Services.Get(check.Exec.ServiceContext)
}

func (r *resolver) configOutdated(name string, service *Service) bool {
	if service != r.old.Services.Get(name) || r.plan.Workloads.Get(service.Workload) != r.old.Workloads.Get(service.Workload) {
		return true
	}
	if r.portsChanged && r.old.Configs.Get(name).refersToPorts {
		return true
	}
	for check := range service.OnCheckFailure {
		if r.plan.CheckConfigs.Get(check) != r.old.CheckConfigs.Get(check) {
			return true
		}
	}
	return false
}

// checkReferences runs for unchanged services too, as what they name can go.
func (r *resolver) checkReferences(name string, service *Service) {
	for _, required := range service.Requires {
		mustExist(r, place{services, name, "requires"}, "service", required, r.plan.Services)
		if s := r.plan.Services.Get(required); s.scheduled() {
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

func mustExist[T any](r *resolver, at place, kind, name string, entries Map[T]) {
	if entries.Get(name) == nil && !r.errs.full() {
		r.fault(at, "names %s %q, which is not in the plan%s", kind, abridge(name), suggest(name, slices.Sorted(slices.Values(entries.Names()))))
	}
}

// Binding is how a service uses a check.
type Binding struct {
	Service string
	// Action is empty if the service names the check only in "ready".
	Action Action
	// DecidesReadiness means that the service is ready when the check passes.
	DecidesReadiness bool
	// SwitchedOff means that the service has an "enabled-if" which does not hold.
	SwitchedOff bool
}

// bindingsOf returns a service's bindings by check. A nil service has none.
func (e Environ) bindingsOf(name string, s *Service) map[string]Binding {
	if s == nil {
		return nil
	}
	bindings := make(map[string]Binding)
	for check, action := range s.OnCheckFailure {
		if action != "" {
			bindings[check] = Binding{Service: name, Action: action, SwitchedOff: !e.enables(s)}
		}
	}
	if s.Ready != nil && s.Ready.Check != "" {
		bindings[s.Ready.Check] = Binding{
			Service: name, Action: s.OnCheckFailure[s.Ready.Check], DecidesReadiness: true, SwitchedOff: !e.enables(s),
		}
	}
	return bindings
}

// rebind returns the old plan's bindings with those of the changed services made anew.
func (r *resolver) rebind(changed []string) map[string][]Binding {
	lists := make(map[string][]Binding) // of each check that they name, or did
	for _, name := range changed {
		for check := range r.plan.Environ.bindingsOf(name, r.old.Services.Get(name)) {
			lists[check] = nil
		}
	}
	for _, name := range changed {
		for check, binding := range r.plan.Environ.bindingsOf(name, r.plan.Services.Get(name)) {
			lists[check] = append(lists[check], binding)
		}
	}
	if len(lists) == 0 {
		return r.old.Bindings
	}
	for check, list := range lists {
		for _, binding := range r.old.Bindings[check] {
			if r.plan.Services.Get(binding.Service) == r.old.Services.Get(binding.Service) {
				list = append(list, binding)
			}
		}
		slices.SortFunc(list, func(a, b Binding) int { return cmp.Compare(a.Service, b.Service) })
		lists[check] = list
	}
	bindings := union(r.old.Bindings, lists)
	maps.DeleteFunc(bindings, func(_ string, list []Binding) bool { return len(list) == 0 })
	return bindings
}
