package logstate

// This file is the loop that gathers the lines for one target (a server that logs are forwarded to) into
// batches, sends them and retries. stall.go has the part that deals with a batch which keeps failing while
// the server is up.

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

// A forwarder that is stopping retries only briefly, so that a dead target does not hold up the daemon's
// exit.
const (
	lastAttempts   = 3
	lastRetryDelay = 50 * time.Millisecond
)

var (
	// errHandedOver ends an attempt of a forwarder that has been replaced.
	errHandedOver = errors.New("the lines are for another forwarder")
	// errTooSoon ends an attempt to send the lines of a suspect (a service whose lines the server keeps
	// failing) before its Retry-After has passed.
	errTooSoon = errors.New("server asked for a pause")
)

// ending says what a stopped forwarder does with the lines that are left.
type ending int

const (
	// flush sends the remaining lines, and drops any that cannot be sent.
	flush ending = iota + 1
	// handOver leaves the remaining lines for the next forwarder of the same target.
	handOver
)

// forwarder sends one target's lines to one destination.
type forwarder struct {
	to      destination
	sender  sender
	outbox  *outbox
	health  *health
	timings timings
	labels  atomic.Pointer[labeller]

	// retryAt is when the wait that the server asked for with Retry-After ends.
	retryAt time.Time
	// suspects are the services whose latest lines were dropped because the server kept failing them while
	// it accepted others. Each maps to the end of its own Retry-After, so that its wait does not delay the
	// other services.
	suspects map[string]time.Time

	// ctx is cancelled timings.finalFlush after the forwarder is told to stop, which cuts a request short.
	ctx    context.Context
	cancel context.CancelFunc
	// stopping is closed when the forwarder is told to stop, and done is closed when it has ended.
	stopping chan struct{}
	done     chan struct{}

	mu sync.Mutex
	// ending is 0 until the forwarder is told to stop.
	ending ending
}

// stop tells f to end, and does not wait. A request under way is allowed to finish, because the server may
// already have its lines, and they would otherwise be sent twice.
func (f *forwarder) stop(how ending) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ending == 0 {
		close(f.stopping)
		time.AfterFunc(f.timings.finalFlush, f.cancel)
	}
	f.ending = how
}

// run is the forwarder's goroutine. It sends batches until f is stopped, and then deals with the remaining
// lines.
func (f *forwarder) run() {
	defer close(f.done)
	for f.gather() {
		f.deliver()
	}
	f.finish()
	f.sender.close()
	f.health.close()
	// The manager remembers retired forwarders, and the labels would keep an old plan in memory.
	f.labels.Store(nil)
}

// gather waits until a batch is due to be sent. It returns false if f is stopped first.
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

// deliver sends the batch, with retries, until every line is sent or dropped, or f is stopped.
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

// jittered shortens a delay by up to a quarter at random, so that many daemons do not all retry together.
func jittered(delay time.Duration) time.Duration { return delay - rand.N(delay/4+1) }

// pause waits for the delay. It returns false if f is stopped first.
func (f *forwarder) pause(delay time.Duration) bool {
	select {
	case <-time.After(delay):
		return true
	case <-f.stopping:
		return false
	}
}

// attempt sends the batch once. If it returns an error, the batch holds the lines that are still to be
// sent.
func (f *forwarder) attempt() (err error) {
	f.outbox.batch, err = f.send(f.outbox.batch)
	return err
}

// send sends entries in as many requests as it takes, and drops those that the server refuses for good. It
// stops at the first failure that is worth a retry, and returns the unsent entries with that error.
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
			// The server refused lines of several services together. Each service is tried alone, so that
			// one service's bad lines do not cause the lines of the others to be dropped.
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

// request makes one request, after any wait that the server has asked for. n is how many of the first
// entries are done with, because they were either delivered or refused.
func (f *forwarder) request(entries []servicelog.Entry) (n int, err error) {
	wait := time.Until(f.retryAt)
	if wait > 0 {
		// A stop ends the wait early. The request is still made, as a last try is better than none.
		f.pause(wait)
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
			until := time.Now().Add(r.retryAfter + rand.N(f.timings.firstRetry))
			if suspect != "" {
				f.suspects[suspect] = until
			} else {
				f.retryAt = until
			}
		}
	}
	return n, err
}

// byService groups entries by the service that wrote them, in order of the services' names.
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

// soleService returns the service that wrote all of entries, or "" if several did.
func soleService(entries []servicelog.Entry) string {
	if slices.ContainsFunc(entries, func(e servicelog.Entry) bool { return e.Service != entries[0].Service }) {
		return ""
	}
	return entries[0].Service
}

// finish runs after a stop. For a flush, it sends the remaining lines and drops those that fail. For a
// hand-over, it leaves them queued for the next forwarder.
func (f *forwarder) finish() {
	for failures := 0; f.refill(); {
		if f.attempt() == nil {
			continue
		}
		// A suspect's lines are likely to be the cause, so they are dropped without using up an attempt.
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

// refill tops up the batch of a stopped forwarder, and reports whether there is anything more to send.
func (f *forwarder) refill() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ending != flush || f.ctx.Err() != nil {
		return false
	}
	return f.outbox.fill() || len(f.outbox.batch) > 0
}

// endingMode returns how f is to end, or 0 while it runs.
func (f *forwarder) endingMode() ending {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ending
}
