package daemon

import (
	"container/list"
	"crypto/tls"
	"net"
	"sync"
)

// strangers are the connections that have not authenticated. Past the limit the
// oldest is dropped, not the newest: a flood cannot then keep a health probe out.
type strangers struct {
	limit    int
	mu       sync.Mutex
	byAge    list.List
	elements map[net.Conn]*list.Element
}

func (s *strangers) add(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.elements == nil {
		s.elements = make(map[net.Conn]*list.Element)
	}
	s.elements[conn] = s.byAge.PushBack(conn)
	if s.byAge.Len() > s.limit {
		oldest := s.byAge.Remove(s.byAge.Front()).(net.Conn)
		delete(s.elements, oldest)
		if secure, ok := oldest.(*tls.Conn); ok {
			oldest = secure.NetConn() // a polite close could block
		}
		oldest.Close()
	}
}

func (s *strangers) remove(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if element := s.elements[conn]; element != nil {
		s.byAge.Remove(element)
		delete(s.elements, conn)
	}
}
