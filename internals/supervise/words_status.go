package supervise

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/canonical/x-go/strutil/shlex"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

const (
	replanHint = "run: pebble replan"
	fixHint    = "fix it, then " + replanHint
	revertHint = "to undo the last change, run: pebble revert --replan"
)

// trouble is a status reason without the name of its service. Its zero value means that all is well.
type trouble struct {
	status        client.State
	message, hint string
	// next says what the daemon will do about the trouble, and output is what the failed process
	// last wrote. Both are optional, and follow the message.
	next   string
	output Output
}

func newTrouble(status client.State, message, hint string) trouble {
	return trouble{status: status, message: message, hint: hint}
}

// then returns the trouble with what the daemon will do next.
func (t trouble) then(next string) trouble {
	t.next = next
	return t
}

// quoting returns the trouble with a process's last output.
func (t trouble) quoting(output Output) trouble {
	t.output = output
	return t
}

// reason joins the trouble's parts into one message, and also gives them apart for clients that lay them out.
func (t trouble) reason(s *service) client.StatusReason {
	r := client.StatusReason{
		Kind: client.ReasonService, Name: s.name, Service: s.name, Cause: s.troubledBy(), Status: t.status,
		Message: t.message, Next: t.next, Output: t.output.last(linesBelow), Hint: t.hint,
	}
	if t.next != "" {
		r.Message += "; " + t.next
	}
	r.Message += t.output.below()
	if r.Message != t.message {
		r.Summary = t.message
	}
	return r
}

// Reasons says, for each service that is not as planned, what is wrong and what
// happens next.
func (c *Core) Reasons(now time.Time) (reasons []client.StatusReason) {
	required := requirements(c.plan, func(config *plan.Config) bool {
		isWanted := func(s *service) bool { return s.meantToRun() || s.scheduled() }
		return slices.ContainsFunc(c.services[config.Name].copies, isWanted)
	})
	for _, name := range slices.Sorted(maps.Keys(c.services)) {
		s := c.services[name]
		if s.number() != nil {
			reasons = append(reasons, c.reasonsOfCopies(s.shared, now, required[name])...)
			continue
		}
		for _, t := range c.troubles(s, now, required[name]) {
			reasons = append(reasons, t.reason(s))
		}
	}
	return reasons
}

// troubles lists what is wrong with one copy. requirer names a service that requires it, or is "".
func (c *Core) troubles(s *service, now time.Time, requirer string) []trouble {
	// Problems of the process and of the config are reported separately, so that neither hides the other.
	troubles := append([]trouble{s.processTrouble(now, requirer)}, s.configTroubles(now)...)
	troubles = append(troubles, s.socketTroubles(troubles[0])...)
	troubles = append(troubles, s.fileTroubles()...)
	troubles = append(troubles, s.trafficTroubles()...)
	troubles = append(troubles, s.wearTroubles(now)...)
	if c.closing {
		troubles = []trouble{s.shutdownTrouble(now)}
	}
	return slices.DeleteFunc(troubles, func(t trouble) bool { return t.status == "" })
}

// troubledBy names the service that this one waits for, or a requirement that is down, or "".
func (s *service) troubledBy() string {
	if w := s.waitingFor(); w.on != nil && w.kind != forSibling && s.awaitsStart() {
		return w.on.name
	}
	if s.update != nil && s.update.wait.on != nil {
		return s.update.wait.on.name
	}
	for _, e := range s.predecessors {
		if e.required && e.to.outlook.obstacle.closed() {
			return e.to.name
		}
	}
	return ""
}

