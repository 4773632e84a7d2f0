package proxy

import (
	"errors"
	"net"
	"slices"
	"strings"
	"syscall"

	"gopkg.in/check.v1"
)

type budgetSuite struct{ fixture }

var _ = check.Suite(&budgetSuite{})

func (s *budgetSuite) TestLimitsFollowDescriptorsAndMemory(c *check.C) {
	for _, t := range []struct {
		descriptors, memory int
		want                [3]int64
	}{
		{64, 0, [3]int64{32, 24, 4}},
		{1024, 0, [3]int64{640, 480, 16}},
		{1 << 20, 0, [3]int64{917248, 16384, 16}},
		{1 << 20, 192 << 20, [3]int64{917248, 1024, 16}},
	} {
		b := NewBudget(t.descriptors, t.memory)
		c.Check([3]int64{b.descriptors.limit, b.clients.limit, b.splices.limit}, check.Equals, t.want)
		c.Check(b.waiting.limit, check.Equals, int64(4096))
		c.Check(b.largeHeaders.limit, check.Equals, int64(256))
	}
}

// expectTurnedAway checks that a new client is reset, which may happen before its connect has returned.
func (s *budgetSuite) expectTurnedAway(c *check.C) {
	conn, err := net.Dial("tcp", s.port.opts.Listener.Addr().String())
	if !errors.Is(err, syscall.ECONNRESET) {
		c.Assert(err, check.IsNil)
		s.newPeer(c, conn).expectReset()
	}
	s.expectReports(c, TooManyClients)
}

// ageIdleClients waits for so many idle clients, and makes them old enough to be evicted.
func (s *budgetSuite) ageIdleClients(c *check.C, count int) {
	waitFor(c, "the clients are idle", func() bool { return s.idleClients() == count })
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	for entry := s.budget.idle.Front(); entry != nil; entry = entry.Next() {
		client := entry.Value.(*httpClient)
		client.idleSince = client.idleSince.Add(-minIdleToEvict)
	}
}

func (s *budgetSuite) TestClientPastTheBoundOfAllPortsIsReset(c *check.C) {
	s.budget.clients.limit = 1
	s.start(c, HTTP)
	client, server := s.ask(c, get)
	s.start(c, TCP)
	s.expectTurnedAway(c)
	server.finish(client)
}

func (s *budgetSuite) TestClientWithNoDescriptorIsReset(c *check.C) {
	s.budget.descriptors.limit = 2
	s.start(c, TCP)
	s.connect(c, "")
	s.expectTurnedAway(c)
}

func (s *budgetSuite) TestRequestWithNoDescriptorGets503(c *check.C) {
	s.budget.descriptors.limit = 1
	s.start(c, HTTP)
	s.dial(c, get).reply(503)
	s.expectReports(c, TooManyClients)
}

func (s *budgetSuite) TestLongestIdleClientMakesRoom(c *check.C) {
	s.budget.clients.limit = 2
	s.start(c, HTTP)
	oldest, newer := s.dial(c, ""), s.dial(c, "")
	s.ageIdleClients(c, 2)
	s.ask(c, get)
	oldest.expectEnd()
	newer.send(get)
	s.server.accept().serve(newer)
	s.expectReports(c, IdleClientClosed)
}

func (s *budgetSuite) TestClientThatHasJustBecomeIdleIsKept(c *check.C) {
	client := new(httpClient)
	s.budget.setIdle(client, true)
	c.Check(s.budget.takeLongestIdle(), check.IsNil)
	s.budget.setIdle(client, false)
}

func (s *budgetSuite) TestClientWithAPipelinedRequestIsNotIdle(c *check.C) {
	s.start(c, HTTP)
	client, first := s.ask(c, get+get)
	first.send("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
	client.reply(204)
	s.server.accept().request()
	c.Check(s.idleClients(), check.Equals, 0)
}

func (s *budgetSuite) TestWaitingPastTheBoundGets503(c *check.C) {
	s.budget.waiting.limit = 1
	s.open(c, HTTP, Route{Wait: longWait})
	s.dial(c, get)
	s.waitForWaiting(c, 1)
	s.dial(c, get).reply(503)
	s.expectReports(c, TooManyWaiting)
}

func (s *budgetSuite) TestHeadersPastTheBoundGet431(c *check.C) {
	s.start(c, HTTP)
	client := s.dial(c, "")
	client.pour(head("GET /", "X: "+strings.Repeat("x", maxHeader+8192)))
	client.replyHead(431)
}

func (s *budgetSuite) TestLargeHeadersPastTheBoundAreClosedUntilASlotIsFree(c *check.C) {
	s.budget.largeHeaders.limit = 1
	s.start(c, HTTP)
	large := head("GET /", slices.Repeat([]string{"X: " + strings.Repeat("x", 1000)}, 22)...)
	client, server := s.ask(c, large)
	refused := s.dial(c, "")
	refused.pour(large)
	refused.expectClosed()
	s.expectReports(c, TooManyLargeHeaders)
	waitFor(c, "the refused client has gone", func() bool { return s.idleClients() == 0 })
	c.Check(s.port.Stats().TurnedAway, check.Equals, 1)
	server.finish(client)
	s.server.keepPooled()
	client.send(large)
	server.serve(client)
}

func (s *budgetSuite) TestStreamsPastTheBoundUseSmallBuffers(c *check.C) {
	s.budget.largeBuffers.limit = 1
	s.start(c, HTTP)
	piece := strings.Repeat("x", 2*smallBuffer)
	for range 2 {
		client, server := s.ask(c, get)
		server.pour(chunked + chunk(piece))
		expectFrom(c, client.replyHead(200).Body, piece)
		c.Check(s.budget.largeBuffers.used.Load(), check.Equals, int64(1))
	}
}
