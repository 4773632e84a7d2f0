package tests

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// probesSuite tests HTTP checks against redirects, slow replies, proxies and private certificate
// authorities.
type probesSuite struct{ fixture }

var _ = suite(&probesSuite{})

// probe defines the HTTP check "up", and returns the error of one probe. It formats keys with args to
// make the check's "http" section.
func (d *daemon) probe(timeout, keys string, args ...any) string {
	const layer = "checks: {up: {override: replace, period: 1h, threshold: 1, timeout: %s, http: {%s}}}"
	d.add("probe", fmt.Sprintf(layer, timeout, fmt.Sprintf(keys, args...)))
	return d.refresh("up").Error
}

func (s *probesSuite) TestTheHostHeaderIsSent(c *C) {
	url := s.serveHTTP(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/moved" {
			http.Redirect(w, r, "/", http.StatusFound)
		} else {
			http.Error(w, r.Host+r.Referer(), http.StatusTeapot)
		}
	})
	d := s.run(c, "")
	c.Check(d.probe("1m", "url: %q, headers: {Host: a.test}", url), Equals, "non-2xx status code 418; a.test")
	c.Check(d.probe("1m", "url: '%s/moved?a=b', headers: {host: 'b.test:8'}", url), Equals,
		"non-2xx status code 418; b.test:8")
}

func (s *probesSuite) TestAReplyIsReadWithinBounds(c *C) {
	written := make(chan error, 2)
	url := s.serveHTTP(func(w http.ResponseWriter, r *http.Request) {
		var status int
		var kind string
		_, _ = fmt.Sscanf(r.URL.Path, "/%d/%s", &status, &kind)
		w.Header().Set("Location", "/200/empty")
		w.WriteHeader(status)
		flush := http.NewResponseController(w).Flush
		err := flush()
		switch kind {
		case "slow":
			for range 5 {
				time.Sleep(10 * time.Millisecond)
				_, _ = w.Write(make([]byte, 10000))
				err = flush()
			}
			written <- err
		case "endless":
			for err == nil {
				_, err = w.Write(make([]byte, 10000))
			}
		case "stalled":
			<-r.Context().Done()
		}
	})
	d := s.run(c, "")
	for _, status := range []int{200, 302, 503} {
		d.probe("1m", "url: '%s/%d/slow'", url, status)
		c.Check(<-written, IsNil, Commentf("%d", status))
	}
	c.Check(d.probe("1h", "url: '%s/200/endless'", url), Equals, "")
	c.Check(d.probe("1s", "url: '%s/200/stalled'", url), Equals, "")
	c.Check(d.probe("1s", "url: '%s/503/stalled'", url), Equals, "non-2xx status code 503")
}

func (s *probesSuite) TestThisHostIsNeverProxied(c *C) {
	var asked atomic.Value
	d := s.newDaemon(c, "")
	d.env = append(d.env, "HTTP_PROXY="+s.serveHTTP(func(w http.ResponseWriter, r *http.Request) {
		asked.Store(r.RequestURI)
		w.WriteHeader(http.StatusBadGateway)
	}))
	d.start()
	hosts := []string{"", "0.0.0.0", "::", "LOCALHOST", "127.0.0.2", must(os.Hostname())(c)}
	for _, address := range must(net.InterfaceAddrs())(c) {
		hosts = append(hosts, address.(*net.IPNet).IP.String())
	}
	port := fmt.Sprint(freePort(c))
	for _, host := range hosts {
		c.Check(d.probe("5s", "url: 'http://%s/'", net.JoinHostPort(host, port)), Not(Matches), ".*code 502",
			Commentf("%q", host))
	}
	c.Check(d.probe("1m", "url: 'http://192.0.2.1/a?b=c', headers: {Host: other.test}"), Equals,
		"non-2xx status code 502")
	c.Check(asked.Load(), Equals, "http://192.0.2.1/a?b=c")
}

