package supervise

import (
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// service is all that is known about one service or, if that has "replicas", about one of its copies.
type service struct {
	*shared
	// replica is the copy's number. It is 0 for a service without "replicas".
	replica int
	// isDropped means that the copy is no longer one of the service's, as "replicas" has been lowered.
	isDropped bool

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
	// fallbackFailures counts the failures in a row of the revision that runs in place of the wanted one.
	fallbackFailures int
	// fallbackStarts counts the starts of the fallback since a trial last ended.
	fallbackStarts int

	// latest is the process that serves, or last did.
	latest   *proc
	lastExit *exit
	starts   uint64
	// restarts counts the starts after the first, except for a job's scheduled runs.
	restarts [causeClasses]int
	// succeededAt is when a job last exited with code 0, or was found to be done.
	succeededAt time.Time
	// closingAt is when the daemon began to shut down, or the zero time.
	closingAt time.Time
	// outdatedHash is the hash of the revision beside which a dependant of this service was rolled back, or "".
	outdatedHash string
	suspects     suspects
	socketFault  socketFault

	// The remaining fields are derived from those above, and from the service's neighbours.
	order
	gates
	ports portWaits
	// formerDependants has the services whose start gate rests on this one as a former requirement.
	formerDependants []*service
	// awaitsSpawnSlot means that the service is in the core's spawnQueue.
	awaitsSpawnSlot bool
	siblingWait     siblingWait
	// ownSockets has the addresses that must be held for this copy.
	ownSockets []string
	route      Route
	view       View
	// current is the status that clients see, and since is when it last changed.
	current  client.ServiceStatus
	since    time.Time
	deadline time.Time
	// positions has the service's place in each of the core's queues, from 1.
	positions [queueCount]int32
}

// shared is what all copies of a service have in common.
type shared struct {
	name string
	// config is the plan's config or, once the service is removed, the last that it had. The keys that apply at
	// once, such as the backoff, are read from here. All others are read from a process's revision.
	config  *plan.Config
	removed bool
	revisions
	// unreadable is why the files of config could not be read, or nil.
	unreadable error
	// changedOnTrial has the bound checks whose latest change came during a trial, and so did not reach lastGood.
	changedOnTrial []string

	// copies is in order of number, with no gap. It is never empty, and only a request makes it longer.
	copies []*service
	roll   roll
	// droppedStarts and droppedRestarts keep the counts of the copies that have been dropped.
	droppedStarts   uint64
	droppedRestarts [causeClasses]int

	files  declaredFiles
	saving saving
	pin    pin
	// portsInUse is what keepPortsInUse has last seen.
	portsInUse portsInUse

	// interruptedAt is when the service last stopped serving properly. See noteInterruption.
	interruptedAt time.Time
	// changedLast means that the latest change to the layers gave the service a new config.
	changedLast bool
	settled     settledErrors
	// overMemoryAt has the times at which the last few processes were found to be over their memory-limit.
	// They all ran the revision with leakingHash.
	overMemoryAt []time.Time
	leakingHash  string

	overview overview
	// unready means that the service keeps the daemon from being ready.
	unready bool
	// sockets has the addresses that are held for the service.
	sockets []string
}

// goal is what was last asked of a service.
type goal struct {
	// up means that the service should run.
	up bool
	// request is the last request that wrote the goal, or 0 if the daemon did so by itself.
	request RequestID
	// cause is why the goal is down.
	cause cause
	// with is the cohort of a requested start, which is the services that it may wait for. It is nil once that start
	// has been tried.
	with cohort
	// forItself means that a request named the service although it is disabled. Without that, a replan drops a start
	// that is still waiting if nothing needs the service any more.
	forItself bool
}

// cohort is the services that one request wants up.
type cohort map[*service]bool

func (c cohort) has(s *service) bool { return c[s] }

// nextStart describes the start that a service is waiting to make.
type nextStart struct {
	cause cause
	// named means that a request named this very service, so a job runs even if it is done.
	named bool
	// deliberate means that the start was asked for or has a new revision, so checks treat it as a fresh attempt.
	deliberate bool
	// replaces means that the start takes over from a process that was meant to run. Such a start must pass the
	// preflight, and is retried if it cannot be spawned.
	replaces bool
	// fallsBack means that the start runs the fallback, as the wanted revision has just failed.
	fallsBack bool
	// keepsRevision means that the start does not take up a newer revision, as it only renews a process or as that is
	// left to a roll.
	keepsRevision bool
	// triedRestore means that what the last daemon saved has been read for this start.
	triedRestore bool
	// done is the revision with which a job last succeeded. That revision need not be run again.
	done *plan.Revision
}

// outcome is how a service came to rest with its goal still up.
type outcome struct {
	kind outcomeKind
	// revision is what a job is done with.
	revision *plan.Revision
	// exit, err and cause say how the service failed: by an exit, by an error at the spawn, or by a check. At most one
	// of them is set.
	exit  *exit
	err   error
	cause *cause
}

type outcomeKind uint8

const (
	noOutcome outcomeKind = iota
	jobDone
	// jobSkipped means that the job's "creates" path exists.
	jobSkipped
	exitedCleanly
	// exitedUnready is an exit with code 0 before the service's "ready" was met.
	exitedUnready
	failed
	cannotStart
	// gaveUp means that the service has reached its restart-limit.
	gaveUp
	// betweenRuns means that a scheduled job waits for its next time.
	betweenRuns
)

func (o outcome) done() bool { return o.kind == jobDone || o.kind == jobSkipped }

func (o outcome) isFailure() bool {
	return o.kind == failed || o.kind == cannotStart || o.kind == gaveUp
}

// satisfies reports whether the services that require this one may go ahead. A clean exit counts, because upstream's
// layers write a job as a service with "on-success: ignore".
func (o outcome) satisfies() bool {
	return o.done() || o.kind == exitedCleanly || o.kind == betweenRuns
}

// serving returns the oldest live process, which is the one that clients know as the service, or nil.
//
// It has so many callers that inlining it would grow the binary by kilobytes.
//
//go:noinline
func (s *service) serving() *proc {
	if i := slices.IndexFunc(s.processes, (*proc).live); i >= 0 {
		return s.processes[i]
	}
	return nil
}

// isReady reports whether the service's serving process is ready.
func (s *service) isReady() bool { return s.serving() != nil && s.serving().phase == ready }

// noteServing keeps the field latest up to date. The View is made from that process, and so checks count against it.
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

// replacement returns the new process of a start-first update while the old one is still live, or nil.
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

// meantToRun reports whether the service has a process for its goal, or is on its way to one.
func (s *service) meantToRun() bool { return s.goal.up && s.outcome.kind == noOutcome }

// runs reports whether the service has a live process that no request is stopping.
func (s *service) runs() bool { return s.goal.up && s.serving() != nil }

// runsJob reports whether the service is a job, and its serving process is a run of that job.
func (s *service) runsJob() bool {
	return s.serving() != nil && s.serving().revision.Job && s.config.Job
}

// awaitsStart reports whether the service is meant to run, but has no live process.
//
// It has so many callers that inlining it would grow the binary by kilobytes.
//
//go:noinline
func (s *service) awaitsStart() bool { return s.meantToRun() && s.serving() == nil }

// stoppedOnRequest reports whether the service is down because a request asked for that.
func (s *service) stoppedOnRequest() bool {
	return !s.goal.up && s.goal.request != 0 && s.serving() == nil && !s.outcome.done()
}

// idle reports whether the service has no process, and will get none without a request.
func (s *service) idle() bool { return len(s.processes) == 0 && !s.meantToRun() }

// down reports whether the service is missing to those that require it.
func (s *service) down() bool {
	return !s.runs() && !s.outcome.satisfies() && !s.pausesBetweenRuns()
}

// pausesBetweenRuns reports whether the service is in a backoff that is no sign of trouble, as after a clean exit of a
// service that is used as a timer.
func (s *service) pausesBetweenRuns() bool {
	return s.retry.pending() && !s.retry.troubled
}

// isUpdating reports whether the serving process is about to be replaced or reloaded. An update that is held does
// not count, as it may wait for ever.
func (s *service) isUpdating() bool { return s.stage != stageNone && s.stage != stageHeld }
