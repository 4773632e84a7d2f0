// Package state keeps the daemon's records: changes, notices, the history of
// services, and the failures that no request is waiting for. It saves them in
// the background, so only a client's own notice ever waits for the disk.
package state

import (
	"container/list"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/store"
)

// The tables of the state file that this package owns.
const (
	idsTable     store.Table = "ids"
	changeTable  store.Table = "change"
	noticeTable  store.Table = "notice"
	historyTable store.Table = "history"
)

// keepFor is how long an ended change, or a notice, is kept.
const keepFor = 7 * 24 * time.Hour

// State is safe for concurrent use. Its lock is never held across a wait.
type State struct {
	store *store.Store
	// posting keeps clients' notices in order while each waits for the disk.
	posting sync.Mutex

	mu             sync.Mutex
	last, reserved IDs

	changes    map[string]*Change
	ended      []*Change // oldest first
	endedTasks int
	endedText  int

	notices           map[noticeKey]*keptNotice
	noticesByID       map[string]*keptNotice
	byRepeat          list.List // of *keptNotice, oldest first
	noticeCounts      map[client.NoticeType]int
	unprivilegedBytes int
	lastNotice        time.Time
	repeated          chan struct{} // closed at the next repeat; nil if nobody waits
	follower          func(Notice)

	// latestWarning is in every reply, so health must be able to read it with no lock.
	latestWarning atomic.Pointer[time.Time]

	problems map[subject]string
	history  history
}

// IDs holds a value of each counter.
type IDs struct {
	Change uint64 `json:"change"`
	Task   uint64 `json:"task"`
	Notice uint64 `json:"notice"`
}

// idBlock is how far ahead ids are reserved on disk. A daemon that is killed
// resumes after the block, so no id is reused, and none costs a write.
const idBlock = 50000

// Inheritance is what is taken over from another daemon's state.
type Inheritance struct {
	Last    IDs
	Notices []client.Notice
	// Records belong to other packages, and are saved in the same step.
	Records []store.Record
}

// New loads the records in st, and those of inherited unless that is nil.
func New(st *store.Store, inherited *Inheritance) *State {
	s := &State{
		store:        st,
		last:         store.Load[IDs](st, idsTable)["last"],
		changes:      make(map[string]*Change),
		notices:      make(map[noticeKey]*keptNotice),
		noticesByID:  make(map[string]*keptNotice),
		noticeCounts: make(map[client.NoticeType]int),
		problems:     make(map[subject]string),
	}
	s.history.load(st)
	notices := slices.AppendSeq(s.loadChanges(), maps.Values(store.Load[Notice](st, noticeTable)))
	save, records := st.Write, []store.Record(nil)
	if inherited != nil {
		save, records = st.Commit, inherited.Records
		own, theirs := s.last, inherited.Last
		s.last = IDs{max(own.Change, theirs.Change), max(own.Task, theirs.Task), max(own.Notice, theirs.Notice)}
		for _, n := range inherited.Notices {
			if number(n.ID) <= own.Notice { // the import is late, and we have used that id
				s.last.Notice++
				n.ID = strconv.FormatUint(s.last.Notice, 10)
			}
			packed := pack(n)
			notices, records = append(notices, packed), append(records, noticeRecord(packed))
		}
	}
	s.loadNotices(notices)
	records = slices.DeleteFunc(records, func(r store.Record) bool { // those past a limit are not imported
		return r.Table == noticeTable && s.noticesByID[r.Key] == nil
	})
	s.pruneChanges()
	if st.Damage() != nil {
		s.skipToClock() // the last daemon's reservation may be among what is lost
	}
	if save(append(records, s.reserve())...) != nil {
		s.skipToClock()                         // the next daemon may never learn of our reservation
		st.Put(append(records, s.reserve())...) // retried, and reported through the store's health
	}
	return s
}

// skipToClock keeps ids unique where the state file cannot. No daemon averages
// an id a millisecond, so none has come as far as the milliseconds since 1970.
func (s *State) skipToClock() {
	now := uint64(max(time.Now().UnixMilli(), 0))
	for _, counter := range []*uint64{&s.last.Change, &s.last.Task, &s.last.Notice} {
		*counter = max(*counter+idBlock, now)
	}
}

// Close saves the changes that are still running, and gives back unused ids.
func (s *State) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, change := range s.changes {
		if !change.data.Ready {
			s.store.PutLater(change.record())
		}
	}
	s.reserved = s.last
	s.store.PutLater(store.Record{Table: idsTable, Key: "last", Value: s.last})
}

// nextID advances one of the counters in s.last.
func (s *State) nextID(counter *uint64) string {
	*counter++
	const margin = idBlock / 2
	if s.last.Change+margin > s.reserved.Change || s.last.Task+margin > s.reserved.Task || s.last.Notice+margin > s.reserved.Notice {
		s.store.Put(s.reserve())
	}
	return strconv.FormatUint(*counter, 10)
}

func (s *State) reserve() store.Record {
	s.reserved = IDs{s.last.Change + idBlock, s.last.Task + idBlock, s.last.Notice + idBlock}
	return store.Record{Table: idsTable, Key: "last", Value: s.reserved}
}

// raiseLastID keeps a counter ahead of a loaded id, in case its own record was lost.
func raiseLastID(counter *uint64, id string) {
	*counter = max(*counter, number(id))
}

func number(id string) uint64 {
	n, _ := strconv.ParseUint(id, 10, 63)
	return n
}