// processTrouble describes a service that should be running or done, and is not. requirer names a service that
// requires it, or is "".
func (s *service) processTrouble(now time.Time, requirer string) trouble {
	startHint := "run: pebble start " + shlex.Quote(s.name)
	replanStartsIt := s.enabled() && s.config.Schedule == nil
	if replanStartsIt || requirer != "" {
		startHint = replanHint
	}
	retry := "fix it, then " + startHint
	switch p := s.newest(); {
	case s.processIn(unkillable) != nil && !s.waitForOwnProcesses().held:
		return newTrouble(client.StateFailed, "has an old process that "+s.processIn(unkillable).whyUnkillable(), "")
	case s.processIn(unkillable) != nil:
		return newTrouble(client.StateFailed,
			s.processIn(unkillable).whyUnkillable()+", so no new process can start", "")
	case s.skipsRuns() && !s.isRetrying() && !s.wait.held:
		return s.skippedRunsTrouble(now)
	case s.scheduled() && s.schedule.failure.isFailure():
		last := s.schedule.failure
		hint := "to run it now: pebble start " + shlex.Quote(s.name)
		t := newTrouble(client.StateDegraded, "its last run failed: "+last.concise().String(), hint)
		return t.then(s.whatIsNext(now)).quoting(last.lastOutput())
	case s.outcome.kind == failed && !s.outcome.exit.clean():
		message := s.outcome.String() + ", and will not be restarted" + s.unlessCheckFails() + s.suspicionAt(now)
		return newTrouble(client.StateFailed, message, retry).quoting(s.outcome.lastOutput())
	case s.outcome.kind == exitedUnready:
		message := s.lastExit.String() + " before it was ready, and will not be restarted"
		return newTrouble(client.StateDegraded, message, retry)
	case s.outcome.kind == gaveUp:
		return newTrouble(client.StateFailed, s.gaveUp(s.outcome.concise())+s.suspicionAt(now), retry).
			quoting(s.outcome.lastOutput())
	case s.outcome.kind == cannotStart && s.retry.revision == nil && s.wanted != nil:
		// With no revision tried, it was the reading of the files that failed, and a later one has succeeded.
		message := "was not started, as its files could not be read then; they can be read now"
		return newTrouble(client.StateFailed, message, startHint)
	case s.outcome.kind == cannotStart:
		return newTrouble(client.StateFailed, s.outcome.String(), retry)
	case s.scheduled() && !s.isRetrying() && !s.wait.held:
		// A scheduled job is as planned both during a run and between runs.
		return trouble{}
	case s.removed && p == nil:
		return trouble{}
	case s.runs():
		return p.trouble(now)
	case s.awaitsStart():
		return s.troubleBeforeStart(now, requirer)
	}
	return s.restingTrouble(requirer)
}

func (s *service) skippedRunsTrouble(now time.Time) trouble {
	skipped := "has skipped " + phrase.Count(s.schedule.skipped, "run", "runs")
	p := s.serving()
	if ending := s.processIn(stopping, killed); p == nil && ending != nil {
		message := fmt.Sprintf("%s, as an earlier one is stopping: %s", skipped, ending.stoppedBy)
		return newTrouble(client.StateDegraded, message, "")
	}
	if p == nil || p.phase == spawning {
		return newTrouble(client.StateDegraded, skipped+", as an earlier one "+s.waitingFor().String(), "")
	}
	message := fmt.Sprintf("%s, as the run that began %s ago has not ended", skipped, brief(now.Sub(p.startedAt)))
	hint := "to end that run and begin another: pebble restart " + shlex.Quote(s.name)
	if s.config.JobTimeout == 0 {
		hint += `; a "job-timeout" ends such runs by itself`
	}
	return newTrouble(client.StateDegraded, message, hint)
}

