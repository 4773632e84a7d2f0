package filestate

import (
	"context"
	"iter"
	"path/filepath"
)

// This file keeps apart the transactions of two services when a path passes from one to the other. Transactions
// on unrelated paths never wait for each other, so a mount that hangs hurts only the services that use it.

// parents yields each directory above a clean absolute path, from the nearest up, but not the root.
func parents(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		dir := filepath.Dir(path)
		for len(dir) > 1 && yield(dir) {
			dir = filepath.Dir(dir)
		}
	}
}

// pathSet is a set of real paths.
type pathSet struct {
	members map[string]bool
	// above has every directory that is above a member.
	above map[string]bool
}

func newPathSet() pathSet { return pathSet{make(map[string]bool), make(map[string]bool)} }

func (s pathSet) add(path string) {
	s.members[path] = true
	for dir := range parents(path) {
		s.above[dir] = true
	}
}

// overlaps reports whether a path is a member, is above one or is below one.
func (s pathSet) overlaps(path string) bool {
	if s.members[path] || s.above[path] {
		return true
	}
	for dir := range parents(path) {
		if s.members[dir] {
			return true
		}
	}
	return false
}

// claim makes t its service's active transaction, once no other service's transaction has any of its paths. It
// returns the records that t must deal with: the service's own, and any other that overlaps a wanted path.
func (t *transaction) claim(ctx context.Context) (map[string]*record, error) {
	for {
		records, rival, contested := t.tryToClaim()
		if rival == nil {
			return records, nil
		}
		t.disk.visit(contested)
		select {
		case <-rival.done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// tryToClaim is one attempt of claim. If it fails, it returns the transaction to wait for, and a path that both need.
func (t *transaction) tryToClaim() (records map[string]*record, rival *transaction, contested string) {
	m := t.m
	m.mu.Lock()
	defer m.mu.Unlock()
	records = make(map[string]*record)
	claimed := newPathSet()
	for path := range t.wanted.members {
		claimed.add(path)
	}
	for path, rec := range m.records {
		if rec.Service != t.service && !t.wanted.overlaps(path) {
			continue
		}
		records[path] = rec
		claimed.add(path)
		for dir := range parents(path) {
			// A directory may be removed with a dropped file, so no other service may be about to write in it.
			if m.madeDirs[dir] && !t.wanted.members[path] {
				claimed.add(dir)
			}
		}
	}
	for service, other := range m.active {
		for path := range claimed.members {
			// An active transaction of t's own service is one that hangs, and that pathguard has put t in place of.
			if service != t.service && other.claimed.overlaps(path) {
				return nil, other, path
			}
		}
	}
	t.claimed = claimed
	m.active[t.service] = t
	return records, nil, ""
}

// isSuperseded reports whether a later transaction has taken over while t hung. t must then change nothing more.
func (t *transaction) isSuperseded() bool {
	t.m.mu.Lock()
	defer t.m.mu.Unlock()
	return t.m.active[t.service] != t
}

// release gives up t's claim.
func (t *transaction) release() {
	t.m.mu.Lock()
	defer t.m.mu.Unlock()
	if t.m.active[t.service] == t {
		delete(t.m.active, t.service)
	}
	close(t.done)
}
