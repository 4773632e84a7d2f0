package servstate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
)

// report makes the job's task final, unless it is already. A late job has not
// finished yet: it waits for a service that is past its ready timeout.
func (j *job) report(late bool, conclude func()) {
	j.reportOnce.Do(func() {
		conclude()
		j.late = late
		close(j.reported)
	})
}

func (j *job) finish(err error) { j.report(false, func() { j.task.Finish(err) }) }
func (j *job) hold()            { j.report(false, j.task.Hold) }

func (r *request) stop(j *job) bool {
	for _, earlier := range j.waitsFor {
		<-earlier.done // one that will not die must not keep the rest running
	}
	if r.ctx.Err() != nil {
		j.hold()
		return false
	}
	j.task.Start()
	err := <-j.owner.ask(j.event, j.task, nil)
	j.finish(err)
	return err == nil
}

func (r *request) start(j *job, ev startAsked) bool {
	if hold := r.awaitTurn(j); hold != nil {
		hold.ticket = r.ticket
		j.owner.send(*hold)
		if cause := context.Cause(r.ctx); errors.Is(cause, errShuttingDown) {
			j.finish(fmt.Errorf("cannot start service: %w", cause)) // or a restart would pass for done
		}
		j.hold()
		return false
	}
	j.task.Start()
	if j.config.Job {
		// If its files cannot be read, the start itself will say so.
		ev.want, _ = r.manager.effective(j.config)
		ev.created = ev.want != nil && exists(j.config.Creates)
	}
	task := j.task
	if j.reload != nil {
		task = nil
	}
	var err error
	select {
	case err = <-j.owner.ask(ev, task, func(late error) { j.report(true, func() { j.task.Finish(late) }) }):
	case <-r.ctx.Done():
		if err = context.Cause(r.ctx); errors.Is(err, errAborted) {
			j.owner.send(abortAsked{r.ticket})
		}
	}
	if err == nil && j.reload != nil {
		err = <-j.owner.ask(j.reload, j.task, nil)
	}
	j.finish(err)
	if j.late && err != nil && r.ctx.Err() == nil && j.owner.snapshot.Load().lastStop < r.ticket {
		r.manager.opts.State.Warn(fmt.Sprintf("Service %q failed to start: %v", j.config.Name, err))
	}
	return err == nil
}

// awaitTurn waits for all that must precede a start. It returns why the start
// is off, or nil.
func (r *request) awaitTurn(j *job) *deferred {
	cleared := r.manager.opts.Cleared
	r.queueUnless(j, cleared, "waits for the last daemon's processes to end")
	<-cleared
	for _, stop := range r.barrier {
		if !j.exempt && stop != r.stops[j.config.Name] {
			r.queueUnless(j, stop.done, fmt.Sprintf("waits for %q to stop", stop.config.Name))
			<-stop.done
		}
	}
	if stop := r.stops[j.config.Name]; stop != nil {
		<-stop.done
		if !stop.ok && r.ctx.Err() == nil {
			return &deferred{repose: held, detail: "its last process did not stop"}
		}
	}
	for _, earlier := range j.waitsFor {
		name := earlier.config.Name
		if detail := fmt.Sprintf("waits for %q", name); r.queueUnless(j, earlier.done, detail) {
			<-earlier.reported
			if earlier.late {
				j.report(true, j.task.Hold) // the change ends, but this start is still owed
				j.owner.send(deferred{ticket: r.ticket, repose: queued, detail: detail, late: true})
			}
			<-earlier.done
		}
		needed := earlier.config.Ready.Declared() || slices.Contains(j.needs, name)
		if needed && !earlier.ok && r.ctx.Err() == nil {
			return &deferred{repose: held, detail: fmt.Sprintf("%q did not start", name), by: name}
		}
	}
	if r.ctx.Err() != nil {
		return &deferred{repose: held, detail: "the request was aborted"}
	}
	return nil
}

// queueUnless shows the service as waiting, unless the wait is already over.
func (r *request) queueUnless(j *job, over <-chan struct{}, detail string) (waits bool) {
	select {
	case <-over:
		return false
	default:
		j.owner.send(deferred{ticket: r.ticket, repose: queued, detail: detail})
		return true
	}
}

func exists(path string) bool {
	if path == "" {
		return false
	}
	_, err := os.Stat(path)
	return err == nil
}
