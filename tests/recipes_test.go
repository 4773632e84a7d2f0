package tests

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

// recipesSuite runs the layers of docs/reference/held-sockets.md with the real servers. Each
// application in testdata/recipes answers with the id of its process.
type recipesSuite struct{ fixture }

var _ = suite(&recipesSuite{})

// recipe is one section of docs/reference/held-sockets.md, and a daemon that runs that section's layer.
type recipe struct {
	*daemon
	suite   *recipesSuite
	heading string
	section string
	port    string
	// hosts are the loopback addresses that the server listens on.
	hosts []string
	// dropsNewConnections is true if the manual warns that the server, as it
	// stops, closes a connection whose first request has not arrived.
	dropsNewConnections bool
}

// newRecipe installs the layer under a heading, and starts nothing.
func (s *recipesSuite) newRecipe(c *C, heading string) *recipe {
	page := string(must(os.ReadFile("../docs/reference/held-sockets.md"))(c))
	_, section, found := strings.Cut(page, "\n## "+heading+"\n")
	c.Assert(found, Equals, true, Commentf("the manual has no section %q", heading))
	section, _, _ = strings.Cut(section, "\n## ")
	r := &recipe{
		daemon:              s.newDaemon(c, ""),
		suite:               s,
		heading:             heading,
		section:             section,
		port:                strconv.Itoa(freePort(c)),
		hosts:               []string{"127.0.0.1"},
		dropsNewConnections: strings.Contains(section, "drop a new connection"),
	}
	r.write("pebble/layers/001-base.yaml", r.block("yaml"))
	return r
}

// block returns the section's code in a language, moved to $WORK and to a free loopback port.
func (r *recipe) block(language string) string {
	match := regexp.MustCompile("(?ms)^```" + language + "\n(.*?)^```").FindStringSubmatch(r.section)
	r.c.Assert(match, NotNil, Commentf("section %q has no %s block", r.heading, language))
	moved := strings.NewReplacer("/srv/web", r.work, "8080", r.port, "0.0.0.0", "127.0.0.1", "[::]", "[::1]")
	return moved.Replace(match[1])
}

func needIPv6(c *C) {
	listener, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		c.Skip("it needs IPv6 on the loopback interface")
	}
	listener.Close()
}

func recipeFile(c *C, name string) string {
	return string(must(os.ReadFile("testdata/recipes/" + name))(c))
}

func (s *recipesSuite) gunicorn(c *C) *recipe {
	needPrograms(c, "gunicorn")
	r := s.newRecipe(c, "gunicorn")
	r.write("app.py", recipeFile(c, "wsgi.py"))
	return r
}

func (s *recipesSuite) uvicorn(c *C) *recipe {
	needPrograms(c, "uvicorn")
	r := s.newRecipe(c, "uvicorn")
	r.write("app.py", recipeFile(c, "asgi.py"))
	return r
}

func (s *recipesSuite) nginx(c *C, heading string) *recipe {
	needPrograms(c, "nginx")
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		fmt.Fprint(w, path.Base(request.URL.Path))
	}))
	s.cleanup(backend.Close)
	r := s.newRecipe(c, heading)
	filled := strings.NewReplacer("$WORK", r.work, "$LISTEN", r.block("nginx"), "$BACKEND", backend.URL)
	r.write("nginx.conf", filled.Replace(recipeFile(c, "nginx.conf")))
	return r
}

func (s *recipesSuite) TestGunicorn(c *C) { s.gunicorn(c).checkUpdatesAndStop() }

func (s *recipesSuite) TestUvicorn(c *C) { s.uvicorn(c).checkUpdatesAndStop() }

func (s *recipesSuite) TestNginx(c *C) { s.nginx(c, "nginx").checkUpdatesAndStop() }

