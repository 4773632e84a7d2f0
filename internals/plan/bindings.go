package plan

import (
	"cmp"
	"maps"
	"slices"
)

// Binding is how a service uses a check.
type Binding struct {
	Service string
	// Action is empty if the service names the check only in "ready".
	Action Action
	// Ready is set if the service is ready when the check passes.
	Ready bool
}

// bindingsOf returns a service's bindings by check. A nil service has none.
func bindingsOf(name string, s *Service) map[string]Binding {
	if s == nil {
		return nil
	}
	bindings := make(map[string]Binding)
	for check, action := range s.OnCheckFailure {
		if action != "" {
			bindings[check] = Binding{Service: name, Action: action}
		}
	}
	if s.Ready != nil && s.Ready.Check != "" {
		bindings[s.Ready.Check] = Binding{name, s.OnCheckFailure[s.Ready.Check], true}
	}
	return bindings
}

// rebind returns the old plan's bindings with those of the changed services made anew.
func (r *resolver) rebind(changed []string) map[string][]Binding {
	lists := make(map[string][]Binding) // of each check that they name, or did
	for _, name := range changed {
		for check := range bindingsOf(name, r.old.Services.Get(name)) {
			lists[check] = nil
		}
	}
	for _, name := range changed {
		for check, binding := range bindingsOf(name, r.plan.Services.Get(name)) {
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
