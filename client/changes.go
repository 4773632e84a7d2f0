package client

import (
	"context"
	"sort"
	"time"
)

// Change is the record of a piece of work that the daemon does in the
// background, such as starting some services.
type Change struct {
	ID      string       `json:"id"`
	Kind    ChangeKind   `json:"kind"`
	Summary string       `json:"summary"`
	Status  ChangeStatus `json:"status"`
	Tasks   []Task       `json:"tasks,omitempty"`
	// Ready is true once the change has ended, whether or not it succeeded.
	Ready bool `json:"ready"`
	// Err is set exactly when Status is [ChangeError].
	Err       string    `json:"err,omitempty"`
	SpawnTime time.Time `json:"spawn-time"`
	ReadyTime time.Time `json:"ready-time,omitzero"`
}

// Task is one step of a [Change].
type Task struct {
	ID      string       `json:"id"`
	Kind    ChangeKind   `json:"kind"`
	Summary string       `json:"summary"`
	Status  ChangeStatus `json:"status"`
	// Log holds the latest entries, each in the form "TIME INFO|ERROR TEXT".
	Log       []string     `json:"log,omitempty"`
	Progress  TaskProgress `json:"progress"`
	SpawnTime time.Time    `json:"spawn-time"`
	ReadyTime time.Time    `json:"ready-time,omitzero"`
	Data      TaskData     `json:"data,omitzero"`
}

// TaskProgress says how far a [Task] has got.
type TaskProgress struct {
	Label string `json:"label"`
	Done  int    `json:"done"`
	Total int    `json:"total"`
}

// TaskData is what a [Task] produced. Only an exec produces anything.
type TaskData struct {
	// ExitCode is 128+N after signal N, and -1 if the command timed out or
	// never ran.
	ExitCode *int `json:"exit-code,omitempty"`
}

// ChangeKind says what a change or a task is for.
type ChangeKind string

// The kinds of change and task.
const (
	KindStart        ChangeKind = "start"
	KindStop         ChangeKind = "stop"
	KindRestart      ChangeKind = "restart"
	KindReload       ChangeKind = "reload"
	KindReplan       ChangeKind = "replan"
	KindAutostart    ChangeKind = "autostart"
	KindExec         ChangeKind = "exec"
	KindPerformCheck ChangeKind = "perform-check"
	KindRecoverCheck ChangeKind = "recover-check"
)

// ChangeStatus is the state of a change or a task.
type ChangeStatus string

// The states of a change or a task. The last three are final.
const (
	// ChangeDo means that the work is waiting to begin.
	ChangeDo ChangeStatus = "Do"
	// ChangeDoing means that the work is in progress.
	ChangeDoing ChangeStatus = "Doing"
	// ChangeAbort means that the work was asked to stop, and has not stopped yet.
	ChangeAbort ChangeStatus = "Abort"
	// ChangeDone means that the work succeeded.
	ChangeDone ChangeStatus = "Done"
	// ChangeError means that the work failed.
	ChangeError ChangeStatus = "Error"
	// ChangeHold means that the work never ran.
	ChangeHold ChangeStatus = "Hold"
)

// ChangeSelector picks changes by whether they have ended.
type ChangeSelector string

// The selectors. The daemon's default is [ChangesInProgress].
const (
	ChangesInProgress ChangeSelector = "in-progress"
	ChangesReady      ChangeSelector = "ready"
	ChangesAll        ChangeSelector = "all"
)

// ChangeRequest is the body of POST /v1/changes/{id}.
type ChangeRequest struct {
	Action ChangeAction `json:"action"`
}

// ChangeAction is what a [ChangeRequest] asks for.
type ChangeAction string

// ChangeActionAbort is the only action on a change.
const ChangeActionAbort ChangeAction = "abort"

// ChangeFilter picks changes.
type ChangeFilter struct {
	Select ChangeSelector
	// Service, if set, keeps only the changes whose request named that service.
	Service string
}

// Changes lists changes, oldest first.
func (c *Client) Changes(ctx context.Context, filter ChangeFilter) ([]Change, error) {
	q := query{}.with("select", string(filter.Select)).with("for", filter.Service)
	changes, err := get[[]Change](ctx, c, "/v1/changes", q)
	sort.SliceStable(changes, func(i, j int) bool { return changes[i].SpawnTime.Before(changes[j].SpawnTime) })
	return changes, err
}

// Change returns a change as it is now.
func (c *Client) Change(ctx context.Context, id string) (Change, error) {
	if err := checkID("change", id); err != nil {
		return Change{}, err
	}
	return get[Change](ctx, c, "/v1/changes/"+id, nil)
}

// WaitChange returns a change once it has ended. Unless it ended in
// [ChangeDone], WaitChange also returns a [*ChangeFailedError]. Cancelling ctx ends the
// wait, not the change.
func (c *Client) WaitChange(ctx context.Context, id string) (Change, error) {
	if err := checkID("change", id); err != nil {
		return Change{}, err
	}
	change, err := get[Change](ctx, c, "/v1/changes/"+id+"/wait", nil)
	if err == nil && change.Status != ChangeDone {
		err = &ChangeFailedError{change}
	}
	return change, err
}

// AbortChange asks a change to stop, and returns the change without waiting for it to end.
func (c *Client) AbortChange(ctx context.Context, id string) (Change, error) {
	if err := checkID("change", id); err != nil {
		return Change{}, err
	}
	return post[Change](ctx, c, "/v1/changes/"+id, ChangeRequest{ChangeActionAbort})
}
