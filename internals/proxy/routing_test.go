package proxy

import (
	"strconv"
	"time"

	"gopkg.in/check.v1"
)

type routingSuite struct{ fixture }

var _ = check.Suite(&routingSuite{})

func (s *routingSuite) TestClientWaitsForARoute(c *check.C) {
	for _, mode := range []Mode{HTTP, TCP} {
		s.open(c, mode, Route{Wait: longWait})
		client := s.dial(c, post)
		s.waitForWaiting(c, 1)
		server := s.newServer(c)
		s.port.Route(server.route())
		server.accept().serve(client)
		c.Check(s.port.Stats().Waiting, check.Equals, 0)
	}
}

func (s *routingSuite) TestClientsThatHaveWaitedGoOnInOrderAndNotAllAtOnce(c *check.C) {
	s.open(c, TCP, Route{Wait: longWait})
	arrivals := []time.Duration{0, 0, 6 * time.Millisecond, time.Minute}
	var waiters []*waiter
	for i, arrival := range arrivals {
		s.dial(c, strconv.Itoa(i))
		s.waitForWaiting(c, i+1)
		s.port.mu.Lock()
		waiters = append(waiters, s.port.waiters.Back().Value.(*waiter))
		waiters[i].since = time.Time{}.Add(arrival)
		s.port.mu.Unlock()
	}
	server := s.newServer(c)
	s.port.Route(server.route())
	for range arrivals {
		server.accept()
	}
	c.Check(time.Now().Before(waiters[3].releaseAt), check.Equals, false)
	for i, want := range []time.Duration{0, 0, 2 * time.Millisecond, 2*time.Millisecond + maxReleaseGap} {
		c.Check(waiters[i].releaseAt.Sub(waiters[0].releaseAt), check.Equals, want)
	}
}

func (s *routingSuite) TestClientWaitsWhileTheServerRefuses(c *check.C) {
	server := s.newRefusingServer(c)
	s.open(c, HTTP, server.route())
	client := s.dial(c, post)
	s.waitForWaiting(c, 1)
	server.listen(ipv4)
	server.accept().serve(client)
}

func (s *routingSuite) TestWaitEndsInA503ThatIsNoError(c *check.C) {
	server := s.newRefusingServer(c)
	s.open(c, HTTP, Route{To: []*Backend{server.Backend}, Wait: 20 * time.Millisecond})
	for range 2 {
		c.Check(s.dial(c, get).replyHead(503).Header.Get("Retry-After"), check.Equals, "1")
	}
	c.Check(server.counted(), check.Equals, Count{})
	c.Check(s.port.Stats().TurnedAway, check.Equals, 2)
	s.expectReports(c, WaitedTooLong)
}

func (s *routingSuite) TestWaitEndsInACloseInModeTCP(c *check.C) {
	s.open(c, TCP, Route{Wait: 20 * time.Millisecond})
	s.dial(c, "").expectEnd()
	s.expectReports(c, WaitedTooLong)
}

func (s *routingSuite) TestUnfinishedUploadDoesNotHoldBackA503(c *check.C) {
	s.open(c, HTTP, Route{})
	client := s.dial(c, head("POST /", "Transfer-Encoding: chunked")+chunk("part"))
	client.reply(503)
	client.expectEnd()
}

func (s *routingSuite) TestClientThatHangsUpStopsWaiting(c *check.C) {
	s.open(c, HTTP, Route{Wait: longWait})
	client := s.dial(c, get)
	s.waitForWaiting(c, 1)
	client.Close()
	s.waitForWaiting(c, 0)
	c.Check(s.port.Stats().Replies, check.Equals, [statusClasses]int{})
}

func (s *routingSuite) TestCloseTurnsAwayClientsThatWait(c *check.C) {
	s.open(c, HTTP, Route{Wait: longWait})
	client := s.dial(c, get)
	s.waitForWaiting(c, 1)
	s.port.Close()
	client.reply(503)
}

func (s *routingSuite) TestCloseEndsIdleClientsButNotReplies(c *check.C) {
	s.start(c, HTTP)
	busy, busyServer := s.ask(c, get)
	idle, idleServer := s.ask(c, get)
	idleServer.finish(idle)
	s.port.Close()
	idle.expectEnd()
	busyServer.finish(busy)
	busy.expectEnd()
}

