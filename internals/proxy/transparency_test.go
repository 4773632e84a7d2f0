package proxy

import (
	"net/http"

	"gopkg.in/check.v1"
)

type transparencySuite struct{ fixture }

var _ = check.Suite(&transparencySuite{})

func (s *transparencySuite) TestPathAndQueryArePassedAsWritten(c *check.C) {
	s.start(c, HTTP)
	for _, target := range []string{
		"/a%2Fb/%7e/../c//d", `/a|b{c}"^é`, "/?a=1;b=%zz&&c=", "/path?", "//twice/a%2Fb(c)?x=|",
	} {
		client, server := s.connect(c, head("GET "+target))
		c.Check(server.request().RequestURI, check.Equals, target)
		server.send("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
		client.reply(204)
	}
}

func (s *transparencySuite) TestEscapedSlashSurvivesInAnOddPathThatBeginsWithTwoSlashes(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, head("GET //a%2F..%2Fb|c"))
	c.Check(server.serve(client).RequestURI, check.Equals, "//a%2F..%2Fb%7Cc")
}

func (s *transparencySuite) TestOnlyForwardedForIsAddedToARequest(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, "GET / HTTP/1.1\r\nHost: Web.example:8080\r\nX-Twice: a\r\nX-Twice: b\r\n\r\n")
	request := server.serve(client)
	c.Check(request.Host, check.Equals, "Web.example:8080")
	c.Check(request.Header, check.DeepEquals, http.Header{"X-Twice": {"a", "b"}, "X-Forwarded-For": {"127.0.0.1"}})
}

func (s *transparencySuite) TestForwardingHeadersOfEarlierHopsAreKept(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, head("GET /", "X-Forwarded-For: a", "X-Forwarded-For: b, c",
		"X-Forwarded-Host: front", "X-Forwarded-Proto: https", "Forwarded: for=a"))
	c.Check(server.serve(client).Header, check.DeepEquals, http.Header{
		"X-Forwarded-For":   {"a, b, c, 127.0.0.1"},
		"X-Forwarded-Host":  {"front"},
		"X-Forwarded-Proto": {"https"},
		"Forwarded":         {"for=a"},
	})
}

func (s *transparencySuite) TestHeadersOfOneConnectionAreDropped(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, head("GET /", "Connection: X-Hop", "X-Hop: 1", "Keep-Alive: timeout=5"))
	c.Check(server.request().Header, check.DeepEquals, http.Header{"X-Forwarded-For": {"127.0.0.1"}})
	server.send("HTTP/1.1 204 No Content\r\nDate: now\r\nConnection: X-Hop\r\nX-Hop: 1\r\nKeep-Alive: max=5\r\n\r\n")
	c.Check(client.replyHead(204).Header, check.DeepEquals, http.Header{"Date": {"now"}})
}

func (s *transparencySuite) TestNoContentTypeIsGuessed(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, get)
	server.send("HTTP/1.1 200 OK\r\nDate: now\r\nContent-Length: 6\r\n\r\n<html>")
	c.Check(client.replyHead(200).Header, check.DeepEquals, http.Header{"Date": {"now"}, "Content-Length": {"6"}})
}

func (s *transparencySuite) TestRequestTrailersArePassed(c *check.C) {
	s.start(c, HTTP)
	request := head("POST /", "Transfer-Encoding: chunked", "Trailer: Sum") + chunk("a") + "0\r\nSum: 1\r\n\r\n"
	client, server := s.connect(c, request)
	c.Check(server.serve(client).Trailer, check.DeepEquals, http.Header{"Sum": {"1"}})
}

func (s *transparencySuite) TestReplyTrailersArePassedWhetherAnnouncedOrNot(c *check.C) {
	s.start(c, HTTP)
	for _, announcement := range []string{"Trailer: Sum\r\n", ""} {
		client, server := s.ask(c, get)
		server.send("HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n" + announcement + "\r\n" +
			chunk("a") + "0\r\nSum: 1\r\n\r\n")
		reply := client.replyHead(200)
		c.Check(readAll(c, reply.Body), check.Equals, "a")
		c.Check(reply.Trailer, check.DeepEquals, http.Header{"Sum": {"1"}})
	}
}

func (s *transparencySuite) TestReplyToHeadKeepsItsLengthAndHasNoBody(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, head("HEAD /"))
	server.send("HTTP/1.1 200 OK\r\nContent-Length: 1234\r\n\r\n")
	c.Check(client.replyHead(200).ContentLength, check.Equals, int64(1234))
	s.server.keepPooled()
	client.send(get)
	server.serve(client)
}

func (s *transparencySuite) TestRepliesWithNoBodyLeaveBothConnectionsUsable(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, get)
	for status, line := range map[int]string{204: "204 No Content", 304: "304 Not Modified"} {
		server.send("HTTP/1.1 " + line + "\r\nDate: now\r\nEtag: v1\r\n\r\n")
		c.Check(client.replyHead(status).Header, check.DeepEquals, http.Header{"Date": {"now"}, "Etag": {"v1"}})
		s.server.keepPooled()
		client.send(get)
		server.request()
	}
	server.finish(client)
}

const hints = "HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n"

func (s *transparencySuite) TestEarlyHintsArePassedAheadOfTheReply(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, get)
	server.send(hints)
	client.expect(hints)
	server.send(ok)
	c.Check(client.replyHead(200).Header["Link"], check.IsNil)
}

func (s *transparencySuite) TestOptionsForTheWholeServerReachesIt(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, head("OPTIONS *"))
	c.Check(server.serve(client).RequestURI, check.Equals, "*")
}

func (s *transparencySuite) TestHTTP10ClientNeedsNoHostAndGetsNoChunksOrHints(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, "GET / HTTP/1.0\r\n\r\n")
	c.Check(server.request().Host, check.Equals, client.RemoteAddr().String())
	server.send(hints + chunked + chunk("one"))
	client.replyHead(200)
	client.expect("one")
	server.send(chunk(""))
	client.expectEnd()
}

func (s *transparencySuite) TestConnectAndHTTP2Get501(c *check.C) {
	s.start(c, HTTP)
	s.dial(c, head("CONNECT web:443")).reply(501)
	s.dial(c, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").reply(501)
	c.Check(s.server.hasCaller(), check.Equals, false)
}

func (s *transparencySuite) TestHostThatCannotBeWrittenGets400(c *check.C) {
	s.start(c, HTTP)
	s.dial(c, head("GET http://xn--é/")).reply(400)
	c.Check(s.server.hasCaller(), check.Equals, false)
}
