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
// A check that is added to a service that has run has no previous definition. If it is rejected, it is "taken back": it
// counts as inactive, but goes on probing, and its first pass puts it in force. If it takes the place of a check with
// another name, that check's definition is the previous one, so that a mistake in a rename leaves no service unguarded.
//
// The rejection may have been unfair, as the service may have been failing at the time. So the new definition
// is tried again when the previous one passes after a failure, and whenever the service is reloaded, or
// restarted on purpose.
//
// A definition that seems to have changed by itself may be meant for a revision that differs only in its files, or
// that a later layer brings. So if a new revision comes before the definition has either passed or been rejected,
// the two stand or fall together.
//
// The unproven definition may be part of the service's last good revision. So if a new revision brings another
// definition, the trial is only suspended, and goes on if a rollback brings the unproven one back.

// trial is the state of a changed definition. Its zero value means that there is no trial.
type trial struct {
	// unproven is the new definition as it was written. previous is the definition from before the change, or nil if
	// the check was added.
	unproven *plan.Check
	previous *plan.CheckConfig
	// isSuspended means that a third definition is in force.
	isSuspended bool
	// rejected is the new definition while it is rejected. err is its last failure.
	rejected *plan.CheckConfig
	err      error
	// judgesRevisions means that a failure of the unproven definition also fails a revision that is on trial.
	judgesRevisions bool
	// hasFailedAlone means that the unproven definition has been rejected while it judged no revision.
	hasFailedAlone bool
}

// SavedTrial is a trial in the form that outlives the daemon. Its zero value is none.
type SavedTrial struct {
	// Previous is nil for a check that was added.
	Unproven, Previous *plan.Check
	// HasFailedAlone is as in trial.
	HasFailedAlone bool
}

// resume returns the trial as a new daemon takes it up, or none if the previous definition no longer resolves.
func (saved SavedTrial) resume(def definition) trial {
	resumed := trial{unproven: saved.Unproven, isSuspended: true, hasFailedAlone: saved.HasFailedAlone}
	if saved.Previous != nil {
		if resumed.previous = def.resolve(saved.Previous); resumed.previous == nil {
			return trial{}
		}
	}
	return resumed
}

// wayBack returns the definition that a check last worked by, given its definition in a saved revision. It returns nil
// if the check has never worked.
func (saved SavedTrial) wayBack(inRevision *plan.Check) *plan.Check {
	if saved.Unproven.SameAs(inRevision) {
		return saved.Previous
	}
	return inRevision
}

// afterEdit returns the trial that a new daemon owes a check, which may have been edited while no daemon ran. previous
// is the definition to go back to, or nil.
func (saved SavedTrial) afterEdit(previous *plan.Check, planned plan.BoundCheck) SavedTrial {
	isKnown := planned.Entry.SameAs(saved.Unproven) || planned.Entry.SameAs(previous)
	isHarmlessAddition := previous == nil && !hasEffect(planned.Action)
	if isKnown || isHarmlessAddition {
		return saved
	}
	return SavedTrial{Unproven: planned.Entry, Previous: previous}
}

// suspended returns what is kept of a trial while another definition is in force.
func (t trial) suspended() trial {
	if t.unproven == nil {
		return trial{}
	}
	return trial{unproven: t.unproven, previous: t.previous, isSuspended: true, hasFailedAlone: t.hasFailedAlone}
}

// isActive reports whether the unproven definition is the one that the check has been given.
func (t trial) isActive() bool { return t.unproven != nil && !t.isSuspended }

// isUnderWay reports whether the unproven definition is the one that probes.
func (t trial) isUnderWay() bool { return t.isActive() && t.rejected == nil }

// isTakenBack reports whether the check was added, and has been rejected.
func (t trial) isTakenBack() bool { return t.rejected != nil && t.previous == nil }

// followMove resolves the definition that the trial would go back to afresh, as a port or a context that it refers
// to may have moved.
func (t *Transition) followMove(def definition) {
	if t.trial.previous == nil || def.resolve == nil {
		return
	}
	t.trial.previous = cmp.Or(def.resolve(t.trial.previous.Entry), t.trial.previous)
	if t.trial.rejected != nil {
		t.switchTo(t.trial.previous)
	}
}

// takeDefinition makes wanted the check's config, unless it has been rejected. changedAlone means that no process
// has changed with it.
func (t *Transition) takeDefinition(wanted *plan.CheckConfig, changedAlone bool) {
	last := cmp.Or(t.trial.rejected, t.config)
	isUnchanged := last != nil && last.SameAs(wanted)
	// A definition that was written the same differs only because a port or a context has moved.
	isRewritten := last == nil || !last.Entry.SameAs(wanted.Entry)
	wasRedefined := isRewritten && !isUnchanged
	switch {
	case !wasRedefined && t.trial.isTakenBack():
		t.trial.rejected = wanted
		t.switchTo(wanted)
	case !wasRedefined && t.trial.rejected != nil:
		t.trial.rejected = wanted
	case !wasRedefined:
		t.switchTo(wanted)
	case t.trial.isSuspended && wanted.Entry.SameAs(t.trial.unproven):
		t.trial.isSuspended = false
		t.tryDefinition(wanted)
	case !changedAlone || last == nil:
		t.trial = t.trial.suspended()
		t.switchTo(wanted)
	default:
		t.takeChangeAlone(wanted)
	}
}

