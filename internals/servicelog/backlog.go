package servicelog

import (
	"math"
	"slices"
)

// backlog is a view of what one service had written at some moment. It consists of items. The first
// items are runs in the service's ring, the buffer of its newest lines. A run is the lines that
// arrived in one read of a pipe. After them comes the unfinished line of each of the service's
// processes. An item that is a run has the run's number, and the unfinished lines continue that
// numbering.
//
// A backlog holds no text, except for the items that save has copied. The service keeps writing, so
// any other item may have been overwritten, or lost, by the time that it is wanted. The caller of
// any method must hold hub.mu.
type backlog struct {
	service *service
	// The items are numbered from first up to, but not including, end. Those from runsEnd on are
	// unfinished lines.
	first, runsEnd, end int64
	unfinished          []unfinishedItem
	// skip is how many bytes at the start of the first item are not wanted.
	skip int
	// textStart is the position at which the ring's text began when the backlog was made. lastTime
	// is the time of the last item.
	textStart, lastTime int64
	// saved has copies of the items from savedFrom on.
	saved     []chunk
	savedFrom int64
}

// unfinishedItem refers to the first size bytes of a line that a process had not finished.
type unfinishedItem struct {
	capture *Capture
	line    *linePlace
	time    int64
	size    int
}

// backlog returns the output that s has published after the publication numbered seq. To publish is
// to pass output to the feeds and the echo (the queues for followers of the log, and the copy to
// the daemon's stdout). If unseen is true, the backlog also has the parts of unfinished lines that
// are not published yet.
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

// dropUnfinished shortens a new backlog to its runs.
func (b *backlog) dropUnfinished() {
	b.unfinished = nil
	b.end = b.runsEnd
	if b.first < b.end {
		b.lastTime = b.service.ring.marks.at(b.end - 1).time
	}
}

func (b *backlog) has(item int64) bool { return item >= b.first && item < b.end }

// begin returns the item that comes first in a direction.
func (b *backlog) begin(d direction) int64 {
	if d == newestFirst {
		return b.end - 1
	}
	return b.first
}

// hasRun reports whether the ring still has as much of a run as it had when the backlog was made.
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

// load returns an item as a chunk, which is text with the time and the process that it came from.
// The chunk has no text if the item is lost.
func (b *backlog) load(item int64) chunk {
	if b.isSaved(item) {
		return b.saved[item-b.savedFrom]
	}
	c := chunk{origin: origin{service: b.service.name, time: b.time(item)}}
	if item < b.runsEnd {
		if b.hasRun(item) {
			c.text = b.service.ring.lines(item)
			c.tag = b.service.ring.marks.at(item).tag()
		}
		return c
	}
	u := b.unfinished[item-b.runsEnd]
	c.capture = u.capture.id
	c.tag = u.capture.tag
	switch {
	case !u.line.inRing:
		c.text = string(u.capture.line.text[:u.size])
	case b.hasRun(u.line.run):
		text := b.service.ring.lines(u.line.run)
		c.text = text[:min(u.size, len(text))]
	}
	return c
}

// save copies items, so that the service cannot overwrite them. It starts at the end of the backlog
// that comes first in direction d. It stops once it has the wanted number of lines, more text than
// a default ring holds, or room bytes of memory. It returns the memory that the copies take.
func (b *backlog) save(d direction, wanted, room int) (weight int) {
	var saved []chunk
	item := b.begin(d)
	text := 0
	for ; b.has(item) && wanted > 0 && text <= ringSize && weight < room; item += int64(d) {
		c := b.load(item)
		saved = append(saved, c)
		wanted -= c.lines()
		text += len(c.text)
		weight += c.weight()
	}
	b.saved = saved
	b.savedFrom = b.first
	if d == newestFirst {
		slices.Reverse(b.saved)
		b.savedFrom = item + 1
	}
	return weight
}
