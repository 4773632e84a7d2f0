package supervise

import (
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// service is all that is known about one service.
type service struct {
	name string
	// config is the plan's or, once the service is removed, the last that it had.
	config  *plan.Config
	removed bool
	// want is config with the last reading of its files, and nil if there is none.
	want       *plan.Revision
	unreadable error

	goal      goal
	update    *update
	processes []*proc // oldest first
	outcome   outcome
	retry     retry
	next      nextStart
	auto      autoReplan
	schedule  schedule
	tasks     []*task // those that are not final

	// Its files and its preflight; see prepare.go.
	work       *work
	reading    *Reading // only in the step that it arrives in
	passed     approval
	preflights int
	rejected   *rejection
	// lastGood is what a rollback returns to.
	lastGood *plan.Revision

	// The record.
	latest   *proc          // the process that serves, or last did; see noteServing
	tried    *plan.Revision // what the last spawn was tried with
	lastExit *exit
	starts   uint64
	// restarts counts the starts after the first, but for a job's scheduled runs.
	restarts [causeClasses]int
	// succeededAt is when a job last exited with code 0, or was found to be done.
	succeededAt time.Time
	socketFault socketFault

	// Derived from all that, and from its neighbours.
	order
	gates
	ports      portWaits
	awaitsTurn bool
	unready    bool
	sockets    []string
	view       View
	current    client.ServiceStatus
	since      time.Time
	deadline   time.Time
	positions  [queueCount]int32 // in each queue, from 1
}

// goal is what was last asked of a service.
type goal struct {
	up      bool
	request RequestID
	// cause is why it is down.
	cause cause
	// with is the services that a requested start may wait for. It is nil once
	// that start has been tried.
	with cohort
	// forItself means that it was asked for although it is disabled. Otherwise a
	// start that still waits is dropped by a replan which has no use for it.
	forItself bool
}

// cohort is the services that one request wants up.
type cohort map[*service]bool

// nextStart describes the start that a service is waiting to make.
type nextStart struct {
	cause cause
	// named means that someone asked for this very service, so a job runs again.
	named bool
	// deliberate becomes View.Deliberate.
	deliberate bool
	// replaces means that it takes over from a process that was meant to run: it
	// must pass the preflight, and is retried if it cannot be spawned.
	replaces bool
	// oldConfig is run in place of the plan's, which has failed.
	oldConfig *plan.Revision
	// done is what a job last succeeded with, which need not be run again.
	done *plan.Revision
}

// outcome is how a service came to rest with its goal still up.
type outcome struct {
	kind outcomeKind
	// config is what a job is done with.
	config *plan.Revision
	// exit is how it failed, and err why it cannot start. One that gave up has either, or its cause is a check.
	exit  *exit
	err   error
	cause *cause
}

type outcomeKind uint8

const (
	noOutcome outcomeKind = iota
	jobDone
	jobSkipped // what it creates exists
	exitedCleanly
	exitedUnready // with code 0, before its declared "ready"
	failed
	cannotStart
	gaveUp      // at its restart-limit
	betweenRuns // it is scheduled, and has yet to run
)

func (o outcome) done() bool { return o.kind == jobDone || o.kind == jobSkipped }

func (o outcome) isFailure() bool {
	return o.kind == failed || o.kind == cannotStart || o.kind == gaveUp
}

// satisfies reports whether what requires the service may go ahead. An exit with
// code 0 under "ignore" is upstream's way to write a job.
func (o outcome) satisfies() bool {
	return o.done() || o.kind == exitedCleanly || o.kind == betweenRuns
}

// serving returns the oldest live process, which is the service to its clients, or nil.
func (s *service) serving() *proc {
	if i := slices.IndexFunc(s.processes, (*proc).live); i >= 0 {
		return s.processes[i]
	}
	return nil
}

// noteServing keeps latest up to date. The View, and so the generation that checks
// count against, is made from it.
func (s *service) noteServing() {
	if p := s.serving(); p != nil && p.phase != spawning {
		s.latest = p
	}
}

// newest returns the newest live process, or nil.
func (s *service) newest() *proc {
	for _, p := range slices.Backward(s.processes) {
		if p.live() {
			return p
		}
	}
	return nil
}

// replacement returns the second of two live processes, or nil.
func (s *service) replacement() *proc {
	if p := s.newest(); p != s.serving() {
		return p
	}
	return nil
}

// processIn returns the oldest process that is in one of the phases, or nil.
func (s *service) processIn(phases ...phase) *proc {
	for _, p := range s.processes {
		if slices.Contains(phases, p.phase) {
			return p
		}
	}
	return nil
}

// meantToRun reports whether a process runs for its goal, or is on its way.
func (s *service) meantToRun() bool { return s.goal.up && s.outcome.kind == noOutcome }

// runs reports whether it has a live process that no request is stopping.
func (s *service) runs() bool { return s.goal.up && s.serving() != nil }

// awaitsStart reports whether a process is on its way, and none is live.
func (s *service) awaitsStart() bool { return s.meantToRun() && s.serving() == nil }

// stoppedOnRequest reports whether a request has asked for it to be down.
func (s *service) stoppedOnRequest() bool {
	return !s.goal.up && s.goal.request != 0 && s.serving() == nil && !s.outcome.done()
}

// idle reports whether nothing runs, and nothing will unless it is asked for.
func (s *service) idle() bool { return len(s.processes) == 0 && !s.meantToRun() }

// down reports whether something that requires the service lacks it.
func (s *service) down() bool {
	return !s.runs() && !s.outcome.satisfies() && !s.pausesBetweenRuns()
}

// pausesBetweenRuns reports whether it is in a backoff that is no sign of trouble.
func (s *service) pausesBetweenRuns() bool {
	return s.retry.pending() && !s.retry.troubled
}

// lastConfig returns what it last ran or was done with, or nil.
func (s *service) lastConfig() *plan.Revision {
	switch p := s.newest(); {
	case p != nil:
		return p.config
	case s.outcome.done():
		return s.outcome.config
	case s.latest != nil:
		return s.latest.config
	}
	return nil
}
