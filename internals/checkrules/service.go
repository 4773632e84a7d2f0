package checkrules

import (
	"cmp"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// Copy names one copy of a service. A service without "replicas" has only the copy 0.
type Copy struct {
	Service string
	Replica int
}

func (c Copy) compare(other Copy) int {
	return cmp.Or(cmp.Compare(c.Service, other.Service), cmp.Compare(c.Replica, other.Replica))
}

// Service is what checks know of a service, or of one of its copies. It is about the process that serves, or last did.
type Service struct {
	Name    string
	Replica int
	// OwnConfig is the config that the process runs, if the process is to be judged by that config's checks. It
	// is nil if the plan's checks judge the process.
	OwnConfig *plan.Config

	// Generation numbers the service's processes, from 1.
	Generation uint64
	StartedAt  time.Time
	// MainPid is 0 once the process has exited.
	MainPid int
	// PrivatePorts is nil unless the process is behind the proxy.
	PrivatePorts *plan.PrivatePorts
	// RestartedBy is the check that caused the start, if one did.
	RestartedBy string
	// Deliberate means that the start was asked for, or had a new config. The service's checks then forget their
	// restarts in a row, and the grace time that those had earned.
	Deliberate bool
	// NewRevision means that the process is on trial, or has another revision than the process before it.
	NewRevision bool
	// TookOver means that the process was already ready when the process before it was told to stop.
	TookOver bool
	// Reloads counts the reloads of the process. RevisionReloads counts those that began a trial, that a roll waits
	// for, or that went back to the process's own files.
	Reloads, RevisionReloads uint64

	Alive bool
	// AwaitingReady holds until a declared "ready" is met or has timed out.
	AwaitingReady bool
	Ready         bool
	// OnTrial means that a failure of the process would bring back an older revision.
	OnTrial bool
	// SharesSocket means that a newer process accepts from the same held socket, so a probe may reach either.
	SharesSocket bool
	// IsRolling means that the service's copies are taking up a new revision, one after another.
	IsRolling bool
	// HoldsUpRoll means that the process has been reloaded, and that the next copy waits until it is seen to work.
	HoldsUpRoll bool
	// IsBeingReplaced means that the process has been stopped on purpose, and the next one is yet to start.
	IsBeingReplaced bool
	// Restartable means that a failing check would restart the service now.
	Restartable      bool
	StoppedOnRequest bool
	// GoalIsUp means that a request has asked for the service to run, and none has stopped it since.
	GoalIsUp bool

	// Suspicion tells the user which watched files have changed. It explains a failure that comes before
	// SuspectUntil.
	Suspicion    string
	SuspectUntil time.Time
}

func (s Service) copy() Copy { return Copy{s.Name, s.Replica} }

// Failure asks for a check's action on one process of a service.
type Failure struct {
	Copy
	// Generation and RevisionReloads say which process was probed, and what it had loaded.
	Generation, RevisionReloads uint64
	Check                       string
	Action                      plan.Action
	// Reason is the check's own account of its failure, for logs and errors. ConciseReason is the same account
	// as the status and a terminal show it.
	Reason, ConciseReason string
	// PredatesReload means that the failures began before the process was reloaded with its present revision.
	PredatesReload bool
}

// Pending says that a check has yet to pass for a process that is on trial. A trial does not end while one is
// pending, as a revision that no probe has found to work must not take the place of the last good one.
type Pending struct {
	Copy
	// Generation and RevisionReloads say which process is meant, and what it has loaded.
	Generation, RevisionReloads uint64
	Check                       string
}

// Failing says that the last probe of a process has failed.
type Failing struct {
	Copy
	Generation uint64
	Check      string
	// IsProbedAlone means that the probe has told this copy from its siblings. The proxy then gives it no clients.
	IsProbedAlone bool
	// Reason is the concise error of the first probe that failed. It is set only for a copy that is probed alone.
	Reason string
}
