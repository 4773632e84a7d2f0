// Package servicelog collects what services write, and hands it to readers.
//
// A Capture is the pipe of one process. One goroutine reads all the pipes, and sends the output
// three ways:
//
//   - to the service's ring, a buffer that keeps the newest 100 KiB by default;
//   - to each Feed, which serves a client that follows the logs, or a log target. A feed's queue is
//     bounded, and drops its oldest text rather than hold up a service;
//   - to the echo, which is the daemon's stdout under --verbose. The echo does hold up a service,
//     for as long as stdout keeps taking output.
//
// Passing output to the feeds and the echo is called publishing it.
//
// Output is stored as it arrived, with one timestamp for each read of the pipe. It is cut into
// lines and given prefixes only when it is read. A Reader takes output from the rings a piece at a
// time, so no ring is ever copied whole.
package servicelog

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pebble/pebble/internals/logger"
)

// Hub holds the output of every service. It is safe for concurrent use.
type Hub struct {
	// echo is nil unless output is copied to stdout.
	echo   *echo
	poller *poller
	// lastID is the id of the newest capture.
	lastID atomic.Uint32
	closed atomic.Bool
	// done is closed by Close.
	done chan struct{}
	// turns is a semaphore that limits how many Readers work on long reads at once, so that
	// searches leave processors free to drain the services' pipes.
	turns chan struct{}

	// mu is never held during a system call.
	mu       sync.Mutex
	services map[string]*service
	// captures holds the captures that have not ended, by id.
	captures map[uint32]*Capture
	// limits has the size of each service's ring, as given to SetLimits.
	limits map[string]int
	feeds  []*Feed
	// seq counts publications, so that a feed can resume where it left off.
	seq uint64
}

// service is the output of all the processes of one service.
type service struct {
	name string
	ring ring
	// live holds the service's captures that have not ended.
	live []*Capture
	// removed is true if the service has left the plan. The hub forgets it when its last capture
	// ends.
	removed bool
}

// NewHub returns an empty hub. If echo is not nil, the hub copies all output to it in the given
// format.
func NewHub(echo io.Writer, format Format) (*Hub, error) {
	poller, err := newPoller()
	if err != nil {
		return nil, fmt.Errorf("cannot poll the output of services: %w", err)
	}
	h := &Hub{
		poller:   poller,
		done:     make(chan struct{}),
		turns:    make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
		services: make(map[string]*service),
		captures: make(map[uint32]*Capture),
	}
	if echo != nil {
		h.echo = newEcho(echo, format)
	}
	go poller.run(func(id uint32) {
		h.mu.Lock()
		c := h.captures[id]
		h.mu.Unlock()
		if c != nil {
			c.readNext()
		}
	})
	return h, nil
}

// SetEchoStyle changes the prefixes of the echo. It must be called before any output is captured.
func (h *Hub) SetEchoStyle(style *logger.TerminalStyle) { h.echo.printer.style = style }

// SetLimits sets how many bytes of output to keep for each service. A service that is missing from
// limits, or has a limit of 0, keeps the default amount.
func (h *Hub) SetLimits(limits map[string]int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.limits = limits
	for name, s := range h.services {
		s.ring.resize(int64(limits[name]))
	}
}

// Has reports whether the hub knows a service: it has had a capture, and has not been freed since.
func (h *Hub) Has(name string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.services[name] != nil
}

// Remove frees the output of a service that has left the plan.
func (h *Hub) Remove(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.services[name]; s != nil {
		s.ring.shrink(0)
		s.removed = true
		h.release(s)
	}
}

// release forgets a removed service once it has no live capture. The caller holds mu.
func (h *Hub) release(s *service) {
	if s.removed && len(s.live) == 0 {
		delete(h.services, s.name)
	}
}

// Flush publishes everything that services have written so far, including unfinished lines. It does
// not wait for the feeds or the echo to pass the output on.
func (h *Hub) Flush() {
	for _, c := range h.liveCaptures() {
		c.catchUp()
		h.mu.Lock()
		c.publishUnfinished()
		h.mu.Unlock()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, f := range h.feeds {
		f.releaseHeldLinesExcept(nil)
	}
}

// Close reads what is left in the pipes, closes them, and ends each Reader that is following. It
// then waits for the echo to write its queue. The only error is that stdout has stalled. Stored
// output can still be read after Close.
func (h *Hub) Close() error {
	if h.closed.Swap(true) {
		return nil
	}
	for _, c := range h.liveCaptures() {
		c.catchUp()
		c.end()
	}
	h.poller.epoll.Close()
	close(h.done)
	if h.echo != nil && !h.echo.flush() {
		return errors.New("stdout is blocked, so the last output of services is dropped")
	}
	return nil
}

func (h *Hub) liveCaptures() []*Capture {
	h.mu.Lock()
	defer h.mu.Unlock()
	// Oldest first, so that the last lines of a service's processes keep their order.
	return slices.SortedFunc(maps.Values(h.captures), func(a, b *Capture) int { return cmp.Compare(a.id, b.id) })
}

// publish passes text to the echo and the feeds. They make copies, so the caller may reuse text.
// The caller holds h.mu.
func (h *Hub) publish(from origin, text []byte) {
	h.seq++
	if h.echo != nil {
		h.echo.add(from, text)
	}
	h.addToFeeds(from, text, false)
}

// addToFeeds queues text in the feeds that select its service. If stored is true, the text has just
// been stored in the ring, and goes to the feeds that wait for that. Otherwise it goes to the other
// feeds. The caller holds h.mu.
func (h *Hub) addToFeeds(from origin, text []byte, stored bool) {
	// All the feeds share one copy of the text.
	var shared string
	for _, f := range h.feeds {
		if f.storedOnly == stored && f.selects(from.service) {
			if shared == "" {
				shared = string(text)
			}
			f.add(chunk{from, shared})
		}
	}
}
