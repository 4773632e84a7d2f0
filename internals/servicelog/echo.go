package servicelog

import (
	"bytes"
	"io"
	"sync"
	"time"
)

const (
	// Past echoRoom queued bytes the pipes are left unread, which slows their
	// writers. Only a catch-up goes beyond it, and not beyond echoLimit.
	echoRoom  = 256 << 10
	echoLimit = 4 << 20
	// stallTimeout is how long one write may take before the echo is skipped.
	stallTimeout = 5 * time.Second
	// exitStallTimeout is the same at exit, which the host will not wait long for.
	exitStallTimeout = 2 * time.Second
)

// echo is the queue between the captures and stdout.
type echo struct {
	printer  printer // belongs to the goroutine in run
	patience time.Duration

	mu      sync.Mutex
	queue   *echoBatch // nil when empty
	running bool
	moved   chan struct{} // if non-nil, closed when run takes the queue or ends
}

// echoBatch is output in the order that it came, not yet formatted.
type echoBatch struct {
	text  []byte
	parts []echoPart
}

// echoPart is the next size bytes of a batch, and the lines dropped after them.
type echoPart struct {
	origin
	size, dropped int
}

var echoBatches = sync.Pool{New: func() any { return new(echoBatch) }}

func newEcho(w io.Writer, format Format) *echo {
	return &echo{
		printer:  printer{w: w, size: writeSize(w), epoch: time.Now(), format: format, held: make(map[uint32][]byte)},
		patience: stallTimeout,
	}
}

// add queues a copy of text, unless the queue is full and stdout has stalled.
func (e *echo) add(from origin, text []byte) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.queued() >= echoRoom && e.printer.blockedFor() >= e.patience {
		e.queue.parts[len(e.queue.parts)-1].dropped += bytes.Count(text, newline)
		return
	}
	if e.queue == nil {
		e.queue = echoBatches.Get().(*echoBatch)
	}
	e.queue.text = append(e.queue.text, text...)
	e.queue.parts = append(e.queue.parts, echoPart{origin: from, size: len(text)})
	if !e.running {
		e.running = true
		go e.run()
	}
}

func (e *echo) queued() int {
	if e.queue == nil {
		return 0
	}
	return len(e.queue.text) + len(e.queue.parts)*chunkOverhead
}

// overfull reports whether even a catch-up must wait for a slow stdout.
func (e *echo) overfull() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.queued() >= echoLimit && e.printer.blockedFor() < e.patience
}

// waitForRoom blocks while the queue is full and stdout is taking output.
func (e *echo) waitForRoom() {
	e.waitWhile(func() time.Duration {
		if e.queued() < echoRoom {
			return 0
		}
		return e.patience - e.printer.blockedFor()
	})
}

// flush waits for the queue to be written, as long as stdout keeps taking it,
// and reports whether it was.
func (e *echo) flush() (written bool) {
	e.waitWhile(func() time.Duration {
		written = !e.running
		if written {
			return 0
		}
		return exitStallTimeout - e.printer.blockedFor()
	})
	return written
}

// waitWhile blocks until remaining, which is called under e.mu, is not positive.
func (e *echo) waitWhile(remaining func() time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for d := remaining(); d > 0; d = remaining() {
		if e.moved == nil {
			e.moved = make(chan struct{})
		}
		moved := e.moved
		e.mu.Unlock()
		select {
		case <-moved:
		case <-time.After(d):
		}
		e.mu.Lock()
	}
}

// run prints batches until there are none.
func (e *echo) run() {
	for batch := e.next(); batch != nil; batch = e.next() {
		e.printer.print(batch)
		batch.text = batch.text[:0]
		batch.parts = batch.parts[:0]
		echoBatches.Put(batch)
	}
}

func (e *echo) next() *echoBatch {
	e.mu.Lock()
	defer e.mu.Unlock()
	batch := e.queue
	e.queue = nil
	e.running = batch != nil
	if e.moved != nil {
		close(e.moved)
		e.moved = nil
	}
	return batch
}
