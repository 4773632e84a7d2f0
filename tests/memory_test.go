package tests

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	server "github.com/pebble/pebble/internals/daemon"
	"github.com/pebble/pebble/internals/testutil"
)

// memorySuite tries the caps on what callers who are not admins can make the daemon hold. The caps must keep the
// daemon within the manual's limit on memory, and must not get in the way of clients that behave.
type memorySuite struct{ fixture }

var _ = suite(&memorySuite{})

func (*memorySuite) SetUpTest(c *C) { needRoot(c) }

// requestLineEnd goes after the method and target of a raw request. More headers or an empty line must follow.
const requestLineEnd = " HTTP/1.1\r\nHost: x\r\n"

// costlyRequests returns the requests that take the most memory when the client neither finishes sending them nor
// reads the reply. Some are of the largest size that the daemon takes, and some just fit a smaller class of request.
func costlyRequests() []string {
	const poll = "GET /v1/notices?types=warning&timeout=1h"
	notice := noticeOf(0, shortWords(440, `"%s":"",`))
	postNotice := fmt.Sprintf("POST /v1/notices%sContent-Length: %d\r\n\r\n%s", requestLineEnd, len(notice), notice)
	return []string{
		"GET /v1/health" + requestLineEnd + shortWords(11000, "%s:\n"),
		poll + requestLineEnd + shortWords(11000, "%s:\n") + "\r\n",
		poll + requestLineEnd + shortWords(1150, "%s:\n") + "\r\n",
		poll + requestLineEnd + shortWords(220, "%s:\n") + "\r\n",
		poll + "&keys=" + strings.Repeat("a,", 32000) + requestLineEnd + "\r\n",
		poll + "&keys=" + strings.Repeat("a,", 3000) + requestLineEnd + "\r\n",
		"GET /v1/logs?follow=true&services=" + shortWords(15000, "%s,") + requestLineEnd + "\r\n",
		"GET /v1/logs?follow=true" + requestLineEnd + "\r\n",
		"GET /v1/logs?follow=true&n=-1" + requestLineEnd + "\r\n",
		"POST /v1/notices" + requestLineEnd + "Content-Length: 65536\r\n\r\n" + strings.Repeat(" ", 65535),
		postNotice + postNotice,
	}
}

// readerRequests returns a request for each route that a non-admin may use, which asks for the longest reply.
func readerRequests() (requests []string) {
	for _, route := range server.Routes() {
		if neededRights[route] <= readRight {
			route = strings.NewReplacer("{id}", "1", "{name}", "s0").Replace(route)
			requests = append(requests, route+"?select=all&n=-1"+requestLineEnd+"\r\n")
		}
	}
	return requests
}

// sendAs opens a connection as a visitor and writes text to it. The daemon may drop the connection before the end.
func (s *memorySuite) sendAs(d *daemon, v visitor, text string) net.Conn {
	conn := must(v.transport.DialContext(d.ctx, "", ""))(d.c)
	s.cleanup(func() { conn.Close() })
	d.c.Assert(conn.SetDeadline(time.Now().Add(patience)), IsNil)
	_, _ = io.WriteString(conn, text)
	return conn
}

