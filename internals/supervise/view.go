package supervise

import (
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// View is what other parts of the daemon may know of a service. It is about the
// process that serves, or last did.
type View struct {
	Name string
	// Config is what that process was started with; nil before the first.
	Config *plan.Config
	// RejectedConfig is a newer config that has failed, or nil.
	RejectedConfig *plan.Config
	// Generation numbers the service's processes, from 1.
	Generation uint64
	StartedAt  time.Time
	// Reload changes each time that it is reloaded.
	Reload uint64
	// RestartedBy is the check that caused the start, if one did.
	RestartedBy string
	// Exit is how it ended, if nobody asked it to.
	Exit *process.Exit

	// Deliberate means that the start was asked for, or had a new config. So its checks
	// forget their restarts in a row, and the grace time that those had earned.
	Deliberate bool
	Alive      bool
	// AwaitingReady holds until a declared "ready" is met or has timed out.
	AwaitingReady bool
	Ready         bool
	// Restartable means that a failing check would restart it now.
	Restartable      bool
	StoppedOnRequest bool
	// Wanted means that a request has asked for it to run, and none has stopped it since.
	Wanted bool
}

// publish tells readers and other managers of any change to the service.
func (c *Core) publish(s *service) {
	if status := s.status(); status != s.current {
		s.current = status
		s.since = c.now
	}
	if unready := s.config.HealthReady && !s.removed && !s.isReadyOrDone(); unready != s.unready {
		s.unready = unready
		if unready {
			c.unready++
		} else {
			c.unready--
		}
	}
	if view := s.deriveView(); view != s.view {
		c.emit(ServiceChanged{s.view, view})
		s.view = view
	}
}

// Ready reports whether each service with "health: ready" is ready or done.
func (c *Core) Ready() bool { return c.unready == 0 }

func (s *service) isReadyOrDone() bool {
	if s.scheduled() {
		return !s.schedule.failure.isFailure() && !s.retry.neverStarted
	}
	return s.outcome.done() || s.runs() && s.serving().phase == ready
}

func (s *service) deriveView() View {
	v := View{Name: s.name, Restartable: s.restartable(), StoppedOnRequest: s.stoppedOnRequest(), Wanted: s.goal.up}
	p := s.latest
	if p == nil {
		return v
	}
	v.Config = p.config.Config
	v.Generation = p.generation
	v.StartedAt = p.startedAt
	v.Reload = p.reloads
	v.RestartedBy = p.startedBy.check()
	v.Deliberate = p.deliberate
	v.Alive = p.live()
	v.AwaitingReady = p.phase == starting && p.ready.Declared() && !p.isJob() && !p.overdue
	v.Ready = p.phase == ready
	if s.rejected != nil && s.rejected.config.Hash != p.config.Hash {
		v.RejectedConfig = s.rejected.config.Config
	}
	if last := s.lastExit; last != nil && last.of == p && !last.asked {
		v.Exit = &last.Exit
	}
	return v
}

// status maps the service to the four words that clients know.
func (s *service) status() client.ServiceStatus {
	leads := s.latest != nil && s.latest.leader
	switch p := s.serving(); {
	case p != nil && p.leader:
		return client.ServiceActive
	case p != nil && p.phase == spawning && s.current != client.ServiceActive:
		return s.current
	case p == nil && s.retry.state != noRetry && !leads:
		return client.ServiceBackoff
	case s.outcome.kind == failed, s.outcome.kind == gaveUp:
		return client.ServiceError
	}
	return client.ServiceInactive
}

// Serving returns the process that signals for a service go to, and the config
// that it runs. The id is 0 if its leader has exited, and the config nil if none is live.
func (c *Core) Serving(name string) (ProcessID, *plan.Revision) {
	s := c.services[name]
	if s == nil || s.latest == nil || !s.latest.live() {
		return 0, nil
	}
	if !s.latest.leader {
		return 0, s.latest.config
	}
	return s.latest.id, s.latest.config
}

// Planned returns a service's config, which is nil if the plan has none, and that
// config with the last reading of its files, which is nil if there is none.
func (c *Core) Planned(name string) (*plan.Config, *plan.Revision) {
	if s := c.services[name]; s != nil && !s.removed {
		return s.config, s.want
	}
	return nil, nil
}
