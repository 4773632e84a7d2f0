package servicelog

import (
	"math"
	"slices"
)

// backlog stands for what one service had written at some moment: some runs of its ring, and then the
// unfinished line of each of its processes. Each of those is an item, and the items are numbered as the runs are.
//
// A backlog holds no text but what is saved. The service writes on, so any other item may be lost by the time
// that it is wanted. Its methods need hub.mu.
type backlog struct {
	service *service
	// The items are first to end. Those from runsEnd on are unfinished.
	first, runsEnd, end int64
	unfinished          []unfinishedItem
	// skip is how many bytes at the start of the first item are not wanted.
	skip int
	// textStart is where the ring's text began, and lastTime is the time of the last item.
	textStart, lastTime int64
	// saved has copies of the items from savedFrom on.
	saved     []chunk
	savedFrom int64
}

// unfinishedItem names the first bytes of a process's unfinished line.
type unfinishedItem struct {
	capture *Capture
	line    *linePlace
	time    int64
	size    int
}

// backlog returns what s has published since seq. With unseen set, it adds what is not yet published.
func (s *service) backlog(seq uint64, unseen bool) *backlog {
	b := &backlog{service: s, first: s.ring.firstAfter(seq), runsEnd: s.ring.marks.end, textStart: s.ring.text.start}
	if b.first < b.runsEnd {
		b.lastTime = s.ring.marks.at(b.runsEnd - 1).time
	}
	for _, c := range s.live {
		size := 0
		switch {
		case unseen:
			size = wholeRunes(c.line.text)
		case c.line.seq > seq:
			size = c.line.shown
		}
		if size > 0 {
			b.unfinished = append(b.unfinished, unfinishedItem{c, c.line.watchPlace(), c.line.time, size})
			b.lastTime = c.line.time
		}
	}
	b.end = b.runsEnd + int64(len(b.unfinished))
	return b
}

func (b *backlog) has(item int64) bool { return item >= b.first && item < b.end }

// begin returns the item that comes first in a direction.
func (b *backlog) begin(d direction) int64 {
	if d == newestFirst {
		return b.end - 1
	}
	return b.first
}

// hasRun reports whether the ring still has all that it had of a run.
func (b *backlog) hasRun(run int64) bool {
	ring := &b.service.ring
	if run != ring.marks.start {
		return run > ring.marks.start
	}
	return !ring.oldestIsCut || ring.text.start == b.textStart
}

func (b *backlog) isSaved(item int64) bool {
	return item >= b.savedFrom && item < b.savedFrom+int64(len(b.saved))
}

// time returns when an item began. A run that is lost counts as older than any other.
func (b *backlog) time(item int64) int64 {
	switch {
	case item == b.end-1:
		return b.lastTime
	case item >= b.runsEnd:
		return b.unfinished[item-b.runsEnd].time
	case b.isSaved(item):
		return b.saved[item-b.savedFrom].time
	case b.hasRun(item):
		return b.service.ring.marks.at(item).time
	}
	return math.MinInt64
}

// load returns an item, with no text if that is lost.
func (b *backlog) load(item int64) chunk {
	if b.isSaved(item) {
		return b.saved[item-b.savedFrom]
	}
	c := chunk{origin: origin{service: b.service.name, time: b.time(item)}}
	if item < b.runsEnd {
		if b.hasRun(item) {
			c.text = b.service.ring.lines(item)
		}
		return c
	}
	u := b.unfinished[item-b.runsEnd]
	c.capture = u.capture.id
	switch {
	case !u.line.inRing:
		c.text = string(u.capture.line.text[:u.size])
	case b.hasRun(u.line.run):
		text := b.service.ring.lines(u.line.run)
		c.text = text[:min(u.size, len(text))]
	}
	return c
}

// save copies items from one end, until it has the lines that are wanted, a default ring's text, or the weight of
// room. It returns their weight.
func (b *backlog) save(d direction, wanted, room int) (weight int) {
	var saved []chunk
	item, text := b.begin(d), 0
	for ; b.has(item) && wanted > 0 && text <= ringSize && weight < room; item += int64(d) {
		c := b.load(item)
		saved = append(saved, c)
		wanted -= c.lines()
		text += len(c.text)
		weight += c.weight()
	}
	b.saved, b.savedFrom = saved, b.first
	if d == newestFirst {
		slices.Reverse(b.saved)
		b.savedFrom = item + 1
	}
	return weight
}
