package supervise

import (
	"slices"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// cause is why something is done to a service.
type cause struct {
	kind causeKind
	// name is the other service, the check, or the address of the socket that the cause is about.
	name string
	// changed has the inputs in which a new config differs.
	changed plan.Changes
	exit    death
	// limit is the job-timeout that has passed.
	limit time.Duration
	// port is the private port that another program has taken.
	port int
	// detail is text from outside the core: a check's account of its failure, or what ended the daemon.
	detail string
	// conciseDetail replaces detail in the status and on a terminal, unless it is empty.
	conciseDetail string
}

type causeKind uint8

const (
	noCause causeKind = iota

	startRequested
	stopRequested
	restartRequested
	reloadRequested
	autostartRequested
	daemonStarted
	daemonStopping
	aborted

	isEnabled
	isScheduled
	isWaiting
	isRemoved
	isDisabled
	configChanged
	filesEdited
	portMoved

	requiredBy
	requirementReplaced
	requirementStopped

	checkFailed
	processExited
	socketLost
	portTaken
	tooManyErrors
	remainsOfProcess
	notReadyInTime
	jobTimedOut
	newerConfig
	becameJob
	rolledBack
	predecessorFailed

	scaledUp
	scaledDown
	siblingFailed
	overMemory
	overAge
	watchdogExpired

	shortage
	notItsPort
	requirementFailed
	requirementUpdated
)

// CauseClass groups the causes of restarts, for counting.
type CauseClass int

// The classes of cause.
const (
	ByRequest CauseClass = iota
	ByConfig
	ByDependency
	ByCheck
	ByExit
	// ByLimit is for "memory-limit" and "max-lifetime".
	ByLimit
	causeClasses
)

func (c cause) class() CauseClass {
	if c.check() != "" {
		return ByCheck
	}
	switch c.kind {
	case configChanged, filesEdited, portMoved, siblingFailed:
		return ByConfig
	case requiredBy, requirementReplaced, predecessorFailed:
		return ByDependency
	case overMemory, overAge:
		return ByLimit
	case socketLost, tooManyErrors, watchdogExpired:
		return ByCheck
	case processExited, rolledBack, notReadyInTime, portTaken:
		return ByExit
	default:
		return ByRequest
	}
}

// isFailure reports whether the cause is that a process, which may have been serving, does not work.
func (c cause) isFailure() bool {
	return slices.Contains([]causeKind{checkFailed, socketLost, tooManyErrors, watchdogExpired, rolledBack}, c.kind)
}

// isRenewal reports whether the cause is one for which the daemon replaces a process that works by itself.
func (c cause) isRenewal() bool {
	return slices.Contains([]causeKind{overMemory, overAge, siblingFailed, filesEdited, portMoved}, c.kind)
}

// check returns the name of the check that is the cause, or "".
func (c cause) check() string {
	if c.kind == checkFailed || c.kind == rolledBack {
		return c.name
	}
	return ""
}
