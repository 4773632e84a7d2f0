package checkrules

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

// A mistake in a check would restart a healthy service for ever. So if a definition changes by itself, with no
// new process, and a bound service asks for rollback, the new definition is on trial until its first pass. If it
// reaches its threshold before that, it is rejected: the previous definition comes back, and no action is taken.
//
// The rejection may have been unfair, as the service may have been failing at the time. So the new definition
// is tried again after an outage that the previous one has seen too, and whenever the service is restarted on
// purpose.

// trial is the state of a changed definition. Its zero value means that there is no trial.
type trial struct {
	// previous is the definition from before the change.
	previous *plan.CheckConfig
	// rejected is the new definition once it has failed, and err is its last failure.
	rejected *plan.CheckConfig
	err      error
}

// isUnderWay reports whether the new definition is the one that probes.
func (t trial) isUnderWay() bool { return t.previous != nil && t.rejected == nil }

// takeDefinition makes wanted the check's config, unless it has been rejected. isAlone means that no process
// has changed with it.
func (t *Transition) takeDefinition(wanted *plan.CheckConfig, isAlone bool) {
	last := cmp.Or(t.trial.rejected, t.config)
	wasRewritten := last != nil && !last.SameAs(wanted) && !last.Entry.SameAs(wanted.Entry)
	if !wasRewritten && t.trial.rejected != nil {
		t.trial.rejected = wanted
		return
	}
	if !wasRewritten {
		t.switchTo(wanted)
		return
	}
	previous := t.trial.previous
	if previous == nil && t.running && t.lastError == nil {
		previous = t.config
	}
	protectsProcess := slices.ContainsFunc(t.bound, func(b boundService) bool {
		return b.wantsRollback && b.service.Alive
	})
	if previous == nil || !isAlone || !protectsProcess || previous.SameAs(wanted) {
		t.setTrial(trial{})
		t.switchTo(wanted)
		return
	}
	t.beginTrial(previous, wanted)
}

func (t *Transition) setTrial(next trial) {
	switch next.previous {
	case t.trial.previous:
	case nil:
		t.do(SavePrevious{})
	default:
		t.do(SavePrevious{next.previous.Entry})
	}
	t.trial = next
}

func (t *Transition) beginTrial(previous, wanted *plan.CheckConfig) {
	t.setTrial(trial{previous: previous})
	t.switchTo(wanted)
	t.probeExtra(t.now)
}

// resumeTrial goes on with a trial that the last daemon had not seen pass. previous is nil if there was none.
func (t *Transition) resumeTrial(previous *plan.CheckConfig) {
	if previous == nil {
		return
	}
	t.trial = trial{previous: previous}
	if previous.SameAs(t.config) {
		t.setTrial(trial{})
	}
}

// retryRejected puts a rejected definition, if there is one, on trial again.
func (t *Transition) retryRejected() {
	if t.trial.rejected != nil {
		t.logf("tries its new definition again.")
		t.beginTrial(t.trial.previous, t.trial.rejected)
	}
}

// reject brings back the previous definition, and has it probe at once.
func (t *Transition) reject(err error) {
	t.setTrial(trial{previous: t.trial.previous, rejected: t.config, err: err})
	text := fmt.Sprintf("Check %q keeps its previous definition, as the new one has never passed: %v",
		t.config.Name, err)
	t.do(Log{text}, Warn{text})
	t.switchTo(t.trial.previous)
	t.do(Schedule{t.now})
	// A service that is on trial itself may be the one at fault. Counting a whole threshold again could take it
	// past the end of its trial, so one failure of the previous definition is enough.
	for i := range t.bound {
		if t.bound[i].service.OnTrial {
			t.consecutive = t.config.Threshold - 1
			t.bound[i].failures = t.consecutive
		}
	}
}

// rejectionMessage is the status of a check whose new definition was rejected.
func (c *Check) rejectionMessage() string {
	return fmt.Sprintf("check %s was rolled back to its previous definition, as the new one never passed (%s)",
		c.config.Name, phrase.Concise(c.trial.err, c.listedUnder()))
}
