package servicelog

import (
	"cmp"
	"context"
	"math"
	"regexp"
	"slices"
	"time"
	"unsafe"
)

const (
	followerQueue = 512 << 10
	readBatch     = 512
	// FollowerWeight is about the most memory that Read holds for a follower whose
	// emit has stalled: its queue, and the batch that it took from there.
	FollowerWeight = 2 * followerQueue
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

// selector returns the test for whether q reads a service.
func (q Query) selector() func(service string) bool {
	named := make(map[string]bool, len(q.Services))
	for _, name := range q.Services {
		named[name] = true
	}
	return func(service string) bool { return len(named) == 0 || named[service] }
}

// Read passes the entries that q asks for to emit, oldest first, in batches
// that are never empty and are valid only during the call. A slow emit holds
// up nothing else. Read returns the error of emit or of ctx; it returns nil
// after the backlog or, when following, once the hub is closed.
func (h *Hub) Read(ctx context.Context, q Query, emit func([]Entry) error) error {
	selects := q.selector()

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

	backlog := &Feed{hub: h, queue: q.newest(ctx, mergeByTime(backlogs))} // which nothing adds to
	if err := q.drain(ctx, backlog, emit); err != nil || !q.Follow {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-h.done:
			return q.drain(ctx, feed, emit)
		case <-feed.Ready():
			if err := q.drain(ctx, feed, emit); err != nil {
				return err
			}
		}
	}
}

// drain emits what q keeps of a feed, until that is empty.
func (q Query) drain(ctx context.Context, feed *Feed, emit func([]Entry) error) error {
	for batch := feed.Take(nil, readBatch); len(batch) > 0 && ctx.Err() == nil; batch = feed.Take(batch[:0], readBatch) {
		if kept := slices.DeleteFunc(batch, q.Omits); len(kept) > 0 {
			if err := emit(kept); err != nil {
				return err
			}
		}
		clear(batch) // or it would pin their text
	}
	return ctx.Err()
}

// newest cuts chunks down to the last N entries that q keeps.
func (q Query) newest(ctx context.Context, chunks []chunk) []chunk {
	if q.N < 0 {
		return chunks
	}
	var scratch []Entry
	// skip takes up to limit entries from c, and returns how many there were.
	skip := func(c *chunk, limit int) (count int) {
		for c.text != "" && count < limit && ctx.Err() == nil {
			scratch = c.take(scratch[:0], min(limit-count, readBatch), false)
			count += len(slices.DeleteFunc(scratch, q.Omits))
		}
		return count
	}
	n := q.N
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

// BacklogWeight is about the most memory that Read would now hold for the
// entries that q begins with.
func (h *Hub) BacklogWeight(q Query) (size int) {
	const perChunk = 3 * int(unsafe.Sizeof(chunk{})) // it is listed, sorted and merged
	selects := q.selector()
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, s := range h.services {
		if q.N == 0 || !selects(name) {
			continue
		}
		marks := s.ring.marks
		if q.depth() > 0 {
			marks = marks[max(0, len(marks)-q.N):] // each has a line at least
		}
		for _, m := range marks {
			size += int(m.size) + perChunk
		}
		for _, c := range s.live {
			size += len(c.line.text)
		}
	}
	return size
}
