package supervise

import (
	"slices"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// verb is what a request does to a service. The first three are in order of strength: a restart makes a reload
// needless.
type verb uint8

const (
	leave verb = iota
	reload
	restart
	start
	stop
	// await joins a start or an update that is under way.
	await
	// withdraw drops a start that is still waiting.
	withdraw
	// recheck runs the preflight again, for a process whose files have failed it.
	recheck
	// armSchedule has a scheduled job run at its times, and not now.
	armSchedule
	// refuse leaves a service alone, because its new config cannot be read or was rolled back, or as it is the last
	// copy that works.
	refuse
)

// decision is a verb and its reason.
type decision struct {
	verb    verb
	cause   cause
	changed plan.Changes
	// named means that the request names this very service.
	named bool
	// own is the restart or reload that the service needs for its own sake, apart from any that a requirement causes.
	own verb
	// follows means that the service restarts if a service that it requires does.
	follows bool
	order   plan.UpdateOrder
	// rolls means that other copies serve during the restart.
	rolls bool
	// liftsRejection means that a revision which was rolled back is to be tried again.
	liftsRejection bool
	// err is why the service's own new config is refused, or nil.
	err error
}

// applyDecisions writes a request's goals and updates. It adds the request's tasks in the order in which clients
// expect them: the preflights, the stops in reverse order, and then the starts.
func (c *Core) applyDecisions(r *request, decisions map[*service]decision) {
	ordered, with := inOrder(decisions), c.cohortOf(r, decisions)
	refused := make(map[*shared]bool)
	for _, s := range ordered {
		switch d := decisions[s]; {
		case d.err != nil && refused[s.shared]:
			// The reason is the same for all copies.
		case d.err != nil:
			refused[s.shared] = true
			c.addFailedTask(r, s, d.err)
		case d.updates(s) && s.config.Preflight != nil && !s.isApproved():
			t := c.addTask(r, s, kindPreflight)
			t.forUpdate = true
			c.startTask(t)
		}
	}
	for _, s := range slices.Backward(ordered) {
		d := decisions[s]
		joinsStop := d.verb == await && s.stopsBeforeStart()
		// A restart that finds its process already being spawned still waits for the old one to stop.
		joinsRestart := r.kind == client.KindRestart && d.named && s.hasTask(client.KindStop)
		if d.verb == stop || d.verb == restart || joinsStop || joinsRestart {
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

// isApproved reports whether the service has an update that has passed its preflight.
func (s *service) isApproved() bool { return s.update != nil && s.update.approved }

// stopsBeforeStart reports whether the request whose start is under way still waits for a stop. A request that joins
// that start gets a stop task too, so that both requests end the same way.
func (s *service) stopsBeforeStart() bool {
	isStop := func(t *task) bool { return t.kind == client.KindStop && t.request.id == s.goal.request }
	return s.serving() == nil && slices.ContainsFunc(s.tasks, isStop)
}

// updates reports whether the decision becomes an update, which takes a live process.
func (d decision) updates(s *service) bool {
	return slices.Contains([]verb{restart, reload, recheck}, d.verb) && s.serving() != nil
}

// cohortOf returns the services that a request's decisions bring up, and all that those require.
func (c *Core) cohortOf(r *request, decisions map[*service]decision) cohort {
	var names []string
	for s, d := range decisions {
		if d.verb != stop && d.verb != withdraw && d.verb != refuse {
			names = append(names, s.name)
		}
	}
	with := make(cohort, len(names))
	for _, name := range c.plan.Required(names) {
		for _, s := range c.services[name].plannedCopies() {
			if !r.mustLeave(s) {
				with[s] = true
			}
		}
	}
	return with
}

func (c *Core) applyDecision(r *request, s *service, d decision, with cohort) {
	c.touch(s)
	if d.liftsRejection {
		s.forgetRejection()
	}
	switch {
	case d.verb == refuse:
		c.undoEdits(s)
		c.retryUpdateIfShortage(s, d.err)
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
			// The two services require each other, so the order has no edge by which this one could follow the
			// other's update. It simply restarts.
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
		// A service can have an update but no live process, if its process exited in the middle of the update.
		t.forUpdate = d.verb == restart && s.update != nil
		t.owns = c.askStart(s, r, d, with)
		c.sayNothingToStart(t)
	}
}

// setGoalUp writes the goal of a service that a request wants to run.
func (s *service) setGoalUp(r *request, why cause) {
	wasNamedEarlier := s.goal.up && s.goal.forItself
	isNamed := why.kind != requiredBy || wasNamedEarlier
	forItself := !s.config.Enabled && isNamed
	s.goal = goal{up: true, request: r.id, with: s.goal.with, forItself: forItself}
}

// askStart writes the goal of a service that is to run, and reports whether that takes a new process. It spawns
// nothing itself: start does that once the service's gate is open.
func (c *Core) askStart(s *service, r *request, d decision, with cohort) bool {
	wasStopped, underWay := s.stoppedOnRequest(), s.awaitsStart() && s.next.replaces
	if d.verb == await {
		s.goal.request = r.id
		// A replan calls off the start of a disabled service that is waiting, unless the service was asked for by name.
		// This service was about to run when the replan came, so it counts as asked for, even if it waits later on.
		if !s.config.Enabled && !s.waitsForOthers() {
			s.goal.forItself = true
		}
	} else {
		s.setGoalUp(r, d.cause)
		s.retry.restarts = nil
	}
	// This may overrule a stop, during which auto-replan was leaving the service alone.
	c.scheduleAutoReplan(s)
	needsNoRun := !d.named && s.surelyDone()
	if s.serving() != nil || needsNoRun {
		return false
	}
	s.goal.with = with
	if s.update != nil {
		s.update.with = with
	}
	// The start judges the wanted revision again.
	s.next.fallsBack = false
	// A copy that joins others which run must not bring in a revision that no roll has tried.
	s.next.keepsRevision = s.replica > 0 && s.starts == 0 && s.ownRevision() != nil
	s.next.replaces = s.next.replaces || s.next.keepsRevision
	s.siblingWait = siblingWait{}
	if d.verb == await {
		c.cancelOutdatedPreflight(s)
		return false
	}

	// A restart that is under way keeps its reason, unless a new config or a
	// person's request cuts its backoff short.
	isNewReason := d.named || d.cause.kind == configChanged
	cutsBackoffShort := s.retry.state != noRetry && isNewReason
	if !underWay || cutsBackoffShort {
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
		// This keeps the start from taking up the rejected revision with no preflight.
		s.next.replaces = true
	}
	if d.verb == restart || s.rejected.is(replacementFailed) {
		s.forgetRejection()
	}
	if s.outcome.isFailure() && !r.isAutoReplan() {
		// Two failing revisions may have been tried in turn (turns.go), which ended when the service was given up. The
		// revision that starts now has a trial of its own.
		s.turns = 0
	}
	if s.retry.pending() {
		s.retry.state = retryCutShort
	}
	s.outcome = outcome{}
	c.cancelOutdatedWork(s)
	return true
}

// surelyDone reports whether a job is done with the plan's config, as far as can be told without reading a file.
func (s *service) surelyDone() bool {
	return s.outcome.kind == jobDone && s.config.Job && !s.config.HasFiles() && s.wanted.Hash == s.outcome.revision.Hash
}

func (c *Core) askStop(s *service, r *request, why cause) {
	err := errInterrupted(s, why)
	if s.update != nil {
		c.interruptUpdate(s, err)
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
		// The job was to run again but has not, so its last success still stands.
		s.outcome = outcome{kind: jobDone, revision: s.next.done}
	}
	s.next = nextStart{}
	s.retry = retry{}
	s.approval = approval{}
	s.siblingWait = siblingWait{}
	s.auto = autoReplan{}
	s.updateRetry = updateRetry{}
	if !s.isUp() {
		s.turns = 0
	}
	if !s.outcome.done() {
		s.outcome = outcome{}
	}
}
