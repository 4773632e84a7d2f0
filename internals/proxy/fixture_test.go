package proxy

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"gopkg.in/check.v1"
)

// Each test plays both the client and the server, step by step, on real sockets. So it sees the very bytes that pass,
// and a proxy that holds any of them back makes the next step time out.

func Test(t *testing.T) { check.TestingT(t) }

const (
	// patience bounds each wait for something that should happen at once.
	patience = 10 * time.Second
	longWait = time.Minute

	get     = "GET / HTTP/1.1\r\nHost: web\r\n\r\n"
	post    = "POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 4\r\n\r\nbody"
	ok      = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
)

var ipv4, ipv6 = loopbacks[0], loopbacks[1]

// fixture has one Port and what a test opens around it. After each test it checks that nothing has leaked.
type fixture struct {
	budget *Budget
	port   *Port
	// server is the one that start has routed the port to.
	server *fakeServer

	cleanups                   []func()
	backends                   []*Backend
	sockets, pipes, goroutines int

	mu       sync.Mutex
	reported []Trouble
}

func (f *fixture) SetUpTest(c *check.C) {
	*f = fixture{
		budget:     NewBudget(4096, 0),
		sockets:    countOpen(c, "socket:"),
		pipes:      countOpen(c, "pipe:"),
		goroutines: runtime.NumGoroutine(),
	}
}

func (f *fixture) TearDownTest(c *check.C) {
	for _, cleanup := range slices.Backward(f.cleanups) {
		cleanup()
	}
	b := f.budget
	for name, s := range map[string]*slots{
		"clients": &b.clients, "descriptors": &b.descriptors, "waiting": &b.waiting,
		"largeHeaders": &b.largeHeaders, "largeBuffers": &b.largeBuffers, "splices": &b.splices,
	} {
		waitFor(c, "the slots of "+name+" are back", func() bool { return s.used.Load() == 0 })
	}
	waitFor(c, "no client is listed as idle", func() bool { return f.idleClients() == 0 })
	for _, backend := range f.backends {
		waitFor(c, "no work is open", func() bool { return backend.Work() == 0 })
	}
	waitFor(c, "the sockets are closed", func() bool { return countOpen(c, "socket:") <= f.sockets })
	waitFor(c, "the goroutines have ended", func() bool { return runtime.NumGoroutine() <= f.goroutines })
	f.waitForNoPipes(c)
}

func (f *fixture) waitForNoPipes(c *check.C) {
	waitFor(c, "the pipes are closed", func() bool {
		if countOpen(c, "pipe:") <= f.pipes {
			return true
		}
		// Go keeps the pipes of finished splices in a pool, which only a collection empties.
		runtime.GC()
		return false
	})
}

func countOpen(c *check.C, kind string) (count int) {
	entries, err := os.ReadDir("/proc/self/fd")
	c.Assert(err, check.IsNil)
	for _, entry := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); strings.HasPrefix(target, kind) {
			count++
		}
	}
	return count
}

func waitFor(c *check.C, what string, holds func() bool) {
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("timed out waiting until %s", what)
		}
	}
}

func (f *fixture) later(cleanup func()) { f.cleanups = append(f.cleanups, cleanup) }

func (f *fixture) open(c *check.C, mode Mode, route Route) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: ipv4.AsSlice()})
	c.Assert(err, check.IsNil)
	f.port = Open(Options{Listener: listener, Mode: mode, Budget: f.budget, Report: func(why Trouble) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.reported = append(f.reported, why)
	}}, route)
	f.later(f.port.Close)
}

// start opens the port, with a route to a new server.
func (f *fixture) start(c *check.C, mode Mode) {
	f.server = f.newServer(c)
	f.open(c, mode, f.server.route())
}

func (f *fixture) expectReports(c *check.C, want ...Trouble) {
	var got []Trouble
	waitFor(c, "the trouble is reported", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		got = slices.Clone(f.reported)
		return len(got) >= len(want)
	})
	c.Check(got, check.DeepEquals, want)
}

func (f *fixture) idleClients() int {
	f.budget.mu.Lock()
	defer f.budget.mu.Unlock()
	return f.budget.idle.Len()
}

