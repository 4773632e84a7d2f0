package plan

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	defaultMonitor          = time.Minute
	defaultPreflightTimeout = 20 * time.Second // leaves ops, which gives up at 30, time to hear why
)

// UpdatePolicy is a service's resolved "update".
type UpdatePolicy struct {
	Order    UpdateOrder
	Rollback bool
	Monitor  time.Duration
}

// MayRunOldConfig reports whether the policy can leave an old config serving.
func (u UpdatePolicy) MayRunOldConfig() bool { return u.Rollback || u.Order != StopFirst }

// Reloads reports whether the service has a way to reload.
func (c *Config) Reloads() bool { return !c.Job && (c.ReloadSignal != 0 || c.ReloadCommand != nil) }

// CanReload reports whether a reload is enough to take up the changes.
func (c *Config) CanReload(changed Changes) bool {
	return c.Reloads() && changed.OnlyWatched() && !slices.ContainsFunc(changed, c.needsRestart)
}

// needsRestart reports whether "watch-restart" matches a watched file, or a directory above it.
func (c *Config) needsRestart(input string) bool {
	for _, pattern := range c.watchRestart {
		for path := strings.TrimPrefix(input, watchPrefix); len(path) > 1; path = filepath.Dir(path) {
			if matched, _ := filepath.Match(pattern, path); matched || path == pattern {
				return true
			}
		}
	}
	return false
}

func (r *reporter) validateUpdate(at place, s *Service) {
	r.validatePatterns(at.child("watch-restart"), s.WatchRestart)
	r.validateWords(at.child("reload-command"), s.ReloadCommand)
	r.positive(at.child("preflight-timeout"), s.PreflightTimeout)
	if s.Update != nil {
		oneOf(r, at.child("update.order"), s.Update.Order, StopFirst, JobsFirst, StartFirst)
		oneOf(r, at.child("update.on-failure"), s.Update.OnFailure, Retry, Rollback)
		r.notNegative(at.child("update.monitor"), s.Update.Monitor)
	}
}

// resolveUpdate settles how the service takes up a new config.
func (r *resolver) resolveUpdate(at place, s *Service, c *Config) {
	c.PreflightTimeout = orDefault(s.PreflightTimeout, defaultPreflightTimeout)
	c.ReloadCommand = r.resolveCommand(at.child("reload-command"), s.ReloadCommand)
	for _, path := range unique(s.WatchRestart) {
		c.watchRestart = append(c.watchRestart, r.absolute(at.child("watch-restart"), s, path))
	}
	c.Watch = append(c.Watch, c.watchRestart...)

	update := orDefault(s.Update, Update{})
	c.Update = UpdatePolicy{cmp.Or(update.Order, StopFirst), update.OnFailure == Rollback, orDefault(update.Monitor, defaultMonitor)}
	if c.Job && c.Update.MayRunOldConfig() {
		r.fault(at.child("update"), "does not apply to a oneshot, which has no old process to keep")
	}
	if c.Update.Order != StartFirst {
		return
	}
	if c.Ready.Kind == ReadyByCheck || c.Ready.Kind == ReadyByPort {
		r.fault(at.child("ready"), `cannot be a check or a port under "start-first", as the old process could answer; use notify or delay`)
	}
	for name := range s.Ports {
		if !slices.Contains(s.Listen, name) {
			r.fault(at.child("ports").child(name), `must be under "listen" for "start-first", as two processes cannot both bind it`)
		}
	}
}

// ProbingPorts returns p with checks that take some services' named ports from
// the given configs, which are the ones that run. All else is p's.
func (p *Plan) ProbingPorts(running map[string]*Config) *Plan {
	if len(running) == 0 {
		return p
	}
	withOldPorts := make(map[string]*Service)
	for name, config := range running {
		if entry := p.Services.Get(name); entry != nil {
			old := *entry
			old.Ports = maps.Clone(entry.Ports)
			for port := range old.Ports {
				old.Ports[port] = cmp.Or(config.Ports[port], entry.Ports[port])
			}
			withOldPorts[name] = &old
		}
	}
	moved := *p
	moved.Services = p.Services.With(withOldPorts)
	probes, ports := make(map[string]*Probe), make(portIndex)
	for name, check := range p.Checks.All() {
		r := &resolver{reporter: reporter{layers: p.Layers}, plan: &moved, old: p, ports: ports}
		if probe := r.resolveProbe(name, check); len(r.errs) == 0 {
			probes[name] = probe
		}
	}
	moved.Probes = p.Probes.With(probes)
	return &moved
}
