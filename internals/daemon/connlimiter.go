package daemon

import (
	"container/list"
	"context"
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
