package supervise

import (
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

	requiredBy
	requirementReplaced
	requirementStopped

	checkFailed
	processExited
	socketLost
	remainsOfProcess
	notReadyInTime
	jobTimedOut
	newerConfig
	becameJob
	rolledBack
	predecessorFailed

	shortage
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
	causeClasses
)

func (c cause) class() CauseClass {
	if c.check() != "" {
		return ByCheck
	}
	switch c.kind {
	case configChanged, filesEdited:
		return ByConfig
	case requiredBy, requirementReplaced, predecessorFailed:
		return ByDependency
	case socketLost:
		return ByCheck
	case processExited, rolledBack, notReadyInTime:
		return ByExit
	default:
		return ByRequest
	}
}

// check returns the name of the check that is the cause, or "".
func (c cause) check() string {
	if c.kind == checkFailed || c.kind == rolledBack {
		return c.name
	}
	return ""
}
