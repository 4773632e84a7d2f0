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

// ErrEnded is Abort's error for a change that has already ended.
var ErrEnded = errors.New("it has already ended")

// Change is a record of some work, for clients to follow. The caller of Begin does the work, reports progress
// through the change's tasks, and calls End.
type Change struct {
	state     *State
	data      client.Change
	services  []string
	checkName string
	abort     func()
	done      chan struct{}
	// started is true once any task has started.
	started bool
	// pinned is set by Pin. pruneDue is true if the change would have been pruned, had it not been pinned.
	pinned   bool
	pruneDue bool
}

// ChangeSpec describes a change to begin.
type ChangeSpec struct {
	Kind    client.ChangeKind
	Summary string
	// Services has the names under which State.Changes finds the change.
	Services []string
	// CheckName is the check that the change is about, if any. It goes into the change's notices, where the
	// Juju orchestrator looks for it.
	CheckName string
	// Abort asks the work to stop, and must not block.
	Abort func()
}

// Begin records a new change, with the status Doing.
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

// snapshot returns a copy of the change's data. The copy can share the tasks' logs, because appendLog
// replaces a log instead of writing to it.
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

// Describe sets the summary and the services of a change whose work was not yet known when it began.
func (c *Change) Describe(summary string, services []string) {
	c.state.mu.Lock()
	defer c.state.mu.Unlock()
	c.data.Summary = summary
	c.services = services
}

// Pin sets whether the change is protected from pruning. A caller pins a change for as long as something
// refers to it. Unpinning drops the change at once if it was due to be pruned.
func (c *Change) Pin(pinned bool) {
	c.state.mu.Lock()
	defer c.state.mu.Unlock()
	c.pinned = pinned
	if !pinned && c.pruneDue {
		c.state.dropChange(c)
	}
}

// Abort asks the change's work to stop.
func (c *Change) Abort() error {
	c.state.mu.Lock()
	ended := c.data.Ready
	abort := c.abort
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

// End makes the change final. Its status is Error if a task failed, Hold if it has tasks and none of them
// ran, and otherwise Done. Tasks that had not begun go to Hold.
func (c *Change) End() {
	s := c.state
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.data.Ready {
		return
	}
	c.markReady()
	// The status must be set before the notice is raised, as Juju reads it on seeing the notice.
	c.announce()
	if len(c.data.Tasks) == 0 {
		// The change did nothing, so it is not worth a write of its own.
		s.store.PutLater(c.record())
	} else {
		s.store.PutSoon(c.record())
	}
	s.retire(c)
	s.pruneChanges()
}

// markReady gives each unfinished task its final status, and derives the change's status and error from the
// tasks.
func (c *Change) markReady() {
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
					fmt.Fprintf(&failures, "\n- %s (%s)", task.Summary, strings.ReplaceAll(text, "\n", "\n  "))
				}
			}
		}
		ran = ran || task.Status != client.ChangeHold
	}
	switch {
	case failures.Len() > 0:
		c.data.Status = client.ChangeError
		c.data.Err = "cannot perform the following tasks:" + failures.String()
	case ran:
		c.data.Status = client.ChangeDone
	default:
		c.data.Status = client.ChangeHold
	}
	c.data.Ready = true
	c.data.ReadyTime = now
	c.abort = nil
}
