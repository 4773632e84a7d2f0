package plan

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// This file resolves a merged Service into a Config.

// The defaults of a service.
const (
	defaultBackoffDelay  = 500 * time.Millisecond
	defaultBackoffFactor = 2.0
	defaultBackoffLimit  = 30 * time.Second
	defaultRestartWindow = 10 * time.Minute
	defaultKillDelay     = 5 * time.Second
	defaultMonitor       = time.Minute
	// DefaultReadyTimeout and defaultPreflightTimeout are below 30 seconds, so that ops still hears why a start failed.
	// That is when ops, the Python client library of the Juju orchestrator, gives up on a request.
	DefaultReadyTimeout     = 25 * time.Second
	defaultPreflightTimeout = 20 * time.Second
)

// resolveConfig turns a merged service into the Config that the managers read, and records any faults in r.
func (r *resolver) resolveConfig(name string, s *Service) *Config {
	at := place{section: services, name: name}
	r.expandedBytes = 0
	r.resolving = name
	r.hasReplicas = s.Replicas != ""
	c := &Config{
		Name:             name,
		Command:          string(s.Command),
		Ports:            s.Ports,
		AccountGroups:    orDefault(s.AccountGroups, false),
		Umask:            s.Umask.bits(),
		StopMode:         cmp.Or(s.StopMode, StopGroup),
		Enabled:          s.mayBeEnabled() && r.plan.Environ.enables(s),
		After:            s.After,
		Before:           s.Before,
		Requires:         s.Requires,
		KillDelay:        orDefault(s.KillDelay, defaultKillDelay),
		StopSignal:       s.StopSignal.number(),
		ReloadSignal:     s.ReloadSignal.number(),
		PreflightTimeout: orDefault(s.PreflightTimeout, defaultPreflightTimeout),
		AutoReplan:       orDefault(s.AutoReplan, false),
		Job:              s.Type == Oneshot,
		JobTimeout:       orDefault(s.JobTimeout, 0),
		Notify:           s.Notify,
		LogBuffer:        s.LogBuffer.bytes(),
		Checks:           r.plan.boundChecks(name, s),
		entry:            s,
	}
	// A service that "enabled-if" has switched off would never be ready, so it must not count toward health.
	switchedOff := s.EnabledIf != "" && !c.Enabled
	c.HealthReady = s.Health == LevelReady && !switchedOff
	if c.Job {
		r.resolveJob(at, s, c)
	} else {
		r.resolveSimple(at, s, c)
	}
	r.resolveProcess(at, s, c)
	r.resolveListen(at.child("listen"), s, c)
	r.resolveProxies(at.child("proxy"), s, c)
	r.resolveFiles(s, c)
	r.resolveRestarts(at, s, c)
	r.resolveUpdate(at, s, c)
	r.resolveReplicas(at, s, c)
	r.resolveWorker(at, s, c)
	r.resolveVariables(s, c)
	r.resolveEnvFrom(s, c)
	r.resolveFileRules(s, c)
	r.checkPortVariables(at.child("ports"), s, c)
	if s.Every != "" && s.Cron != "" {
		r.fault(at.child("cron"), `cannot stand beside "every" (changing one for the other takes "override: replace")`)
	}
	c.usesPortsOf = r.takeUses()
	r.resolvePrivate(at, s, c)
	return c
}

// resolveSimple resolves a service that keeps running: when it counts as started, and what follows its exit.
// It refuses the keys that only a job (a service with "type: oneshot") may have.
func (r *resolver) resolveSimple(at place, s *Service, c *Config) {
	c.OnSuccess = cmp.Or(s.OnSuccess, Restart)
	c.OnFailure = cmp.Or(s.OnFailure, Restart)
	if len(s.Proxy) > 0 {
		c.Ready = r.resolveProxiedReady(at.child("ready"), orDefault(s.Ready, Ready{}))
	} else {
		c.Ready = r.resolveReady(at.child("ready"), s.Ready)
	}
	refuseJobKey := func(key string, isSet bool) {
		if isSet {
			r.fault(at.child(key), `needs "type: oneshot"`)
		}
	}
	refuseJobKey("creates", s.Creates != "")
	refuseJobKey("every", s.Every != "")
	refuseJobKey("cron", s.Cron != "")
	refuseJobKey("job-timeout", s.JobTimeout != nil)
}

