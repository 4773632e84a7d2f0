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
	await       // a start or an update is under way
	withdraw    // a start that still waits is no longer wanted
	recheck     // it runs files that have failed its preflight, which runs again
	armSchedule // a scheduled job is to run at its times, and not now
	refuse      // its new config cannot be read, or was rolled back
)

// decision is a verb and its reason.
type decision struct {
	verb    verb
	cause   cause
	changed plan.Changes
	// named means that the request names this very service.
	named bool
	// For a restart or a reload: what its own config needs, and whether it follows a requirement.
	own     verb
	follows bool
	order   plan.UpdateOrder
	// err is why its own new config is refused.
	err error
}

// applyDecisions writes a request's goals, and gives it tasks to observe them with:
// the preflights, the stops in reverse order, and then the starts.
func (c *Core) applyDecisions(r *request, decisions map[*service]decision) {
	ordered, with := inOrder(decisions), c.cohortOf(r, decisions)
	for _, s := range ordered {
		switch d := decisions[s]; {
		case d.err != nil:
			c.addFailedTask(r, s, d.err)
		case d.updates(s) && s.config.Preflight != nil && (s.update == nil || !s.update.approved):
			t := c.addTask(r, s, kindPreflight)
			t.forUpdate = true
			c.startTask(t)
		}
	}
	for _, s := range slices.Backward(ordered) {
		d := decisions[s]
		if d.verb == stop || d.verb == restart || d.verb == await && s.stopsBeforeStart() {
			t := c.addTask(r, s, client.KindStop)
			t.forUpdate = d.updates(s)
			t.replaces = d.verb != stop
			c.sayNothingToStop(t)
		}
	}
	for _, s := range ordered {
		c.applyDecision(r, s, decisions[s], with)
	}
}

// stopsBeforeStart reports whether the request whose start is under way still waits
// for a stop. One that joins it gets the same tasks, and so ends the same way.
func (s *service) stopsBeforeStart() bool {
	isStop := func(t *task) bool { return t.kind == client.KindStop && t.request.id == s.goal.request }
	return s.serving() == nil && slices.ContainsFunc(s.tasks, isStop)
}

// updates reports whether the decision is for a live process to take.
func (d decision) updates(s *service) bool {
	return (d.verb == restart || d.verb == reload || d.verb == recheck) && s.serving() != nil
}

// cohortOf returns the services that decisions bring up, and all that those require.
func (c *Core) cohortOf(r *request, decisions map[*service]decision) cohort {
	var names []string
	for s, d := range decisions {
		if d.verb != stop && d.verb != withdraw && d.verb != refuse {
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

func (c *Core) applyDecision(r *request, s *service, d decision, with cohort) {
	c.touch(s)
	switch {
	case d.verb == refuse:
		c.undoEdits(s)
	case d.verb == stop, d.verb == withdraw:
		c.askStop(s, r, d.cause)
	case d.verb == armSchedule:
		c.askSchedule(s, r, d.cause)
		t := c.addTask(r, s, client.KindStart)
		c.saySchedule(t)
		c.finalize(t, TaskEnded{Task: t.id})
	case d.updates(s):
		ask := update{cause: d.cause, own: d.own, forced: d.named, follows: d.follows, cascades: !d.named, with: with}
		if d.cause.kind == requirementReplaced && !s.waitsForRequirement(d.cause.name) {
			// The order has no edge by which it could see that restart come, or be called off.
			ask.own = restart
			ask.forced = true
		}
		c.askUpdate(s, r, ask)
		if d.verb == recheck {
			return
		}
		kind := client.KindStart
		if d.verb == reload {
			kind = client.KindReload
		}
		t := c.addTask(r, s, kind)
		t.forUpdate = true
		t.owns = true
	default:
		t := c.addTask(r, s, client.KindStart)
		t.forUpdate = d.verb == restart && s.update != nil // its process exited in the middle of one
		t.owns = c.askStart(s, r, d, with)
		c.sayNothingToStart(t)
	}
}

// setGoalUp writes the goal of a service that a request wants to run.
func (s *service) setGoalUp(r *request, why cause) {
	forItself := !s.config.Enabled && (why.kind != requiredBy || s.goal.up && s.goal.forItself)
	s.goal = goal{up: true, request: r.id, with: s.goal.with, forItself: forItself}
}

// askStart writes the goal of a service that is to run, and reports whether that
// takes a new process. It spawns nothing: settle calls start (start.go) for that.
func (c *Core) askStart(s *service, r *request, d decision, with cohort) bool {
	wasStopped, underWay := s.stoppedOnRequest(), s.awaitsStart() && s.next.replaces
	if d.verb == await {
		s.goal.request = r.id
		// Nothing held this start when the replan joined it, so it was going to run although it is
		// disabled. The next replan must not call it off if it has come to wait meanwhile.
		if !s.config.Enabled && !s.waitsForOthers() {
			s.goal.forItself = true
		}
	} else {
		s.setGoalUp(r, d.cause)
		s.retry.restarts = nil
	}
	c.scheduleAutoReplan(s) // a stop that this overrules may have kept auto-replan from it
	if s.serving() != nil || !d.named && s.surelyDone() {
		return false
	}
	s.goal.with = with
	if s.update != nil {
		s.update.with = with
	}
	// The start judges the wanted revision again.
	s.next.fallsBack = false
	if d.verb == await {
		return false
	}

	// A restart that is under way keeps its reason, unless a new config or a
	// person's request cuts its backoff short.
	if !underWay || s.retry.state != noRetry && (d.named || d.cause.kind == configChanged) {
		s.next.cause = d.cause
	}
	if d.named || wasStopped {
		s.retry.startOver()
		s.next.deliberate = true
	}
	s.next.named = s.next.named || d.named
	if s.outcome.kind == jobDone {
		s.next.done = s.outcome.revision
	}
	if s.outcome.kind != noOutcome && s.rejected != nil {
		s.next.replaces = true // so that the rejected config is not taken up unchecked
	}
	if d.verb == restart || s.rejected.is(replacementFailed) {
		s.forgetRejection()
	}
	if s.retry.pending() {
		s.retry.state = retryCutShort
	}
	s.outcome = outcome{}
	c.cancelReading(s)
	return true
}

// surelyDone reports whether a job is done with the plan's config, as far as can be told with no reading.
func (s *service) surelyDone() bool {
	return s.outcome.kind == jobDone && s.config.Job && !s.config.HasFiles() && s.wanted.Hash == s.outcome.revision.Hash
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
	c.setGoalDown(s, r.id, why)
}

// setGoalDown writes the goal of a service that is not to run. A job stays done.
func (c *Core) setGoalDown(s *service, by RequestID, why cause) {
	c.cancelWork(s)
	s.goal = goal{request: by, cause: why}
	if s.next.done != nil && len(s.processes) == 0 {
		s.outcome = outcome{kind: jobDone, revision: s.next.done} // it was to run again, and has not
	}
	s.next = nextStart{}
	s.retry = retry{}
	s.approval = approval{}
	s.auto = autoReplan{}
	s.updateRetry = updateRetry{}
	s.turns = 0
	if !s.outcome.done() {
		s.outcome = outcome{}
	}
}
