package servstate

import (
	"sync"
	"time"
)

// stallTime is how long a job may keep the jobs of other services waiting.
const stallTime = 100 * time.Millisecond

// spawnQueue runs the jobs that fork processes, and the jobs that open and close sockets. It runs
// them in order, because a port that one service gives up must be closed before a job of another
// service opens it.
//
// A job can stall on a path that hangs. The job's service then gets a side queue, in which its
// later jobs wait for the stalled job. The jobs of all other services go on.
type spawnQueue struct {
	unfinished sync.WaitGroup

	mu      sync.Mutex
	pending []job
	busy    bool
	// aside holds the side queues. It has an entry for each service whose job has stalled, with the
	// jobs that wait for the stalled job.
	aside map[string][]job
}

type job struct {
	service string
	run     func()
	// stalled, if not nil, is called when the job stalls, or is put in a side queue behind a
	// stalled job. It must not block.
	stalled func()
}

func (j job) notifyStalled() {
	if j.stalled != nil {
		j.stalled()
	}
}

// add queues a job, and never blocks. The queue has a goroutine only while it has work.
func (q *spawnQueue) add(j job) {
	q.unfinished.Add(1)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending = append(q.pending, j)
	if !q.busy {
		q.busy = true
		go q.work()
	}
}

// work runs jobs until there are none, or until a job stalls. In that case a timer's goroutine
// takes over the main queue, and this goroutine runs the side queue once the stalled job has
// returned.
func (q *spawnQueue) work() {
	for {
		j, found := q.next()
		if !found {
			return
		}
		setAside := make(chan struct{})
		timer := time.AfterFunc(stallTime, func() {
			q.setAside(j)
			close(setAside)
			q.work()
		})
		j.run()
		hasStalled := !timer.Stop()
		q.unfinished.Done()
		if hasStalled {
			<-setAside
			q.workAside(j.service)
			return
		}
	}
}

// next takes the first job whose service has not stalled. It moves the jobs before that one to
// their side queues.
func (q *spawnQueue) next() (j job, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.pending) > 0 {
		j = q.pending[0]
		q.pending[0] = job{}
		q.pending = q.pending[1:]
		waiting, hasStalled := q.aside[j.service]
		if !hasStalled {
			return j, true
		}
		q.aside[j.service] = append(waiting, j)
		j.notifyStalled()
	}
	q.pending = nil
	q.busy = false
	return job{}, false
}

// setAside opens a side queue for the service of a job that has stalled.
func (q *spawnQueue) setAside(stalled job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.aside == nil {
		q.aside = make(map[string][]job)
	}
	q.aside[stalled.service] = nil
	stalled.notifyStalled()
}

// workAside runs a service's side queue until it is empty, and then removes the side queue.
func (q *spawnQueue) workAside(service string) {
	for {
		q.mu.Lock()
		waiting := q.aside[service]
		if len(waiting) == 0 {
			delete(q.aside, service)
			q.mu.Unlock()
			return
		}
		q.aside[service] = nil
		q.mu.Unlock()
		for _, j := range waiting {
			j.run()
			q.unfinished.Done()
		}
	}
}

// flush returns once every job has run. No job may be added meanwhile.
func (q *spawnQueue) flush() { q.unfinished.Wait() }
