package cli

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

func (s *cliSuite) TestServices(c *C) {
	s.result("/v1/services", `[
		{"name":"old\nforged","startup":"disabled","current":"inactive"},
		{"name":"web","startup":"enabled","current":"active","current-since":"2025-01-02T03:04:05.5+01:00",
		 "restarts":2,"stale":true,"notes":["stale: command","exit 3"]}]`)
	c.Check(pebble("services", "--abs-time"), Equals, prints(`
Service      Startup   Current   Since                      Restarts  Notes
old\nforged  disabled  inactive  -                          -         -
web          enabled   active    2025-01-02T03:04:05+01:00  2         stale: command; exit 3
`))
	c.Check(pebble("services", "--format", "yaml").stdout, Matches, `(?s)services:\n.*
    web:
        name: web
        startup: enabled
        current: active
        current-since: 2025-01-02T03:04:05.5\+01:00
        restarts: 2\n.*`)
}

func (s *cliSuite) TestEmptyListings(c *C) {
	s.result("/", `null`)
	for command, want := range map[string]string{
		"services": "{}", "checks": "{}", "identities": "{}",
		"changes": "[]", "notices": "[]", "warnings": "[]", "layers": "[]", "ports": "[]", "history": "[]",
	} {
		text := pebble(command)
		onlyRemarks := text.code == 0 && text.stdout == "" && text.stderr != ""
		c.Check(onlyRemarks, Equals, true, Commentf("%s: %v", command, text))
		c.Check(pebble(command, "--format=json"), Equals, prints(`{"`+command+`":`+want+"}\n"))
	}
}

func (s *cliSuite) TestAWaitIsOneLongPoll(c *C) {
	s.reply("/v1/services", 202, `{"type":"async","change":"7"}`)
	s.result("/v1/changes/7/wait", `{"status":"Error","err":"cannot perform the following tasks:\n- Start (boom)"}`)
	c.Check(pebble("start", "a", "--no-wait"), Equals, prints("7\n"))
	c.Check(s.sent(), HasLen, 1)
	c.Check(pebble("restart", "a"), Equals, fails("cannot perform the following tasks:\n- Start (boom)"))
	c.Check(s.sent(), DeepEquals, []string{
		`POST /v1/services {"action":"restart","services":["a"]}`, "GET /v1/changes/7/wait",
	})
}

func (s *cliSuite) TestAnInterruptAbortsTheChange(c *C) {
	aborted := make(chan struct{})
	s.reply("/v1/services", 202, `{"type":"async","change":"7"}`)
	s.mux.HandleFunc("POST /v1/changes/7", func(http.ResponseWriter, *http.Request) { close(aborted) })
	s.mux.HandleFunc("/v1/changes/7/wait", func(w http.ResponseWriter, _ *http.Request) {
		c.Check(syscall.Kill(syscall.Getpid(), syscall.SIGINT), IsNil)
		<-aborted
		_, _ = io.WriteString(w, `{"type":"sync","result":{"id":"7","status":"Hold"}}`)
	})
	c.Check(pebble("start", "a"), Equals, fails("change 7 did not finish: its status is Hold"))
}

func (s *cliSuite) TestLogs(c *C) {
	const entry = `{"time":"2025-01-02T03:04:05.6Z","service":"web","message":"<b>\r"}` + "\n"
	s.reply("/v1/logs", 200, entry)
	c.Check(pebble("logs"), Equals, prints("2025-01-02T03:04:05.600Z [web] <b>\r\n"))
	c.Check(pebble("logs", "--format", "json"), Equals, prints(entry))
}

func (s *cliSuite) TestChecksShowTheErrorWhileDown(c *C) {
	s.result("/v1/checks", `[
		{"name":"idle","startup":"disabled","status":"inactive","successes":1,"failures":2,"threshold":3},
		{"name":"old","startup":"enabled","status":"down","failures":5,"threshold":2,"change-id":"4",
		 "prev-change-id":"3"},
		{"name":"up","level":"alive","startup":"enabled","status":"down","successes":0,"threshold":4,"change-id":"8",
		 "restarts":3,"last-error":"timed out","next":"restart web after 4 more"}]`)
	s.result("/v1/changes/4", `{"tasks":[{}]}`)
	s.result("/v1/changes/3", `{"tasks":[{"log":["T ERROR first","T ERROR exit 2\nwhy"]}]}`)
	c.Check(pebble("checks"), Equals, prints(`
Check  Level  Startup   Status    Successes  Failures  Change           Restarts  Next
idle   -      disabled  inactive  -          -         -                -         -
old    -      enabled   down      ?          5/2       4 (exit 2\nwhy)  -         -
up     alive  enabled   down      0          0/4       8 (timed out)    3         restart web after 4 more
`))
	c.Check(pebble("check", "old").stdout, Matches,
		"(?s)name: old\n.*\nlogs: \\|\n    T ERROR first\n    T ERROR exit 2\n    why\n")
	c.Check(pebble("checks", "--format=json").stdout, Matches,
		`.*"status":"down","successes":0,"failures":0,"threshold":4.*\n`)
	c.Check(pebble("check", "odl"), Equals, outcome{code: 1, stderr: `No check is named "odl"; the nearest is "old".
error: cannot find check "odl"
`})
}