func (s *routingSuite) TestClientMovesAtItsNextRequestOnTheSameConnection(c *check.C) {
	s.start(c, HTTP)
	client, old := s.ask(c, get)
	next := s.newServer(c)
	s.port.Route(next.route())
	old.finish(client)
	client.send(get)
	next.accept().serve(client)
	c.Check(s.port.Stats().Accepted, check.Equals, 1)
}

func (s *routingSuite) TestDrainedWaitsForOpenRequestsButNotForIdleClients(c *check.C) {
	s.start(c, HTTP)
	busy, busyServer := s.ask(c, get)
	idle, idleServer := s.ask(c, get)
	idleServer.finish(idle)
	waitFor(c, "one request is open", func() bool { return s.server.Work() == 1 })
	s.port.Route(Route{})
	drained := s.server.Drained()
	idleServer.expectEnd()
	c.Check(isClosed(drained), check.Equals, false)
	busyServer.finish(busy)
	waitFor(c, "the server has drained", func() bool { return isClosed(drained) })
	busyServer.expectEnd()
}

func (s *routingSuite) TestDrainedWaitsForConnectionsInModeTCP(c *check.C) {
	s.start(c, TCP)
	client, server := s.connect(c, "")
	s.port.Route(Route{})
	drained := s.server.Drained()
	client.send("still here")
	client.halfClose()
	c.Check(readAll(c, server), check.Equals, "still here")
	c.Check(isClosed(drained), check.Equals, false)
	server.Close()
	waitFor(c, "the server has drained", func() bool { return isClosed(drained) })
}

func (s *routingSuite) TestRouteToADrainedBackendDoesNotPanic(c *check.C) {
	s.start(c, TCP)
	c.Check(isClosed(s.server.Drained()), check.Equals, true)
	client, server := s.connect(c, "")
	server.Close()
	client.expectEnd()
	client.Close()
	s.server.settle()
}

func (s *routingSuite) TestIdleServerConnectionIsClosedAfterItsTime(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, get)
	began := time.Now()
	server.finish(client)
	server.expectEnd()
	c.Check(time.Since(began) >= time.Second, check.Equals, true)
}

func (s *routingSuite) TestConnectionThatTheServerHasClosedIsNotReused(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, get)
	server.finish(client)
	s.server.keepPooled()
	s.server.closePooled(server)
	client.send(post)
	s.server.accept().serve(client)
}

func (s *routingSuite) TestSurplusBytesAreNeverTakenForTheNextReply(c *check.C) {
	s.start(c, HTTP)
	client, server := s.ask(c, get)
	server.send(ok + "HTTP/1.1 204 No Content\r\n\r\n")
	client.reply(200)
	s.server.keepPooled()
	client.send(get)
	s.server.accept().serve(client)
}

func (s *routingSuite) TestNoConnectionIsKeptWhileReuseIsPaused(c *check.C) {
	s.start(c, HTTP)
	client, before := s.connect(c, get)
	before.serve(client)
	s.server.keepPooled()
	s.server.PauseReuse(time.Hour)
	before.expectEnd()

	client.send(get)
	s.server.accept().serve(client)
	client.send(get)
	s.server.accept().serve(client)
}

func (s *routingSuite) TestWorkGoesToTheBackendWithTheLeastOpen(c *check.C) {
	busy, idle := s.newServer(c), s.newServer(c)
	s.open(c, HTTP, busy.route())
	s.dial(c, get)
	busy.accept().request()
	s.port.Route(Route{To: []*Backend{busy.Backend, idle.Backend}, Wait: longWait})
	for range 4 {
		client := s.dial(c, get)
		idle.accept().serve(client)
		idle.settle()
		idle.pool.pause(0)
	}
	c.Check(busy.hasCaller(), check.Equals, false)
}

func (s *routingSuite) TestAnotherBackendTakesWhatOneRefusesOrDrops(c *check.C) {
	refusing, dying, healthy := s.newRefusingServer(c), s.newServer(c), s.newServer(c)
	s.open(c, HTTP, dying.route())
	client := s.dial(c, get)
	dropped := dying.accept()
	dropped.request()
	s.port.Route(Route{To: []*Backend{refusing.Backend, dying.Backend, healthy.Backend}, Wait: longWait})
	dropped.Close()
	healthy.accept().serve(client)
	c.Check(dying.hasCaller(), check.Equals, false)
}
