package servstate

import (
	"sync"
	"time"
)

// stallTime is how long a job may keep the jobs of other services waiting.
const stallTime = 100 * time.Millisecond

// spawnQueue runs the jobs that fork processes, and open and close sockets. It runs them in
// order, as a port that one service gives up must be closed before another's job opens it.
//
// A job can stall on a path that hangs. Its service then gets a side queue, in which its
// later jobs wait behind the stalled one, while those of all other services go on.
type spawnQueue struct {
	unfinished sync.WaitGroup

	mu      sync.Mutex
	pending []job
	busy    bool
	// aside has an entry for each service whose job has stalled, with the jobs that wait behind that.
	aside map[string][]job
}

type job struct {
	service string
	run     func()
	// stalled, if not nil, is called when the job stalls or is put behind one that has. It must not block.
	stalled func()
}

func (j job) sayStalled() {
	if j.stalled != nil {
		j.stalled()
	}
}

// add never blocks. The queue has a goroutine only while it has work.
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

// work runs jobs until there are none, or until one stalls and another goroutine takes over.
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

// next takes the first job whose service has not stalled.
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
		j.sayStalled()
	}
	q.pending = nil
	q.busy = false
	return job{}, false
}

func (q *spawnQueue) setAside(stalled job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.aside == nil {
		q.aside = make(map[string][]job)
	}
	q.aside[stalled.service] = nil
	stalled.sayStalled()
}

// workAside runs a service's side queue until it is empty, and then closes it.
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
