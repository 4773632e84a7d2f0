package filestate

import (
	"maps"
	"slices"
	"time"

	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/store"
)

// This file keeps what the daemon must know in order to undo its writes, in memory and in the state file.

// The key of each table is a real path. Originals have a table of their own because they are large, and would
// otherwise be saved again with each new digest.
const (
	recordTable   store.Table = "file"
	originalTable store.Table = "file-original"
	madeDirTable  store.Table = "file-directory"
)

// saveWait is how long a transaction waits for the state file. It is shorter than pathguard's timeout, so that a
// slow state file is not taken for a declared path that hangs.
const saveWait = pathguard.Timeout / 2

// record says that the daemon has written a path. It is immutable.
type record struct {
	Service string `json:"service"`
	// Digests has the SHA-256 of what the daemon wrote. While the file is being replaced it has both the old digest
	// and the new. It is empty if a declared directory has taken the path, and only the original is left to restore.
	Digests []string `json:"digests,omitempty"`
	// Staged is the path of the temporary file while there may be one, so that the next daemon can remove it.
	Staged string `json:"staged,omitempty"`
	// WasExpanded means that what the daemon wrote may hold the values of variables.
	WasExpanded bool `json:"expanded,omitempty"`

	// original is nil if nothing was at the path.
	original *original
	// isInherited is true for a record of an earlier daemon, until this daemon has looked at the path.
	isInherited bool
}

// original is a regular file or a symlink that the daemon has replaced. It is immutable.
type original struct {
	// Data is the contents of a file, or the target of a symlink.
	Data      []byte `json:"data"`
	IsSymlink bool   `json:"symlink,omitempty"`
	attributes
}

// wrote reports whether a path holds what the daemon wrote there. r may be nil.
func (r *record) wrote(now found) bool {
	if r == nil {
		return false
	}
	if now.kind == unreadableFile {
		// The declared mode may keep the daemon from reading its own file, so only the owner can be compared.
		return now.UID == ownAttributes(0).UID
	}
	return now.kind == regularFile && slices.Contains(r.Digests, now.digest)
}

// savedOriginal returns the record's original, or nil. r may be nil.
func (r *record) savedOriginal() *original {
	if r == nil {
		return nil
	}
	return r.original
}

// savesAs reports whether two records, which may be nil, are the same in recordTable.
func (r *record) savesAs(other *record) bool {
	if r == nil || other == nil {
		return r == other
	}
	return r.Service == other.Service && r.Staged == other.Staged && r.WasExpanded == other.WasExpanded &&
		slices.Equal(r.Digests, other.Digests)
}

func (m *Manager) load() {
	m.madeDirs = make(map[string]bool)
	maps.Copy(m.madeDirs, store.Load[bool](m.store, madeDirTable))
	m.records = make(map[string]*record)
	for path, rec := range store.Load[record](m.store, recordTable) {
		rec.isInherited = true
		m.records[path] = &rec
		m.hadFiles[rec.Service] = true
	}
	for path, saved := range store.Load[original](m.store, originalTable) {
		if rec := m.records[path]; rec != nil {
			rec.original = &saved
		} else {
			// A daemon was killed between saving an original and saving its record, so it never replaced the file.
			m.store.PutLater(store.Record{Table: originalTable, Key: path})
		}
	}
}

// setRecord replaces the record of a path, and queues what has changed to be saved. A nil record forgets the path.
// The caller holds m.mu, which keeps the saved records in the order of those in memory.
func (m *Manager) setRecord(path string, rec *record) {
	old := m.records[path]
	savedRecord := store.Record{Table: recordTable, Key: path}
	savedOriginal := store.Record{Table: originalTable, Key: path}
	if rec == nil {
		delete(m.records, path)
	} else {
		m.records[path] = rec
		savedRecord.Value = rec
		if rec.original != nil {
			savedOriginal.Value = rec.original
		}
	}
	if rec.savedOriginal() != old.savedOriginal() {
		m.store.Put(savedOriginal)
	}
	if !rec.savesAs(old) {
		m.store.Put(savedRecord)
	}
}

// setMadeDir records that the daemon has made a directory, or that the directory is gone.
func (m *Manager) setMadeDir(path string, exists bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	saved := store.Record{Table: madeDirTable, Key: path}
	if exists {
		m.madeDirs[path] = true
		saved.Value = true
	} else {
		delete(m.madeDirs, path)
	}
	m.store.Put(saved)
}

func (m *Manager) isMadeDir(path string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.madeDirs[path]
}

// awaitSave waits until the queued records are written, and with sync until they would outlive a power cut. If that
// fails, the records stay queued. It is no error if the write takes too long, as it may yet succeed.
func (m *Manager) awaitSave(sync bool) error {
	saved := make(chan error, 1)
	go func() {
		if sync {
			// A commit syncs all that is queued before it. This one deletes a key that no path has, so it does no
			// harm if it ends long after later records were queued.
			saved <- m.store.Commit(store.Record{Table: recordTable, Key: "-"})
		} else {
			saved <- m.store.Write()
		}
	}()
	select {
	case err := <-saved:
		return err
	case <-time.After(saveWait):
		return nil
	}
}
