package plan

import (
	"cmp"
	"maps"
	"slices"
)

// A process may run an older config than the plan's, as after a rollback. This file resolves entries for such
// processes, so that a reference to a service's port or context means what that service really runs with.

// Running returns the config of a service's process, or nil if the plan's config is to be assumed.
type Running func(service string) *Config

// newOlderResolver returns a resolver for single entries, whose references go to the configs that run.
func (p *Plan) newOlderResolver(running Running) *resolver {
	return &resolver{reporter: reporter{layers: p.Layers}, plan: p, old: p, ports: make(portIndex), running: running}
}

// service returns the entry that a service runs with, or nil if there is no such service.
func (r *resolver) service(name string) *Service {
	if r.running != nil && r.running(name) != nil {
		return r.running(name).entry
	}
	return r.plan.Services[name]
}

// ResolveCheck resolves one definition of a check for the processes that run. owners are the services that
// name the check. The result is nil if the definition refers to something that no longer exists.
func (p *Plan) ResolveCheck(name string, entry *Check, owners []string, running Running) *CheckConfig {
	r := p.newOlderResolver(running)
	config := r.resolveCheck(name, entry, owners)
	if len(r.errs) > 0 {
		return nil
	}
	return config
}

// ReadyCheckOf returns the check by which a process of a revision shows that it is ready, as that revision defines it.
// others gives the configs of the other services. It returns nil if the definition refers to something that no longer
// exists.
func (p *Plan) ReadyCheckOf(revision *Revision, name string, others Running) *CheckConfig {
	entry := revision.Check(name).Entry
	if entry == nil {
		return nil
	}
	return p.ResolveCheck(name, entry, []string{revision.Name}, func(service string) *Config {
		if service == revision.Name {
			return revision.Config
		}
		return others(service)
	})
}

// resolveApart resolves a service's entry and checks, which need not be the plan's. The plan supplies only
// what they refer to in other services.
func (p *Plan) resolveApart(name string, s *Service, checks map[string]*Check, others Running) (*Config, error) {
	apart := *p
	apart.Checks = checks
	apart.CheckConfigs = make(map[string]*CheckConfig, len(checks))
	own := &Config{entry: s}
	r := apart.newOlderResolver(func(service string) *Config {
		if service == name {
			return own
		}
		return others(service)
	})
	for check, entry := range checks {
		apart.CheckConfigs[check] = r.resolveCheck(check, entry, []string{name})
	}
	config := r.resolveConfig(name, s)
	return config, r.errs.Err()
}

// UsesOthersPorts reports whether the config refers to a port of another service.
func (c *Config) UsesOthersPorts() bool { return len(c.usesPortsOf) > 0 }

// UsesPortsOf returns the sorted names of the other services whose ports the config refers to.
func (c *Config) UsesPortsOf() []string { return c.usesPortsOf }

// Repoint returns an old revision with its references to other services' ports brought up to date. A revision
// that is brought back would otherwise call a port from which its neighbour has since moved.
func (p *Plan) Repoint(old *Revision, running Running) *Revision {
	if !old.UsesOthersPorts() {
		return old
	}
	config, err := p.resolveApart(old.Name, old.entry, nil, running)
	if err != nil {
		return old
	}
	config.Checks = old.Checks
	config.RestartChecks = old.RestartChecks
	config.endpoints = old.endpoints
	moved := config.With(Contents{Env: old.fromFiles, Watched: old.watched, Sources: old.Sources()})
	if moved.Err != nil || moved.Hash == old.Hash {
		return old
	}
	return moved
}

// StopCommandFor returns a service's present stop command, with the ports and variables of the process that it
// is to stop. With those of the plan, it could reach that process's replacement instead.
func (p *Plan) StopCommandFor(present *Config, process *Revision) []string {
	own := process.FilledStopCommand()
	if present == process.Config {
		return own
	}
	entry := *process.entry
	entry.StopCommand = present.entry.StopCommand
	entry.Replicas = cmp.Or(entry.Replicas, present.entry.Replicas)
	entry.ExpandEnv = new(process.entry.expands() || present.entry.expands())
	// The service is left out of the plan, so that a port which only its new config has is not found.
	others := *p
	others.Services = maps.Clone(p.Services)
	delete(others.Services, present.Name)
	config, err := others.resolveApart(present.Name, &entry, nil, func(string) *Config { return nil })
	if err == nil {
		if words, isExpanded := cmp.Or(config.private, config).stopCommandWith(process.fromFiles); isExpanded {
			return newFiller(config.privateRefs(), process.replica, process.privatePorts).words(words)
		}
	}
	// The command needs a port or a variable that the process lacks. A stop must go ahead in any case.
	if own != nil {
		return own
	}
	return present.StopCommand
}

// stopCommandWith expands the stop command with the variables of the env files, and reports whether it could.
func (c *Config) stopCommandWith(fromFiles map[string]string) (words []string, isExpanded bool) {
	if c.template == nil {
		return c.StopCommand, true
	}
	_, launch, faults := c.fill(fromFiles)
	return launch.StopCommand, len(faults) == 0
}

// portAsRun returns what a reference to a declared port means to the entry that is being resolved.
func (r *resolver) portAsRun(d declaration) Port {
	if d.service != r.resolving {
		r.uses = append(r.uses, d.service)
	}
	if r.running != nil && r.running(d.service) != nil {
		return orDefault(r.service(d.service).Ports[d.name], *d.Port)
	}
	for _, pin := range r.plan.pins {
		// A service sees only the pins that came before its own, and a check sees none. So a pin never changes a
		// config that has already failed, which would make two services that name each other retry for ever.
		if r.resolving == "" || pin.Service == r.resolving {
			break
		}
		if pin.Service == d.service {
			return orDefault(pin.Ports[d.name], *d.Port)
		}
	}
	return *d.Port
}

// takeUses returns the other services that the entry which has just been resolved refers to, sorted.
func (r *resolver) takeUses() []string {
	uses := slices.Compact(slices.Sorted(slices.Values(r.uses)))
	r.uses = nil
	return uses
}
