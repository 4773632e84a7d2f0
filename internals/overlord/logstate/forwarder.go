package logstate

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/internals/servicelog"
)

// At the end a failure is retried only briefly, so that a dead target does not
// hold up the daemon's exit.
const (
	lastAttempts   = 3
	lastRetryDelay = 50 * time.Millisecond
)

var (
	errHandedOver = errors.New("the lines are for another forwarder")
	errTooSoon    = errors.New("server asked for a pause")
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

	// retryAt is when the server's Retry-After ends.
	retryAt time.Time
	// suspects are the services whose latest lines were given up. Each has a
	// retryAt of its own, so that it does not hold the others up.
	suspects map[string]time.Time

	ctx      context.Context // ends a while after stop, to cut a request short
	cancel   context.CancelFunc
	stopping chan struct{}
	done     chan struct{}

	mu     sync.Mutex
	ending ending
}

// stop tells f to end, and does not wait. A request under way may finish, as
// its lines would otherwise be sent twice.
func (f *forwarder) stop(how ending) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ending == 0 {
		close(f.stopping)
		time.AfterFunc(f.timings.finalFlush, f.cancel)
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
		switch {
		case f.endingMode() != 0:
			return false
		case f.outbox.fill():
			return true
		case len(f.outbox.batch) > 0 && due == nil:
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
	s := stall{began: time.Now()}
	for delay := f.timings.firstRetry; ; delay = min(2*delay, f.timings.slowestRetry) {
		err := f.attempt()
		if err != nil && f.batchMayBeAtFault(&s, err) && f.othersAreAccepted(&s) {
			f.dropFailingServices()
		}
		if len(f.outbox.batch) == 0 || !f.pause(jittered(delay)) {
			return
		}
	}
}

// jittered takes up to a quarter off, so that pods do not all retry together.
func jittered(delay time.Duration) time.Duration { return delay - rand.N(delay/4+1) }

// pause returns false if f is stopped first.
func (f *forwarder) pause(delay time.Duration) bool {
	select {
	case <-time.After(delay):
		return true
	case <-f.stopping:
		return false
	}
}

// attempt sends the batch once. With an error, some of it is left.
func (f *forwarder) attempt() (err error) {
	f.outbox.batch, err = f.send(f.outbox.batch)
	return err
}

// send sends entries in as many requests as it takes, until one fails. It
// returns those that are worth another try, and why.
func (f *forwarder) send(entries []servicelog.Entry) ([]servicelog.Entry, error) {
	for len(entries) > 0 {
		n, err := f.request(entries)
		part, rest := entries[:n], entries[n:]
		refused, _ := errors.AsType[*refusal](err)
		switch {
		case err == nil:
		case refused == nil:
			return rest, err
		case refused.rejected > 0 || soleService(part) != "":
			f.health.dropped(part, refused)
		default:
			// One service's lines must not cost the others theirs.
			groups := byService(part)
			for i, lines := range groups {
				if left, err := f.send(lines); err != nil {
					return slices.Concat(left, slices.Concat(groups[i+1:]...), rest), err
				}
			}
		}
		entries = rest
	}
	return nil, nil
}

// request sends the first n entries, once the server is ready for them.
func (f *forwarder) request(entries []servicelog.Entry) (n int, err error) {
	if wait := time.Until(f.retryAt); wait > 0 {
		f.pause(wait) // at the end, a last try is better than none
	}
	if f.endingMode() == handOver {
		return 0, errHandedOver
	}
	suspect := f.suspectIn(entries)
	if time.Now().Before(f.suspects[suspect]) {
		return 0, errTooSoon
	}
	ctx, cancel := context.WithTimeout(f.ctx, f.timings.request)
	defer cancel()
	f.health.trying()
	n, err = f.sender.send(ctx, entries, f.labels.Load())
	switch {
	case err == nil:
		f.health.succeeded()
		for _, entry := range entries[:n] {
			delete(f.suspects, entry.Service)
		}
	case !isRefusal(err):
		f.health.failed(err, suspect != "")
		if r, ok := errors.AsType[*reply](err); ok && r.retryAfter > 0 {
			if until := time.Now().Add(r.retryAfter + rand.N(f.timings.firstRetry)); suspect != "" {
				f.suspects[suspect] = until
			} else {
				f.retryAt = until
			}
		}
	}
	return n, err
}

// byService groups entries, in order of name.
func byService(entries []servicelog.Entry) (groups [][]servicelog.Entry) {
	grouped := make(map[string][]servicelog.Entry)
	for _, entry := range entries {
		grouped[entry.Service] = append(grouped[entry.Service], entry)
	}
	for _, service := range slices.Sorted(maps.Keys(grouped)) {
		groups = append(groups, grouped[service])
	}
	return groups
}

// soleService returns the service that wrote all of entries, or "".
func soleService(entries []servicelog.Entry) string {
	if slices.ContainsFunc(entries, func(e servicelog.Entry) bool { return e.Service != entries[0].Service }) {
		return ""
	}
	return entries[0].Service
}

// finish sends what is left and drops the rest, unless another forwarder wants it.
func (f *forwarder) finish() {
	for failures := 0; f.refill(); {
		if f.attempt() == nil {
			continue
		}
		if f.suspectIn(f.outbox.batch) != "" {
			f.outbox.batch = slices.DeleteFunc(f.outbox.batch, f.isSuspect)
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
	return f.ending == flush && f.ctx.Err() == nil && (f.outbox.fill() || len(f.outbox.batch) > 0)
}

// endingMode returns how f is to end, or 0 while it runs.
func (f *forwarder) endingMode() ending {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ending
}
