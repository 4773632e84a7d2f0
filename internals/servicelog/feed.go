package servicelog

import (
	"maps"
	"slices"
)

// chunkOverhead is charged for each queued chunk, so that tiny ones are bounded too.
const chunkOverhead = 64

// Feed is a queue of the output of some services, for one consumer. When it is
// full the oldest output goes, and a Truncated entry stands in its place.
type Feed struct {
	hub   *Hub
	limit int
	ready chan struct{}

	// Guarded by hub.mu.
	selects func(service string) bool
	left    map[string]uint64 // for services no longer selected, hub.seq at that time
	queue   []chunk
	size    int
	lost    map[string]origin // by service, the last chunk dropped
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
	}
}

// Select sets the services that f takes; nil is none. One that is new to it
// begins with what its ring holds, less what f has had before. What is already
// queued stays. The function must be quick, and must not call the hub.
func (f *Feed) Select(selects func(service string) bool) {
	h := f.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(f.left, func(name string, _ uint64) bool { return h.services[name] == nil })
	var backlogs [][]chunk
	for name, s := range h.services {
		was, is := f.selects != nil && f.selects(name), selects != nil && selects(name)
		switch {
		case was && !is:
			f.left[name] = h.seq
		case is && !was:
			backlogs = append(backlogs, s.backlog(-1, f.left[name], false))
			delete(f.left, name)
		}
	}
	for _, c := range mergeByTime(backlogs) {
		f.add(c)
	}
	f.attach(selects)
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

// Take moves the oldest entries to dst, until it has limit of them or the
// queue is empty. It does not wait.
func (f *Feed) Take(dst []Entry, limit int) []Entry {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	for service, last := range f.lost {
		if len(dst) < limit {
			dst = append(dst, last.entry(Truncated))
			delete(f.lost, service)
		}
	}
	for len(f.queue) > 0 && len(dst) < limit {
		first := &f.queue[0]
		f.size -= len(first.text)
		dst = first.take(dst, limit)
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

// Discard empties the queue.
func (f *Feed) Discard() {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	f.queue, f.size = nil, 0
	clear(f.lost)
}

func (f *Feed) add(c chunk) {
	f.queue = append(f.queue, c)
	f.size += len(c.text) + chunkOverhead
	for f.size > f.limit && len(f.queue) > 1 {
		f.lost[f.queue[0].service] = f.queue[0].origin
		f.pop()
	}
	f.wake()
}

func (f *Feed) pop() {
	f.size -= len(f.queue[0].text) + chunkOverhead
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
