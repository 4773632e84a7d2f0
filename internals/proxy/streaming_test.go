package proxy

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"gopkg.in/check.v1"
)

type streamingSuite struct{ fixture }

var _ = check.Suite(&streamingSuite{})

func (s *streamingSuite) TestChunksArePassedAsTheyCome(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, get)
	server.send(chunked)
	body := client.replyHead(200).Body
	for _, piece := range []string{"one", "two"} {
		server.send(chunk(piece))
		expectFrom(c, body, piece)
	}
	server.send(chunk(""))
	c.Check(readAll(c, body), check.Equals, "")
}

func (s *streamingSuite) TestEventsArePassedAsTheyCome(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, get)
	server.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
	body := client.replyHead(200).Body
	for _, event := range []string{"data: 1\n\n", "data: 2\n\n"} {
		server.send(event)
		expectFrom(c, body, event)
	}
	server.Close()
	c.Check(readAll(c, body), check.Equals, "")
}

func (s *streamingSuite) TestReplyOfKnownLengthTrickles(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, get)
	server.send("HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n")
	client.replyHead(200)
	for _, piece := range []string{"a", "b", "c"} {
		server.send(piece)
		client.expect(piece)
	}
}

func (s *streamingSuite) TestUploadOfKnownLengthTrickles(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, head("PUT /", "Content-Length: 3"))
	server.requestHead()
	for _, piece := range []string{"a", "b", "c"} {
		client.send(piece)
		server.expect(piece)
	}
	server.finish(client)
}

func (s *streamingSuite) TestUploadAndReplyFlowAtOnce(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, head("POST /", "Transfer-Encoding: chunked"))
	up := server.requestHead().Body
	server.send(chunked)
	down := client.replyHead(200).Body
	for _, piece := range []string{"one", "two"} {
		client.send(chunk(piece))
		expectFrom(c, up, piece)
		server.send(chunk(piece))
		expectFrom(c, down, piece)
	}
	client.send(chunk(""))
	c.Check(readAll(c, up), check.Equals, "")
	server.send(chunk(""))
	c.Check(readAll(c, down), check.Equals, "")
}

var expecting = head("PUT /", "Content-Length: 4", "Expect: 100-continue")

const goOn = "HTTP/1.1 100 Continue\r\n\r\n"

func (s *streamingSuite) TestServerAcceptsAnExpectedBody(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, expecting)
	c.Check(server.requestHead().Header.Get("Expect"), check.Equals, "100-continue")
	server.send(goOn)
	client.expect(goOn)
	client.send("body")
	server.expect("body")
	server.finish(client)
}

func (s *streamingSuite) TestServerRefusesAnExpectedBody(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, expecting)
	server.requestHead()
	server.send("HTTP/1.1 417 No\r\nContent-Length: 0\r\n\r\n")
	c.Check(client.replyHead(417).Close, check.Equals, true)
	client.expectEnd()
	server.expectEnd()
}

func (s *streamingSuite) TestBodyIsAskedForIfTheServerIgnoresExpect(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, expecting)
	client.expect(goOn)
	client.send("body")
	server.serve(client)
}

// Two goroutines write these replies to the client, which the race detector notices if they do not take turns.
func (s *streamingSuite) TestHintsBesideContinueDoNotGarbleTheReply(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, expecting)
	server.requestHead()
	server.send(goOn + strings.Repeat(hints, 20))
	counts := map[int]int{}
	for counts[200] == 0 {
		reply, err := http.ReadResponse(client.reader, nil)
		c.Assert(err, check.IsNil)
		counts[reply.StatusCode]++
		if reply.StatusCode == http.StatusContinue {
			client.send("body")
			server.expect("body")
			server.send(ok)
		}
	}
	delete(counts, 103)
	c.Check(counts, check.DeepEquals, map[int]int{100: 1, 200: 1})
}

func (s *streamingSuite) TestEarlyReplyReachesAClientThatIsStillUploading(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, head("PUT /", "Content-Length: 99999999"))
	client.pour(strings.Repeat("x", 8<<20))
	server.requestHead()
	server.send("HTTP/1.1 413 Too Large\r\nContent-Length: 3\r\n\r\nbig")
	c.Check(client.reply(413), check.Equals, "big")
}

func (s *streamingSuite) TestRestOfABodyIsNeverTakenForARequest(c *check.C) {
	s.start(c, HTTP)
	for _, framing := range []string{"Content-Length: 29", "Transfer-Encoding: chunked"} {
		client, server := s.connect(c, head("POST /", framing))
		server.requestHead()
		server.finish(client)
		s.server.settle()
		client.send(get)
		client.expectEnd()
		server.expectEnd()
		c.Check(s.server.hasCaller(), check.Equals, false)
	}
}

func (s *streamingSuite) TestMalformedBodyGets400AndEndsBothConnections(c *check.C) {
	s.start(c, HTTP)
	client, server := s.connect(c, head("POST /", "Transfer-Encoding: chunked"))
	server.requestHead()
	client.send("zz\r\n" + get)
	client.reply(400)
	client.expectEnd()
	server.expectEnd()
	c.Check(s.server.counted(), check.Equals, Count{})
}

func (s *streamingSuite) TestRequestWithTwoFramingsIsPassedWithOne(c *check.C) {
	s.start(c, HTTP)
	_, server := s.connect(c, head("POST /", "Content-Length: 1", "Transfer-Encoding: chunked")+chunk(""))
	server.expect(head("POST /", "Transfer-Encoding: chunked", "X-Forwarded-For: 127.0.0.1") + chunk(""))
}

func (s *streamingSuite) TestPipelinedUploadIsNotTakenForLargeHeaders(c *check.C) {
	s.budget.largeHeaders.limit = 0
	s.start(c, HTTP)
	client, first := s.ask(c, get+head("PUT /", "Content-Length: 32768"))
	first.send("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
	client.reply(204)
	second := s.server.accept()
	client.pour(strings.Repeat("x", 32768))
	second.serve(client)
}

func (s *streamingSuite) TestAWriteGivesUpOnlyOnAClientThatReadsNothing(c *check.C) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	c.Assert(err, check.IsNil)
	defer listener.Close()
	reader, err := net.Dial("tcp", listener.Addr().String())
	c.Assert(err, check.IsNil)
	defer reader.Close()
	accepted, err := listener.Accept()
	c.Assert(err, check.IsNil)
	defer accepted.Close()
	const stall = time.Second
	client := &httpClient{TCPConn: accepted.(*net.TCPConn), port: &Port{stallTime: stall}}
	failed := make(chan error)
	go func() {
		_, err := client.Write(make([]byte, 64<<20))
		failed <- err
	}()

	// At this pace, the kernel would not wake the writer within the stall time.
	pace := time.NewTicker(stall / 20)
	defer pace.Stop()
	for range 50 {
		select {
		case err := <-failed:
			c.Fatalf("the write has failed while the client was reading: %v", err)
		case <-pace.C:
			_, err := io.CopyN(io.Discard, reader, 32<<10)
			c.Assert(err, check.IsNil)
		}
	}
	c.Check(errors.Is(<-failed, os.ErrDeadlineExceeded), check.Equals, true)
}
