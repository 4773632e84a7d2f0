package servstate

import (
	"time"

	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/supervise"
)

// reply answers a request. For a shutdown with nothing to stop, both fields are nil.
type reply struct {
	change *state.Change
	err    error
}

// outbox passes the reports of the core (supervise.Core) to the log, the state and other managers.
// It does so in order, on its own worker, so that the manager's loop never waits for them.
type outbox struct {
	*worker
	manager *Manager
	// changes and tasks hold the records of requests' work, and of its steps, that have not ended yet. Only the
	// worker uses these fields.
	changes map[supervise.RequestID]*state.Change
	tasks   map[supervise.TaskID]*state.Task
	trimmer memoryTrimmer
}

func newOutbox(m *Manager) outbox {
	return outbox{
		worker:  new(worker),
		manager: m,
		changes: make(map[supervise.RequestID]*state.Change),
		tasks:   make(map[supervise.TaskID]*state.Task),
	}
}

// send queues the reports from one step of the core. If that step was for a request, the request is
// answered only after all the reports have been delivered.
func (o *outbox) send(reports []supervise.Effect, replies chan<- reply) {
	if len(reports) == 0 {
		return
	}
	o.do(func() {
		// The checks hear first, so that a client whose request has ended finds them up to date.
		o.deliverChanges(reports)
		var answer reply
		for _, report := range reports {
			o.deliver(report, &answer)
		}
		if replies != nil {
			replies <- answer
		}
	})
}

// deliverChanges passes on the new plan and the new views of one step, all together.
func (o *outbox) deliverChanges(reports []supervise.Effect) {
	var adopted *plan.Plan
	var views []supervise.View
	for _, report := range reports {
		switch r := report.(type) {
		case supervise.PlanAdopted:
			adopted = r.Plan
		case supervise.ServiceChanged:
			views = append(views, r.After)
		case supervise.Forgotten:
			views = append(views, supervise.EmptyView(r.Last.Name))
		}
	}
	if adopted != nil || len(views) > 0 {
		o.manager.opts.Changed(adopted, views)
	}
}

// deliver passes one report to the log, the state or the manager that it is meant for. If the report accepts or
// refuses a request, deliver records that in answer.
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
		o.trimmer.changeEnded()
	case supervise.TaskAdded:
		o.tasks[r.Task] = o.changes[r.Request].AddTask(r.Kind, r.Summary)
		o.trimmer.taskAdded()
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
		// Take the time now, so that the history entry is not dated earlier than the change that
		// caused it.
		r.Entry.Time = time.Now()
		opts.State.Remember(r.Entry)
	case supervise.GroupChanged:
		opts.GroupChanged(r)
	case supervise.PinPorts:
		opts.PinPorts(r.Pin)
	case supervise.SaveRevisions:
		opts.SaveRevisions(r)
	case supervise.Forgotten:
		opts.Logs.Remove(r.Last.Name)
	case supervise.Ending:
		opts.End(r)
	}
}
