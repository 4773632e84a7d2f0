package checkstate

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/overlord/state"
)

// errInterrupted is the outcome of a refresh whose check is stopped or redefined before the probe ends. A
// refresh is a probe that a user has asked for, out of turn.
var errInterrupted = errors.New("the probe was interrupted")

// runner drives one check: it applies the check's events one at a time, and starts its probes. It has no
// goroutine of its own, as its timer starts one for each probe. Probes and actions on services run outside
// the runner's lock. The service manager takes that lock to report changes to services, so calling it under
// the lock could deadlock.
type runner struct {
	manager *Manager
	// snapshot is the check's latest state, for readers that take no lock.
	snapshot atomic.Pointer[snapshot]

	mu sync.Mutex
	// check points into the latest snapshot, so it must not be modified.
	check *checkrules.Check
	// change is the API's record of the running check, and task is the only step of that record. previous
	// is the change that ended when the check last went up or down.
	change, previous *state.Change
	task             *state.Task
	// retired is true once the check has been removed or the manager has been closed.
	retired bool

	// timer starts the regular probes, and extraTimer a probe that the rules ask for out of turn.
	timer, extraTimer *time.Timer
	// due is when the next probe should begin.
	due time.Time
	// cancel ends the probe under way, and is nil between probes.
	cancel context.CancelFunc
	// waiting is the probe that fell due during another. Probes never overlap, so it begins when the other ends.
	waiting probeKind
	// refreshesNow are the refreshes that wait for the probe under way. refreshesNext wait for the next
	// probe, because they were asked for after the one under way had begun.
	refreshesNow, refreshesNext []chan<- error
}

// probeKind says why a probe is made. If two kinds are due at once, the later one here stands for both.
type probeKind uint8

const (
	noProbe probeKind = iota
	extraProbe
	regularProbe
)

// snapshot is an immutable copy of a check's state, with the ids of its running and previous changes.
type snapshot struct {
	checkrules.Check
	changeID, previousID string
}

// call runs f under the lock. If the runner has been retired, call skips f and returns false.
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
func (r *runner) send(ev checkrules.Event) (toggled bool) {
	r.call(func() {
		was := r.check.Running()
		r.handle(ev)
		toggled = was != r.check.Running()
	})
	return toggled
}

// retire ends probing for good. It does not wait for a probe under way.
func (r *runner) retire() {
	r.call(func() {
		r.stopProbing()
		r.unpin()
		r.retired = true
	})
}

// handle applies an event, carries out its effects and publishes the new state. The caller holds the lock.
func (r *runner) handle(ev checkrules.Event) {
	next, effects := r.check.Next(ev, time.Now())
	s := &snapshot{Check: next}
	r.check = &s.Check
	for _, e := range effects {
		r.carryOut(e)
	}
	if r.check.Running() {
		s.changeID = r.change.ID()
	}
	if r.previous != nil {
		s.previousID = r.previous.ID()
	}
	old := r.snapshot.Swap(s)
	summaryChanged := old == nil || old.summary() != s.summary()
	f := r.manager.follower.Load()
	if f != nil && summaryChanged {
		(*f)(s.Config().Name, s.summary())
	}
}

func (s *snapshot) summary() Summary {
	return Summary{client.CheckLevel(s.Config().Level), s.Status(), s.HasPassed()}
}

// tick is the timer's function, and runs the probe that is due. Probes keep a fixed rate, but those that
// were missed are not made up for.
func (r *runner) tick() {
	var probe func()
	r.call(func() {
		if !r.check.Running() {
			return
		}
		// The next probe may have been postponed just as the timer fired, and is then not due yet.
		now := time.Now()
		if !now.Before(r.due) {
			period := r.check.Config().Period
			r.due = r.due.Add(period)
			if r.due.Before(now) {
				r.due = now.Add(period)
			}
			probe = r.claimProbe(regularProbe)
		}
		r.timer.Reset(time.Until(r.due))
	})
	if probe != nil {
		probe()
	}
}

// refresh starts a probe out of turn, and sends its result to outcome. The caller holds the lock.
func (r *runner) refresh(outcome chan<- error) {
	if !r.check.Running() {
		outcome <- errInterrupted
		return
	}
	r.refreshesNext = append(r.refreshesNext, outcome)
	r.schedule(time.Now().Add(r.check.Config().Period))
	r.startProbe(regularProbe)
}

// tickExtra is extraTimer's function.
func (r *runner) tickExtra() {
	r.call(func() {
		if r.check.Running() {
			r.startProbe(extraProbe)
		}
	})
}

func (r *runner) startProbe(kind probeKind) {
	probe := r.claimProbe(kind)
	if probe != nil {
		go probe()
	}
}

// claimProbe returns a function that makes one probe, which the caller must run outside the lock. If a
// probe is already under way, claimProbe makes the new one wait, and returns nil.
func (r *runner) claimProbe(kind probeKind) func() {
	if r.cancel != nil {
		r.waiting = max(r.waiting, kind)
		return nil
	}
	r.waiting = noProbe
	ctx, cancel := context.WithCancel(context.Background())
	r.cancel = cancel
	r.refreshesNow = r.refreshesNext
	r.refreshesNext = nil
	c := r.check
	// The time is taken under the lock, so that it tells which process c was about.
	result := checkrules.Probe{Run: c.Run(), Began: time.Now(), Extra: kind == extraProbe}
	r.manager.probing.Add(1)
	return func() {
		defer r.manager.probing.Done()
		result.Copies, result.Err = r.manager.probeAll(ctx, c)
		cancel()
		r.call(func() { r.finishProbe(result) })
	}
}

// finishProbe applies a probe's result, answers the refreshes that waited for it, and starts a probe that waits.
func (r *runner) finishProbe(result checkrules.Probe) {
	r.cancel = nil
	// The refreshes are set aside first, as a result that ends a trial restarts the check and would interrupt them.
	answered := r.refreshesNow
	r.refreshesNow = nil
	r.handle(checkrules.Probed(result))
	answerRefreshes(&answered, result.Err)
	if r.waiting != noProbe {
		r.startProbe(r.waiting)
	}
}

// answerRefreshes sends a probe's result to each waiting refresh, and empties the list.
func answerRefreshes(refreshes *[]chan<- error, err error) {
	for _, outcome := range *refreshes {
		outcome <- err
	}
	*refreshes = nil
}
