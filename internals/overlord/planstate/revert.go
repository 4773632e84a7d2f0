package planstate

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pebble/pebble/internals/plan"
)

// This file keeps the steps by which a revert goes back. The newest step leads from the current sources to
// those before the last update that changed the plan. Each older step leads on from where the newer one ends.

// maxReverts is how many changes to the plan can be undone.
const maxReverts = 10

// step undoes one update that changed the plan, together with any later updates that changed only the layers.
// A step and its delta are never modified, so an update that cannot be saved leaves the steps as they were.
type step struct {
	// number orders the steps in the store. A newer step has a higher number.
	number int
	undo   delta
	// restored is true if an earlier daemon made the step.
	restored bool
	// layers is the stack that the step goes back to, unless the step was restored. Stacking the sources afresh
	// would renumber the added layers, and would bring back a layer for --args that had been removed.
	layers []*plan.Layer
}

// unfitStepError reports a step that leads to no valid plan, as when a newer image has dropped a service that
// the step's layers require.
type unfitStepError struct{ cause error }

func (e unfitStepError) Error() string {
	return "cannot revert: the layers from before the last change are no longer valid: " + e.cause.Error()
}

// revert drafts the plan from before the last request that changed it. No file is read.
func (m *Manager) revert() (draft, error) {
	if len(m.steps) == 0 {
		return draft{}, errors.New("cannot revert: no earlier state of the layers is kept")
	}
	d, err := m.undo(m.steps[len(m.steps)-1])
	if err == nil {
		err = m.checkWorkloads(d.plan)
	}
	if err != nil {
		return draft{}, unfitStepError{err}
	}
	return d, nil
}

// undo drafts the plan that the newest step leads to.
func (m *Manager) undo(newest step) (d draft, err error) {
	for key, v := range newest.undo {
		if v.unreadable != nil {
			return draft{}, fmt.Errorf("cannot read the saved copy of layer %q: %w", key.label, v.unreadable.cause)
		}
		if m.isUnrestored(key) && v.layer == nil {
			d.forgotten = append(d.forgotten, key.label)
		}
	}
	d.sources = m.sources.with(newest.undo)
	if newest.restored {
		d.plan, err = m.stack(m.Plan(), d.sources)
	} else {
		d.plan, err = m.Plan().Restack(newest.layers)
	}
	return d, err
}

// skipUnfitStep gives up the newest step, so that it does not block those behind it, and returns the error for
// the revert that failed. The next revert undoes both that step and the one before it.
func (m *Manager) skipUnfitStep(unfit unfitStepError) error {
	steps := foldIntoNewest(m.steps[:len(m.steps)-1], m.steps[len(m.steps)-1].undo)
	steps = m.trimSteps(steps, draft{sources: m.sources})
	// The request fails in any case, and the status reports a store that cannot save.
	_, _ = m.save(nil, steps, queueIfUnsaved)
	m.steps = steps
	if len(steps) == 0 {
		return fmt.Errorf("%w\nno earlier step is kept", unfit)
	}
	return fmt.Errorf("%w\nthat step is now skipped: revert again to go back to the one before it", unfit)
}

// stepsAfter returns the steps as they will be once an update's draft is adopted. undo is the delta that leads
// from the draft back to the current sources.
func (m *Manager) stepsAfter(u Update, d draft, undo delta) []step {
	switch {
	case u.Revert:
		return m.steps[:len(m.steps)-1]
	case d.plan.HasSameYAML(m.Plan()):
		// An update that only repeats what the plan already says is not a step, as a user would see nothing being
		// undone. It may still have changed the layers, and the next revert takes that back as well.
		return m.trimSteps(foldIntoNewest(m.steps, undo), d)
	}
	newest := step{number: 1, undo: undo, layers: m.Plan().Layers}
	if len(m.steps) > 0 {
		newest.number = m.steps[len(m.steps)-1].number + 1
	}
	kept := m.steps[max(0, len(m.steps)+1-maxReverts):]
	return slices.Concat(kept, []step{newest})
}

// foldIntoNewest returns a copy of steps in which the newest one begins by applying undo.
func foldIntoNewest(steps []step, undo delta) []step {
	steps = slices.Clone(steps)
	if len(steps) > 0 {
		newest := &steps[len(steps)-1]
		newest.undo = undo.then(newest.undo)
	}
	return steps
}

// trimSteps follows the steps back from a draft, and returns them without the versions that would already be
// in place. A restored step that has nothing left to do is dropped. For example, a file's layer that was
// removed is back after a restart of the daemon, so there is no removal to undo.
func (m *Manager) trimSteps(steps []step, from draft) (trimmed []step) {
	inPlace := from.versions()
	for label := range m.unrestored {
		key := layerKey{plan.SourceAPI, label}
		_, replaced := inPlace[key]
		if !replaced && !slices.Contains(from.forgotten, label) {
			// A layer that was left out is still in the store, so the step that added it has something to undo.
			inPlace[key] = version{unreadable: new(unreadableVersion)}
		}
	}
	for _, s := range slices.Backward(steps) {
		s.undo = maps.Clone(s.undo)
		maps.DeleteFunc(s.undo, func(key layerKey, v version) bool { return v.equals(inPlace[key]) })
		maps.Copy(inPlace, s.undo)
		if len(s.undo) > 0 || !s.restored {
			trimmed = append(trimmed, s)
		}
	}
	slices.Reverse(trimmed)
	return trimmed
}
