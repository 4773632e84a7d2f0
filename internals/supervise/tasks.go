package supervise

import (
	"math"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
)

const kindPreflight client.ChangeKind = "preflight"

// request is the record of one request, for as long as its change lasts.
type request struct {
	id   RequestID
	kind client.ChangeKind
	// unattended means that no client waits for the request, so a failure raises a warning.
	unattended bool
	// scope has the services of a request that the daemon makes by itself, such as an auto-replan. It is nil for a
	// client's request.
	scope []string
	// isRetry means that an auto-replan only repeats one that has failed, and has been warned of.
	isRetry bool
	// reading means that a replan is waiting for its files to be read.
	reading bool

	tasks []*task
	// open counts the tasks that have not ended.
	open     int
	failures []*task
}

func (r *request) isAutoReplan() bool { return r.scope != nil }

func (r *request) failed() bool { return len(r.failures) > 0 }

// task observes what becomes of one service, and drives nothing. The service's goal stays when the task has ended, so
// a start that has failed is still retried.
type task struct {
	id      TaskID
	request *request
	service *service
	kind    client.ChangeKind
	summary string
	created time.Time
	// forUpdate means that the task belongs to the service's update, and ends if that update fails.
	forUpdate bool
	// replaces means that the task is the stop in a restart.
	replaces bool
	// owns means that the task's request brought the start about, so an abort of that request undoes the start.
	owns           bool
	started, final bool
	err            error
}

func (c *Core) newRequest(unattended bool) *request {
	r := &request{id: RequestID(c.newID()), unattended: unattended}
	c.requests[r.id] = r
	return r
}

// accept opens the change of a request that touches count services, and answers its client.
func (c *Core) accept(r *request, kind client.ChangeKind, first string, count int, listed []string) {
	r.kind = kind
	c.emit(ChangeOpened{r.id, kind, summary(kind, first, count), listed, true})
	if !r.isAutoReplan() {
		c.emit(Accepted{r.id})
	}
}

func (c *Core) endIfFinal(r *request) {
	if r.open > 0 || r.reading || c.requests[r.id] == nil {
		return
	}
	delete(c.requests, r.id)
	// A request that had nothing to do has no kind, and opened no change.
	if r.kind != "" {
		c.emit(ChangeEnded{r.id})
	}
	if r.unattended && !r.isRetry && r.failed() && !c.closing {
		c.sayRequestFailed(r)
	}
}

// failReading ends a replan that still waits for its files.
func (c *Core) failReading(r *request, err error) {
	if !r.reading {
		return
	}
	r.reading = false
	if r.kind != "" {
		t := &task{request: r, kind: kindPreflight, summary: readingSummary}
		c.announce(t)
		c.endTask(t, err)
	}
	c.endIfFinal(r)
}

func (c *Core) addTask(r *request, s *service, kind client.ChangeKind) *task {
	t := &task{request: r, service: s, kind: kind, summary: taskSummary(kind, s)}
	c.announce(t)
	s.tasks = append(s.tasks, t)
	return t
}

// addFailedTask records why a service was not brought to the plan. The change stays open.
func (c *Core) addFailedTask(r *request, s *service, err error) {
	t := &task{request: r, kind: kindPreflight, summary: refusalSummary(s, err)}
	c.announce(t)
	c.finalize(t, TaskEnded{Task: t.id, Err: err})
}

func (c *Core) announce(t *task) {
	t.id = TaskID(c.newID())
	t.created = c.now
	t.request.tasks = append(t.request.tasks, t)
	t.request.open++
	c.emit(TaskAdded{t.id, t.request.id, t.kind, t.summary})
}

func (c *Core) startTask(t *task) {
	if !t.started {
		t.started = true
		c.emit(TaskStarted{t.id})
	}
}

func (c *Core) endTask(t *task, err error) {
	c.finalize(t, TaskEnded{Task: t.id, Err: err})
	c.endIfFinal(t.request)
}

func (c *Core) holdTask(t *task) {
	c.finalize(t, TaskEnded{Task: t.id, Held: true})
	c.endIfFinal(t.request)
}

func (c *Core) finalize(t *task, how TaskEnded) {
	t.final = true
	t.err = how.Err
	t.request.open--
	if how.Err != nil {
		t.request.failures = append(t.request.failures, t)
	}
	if t.service != nil {
		t.service.tasks = without(t.service.tasks, t)
	}
	c.emit(how)
}

// openTasks returns a copy of the service's tasks, so that a caller can end them as it goes.
func (s *service) openTasks() []*task { return slices.Clone(s.tasks) }

func (s *service) hasTask(kind client.ChangeKind) bool {
	return slices.ContainsFunc(s.tasks, func(t *task) bool { return t.kind == kind })
}

// awaitsProcess reports whether the task waits for the present start, and not for an update after it.
func (t *task) awaitsProcess() bool {
	isStartOrReload := t.kind == client.KindStart || t.kind == client.KindReload
	return isStartOrReload && !t.forUpdate
}

