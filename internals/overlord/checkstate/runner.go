package checkstate

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/state"
)

// errInterrupted is a refresh's outcome when its check is stopped or redefined.
var errInterrupted = errors.New("the probe was interrupted")

// runner applies the events of one check, one at a time. It has no goroutine: its
// timer starts one for each probe. Probes and actions run outside its lock, so the
// services' outbox can take that lock without a deadlock.
type runner struct {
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
	refreshesNow, refreshesNext []chan<- error
}

// snapshot is a check as readers see it.
type snapshot struct {
	check
	changeID, previousID string
}

// call runs f under the lock. It reports false if the check has been removed, or the manager closed.
func (r *runner) call(f func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.retired {
		return false
	}
	f()
	return true
}

// send delivers an event, and reports whether it started or stopped the check.
func (r *runner) send(ev event) (toggled bool) {
	r.call(func() {
		was := r.check.running
		r.handle(ev)
		toggled = was != r.check.running
	})
	return toggled
}

// retire ends probing for good. It does not wait for a probe under way.
func (r *runner) retire() {
	r.call(func() {
		stopProbing{}.apply(r)
		r.unpin()
		r.retired = true
	})
}

func (r *runner) handle(ev event) {
	next, effects := r.check.next(ev, time.Now())
	s := &snapshot{check: next}
	r.check = &s.check
	for _, e := range effects {
		e.apply(r)
	}
	if r.check.running {
		s.changeID = r.change.ID()
	}
	if r.previous != nil {
		s.previousID = r.previous.ID()
	}
	old := r.snapshot.Swap(s)
	if f := r.manager.follower.Load(); f != nil && (old == nil || old.summary() != s.summary()) {
		(*f)(s.config.Name, s.summary())
	}
}

func (c *check) summary() Summary {
	return Summary{client.CheckLevel(c.config.Level), c.status(), c.hasPassed}
}

// tick keeps a fixed rate, but does not make up for probes that were missed.
func (r *runner) tick() {
	var probe func()
	r.call(func() {
		if !r.check.running {
			return
		}
		// The timer may have been moved just as it fired.
		if period, now := r.check.config.Period, time.Now(); !now.Before(r.due) {
			if r.due = r.due.Add(period); r.due.Before(now) {
				r.due = now.Add(period)
			}
			probe = r.claimProbe()
		}
		r.timer.Reset(time.Until(r.due))
	})
	if probe != nil {
		probe()
	}
}

func (r *runner) refresh(outcome chan<- error) {
	if !r.check.running {
		outcome <- errInterrupted
		return
	}
	r.refreshesNext = append(r.refreshesNext, outcome)
	schedule{time.Now().Add(r.check.config.Period)}.apply(r)
	r.startProbe()
}

func (r *runner) startProbe() {
	if probe := r.claimProbe(); probe != nil {
		go probe()
	}
}

// claimProbe returns a probe to run outside the lock, or nil if one is under way.
func (r *runner) claimProbe() func() {
	r.overdue = r.cancel != nil
	if r.overdue {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	r.cancel = cancel
	r.refreshesNow = r.refreshesNext
	r.refreshesNext = nil
	c := r.check
	r.manager.probing.Add(1)
	return func() {
		defer r.manager.probing.Done()
		began := time.Now()
		err := r.manager.probe(ctx, c)
		cancel()
		r.call(func() { r.finishProbe(c.run, began, err) })
	}
}

func (r *runner) finishProbe(run uint64, began time.Time, err error) {
	r.cancel = nil
	r.handle(func(t *transition) { t.probed(run, began, err) })
	answer(&r.refreshesNow, err)
	if r.overdue {
		r.startProbe()
	}
}

func answer(refreshes *[]chan<- error, err error) {
	for _, outcome := range *refreshes {
		outcome <- err
	}
	*refreshes = nil
}
