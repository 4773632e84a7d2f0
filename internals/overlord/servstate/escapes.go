package servstate

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/supervise"
)

// Under the default "stop-mode", a server that daemonises leaves its service's process group. The daemon then neither
// watches nor stops it. This file finds such processes once the group has ended, so that the user can be warned.

// escapeDelay is how long after the end of a group its descendants are looked for. Some servers, such as PostgreSQL,
// put their workers in other groups, and those need a moment to follow their parent.
const escapeDelay = 2 * time.Second

// escapeWatch gathers the groups that have ended, so that one reading of /proc serves all of them.
type escapeWatch struct {
	manager *Manager

	mu sync.Mutex
	// ended has the service of each group that is yet to be looked at, by the mark that its descendants inherit.
	ended map[process.Mark]string
}

// noteEnd has the descendants of a child whose group is empty looked for soon.
func (w *escapeWatch) noteEnd(c *child) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended == nil {
		w.ended = make(map[process.Mark]string)
		time.AfterFunc(escapeDelay, w.closeBatch)
	}
	w.ended[c.process.Mark()] = c.service
}

// closeBatch takes the groups that have ended so far. The last may have ended just now, so the look waits once more.
func (w *escapeWatch) closeBatch() {
	w.mu.Lock()
	defer w.mu.Unlock()
	batch := w.ended
	w.ended = nil
	time.AfterFunc(escapeDelay, func() { w.look(batch) })
}

func (w *escapeWatch) look(batch map[process.Mark]string) {
	for mark, found := range process.Escaped(slices.Collect(maps.Keys(batch))...) {
		w.manager.post(supervise.Escaped{Service: batch[mark], Pid: found[0].PID, Program: found[0].Program})
	}
}

// killEscaped ends what a failed revision has left running outside its group.
func (m *Manager) killEscaped(e supervise.KillEscaped) {
	if count := process.KillEscaped(e.Mark); count > 0 {
		m.post(supervise.EscapedKilled{Service: e.Service, Count: count})
	}
}
