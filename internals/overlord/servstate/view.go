package servstate

import (
	"time"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// View is what other parts of the daemon may know of a service.
type View struct {
	Name string
	// Config is what its last process was started with; nil before the first.
	Config *plan.Config
	// Refused is a newer config that failed its preflight, or nil.
	Refused *plan.Config
	// Generation counts its processes.
	Generation uint64
	StartedAt  time.Time
	// Fresh means that the last start was asked for, or had a new config.
	Fresh bool
	// Reload changes each time that it is reloaded with a new config.
	Reload uint64
	// RestartedBy is the check that caused the last start, if one did.
	RestartedBy string
	// Group is its process group, or 0 once that is empty.
	Group int

	Alive bool
	// AwaitingReady holds until a declared "ready" is met or has timed out.
	AwaitingReady bool
	Ready         bool
	// Restartable means that a failing check would restart it now.
	Restartable      bool
	StoppedOnRequest bool
	// Exit is how its last process ended, if nobody asked it to.
	Exit *process.Exit
}

func (s *service) view() View {
	v := View{
		Name:             s.name,
		Generation:       s.gen,
		StartedAt:        s.startedAt,
		Reload:           uint64(s.lastReload),
		Fresh:            s.fresh,
		RestartedBy:      s.startedBy.check,
		Group:            s.group,
		Alive:            s.alive(),
		Ready:            s.phase == running,
		Restartable:      s.alive() || s.phase == failed,
		StoppedOnRequest: s.stoppedOnRequest(),
	}
	if s.active != nil {
		v.Config = s.active.Config
		v.AwaitingReady = s.phase == starting && s.active.Ready.Declared() && !s.active.Job && !s.overdue
	}
	if s.keptOld() {
		v.Refused = s.verdict.config.Config
	}
	if s.lastExit != nil && !s.lastExit.asked && !s.leader {
		v.Exit = &s.lastExit.Exit
	}
	return v
}

// View returns a service's view, which is empty if it has never been started.
func (m *Manager) View(name string) View { return m.snapshotOf(name).view() }
