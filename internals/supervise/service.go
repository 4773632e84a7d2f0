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
	// config is the plan's config or, once the service is removed, the last that it had. The keys that apply at
	// once, such as the backoff, are read from here. All others are read from a process's revision.
	config  *plan.Config
	removed bool
	revisions
	// unreadable is why the files of config could not be read, or nil.
	unreadable error

	goal   goal
	update *update
	// processes is in order of age, oldest first.
	processes   []*proc
	outcome     outcome
	retry       retry
	next        nextStart
	auto        autoReplan
	updateRetry updateRetry
	schedule    schedule
	// tasks has those that have not ended.
	tasks []*task

	// work is the reading, preflight or reload that is under way, or nil.
	work *work
	// readings is set only during the step in which a reading arrives.
	readings []Reading
	approval approval
	// preflights counts the runs of the preflight for the present update or start.
	preflights int
	files      declaredFiles
	saving     saving
	pin        pin

	// latest is the process that serves, or last did.
	latest   *proc
	lastExit *exit
	starts   uint64
	// restarts counts the starts after the first, except for a job's scheduled runs.
	restarts [causeClasses]int
	// succeededAt is when a job last exited with code 0, or was found to be done.
	succeededAt time.Time
	// interruptedAt is when a serving process last ended or was told to.
	interruptedAt time.Time
	suspects      suspects
	socketFault   socketFault

	// The remaining fields are derived from those above, and from the service's neighbours.
	order
	gates
	ports portWaits
	// awaitsTurn means that the service is in the core's nextTurns.
	awaitsTurn bool
	// unready means that the service keeps the daemon from being ready.
	unready bool
	// sockets has the addresses that are held for the service.
	sockets []string
	view    View
	// current is the status that clients see, and since is when it last changed.
	current  client.ServiceStatus
	since    time.Time
	deadline time.Time
	// positions has the service's place in each of the core's queues, from 1.
	positions [queueCount]int32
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
	// fallsBack means that the start runs the fallback, as the wanted revision has just failed.
	fallsBack bool
	// triedRestore means that what the last daemon saved has been read for this start.
	triedRestore bool
	// done is what a job last succeeded with, which need not be run again.
	done *plan.Revision
}

// outcome is how a service came to rest with its goal still up.
type outcome struct {
	kind outcomeKind
	// revision is what a job is done with.
	revision *plan.Revision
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

// isUpdating reports whether the serving process is about to be replaced or reloaded. An update that is held does
// not count, as it may wait for ever.
func (s *service) isUpdating() bool { return s.stage != stageNone && s.stage != stageHeld }
