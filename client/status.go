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
	var status Status
	err := c.get(ctx, "/v1/status", nil, &status)
	return status, needs("status", err)
}

// History lists what happened to the named services, or to all, oldest first.
func (c *Client) History(ctx context.Context, services ...string) ([]HistoryEntry, error) {
	var history []HistoryEntry
	err := c.get(ctx, "/v1/history", query{}.with("services", services...), &history)
	return history, needs("history", err)
}

// Ports lists the ports that services declare or listen on.
func (c *Client) Ports(ctx context.Context) ([]PortInfo, error) {
	var ports []PortInfo
	err := c.get(ctx, "/v1/ports", nil, &ports)
	return ports, needs("listing ports", err)
}
