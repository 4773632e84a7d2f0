package supervise

import (
	"strings"
	"time"

	"github.com/pebble/pebble/client"
)

// This file is the client of the simulator's world. It sends requests, and records their changes and tasks.

// fakeChange is what a client can see of one request.
type fakeChange struct {
	// number and movedAt are the world's counts of requests and of moves when the change was opened.
	number, movedAt int
	kind            client.ChangeKind
	// failed is true once any task of the change has failed. withdrew is true if the client aborted the change.
	failed, ended, withdrew bool
	// tasks counts all the tasks that the change has had.
	tasks int
	// twin is the change of an identical request that was sent at the same moment, or nil.
	twin *fakeChange
}

// fakeTask is a task that has not ended.
type fakeTask struct {
	change *fakeChange
	// service is nil if the task's summary names no service.
	service *fakeService
	kind    client.ChangeKind
	began   time.Time
}

// request sends a request, and returns its change. The result is nil if the core refused the request.
func (w *world) request(action client.ServiceAction, names ...string) *fakeChange {
	if action == client.ServiceActionReplan {
		names = nil
	}
	w.tracef("> %s %s", action, strings.Join(names, " "))
	w.requests++
	w.accepted = nil
	w.noteRequest(action, names)
	w.step(Request{Action: action, Names: names})
	return w.accepted
}

// requestTwice sends the same request from two clients at once, so that checkTwins can compare the results.
func (w *world) requestTwice(action client.ServiceAction, name string) {
	first := w.request(action, name)
	second := w.request(action, name)
	if first != nil && second != nil {
		first.twin = second
		second.twin = first
	}
}

func (w *world) abort(id RequestID) {
	w.tracef("> abort %d", id)
	w.changes[id].withdrew = true
	for _, s := range w.services {
		s.wasAborted = true
	}
	w.noteAbort(w.changes[id])
	w.step(Abort{id})
}

// record brings the changes and their tasks up to date with an effect. It ignores effects of any other kind.
func (w *world) record(effect Effect) {
	switch e := effect.(type) {
	case ChangeOpened:
		w.changes[e.Request] = &fakeChange{number: w.requests, movedAt: w.moves, kind: e.Kind}
		w.tracef("  change %d: %s", e.Request, e.Summary)
	case Accepted:
		w.accepted = w.changes[e.Request]
	case TaskAdded:
		w.recordTask(e)
	case TaskEnded:
		w.tracef("  task %d ends: held %v, %v", e.Task, e.Held, e.Err)
		if e.Err != nil {
			w.tasks[e.Task].change.failed = true
		}
		delete(w.tasks, e.Task)
	case ChangeEnded:
		w.changes[e.Request].ended = true
		w.checkTwins(w.changes[e.Request])
		delete(w.changes, e.Request)
	}
}

func (w *world) recordTask(e TaskAdded) {
	t := &fakeTask{change: w.changes[e.Request], kind: e.Kind, began: w.now}
	// Only the summary says which service a task is for. The name is in quotes, and is one letter long.
	if _, rest, isNamed := strings.Cut(e.Summary, `"`); isNamed {
		t.service = w.service(rest[:1])
		// An auto-replan is not a move, but it clears the count of restarts as any request does.
		t.service.automaticAt = -1
	}
	t.change.tasks++
	w.tasks[e.Task] = t
	w.noteTask(t)
	w.tracef("  task %d of change %d: %s", e.Task, e.Request, e.Summary)
}
