package client

import (
	"context"
	"time"
)

// Status says whether what runs is what the plan says, and if not, why.
type Status struct {
	// Status is the worst of the reasons' states.
	Status  State          `json:"status"`
	Reasons []StatusReason `json:"reasons"`
}

// State grades the whole daemon, or one part of it.
type State string

// The states, from best to worst.
const (
	StateOK       State = "ok"
	StateStale    State = "stale"    // a service runs an old config
	StateStarting State = "starting" // a service or a check is not ready yet
	StateStopped  State = "stopped"  // an enabled service was stopped or held
	StateDegraded State = "degraded" // something fails, and is being retried
	StateFailed   State = "failed"   // something failed, and will not be retried
)

// States lists the states, from best to worst.
func States() []State {
	return []State{StateOK, StateStale, StateStarting, StateStopped, StateDegraded, StateFailed}
}

// StatusReason is one part that is not as planned.
type StatusReason struct {
	Kind   ReasonKind `json:"kind"`
	Name   string     `json:"name"`
	Status State      `json:"status"`
	// Service is the one that the reason belongs under, if any. Cause is another
	// service, whose trouble brings this one about.
	Service string `json:"service,omitempty"`
	Cause   string `json:"cause,omitempty"`
	// Message may have several lines.
	Message string `json:"message"`
	// Hint says what to do about it.
	Hint string `json:"hint,omitempty"`
}

// ReasonKind says what sort of thing a [StatusReason] names.
type ReasonKind string

// The values of [ReasonKind].
const (
	ReasonService   ReasonKind = "service"
	ReasonCheck     ReasonKind = "check"
	ReasonLogTarget ReasonKind = "log-target"
	ReasonDaemon    ReasonKind = "daemon"
)

// HistoryEntry is one event in the life of a service.
type HistoryEntry struct {
	Time    time.Time    `json:"time"`
	Service string       `json:"service"`
	Event   HistoryEvent `json:"event"`
	Reason  string       `json:"reason"`
	// Output is the last lines before an exit that nobody asked for.
	Output string `json:"output,omitempty"`
	// Crash is true if a process failed: it exited unasked with an error, was
	// rolled back, or was stopped by a check.
	Crash bool `json:"crash,omitempty"`
	// CrashOutput is up to 100 lines and 16 KiB of that process's last output. Only
	// a service's newest crash has it, and only while the history has room.
	CrashOutput string `json:"crash-output,omitempty"`
}

// HistoryEvent is what happened in a [HistoryEntry].
type HistoryEvent string

// The values of [HistoryEvent].
const (
	EventStart  HistoryEvent = "start"
	EventReload HistoryEvent = "reload"
	EventStop   HistoryEvent = "stop"
	EventSignal HistoryEvent = "signal"
	EventExit   HistoryEvent = "exit"
)

// PortInfo is a port that a service declares, or really listens on, or both.
type PortInfo struct {
	Service string `json:"service"`
	// Name is empty for a port that is not declared.
	Name     string   `json:"name"`
	Protocol Protocol `json:"protocol"`
	Port     int      `json:"port"`
	// EndPort is the last port of a range.
	EndPort int       `json:"end-port,omitempty"`
	Host    string    `json:"host,omitempty"`
	State   PortState `json:"state"`
}

// Protocol is a transport protocol.
type Protocol string

// The values of [Protocol].
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// PortState compares a declaration with the sockets that a service holds.
type PortState string

// The values of [PortState].
const (
	PortListening  PortState = "listening"
	PortClosed     PortState = "closed"
	PortUndeclared PortState = "undeclared"
	PortUnknown    PortState = "unknown" // the daemon may not see the service's sockets
)

// Status says whether what runs is what the plan says.
func (c *Client) Status(ctx context.Context) (Status, error) {
	status, err := get[Status](ctx, c, "/v1/status", nil)
	return status, needs("status", err)
}

// History lists what happened to the named services, or to all, oldest first.
func (c *Client) History(ctx context.Context, services ...string) ([]HistoryEntry, error) {
	history, err := get[[]HistoryEntry](ctx, c, "/v1/history", query{}.with("services", services...))
	return history, needs("history", err)
}

// Ports lists the ports that services declare or listen on.
func (c *Client) Ports(ctx context.Context) ([]PortInfo, error) {
	ports, err := get[[]PortInfo](ctx, c, "/v1/ports", nil)
	return ports, needs("listing ports", err)
}

// ProcessInfo is one descendant of the daemon.
type ProcessInfo struct {
	// Service is empty for a stray, such as what an exec has left behind.
	Service string `json:"service"`
	PID     int    `json:"pid"`
	Parent  int    `json:"parent"`
	Name    string `json:"name"`
	// State is running, sleeping, blocked, stopped, traced or zombie.
	State string `json:"state"`
	// MemoryBytes has its share of each page that it shares, so it can be summed.
	MemoryBytes int64   `json:"memory-bytes"`
	CPUSeconds  float64 `json:"cpu-seconds"`
	// Args may hold secrets, so only admins get them.
	Args []string `json:"args,omitempty"`
}

// Processes lists the processes of the named services or, with no names, of all
// services and then the strays.
func (c *Client) Processes(ctx context.Context, services ...string) ([]ProcessInfo, error) {
	processes, err := get[[]ProcessInfo](ctx, c, "/v1/processes", query{}.with("services", services...))
	return processes, needs("listing processes", err)
}

// SystemInfo describes the daemon.
type SystemInfo struct {
	// BootID changes when the daemon restarts.
	BootID       string `json:"boot-id"`
	HTTPAddress  string `json:"http-address,omitempty"`
	HTTPSAddress string `json:"https-address,omitempty"`
	Version      string `json:"version"`
}

// SystemInfo returns the daemon's version and addresses.
func (c *Client) SystemInfo(ctx context.Context) (SystemInfo, error) {
	return get[SystemInfo](ctx, c, "/v1/system-info", nil)
}

// Metrics returns the daemon's metrics, in Prometheus's text format.
func (c *Client) Metrics(ctx context.Context) ([]byte, error) {
	return c.getBytes(ctx, "/v1/metrics", nil)
}
