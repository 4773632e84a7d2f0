package tests

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// forwardingSuite tests that the output of services reaches log targets.
type forwardingSuite struct{ fixture }

var _ = suite(&forwardingSuite{})

// lokiStandIn is a fake Loki server. It keeps the lines that are pushed to it, or answers 503 while down
// is set.
type lokiStandIn struct {
	url   string
	down  atomic.Bool
	mu    sync.Mutex
	lines []string
}

func (f *fixture) newLoki() *lokiStandIn {
	loki := new(lokiStandIn)
	server := httptest.NewServer(loki)
	f.cleanup(server.Close)
	loki.url = server.URL
	return loki
}

func (l *lokiStandIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var push struct {
		Streams []struct{ Values [][2]string }
	}
	if l.down.Load() || json.NewDecoder(r.Body).Decode(&push) != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, stream := range push.Streams {
		for _, value := range stream.Values {
			l.lines = append(l.lines, value[1])
		}
	}
}

func (l *lokiStandIn) received() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines)
}

// forwardingLayer returns a layer whose service prints one line, and whose log target is the given server.
func forwardingLayer(line string, to *lokiStandIn) string {
	return fmt.Sprintf(`
		services:
		  web: {override: replace, command: "sh -c 'echo %s; exec sleep 600'", startup: enabled, ready: {delay: 10ms}}
		log-targets:
		  central: {override: replace, type: loki, location: %q, services: [all]}`, line, to.url)
}

func (d *daemon) untilForwarded(line string, to *lokiStandIn) {
	d.until(line+" is forwarded", func() bool { return slices.Contains(to.received(), line) })
}

func (s *forwardingSuite) TestEachLineIsSentOnce(c *C) {
	first, second := s.newLoki(), s.newLoki()
	d := s.run(c, forwardingLayer("one", first))
	d.untilForwarded("one", first)
	for i := range 5 {
		d.add("charm", forwardingLayer("one", first))
		d.add(fmt.Sprint("other-", i), fmt.Sprintf("services: {other-%d: {override: replace, command: sleep 600}}", i))
		d.replan()
	}
	d.add("charm", forwardingLayer("two", first))
	d.replan()
	d.untilForwarded("two", first)

	d.add("charm", forwardingLayer("three", second))
	d.replan()
	d.untilForwarded("three", second)
	c.Check(d.stop(), Equals, 0)
	c.Check(first.received(), DeepEquals, []string{"one", "two"})
	c.Check(second.received(), DeepEquals, []string{"three"})
}

func (s *forwardingSuite) TestADeadTargetWarnsAndThenCatchesUp(c *C) {
	loki := s.newLoki()
	loki.down.Store(true)
	d := s.run(c, forwardingLayer("kept", loki))
	d.untilWarned(`"central"`)
	status := d.untilStatus(client.StateDegraded)
	c.Assert(status.Reasons, HasLen, 1)
	c.Check(status.Reasons[0].Kind, Equals, client.ReasonLogTarget)
	c.Check(d.service("web").Current, Equals, client.ServiceActive)

	loki.down.Store(false)
	d.untilStatus(client.StateOK)
	c.Check(d.stop(), Equals, 0)
	c.Check(loki.received(), DeepEquals, []string{"kept"})
}

func (s *forwardingSuite) TestAServiceThatLeftThePlanIsForwardedToItsEnd(c *C) {
	loki := s.newLoki()
	d := s.scripted(c, "trap 'echo farewell; exit' TERM; sleep 600 & echo hello; wait", atOnce).start().settle()
	d.add("logs", fmt.Sprintf(`
		log-targets:
		  central:
		    override: replace
		    type: loki
		    location: %q
		    services: [all]`, loki.url))
	d.untilForwarded("hello", loki)
	d.add("less", "services: {app: {override: remove}}")
	d.replan()
	d.untilForwarded("farewell", loki)
}

func (s *forwardingSuite) TestATargetsTrustFollowsTheDisk(c *C) {
	trusts := []struct{ key, file string }{{"", "bundle"}, {"ca-file: $WORK/ca", "ca"}, {"insecure: true", ""}}
	for _, t := range trusts {
		loki := new(lokiStandIn)
		var authority string
		loki.url, authority = s.serveHTTPS(loki)
		d := s.newDaemon(c, forwardingLayer("trusted", loki))
		d.env = append(d.env, "SSL_CERT_FILE="+d.path("bundle"))
		d.start().untilLogged("unknown authority")
		d.add("trust", fmt.Sprintf("log-targets: {central: {override: merge, %s}}", t.key))
		if t.file != "" {
			d.write(t.file, authority)
		}
		d.untilForwarded("trusted", loki)
	}
}

func (s *forwardingSuite) TestARefusalWarnsAndShowsNoToken(c *C) {
	url := s.serveHTTP(func(w http.ResponseWriter, r *http.Request) {
		user, _, _ := r.BasicAuth()
		http.Error(w, r.RequestURI+user, http.StatusBadRequest)
	})
	withSecrets := strings.Replace(url, "//", "//SECRET1@", 1) + "/push?key=SECRET2"
	d := s.newDaemon(c, forwardingLayer("refused", &lokiStandIn{url: withSecrets}))
	d.env = append(d.env, "PEBBLE_DEBUG=1")
	d.start().untilWarned("400 Bad Request")
	d.untilLogged("said: /push?")
	d.untilStatus(client.StateOK)
	c.Check(d.log()+d.cli("warnings", "--all"), Not(Matches), "(?s).*SECRET.*")
}
