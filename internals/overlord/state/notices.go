package state

import (
	"container/list"
	"context"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/sorting"
	"github.com/pebble/pebble/internals/store"
)

// The most notices that are kept of a type. Those of changes go with their changes.
const (
	maxCustomNotices = 10000
	maxWarnings      = 1000
)

// Occurrence is one happening of a notice.
type Occurrence struct {
	// UserID is the owner, or nil for a public notice.
	UserID      *uint32
	Type        client.NoticeType
	Key         string
	Data        map[string]string
	RepeatAfter time.Duration
}

type notice struct {
	client.Notice
	element *list.Element
}

type owner struct {
	uid     uint32
	private bool
}

type noticeKey struct {
	owner
	kind client.NoticeType
	key  string
}

func keyOf(userID *uint32, kind client.NoticeType, key string) noticeKey {
	if userID == nil {
		return noticeKey{kind: kind, key: key}
	}
	return noticeKey{owner{*userID, true}, kind, key}
}

func (n *notice) key() noticeKey { return keyOf(n.UserID, n.Type, n.Key) }

func (n *notice) expired(now time.Time) bool {
	return n.ExpireAfter > 0 && now.Sub(n.LastOccurred) > time.Duration(n.ExpireAfter)
}

func noticeRecord(n client.Notice) store.Record {
	return store.Record{Table: noticeTable, Key: n.ID, Value: n}
}

// Post records a client's notice and returns its id. The notice is on disk
// before anyone can see it; after an error there is no trace of it.
func (s *State) Post(o Occurrence) (id string, err error) {
	s.posting.Lock()
	defer s.posting.Unlock()
	s.mu.Lock()
	n := s.occur(o)
	s.mu.Unlock()
	if err := s.store.Commit(noticeRecord(n)); err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastNotice.After(n.LastOccurred) {
		// Others went out meanwhile, and a poller's cursor may be past our time.
		n = restamp(n, s.noticeTime())
		s.store.Put(noticeRecord(n))
	}
	s.publish(n)
	return n.ID, nil
}

// Raise records a notice of the daemon's own, and saves it in the background.
func (s *State) Raise(o Occurrence) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.raise(o)
}

func (s *State) raise(o Occurrence) {
	n := s.occur(o)
	s.publish(n)
	s.store.Put(noticeRecord(n))
}

// noticeTime returns a time later than every one before it, whatever the wall
// clock does. Pollers ask for what came after a time, and ops has microseconds.
func (s *State) noticeTime() time.Time {
	now := time.Now().UTC().Truncate(time.Microsecond)
	if !now.After(s.lastNotice) {
		now = s.lastNotice.Truncate(time.Microsecond).Add(time.Microsecond)
	}
	s.lastNotice = now
	return now
}

// occur returns the notice as it will be once the occurrence is published.
func (s *State) occur(o Occurrence) client.Notice {
	now := s.noticeTime()
	n := client.Notice{UserID: o.UserID, Type: o.Type, Key: o.Key, FirstOccurred: now, LastRepeated: now}
	if old := s.notices[keyOf(o.UserID, o.Type, o.Key)]; old != nil && !old.expired(now) {
		n = old.Notice
		if now.Sub(n.LastRepeated) >= o.RepeatAfter {
			n.LastRepeated = now
		}
	} else {
		n.ID = s.nextID(&s.last.Notice)
	}
	n.Occurrences++
	n.LastOccurred, n.LastData = now, o.Data
	n.RepeatAfter, n.ExpireAfter = client.Duration(o.RepeatAfter), client.Duration(keepFor)
	return n
}

// restamp moves a notice's latest occurrence to another time.
func restamp(n client.Notice, now time.Time) client.Notice {
	for _, t := range []*time.Time{&n.FirstOccurred, &n.LastRepeated, &n.LastOccurred} {
		if t.Equal(n.LastOccurred) {
			*t = now
		}
	}
	return n
}

