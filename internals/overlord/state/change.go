package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
)

const (
	maxTaskLog   = 10
	maxLogLength = 16 << 10
)

// ErrEnded is Abort's error for a change that has already ended.
var ErrEnded = errors.New("it has already ended")

// Change is a record of work for clients to follow. Whoever begins it does the
// work, reports on it through its tasks, and ends it.
type Change struct {
	state     *State
	data      client.Change
	services  []string
	checkName string
	abort     func()
	done      chan struct{}
	started   bool
	pinned    bool
	outlived  bool // it would have been pruned, but for its pin
}

// ChangeSpec describes a change to begin.
type ChangeSpec struct {
	Kind    client.ChangeKind
	Summary string
	// Services are the names that the change is listed for.
	Services []string
	// CheckName goes into the change's notices, where Juju looks for it.
	CheckName string
	// Abort asks the work to stop, and must not block.
	Abort func()
}

// Begin records a new change, in Doing.
func (s *State) Begin(spec ChangeSpec) *Change {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &Change{
		state: s,
		data: client.Change{
			ID:        s.nextID(&s.last.Change),
			Kind:      spec.Kind,
			Summary:   spec.Summary,
			Status:    client.ChangeDoing,
			SpawnTime: time.Now(),
		},
		services:  spec.Services,
		checkName: spec.CheckName,
		abort:     spec.Abort,
		done:      make(chan struct{}),
	}
	s.changes[c.data.ID] = c
	c.announce()
	s.store.PutLater(c.record())
	return c
}

// ID returns the change's id.
func (c *Change) ID() string { return c.data.ID }

// Done is closed when the change has ended.
func (c *Change) Done() <-chan struct{} { return c.done }

// Info returns a snapshot of the change.
func (c *Change) Info() client.Change {
	c.state.mu.Lock()
	defer c.state.mu.Unlock()
	return c.snapshot()
}

// snapshot shares the tasks' logs, which are replaced rather than written to.
func (c *Change) snapshot() client.Change {
	info := c.data
	info.Tasks = slices.Clone(info.Tasks)
	return info
}

// Wait returns a snapshot once the change has ended, or else ctx's error.
func (c *Change) Wait(ctx context.Context) (client.Change, error) {
	select {
	case <-c.done:
	case <-ctx.Done():
	}
	if info := c.Info(); info.Ready {
		return info, nil
	}
	return client.Change{}, ctx.Err()
}

// Describe gives the summary and the services of a change whose work was not
// known when it began.
func (c *Change) Describe(summary string, services []string) {
	c.state.mu.Lock()
	defer c.state.mu.Unlock()
	c.data.Summary, c.services = summary, services
}

// Pin keeps the change from being pruned, for as long as something refers to it.
func (c *Change) Pin(pinned bool) {
	c.state.mu.Lock()
	defer c.state.mu.Unlock()
	c.pinned = pinned
	if !pinned && c.outlived {
		c.state.dropChange(c)
	}
}

// Abort asks the change's work to stop.
func (c *Change) Abort() error {
	c.state.mu.Lock()
	ended, abort := c.data.Ready, c.abort
	if !ended && abort != nil && c.data.Status != client.ChangeAbort {
		c.data.Status = client.ChangeAbort
		c.announce()
	}
	c.state.mu.Unlock()
	switch {
	case ended:
		return ErrEnded
	case abort == nil:
		return errors.New("it cannot be interrupted")
	}
	abort()
	return nil
}

// End makes the change final: Error if a task failed, Hold if none ran, and
// otherwise Done. Tasks that had not begun go to Hold.
func (c *Change) End() {
	s := c.state
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.data.Ready {
		return
	}
	c.conclude()
	c.announce() // after the status is set: Juju reads it on seeing the notice
	if len(c.data.Tasks) == 0 {
		s.store.PutLater(c.record()) // nothing was done, so nothing need be written
	} else {
		s.store.PutSoon(c.record())
	}
	s.retire(c)
	s.pruneChanges()
}

