package state

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/store"
)

// The bounds on history. Past a total, the service that has been quiet for longest is forgotten.
const (
	maxServiceHistory = 100
	maxHistory        = 20000
	maxHistoryText    = 8 << 20
	maxReasonLength   = 2048
)

// history is what happened to each service, oldest first.
type history struct {
	byService map[string][]numberedEntry
	total     int
	text      int
	last      uint64
}

// numberedEntry is ordered by its number, as the clock may step.
type numberedEntry struct {
	number uint64
	client.HistoryEntry
}

func (e numberedEntry) key() string { return strconv.FormatUint(e.number, 10) }

func (e numberedEntry) textSize() int { return len(e.Service) + len(e.Reason) + len(e.Output) }

func byNumber(a, b numberedEntry) int { return cmp.Compare(a.number, b.number) }

func (h *history) load(st *store.Store) {
	h.byService = make(map[string][]numberedEntry)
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
	h.byService[entry.Service] = append(h.byService[entry.Service], entry)
	h.total++
	h.text += entry.textSize()
	h.trim(st, entry.Service, maxServiceHistory)
	for h.total > maxHistory || h.text > maxHistoryText {
		newest := func(service string) numberedEntry { return h.byService[service][len(h.byService[service])-1] }
		quietest := slices.MinFunc(slices.Collect(maps.Keys(h.byService)), func(a, b string) int { return byNumber(newest(a), newest(b)) })
		h.trim(st, quietest, 0)
		delete(h.byService, quietest)
	}
}

func (h *history) trim(st *store.Store, service string, keep int) {
	entries := h.byService[service]
	excess := max(0, len(entries)-keep)
	for _, old := range entries[:excess] {
		h.text -= old.textSize()
		st.PutLater(store.Record{Table: historyTable, Key: old.key()})
	}
	h.byService[service] = slices.Delete(entries, 0, excess)
	h.total -= excess
}

// Remember adds an entry to a service's history.
func (s *State) Remember(entry client.HistoryEntry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry.Reason = phrase.Abridge(entry.Reason, maxReasonLength)
	numbered := numberedEntry{s.history.last + 1, entry}
	s.history.add(s.store, numbered)
	s.store.PutSoon(store.Record{Table: historyTable, Key: numbered.key(), Value: entry})
}

// History returns the entries of some services, or of all, oldest first.
func (s *State) History(services []string) []client.HistoryEntry {
	s.mu.Lock()
	if len(services) == 0 {
		services = slices.Collect(maps.Keys(s.history.byService))
	}
	var numbered []numberedEntry
	for _, service := range slices.Compact(slices.Sorted(slices.Values(services))) {
		numbered = append(numbered, s.history.byService[service]...)
	}
	s.mu.Unlock()
	slices.SortFunc(numbered, byNumber)
	entries := make([]client.HistoryEntry, len(numbered))
	for i, entry := range numbered {
		entries[i] = entry.HistoryEntry
	}
	return entries
}
