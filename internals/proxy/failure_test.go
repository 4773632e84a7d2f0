package proxy

import (
	"errors"
	"io"
	"strings"
	"time"

	"gopkg.in/check.v1"
)

type failureSuite struct{ fixture }

var _ = check.Suite(&failureSuite{})

func (s *failureSuite) TestHarmlessRequestIsSentTwiceAndNoMore(c *check.C) {
	s.start(c, HTTP)
	for _, method := range []string{"GET", "HEAD", "OPTIONS"} {
		client := s.dial(c, head(method+" /"))
		for range 2 {
			server := s.server.accept()
			c.Check(server.request().Method, check.Equals, method)
			server.Close()
		}
		client.replyHead(502)
		c.Check(s.server.hasCaller(), check.Equals, false)
	}
	c.Check(s.server.counted(), check.Equals, Count{Replies: 3, Errors: 3})
}

func (s *failureSuite) TestSecondTryGoesToTheNextProcess(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, get)
	next := s.newServer(c)
	s.port.Route(next.route())
	abort(server.TCPConn)
	next.accept().serve(client)
	c.Check(s.server.hasCaller(), check.Equals, false)
}

var sentOnce = []string{
	post,
	head("POST /", "Idempotency-Key: 1"),
	head("PUT /", "X-Idempotency-Key: 1"),
	head("DELETE /"),
	head("TRACE /"),
	head("GET /", "Content-Length: 1") + "x",
}

func (s *failureSuite) TestOtherRequestsAreSentOnceEvenOnAReusedConnection(c *check.C) {
	s.start(c, HTTP)
	for _, request := range sentOnce {
		client, server := s.connect(c, get)
		server.serve(client)
		s.server.keepPooled()
		client.send(request)
		server.request()
		server.Close()
		client.reply(502)
		c.Check(s.server.hasCaller(), check.Equals, false)
	}
}

func (s *failureSuite) TestOneByteOfAReplyRulesOutASecondTry(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, get)
	server.send("H")
	server.Close()
	client.reply(502)
	c.Check(s.server.hasCaller(), check.Equals, false)
}

func (s *failureSuite) TestManyIdleConnectionsGiveNoMoreTries(c *check.C) {
	s.start(c, HTTP)
	var clients, servers [8]*peer
	for i := range clients {
		clients[i], servers[i] = s.ask(c, get)
	}
	deliveries := make(chan int, len(servers))
	for i, server := range servers {
		server.finish(clients[i])
		go func() {
			n, _ := server.Read(make([]byte, 1))
			server.Close()
			deliveries <- n
		}()
	}
	s.server.keepPooled()
	client, fresh := s.ask(c, get)
	fresh.Close()
	client.reply(502)
	s.server.Close()
	onIdle := 0
	for range servers {
		onIdle += <-deliveries
	}
	c.Check(onIdle, check.Equals, 1)
	c.Check(s.server.hasCaller(), check.Equals, false)
}

func (s *failureSuite) TestCutOffReplyStaysCutOffAndIsAnError(c *check.C) {
	s.start(c, HTTP)
	for _, start := range []string{chunked + chunk("part"), "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart"} {
		client, server := s.ask(c, get)
		server.send(start)
		server.Close()
		got, err := io.ReadAll(client.replyHead(200).Body)
		c.Check(string(got), check.Equals, "part")
		c.Check(errors.Is(err, io.ErrUnexpectedEOF), check.Equals, true)
	}
	c.Check(s.server.counted(), check.Equals, Count{Replies: 2, Errors: 2})
}

func (s *failureSuite) TestCutOffReplyIsAResetForAnHTTP10Client(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, "GET / HTTP/1.0\r\n\r\n")
	server.send(chunked + chunk("part"))
	client.replyHead(200)
	client.expect("part")
	server.Close()
	client.expectReset()
}

func (s *failureSuite) TestNonsenseAndHugeHeadersGet502(c *check.C) {
	s.start(c, HTTP)
	huge := "HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", maxReplyHeader+8192) + "\r\n\r\n"
	for _, reply := range []string{"hello\r\n\r\n", "HTTP/1.1 099 Low\r\n\r\n", switching, huge} {
		client, server := s.ask(c, get)
		server.pour(reply)
		client.reply(502)
	}
	c.Check(s.server.counted(), check.Equals, Count{Replies: 4, Errors: 4})
}

