package servicelog

import (
	"bytes"
	"io"
	"sync"
	"time"
)

// The echo copies services' output to the daemon's stdout, under --verbose. A slow stdout slows the
// services down, so that no output is lost. If stdout stalls altogether, output is dropped instead.

const (
	// Once echoRoom bytes are queued, the services' pipes are left unread, which slows their
	// writers.
	echoRoom = 256 << 10
	// Capture.Tail still reads a pipe when the queue is past echoRoom, but not when it is past
	// echoLimit.
	echoLimit = 4 << 20
	// stallTimeout is how long one write to stdout may take before the echo starts to drop output.
	stallTimeout = 5 * time.Second
	// exitStallTimeout replaces stallTimeout when the daemon exits, because the host will not wait
	// long for the exit.
	exitStallTimeout = 2 * time.Second
)

// echo is the queue between the captures and stdout.
type echo struct {
	// printer is used only by the goroutine in run, except for its blockedFor method.
	printer printer
	// patience is stallTimeout, except in tests.
	patience time.Duration

	mu sync.Mutex
	// queue is nil when nothing is queued.
	queue *echoBatch
	// running is true while there is a goroutine in run.
	running bool
	// moved, if not nil, is closed when run takes the queue or returns.
	moved chan struct{}
}

// echoBatch is output in the order that it arrived, not yet formatted.
type echoBatch struct {
	text  []byte
	parts []echoPart
}

// echoPart describes the next size bytes of a batch's text. dropped counts the lines that were
// dropped after those bytes.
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

// overfull reports whether stdout is slow but working, and the queue is so long that even
// Capture.Tail must not add to it.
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

// flush waits for the queue to be written, for as long as stdout keeps taking output. It reports
// whether the whole queue was written.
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

// waitWhile blocks for as long as remaining returns a positive time. It calls remaining with e.mu
// held, and calls it again when that time has passed or the queue has moved.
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