func (s *probesSuite) TestTrustFollowsTheDisk(c *C) {
	url, authority := s.serveHTTPS(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	d := s.newDaemon(c, "")
	d.env = append(d.env, "SSL_CERT_FILE="+d.path("bundle"), "SSL_CERT_DIR="+d.path("certs"))
	d.start()
	const unknown = ".*certificate signed by unknown authority"
	c.Check(d.probe("1m", "url: %q, insecure: true", url), Equals, "")
	c.Check(d.probe("1m", "url: %q, insecure: false", url), Matches, unknown)
	for _, file := range []string{"bundle", "certs/ours.pem"} {
		d.write(file, authority)
		c.Check(d.refresh("up").Error, Equals, "")
		d.write(file, "")
		c.Check(d.refresh("up").Error, Matches, unknown)
	}

	c.Check(d.probe("1m", "url: %q, ca-file: $WORK/ca", url), Matches,
		`.*cannot read ca-file ".*/ca": no such file or directory`)
	d.write("ca", "nonsense")
	c.Check(d.refresh("up").Error, Matches, `.*ca-file ".*/ca" holds no PEM certificate`)
	d.write("ca", authority)
	c.Check(d.refresh("up").Error, Equals, "")
	c.Check(d.probe("1m", "url: %q, ca-file: $WORK/ca", strings.Replace(url, "127.0.0.1", "localhost", 1)), Matches,
		".*certificate is valid for .*, not localhost")
}

func (s *probesSuite) TestATokenInAURLIsShownNowhere(c *C) {
	echo := strings.TrimPrefix(s.serveHTTP(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		switch r.URL.Path {
		case "/loop":
			http.Redirect(w, r, r.RequestURI, http.StatusFound)
		case "/astray":
			w.Header().Set("Location", "http://[/?"+r.URL.RawQuery)
			w.WriteHeader(http.StatusFound)
		case "/cut":
			http.Error(w, strings.Repeat("x", 506)+r.FormValue("k"), http.StatusNotFound)
		default:
			http.Error(w, fmt.Sprint(r.RequestURI, r.FormValue("k"), user, password), http.StatusNotFound)
		}
	}), "http://")
	closed := fmt.Sprint("127.0.0.1:", freePort(c))
	d := s.run(c, "")
	for _, url := range []string{
		"http://SECRET1:SECRET2@" + closed + "/?k=SECRET3#SECRET4",
		"http://SECRET1:SECRET2@" + echo + "/?k=SECRET%2F3&SECRET4",
		"http://" + echo + "/loop?k=SECRET1",
		"http://" + echo + "/astray?k=SECRET1",
		"http://" + echo + "/cut?k=SECRET1234",
		"SECRET1:SECRET2@" + closed,
		"http://me:SECRET/1@" + closed,
	} {
		c.Check(d.probe("1m", "url: %q", url), Not(Equals), "", Commentf("%s", url))
		shown := d.statusText() + d.check("up").LastError + d.cli("tasks", d.check("up").PrevChangeID) + d.log()
		c.Check(shown, Not(Matches), "(?is).*secret.*")
	}
	c.Check(d.log(), Matches, `(?s).*Get \\?"http://`+closed+`/\\?": dial tcp .*`)
}

func (s *probesSuite) TestAStoppedCheckShowsInTheStatus(c *C) {
	d := s.run(c, `
		checks:
		  up: {override: replace, period: 1h, tcp: {port: 1}}
		  spare: {override: replace, period: 1h, startup: disabled, tcp: {port: 1}}`)
	d.cli("stop-checks", "up")
	c.Check(d.untilStatus(client.StateStopped).Reasons, DeepEquals, []client.StatusReason{{
		Kind:    client.ReasonCheck,
		Name:    "up",
		Status:  client.StateStopped,
		Message: "check up was stopped on request",
		Hint:    "run: pebble replan",
	}})
	d.replan()
	d.untilStatus(client.StateOK)
}

func (s *probesSuite) TestWarningsFailOnlyAStrictValidation(c *C) {
	d := s.newDaemon(c, "checks: {up: {override: replace, http: {url: 'localhost:80/'}}}")
	for command, want := range map[string]int{"validate": 0, "validate --strict": 1} {
		_, stderr, code := d.tryCLI(strings.Fields(command)...)
		c.Check(stderr, Matches,
			`(?s)warning: .*001-base.yaml:1: "http.url" of check "up" does not begin with http://.*`)
		c.Check(code, Equals, want)
	}
	d.cli("validate", "--strict", d.write("good.yaml", "checks: {up: {override: replace, tcp: {port: 80}}}"))
}
