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
	pruneDue  bool // it would have been pruned, but for its pin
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
	c.data.Summary = summary
	c.services = services
}

// Pin keeps the change from being pruned, for as long as something refers to it.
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
	c.markReady()
	c.announce() // after the status is set: Juju reads it on seeing the notice
	if len(c.data.Tasks) == 0 {
		s.store.PutLater(c.record()) // nothing was done, so nothing need be written
	} else {
		s.store.PutSoon(c.record())
	}
	s.retire(c)
	s.pruneChanges()
}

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
