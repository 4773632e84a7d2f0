package supervise

import (
	"slices"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// maxPreflights bounds how often a preflight runs again because the files have changed under it.
const maxPreflights = 3

// work is a reading, a preflight or a reload command that is under way for a service.
type work struct {
	id WorkID
	// config is what a command runs for. It is nil for a reading.
	config  *plan.Revision
	reloads bool
}

func (w *work) isReload() bool { return w != nil && w.reloads }

func (c *Core) beginWork(s *service, config *plan.Revision) WorkID {
	s.work = &work{id: WorkID(c.newID()), config: config}
	c.work[s.work.id] = s
	return s.work.id
}

// endWork returns the service and the config of work that has been answered, or nil.
func (c *Core) endWork(id WorkID) (*service, *plan.Revision) {
	s := c.work[id]
	if s == nil {
		return nil, nil
	}
	config := s.work.config
	s.work = nil
	delete(c.work, id)
	c.touch(s)
	return s, config
}

func (c *Core) cancelWork(s *service) {
	if s.work == nil {
		return
	}
	if s.work.config != nil {
		c.emit(Cancel{s.work.id})
	}
	c.endWork(s.work.id)
}

// read returns a reading of a config that was made for this step. If there is
// none it asks for one, and returns nil.
func (c *Core) read(s *service, config *plan.Config) *Reading {
	switch {
	case !needsReading(config):
		return &Reading{Config: config, Revision: config.With(plan.Contents{})}
	case s.reading != nil && s.reading.Config == config:
		return s.reading
	}
	c.emit(ReadFiles{c.beginWork(s, nil), []*plan.Config{config}})
	return nil
}

func needsReading(config *plan.Config) bool { return config.HasFiles() || config.Creates != "" }

func (in FilesRead) apply(c *Core) {
	if r := c.requests[RequestID(in.ID)]; r != nil {
		c.finishReplan(r, in.Readings)
	} else if s, _ := c.endWork(in.ID); s != nil {
		s.reading = &in.Readings[0]
	}
}

// approval is the config that last passed its preflight.
type approval struct {
	config *plan.Revision
	// provisional means that its program is missing, but a predecessor may yet supply it.
	provisional bool
	// portsBusy means that its sockets can be opened only once the old process has gone.
	portsBusy bool
}

// covers reports whether a config needs no further preflight. Only a preflight
// command looks into watched files.
func (a approval) covers(want *plan.Revision, awaitsPredecessor bool) bool {
	if a.config == nil || a.provisional && !awaitsPredecessor || !slices.Equal(a.config.Preflight, want.Preflight) {
		return false
	}
	return a.config.Hash == want.Hash || want.Preflight == nil && want.ChangedFrom(a.config).OnlyWatched()
}

// awaitsPredecessor reports whether an update has yet to wait for something that its request starts.
func (s *service) awaitsPredecessor() bool { return s.update != nil && s.update.wait.closed() }

// preflight begins a config's preflight, or gives up on files that keep changing.
// It reports whether it gave up.
func (c *Core) preflight(s *service, want *plan.Revision) bool {
	if s.preflights++; s.preflights > maxPreflights {
		c.failPreflight(s, want, errKeepsChanging)
		return true
	}
	effect := Preflight{ID: c.beginWork(s, want), Config: want}
	if len(want.Listen) > 0 {
		effect.Leaving = []string{s.name}
		for _, other := range c.vacating {
			effect.Leaving = append(effect.Leaving, other.name)
		}
	}
	c.emit(effect)
	return false
}

func (in Preflighted) apply(c *Core) {
	s, config := c.endWork(in.ID)
	switch {
	case s == nil:
	case in.Unrunnable != nil && (!in.FixableOnDisk || !s.awaitsPredecessor()):
		c.failPreflight(s, config, errUnrunnable(in.Unrunnable))
	case in.Command.failed():
		c.failPreflight(s, config, errCommand("preflight", in.Command))
	default:
		s.passed = approval{config, in.Unrunnable != nil, in.PortsBusy}
		if s.rejected != nil && s.rejected.kind == preflightFailed {
			s.rejected = nil
		}
	}
}

// failPreflight keeps the old process or, if that has gone, its config.
func (c *Core) failPreflight(s *service, config *plan.Revision, err error) {
	// A mount that hangs for a while is nothing against the config that already runs.
	alreadyRuns := s.update != nil && s.newest() != nil && s.newest().config.Hash == config.Hash
	if !alreadyRuns || !process.IsTransient(err) {
		s.rejected = &rejection{kind: preflightFailed, config: config, instead: s.fallback(), err: err}
	}
	s.passed = approval{}
	s.preflights = 0
	c.sayPreflightFailed(s, err)
	if s.update != nil {
		c.failUpdate(s, err)
		return
	}
	s.next.oldConfig = s.rejected.instead
	c.endStartTasks(s, err)
}
