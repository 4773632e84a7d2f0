package supervise

import (
	"fmt"
	"time"

	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/plan"
)

// notes returns the few words that fit in the Notes column of "pebble services".
func (s *service) notes(now time.Time, changed plan.Changes, downChecks []string) (notes []string) {
	if len(changed) > 0 {
		notes = append(notes, "stale: "+changed.String())
	}
	if r := s.currentRejection(); r != nil {
		notes = append(notes, rejectionNotes[r.kind])
	}
	switch {
	case pathguard.IsHung(s.unreadable):
		notes = append(notes, "a path hangs")
	case s.unreadable != nil && len(s.config.Files) > 0:
		notes = append(notes, "cannot read its files")
	case s.unreadable != nil && s.config.ReadsVariables():
		notes = append(notes, "bad env file")
	}
	if s.socketFault.concerns(s.serving()) {
		notes = append(notes, "clients wait")
	}
	if s.skipsRuns() {
		notes = append(notes, "skips runs")
	}
	if s.isLeaking(now) {
		notes = append(notes, "keeps passing its memory-limit")
	}
	note, blamed := s.processNote()
	if note != "" {
		notes = append(notes, note)
	}
	for _, check := range downChecks {
		if check != blamed && !s.stoppedOnRequest() {
			notes = append(notes, fmt.Sprintf("check %s failed", check))
		}
	}
	return notes
}

var rejectionNotes = [...]string{
	preflightFailed:   "preflight fails",
	reloadFailed:      "reload fails",
	rollStopped:       "roll stopped",
	replacementFailed: "new process failed",
	wasRolledBack:     "rolled back",
}

// processNote says what state the service's process is in. If the note blames a check, it also returns that check's
// name.
func (s *service) processNote() (note, check string) {
	if p := s.serving(); p != nil {
		return p.note()
	}
	switch w, why := s.waitingFor(), s.next.cause; {
	case s.processIn(unkillable) != nil:
		return "cannot be stopped", ""
	case s.scheduled() && s.outcome.satisfies():
		return "scheduled", ""
	case s.outcome.done():
		return "done", ""
	case s.outcome.kind == betweenRuns:
	case s.outcome.kind == gaveUp:
		return "gave up", ""
	case s.outcome.kind == cannotStart, s.retry.pending() && s.retry.spawnErr != nil:
		return "cannot start", ""
	case s.retry.pending() && why.check() != "":
		return fmt.Sprintf("check %s failed", why.name), why.name
	case s.retry.pending() && why.kind == notReadyInTime:
		return "not ready: timed out", ""
	case s.retry.pending() && why.kind == rolledBack:
		return "both configs fail", ""
	case s.retry.pending() && why.kind == portTaken:
		return "private port taken", ""
	case s.retry.pending() && why.kind == watchdogExpired:
		return "watchdog ran out", ""
	case s.retry.pending() && why.kind == overMemory:
		return "over its memory-limit", ""
	case s.retry.pending() && why.kind == socketLost:
		return "socket lost", ""
	case s.retry.pending() && why.kind == tooManyErrors:
		return "too many errors", ""
	case s.retry.pending() && why.kind == processExited, s.outcome.kind != noOutcome:
		return s.lastExit.note(), ""
	case s.retry.pending():
		return "about to restart", ""
	case s.processIn(stopping) != nil && s.processIn(stopping).draining:
		return "draining", ""
	case s.processIn(stopping, killed) != nil:
		return "stopping", ""
	case w.held:
		return "held: " + w.String(), ""
	case w.closed() && s.awaitsStart():
		return w.String(), ""
	}
	return "", ""
}

func (p *proc) note() (note, check string) {
	switch s, why := p.service, p.startedBy; {
	case s.replacement() != nil:
		return "being replaced", ""
	case s.stage == stageParked && s.update.wait.closed():
		return "update " + s.update.wait.String(), ""
	case p.phase == spawning:
	case p.phase == starting && p.isJob():
		return "job running", ""
	case p.overdue:
		return "not ready: timed out", ""
	case p.phase == starting && p.ready.Declared():
		return "not ready", ""
	case !p.leader:
		return "runs in the background", ""
	case len(p.failingChecks) > 0 && s.hasSiblings():
		return fmt.Sprintf("check %s failed", p.failingChecks[0].Check), p.failingChecks[0].Check
	case why.kind == watchdogExpired:
		return "restarted: watchdog ran out", ""
	case why.kind == overMemory:
		return "replaced: over its memory-limit", ""
	case why.kind == checkFailed:
		return fmt.Sprintf("restarted: check %s failed", why.name), why.name
	case why.kind == processExited && !why.exit.clean():
		return "restarted: " + why.exit.note(), ""
	}
	return "", ""
}

func (e death) note() string {
	switch {
	case e.outOfMemory:
		return "out of memory"
	case e.Signal != 0, e.timedOut > 0:
		return e.String()
	}
	return fmt.Sprintf("exit %d", e.Code)
}

// whatIsNext says what the daemon will do about the service with no request, or "".
func (s *service) whatIsNext(now time.Time) string {
	switch p, w := s.newest(), s.waitingFor(); {
	case s.stage == stageParked && s.update.wait.closed(), s.stage == stageHeld && s.update.wait.closed():
		return fmt.Sprintf("it will be replaced once %q is %s", s.update.wait.on.name, s.update.wait.on.readyOrDone())
	case s.waitsForTurn():
		return "it will be updated in its turn"
	case s.update != nil && s.stage == stageOverlapping && s.waitForOwnProcesses().kind == forDrain:
		return "its update " + s.waitForOwnProcesses().String()
	case s.replacement() != nil:
		return "its new process takes over once it is ready"
	case s.update != nil && s.update.onlyRetriesPreflight:
		return "its preflight is being tried again"
	case s.update != nil && s.update.own == reload:
		return "it will be reloaded"
	case s.update != nil:
		return "it will be restarted"
	case p != nil && !s.goal.up:
		return "it stops once what depends on it has"
	case p != nil && p.phase == starting:
		return p.awaitedConcisely()
	case !s.awaitsStart() && !s.schedule.next.IsZero():
		return fmt.Sprintf("next run in %s", brief(max(s.schedule.next.Sub(now), 0)))
	case !s.awaitsStart():
		return ""
	case s.retry.state == backingOff:
		return fmt.Sprintf("next start in %s", brief(max(s.retry.until.Sub(now), 0)))
	case w.kind == forOwnStop && s.config.Schedule != nil && s.next.cause.kind == noCause:
		// A run is being stopped, and no other has been asked for.
		return "it runs again at its next time"
	case w.kind == forOwnStop:
		return "it starts again once it has stopped"
	case w.kind == forPredecessor:
		return fmt.Sprintf("it will start once %q is %s", w.on.name, w.on.readyOrDone())
	default:
		return "it " + w.String()
	}
}
