package proxy

import (
	"bytes"
	"io"
	"math/rand/v2"
	"time"

	"gopkg.in/check.v1"
)

type relaySuite struct{ fixture }

var _ = check.Suite(&relaySuite{})

var upgrade = head("GET /", "Connection: Upgrade", "Upgrade: websocket")

const switching = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"

func (s *relaySuite) websocket(c *check.C) (client, server *peer) {
	s.start(c, HTTP)
	client, server = s.ask(c, upgrade)
	server.send(switching)
	client.expect(switching)
	return client, server
}

func (s *relaySuite) tcp(c *check.C) (client, server *peer) {
	s.start(c, TCP)
	client, server = s.connect(c, "hello")
	server.expect("hello")
	return client, server
}

// eachKind runs a test on a connection in mode tcp and on a websocket, with each side in each role.
func (s *relaySuite) eachKind(c *check.C, test func(one, other *peer)) {
	for _, connect := range []func(*check.C) (client, server *peer){s.tcp, s.websocket} {
		test(connect(c))
		client, server := connect(c)
		test(server, client)
	}
}

func (s *relaySuite) TestWebsocketKeepsBytesThatCameWithTheHeaders(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, upgrade+"early")
	c.Check(server.request().Header.Get("Upgrade"), check.Equals, "websocket")
	client.send(" and later")
	server.send(switching + "welcome")
	client.expect(switching + "welcome")
	server.expect("early and later")
}

func (s *relaySuite) TestWebsocketClientMayHalfCloseBeforeTheReply(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, upgrade)
	client.halfClose()
	server.expectEnd()
	server.send(switching)
	client.expect(switching)
	server.send("bye")
	client.expect("bye")
}

func (s *relaySuite) TestWebsocketIsOneReplyAndStaysOpenWork(c *check.C) {
	client, server := s.websocket(c)
	c.Check(s.server.Work(), check.Equals, 1)
	client.Close()
	server.Close()
	c.Check(s.server.counted(), check.Equals, Count{Replies: 1})
}

func (s *relaySuite) TestRefusedUpgradeIsAnOrdinaryReply(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, upgrade)
	server.finish(client)
	s.server.keepPooled()
	client.send(get)
	c.Check(server.serve(client).Header.Get("X-Forwarded-For"), check.Equals, "127.0.0.1")
}

func (s *relaySuite) TestHalfClosePassesThrough(c *check.C) {
	s.eachKind(c, func(one, other *peer) {
		one.send("question")
		one.halfClose()
		c.Check(readAll(c, other.reader), check.Equals, "question")
		other.send("answer")
		other.Close()
		c.Check(readAll(c, one.reader), check.Equals, "answer")
	})
}

func (s *relaySuite) TestResetPassesThrough(c *check.C) {
	s.eachKind(c, func(one, other *peer) {
		abort(one.TCPConn)
		other.expectReset()
	})
}

// echoBulk sends some megabytes to a server that sends them back.
func echoBulk(c *check.C, client, server *peer) {
	sent := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	client.pour(string(sent))
	// The wrapper keeps the server from splicing, as its pipe would be taken for the proxy's.
	go func() { _, _ = io.CopyN(struct{ io.Writer }{server}, server.reader, int64(len(sent))) }()
	got := make([]byte, len(sent))
	_, err := io.ReadFull(client.reader, got)
	c.Assert(err, check.IsNil)
	c.Check(bytes.Equal(got, sent), check.Equals, true)
}

func (s *relaySuite) TestBulkDataArrivesWholeAndLeavesNoPipeWhileIdle(c *check.C) {
	client, server := s.tcp(c)
	echoBulk(c, client, server)
	s.waitForNoPipes(c)
	client.send("still open")
	server.expect("still open")
}

func (s *relaySuite) TestBulkDataNeedsNoPipeWhenSplicesAreUsedUp(c *check.C) {
	s.budget.splices.limit = 0
	client, server := s.tcp(c)
	echoBulk(c, client, server)
	c.Check(countOpen(c, "pipe:"), check.Equals, s.pipes)
}

// A child of the process may outlive it, and keep the server's end open.
func (s *relaySuite) TestClientOfAnEndedProcessIsClosed(c *check.C) {
	for _, hasHalfClosed := range []bool{false, true} {
		client, server := s.tcp(c)
		if hasHalfClosed {
			client.halfClose()
			server.expectEnd()
		}
		s.server.lastWords = 10 * time.Millisecond
		s.server.Close()
		s.server.settle()
		client.expectClosed()
	}
}
