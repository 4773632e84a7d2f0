package tests

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/testutil"
)

// limitsSuite tests that oversized layers and requests are refused, and that slow or numerous clients
// cannot exhaust the daemon.
type limitsSuite struct{ fixture }

var _ = suite(&limitsSuite{})

func (s *limitsSuite) TestLayersPastALimitAreRefused(c *C) {
	d := s.run(c, napper)
	before := must(d.Plan(d.ctx))(c)
	bomb := "services:\n  a: &a\n    override: replace\n    command: x\n    description: " +
		strings.Repeat("x", 1<<20) + "\n" + repeated(20, "  s%d: *a\n")
	const target = "  t%d: {override: replace, type: loki, location: \"http://127.0.0.1:1\"}\n"
	for _, t := range []struct{ layer, complaint string }{
		{"#" + strings.Repeat("x", 4<<20), "limit of 4 MiB"},
		{"summary: " + strings.Repeat("[", 20000), "depth"},
		{bomb, "aliases expand to more than the limit"},
		{"services: {a: " + strings.Repeat("{<<: ", 40) + "{}" + strings.Repeat("}", 41), "<<"},
		{"services:\n" + repeated(10001, "  s%d: {override: replace, command: x}\n"), "limit of 10000"},
		{"checks:\n" + repeated(10001, "  c%d: {override: replace, exec: {command: x}}\n"), "limit of 10000"},
		{"log-targets:\n" + repeated(101, target), "limit of 100"},
		{"services: {" + strings.Repeat("n", 513) + ": {override: replace, command: x}}", "limit of 512"},
	} {
		err := d.tryAdd("big", t.layer)
		c.Check(err, ErrorMatches, "(?s).*"+t.complaint+".*")
		c.Check(len(fmt.Sprint(err)), testutil.Below, 64<<10)
	}
	c.Check(must(d.Plan(d.ctx))(c), Equals, before)
}

func (s *limitsSuite) TestTooManyLayersAreRefused(c *C) {
	d := s.newDaemon(c, "")
	for i := range 10000 {
		d.write(fmt.Sprintf("pebble/layers/%03d-dir%[1]d.d/%03d-file%[2]d.yaml", 2+i/500, 1+i%500), "")
	}
	c.Check(d.launch().exitCode(), Equals, 1)
	c.Check(d.log(), Matches, "(?s).*layers.*limit of 10000.*")
}

// The test compares memory and not time, because a busy machine does not change the memory that is used.
func (s *limitsSuite) TestCostGrowsNoFasterThanALayer(c *C) {
	if raceEnabled() {
		c.Skip("the race detector's own memory is far more than the daemon's")
	}
	peakFor := func(count int) int {
		d := s.run(c, "")
		var layer strings.Builder
		layer.WriteString("services:\n  s0: {override: replace, command: $WORK/missing}\n")
		for i := 1; i < count; i++ {
			fmt.Fprintf(&layer, "  s%d: {override: replace, command: x, startup: enabled, requires: [s%d]}\n", i, i-1)
		}
		d.add("chain", layer.String())
		c.Check(must(d.Preview(d.ctx, client.PreviewRequest{}))(c).Services, HasLen, count)
		c.Check(d.try(d.Replan(d.ctx)).Tasks, HasLen, count)
		peak := int(must(d.proc().NewStatus())(c).VmHWM >> 10)
		measured("a chain of %d services: added, previewed and replanned in %.2f s of CPU and %d KiB",
			count, must(d.proc().Stat())(c).CPUTime(), peak)
		return peak
	}
	c.Check(peakFor(10000), testutil.Below, 10*peakFor(1000))
}

// The file is sparse, and far larger than the machine's memory.
func (s *limitsSuite) TestHugeLayerFileIsNotRead(c *C) {
	d := s.newDaemon(c, "")
	c.Assert(os.Truncate(d.write("pebble/layers/002-huge.yaml", ""), 1<<40), IsNil)
	c.Check(d.launch().exitCode(), Equals, 1)
	c.Check(d.log(), Matches, "(?s).*002-huge.yaml.*limit of 4 MiB.*")
}

