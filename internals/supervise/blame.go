package supervise

import (
	"iter"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// This file decides whose fault a failure was. A revision that fails for a reason outside itself is not rejected,
// but tried again with backoff.

// pardonTime is how long after a rollback the failure of a requirement still excuses the revision. A client often
// dies of a lost connection before the daemon has seen its server exit or fail a check.
const pardonTime = 10 * time.Second

// excuseFor returns why a failure is not the fault of the process's revision. Its kind is noCause if it is.
func (c *Core) excuseFor(p *proc, how failure) cause {
	s := p.service
	switch {
	case how.cause.kind == aborted:
	case how.cause.kind == portTaken:
		// A revision that names another "to" has chosen that port itself.
		isFixed := func(proxy plan.Proxy) bool { return proxy.To == how.cause.port }
		if !slices.ContainsFunc(p.revision.Proxies, isFixed) || !p.changesOnTrial().HasProxy() {
			return cause{kind: notItsPort}
		}
	case process.IsShortage(how.err):
		// A revision that lowers its own limits may have caused the shortage itself.
		if !p.changesOnTrial().HasLimits() {
			return cause{kind: shortage}
		}
	case how.err == nil && s.config.Update.Rollback:
		for required := range s.requirementsInterruptedSince(p.loadedAt) {
			if c.canExcuse(s, p.revision, required.name) {
				return cause{kind: requirementFailed, name: required.name}
			}
		}
	}
	return cause{}
}

// canExcuse reports whether the failure of a requirement excuses a revision. One that the last good revision does
// without is part of the change, and may be what is bad about it. So it excuses each revision only once.
func (c *Core) canExcuse(s *service, revision *plan.Revision, required string) bool {
	return s.excusedHash != revision.Hash || c.lastGoodRequires(s, required)
}

func (c *Core) lastGoodRequires(s *service, required string) bool {
	return s.lastGood == nil || slices.Contains(c.plan.Required(s.lastGood.Requires), required)
}

// noteExcuse records that a revision has been excused.
func (c *Core) noteExcuse(s *service, revision *plan.Revision, excuse cause) {
	if excuse.kind == requirementFailed && !c.lastGoodRequires(s, excuse.name) {
		s.excusedHash = revision.Hash
	}
}

// requirementsInterruptedSince yields the required services that have not served throughout since a time.
func (s *service) requirementsInterruptedSince(since time.Time) iter.Seq[*service] {
	return func(yield func(*service) bool) {
		for required := range related(s, predecessorsOf) {
			p := required.serving()
			hasComeBack := p != nil && p.readyAt.After(since) && !p.tookOver && !required.interruptedAt.IsZero()
			hasComeBack = hasComeBack && !required.hasSiblings()
			wasInterrupted := required.interruptedAt.After(since) || hasComeBack || required.isUnavailable()
			if wasInterrupted && !yield(required) {
				return
			}
		}
	}
}

// isUnavailable reports whether a server that others require is not serving now.
func (s *service) isUnavailable() bool {
	p := s.serving()
	hasEndedItsWork := s.outcome.satisfies() || s.pausesBetweenRuns()
	switch {
	case s.config.Job, s.hasReadySibling():
		return false
	case p == nil && hasEndedItsWork:
		// Those that require it may start, but that does not mean that it answers them.
		return s.isMissedAfterCleanExit()
	}
	return s.down() || p.phase != ready
}

// isMissedAfterCleanExit tells a server, which may well exit with code 0 on a signal, from a service that is used as a
// job or a timer.
func (s *service) isMissedAfterCleanExit() bool {
	isBackSoon := s.pausesBetweenRuns() && s.config.Backoff.Delay < timerDelay
	return isBackSoon || s.config.Ready.Declared() || len(s.config.Ports) > 0
}

// related yields the services that are linked to s by "requires", directly or through others. edgesOf says in
// which direction to look.
func related(s *service, edgesOf func(*service) []edge) iter.Seq[*service] {
	return func(yield func(*service) bool) {
		seen := map[*service]bool{s: true}
		for queue := []*service{s}; len(queue) > 0; queue = queue[1:] {
			for _, e := range edgesOf(queue[0]) {
				if !e.required || seen[e.to] {
					continue
				}
				if !yield(e.to) {
					return
				}
				seen[e.to] = true
				queue = append(queue, e.to)
			}
		}
	}
}

// retryExcused has a revision tried again after a failure that was not its fault.
func (c *Core) retryExcused(p *proc, how failure, excuse cause) {
	s := p.service
	err := errExcused(errNewProcess(p, how, p.awaited()), excuse)
	c.noteExcuse(s, p.revision, excuse)
	c.sayExcused(s, err)
	c.endStartTasks(s, errCannotStart(err))
	switch {
	case s.serving() != nil:
		c.retryUpdateLater(s, err)
	case how.err != nil:
		c.retrySpawn(s, p.startedBy, how.err)
	default:
		c.restartUnlessAtLimit(s, how.cause)
	}
	if s.roll.isUnderWay {
		c.retryUpdateOfAll(s, err)
		c.stopRoll(s, err)
	}
}

// mayBePardoned reports whether a rejection, which may be nil, is recent enough to have been caused by a fault that
// first showed at the given time.
func (r *rejection) mayBePardoned(faultShowedAt time.Time) bool {
	if !r.is(wasRolledBack) || r.aborted {
		return false
	}
	// A reload-command that failed, or a rejection by the last daemon, had nothing to do with the present fault.
	failedWhileRunning := r.process != nil || r.check != ""
	return failedWhileRunning && faultShowedAt.Sub(r.at) <= pardonTime
}

// pardonDependants lifts the recent rejections of the services that require one which has just been found to fail.
func (c *Core) pardonDependants(failed *service, faultShowedAt time.Time) {
	for s := range related(failed, successorsOf) {
		if !s.rejected.mayBePardoned(faultShowedAt) || !c.canExcuse(s, s.rejected.revision, failed.name) {
			continue
		}
		c.pardon(s, cause{kind: requirementFailed, name: failed.name})
	}
}

// pardonVictimsOfShutdown is called when the daemon is told to shut down. A host such as systemd signals all processes
// at once, so a service on trial may have been seen to exit a moment earlier.
func (c *Core) pardonVictimsOfShutdown() {
	const moment = 250 * time.Millisecond
	for s := range c.allCopies() {
		r, last := s.rejected, s.lastExit
		if r == nil || last == nil || last.of != r.process || last.asked || c.now.Sub(r.at) > moment {
			continue
		}
		if last.clean() || last.Code == 128+int(unix.SIGTERM) {
			s.forgetRejection()
		}
	}
}

// markOutdatedRequirement finds a required service whose update could cure a process that has failed, and marks it so
// that the update will call for retryDependants. That is one which does not run its wanted revision, or which has
// failed too. A service whose port the process refers to counts as well, while it has yet to move to that port. The
// result is the service's name, or "".
func (c *Core) markOutdatedRequirement(p *proc) string {
	for required := range related(p.service, predecessorsOf) {
		if q := required.serving(); q != nil && required.wanted != nil && q.revision.Hash != required.wanted.Hash {
			required.outdatedHash = q.revision.Hash
			return required.name
		}
	}
	for required := range p.service.requirementsInterruptedSince(p.loadedAt) {
		if last := required.lastRevision(); last != nil {
			required.outdatedHash = last.Hash
			return required.name
		}
	}
	for _, name := range p.revision.UsesPortsOf() {
		if called := c.services[name]; called != nil && called.isMovingPorts() {
			called.outdatedHash = called.lastGood.Hash
			return name
		}
	}
	return ""
}

// retryDependants is called when a service is ready with its wanted revision. It lifts the rejection of each revision
// that failed beside an older one.
func (c *Core) retryDependants(updated *service) {
	if updated.outdatedHash == "" || updated.outdatedHash == updated.wanted.Hash {
		// This also spares a long chain of services a search at each start.
		return
	}
	updated.outdatedHash = ""
	for s := range c.allCopies() {
		if r := s.rejected; r != nil && r.outdatedRequirement == updated.name {
			c.pardon(s, cause{kind: requirementUpdated, name: updated.name})
		}
	}
}

// pardon lifts a service's rejection, and has the revision tried again soon.
func (c *Core) pardon(s *service, excuse cause) {
	err := errExcused(s.rejected.err, excuse)
	c.noteExcuse(s, s.rejected.revision, excuse)
	c.sayExcused(s, err)
	s.forgetRejection()
	c.retryUpdateOfAll(s, err)
}

func predecessorsOf(s *service) []edge { return s.predecessors }
func successorsOf(s *service) []edge   { return s.successors }

// noteInterruption records that a server's process has ended, has been told to, or has loaded bad files. Any of these
// may take its clients down with it, unless another copy serves them.
func (c *Core) noteInterruption(p *proc, why cause, isFailure bool) {
	s := p.service
	if p.isJob() || p != s.serving() || s.hasReadySibling() {
		return
	}
	s.interruptedAt = c.now
	if isFailure {
		c.pardonDependants(s, c.now.Add(-c.timeToDetect(p, why)))
	}
}

// timeToDetect returns how long a process had been failing by the time that the daemon acted. A server that hangs
// fails its clients at once, but is restarted only after several probes, or after a whole watchdog interval.
func (c *Core) timeToDetect(p *proc, why cause) time.Duration {
	if why.kind == watchdogExpired {
		return p.revision.Watchdog
	}
	if check := c.plan.CheckConfigs[why.check()]; check != nil {
		return time.Duration(check.Threshold-1)*check.Period + check.Timeout
	}
	return 0
}

// suspects are watched files that have just changed. The daemon cannot restore them, so if the service fails, all
// that it can do is name them.
type suspects struct {
	files plan.Changes
	// until is when the change is too long ago to explain a failure. Each failure before then puts it off.
	until time.Time
}

// noteLoad records which watched files differ in the revision that a service is about to load.
func (c *Core) noteLoad(s *service, revision *plan.Revision, isFallback bool) {
	last := s.lastRevision()
	if last == nil || last.Hash == revision.Hash {
		return
	}
	files := revision.ChangedFrom(last).Watched()
	if isFallback && c.now.Before(s.suspects.until) {
		files = union(files, s.suspects.files)
	}
	s.suspects = suspects{files: files}
	c.prolongSuspicion(s)
}

// prolongSuspicion keeps the suspects for as long as the next process may take to start and to finish a trial.
func (c *Core) prolongSuspicion(s *service) {
	if len(s.suspects.files) > 0 {
		s.suspects.until = c.now.Add(s.config.Backoff.Limit + s.config.Ready.Wait + s.config.Update.Monitor)
	}
}