// An nginx worker hangs on a blocking socket only if no further client comes, which never happens under
// load. So this test asks the kernel whether each socket has O_NONBLOCK.
func (s *recipesSuite) TestNginxsSocketsAreNonblocking(c *C) {
	needIPv6(c)
	for heading, descriptors := range map[string][]string{"nginx": {"3"}, "nginx with IPv4 and IPv6": {"3", "4"}} {
		r := s.nginx(c, heading)
		r.start().settle()
		r.until("nginx answers", func() bool {
			_, err := strconv.Atoi(fetchPage("http://" + r.address(0)))
			return err == nil
		})
		master := must(procfs.NewProc(r.service("web").PID))(c)
		for _, descriptor := range descriptors {
			flags := must(strconv.ParseInt(must(master.FDInfo(descriptor))(c).Flags, 8, 64))(c)
			c.Check(flags&syscall.O_NONBLOCK, Not(Equals), int64(0), Commentf("%s: descriptor %s", heading, descriptor))
		}
	}
}

func (s *recipesSuite) TestNginxWithTwoAddressFamilies(c *C) {
	needIPv6(c)
	r := s.nginx(c, "nginx with IPv4 and IPv6")
	r.hosts = append(r.hosts, "::1")
	r.checkUpdatesAndStop()
}

func (s *recipesSuite) TestPuma(c *C) {
	needPrograms(c, "puma")
	r := s.newRecipe(c, "Puma")
	r.write("config.ru", recipeFile(c, "config.ru"))
	r.checkUpdatesAndStop()
}

func (s *recipesSuite) TestGo(c *C) {
	r := s.newRecipe(c, "Go")
	source := r.write("main.go", recipeFile(c, "main.go.in")+r.block("go"))
	c.Assert(goBuild(r.path("server"), source, false), IsNil)
	r.checkUpdatesAndStop()
}

func (s *recipesSuite) TestNode(c *C) {
	needPrograms(c, "node")
	r := s.newRecipe(c, "Node.js")
	r.write("app.mjs", recipeFile(c, "app.mjs"))
	r.write("server.mjs", r.block("js"))
	r.checkUpdatesAndStop()
}

// uvicorn assumes that a passed socket is a unix socket, so it does not set TCP_NODELAY itself. Without
// that option, each reply on a kept-alive connection waits for a delayed ACK.
func (s *recipesSuite) TestUvicornsConnectionsHaveNoDelay(c *C) {
	r := s.uvicorn(c)
	r.start().settle()
	c.Check(fetchPage("http://"+r.address(0)+"/nodelay"), Equals, "1")
}

// In this test gunicorn opens the port itself. If it were passed a socket, it would move the socket to
// another descriptor, and its new master would then fail to find the socket at descriptor 3.
func (s *recipesSuite) TestGunicornsOwnUpgradeIsFollowed(c *C) {
	r := s.gunicorn(c)
	r.write("pebble/layers/001-base.yaml", r.expand(fmt.Sprintf(`
		services:
		  web:
		    override: replace
		    startup: enabled
		    working-dir: $WORK
		    command: gunicorn --bind %s --workers 2 --threads 4 app:app
		    ready: {notify: true}
		    stop-mode: leader`, r.address(0))))
	r.start().settle()
	oldMaster := r.service("web").PID
	load := r.startLoad()
	r.untilAllAreServedBy(load, oldMaster)

	r.cli("signal", "SIGUSR2", "web")
	var newMaster int
	r.until("a new master has workers", func() bool {
		for _, child := range childrenOf(c, oldMaster) {
			if len(childrenOf(c, child)) > 0 {
				newMaster = child
			}
		}
		return newMaster != 0
	})
	// When a main process exits, the daemon takes any orphan that is younger than ten seconds for the new
	// main process. The test waits longer, so that the daemon has to recognise the new master by its
	// command.
	r.until("the new master is old enough", func() bool { return processAge(c, newMaster) > 11*time.Second })
	r.cli("signal", "SIGTERM", "web")
	r.until("the old master is replaced", func() bool { return r.service("web").PID != oldMaster })
	c.Assert(r.service("web").PID, Equals, newMaster)
	r.untilAllAreServedBy(load, newMaster)
	load.stop()
	c.Check(load.failures(), HasLen, 0)
	c.Check(r.restarts("web"), Equals, 0)

	r.do(r.Stop(r.ctx, "web"))
	c.Check(newMaster, Not(Runs))
}

// processAge measures on the kernel's clock, as the start time in /proc counts from the boot.
func processAge(c *C, pid int) time.Duration {
	const tick = 10 * time.Millisecond
	started := must(must(procfs.NewProc(pid))(c).Stat())(c).Starttime
	uptime := strings.Fields(string(must(os.ReadFile("/proc/uptime"))(c)))[0]
	return must(time.ParseDuration(uptime+"s"))(c) - time.Duration(started)*tick
}