// endStartTasks ends the tasks that wait for the present start, and returns how many there were.
func (c *Core) endStartTasks(s *service, err error) (count int) {
	for _, t := range s.openTasks() {
		if t.awaitsProcess() {
			c.endTask(t, err)
			count++
		}
	}
	return count
}

// failStartTasks ends the tasks that wait for a start. If a requested start fails after its tasks have ended, it
// raises a warning instead, as no client would hear of the failure.
func (c *Core) failStartTasks(s *service, requested bool, err error) {
	if c.endStartTasks(s, err) == 0 && requested && s.goal.up && !c.closing {
		c.sayFailedUnwatched(s, err)
	}
}

// failUpdateTasks fails one task of each request that waits for the update, and holds that request's other tasks.
func (c *Core) failUpdateTasks(s *service, err error) {
	c.failUpdateTasksBefore(s, math.MaxInt64, err)
}

// failUpdateTasksBefore is failUpdateTasks for the requests that came before a given one.
func (c *Core) failUpdateTasksBefore(s *service, spared RequestID, err error) {
	told := make(map[*request]bool)
	for _, t := range s.openTasks() {
		switch {
		case !t.forUpdate, t.request.id >= spared:
		case t.kind == client.KindStop, told[t.request]:
			c.holdTask(t)
		default:
			told[t.request] = true
			c.endTask(t, err)
		}
	}
}

// judgeTasks starts and ends a service's tasks, according to the state that the service is in now.
func (c *Core) judgeTasks(s *service) {
	for _, t := range s.openTasks() {
		switch t.kind {
		case kindPreflight:
			if !t.forUpdate || s.update.approved {
				c.endTask(t, nil)
			} else if s.stage == stageHeld {
				c.holdTask(t)
			}
		case client.KindStop:
			c.judgeStop(t)
		default:
			c.judgeStart(t)
		}
	}
}

func (c *Core) judgeStop(t *task) {
	s := t.service
	// A process that was spawned after the task is not the task's to stop.
	var targets []*proc
	for _, p := range s.processes {
		// An update does not wait for a process that an earlier update left draining.
		wasAlreadyEnding := !p.live() && p.stopBeganAt.Before(t.created) && s.mayStartBeside(p)
		// Nor does it wait for one whose traffic has moved, as the drain may outlast the patience of a client.
		hasBeenRelieved := p.superseded && p.hadTraffic
		isLeftToEnd := wasAlreadyEnding || hasBeenRelieved
		needsNoWait := t.replaces && isLeftToEnd
		if uint64(p.id) < uint64(t.id) && !needsNoWait {
			targets = append(targets, p)
		}
	}
	in := func(phases ...phase) bool {
		return slices.ContainsFunc(targets, func(p *proc) bool { return slices.Contains(phases, p.phase) })
	}
	switch {
	case t.forUpdate && s.stage == stageHeld:
		c.holdTask(t)
	case len(targets) == 0:
		c.endTask(t, nil)
	case in(unkillable):
		c.endTask(t, errCannotStop(s.processIn(unkillable)))
	case in(stopping, killed):
		c.startTask(t)
	case !s.goal.up, s.isUpdating():
		// The stop waits for its turn.
	case t.request.failed():
		c.holdTask(t)
	default:
		c.sayStopOverruled(t)
		c.endTask(t, nil)
	}
}

func (c *Core) judgeStart(t *task) {
	s, p := t.service, t.service.newest()
	waitsInVain := s.wait.held || c.due(t.deadline())
	hasEnded := !s.meantToRun() || s.retry.pending()
	switch {
	case t.forUpdate && s.stage == stageHeld:
		c.holdBack(t, s.update.wait)
	case t.forUpdate:
		if s.stage == stageReloading {
			c.startTask(t)
		}
	case s.outcome.done(), p != nil && p.phase == ready && !s.isUpdating():
		c.endTask(t, nil)
	case p != nil && c.due(t.deadline()):
		c.endTask(t, errNotReady(p, c.now))
	case p == nil && waitsInVain:
		c.holdBack(t, s.wait)
	case p == nil && hasEnded:
		c.endTask(t, errNeverReady)
	case p != nil, !s.wait.closed() && s.ports.blocker == nil:
		c.startTask(t)
	}
}

// holdBack ends the task of a start that goes on waiting. The task fails unless its request has failed already, so
// that the change does not end as if all were done.
func (c *Core) holdBack(t *task, w wait) {
	if t.request.failed() {
		c.holdTask(t)
	} else {
		c.endTask(t, errHeld(t.service, w))
	}
}

// deadline returns when a start task stops waiting, or the zero time. A task that is younger than the process gets a
// whole ready timeout of its own.
func (t *task) deadline() time.Time {
	s := t.service
	followsProcess := s.update == nil || s.stage == stageHeld
	switch p := s.newest(); {
	case !t.awaitsProcess():
	case p == nil && s.wait.overdue > 0:
		return t.created.Add(s.wait.overdue)
	case p != nil && p.phase == starting && !p.ready.Timed() && !p.isJob() && followsProcess:
		return p.readyBy(latest(t.created, p.awaitedFrom))
	}
	return time.Time{}
}
