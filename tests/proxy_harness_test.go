package tests

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// This file holds what the suites of the "proxy" key share.

// proxiedSite is a daemon with a service "web", whose port "web" is proxied.
type proxiedSite struct {
	*site
	f *fixture
}

// plainCommand runs testdata/plain on the port that $PORT names.
const plainCommand = `sh -c 'exec $PLAIN 127.0.0.1:$PORT'`

// newProxiedSite starts nothing. The argument keys is merged into "web", which is otherwise testdata/plain in
// mode http, and more continues the layer.
func (f *fixture) newProxiedSite(c *C, keys, more string) *proxiedSite {
	port := freePort(c)
	d := f.newDaemon(c, fmt.Sprintf(`
		services:
		  web:
		    override: replace
		    startup: enabled
		    command: %s
		    environment: {PORT: "${ports.web}"}
		    ports: {web: "127.0.0.1:%d"}
		    proxy: {web: {mode: http, wait: 1m}}
		    backoff-delay: 10ms`, plainCommand, port))
	d.write("pebble/layers/002-test.yaml", d.expand("services:\n  web: {override: merge, "+keys+"}"+more))
	return &proxiedSite{&site{d, port}, f}
}

// runProxiedSite is like newProxiedSite, but returns once "web" is serving.
func (f *fixture) runProxiedSite(c *C, keys, more string) *proxiedSite {
	return f.newProxiedSite(c, keys, more).run()
}

func (w *proxiedSite) run(args ...string) *proxiedSite {
	w.start(args...).settle()
	w.untilProcess(client.ProxiedServing)
	return w
}

// update is like set, but fails the test unless the change succeeds.
func (w *proxiedSite) update(keys string) { w.c.Assert(w.set(keys).Err, Equals, "") }

func (w *proxiedSite) address() string { return fmt.Sprint("127.0.0.1:", w.port) }

// page requests a path from the public port, on a new connection.
func (w *proxiedSite) page(path string) string { return fetchPage("http://" + w.address() + path) }

// checkAnsweredBy checks which process answers a new client.
func (w *proxiedSite) checkAnsweredBy(pid int) { w.c.Check(w.page("/"), Equals, strconv.Itoa(pid)) }

// traffic returns what the daemon says of the proxied port, or the zero value if it does not serve the port.
func (w *proxiedSite) traffic() client.ProxyInfo {
	for _, port := range must(w.Ports(w.ctx))(w.c) {
		if port.Service == "web" && port.Proxy != nil {
			return *port.Proxy
		}
	}
	return client.ProxyInfo{}
}

// untilProcess waits until a process behind the port is in a state, and returns that process.
func (w *proxiedSite) untilProcess(state client.ProxiedState) (found client.ProxiedProcess) {
	w.until(fmt.Sprint("a process is ", state), func() bool {
		for _, found = range w.traffic().Processes {
			if found.State == state {
				return true
			}
		}
		return false
	})
	return found
}

// untilAlone waits until one process serves and every other has gone, and returns that process.
func (w *proxiedSite) untilAlone() client.ProxiedProcess {
	var processes []client.ProxiedProcess
	w.until("one process is left, and serves", func() bool {
		processes = w.traffic().Processes
		return len(processes) == 1 && processes[0].State == client.ProxiedServing
	})
	return processes[0]
}

// untilOpen waits until a process has a request or a connection open.
func (w *proxiedSite) untilOpen() {
	w.until("a process has work open", func() bool {
		return slices.ContainsFunc(w.traffic().Processes, func(p client.ProxiedProcess) bool { return p.Open > 0 })
	})
}

// proxyClient is one connection to a public port. Unlike Go's transport it never reconnects or retries, so it
// hides no lost request.
type proxyClient struct {
	net.Conn
	replies *bufio.Reader
}

func newProxyClient(conn net.Conn) proxyClient { return proxyClient{conn, bufio.NewReader(conn)} }

func (w *proxiedSite) connect() proxyClient {
	return newProxyClient(w.f.sendRawTo(w.c, "tcp", w.address(), ""))
}

func (conn proxyClient) send(text string) error {
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	_, err := io.WriteString(conn, text)
	return err
}

// finish sends the rest of a request, and returns the reply's body. Any status but 200 is an error.
func (conn proxyClient) finish(rest string) (string, error) {
	if err := conn.send(rest); err != nil {
		return "", err
	}
	reply, err := http.ReadResponse(conn.replies, nil)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %q", reply.Status, body)
	}
	return string(body), err
}

func (conn proxyClient) get(path string) (string, error) { return conn.finish(getRequest(path)) }

func getRequest(path string) string { return "GET " + path + " HTTP/1.1\r\nHost: web\r\n\r\n" }

// postBody is a query for Prometheus. The other servers take any body.
const postBody = "query=1"

// postHeaders begins a request whose body is to be postBody.
func postHeaders(path string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: web\r\nContent-Length: %d\r\n"+
		"Content-Type: application/x-www-form-urlencoded\r\n\r\n", path, len(postBody))
}

// beginUpload sends half of a POST, which keeps its process from draining until the returned function has
// sent the rest.
func (w *proxiedSite) beginUpload(path string) (finish func() (string, error)) {
	const half = len(postBody) / 2
	conn := w.connect()
	w.c.Assert(conn.send(postHeaders(path)+postBody[:half]), IsNil)
	w.untilOpen()
	return func() (string, error) { return conn.finish(postBody[half:]) }
}
