// Package plan turns layers into a plan. A layer is a YAML document that declares services, checks and log
// targets, and may override what lower layers declared. Parse reads one layer. Plan.Restack merges a stack of
// layers, validates the result, and resolves each service into a Config and each check into a CheckConfig.
// Config.With then adds the contents of the service's files, which gives a Revision and its hash.
//
// Every value that the package returns is immutable, and it has no goroutines, clocks, files or processes.
package plan

import (
	"slices"
	"strings"
	"time"

	"github.com/pebble/pebble/internals/account"
)

// Sections holds the entries that one layer declares, or those of all layers once they are merged.
//
// The types in this file are the layer format. Parsing, merging and printing are all driven by their fields
// and tags, and keys are printed in the order of the fields.
type Sections struct {
	Services   map[string]*Service   `yaml:"services,omitempty"`
	Checks     map[string]*Check     `yaml:"checks,omitempty"`
	LogTargets map[string]*LogTarget `yaml:"log-targets,omitempty"`
	Workloads  map[string]*Workload  `yaml:"workloads,omitempty"`
	Pairing    Pairing               `yaml:"pairing,omitempty"`
}

// Document is the whole text of a layer.
type Document struct {
	Summary     string `yaml:"summary,omitempty"`
	Description string `yaml:"description,omitempty"`
	Sections    `yaml:",inline"`
}

// Layer is a Document and its place among the others.
type Layer struct {
	Label  string
	Order  int
	Source Source
	Document

	// positions has the file and line of each key, for error messages.
	positions map[place]Position
	// undecodable marks the values that could not be decoded. It is empty in a layer that was accepted.
	undecodable map[place]bool
}

// Source is where a layer came from.
type Source string

// The sources of a layer.
const (
	SourceFile Source = "file"
	SourceAPI  Source = "api"
)

// Override says how an entry combines with the entry of the same name in lower layers.
type Override string

// The values of "override".
const (
	Merge   Override = "merge"
	Replace Override = "replace"
	Remove  Override = "remove"
)

// Startup says whether a service or a check starts without being asked.
type Startup string

// The values of "startup".
const (
	Enabled  Startup = "enabled"
	Disabled Startup = "disabled"
)

// Action is the response to an exit, or to a check that reaches its threshold.
type Action string

// The values of "on-success", "on-failure" and "on-check-failure".
const (
	Restart         Action = "restart"
	RestartOnce     Action = "restart-once"
	Ignore          Action = "ignore"
	Shutdown        Action = "shutdown"
	FailureShutdown Action = "failure-shutdown"
	SuccessShutdown Action = "success-shutdown"
	// Exit ends the daemon with the service's exit code.
	Exit Action = "exit"
	// Fail leaves the service down. Only "restart-limit" accepts it.
	Fail Action = "fail"
)

// Restarts reports whether the action restarts the service.
func (a Action) Restarts() bool { return a == Restart || a == RestartOnce }

// ServiceType says whether a service keeps running, or is a job that runs to completion.
type ServiceType string

// The values of a service's "type".
const (
	Simple  ServiceType = "simple"
	Oneshot ServiceType = "oneshot"
)

// Topic is a kind of event for which a service can raise a custom notice.
type Topic string

// The values in "notify".
const (
	TopicExit  Topic = "exit"
	TopicReady Topic = "ready"
	TopicPorts Topic = "ports"
)

