package sockets

import (
	"net"
	"time"

	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/plan"
)

// withEachKindOfQueue runs a test on a TCP and on a unix socket. join adds a client to the queue.
func (s *tableSuite) withEachKindOfQueue(c *check.C, test func(held *Held, join func() net.Conn)) {
	for _, spec := range []plan.Socket{free(c), at(c.MkDir() + "/web.sock")} {
		c.Logf("%s", spec.Address())
		held := s.open(c, spec)
		var clients []net.Conn
		test(held, func() net.Conn {
			conn, err := connect(spec)
			c.Assert(err, check.IsNil)
			clients = append(clients, conn)
			if held.sampleQueue().length == 0 {
				c.Skip("this kernel does not list a socket's queue")
			}
			return conn
		})
		for _, conn := range clients {
			conn.Close()
		}
	}
}

func (s *tableSuite) TestAQueueThatNobodyAcceptsFromStandsStill(c *check.C) {
	s.withEachKindOfQueue(c, func(held *Held, join func() net.Conn) {
		now := time.Now()
		c.Check(held.UnservedSince(now).IsZero(), check.Equals, true)
		first := join()
		since := held.UnservedSince(now)
		c.Check(since.IsZero(), check.Equals, false)

		// A client that gives up has not been served, even if it resets its connection.
		if tcp, isTCP := first.(*net.TCPConn); isTCP {
			c.Assert(tcp.SetLinger(0), check.IsNil)
		}
		first.Close()
		join()
		c.Check(held.UnservedSince(now.Add(time.Minute)), check.Equals, since)

		accept(c, held)
		accept(c, held)
		c.Check(held.UnservedSince(now.Add(2*time.Minute)).IsZero(), check.Equals, true)
	})
}

func (s *tableSuite) TestASaturatedServerIsNotTakenForAStuckOne(c *check.C) {
	s.withEachKindOfQueue(c, func(held *Held, join func() net.Conn) {
		now := time.Now()
		join()
		for range 3 {
			now = now.Add(time.Hour)
			c.Check(now.Sub(held.UnservedSince(now)) < time.Hour, check.Equals, true)
			join()
			accept(c, held)
		}
	})
}

func (s *tableSuite) TestAQueueThatCannotBeListedMustBeSeenOften(c *check.C) {
	var w queueWatch
	began := time.Now()
	w.observe(queueSample{}, began)
	w.observe(queueSample{}, began.Add(maxBlindGap))
	c.Check(w.stillSince, check.Equals, began)
	w.observe(queueSample{}, began.Add(time.Minute))
	c.Check(w.stillSince, check.Equals, began.Add(time.Minute))
}
