package daemon

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// crowd is a bounded set of connections, each with a size. Past the limit the
// oldest is dropped, not the newest: a flood cannot then keep a health probe out.
type crowd struct {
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
func (c *crowd) add(newcomer *conn, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.elements == nil {
		c.elements = make(map[*conn]*list.Element)
	}
	if c.elements[newcomer] == nil {
		c.elements[newcomer] = c.byAge.PushBack(&member{conn: newcomer, joined: time.Now()})
	}
	m := c.elements[newcomer].Value.(*member)
	c.size, m.size = c.size+size-m.size, size
	for oldest := c.inTheWay(newcomer, size); oldest != nil; oldest = c.inTheWay(newcomer, size) {
		c.forget(oldest.conn)
		oldest.conn.drop()
	}
}

// inTheWay returns who must go for a connection to have a size, or nil.
func (c *crowd) inTheWay(newcomer *conn, size int) *member {
	own, oldest := c.elements[newcomer], c.byAge.Front()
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
func (c *crowd) awaitRoom(ctx context.Context, newcomer *conn, size int, grace time.Duration) {
	for ctx.Err() == nil {
		c.mu.Lock()
		oldest := c.inTheWay(newcomer, size)
		c.mu.Unlock()
		if oldest == nil || time.Since(oldest.joined) >= grace {
			return
		}
		time.Sleep(grace / 100)
	}
}

func (c *crowd) remove(leaver *conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forget(leaver)
}

func (c *crowd) forget(leaver *conn) {
	if element := c.elements[leaver]; element != nil {
		c.size -= c.byAge.Remove(element).(*member).size
		delete(c.elements, leaver)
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