// takeChangeAlone takes up a definition that has changed by itself, and puts it on trial if there is a good state to
// go back to.
func (t *Transition) takeChangeAlone(wanted *plan.CheckConfig) {
	previous, canGoBack := t.wayBack()
	isPreviousAgain := previous != nil && previous.SameAs(wanted)
	if canGoBack && !isPreviousAgain && t.anyBound(boundService.isProtected) {
		t.beginTrial(previous, wanted)
		return
	}
	t.endTrial()
	t.switchTo(wanted)
}

// wayBack returns the definition that a mistake in the next one would go back to, and whether there is such a good
// state. The definition is nil if the good state is to have no check.
func (c *Check) wayBack() (previous *plan.CheckConfig, canGoBack bool) {
	if c.trial.isActive() {
		return c.trial.previous, true
	}
	isUnrefuted := c.running && c.lastError == nil
	return c.config, c.wasPassing || isUnrefuted
}

// tryAddition is for a check that has never passed, and was bound to no service until now. It begins a trial if the
// check could now end a process that was serving without it.
func (t *Transition) tryAddition(def definition) {
	isAtRisk := func(b boundService) bool { return b.isProtected() && b.hasAction() }
	if t.trial.isSuspended || !t.anyBound(isAtRisk) {
		return
	}
	switch {
	case def.renamedFrom == nil:
		t.beginTrial(nil, t.config)
	case !def.renamedFrom.SameAs(t.config.Entry):
		t.beginTrial(def.resolve(def.renamedFrom), t.config)
	}
}

// isProtected reports whether a mistake in a check must not end the service's present process, or its next one.
func (b boundService) isProtected() bool { return b.wantsRollback && b.service.Generation > 0 }

func (t *Transition) beginTrial(previous, wanted *plan.CheckConfig) {
	t.trial = trial{unproven: wanted.Entry, previous: previous}
	t.saveTrial()
	t.tryDefinition(wanted)
}

// tryDefinition puts the unproven definition in force, and has it probe at once.
func (t *Transition) tryDefinition(config *plan.CheckConfig) {
	t.switchTo(config)
	t.probeExtra(t.now)
}

func (t *Transition) saveTrial() {
	saved := SavedTrial{Unproven: t.trial.unproven, HasFailedAlone: t.trial.hasFailedAlone}
	if t.trial.previous != nil {
		saved.Previous = t.trial.previous.Entry
	}
	t.do(SaveTrial{saved})
}

func (t *Transition) endTrial() {
	if t.trial.unproven != nil {
		t.trial = trial{}
		t.do(SaveTrial{})
	}
}

// retryRejected puts a rejected definition, if there is one, on trial again.
func (t *Transition) retryRejected() {
	if rejected := t.trial.rejected; rejected != nil {
		t.logf("tries its new definition again.")
		t.trial.rejected = nil
		t.tryDefinition(rejected)
	}
}

// noteNewRevision ties the unproven definition to a revision that has begun its trial, unless the definition has
// already failed by itself. Such a definition is probably a mistake, and must not undo every later change.
func (t *Transition) noteNewRevision() {
	if t.trial.isUnderWay() && !t.trial.hasFailedAlone {
		t.trial.judgesRevisions = true
	}
}

// hasFailedTrial reports whether the unproven definition has reached its threshold against a process.
func (c *Check) hasFailedTrial() bool {
	isRefutedBy := func(b boundService) bool {
		// A check that went down while it had no process to probe is owed a whole threshold against the next one.
		hasHadItsChance := !c.down || b.failures >= c.config.Threshold
		return b.service.Restartable && hasHadItsChance
	}
	return c.trial.isUnderWay() && c.consecutive >= c.config.Threshold && c.anyBound(isRefutedBy)
}

// failTrial is for an unproven definition that has reached its threshold. It rejects the definition, together with
// each revision that the definition judges.
func (t *Transition) failTrial(err error) {
	var judged []boundService
	for _, b := range t.bound {
		if t.trial.judgesRevisions && b.service.OnTrial && b.Action.Restarts() && b.whyNoRestart() == "" {
			judged = append(judged, b)
		}
	}
	if slices.ContainsFunc(judged, func(b boundService) bool { return b.failures < t.config.Threshold }) {
		// Some of the failures were of an earlier revision, and each revision is owed a whole threshold.
		return
	}
	for _, b := range judged {
		t.takeAction(b, err)
	}
	t.reject(err)
}

// reject brings back the previous definition, and has it probe at once. It takes back a check that has none.
func (t *Transition) reject(err error) {
	t.trial.rejected = t.config
	t.trial.err = err
	if !t.trial.judgesRevisions && !t.trial.hasFailedAlone {
		t.trial.hasFailedAlone = true
		t.saveTrial()
	}
	if t.trial.isTakenBack() {
		text := fmt.Sprintf("Check %q is inactive until it passes, as it never has: %v", t.config.Name, err)
		t.do(Log{text}, Warn{text})
		t.Stop()
		t.Start()
		return
	}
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
	format := "check %s was rolled back to its previous definition, as the new one never passed (%s)"
	if c.trial.isTakenBack() {
		format = "check %s was rolled back, as it never passed (%s); it is inactive until it does"
	}
	return fmt.Sprintf(format, c.config.Name, phrase.Concise(c.trial.err, c.listedUnder()))
}