// resolveReady resolves a service's "ready", which is nil if the service has none.
func (r *resolver) resolveReady(at place, ready *Ready) Readiness {
	if ready == nil {
		return Readiness{Kind: ReadyBySurviving, Wait: OkayDelay}
	}
	timeout := orDefault(ready.Timeout, DefaultReadyTimeout)
	switch {
	case ready.Check != "":
		return Readiness{Kind: ReadyByCheck, Wait: timeout, Check: ready.Check}
	case ready.Port != "":
		if n, ok := ready.Port.number(); ok && portNumber(string(ready.Port)) == 0 {
			r.fault(at.child("port"), "must be from 1 to 65535, not %d", n)
		}
		port := r.singlePort(at.child("port"), ready.Port, []string{at.name})
		return Readiness{Kind: ReadyByPort, Wait: timeout, Port: port}
	case ready.Notify:
		return Readiness{Kind: ReadyByNotify, Wait: timeout}
	case ready.Delay != nil:
		if ready.Timeout != nil && *ready.Delay > *ready.Timeout {
			r.fault(at.child("delay"), "is longer than the timeout")
		}
		return Readiness{Kind: ReadyByDelay, Wait: *ready.Delay}
	}
	r.fault(at, "needs one of check, port, notify and delay")
	return Readiness{}
}

// resolveJob resolves a oneshot service: when it runs, and what follows its exit.
func (r *resolver) resolveJob(at place, s *Service, c *Config) {
	c.OnSuccess = cmp.Or(s.OnSuccess, Ignore)
	c.OnFailure = cmp.Or(s.OnFailure, Ignore)
	c.Ready = Readiness{Kind: ReadyByExit}
	if s.Ready != nil {
		r.fault(at.child("ready"), "does not apply to a oneshot, which is done when it exits 0")
	}
	if s.OnSuccess == Restart {
		r.fault(at.child("on-success"), "cannot be restart for a oneshot, which runs once")
	}
	if s.Creates != "" {
		r.useSetting(s, c, "creates", s.Creates, func(path string) (err error) {
			c.Creates, err = r.absolute(c.Name, s, path)
			return err
		})
	}
	r.resolveSchedule(s, c)
}

// resolveProcess resolves what the service runs, as which user, and within which resource limits.
func (r *resolver) resolveProcess(at place, s *Service, c *Config) {
	if s.Command == "" {
		r.fault(at, `needs a "command"`)
	}
	r.resolveLaunch(at, s, c)
	r.resolveContext(s, c)
	r.resolveGroups(s, c)
	if s.Workload != "" && s.Account != (ServiceAccount{}) {
		r.fault(at.child("workload"), "sets the user and group, so the service cannot set them too")
	}
	for _, name := range slices.Sorted(maps.Keys(s.Limits)) {
		// The only value that fails to parse here is the empty one, with which a layer removes a limit.
		if soft, hard, err := s.Limits[name].parse(); err == nil {
			c.Limits = append(c.Limits, Limit{name, resources[name], soft, hard})
		}
	}
}

// resolveLaunch resolves the commands and the working directory of a service.
func (r *resolver) resolveLaunch(at place, s *Service, c *Config) {
	self := []string{c.Name}
	// The error can be ignored, as the command was validated when its layer was parsed.
	fixed, defaults, _ := splitCommand(s.Command)
	c.Launch = Launch{
		Argv:          r.expandWords(at.child("command"), append(fixed, defaults...), self),
		Preflight:     r.expandCommand(at.child("preflight"), s.Preflight, self),
		ReloadCommand: r.expandCommand(at.child("reload-command"), s.ReloadCommand, self),
		StopCommand:   r.expandCommand(at.child("stop-command"), s.StopCommand, self),
		WorkingDir:    r.expandWorkingDir(c.Name, s),
	}
}

// expandWorkingDir returns a service's "working-dir" with its references filled in, but not yet its variables.
func (r *resolver) expandWorkingDir(name string, s *Service) string {
	at := place{services, name, "working-dir"}
	if s.expands() {
		return r.expandForProcess(at, s.WorkingDir, []string{name})
	}
	return r.expandReplica(at, s.WorkingDir)
}

