package servstate

import (
	"context"
	"fmt"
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
	// barrier is the stops that starts wait for, whatever their order.
	barrier []*job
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
	// reload, if not nil, follows the start, which for a running service only
	// waits until it is ready: a signal must not arrive before its handler.
	reload event
	// blocking makes a stop part of the barrier: what it holds may be wanted.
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

// addStopsThenStarts lets a stop hold up starts only if it frees a port, or if
// its very command is to run under another name.
func (r *request) addStopsThenStarts(stops, starts []*job) {
	nameOf := make(map[string]string) // by command
	for _, j := range starts {
		if !j.exempt {
			nameOf[j.config.Command] = j.config.Name
		}
	}
	holders := sync.OnceValue(r.manager.opts.Prober.PortHolders)
	for _, j := range stops {
		heir, renamed := nameOf[j.config.Command]
		j.blocking = j.blocking && len(nameOf) > 0 && (renamed && heir != j.config.Name || holders()[j.config.Name])
	}
	r.addStops(stops)
	r.addStarts(starts)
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
			r.barrier = append(r.barrier, j)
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
		if ev, replaces := j.event.(replaceAsked); replaces && len(j.waitsFor) > 0 {
			j.owner.send(doomed{r.ticket, ev.gen})
		}
	}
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
