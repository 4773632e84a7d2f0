package store

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pebble/pebble/internals/sorting"
)

// queue holds the newest unwritten value of each key.
type queue struct {
	waiting map[id]queued
	// count numbers the waiting keys, so that they are written in the order in which they were first queued.
	count uint64
	// saved has the keys that are in the file.
	saved map[id]bool
	// writing has the keys of the write that is under way.
	writing map[id]bool
}

type queued struct {
	Record
	order uint64
}

func (r Record) id() id { return id{r.Table, r.Key} }

// add queues rec in the place of any earlier value of its key. Deleting a key that never reached the file
// needs no write.
func (q *queue) add(rec Record) {
	id := rec.id()
	if rec.Value == nil && !q.saved[id] && !q.writing[id] {
		delete(q.waiting, id)
		return
	}
	entry, ok := q.waiting[id]
	if !ok {
		q.count++
		entry.order = q.count
	}
	entry.Record = rec
	q.waiting[id] = entry
}

// take empties the queue, and returns its records in order. extra has the other records of the same write.
// The caller must call written or failed afterwards.
func (q *queue) take(extra []Record) []Record {
	recs := make([]Record, 0, len(q.waiting))
	for _, entry := range sorting.Sorted(maps.Values(q.waiting), func(a, b queued) int {
		return cmp.Compare(a.order, b.order)
	}) {
		recs = append(recs, entry.Record)
	}
	q.waiting = make(map[id]queued)
	q.writing = make(map[id]bool, len(recs)+len(extra))
	for _, rec := range slices.Concat(recs, extra) {
		q.writing[rec.id()] = true
	}
	return recs
}

// written records that a write of recs has succeeded.
func (q *queue) written(recs []Record) {
	q.writing = nil
	for _, rec := range recs {
		if rec.Value == nil {
			delete(q.saved, rec.id())
		} else {
			q.saved[rec.id()] = true
		}
	}
}

// failed puts the records of a failed write back, ahead of those that were queued in the meantime.
func (q *queue) failed(recs []Record) {
	newer := q.take(nil)
	q.writing = nil
	for _, rec := range slices.Concat(recs, newer) {
		q.add(rec)
	}
}
