package proxy

import (
	"container/list"
	"context"
	"errors"
	"slices"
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

// claim returns the Backend that should get the next work, or nil, and counts that work against it. It does so under
// the lock, so that once Route has returned, an old Backend's work can only go down. It also returns how long a client
// may wait, and a channel that is closed when the route changes.
func (p *Port) claim(avoided []*Backend) (to *Backend, wait time.Duration, rerouted <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	backends := p.route.To
	p.turn++
	leastWork := 0
	for i := range backends {
		b := backends[(p.turn+i)%len(backends)]
		work := b.Work()
		isBestSoFar := to == nil || work < leastWork
		if isBestSoFar && !slices.Contains(avoided, b) {
			to, leastWork = b, work
		}
	}
	if to != nil {
		to.beginWork()
	}
	return to, p.route.Wait, p.rerouted
}

// connect returns a connection to the process that should get a client's work. The work counts as open until the
// connection's endWork is called. Nothing has been sent to any process if connect fails. suspect, unless it is nil,
// has just dropped this client, and is used only if no other Backend accepts.
func (p *Port) connect(ctx context.Context, from origin, may reuse, suspect *Backend) (*serverConn, error) {
	began := time.Now()
	var place *list.Element
	// avoided has the Backends that have been tried since the last pause.
	var avoided []*Backend
	if suspect != nil {
		avoided = append(avoided, suspect)
	}
	for pause := minRedialPause; ; {
		to, wait, rerouted := p.claim(avoided)
		giveUpAt := began.Add(wait)
		if to != nil {
			conn, err := to.connect(ctx, from, may, giveUpAt)
			if err == nil {
				return conn, nil
			}
			to.endWork()
			if trouble, isFinal := errors.AsType[Trouble](err); isFinal {
				return nil, p.turnAway(trouble)
			}
			avoided = append(avoided, to)
			continue
		}
		if suspect != nil {
			avoided, suspect = avoided[1:], nil
			continue
		}
		timeLeft := time.Until(giveUpAt)
		switch {
		case wait == 0:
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
		if len(avoided) > 0 {
			timeLeft = min(timeLeft, pause)
			pause = min(2*pause, maxRedialPause)
			avoided = nil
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
