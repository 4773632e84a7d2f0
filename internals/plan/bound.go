package plan

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/pebble/pebble/internals/sorting"
)

// This file ties checks to the services that name them. Such a check is "bound" to the service. A Config holds
// the definitions of its bound checks, so that a process can be judged by the checks that came with its config.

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

// BoundCheck is a check as one service's config has it.
type BoundCheck struct {
	Name string
	Binding
	// Entry is the check's definition as it was written.
	Entry *Check
}

// boundChecks lists the checks of the plan that a service names, in order of name.
func (p *Plan) boundChecks(service string, s *Service) (bound []BoundCheck) {
	readyCheck := orDefault(s.Ready, Ready{}).Check
	names := append(slices.Collect(maps.Keys(s.OnCheckFailure)), readyCheck)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		isNamed := s.OnCheckFailure[name] != "" || name == readyCheck
		if isNamed && p.Checks[name] != nil {
			binding := Binding{service, s.OnCheckFailure[name], name == readyCheck, !p.Environ.enables(s)}
			bound = append(bound, BoundCheck{name, binding, p.Checks[name]})
		}
	}
	return bound
}

// bindings lists, by check, the services that name the check.
func (p *Plan) bindings() map[string][]Binding {
	byCheck := make(map[string][]Binding)
	for name, s := range p.Services {
		for _, check := range p.boundChecks(name, s) {
			byCheck[check.Name] = append(byCheck[check.Name], check.Binding)
		}
	}
	for _, list := range byCheck {
		sorting.Sort(list, func(a, b Binding) int { return cmp.Compare(a.Service, b.Service) })
	}
	return byCheck
}

// Check returns the bound check of that name. Its Entry is nil if the service does not name the check.
func (c *Config) Check(name string) BoundCheck {
	i, found := slices.BinarySearchFunc(c.Checks, name, func(check BoundCheck, name string) int {
		return strings.Compare(check.Name, name)
	})
	if !found {
		return BoundCheck{}
	}
	return c.Checks[i]
}

// SameAs reports whether two definitions, either of which may be nil, were written alike.
func (c *Check) SameAs(other *Check) bool { return reflect.DeepEqual(c, other) }

// SameProcess reports whether two configs would start the same process, given the same files. They may still
// differ in their checks, and in the keys that apply at once.
func (c *Config) SameProcess(other *Config) bool {
	if c == other {
		return true
	}
	return c.SameFileKeys(other) && c.withNoContents().ChangedFrom(other.withNoContents()).onlyChecks()
}

// withNoContents returns the revision that c gives if every file is empty. A config that the last daemon saved carries
// the contents of its sources, which must not set it apart from the same config in the plan.
func (c *Config) withNoContents() *Revision {
	if c.fixedSources != nil {
		c = new(*c)
		c.fixedSources = nil
	}
	return c.With(Contents{})
}

// WithCheck returns r with another definition of one of its bound checks, or without that check if entry is nil. The
// hash stays the same, as the process has not been started again.
func (r *Revision) WithCheck(name string, entry *Check) *Revision {
	var checks []BoundCheck
	for _, check := range r.Checks {
		if check.Name == name {
			check.Entry = entry
		}
		if check.Entry != nil {
			checks = append(checks, check)
		}
	}
	return r.withChecks(checks)
}

func (r *Revision) withChecks(checks []BoundCheck) *Revision {
	if reflect.DeepEqual(checks, r.Checks) {
		return r
	}
	config := *r.Config
	config.precomputed = nil
	config.Checks = checks
	changed := *r
	changed.Config = &config
	return &changed
}

// FollowChecks is for a revision that runs while the plan's config changes. It returns r with the changes to bound
// checks that apply at once, or r itself if there are none. A check that changes together with the process belongs
// to the new revision, and is left out. The hash stays the same, as the process has not been started again.
func (r *Revision) FollowChecks(from, to *Config) *Revision {
	switch {
	case reflect.DeepEqual(r.Checks, to.Checks):
		return r
	case r.SameProcess(to):
		from = r.Config
	case !from.SameProcess(to):
		return r
	}
	checks := make(map[string]BoundCheck)
	for _, check := range r.Checks {
		checks[check.Name] = check
	}
	for _, check := range slices.Concat(from.Checks, to.Checks) {
		before, after := from.Check(check.Name), to.Check(check.Name)
		if reflect.DeepEqual(before, after) {
			continue
		}
		delete(checks, check.Name)
		if after.Entry != nil {
			checks[check.Name] = after
		}
	}
	byName := func(a, b BoundCheck) int { return strings.Compare(a.Name, b.Name) }
	return r.withChecks(sorting.Sorted(maps.Values(checks), byName))
}