// resolveContext resolves the environment and the user of a service. Its process gets both, and so do the
// checks that name the service as their "service-context".
func (r *resolver) resolveContext(s *Service, c *Config) {
	self := []string{c.Name}
	c.ownEnv = r.expandValues(place{services, c.Name, "environment"}, s.Environment, self)
	workload := r.plan.Workloads[s.Workload]
	if workload == nil {
		c.Env = c.ownEnv
		c.Account = r.resolveAccount(s, c)
		return
	}
	shared := r.expandValues(place{workloads, s.Workload, "environment"}, workload.Environment, self)
	c.Env = union(shared, c.ownEnv)
	c.Account = workload.Account
}

// resolveRestarts resolves which checks restart the service, how soon it restarts, and how often it may.
func (r *resolver) resolveRestarts(at place, s *Service, c *Config) {
	for _, check := range slices.Sorted(maps.Keys(s.OnCheckFailure)) {
		if probe := r.plan.CheckConfigs[check]; probe != nil && s.OnCheckFailure[check].Restarts() {
			c.RestartChecks = append(c.RestartChecks, check)
			if probe.Endpoint != "" {
				c.endpoints = append(c.endpoints, pair{check, probe.Endpoint})
			}
		}
	}
	c.Backoff = Backoff{
		Delay:  orDefault(s.BackoffDelay, defaultBackoffDelay),
		Limit:  orDefault(s.BackoffLimit, defaultBackoffLimit),
		Factor: orDefault(s.BackoffFactor, defaultBackoffFactor),
	}
	if limit := s.RestartLimit; limit != nil {
		if limit.Count == nil {
			r.fault(at.child("restart-limit"), `needs a "count"`)
		}
		c.RestartLimit = RestartLimit{
			Count:  orDefault(limit.Count, 0),
			Within: orDefault(limit.Within, defaultRestartWindow),
			Then:   cmp.Or(limit.Then, Fail),
		}
	}
}

// resolveUpdate resolves how the service moves to a new config. Under "start-first" the old and the new
// process run at once, so it also refuses whatever cannot work with two processes.
func (r *resolver) resolveUpdate(at place, s *Service, c *Config) {
	update := orDefault(s.Update, Update{})
	c.Update = UpdatePolicy{
		Order:    cmp.Or(update.Order, StopFirst),
		Rollback: update.OnFailure == Rollback,
		Monitor:  orDefault(update.Monitor, defaultMonitor),
	}
	if c.Job && c.Update.MayRunOldConfig() {
		r.fault(at.child("update"), "does not apply to a oneshot, which has no old process to keep")
	}
	r.resolveMaxErrors(at.child("update.max-errors"), update.MaxErrors, c)
	if c.Update.Order != StartFirst {
		return
	}
	// Whether a proxied service's check probes a private port is for checkReadyCheck to find out.
	isUnproxiedCheck := c.Ready.Kind == ReadyByCheck && len(c.Proxies) == 0
	if isUnproxiedCheck || c.Ready.Kind == ReadyByPort {
		r.fault(at.child("ready"), `cannot be a check or a port under "start-first", as the old process could answer; `+
			`use notify or delay, or a port that is under "proxy"`)
	}
	r.requireHeldPorts(at, s, c, "start-first")
}

// requireHeldPorts refuses each port that the service's process would bind itself. key names what lets several of its
// processes run at once.
func (r *resolver) requireHeldPorts(at place, s *Service, c *Config, key string) {
	if slices.ContainsFunc(c.deferred, func(fault *keyError) bool { return fault.at.key == "listen" }) {
		// An item of "listen" could not be expanded. It may name any port, so the ports cannot be checked.
		return
	}
	for name := range s.Ports {
		isHeld := func(socket Socket) bool { return socket.Path == "" && socket.Name == name }
		if !slices.Contains(s.Listen, name) && !slices.ContainsFunc(c.HeldSockets(), isHeld) {
			r.fault(at.child("ports").child(name),
				`must be under "listen" or "proxy" for %q, as two processes cannot both bind it`, key)
		}
	}
}
