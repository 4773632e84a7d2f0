package logstate

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/testutil"
)

// setRule sets the rule by which the collector answers.
func (col *collector) setRule(rule func(w http.ResponseWriter, body string) int) *collector {
	col.mu.Lock()
	defer col.mu.Unlock()
	col.rule = rule
	return col
}

// failIfContains returns a rule that answers with status whenever a request's body contains word.
func failIfContains(word string, status int) func(http.ResponseWriter, string) int {
	return func(_ http.ResponseWriter, body string) int {
		if strings.Contains(body, word) {
			return status
		}
		return 0
	}
}

func (col *collector) awaitText(c *check.C, text string) {
	eventually(c, text, func() bool {
		hasText := func(r request) bool { return strings.Contains(string(r.body), text) }
		return slices.ContainsFunc(col.requests(), hasText)
	})
}

func (s *forwardSuite) warned() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.warnings, "\n")
}

func (s *forwardSuite) awaitWarning(c *check.C) string {
	eventually(c, "a warning", func() bool { return s.warned() != "" })
	return s.warned()
}

// numbered returns n distinct lines, both as a list and as the text that a service would write.
func numbered(prefix string, n int) (lines []string, text string) {
	for i := range n {
		lines = append(lines, fmt.Sprint(prefix, i))
	}
	return lines, strings.Join(lines, "\n") + "\n"
}

func (*forwardSuite) TestEachProtocolSaysWhatIsRetried(c *check.C) {
	retried := func(format httpFormat) (codes []int) {
		for _, code := range []int{200, 204, 302, 400, 401, 408, 413, 429, 500, 501, 502, 503, 504, 507} {
			err := format.outcome(&reply{code: code}, 1, &labeller{})
			c.Check(err == nil, check.Equals, code < 300, check.Commentf("%d", code))
			if err != nil && !isRefusal(err) {
				codes = append(codes, code)
			}
		}
		return codes
	}
	c.Check(retried(otlp()), check.DeepEquals, []int{429, 502, 503, 504})
	c.Check(retried(loki()), check.DeepEquals, []int{302, 429, 500, 501, 502, 503, 504, 507})
}

func (s *forwardSuite) TestABadStreamCostsTheOthersNothing(c *check.C) {
	for _, status := range []int{400, 429, 500} {
		s.manager.timings.beforeIsolating = 0
		loki := s.collector(204).setRule(failIfContains(`"pebble_service":"a"`, status))
		s.use(target(plan.Loki, loki.url))
		want, _ := numbered("good", 5)
		for _, line := range want {
			s.write(c, "a", strings.Repeat("bad\n", 1500))
			s.write(c, "b", line+"\n")
		}
		c.Check(loki.await(c, "good4"), check.DeepEquals, want, check.Commentf("%d", status))
		const warning = `log target "t" did not take lines of service "a", so they were dropped: server answered %d .*`
		c.Check(s.awaitWarning(c), check.Matches, fmt.Sprintf(warning, status))
		loki.setRule(nil)
		s.TearDownTest(c)
		s.SetUpTest(c)
	}
}

func (s *forwardSuite) TestABadStreamsRetryAfterIsItsOwn(c *check.C) {
	s.manager.timings.beforeIsolating = 0
	loki := s.collector(204).setRule(failIfContains("bad", 429))
	s.use(target(plan.Loki, loki.url))
	s.write(c, "a", "bad\n")
	s.write(c, "b", "first\n")
	s.awaitWarning(c)
	refusals := 0
	loki.setRule(func(w http.ResponseWriter, body string) int {
		status := failIfContains("bad", 429)(w, body)
		if status != 0 {
			refusals++
			w.Header().Set("Retry-After", "600")
		}
		return status
	})
	for _, line := range []string{"second", "third"} {
		s.write(c, "a", "bad\n")
		s.write(c, "b", line+"\n")
		loki.await(c, line)
	}
	s.write(c, "a", "bad\n")
	s.write(c, "b", "last\n")
	s.manager.Stop()
	c.Check(loki.await(c, "last"), check.HasLen, 4)
	c.Check(refusals, check.Equals, 1)
}

func (s *forwardSuite) TestBadBatchesAreGivenUpOnlyOnceOthersAreAccepted(c *check.C) {
	s.manager.timings.beforeIsolating = 0
	loki := s.collector(204).setRule(failIfContains("poison", 500))
	s.use(target(plan.Loki, loki.url))
	s.write(c, "a", strings.Repeat("poison\n", 2*maxBatch))
	loki.awaitAttempts(c, 30)
	c.Check(s.warned(), check.Equals, "")
	s.write(c, "a", "later\n")
	c.Check(loki.await(c, "later"), check.DeepEquals, []string{"later"})
	c.Check(s.awaitWarning(c), check.Matches, ".*500 Internal Server Error, while other lines were accepted")
}

