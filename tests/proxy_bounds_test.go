package tests

import (
	"fmt"
	"net"
	"slices"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

// proxyBoundsSuite tests that the daemon goes on supervising, however many clients a proxied port has.
type proxyBoundsSuite struct{ fixture }

var _ = suite(&proxyBoundsSuite{})

// batchSize is how many clients have a request under way at once. One at a time is slow on a busy machine,
// and all at once would need twice the descriptors.
const batchSize = 50

func checkAllAreAnsweredBy(c *C, clients []proxyClient, pid int) {
	for _, conn := range clients {
		c.Assert(conn.send(getRequest("/")), IsNil)
	}
	for _, conn := range clients {
		c.Assert(must(conn.finish(""))(c), Equals, fmt.Sprint(pid))
	}
}

func (s *proxyBoundsSuite) TestTenThousandIdleClients(c *C) {
	needNoRaceDetector(c)
	var limit syscall.Rlimit
	c.Assert(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit), IsNil)
	// The daemon keeps some descriptors from its clients, and the other suites share this process's limit.
	count := int(min(10000, limit.Cur/2))

	// Every daemon reads its network's table of sockets, so on the host's network these clients would slow
	// the other suites.
	w := s.runInNetwork(c, "http", "127.0.0.1", idler("nap", "backoff-delay: 10ms"))
	before := w.peakMiB()
	var clients []proxyClient
	for len(clients) < count {
		var batch []proxyClient
		for range min(batchSize, count-len(clients)) {
			batch = append(batch, w.connectOn(localIPv4))
		}
		checkAllAreAnsweredBy(c, batch, w.service("web").PID)
		clients = append(clients, batch...)
	}
	whileIdle := w.peakMiB()
	c.Check(w.traffic().Clients, Equals, count)
	w.checkStillSupervises()
	measured("the daemon's peak memory: %d MiB at first, %d MiB with %d idle clients, %d MiB after two restarts",
		before, whileIdle, count, w.peakMiB())

	// The connections belong to the daemon, so they have outlived the server's crash.
	pid := w.untilAlone().PID
	for batch := range slices.Chunk(clients, batchSize) {
		checkAllAreAnsweredBy(c, batch, pid)
	}
	c.Check(w.traffic().TurnedAway, Equals, 0)
}

func (s *proxyBoundsSuite) TestAFloodPastTheBounds(c *C) {
	needPrograms(c, "prlimit")
	const descriptors, floodSize = 256, 600
	for _, mode := range []string{"http", "tcp"} {
		w := s.newProxiedSite(c, "proxy: {web: {mode: "+mode+"}}", idler("nap", "backoff-delay: 10ms"))
		w.beneath("prlimit", fmt.Sprint("--nofile=", descriptors))
		w.run()

		// Each client leaves a request unfinished, so the daemon cannot close its connection as an idle one.
		var flood []net.Conn
		for range floodSize {
			conn, err := net.Dial("tcp", w.address())
			if err != nil {
				c.Assert(err, testutil.ErrorIs, syscall.ECONNRESET)
				continue
			}
			s.cleanup(func() { conn.Close() })
			flood = append(flood, conn)
			// The write fails if the daemon has already turned this client away.
			_ = newProxyClient(conn).send(postHeaders("/"))
		}
		w.until("the flood is turned away", func() bool { return w.traffic().TurnedAway >= floodSize-descriptors })
		w.untilWarned("is turning clients away")
		c.Check(w.traffic().Clients, testutil.Above, 0)
		w.checkStillSupervises()
		if !raceEnabled() {
			measured("a flood of %d clients in mode %s, with %d descriptors: the daemon's peak memory was %d MiB",
				floodSize, mode, descriptors, w.peakMiB())
		}

		for _, conn := range flood {
			conn.Close()
		}
		w.until("the flood has gone", func() bool { return w.traffic().Clients == 0 })
		w.checkAnsweredBy(w.untilAlone().PID)
		c.Check(w.log(), Not(Contains), "too many open files")
	}
}

// checkStillSupervises asks for health on a new connection, and then has each service crash. The proxied
// service comes last, as its crash frees the descriptors of its requests.
func (w *proxiedSite) checkStillSupervises() {
	w.c.Check(w.cli("health"), Equals, "healthy\n")
	w.checkSupervises("nap")
	w.checkSupervises("web")
}
