// Package filestate writes the files that services declare, and undoes those writes.
//
// A record says that the daemon has written a path, for which service, and with what digest. An original is the file
// or symlink that was at a path before the daemon first wrote it. A path is dropped when its service no longer
// declares it: the original then comes back, or else the file is deleted. Records go by real paths, whose
// directories have no symlinks, so that two spellings of one file have one record.
//
// A transaction is the work of one Put. It has a step for each path that is wanted or dropped, and five phases:
//
//  1. Claim the paths, which waits for any other service's transaction on the same paths.
//  2. Look at each path, and decide its step. Most refusals come here, before anything has changed.
//  3. Save the records, so that a daemon that is killed from here on leaves nothing that the next cannot undo.
//  4. Stage each new file under a temporary name. If the disk is full, this fails, and the staged files are removed.
//  5. Delete the dropped files, and rename the staged ones into place.
package filestate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/safepath"
	"github.com/pebble/pebble/internals/store"
)

// Manager writes the declared files of all services. It is safe for concurrent use.
type Manager struct {
	store *store.Store

	// mu guards the fields below. It is never held while the disk is touched, as any path may hang.
	mu sync.Mutex
	// records is keyed by real path.
	records map[string]*record
	// madeDirs has the real paths of the directories that the daemon has made.
	madeDirs map[string]bool
	// hadFiles has the services for which a Put may have something to undo.
	hadFiles map[string]bool
	// active has each service's running transaction.
	active map[string]*transaction
	// inPlace has what each service's last Put left on the disk, if that Put succeeded.
	inPlace map[string][]placedFile
}

// placedFile is a declared file as a Put left it.
type placedFile struct {
	// path is as it was declared, and input is the name under which it is hashed.
	path, input string
	fingerprint
}

// New returns a manager that takes up the records of earlier daemons. It touches no declared path.
func New(st *store.Store) *Manager {
	m := &Manager{
		store:    st,
		hadFiles: make(map[string]bool),
		active:   make(map[string]*transaction),
		inPlace:  make(map[string][]placedFile),
	}
	m.load()
	return m
}

func guardKey(service string) string { return "files\x00" + service }

// Put makes the disk hold exactly these files for a service, and drops the other paths that were written for it.
// If there is no space, or a path is refused, nothing changes. If a rename fails, or Put gives up on a path or on
// ctx, some of the files may have changed, and a further Put sets all of them right.
func (m *Manager) Put(ctx context.Context, service string, files []plan.File) error {
	return m.put(ctx, service, files, false)
}

// PutInPlace is like Put, but if the disk is full or a directory is not writable, it overwrites the files that the
// daemon has written, where they have room for their new contents. It also does without room for the records.
func (m *Manager) PutInPlace(ctx context.Context, service string, files []plan.File) error {
	return m.put(ctx, service, files, true)
}

func (m *Manager) put(ctx context.Context, service string, files []plan.File, insists bool) error {
	m.mu.Lock()
	if len(files) > 0 {
		m.hadFiles[service] = true
	}
	hasWork := m.hadFiles[service]
	m.mu.Unlock()
	if !hasWork {
		return nil
	}

	// The work goes on after pathguard has given up on it, so this context tells it that nobody waits any more.
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	_, err := pathguard.Do(ctx, guardKey(service), func(visit func(string)) (struct{}, error) {
		t := &transaction{m: m, service: service, disk: disk{visit}, insists: insists, done: make(chan struct{})}
		placed, err := t.run(ctx, files)
		m.mu.Lock()
		defer m.mu.Unlock()
		if ctx.Err() == nil {
			m.inPlace[service] = placed
		}
		return struct{}{}, err
	})
	if err == nil {
		return nil
	}
	abandon()
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.inPlace, service)
	if pathguard.IsHung(err) {
		return fmt.Errorf("cannot write the declared files: %w", err)
	}
	return err
}

// Edited returns the sorted inputs whose files no longer have the bytes, mode or owner that the service's last Put
// gave them. It returns none if that Put failed, if this daemon has made none, or if a path hangs.
func (m *Manager) Edited(ctx context.Context, service string) plan.Changes {
	m.mu.Lock()
	hadFiles := m.hadFiles[service]
	m.mu.Unlock()
	if !hadFiles {
		return nil
	}
	// A path that hangs shows no edit. The next Put reports it.
	edited, _ := pathguard.Do(ctx, guardKey(service), func(visit func(string)) (inputs plan.Changes, _ error) {
		m.mu.Lock()
		placed := m.inPlace[service]
		m.mu.Unlock()
		for _, file := range placed {
			if file.isEdited(disk{visit}) {
				inputs = append(inputs, file.input)
			}
		}
		return inputs, nil
	})
	slices.Sort(edited)
	return slices.Compact(edited)
}

func (f placedFile) isEdited(d disk) bool {
	now, err := d.look(f.path)
	if err != nil {
		// Any other error, such as a lack of descriptors, says nothing about the file.
		return safepath.IsUntrusted(err)
	}
	if now.kind == unreadableFile {
		// A daemon that is not root cannot read back a file whose declared mode forbids that.
		return now.attributes != f.attributes
	}
	return now.kind != regularFile || now.fingerprint != f.fingerprint
}

// Services returns the sorted names of the services that have records.
func (m *Manager) Services() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	services := make(map[string]bool)
	for _, rec := range m.records {
		services[rec.Service] = true
	}
	return slices.Sorted(maps.Keys(services))
}
