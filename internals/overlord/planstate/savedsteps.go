package planstate

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/store"
)

// This file keeps the steps for a revert in the state file, and restores them at the next start.

// stepTable has a record for each layer that a step changes. With one record for a whole step, every update
// that is folded into the newest step would write all of that step again.
const stepTable store.Table = "revert"

// stepKey names one layer in one step. In the store it is written as "NUMBER/SOURCE/LABEL".
type stepKey struct {
	number int
	layerKey
}

func (k stepKey) String() string { return fmt.Sprintf("%d/%s/%s", k.number, k.source, k.label) }

func parseStepKey(text string) (key stepKey, ok bool) {
	digits, rest, _ := strings.Cut(text, "/")
	source, label, _ := strings.Cut(rest, "/")
	number, err := strconv.Atoi(digits)
	key = stepKey{number, layerKey{plan.Source(source), label}}
	knownSource := key.source == plan.SourceFile || key.source == plan.SourceAPI
	return key, err == nil && knownSource
}

// savedVersion is the stored form of a version.
type savedVersion struct {
	// Absent is true if there was no such layer. The other fields are then empty.
	Absent bool `json:"absent,omitempty"`
	// Serial is the place of an addition, and Order is the place of a file's layer.
	Serial int    `json:"serial,omitempty"`
	Order  int    `json:"order,omitempty"`
	YAML   string `json:"yaml,omitempty"`
}

// encodeVersion returns the value of the record for a version.
func encodeVersion(v version) (any, error) {
	switch {
	case v.unreadable != nil:
		return v.unreadable.record, nil
	case v.layer == nil:
		return savedVersion{Absent: true}, nil
	}
	text, err := v.layer.YAML()
	return savedVersion{Serial: v.serial, Order: v.layer.Order, YAML: string(text)}, err
}

// decodeVersion reads a record. A faulty record gives an unreadable version, which fails only a revert to it.
func decodeVersion(key layerKey, record json.RawMessage) version {
	var saved savedVersion
	if err := json.Unmarshal(record, &saved); err != nil {
		return version{unreadable: &unreadableVersion{record, err}}
	}
	if saved.Absent {
		return version{}
	}
	layer, err := Parse(key.label, key.label, []byte(saved.YAML))
	if err != nil {
		return version{serial: saved.Serial, unreadable: &unreadableVersion{record, err}}
	}
	layer.Source = key.source
	layer.Order = saved.Order
	return version{layer: layer, serial: saved.Serial}
}

// restoreSteps loads the saved steps, which go back from the daemon's first draft. It makes no plan from them,
// so no step can keep the daemon from starting.
func (m *Manager) restoreSteps(first draft) {
	if m.opts.Store == nil {
		return
	}
	deltas := make(map[int]delta)
	for text, record := range store.Load[json.RawMessage](m.opts.Store, stepTable) {
		key, ok := parseStepKey(text)
		if !ok {
			continue
		}
		if deltas[key.number] == nil {
			deltas[key.number] = make(delta)
		}
		v := decodeVersion(key.layerKey, record)
		deltas[key.number][key.layerKey] = v
		// A revert can bring back a removed addition, so its serial must not be given to another.
		m.serial = max(m.serial, v.serial)
	}
	var saved []step
	for _, number := range slices.Sorted(maps.Keys(deltas)) {
		saved = append(saved, step{number: number, undo: deltas[number], restored: true})
	}
	m.steps = m.trimSteps(saved, first)
	// Trimming only deletes records, so there is nothing to encode and no error.
	deletions, _ := stepRecords(saved, m.steps)
	m.opts.Store.PutLater(deletions...)
}

// stepRecords returns the records that turn the saved steps from current into next.
func stepRecords(current, next []step) (records []store.Record, err error) {
	remaining := versionsInSteps(current)
	for key, v := range versionsInSteps(next) {
		saved, isSaved := remaining[key]
		delete(remaining, key)
		if isSaved && saved == v {
			continue
		}
		value, err := encodeVersion(v)
		if err != nil {
			return nil, err
		}
		records = append(records, store.Record{Table: stepTable, Key: key.String(), Value: value})
	}
	for key := range remaining {
		records = append(records, store.Record{Table: stepTable, Key: key.String()})
	}
	return records, nil
}

func versionsInSteps(steps []step) map[stepKey]version {
	all := make(map[stepKey]version)
	for _, s := range steps {
		for key, v := range s.undo {
			all[stepKey{s.number, key}] = v
		}
	}
	return all
}