func (s *failureSuite) TestOnlyA5xxStatusIsAnError(c *check.C) {
	s.start(c, HTTP)
	errorsSeen := make(chan struct{}, 5)
	s.server.meter.Watch(func() { errorsSeen <- struct{}{} })
	for _, status := range []string{"200", "302", "404", "500", "503"} {
		client, server := s.ask(c, get)
		server.send("HTTP/1.1 " + status + " X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
		client.expect("HTTP/1.1 " + status)
	}
	c.Check(s.server.counted(), check.Equals, Count{Replies: 5, Errors: 2})
	c.Check(errorsSeen, check.HasLen, 2)
	c.Check(s.port.Stats().Replies, check.Equals, [statusClasses]int{0, 1, 1, 1, 2})
}

func (s *failureSuite) TestWatchBeginsANewCountButKeepsTheShare(c *check.C) {
	var meter Meter
	c.Check(meter.Recent().Share(), check.Equals, 0.0)
	meter.count(failed, time.Now())
	meter.Watch(nil)
	c.Check(meter.Watched(), check.Equals, Count{})
	c.Check(meter.Recent().Share(), check.Equals, 1.0)
}

func (s *failureSuite) TestARequestFromBeforeTheWatchIsNotCounted(c *check.C) {
	var meter Meter
	earlier := time.Now().Add(-time.Second)
	meter.Watch(nil)
	meter.count(failed, earlier)
	meter.count(succeeded, time.Now())
	c.Check(meter.Watched(), check.Equals, Count{Replies: 1})
}

func (s *failureSuite) TestOldRepliesCountHalf(c *check.C) {
	meter := Meter{recent: Recent{Replies: 2, Errors: 2, agedAt: time.Now().Add(-halfLife)}}
	meter.count(succeeded, time.Now())
	share := meter.Recent().Share()
	c.Check(share > 0.4 && share <= 0.5, check.Equals, true, check.Commentf("got %v", share))
}

func (s *failureSuite) TestHangUpReachesTheServerAndIsNoError(c *check.C) {
	s.start(c, HTTP)
	for _, request := range []string{get, post} {
		client, server := s.ask(c, request)
		client.Close()
		server.expectEnd()
		server.Close()
	}
	c.Check(s.server.counted(), check.Equals, Count{})
	c.Check(s.server.hasCaller(), check.Equals, false)
}

func (s *failureSuite) TestHangUpDuringAnUploadIsNoError(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, head("PUT /", "Content-Length: 9")+"part")
	server.requestHead()
	server.expect("part")
	client.Close()
	server.expectEnd()
	c.Check(s.server.counted(), check.Equals, Count{})
}

func (s *failureSuite) TestHangUpDuringAStreamIsNoError(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, get)
	server.send(chunked)
	client.replyHead(200)
	client.Close()
	server.expectEnd()
	server.Close()
	c.Check(s.server.counted().Errors, check.Equals, 0)
}

func (s *failureSuite) TestClientThatHalfClosesAtOnceGetsItsReply(c *check.C) {
	s.start(c, HTTP)
	// The half-close races with the proxy's connecting to the server.
	for range 20 {
		client := s.dial(c, get)
		client.halfClose()
		server := s.server.accept()
		server.request()
		server.expectEnd()
		server.finish(client)
	}
}

func (s *failureSuite) TestServerThatIgnoresAHangUpIsLeft(c *check.C) {
	s.start(c, HTTP)
	client, _ := s.ask(c, get)
	client.halfClose()
	client.expectEnd()
	c.Check(s.server.counted(), check.Equals, Count{})
}

func (s *failureSuite) TestAPostGetsAUsedConnectionOnlyOnceTheServerIsTrusted(c *check.C) {
	// A connection is not kept if the reply comes before the proxy has noted the end of a body, so this POST has none.
	const post = "POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 0\r\n\r\n"
	s.start(c, HTTP)
	pool := &s.server.pool
	client, first := s.ask(c, get)
	first.finish(client)
	s.server.keepPooled()
	pool.hasBeenReused = false
	client.send(post)
	second := s.server.accept()
	second.serve(client)

	// A GET may try the connection, and so shows that the server keeps it open.
	s.server.keepPooled()
	pool.hasBeenReused = false
	client.send(get)
	second.serve(client)
	s.server.settle()
	c.Check(pool.hasBeenReused, check.Equals, true)
	s.server.keepPooled()
	client.send(post)
	second.serve(client)

	s.server.keepPooled()
	s.server.closePooled(second)
	client.send(post)
	s.server.accept().serve(client)
}
