package state

import (
	"cmp"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/sorting"
	"github.com/pebble/pebble/internals/store"
)

// This file is about the set of all changes: finding, saving, loading and pruning them. A change is
// a piece of work, made of tasks, that clients can follow. The API calls a change "ready" once it
// has ended.

// The bounds on ended changes. A change is always kept while it runs, and while it is pinned, which
// means that a caller of Change.Pin still refers to it.
const (
	maxEndedChanges = 1000
	maxEndedTasks   = 20000
	maxEndedText    = 8 << 20
)

// Change returns the change with an id, or nil.
func (s *State) Change(id string) *Change {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changes[id]
}

// ChangeOfTask returns the change that holds a task, or nil.
func (s *State) ChangeOfTask(id string) *Change {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.changes {
		if slices.ContainsFunc(c.data.Tasks, func(task client.Task) bool { return task.ID == id }) {
			return c
		}
	}
	return nil
}

// Changes lists the selected changes, oldest first. If service is not empty, it lists only the changes that
// concern that service.
func (s *State) Changes(which client.ChangeSelector, service string) []client.Change {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := []client.Change{}
	wantEnded := which == client.ChangesReady
	for _, c := range s.changes {
		selected := which == client.ChangesAll || c.data.Ready == wantEnded
		concernsService := service == "" || slices.Contains(c.services, service)
		if selected && concernsService {
			found = append(found, c.snapshot())
		}
	}
	sorting.Sort(found, func(a, b client.Change) int { return cmp.Compare(number(a.ID), number(b.ID)) })
	return found
}

// savedChange is the stored form of a change. It holds the change's notice too, so that the notice can never
// outlive the change. Juju, the orchestrator that polls these notices, would mistake a notice whose change
// is missing for the failure of a check.
type savedChange struct {
	Change   client.Change  `json:"change"`
	Services []string       `json:"services,omitempty"`
	Notice   *client.Notice `json:"notice,omitempty"`
}

// record returns the record that saves the change as it is now.
func (c *Change) record() store.Record {
	saved := savedChange{Change: c.snapshot(), Services: c.services}
	if n := c.state.notices[c.noticeKey()]; n != nil {
		saved.Notice = new(n.Notice.Notice)
	}
	return store.Record{Table: changeTable, Key: c.data.ID, Value: saved}
}

func (c *Change) noticeKey() noticeKey {
	return noticeKey{public, client.NoticeChangeUpdate, c.data.ID}
}

// announce raises the change's change-update notice.
func (c *Change) announce() {
	data := map[string]string{"kind": string(c.data.Kind)}
	if c.checkName != "" {
		data["check-name"] = c.checkName
	}
	c.state.publish(c.state.withOccurrence(Occurrence{Type: client.NoticeChangeUpdate, Key: c.data.ID, Data: data}))
}

// loadChanges loads the saved changes, and returns their notices.
func (s *State) loadChanges() (notices []Notice) {
	for id, saved := range store.Load[savedChange](s.store, changeTable) {
		c := &Change{state: s, data: saved.Change, services: saved.Services, done: make(chan struct{})}
		c.data.ID = id
		if !c.data.Ready {
			// The notice is dropped. A health check keeps a change running while it is down, and this
			// may be such a change. A client that saw the notice and then the ended change would
			// conclude that the check had recovered.
			c.interrupt()
			s.store.PutLater(c.record())
		} else if n := saved.Notice; n != nil && n.Key == id {
			notices = append(notices, Pack(*n))
		}
		raiseLastID(&s.last.Change, id)
		for _, task := range c.data.Tasks {
			raiseLastID(&s.last.Task, task.ID)
		}
		s.changes[id] = c
		s.retire(c)
	}
	slices.SortFunc(s.ended, func(a, b *Change) int { return a.data.ReadyTime.Compare(b.data.ReadyTime) })
	return notices
}

// interrupt ends a change that an earlier daemon left running. Checks and execs normally end with their
// daemon, so they do not fail. Any other work was cut short, and its running tasks fail.
func (c *Change) interrupt() {
	kind := c.data.Kind
	endsWithDaemon := kind == client.KindPerformCheck || kind == client.KindRecoverCheck || kind == client.KindExec
	if !endsWithDaemon {
		for i := range c.data.Tasks {
			task := &c.data.Tasks[i]
			if task.Status == client.ChangeDoing {
				fail(task, "the daemon ended before this did")
			}
		}
	}
	c.markReady()
}

// retire wakes those who wait for a change that has ended, and adds it to the changes that can be pruned.
func (s *State) retire(c *Change) {
	close(c.done)
	s.ended = append(s.ended, c)
	s.endedTasks += len(c.data.Tasks)
	s.endedText += c.textSize()
}

// textSize returns the bytes of text in a change. The limit on tasks does not bound the amount of text,
// so the text has a limit of its own.
func (c *Change) textSize() int {
	size := len(c.data.Summary) + len(c.data.Err)
	for _, name := range c.services {
		size += len(name)
	}
	for _, task := range c.data.Tasks {
		size += len(task.Summary)
		for _, entry := range task.Log {
			size += len(entry)
		}
	}
	return size
}

// pruneChanges drops the oldest ended changes, each with its notice, until the rest are within the limits and
// none has expired. The newest ended change always stays.
func (s *State) pruneChanges() {
	expired := time.Now().Add(-retention)
	for len(s.ended) > 1 {
		c := s.ended[0]
		fits := len(s.ended) <= maxEndedChanges && s.endedTasks <= maxEndedTasks && s.endedText <= maxEndedText
		if fits && c.data.ReadyTime.After(expired) {
			return
		}
		// Clear the slot, or the slice's array would keep the change in memory.
		s.ended[0] = nil
		s.ended = s.ended[1:]
		s.endedTasks -= len(c.data.Tasks)
		s.endedText -= c.textSize()
		// A pinned change stays, but no longer counts toward the limits. Checks pin their changes, so many
		// checks would otherwise crowd out the change of every request.
		c.pruneDue = true
		if !c.pinned {
			s.dropChange(c)
		}
	}
}

func (s *State) dropChange(c *Change) {
	delete(s.changes, c.data.ID)
	if n := s.notices[c.noticeKey()]; n != nil {
		s.dropNotice(n)
	}
	s.store.PutLater(store.Record{Table: changeTable, Key: c.data.ID})
}
