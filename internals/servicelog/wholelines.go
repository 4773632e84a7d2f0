package servicelog

import (
	"strings"
	"time"
)

// wholeDelay is how long a whole feed waits for the end of a line, after showDelay.
const wholeDelay = 2500 * time.Millisecond

// heldLine is the start of a line, which is not yet in the queue.
type heldLine struct {
	chunk
	timer *time.Timer
}

// NewWholeFeed is NewFeed for a consumer that parses lines. One of up to 64 KiB
// is one entry, even if it is written in parts over a few seconds.
func (h *Hub) NewWholeFeed(limit int) *Feed {
	f := h.NewFeed(limit)
	f.whole = true
	return f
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
