package logstate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/servicelog"
	"github.com/pebble/pebble/internals/testutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Test(t *testing.T) { check.TestingT(t) }

// testTimeout is long enough that only a test which is failing ever waits for it.
const testTimeout = 30 * time.Second

// forwardSuite runs a manager with one target, named "t", against real servers on loopback.
type forwardSuite struct {
	hub     *servicelog.Hub
	manager *Manager
	cleanup []func()

	mu       sync.Mutex
	health   map[string]error
	warnings []string
}

var _ = check.Suite(&forwardSuite{})

func (s *forwardSuite) SetUpTest(c *check.C) {
	hub, err := servicelog.NewHub(nil, servicelog.Text)
	c.Assert(err, check.IsNil)
	s.hub = hub
	s.health = make(map[string]error)
	s.cleanup = nil
	s.warnings = nil
	s.manager = New(Options{
		Hub:       s.hub,
		Log:       logger.New(io.Discard, false),
		UserAgent: "pebble/test",
		Report: func(target string, err error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.health[target] = err
		},
		Warn: func(message string) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.warnings = append(s.warnings, message)
		},
	})
	s.manager.timings = timings{
		gather:          time.Millisecond,
		firstRetry:      time.Millisecond,
		slowestRetry:    10 * time.Millisecond,
		beforeIsolating: time.Hour,
		outage:          50 * time.Millisecond,
		request:         testTimeout,
		finalFlush:      testTimeout,
	}
}

func (s *forwardSuite) TearDownTest(*check.C) {
	s.manager.Stop()
	s.hub.Close()
	for _, clean := range s.cleanup {
		clean()
	}
}

func eventually(c *check.C, what string, done func() bool) {
	for deadline := time.Now().Add(testTimeout); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("timed out waiting for %s", what)
		}
	}
}

// use gives the manager a plan with the services "a" and "b". Unless t is nil, the plan has it as the
// target "t".
func (s *forwardSuite) use(t *plan.LogTarget) {
	p := &plan.Plan{Configs: map[string]*plan.Config{"a": {Env: map[string]string{"OWNER": "ann"}}, "b": {}}}
	if t != nil {
		p.LogTargets = map[string]*plan.LogTarget{"t": t}
	}
	s.manager.PlanChanged(p)
}

func target(protocol plan.LogTargetType, location string, services ...string) *plan.LogTarget {
	if services == nil {
		services = []string{"all"}
	}
	return &plan.LogTarget{Type: protocol, Location: location, Services: services}
}

// write writes text as a service's output, and returns once the hub has read it.
func (s *forwardSuite) write(c *check.C, service, text string) { s.writeAs(c, service, nil, text) }

// writeAs is write for one copy of a service.
func (s *forwardSuite) writeAs(c *check.C, service string, replica *int, text string) {
	capture, err := s.hub.Capture(service, replica)
	c.Assert(err, check.IsNil)
	for piece := range strings.Lines(text) {
		_, err = capture.File.WriteString(piece)
		c.Assert(err, check.IsNil)
		capture.Tail()
	}
	capture.File.Close()
}

// fault returns the failure that is reported for the target, or nil.
func (s *forwardSuite) fault() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.health["t"]
}

func (s *forwardSuite) awaitFault(c *check.C) error {
	eventually(c, "a fault", func() bool { return s.fault() != nil })
	return s.fault()
}

func (s *forwardSuite) awaitHealth(c *check.C) {
	eventually(c, "the fault to clear", func() bool { return s.fault() == nil })
}

// collector is an HTTP server that keeps the requests that it accepts.
type collector struct {
	url string

	mu sync.Mutex
	// status is the answer to each request. If it is 0, the request hangs.
	status   int
	attempts int
	// rule, if set, may return a status to use in place of the usual one. It returns 0 to keep the usual
	// one.
	rule     func(w http.ResponseWriter, body string) int
	accepted []request
}

type request struct {
	*http.Request
	body []byte
}

