package supervise

import "time"

// schedule is the state of a job that has "every" or "cron". Between runs the job's goal stays up, and its outcome
// bars a start until the next run is due.
type schedule struct {
	// next is when the next run is due, or the zero time if the job is not scheduled. For a cron line it is on the
	// wall clock.
	next time.Time
	// of is the text of the schedule that next was worked out from.
	of string
	// failure is the outcome of the last run that failed, until a run succeeds.
	failure outcome
	// skipped counts the times that have passed while the present run has waited to start, or has run.
	skipped int
}

// skipsRuns reports whether a job has missed a time because of the run that is still under way.
func (s *service) skipsRuns() bool { return s.schedule.skipped > 0 }

// scheduled reports whether the service is a job that runs at its times.
func (s *service) scheduled() bool { return s.goal.up && s.enabled() && s.config.Schedule != nil }

// keepSchedule starts a run that is due, and reports whether it has changed the service's state. A time that passes
// during a run is skipped.
func (c *Core) keepSchedule(s *service) bool {
	sc := &s.schedule
	isBeingDisabled := !sc.next.IsZero() && s.config.Schedule != nil && !s.enabled() && !s.removed
	if isBeingDisabled && s.outcome.isFailure() {
		// Turning a job off answers the failure of its last run, as a stop would.
		s.outcome = outcome{kind: betweenRuns}
		*sc = schedule{}
		return true
	}
	switch {
	case s.config.Schedule == nil, s.outcome.done():
		sc.failure = outcome{}
	case s.outcome.isFailure():
		sc.failure = s.outcome
	}
	if !s.scheduled() || s.outcome.kind != noOutcome {
		sc.skipped = 0
	}
	if !s.scheduled() || c.closing {
		sc.next = time.Time{}
		return false
	}
	if of := s.config.Schedule.String(); sc.next.IsZero() || of != sc.of {
		sc.next = s.config.Schedule.Next(c.now)
		sc.of = of
	}
	if !c.due(sc.next) {
		return false
	}
	// The next run is counted from the time that was due, so that an interval does not drift.
	sc.next = s.config.Schedule.Next(sc.next)
	if c.due(sc.next) {
		sc.next = s.config.Schedule.Next(c.now)
	}
	if s.outcome.kind == noOutcome {
		sc.skipped++
		c.sayRunSkipped(s)
		return false
	}
	s.outcome = outcome{}
	s.retry = retry{}
	s.next = nextStart{cause: cause{kind: isScheduled, detail: sc.of}, named: true, deliberate: true}
	s.goal.with = make(cohort)
	for _, name := range c.plan.Required([]string{s.name}) {
		for _, required := range c.services[name].plannedCopies() {
			s.goal.with[required] = true
		}
	}
	return true
}

// deadline returns the next run's time on the monotonic clock. All other deadlines are on that clock, so a step of the
// wall clock cannot put them out of order.
func (sc *schedule) deadline(now time.Time) time.Time {
	if sc.next.IsZero() {
		return time.Time{}
	}
	return now.Add(sc.next.Sub(now))
}

// askSchedule has a job run at its times from now on, and not now.
func (c *Core) askSchedule(s *service, r *request, why cause) {
	if why.kind == becameJob {
		c.askStop(s, r, why)
	}
	hasNoRun := s.serving() == nil || why.kind == becameJob
	if !s.goal.up && hasNoRun && s.outcome.kind == noOutcome {
		s.outcome = outcome{kind: betweenRuns}
	}
	s.setGoalUp(r, why)
}