func (f *fixture) waitForWaiting(c *check.C, count int) {
	waitFor(c, fmt.Sprint(count, " clients wait"), func() bool { return f.port.Stats().Waiting == count })
}

// dial connects a new client, which sends some text.
func (f *fixture) dial(c *check.C, text string) *peer {
	conn, err := net.Dial("tcp", f.port.opts.Listener.Addr().String())
	c.Assert(err, check.IsNil)
	client := f.newPeer(c, conn)
	client.send(text)
	return client
}

// connect returns both ends of a new connection through the port, on which the client has sent some text.
func (f *fixture) connect(c *check.C, text string) (client, server *peer) {
	client = f.dial(c, text)
	return client, f.server.accept()
}

// ask is like connect, but the server has read the whole request.
func (f *fixture) ask(c *check.C, request string) (client, server *peer) {
	client, server = f.connect(c, request)
	server.request()
	return client, server
}

// fakeServer is a private port. It holds its number on both loopback addresses, as the proxy may try either.
type fakeServer struct {
	*Backend
	c       *check.C
	fixture *fixture
	// sockets has a bound socket for each loopback address, and listener is the one that listens.
	sockets  map[netip.Addr]int
	listener int
}

func (f *fixture) newServer(c *check.C) *fakeServer {
	s := f.newRefusingServer(c)
	s.listen(ipv4)
	return s
}

// newRefusingServer returns a server that has passed a probe, but does not listen now.
func (f *fixture) newRefusingServer(c *check.C) *fakeServer {
	for {
		fd4, err := f.bind(unix.AF_INET, &unix.SockaddrInet4{Addr: ipv4.As4()})
		c.Assert(err, check.IsNil)
		address, err := unix.Getsockname(fd4)
		c.Assert(err, check.IsNil)
		port := address.(*unix.SockaddrInet4).Port
		sockets := map[netip.Addr]int{ipv4: fd4}
		switch fd6, err := f.bind(unix.AF_INET6, &unix.SockaddrInet6{Addr: ipv6.As16(), Port: port}); {
		case errors.Is(err, unix.EADDRINUSE):
			continue
		case err == nil:
			sockets[ipv6] = fd6
		}
		backend := NewBackend(port, f.budget, new(Meter))
		backend.addresses = []netip.Addr{ipv4}
		f.backends = append(f.backends, backend)
		f.later(backend.Close)
		return &fakeServer{Backend: backend, c: c, fixture: f, sockets: sockets}
	}
}

func (f *fixture) bind(family int, address unix.Sockaddr) (int, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	f.later(func() { unix.Close(fd) })
	return fd, unix.Bind(fd, address)
}

func (s *fakeServer) listen(at netip.Addr) {
	fd, found := s.sockets[at]
	if !found {
		s.c.Skip("this host has no " + at.String())
	}
	s.listener = fd
	s.c.Assert(unix.Listen(fd, 128), check.IsNil)
}

func (s *fakeServer) route() Route { return Route{To: []*Backend{s.Backend}, Wait: longWait} }

// hasCaller reports whether a connection is waiting to be accepted.
func (s *fakeServer) hasCaller() bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(s.listener), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			s.c.Assert(err, check.IsNil)
			return n > 0
		}
	}
}

func (s *fakeServer) accept() *peer {
	waitFor(s.c, "the proxy connects to the server", s.hasCaller)
	fd, _, err := unix.Accept4(s.listener, unix.SOCK_CLOEXEC)
	s.c.Assert(err, check.IsNil)
	file := os.NewFile(uintptr(fd), "server")
	defer file.Close()
	conn, err := net.FileConn(file)
	s.c.Assert(err, check.IsNil)
	return s.fixture.newPeer(s.c, conn)
}

// settle waits until the server has no open work, by when its requests are counted and its connections pooled.
func (s *fakeServer) settle() {
	waitFor(s.c, "no work is open", func() bool { return s.Work() == 0 })
}

func (s *fakeServer) counted() Count {
	s.settle()
	return s.meter.Watched()
}

// keepPooled stops the clock of the idle connections, so that a slow machine cannot outlast them.
func (s *fakeServer) keepPooled() {
	s.settle()
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	// Any request may use those connections, as if the server had shown that it keeps them open.
	s.pool.hasBeenReused = true
	s.pool.distrustedUntil = time.Time{}
	for _, conns := range s.pool.idle {
		for _, conn := range conns {
			conn.idleUntil = time.Now().Add(longWait)
		}
	}
}

