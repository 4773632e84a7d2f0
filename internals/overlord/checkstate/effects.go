package checkstate

// This file carries out the effects that a check's rules ask for. The runner is the object that drives one
// check, and every method here runs under its lock.

import (
	"fmt"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/overlord/state"
)

func (r *runner) carryOut(effect checkrules.Effect) {
	opts := &r.manager.opts
	switch e := effect.(type) {
	case checkrules.Schedule:
		r.schedule(e.At)
	case checkrules.ScheduleExtra:
		r.scheduleExtra(e.At)
	case checkrules.StopProbing:
		r.stopProbing()
	case checkrules.BeginChange:
		r.beginChange(e)
	case checkrules.EndChange:
		r.endChange(e)
	case checkrules.TaskNote:
		r.task.Logf("%s", e.Text)
	case checkrules.TaskError:
		r.task.LogError(e.Err)
	case checkrules.Log:
		opts.Log.Printf("%s", e.Text)
	case checkrules.Warn:
		opts.State.Warn(e.Text)
	case checkrules.TakeAction:
		go opts.Services.CheckFailed(e.Failure)
	case checkrules.SetPending:
		opts.Services.SetPending(e)
	case checkrules.SetFailing:
		opts.Services.SetFailing(e)
	case checkrules.SaveTrial:
		r.manager.saveTrial(r.check.Config().Name, e.SavedTrial)
		opts.Services.SetUnproven(r.check.Config().Name, e.SavedTrial)
	}
}

func (r *runner) schedule(at time.Time) {
	r.due = at
	if r.timer == nil {
		r.timer = time.AfterFunc(time.Until(at), r.tick)
	} else {
		r.timer.Reset(time.Until(at))
	}
}

func (r *runner) scheduleExtra(at time.Time) {
	if r.extraTimer == nil {
		r.extraTimer = time.AfterFunc(time.Until(at), r.tickExtra)
	} else {
		r.extraTimer.Reset(time.Until(at))
	}
}

func (r *runner) stopProbing() {
	for _, timer := range []*time.Timer{r.timer, r.extraTimer} {
		if timer != nil {
			timer.Stop()
		}
	}
	if r.cancel != nil {
		r.cancel()
	}
	r.waiting = noProbe
	answerRefreshes(&r.refreshesNow, errInterrupted)
	answerRefreshes(&r.refreshesNext, errInterrupted)
}

func (r *runner) beginChange(e checkrules.BeginChange) {
	verb := "Perform"
	if e.Kind == client.KindRecoverCheck {
		verb = "Recover"
	}
	summary := fmt.Sprintf("%s %s check %q", verb, e.Config.Kind, e.Config.Name)
	r.change = r.manager.opts.State.Begin(state.ChangeSpec{
		Kind:      e.Kind,
		Summary:   summary,
		CheckName: e.Config.Name,
		Abort:     func() { go r.send((*checkrules.Transition).Stop) },
	})
	r.task = r.change.AddTask(e.Kind, summary)
	r.task.Start()
}

// endChange ends the check's running change. The Juju orchestrator learns of outages from how these changes
// end: a perform-check that ends in Error means that the check has failed, and a recover-check that ends in
// Done means that it has recovered.
func (r *runner) endChange(e checkrules.EndChange) {
	r.unpin()
	if e.StatusChanged {
		r.previous = r.change
		// Pinning keeps the change from being pruned, because the CLI reads the check's last error from it.
		r.previous.Pin(true)
	}
	r.task.Finish(e.Err)
	r.change.End()
	r.change = nil
}

// unpin lets the check's previous change be pruned.
func (r *runner) unpin() {
	if r.previous != nil {
		r.previous.Pin(false)
		r.previous = nil
	}
}
