// Package store keeps the daemon's state in one file: a journal of JSON
// records, each named by a table and a key.
//
// Supervision never waits for it. There are five ways to write:
//
//	method    the records are written         the caller waits for  on failure they are
//	PutLater  with the next write, or Close   nothing               retried
//	PutSoon   after a short pause             nothing               retried
//	Put       at once, in the background      nothing               retried
//	Write     at once, by the caller          the write             retried; it returns why
//	Commit    at once, and synced             the sync              dropped; it returns why
//
// What is written outlives the process. Only what is synced outlives a power cut.
//
// # Format
//
// The file has mode 0600, and each line is a JSON object. The first is a
// header of fixed width:
//
//	{"format":"pebble-state","version":1,"length":177         }
//	{"crc":"…","records":[{"table":"notices","key":"1","value":{…}}]}
//	{"crc":"…","records":[{"table":"notices","key":"1"}]}
//
// Each later line holds records that apply together or not at all. "crc" is the
// CRC-32 (IEEE) of the "records" array as written, in eight hex digits. A record
// replaces any earlier one with its table and key; with no "value" it deletes it.
//
// "length" is a size that the file is known to have reached. It is rewritten
// after each commit and at a clean exit. Past it, an unfinished last line is what
// a crash leaves, and is dropped. Any other fault is damage: the file is kept
// as NAME.damaged (then NAME.damaged.2, and so on), and a new one is made of
// every line whose checksum is right.
//
// A file with a higher "version", or one that cannot be read, is never changed.
//
// When the file passes twice the size of its live records plus 512 KiB, they are
// written to NAME.new, which is synced and renamed over it. Tables that this
// release does not know are carried along.
package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/internals/phrase"
)

// Table names a set of records of one type.
type Table string

// Record is the value of one key.
type Record struct {
	Table Table  `json:"table"`
	Key   string `json:"key"`
	// Value is marshalled later, by another goroutine, so it must not change.
	// Nil deletes the key.
	Value any `json:"value,omitempty"`
}

// Store is the state file. It is safe for concurrent use.
type Store struct {
	path   string
	fresh  bool
	damage error
	// timeout is how long Write and Commit wait for the disk.
	timeout time.Duration

	// disk is a lock on journal that can be waited for with a timeout. It holds a token while journal is in use.
	disk    chan struct{}
	journal journal

	// pausing is true while a PutSoon has yet to wake the background writer.
	pausing atomic.Bool
	// closed is closed by Close, which ends the background writer's wait to retry.
	closed chan struct{}

	// mu guards the fields from here to running. It is never held during a system call.
	mu sync.Mutex
	// loaded has the tables that Open found, and that Load has not handed out yet.
	loaded map[Table]map[string]json.RawMessage
	queue  queue
	// disabled says why nothing can be saved any more: the file is unusable, or the store is closed.
	disabled error
	// fault is the error of the latest write, or nil if saving works.
	fault error
	// wanted is true if the background writer has work to do.
	wanted bool
	// running is true while the background writer runs, or waits to retry.
	running bool

	// healthMu puts the calls of onHealth in order.
	healthMu sync.Mutex
	onHealth func(error)
	// failing is true if onHealth was last called with an error.
	failing bool
}

// Open reads the state file at path, which is made by the first write if there
// is none. Problems are reported by Damage and OnHealth. With an empty path the
// store saves nothing, and every call succeeds.
func Open(path string) *Store {
	s := &Store{
		path:    path,
		fresh:   path == "",
		timeout: commitTimeout,
		disk:    make(chan struct{}, 1),
		journal: journal{path: path, compactAt: compactSlack, sync: (*os.File).Sync},
		loaded:  make(map[Table]map[string]json.RawMessage),
		queue:   queue{waiting: make(map[id]queued), saved: make(map[id]bool)},
		closed:  make(chan struct{}),
	}
	if path == "" {
		return s
	}
	c, err := s.journal.open()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		s.fresh = true
	case err != nil:
		s.disabled = fmt.Errorf("cannot use state file %q, so nothing is saved: %w", path, phrase.WithoutPath(err))
		s.fault = s.disabled
	}
	for id, value := range c.values {
		if s.loaded[id.table] == nil {
			s.loaded[id.table] = make(map[string]json.RawMessage)
		}
		s.loaded[id.table][id.key] = value
		s.queue.saved[id] = true
	}
	if c.damage != "" {
		s.damage = fmt.Errorf(
			"cannot read all of state file %q: %s; salvaged %d records, and kept the damaged file as %q",
			path, c.damage, len(c.values), s.journal.asideName())
		// Wake the background writer, which replaces a damaged file even if nothing is queued.
		s.Put()
	}
	return s
}

// Fresh reports whether Open found no file.
func (s *Store) Fresh() bool { return s.fresh }

// Damage describes the damage that Open found, if any.
func (s *Store) Damage() error { return s.damage }

// Load returns, by key, what Open found in a table. Only the first call for a table returns anything, as the
// store keeps no copy. A value that does not decode as a T is left out, but stays in the file.
func Load[T any](s *Store, t Table) map[string]T {
	s.mu.Lock()
	encoded := s.loaded[t]
	delete(s.loaded, t)
	s.mu.Unlock()
	values := make(map[string]T, len(encoded))
	for key, data := range encoded {
		var value T
		if json.Unmarshal(data, &value) == nil {
			values[key] = value
		}
	}
	return values
}

// OnHealth has report called with the cause when saving begins to fail, and
// with nil when it works again. A present fault is reported before OnHealth
// returns. Later calls come one at a time from other goroutines, and may use
// the store.
func (s *Store) OnHealth(report func(err error)) {
	s.healthMu.Lock()
	s.onHealth = report
	s.failing = false
	s.healthMu.Unlock()
	s.announce()
}

// setFault records the outcome of a write, and has onHealth called if saving has begun to fail or to work
// again.
func (s *Store) setFault(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wasFailing := s.fault != nil
	isFailing := err != nil
	if isFailing != wasFailing {
		// This needs a goroutine of its own, as the caller of Commit may hold a lock that onHealth needs.
		go s.announce()
	}
	s.fault = err
}

// announce calls onHealth, if saving has begun to fail, or to work again, since the last call.
func (s *Store) announce() {
	s.healthMu.Lock()
	defer s.healthMu.Unlock()
	s.mu.Lock()
	fault := s.fault
	s.mu.Unlock()
	isFailing := fault != nil
	if s.onHealth != nil && isFailing != s.failing {
		s.failing = isFailing
		s.onHealth(fault)
	}
}

// saveError wraps err with the name of the state file. It returns nil if err is nil.
func (s *Store) saveError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot save state to %q: %w", s.path, phrase.WithoutPath(err))
}
