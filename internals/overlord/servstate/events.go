package servstate

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// event is something that happens to a service. Each has one method in
// machine.go, requests.go or endings.go, which answers it in every phase.
type event interface{ happen(*transition) }

// Requests.
type (
	startAsked struct {
		ticket ticket
		cause  cause
		// named means that someone asked for this very service: its backoff
		// starts over, and a job that is done runs again.
		named bool
		// For a job: the config that it would run with, and whether what it
		// creates exists.
		want    *plan.Effective
		created bool
	}
	stopAsked struct {
		ticket ticket
		cause  cause
	}
	// claimed says that a replan wants the service up, whatever it finds.
	claimed struct{ ticket ticket }
	// doomed says that a replaceAsked for one process will follow.
	doomed struct {
		ticket ticket
		gen    uint64
	}
	// replaceAsked stops one process, for a start that will follow.
	replaceAsked struct {
		gen   uint64
		cause cause
	}
	reloadAsked struct {
		ticket ticket
		gen    uint64
		want   *plan.Effective
	}
	// abortAsked kills the start that a request made, if it is still under way.
	abortAsked struct{ ticket ticket }
	// deferred says why a request has not started the service.
	deferred struct {
		ticket ticket
		repose repose
		detail string
		by     string // the service that it waits for, if any
		late   bool   // that service is past its ready timeout
	}
	// replanned says that the plan has a new way for the service to be ready.
	replanned struct{}
	// retimed says that the plan has a new kill-delay, a new backoff, or both.
	retimed struct{ backoff bool }
	vetted  struct{ verdict verdict }
	// lapsed says that the config which a preflight refused is no longer the plan's.
	lapsed       struct{ config *plan.Effective }
	checkTripped struct {
		gen    uint64
		action plan.Action
		cause  cause
	}
)

// News of the process.
type (
	// prepared carries the config to spawn with. After a failed preflight that
	// is the old one.
	prepared struct {
		attempt uint64
		from    *plan.Config
		config  *plan.Effective
		verdict *verdict
		err     error
	}
	spawned struct {
		config *plan.Effective
		pid    int
	}
	spawnFailed struct{ err error }
	// probed is the result of a test of readiness; nil means ready.
	probed struct {
		gen uint64
		err error
	}
	exited struct {
		exit       process.Exit
		groupAlive bool
		output     tail
	}
	groupGone  struct{}
	timerFired struct{}
)

// effect is something that a transition wants done. The owner does it, in effects.go.
type effect interface{ apply(*owner) }

// Effects on the process. Setting the timer cancels its last deadline.
type (
	prepare       struct{ guarded bool }
	spawn         struct{ config *plan.Effective }
	watchReady    struct{ ready plan.Readiness }
	signalLeader  struct{ signal unix.Signal }
	signalGroup   struct{ signal unix.Signal }
	setTimer      struct{ after time.Duration }
	cancelPending struct{} // the timer, a preparation, a test of readiness
	shutDown      struct{ ending Ending }
)

// Effects on those who wait. The asker is whoever sent the event at hand.
type (
	answer struct {
		note string
		err  error
	}
	tellAsker    struct{ note string }
	waitForStart struct{}
	waitForStop  struct{}
	tellStarters struct{ note string }
	tellStoppers struct{ note string }
	settleStart  struct{ err error }
	settleStop   struct{ err error }
	// abandonStart answers whoever still waits for a service that has come to rest.
	abandonStart struct{}
	// startIsLate fails the waiters' tasks, but keeps them waiting.
	startIsLate struct{ err error }
)

// Effects on the record.
type (
	logLine  struct{ text string }
	warn     struct{ text string }
	remember struct {
		event  client.HistoryEvent
		reason string
		output tail
	}
)

// Ending is a service's or a check's demand that the daemon exit.
type Ending struct {
	Code   int
	Reason string
}

// The daemon's exit codes.
const (
	exitSuccess       = 0
	exitServiceFailed = 10
	exitCheckFailed   = 11
)
