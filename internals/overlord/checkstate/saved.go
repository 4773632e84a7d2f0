package checkstate

import (
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/store"
)

// previousTable holds, by the name of a check, the definition that its trial would go back to. Without it, a
// mistaken definition would have nothing to go back to after a restart of the daemon.
const previousTable store.Table = "previous-check"

type savedCheck struct {
	YAML string `json:"yaml"`
}

// loadPrevious returns the saved definitions that still parse. s may be nil.
func loadPrevious(s *store.Store) map[string]*plan.Check {
	if s == nil {
		return nil
	}
	entries := make(map[string]*plan.Check)
	for name, saved := range store.Load[savedCheck](s, previousTable) {
		if entry, err := plan.ParseCheck(name, []byte(saved.YAML)); err == nil {
			entries[name] = entry
		}
	}
	return entries
}

// savePrevious saves the definition that a check's trial would go back to, or forgets it if entry is nil.
func (m *Manager) savePrevious(name string, entry *plan.Check) {
	if m.opts.Store == nil {
		return
	}
	record := store.Record{Table: previousTable, Key: name}
	if entry != nil {
		text, err := entry.Text(name)
		if err != nil {
			m.opts.Log.Printf("Warning: cannot save the previous definition of check %q: %v", name, err)
			return
		}
		record.Value = savedCheck{string(text)}
	}
	m.opts.Store.Put(record)
}
