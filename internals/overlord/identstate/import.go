package identstate

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/store"
)

// Import turns the identities map of upstream's state file into records for
// the store. It takes each as it is, whatever the rules for new ones.
func Import(identities json.RawMessage, paired bool) ([]store.Record, error) {
	var declared map[string]*client.Identity
	if len(identities) > 0 {
		if err := json.Unmarshal(identities, &declared); err != nil {
			return nil, fmt.Errorf("cannot import identities: %w", err)
		}
	}
	var records []store.Record
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		if id := declared[name]; id != nil {
			records = append(records, store.Record{Table: identityTable, Key: name, Value: *id})
		}
	}
	if paired {
		records = append(records, pairedRecord())
	}
	return records, nil
}

// Adopt puts Import's records in force, and returns those that the caller is to
// save. An identity that exists by now stays as it is.
func (m *Manager) Adopt(records []store.Record) (adopted []store.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	identities := maps.Clone(m.snapshot.Load().byName)
	for _, record := range records {
		if declared, ok := record.Value.(client.Identity); ok {
			if identities[record.Key] != nil {
				continue
			}
			identities[record.Key] = newIdentity(record.Key, declared)
			m.unsaved = append(m.unsaved, record.Key)
		}
		m.paired = m.paired || record.Table == pairingTable
		adopted = append(adopted, record)
	}
	m.snapshot.Store(newSnapshot(identities))
	return adopted
}

// Overlay puts in force the identities that another daemon keeps, each as it is,
// and in the place of any with its name.
func (m *Manager) Overlay(declared map[string]*client.Identity) {
	m.mu.Lock()
	defer m.mu.Unlock()
	identities := maps.Clone(m.snapshot.Load().byName)
	for name, id := range declared {
		identities[name] = newIdentity(name, *id)
	}
	m.snapshot.Store(newSnapshot(identities))
}
