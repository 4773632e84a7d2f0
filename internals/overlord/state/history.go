package state

import (
	"cmp"
	"container/list"
	"maps"
	"slices"
	"strconv"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/sorting"
	"github.com/pebble/pebble/internals/store"
)

// The bounds on history. When all text together passes maxHistoryText, the oldest crashes lose their
// CrashOutput. If that is not enough, or if all entries together pass maxHistory, the whole history
// of the service that has gone longest without an entry is dropped.
const (
	maxServiceHistory = 100
	maxHistory        = 20000
	maxHistoryText    = 8 << 20
	maxReasonLength   = 2048
)

// history is what happened to each service, oldest first.
type history struct {
	byService map[string]*serviceHistory
	// byLastEntry has every *serviceHistory, in order of the age of its last entry, oldest first.
	byLastEntry list.List
	// byCrash has each *serviceHistory that holds a CrashOutput, in order of the age of that crash, oldest
	// first.
	byCrash list.List
	// total counts the entries of all services, and text counts their bytes of text.
	total int
	text  int
	// last is the number of the newest entry.
	last uint64
}

// serviceHistory holds the entries of one service, oldest first.
type serviceHistory struct {
	entries []numberedEntry
	// place is the service's element in history.byLastEntry.
	place *list.Element
	// newestCrash is the number of the service's latest crash, or 0. That entry is kept however many follow
	// it.
	newestCrash uint64
	// crashPlace is the service's element in history.byCrash, or nil if it holds no CrashOutput.
	crashPlace *list.Element
}

// numberedEntry is an entry with a sequence number. Entries are ordered by number and not by time, as the
// clock may be set back.
type numberedEntry struct {
	number uint64
	client.HistoryEntry
}

func (e numberedEntry) key() string { return strconv.FormatUint(e.number, 10) }

func (e numberedEntry) record() store.Record {
	return store.Record{Table: historyTable, Key: e.key(), Value: e.HistoryEntry}
}

func (e numberedEntry) textSize() int {
	return len(e.Service) + len(e.Reason) + len(e.Summary) + len(e.Next) + len(e.Output) + len(e.CrashOutput)
}

func byNumber(a, b numberedEntry) int { return cmp.Compare(a.number, b.number) }

func (h *history) load(st *store.Store) {
	h.byService = make(map[string]*serviceHistory)
	var saved []numberedEntry
	for key, entry := range store.Load[client.HistoryEntry](st, historyTable) {
		saved = append(saved, numberedEntry{number(key), entry})
	}
	sorting.Sort(saved, byNumber)
	for _, entry := range saved {
		h.add(st, entry)
	}
}

// add appends an entry, and drops whatever then passes a limit. Only a service's newest crash keeps its
// CrashOutput. The caller saves the new entry.
func (h *history) add(st *store.Store, entry numberedEntry) {
	h.last = entry.number
	service := h.byService[entry.Service]
	if service == nil {
		service = new(serviceHistory)
		service.place = h.byLastEntry.PushBack(service)
		h.byService[entry.Service] = service
	}
	h.byLastEntry.MoveToBack(service.place)
	if entry.Crash {
		h.dropCrashOutput(st, service)
		service.newestCrash = entry.number
		if entry.CrashOutput != "" {
			service.crashPlace = h.byCrash.PushBack(service)
		}
	}
	service.entries = append(service.entries, entry)
	h.total++
	h.text += entry.textSize()
	if len(service.entries) > maxServiceHistory {
		oldest := 0
		if service.entries[0].number == service.newestCrash {
			oldest = 1
		}
		h.remove(st, service, oldest, oldest+1)
	}
	h.makeRoom(st)
}

// makeRoom keeps the history within its totals.
func (h *history) makeRoom(st *store.Store) {
	// The newest crash of all keeps its output. Otherwise a history that is full of other text could never
	// explain any crash.
	for h.text > maxHistoryText && h.byCrash.Len() > 1 {
		h.dropCrashOutput(st, h.byCrash.Front().Value.(*serviceHistory))
	}
	for h.total > maxHistory || h.text > maxHistoryText {
		leastRecent := h.byLastEntry.Remove(h.byLastEntry.Front()).(*serviceHistory)
		delete(h.byService, leastRecent.entries[0].Service)
		h.dropCrashOutput(st, leastRecent)
		h.remove(st, leastRecent, 0, len(leastRecent.entries))
	}
}

// dropCrashOutput clears the CrashOutput of a service's newest crash, if it has any. The entry itself stays.
func (h *history) dropCrashOutput(st *store.Store, service *serviceHistory) {
	if service.crashPlace == nil {
		return
	}
	h.byCrash.Remove(service.crashPlace)
	service.crashPlace = nil
	i := slices.IndexFunc(service.entries, func(e numberedEntry) bool { return e.number == service.newestCrash })
	crash := &service.entries[i]
	h.text -= len(crash.CrashOutput)
	crash.CrashOutput = ""
	st.PutSoon(crash.record())
}

// remove deletes service.entries[from:to] from memory and from the store.
func (h *history) remove(st *store.Store, service *serviceHistory, from, to int) {
	for _, old := range service.entries[from:to] {
		h.text -= old.textSize()
		st.PutLater(store.Record{Table: historyTable, Key: old.key()})
	}
	service.entries = slices.Delete(service.entries, from, to)
	h.total -= to - from
}

// Remember adds an entry to a service's history.
func (s *State) Remember(entry client.HistoryEntry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry.Reason = phrase.Abridge(entry.Reason, maxReasonLength)
	entry.Summary = phrase.Abridge(entry.Summary, maxReasonLength)
	numbered := numberedEntry{s.history.last + 1, entry}
	s.history.add(s.store, numbered)
	s.store.PutSoon(numbered.record())
}

// History returns the entries of some services, or of all, oldest first.
func (s *State) History(services []string) []client.HistoryEntry {
	s.mu.Lock()
	if len(services) == 0 {
		services = slices.Collect(maps.Keys(s.history.byService))
	}
	var numbered []numberedEntry
	for _, name := range slices.Compact(slices.Sorted(slices.Values(services))) {
		if service := s.history.byService[name]; service != nil {
			numbered = append(numbered, service.entries...)
		}
	}
	s.mu.Unlock()
	sorting.Sort(numbered, byNumber)
	entries := make([]client.HistoryEntry, len(numbered))
	for i, entry := range numbered {
		entries[i] = entry.HistoryEntry
	}
	return entries
}
