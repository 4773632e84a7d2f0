package state

import (
	"bytes"
	"container/list"
	"encoding/json"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/store"
)

// Occurrence is one raising of a notice.
type Occurrence struct {
	// UserID is the owner, or nil for a public notice.
	UserID      *uint32
	Type        client.NoticeType
	Key         string
	Data        map[string]string
	RepeatAfter time.Duration
}

// Notice encodes as a client.Notice does. It keeps its data as JSON, since a map
// of many small keys takes ten times the room.
type Notice struct {
	client.Notice
	Data json.RawMessage `json:"last-data,omitempty"`
}

func pack(n client.Notice) Notice {
	packed := Notice{Notice: n}
	if len(n.LastData) > 0 {
		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(n.LastData) // strings always encode
		packed.Data = bytes.Clone(bytes.TrimSpace(text.Bytes()))
	}
	if n.Type != client.NoticeChangeUpdate { // which is saved inside its change
		packed.LastData = nil
	}
	return packed
}

type notice struct {
	client.Notice
	data    json.RawMessage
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

func (n *notice) packed() Notice { return Notice{n.Notice, n.data} }

func (n *notice) key() noticeKey { return keyOf(n.UserID, n.Type, n.Key) }

func (n *notice) expired(now time.Time) bool {
	return n.ExpireAfter > 0 && now.Sub(n.LastOccurred) > time.Duration(n.ExpireAfter)
}

func noticeRecord(n Notice) store.Record {
	return store.Record{Table: noticeTable, Key: n.ID, Value: n}
}

// Post records a client's notice and returns its id. The notice is on disk
// before anyone can see it; after an error there is no trace of it.
func (s *State) Post(o Occurrence) (id string, err error) {
	s.posting.Lock()
	defer s.posting.Unlock()
	s.mu.Lock()
	n := s.withOccurrence(o)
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
	s.notifyFollower(n)
	return n.ID, nil
}

// Raise records a notice of the daemon's own, and saves it in the background.
func (s *State) Raise(o Occurrence) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.raise(o)
}

func (s *State) raise(o Occurrence) {
	n := s.withOccurrence(o)
	s.publish(n)
	s.notifyFollower(n)
	s.store.Put(noticeRecord(n))
}

// FollowNotices calls f with each later occurrence of a custom notice, in order. It must not block.
func (s *State) FollowNotices(f func(Notice)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.follower = f
}

func (s *State) notifyFollower(n Notice) {
	if s.follower != nil && n.Type == client.NoticeCustom {
		s.follower(n)
	}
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

// withOccurrence returns the notice as it will be once the occurrence is published.
func (s *State) withOccurrence(o Occurrence) Notice {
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
	n.LastOccurred = now
	n.LastData = o.Data
	n.RepeatAfter = client.Duration(o.RepeatAfter)
	n.ExpireAfter = client.Duration(keepFor)
	return pack(n)
}

// restamp moves a notice's latest occurrence to another time.
func restamp(n Notice, now time.Time) Notice {
	for _, t := range []*time.Time{&n.FirstOccurred, &n.LastRepeated, &n.LastOccurred} {
		if t.Equal(n.LastOccurred) {
			*t = now
		}
	}
	return n
}

// publish makes a notice visible, and wakes pollers if it has repeated.
func (s *State) publish(updated Notice) {
	n := s.notices[keyOf(updated.UserID, updated.Type, updated.Key)]
	if n != nil && n.ID != updated.ID {
		s.dropNotice(n)
		n = nil
	}
	repeated := n == nil || !updated.LastRepeated.Equal(n.LastRepeated)
	if n == nil {
		s.makeRoom(updated.Type)
		n = &notice{Notice: updated.Notice}
		n.element = s.byRepeat.PushBack(n)
		s.notices[n.key()] = n
		s.noticesByID[n.ID] = n
		s.noticeCounts[n.Type]++
	} else {
		s.unprivilegedBytes -= n.unprivilegedBytes()
	}
	n.Notice = updated.Notice
	n.data = updated.Data
	s.unprivilegedBytes += n.unprivilegedBytes()
	if repeated {
		s.byRepeat.MoveToBack(n.element)
	}
	for s.unprivilegedBytes > maxUnprivilegedBytes {
		s.dropFromLargestOwner((*notice).unprivilegedBytes)
	}
	if !repeated {
		return
	}
	if n.Type == client.NoticeWarning {
		s.latestWarning.Store(new(n.LastRepeated))
	}
	if s.repeated != nil {
		close(s.repeated)
		s.repeated = nil
	}
}

func (s *State) dropNotice(n *notice) {
	s.byRepeat.Remove(n.element)
	delete(s.notices, n.key())
	delete(s.noticesByID, n.ID)
	s.noticeCounts[n.Type]--
	s.unprivilegedBytes -= n.unprivilegedBytes()
	if n.Type != client.NoticeChangeUpdate {
		s.store.PutLater(store.Record{Table: noticeTable, Key: n.ID})
	}
}

func (s *State) loadNotices(saved []Notice) {
	slices.SortStableFunc(saved, func(a, b Notice) int { return a.LastRepeated.Compare(b.LastRepeated) })
	now := time.Now()
	for _, n := range saved {
		raiseLastID(&s.last.Notice, n.ID)
		if (&notice{Notice: n.Notice}).expired(now) {
			s.store.PutLater(store.Record{Table: noticeTable, Key: n.ID})
			continue
		}
		if n.LastRepeated.After(s.lastNotice) {
			s.lastNotice = n.LastRepeated
		}
		s.publish(n)
	}
}

// LatestWarning returns when a warning last repeated, or the zero time.
func (s *State) LatestWarning() time.Time {
	if latest := s.latestWarning.Load(); latest != nil {
		return *latest
	}
	return time.Time{}
}
