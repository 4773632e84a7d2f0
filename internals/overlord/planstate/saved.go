package planstate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/store"
)

// layerTable holds the added layers, by label.
const layerTable store.Table = "layer"

type savedLayer struct {
	Serial int    `json:"serial"`
	YAML   string `json:"yaml"`
}

// restore stacks the saved layers on the directory's. One that no longer fits,
// as after an upgrade of the image, must not keep the others from loading.
func (m *Manager) restore() (d draft, skipped, err error) {
	saved, skipped := m.loadSaved()
	empty := emptyPlan()
	if d, err = m.reread(empty, saved); err == nil || len(saved) == 0 {
		return d, skipped, err
	}
	if d, err = m.reread(empty, nil); err != nil {
		return draft{}, nil, err
	}
	for _, a := range saved {
		if next, err := m.reread(d.plan, append(slices.Clone(d.added), a)); err != nil {
			skipped = errors.Join(skipped, m.markUnrestored(a.layer.Label, err))
		} else {
			d = next
		}
	}
	return d, skipped, nil
}

// markUnrestored leaves a layer in the store, as the next start may suit it again.
func (m *Manager) markUnrestored(label string, cause error) error {
	m.unrestored[label] = true
	return fmt.Errorf("cannot restore layer %q (add it again, or forget it with remove-layer): %w", label, cause)
}

// loadSaved returns the saved layers that still parse, in the order of their adding.
func (m *Manager) loadSaved() (added []addition, err error) {
	if m.opts.Store == nil {
		return nil, nil
	}
	for label, saved := range store.Load[savedLayer](m.opts.Store, layerTable) {
		m.serial = max(m.serial, saved.Serial)
		layer, parseErr := Parse(label, label, []byte(saved.YAML))
		if parseErr != nil {
			err = errors.Join(err, m.markUnrestored(label, parseErr))
			continue
		}
		layer.Source = plan.SourceAPI
		added = append(added, addition{saved.Serial, layer})
	}
	slices.SortStableFunc(added, func(a, b addition) int { return cmp.Compare(a.serial, b.serial) })
	return added, err
}

// save commits the difference between the current additions and the next.
func (m *Manager) save(next []addition, removed string) error {
	if m.opts.Store == nil {
		return nil
	}
	current := m.added
	for len(current) > 0 && len(next) > 0 && current[0] == next[0] {
		current, next = current[1:], next[1:]
	}
	gone := make(map[string]*plan.Layer, len(current))
	for _, a := range current {
		gone[a.layer.Label] = a.layer
	}
	if m.unrestored[removed] {
		gone[removed] = nil
	}
	var records []store.Record
	for _, a := range next {
		if gone[a.layer.Label] != a.layer {
			text, err := a.layer.YAML()
			if err != nil {
				return err
			}
			records = append(records, store.Record{Table: layerTable, Key: a.layer.Label, Value: savedLayer{a.serial, string(text)}})
		}
		delete(gone, a.layer.Label)
	}
	for label := range gone {
		records = append(records, store.Record{Table: layerTable, Key: label})
	}
	if len(records) == 0 {
		return nil
	}
	if err := m.opts.Store.Commit(records...); err != nil {
		return err
	}
	for _, record := range records {
		delete(m.unrestored, record.Key)
	}
	return nil
}
