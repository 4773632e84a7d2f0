// Package identstate keeps the identities of the daemon's callers. An identity is either declared
// by an admin, or created by pairing, in which a client presents its certificate during a short
// window.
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

// pairedRecord is saved once any client has paired.
var pairedRecord = store.Record{Table: pairingTable, Key: "paired", Value: true}

// ErrNotSaved is wrapped by the error for a valid request that could not be written to disk.
var ErrNotSaved = errors.New("cannot save identities")

// Manager holds the identities. Lookups read a snapshot, so they never wait for
// an update or for the disk.
type Manager struct {
	store    *store.Store
	snapshot atomic.Pointer[snapshot]
	// window is the time at which the pairing window closes, or nil.
	window atomic.Pointer[time.Time]
	// hashing is a semaphore that limits how many passwords are hashed at once.
	hashing chan struct{}

	// mu makes updates run one at a time, and is held while they wait for the disk.
	mu sync.Mutex
	// unsaved names the identities that are in force, but may not be on disk.
	unsaved []string
	paired  bool
	// follower is the function that was given to Follow, or nil.
	follower func(map[string]*client.Identity)
}

// New loads the identities in st.
func New(st *store.Store) *Manager {
	m := &Manager{
		store: st,
		// Hashing may use half of the processors, and at most four.
		hashing: make(chan struct{}, min(max(runtime.GOMAXPROCS(0)/2, 1), 4)),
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

// Apply carries out a request wholly or not at all, and returns what changed, in order of name. The
// change is on disk before it takes effect.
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

// Follow arranges for f to be called after each later Apply that succeeds, in order. f gets the
// request's identities, in which a removed identity is nil. f must not block.
func (m *Manager) Follow(f func(map[string]*client.Identity)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.follower = f
}

// Seed applies a "replace" request when the daemon starts. Unlike Apply, it takes effect even if it
// cannot be saved, because otherwise a full disk would lock the admin out. The store then retries
// the write, and reports the failure.
func (m *Manager) Seed(identities map[string]*client.Identity) ([]Event, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	req := client.IdentitiesRequest{Action: client.IdentityActionReplace, Identities: identities}
	u, err := prepare(m.snapshot.Load(), req)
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

// commit saves an update together with the extra records, and then puts the update in force. It
// also saves the identities in m.unsaved, because success tells the client that every identity is
// on disk. The caller holds mu.
func (m *Manager) commit(u *update, extra ...store.Record) ([]Event, error) {
	records := append(u.records(slices.Concat(u.changed, m.unsaved)), extra...)
	if len(records) > 0 {
		if err := m.store.Commit(records...); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNotSaved, err)
		}
		m.unsaved = nil
		m.snapshot.Store(newSnapshot(u.identities))
	}
	return u.events, nil
}

// Import turns the identities in upstream Pebble's state file into records for the store. It takes
// each identity as it is, even one that breaks the rules for new identities.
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

// Adopt puts the records from Import in force, and returns the records that the caller should save.
// It skips a record if an identity with that name already exists.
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

// Overlay puts in force the identities of another daemon, which this daemon is taking over from.
// They are neither validated nor saved, and each replaces any identity with the same name.
func (m *Manager) Overlay(declared map[string]*client.Identity) {
	m.mu.Lock()
	defer m.mu.Unlock()
	identities := maps.Clone(m.snapshot.Load().byName)
	for name, id := range declared {
		identities[name] = newIdentity(name, *id)
	}
	m.snapshot.Store(newSnapshot(identities))
}
