package checkstate

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/state"
)

// errInterrupted is a refresh's outcome when its check is stopped or redefined.
var errInterrupted = errors.New("the probe was interrupted")

// owner is the one goroutine that changes a check. It never blocks: probes and
// actions run beside it, so a service's owner may wait on it safely.
type owner struct {
	manager  *Manager
	inbox    chan func()
	retired  chan struct{}
	snapshot atomic.Pointer[snapshot]

	check            check
	change, previous *state.Change
	task             *state.Task

	timer   *time.Timer
	due     time.Time
	results chan probed
	// runCtx is for the probes of one run, from a start to the next stop.
	runCtx    context.Context
	cancelRun context.CancelFunc
	// Probes never overlap. One that falls due during another follows it.
	probing, overdue bool
	// The refreshes that the probe under way answers, and those that the next will.
	asking, queued []chan<- error
}

// snapshot is a check as readers see it.
type snapshot struct {
	check
	changeID, previousID string
}

func newOwner(m *Manager) *owner {
	o := &owner{
		manager: m,
		inbox:   make(chan func()),
		retired: make(chan struct{}),
		timer:   time.NewTimer(time.Hour),
		results: make(chan probed, 1),
	}
	o.timer.Stop()
	return o
}

func (o *owner) loop() error {
	for {
		select {
		case f := <-o.inbox:
			f()
		case <-o.timer.C:
			o.tick()
		case result := <-o.results:
			o.finishProbe(result)
		case <-o.retired:
			halt{}.apply(o)
			if o.probing {
				<-o.results
			}
			o.unpin()
			return nil
		}
	}
}

// call runs f on the owner's goroutine and waits for it. It reports false if
// the check is no more.
func (o *owner) call(f func()) bool {
	done := make(chan struct{})
	select {
	case o.inbox <- func() { f(); close(done) }:
		<-done
		return true
	case <-o.retired:
		return false
	}
}

// send delivers an event, and reports whether it started or stopped the check.
func (o *owner) send(ev event) (toggled bool) {
	o.call(func() {
		was := o.check.running
		o.handle(ev)
		toggled = was != o.check.running
	})
	return toggled
}

func (o *owner) handle(ev event) {
	var effects []effect
	o.check, effects = o.check.next(ev, time.Now())
	for _, e := range effects {
		e.apply(o)
	}
	s := &snapshot{check: o.check}
	if o.check.running {
		s.changeID = o.change.ID()
	}
	if o.previous != nil {
		s.previousID = o.previous.ID()
	}
	o.snapshot.Store(s)
}

// tick keeps a fixed rate, but does not make up for probes that were missed.
func (o *owner) tick() {
	period, now := o.check.probe.Period, time.Now()
	o.due = o.due.Add(period)
	if o.due.Before(now) {
		o.due = now.Add(period)
	}
	o.timer.Reset(o.due.Sub(now))
	o.probe()
}

func (o *owner) refresh(outcome chan<- error) {
	if !o.check.running {
		outcome <- errInterrupted
		return
	}
	o.queued = append(o.queued, outcome)
	schedule{time.Now().Add(o.check.probe.Period)}.apply(o)
	o.probe()
}

func (o *owner) probe() {
	o.overdue = o.probing
	if o.probing {
		return
	}
	o.probing, o.asking, o.queued = true, o.queued, nil
	ctx, c := o.runCtx, o.snapshot.Load()
	go func() {
		began := time.Now()
		o.results <- probed{c.run, began, o.manager.probe(ctx, &c.check)}
	}()
}

func (o *owner) finishProbe(result probed) {
	o.probing = false
	o.handle(result)
	answer(&o.asking, result.err)
	if o.overdue {
		o.probe()
	}
}

func answer(refreshes *[]chan<- error, err error) {
	for _, outcome := range *refreshes {
		outcome <- err
	}
	*refreshes = nil
}

func (e schedule) apply(o *owner) {
	if o.cancelRun == nil {
		o.runCtx, o.cancelRun = context.WithCancel(context.Background())
	}
	o.due = e.at
	o.timer.Reset(time.Until(e.at))
}

func (halt) apply(o *owner) {
	o.timer.Stop()
	if o.cancelRun != nil {
		o.cancelRun()
	}
	o.cancelRun, o.overdue = nil, false
	answer(&o.asking, errInterrupted)
	answer(&o.queued, errInterrupted)
}

func (e beginChange) apply(o *owner) {
	verb, probe := "Perform", o.check.probe
	if e.kind == client.KindRecoverCheck {
		verb = "Recover"
	}
	summary := fmt.Sprintf("%s %s check %q", verb, probe.Kind, probe.Name)
	o.change = o.manager.opts.State.Begin(state.ChangeSpec{
		Kind:      e.kind,
		Summary:   summary,
		CheckName: probe.Name,
		Abort:     func() { go o.send(stopAsked{}) },
	})
	o.task = o.change.AddTask(e.kind, summary)
	o.task.Start()
}

// apply ends the running change. To Juju, a perform-check that ends in Error is
// a failed check, and a recover-check that ends in Done is a recovered one.
func (e endChange) apply(o *owner) {
	o.unpin()
	if e.turning {
		o.previous = o.change
		o.previous.Pin(true) // the CLI reads the last error from it
	}
	o.task.Finish(e.err)
	o.change.End()
	o.change = nil
}

func (o *owner) unpin() {
	if o.previous != nil {
		o.previous.Pin(false)
		o.previous = nil
	}
}

func (e taskNote) apply(o *owner)  { o.task.Logf("%s", e.text) }
func (e taskError) apply(o *owner) { o.task.LogError(e.err) }
func (e logLine) apply(o *owner)   { o.manager.opts.Log.Printf("%s", e.text) }

func (e act) apply(o *owner) {
	go o.manager.opts.Services.CheckFailed(e.ward.Service, e.ward.service.Generation, o.check.probe.Name, e.ward.Action, e.reason)
}
