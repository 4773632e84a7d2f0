package logstate

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// At the end a failure is retried only briefly, so that a dead target does not
// hold up the daemon's exit.
const (
	lastAttempts   = 3
	lastRetryDelay = 50 * time.Millisecond
)

// ending says what a stopped forwarder does with the lines that are left.
type ending int

const (
	flush    ending = iota + 1 // send them, or else drop them
	handOver                   // leave them for the next forwarder
)

// forwarder sends one target's lines to one destination.
type forwarder struct {
	to      destination
	sender  sender
	outbox  *outbox
	health  *health
	timings timings
	labels  atomic.Pointer[labeller]

	ctx      context.Context // ends a while after stop, to cut a request short
	cancel   context.CancelFunc
	stopping chan struct{}
	done     chan struct{}

	mu     sync.Mutex
	ending ending
}

func newForwarder(to destination, sender sender, box *outbox, health *health, timings timings) *forwarder {
	f := &forwarder{to: to, sender: sender, outbox: box, health: health, timings: timings}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.stopping, f.done = make(chan struct{}), make(chan struct{})
	return f
}

// stop tells f to end, and does not wait. A request under way may finish, as
// its lines would otherwise be sent twice.
func (f *forwarder) stop(how ending) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ending == 0 {
		close(f.stopping)
		time.AfterFunc(f.timings.farewell, f.cancel)
	}
	f.ending = how
}

func (f *forwarder) run() {
	defer close(f.done)
	for f.gather() {
		f.deliver()
	}
	f.finish()
	f.sender.close()
	f.health.close()
	f.labels.Store(nil) // a retired forwarder must not keep an old plan alive
}

// gather waits until a batch is due, or returns false if f is stopped first.
func (f *forwarder) gather() bool {
	var due <-chan time.Time
	for {
		select {
		case <-f.stopping:
			return false
		default:
		}
		switch n := f.outbox.fill(); {
		case n >= eagerBatch:
			return true
		case n > 0 && due == nil:
			due = time.After(f.timings.gather)
		}
		select {
		case <-f.outbox.feed.Ready():
		case <-f.stopping:
		case <-due:
			return true
		}
	}
}

// deliver tries until the batch is gone or f is stopped.
func (f *forwarder) deliver() {
	for delay := f.timings.firstRetry; !f.attempt(); delay = min(2*delay, f.timings.slowestRetry) {
		select {
		case <-time.After(delay):
		case <-f.stopping:
			return
		}
	}
}

// attempt sends the batch once, and reports whether none of it is left.
func (f *forwarder) attempt() bool {
	ctx, cancel := context.WithTimeout(f.ctx, f.timings.request)
	defer cancel()
	f.health.trying()
	n, err := f.sender.send(ctx, f.outbox.batch, f.labels.Load())
	f.health.tried(err)
	return f.outbox.remove(n) == 0
}

// finish sends what is left and drops the rest, unless another forwarder wants it.
func (f *forwarder) finish() {
	for failures := 0; f.refill(); {
		if f.attempt() {
			continue
		}
		failures++
		if failures == lastAttempts || f.ctx.Err() != nil {
			break
		}
		time.Sleep(lastRetryDelay)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ending == flush {
		f.outbox.discard()
	}
}

// refill reports whether a stopped forwarder has another batch to send.
func (f *forwarder) refill() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ending == flush && f.ctx.Err() == nil && f.outbox.fill() > 0
}
