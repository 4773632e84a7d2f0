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

// loadSaved returns the saved layers that still parse, in the order of their adding.
func (m *Manager) loadSaved() (added []addition, err error) {
	if m.opts.Store == nil {
		return nil, nil
	}
	for label, saved := range store.Load[savedLayer](m.opts.Store, layerTable) {
		m.serial = max(m.serial, saved.Serial)
		layer, parseErr := plan.Parse(label, label, []byte(saved.YAML))
		if parseErr != nil {
			err = errors.Join(err, fmt.Errorf("cannot restore layer %q: %w", label, parseErr))
			continue
		}
		layer.Source = plan.SourceAPI
		added = append(added, addition{saved.Serial, layer})
	}
	slices.SortFunc(added, func(a, b addition) int { return cmp.Compare(a.serial, b.serial) })
	return added, err
}

// save commits the difference between the current additions and the next.
func (m *Manager) save(next []addition) error {
	if m.opts.Store == nil {
		return nil
	}
	gone := make(map[string]*plan.Layer, len(m.added))
	for _, a := range m.added {
		gone[a.layer.Label] = a.layer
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
	return m.opts.Store.Commit(records...)
}
