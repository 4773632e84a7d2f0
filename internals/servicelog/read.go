package servicelog

import (
	"cmp"
	"context"
	"math"
	"regexp"
	"slices"
	"time"
)

const (
	followerQueue = 512 << 10
	readBatch     = 512
)

// Query says what Read returns.
type Query struct {
	// Services are the names to read. Empty is all, those that start later too.
	Services []string
	// N is how many of the newest entries to begin with; -1 is all.
	N int
	// Follow goes on with each new entry.
	Follow bool
	// Since and Grep, if set, leave out the entries that are older or do not
	// match. N counts the rest.
	Since time.Time
	Grep  *regexp.Regexp
}

// Omits reports whether Since or Grep leaves an entry out. Grep never leaves out the mark of a gap.
func (q Query) Omits(e Entry) bool {
	if e.Time.Before(q.Since) {
		return true
	}
	return q.Grep != nil && e.Message != Truncated && !q.Grep.MatchString(e.Message)
}

// depth is how many of a service's newest lines may be needed, or -1 for all.
func (q Query) depth() int {
	if q.Grep != nil {
		return -1
	}
	return q.N
}

// Read passes the entries that q asks for to emit, oldest first, in batches
// that are never empty and are valid only during the call. A slow emit holds
// up nothing else. Read returns the error of emit or of ctx; it returns nil
// after the backlog or, when following, once the hub is closed.
func (h *Hub) Read(ctx context.Context, q Query, emit func([]Entry) error) error {
	named := make(map[string]bool, len(q.Services))
	for _, name := range q.Services {
		named[name] = true
	}
	selects := func(service string) bool { return len(named) == 0 || named[service] }

	// One hold of the lock divides the backlog from what follows.
	var backlogs [][]chunk
	var feed *Feed
	h.mu.Lock()
	for name, s := range h.services {
		if q.N != 0 && selects(name) {
			backlogs = append(backlogs, s.backlog(q.depth(), 0, !q.Follow))
		}
	}
	if q.Follow {
		feed = h.NewFeed(followerQueue)
		feed.attach(selects)
		defer feed.Select(nil)
	}
	h.mu.Unlock()

	out := batcher{ctx: ctx, query: q, emit: emit}
	if err := out.backlog(mergeByTime(backlogs), q.N); err != nil || !q.Follow {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-h.done:
			return out.drain(feed)
		case <-feed.Ready():
			if err := out.drain(feed); err != nil {
				return err
			}
		}
	}
}

// batcher gives entries to one reader, a bounded batch at a time.
type batcher struct {
	ctx   context.Context
	query Query
	emit  func([]Entry) error
	batch []Entry
}

// backlog emits the last n entries of chunks, or all if n is negative.
func (b *batcher) backlog(chunks []chunk, n int) error {
	if n >= 0 {
		chunks = b.lastEntries(chunks, n)
	}
	for _, c := range chunks {
		for c.text != "" {
			b.batch = c.take(b.batch, readBatch, false)
			if len(b.batch) == readBatch {
				if err := b.flush(); err != nil {
					return err
				}
			}
		}
	}
	return b.flush()
}

func (b *batcher) drain(feed *Feed) error {
	for {
		b.batch = feed.Take(b.batch, readBatch)
		if len(b.batch) == 0 {
			return nil
		}
		if err := b.flush(); err != nil {
			return err
		}
	}
}

func (b *batcher) flush() error {
	b.batch = slices.DeleteFunc(b.batch, b.query.Omits)
	if err := b.ctx.Err(); err != nil || len(b.batch) == 0 {
		return err
	}
	err := b.emit(b.batch)
	clear(b.batch)
	b.batch = b.batch[:0]
	return err
}

// lastEntries cuts chunks down to their last n entries that the query keeps.
func (b *batcher) lastEntries(chunks []chunk, n int) []chunk {
	var scratch []Entry
	// skip takes up to limit entries from c, and returns how many there were.
	skip := func(c *chunk, limit int) (count int) {
		for c.text != "" && count < limit && b.ctx.Err() == nil {
			scratch = c.take(scratch[:0], min(limit-count, readBatch), false)
			count += len(slices.DeleteFunc(scratch, b.query.Omits))
		}
		return count
	}
	for i, c := range slices.Backward(chunks) {
		n -= skip(&c, math.MaxInt)
		if n <= 0 {
			skip(&chunks[i], -n)
			return chunks[i:]
		}
	}
	return chunks
}

// mergeByTime interleaves the backlogs of services. Each keeps its own order,
// even if the clock was set back.
func mergeByTime(backlogs [][]chunk) []chunk {
	type keyed struct {
		key   int64
		chunk *chunk
	}
	var all []keyed
	for _, backlog := range backlogs {
		latest := int64(math.MinInt64)
		for i := range backlog {
			latest = max(latest, backlog[i].time)
			all = append(all, keyed{latest, &backlog[i]})
		}
	}
	slices.SortStableFunc(all, func(a, b keyed) int { return cmp.Compare(a.key, b.key) })
	merged := make([]chunk, len(all))
	for i, k := range all {
		merged[i] = *k.chunk
	}
	return merged
}
