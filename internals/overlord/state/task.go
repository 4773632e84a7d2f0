package state

import (
	"fmt"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

const (
	// A task keeps its latest maxTaskLog log entries, and the text of each is cut to maxLogLength bytes.
	maxTaskLog   = 10
	maxLogLength = 16 << 10
)

// Task is one step of a change, which is a record of work that clients can follow. Once it has finished,
// its methods do nothing.
type Task struct {
	change *Change
	index  int
	id     string
}

// AddTask appends a task with the status Do, which means that it has not begun.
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
		c := t.change
		if !c.started {
			c.started = true
			c.state.store.PutLater(c.record())
		}
	})
}

// Logf adds an INFO entry to the task's log.
func (t *Task) Logf(format string, args ...any) {
	t.update(func(task *client.Task) { appendLog(task, "INFO", fmt.Sprintf(format, args...)) })
}

// LogError adds an ERROR entry to the task's log, and leaves the task running.
func (t *Task) LogError(err error) {
	t.update(func(task *client.Task) { appendLog(task, "ERROR", err.Error()) })
}

// SetExitCode records how an exec ended.
func (t *Task) SetExitCode(code int) {
	t.update(func(task *client.Task) { task.Data.ExitCode = &code })
}

// Finish ends the task. Its status is Done if err is nil, and otherwise Error, with err as its last log
// entry.
func (t *Task) Finish(err error) {
	t.update(func(task *client.Task) {
		if err == nil {
			setStatus(task, client.ChangeDone)
		} else {
			fail(task, err.Error())
		}
	})
}

// Hold ends a task that will never run.
func (t *Task) Hold() {
	t.update(func(task *client.Task) { setStatus(task, client.ChangeHold) })
}

// update calls edit under the state's lock, unless the task has finished.
func (t *Task) update(edit func(*client.Task)) {
	t.change.state.mu.Lock()
	defer t.change.state.mu.Unlock()
	task := &t.change.data.Tasks[t.index]
	if task.ReadyTime.IsZero() {
		edit(task)
	}
}

func setStatus(task *client.Task, status client.ChangeStatus) {
	task.Status = status
	task.Progress.Done = 1
	if status != client.ChangeDoing {
		task.ReadyTime = time.Now()
	}
}

// appendLog adds an entry to a task's log. It makes a new slice, because snapshots of the change share the
// old one.
func appendLog(task *client.Task, level, text string) {
	entry := time.Now().Format(time.RFC3339) + " " + level + " " + phrase.Abridge(text, maxLogLength)
	task.Log = slices.Concat(task.Log[max(0, len(task.Log)+1-maxTaskLog):], []string{entry})
}

func fail(task *client.Task, cause string) {
	appendLog(task, "ERROR", cause)
	setStatus(task, client.ChangeError)
}
