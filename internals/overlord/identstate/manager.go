// Package identstate knows who the daemon's callers are: the identities that
// an admin declared, and those that paired themselves.
package identstate

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/store"
)

// The tables of the state file that this package owns.
const (
	identityTable store.Table = "identity"
	pairingTable  store.Table = "pairing"
)

var pairedRecord = store.Record{Table: pairingTable, Key: "paired", Value: true}

// ErrNotSaved is in the error of a valid request that the disk refused.
var ErrNotSaved = errors.New("cannot save identities")

// Manager holds the identities. Lookups read a snapshot, so they never wait for
// an update or for the disk.
type Manager struct {
	store    *store.Store
	snapshot atomic.Pointer[snapshot]
	window   atomic.Pointer[time.Time] // when the pairing window closes
	hashing  chan struct{}             // a slot for each password that may be hashed at once

	// mu orders updates, and is held while they wait for the disk.
	mu       sync.Mutex
	unsaved  []string // names that are in force, but may not be on disk
	paired   bool
	follower func(map[string]*client.Identity)
}

// New loads the identities in st.
func New(st *store.Store) *Manager {
	m := &Manager{
		store:   st,
		hashing: make(chan struct{}, min(max(runtime.GOMAXPROCS(0)/2, 1), 4)), // leaves half of the processors to all else
		paired:  store.Load[bool](st, pairingTable)[pairedRecord.Key],
	}
	identities := make(map[string]*Identity)
	for name, declared := range store.Load[client.Identity](st, identityTable) {
		identities[name] = newIdentity(name, declared)
	}
	m.snapshot.Store(newSnapshot(identities))
	return m
}

// List returns every identity, without its secrets.
func (m *Manager) List() map[string]client.Identity {
	list := make(map[string]client.Identity)
	for name, id := range m.snapshot.Load().byName {
		list[name] = id.redacted()
	}
	return list
}

// Apply carries out a request wholly or not at all, and returns what changed,
// by name. The change is on disk before it is in force.
func (m *Manager) Apply(req client.IdentitiesRequest) ([]Event, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	u, err := prepare(m.snapshot.Load(), req)
	if err != nil {
		return nil, err
	}
	events, err := m.commit(u)
	if err == nil && m.follower != nil {
		m.follower(maps.Clone(req.Identities))
	}
	return events, err
}

// Follow calls f with the identities of each later Apply, in order, and nil for
// those removed. It must not block.
func (m *Manager) Follow(f func(map[string]*client.Identity)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.follower = f
}

// Seed is a replace for the daemon's start. It takes effect even if the disk
// refuses it, or a full disk would lock the admin out; the store then retries,
// and reports the failure.
func (m *Manager) Seed(identities map[string]*client.Identity) ([]Event, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	u, err := prepare(m.snapshot.Load(), client.IdentitiesRequest{Action: client.IdentityActionReplace, Identities: identities})
	if err != nil {
		return nil, err
	}
	if _, err := m.commit(u); err != nil {
		m.store.Put(u.records(u.changed)...)
		m.unsaved = append(m.unsaved, u.changed...)
		m.snapshot.Store(newSnapshot(u.identities))
	}
	return u.events, nil
}

// commit saves an update together with extra, and puts it in force. It also
// saves the unsaved names, since success tells the client that all is on disk.
func (m *Manager) commit(u *update, extra ...store.Record) ([]Event, error) {
	if records := append(u.records(slices.Concat(u.changed, m.unsaved)), extra...); len(records) > 0 {
		if err := m.store.Commit(records...); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNotSaved, err)
		}
		m.unsaved = nil
		m.snapshot.Store(newSnapshot(u.identities))
	}
	return u.events, nil
}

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
		records = append(records, pairedRecord)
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