// Service is an entry of "services", as written. Config is its resolved form.
type Service struct {
	Summary     Text     `yaml:"summary,omitempty"`
	Description Text     `yaml:"description,omitempty"`
	Startup     Startup  `yaml:"startup,omitempty"`
	Override    Override `yaml:"override,omitempty"`
	Command     Text     `yaml:"command,omitempty"`

	After    []string `yaml:"after,omitempty"`
	Before   []string `yaml:"before,omitempty"`
	Requires []string `yaml:"requires,omitempty"`

	Workload    string         `yaml:"workload,omitempty"`
	Environment Variables      `yaml:"environment,omitempty"`
	Account     ServiceAccount `yaml:",inline"`
	WorkingDir  string         `yaml:"working-dir,omitempty"`

	OnSuccess      Action            `yaml:"on-success,omitempty"`
	OnFailure      Action            `yaml:"on-failure,omitempty"`
	OnCheckFailure map[string]Action `yaml:"on-check-failure,omitempty"`
	BackoffDelay   *time.Duration    `yaml:"backoff-delay,omitempty"`
	BackoffFactor  *float64          `yaml:"backoff-factor,omitempty"`
	BackoffLimit   *time.Duration    `yaml:"backoff-limit,omitempty"`
	KillDelay      *time.Duration    `yaml:"kill-delay,omitempty"`

	StopSignal   StopSignal `yaml:"stop-signal,omitempty"`
	Watch        []string   `yaml:"watch,omitempty"`
	EnvFiles     []string   `yaml:"env-files,omitempty"`
	ReloadSignal Signal     `yaml:"reload-signal,omitempty"`
	Preflight    Text       `yaml:"preflight,omitempty"`
	AutoReplan   *bool      `yaml:"auto-replan,omitempty"`

	Type    ServiceType `yaml:"type,omitempty"`
	Creates string      `yaml:"creates,omitempty"`
	Ready   *Ready      `yaml:"ready,omitempty"`
	// Ports is keyed by the port's name. A nil value removes a port that a lower layer declared.
	Ports  map[string]*Port `yaml:"ports,omitempty"`
	Notify []Topic          `yaml:"notify,omitempty"`

	Listen            []string       `yaml:"listen,omitempty"`
	ListenNonblocking *bool          `yaml:"listen-nonblocking,omitempty"`
	Update            *Update        `yaml:"update,omitempty"`
	WatchRestart      []string       `yaml:"watch-restart,omitempty"`
	ReloadCommand     Text           `yaml:"reload-command,omitempty"`
	PreflightTimeout  *time.Duration `yaml:"preflight-timeout,omitempty"`

	ExpandEnv    *bool          `yaml:"expand-env,omitempty"`
	EnabledIf    string         `yaml:"enabled-if,omitempty"`
	Every        Interval       `yaml:"every,omitempty"`
	Cron         string         `yaml:"cron,omitempty"`
	JobTimeout   *time.Duration `yaml:"job-timeout,omitempty"`
	RestartLimit *Restarts      `yaml:"restart-limit,omitempty"`
	StopCommand  Text           `yaml:"stop-command,omitempty"`
	StopMode     StopMode       `yaml:"stop-mode,omitempty"`
	Health       Level          `yaml:"health,omitempty"`

	Groups        []string `yaml:"groups,omitempty"`
	AccountGroups *bool    `yaml:"account-groups,omitempty"`
	// Limits is keyed by the resource's name. An empty value removes a limit that a lower layer set.
	Limits map[string]Bounds `yaml:"limits,omitempty"`
	Umask  Umask             `yaml:"umask,omitempty"`

	LogBuffer BufferSize `yaml:"log-buffer,omitempty"`

	// EnvFrom maps a variable's name to a path. An empty path removes a variable that a lower layer set.
	EnvFrom map[string]string `yaml:"env-from,omitempty"`
	// Files is keyed by the path as written. A nil value removes an entry that a lower layer declared.
	Files map[string]*FileEntry `yaml:"files,omitempty"`

	// Proxy is keyed by the port's name. A nil value removes an entry that a lower layer declared.
	Proxy        map[string]*ProxyEntry `yaml:"proxy,omitempty"`
	DrainTimeout *time.Duration         `yaml:"drain-timeout,omitempty"`

	Replicas     ReplicaCount   `yaml:"replicas,omitempty"`
	MemoryLimit  MemorySize     `yaml:"memory-limit,omitempty"`
	Watchdog     *time.Duration `yaml:"watchdog,omitempty"`
	MaxLifetime  *time.Duration `yaml:"max-lifetime,omitempty"`
	SuccessCodes []ExitCode     `yaml:"success-codes,omitempty"`
}

// scheduled reports whether s, which may be nil, has a schedule.
func (s *Service) scheduled() bool {
	if s == nil {
		return false
	}
	return s.Every != "" || s.Cron != ""
}

// Restarts is a service's "restart-limit", as written. RestartLimit is its resolved form.
type Restarts struct {
	Count  *int           `yaml:"count,omitempty"`
	Within *time.Duration `yaml:"within,omitempty"`
	Then   Action         `yaml:"then,omitempty"`
}

// StopMode says which processes count as part of the service, and which of them get its stop signal.
type StopMode string

// The values of "stop-mode".
const (
	StopGroup  StopMode = "group"
	StopTree   StopMode = "tree"
	StopLeader StopMode = "leader"
)

// Update is a service's "update": how a new config takes the place of the old.
type Update struct {
	Order     UpdateOrder    `yaml:"order,omitempty"`
	OnFailure UpdateAction   `yaml:"on-failure,omitempty"`
	Monitor   *time.Duration `yaml:"monitor,omitempty"`
	MaxErrors Percent        `yaml:"max-errors,omitempty"`
}

// UpdateOrder says when the old process is stopped.
type UpdateOrder string

// The values of "update.order".
const (
	StopFirst  UpdateOrder = "stop-first"
	JobsFirst  UpdateOrder = "jobs-first"
	StartFirst UpdateOrder = "start-first"
)

// UpdateAction is the response to a new config that fails.
type UpdateAction string

// The values of "update.on-failure".
const (
	Retry    UpdateAction = "retry"
	Rollback UpdateAction = "rollback"
)

