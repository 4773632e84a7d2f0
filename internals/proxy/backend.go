package proxy

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"syscall"
	"time"
)

// Backend is the private port of one process.
type Backend struct {
	port   uint16
	budget *Budget
	meter  *Meter
	pool   pool
	// gone ends when the process has.
	gone    context.Context
	endGone context.CancelFunc
	// lastWords is lastWordsTime, except in tests.
	lastWords time.Duration

	mu sync.Mutex
	// addresses are those at which the server accepted when it was last probed.
	addresses []netip.Addr
	// refusing means that the server has refused the last connection that was tried.
	refusing bool
	work     int
	// drained is nil until Drained is called, and is closed once no work is open.
	drained chan struct{}
}

// NewBackend returns the Backend for a private port. The server's HTTP replies are counted in meter.
func NewBackend(port int, budget *Budget, meter *Meter) *Backend {
	b := &Backend{port: uint16(port), budget: budget, meter: meter, lastWords: lastWordsTime}
	b.gone, b.endGone = context.WithCancel(context.Background())
	return b
}

// Port returns the number of the private port.
func (b *Backend) Port() int { return int(b.port) }

// Work returns how many requests or connections are open.
func (b *Backend) Work() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.work
}

// IsRefusing reports whether the server has refused a client, and has accepted neither a client nor a Probe since.
func (b *Backend) IsRefusing() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refusing
}

func (b *Backend) noteDial(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if isRefusal := errors.Is(err, syscall.ECONNREFUSED); isRefusal || err == nil {
		b.refusing = isRefusal
	}
}

func (b *Backend) beginWork() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.work++
}

func (b *Backend) endWork() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.work--
	// Work can follow a drain only if the owner routes to the Backend by mistake, but a panic would end the daemon.
	if b.work == 0 && b.drained != nil && !isClosed(b.drained) {
		close(b.drained)
	}
}

// Drained returns a channel that is closed once the open work has ended. No Port may have a route to the Backend, or
// be given one later.
func (b *Backend) Drained() <-chan struct{} {
	// A server that stops gracefully may wait for its idle connections too.
	b.pool.close()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.drained == nil {
		b.drained = make(chan struct{})
		if b.work == 0 {
			close(b.drained)
		}
	}
	return b.drained
}

// PauseReuse gives each request a new connection to the server for a while. It is for a server that is about to close
// its idle connections, as nginx does at a reload. A POST that was sent on one just then would be lost.
func (b *Backend) PauseReuse(d time.Duration) { b.pool.pause(d) }

// Close is called when the process has ended.
func (b *Backend) Close() {
	b.pool.close()
	b.endGone()
}

// connect returns a connection to the server that comes from an address which stands for the client. The error is a
// Trouble if trying again would not help.
func (b *Backend) connect(ctx context.Context, from origin, may reuse, deadline time.Time) (*serverConn, error) {
	if conn := b.pool.take(from, may); conn != nil {
		return conn, nil
	}
	if !b.budget.takeOrEvict(&b.budget.descriptors) {
		return nil, TooManyClients
	}
	// A client that has half-closed still wants its reply, so the dial outlasts ctx for a while.
	dialCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	stopWatching := context.AfterFunc(ctx, func() { time.AfterFunc(hangUpTime, cancel) })
	defer stopWatching()
	conn, err := b.dial(dialCtx, from, deadline)
	b.noteDial(err)
	if err != nil {
		b.budget.descriptors.give()
		return nil, err
	}
	return &serverConn{TCPConn: conn, backend: b, from: from}, nil
}
