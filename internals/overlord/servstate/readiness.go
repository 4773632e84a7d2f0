package servstate

import (
	"context"
	"errors"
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

// These errors are for a proxied process whose private ports accept, and that has yet to meet its own "ready".
var (
	errDelayNotOver = errors.New(`they do, but its "delay" is not over`)
	errNotNotified  = errors.New("its private ports accept")
)

// probe begins to poll a child's readiness, if that takes polling. It replaces any earlier polling of the child.
func (m *Manager) probe(c *child, e supervise.PollReadiness) {
	c.stopProbing()
	isProbed := e.Ready.Kind == plan.ReadyByCheck || e.Ready.Kind == plan.ReadyByPort
	awaitsPrivatePorts := len(c.privatePorts) > 0 && e.Ready.Declared()
	if !isProbed && !awaitsPrivatePorts {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	c.stopProbing = cancel
	(&poll{child: c, ready: e.Ready, check: e.Check, began: time.Now()}).schedule(ctx)
}

// poll is the polling of one process's readiness. It holds no goroutine between tests.
type poll struct {
	child *child
	ready plan.Readiness
	// check is the definition to probe by, or nil for the one that is in force.
	check *plan.CheckConfig
	began time.Time
	// reported is the last error that the core (supervise.Core, which makes every decision) was
	// told of. The same error is not posted twice in a row.
	reported string
}

func (p *poll) schedule(ctx context.Context) {
	time.AfterFunc(min(max(time.Since(p.began)/20, minReadyPoll), maxReadyPoll), func() {
		if ctx.Err() == nil {
			p.testAndReport(ctx)
		}
	})
}

// testAndReport tests readiness once, and schedules the next test unless the process is ready or ctx has
// ended.
func (p *poll) testAndReport(ctx context.Context) {
	m := p.child.manager
	err := p.test(ctx)
	taken, isTaken := errors.AsType[takenError](err)
	switch {
	case ctx.Err() != nil:
	case err == nil:
		p.child.postReady()
	case isTaken:
		m.post(supervise.PortTaken{Process: p.child.id, Port: taken.port})
		// The core leaves the process alone if it is about to be stopped, and that stop may yet be called off.
		p.schedule(ctx)
	case err.Error() != p.reported:
		p.reported = err.Error()
		m.post(supervise.Probed{Process: p.child.id, Err: err})
		fallthrough
	default:
		p.schedule(ctx)
	}
}

// test returns nil if the process is ready.
func (p *poll) test(ctx context.Context) error {
	c, prober := p.child, p.child.manager.opts.Prober
	if err := c.confirmPorts(ctx); err != nil {
		return err
	}
	switch kind := p.ready.Kind; {
	case kind == plan.ReadyByCheck && p.check != nil:
		return prober.PassesOwn(ctx, p.check, c.revision, c.process.Main())
	case kind == plan.ReadyByCheck:
		return prober.Passes(ctx, c.revision, c.process.Main(), p.ready.Check)
	case kind == plan.ReadyByPort:
		return prober.Listens(ctx, c.service, p.ready.Port)
	case kind == plan.ReadyByNotify && !c.saidReady.Load():
		return errNotNotified
	case time.Since(c.startedAt) < p.ready.Delay:
		return errDelayNotOver
	}
	return nil
}
