package supervise

import (
	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// Effect is something that the core wants done.
type Effect interface{ isEffect() }

// These effects act on processes, files and sockets.
type (
	// ReadFiles reads the files of configs afresh. FilesRead answers it.
	ReadFiles struct {
		ID      WorkID
		Configs []*plan.Config
	}
	// Preflight precedes every update. It sees whether a config could start, opens
	// its sockets, and runs its "preflight" command if it has one. Preflighted answers it.
	Preflight struct {
		ID       WorkID
		Revision *plan.Revision
		// Leaving names the services whose ports will be free once they have stopped.
		Leaving []string
		// ToStop is the process that a signal must end before the new one can start, or 0.
		ToStop ProcessID
	}
	// RunReload runs a config's reload command, or else sends its reload signal. Reloaded answers it.
	RunReload struct {
		ID       WorkID
		Process  ProcessID
		Revision *plan.Revision
		MainPid  int
	}
	// RunStop runs a process's stop-command, whose WorkID is the process's id. StopCommandEnded answers it.
	RunStop struct {
		Process  ProcessID
		Revision *plan.Revision
		Argv     []string
		// AfterFiles means that the command must wait for the PutFiles that comes just before it.
		AfterFiles bool
		MainPid    int
	}
	// PutFiles puts a revision's declared files in place. A nil Revision takes the service's files away. FilesPut
	// answers it. Preflight, RunReload and Spawn also do this for their revision, before anything else.
	PutFiles struct {
		Service  string
		Revision *plan.Revision
	}
	// Cancel ends a command whose answer is no longer wanted, or cuts short a stalled spawn.
	Cancel struct{ ID WorkID }
	// FindPorts asks which services hold ports. PortsFound answers it.
	FindPorts struct{}
	// KeepSockets closes the sockets that are held for a service, but for those listed.
	KeepSockets struct {
		Service   string
		Addresses []string
	}
	// Spawn starts a process. Spawned answers it, and Exited and Emptied follow.
	Spawn struct {
		Process  ProcessID
		Revision *plan.Revision
		// Replica is the number of the process's copy, or nil if the service has no "replicas".
		Replica *int
	}
	// WatchMemory has the memory of a process and its descendants sampled, unless Limit is 0. MemorySeen answers it.
	WatchMemory struct {
		Process ProcessID
		Limit   int64
	}
	// PollReadiness polls a process's readiness in place of any earlier way. The zero Ready
	// only ends the polling, and so does one that needs none. Probed answers it.
	PollReadiness struct {
		Process ProcessID
		Ready   plan.Readiness
		// Check is the definition to probe by. It is nil if the one that is in force will do.
		Check *plan.CheckConfig
	}
	// Route says where the clients of a service's proxied ports go from now on. It must take effect before any later
	// effect does. Each copy of a service has a route of its own, and the clients are shared among them.
	Route struct {
		Service string
		Replica int
		// To is 0 while no process is ready.
		To ProcessID
		// IsFailing means that the process fails a check, and gets clients only if those of all copies do.
		IsFailing bool
		// ClientsWait is false if no process is to come, so that a client which finds none is turned away at once.
		ClientsWait bool
		// ErrorCount, unless it is 0, asks for ErrorsSeen after each error of the process. Each new number begins a
		// new count.
		ErrorCount uint64
		// Hash is that of the revision which the process has loaded.
		Hash string
		// OwesReload means that the process still serves a revision that has failed, and is yet to reload that one.
		OwesReload bool
	}
	// Drain waits for the open work of a process that gets no more traffic. Drained answers it.
	Drain struct{ Process ProcessID }
	// Signal asks a process's group to end. Signal 0 sends nothing, and only says that the
	// group is expected to end. SignalRefused answers it, if the kernel refuses.
	Signal struct {
		Process ProcessID
		Signal  unix.Signal
	}
	// KillEscaped kills the descendants that have left the group of a process which has ended. It must be done before
	// any later Spawn of the service.
	KillEscaped struct {
		Service string
		Mark    process.Mark
	}
)

// These effects tell others what has happened, and must be delivered in order.
type (
	// Accepted answers a request. Its change has been opened, if it has one.
	Accepted struct{ Request RequestID }
	// Refused answers a request that has changed nothing.
	Refused struct{ Err error }
	// ChangeOpened begins the record of a request.
	ChangeOpened struct {
		Request   RequestID
		Kind      client.ChangeKind
		Summary   string
		Services  []string
		Abortable bool
	}
	// ChangeDescribed says what a replan has turned out to touch.
	ChangeDescribed struct {
		Request  RequestID
		Summary  string
		Services []string
	}
	// ChangeEnded follows the end of a request's last task.
	ChangeEnded struct{ Request RequestID }
	// TaskAdded adds a task to a change.
	TaskAdded struct {
		Task    TaskID
		Request RequestID
		Kind    client.ChangeKind
		Summary string
	}
	// TaskStarted says that a task no longer waits for its turn.
	TaskStarted struct{ Task TaskID }
	// TaskLogged adds to a task's log.
	TaskLogged struct {
		Task TaskID
		Text string
	}
	// TaskEnded makes a task final: failed, held, or else done.
	TaskEnded struct {
		Task TaskID
		Err  error
		Held bool
	}

	// Log is a line for the daemon's log.
	Log struct{ Text string }
	// Warn is a warning notice.
	Warn struct{ Text string }
	// Remember is an entry for the history, less its time.
	Remember struct{ Entry client.HistoryEntry }
	// GroupChanged says that a process group has begun, or is empty.
	GroupChanged struct {
		Config *plan.Config
		Group  int
		Empty  bool
	}
	// PlanAdopted says that the core has taken up a plan. The views of the same step already reflect it.
	PlanAdopted struct{ Plan *plan.Plan }
	// PinPorts asks for a plan with a pin added or ended.
	PinPorts struct{ Pin plan.Pin }
	// SaveRevisions says what the next daemon needs to know of a service. A nil LastGood means that there
	// is nothing to keep.
	SaveRevisions struct {
		Service  string
		LastGood *plan.Revision
		// LastGoodChanged is false if only the other fields are news.
		LastGoodChanged bool
		Rejection       SavedRejection
		Errors          ErrorShare
	}
	// ServiceChanged says that a service's view has changed.
	ServiceChanged struct{ After View }
	// Forgotten says that a service has left the plan, and that nothing of it runs.
	Forgotten struct{ Last View }
	// Ending is a service's or a check's demand that the daemon exit.
	Ending struct {
		Code   int
		Reason string
		// LastOutput tells what the service last wrote, in whole lines. It may be empty.
		LastOutput string
	}
)

func (ReadFiles) isEffect()     {}
func (Preflight) isEffect()     {}
func (RunReload) isEffect()     {}
func (RunStop) isEffect()       {}
func (PutFiles) isEffect()      {}
func (Cancel) isEffect()        {}
func (FindPorts) isEffect()     {}
func (KeepSockets) isEffect()   {}
func (Spawn) isEffect()         {}
func (PollReadiness) isEffect() {}
func (WatchMemory) isEffect()   {}
func (Route) isEffect()         {}
func (Drain) isEffect()         {}
func (Signal) isEffect()        {}
func (KillEscaped) isEffect()   {}

func (Accepted) isEffect()        {}
func (Refused) isEffect()         {}
func (ChangeOpened) isEffect()    {}
func (ChangeDescribed) isEffect() {}
func (ChangeEnded) isEffect()     {}
func (TaskAdded) isEffect()       {}
func (TaskStarted) isEffect()     {}
func (TaskLogged) isEffect()      {}
func (TaskEnded) isEffect()       {}
func (Log) isEffect()             {}
func (Warn) isEffect()            {}
func (Remember) isEffect()        {}
func (GroupChanged) isEffect()    {}
func (PlanAdopted) isEffect()     {}
func (PinPorts) isEffect()        {}
func (SaveRevisions) isEffect()   {}
func (ServiceChanged) isEffect()  {}
func (Forgotten) isEffect()       {}
func (Ending) isEffect()          {}
