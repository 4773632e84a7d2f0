package supervise

import "github.com/pebble/pebble/internals/plan"

// situations lists the rare states that a long run of histories must reach. An invariant proves nothing about a
// state that no history gets to, so TestRandomHistories fails if any of these is never seen.
var situations = []string{
	"a start recovers after its change has ended",
	"two processes overlap",
	"a third config ends a second",
	"an old process waits for a job",
	"an overlap falls back to stopping first",
	"a rollback",
	"a replacement fails",
	"a failed preflight",
	"a reload",
	"a port is waited for",
	"auto-replan backs off",
	"a process will not die",
	"a stop during an overlap",
	"a shutdown during an overlap",
	"an aborted start",
	"a scheduled run",
	"a job times out",
	"a service gives up",
	"a stop-command",
	"a service ends the daemon",
	"a spawn stalls",
	"a stalled spawn is called off",
	"a signal is refused",
	"the number of copies changes during a roll",
	"a copy is scaled away",
	"a copy goes back",
	"a copy waits for a sibling",
	"a roll stops",
	"a watchdog runs out",
	"a process is renewed",
	"a socket is lost",
	"a stop-command hangs",
	"a run is skipped",
	"a first start is retried",
	"a check is rolled back",
	"a write fails",
	"files are put back",
	"a declared file is edited",
	"a reload is undone",
	"a spawn meets a shortage",
	"a failure is excused",
	"two revisions take turns",
	"a failed job brings back the last good revision",
	"a preflight is retried",
	"a start goes ahead beside two draining processes",
	"the daemon restarts",
	"a rejection is restored",
	"a rolled-back port is followed",
	"an old revision follows a port",
	"a lasting defect is survived",
	"a process gets traffic",
	"a drain times out",
	"a shutdown during a drain",
	"a private port is taken",
	"errors fail a trial",
}

// noteSituations records the situations that can be seen in a service's state. The fakes record the others as they
// happen.
func (w *world) noteSituations(s *service) {
	note := func(what string, holds bool) {
		if holds {
			w.seen[what] = true
		}
	}
	if p := s.newest(); p != nil {
		note("a start recovers after its change has ended", p.phase == spawning && p.requested && len(s.tasks) == 0)
		note("a rollback", p.startedBy.kind == rolledBack)
		note("a scheduled run", p.startedBy.kind == isScheduled)
		note("a reload", p.reloads > 0)
		note("a reload is undone", p.owesReload)
	}
	if p := s.processIn(stopping); p != nil {
		note("a third config ends a second", p.stoppedBy.kind == newerConfig)
		note("a job times out", p.stoppedBy.kind == jobTimedOut)
		note("a socket is lost", p.stoppedBy.kind == socketLost)
		note("a shutdown during a drain", p.draining && w.closed)
		note("a stop-command", p.inStopCommand)
		note("a stop-command hangs", p.stopCommandHung)
	}
	if u := s.update; u != nil {
		note("an old process waits for a job", s.stage == stageParked && u.wait.closed() && u.wait.on.config.Job)
		note("an overlap falls back to stopping first", s.stage == stageDue && s.updateOrder() == plan.StartFirst)
		note("a failed job brings back the last good revision", u.followsFallback)
	}
	if r := s.rejected; r != nil {
		note("a replacement fails", r.kind == replacementFailed)
		note("errors fail a trial", r.byErrors)
		note("a failed preflight", r.kind == preflightFailed)
		note("a preflight is retried", r.kind == preflightFailed && s.updateRetry.delay > s.config.Backoff.Delay)
		// The time of a rejection is not saved, so one with no time has come from an earlier daemon.
		note("a rejection is restored", r.kind == wasRolledBack && r.at.IsZero())
	}
	note("two processes overlap", s.replacement() != nil)
	note("a stop during an overlap", len(s.processes) == 2 && s.goal.cause.kind == stopRequested)
	note("a shutdown during an overlap", len(s.processes) == 2 && s.goal.cause.kind == daemonStopping)
	note("a start goes ahead beside two draining processes", len(s.processes) > 2 && s.replacement() == nil)
	note("a port is waited for", s.ports.blocker != nil)
	note("auto-replan backs off", s.auto.delayed)
	note("a process will not die", s.processIn(unkillable) != nil)
	note("a service gives up", s.outcome.kind == gaveUp)
	note("a service ends the daemon", w.closed && s.outcome.isFailure() && s.config.OnFailure == plan.Exit)
	note("a run is skipped", s.skipsRuns())
	note("a first start is retried", s.starts == 0 && s.retry.pending())
	note("a failure is excused", s.updateRetry.err != nil && s.rejected == nil)
	note("two revisions take turns", s.turns > 1)
	note("an aborted start", s.goal.cause.kind == aborted)
}
