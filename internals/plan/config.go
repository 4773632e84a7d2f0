package plan

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
)

// OkayDelay is how long a service without "ready" must keep running to count as started.
const OkayDelay = time.Second

// Config is a service as the plan has it: its command split, its references resolved and its defaults
// applied. With combines a Config with the contents of its files into a Revision.
type Config struct {
	Name string
	// Command is as it was written, for the log.
	Command string
	// Launch has the commands and the working directory, of which Argv and WorkingDir are hashed. The variables
	// of env files may change any of them, so start a process from the Launch of a Revision instead.
	Launch

	// The fields from here to endpoints describe what the process can observe, or was configured against.
	// A change to one of them makes a running process out of date.

	// Env has the variables of the service's workload (a user and an environment that services
	// share) and of "environment", but not those of the env files.
	Env     map[string]string
	Account account.Spec
	Ports   map[string]*Port
	Listen  []Socket
	// Proxies is sorted by name.
	Proxies []Proxy
	// Nonblocking is true if the sockets of Listen are passed with O_NONBLOCK set.
	Nonblocking bool
	// Watch has the absolute paths and patterns of both "watch" and "watch-restart".
	Watch    []string
	EnvFiles []EnvFile
	// EnvFrom is sorted by name.
	EnvFrom []FileVariable
	// Files is sorted by path.
	Files []FileRule
	// Groups has the names and ids of the supplementary groups, sorted.
	Groups []string
	// AccountGroups adds the groups that the group database gives the service's user.
	AccountGroups bool
	// Limits is sorted by name.
	Limits   []Limit
	Umask    *int
	StopMode StopMode
	// Watchdog is 0 if the service has none.
	Watchdog time.Duration
	// ownEnv is the part of Env that comes from the service's "environment". It wins over the env files.
	ownEnv map[string]string
	// endpoints has the "HOST:PORT" of each TCP or HTTP check that restarts the service, by the check's name.
	endpoints Pairs

	// The fields from here to LogBuffer say how the service is supervised.
	// A change to one of them applies at once, with no restart.

	// Replicas is 0 if the service lacks the key. A change to it waits for a replan, but restarts nothing.
	Replicas int
	// MemoryLimit, in bytes, and MaxLifetime are 0 if the service has none.
	MemoryLimit int64
	MaxLifetime time.Duration
	// successCodes is nil if the service has the default, which is 0 alone.
	successCodes []int

	Enabled                 bool
	After, Before, Requires []string
	OnSuccess, OnFailure    Action
	// RestartChecks has the sorted names of the checks whose failure restarts the service.
	RestartChecks []string
	Backoff       Backoff
	KillDelay     time.Duration
	// DrainTimeout is nil if the service has the default, which depends on the situation.
	DrainTimeout *time.Duration
	// StopSignal is 0 if a stop sends no signal.
	StopSignal unix.Signal
	// ReloadSignal is 0 if the service has no "reload-signal".
	ReloadSignal unix.Signal
	// watchRestart is the part of Watch in which a change needs a restart, even if the service can reload.
	watchRestart     []string
	PreflightTimeout time.Duration
	Update           UpdatePolicy
	AutoReplan       bool
	// Job is true for "type: oneshot".
	Job     bool
	Creates string
	Ready   Readiness
	Notify  []Topic
	// Schedule is nil unless the service is a job that runs on a schedule.
	Schedule *Schedule
	// JobTimeout is 0 if there is no timeout.
	JobTimeout   time.Duration
	RestartLimit RestartLimit
	// HealthReady is true if the service has "health: ready", and is not switched off by "enabled-if".
	HealthReady bool
	// LogBuffer is the size of the service's log buffer in bytes, or 0 for the default.
	LogBuffer int

	// Checks has the checks that the service names, in order of name.
	Checks []BoundCheck
	// entry is the service as it was written, from which the config can be resolved again.
	entry *Service
	// usesPortsOf has the sorted names of the other services whose ports the config refers to.
	usesPortsOf []string
	// private is nil unless the service has "proxy" or "replicas". It is then the same config with placeholders for
	// the private ports and for the copy's number.
	private *Config
	// template is nil unless the service has "expand-env".
	template *template
	// fileScope is nil unless one of Files is expanded.
	fileScope *fileScope
	// fixedSources is nil unless the config comes from WithSources.
	fixedSources map[string][]CopiedFile
	// deferred has the faults in variables that fail a start of the service, but not its layer.
	// They are deferred because the service may never be started in this environment.
	deferred []*keyError
	// keptAsText has the faults of paths that could not be expanded, and are used as written with a warning.
	keptAsText []*keyError
	// precomputed is the result of With for a config that has no files. It is nil for any other config.
	precomputed *Revision
}

// EnvFile is an item of "env-files".
type EnvFile struct {
	Path     string
	Optional bool
}

// Limit is a resolved item of "limits". Resource is the RLIMIT constant for Name.
type Limit struct {
	Name       string
	Resource   int
	Soft, Hard uint64
}

// RestartLimit allows at most Count automatic restarts in the period Within. A Count of 0 means no limit.
type RestartLimit struct {
	Count  int
	Within time.Duration
	// Then is what happens once the limit is passed: Fail, Shutdown or Exit.
	Then Action
}

