package supervise

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/proxy"
)

// Input is a request, or a fact about the world. Each one's apply method is in the
// file of its subject, such as requests.go, config.go, checks.go or processnews.go.
type Input interface{ apply(*Core) }

// The ids by which effects and inputs name things. News of one that the core no longer knows is dropped, except
// that Spawned, Followed, Exited and Emptied must name a process that it does know.
type (
	// RequestID names a request and its change. A later request has a higher one.
	RequestID uint64
	// TaskID names a task.
	TaskID uint64
	// ProcessID names a process, from before it has a pid.
	ProcessID uint64
	// WorkID names a reading of files or a command. All ids come from one counter, so
	// a replan's reading has its request's number, and a spawn or a stop-command its process's.
	WorkID uint64
)

type (
	// Request asks for an action on services. Accepted or Refused answers it.
	Request struct {
		Action client.ServiceAction
		Names  []string
		// AtBoot marks the daemon's own autostart, for which no client waits.
		AtBoot bool
	}
	// Abort withdraws what a request has yet to do.
	Abort struct{ Request RequestID }
	// BarStarts bars all further starts, and fails the tasks that wait for one.
	BarStarts struct{}
	// Shutdown follows BarStarts, and stops every service. Accepted answers it.
	Shutdown struct{ Reason string }
	// CheckFailed asks for a check's action on one process of a service.
	CheckFailed checkrules.Failure
	// CheckPending says whether the trial of a process must wait for a check to pass.
	CheckPending checkrules.SetPending
	// CheckFailing says whether the last probe of one copy's process has failed.
	CheckFailing checkrules.SetFailing
	// CheckUnproven says that a check's definition has changed by itself and has yet to pass. A zero Trial says that
	// this is over.
	CheckUnproven struct {
		Check string
		Trial checkrules.SavedTrial
	}
)

type (
	// Tick says that the Deadline has come.
	Tick struct{}
	// Cleared says that an earlier daemon's processes are gone.
	Cleared struct{}
	// PlanChanged brings a new plan, and the latest readings for the configs that have changed. It starts and stops
	// nothing.
	PlanChanged struct {
		Plan     *plan.Plan
		Readings []Reading
	}
	// FilesChanged brings the latest readings of services' files. The status goes by these, whereas a start or a
	// replan reads the files again.
	FilesChanged struct {
		Readings []Reading
		// Settled means that a burst of writes is over, so auto-replan may act.
		Settled bool
	}
	// Restored brings what SaveRevisions last told an earlier daemon of a service. It must come before any request.
	Restored struct {
		LastGood  *plan.Config
		Rejection SavedRejection
		Errors    ErrorShare
	}
	// FilesPut answers PutFiles.
	FilesPut struct {
		Service string
		Err     error
	}
	// FilesEdited says that declared files no longer hold what the daemon last wrote.
	FilesEdited struct {
		Service string
		Inputs  plan.Changes
	}
	// FilesRead answers ReadFiles.
	FilesRead struct {
		ID       WorkID
		Readings []Reading
	}
	// Preflighted answers Preflight.
	Preflighted struct {
		ID WorkID
		// Unrunnable is why the new process is sure not to start. FixableOnDisk means
		// that another process could yet make what is missing.
		Unrunnable    error
		FixableOnDisk bool
		Command       CommandResult
		// Unstoppable is why the kernel would refuse the stop signal for ToStop.
		Unstoppable error
		// PortsBusy means that a socket can be opened only once the old process has gone.
		PortsBusy bool
	}
	// Reloaded answers RunReload.
	Reloaded struct {
		ID WorkID
		// Unwritten is why the revision's files could not be put in place. Nothing was reloaded then.
		Unwritten error
		Command   CommandResult
	}
	// PortsFound answers FindPorts with the services that hold one, or may.
	PortsFound struct{ Holders map[string]bool }

	// Spawned answers Spawn.
	Spawned struct {
		Process ProcessID
		Pid     int
		// Mark is the number by which the process's descendants can be recognised.
		Mark process.Mark
		// PrivatePorts is nil unless the revision has "proxy".
		PrivatePorts *plan.PrivatePorts
		Err          error
	}
	// Stalled says that a spawn is slow, as when one of its paths hangs, and that other
	// spawns no longer wait for it. It may come after Spawned, and then means nothing.
	Stalled struct{ Process ProcessID }
	// SignalRefused says that the kernel would not deliver a Signal.
	SignalRefused struct {
		Process ProcessID
		Signal  unix.Signal
		Err     error
	}
	// SocketLost says that a held socket which a process was given has been shut down or
	// removed beyond repair. Only a new process can have its replacement.
	SocketLost struct {
		Process ProcessID
		Address string
	}
	// SocketsSeen says what a look at a service's held sockets has found.
	SocketsSeen struct {
		Service string
		// Address is the socket on which clients have waited longest with none being accepted,
		// and UnservedSince is when that began. Both are zero if no client waits.
		Address       string
		UnservedSince time.Time
		// IsClosed means that no process of the service has that socket open.
		IsClosed bool
		// Err says that a socket's path hangs, or that another program has taken it.
		Err error
	}
	// Probed is the result of a test of readiness. A nil Err means ready.
	Probed struct {
		Process ProcessID
		Err     error
	}
	// Extended says that a starting process has asked for more time.
	Extended struct {
		Process ProcessID
		By      time.Duration
	}
	// WatchdogFed says that a process has sent WATCHDOG=1.
	WatchdogFed struct{ Process ProcessID }
	// MemorySeen is one sample of a process that WatchMemory has named. Of the samples that are within the limit, only
	// the first after one that was not need be given.
	MemorySeen struct {
		Process ProcessID
		Bytes   int64
	}
	// Exited says that a process's leader has ended.
	Exited struct {
		Process    ProcessID
		Exit       process.Exit
		GroupAlive bool
		// OutOfMemory means that the kernel is known to have killed it.
		OutOfMemory bool
		Output      Output
	}
	// Followed says that a background server which the leader left behind has taken its place.
	Followed struct {
		Process ProcessID
		Pid     int
	}
	// StopCommandEnded answers RunStop.
	StopCommandEnded struct {
		Process ProcessID
		Command CommandResult
	}
	// Emptied says that a group whose leader had ended has no members left.
	Emptied struct {
		Process ProcessID
		// Failure is how one of them ended, if not with code 0.
		Failure process.Exit
		Output  Output
	}
	// Escaped says that a descendant has left a process's group, and still runs after that group has ended.
	Escaped struct {
		Service string
		Pid     int
		Program string
	}
	// EscapedKilled answers KillEscaped, if there was something to kill.
	EscapedKilled struct {
		Service string
		Count   int
	}
)

