package servicelog

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"
)

const (
	// followerQueue is how many bytes of new output are queued for a Reader that follows.
	followerQueue = 512 << 10

	// maxSaved is how many bytes a new Reader copies in all from the rings, which are the buffers
	// of each service's newest lines. For any one service, it copies no more than a default ring
	// holds.
	maxSaved = 512 << 10
)

// Reader answers one query. The past output of each service is called its backlog. A Reader's
// memory does not depend on the size of the rings: it holds the hub's lock only to copy one item of
// a backlog, and searches that copy without the lock.
//
// A service can therefore overwrite lines before the reader has come to them. A Truncated entry
// stands for those lines. It is left out if the lost lines are only the oldest, so that the reader
// still gives an unbroken end of the service's backlog.
type Reader struct {
	hub      *Hub
	query    Query
	backlogs []*backlog
	// feed queues the new output. It is nil unless the query follows.
	feed *Feed
}

// NewReader returns a reader for a query. Output from before this call is the reader's backlog, and
// later output is what it follows. The caller must close the reader.
func (h *Hub) NewReader(q Query) *Reader {
	r := &Reader{hub: h, query: q}
	selects := q.selector()
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, s := range h.services {
		if q.N == 0 || !selects(name) {
			continue
		}
		b := s.backlog(0, !q.Follow)
		if q.waitsForLineEnds() {
			// The feed will bring the whole of each line that is unfinished now.
			b.dropUnfinished()
		}
		if b.first < b.end {
			r.backlogs = append(r.backlogs, b)
		}
	}
	r.saveFirstItems()
	if q.Follow {
		r.feed = h.NewFeed(followerQueue)
		r.feed.storedOnly = q.waitsForLineEnds()
		r.feed.attach(selects)
	}
	return r
}

// saveFirstItems copies the items that will be read first. The copies are necessary because a busy
// service overwrites a small ring within a millisecond, and "logs -n 30" must still show its lines.
func (r *Reader) saveFirstItems() {
	// Save the busiest service first. The ring whose oldest line is the most recent is the one that
	// is overwritten fastest.
	slices.SortFunc(r.backlogs, func(a, b *backlog) int { return cmp.Compare(b.time(b.first), a.time(a.first)) })
	from := oldestFirst
	wanted := math.MaxInt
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

// Backlog passes the past entries that the query asks for to emit, oldest first. Each batch has at
// least one entry, and is valid only during the call. A slow emit holds up no service and no other
// reader. Backlog returns the error of emit or of ctx.
func (r *Reader) Backlog(ctx context.Context, emit func([]Entry) error) error {
	backlogs := r.backlogs
	// Drop the reference, so that a reader which goes on to follow does not keep the saved text in
	// memory.
	r.backlogs = nil
	out := r.newBatcher(ctx, emit)
	defer out.release()
	if r.query.N > 0 {
		if err := r.keepNewest(backlogs, out.pacer); err != nil {
			return err
		}
	}
	// A gap is a series of items that were overwritten. Its Truncated entry is emitted where the gap
	// ends, because the time of a lost item is not known.
	hasBegun := make(map[*backlog]bool)
	inGap := make(map[*backlog]bool)
	for at, c := range r.walk(backlogs, oldestFirst) {
		b := at.backlog
		isLost := c.text == ""
		endsInGap := isLost && at.item == b.end-1
		resumes := !isLost && inGap[b] && hasBegun[b]
		if endsInGap || resumes {
			// The gap has no replica tag, because the lost lines may have come from any copy.
			gap := origin{service: c.service, time: c.time}
			if err := out.add(chunk{origin: gap, text: Truncated}); err != nil {
				return err
			}
		}
		inGap[b] = isLost
		hasBegun[b] = hasBegun[b] || !isLost
		if at.item == b.first {
			c.text = c.text[min(b.skip, len(c.text)):]
		}
		if err := out.add(c); err != nil {
			return err
		}
	}
	return out.flush()
}

// walk yields the items of some backlogs in order of time. An item that has been overwritten has no
// text.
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

// keepNewest shortens the backlogs so that they hold only the last N entries that the query keeps.
// It counts those entries and does not collect them, because they may be too many to hold in
// memory.
func (r *Reader) keepNewest(backlogs []*backlog, p *pacer) error {
	var scratch []Entry
	// skip removes entries from the front of c, until it has removed limit entries that the query
	// keeps. It returns how many such entries it removed.
	skip := func(c *chunk, limit int) (count int, err error) {
		for err = p.pace(); err == nil && c.text != "" && count < limit; err = p.pace() {
			scratch = c.take(scratch[:0], min(limit-count, searchStep), false)
			count += len(slices.DeleteFunc(scratch, r.query.Omits))
		}
		return count, err
	}
	oldestKept := make(map[*backlog]int64)
	wanted := r.query.N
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
		wanted -= count
		if wanted <= 0 {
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

// Follow passes each new entry to emit, in batches as Backlog does, until the hub is closed or ctx
// ends. The query must have Follow set.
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

// drain empties the feed, and emits the entries that the query keeps.
func (r *Reader) drain(ctx context.Context, emit func([]Entry) error) error {
	out := r.newBatcher(ctx, emit)
	defer out.release()
	for {
		out.batch = r.feed.Take(out.batch, readBatch)
		if len(out.batch) == 0 {
			return nil
		}
		if err := out.flush(); err != nil {
			return err
		}
	}
}
