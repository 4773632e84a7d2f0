package servicelog

import (
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// chunkOverhead is added to the size of each queued chunk (a piece of output that arrived together),
	// so that the number of tiny chunks is bounded too.
	chunkOverhead = 64
	// maxTake is how many bytes one Take moves. The last chunk that it moves may exceed this limit.
	maxTake = 256 << 10
	// wholeDelay is how long a feed from NewWholeFeed waits for the end of a line, in addition to
	// the showDelay that the line has already waited.
	wholeDelay = 2500 * time.Millisecond
)

// Feed queues the output of some services for one consumer, such as a log target. It gets that
// output from the hub, which keeps the newest lines of each service in a buffer called a ring. When
// the queue is full, its oldest output is dropped, and a Truncated entry takes the place of that
// output.
type Feed struct {
	hub   *Hub
	limit int
	ready chan struct{}
	// whole is true for a feed from NewWholeFeed.
	whole bool
	// storedOnly is true for a feed that gets each line as it is stored in the ring, and so never
	// gets the published parts of an unfinished line.
	storedOnly bool

	// The remaining fields are guarded by hub.mu.
	selects func(service string) bool
	// left has an entry for each service that is no longer selected: the value of hub.seq when it
	// was deselected. If the service is selected again, the feed resumes from there.
	left  map[string]uint64
	queue []chunk
	size  int
	// lost has, for each service that is owed a Truncated entry, the origin of its last dropped
	// chunk.
	lost map[string]origin
	// held has the unfinished lines that a whole feed is holding back, by the id of their capture,
	// which is the pipe of one process.
	held map[uint32]*heldLine
}

// heldLine is the start of a line, which is kept out of the queue until the line ends or the timer
// fires.
type heldLine struct {
	chunk
	timer *time.Timer
}

// NewFeed returns a feed that queues up to limit bytes. The feed selects no service yet. While a
// feed selects nothing, the hub does not refer to it, so it needs no closing.
func (h *Hub) NewFeed(limit int) *Feed {
	return &Feed{
		hub:   h,
		limit: limit,
		ready: make(chan struct{}, 1),
		left:  make(map[string]uint64),
		lost:  make(map[string]origin),
		held:  make(map[uint32]*heldLine),
	}
}

// NewWholeFeed is NewFeed for a consumer that parses lines. A line of up to 64 KiB becomes one
// entry, even if it is written in parts over a few seconds.
func (h *Hub) NewWholeFeed(limit int) *Feed {
	f := h.NewFeed(limit)
	f.whole = true
	return f
}

// Select sets which services the feed takes. A nil function selects none. For a newly selected
// service, the feed first gets the output in the service's ring, except for output that the feed
// has had before. Output that is already queued stays queued.
//
// selects is called with the hub's lock held, so it must be quick, and must not call the hub.
func (f *Feed) Select(selects func(service string) bool) {
	h := f.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(f.left, func(name string, _ uint64) bool { return h.services[name] == nil })
	f.releaseHeldLinesExcept(selects)
	var backlogs []*backlog
	for name, s := range h.services {
		was := f.selects != nil && f.selects(name)
		is := selects != nil && selects(name)
		switch {
		case was && !is:
			f.left[name] = h.seq
		case is && !was:
			backlogs = append(backlogs, s.backlog(f.left[name], false))
			delete(f.left, name)
		}
	}
	f.addBacklogs(backlogs)
	f.attach(selects)
}

// addBacklogs queues the newest output from some backlogs. It does not copy older output that the
// queue would only drop again. The caller holds hub.mu.
func (f *Feed) addBacklogs(backlogs []*backlog) {
	var chunks []chunk
	items := newMerge(backlogs, newestFirst)
	for size := 0; size <= f.limit && items.Len() > 0; {
		next := items.next()
		c := next.backlog.load(next.item)
		chunks = append(chunks, c)
		size += c.weight()
	}
	for _, left := range items.heads {
		name := left.backlog.service.name
		f.lost[name] = origin{service: name, time: left.time}
	}
	for _, c := range slices.Backward(chunks) {
		f.add(c)
	}
}

