package servicelog

import (
	"bytes"
	"time"
	"unicode/utf8"
)

const (
	// showDelay is how long the echo and the feeds wait for the end of a line.
	showDelay = 500 * time.Millisecond
	// maxUnfinished is how much of a line is held before it goes to the ring
	// as it is. With a newline it must fit there.
	maxUnfinished = ringSize - 1
)

// unfinished is a line whose newline has not come. It stays with its capture,
// so that another process's output is never glued to it.
type unfinished struct {
	text  []byte
	time  int64      // of its first byte
	shown int        // how much of text is published
	seq   uint64     // of that publication
	begun bool       // some of the line is published, even if text no longer has it
	due   time.Time  // when to publish the rest; zero if there is none
	place *linePlace // nil unless a reader may come back for text
}

// linePlace tells a reader where to find a line that was unfinished when the reader began.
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
		c.hub.publish(origin{service: c.service.name, capture: c.id, time: now.UnixNano()}, data[:i+1])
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

// keep puts lines, just published, in the ring. If there is an unfinished line, they begin with it.
func (c *Capture) keep(lines []byte, time int64) {
	ring := &c.service.ring
	if place := c.line.place; place != nil {
		*place = linePlace{inRing: true, run: ring.marks.end}
		c.line.place = nil
	}
	ring.add(time, c.hub.seq, lines)
}

// extend adds to the unfinished line, and spills it only if it must.
func (c *Capture) extend(text []byte) {
	line := &c.line
	if room := maxUnfinished - len(line.text); len(text) > room {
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

// spill moves a very long line to the ring, but for its last character: the
// newline must not be left to make an empty line of its own.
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

func (c *Capture) publishUpTo(end int) {
	line := &c.line
	if end > line.shown {
		from := origin{service: c.service.name, capture: c.id, time: line.time, continued: line.begun}
		c.hub.publish(from, line.text[line.shown:end])
		line.shown = end
		line.seq = c.hub.seq
		line.begun = true
	}
}

// show publishes the unfinished line as far as it goes. The caller holds hub.mu.
func (c *Capture) show() {
	c.publishUpTo(wholeRunes(c.line.text))
	c.line.due = time.Time{}
}

func (c *Capture) showIfDue() {
	c.readNext() // the rest of the line may be in the pipe, waiting for the echo
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	if !time.Now().Before(c.line.due) {
		c.show()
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
