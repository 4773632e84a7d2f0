package servicelog

import (
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// chunkOverhead is charged for each queued chunk, so that tiny ones are bounded too.
	chunkOverhead = 64
	// maxTake is how much text one Take moves, but for the chunk that passes it.
	maxTake = 256 << 10
	// wholeDelay is how long a whole feed waits for the end of a line, after showDelay.
	wholeDelay = 2500 * time.Millisecond
)

// Feed is a queue of the output of some services, for one consumer. When it is
// full the oldest output goes, and a Truncated entry stands in its place.
type Feed struct {
	hub   *Hub
	limit int
	ready chan struct{}
	whole bool // see NewWholeFeed

	// Guarded by hub.mu.
	selects func(service string) bool
	left    map[string]uint64 // for services no longer selected, hub.seq at that time
	queue   []chunk
	size    int
	lost    map[string]origin    // by service, the last chunk dropped
	held    map[uint32]*heldLine // by capture
}

// heldLine is the start of a line, which is not yet in the queue.
type heldLine struct {
	chunk
	timer *time.Timer
}

// NewFeed returns a feed that queues up to limit bytes. It selects nothing yet,
// and while it selects nothing the hub does not refer to it.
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

// NewWholeFeed is NewFeed for a consumer that parses lines. One of up to 64 KiB
// is one entry, even if it is written in parts over a few seconds.
func (h *Hub) NewWholeFeed(limit int) *Feed {
	f := h.NewFeed(limit)
	f.whole = true
	return f
}

// Select sets the services that f takes; nil is none. One that is new to it
// begins with what its ring holds, less what f has had before. What is already
// queued stays. The function must be quick, and must not call the hub.
func (f *Feed) Select(selects func(service string) bool) {
	h := f.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(f.left, func(name string, _ uint64) bool { return h.services[name] == nil })
	f.releaseUnless(selects)
	var backlogs []*backlog
	for name, s := range h.services {
		was, is := f.selects != nil && f.selects(name), selects != nil && selects(name)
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

// addBacklogs queues the newest of some backlogs. It does not copy what the queue would only drop again.
// The caller holds hub.mu.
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

// attach is Select with no backlog. The caller holds hub.mu.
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

// Take moves the oldest entries to dst, until it has limit of them, maxTake bytes
// are moved or the queue is empty. It does not wait.
func (f *Feed) Take(dst []Entry, limit int) []Entry {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	for service, last := range f.lost {
		if len(dst) < limit {
			dst = append(dst, last.entry(Truncated))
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

// Peek returns an entry of the oldest or the newest output of the selected
// services, and a function that takes it out of the queue, or nil if there is none.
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

// shorten puts rest in the place of c, unless that has been dropped.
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

// add queues c. A whole feed first joins it to what is held of its line, until that is done.
func (f *Feed) add(c chunk) {
	ends := strings.HasSuffix(c.text, "\n")
	line := f.held[c.capture]
	switch {
	case line != nil:
		if line.text += c.text; ends || len(line.text) > maxWholeLine {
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

func (f *Feed) release(line *heldLine) {
	line.timer.Stop()
	delete(f.held, line.capture)
	f.enqueue(line.chunk)
}

// releaseUnless queues the held lines of all but the selected services; nil is none.
func (f *Feed) releaseUnless(selects func(service string) bool) {
	for _, line := range f.held {
		if selects == nil || !selects(line.service) {
			f.release(line)
		}
	}
}
