package supervise

import (
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// cause is why something is done to a service.
type cause struct {
	kind causeKind
	// name is the other service, or the check.
	name    string
	changed plan.Changes
	exit    process.Exit
	// detail comes from outside: a check's account, or what ended the daemon.
	detail string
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
	isWaiting
	isRemoved
	isDisabled
	configChanged

	requiredBy
	requirementReplaced
	requirementStopped

	checkFailed
	processExited
	remainsOfProcess
	notReadyInTime
	newerConfig
	rolledBack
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
	switch c.kind {
	case configChanged, rolledBack:
		return ByConfig
	case requiredBy, requirementReplaced:
		return ByDependency
	case checkFailed:
		return ByCheck
	case processExited:
		return ByExit
	default:
		return ByRequest
	}
}

// check returns the check that is the cause, or "".
func (c cause) check() string {
	if c.kind == checkFailed {
		return c.name
	}
	return ""
}