func (s *memorySuite) TestNonAdminsCannotExhaustMemory(c *C) {
	needNoRaceDetector(c)
	needPrograms(c, "prlimit")
	address := fmt.Sprint("127.0.0.1:", freePort(c))
	d := s.newDaemon(c, "services:\n"+
		repeated(10, "  s%d: {override: replace, startup: enabled, command: sh -c 'seq 30000; exec sleep 3600'}\n")+
		"  chatty: {override: replace, startup: enabled, command: sh -c 'while sleep 0.05; do seq 2000; done'}\n"+
		repeated(1000, "  "+strings.Repeat("x", 400)+"%d: {override: replace, command: x}\n"))
	d.beneath("prlimit", fmt.Sprint("--data=", 256<<20)).start("--https", address).settle()
	secure, certificate := s.overTLS(c, address, time.Hour, true)
	c.Assert(d.EditIdentities(d.ctx, client.IdentityActionAdd, map[string]*client.Identity{
		"guest": {
			Access: client.AccessRead,
			Local:  &client.LocalIdentity{UserID: new(uint32(guestUID))},
			Cert:   &client.CertIdentity{PEM: certificate},
		},
	}), IsNil)
	// The guest is a declared identity and the stranger is not, so their connections count against different caps.
	stranger, guest := s.onSocket(d, strangerUID), s.onSocket(d, guestUID)
	// These are enough notices to fill the users' share, and then to have the state file compacted.
	for i := range 5000 {
		notice := noticeOf(i, shortWords(440, `"%s":"",`))
		reply, body := []visitor{stranger, guest}[i%2].request(c, http.MethodPost, "/v1/notices", notice)
		c.Assert(reply.StatusCode, Equals, http.StatusOK, Commentf("%s", body))
	}

	// The request for the status waits its turn behind the stalled requests, so they have all been taken up by the
	// time that it is answered.
	checkAnswers := func(beside string) {
		for _, target := range []string{"/v1/health", "/v1/status"} {
			reply, _ := s.onSocket(d, strangerUID).request(c, http.MethodGet, target, "")
			c.Assert(reply.StatusCode, Equals, http.StatusOK, Commentf("beside %.60q", beside))
		}
		c.Logf("a peak of %d MiB after %.60q", d.peakMiB(), beside)
	}
	// stallOn opens as many connections as non-admins may have, and sends the requests on them in rotation.
	stallOn := func(requests ...string) {
		for i := range 512 + 256 {
			conn := s.sendAs(d, []visitor{stranger, stranger, guest}[i%3], requests[i%len(requests)])
			defer conn.Close()
		}
		checkAnswers(requests[0])
	}
	for _, request := range slices.Concat(costlyRequests(), readerRequests()) {
		stallOn(request)
	}
	// A mixture fills every cap at once.
	stallOn(append(costlyRequests(), "GET /v1/notices"+requestLineEnd+"\r\n")...)

	ctx, cancel := context.WithCancel(d.ctx)
	defer cancel()
	protocols := new(http.Protocols)
	protocols.SetHTTP2(true)
	for _, names := range []int{4000, 2900, 400} {
		target := "https://" + address + "/v1/logs?follow=true&services=" + strings.Repeat("a,", names)
		var streams sync.WaitGroup
		for range 100 {
			config := secure.transport.TLSClientConfig.Clone()
			transport := &http.Transport{TLSClientConfig: config, Protocols: protocols, MaxConnsPerHost: 1}
			s.cleanup(transport.CloseIdleConnections)
			for range 30 {
				request := must(http.NewRequestWithContext(ctx, http.MethodGet, target, nil))(c)
				streams.Go(func() { _, _ = transport.RoundTrip(request) }) //nolint:bodyclose // cancel closes it.
			}
		}
		streams.Wait()
		checkAnswers("HTTP/2")
	}
	dataMiB := must(d.proc().NewStatus())(c).VmData >> 20
	measured("non-admins on every route: a peak of %d MiB, and %d MiB of data", d.peakMiB(), dataMiB)

	c.Check(d.stop(), Equals, 0)
	d.start()
	newest := must(d.Notices(d.ctx, client.NoticeFilter{AllUsers: true, Keys: []string{"a.b/n4999"}}))(c)
	c.Check(newest[0].LastData, HasLen, 441)
}

// longListRequest asks for the list that postLongList makes. Its reply is several times the size of a socket's buffer.
const longListRequest = "GET /v1/notices?types=custom HTTP/1.0\r\n\r\n"

// postLongList posts 200 notices of 4 KB, all at once. The key of the last notice in their list is a.b/n200.
func postLongList(c *C, v visitor) {
	post := func(key int) {
		reply, _ := v.request(c, http.MethodPost, "/v1/notices", noticeOf(key, `"k":"`+strings.Repeat("x", 4000)+`",`))
		c.Check(reply.StatusCode, Equals, http.StatusOK)
	}
	var posts sync.WaitGroup
	for key := 1; key < 200; key++ {
		posts.Go(func() { post(key) })
	}
	posts.Wait()
	post(200)
}

