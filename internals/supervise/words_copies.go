package supervise

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

// This file words the events and the status of a service with "replicas".

// maxCopyReasons bounds the lines that the copies of one service have in the status.
const maxCopyReasons = 6

var (
	errRollAborted        = errors.New("its roll was aborted")
	errSiblingRolledBack  = errors.New("another copy has failed with its config, which is rolled back")
	errOnlyOneCopyUpdated = errors.New("the config that was rolled back has worked on one copy after all")
	errCannotRunTwice     = errors.New(`its old config is from before "replicas", and cannot run beside another copy`)
)

// whichCopy returns the words that follow the name of a service with "replicas", or "".
func (s *service) whichCopy() string {
	if s.number() == nil {
		return ""
	}
	return fmt.Sprintf(" (copy %d)", s.replica)
}

// errCopyFailed says how a copy has failed in a roll.
func errCopyFailed(s *service, now time.Time) error {
	how := s.next.cause.concise().String()
	switch p := s.newest(); {
	case p != nil:
		how = notReady(p, now)
	case s.outcome.isFailure():
		how = s.outcome.concise().String()
	case s.outcome.kind == exitedUnready:
		how = s.lastExit.String()
	case s.retry.spawnErr != nil:
		how = errCannotStart(s.retry.spawnErr).Error()
	case !s.retry.pending():
		how = s.wait.String()
	}
	return fmt.Errorf("copy %d has failed: %s", s.replica, how)
}

var errNoOtherCopyWorks = errors.New(
	`cannot lower "replicas": no copy that would stay is known to work; replan again once one does`)

const notPassedSinceReload = "it has not passed since the reload"

func errCopyFailsAfterReload(p *proc) error {
	return fmt.Errorf("copy %d has not passed check %s since its reload", p.service.replica, p.awaitedChecks[0])
}

func errRollStopped(err error) error {
	return fmt.Errorf("cannot update service: its roll has stopped: %w", err)
}

func (c *Core) sayRollStopped(s *service, err error) {
	text := fmt.Sprintf("Service %q has stopped its roll: %v", s.name, err)
	c.emit(Log{text})
	c.emit(Warn{text})
}

// census returns how many copies are serving, and how many should be.
func (sh *shared) census() (serving, wanted int) {
	for _, s := range sh.copies {
		if s.goal.up && s.isHealthy() {
			serving++
		}
		if s.goal.up || !s.isSurplus() {
			wanted++
		}
	}
	return serving, wanted
}

// notesOfCopies returns the notes of a service with "replicas": how many copies serve, and what the first few notes of
// the copies say.
func (sh *shared) notesOfCopies(now time.Time, changed plan.Changes, downChecks []string) (notes []string) {
	const most = 4
	if serving, wanted := sh.census(); sh.isUp() {
		notes = append(notes, fmt.Sprintf("%d of %d", serving, wanted))
	}
	for _, s := range sh.copies {
		for _, note := range s.notes(now, changed, downChecks) {
			if len(notes) < most && !slices.Contains(notes, note) {
				notes = append(notes, note)
			}
		}
	}
	return notes
}

// copyTrouble is a trouble together with the copies that have it.
type copyTrouble struct {
	trouble
	of []*service
}

// reasonsOfCopies is Reasons for a service with "replicas". Copies that have the same trouble share a reason.
func (c *Core) reasonsOfCopies(sh *shared, now time.Time, requirer string) (reasons []client.StatusReason) {
	serving, wanted := sh.census()
	var troubles []*copyTrouble
	byMessage := make(map[string]*copyTrouble)
	isDegraded := false
	judged := 0
	for _, s := range sh.copies {
		if s.isSurplus() && !s.goal.up && s.processIn(unkillable) == nil {
			continue
		}
		judged++
		isDegraded = isDegraded || s.isRecovering()
		for _, t := range append(c.troubles(s, now, requirer), s.checkTroubles()...) {
			isDown := t.status == client.StateFailed || t.status == client.StateStopped
			if isDown && serving > 0 && !c.closing && sh.isUp() {
				// The service as a whole still works.
				t.status = client.StateDegraded
			}
			isDegraded = isDegraded || t.status == client.StateDegraded
			if byMessage[t.message] == nil {
				byMessage[t.message] = &copyTrouble{trouble: t}
				troubles = append(troubles, byMessage[t.message])
			}
			byMessage[t.message].of = append(byMessage[t.message].of, s)
		}
	}
	first := sh.copies[0]
	if isDegraded && serving < wanted {
		message := fmt.Sprintf("%d of %d copies are serving", serving, wanted)
		reasons = append(reasons, newTrouble(client.StateDegraded, message, "").reason(first))
	}
	if len(sh.scaleChanges()) > 0 && !c.closing {
		copies := phrase.Count(wanted, "copy", "copies")
		message := fmt.Sprintf("has %s, but the plan has %d", copies, sh.config.Copies())
		reasons = append(reasons, newTrouble(client.StateStale, message, replanHint).reason(first))
	}
	// The worst troubles come first, so that the limit never changes the daemon's status.
	for _, status := range slices.Backward(client.States()) {
		for _, t := range troubles {
			if t.status != status || len(reasons) == maxCopyReasons {
				continue
			}
			if len(t.of) < judged {
				t.message = listCopies(t.of) + ": " + t.message
			}
			reasons = append(reasons, t.reason(t.of[0]))
		}
	}
	return reasons
}

// checkTroubles tells of a copy that fails a check which is up, as it passes on other copies.
func (s *service) checkTroubles() []trouble {
	p := s.serving()
	if p == nil || len(p.failingChecks) == 0 || !s.goal.up || !s.hasSiblings() {
		return nil
	}
	first := p.failingChecks[0]
	message := fmt.Sprintf("fails check %s (%s)", first.Check, first.Reason)
	return []trouble{newTrouble(client.StateDegraded, message, "")}
}

// listCopies names some copies, such as "copy 2" or "copies 0-3, 7".
func listCopies(copies []*service) string {
	numbers := make([]int, len(copies))
	for i, s := range copies {
		numbers[i] = s.replica
	}
	return phrase.Copies(numbers)
}
