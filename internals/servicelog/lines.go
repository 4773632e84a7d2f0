package servicelog

import (
	"bytes"
	"time"
	"unicode/utf8"
)

// This file divides the output of a capture, which is the pipe of one process, into lines. Feeds
// are the queues of clients and log targets, the echo is the copy to the daemon's stdout, and a
// ring is the buffer of a service's newest lines. Whole lines are published (passed to the feeds
// and the echo) and stored in the service's ring at once. An unfinished line is published after a
// delay, and reaches the ring only when it ends or grows too long.

const (
	// showDelay is how long the echo and the feeds wait for the end of a line.
	showDelay = 500 * time.Millisecond
	// maxUnfinished is how much of an unfinished line is held before it is moved to the ring as it
	// is. That much text and a newline must fit in the ring.
	maxUnfinished = ringSize - 1
)

// unfinished is a line whose newline has not arrived. It stays with its capture, so that the output
// of another process is never joined to it.
type unfinished struct {
	text []byte
	// time is when the line's first byte arrived.
	time int64
	// shown is how many bytes of text have been published.
	shown int
	// seq is the hub's sequence number for the line's latest publication.
	seq uint64
	// begun is true if any of the line has been published, even a part that has since moved to the
	// ring.
	begun bool
	// due is when to publish the rest of text. It is zero if nothing is waiting.
	due time.Time
	// place is nil unless a reader may come back for the text.
	place *linePlace
}

// linePlace tells a reader where to find a line that was unfinished when the reader began. The line
// is still with its capture, or else inRing is true and the line begins the given run.
type linePlace struct {
	inRing bool
	run    int64
}

func (u *unfinished) watchPlace() *linePlace {
	if u.place == nil {
		u.place = new(linePlace)
	}
	return u.place
}

// store divides one read into the end of the unfinished line, whole lines, and
// the start of the next unfinished line.
func (c *Capture) store(data []byte, now time.Time) {
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	c.tail.write(data)
	line := &c.line
	if len(line.text) > 0 {
		if i := bytes.IndexByte(data, '\n'); i >= 0 {
			c.finishLine(data[:i+1])
			data = data[i+1:]
		}
	}
	if i := bytes.LastIndexByte(data, '\n'); i >= 0 {
		c.hub.publish(c.origin(now.UnixNano()), data[:i+1])
		c.keep(data[:i+1], now.UnixNano())
		data = data[i+1:]
	}
	if len(data) > 0 {
		if len(line.text) == 0 {
			line.time = now.UnixNano()
		}
		c.extend(data)
		if line.due.IsZero() {
			line.due = now.Add(showDelay)
			if c.timer == nil {
				c.timer = time.AfterFunc(showDelay, c.showIfDue)
			}
			c.timer.Reset(showDelay)
		}
	}
}

// keep stores lines that have just been published in the ring, and passes them to the feeds that
// take only stored lines. If the capture has an unfinished line, the lines must begin with it.
func (c *Capture) keep(lines []byte, time int64) {
	ring := &c.service.ring
	if place := c.line.place; place != nil {
		*place = linePlace{inRing: true, run: ring.marks.end}
		c.line.place = nil
	}
	ring.add(time, c.hub.seq, c.tag, lines)
	c.hub.addToFeeds(c.origin(time), lines, true)
}

// extend appends to the unfinished line. If the line would grow past maxUnfinished, its beginning
// first moves to the ring.
func (c *Capture) extend(text []byte) {
	line := &c.line
	room := maxUnfinished - len(line.text)
	if len(text) > room {
		line.text = append(line.text, text[:room]...)
		text = text[room:]
		c.spill()
	}
	line.text = append(line.text, text...)
}

// finishLine ends the unfinished line with rest, which ends in a newline.
func (c *Capture) finishLine(rest []byte) {
	line := &c.line
	c.extend(rest[:len(rest)-1])
	line.text = append(line.text, '\n')
	c.publishUpTo(len(line.text))
	c.keep(line.text, line.time)
	*line = unfinished{text: line.text[:0]}
	if cap(line.text) > maxMessage {
		line.text = nil
	}
}

// spill moves a very long unfinished line to the ring, except for its last character. If nothing
// stayed behind and the newline came next, that newline would be stored as an empty line.
func (c *Capture) spill() {
	line := &c.line
	whole := wholeRunes(line.text)
	_, size := utf8.DecodeLastRune(line.text[:whole])
	cut := whole - size
	c.publishUpTo(cut)
	last := line.text[cut]
	line.text[cut] = '\n'
	c.keep(line.text[:cut+1], line.time)
	line.text[cut] = last
	line.text = append(line.text[:0], line.text[cut:]...)
	line.shown -= cut
}

// publishUpTo publishes the bytes of the unfinished line before end that are not published yet.
func (c *Capture) publishUpTo(end int) {
	line := &c.line
	if end > line.shown {
		from := c.origin(line.time)
		from.continued = line.begun
		c.hub.publish(from, line.text[line.shown:end])
		line.shown = end
		line.seq = c.hub.seq
		line.begun = true
	}
}

// publishUnfinished publishes the unfinished line as far as it goes. The caller holds hub.mu.
func (c *Capture) publishUnfinished() {
	c.publishUpTo(wholeRunes(c.line.text))
	c.line.due = time.Time{}
}

func (c *Capture) showIfDue() {
	// The rest of the line may already be in the pipe, unread because the echo was full.
	c.readNext()
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	if !time.Now().Before(c.line.due) {
		c.publishUnfinished()
	}
}

// wholeRunes returns the length of text without a last character that is
// still incomplete.
func wholeRunes(text []byte) int {
	for i := len(text) - 1; i >= 0 && i > len(text)-utf8.UTFMax; i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRune(text[i:]) {
				return i
			}
			break
		}
	}
	return len(text)
}
