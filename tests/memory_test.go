package tests

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	server "github.com/pebble/pebble/internals/daemon"
)

type memorySuite struct{ fixture }

var _ = suite(&memorySuite{})

func (*memorySuite) SetUpTest(c *C) { needNoRaceDetector(c) }

// stallingRequests are sent, and then neither finished nor read.
func stallingRequests() []string {
	const version = " HTTP/1.1\r\nHost: x\r\n"
	fields, notice := shortWords(11000, "%s:\n"), noticeOf(0, shortWords(440, `"%s":"",`))
	requests := []string{
		"GET /v1/health" + version + fields,
		"GET /v1/notices?types=warning&timeout=1h" + version + fields + "\r\n",
		"GET /v1/notices?timeout=1h&keys=" + strings.Repeat("a,", 32000) + version + "\r\n",
		"GET /v1/logs?follow=true&services=" + shortWords(15000, "%s,") + version + "\r\n",
		"GET /v1/logs?follow=true" + version + "\r\n",
		"GET /v1/logs?follow=true&n=-1" + version + "\r\n",
		"POST /v1/notices" + version + "Content-Length: 65536\r\n\r\n" + strings.Repeat(" ", 65535),
		strings.Repeat(fmt.Sprintf("POST /v1/notices%sContent-Length: %d\r\n\r\n%s", version, len(notice), notice), 2),
	}
	for _, route := range server.Routes() {
		if neededRights[route] <= readRight {
			requests = append(requests, strings.NewReplacer("{id}", "1", "{name}", "s0").Replace(route)+"?select=all&n=-1"+version+"\r\n")
		}
	}
	return requests
}

func (s *memorySuite) TestNonAdminsCannotExhaustMemory(c *C) {
	needRoot(c)
	needPrograms(c, "prlimit")
	address := fmt.Sprint("127.0.0.1:", freePort(c))
	d := s.newDaemon(c, "services:\n"+
		repeated(10, "  s%d: {override: replace, startup: enabled, command: sh -c 'seq 30000; exec sleep 3600'}\n")+
		"  chatty: {override: replace, startup: enabled, command: sh -c 'while sleep 0.05; do seq 2000; done'}\n"+
		repeated(1000, "  "+strings.Repeat("x", 400)+"%d: {override: replace, command: x}\n"))
	d.beneath("prlimit", fmt.Sprint("--data=", 256<<20)).start("--https", address).settle()
	secure, certificate := s.overTLS(c, address, time.Hour, true)
	c.Assert(d.EditIdentities(d.ctx, client.IdentityActionAdd, map[string]*client.Identity{
		"guest": {Access: client.AccessRead, Local: &client.LocalIdentity{UserID: new(uint32(guestUID))}, Cert: &client.CertIdentity{PEM: certificate}},
	}), IsNil)
	stranger, guest := s.onSocket(d, strangerUID), s.onSocket(d, guestUID)
	for i := range 5000 { // enough to have the state file compacted when it is full
		reply, body := []visitor{stranger, guest}[i%2].request(c, http.MethodPost, "/v1/notices", noticeOf(i, shortWords(440, `"%s":"",`)))
		c.Assert(reply.StatusCode, Equals, http.StatusOK, Commentf("%s", body))
	}

	checkAnswers := func(beside string) {
		for _, target := range []string{"/v1/health", "/v1/status"} { // which waits behind the others
			reply, _ := s.onSocket(d, strangerUID).request(c, http.MethodGet, target, "")
			c.Assert(reply.StatusCode, Equals, http.StatusOK, Commentf("beside %.60q", beside))
		}
		c.Logf("a peak of %d MiB after %.60q", d.peakMiB(), beside)
	}
	for _, request := range stallingRequests() {
		var conns []net.Conn
		for i := range 512 + 256 {
			conn := must([]visitor{stranger, stranger, guest}[i%3].transport.DialContext(d.ctx, "", ""))(c)
			conns = append(conns, conn)
			_, _ = io.WriteString(conn, request) // it may be dropped before the end
		}
		checkAnswers(request)
		for _, conn := range conns {
			conn.Close()
		}
	}

	ctx, cancel := context.WithCancel(d.ctx)
	defer cancel()
	protocols := new(http.Protocols)
	protocols.SetHTTP2(true)
	var streams sync.WaitGroup
	for range 100 {
		transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: secure.transport.TLSClientConfig.Certificates}, Protocols: protocols, MaxConnsPerHost: 1}
		s.cleanup(transport.CloseIdleConnections)
		for range 30 {
			request := must(http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/v1/logs?follow=true&services="+strings.Repeat("a,", 4000), nil))(c)
			streams.Go(func() { _, _ = transport.RoundTrip(request) }) //nolint:bodyclose // cancel does
		}
	}
	streams.Wait()
	checkAnswers("HTTP/2")
	measured("non-admins on every route: a peak of %d MiB, and %d MiB of data", d.peakMiB(), must(d.proc().NewStatus())(c).VmData>>20)

	c.Check(d.stop(), Equals, 0)
	d.start()
	c.Check(must(d.Notices(d.ctx, client.NoticeFilter{AllUsers: true, Keys: []string{"a.b/n4999"}}))(c)[0].LastData, HasLen, 441)
}
