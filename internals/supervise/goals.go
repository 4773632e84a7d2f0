package supervise

import (
	"slices"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// verb is what a request does to a service. Of leave, reload and restart, each
// includes the ones before it.
type verb uint8

const (
	leave verb = iota
	reload
	restart
	start
	stop
	await    // a start or an update is under way
	withdraw // a start that still waits is no longer wanted
	recheck  // it runs files that have failed its preflight, which runs again
	resume   // a scheduled job is to run at its times, and not now
	refuse   // its new config cannot be read, or was rolled back
)

// step is a verb and its reason.
type step struct {
	verb    verb
	cause   cause
	changed plan.Changes
	// named means that the request names this very service.
	named bool
	// For a restart or a reload: what its own config needs, and whether it follows a requirement.
	own     verb
	follows bool
	order   plan.UpdateOrder
	// err is why it is refused.
	err error
}

// takeSteps writes a request's goals, and gives it tasks to observe them with:
// the preflights, the stops in reverse order, and then the starts.
func (c *Core) takeSteps(r *request, steps map[*service]step) {
	ordered, with := inOrder(steps), c.cohortOf(r, steps)
	for _, s := range ordered {
		switch st := steps[s]; {
		case st.verb == refuse:
			c.addFailedTask(r, s, st.err)
		case st.updates(s) && s.config.Preflight != nil && (s.update == nil || !s.update.approved):
			t := c.addTask(r, s, kindPreflight)
			t.forUpdate = true
			c.startTask(t)
		}
	}
	for _, s := range slices.Backward(ordered) {
		st := steps[s]
		if st.verb == stop || st.verb == restart || st.verb == await && s.processIn(stopping, killed) != nil && s.serving() == nil {
			t := c.addTask(r, s, client.KindStop)
			t.forUpdate = st.updates(s)
			c.sayNothingToStop(t)
		}
	}
	for _, s := range ordered {
		c.takeStep(r, s, steps[s], with)
	}
}

// updates reports whether the step is for a live process to take.
func (st step) updates(s *service) bool {
	return (st.verb == restart || st.verb == reload || st.verb == recheck) && s.serving() != nil
}

// cohortOf returns the services that steps bring up, and all that those require.
func (c *Core) cohortOf(r *request, steps map[*service]step) cohort {
	var names []string
	for s, st := range steps {
		if st.verb != stop && st.verb != withdraw && st.verb != refuse {
			names = append(names, s.name)
		}
	}
	with := make(cohort, len(names))
	for _, name := range c.plan.Required(names) {
		if s := c.services[name]; !r.mustLeave(s) {
			with[s] = true
		}
	}
	return with
}

func (c *Core) takeStep(r *request, s *service, st step, with cohort) {
	c.touch(s)
	switch {
	case st.verb == refuse:
	case st.verb == stop, st.verb == withdraw:
		c.askStop(s, r, st.cause)
	case st.verb == resume:
		c.askSchedule(s, r, st.cause)
		t := c.addTask(r, s, client.KindStart)
		c.saySchedule(t)
		c.finalize(t, TaskEnded{Task: t.id})
	case st.updates(s):
		c.askUpdate(s, r, update{
			cause: st.cause, own: st.own, forced: st.named || st.follows && !s.waitsForRequirement(st.cause.name) && st.own != restart,
			follows: st.follows, cascades: !st.named, with: with,
		})
		if st.verb == recheck {
			return
		}
		kind := client.KindStart
		if st.verb == reload {
			kind = client.KindReload
		}
		t := c.addTask(r, s, kind)
		t.forUpdate = true
		t.owns = true
	default:
		t := c.addTask(r, s, client.KindStart)
		t.owns = c.askStart(s, r, st, with)
		c.sayNothingToStart(t)
	}
}

// setUp writes the goal of a service that a request wants to run.
func (s *service) setUp(r *request, why cause) {
	forItself := !s.config.Enabled && (why.kind != requiredBy || s.goal.up && s.goal.forItself)
	s.goal = goal{up: true, request: r.id, with: s.goal.with, forItself: forItself}
}

// askStart has a service started unless it runs or is done. It reports whether
// that takes a new process.
func (c *Core) askStart(s *service, r *request, st step, with cohort) bool {
	wasStopped, underWay := s.stoppedOnRequest(), s.awaitsStart() && s.next.resumes
	if st.verb == await {
		s.goal.request = r.id
	} else {
		s.setUp(r, st.cause)
	}
	if st.verb != await {
		s.retry.restarts = nil
	}
	c.lookSoon(s) // a stop that this overrules may have kept auto-replan from it
	if s.serving() != nil || !st.named && s.surelyDone() {
		return false
	}
	s.goal.with = with
	if st.verb == await {
		return false
	}

	// A restart that is under way keeps its reason, unless a new config or a
	// person's request cuts its backoff short.
	if !underWay || s.retry.state != noRetry && (st.named || st.cause.kind == configChanged) {
		s.next.cause = st.cause
	}
	if st.named || wasStopped {
		s.retry.startOver()
		s.next.fresh = true
	}
	s.next.named = s.next.named || st.named
	if s.outcome.kind == jobDone {
		s.next.done = s.outcome.config
	}
	if s.outcome.kind != noOutcome && s.rejected != nil {
		s.next.resumes = true // so that the rejected config is not taken up unchecked
	}
	if retries := st.verb == restart || s.rejected != nil && s.rejected.kind == replacementFailed; retries {
		s.rejected = nil
		s.next.oldConfig = nil
	}
	if s.retry.pending() {
		s.retry.state = retryDue
	}
	s.outcome = outcome{}
	if s.work != nil && s.work.config == nil {
		c.cancelWork(s) // a reading that began before this request could miss a write
	}
	return true
}

// surelyDone reports whether a job is done with the plan's config, as far as can be told with no reading.
func (s *service) surelyDone() bool {
	return s.outcome.kind == jobDone && s.config.Job && !s.config.HasFiles() && s.want.Hash == s.outcome.config.Hash
}

func (c *Core) askStop(s *service, r *request, why cause) {
	err := errInterrupted(s, why)
	if s.update != nil {
		c.failUpdate(s, err)
	}
	c.endStartTasks(s, err)
	if s.awaitsStart() && s.retry.state != noRetry && len(s.processes) == 0 {
		c.sayRetryStopped(s, why)
	}
	c.setDown(s, r.id, why)
}

// setDown writes the goal of a service that is not to run. A job stays done.
func (c *Core) setDown(s *service, by RequestID, why cause) {
	c.cancelWork(s)
	s.goal = goal{request: by, cause: why}
	if s.next.done != nil && len(s.processes) == 0 {
		s.outcome = outcome{kind: jobDone, config: s.next.done} // it was to run again, and has not
	}
	s.next = nextStart{}
	s.retry = retry{}
	s.passed = approval{}
	s.auto = autoReplan{}
	if !s.outcome.done() {
		s.outcome = outcome{}
	}
}
