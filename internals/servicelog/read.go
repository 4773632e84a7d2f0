package servicelog

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"
)

const (
	followerQueue = 512 << 10

	// A new Reader saves up to maxSaved bytes in all, and up to a default ring for each service.
	maxSaved = 512 << 10
)

// Reader answers one query, in memory that does not depend on the size of the rings. It holds the hub's
// lock only to copy one item, and searches that copy without it.
//
// A service can therefore overwrite lines before the reader has come to them. A Truncated entry stands for
// those, unless the reader can still give an unbroken end of that service's backlog.
type Reader struct {
	hub      *Hub
	query    Query
	backlogs []*backlog
	feed     *Feed // nil unless the query follows
}

// NewReader fixes the moment that divides a query's backlog from what follows. The caller must close the reader.
func (h *Hub) NewReader(q Query) *Reader {
	r, selects := &Reader{hub: h, query: q}, q.selector()
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, s := range h.services {
		if q.N == 0 || !selects(name) {
			continue
		}
		if b := s.backlog(0, !q.Follow); b.first < b.end {
			r.backlogs = append(r.backlogs, b)
		}
	}
	r.saveFirstItems()
	if q.Follow {
		r.feed = h.NewFeed(followerQueue)
		r.feed.attach(selects)
	}
	return r
}

// saveFirstItems copies the items that will be read first. A busy service
// overwrites a small ring within a millisecond, and "logs -n 30" must still show its lines.
func (r *Reader) saveFirstItems() {
	// The ring whose oldest line is the youngest is the one that turns over fastest.
	slices.SortFunc(r.backlogs, func(a, b *backlog) int { return cmp.Compare(b.time(b.first), a.time(a.first)) })
	from, wanted := oldestFirst, math.MaxInt
	if r.query.N > 0 {
		from = newestFirst
		if r.query.Grep == nil {
			wanted = r.query.N
		}
	}
	room := maxSaved
	for _, b := range r.backlogs {
		room -= b.save(from, wanted, room)
	}
}

// Close stops the queueing of new entries.
func (r *Reader) Close() {
	if r.feed != nil {
		r.feed.Select(nil)
	}
}

// Backlog passes the past entries that the query asks for to emit, oldest first, in batches that are never
// empty and are valid only during the call. A slow emit holds up nothing else. It returns the error of emit or of ctx.
func (r *Reader) Backlog(ctx context.Context, emit func([]Entry) error) error {
	backlogs := r.backlogs
	r.backlogs = nil // so that a follower does not keep what was saved
	out := r.newBatcher(ctx, emit)
	defer out.release()
	if r.query.N > 0 {
		if err := r.keepNewest(backlogs, out.pacer); err != nil {
			return err
		}
	}
	// A gap is marked where it ends, so that the mark has a time.
	hasBegun, inGap := make(map[*backlog]bool), make(map[*backlog]bool)
	for at, c := range r.walk(backlogs, oldestFirst) {
		b, isLost := at.backlog, c.text == ""
		endsInGap := isLost && at.item == b.end-1
		resumes := !isLost && inGap[b] && hasBegun[b]
		if endsInGap || resumes {
			if err := out.add(chunk{origin: c.origin, text: Truncated}); err != nil {
				return err
			}
		}
		inGap[b], hasBegun[b] = isLost, hasBegun[b] || !isLost
		if at.item == b.first {
			c.text = c.text[min(b.skip, len(c.text)):]
		}
		if err := out.add(c); err != nil {
			return err
		}
	}
	return out.flush()
}

// walk yields the items of some backlogs in order of time, each with no text if it is lost.
func (r *Reader) walk(backlogs []*backlog, d direction) iter.Seq2[head, chunk] {
	return func(yield func(head, chunk) bool) {
		r.hub.mu.Lock()
		items := newMerge(backlogs, d)
		r.hub.mu.Unlock()
		for items.Len() > 0 {
			r.hub.mu.Lock()
			at := items.next()
			c := at.backlog.load(at.item)
			r.hub.mu.Unlock()
			if !yield(at, c) {
				return
			}
		}
	}
}

// keepNewest cuts the backlogs down to the last N entries that the query keeps. It only counts those
// entries, as they may be too many to hold.
func (r *Reader) keepNewest(backlogs []*backlog, p *pacer) error {
	var scratch []Entry
	// skip takes up to limit of the entries that the query keeps from c, and returns how many there were.
	skip := func(c *chunk, limit int) (count int, err error) {
		for err = p.pace(); err == nil && c.text != "" && count < limit; err = p.pace() {
			scratch = c.take(scratch[:0], min(limit-count, searchStep), false)
			count += len(slices.DeleteFunc(scratch, r.query.Omits))
		}
		return count, err
	}
	oldestKept, wanted := make(map[*backlog]int64), r.query.N
	for at, c := range r.walk(backlogs, newestFirst) {
		if r.query.isTooOld(c) {
			c.text = ""
		}
		rest := c
		count, err := skip(&rest, math.MaxInt)
		if err == nil && count > wanted {
			rest = c
			_, err = skip(&rest, count-wanted)
			at.backlog.skip = len(c.text) - len(rest.text)
		}
		if err != nil {
			return err
		}
		if count > 0 {
			oldestKept[at.backlog] = at.item
		}
		if wanted -= count; wanted <= 0 {
			break
		}
	}
	for _, b := range backlogs {
		b.first = b.end
		if item, ok := oldestKept[b]; ok {
			b.first = item
		}
	}
	return nil
}

// Follow passes each new entry to emit, as Backlog does, until the hub is closed. The query must follow.
func (r *Reader) Follow(ctx context.Context, emit func([]Entry) error) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-r.hub.done:
			return r.drain(ctx, emit)
		case <-r.feed.Ready():
			if err := r.drain(ctx, emit); err != nil {
				return err
			}
		}
	}
}

// drain emits what the query keeps of the feed, until that is empty.
func (r *Reader) drain(ctx context.Context, emit func([]Entry) error) error {
	out := r.newBatcher(ctx, emit)
	defer out.release()
	for {
		if out.batch = r.feed.Take(out.batch, readBatch); len(out.batch) == 0 {
			return nil
		}
		if err := out.flush(); err != nil {
			return err
		}
	}
}
