package daemon

import (
	"container/list"
	"crypto/tls"
	"net"
	"sync"
)

// crowd is a bounded set of connections. Past the limit the oldest is dropped,
// not the newest: a flood cannot then keep a health probe out.
type crowd struct {
	limit    int
	mu       sync.Mutex
	byAge    list.List
	elements map[net.Conn]*list.Element
}

func (c *crowd) add(conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.elements == nil {
		c.elements = make(map[net.Conn]*list.Element)
	}
	c.elements[conn] = c.byAge.PushBack(conn)
	if c.byAge.Len() > c.limit {
		oldest := c.byAge.Remove(c.byAge.Front()).(net.Conn)
		delete(c.elements, oldest)
		if secure, ok := oldest.(*tls.Conn); ok {
			oldest = secure.NetConn() // a polite close could block
		}
		oldest.Close()
	}
}

func (c *crowd) remove(conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if element := c.elements[conn]; element != nil {
		c.byAge.Remove(element)
		delete(c.elements, conn)
	}
}
