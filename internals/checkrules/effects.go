package checkrules

import (
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// Effect is something that a transition wants done. The check's runner carries it out.
type Effect interface{ isEffect() }

type (
	// Schedule makes the next probe due at a given time. Later probes follow a period apart.
	Schedule struct{ At time.Time }
	// ScheduleExtra asks for one probe out of turn, whose failure counts for nothing.
	ScheduleExtra struct{ At time.Time }
	// StopProbing cancels the timers, and any probe under way.
	StopProbing struct{}
	// BeginChange and EndChange keep one change (the API's record of work in progress) running for as long as
	// the check runs. Its kind is perform-check while the check is up, and recover-check while it is down. The
	// Juju orchestrator learns of outages from how these changes end.
	BeginChange struct {
		Kind client.ChangeKind
		// Config is the definition that the change is about.
		Config *plan.CheckConfig
	}
	// EndChange ends the change that BeginChange began.
	EndChange struct {
		// Err makes the change end in Error. It is set when the check goes down.
		Err error
		// StatusChanged is true if the check went up or down, and false if it was stopped.
		StatusChanged bool
	}
	// TaskNote adds to the log that clients can read in the running change's one task.
	TaskNote struct{ Text string }
	// TaskError adds an error to that log.
	TaskError struct{ Err error }
	// Log adds to the daemon's log.
	Log struct{ Text string }
	// Warn raises a warning notice.
	Warn struct{ Text string }
	// TakeAction asks the service manager to apply a service's "on-check-failure" action.
	TakeAction struct{ Failure }
	// SetPending tells the service manager that a check has become pending, or has ceased to be.
	SetPending struct {
		Pending
		IsPending bool
	}
	// SetFailing tells the service manager that a process has begun to fail the check, or has ceased to.
	SetFailing struct {
		Failing
		IsFailing bool
	}
	// SaveTrial saves a trial for the next daemon, and tells the service manager of it. A zero SavedTrial says that the
	// trial is over.
	SaveTrial struct{ SavedTrial }
)

func (Schedule) isEffect()      {}
func (ScheduleExtra) isEffect() {}
func (StopProbing) isEffect()   {}
func (BeginChange) isEffect()   {}
func (EndChange) isEffect()     {}
func (TaskNote) isEffect()      {}
func (TaskError) isEffect()     {}
func (Log) isEffect()           {}
func (Warn) isEffect()          {}
func (TakeAction) isEffect()    {}
func (SetPending) isEffect()    {}
func (SetFailing) isEffect()    {}
func (SaveTrial) isEffect()     {}
