package state

import (
	"cmp"
	"container/list"
	"maps"
	"slices"
	"strconv"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/store"
)

// The bounds on history. Past the total of text, the oldest crashes lose their CrashOutput. If that
// is not enough, or past the total of entries, the service that has been quiet for longest is forgotten.
const (
	maxServiceHistory = 100
	maxHistory        = 20000
	maxHistoryText    = 8 << 20
	maxReasonLength   = 2048
)

// history is what happened to each service, oldest first.
type history struct {
	byService map[string]*serviceHistory
	// byQuiet has each *serviceHistory, the one whose last entry is oldest first.
	byQuiet list.List
	// byCrash has each *serviceHistory that holds a CrashOutput, the one whose crash is oldest first.
	byCrash list.List
	total   int
	text    int
	last    uint64
}

type serviceHistory struct {
	entries []numberedEntry
	place   *list.Element // in byQuiet
	// newestCrash is the number of the entry that stays however many follow it, or 0.
	newestCrash uint64
	crashPlace  *list.Element // in byCrash, or nil
}

// numberedEntry is ordered by its number, as the clock may step.
type numberedEntry struct {
	number uint64
	client.HistoryEntry
}

func (e numberedEntry) key() string { return strconv.FormatUint(e.number, 10) }

func (e numberedEntry) record() store.Record {
	return store.Record{Table: historyTable, Key: e.key(), Value: e.HistoryEntry}
}

func (e numberedEntry) textSize() int {
	return len(e.Service) + len(e.Reason) + len(e.Output) + len(e.CrashOutput)
}

func byNumber(a, b numberedEntry) int { return cmp.Compare(a.number, b.number) }

func (h *history) load(st *store.Store) {
	h.byService = make(map[string]*serviceHistory)
	var saved []numberedEntry
	for key, entry := range store.Load[client.HistoryEntry](st, historyTable) {
		saved = append(saved, numberedEntry{number(key), entry})
	}
	slices.SortFunc(saved, byNumber)
	for _, entry := range saved {
		h.add(st, entry)
	}
}

func (h *history) add(st *store.Store, entry numberedEntry) {
	h.last = entry.number
	service := h.byService[entry.Service]
	if service == nil {
		service = new(serviceHistory)
		service.place = h.byQuiet.PushBack(service)
		h.byService[entry.Service] = service
	}
	h.byQuiet.MoveToBack(service.place)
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
	// The very newest crash is spared, or a history that is full of other text could never explain one.
	for h.text > maxHistoryText && h.byCrash.Len() > 1 {
		h.dropCrashOutput(st, h.byCrash.Front().Value.(*serviceHistory))
	}
	for h.total > maxHistory || h.text > maxHistoryText {
		quietest := h.byQuiet.Remove(h.byQuiet.Front()).(*serviceHistory)
		delete(h.byService, quietest.entries[0].Service)
		h.dropCrashOutput(st, quietest)
		h.remove(st, quietest, 0, len(quietest.entries))
	}
}

// dropCrashOutput takes the long text off a service's newest crash, if that has any. The entry stays.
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
	slices.SortFunc(numbered, byNumber)
	entries := make([]client.HistoryEntry, len(numbered))
	for i, entry := range numbered {
		entries[i] = entry.HistoryEntry
	}
	return entries
}
