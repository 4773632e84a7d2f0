// Package state keeps the daemon's records: changes, notices, the history of services, and the failures that
// no request is waiting for. A change is a piece of work, made of tasks, that clients can follow. A notice is
// an event that clients can poll for, and that counts its occurrences under one key.
//
// Records are saved in the background, so only a client that posts a notice ever waits for the disk.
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

// retention is how long an ended change, or a notice, is kept.
const retention = 7 * 24 * time.Hour

// State holds all the records. It is safe for concurrent use, and mu is never held across a wait.
type State struct {
	store *store.Store
	// posting keeps clients' notices in order while each waits for the disk.
	posting sync.Mutex

	mu sync.Mutex
	// last has the latest ids that were given out, and reserved has the higher ids that the state file records.
	last, reserved IDs

	changes map[string]*Change
	// ended has the ended changes that count toward the limits, oldest first.
	// endedTasks and endedText are their totals of tasks and of bytes of text.
	ended      []*Change
	endedTasks int
	endedText  int

	notices     map[noticeKey]*keptNotice
	noticesByID map[string]*keptNotice
	// byRepeat has every *keptNotice in order of LastRepeated, oldest first.
	byRepeat     list.List
	noticeCounts map[client.NoticeType]int
	// unprivilegedBytes is the total that maxUnprivilegedBytes bounds.
	unprivilegedBytes int
	// lastNotice is the latest time that has been given to a notice.
	lastNotice time.Time
	// repeated is closed when any notice is next raised anew or repeats. It is nil if nobody is waiting.
	repeated chan struct{}
	// follower is the function that was given to FollowNotices, or nil.
	follower func(Notice)

	// latestWarning is part of every API reply, including those for health, which must not wait for a lock.
	latestWarning atomic.Pointer[time.Time]

	// problems has the message of each failure that Report has recorded, and that still lasts.
	problems map[subject]string
	history  history
}

// IDs holds one value for each of the three counters from which ids are taken.
type IDs struct {
	Change uint64 `json:"change"`
	Task   uint64 `json:"task"`
	Notice uint64 `json:"notice"`
}

// idBlock is how far ahead ids are reserved on disk. If the daemon is killed, the next one resumes after the
// reserved block. So no id is reused, and yet giving out an id needs no write of its own.
const idBlock = 50000

// Inheritance is what is taken over from another daemon's state.
type Inheritance struct {
	// Last has the highest ids that the other daemon used.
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
	save := st.Write
	var records []store.Record
	if inherited != nil {
		save = st.Commit
		records = inherited.Records
		own, theirs := s.last, inherited.Last
		s.last = IDs{max(own.Change, theirs.Change), max(own.Task, theirs.Task), max(own.Notice, theirs.Notice)}
		for _, n := range inherited.Notices {
			if number(n.ID) <= own.Notice {
				// An earlier run of this daemon has already used that id, so the notice gets a new one.
				s.last.Notice++
				n.ID = strconv.FormatUint(s.last.Notice, 10)
			}
			packed := Pack(n)
			notices = append(notices, packed)
			records = append(records, noticeRecord(packed))
		}
	}
	s.loadNotices(notices)
	// Do not save the inherited notices that loadNotices dropped, as it does those past a limit.
	records = slices.DeleteFunc(records, func(r store.Record) bool {
		return r.Table == noticeTable && s.noticesByID[r.Key] == nil
	})
	s.pruneChanges()
	if st.Damage() != nil {
		// The last daemon's reservation of ids may be among the records that were lost.
		s.skipToClock()
	}
	if save(append(records, s.reserve())...) != nil {
		// The next daemon may never learn of our reservation of ids.
		s.skipToClock()
		// The store retries this write, and reports its failure through OnHealth.
		st.Put(append(records, s.reserve())...)
	}
	return s
}

// skipToClock raises each counter to at least the milliseconds since 1970, which keeps ids unique when the
// state file cannot be relied on. No daemon averages one id a millisecond, so no earlier daemon has counted
// that far.
func (s *State) skipToClock() {
	now := uint64(max(time.Now().UnixMilli(), 0))
	for _, counter := range []*uint64{&s.last.Change, &s.last.Task, &s.last.Notice} {
		*counter = max(*counter+idBlock, now)
	}
}

// Close saves the changes that are still running. It also gives back the reserved ids that were not used, so
// that the next daemon continues without a gap.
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

// nextID advances one of the counters in s.last, and returns the new id. It reserves another block once any
// counter has used half of the current block.
func (s *State) nextID(counter *uint64) string {
	*counter++
	const margin = idBlock / 2
	runningLow := s.last.Change+margin > s.reserved.Change ||
		s.last.Task+margin > s.reserved.Task ||
		s.last.Notice+margin > s.reserved.Notice
	if runningLow {
		s.store.Put(s.reserve())
	}
	return strconv.FormatUint(*counter, 10)
}

// reserve reserves the next block of ids, and returns the record for the caller to save.
func (s *State) reserve() store.Record {
	s.reserved = IDs{s.last.Change + idBlock, s.last.Task + idBlock, s.last.Notice + idBlock}
	return store.Record{Table: idsTable, Key: "last", Value: s.reserved}
}

// raiseLastID raises a counter to an id that was loaded, in case the record of the counters was lost.
func raiseLastID(counter *uint64, id string) {
	*counter = max(*counter, number(id))
}

// number returns the numeric value of an id, or 0 if it is not a number.
func number(id string) uint64 {
	n, _ := strconv.ParseUint(id, 10, 63)
	return n
}
