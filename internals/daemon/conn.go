package daemon

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// transport says how a connection arrived. Its values appear in the request log.
type transport string

const (
	unixSocket transport = "http+unix"
	plainHTTP  transport = "http"
	secureHTTP transport = "https"
)

// conn is a client's connection, beneath TLS if there is any. Until it has proved to be an admin's, it counts
// against the caps on how many connections and request bytes other callers can make the daemon hold.
type conn struct {
	net.Conn
	limits    *limits
	transport transport
	// uid is the user of the peer process. It is nil except on the unix socket.
	uid   *uint32
	admin atomic.Bool
	// open ends when the connection is closed or dropped. A request's own context cannot be used to tell, because
	// under HTTP/1 it also ends when the client has only finished sending.
	open   context.Context
	cancel context.CancelFunc
	// counted ends when the connection stops counting against the caps: it has proved to be an admin's, or net/http has
	// finished with it. For a dropped connection, that can be a good while after open has ended.
	counted      context.Context
	stopCounting context.CancelFunc
	// received counts the bytes that have arrived since the connection was last idle.
	received atomic.Int64
	// isLarge is true once the connection has taken a slot of limits.largeConnections, the semaphore that
	// bounds how many connections may send large requests. Only Read uses it.
	isLarge bool
}

func newConn(accepted net.Conn, via transport, limits *limits) *conn {
	c := &conn{Conn: accepted, limits: limits, transport: via}
	c.open, c.cancel = context.WithCancel(context.Background())
	c.counted, c.stopCounting = context.WithCancel(context.Background())
	if local, ok := accepted.(*net.UnixConn); ok {
		c.uid = peerUID(local)
	}
	if c.uid != nil && isPrivileged(*c.uid) {
		c.admin.Store(true)
	} else {
		limits.unauthenticated.add(c)
	}
	limits.allConnections.add(c)
	return c
}

// hasHungUp reports whether the client is known to have gone, and has not just finished sending. Over TCP the two look
// the same until something is written.
func (c *conn) hasHungUp() bool {
	raw, err := c.Conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return true
	}
	socket := make([]unix.PollFd, 1)
	err = raw.Control(func(fd uintptr) {
		socket[0].Fd = int32(fd)
		// If this fails, no event is set, and the client gets its reply.
		_, _ = unix.Poll(socket, 0)
	})
	return err != nil || socket[0].Revents&unix.POLLHUP != 0
}

// connKey is the key of the *conn in a request's context.
type connKey struct{}

func connOf(r *http.Request) *conn { return r.Context().Value(connKey{}).(*conn) }

// unwrap returns the conn beneath a connection that net/http has accepted.
func unwrap(c net.Conn) *conn {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	return c.(*conn)
}

// Read applies the caps on the size of requests as the bytes arrive. A handler would be too late, since net/http
// parses all of a request's headers before it calls one.
//
// A connection counts against such a cap until it closes. Even while it is idle, it keeps its TLS buffers, the
// client's certificate, and whatever the client has sent of the next request.
func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n == 0 || c.admin.Load() {
		return n, err
	}
	size := int(c.received.Add(int64(n)))
	c.limits.countRequest(c, size)
	if c.counted.Err() != nil {
		// Under HTTP/2, Read has a goroutine of its own, so the counting can have ended since the check above.
		c.limits.exempt(c)
		return n, err
	}
	if size > mediumRequestBytes && !c.isLarge {
		// A dropped connection keeps its memory until its goroutine has run to the end. In a flood, new requests would
		// be parsed faster than that happens, and over 100 MiB would pile up. So a large request waits here until the
		// connection that it displaced is really gone.
		if c.limits.largeConnections.acquire(c.open) != nil {
			return 0, net.ErrClosed
		}
		c.isLarge = true
		context.AfterFunc(c.counted, c.limits.largeConnections.release)
	}
	return n, err
}

// CloseWrite lets net/http deliver a refusal to a client that is still sending.
func (c *conn) CloseWrite() error { return c.Conn.(interface{ CloseWrite() error }).CloseWrite() }

// stateChanged is net/http's ConnState hook.
func (c *conn) stateChanged(state http.ConnState) {
	switch state {
	case http.StateIdle:
		c.received.Store(0)
	case http.StateClosed, http.StateHijacked:
		c.cancel()
		c.stopCounting()
		c.limits.exempt(c)
		c.limits.allConnections.remove(c)
	default:
	}
}

// markAdmin lifts every cap from the connection, except the cap on descriptors.
func (c *conn) markAdmin() {
	if !c.admin.Swap(true) {
		c.stopCounting()
		c.limits.exempt(c)
	}
}

// markAuthenticated moves the connection of a caller who matches a stored identity to a cap of its own,
// so that a flood of unauthenticated connections does not count against it.
func (c *conn) markAuthenticated() {
	if !c.admin.Load() {
		c.limits.unauthenticated.remove(c)
		c.limits.nonAdmins.add(c)
	}
}

// drop closes the connection beneath TLS. Closing it through TLS would send an alert first, which could block.
func (c *conn) drop() {
	c.cancel()
	c.Close()
}

// peerUID returns the user of the process that connected, or nil if the kernel does not say.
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
