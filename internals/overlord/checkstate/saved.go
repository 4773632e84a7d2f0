package checkstate

import (
	"errors"

	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/store"
)

// trialTable holds, by the name of a check, a definition that has yet to pass and the one that it would go back to.
// Without it, a mistaken definition would have nothing to go back to after a restart of the daemon.
const trialTable store.Table = "check-trial"

// savedTrial has each definition as YAML.
type savedTrial struct {
	Unproven string `json:"unproven"`
	Previous string `json:"previous"`
}

// loadTrials returns the saved trials that still parse. s may be nil.
func loadTrials(s *store.Store) map[string]checkrules.SavedTrial {
	if s == nil {
		return nil
	}
	trials := make(map[string]checkrules.SavedTrial)
	for name, saved := range store.Load[savedTrial](s, trialTable) {
		unproven, unprovenErr := plan.ParseCheck(name, []byte(saved.Unproven))
		previous, previousErr := plan.ParseCheck(name, []byte(saved.Previous))
		if unprovenErr == nil && previousErr == nil {
			trials[name] = checkrules.SavedTrial{Unproven: unproven, Previous: previous}
		}
	}
	return trials
}

// saveTrial saves a check's trial, or forgets it if trial is zero.
func (m *Manager) saveTrial(name string, trial checkrules.SavedTrial) {
	if m.opts.Store == nil {
		return
	}
	record := store.Record{Table: trialTable, Key: name}
	if trial.Unproven != nil {
		unproven, unprovenErr := trial.Unproven.Text(name)
		previous, previousErr := trial.Previous.Text(name)
		if err := errors.Join(unprovenErr, previousErr); err != nil {
			m.opts.Log.Printf("Warning: cannot save the trial of check %q: %v", name, err)
			return
		}
		record.Value = savedTrial{string(unproven), string(previous)}
	}
	m.opts.Store.Put(record)
}