// checkUpdatesAndStop replaces the server several times under load, and then stops it.
func (r *recipe) checkUpdatesAndStop() {
	const updates = 3
	c := r.c
	r.start().settle()
	load := r.startLoad()
	r.untilAllAreServedBy(load, r.service("web").PID)
	for i := range updates {
		old := r.service("web").PID
		r.add("change", fmt.Sprintf("services: {web: {override: merge, environment: {VERSION: %d}}}", i))
		r.replan()
		r.until("the old process has gone", func() bool { return !isRunning(old) })
		r.untilAllAreServedBy(load, r.service("web").PID)
	}
	c.Check(r.restarts("web"), Equals, updates)
	c.Check(strings.Count(r.cli("history", "web"), "beside its old process"), Equals, updates)

	// Nothing serves new requests after the stop, so only the failures until now count.
	failures := load.failures()
	if r.dropsNewConnections {
		// A client has one connection at a time, so an update can drop only one of its requests.
		c.Check(len(failures), Not(testutil.Above), updates*len(load.clients))
		c.Check(slices.DeleteFunc(slices.Clone(failures), isDroppedNewConnection), HasLen, 0)
	} else {
		c.Check(failures, HasLen, 0)
	}
	measured("%s: %s; %d failed through %d updates %v", r.heading, load.summary(), len(failures), updates, failures)

	r.checkStopFinishesRequests()
	load.stop()
	c.Check(r.cli("history", "web"), Not(Contains), "SIGKILL")
	r.until("the port closes", func() bool { return !canConnect(must(strconv.Atoi(r.port))(c)) })
}

// checkStopFinishesRequests stops the server while one client is halfway through
// a request, and another has connected but has sent nothing.
func (r *recipe) checkStopFinishesRequests() {
	const get = "GET / HTTP/1.1\r\nHost: web\r\nConnection: close\r\n\r\n"
	const keptAliveGet = "GET / HTTP/1.1\r\nHost: web\r\n\r\n"
	const upload = "POST /upload HTTP/1.1\r\nHost: web\r\nConnection: close\r\n" +
		"Expect: 100-continue\r\nContent-Length: 4\r\n\r\n"
	c := r.c
	// Connections are accepted in order, so a reply on a later connection shows that the silent one was
	// accepted.
	silent, uploading, witness := r.connect(), r.connect(), r.connect()
	c.Assert(must(uploading.exchange(upload))(c).StatusCode, Equals, http.StatusContinue)
	must(witness.exchange(keptAliveGet))(c)

	stops := func() int { return strings.Count(r.log(), `Service "web" stopping`) }
	earlierStops := stops()
	change := must(r.Stop(r.ctx, "web"))(c)
	r.until("the stop has begun", func() bool { return stops() > earlierStops })
	r.until("the server ends a kept-alive connection", func() bool {
		reply, err := witness.exchange(keptAliveGet)
		return err != nil || reply.Close
	})
	witness.Close()

	if r.dropsNewConnections {
		_, err := silent.replies.ReadByte()
		c.Check(err, Equals, io.EOF, Commentf("the manual says that the server drops a silent connection"))
	} else {
		c.Check(must(silent.exchange(get))(c).StatusCode, Equals, http.StatusOK)
	}
	silent.Close()
	c.Check(must(uploading.exchange("body"))(c).StatusCode, Equals, http.StatusOK)
	uploading.Close()
	r.do(change, nil)
}

// address shares the server's addresses out among numbered clients.
func (r *recipe) address(number int) string {
	return net.JoinHostPort(r.hosts[number%len(r.hosts)], r.port)
}

// httpConnection lets a test choose when each part of a request is sent.
type httpConnection struct {
	net.Conn
	replies *bufio.Reader
}

func (r *recipe) connect() httpConnection {
	conn := must(net.Dial("tcp", r.address(0)))(r.c)
	r.suite.cleanup(func() { conn.Close() })
	r.c.Assert(conn.SetDeadline(time.Now().Add(patience)), IsNil)
	return httpConnection{conn, bufio.NewReader(conn)}
}

