package state

import (
	"bytes"
	"container/list"
	"encoding/json"
	"os"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/sorting"
	"github.com/pebble/pebble/internals/store"
)

// This file records notices, which are events that clients poll for. Occurrences with the same owner, type
// and key are one notice. A notice repeats, and so is shown to polling clients again, when it occurs at
// least RepeatAfter since its last repeat.

// The limits on notices. A change-update notice tells of the progress of a change (a record of work). It
// needs no limit, as it is dropped with that change.
const (
	maxCustomNotices = 10000
	maxWarnings      = 1000
	// maxUnprivilegedBytes bounds the total size of keys and data in the notices of all users except root and
	// the daemon's own user.
	maxUnprivilegedBytes = 8 << 20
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

// Notice has the same JSON form as a client.Notice. It keeps its data as encoded JSON, since a map of many
// small keys takes ten times the memory.
type Notice struct {
	client.Notice
	Data json.RawMessage `json:"last-data,omitempty"`
}

// Pack turns a client.Notice into a Notice, with its data encoded.
func Pack(n client.Notice) Notice {
	packed := Notice{Notice: n}
	if len(n.LastData) > 0 {
		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		// Encoding a map of strings cannot fail.
		_ = encoder.Encode(n.LastData)
		packed.Data = bytes.Clone(bytes.TrimSpace(text.Bytes()))
	}
	// A change-update notice keeps its map too, because it is saved inside its change as a client.Notice.
	if n.Type != client.NoticeChangeUpdate {
		packed.LastData = nil
	}
	return packed
}

// keptNotice is a notice and its place in State.byRepeat.
type keptNotice struct {
	Notice
	element *list.Element
}

// owner is a user's id, or public.
type owner int64

const public owner = -1

// noticeKey is what makes two occurrences the same notice.
type noticeKey struct {
	owner owner
	kind  client.NoticeType
	key   string
}

func keyOf(userID *uint32, kind client.NoticeType, key string) noticeKey {
	if userID == nil {
		return noticeKey{public, kind, key}
	}
	return noticeKey{owner(*userID), kind, key}
}

func (n *Notice) key() noticeKey { return keyOf(n.UserID, n.Type, n.Key) }

func (n *Notice) expired(now time.Time) bool {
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
		// Other notices were published while this one waited for the disk. A polling client may already have
		// moved past this notice's time, and would miss it, so give the notice a new time.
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

// FollowNotices has f called with each later occurrence of a custom notice, in order. f runs under the
// state's lock, so it must not block.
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

// noticeTime returns a time that is later than every time it has returned before, whatever the wall clock
// does. Polling clients ask for the notices after a given time, so no two may be equal. Times are whole
// microseconds, as that is the precision of ops, the Python client library of the Juju orchestrator.
func (s *State) noticeTime() time.Time {
	now := time.Now().UTC().Truncate(time.Microsecond)
	if !now.After(s.lastNotice) {
		now = s.lastNotice.Truncate(time.Microsecond).Add(time.Microsecond)
	}
	s.lastNotice = now
	return now
}

// withOccurrence returns the notice as it will be once the occurrence is published. It uses up a
// timestamp, and an id if the notice is new, but changes no stored notice.
func (s *State) withOccurrence(o Occurrence) Notice {
	now := s.noticeTime()
	n := client.Notice{UserID: o.UserID, Type: o.Type, Key: o.Key, FirstOccurred: now, LastRepeated: now}
	if old := s.notices[keyOf(o.UserID, o.Type, o.Key)]; old != nil && !old.expired(now) {
		n = old.Notice.Notice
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
	n.ExpireAfter = client.Duration(retention)
	return Pack(n)
}

// restamp moves a notice's latest occurrence to another time, along with the other times that this occurrence
// set.
func restamp(n Notice, now time.Time) Notice {
	for _, t := range []*time.Time{&n.FirstOccurred, &n.LastRepeated, &n.LastOccurred} {
		if t.Equal(n.LastOccurred) {
			*t = now
		}
	}
	return n
}

// publish makes a notice visible, drops others if a limit is passed, and wakes polling clients if the notice
// is new or has repeated.
func (s *State) publish(updated Notice) {
	n := s.notices[updated.key()]
	if n != nil && n.ID != updated.ID {
		// The key belongs to an older notice, such as one that has expired, which the new notice replaces.
		s.dropNotice(n)
		n = nil
	}
	repeated := n == nil || !updated.LastRepeated.Equal(n.LastRepeated)
	if n == nil {
		s.makeRoom(updated.Type)
		n = new(keptNotice)
		n.element = s.byRepeat.PushBack(n)
		s.notices[updated.key()] = n
		s.noticesByID[updated.ID] = n
		s.noticeCounts[updated.Type]++
	}
	s.unprivilegedBytes += updated.unprivilegedBytes() - n.unprivilegedBytes()
	n.Notice = updated
	if repeated {
		s.announceRepeat(n)
	}
	for s.unprivilegedBytes > maxUnprivilegedBytes {
		s.dropFromLargestOwner((*Notice).unprivilegedBytes)
	}
}

// announceRepeat moves a notice to the end of the listing, and wakes the callers of AwaitNotice.
func (s *State) announceRepeat(n *keptNotice) {
	s.byRepeat.MoveToBack(n.element)
	if n.Type == client.NoticeWarning {
		s.latestWarning.Store(new(n.LastRepeated))
	}
	if s.repeated != nil {
		close(s.repeated)
		s.repeated = nil
	}
}

func (s *State) dropNotice(n *keptNotice) {
	s.byRepeat.Remove(n.element)
	delete(s.notices, n.key())
	delete(s.noticesByID, n.ID)
	s.noticeCounts[n.Type]--
	s.unprivilegedBytes -= n.unprivilegedBytes()
	if n.Type != client.NoticeChangeUpdate {
		s.store.PutLater(store.Record{Table: noticeTable, Key: n.ID})
	}
}

// loadNotices publishes the saved notices that have not expired, and deletes the rest from the store.
func (s *State) loadNotices(saved []Notice) {
	sorting.Stable(saved, func(a, b Notice) int { return a.LastRepeated.Compare(b.LastRepeated) })
	now := time.Now()
	for _, n := range saved {
		raiseLastID(&s.last.Notice, n.ID)
		if n.expired(now) {
			s.store.PutLater(store.Record{Table: noticeTable, Key: n.ID})
			continue
		}
		if n.LastRepeated.After(s.lastNotice) {
			s.lastNotice = n.LastRepeated
		}
		s.publish(n)
	}
}

// unprivilegedBytes is what a notice counts toward maxUnprivilegedBytes.
func (n *Notice) unprivilegedBytes() int {
	if n.UserID == nil || *n.UserID == 0 || *n.UserID == ownUID {
		return 0
	}
	return len(n.Key) + len(n.Data)
}

var ownUID = uint32(os.Getuid())

// makeRoom drops one notice of the given type if that type has reached its limit.
func (s *State) makeRoom(kind client.NoticeType) {
	count := s.noticeCounts[kind]
	customFull := kind == client.NoticeCustom && count >= maxCustomNotices
	warningsFull := kind == client.NoticeWarning && count >= maxWarnings
	if customFull || warningsFull {
		s.dropFromLargestOwner(func(n *Notice) int {
			if n.Type == kind {
				return 1
			}
			return 0
		})
	}
}

// dropFromLargestOwner drops the oldest notice of the owner whose notices add up to the most under measure.
// So a flood from one user cannot displace the notices of another.
func (s *State) dropFromLargestOwner(measure func(*Notice) int) {
	totals := make(map[owner]int)
	oldest := make(map[owner]*keptNotice)
	var largest owner
	for key, n := range s.notices {
		amount := measure(&n.Notice)
		if amount == 0 {
			continue
		}
		totals[key.owner] += amount
		if totals[key.owner] > totals[largest] {
			largest = key.owner
		}
		if old := oldest[key.owner]; old == nil || n.LastOccurred.Before(old.LastOccurred) {
			oldest[key.owner] = n
		}
	}
	s.dropNotice(oldest[largest])
}
