package proxy

import (
	"context"
	"errors"
	"net/netip"
	"syscall"
	"time"

	"gopkg.in/check.v1"
)

type addressSuite struct{ fixture }

var _ = check.Suite(&addressSuite{})

// These addresses are only compared, and never connected to.
var (
	pod4, other4 = netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("198.51.100.2")
	pod6         = netip.MustParseAddr("2001:db8::1")
	linkLocal    = netip.MustParseAddr("fe80::1")
)

func (s *addressSuite) TestRemoteClientNeverGetsALoopbackSource(c *check.C) {
	var none netip.Addr
	for i, t := range []struct {
		from         origin
		target, want netip.Addr
		host         []netip.Addr
		found        bool
	}{
		{origin{ipv4, true}, ipv6, none, nil, true},
		{origin{pod4, false}, ipv4, pod4, []netip.Addr{other4}, true},
		{origin{pod4, false}, ipv6, pod6, []netip.Addr{ipv6, linkLocal, pod4, pod6}, true},
		{origin{pod6, false}, ipv4, other4, []netip.Addr{ipv4, other4}, true},
		{origin{linkLocal, false}, ipv6, pod6, []netip.Addr{pod6}, true},
		{origin{pod4, false}, ipv6, none, []netip.Addr{ipv6, linkLocal, pod4}, false},
		{origin{ipv4, false}, ipv4, none, []netip.Addr{ipv4}, false},
	} {
		source, found := t.from.sourceFor(t.target, func() []netip.Addr { return t.host })
		c.Check(source, check.Equals, t.want, check.Commentf("case %d", i))
		c.Check(found, check.Equals, t.found, check.Commentf("case %d", i))
	}
}

func (s *addressSuite) TestKnownTargetsInTheClientsFamilyComeFirst(c *check.C) {
	type list = []netip.Addr
	c.Check(targetsFor(origin{reached: pod4}, nil), check.DeepEquals, list{ipv4, ipv6})
	c.Check(targetsFor(origin{reached: pod6}, list{ipv4, ipv6}), check.DeepEquals, list{ipv6, ipv4})
	c.Check(targetsFor(origin{reached: pod4}, list{ipv6, pod4}), check.DeepEquals, list{pod4, ipv6, ipv4})
}

func (s *addressSuite) TestServerSeesTheChosenSource(c *check.C) {
	server := s.newServer(c)
	source := netip.MustParseAddr("127.0.0.2")
	conn, err := server.dialFrom(context.Background(), source, ipv4, time.Now().Add(patience))
	c.Assert(err, check.IsNil)
	defer conn.Close()
	c.Check(ipOf(server.accept().RemoteAddr()), check.Equals, source)
}

func (s *addressSuite) TestRemoteClientIsRefusedIfTheHostHasOnlyLoopback(c *check.C) {
	hostAddressList.addresses, hostAddressList.readAt = loopbacks, time.Now().Add(longWait)
	defer func() { hostAddressList.readAt = time.Time{} }()
	s.start(c, TCP)
	_, err := s.port.connect(context.Background(), origin{reached: ipv4}, never, nil)
	c.Check(err, check.Equals, WouldLookLocal)
	c.Check(s.server.hasCaller(), check.Equals, false)
	s.expectReports(c, WouldLookLocal)
}

func (s *addressSuite) TestServerThatHasMovedToIPv6IsReached(c *check.C) {
	server := s.newRefusingServer(c)
	server.listen(ipv6)
	s.open(c, HTTP, server.route())
	client := s.dial(c, get)
	server.accept().serve(client)
}

func (s *addressSuite) TestProbeNotesWhereTheServerAccepts(c *check.C) {
	server := s.newRefusingServer(c)
	c.Check(errors.Is(server.Probe(context.Background(), nil), syscall.ECONNREFUSED), check.Equals, true)
	server.listen(ipv6)
	c.Check(server.Probe(context.Background(), nil), check.IsNil)
	c.Check(server.addresses, check.DeepEquals, []netip.Addr{ipv6})
}

func (s *addressSuite) TestPickPortTakesTheBestRangeThatHasRoom(c *check.C) {
	usual := portRange{32768, 60999}
	for _, t := range []struct{ ephemeral, free, want portRange }{
		{portRange{32768, highestPort}, portRange{1, highestPort}, portRange{lowestUncommon, 32767}},
		{portRange{1024, 60999}, portRange{1, highestPort}, portRange{61000, highestPort}},
		{usual, portRange{1, lowestUncommon - 1}, portRange{lowestUnprivileged, lowestUncommon - 1}},
		{usual, usual, usual},
		{portRange{1024, highestPort}, portRange{1, highestPort}, portRange{1024, highestPort}},
	} {
		for range 50 {
			port, err := pickPort(t.ephemeral, func(port int) (bool, error) {
				return port >= t.free.first && port <= t.free.last, nil
			})
			c.Assert(err, check.IsNil)
			c.Assert(port >= t.want.first && port <= t.want.last, check.Equals, true, check.Commentf("%v: %d", t, port))
		}
	}
}

func (s *addressSuite) TestPickPortStopsAtAnError(c *check.C) {
	_, err := pickPort(portRange{32768, 60999}, func(int) (bool, error) { return false, syscall.EMFILE })
	c.Check(err, check.Equals, syscall.EMFILE)
}

func (s *addressSuite) TestPickPortNeverTakesAReservedPort(c *check.C) {
	_, err := PickPort(func(int) bool { return true })
	c.Check(errors.Is(err, syscall.EADDRINUSE), check.Equals, true)
}

func (s *addressSuite) TestPortInUseIsNotFree(c *check.C) {
	isFree, err := IsFree(s.newServer(c).Port())
	c.Assert(err, check.IsNil)
	c.Check(isFree, check.Equals, false)
}
