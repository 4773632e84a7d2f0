package supervise

import (
	"cmp"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// View is what other parts of the daemon may know of a service. It is about the
// process that serves, or last did.
type View struct {
	checkrules.Service
	// Exit is how the process ended, if nobody asked it to.
	Exit *process.Exit
}

// publish tells readers and other managers of any change to the service.
func (c *Core) publish(s *service) {
	if status := s.status(); status != s.current {
		s.current = status
		s.since = c.now
	}
	unready := s.config.HealthReady && !s.removed && !s.anyCopy((*service).isReadyOrDone)
	if unready != s.unready {
		s.unready = unready
		if unready {
			c.unready++
		} else {
			c.unready--
		}
	}
	if view := s.deriveView(); view != s.view {
		c.emit(ServiceChanged{view})
		s.view = view
	}
}

// Ready reports whether each service with "health: ready" is ready or done.
func (c *Core) Ready() bool { return c.unready == 0 }

func (s *service) isReadyOrDone() bool {
	if s.scheduled() {
		return !s.schedule.failure.isFailure() && !s.retry.neverStarted
	}
	isReady := s.runs() && s.serving().phase == ready
	return s.outcome.done() || isReady
}

func (s *service) deriveView() View {
	v := emptyView(s.name, s.replica)
	v.Restartable = s.restartable()
	v.StoppedOnRequest = s.stoppedOnRequest()
	v.IsBeingReplaced = s.awaitsStart() && s.next.replaces && s.retry.state == noRetry
	v.GoalIsUp = s.goal.up
	v.IsRolling = s.roll.isUnderWay
	switch {
	case s.hasSiblings() && !s.isJudgedByChecks():
		// A copy that is at rest must not keep a check in force that came with a revision which no copy runs.
		v.OwnConfig = s.overview.ownChecks
	case s.keepsOwnChecks():
		v.OwnConfig = s.latest.revision.Config
	}
	p := s.latest
	if p == nil {
		return v
	}
	v.Generation = p.generation
	v.PrivatePorts = p.revision.PrivatePorts()
	v.StartedAt = p.startedAt
	if p.leader {
		v.MainPid = p.mainPid
	}
	v.RestartedBy = p.startedBy.check()
	v.Deliberate = p.deliberate
	hasTrial := p.changesOnTrial().Undoable()
	v.NewRevision = len(p.startedBy.changed) > 0 || hasTrial
	v.TookOver = p.tookOver
	v.Reloads = p.reloads
	v.RevisionReloads = p.revisionReloads
	v.Alive = p.live()
	v.AwaitingReady = p.phase == starting && p.ready.Declared() && !p.isJob() && !p.overdue
	v.Ready = p.phase == ready
	v.OnTrial = p.live() && hasTrial
	v.HoldsUpRoll = p.holdsUpRoll()
	v.SharesSocket = s.replacement() != nil && sharesSocket(p.revision.Config, s.replacement().revision.Config)
	v.Suspicion = s.suspicion()
	v.SuspectUntil = s.suspects.until
	if last := s.lastExit; last != nil && last.of == p && !last.asked {
		v.Exit = &last.Exit
	}
	return v
}

// keepsOwnChecks reports whether the latest process is judged by the checks of its own revision, and not by the
// plan's. That is so whenever the process is meant to serve on although the plan has moved ahead. With no "update"
// policy, that is the case only once the new revision has been refused, or has to wait.
func (s *service) keepsOwnChecks() bool {
	p := s.latest
	if p == nil || s.removed || !s.goal.up || p.revision.Config == s.config {
		return false
	}
	wasRefused := s.rejected != nil || s.unreadable != nil || p.isFallback
	return s.mayRunOldConfig() || wasRefused || s.updateWaits()
}

// isJudgedByChecks reports whether a copy has a process, is to have one, or would be given one by a failing check.
func (s *service) isJudgedByChecks() bool {
	return s.serving() != nil || s.meantToRun() || s.restartable()
}

// configOfOwnChecks returns the config whose checks judge the copies that are not at rest. It returns nil if there are
// no such copies, or if the plan's checks judge any of them.
func (sh *shared) configOfOwnChecks() (config *plan.Config) {
	for _, s := range sh.copies {
		switch {
		case !s.isJudgedByChecks():
		case !s.keepsOwnChecks():
			return nil
		default:
			config = s.latest.revision.Config
		}
	}
	return config
}

// EmptyView returns the view of a service that has never run.
func EmptyView(name string) View { return emptyView(name, 0) }

func emptyView(name string, replica int) View {
	return View{Service: checkrules.Service{Name: name, Replica: replica}}
}

// status maps the service's state to the four words that upstream's clients know.
func (s *service) status() client.ServiceStatus {
	leads := s.latest != nil && s.latest.leader
	switch p := s.serving(); {
	case p != nil && p.leader, leads && s.latest.phase == unkillable:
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

// Serving returns the processes that signals for a service go to, which is one for each copy that runs.
func (c *Core) Serving(name string) (ids []ProcessID) {
	if c.services[name] == nil {
		return nil
	}
	for _, s := range c.services[name].copies {
		// A process that the daemon could not stop still runs, and a signal to it must fail for its true reason.
		if p := s.latest; p != nil && p.leader && p.phase != stopping && p.phase != killed {
			ids = append(ids, p.id)
		}
	}
	return ids
}

// RevisionOf returns what a process was spawned or last reloaded with.
func (c *Core) RevisionOf(id ProcessID) *plan.Revision { return c.processes[id].revision }

// NumberOf returns the number of a process's copy, or nil if its service has no "replicas".
func (c *Core) NumberOf(id ProcessID) *int { return c.processes[id].service.number() }

// Context is what a command needs in order to run in the context of one copy of a service.
type Context struct {
	// Config is nil if the plan does not have the service.
	Config *plan.Config
	// Revision supplies the environment. It is nil if the config's files must be read first.
	Revision *plan.Revision
	// Running is the revision of the live process, or nil.
	Running *plan.Revision
}

// Context returns the context of a copy, or of the first if there is no such copy.
func (c *Core) Context(name string, replica int) Context {
	s := cmp.Or(c.findCopy(name, replica), c.services[name])
	if s == nil || s.removed {
		return Context{}
	}
	context := Context{Config: s.config, Revision: s.wanted}
	if s.latest != nil && s.latest.live() {
		context.Running = s.latest.revision
		if s.mayRunOldConfig() || s.rejected != nil || s.keepsOwnChecks() {
			context.Revision = context.Running
		}
	}
	return context
}
