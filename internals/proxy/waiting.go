package proxy

import (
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
func (p *Port) connect(ctx context.Context, from origin, mayReuse bool) (*serverConn, error) {
	began := time.Now()
	isWaiting := false
	for pause := minRedialPause; ; pause = min(2*pause, maxRedialPause) {
		route, rerouted := p.claim()
		giveUpAt := began.Add(route.Wait)
		if route.To != nil {
			conn, err := route.To.connect(ctx, from, mayReuse, giveUpAt)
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
		case isWaiting:
		case !p.opts.Budget.waiting.take():
			return nil, p.turnAway(TooManyWaiting)
		default:
			isWaiting = true
			p.waiting.Add(1)
			defer p.endWait()
		}
		if route.To != nil {
			timeLeft = min(timeLeft, pause)
		}
		if err := sleep(ctx, timeLeft, rerouted); err != nil {
			return nil, err
		}
	}
}

func (p *Port) endWait() {
	p.waiting.Add(-1)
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
