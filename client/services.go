package client

import (
	"context"
	"time"
)

// ServiceInfo is the state of one service. The daemon of Canonical's Pebble (upstream) sends only
// the first four fields.
type ServiceInfo struct {
	Name    string        `json:"name"`
	Startup Startup       `json:"startup"`
	Current ServiceStatus `json:"current"`
	// CurrentSince is zero before the first start.
	CurrentSince time.Time `json:"current-since,omitzero"`

	// PID is set while a process runs.
	PID int `json:"pid,omitempty"`
	// Restarts counts the starts after the first, since the daemon began. A scheduled run is not one.
	Restarts *int `json:"restarts,omitempty"`
	// Crashes counts those of the restarts that followed an exit or a failed check.
	Crashes *int `json:"crashes,omitempty"`
	// Stale is true while the process runs with a config that is no longer
	// the plan's. Changed then names the parts of the config that differ.
	Stale   bool     `json:"stale"`
	Changed []string `json:"changed,omitempty"`
	// ConfigHash is a hash of the config that the process runs with, and PlanHash of
	// the config that a start would use now. Only admins get them.
	ConfigHash string       `json:"config-hash,omitempty"`
	PlanHash   string       `json:"plan-hash,omitempty"`
	LastExit   *ServiceExit `json:"last-exit,omitempty"`
	// Next tells a person what the daemon will do with the service next, if nobody asks for anything else.
	Next string `json:"next,omitempty"`
	// NextRun is set for a oneshot service that is scheduled.
	NextRun time.Time `json:"next-run,omitzero"`
	// Notes are short remarks for people, such as "stale: command".
	Notes []string `json:"notes,omitempty"`
	// Replicas has each copy of a service with "replicas", in order. The fields above then sum up all copies, and PID
	// and ConfigHash are those of the first that runs.
	Replicas []ReplicaInfo `json:"replicas,omitempty"`
}

// ReplicaInfo is one copy of a service with "replicas".
type ReplicaInfo struct {
	Index   int           `json:"index"`
	Current ServiceStatus `json:"current"`
	// PID is set while a process runs.
	PID int `json:"pid,omitempty"`
	// Notes are as in ServiceInfo.
	Notes []string `json:"notes,omitempty"`
}

// ServiceExit says how a process ended: with a Code, or by a Signal.
type ServiceExit struct {
	Code *int `json:"code,omitempty"`
	// Signal is a name, such as "SIGKILL".
	Signal string    `json:"signal,omitempty"`
	Time   time.Time `json:"time"`
}

// Startup says whether a service or a check starts by itself.
type Startup string

// The values of [Startup].
const (
	StartupEnabled  Startup = "enabled"
	StartupDisabled Startup = "disabled"
)

// ServiceStatus is what a service is doing now.
type ServiceStatus string

// The values of [ServiceStatus].
const (
	ServiceActive   ServiceStatus = "active"
	ServiceBackoff  ServiceStatus = "backoff"
	ServiceError    ServiceStatus = "error"
	ServiceInactive ServiceStatus = "inactive"
)

// ServicesRequest is the body of POST /v1/services.
type ServicesRequest struct {
	Action   ServiceAction `json:"action"`
	Services []string      `json:"services,omitempty"`
}

// ServiceAction is what a [ServicesRequest] asks for.
type ServiceAction string

// The actions on services. The last two take no names.
const (
	ServiceActionReload    ServiceAction = "reload"
	ServiceActionStart     ServiceAction = "start"
	ServiceActionStop      ServiceAction = "stop"
	ServiceActionRestart   ServiceAction = "restart"
	ServiceActionAutostart ServiceAction = "autostart"
	ServiceActionReplan    ServiceAction = "replan"
)

// SignalRequest is the body of POST /v1/signals.
type SignalRequest struct {
	// Signal is a name, such as "SIGHUP".
	Signal   string   `json:"signal"`
	Services []string `json:"services"`
}

// Services lists the named services, or all of them, sorted by name. Unknown
// names are ignored.
func (c *Client) Services(ctx context.Context, names ...string) ([]ServiceInfo, error) {
	return get[[]ServiceInfo](ctx, c, "/v1/services", query{}.with("names", names...))
}

// Start starts services, and the services that they require. Like the calls below,
// it returns at once, with an id for [Client.WaitChange].
func (c *Client) Start(ctx context.Context, names ...string) (changeID string, err error) {
	return c.changeServices(ctx, ServiceActionStart, names)
}

// Stop stops services, and the services that require them.
func (c *Client) Stop(ctx context.Context, names ...string) (changeID string, err error) {
	return c.changeServices(ctx, ServiceActionStop, names)
}

// Restart stops services, then starts them.
func (c *Client) Restart(ctx context.Context, names ...string) (changeID string, err error) {
	return c.changeServices(ctx, ServiceActionRestart, names)
}

// Reload has running services read their config again, by their reload-signal or reload-command, once their preflight
// command, which tests a config before it is used, has accepted it.
func (c *Client) Reload(ctx context.Context, names ...string) (changeID string, err error) {
	return c.changeServices(ctx, ServiceActionReload, names)
}

// Autostart starts the enabled services. If no service is enabled, it fails with
// [ErrorKindNoDefaultServices].
func (c *Client) Autostart(ctx context.Context) (changeID string, err error) {
	return c.changeServices(ctx, ServiceActionAutostart, nil)
}

// Replan starts, restarts, reloads or stops services so that what runs matches the plan. It leaves alone each service
// that already matches.
func (c *Client) Replan(ctx context.Context) (changeID string, err error) {
	return c.changeServices(ctx, ServiceActionReplan, nil)
}

func (c *Client) changeServices(ctx context.Context, action ServiceAction, names []string) (string, error) {
	return c.postForChange(ctx, "/v1/services", ServicesRequest{action, names}, nil)
}

// Signal sends a signal, such as "SIGHUP", to the main process of each
// service. A service that is not running causes an error, but the other services
// still get the signal.
func (c *Client) Signal(ctx context.Context, signal string, names ...string) error {
	return c.postNoResult(ctx, "/v1/signals", SignalRequest{signal, names})
}
