package planstate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/sorting"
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
	d, err = m.reread(empty, nil, saved)
	if err == nil || len(saved) == 0 {
		return d, skipped, err
	}
	d, err = m.reread(empty, nil, nil)
	if err != nil {
		return draft{}, nil, err
	}
	for _, a := range saved {
		if next, err := m.reread(d.plan, nil, append(slices.Clone(d.added), a)); err != nil {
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

// isUnrestored reports whether key names a saved layer that was left out.
func (m *Manager) isUnrestored(key layerKey) bool {
	return key.source == plan.SourceAPI && m.unrestored[key.label]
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
	sorting.Stable(added, func(a, b addition) int { return cmp.Compare(a.serial, b.serial) })
	return added, err
}

// savePolicy says what becomes of records that the store cannot write at once.
type savePolicy int

const (
	refuseIfUnsaved savePolicy = iota
	queueIfUnsaved
)

// save commits the changes to the layers and the new steps together. If that fails under queueIfUnsaved, the
// store keeps the records and retries them, and the cause is returned as unsaved.
func (m *Manager) save(changes delta, steps []step, policy savePolicy) (unsaved, err error) {
	if m.opts.Store == nil {
		return nil, nil
	}
	ofLayers, err := layerRecords(changes)
	if err != nil {
		return nil, err
	}
	ofSteps, err := stepRecords(m.steps, steps)
	if err != nil {
		return nil, err
	}
	records := slices.Concat(ofLayers, ofSteps)
	if len(records) == 0 {
		return nil, nil
	}
	err = m.opts.Store.Commit(records...)
	if err != nil && policy == queueIfUnsaved {
		m.opts.Store.Put(records...)
		return err, nil
	}
	return nil, err
}

// layerRecords returns the records for the additions in a delta. The layers of files need none, as the next
// daemon reads the directory.
func layerRecords(changes delta) (records []store.Record, err error) {
	for key, v := range changes {
		if key.source != plan.SourceAPI {
			continue
		}
		record := store.Record{Table: layerTable, Key: key.label}
		if v.layer != nil {
			text, err := v.layer.YAML()
			if err != nil {
				return nil, err
			}
			record.Value = savedLayer{v.serial, string(text)}
		}
		records = append(records, record)
	}
	return records, nil
}
