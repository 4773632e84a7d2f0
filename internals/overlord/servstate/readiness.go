package servstate

import (
	"context"
	"time"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/supervise"
)

// Readiness is polled at a twentieth of the time waited so far, within these
// bounds: a quick starter is seen at once, and a slow one costs little.
const (
	minReadyPoll = 5 * time.Millisecond
	maxReadyPoll = 250 * time.Millisecond
)

// probe polls a child's readiness, in place of any earlier polling.
func (m *Manager) probe(c *child, ready plan.Readiness) {
	c.stopProbing()
	if ready.Kind != plan.ReadyByCheck && ready.Kind != plan.ReadyByPort {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	c.stopProbing = cancel
	(&poll{child: c, ready: ready, began: time.Now()}).schedule(ctx)
}

// poll is the polling of one process. It holds no goroutine between tests.
type poll struct {
	child    *child
	ready    plan.Readiness
	began    time.Time
	reported string
}

func (p *poll) schedule(ctx context.Context) {
	time.AfterFunc(min(max(time.Since(p.began)/20, minReadyPoll), maxReadyPoll), func() {
		if ctx.Err() == nil {
			p.test(ctx)
		}
	})
}

func (p *poll) test(ctx context.Context) {
	m := p.child.manager
	var err error
	if p.ready.Kind == plan.ReadyByCheck {
		err = m.opts.Prober.Passes(ctx, p.ready.Check)
	} else {
		err = m.opts.Prober.Listens(ctx, p.child.service, p.ready.Port)
	}
	switch {
	case ctx.Err() != nil:
	case err == nil:
		p.child.sayReady()
	case err.Error() != p.reported:
		p.reported = err.Error()
		m.post(supervise.Probed{Process: p.child.id, Err: err})
		fallthrough
	default:
		p.schedule(ctx)
	}
}
