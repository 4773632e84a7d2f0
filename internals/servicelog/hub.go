// Package servicelog collects what services write, and hands it to readers.
//
// A Capture is one process's pipe, and one goroutine reads them all. Output goes three ways:
//
//   - to the service's ring, which keeps the newest 100 KiB unless told otherwise;
//   - to each Feed (a follower or a log target), whose bounded queue drops its
//     oldest text rather than hold up a service;
//   - to the echo (stdout under --verbose), which does hold up a service for as
//     long as it keeps taking output.
//
// Output is kept as it came, with one time for each read of the pipe. It is cut
// into lines and given prefixes only when somebody looks. A Reader
// takes it from the rings a piece at a time, so no ring is ever copied whole.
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
)

// Hub holds the output of every service. It is safe for concurrent use.
type Hub struct {
	echo   *echo // nil unless verbose
	poller *poller
	lastID atomic.Uint32 // of a capture
	closed atomic.Bool
	done   chan struct{} // closed by Close
	// turns has a token for each Reader that is at work on a long read. See pacer.
	turns chan struct{}

	mu       sync.Mutex // never held during a system call
	services map[string]*service
	captures map[uint32]*Capture // those that have not ended
	limits   map[string]int
	feeds    []*Feed
	seq      uint64 // counts publications, so that a feed can resume
}

// service is the output of all the processes of one service.
type service struct {
	name    string
	ring    ring
	live    []*Capture
	removed bool // forget it when the last live capture ends
}

// NewHub returns an empty hub that copies all output to echo, unless it is nil.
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

// SetLimits says how many bytes to keep for each service, from now on. One that
// is missing, or 0, keeps the default.
func (h *Hub) SetLimits(limits map[string]int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.limits = limits
	for name, s := range h.services {
		s.ring.resize(int64(limits[name]))
	}
}

// Has reports whether a service has ever been captured, and not yet been freed.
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

func (h *Hub) release(s *service) {
	if s.removed && len(s.live) == 0 {
		delete(h.services, s.name)
	}
}

// Flush gives feeds and the echo everything that services have written so far,
// unfinished lines included. It waits for neither.
func (h *Hub) Flush() {
	for _, c := range h.liveCaptures() {
		c.catchUp()
		h.mu.Lock()
		c.show()
		h.mu.Unlock()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, f := range h.feeds {
		f.releaseUnless(nil)
	}
}

// Close reads what is left in the pipes, closes them, ends each Reader that
// follows, and waits for the echo unless that stalls, which is its one error.
// Output can still be read.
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

// publish passes text to the echo and the feeds. The caller holds h.mu, and
// keeps text.
func (h *Hub) publish(from origin, text []byte) {
	h.seq++
	if h.echo != nil {
		h.echo.add(from, text)
	}
	var shared string // one copy serves every feed
	for _, f := range h.feeds {
		if f.selects(from.service) {
			if shared == "" {
				shared = string(text)
			}
			f.add(chunk{from, shared})
		}
	}
}
