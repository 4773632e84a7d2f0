// Package identstate knows who the daemon's callers are: the identities that
// an admin declared, and those that paired themselves.
package identstate

import (
	"errors"
	"fmt"
	"maps"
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

	pairedKey = "paired"
)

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
		hashing: make(chan struct{}, hashingSlots()),
		paired:  store.Load[bool](st, pairingTable)[pairedKey],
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
		m.store.Put(u.records(u.names())...)
		m.unsaved = append(m.unsaved, u.names()...)
		m.snapshot.Store(newSnapshot(u.identities))
	}
	return u.events, nil
}

// commit saves an update together with extra, and puts it in force. It also
// saves the unsaved names, since success tells the client that all is on disk.
func (m *Manager) commit(u *update, extra ...store.Record) ([]Event, error) {
	if records := append(u.records(append(u.names(), m.unsaved...)), extra...); len(records) > 0 {
		if err := m.store.Commit(records...); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNotSaved, err)
		}
		m.unsaved = nil
		m.snapshot.Store(newSnapshot(u.identities))
	}
	return u.events, nil
}
