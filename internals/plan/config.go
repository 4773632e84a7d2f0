package plan

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
)

// The defaults of a service.
const (
	defaultBackoffDelay  = 500 * time.Millisecond
	defaultBackoffFactor = 2.0
	defaultBackoffLimit  = 30 * time.Second
	defaultKillDelay     = 5 * time.Second
	defaultReadyTimeout  = 25 * time.Second // ops gives up at 30

	// OkayDelay is how long a service without "ready" must live to have started.
	OkayDelay = time.Second
)

// Config is a service as the plan has it: its command split, its references
// resolved and its defaults applied. With its files it gives an Effective.
type Config struct {
	Name string
	// Command is as it was written, for the log.
	Command string
	// Launch's Argv and WorkingDir are hashed. Env files may change all of it, so run an Effective's.
	Launch

	// What the process can observe. A change here makes it stale.
	Env           map[string]string // from the workload and "environment", not the env files
	Account       account.Spec
	Ports         map[string]*Port
	Listen        []Socket
	Watch         []string // absolute paths and patterns, those of "watch-restart" too
	EnvFiles      []EnvFile
	Groups        []string // names and ids, sorted
	AccountGroups bool
	Limits        []Limit // by name
	Umask         *int
	StopMode      StopMode
	ownEnv        map[string]string // the part of Env that wins over the env files
	endpoints     map[string]string // of the checks that restart it

	// How it is supervised. A change here applies at once.
	Enabled                 bool
	After, Before, Requires []string
	OnSuccess, OnFailure    Action
	RestartChecks           []string // those whose failure restarts it, sorted
	Backoff                 Backoff
	KillDelay               time.Duration
	StopSignal              unix.Signal
	ReloadSignal            unix.Signal // 0 if it has none
	watchRestart            []string
	PreflightTimeout        time.Duration
	Update                  UpdatePolicy
	AutoReplan              bool
	Job                     bool
	Creates                 string
	Ready                   Readiness
	Notify                  []Topic
	Schedule                *Schedule     // nil unless it is a scheduled job
	JobTimeout              time.Duration // 0 for none
	RestartLimit            RestartLimit
	HealthReady             bool
	LogBuffer               int // in bytes; 0 for the default

	refersToPorts bool
	template      *template // nil without "expand-env"
	// unset are variables whose lack fails only a start, as none may be wanted.
	unset    []*keyError
	fileless *Effective
}

// EnvFile is an item of "env-files".
type EnvFile struct {
	Path     string
	Optional bool
}

// Backoff is the series of waits between automatic restarts.
type Backoff struct {
	Delay, Limit time.Duration
	Factor       float64
}

// After returns the wait that follows previous, which is 0 at first.
func (b Backoff) After(previous time.Duration) time.Duration {
	if previous <= 0 {
		return b.Delay
	}
	return time.Duration(min(float64(previous)*b.Factor, float64(b.Limit), 1<<62))
}

// ReadyKind is the way in which a service shows that it has started.
type ReadyKind int

// The kinds of Readiness.
const (
	ReadyBySurviving ReadyKind = iota // the default: it lives for OkayDelay
	ReadyByDelay
	ReadyByCheck
	ReadyByPort
	ReadyByNotify
	ReadyByExit // a job
)

// Readiness is a service's resolved "ready".
type Readiness struct {
	Kind ReadyKind
	// Wait is the delay or, for the kinds that are polled, the timeout.
	Wait  time.Duration
	Check string
	Port  Port
}

// Declared reports whether what comes after the service depends on its outcome.
func (r Readiness) Declared() bool { return r.Kind != ReadyBySurviving }

// Timed reports whether living for Wait is all that it takes.
func (r Readiness) Timed() bool { return r.Kind == ReadyBySurviving || r.Kind == ReadyByDelay }

// HasFiles reports whether the effective config takes a reading, which may fail.
func (c *Config) HasFiles() bool { return len(c.Watch)+len(c.EnvFiles)+len(c.unset) > 0 }

// Endpoint returns the host and port of a check that restarts the service, or "".
func (c *Config) Endpoint(check string) string { return c.endpoints[check] }

// Notifies reports whether the service raises notices on a topic.
func (c *Config) Notifies(topic Topic) bool { return slices.Contains(c.Notify, topic) }

