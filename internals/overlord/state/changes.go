package state

import (
	"cmp"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/store"
)

// The bounds on ended changes. Running ones and pinned ones are always kept.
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

// Changes lists changes, oldest first. A service that is not empty keeps only
// those that are listed for it.
func (s *State) Changes(which client.ChangeSelector, service string) []client.Change {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := []client.Change{}
	for _, c := range s.changes {
		selected := which == client.ChangesAll || c.data.Ready == (which == client.ChangesReady)
		if selected && (service == "" || slices.Contains(c.services, service)) {
			found = append(found, c.snapshot())
		}
	}
	slices.SortFunc(found, func(a, b client.Change) int { return cmp.Compare(number(a.ID), number(b.ID)) })
	return found
}

// savedChange holds a change together with its notice, so that the notice can
// never outlive it: Juju would take the missing change for a check's failure.
type savedChange struct {
	Change   client.Change  `json:"change"`
	Services []string       `json:"services,omitempty"`
	Notice   *client.Notice `json:"notice,omitempty"`
}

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

// loadChanges takes in the saved changes, and returns their notices.
func (s *State) loadChanges() (notices []Notice) {
	for id, saved := range store.Load[savedChange](s.store, changeTable) {
		c := &Change{state: s, data: saved.Change, services: saved.Services, done: make(chan struct{})}
		c.data.ID = id
		if !c.data.Ready {
			// Its notice goes, or an outage that the last daemon never saw the
			// end of would read as a recovery.
			c.interrupt()
			s.store.PutLater(c.record())
		} else if n := saved.Notice; n != nil && n.Key == id {
			notices = append(notices, pack(*n))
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

// interrupt ends a change that an earlier daemon left running. Checks and execs
// end with their daemon as a matter of course; other work was cut short.
func (c *Change) interrupt() {
	if kind := c.data.Kind; kind != client.KindPerformCheck && kind != client.KindRecoverCheck && kind != client.KindExec {
		for i := range c.data.Tasks {
			if task := &c.data.Tasks[i]; task.Status == client.ChangeDoing {
				fail(task, "the daemon ended before this did")
			}
		}
	}
	c.markReady()
}

// retire counts an ended change among those that can be pruned.
func (s *State) retire(c *Change) {
	close(c.done)
	s.ended = append(s.ended, c)
	s.endedTasks += len(c.data.Tasks)
	s.endedText += c.textSize()
}

// textSize is the part of an ended change's size that its count of tasks does not bound.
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

// pruneChanges drops the oldest ended changes, each with its notice.
func (s *State) pruneChanges() {
	expired := time.Now().Add(-keepFor)
	for len(s.ended) > 1 { // the newest always stays
		c := s.ended[0]
		fits := len(s.ended) <= maxEndedChanges && s.endedTasks <= maxEndedTasks && s.endedText <= maxEndedText
		if fits && c.data.ReadyTime.After(expired) {
			return
		}
		s.ended[0] = nil // frees it
		s.ended = s.ended[1:]
		s.endedTasks -= len(c.data.Tasks)
		s.endedText -= c.textSize()
		// A pinned one leaves the count, or many checks would crowd out every request.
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
