package proxy

import (
	"slices"
	"sync"
	"time"
)

// maxServerIdle is how long a connection to a server is kept between requests. It is below the idle timeout of any
// usual server, so that a server never closes a connection just as a POST is sent on it.
const maxServerIdle = time.Second

// Some servers, such as uWSGI, close a connection just after each reply without saying so. A POST that was sent on it
// in that moment would be lost. So such a request gets a used connection only once the server is trusted: it has
// answered a second request on one, and has not closed any idle one for distrustTime. Until it has answered, a
// connection that has stayed open for provingTime will do.
const (
	provingTime  = maxServerIdle / 4
	distrustTime = 10 * time.Second
)

// reuse says whether a request may be sent on a connection that has carried another.
type reuse uint8

const (
	never reuse = iota
	// ifTrusted is for a request that cannot be sent again.
	ifTrusted
	always
)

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
	// hasBeenReused means that the server has answered a second request on some connection.
	hasBeenReused   bool
	distrustedUntil time.Time
}

// take returns an idle connection that can carry a request, or nil.
func (p *pool) take(from origin, may reuse) *serverConn {
	for may != never {
		conn, isSafe := p.takeCandidate(from, may)
		if conn == nil {
			break
		}
		isUsable := conn.isUsable()
		if isUsable && isSafe {
			conn.isReused = true
			return conn
		}
		conn.close()
		if isUsable {
			// The request's own connection takes the place of this one, so that the pool does not grow.
			break
		}
		if time.Now().Before(conn.idleUntil) {
			p.distrust()
		}
	}
	return nil
}

// takeCandidate takes a connection out of the pool, and reports whether a request may use it. It may return nil.
func (p *pool) takeCandidate(from origin, may reuse) (conn *serverConn, isSafe bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	conns := p.idle[from]
	if len(conns) == 0 {
		return nil, false
	}
	i := len(conns) - 1
	now := time.Now()
	isTrusted := p.hasBeenReused && now.After(p.distrustedUntil)
	oldestIsProven := now.After(conns[0].idleUntil.Add(provingTime - maxServerIdle))
	switch {
	case may == always, isTrusted:
		isSafe = true
	case oldestIsProven:
		i, isSafe = 0, now.After(p.distrustedUntil)
	case i == 0:
		// The oldest connection is left to prove itself.
		return nil, false
	}
	conn = conns[i]
	p.idle[from] = slices.Delete(conns, i, i+1)
	return conn, isSafe
}

// distrust is called when the server has closed a connection that it had not said it would.
func (p *pool) distrust() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.distrustedUntil = time.Now().Add(distrustTime)
}

// put keeps a connection for the next request, or closes it if the pool is paused or closed.
func (p *pool) put(conn *serverConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.hasBeenReused = p.hasBeenReused || conn.isReused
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