func (s *memorySuite) TestAStalledReaderIsDroppedOnlyToMakeRoom(c *C) {
	d := s.run(c, "")
	reader := s.onSocket(d, strangerUID)
	postLongList(c, reader)
	// These readers take every slot for a reply of this size, and then stall.
	var stalled []net.Conn
	began := time.Now()
	for range 64 {
		conn := s.sendAs(d, reader, longListRequest)
		must(conn.Read(make([]byte, 1)))(c)
		stalled = append(stalled, conn)
	}

	// A small reply and an admin's reply need no slot, so they displace nobody. The third reply displaces one reader.
	reply, _ := reader.request(c, http.MethodGet, "/v1/status", "")
	c.Check(reply.StatusCode, Equals, http.StatusOK)
	custom := client.NoticeFilter{AllUsers: true, Types: []client.NoticeType{client.NoticeCustom}}
	c.Check(must(d.Notices(d.ctx, custom))(c), HasLen, 200)
	c.Check(readUntilClosed(c, s.sendAs(d, reader, longListRequest)), Contains, "a.b/n200")

	finished := 0
	for _, conn := range stalled {
		if strings.Contains(readUntilClosed(c, conn), "a.b/n200") {
			finished++
		}
	}
	if time.Since(began) >= 30*time.Second {
		c.Skip("the machine is so busy that the readers have passed the time limit for reading a reply")
	}
	c.Check(finished, Equals, len(stalled)-1)
}

func (s *memorySuite) TestAFloodOfLargeRequestsDoesNotPileUp(c *C) {
	needNoRaceDetector(c)
	d := s.run(c, "")
	stranger := s.onSocket(d, strangerUID)
	// Each of these takes more than 1 MiB once it is parsed, and they arrive faster than they can be parsed.
	request := "GET /v1/notices?types=warning&timeout=1h" + requestLineEnd + shortWords(11000, "%s:\n") + "\r\n"
	for range 3 {
		var conns []net.Conn
		for range 500 {
			conns = append(conns, s.sendAs(d, stranger, request))
		}
		// The first connection has been dropped, and a large request from a newcomer is still answered.
		readUntilClosed(c, conns[0])
		d.until("a large request is answered", func() bool {
			health := "GET /v1/health HTTP/1.0\r\nX: " + strings.Repeat("x", 10000) + "\r\n\r\n"
			return strings.Contains(readUntilClosed(c, s.sendAs(d, stranger, health)), "200 OK")
		})
		for _, conn := range conns {
			conn.Close()
		}
	}
	c.Check(int(d.peakMiB()), testutil.Below, 80)
}

func (s *memorySuite) TestSlowReadersOverTheCapAllFinish(c *C) {
	d := s.run(c, "")
	reader := s.onSocket(d, strangerUID)
	postLongList(c, reader)
	var readers sync.WaitGroup
	for range 100 {
		conn := s.sendAs(d, reader, longListRequest)
		readers.Go(func() {
			// At this pace the reply takes longer than the second after which a blocked reader counts as stalled.
			var text strings.Builder
			for range time.Tick(125 * time.Millisecond) {
				if _, err := io.CopyN(&text, conn, 64<<10); err != nil {
					break
				}
			}
			c.Check(strings.Contains(text.String(), "a.b/n200"), Equals, true, Commentf("got %d bytes", text.Len()))
		})
	}
	readers.Wait()
}

func (s *memorySuite) TestAWaitingRequestWhoseClientHasGoneIsSkipped(c *C) {
	d := s.run(c, "")
	reader := s.onSocket(d, strangerUID)
	postLongList(c, reader)
	// The counter is the number of read calls that the daemon has made, and a listing of processes makes many.
	reads := func() int {
		text := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/io", d.cmd.Process.Pid)))(c))
		return must(strconv.Atoi(regexp.MustCompile(`syscr: (\d+)`).FindStringSubmatch(text)[1]))(c)
	}
	const request = "GET /v1/processes HTTP/1.0\r\n\r\n"
	before := reads()
	halfClosed := s.sendAs(d, reader, request)
	c.Assert(halfClosed.(*net.UnixConn).CloseWrite(), IsNil)
	c.Check(readUntilClosed(c, halfClosed), Contains, "200 OK")
	readsOfOne := reads() - before

	const callers = 200
	c.Assert(d.cmd.Process.Signal(unix.SIGSTOP), IsNil)
	for range callers {
		s.sendAs(d, reader, request).Close()
	}
	c.Assert(d.cmd.Process.Signal(unix.SIGCONT), IsNil)
	reader.request(c, http.MethodGet, "/v1/services", "")
	c.Check(reads()-before < readsOfOne*callers/2, Equals, true, Commentf("%d of %d", reads()-before, readsOfOne))
}

