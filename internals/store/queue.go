package store

import (
	"cmp"
	"maps"
	"slices"
)

// queue holds the newest unwritten value of each key.
type queue struct {
	waiting map[id]queued
	count   uint64
	saved   map[id]bool // the keys that the file has
	writing map[id]bool // the keys of the write under way
}

type queued struct {
	Record
	order uint64
}

func (r Record) id() id { return id{r.Table, r.Key} }

// add queues rec in the place of any earlier value of its key.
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

// take empties the queue, in order, for a write that also has extra. A call of
// written or failed must follow.
func (q *queue) take(extra []Record) []Record {
	recs := make([]Record, 0, len(q.waiting))
	for _, entry := range slices.SortedFunc(maps.Values(q.waiting), func(a, b queued) int {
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

// failed puts recs back, ahead of what was queued in the meantime.
func (q *queue) failed(recs []Record) {
	newer := q.take(nil)
	q.writing = nil
	for _, rec := range slices.Concat(recs, newer) {
		q.add(rec)
	}
}
