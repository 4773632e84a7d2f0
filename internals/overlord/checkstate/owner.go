package checkstate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/state"
)

// errInterrupted is a refresh's outcome when its check is stopped or redefined.
var errInterrupted = errors.New("the probe was interrupted")

// owner applies the events of one check, one at a time. It has no goroutine: its
// timer starts one for each probe. Probes and actions run outside its lock, so a
// service's owner may wait for that safely.
type owner struct {
	manager  *Manager
	snapshot atomic.Pointer[snapshot]

	mu               sync.Mutex
	check            *check // the latest snapshot's
	change, previous *state.Change
	task             *state.Task
	retired          bool

	timer *time.Timer
	due   time.Time
	// cancel is set during a probe. Probes never overlap: one that falls due
	// during another is overdue, and follows it.
	cancel  context.CancelFunc
	overdue bool
	// The refreshes that the probe under way answers, and those that the next will.
	asking, queued []chan<- error
}

// snapshot is a check as readers see it.
type snapshot struct {
	check
	changeID, previousID string
}

// call runs f under the lock. It reports false if the check is no more.
func (o *owner) call(f func()) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.retired {
		return false
	}
	f()
	return true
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

// retire ends probing for good. It does not wait for a probe under way.
func (o *owner) retire() {
	o.call(func() {
		halt{}.apply(o)
		o.unpin()
		o.retired = true
	})
}

func (o *owner) handle(ev event) {
	next, effects := o.check.next(ev, time.Now())
	s := &snapshot{check: next}
	o.check = &s.check
	for _, e := range effects {
		e.apply(o)
	}
	if o.check.running {
		s.changeID = o.change.ID()
	}
	if o.previous != nil {
		s.previousID = o.previous.ID()
	}
	old := o.snapshot.Swap(s)
	if f := o.manager.follower.Load(); f != nil && (old == nil || old.summary() != s.summary()) {
		(*f)(s.probe.Name, s.summary())
	}
}

func (c *check) summary() Summary {
	return Summary{client.CheckLevel(c.probe.Level), c.status(), c.hasPassed}
}

// tick keeps a fixed rate, but does not make up for probes that were missed.
func (o *owner) tick() {
	var probe func()
	o.call(func() {
		if !o.check.running {
			return
		}
		// The timer may have been moved just as it fired.
		if period, now := o.check.probe.Period, time.Now(); !now.Before(o.due) {
			if o.due = o.due.Add(period); o.due.Before(now) {
				o.due = now.Add(period)
			}
			probe = o.claimProbe()
		}
		o.timer.Reset(time.Until(o.due))
	})
	if probe != nil {
		probe()
	}
}

func (o *owner) refresh(outcome chan<- error) {
	if !o.check.running {
		outcome <- errInterrupted
		return
	}
	o.queued = append(o.queued, outcome)
	schedule{time.Now().Add(o.check.probe.Period)}.apply(o)
	o.startProbe()
}

func (o *owner) startProbe() {
	if probe := o.claimProbe(); probe != nil {
		go probe()
	}
}

// claimProbe returns a probe to run outside the lock, or nil if one is under way.
func (o *owner) claimProbe() func() {
	if o.overdue = o.cancel != nil; o.overdue {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	o.cancel, o.asking, o.queued = cancel, o.queued, nil
	c := o.check
	o.manager.probing.Add(1)
	return func() {
		defer o.manager.probing.Done()
		began := time.Now()
		err := o.manager.probe(ctx, c)
		cancel()
		o.call(func() { o.finishProbe(probed{c.run, began, err}) })
	}
}

func (o *owner) finishProbe(result probed) {
	o.cancel = nil
	o.handle(result)
	answer(&o.asking, result.err)
	if o.overdue {
		o.startProbe()
	}
}

func answer(refreshes *[]chan<- error, err error) {
	for _, outcome := range *refreshes {
		outcome <- err
	}
	*refreshes = nil
}

func (e schedule) apply(o *owner) {
	o.due = e.at
	if o.timer == nil {
		o.timer = time.AfterFunc(time.Until(e.at), o.tick)
	} else {
		o.timer.Reset(time.Until(e.at))
	}
}

func (halt) apply(o *owner) {
	if o.timer != nil {
		o.timer.Stop()
	}
	if o.cancel != nil {
		o.cancel()
	}
	o.overdue = false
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