func (s *forwardSuite) collector(status int) *collector {
	col := &collector{status: status}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		col.mu.Lock()
		status := col.status
		if col.rule != nil {
			status = cmp.Or(col.rule(w, string(body)), status)
		}
		col.attempts++
		if status/100 == 2 {
			col.accepted = append(col.accepted, request{r, body})
		}
		col.mu.Unlock()
		if status == 0 {
			<-r.Context().Done()
			return
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
	}))
	col.url = server.URL
	s.cleanup = append(s.cleanup, server.Close)
	return col
}

// answer sets the status of later replies, and begins the count of attempts again.
func (col *collector) answer(status int) {
	col.mu.Lock()
	defer col.mu.Unlock()
	col.status = status
	col.attempts = 0
}

func (col *collector) awaitAttempts(c *check.C, n int) {
	eventually(c, "requests", func() bool {
		col.mu.Lock()
		defer col.mu.Unlock()
		return col.attempts >= n
	})
}

func (col *collector) requests() []request {
	col.mu.Lock()
	defer col.mu.Unlock()
	return slices.Clone(col.accepted)
}

// values decodes the accepted requests as Loki pushes, and returns the times and texts of their lines.
func (col *collector) values(c *check.C) (times, lines []string) {
	for _, r := range col.requests() {
		var push struct {
			Streams []struct{ Values [][2]string }
		}
		c.Assert(json.Unmarshal(r.body, &push), check.IsNil)
		for _, stream := range push.Streams {
			for _, value := range stream.Values {
				times = append(times, value[0])
				lines = append(lines, value[1])
			}
		}
	}
	return times, lines
}

// await waits until the last accepted line is last, and returns all of the accepted lines.
func (col *collector) await(c *check.C, last string) (lines []string) {
	eventually(c, strconv.Quote(last), func() bool {
		_, lines = col.values(c)
		return len(lines) > 0 && lines[len(lines)-1] == last
	})
	return lines
}

func (s *forwardSuite) TestNoChangeToThePlanResendsALine(c *check.C) {
	loki := s.collector(204)
	s.write(c, "a", "0\n")
	want := []string{"0"}
	for _, detour := range []*plan.LogTarget{
		target(plan.Loki, loki.url),
		target(plan.Loki, loki.url, "all", "-a"),
		target(plan.Loki, "(removed)", "all", "-all"),
		target(plan.Loki, loki.url+"/other"),
		nil,
	} {
		s.use(detour)
		want = append(want, strconv.Itoa(len(want)))
		s.write(c, "a", want[len(want)-1]+"\n")
		s.use(target(plan.Loki, loki.url))
		c.Check(loki.await(c, want[len(want)-1]), check.DeepEquals, want)
	}
}

func (s *forwardSuite) TestANewLocationGetsWhatTheOldOneDidNot(c *check.C) {
	old, fresh := s.collector(204), s.collector(204)
	s.use(target(plan.Loki, old.url))
	s.write(c, "a", "1\n")
	old.await(c, "1")
	old.answer(503)
	s.write(c, "a", "2\n")
	old.awaitAttempts(c, 1)
	s.use(target(plan.Loki, fresh.url))
	s.write(c, "a", "3\n")
	c.Check(fresh.await(c, "3"), check.DeepEquals, []string{"2", "3"})
	s.awaitHealth(c)
}

func (s *forwardSuite) TestABurstLargerThanTheRingArrivesWhole(c *check.C) {
	loki := s.collector(503)
	s.use(target(plan.Loki, loki.url))
	want := make([]string, 5000)
	for i := range want {
		want[i] = fmt.Sprintf("%0100d", i)
	}
	s.write(c, "a", strings.Join(want, "\n")+"\n")
	loki.answer(204)
	c.Check(loki.await(c, want[len(want)-1]), check.DeepEquals, want)
}

