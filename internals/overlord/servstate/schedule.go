package servstate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/plan"
)

// request is one change's worth of work. All of its jobs run at once, and each
// waits only for those that must come before it.
type request struct {
	manager *Manager
	ticket  ticket
	change  *state.Change
	ctx     context.Context // ends on an abort or at shutdown
	abort   context.CancelCauseFunc
	jobs    []*job
	stops   map[string]*job
	// barrier counts the stops that starts wait for, whatever their order.
	barrier sync.WaitGroup
}

// tally is the requests that have not finished.
type tally struct {
	count atomic.Int64
	group sync.WaitGroup
}

func (t *tally) add()  { t.count.Add(1); t.group.Add(1) }
func (t *tally) done() { t.count.Add(-1); t.group.Done() }
func (t *tally) wait() { t.group.Wait() }

// job is what a request does to one service.
type job struct {
	config *plan.Config
	// event is a stopAsked, a replaceAsked or a startAsked.
	event event
	// reload follows the start, which for a running service only waits until
	// it is ready: a signal must not arrive before its handler.
	reload *plan.Effective
	// blocking makes a stop part of the barrier.
	blocking bool
	// exempt lets a start go ahead of the barrier.
	exempt bool

	owner    *owner
	task     *state.Task
	waitsFor []*job
	needs    []string

	reportOnce sync.Once
	reported   chan struct{} // closed when the task, and late, are final
	done       chan struct{} // closed when ok is final
	late, ok   bool
}

// addStops adds stops in reverse order of starting.
func (r *request) addStops(jobs []*job) {
	r.stops = byName(jobs)
	for _, step := range slices.Backward(r.manager.plan.Load().Order(configsOf(jobs))) {
		j := r.stops[step.Name]
		for _, name := range step.WaitsFor {
			r.stops[name].waitsFor = append(r.stops[name].waitsFor, j)
		}
		if j.blocking {
			r.barrier.Add(1)
		}
		r.add(j, client.KindStop, "Stop")
	}
}

// addStarts adds starts and reloads, which come after the stops.
func (r *request) addStarts(jobs []*job) {
	starts := byName(jobs)
	for _, step := range r.manager.plan.Load().Order(configsOf(jobs)) {
		j := starts[step.Name]
		j.needs = step.Needs
		for _, name := range step.WaitsFor {
			j.waitsFor = append(j.waitsFor, starts[name])
		}
		if j.reload != nil {
			r.add(j, client.KindReload, "Reload")
		} else {
			r.add(j, client.KindStart, "Start")
		}
	}
}

func (r *request) add(j *job, kind client.ChangeKind, verb string) {
	j.task = r.change.AddTask(kind, fmt.Sprintf("%s service %q", verb, j.config.Name))
	j.reported, j.done = make(chan struct{}), make(chan struct{})
	r.jobs = append(r.jobs, j)
}

func byName(jobs []*job) map[string]*job {
	index := make(map[string]*job, len(jobs))
	for _, j := range jobs {
		index[j.config.Name] = j
	}
	return index
}

func configsOf(jobs []*job) []*plan.Config {
	configs := make([]*plan.Config, len(jobs))
	for i, j := range jobs {
		configs[i] = j.config
	}
	return configs
}

// run does the jobs, and ends the change once each has reported. Those that
// wait for a late service go on after that.
func (r *request) run() {
	m := r.manager
	m.mu.Lock()
	for _, j := range r.jobs {
		j.owner = m.acquire(j.config.Name)
	}
	m.mu.Unlock()
	for _, j := range r.jobs {
		go func() {
			defer close(j.done)
			if ev, isStart := j.event.(startAsked); isStart {
				j.ok = r.start(j, ev)
			} else {
				j.ok = r.stop(j)
			}
		}()
	}
	for _, j := range r.jobs {
		<-j.reported
	}
	r.change.End()
	for _, j := range r.jobs {
		<-j.done
	}
	m.mu.Lock()
	for _, j := range r.jobs {
		j.owner.users--
	}
	m.mu.Unlock()
	if len(r.jobs) > 0 {
		m.retireOwners()
	}
	r.abort(nil)
	m.requests.done()
}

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
	if j.blocking {
		defer r.barrier.Done()
	}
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
	if why := r.awaitTurn(j); why != "" {
		j.owner.send(deferred{held, why})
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
		err = <-j.owner.ask(reloadAsked{r.ticket, j.reload}, j.task, nil)
	}
	j.finish(err)
	if j.late && err != nil && r.ctx.Err() == nil && j.owner.snapshot.Load().lastStop < r.ticket {
		r.manager.opts.State.Warn(fmt.Sprintf("Service %q failed to start: %v", j.config.Name, err))
	}
	return err == nil
}

// awaitTurn waits for all that must precede a start. It returns why the start
// is off, or "".
func (r *request) awaitTurn(j *job) string {
	<-r.manager.opts.Cleared
	if !j.exempt {
		r.barrier.Wait()
	}
	if stop := r.stops[j.config.Name]; stop != nil {
		<-stop.done
		if !stop.ok {
			return "it was not stopped"
		}
	}
	for _, earlier := range j.waitsFor {
		name := earlier.config.Name
		select {
		case <-earlier.done:
		default:
			j.owner.send(deferred{queued, fmt.Sprintf("waits for %q", name)})
			<-earlier.reported
			if earlier.late {
				j.report(true, j.task.Hold) // the change ends, but this start is still owed
			}
			<-earlier.done
		}
		if !earlier.ok && (earlier.config.Ready.Declared() || slices.Contains(j.needs, name)) {
			return fmt.Sprintf("%q did not start", name)
		}
	}
	if r.ctx.Err() != nil {
		return "the request was aborted"
	}
	return ""
}

func exists(path string) bool {
	if path == "" {
		return false
	}
	_, err := os.Stat(path)
	return err == nil
}