// These inputs are about the traffic of services with "proxy".
type (
	// Drained answers Drain.
	Drained struct{ Process ProcessID }
	// WorkCut says what a process still had open when it was first asked to end, if it had anything.
	WorkCut struct {
		Process               ProcessID
		Requests, Connections int
	}
	// PortTaken says that another program listens on a private port of a process that has not been ready yet.
	PortTaken struct {
		Process ProcessID
		Port    int
	}
	// PrivatePortsSeen says whether a serving process refuses the clients that it is given.
	PrivatePortsSeen struct {
		Process ProcessID
		// Refusing is a private port that it has closed, or 0.
		Refusing int
	}
	// ErrorsSeen gives the state of the count that a Route has asked for.
	ErrorsSeen struct {
		Process         ProcessID
		ErrorCount      uint64
		Replies, Errors int
		// SiblingReplies and SiblingErrors are the counts of the other copies that have the same revision on trial.
		SiblingReplies, SiblingErrors int
		// OldShare is the recent share of errors of the last process that served while not on trial, from 0 to 1.
		// OldReplies is how many replies it rests on.
		OldShare, OldReplies float64
	}
	// ErrorsSettled gives the recent errors of a process that has ceased to serve, and was not on trial.
	ErrorsSettled struct {
		Service, Hash string
		ErrorShare
	}
	// ClientsShed says that a proxied port has turned clients away.
	ClientsShed struct {
		Service, Port string
		Why           proxy.Trouble
	}
)

// Reading is what was found on disk for one config.
type Reading struct {
	Config *plan.Config
	// Revision is nil after an error, and before the first reading.
	Revision *plan.Revision
	Err      error
	// Created means that a job's "creates" path exists.
	Created bool
}

// CommandResult is how one of a service's further commands ended. Its zero value is a success.
type CommandResult struct {
	Exit   process.Exit
	Output Output
	// Err is why it could not be run, or was cut short.
	Err error
}

func (r CommandResult) failed() bool { return r.Err != nil || r.Exit.Code != 0 }

// Output is the last lines that a process wrote.
type Output struct {
	Lines []string
	// More means that others came before them.
	More bool
}

func (Tick) apply(*Core) {}

func (Cleared) apply(c *Core) {
	c.cleared = true
	for _, first := range c.services {
		c.touchCopies(first.shared)
	}
}
