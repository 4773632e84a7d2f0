package servstate

import (
	"time"

	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/supervise"
)

// reply answers a request. A shutdown with nothing to stop has no change.
type reply struct {
	change *state.Change
	err    error
}

// outbox tells the log, the state and other managers what has happened, in order.
type outbox struct {
	*worker
	manager *Manager
	// Only the worker uses these. They hold what is not final.
	changes map[supervise.RequestID]*state.Change
	tasks   map[supervise.TaskID]*state.Task
	tidier  tidier
}

func newOutbox(m *Manager) outbox {
	return outbox{worker: new(worker), manager: m, changes: make(map[supervise.RequestID]*state.Change), tasks: make(map[supervise.TaskID]*state.Task)}
}

// send delivers one step's reports, and only then answers its request.
func (o *outbox) send(reports []supervise.Effect, replies chan<- reply) {
	if len(reports) == 0 {
		return
	}
	o.do(func() {
		var answer reply
		for _, report := range reports {
			o.deliver(report, &answer)
		}
		if replies != nil {
			replies <- answer
		}
	})
}

func (o *outbox) deliver(report supervise.Effect, answer *reply) {
	opts := &o.manager.opts
	switch r := report.(type) {
	case supervise.Accepted:
		answer.change = o.changes[r.Request]
	case supervise.Refused:
		answer.err = r.Err
	case supervise.ChangeOpened:
		spec := state.ChangeSpec{Kind: r.Kind, Summary: r.Summary, Services: r.Services}
		if r.Abortable {
			spec.Abort = func() { o.manager.post(supervise.Abort{Request: r.Request}) }
		}
		o.changes[r.Request] = opts.State.Begin(spec)
	case supervise.ChangeDescribed:
		o.changes[r.Request].Describe(r.Summary, r.Services)
	case supervise.ChangeEnded:
		o.changes[r.Request].End()
		delete(o.changes, r.Request)
		o.tidier.changeEnded()
	case supervise.TaskAdded:
		o.tasks[r.Task] = o.changes[r.Request].AddTask(r.Kind, r.Summary)
		o.tidier.taskAdded()
	case supervise.TaskStarted:
		o.tasks[r.Task].Start()
	case supervise.TaskLogged:
		o.tasks[r.Task].Logf("%s", r.Text)
	case supervise.TaskEnded:
		if r.Held {
			o.tasks[r.Task].Hold()
		} else {
			o.tasks[r.Task].Finish(r.Err)
		}
		delete(o.tasks, r.Task)

	case supervise.Log:
		opts.Log.Printf("%s", r.Text)
	case supervise.Warn:
		opts.State.Warn(r.Text)
	case supervise.Remember:
		r.Entry.Time = time.Now() // so that it is not earlier than its change
		opts.State.Remember(r.Entry)
	case supervise.GroupChanged:
		opts.GroupChanged(r)
	case supervise.ServiceChanged:
		opts.ServiceChanged(r.Before, r.After)
	case supervise.Forgotten:
		opts.Logs.Remove(r.Last.Name)
		opts.ServiceChanged(r.Last, supervise.View{Name: r.Last.Name})
	case supervise.Ending:
		opts.End(r)
	}
}
