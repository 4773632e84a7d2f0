package state

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
)

// This file is about reading notices: finding them, listing them, and waiting for the next one. A notice is
// an event that clients poll for. It "repeats", and so is shown to them again, when it occurs at least its
// RepeatAfter since its last repeat.

// Notice returns the notice with an id.
func (s *State) Notice(id string) (Notice, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.noticesByID[id]; n != nil && !n.expired(time.Now()) {
		return n.Notice, true
	}
	return Notice{}, false
}

// NoticeFilter selects notices. A field that is empty restricts nothing.
type NoticeFilter struct {
	// UserID selects that user's notices and the public ones.
	UserID *uint32
	Types  []client.NoticeType
	Keys   []string
	// After selects the notices whose last repeat is strictly later.
	After time.Time
}

// matching yields the notices that a filter selects, newest first. The caller holds s.mu, and has sorted
// f.Keys.
func (s *State) matching(f NoticeFilter) iter.Seq[*keptNotice] {
	return func(yield func(*keptNotice) bool) {
		now := time.Now()
		for e := s.byRepeat.Back(); e != nil; e = e.Prev() {
			n := e.Value.(*keptNotice)
			if !n.LastRepeated.After(f.After) {
				return
			}
			_, hasKey := slices.BinarySearch(f.Keys, n.Key)
			userMatches := f.UserID == nil || n.UserID == nil || *f.UserID == *n.UserID
			typeMatches := len(f.Types) == 0 || slices.Contains(f.Types, n.Type)
			keyMatches := len(f.Keys) == 0 || hasKey
			matches := userMatches && typeMatches && keyMatches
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
		// Nothing so far matches. Move the filter on, so that a long wait looks at each repeat only once.
		newest := s.byRepeat.Back()
		if newest != nil && newest.Value.(*keptNotice).LastRepeated.After(filter.After) {
			filter.After = newest.Value.(*keptNotice).LastRepeated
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

// NoticeRef refers to a notice in a listing. It does not keep the notice in memory, so a slow client does not
// hold on to notices that have been dropped since.
type NoticeRef struct {
	id string
	// repeated is the notice's LastRepeated when it was listed, in Unix nanoseconds.
	repeated int64
}

// Notices lists the notices that match, in order of their last repeat. Listed turns the result into notices.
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

// Listed yields the notices of a listing that still exist. A notice that has repeated since it was listed is
// given its earlier time. A polling client asks next for what came after the latest time that it saw, so the
// new time would make it skip the notices in between.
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
