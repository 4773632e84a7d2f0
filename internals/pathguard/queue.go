package pathguard

import (
	"context"
	"sync"
	"time"
)

// queues has an entry for each key that is in use. It belongs to the whole process, as threads do.
var queues = struct {
	sync.Mutex
	byKey map[string]*queue
}{byKey: make(map[string]*queue)}

// queue lets the calls that share a key take turns.
type queue struct {
	key string
	// users counts the callers that wait, and the attempts that have not returned. The lock of queues guards it.
	users int
	// turn is full while an attempt runs.
	turn chan struct{}

	mu      sync.Mutex
	current *attempt
}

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

// takeTurn waits for the attempt under way, and returns a new one. It fails if the one under way hangs.
func (q *queue) takeTurn(ctx context.Context) (*attempt, error) {
	select {
	case q.turn <- struct{}{}:
		return q.succeed(nil), nil
	default:
	}
	for {
		patience := Timeout
		if running := q.running(); running != nil {
			path, waited := running.progress()
			if waited >= Timeout {
				return q.passHung(running, path)
			}
			patience -= waited
		}
		select {
		case q.turn <- struct{}{}:
			return q.succeed(nil), nil
		case <-time.After(patience):
		case <-ctx.Done():
			if running := q.running(); running != nil {
				return nil, running.interruption(ctx)
			}
			return nil, context.Cause(ctx)
		}
	}
}

// passHung takes the turn from an attempt that hangs at a path, if the path may lead elsewhere by now.
func (q *queue) passHung(hung *attempt, path string) (*attempt, error) {
	if hung.deservesSuccessor() {
		if next := q.succeed(hung); next != nil {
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

// succeed begins an attempt in the place of last, which is nil if the turn was free. It
// returns nil if another caller has already taken that place.
func (q *queue) succeed(last *attempt) *attempt {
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

// endTurn lets the next caller in, unless the attempt had hung and lost its turn to a successor.
func (q *queue) endTurn(ended *attempt) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.current == ended {
		q.current = nil
		<-q.turn
	}
}