func (*cliSuite) TestLongCheckErrorsAreCutButNotADiagnosis(c *C) {
	check := client.CheckInfo{ChangeID: "4"}
	cut := strings.Repeat("x", 37) + `... run "pebble tasks 4" for more`
	c.Check(shortenError(strings.Repeat("x", 71), check), Equals, cut)
	check.Diagnosis = `service "admission-webhook" listens on 4443, not 3333`
	diagnosed := "connection refused; " + check.Diagnosis
	c.Check(shortenError(diagnosed, check), Equals, diagnosed)
}

func (s *cliSuite) TestHealth(c *C) {
	s.reply("/v1/health", 502, `{"type":"sync","result":{"healthy":false}}`)
	c.Check(pebble("health"), Equals, outcome{code: 1, stdout: "unhealthy\n"})
	c.Check(pebble("health", "--format=yaml"), Equals, prints("healthy: false\n"))
}

func (s *cliSuite) TestTasksOfTheNewestChange(c *C) {
	s.result("/v1/changes", `[
		{"id":"2","kind":"start","spawn-time":"2025-01-02T00:00:00Z",
		 "tasks":[{"status":"Doing","summary":"Start","spawn-time":"2025-01-02T00:00:00Z","log":["T INFO a\n    b"]}]},
		{"id":"1","kind":"start","spawn-time":"2025-01-01T00:00:00Z"}]`)
	c.Check(pebble("tasks", "--last", "start", "--abs-time"), Equals, prints(`
Status  Spawn                 Ready  Summary
Doing   2025-01-02T00:00:00Z  -      Start

`+strings.Repeat(".", 70)+`
Start

T INFO a
    b

`))
	c.Check(pebble("tasks", "--last", "stop?"), Equals, outcome{})
	c.Check(pebble("tasks", "--last", "stop"), Equals, fails(`cannot find a change of kind "stop"`))
}

func (s *cliSuite) TestStatus(c *C) {
	s.result("/v1/status", `{"status":"degraded","reasons":[
		{"name":"app","status":"degraded","message":"check is down"},
		{"name":"proxy","status":"stale","message":"preflight fails:\nline 1","hint":"fix it"}]}`)
	const plain = `degraded
app    check is down
proxy  preflight fails:
       line 1
       fix it
`
	c.Check(pebble("status"), Equals, outcome{code: 1, stdout: plain})
	c.Check(pebble("status", "--wait", "30ms"), Equals, outcome{code: 1, stdout: plain})
	c.Check(pebble("status", "--format=json").code, Equals, 1)
	c.Check(onTerminal(c, "status"), Matches, "(?s)"+regexp.QuoteMeta(red+"degraded"+resetColour)+".*")
	s.t.Setenv("NO_COLOR", "1")
	c.Check(onTerminal(c, "status"), Equals, plain)
}

// statuses makes the mock daemon answer status requests with each of the states in turn. For any further
// request it calls last, and never answers.
func (s *cliSuite) statuses(last func(), states ...string) {
	var asked atomic.Int32
	s.mux.HandleFunc("/v1/status", func(w http.ResponseWriter, r *http.Request) {
		i := int(asked.Add(1)) - 1
		if i < len(states) {
			_, _ = io.WriteString(w, `{"type":"sync","result":{"status":"`+states[i]+`","reasons":[]}}`)
			return
		}
		last()
		<-r.Context().Done()
	})
}

func (s *cliSuite) TestStatusWaitsForOK(c *C) {
	s.statuses(func() { c.Error("asked again after ok") }, "starting", "failed", "ok")
	c.Check(pebble("status", "--wait", "1m"), Equals, prints("ok\n"))
}

func (s *cliSuite) TestStatusWatchShowsOnlyChanges(c *C) {
	s.statuses(func() { c.Check(syscall.Kill(syscall.Getpid(), syscall.SIGINT), IsNil) }, "starting", "starting", "ok")
	c.Check(pebble("status", "--watch"), Equals, prints("starting\n\nok\n"))
}

func (s *cliSuite) TestHistoryAndPorts(c *C) {
	s.result("/v1/history", `[
		{"time":"2025-01-02T03:04:05Z","service":"web","event":"exit","reason":"exit 3",
		 "output":"panic\n\u001b[Aboom\n"},
		{"time":"2025-01-02T03:04:06Z","service":"web","event":"start","reason":"after backoff"}]`)
	s.result("/v1/ports", `[
		{"service":"db","protocol":"tcp","port":5432,"state":"undeclared"},
		{"service":"web","name":"media","protocol":"udp","port":10000,"end-port":10100,"host":"::1","state":"closed"}]`)
	c.Check(pebble("history", "--abs-time"), Equals, prints(`
Time                  Service  Event  Reason
2025-01-02T03:04:05Z  web      exit   exit 3
                                      | panic
                                      | \x1b[Aboom
2025-01-02T03:04:06Z  web      start  after backoff
`))
	c.Check(pebble("ports", "web"), Equals, prints(`
Service  Name   Protocol  Port         Host  State
web      media  udp       10000-10100  ::1   closed
`))
}
