package checkstate

// This file carries out the effects that a check's rules ask for. An effect is a value, declared in
// rules.go, that names something to do: set the timer, stop probing, log a line, act on a service, or
// begin or end a change (the record of running work that clients can follow). The runner is the object
// that drives one check, and every apply method runs under its lock.

import (
	"fmt"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/state"
)

func (e schedule) apply(r *runner) {
	r.due = e.at
	if r.timer == nil {
		r.timer = time.AfterFunc(time.Until(e.at), r.tick)
	} else {
		r.timer.Reset(time.Until(e.at))
	}
}

func (stopProbing) apply(r *runner) {
	if r.timer != nil {
		r.timer.Stop()
	}
	if r.cancel != nil {
		r.cancel()
	}
	r.overdue = false
	answerRefreshes(&r.refreshesNow, errInterrupted)
	answerRefreshes(&r.refreshesNext, errInterrupted)
}

func (e beginChange) apply(r *runner) {
	probe := r.check.config
	verb := "Perform"
	if e.kind == client.KindRecoverCheck {
		verb = "Recover"
	}
	summary := fmt.Sprintf("%s %s check %q", verb, probe.Kind, probe.Name)
	r.change = r.manager.opts.State.Begin(state.ChangeSpec{
		Kind:      e.kind,
		Summary:   summary,
		CheckName: probe.Name,
		Abort:     func() { go r.send((*transition).stop) },
	})
	r.task = r.change.AddTask(e.kind, summary)
	r.task.Start()
}

// apply ends the check's running change. The Juju orchestrator learns of outages from how these changes
// end: a perform-check that ends in Error means that the check has failed, and a recover-check that ends in
// Done means that it has recovered.
func (e endChange) apply(r *runner) {
	r.unpin()
	if e.statusChanged {
		r.previous = r.change
		// Pinning keeps the change from being pruned, because the CLI reads the check's last error from it.
		r.previous.Pin(true)
	}
	r.task.Finish(e.err)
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

func (e taskNote) apply(r *runner)  { r.task.Logf("%s", e.text) }
func (e taskError) apply(r *runner) { r.task.LogError(e.err) }
func (e logLine) apply(r *runner)   { r.manager.opts.Log.Printf("%s", e.text) }

func (e takeAction) apply(r *runner) {
	go r.manager.opts.Services.CheckFailed(e.CheckFailed)
}