// closePooled closes the server's end of an idle connection, and waits until that has reached the proxy's end.
func (s *fakeServer) closePooled(p *peer) {
	p.Close()
	waitFor(s.c, "the proxy's end is closed", func() bool {
		s.pool.mu.Lock()
		defer s.pool.mu.Unlock()
		for _, conns := range s.pool.idle {
			if slices.ContainsFunc(conns, func(conn *serverConn) bool { return !conn.isUsable() }) {
				return true
			}
		}
		return false
	})
}

// peer is a client's or a server's end of a connection.
type peer struct {
	*net.TCPConn
	c      *check.C
	reader *bufio.Reader
}

func (f *fixture) newPeer(c *check.C, conn net.Conn) *peer {
	f.later(func() { conn.Close() })
	c.Assert(conn.SetDeadline(time.Now().Add(patience)), check.IsNil)
	return &peer{TCPConn: conn.(*net.TCPConn), c: c, reader: bufio.NewReader(conn)}
}

func (p *peer) send(text string) {
	if text != "" {
		_, err := io.WriteString(p, text)
		p.c.Assert(err, check.IsNil)
	}
}

// pour sends in the background what is too much for the socket's buffer, and what the proxy may refuse half way.
func (p *peer) pour(text string) { go func() { _, _ = io.WriteString(p, text) }() }

func (p *peer) halfClose() { p.c.Assert(p.CloseWrite(), check.IsNil) }

func (p *peer) expect(text string) { expectFrom(p.c, p.reader, text) }

func expectFrom(c *check.C, from io.Reader, text string) {
	got := make([]byte, len(text))
	_, err := io.ReadFull(from, got)
	c.Assert(err, check.IsNil)
	c.Assert(string(got), check.Equals, text)
}

func readAll(c *check.C, from io.Reader) string {
	all, err := io.ReadAll(from)
	c.Assert(err, check.IsNil)
	return string(all)
}

func (p *peer) expectEnd() { p.c.Assert(readAll(p.c, p.reader), check.Equals, "") }

func (p *peer) expectReset() {
	_, err := io.ReadAll(p.reader)
	p.c.Assert(errors.Is(err, syscall.ECONNRESET), check.Equals, true, check.Commentf("got %v", err))
}

// expectClosed accepts a reset too, which is how a connection ends that is closed with unread bytes.
func (p *peer) expectClosed() {
	_, err := p.reader.ReadByte()
	isClosed := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)
	p.c.Assert(isClosed, check.Equals, true, check.Commentf("got %v", err))
}

// requestHead reads a request up to its body.
func (p *peer) requestHead() *http.Request {
	request, err := http.ReadRequest(p.reader)
	p.c.Assert(err, check.IsNil)
	return request
}

// request reads a whole request, and drops its body.
func (p *peer) request() *http.Request {
	request := p.requestHead()
	readAll(p.c, request.Body)
	return request
}

// replyHead reads a reply up to its body.
func (p *peer) replyHead(status int) *http.Response {
	reply, err := http.ReadResponse(p.reader, nil)
	p.c.Assert(err, check.IsNil)
	p.c.Assert(reply.StatusCode, check.Equals, status)
	return reply
}

// reply reads a whole reply, and returns its body.
func (p *peer) reply(status int) string { return readAll(p.c, p.replyHead(status).Body) }

// serve reads a request, and checks that its reply reaches the client.
func (p *peer) serve(client *peer) *http.Request {
	request := p.request()
	p.finish(client)
	return request
}

// finish replies to a request that has been read, and checks that the reply reaches the client.
func (p *peer) finish(client *peer) {
	p.send(ok)
	p.c.Assert(client.reply(200), check.Equals, "ok")
}

func chunk(text string) string { return fmt.Sprintf("%x\r\n%s\r\n", len(text), text) }

// head returns the start of a request, with the blank line that ends its headers.
func head(methodAndTarget string, headers ...string) string {
	lines := append([]string{methodAndTarget + " HTTP/1.1", "Host: web"}, headers...)
	return strings.Join(lines, "\r\n") + "\r\n\r\n"
}
