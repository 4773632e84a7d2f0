package daemon

import (
	"container/list"
	"context"
	"net/http"
	"sync"
	"time"
)

// connLimiter is a bounded set of connections, each with a size. Past the limit the
// oldest is dropped, not the newest: a flood cannot then keep a health probe out.
type connLimiter struct {
	limit int

	mu       sync.Mutex
	size     int
	byAge    list.List // of *member
	elements map[*conn]*list.Element
}

type member struct {
	conn   *conn
	size   int
	joined time.Time
}

// add takes in a connection, or changes the size of one that it has. Only
// others are dropped for it, so one that is larger than the limit stays alone.
func (c *connLimiter) add(added *conn, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.elements == nil {
		c.elements = make(map[*conn]*list.Element)
	}
	if c.elements[added] == nil {
		c.elements[added] = c.byAge.PushBack(&member{conn: added, joined: time.Now()})
	}
	m := c.elements[added].Value.(*member)
	c.size, m.size = c.size+size-m.size, size
	for oldest := c.inTheWay(added, size); oldest != nil; oldest = c.inTheWay(added, size) {
		c.forget(oldest.conn)
		oldest.conn.drop()
	}
}

// inTheWay returns who must go for a connection to have a size, or nil.
func (c *connLimiter) inTheWay(added *conn, size int) *member {
	own, oldest := c.elements[added], c.byAge.Front()
	if own != nil {
		size -= own.Value.(*member).size
		if oldest == own {
			oldest = own.Next()
		}
	}
	if c.size+size <= c.limit || oldest == nil {
		return nil
	}
	return oldest.Value.(*member)
}

// awaitRoom waits for as long as add would drop a member that is younger than grace.
func (c *connLimiter) awaitRoom(ctx context.Context, added *conn, size int, grace time.Duration) {
	for ctx.Err() == nil {
		c.mu.Lock()
		oldest := c.inTheWay(added, size)
		c.mu.Unlock()
		if oldest == nil || time.Since(oldest.joined) >= grace {
			return
		}
		time.Sleep(grace / 100)
	}
}

func (c *connLimiter) remove(removed *conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forget(removed)
}

func (c *connLimiter) forget(removed *conn) {
	if element := c.elements[removed]; element != nil {
		c.size -= c.byAge.Remove(element).(*member).size
		delete(c.elements, removed)
	}
}

// gate lets a few requests through at once, in order. Unlike a mutex, it keeps
// no request waiting whose connection was dropped, so its queue is bounded too.
type gate chan struct{}

func (g gate) enter(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case g <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g gate) leave() { <-g }

func (r *request) enter(g gate) error {
	ctx := r.conn.kept
	if r.ProtoMajor > 1 {
		ctx = r.Context() // a stream can be dropped alone
	}
	if g.enter(ctx) != nil {
		return errorf(http.StatusServiceUnavailable, "the connection was dropped to make room for others")
	}
	return nil
}

// through does work once a gate lets the request in. An admin's does not wait.
func (r *request) through(g gate, work func() error) error {
	if !r.conn.admin.Load() {
		if err := r.enter(g); err != nil {
			return err
		}
		defer g.leave()
	}
	return work()
}

// takeTurn waits until a non-admin's reply may be built. Its size is known only
// afterwards, so few are built at once. The turn lasts until hold or endTurn.
func (r *request) takeTurn() error {
	if r.conn.admin.Load() {
		return nil
	}
	err := r.enter(r.api.building)
	r.hasTurn = err == nil
	return err
}

func (r *request) endTurn() {
	if r.hasTurn {
		r.hasTurn = false
		r.api.building.leave()
	}
}

// hold accounts for the memory that a reply keeps while the client reads it.
func (r *request) hold(size int) {
	if r.hasTurn && size > lightWeight {
		r.conn.server.heavy.awaitRoom(r.conn.kept, r.conn, size, replyGrace)
	}
	r.conn.weighRequest(r.Request, r.head+size)
	r.endTurn()
}