// attach is like Select, but queues no past output. The caller holds hub.mu.
func (f *Feed) attach(selects func(service string) bool) {
	h := f.hub
	h.feeds = slices.DeleteFunc(h.feeds, func(other *Feed) bool { return other == f })
	f.selects = selects
	if selects != nil {
		h.feeds = append(h.feeds, f)
	}
}

// Ready receives a value when there may be entries to take.
func (f *Feed) Ready() <-chan struct{} { return f.ready }

// Take moves the oldest entries to dst, until dst has limit entries, maxTake bytes have been moved,
// or the queue is empty. It does not wait for output.
func (f *Feed) Take(dst []Entry, limit int) []Entry {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	for service, last := range f.lost {
		if len(dst) < limit {
			dst = append(dst, last.truncated())
			delete(f.lost, service)
		}
	}
	for before := f.size; len(f.queue) > 0 && len(dst) < limit && before-f.size < maxTake; {
		first := &f.queue[0]
		f.size -= len(first.text)
		dst = first.take(dst, limit, f.whole)
		f.size += len(first.text)
		if first.text == "" {
			f.pop()
		}
	}
	if len(f.queue) > 0 || len(f.lost) > 0 {
		f.wake()
	}
	return dst
}

// Peek returns the first entry of the oldest or the newest queued chunk of the selected services.
// It also returns a function that removes that entry from the queue. The function is nil if there
// is no such entry.
func (f *Feed) Peek(newest bool, selects func(service string) bool) (entry Entry, remove func()) {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	order := slices.All[[]chunk]
	if newest {
		order = slices.Backward
	}
	for _, c := range order(f.queue) {
		if !selects(c.service) {
			continue
		}
		rest := c
		if entries := rest.take(nil, 1, f.whole); len(entries) > 0 {
			return entries[0], func() { f.shorten(c, rest) }
		}
	}
	return Entry{}, nil
}

// shorten replaces the queued chunk c with rest. It does nothing if c has left the queue meanwhile.
func (f *Feed) shorten(c, rest chunk) {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	if i := slices.Index(f.queue, c); i >= 0 {
		f.queue[i] = rest
		f.size -= len(c.text) - len(rest.text)
	}
}

// Discard empties the queue.
func (f *Feed) Discard() {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	f.queue = nil
	f.size = 0
	clear(f.lost)
}

// enqueue appends a chunk, and drops the oldest chunks if the queue is over its limit.
func (f *Feed) enqueue(c chunk) {
	f.queue = append(f.queue, c)
	f.size += c.weight()
	for f.size > f.limit && len(f.queue) > 1 {
		f.lost[f.queue[0].service] = f.queue[0].origin
		f.pop()
	}
	f.wake()
}

func (f *Feed) pop() {
	f.size -= f.queue[0].weight()
	f.queue[0] = chunk{}
	f.queue = f.queue[1:]
	if len(f.queue) == 0 {
		f.queue = nil
	}
}

func (f *Feed) wake() {
	select {
	case f.ready <- struct{}{}:
	default:
	}
}

// add queues a chunk. A whole feed holds back a chunk that does not end its line, and joins the
// later parts to it until the line ends, grows too long, or has waited for wholeDelay. The caller
// holds hub.mu.
func (f *Feed) add(c chunk) {
	ends := strings.HasSuffix(c.text, "\n")
	line := f.held[c.capture]
	switch {
	case line != nil:
		line.text += c.text
		if ends || len(line.text) > maxWholeLine {
			f.release(line)
		}
	case ends, !f.whole:
		f.enqueue(c)
	default:
		line = &heldLine{chunk: c}
		f.held[c.capture] = line
		line.timer = time.AfterFunc(wholeDelay, func() {
			f.hub.mu.Lock()
			defer f.hub.mu.Unlock()
			if f.held[c.capture] == line {
				f.release(line)
			}
		})
	}
}

// release moves a held line to the queue.
func (f *Feed) release(line *heldLine) {
	line.timer.Stop()
	delete(f.held, line.capture)
	f.enqueue(line.chunk)
}

// releaseHeldLinesExcept queues the held lines of every service that is not selected. With a nil function,
// it queues them all.
func (f *Feed) releaseHeldLinesExcept(selects func(service string) bool) {
	for _, line := range f.held {
		if selects == nil || !selects(line.service) {
			f.release(line)
		}
	}
}
