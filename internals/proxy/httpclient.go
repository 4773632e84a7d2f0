package proxy

import (
	"container/list"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// stallTime is how long a client may go without reading any of a reply. The manual states it.
	stallTime = 2 * time.Minute
	// lingerTime is how long the unwanted rest of a request's body is read, before its connection is closed.
	lingerTime = 2 * time.Second
	// hangUpTime is how long a server has to reply after its client has stopped sending. That client has usually gone,
	// but may only have half-closed its connection, as netcat does.
	hangUpTime = time.Second
)

// httpClient is a client's connection.
type httpClient struct {
	*net.TCPConn
	port *Port
	from origin
	// address is the client's IP address.
	address string

	// hasHungUp means that the client will send no more. watcher is the server that is to be told of that, or nil.
	hasHungUp atomic.Bool
	watcher   atomic.Pointer[serverConn]

	// idleEntry is the client's place in the budget's list of idle clients, or nil. The budget's lock guards it, and
	// idleSince.
	idleEntry *list.Element
	idleSince time.Time

	// inRequest is true from the end of a request's headers until the end of its reply. Before that, headerBytes counts
	// what has been read.
	inRequest   bool
	headerBytes int
	// hasLargeHeader means that the request holds one of the budget's slots for large headers.
	hasLargeHeader bool
	// mayStillSend means that the last reply came before its request's body had been read.
	mayStillSend bool
	released     sync.Once
}

// enter follows the connection from one request to the next.
func (c *httpClient) enter(state http.ConnState) {
	budget := c.port.opts.Budget
	isIdle := state == http.StateNew || state == http.StateIdle
	budget.setIdle(c, isIdle)
	c.inRequest = !isIdle
	if state == http.StateActive {
		return
	}
	c.headerBytes = 0
	if c.hasLargeHeader {
		c.hasLargeHeader = false
		budget.largeHeaders.give()
	}
}

// watchFor has the client's hang-up passed on to a server, until stopWatching is called.
func (c *httpClient) watchFor(server *serverConn) {
	c.watcher.Store(server)
	if c.hasHungUp.Load() {
		c.passOnHangUp()
	}
}

// stopWatching reports false if a hang-up has been passed on.
func (c *httpClient) stopWatching() bool { return c.watcher.Swap(nil) != nil }

func (c *httpClient) passOnHangUp() {
	if server := c.watcher.Swap(nil); server != nil {
		// These fail only if the connection has ended, which is what they are for.
		_ = server.CloseWrite()
		_ = server.SetDeadline(time.Now().Add(hangUpTime))
	}
}

// Read is how net/http reads requests. It also keeps a read open while a request is served, to notice a hang-up.
func (c *httpClient) Read(buffer []byte) (int, error) {
	n, err := c.TCPConn.Read(buffer)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.hasHungUp.Store(true)
		c.passOnHangUp()
	}
	// net/http reads again after an error in the middle of a line, which must not turn the client away twice.
	if n == 0 || c.inRequest {
		return n, err
	}
	c.headerBytes += n
	if c.headerBytes > largeHeader && !c.hasLargeHeader {
		c.hasLargeHeader = c.port.opts.Budget.largeHeaders.take()
		if !c.hasLargeHeader {
			c.closeNow()
			return 0, c.port.turnAway(TooManyLargeHeaders)
		}
	}
	return n, err
}

// Write gives up on a client that has read nothing for a while. The kernel wakes a writer only once a good part of its
// buffer is free, which a slow reader may take longer than that to bring about. So the write is tried now and then.
func (c *httpClient) Write(data []byte) (written int, err error) {
	const tries = 4
	for triesLeft := tries; ; triesLeft-- {
		if err := c.SetWriteDeadline(time.Now().Add(c.port.stallTime / tries)); err != nil {
			return written, err
		}
		n, err := c.TCPConn.Write(data[written:])
		written += n
		if n > 0 {
			triesLeft = tries
		}
		if triesLeft == 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
	}
}

// Close is how net/http ends the connection. Closing it with unread bytes would reset it, and the client might then
// lose the reply that tells it why its upload was refused. So those bytes are first read for a while.
func (c *httpClient) Close() error {
	if c.mayStillSend && c.CloseWrite() == nil && c.SetReadDeadline(time.Now().Add(lingerTime)) == nil {
		// The copy ends when the client hangs up or the time is over, and either will do.
		_, _ = io.Copy(io.Discard, c.TCPConn)
	}
	c.closeNow()
	return nil
}

// closeNow closes the connection, and frees its place in the budget. Any goroutine may call it.
func (c *httpClient) closeNow() {
	c.TCPConn.Close()
	c.released.Do(c.port.release)
}
