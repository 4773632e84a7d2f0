package planstate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/store"
)

// This file keeps the layers that were added through the API in the state file, and restores them at the next
// start.

// layerTable holds the added layers, by label.
const layerTable store.Table = "layer"

// savedLayer is the stored form of an addition, which is what the API has added under one label.
type savedLayer struct {
	Serial int    `json:"serial"`
	YAML   string `json:"yaml"`
}

// restore stacks the saved layers on those of the directory. A saved layer may no longer fit, as after an
// upgrade of the image. It is then left out and reported in skipped, so that the others still load.
func (m *Manager) restore() (d draft, skipped, err error) {
	saved, skipped := m.loadSaved()
	empty := emptyPlan()
	d, err = m.reread(empty, saved)
	if err == nil || len(saved) == 0 {
		return d, skipped, err
	}
	d, err = m.reread(empty, nil)
	if err != nil {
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

// markUnrestored notes that a saved layer was left out, and returns the error to report. The layer stays in
// the store, as it may fit again at the next start.
func (m *Manager) markUnrestored(label string, cause error) error {
	m.unrestored[label] = true
	return fmt.Errorf("cannot restore layer %q (add it again, or forget it with remove-layer): %w", label, cause)
}

// loadSaved returns the saved layers that still parse, in the order in which they were added.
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

// save commits the difference between the current additions and next to the store. removed is the label that
// the update removes, if any, which may be that of a layer that was never restored.
func (m *Manager) save(next []addition, removed string) error {
	if m.opts.Store == nil {
		return nil
	}
	current := m.added
	// Skip the additions at the start that both lists have in common.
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
			saved := savedLayer{a.serial, string(text)}
			records = append(records, store.Record{Table: layerTable, Key: a.layer.Label, Value: saved})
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
