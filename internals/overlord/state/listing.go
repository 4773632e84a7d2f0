package state

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
)

// Notice returns the notice with an id.
func (s *State) Notice(id string) (Notice, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.noticesByID[id]; n != nil && !n.expired(time.Now()) {
		return n.Notice, true
	}
	return Notice{}, false
}

// NoticeFilter selects notices. An empty field selects all.
type NoticeFilter struct {
	// UserID keeps that user's notices and the public ones.
	UserID *uint32
	Types  []client.NoticeType
	Keys   []string
	// After keeps those that last repeated strictly later.
	After time.Time
}

// matching yields the newest first. It needs the lock, and the keys to be sorted.
func (s *State) matching(f NoticeFilter) iter.Seq[*keptNotice] {
	return func(yield func(*keptNotice) bool) {
		now := time.Now()
		for e := s.byRepeat.Back(); e != nil && e.Value.(*keptNotice).LastRepeated.After(f.After); e = e.Prev() {
			n := e.Value.(*keptNotice)
			_, hasKey := slices.BinarySearch(f.Keys, n.Key)
			matches := (f.UserID == nil || n.UserID == nil || *f.UserID == *n.UserID) &&
				(len(f.Types) == 0 || slices.Contains(f.Types, n.Type)) &&
				(len(f.Keys) == 0 || hasKey)
			if matches && !n.expired(now) && !yield(n) {
				return
			}
		}
	}
}

// AwaitNotice returns once a notice matches, or ctx has ended.
func (s *State) AwaitNotice(ctx context.Context, filter NoticeFilter) {
	filter.Keys = slices.Sorted(slices.Values(filter.Keys))
	for {
		s.mu.Lock()
		for range s.matching(filter) {
			s.mu.Unlock()
			return
		}
		if newest := s.byRepeat.Back(); newest != nil && newest.Value.(*keptNotice).LastRepeated.After(filter.After) {
			filter.After = newest.Value.(*keptNotice).LastRepeated // a long poll looks at each repeat once
		}
		if s.repeated == nil {
			s.repeated = make(chan struct{})
		}
		repeated := s.repeated
		s.mu.Unlock()

		select {
		case <-repeated:
		case <-ctx.Done():
			return
		}
	}
}

// NoticeRef is a notice's place in a listing. It does not keep the notice in
// memory, so a slow reader holds none that have since been dropped.
type NoticeRef struct {
	id       string
	repeated int64 // Unix nanoseconds
}

// Notices lists the notices that match, by their last repeat.
func (s *State) Notices(filter NoticeFilter) (listing []NoticeRef) {
	filter.Keys = slices.Sorted(slices.Values(filter.Keys))
	s.mu.Lock()
	defer s.mu.Unlock()
	for n := range s.matching(filter) {
		listing = append(listing, NoticeRef{n.ID, n.LastRepeated.UnixNano()})
	}
	slices.Reverse(listing)
	return listing
}

// Listed yields the notices of a listing that still exist. One that has repeated
// since keeps its earlier time, or a poller would skip what came in between.
func (s *State) Listed(listing []NoticeRef) iter.Seq[Notice] {
	return func(yield func(Notice) bool) {
		for _, ref := range listing {
			n, exists := s.Notice(ref.id)
			if n.LastRepeated.UnixNano() != ref.repeated {
				n.LastRepeated = time.Unix(0, ref.repeated).UTC()
			}
			if exists && !yield(n) {
				return
			}
		}
	}
}

// LatestWarning returns when a warning last repeated, or the zero time.
func (s *State) LatestWarning() time.Time {
	if latest := s.latestWarning.Load(); latest != nil {
		return *latest
	}
	return time.Time{}
}
