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
	// Note tells a person of something that is no fault, such as that the plan is empty.
	Note string `json:"note,omitempty"`
}

// State grades the whole daemon, or one part of it.
type State string

// The states, from best to worst.
const (
	// StateOK means that everything runs as the plan says.
	StateOK State = "ok"
	// StateStale means that a service runs with an old config.
	StateStale State = "stale"
	// StateStarting means that a service or a check is not ready yet.
	StateStarting State = "starting"
	// StateStopped means that an enabled service was stopped or held.
	StateStopped State = "stopped"
	// StateDegraded means that something fails, and is being retried.
	StateDegraded State = "degraded"
	// StateFailed means that something failed, and will not be retried.
	StateFailed State = "failed"
)

// States lists the states, from best to worst.
func States() []State {
	return []State{StateOK, StateStale, StateStarting, StateStopped, StateDegraded, StateFailed}
}

// StatusReason describes one service, check, log target or part of the daemon that is not as planned.
type StatusReason struct {
	Kind   ReasonKind `json:"kind"`
	Name   string     `json:"name"`
	Status State      `json:"status"`
	// Service is the service that the reason is shown under, if any. Cause, if set, is another service whose trouble
	// is the cause of this reason.
	Service string `json:"service,omitempty"`
	Cause   string `json:"cause,omitempty"`
	// Message may have several lines.
	Message string `json:"message"`
	// Summary, Next and Output are the parts of Message: what is wrong, what the daemon will do about it,
	// and the last lines that the service wrote. All three are empty if Message has only the first part.
	Summary string `json:"summary,omitempty"`
	Next    string `json:"next,omitempty"`
	Output  string `json:"output,omitempty"`
	// Hint says what to do about the problem.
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
	// Replica is the number of the copy, if the entry is about one of a service with "replicas".
	Replica *int `json:"replica,omitempty"`
	// Summary and Next are Reason as a terminal shows it: what happened, in concise words, and what the
	// daemon was going to do about it. Both are empty if Reason is to be shown as it is.
	Summary string `json:"summary,omitempty"`
	Next    string `json:"next,omitempty"`
	// Automatic is true for a start or a stop that the daemon made by itself: after an exit, a failed check
	// or a lost socket, or on a schedule.
	Automatic bool `json:"automatic,omitempty"`
	// Output holds the process's last lines of output, if it exited without being asked to.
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
