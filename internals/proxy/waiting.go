package proxy

import (
	"container/list"
	"context"
	"errors"
	"time"
)

// This file finds a server for a client, and has the client wait while there is none.

// The pause before a process that has refused a connection is tried again doubles, within these bounds.
const (
	minRedialPause = 10 * time.Millisecond
	maxRedialPause = 500 * time.Millisecond
)

// Clients that have waited are let through in order of arrival, releaseSpeed times as fast as they came, and at most
// maxReleaseGap apart. All at once, they would overrun a server that has a short backlog or a limit on its requests.
const (
	releaseSpeed  = 3
	maxReleaseGap = 10 * time.Millisecond
)

// waiter is a client that waits for a process. The Port's mu guards it.
type waiter struct {
	since time.Time
	// releaseAt is when the client may try the process that has become ready.
	releaseAt time.Time
}

// errNotServed means that no process is ready, and none is on its way.
var errNotServed = errors.New("no process serves this port")

// claim returns the present route, and a channel that is closed when it changes. If the route has a Backend, claim
// counts new work against it. It does so under the lock, so that once Route has returned, the old Backend's work can
// only go down.
func (p *Port) claim() (Route, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.route.To != nil {
		p.route.To.beginWork()
	}
	return p.route, p.rerouted
}

// connect returns a connection to the process that should get a client's work. The work counts as open until the
// connection's endWork is called. Nothing has been sent to any process if connect fails.
func (p *Port) connect(ctx context.Context, from origin, may reuse) (*serverConn, error) {
	began := time.Now()
	var place *list.Element
	for pause := minRedialPause; ; pause = min(2*pause, maxRedialPause) {
		route, rerouted := p.claim()
		giveUpAt := began.Add(route.Wait)
		if route.To != nil {
			conn, err := route.To.connect(ctx, from, may, giveUpAt)
			if err == nil {
				return conn, nil
			}
			route.To.endWork()
			if trouble, isFinal := errors.AsType[Trouble](err); isFinal {
				return nil, p.turnAway(trouble)
			}
		}
		timeLeft := time.Until(giveUpAt)
		switch {
		case route.Wait == 0:
			return nil, errNotServed
		case timeLeft <= 0:
			return nil, p.turnAway(WaitedTooLong)
		case place != nil:
		case !p.opts.Budget.waiting.take():
			return nil, p.turnAway(TooManyWaiting)
		default:
			place = p.beginWait()
			defer p.endWait(place)
		}
		if route.To != nil {
			timeLeft = min(timeLeft, pause)
		}
		if err := sleep(ctx, timeLeft, rerouted); err != nil {
			return nil, err
		}
		if err := sleep(ctx, p.timeToRelease(place), nil); err != nil {
			return nil, err
		}
	}
}

// scheduleReleases gives each client that waits its time to go on. The caller holds mu.
func (p *Port) scheduleReleases() {
	releaseAt := time.Now()
	for place := p.waiters.Front(); place != nil; place = place.Next() {
		w := place.Value.(*waiter)
		if earlier := place.Prev(); earlier != nil {
			gap := w.since.Sub(earlier.Value.(*waiter).since)
			releaseAt = releaseAt.Add(min(gap/releaseSpeed, maxReleaseGap))
		}
		w.releaseAt = releaseAt
	}
}

func (p *Port) timeToRelease(place *list.Element) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Until(place.Value.(*waiter).releaseAt)
}

// beginWait puts a client at the end of the queue, and returns its place there.
func (p *Port) beginWait() *list.Element {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.waiters.PushBack(&waiter{since: time.Now()})
}

func (p *Port) endWait(place *list.Element) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiters.Remove(place)
	p.opts.Budget.waiting.give()
}

func (p *Port) turnAway(why Trouble) error {
	p.shed(why)
	return why
}

// sleep waits until some time has passed or wake is closed. It fails if ctx ends first.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err()
}
