package daemon

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// What non-admins can make the daemon hold. The manual states each.
const (
	// A connection's weight is the memory that its request and reply take. Up to
	// lightWeight, the limits on the number of connections are bound enough.
	lightWeight = 32 << 10
	// maxWeight is for all the heavier ones together.
	maxWeight = 24 << 20
	// replyGrace is how long a heavy connection is safe from another's reply.
	replyGrace = 250 * time.Millisecond

	// parsedWeight is the most that a byte of headers, query or certificate takes once parsed.
	parsedWeight = 32
	// fieldWeight is what a header field takes, beside its text.
	fieldWeight = 128
	// streamWeight is what an HTTP/2 request takes that is otherwise part of a connection.
	streamWeight = 16 << 10
	// maxBuffered is the most that HTTP/2 takes in before a handler asks for it.
	maxBuffered = 1 << 20
)

// transport is how a connection arrived, in the words of the request log.
type transport string

const (
	unixSocket transport = "http+unix"
	plainHTTP  transport = "http"
	secureHTTP transport = "https"
)

// conn is a client's connection, beneath TLS if there is any. Until it proves
// to be an admin's, it is weighed.
type conn struct {
	net.Conn
	server    *server
	transport transport
	uid       *uint32 // on the unix socket
	admin     atomic.Bool
	// kept ends when the connection is dropped. Under HTTP/1, a request's own
	// context also ends when the client has only finished sending.
	kept   context.Context
	cancel context.CancelFunc

	mu          sync.Mutex
	multiplexed bool                  // it speaks HTTP/2
	handshake   int                   // the weight that TLS keeps
	requests    map[*http.Request]int // the weight of each
	// Counts of bytes: of the last read, since the connection was idle, and since a request began.
	lastRead, buffered, unparsed int
	heavy                        bool
}

type connKey struct{}

func connOf(r *http.Request) *conn { return r.Context().Value(connKey{}).(*conn) }

func unwrap(c net.Conn) *conn {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	return c.(*conn)
}

// Read weighs a request's head as it arrives, since net/http parses all of it
// before any handler is called.
func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.reweigh(func() {
			c.lastRead, c.buffered = n, min(c.buffered+n, maxBuffered)
			if len(c.requests) == 0 || c.multiplexed {
				c.unparsed += n
			}
			if c.multiplexed { // where most frames begin no request
				c.unparsed = min(c.unparsed, maxHeaderBytes)
			}
		})
	}
	return n, err
}

// CloseWrite lets net/http deliver a refusal to a client that is still sending.
func (c *conn) CloseWrite() error { return c.Conn.(interface{ CloseWrite() error }).CloseWrite() }

// beginRequest replaces the worst that a head could weigh by what it does, which it returns.
func (c *conn) beginRequest(r *http.Request) (weight int) {
	c.reweigh(func() {
		if r.TLS != nil && c.handshake == 0 {
			c.handshake = 2 * c.buffered // its buffers keep their size
			for _, certificate := range r.TLS.PeerCertificates {
				c.handshake += len(certificate.Raw) * parsedWeight
			}
		}
		weight = (len(r.RequestURI)+len(r.Method)+len(r.Host))*parsedWeight + len(r.Trailer)*fieldWeight
		for name, values := range r.Header {
			for _, value := range values {
				weight += len(name) + len(value) + fieldWeight
			}
		}
		if c.multiplexed = r.ProtoMajor > 1; c.multiplexed {
			weight += streamWeight
		}
		c.unparsed, c.requests[r] = 0, weight
	})
	return weight
}

func (c *conn) weighRequest(r *http.Request, weight int) {
	c.reweigh(func() { c.requests[r] = weight })
}

func (c *conn) endRequest(r *http.Request) { c.reweigh(func() { delete(c.requests, r) }) }

// idle keeps the weight of the last read, which may hold the next request.
func (c *conn) idle() {
	c.reweigh(func() {
		clear(c.requests)
		c.buffered, c.unparsed = 0, c.lastRead
	})
}

// reweigh calls update under the lock, unless the connection is an admin's.
func (c *conn) reweigh(update func()) {
	if c.admin.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	update()
	weight := c.handshake + c.buffered + c.unparsed*parsedWeight
	for _, request := range c.requests {
		weight += request
	}
	if weight > lightWeight && c.kept.Err() == nil {
		c.server.heavy.add(c, weight)
	} else if c.heavy {
		c.server.heavy.remove(c)
	}
	c.heavy = weight > lightWeight
}

// trust lifts every limit but that on descriptors.
func (c *conn) trust() {
	if !c.admin.Swap(true) {
		c.leave(&c.server.unauthenticated, &c.server.nonAdmins, &c.server.heavy)
	}
}

// recognize moves a declared identity's connection to a limit that a flood of unauthenticated ones does not touch.
func (c *conn) recognize() {
	if !c.admin.Load() {
		c.leave(&c.server.unauthenticated)
		c.server.nonAdmins.add(c, 1)
	}
}

func (c *conn) leave(limiters ...*connLimiter) {
	for _, limiter := range limiters {
		limiter.remove(c)
	}
}

// drop goes beneath TLS, whose polite close could block.
func (c *conn) drop() {
	c.cancel()
	c.Close()
}

func peerUID(conn *net.UnixConn) (uid *uint32) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				uid = &cred.Uid
			}
		})
	}
	return uid
}
