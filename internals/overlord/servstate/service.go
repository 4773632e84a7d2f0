package servstate

import (
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// phase is where a service is in its life cycle.
type phase int

const (
	stopped   phase = iota
	preparing       // about to spawn: reading files, or running the preflight
	starting        // spawned, and not ready yet
	running         // ready; its leader may have left the group behind as a daemon
	stopping        // signalled, and its group is not empty yet
	backoff         // waiting for an automatic restart
	failed          // ended badly, and stays so until it is asked to start
)

// sequel is what follows a stop.
type sequel int

const (
	thenRest sequel = iota
	thenStart
	thenBackoff
)

// repose is why a stopped service is not running.
type repose int

const (
	neverAsked repose = iota
	stoppedOnRequest
	exitedCleanly
	jobDone
	unspawnable
	queued // a request will start it once others are ready
	held   // a request would have started it, but another failed
)

// ticket numbers requests in the order of their acceptance. When a start and a
// stop cross, the later ticket wins, whichever reaches the service first.
type ticket uint64

// CauseKind classes the reasons for a start or a stop.
type CauseKind int

// The kinds of cause.
const (
	ByRequest CauseKind = iota
	ByConfig
	ByDependency
	ByCheck
	ByExit
	causeKinds
)

func (k CauseKind) String() string {
	return [causeKinds]string{"request", "config", "dependency", "check", "exit"}[k]
}

// cause is why something is done to a service.
type cause struct {
	kind  CauseKind
	text  string
	check string // for ByCheck
}

// service is all that is known about one service. It is a plain value: next
// returns a new one, and readers get a copy.
type service struct {
	name    string
	phase   phase
	current client.ServiceStatus
	since   time.Time
	// config is the latest that the plan had, for the settings that apply at once.
	config *plan.Config

	// The last process. gen counts spawns, and dates every event about one.
	gen       uint64
	active    *plan.Effective
	group     int // its id, for as long as it has members
	leader    bool
	startedAt time.Time
	startedBy cause
	fresh     bool // started on request or with a new config, so owed a clean slate
	overdue   bool // still starting after its ready timeout
	unready   string
	doomedBy  ticket // a request that will replace it, once others have stopped
	lastExit  *exit

	// The stop under way.
	stopCause cause
	stopBegan time.Time
	sequel    sequel
	killed    bool

	// The next start.
	nextCause cause
	nextFresh bool
	// replacing means that it takes over from a process that was meant to run:
	// it must pass the preflight, and is retried if it cannot be spawned.
	replacing bool
	attempt   uint64 // counts preparations, to drop the result of an abandoned one
	delay     time.Duration
	retryAt   time.Time
	troubled  bool // the backoff follows a failure, not a clean exit

	repose  repose
	detail  string // why it is queued, held or unspawnable
	heldBy  string // the service whose failure held it, if one did
	owed    bool   // it was stopped for a restart whose start was then held
	verdict verdict

	lastStart, lastStop, lastReload ticket
	launchedFor                     ticket
	restarts                        [causeKinds]int
}

// exit is how and when a leader ended.
type exit struct {
	process.Exit
	time   time.Time
	asked  bool
	output tail
}

// tail is the last lines of a process's output.
type tail struct {
	lines []string
	more  bool
}

// verdict is the outcome of the latest preflight.
type verdict struct {
	config *plan.Effective // nil before the first
	err    error
}

// isOn reports whether the verdict is on this very config, by this very command.
func (v verdict) isOn(config *plan.Effective) bool {
	return v.config != nil && v.config.Hash == config.Hash && slices.Equal(v.config.Preflight, config.Preflight)
}

// alive reports whether the service is up, or coming up, by its own lights.
func (s *service) alive() bool { return s.phase == starting || s.phase == running }

// rests reports whether the service is stopped for a reason. In any other phase
// its repose is left over from an earlier stop.
func (s *service) rests(why repose) bool { return s.phase == stopped && s.repose == why }

// retrying reports whether an automatic restart is on its way.
func (s *service) retrying() bool {
	return s.phase == backoff || s.phase == stopping && s.sequel == thenBackoff
}

// launching reports whether a start is on its way with no backoff before it.
func (s *service) launching() bool {
	return s.phase == preparing || s.phase == stopping && s.sequel == thenStart || s.replacing && !s.retrying()
}

// meantToRun reports whether a process runs, or is on its way.
func (s *service) meantToRun() bool { return s.alive() || s.retrying() || s.launching() }

func (s *service) stoppedOnRequest() bool {
	return s.rests(stoppedOnRequest) || s.phase == stopping && !s.meantToRun()
}

// keptOld reports whether a preflight has refused a config that is newer than the service's.
func (s *service) keptOld() bool {
	return s.verdict.err != nil && s.active != nil && s.verdict.config.Hash != s.active.Hash
}

// idle reports whether nothing runs, and nothing will unless asked.
func (s *service) idle() bool {
	return (s.phase == stopped || s.phase == failed) && s.group == 0
}

// doneFor reports whether the service is a job that has completed with a config.
func (s *service) doneFor(want *plan.Effective) bool {
	return s.rests(jobDone) && want != nil && want.Job && want.Hash == s.active.Hash
}

// status maps the phase to the four words that clients know.
func (s *service) status() client.ServiceStatus {
	switch {
	case s.phase == preparing:
		return s.current
	case s.alive() && s.leader:
		return client.ServiceActive
	case s.retrying() && !s.leader:
		return client.ServiceBackoff
	case s.phase == failed:
		return client.ServiceError
	}
	return client.ServiceInactive
}