func (r *resolver) resolveConfig(name string, s *Service) *Config {
	at, self := place{section: services, name: name}, []string{name}
	referencesBefore := r.references
	c := &Config{
		Name:         name,
		Command:      s.Command,
		Ports:        s.Ports,
		Enabled:      (s.Startup == Enabled || s.Startup == "" && s.EnabledIf != "") && r.plan.Environ.enables(s),
		After:        s.After,
		Before:       s.Before,
		Requires:     s.Requires,
		KillDelay:    orDefault(s.KillDelay, defaultKillDelay),
		StopSignal:   cmp.Or(s.StopSignal.number(), unix.SIGTERM),
		ReloadSignal: s.ReloadSignal.number(),
		AutoReplan:   orDefault(s.AutoReplan, false),
		Job:          s.Type == Oneshot,
		Notify:       s.Notify,
		LogBuffer:    s.LogBuffer.bytes(),
		Backoff: Backoff{
			Delay:  orDefault(s.BackoffDelay, defaultBackoffDelay),
			Limit:  orDefault(s.BackoffLimit, defaultBackoffLimit),
			Factor: orDefault(s.BackoffFactor, defaultBackoffFactor),
		},
	}
	if s.Command == "" {
		r.fault(at, `needs a "command"`)
	}
	// Both were found to split when their layer was parsed.
	fixed, defaults, _ := splitCommand(s.Command)
	c.Argv = r.expandWords(at.child("command"), append(fixed, defaults...), self)
	c.Preflight = r.resolveCommand(at.child("preflight"), s.Preflight)
	c.Env, c.ownEnv, c.Account = r.context(name, s)
	if s.Workload != "" && !s.Account.IsZero() {
		r.fault(at.child("workload"), "sets the user and group, so the service cannot set them too")
	}
	for _, path := range unique(s.Watch) {
		c.Watch = append(c.Watch, r.absolute(at.child("watch"), s, path))
	}
	for _, path := range s.EnvFiles {
		path, optional := strings.CutPrefix(path, "-")
		c.EnvFiles = append(c.EnvFiles, EnvFile{r.absolute(at.child("env-files"), s, path), optional})
	}
	for check, action := range s.OnCheckFailure {
		probe := r.plan.Probes.Get(check)
		if probe == nil || !action.Restarts() {
			continue
		}
		c.RestartChecks = append(c.RestartChecks, check)
		if probe.Endpoint != "" {
			if c.endpoints == nil {
				c.endpoints = make(map[string]string)
			}
			c.endpoints[check] = probe.Endpoint
		}
	}
	slices.Sort(c.RestartChecks)
	r.resolveLifeCycle(at, s, c)
	r.resolveListen(at.child("listen"), s, c)
	r.resolveUpdate(at, s, c)
	r.resolveEnding(at, s, c)
	r.resolveTimes(at, s, c)
	resolveLimits(s, c)
	if c.WorkingDir = s.WorkingDir; s.expands() {
		c.WorkingDir = r.expand(at.child("working-dir"), s.WorkingDir, self)
	}
	r.resolveVariables(s, c)
	r.checkPortVariables(at.child("ports"), s, c)
	c.refersToPorts = r.references > referencesBefore
	if !c.HasFiles() && len(r.errs) == 0 {
		c.fileless = c.With(Files{})
	}
	return c
}

// resolveCommand splits one of a service's further commands. It returns nil for "".
func (r *resolver) resolveCommand(at place, command string) []string {
	if command == "" {
		return nil
	}
	words, _ := splitWords(command) // found to split when its layer was parsed
	return r.expandWords(at, words, []string{at.name})
}

// context returns what a service gives its process, and the checks that name it as
// "service-context": its whole environment, its own part of that, and its user.
func (r *resolver) context(name string, s *Service) (env, own map[string]string, user account.Spec) {
	self := []string{name}
	own = r.expandValues(place{services, name, "environment"}, s.Environment, self)
	workload := r.plan.Workloads.Get(s.Workload)
	if workload == nil {
		return own, own, s.Account
	}
	shared := r.expandValues(place{workloads, s.Workload, "environment"}, workload.Environment, self)
	return union(shared, own), own, workload.Account
}

// resolveLifeCycle settles when the service has started, and what follows an exit.
func (r *resolver) resolveLifeCycle(at place, s *Service, c *Config) {
	if !c.Job {
		c.OnSuccess = cmp.Or(s.OnSuccess, Restart)
		c.OnFailure = cmp.Or(s.OnFailure, Restart)
		c.Ready = r.resolveReady(at.child("ready"), s.Ready)
		if s.Creates != "" {
			r.fault(at.child("creates"), `needs "type: oneshot"`)
		}
		return
	}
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
		c.Creates = r.absolute(at.child("creates"), s, s.Creates)
	}
}

func (r *resolver) resolveReady(at place, ready *Ready) Readiness {
	if ready == nil {
		return Readiness{Kind: ReadyBySurviving, Wait: OkayDelay}
	}
	timeout := orDefault(ready.Timeout, defaultReadyTimeout)
	switch {
	case ready.Check != "":
		return Readiness{Kind: ReadyByCheck, Wait: timeout, Check: ready.Check}
	case ready.Port != "":
		if n, ok := ready.Port.number(); ok && portNumber(string(ready.Port)) == 0 {
			r.fault(at.child("port"), "must be from 1 to 65535, not %d", n)
		}
		return Readiness{Kind: ReadyByPort, Wait: timeout, Port: r.singlePort(at.child("port"), ready.Port, []string{at.name})}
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

// absolute resolves a path against the service's working directory. The
// daemon's own would make the hash differ from one machine to the next.
func (r *resolver) absolute(at place, s *Service, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	switch dir := r.baseDir(at.name, s); {
	case path != "" && filepath.IsAbs(dir):
		return filepath.Join(dir, path)
	case dir == "" && s.WorkingDir != "":
		r.fault(at, `has the path %q, which must be absolute, as env files may change "working-dir"`, abridge(path))
		return path
	}
	r.fault(at, "has the path %q, which must be absolute, or relative to an absolute \"working-dir\"", abridge(path))
	return path
}
