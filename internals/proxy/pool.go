package proxy

import (
	"slices"
	"sync"
	"time"
)

// maxServerIdle is how long a connection to a server is kept between requests. It is below the idle timeout of any
// usual server, so that a server never closes a connection just as a POST is sent on it.
const maxServerIdle = time.Second

// pool has a Backend's idle connections. Its zero value is empty.
type pool struct {
	mu sync.Mutex
	// idle has the connections of each origin, longest idle first.
	idle map[origin][]*serverConn
	// sweeping means that a timer is set to close the connections that have been idle for too long.
	sweeping bool
	// No connection is kept before pausedUntil, or once the pool is closed.
	pausedUntil time.Time
	closed      bool
}

// take returns an idle connection that can carry a request, or nil.
func (p *pool) take(from origin) *serverConn {
	for {
		conn := p.takeNewest(from)
		if conn == nil || conn.isUsable() {
			return conn
		}
		conn.close()
	}
}

func (p *pool) takeNewest(from origin) *serverConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	conns := p.idle[from]
	if len(conns) == 0 {
		return nil
	}
	last := len(conns) - 1
	conn := conns[last]
	p.idle[from] = slices.Delete(conns, last, last+1)
	return conn
}

// put keeps a connection for the next request, or closes it if the pool is paused or closed.
func (p *pool) put(conn *serverConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if p.closed || now.Before(p.pausedUntil) {
		conn.close()
		return
	}
	if p.idle == nil {
		p.idle = make(map[origin][]*serverConn)
	}
	conn.idleUntil = now.Add(maxServerIdle)
	p.idle[conn.from] = append(p.idle[conn.from], conn)
	if !p.sweeping {
		p.sweeping = true
		time.AfterFunc(maxServerIdle, p.sweep)
	}
}

// sweep closes the connections whose time is up, and sets a timer for the next.
func (p *pool) sweep() {
	const batch = maxServerIdle / 20
	now := time.Now()
	next := maxServerIdle
	var expired []*serverConn
	p.mu.Lock()
	for from, conns := range p.idle {
		count := slices.IndexFunc(conns, func(conn *serverConn) bool { return conn.idleUntil.After(now) })
		if count < 0 {
			expired = append(expired, conns...)
			delete(p.idle, from)
			continue
		}
		expired = append(expired, conns[:count]...)
		next = min(next, conns[count].idleUntil.Sub(now))
		p.idle[from] = slices.Delete(conns, 0, count)
	}
	p.sweeping = len(p.idle) > 0
	if p.sweeping {
		time.AfterFunc(max(next, batch), p.sweep)
	}
	p.mu.Unlock()
	closeAll(expired)
}

// close closes the idle connections, and each that is put back later.
func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.empty()
}

// pause is close for a limited time.
func (p *pool) pause(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pausedUntil = time.Now().Add(d)
	p.empty()
}

// empty does not wait for the connections to close, as there may be thousands. The caller holds mu.
func (p *pool) empty() {
	for _, conns := range p.idle {
		go closeAll(conns)
	}
	p.idle = nil
}

func closeAll(conns []*serverConn) {
	for _, conn := range conns {
		conn.close()
	}
}