// UpdatePolicy is a service's resolved "update".
type UpdatePolicy struct {
	Order    UpdateOrder
	Rollback bool
	Monitor  time.Duration
	// MaxErrors is the share of errors, from 0 to 1, above which a trial fails. It applies only if LimitsErrors is
	// true.
	MaxErrors    float64
	LimitsErrors bool
}

// MayRunOldConfig reports whether the policy can leave an old config serving.
func (u UpdatePolicy) MayRunOldConfig() bool { return u.Rollback || u.Order != StopFirst }

// Backoff is the series of waits between automatic restarts.
type Backoff struct {
	Delay, Limit time.Duration
	Factor       float64
}

// After returns the wait before the next restart, given the previous wait. Pass 0 for the first restart.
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
	// ReadyBySurviving is the default: the service is ready once it has run for OkayDelay.
	ReadyBySurviving ReadyKind = iota
	ReadyByDelay
	ReadyByCheck
	ReadyByPort
	ReadyByNotify
	// ReadyByExit is for a job, which is done when it exits 0.
	ReadyByExit
	// ReadyByProxy is the default for a service with "proxy", which is ready once its private ports accept.
	ReadyByProxy
)

// Readiness is a service's resolved "ready".
type Readiness struct {
	Kind ReadyKind
	// Wait is how long the process must run if Timed is true. For any other kind but a job, it is the timeout.
	Wait time.Duration
	// Delay is how long the process must have run as well, under ReadyByProxy.
	Delay time.Duration
	Check string
	Port  Port
}

// Declared reports whether the service has a "ready" of its own, or is a job. The services that come after
// such a service depend on the outcome of its start.
func (r Readiness) Declared() bool { return r.Kind != ReadyBySurviving }

// Timed reports whether the service is ready simply by running for Wait.
func (r Readiness) Timed() bool { return r.Kind == ReadyBySurviving || r.Kind == ReadyByDelay }

// DefaultReady returns the readiness that the service would have with no "ready".
func (c *Config) DefaultReady() Readiness {
	if len(c.Proxies) > 0 {
		return Readiness{Kind: ReadyByProxy, Wait: DefaultReadyTimeout}
	}
	return Readiness{Kind: ReadyBySurviving, Wait: OkayDelay}
}

// HasFiles reports whether the config's Revision must be got by reading files, which may fail. A config with
// declared files or deferred faults counts too, as that reading is what reports their faults.
func (c *Config) HasFiles() bool {
	return c.ReadsVariables() || len(c.Watch)+len(c.Files)+len(c.deferred) > 0
}

// Notifies reports whether the service raises notices on a topic.
func (c *Config) Notifies(topic Topic) bool { return slices.Contains(c.Notify, topic) }

// Reloads reports whether the service has a way to reload.
func (c *Config) Reloads() bool {
	hasMethod := c.ReloadSignal != 0 || c.ReloadCommand != nil
	return hasMethod && !c.Job
}

// CanReload reports whether a reload is enough to apply the changes, so that no restart is needed.
func (c *Config) CanReload(changed Changes) bool {
	return c.Reloads() && changed.OnlyFiles() && !slices.ContainsFunc(changed, c.needsRestart)
}

// needsRestart reports whether a pattern of "watch-restart" matches a watched or declared file, or a directory
// above it. input is the file's name in Changes.
func (c *Config) needsRestart(input string) bool {
	changed, isDeclared := strings.CutPrefix(strings.TrimPrefix(input, watchPrefix), filesPrefix)
	for _, pattern := range c.watchRestart {
		if isDeclared && isBelow(pattern, changed) {
			// A declared directory is one input, so any change in it may be to a file that the pattern matches.
			return true
		}
		for path := range selfAndParents(changed) {
			if matched, _ := filepath.Match(pattern, path); matched || path == pattern {
				return true
			}
		}
	}
	return false
}

// SamePorts reports whether two configs declare the same ports.
func (c *Config) SamePorts(other *Config) bool {
	samePort := func(a, b *Port) bool { return a.String() == b.String() }
	return c == other || maps.EqualFunc(c.Ports, other.Ports, samePort)
}

// HoldsAllPorts reports whether the daemon holds each port that the config declares, so that its process binds
// none of them itself.
func (c *Config) HoldsAllPorts() bool {
	for name := range c.Ports {
		isHeld := func(socket Socket) bool { return socket.Path == "" && socket.Name == name }
		if !slices.ContainsFunc(c.HeldSockets(), isHeld) {
			return false
		}
	}
	return true
}

// SameAddresses reports whether two configs declare the same ports, and listen on the same sockets.
func (c *Config) SameAddresses(other *Config) bool {
	sameAddress := func(a, b Socket) bool { return a.Address() == b.Address() }
	return c.SamePorts(other) && slices.EqualFunc(c.HeldSockets(), other.HeldSockets(), sameAddress)
}

// SharesAddress reports whether two configs declare ports that overlap, or listen on one path.
func (c *Config) SharesAddress(other *Config) bool {
	for _, socket := range c.Listen {
		samePath := func(rival Socket) bool { return rival.Path == socket.Path }
		if socket.Path != "" && slices.ContainsFunc(other.Listen, samePath) {
			return true
		}
	}
	for _, port := range c.Ports {
		for _, rival := range other.Ports {
			if port.Overlaps(*rival) {
				return true
			}
		}
	}
	return false
}