func (c *Change) conclude() {
	now := time.Now()
	ran := len(c.data.Tasks) == 0
	var failures strings.Builder
	for i := range c.data.Tasks {
		task := &c.data.Tasks[i]
		switch task.Status {
		case client.ChangeDo:
			setStatus(task, client.ChangeHold)
		case client.ChangeDoing:
			setStatus(task, client.ChangeDone)
		case client.ChangeError:
			for _, entry := range task.Log {
				_, rest, _ := strings.Cut(entry, " ")
				if text, ok := strings.CutPrefix(rest, "ERROR "); ok {
					fmt.Fprintf(&failures, "\n- %s (%s)", task.Summary, text)
				}
			}
		}
		ran = ran || task.Status != client.ChangeHold
	}
	switch {
	case failures.Len() > 0:
		c.data.Status, c.data.Err = client.ChangeError, "cannot perform the following tasks:"+failures.String()
	case ran:
		c.data.Status = client.ChangeDone
	default:
		c.data.Status = client.ChangeHold
	}
	c.data.Ready, c.data.ReadyTime, c.abort = true, now, nil
}

// Task is one step of a change. Once it has finished, its methods do nothing.
type Task struct {
	change *Change
	index  int
	id     string
}

// AddTask appends a task, in Do.
func (c *Change) AddTask(kind client.ChangeKind, summary string) *Task {
	s := c.state
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &Task{change: c, index: len(c.data.Tasks), id: s.nextID(&s.last.Task)}
	c.data.Tasks = append(c.data.Tasks, client.Task{
		ID:        t.id,
		Kind:      kind,
		Summary:   summary,
		Status:    client.ChangeDo,
		Progress:  client.TaskProgress{Total: 1},
		SpawnTime: time.Now(),
	})
	return t
}

// ID returns the task's id.
func (t *Task) ID() string { return t.id }

// Start marks the task as Doing.
func (t *Task) Start() {
	t.update(func(task *client.Task) {
		setStatus(task, client.ChangeDoing)
		if c := t.change; !c.started {
			c.started = true
			c.state.store.PutLater(c.record())
		}
	})
}

// Logf adds an INFO entry to the task's log.
func (t *Task) Logf(format string, args ...any) {
	entry := logEntry("INFO", fmt.Sprintf(format, args...))
	t.update(func(task *client.Task) { appendLog(task, entry) })
}

// LogError adds an ERROR entry to the task's log, and leaves the task running.
func (t *Task) LogError(err error) {
	entry := logEntry("ERROR", err.Error())
	t.update(func(task *client.Task) { appendLog(task, entry) })
}

// SetExitCode records how an exec ended.
func (t *Task) SetExitCode(code int) {
	t.update(func(task *client.Task) { task.Data.ExitCode = &code })
}

// Finish ends the task: in Done, or in Error with err as its last entry.
func (t *Task) Finish(err error) {
	t.update(func(task *client.Task) {
		if err == nil {
			setStatus(task, client.ChangeDone)
			return
		}
		appendLog(task, logEntry("ERROR", err.Error()))
		setStatus(task, client.ChangeError)
	})
}

// Hold ends a task that will never run.
func (t *Task) Hold() {
	t.update(func(task *client.Task) { setStatus(task, client.ChangeHold) })
}

func (t *Task) update(edit func(*client.Task)) {
	t.change.state.mu.Lock()
	defer t.change.state.mu.Unlock()
	if task := &t.change.data.Tasks[t.index]; task.ReadyTime.IsZero() {
		edit(task)
	}
}

func setStatus(task *client.Task, status client.ChangeStatus) {
	task.Status, task.Progress.Done = status, 1
	if status != client.ChangeDoing {
		task.ReadyTime = time.Now()
	}
}

func logEntry(level, text string) string {
	return time.Now().Format(time.RFC3339) + " " + level + " " + abridge(text, maxLogLength)
}

func abridge(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}

func appendLog(task *client.Task, entry string) {
	task.Log = slices.Concat(task.Log[max(0, len(task.Log)+1-maxTaskLog):], []string{entry})
}