func (s *limitsSuite) TestRequestsPastALimitAreRefused(c *C) {
	d := s.run(c, "")
	post := func(path, headers, body string) string {
		const usual = " HTTP/1.1\r\nHost: pebble\r\nContent-Type: application/json\r\n"
		return "POST " + path + usual + headers + "\r\n\r\n" + body
	}
	sized := func(path, body string) string { return post(path, fmt.Sprint("Content-Length: ", len(body)), body) }
	longHeader := "GET /v1/health HTTP/1.1\r\nHost: pebble\r\nX: " + strings.Repeat("x", 80<<10)
	longChunk := post("/v1/services", "Transfer-Encoding: chunked", "ffffff\r\n"+strings.Repeat(" ", 5<<20))
	deepJSON := sized("/v1/services", strings.Repeat("[", 1<<20))
	const notice = `{"action":"add","type":"custom",`
	longKey := sized("/v1/notices", notice+`"key":"a.b/`+strings.Repeat("c", 256)+`"}`)
	longData := sized("/v1/notices", notice+`"key":"a.b/c","data":{"a":"`+strings.Repeat("x", 4096)+`"}}`)
	requests := map[string]string{
		longHeader: "Too Large",
		longChunk:  "limit of 4 MiB",
		deepJSON:   "max depth",
		longKey:    "limit of 256 bytes",
		longData:   "limit of 4096 bytes",
	}
	for _, path := range []string{
		"services", "signals", "layers", "preview", "checks",
		"checks/refresh", "notices", "files", "exec", "identities",
	} {
		// The declared length alone must cause the refusal, as no byte of the body is sent.
		requests[post("/v1/"+path, "Content-Length: 1000000000", "")] = "larger than the limit"
	}
	for request, complaint := range requests {
		status, body := readReply(c, s.sendRaw(d, request))
		c.Check(status/100, Equals, 4)
		c.Check(body, Contains, complaint)
	}
}

func (s *limitsSuite) TestAClientThatSendsAllFirstStillHearsWhy(c *C) {
	d := s.run(c, "")
	conn := s.sendRaw(d, "POST /v1/services HTTP/1.1\r\nHost: pebble\r\nContent-Length: 5000000\r\n\r\n")
	must(conn.Write(make([]byte, 5000000)))(c)
	_, body := readReply(c, conn)
	c.Check(body, Contains, "larger than the limit")

	// This layer would be six times as large, and past the limit, if the client escaped its JSON for HTML.
	d.add("markup", "description: a"+strings.Repeat("<", 2<<20))
}

func (s *limitsSuite) TestStalledAdminsLeaveDescriptorsForOthers(c *C) {
	needPrograms(c, "prlimit")
	d := s.newDaemon(c, napper).beneath("prlimit", "--nofile=128:128").start().settle()
	for range 300 {
		s.sendRaw(d, "POST /v1/services HTTP/1.1\r\nHost: pebble\r\nContent-Length: 2\r\n\r\n")
	}
	c.Check(readUntilClosed(c, s.sendRaw(d, "GET /v1/health HTTP/1.0\r\n\r\n")), Contains, "200 OK")
	c.Check(d.descriptors(), testutil.Below, 100)
}

func (s *limitsSuite) TestLongLinesStayBounded(c *C) {
	const script = "head -c 300000 /dev/zero | tr '\\0' x; echo the end; exit 1"
	d := s.scripted(c, script, "on-failure: ignore", "ready: {notify: true}").start().settle()
	status := d.untilStatus(client.StateFailed)
	history := must(d.History(d.ctx))(c)
	crash := &history[len(history)-1]
	c.Check(len(crash.CrashOutput), testutil.AtMost, 16<<10)
	c.Check(crash.CrashOutput, Contains, "the end")
	crash.CrashOutput = ""
	// A reason has the output twice: within its message, and by itself.
	c.Check(len(status.Reasons[0].Output), testutil.AtMost, 2<<10)
	status.Reasons[0].Output = ""
	changes := must(d.Changes(d.ctx, client.ChangeFilter{Select: client.ChangesAll}))(c)
	for _, reply := range []any{status, history, changes} {
		text := string(must(json.Marshal(reply))(c))
		c.Assert(len(text) < 4096, Equals, true, Commentf("%T has %d bytes", reply, len(text)))
		c.Check(text, Contains, "the end")
	}
}

