package tests

import (
	"net/netip"
	"strings"

	. "gopkg.in/check.v1"
)

// proxyRemoteSuite tests that a server never takes a remote client for a local one.
type proxyRemoteSuite struct{ fixture }

var _ = suite(&proxyRemoteSuite{})

func (s *proxyRemoteSuite) TestOnlyALocalClientLooksLocal(c *C) {
	needIPv6(c)
	for _, mode := range []string{"http", "tcp"} {
		for _, serverHost := range []string{"127.0.0.1", "[::1]", "[::]"} {
			w := s.runInNetwork(c, mode, serverHost, "", remoteIPv4, remoteIPv6)
			// The local clients go first, so that the daemon has idle connections from loopback that it could misuse.
			for _, j := range []journey{localIPv4, localIPv6, remoteIPv4, remoteIPv6} {
				peerText, forwardedFor, _ := strings.Cut(must(w.connectOn(j).get("/peer"))(c), " ")
				peer := must(netip.ParseAddrPort(peerText))(c).Addr()
				from := netip.MustParseAddr(j.from)
				about := Commentf("mode %s: the server on %s saw %s as %s", mode, serverHost, from, peer)
				c.Check(peer.IsLoopback(), Equals, from.IsLoopback(), about)
				if peer.Is4() == from.Is4() {
					c.Check(peer.String(), Equals, j.to, about)
				}
				if mode == "http" {
					c.Check(forwardedFor, Equals, j.from, about)
				}
			}
		}
	}
}

func (s *proxyRemoteSuite) TestAClientThatCouldOnlyLookLocalIsRefused(c *C) {
	needIPv6(c)
	for _, mode := range []string{"http", "tcp"} {
		for serverHost, remote := range map[string]journey{"[::1]": remoteIPv4, "127.0.0.1": remoteIPv6} {
			w := s.runInNetwork(c, mode, serverHost, "", remote)
			must(w.connectOn(localIPv4).get("/peer"))(c)
			seen, err := w.connectOn(remote).get("/peer")
			c.Check(err, NotNil, Commentf("mode %s: the server on %s saw %s", mode, serverHost, seen))
			w.untilWarned("has turned a remote client away")
		}
	}
}