func (p *proc) trouble(now time.Time) trouble {
	s, age := p.service, brief(now.Sub(p.startedAt))
	subject := ""
	if p == s.replacement() {
		subject = "its new process "
	}
	switch {
	case p.looping(now) && s.lastExit != nil:
		return newTrouble(client.StateDegraded, s.loopTrouble(p, age)+s.suspicionAt(now), s.trialHint()).
			quoting(s.lastExit.of.output)
	case p.phase == spawning && s.retry.spawnErr != nil:
		return newTrouble(client.StateDegraded,
			"cannot start: "+s.retry.spawnErr.Error()+"; it is being tried again", "")
	case p.phase == spawning:
		return newTrouble(client.StateStarting, subject+"is about to start: "+p.whyStarted(p.startedBy.concise()), "")
	case p.overdue:
		message := fmt.Sprintf("is not ready after %s, which is past its timeout%s; it is left running, %s",
			age, s.tally(), p.awaitedConcisely())
		return newTrouble(client.StateStarting,
			message+s.suspicionAt(now), "see: pebble logs "+shlex.Quote(s.name))
	case p.phase == starting:
		t := newTrouble(client.StateStarting, fmt.Sprintf("%sstarted %s ago%s", subject, age, s.tally()), "")
		if s.update == nil && s.replacement() == nil && s.goal.up {
			return t.then(p.awaitedConcisely())
		}
		// What comes next for the service is its update or its stop, so the wait is part of the trouble.
		t.message += "; " + p.awaitedConcisely()
		return t
	case subject != "":
		return newTrouble(client.StateStarting,
			"its new process is ready, and takes over once it has lived a second", "")
	}
	return trouble{}
}

func (s *service) loopTrouble(p *proc, age time.Duration) string {
	message := "keeps exiting"
	if s.retry.neverStarted {
		message = "exited before it had started"
	}
	message += fmt.Sprintf(" (its last process %s)%s", s.lastExit, s.tally())
	if p.phase != spawning {
		message += fmt.Sprintf("; this one started %s ago", age)
	}
	return message
}

func (s *service) troubleBeforeStart(now time.Time, requirer string) trouble {
	w := s.waitingFor()
	// A server may well exit with code 0 on a signal, and is missed until it is back.
	isServer := requirer != "" || s.config.Ready.Declared() || len(s.config.Ports) > 0
	switch {
	case s.pausesBetweenRuns() && isServer && s.config.Backoff.Delay < timerDelay:
		return newTrouble(client.StateStarting, s.next.cause.concise().String(), "").then(s.whatIsNext(now))
	case s.pausesBetweenRuns():
		return trouble{}
	case s.retry.state != noRetry && s.retry.troubled:
		return s.retryTrouble(now)
	case s.processIn(stopping, killed) != nil && s.latest.leader && s.latest.stoppedBy.kind == jobTimedOut:
		return newTrouble(client.StateDegraded, "is stopping: "+s.latest.stoppedBy.String(), "")
	case w.held:
		t := newTrouble(client.StateStopped, "was not started, as "+w.String(), "")
		return t.then("it will start once that is " + w.on.readyOrDone())
	case s.work.is(preflighting):
		return newTrouble(client.StateStarting, "waits for its preflight", "")
	case w.kind == forOwnStop:
		message := "starts once its old process has finished its work and stopped: "
		return newTrouble(client.StateStarting, message+s.next.cause.concise().String(), "")
	case w.closed():
		return newTrouble(client.StateStarting, w.String(), "")
	}
	return newTrouble(client.StateStarting, "is about to start: "+s.next.cause.concise().String(), "")
}

// waitingFor returns the start gate or, if that is open, the wait for a port.
func (s *service) waitingFor() wait {
	if !s.wait.closed() && s.ports.blocker != nil {
		return wait{kind: forPort, on: s.ports.blocker}
	}
	if !s.wait.closed() && s.siblingWait.on != nil {
		return wait{kind: forSibling, on: s.siblingWait.on}
	}
	return s.wait
}

func (s *service) readyOrDone() string {
	if s.config.Job {
		return "done"
	}
	return "ready"
}

// retryTrouble describes a backoff that follows a failure.
func (s *service) retryTrouble(now time.Time) trouble {
	what, next := s.next.cause.concise().String(), s.whatIsNext(now)
	var output Output
	switch {
	case s.retry.spawnErr != nil:
		what = "cannot start: " + s.retry.spawnErr.Error()
	case s.next.cause.kind == rolledBack:
		// The rejection has a line of its own, which says how the new config failed.
		what = "is between two tries"
	case s.next.cause.kind == processExited:
		output = s.lastExit.of.output
		if s.retry.neverStarted && s.lastExit.clean() {
			what += " before it had started"
			if s.config.StopMode == plan.StopGroup {
				what += ` (if it daemonises, keep it in the foreground or use "stop-mode: tree")`
			}
		}
	}
	return newTrouble(client.StateDegraded, what+s.tally()+s.suspicionAt(now), s.trialHint()).then(next).quoting(output)
}