// exchange sends text, and reads one whole reply.
func (conn httpConnection) exchange(text string) (*http.Response, error) {
	if _, err := io.WriteString(conn, text); err != nil {
		return nil, err
	}
	reply, err := http.ReadResponse(conn.replies, nil)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	_, err = io.Copy(io.Discard, reply.Body)
	return reply, err
}

// recipeLoad is a set of clients that each send one GET after another.
type recipeLoad struct {
	clients []*recipeClient
	stop    func()

	mu     sync.Mutex
	failed []error
}

// recipeClient uses Go's transport with its default retries. The transport sends a GET again if a reused
// connection closes before the reply, but never if a new connection does.
type recipeClient struct {
	url        string
	keepsAlive bool
	transport  *http.Transport

	answered, reused, retried atomic.Int64
	// lastPID is the process that gave the latest answer.
	lastPID atomic.Int64
}

func (r *recipe) startLoad() *recipeLoad {
	const keptAliveClients, newConnectionClients = 4, 2
	ctx, cancel := context.WithCancel(r.ctx)
	var running sync.WaitGroup
	load := &recipeLoad{stop: func() { cancel(); running.Wait() }}
	r.suite.cleanup(load.stop)
	for i := range keptAliveClients + newConnectionClients {
		visitor := &recipeClient{url: "http://" + r.address(i), keepsAlive: i < keptAliveClients}
		visitor.transport = &http.Transport{DisableKeepAlives: !visitor.keepsAlive}
		load.clients = append(load.clients, visitor)
		running.Go(func() {
			defer visitor.transport.CloseIdleConnections()
			for ctx.Err() == nil {
				if err := visitor.get(ctx); err != nil && ctx.Err() == nil {
					load.mu.Lock()
					load.failed = append(load.failed, err)
					load.mu.Unlock()
				}
			}
		})
	}
	return load
}

func (load *recipeLoad) failures() []error {
	load.mu.Lock()
	defer load.mu.Unlock()
	return slices.Clone(load.failed)
}

func (load *recipeLoad) summary() string {
	var answered, reused, retried int64
	for _, visitor := range load.clients {
		answered += visitor.answered.Load()
		reused += visitor.reused.Load()
		retried += visitor.retried.Load()
	}
	return fmt.Sprintf("%d requests, %d on reused connections, %d retried by the transport", answered, reused, retried)
}

var errNoReplyOnNewConnection = errors.New("a new connection closed with no reply")

func isDroppedNewConnection(err error) bool { return errors.Is(err, errNoReplyOnNewConnection) }

func (visitor *recipeClient) get(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var attempts int64
	var reused bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		attempts++
		reused = info.Reused
	}})
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, visitor.url, nil)
	if err != nil {
		return err
	}
	reply, err := visitor.transport.RoundTrip(request)
	if err != nil {
		wasConnected := attempts > 0 && !errors.Is(err, syscall.ECONNREFUSED)
		if wasConnected && !reused && ctx.Err() == nil {
			return fmt.Errorf("%w: %w", errNoReplyOnNewConnection, err)
		}
		return err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return err
	}
	pid, err := strconv.ParseInt(string(body), 10, 64)
	if err != nil || reply.StatusCode != http.StatusOK {
		return fmt.Errorf("unexpected reply: %s: %q", reply.Status, body)
	}
	visitor.lastPID.Store(pid)
	visitor.answered.Add(1)
	visitor.retried.Add(attempts - 1)
	if reused {
		visitor.reused.Add(1)
	}
	return nil
}

// untilAllAreServedBy waits until every client has an answer from a main process
// or one of its workers, and each kept-alive client has then reused a connection.
func (r *recipe) untilAllAreServedBy(load *recipeLoad, main int) {
	for i, visitor := range load.clients {
		r.until(fmt.Sprintf("process %d answers client %d", main, i), func() bool {
			pid := int(visitor.lastPID.Load())
			return pid == main || slices.Contains(childrenOf(r.c, main), pid)
		})
		if visitor.keepsAlive {
			before := visitor.reused.Load()
			r.until("a client reuses its connection", func() bool { return visitor.reused.Load() > before })
		}
	}
}
