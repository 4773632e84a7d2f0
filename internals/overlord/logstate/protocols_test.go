package logstate

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	logs "go.opentelemetry.io/proto/slim/otlp/logs/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/servicelog"
	"github.com/pebble/pebble/internals/testutil"
)

func (s *forwardSuite) TestLoki(c *check.C) {
	loki := s.collector(204)
	s.write(c, "b", "three\n")
	s.write(c, "a", "one\n<two>\n")
	s.write(c, "quiet", "secret\n")
	t := target(plan.Loki, strings.Replace(loki.url, "//", "//user:pass@", 1)+"/push", "all", "-quiet")
	t.Labels = map[string]string{"owner": "$OWNER/${OWNER}$PATH"}
	s.use(t)
	loki.await(c, "three")

	r := loki.requests()[0]
	user, password, _ := r.BasicAuth()
	c.Check([]string{r.URL.Path, r.UserAgent(), r.Header.Get("Content-Type"), user, password}, check.DeepEquals,
		[]string{"/push", "pebble/test", "application/json; charset=utf-8", "user", "pass"})
	c.Check(regexp.MustCompile(`\d{13}000000`).ReplaceAllString(string(r.body), "T"), check.Equals, `{"streams":[`+
		`{"stream":{"owner":"ann/ann","pebble_service":"a"},"values":[["T","one"],["T","<two>"]]},`+
		`{"stream":{"owner":"/","pebble_service":"b"},"values":[["T","three"]]}]}`+"\n")
}

func (s *forwardSuite) TestRepeatedLinesHaveDistinctTimes(c *check.C) {
	loki := s.collector(204)
	s.use(target(plan.Loki, loki.url))
	s.write(c, "a", strings.Repeat("same\n", 500)+"end\n")
	loki.await(c, "end")
	times, _ := loki.values(c)
	c.Check(times, check.DeepEquals, slices.Sorted(slices.Values(times)))
	c.Check(slices.Compact(times[:500]), check.HasLen, 500)
}

func (s *forwardSuite) TestOpenTelemetry(c *check.C) {
	otel := s.collector(200)
	t := target(plan.OpenTelemetry, otel.url+"/otlp/")
	t.Labels = map[string]string{"zone": "z1", "owner": "$OWNER"}
	s.use(t)
	began := time.Now().Truncate(time.Millisecond)
	s.write(c, "a", "héllo \xff\n")
	otel.awaitAttempts(c, 1)

	r := otel.requests()[0]
	c.Check(r.URL.Path, check.Equals, "/otlp/v1/logs")
	c.Check(r.Header.Get("Content-Type"), check.Equals, "application/json")
	var data logs.LogsData
	c.Assert(protojson.Unmarshal(r.body, &data), check.IsNil)
	c.Assert(data.ResourceLogs, check.HasLen, 1)
	var attributes []string
	for _, pair := range data.ResourceLogs[0].Resource.Attributes {
		attributes = append(attributes, pair.Key+"="+pair.Value.GetStringValue())
	}
	c.Check(attributes, check.DeepEquals, []string{"service.name=a", "owner=ann", "zone=z1"})
	scope := data.ResourceLogs[0].ScopeLogs[0]
	c.Check(scope.Scope.Name, check.Equals, "pebble")
	c.Check(scope.LogRecords[0].Body.GetStringValue(), check.Equals, "héllo \ufffd")
	c.Check(int64(scope.LogRecords[0].TimeUnixNano), testutil.AtLeast, began.UnixNano())
}

func (s *forwardSuite) TestOpenTelemetryHasTheCopyInEachRecord(c *check.C) {
	otel := s.collector(200)
	s.writeAs(c, "a", new(0), "first\n")
	s.writeAs(c, "a", new(255), "last\n")
	s.write(c, "a", "plain\n")
	s.use(target(plan.OpenTelemetry, otel.url))
	otel.awaitAttempts(c, 1)

	body := otel.requests()[0].body
	var data logs.LogsData
	c.Assert(protojson.Unmarshal(body, &data), check.IsNil)
	c.Assert(data.ResourceLogs, check.HasLen, 1)
	c.Check(data.ResourceLogs[0].Resource.Attributes, check.HasLen, 1)
	var got []string
	for _, record := range data.ResourceLogs[0].ScopeLogs[0].LogRecords {
		for _, pair := range record.Attributes {
			got = append(got, fmt.Sprint(record.Body.GetStringValue(), " ", pair.Key, "=", pair.Value.GetIntValue()))
		}
	}
	c.Check(got, check.DeepEquals, []string{"first pebble.replica=0", "last pebble.replica=255"})
	c.Check(string(body), testutil.Contains, `"body":{"stringValue":"plain"}}`)
}

func (s *forwardSuite) TestLokiHasOneStreamForAllCopies(c *check.C) {
	loki := s.collector(204)
	s.writeAs(c, "a", new(0), "one\n")
	s.writeAs(c, "a", new(1), "two\n")
	s.use(target(plan.Loki, loki.url))
	loki.await(c, "two")
	c.Check(regexp.MustCompile(`\d{19}`).ReplaceAllString(string(loki.requests()[0].body), "T"), check.Equals,
		`{"streams":[{"stream":{"pebble_service":"a"},"values":[["T","one"],["T","two"]]}]}`+"\n")
}