func (s *forwardSuite) TestALongOutageLosesTheOldestAndSaysSo(c *check.C) {
	loki := s.collector(503)
	s.use(target(plan.Loki, loki.url))
	s.write(c, "a", "first\n")
	loki.awaitAttempts(c, 1)
	s.write(c, "a", strings.Repeat(strings.Repeat("x", 4000)+"\n", 1200)+"last\n")
	loki.answer(204)
	s.manager.Stop()
	lines := loki.await(c, "last")
	c.Check(lines[:2], check.DeepEquals, []string{"first", servicelog.Truncated})
	c.Check(len(lines), testutil.AtMost, queueSize/4000+3)
}

func (s *forwardSuite) TestOnlyARefusalDropsABatch(c *check.C) {
	loki := s.collector(204)
	s.use(target(plan.Loki, loki.url))
	for _, status := range []int{503, 429, 302} {
		loki.answer(status)
		s.write(c, "a", fmt.Sprintln(status))
		loki.awaitAttempts(c, 2)
		loki.answer(200)
		loki.await(c, strconv.Itoa(status))
	}
	loki.answer(400)
	s.write(c, "a", "400\n")
	loki.awaitAttempts(c, 1)
	loki.answer(202)
	s.write(c, "a", "end\n")
	c.Check(loki.await(c, "end"), check.DeepEquals, []string{"503", "429", "302", "end"})
}

func (s *forwardSuite) TestAnOutageIsReportedUntilItEnds(c *check.C) {
	loki := s.collector(503)
	s.use(target(plan.Loki, loki.url))
	s.write(c, "a", "line\n")
	c.Check(s.awaitFault(c), check.ErrorMatches, `cannot send logs to target "t": .*`)
	loki.answer(204)
	s.awaitHealth(c)
}

func (s *forwardSuite) TestAHungTargetIsReportedAndLeftBehind(c *check.C) {
	s.manager.timings.finalFlush = 10 * time.Millisecond
	s.use(target(plan.Loki, s.collector(0).url))
	s.write(c, "a", "line\n")
	c.Check(s.awaitFault(c), check.ErrorMatches, `cannot send logs to target "t": it does not answer`)
	s.use(target(plan.Loki, "(removed)", "-all"))
	s.awaitHealth(c)
}

func (s *forwardSuite) TestRemovalAndStopSendWhatIsLeft(c *check.C) {
	s.manager.timings.gather = time.Hour
	loki := s.collector(204)
	s.use(target(plan.Loki, loki.url))
	s.write(c, "a", "before removal\n")
	s.use(target(plan.Loki, "(removed)", "-all"))
	loki.await(c, "before removal")

	s.use(target(plan.Loki, loki.url))
	s.write(c, "a", "unfinished")
	s.manager.Stop()
	_, lines := loki.values(c)
	c.Check(lines, check.DeepEquals, []string{"before removal", "unfinished"})
}

func (s *forwardSuite) TestAFullBatchDoesNotWait(c *check.C) {
	s.manager.timings.gather = time.Hour
	loki := s.collector(204)
	s.use(target(plan.Loki, loki.url))
	s.write(c, "a", strings.Repeat("line\n", eagerBatch-1)+"last\n")
	c.Check(loki.await(c, "last"), check.HasLen, eagerBatch)
	c.Check(loki.requests(), check.HasLen, 1)
}

func (s *forwardSuite) TestAServiceKeepsItsLabelsUntilItIsFreed(c *check.C) {
	targets := map[string]*plan.LogTarget{"t": target(plan.Loki, s.collector(http.StatusNoContent).url, "all")}
	targets["t"].Labels = map[string]string{"owner": "$OWNER"}
	s.write(c, "a", "hello")
	s.manager.PlanChanged(&plan.Plan{Configs: map[string]*plan.Config{"a": {Env: map[string]string{"OWNER": "us"}}}})
	owner := func() string {
		s.manager.PlanChanged(&plan.Plan{LogTargets: targets})
		return s.manager.active["t"].labels.Load().of("a")["owner"]
	}
	c.Check(owner(), check.Equals, "us")
	s.hub.Remove("a")
	eventually(c, "its config is forgotten", func() bool { return owner() == "" })
}