// Ready is a service's "ready": how to tell that the service has started, and how long to wait for that.
type Ready struct {
	Check   string         `yaml:"check,omitempty"`
	Port    PortRef        `yaml:"port,omitempty"`
	Notify  bool           `yaml:"notify,omitempty"`
	Delay   *time.Duration `yaml:"delay,omitempty"`
	Timeout *time.Duration `yaml:"timeout,omitempty"`
}

// kinds counts how many of the four ways to detect readiness are set. A valid service has exactly one.
func (r *Ready) kinds() int {
	return countTrue(r.Check != "", r.Port != "", r.Notify, r.Delay != nil)
}

// Level is the health level that a check belongs to.
type Level string

// The values of a check's "level".
const (
	LevelAlive Level = "alive"
	LevelReady Level = "ready"
)

// Check is an entry of "checks", as written. CheckConfig is its resolved form.
type Check struct {
	Override    Override       `yaml:"override,omitempty"`
	Level       Level          `yaml:"level,omitempty"`
	Startup     Startup        `yaml:"startup,omitempty"`
	Period      *time.Duration `yaml:"period,omitempty"`
	Timeout     *time.Duration `yaml:"timeout,omitempty"`
	Threshold   int            `yaml:"threshold,omitempty"`
	StartPeriod *time.Duration `yaml:"start-period,omitempty"`
	HTTP        *HTTPCheck     `yaml:"http,omitempty"`
	TCP         *TCPCheck      `yaml:"tcp,omitempty"`
	Exec        *ExecCheck     `yaml:"exec,omitempty"`
}

// HTTPCheck is a check's "http".
type HTTPCheck struct {
	URL     string            `yaml:"url,omitempty"`
	Headers map[string]string `yaml:"headers,omitempty"`
	Trust   Trust             `yaml:",inline"`
}

// Trust says which certificates of HTTPS servers are accepted. The zero Trust uses the system's authorities.
type Trust struct {
	CAFile   string `yaml:"ca-file,omitempty"`
	Insecure *bool  `yaml:"insecure,omitempty"`
}

// IsInsecure reports whether any certificate is accepted, without verification.
func (t Trust) IsInsecure() bool { return orDefault(t.Insecure, false) }

// TCPCheck is a check's "tcp".
type TCPCheck struct {
	Port PortRef `yaml:"port,omitempty"`
	Host string  `yaml:"host,omitempty"`
}

// ExecCheck is a check's "exec".
type ExecCheck struct {
	Command        Text         `yaml:"command,omitempty"`
	ServiceContext string       `yaml:"service-context,omitempty"`
	Environment    Variables    `yaml:"environment,omitempty"`
	Account        account.Spec `yaml:",inline"`
	WorkingDir     string       `yaml:"working-dir,omitempty"`
}

// LogTargetType is the protocol that a log target speaks.
type LogTargetType string

// The values of a log target's "type".
const (
	Loki          LogTargetType = "loki"
	OpenTelemetry LogTargetType = "opentelemetry"
	Syslog        LogTargetType = "syslog"
)

// LogTarget is an entry of "log-targets".
type LogTarget struct {
	Type     LogTargetType     `yaml:"type"`
	Location string            `yaml:"location"`
	Services Selectors         `yaml:"services"`
	Override Override          `yaml:"override,omitempty"`
	Labels   map[string]string `yaml:"labels,omitempty"`
	Trust    Trust             `yaml:",inline"`
}

// Selectors is a list of "NAME", "-NAME", "all" and "-all". The last match wins.
type Selectors []string

// Selects reports whether the target takes the logs of a service.
func (t *LogTarget) Selects(service string) bool {
	for _, selector := range slices.Backward(t.Services) {
		switch selector {
		case service, "all":
			return true
		case "-" + service, "-all":
			return false
		}
	}
	return false
}

// InUse reports whether t, which may be nil, selects any service at all. Charms, the programs that configure
// applications under the Juju orchestrator, switch a target off by giving it "-all" and a location that is
// not an address, and such a target is not in use.
func (t *LogTarget) InUse() bool {
	return t != nil && slices.ContainsFunc(t.Services, func(selector string) bool {
		return !strings.HasPrefix(selector, "-") && t.Selects(selector)
	})
}

// Workload is an entry of "workloads": a user and an environment that services share.
type Workload struct {
	Override    Override     `yaml:"override,omitempty"`
	Environment Variables    `yaml:"environment,omitempty"`
	Account     account.Spec `yaml:",inline"`
}

// PairingMode says how often a client may pair.
type PairingMode string

// The values of pairing's "mode".
const (
	PairingDisabled PairingMode = "disabled"
	PairingSingle   PairingMode = "single"
	PairingMultiple PairingMode = "multiple"
)

// Pairing is the "pairing" section.
type Pairing struct {
	Mode PairingMode `yaml:"mode,omitempty"`
}

func countTrue(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}
