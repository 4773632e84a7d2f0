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

// OkayDelay is how long a service without "ready" must live to have started.
const OkayDelay = time.Second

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
	Nonblocking   bool     // the sockets of Listen are passed with O_NONBLOCK set
	Watch         []string // absolute paths and patterns, those of "watch-restart" too
	EnvFiles      []EnvFile
	Groups        []string // names and ids, sorted
	AccountGroups bool
	Limits        []Limit // by name
	Umask         *int
	StopMode      StopMode
	ownEnv        map[string]string // the part of Env that wins over the env files
	endpoints     Pairs             // of the checks that restart it

	// How it is supervised. A change here applies at once.
	Enabled                 bool
	After, Before, Requires []string
	OnSuccess, OnFailure    Action
	RestartChecks           []string // those whose failure restarts it, sorted
	Backoff                 Backoff
	KillDelay               time.Duration
	StopSignal              unix.Signal // 0 for none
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

	template *template // nil without "expand-env"
	// deferred are faults of variables that fail only a start, as none may be wanted.
	deferred []*keyError
	// keptAsText are faults of variables in paths that are used as written, with a warning.
	keptAsText []*keyError
	fileless   *Effective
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

// RestartLimit bounds automatic restarts. As a Config has it, a Count of 0 is no limit.
type RestartLimit struct {
	Count  int
	Within time.Duration
	// Then is Fail, Shutdown or Exit.
	Then Action
}

// UpdatePolicy is a service's resolved "update".
type UpdatePolicy struct {
	Order    UpdateOrder
	Rollback bool
	Monitor  time.Duration
}

// MayRunOldConfig reports whether the policy can leave an old config serving.
func (u UpdatePolicy) MayRunOldConfig() bool { return u.Rollback || u.Order != StopFirst }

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
func (c *Config) HasFiles() bool { return len(c.Watch)+len(c.EnvFiles)+len(c.deferred) > 0 }

// Endpoint returns the host and port of a check that restarts the service, or "".
func (c *Config) Endpoint(check string) string { return c.endpoints.get(check) }

// Notifies reports whether the service raises notices on a topic.
func (c *Config) Notifies(topic Topic) bool { return slices.Contains(c.Notify, topic) }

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

// SamePorts reports whether two configs declare the same ports.
func (c *Config) SamePorts(other *Config) bool {
	return c == other || maps.EqualFunc(c.Ports, other.Ports, func(a, b *Port) bool { return a.String() == b.String() })
}

// SameAddresses reports whether two configs declare the same ports, and listen on the same sockets.
func (c *Config) SameAddresses(other *Config) bool {
	return c.SamePorts(other) && slices.EqualFunc(c.Listen, other.Listen, func(a, b Socket) bool { return a.Address() == b.Address() })
}

// SharesAddress reports whether two configs declare ports that overlap, or listen on one path.
func (c *Config) SharesAddress(other *Config) bool {
	for _, socket := range c.Listen {
		if socket.Path != "" && slices.ContainsFunc(other.Listen, func(rival Socket) bool { return rival.Path == socket.Path }) {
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
