package planstate

import (
	"errors"
	"slices"

	"github.com/pebble/pebble/internals/plan"
)

// maxReverts is how many changes to the plan can be undone.
const maxReverts = 10

var errNothingToRevert = errors.New("cannot revert: no earlier state of the layers is kept")

// layerState is the layers as they were at one time. Layers are immutable, so
// it shares all that has not changed since.
type layerState struct {
	layers []*plan.Layer
	added  []addition
}

// revert drafts the plan from before the last request that changed it. No file is read.
func (m *Manager) revert() (draft, error) {
	if len(m.earlier) == 0 {
		return draft{}, errNothingToRevert
	}
	last := m.earlier[len(m.earlier)-1]
	p, err := m.Plan().Restack(last.layers)
	return draft{plan: p, added: slices.Clip(last.added)}, err // or an append could overwrite the current ones
}

// recordForRevert is called before an update's plan is adopted. A request that only
// sends again what the plan already says is no step to undo.
func (m *Manager) recordForRevert(u Update, next *plan.Plan) {
	switch current := m.Plan(); {
	case u.Revert:
		m.earlier = slices.Delete(m.earlier, len(m.earlier)-1, len(m.earlier))
	case !next.SaysTheSameAs(current):
		m.earlier = slices.Delete(m.earlier, 0, max(0, len(m.earlier)+1-maxReverts))
		m.earlier = append(m.earlier, layerState{current.Layers, m.added})
	}
}
