package checkstate

import (
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/store"
)

// trialTable holds, by the name of a check, a definition that has yet to pass and the one that it would go back to.
// Without it, a mistaken definition would have nothing to go back to after a restart of the daemon.
const trialTable store.Table = "check-trial"

// savedTrial has each definition as YAML. Previous is empty for a check that was added.
type savedTrial struct {
	Unproven       string `json:"unproven"`
	Previous       string `json:"previous"`
	HasFailedAlone bool   `json:"failed-alone,omitempty"`
}

// loadTrials returns the saved trials that still parse. s may be nil.
func loadTrials(s *store.Store) map[string]checkrules.SavedTrial {
	if s == nil {
		return nil
	}
	trials := make(map[string]checkrules.SavedTrial)
	for name, saved := range store.Load[savedTrial](s, trialTable) {
		trial := checkrules.SavedTrial{HasFailedAlone: saved.HasFailedAlone}
		var err error
		trial.Unproven, err = plan.ParseCheck(name, []byte(saved.Unproven))
		if err == nil && saved.Previous != "" {
			trial.Previous, err = plan.ParseCheck(name, []byte(saved.Previous))
		}
		if err == nil {
			trials[name] = trial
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
		var previous []byte
		unproven, err := trial.Unproven.Text(name)
		if err == nil && trial.Previous != nil {
			previous, err = trial.Previous.Text(name)
		}
		if err != nil {
			m.opts.Log.Printf("Warning: cannot save the trial of check %q: %v", name, err)
			return
		}
		record.Value = savedTrial{string(unproven), string(previous), trial.HasFailedAlone}
	}
	m.opts.Store.Put(record)
}