func (*forwardSuite) TestSyslogHasTheCopyAsItsProcID(c *check.C) {
	format := newSyslogFormatter(&labeller{})
	for want, entry := range map[string]servicelog.Entry{
		"a -":   {Service: "a"},
		"a 0":   {Service: "a", Replica: new(0)},
		"a 2":   {Service: "a", Replica: new(2)},
		"a#2 -": {Service: "a#2"},
	} {
		c.Check(string(format(nil, entry)), check.Matches, `<13>1 \S+ \S+ `+want+` - \[pebble@28978\] `)
	}
}

const syslogPrefix = `<13>1 \d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z \S+ a - - `

func (s *forwardSuite) TestSyslogOverTCPSurvivesAServerRestart(c *check.C) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	c.Assert(err, check.IsNil)
	defer listener.Close()
	c.Assert(listener.(*net.TCPListener).SetDeadline(time.Now().Add(testTimeout)), check.IsNil)
	sender := newSyslogSender("tcp://" + listener.Addr().String())
	defer sender.close()
	labels := &labeller{templates: map[string]string{"b": `x"]\y`, "a": "1"}}

	for _, lines := range [][]string{{"héllo", ""}, {"after", "restart"}} {
		entries := []servicelog.Entry{{Service: "a", Message: lines[0]}, {Service: "a", Message: lines[1]}}
		n, err := sender.send(context.Background(), entries, labels)
		c.Assert(err, check.IsNil)
		c.Check(n, check.Equals, 2)
		conn, err := listener.Accept()
		c.Assert(err, check.IsNil)
		stream := bufio.NewReader(conn)
		for _, line := range lines {
			var size int
			_, err := fmt.Fscanf(stream, "%d ", &size)
			c.Assert(err, check.IsNil)
			message := make([]byte, size)
			_, err = io.ReadFull(stream, message)
			c.Assert(err, check.IsNil)
			want := regexp.QuoteMeta(`[pebble@28978 a="1" b="x\"\]\\y"] ` + line)
			c.Check(string(message), check.Matches, syslogPrefix+want)
		}
		c.Assert(conn.Close(), check.IsNil)
		eventually(c, "the close to arrive", func() bool { return pendingError(sender.conn) != nil })
	}
}

func (s *forwardSuite) TestSyslogOverUDP(c *check.C) {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	c.Assert(err, check.IsNil)
	c.Assert(server.SetDeadline(time.Now().Add(testTimeout)), check.IsNil)
	s.use(target(plan.Syslog, "udp://"+server.LocalAddr().String()))
	s.write(c, "a", "short\n"+strings.Repeat("é", 2040)+"\n")
	datagram := make([]byte, 8192)
	for _, text := range []string{"short", strings.Repeat("é", 1998) + "...", strings.Repeat("é", 42)} {
		n, _, err := server.ReadFrom(datagram)
		c.Assert(err, check.IsNil)
		c.Check(string(datagram[:n]), check.Matches, syslogPrefix+regexp.QuoteMeta("[pebble@28978] "+text))
	}
	s.awaitHealth(c)
	c.Assert(server.Close(), check.IsNil)
	s.write(c, "a", "unheard\n")
	c.Check(s.awaitFault(c), check.NotNil)
}

func (*forwardSuite) TestNamesCannotForgeASyslogFrame(c *check.C) {
	labels := map[string]string{`k="v"] x`: "1\n<0>1 \\", strings.Repeat("k", 40): ""}
	c.Check(syslogHeader("", "a - - [x]\n<0>é", "-", labels),
		check.Equals, ` - a_-_-_[x]_<0>_ - - [pebble@28978 k__v___x="1 <0>1 \\" `+strings.Repeat("k", 32)+`=""] `)
}

func (*forwardSuite) TestErrorsHoldNoPassword(c *check.C) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	c.Assert(err, check.IsNil)
	closed := listener.Addr().String()
	c.Assert(listener.Close(), check.IsNil)
	refused := "dial tcp " + closed + ": connect: connection refused"
	const notHTTP = "its location is not an http:// or https:// URL"
	const notSyslog = "its location is not tcp://HOST:PORT or udp://HOST:PORT"
	for to, want := range map[destination]string{
		{protocol: plan.Loki, location: "http://me:secret@" + closed + "/?key=secret"}: refused,
		{protocol: plan.Syslog, location: "tcp://me:secret@" + closed}:                 refused,
		{protocol: plan.OpenTelemetry, location: "http://me:secret/@" + closed}:        notHTTP,
		{protocol: plan.Syslog, location: "me:secret@" + closed}:                       notSyslog,
	} {
		n, err := newSender(to, "").send(context.Background(), make([]servicelog.Entry, 1), &labeller{})
		c.Check(n, check.Equals, 0)
		c.Check(err, check.ErrorMatches, want)
	}
}
