package supervise

import (
	"slices"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// maxPreflights bounds how often a preflight runs again because the files have changed under it.
const maxPreflights = 3

// work is a reading, a preflight or a reload that is under way for a service.
type work struct {
	id   WorkID
	kind workKind
	// revision is what a preflight or a reload is for. It is nil for a reading.
	revision *plan.Revision
}

type workKind uint8

const (
	reading workKind = iota
	preflighting
	reloading
	// reloadingBack is the reload of a process's own files that follows a bad reload or an outside edit.
	reloadingBack
)

// is reports whether w, which may be nil, is of the given kind.
func (w *work) is(kind workKind) bool { return w != nil && w.kind == kind }

// writesFiles reports whether w, which may be nil, puts a revision's files in place.
func (w *work) writesFiles() bool { return w != nil && w.kind != reading }

func (c *Core) beginWork(s *service, kind workKind, revision *plan.Revision) WorkID {
	s.work = &work{id: WorkID(c.newID()), kind: kind, revision: revision}
	c.work[s.work.id] = s
	if revision != nil {
		s.files.noteWrite(revision)
	}
	return s.work.id
}

// endWork returns work that has been answered, and its service. Both are nil if the work was cancelled.
func (c *Core) endWork(id WorkID) (*service, *work) {
	s := c.work[id]
	if s == nil {
		return nil, nil
	}
	w := s.work
	s.work = nil
	delete(c.work, id)
	c.touch(s)
	return s, w
}

func (c *Core) cancelWork(s *service) {
	if s.work == nil {
		return
	}
	if s.work.kind != reading {
		c.emit(Cancel{s.work.id})
	}
	c.endWork(s.work.id)
}

// cancelOutdatedWork drops work whose result a new request must not be given.
func (c *Core) cancelOutdatedWork(s *service) {
	c.cancelOutdatedPreflight(s)
	if s.work.is(reading) {
		// The reading could miss a write that came before the request.
		c.cancelWork(s)
	}
}

// cancelOutdatedPreflight drops the preflight of a revision that a new request has replaced.
func (c *Core) cancelOutdatedPreflight(s *service) {
	if s.work.is(preflighting) && s.wanted != nil && !haveSamePreflight(s.work.revision, s.wanted) {
		s.preflights = 0
		c.cancelWork(s)
	}
}

// haveSamePreflight reports whether a preflight of one revision says all that a preflight of the other would. The
// preflight command is not hashed, so it is compared as well.
func haveSamePreflight(a, b *plan.Revision) bool {
	return a.Hash == b.Hash && slices.Equal(a.Preflight, b.Preflight)
}

// read returns a reading of each config that was made for this step. If one is missing, it asks for them all, and
// returns nil.
func (c *Core) read(s *service, configs ...*plan.Config) (readings []Reading) {
	for _, config := range configs {
		i := slices.IndexFunc(s.readings, func(r Reading) bool { return r.Config == config })
		switch {
		case !needsReading(config):
			readings = append(readings, Reading{Config: config, Revision: config.With(plan.Contents{})})
		case i >= 0:
			readings = append(readings, s.readings[i])
		default:
			c.emit(ReadFiles{c.beginWork(s, reading, nil), configs})
			return nil
		}
	}
	return readings
}

func needsReading(config *plan.Config) bool { return config.HasFiles() || config.Creates != "" }

func (in FilesRead) apply(c *Core) {
	if r := c.requests[RequestID(in.ID)]; r != nil {
		c.finishReplan(r, in.Readings)
	} else if s, _ := c.endWork(in.ID); s != nil {
		s.readings = in.Readings
	}
}

// approval is the revision that last passed its preflight.
type approval struct {
	revision *plan.Revision
	// provisional means that the revision's program is missing, but that a predecessor may yet supply it.
	provisional bool
	// portsBusy means that the revision's sockets can be opened only once the old process has gone.
	portsBusy bool
}

// covers reports whether the wanted revision needs no further preflight.
func (a approval) covers(wanted *plan.Revision, awaitsPredecessor bool) bool {
	isStillProvisional := a.provisional && !awaitsPredecessor
	if a.revision == nil || isStillProvisional || !slices.Equal(a.revision.Preflight, wanted.Preflight) {
		return false
	}
	// Only a preflight command looks into watched files, so without one a change to them needs no new run.
	changeIsUnseen := wanted.Preflight == nil && wanted.ChangedFrom(a.revision).OnlyWatched()
	return a.revision.Hash == wanted.Hash || changeIsUnseen
}

// awaitsPredecessor reports whether an update has yet to wait for a service that its request starts.
func (s *service) awaitsPredecessor() bool { return s.update != nil && s.update.wait.closed() }

// predecessorMaySupply reports whether a revision's missing program may be made by a service that the same request
// starts first. Once the revision has been refused, only a job is trusted with that. The retries of a server's own
// failing update would otherwise have this service stopped in vain each time.
func (s *service) predecessorMaySupply(revision *plan.Revision) bool {
	if !s.awaitsPredecessor() {
		return false
	}
	wasRefused := s.rejected.is(preflightFailed) && s.rejected.isOf(revision)
	isAwaitedJob := func(e edge) bool {
		return s.update.with[e.to] && e.to.config.Job && e.to.outlook.obstacle.closed()
	}
	return !wasRefused || slices.ContainsFunc(s.predecessors, isAwaitedJob)
}

// preflight begins the preflight of the wanted revision. If the files have changed under too many runs, it fails the
// preflight instead, and reports true.
func (c *Core) preflight(s *service, wanted *plan.Revision) bool {
	s.preflights++
	if s.preflights > maxPreflights {
		c.failPreflight(s, wanted, errKeepsChanging)
		return true
	}
	if s.update != nil && s.update.own == reload && s.newest() != nil {
		// The process keeps its private ports. Any other preflight gets ports of its own.
		wanted = s.newest().withOwnPorts(wanted)
	}
	id := c.beginWork(s, preflighting, wanted)
	effect := Preflight{ID: id, Revision: wanted.AsCopy(s.replica), ToStop: s.processToSignal()}
	if len(wanted.HeldSockets()) > 0 {
		effect.Leaving = []string{s.name}
		for _, other := range c.vacating {
			effect.Leaving = append(effect.Leaving, other.name)
		}
	}
	c.emit(effect)
	return false
}

// processToSignal returns the process that an update must end by a signal before it starts another, or 0. If that
// signal were refused, the services that had been stopped first would stay down, and so would a proxied port.
func (s *service) processToSignal() ProcessID {
	u, p := s.update, s.serving()
	if u == nil || p == nil || s.config.StopCommand != nil || s.config.StopSignal == 0 {
		return 0
	}
	if u.own != restart || s.updateOrder() == plan.StartFirst {
		return 0
	}
	return p.id
}

func (in Preflighted) apply(c *Core) {
	s, w := c.endWork(in.ID)
	if s == nil {
		return
	}
	mayYetBeRunnable := in.FixableOnDisk && s.predecessorMaySupply(w.revision)
	switch {
	case in.Unstoppable != nil:
		c.failPreflight(s, w.revision, errUnstoppable(in.Unstoppable))
	case in.Unrunnable != nil && !mayYetBeRunnable:
		c.failPreflight(s, w.revision, errUnrunnable(in.Unrunnable))
	case in.Command.failed():
		c.failPreflight(s, w.revision, errCommand("preflight", in.Command))
	default:
		s.approval = approval{w.revision, in.Unrunnable != nil, in.PortsBusy}
		isRenewal := s.update != nil && s.update.keepsRevision
		if s.rejected.is(preflightFailed) && !isRenewal {
			s.rejected = nil
		}
	}
}

// failPreflight keeps the old process or, if that has gone, brings back its revision.
func (c *Core) failPreflight(s *service, revision *plan.Revision, err error) {
	if s.update != nil && s.update.keepsRevision {
		c.sayNotRenewed(s, err)
		c.dropUpdate(s)
		return
	}
	isRetry := s.rejected.is(preflightFailed) && s.rejected.isOf(revision)
	// A mount that hangs for a while is nothing against the revision that already runs.
	alreadyRuns := s.update != nil && s.newest() != nil && s.newest().revision.Hash == revision.Hash
	if !alreadyRuns || !process.IsTransient(err) {
		s.rejected = &rejection{kind: preflightFailed, revision: revision, at: c.now, err: err}
	}
	if s.config.AutoReplan || process.IsShortage(err) {
		c.retryUpdateLater(s, err)
	} else if s.preflightIsOwed() {
		// A retry may still be owed for an earlier fault, but the wanted revision has now failed by its own.
		s.updateRetry = updateRetry{}
	}
	s.approval = approval{}
	s.preflights = 0
	c.sayPreflightFailed(s, err, isRetry)
	if s.update != nil {
		c.failUpdate(s, err)
		return
	}
	s.next.fallsBack = s.serving() == nil
	c.endStartTasks(s, err)
	c.stopRoll(s, err)
}