func (s *forwardSuite) TestAnOutageLosesNothingThoughOtherLinesAreTried(c *check.C) {
	s.manager.timings.beforeIsolating = 0
	loki := s.collector(503)
	s.use(target(plan.Loki, loki.url))
	first, text := numbered("a", 1500)
	s.write(c, "a", text)
	second, text := numbered("b", 1500)
	s.write(c, "b", text)
	loki.awaitAttempts(c, 40)
	loki.answer(204)
	s.awaitHealth(c)
	s.write(c, "b", "end\n")
	got := slices.Sorted(slices.Values(loki.await(c, "end")))
	c.Check(got, check.DeepEquals, slices.Sorted(slices.Values(slices.Concat(first, second, []string{"end"}))))
	c.Check(s.warned(), check.Equals, "")
}

func (s *forwardSuite) TestOnlyLastingRefusalsAreAFault(c *check.C) {
	loki := s.collector(503)
	t := target(plan.Loki, loki.url)
	t.Labels = map[string]string{"app-name": "x"}
	s.use(t)
	s.write(c, "a", "too old by now\n")
	c.Check(s.awaitFault(c), check.ErrorMatches, `cannot send logs to target "t": .*`)
	loki.answer(400)
	c.Check(s.awaitWarning(c), check.Matches, `.*400 Bad Request; Loki takes no label named "app-name"`)
	s.awaitHealth(c)
	eventually(c, "a fault", func() bool {
		s.write(c, "a", "more\n")
		return s.fault() != nil
	})
	c.Check(strings.Count(s.warned(), "dropped"), check.Equals, 1)
	loki.answer(204)
	s.write(c, "a", "end\n")
	s.awaitHealth(c)
}

func (s *forwardSuite) TestABodyIsBoundedAsEncoded(c *check.C) {
	loki := s.collector(204)
	s.manager.timings.gather = time.Hour
	s.use(target(plan.Loki, loki.url))
	line := strings.Repeat("\x01", 60000)
	s.write(c, "a", strings.Repeat(line+"\n", 8)+"end\n")
	s.manager.Stop()
	c.Check(loki.await(c, "end"), check.HasLen, 9)
	for _, r := range loki.requests() {
		c.Check(max(len(r.body), maxBody), check.Equals, maxBody)
	}
}

func (s *forwardSuite) TestA413SplitsTheBatch(c *check.C) {
	loki := s.collector(204).setRule(func(_ http.ResponseWriter, body string) int {
		if len(body) > 2000 {
			return http.StatusRequestEntityTooLarge
		}
		return 0
	})
	want, text := numbered("line", 500)
	s.write(c, "a", text+strings.Repeat("x", 3000)+"\nend\n")
	s.use(target(plan.Loki, loki.url))
	c.Check(loki.await(c, "end"), check.DeepEquals, append(want, "end"))
	c.Check(s.warned(), check.Matches, ".*server answered 413 .*")
}

func (s *forwardSuite) TestAPartialRejectionIsToldAndNotRetried(c *check.C) {
	otel := s.collector(200).setRule(func(w http.ResponseWriter, _ string) int {
		message := strings.Repeat("x", 2000)
		_, _ = io.WriteString(w, `{"partialSuccess":{"errorMessage":"`+message+`","rejectedLogRecords":"1"}}`)
		return 0
	})
	s.write(c, "a", "one\n")
	s.write(c, "b", "two\n")
	s.use(target(plan.OpenTelemetry, otel.url))
	c.Check(s.awaitWarning(c), check.Matches, ".* several services.*200 OK, but rejected records")
	s.manager.Stop()
	c.Check(otel.requests(), check.HasLen, 1)
	for body, want := range map[string]bool{
		`{"partialSuccess":{"rejectedLogRecords":2}}`: true,
		`{"partialSuccess":{"errorMessage":"a"}}`:     false,
		"": false,
	} {
		err := otlpOutcome(&reply{code: 200, body: body}, 2, nil)
		c.Check(isRefusal(err), check.Equals, want, check.Commentf("%s", body))
	}
}

func (s *forwardSuite) TestRetryAfterIsHonoured(c *check.C) {
	testutil.SkipIfShort(c)
	var times []time.Time
	otel := s.collector(200).setRule(func(w http.ResponseWriter, _ string) int {
		times = append(times, time.Now())
		if len(times) > 1 {
			return 0
		}
		w.Header().Set("Retry-After", "1")
		return http.StatusTooManyRequests
	})
	s.use(target(plan.OpenTelemetry, otel.url))
	s.write(c, "a", "patient\n")
	otel.awaitText(c, "patient")
	c.Check(min(times[1].Sub(times[0]), time.Second), check.Equals, time.Second)

	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for value, want := range map[string]time.Duration{
		"30": 30 * time.Second, "-1": 0, "soon": 0, "99999999999999999999": maxRetryAfter,
		"Tue, 01 Jan 2030 00:00:07 GMT": 7 * time.Second, "Mon, 31 Dec 2029 00:00:00 GMT": 0,
	} {
		c.Check(retryAfter(http.Header{"Retry-After": {value}}, now), check.Equals, want, check.Commentf("%s", value))
	}
}

func (*forwardSuite) TestRetriesHaveJitter(c *check.C) {
	seen := make(map[time.Duration]bool)
	for range 1000 {
		seen[jittered(8)] = true
	}
	c.Check(seen, check.DeepEquals, map[time.Duration]bool{6: true, 7: true, 8: true})
}