func (s *memorySuite) TestTheLastLinesOfALogWaitForNoLongDownload(c *C) {
	d := s.scripted(c, "seq 100000; echo end; exec sleep 600", atOnce)
	d.start().until("the service has written", func() bool { return strings.Contains(d.cli("logs"), "end") })
	reader := s.onSocket(d, strangerUID)
	var downloads []net.Conn
	for range 16 {
		conn := s.sendAs(d, reader, "GET /v1/logs?n=-1 HTTP/1.0\r\n\r\n")
		must(conn.Read(make([]byte, 1)))(c)
		downloads = append(downloads, conn)
	}

	// If this request had waited for a place, one of the stalled downloads would have been dropped for it.
	_, body := reader.request(c, http.MethodGet, "/v1/logs?n=1", "")
	c.Check(string(body), Contains, "end")
	for _, conn := range downloads {
		c.Check(strings.Contains(readUntilClosed(c, conn), `"end"`), Equals, true)
	}
}

func (s *memorySuite) TestFollowersThatKeepUpOutliveABurstOfOutput(c *C) {
	const script = "echo before; while :; do until rm $WORK/go 2>/dev/null; do sleep 0.05; done; " +
		"seq 2000; echo after; echo before; done"
	d := s.scripted(c, script, atOnce)
	reader := s.onSocket(d.start(), strangerUID)
	// On a starved machine a write can take so long that its follower counts as blocked, so the burst may be repeated.
	d.until("all followers outlive a burst", func() bool {
		d.until("the service is between bursts", func() bool {
			return strings.HasSuffix(d.cli("logs", "-n", "1"), "before\n")
		})
		var followers sync.WaitGroup
		var survivors atomic.Int64
		const count = 60
		for range count {
			follower := s.sendAs(d, reader, "GET /v1/logs?follow=true&n=1 HTTP/1.0\r\n\r\n")
			must(follower.Read(make([]byte, 1)))(c)
			followers.Go(func() {
				defer follower.Close()
				for lines := bufio.NewScanner(follower); lines.Scan(); {
					if strings.Contains(lines.Text(), "after") {
						survivors.Add(1)
						return
					}
				}
			})
		}
		d.write("go", "")
		followers.Wait()
		return survivors.Load() == count
	})
}

func (s *memorySuite) TestFollowersAndLongPollsStarveNobody(c *C) {
	d := s.scripted(c, "echo before; until [ -e $WORK/go ]; do sleep 0.05; done; echo after; exec sleep 600", atOnce)
	d.start().until("the service has written", func() bool { return strings.Contains(d.cli("logs"), "before") })
	reader := s.onSocket(d, strangerUID)
	readUpTo := func(follower *bufio.Reader, message string) {
		for line := ""; !strings.Contains(line, message); {
			line = must(follower.ReadString('\n'))(c)
		}
	}
	var polls []net.Conn
	var followers []*bufio.Reader
	for range 200 {
		polls = append(polls, s.sendAs(d, reader, "GET /v1/notices?types=custom&timeout=1h HTTP/1.0\r\n\r\n"))
		follower := bufio.NewReader(s.sendAs(d, reader, "GET /v1/logs?follow=true&n=30 HTTP/1.0\r\n\r\n"))
		readUpTo(follower, "before")
		followers = append(followers, follower)
	}

	_, body := reader.request(c, http.MethodGet, "/v1/logs", "")
	c.Check(string(body), Contains, "before")
	reader.request(c, http.MethodPost, "/v1/notices", noticeOf(1, ""))
	d.write("go", "")
	for i := range polls {
		c.Check(readUntilClosed(c, polls[i]), Contains, "a.b/n1")
		readUpTo(followers[i], "after")
	}
}