// trialHint says how to get back from a config that fails, if an earlier config worked.
func (s *service) trialHint() string {
	if s.retry.revision != nil && s.revertWouldCure(s.retry.revision, s.lastGood) {
		return revertHint
	}
	return ""
}

// revertWouldCure reports whether undoing the latest change to the layers would take away a failing revision. If
// another change was the latest, a revert would undo that one instead. Nor does a revert undo an edit of a watched file
// or of a source, which is as likely to be the cause. good may be nil.
func (s *service) revertWouldCure(failing, good *plan.Revision) bool {
	if !s.changedLast || good == nil || failing.SameProcess(good.Config) {
		return false
	}
	filesDiffer := len(s.suspects.files) > 0 || len(failing.ChangedFrom(good).Declared()) > 0
	// If the layers name other files, it is their change that has made the files differ.
	filesWereEdited := filesDiffer && failing.SameFileKeys(good.Config)
	return !filesWereEdited
}

// restingTrouble describes a service for which no process is on its way.
func (s *service) restingTrouble(requirer string) trouble {
	stopped := func(message string) trouble { return newTrouble(client.StateStopped, message, replanHint) }
	done := s.outcome.done() && s.config.Schedule == nil
	isMissed := requirer != "" && s.down()
	switch {
	case !s.enabled() && !isMissed:
	case s.processIn(stopping, killed) != nil && !s.goal.up && !done:
		return newTrouble(client.StateStopped, "is stopping: "+s.goal.cause.String(), "")
	case s.serving() != nil:
		return newTrouble(client.StateStopped, "is about to stop: "+s.goal.cause.String(), "")
	case !s.enabled():
		return stopped(fmt.Sprintf("is not running, and %q requires it", requirer))
	case s.config.Schedule != nil && s.goal.request != 0:
		return stopped("was stopped on request, so its schedule is paused")
	case s.stoppedOnRequest() && s.goal.cause.kind == aborted:
		return stopped("was not started, as the request was aborted")
	case s.stoppedOnRequest():
		return stopped("was stopped on request")
	case s.outcome.kind == noOutcome, s.config.Schedule != nil:
		return stopped("is enabled, but has not been started")
	case done && !s.config.Job:
		return stopped("is no longer a job, and has not been started")
	case s.outcome.kind == jobDone && s.wanted != nil && s.wanted.Hash != s.outcome.revision.Hash:
		return newTrouble(client.StateStale,
			fmt.Sprintf("was done with an old config (%s)", s.wanted.ChangedFrom(s.outcome.revision)), replanHint)
	}
	return trouble{}
}

// shutdownTrouble describes a service while the daemon shuts down. It gives no hint, and promises no start.
func (s *service) shutdownTrouble(now time.Time) trouble {
	switch t := s.processTrouble(now, ""); {
	case t.status == client.StateFailed:
		t.hint = ""
		return t
	case s.processIn(stopping, killed) != nil:
		return newTrouble(client.StateStopped, "is stopping", "")
	case len(s.processes) > 0:
		return newTrouble(client.StateStopped, "is about to stop", "")
	}
	return trouble{}
}

// tally words the number of restarts. It says how many followed a crash, unless all did.
func (s *service) tally() string {
	restarts, crashes := s.restartCount(), s.crashCount()
	text := fmt.Sprintf("; restarted %d times", restarts)
	if restarts == 1 {
		text = "; restarted once"
	}
	switch {
	case restarts < 1:
		return ""
	case crashes == restarts:
		return text
	case crashes == 0:
		return text + " (not after a crash)"
	}
	return fmt.Sprintf("%s (%d after a crash)", text, crashes)
}