func (s *limitsSuite) TestFloodOfStrangersKeepsNobodyOut(c *C) {
	address := fmt.Sprintf("127.0.0.1:%d", freePort(c))
	d := s.run(c, napper, "--http", address)
	quiet := d.descriptors()
	poll := s.sendRaw(d, "GET /v1/notices?types=custom&timeout=1h HTTP/1.0\r\n\r\n")
	for i := range 1500 {
		s.sendRawTo(c, "tcp", address, "GET /v1/health HTTP/1.1\r\n")
		if i%100 == 99 {
			probe := s.sendRawTo(c, "tcp", address, "GET /v1/health HTTP/1.0\r\n\r\n")
			c.Assert(readUntilClosed(c, probe), Contains, "200 OK")
			c.Assert(d.descriptors(), testutil.AtMost, quiet+512+10)
		}
	}
	d.checkSupervises("nap")
	d.notify("example.com/still-here")
	c.Check(readUntilClosed(c, poll), Contains, "example.com/still-here")
}

// stallSuite is apart from limitsSuite so that the two run in parallel, as it mostly waits for the
// daemon's timeouts.
type stallSuite struct{ fixture }

var _ = suite(&stallSuite{})

func (s *stallSuite) TestStalledClientsAreDropped(c *C) {
	const script = "while [ ! -e $WORK/go ]; do sleep 0.05; done; seq 500000; echo $$ >$WORK/done; exec sleep 3600"
	d := s.scripted(c, script, atOnce).start().settle()
	d.add("large", "services: {large: {override: replace, command: x, description: "+strings.Repeat("x", 2<<20)+"}}")
	inHeader := s.sendRaw(d, "GET /v1/services HTTP/1.1\r\nHo")
	inRead := s.sendRaw(d, "GET /v1/plan?format=yaml HTTP/1.1\r\nHost: pebble\r\n\r\n")
	inBody := s.sendRaw(d, "POST /v1/layers HTTP/1.1\r\nHost: pebble\r\nContent-Length: 100\r\n\r\n{")
	follower := s.sendRaw(d, "GET /v1/logs?follow=true HTTP/1.1\r\nHost: pebble\r\n\r\n")
	must(follower.Read(make([]byte, 1)))(c)

	d.write("go", "")
	d.pidIn("done")
	d.add("more", "summary: no lock is held")
	d.until("the daemon gives up on the body and the reply", func() bool {
		d.checkHealthy()
		// The pause keeps the health requests to the pace of a real prober.
		time.Sleep(100 * time.Millisecond)
		return strings.Contains(d.log(), "GET /v1/plan") && strings.Contains(d.log(), " 400 (")
	})
	c.Check(readUntilClosed(c, inHeader), Not(Contains), "200 OK")
	c.Check(readUntilClosed(c, inBody), Contains, "cannot read request body")
	c.Check(len(readUntilClosed(c, inRead)), testutil.Below, 2<<20)
	c.Check(d.stop(), Equals, 0)
}

func (s *limitsSuite) TestManyReadersEachGetAllOfALongList(c *C) {
	needRoot(c)
	d := s.run(c, "")
	reader := s.onSocket(d, strangerUID)
	for i := range 200 {
		reader.request(c, http.MethodPost, "/v1/notices", noticeOf(i, `"k":"`+strings.Repeat("x", 4000)+`",`))
	}
	var readers sync.WaitGroup
	for range 100 {
		readers.Go(func() {
			reply, body := reader.request(c, http.MethodGet, "/v1/notices?types=custom", "")
			var envelope client.Envelope[[]client.Notice]
			c.Check(json.Unmarshal(body, &envelope), IsNil)
			c.Check(envelope.Result, HasLen, 200)
			c.Check(reply.TransferEncoding, DeepEquals, []string{"chunked"})
		})
	}
	readers.Wait()
}
