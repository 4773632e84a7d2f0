package servstate

import (
	"context"
	"time"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/supervise"
)

// The pause between two readiness tests is a twentieth of the time waited so far, within these
// bounds. So a service that starts quickly is seen at once, and a slow service costs few tests.
const (
	minReadyPoll = 5 * time.Millisecond
	maxReadyPoll = 250 * time.Millisecond
)

// probe begins to poll a child's ready check or port. It replaces any earlier polling of the child.
func (m *Manager) probe(c *child, ready plan.Readiness) {
	c.stopProbing()
	if ready.Kind != plan.ReadyByCheck && ready.Kind != plan.ReadyByPort {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	c.stopProbing = cancel
	(&poll{child: c, ready: ready, began: time.Now()}).schedule(ctx)
}

// poll is the polling of one process's readiness. It holds no goroutine between tests.
type poll struct {
	child *child
	ready plan.Readiness
	began time.Time
	// reported is the last error that the core (supervise.Core, which makes every decision) was
	// told of. The same error is not posted twice in a row.
	reported string
}

func (p *poll) schedule(ctx context.Context) {
	time.AfterFunc(min(max(time.Since(p.began)/20, minReadyPoll), maxReadyPoll), func() {
		if ctx.Err() == nil {
			p.test(ctx)
		}
	})
}

// test tests readiness once, and schedules the next test unless the process is ready or ctx has
// ended.
func (p *poll) test(ctx context.Context) {
	m := p.child.manager
	var err error
	if p.ready.Kind == plan.ReadyByCheck {
		err = m.opts.Prober.Passes(ctx, p.child.service, p.ready.Check)
	} else {
		err = m.opts.Prober.Listens(ctx, p.child.service, p.ready.Port)
	}
	switch {
	case ctx.Err() != nil:
	case err == nil:
		p.child.postReady()
	case err.Error() != p.reported:
		p.reported = err.Error()
		m.post(supervise.Probed{Process: p.child.id, Err: err})
		fallthrough
	default:
		p.schedule(ctx)
	}
}
