package pathguard

import (
	"context"
	"sync"
	"time"
)

// queues has an entry for each key that is in use. It is global because the threads that it
// protects belong to the whole process.
var queues = struct {
	sync.Mutex
	byKey map[string]*queue
}{byKey: make(map[string]*queue)}

// queue lets the calls that share a key take turns.
type queue struct {
	key string
	// users counts the waiting callers and the attempts that have not returned. It is guarded by
	// the lock in queues.
	users int
	// turn holds a value while an attempt runs, and so acts as a lock that a caller can stop
	// waiting for.
	turn chan struct{}

	mu      sync.Mutex
	current *attempt
}

// join returns the queue for a key, and creates it if necessary. Each join needs one leave.
func join(key string) *queue {
	queues.Lock()
	defer queues.Unlock()
	q := queues.byKey[key]
	if q == nil {
		q = &queue{key: key, turn: make(chan struct{}, 1)}
		queues.byKey[key] = q
	}
	q.users++
	return q
}

func (q *queue) leave() {
	queues.Lock()
	defer queues.Unlock()
	q.users--
	if q.users == 0 {
		delete(queues.byKey, q.key)
	}
}

// takeTurn waits for the running attempt to end, and begins a new attempt. It fails if the running
// attempt hangs, or if ctx ends.
func (q *queue) takeTurn(ctx context.Context) (*attempt, error) {
	select {
	case q.turn <- struct{}{}:
		return q.beginAttempt(nil), nil
	default:
	}
	for {
		untilHung := Timeout
		if running := q.running(); running != nil {
			path, waited := running.progress()
			if waited >= Timeout {
				return q.replaceHung(running, path)
			}
			untilHung -= waited
		}
		select {
		case q.turn <- struct{}{}:
			return q.beginAttempt(nil), nil
		case <-time.After(untilHung):
		case <-ctx.Done():
			if running := q.running(); running != nil {
				return nil, running.interruption(ctx)
			}
			return nil, context.Cause(ctx)
		}
	}
}

// replaceHung begins a new attempt in place of one that hangs at a path, if the path may lead to
// another file system by now. Otherwise it returns a HungError.
func (q *queue) replaceHung(hung *attempt, path string) (*attempt, error) {
	if hung.isWorthRetrying() {
		if next := q.beginAttempt(hung); next != nil {
			return next, nil
		}
	}
	return nil, &HungError{path}
}

func (q *queue) running() *attempt {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.current
}

// beginAttempt begins an attempt in the place of last, which is nil if no attempt was running. It
// returns nil if last is no longer the current attempt, as when another caller has already replaced
// it.
func (q *queue) beginAttempt(last *attempt) *attempt {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.current != last {
		return nil
	}
	q.current = &attempt{number: 1, since: time.Now()}
	if last != nil {
		q.current.number = last.number + 1
	}
	return q.current
}

// endTurn lets the next caller run. It does nothing for a hung attempt that has been replaced,
// because the replacement has the turn now.
func (q *queue) endTurn(ended *attempt) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.current == ended {
		q.current = nil
		<-q.turn
	}
}