// publish makes a notice visible, and wakes pollers if it has repeated.
func (s *State) publish(updated client.Notice) {
	n := s.notices[keyOf(updated.UserID, updated.Type, updated.Key)]
	if n != nil && n.ID != updated.ID {
		s.dropNotice(n)
		n = nil
	}
	switch {
	case n == nil:
		s.makeRoom(updated.Type)
		n = &notice{Notice: updated}
		n.element = s.byRepeat.PushBack(n)
		s.notices[n.key()], s.noticesByID[n.ID] = n, n
		s.noticeCounts[n.Type]++
	case updated.LastRepeated.Equal(n.LastRepeated):
		n.Notice = updated
		return
	default:
		n.Notice = updated
		s.byRepeat.MoveToBack(n.element)
	}
	if n.Type == client.NoticeWarning {
		s.latestWarning.Store(new(n.LastRepeated))
	}
	if s.repeated != nil {
		close(s.repeated)
		s.repeated = nil
	}
}

// makeRoom drops one notice if a type is full: the oldest of the user who has
// the most, so that one user's flood cannot displace another's notices.
func (s *State) makeRoom(kind client.NoticeType) {
	count := s.noticeCounts[kind]
	full := kind == client.NoticeCustom && count >= maxCustomNotices || kind == client.NoticeWarning && count >= maxWarnings
	if !full {
		return
	}
	counts, oldest := make(map[owner]int), make(map[owner]*notice)
	var richest owner
	for key, n := range s.notices {
		if key.kind != kind {
			continue
		}
		counts[key.owner]++
		if counts[key.owner] > counts[richest] {
			richest = key.owner
		}
		if old := oldest[key.owner]; old == nil || n.LastOccurred.Before(old.LastOccurred) {
			oldest[key.owner] = n
		}
	}
	s.dropNotice(oldest[richest])
}

func (s *State) dropNotice(n *notice) {
	s.byRepeat.Remove(n.element)
	delete(s.notices, n.key())
	delete(s.noticesByID, n.ID)
	s.noticeCounts[n.Type]--
	if n.Type != client.NoticeChangeUpdate {
		s.store.PutLater(store.Record{Table: noticeTable, Key: n.ID})
	}
}

func (s *State) loadNotices(saved []client.Notice) {
	sorting.By(saved, func(a, b client.Notice) int { return a.LastRepeated.Compare(b.LastRepeated) })
	now := time.Now()
	for _, n := range saved {
		sawID(&s.last.Notice, n.ID)
		if (&notice{Notice: n}).expired(now) {
			s.store.PutLater(store.Record{Table: noticeTable, Key: n.ID})
			continue
		}
		if n.LastRepeated.After(s.lastNotice) {
			s.lastNotice = n.LastRepeated
		}
		s.publish(n)
	}
}

// Notice returns the notice with an id.
func (s *State) Notice(id string) (client.Notice, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.noticesByID[id]; n != nil && !n.expired(time.Now()) {
		return n.Notice, true
	}
	return client.Notice{}, false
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

// matches needs the keys to be sorted.
func (f *NoticeFilter) matches(n *notice) bool {
	_, hasKey := slices.BinarySearch(f.Keys, n.Key)
	return (f.UserID == nil || n.UserID == nil || *f.UserID == *n.UserID) &&
		(len(f.Types) == 0 || slices.Contains(f.Types, n.Type)) &&
		(len(f.Keys) == 0 || hasKey)
}

// Notices returns the notices that match, by their last repeat. If there are
// none it waits for one, until ctx ends.
func (s *State) Notices(ctx context.Context, filter NoticeFilter) []client.Notice {
	filter.Keys = slices.Sorted(slices.Values(filter.Keys))
	for {
		s.mu.Lock()
		found, now := []client.Notice{}, time.Now()
		for e := s.byRepeat.Back(); e != nil; e = e.Prev() {
			n := e.Value.(*notice)
			if !n.LastRepeated.After(filter.After) {
				break
			}
			if filter.matches(n) && !n.expired(now) {
				found = append(found, n.Notice)
			}
		}
		if newest := s.byRepeat.Back(); newest != nil && newest.Value.(*notice).LastRepeated.After(filter.After) {
			filter.After = newest.Value.(*notice).LastRepeated // a long poll looks at each repeat once
		}
		if s.repeated == nil {
			s.repeated = make(chan struct{})
		}
		repeated := s.repeated
		s.mu.Unlock()

		if len(found) > 0 {
			slices.Reverse(found)
			return found
		}
		select {
		case <-repeated:
		case <-ctx.Done():
			return found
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
