package supervise

import (
	"fmt"
	"time"

	"github.com/canonical/x-go/strutil/shlex"

	"github.com/pebble/pebble/client"
)

// This file words the status of a service whose config or files are not those of the plan.

// configTroubles describes how, and why, a service does not run the plan's config.
func (s *service) configTroubles(now time.Time) (troubles []trouble) {
	changed, r := s.staleInputs(), s.currentRejection()
	stale := newTrouble(client.StateStale, fmt.Sprintf("runs an old config (%s)", changed), "")
	switch {
	case s.removed && s.processIn(stopping, killed) != nil, s.removed && !s.goal.up:
		return []trouble{newTrouble(client.StateStale, "has left the plan, and is stopping", "")}
	case s.removed && s.awaitsStart():
		return []trouble{newTrouble(client.StateStale, "has left the plan, and will not be restarted", replanHint)}
	case s.removed:
		return []trouble{newTrouble(client.StateStale, "has left the plan, but has not been stopped", replanHint)}
	case s.unreadable != nil && s.scheduled():
		message := fmt.Sprintf("its next run would fail: %v", s.unreadable)
		return []trouble{newTrouble(client.StateDegraded, message, "")}
	case s.unreadable != nil && s.runs() && s.config.Update.Rollback:
		return []trouble{newTrouble(client.StateDegraded,
			fmt.Sprintf("keeps its last good config, as the new one cannot be read: %v", s.unreadable), fixHint)}
	case s.unreadable != nil && s.runs():
		return []trouble{newTrouble(client.StateDegraded,
			fmt.Sprintf("keeps running, but its next start would fail: %v", s.unreadable), fixHint)}
	case r != nil:
		troubles = append(troubles, s.rejectionTrouble(r, len(changed) > 0).then(s.nextTry(now)))
	case s.updateRetry.owed && s.updateRetry.err != nil && len(changed) > 0:
		troubles = append(troubles,
			newTrouble(client.StateDegraded, s.updateRetry.err.Error(), "").then(s.nextTry(now)))
	case s.turns > 0:
	case s.auto.loop != nil:
		troubles = append(troubles, newTrouble(client.StateDegraded,
			s.replanLoop(), `keep what it writes out of "watch" and "env-files"`))
	case s.config.Schedule != nil:
		stale.message += "; its next run will have the new one"
	case s.update != nil:
		stale.next = s.whatIsNext(now)
	case s.updateRetry.owed:
		stale.next = "it is about to follow a port that has moved"
	case s.stage == stageNone && s.goal.up:
		stale.hint = replanHint
	}
	if s.turns > 0 && s.meantToRun() {
		const message = "fails with its last good config too, so that and the new one take turns"
		troubles = append(troubles, newTrouble(client.StateDegraded, message, "").quoting(s.fallbackOutput))
	}
	if p := s.serving(); r != nil && p != nil && len(p.edited) > 0 {
		message := fmt.Sprintf("may have loaded files that are not its own (%s)", p.edited)
		troubles = append(troubles, newTrouble(client.StateStale, message, replanHint))
	}
	if len(changed) > 0 {
		troubles = append(troubles, stale)
	}
	return troubles
}

func (s *service) rejectionTrouble(r *rejection, stale bool) trouble {
	t := trouble{status: client.StateDegraded, hint: fixHint}
	switch {
	case r.kind == rollStopped:
		t.message = s.rejectionText(r.concise())
		t.output = r.output()
	case r.followsTrial():
		t.message = s.rejectionText(r.concise())
		t.output = r.output()
		if r.kind == wasRolledBack {
			t.hint = "to try it again, run: pebble restart " + shlex.Quote(s.name)
		}
		if s.revertWouldCure(r.revision, s.fallback()) {
			t.hint += "; " + revertHint
		}
	case s.serving() == nil, stale && s.serving().startedAt.After(r.at):
		t.message = "keeps its old config, as its " + r.err.Error()
	case stale:
		t.message = "keeps its old process, as its " + r.err.Error()
	case s.serving().startedAt.Before(r.at):
		t.message = "runs on, but cannot be restarted, as its " + r.err.Error()
	default:
		t.message = "was restarted with files on which its " + r.err.Error()
	}
	if remark := s.notRestorable(s.changesTo(r.revision)); remark != "" && !r.bars(r.revision) {
		t.hint += " (" + remark + ")"
	}
	return t
}

// nextTry says when the daemon will try a failed update again by itself, or is "".
func (s *service) nextTry(now time.Time) string {
	if !s.updateRetry.dueAt().After(now) {
		return ""
	}
	return fmt.Sprintf("next try in %s", brief(s.updateRetry.at.Sub(now)))
}

// fileTroubles tells of declared files that could not be put back.
func (s *service) fileTroubles() []trouble {
	if s.files.err == nil {
		return nil
	}
	message := "has the files of a config that it does not run, as its own cannot be put back: " + s.files.err.Error()
	if p := s.serving(); p != nil && p.owesReload {
		message = "still serves the config that failed, as its old files cannot be put back: " + s.files.err.Error()
	}
	return []trouble{newTrouble(client.StateDegraded, message, "").then("it keeps trying")}
}
