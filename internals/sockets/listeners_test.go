package sockets

import (
	"net"
	"net/netip"
	"slices"

	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/proc"
)

type listenersSuite struct{}

var _ = check.Suite(&listenersSuite{})

func (*listenersSuite) TestAgreesWithProc(c *check.C) {
	for _, host := range []string{"127.0.0.1", "127.0.0.2", "::1"} {
		addr := netip.MustParseAddr(host)
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
		if err != nil && addr.Is6() {
			c.Skip("there is no IPv6 loopback")
		}
		c.Assert(err, check.IsNil)
		defer listener.Close()
		// The server's end of a connection has the same address, and must not be listed.
		conn, err := net.Dial("tcp", listener.Addr().String())
		c.Assert(err, check.IsNil)
		defer conn.Close()

		port := int(netip.MustParseAddrPort(listener.Addr().String()).Port())
		atAddress := func(found []proc.Socket, err error) []proc.Socket {
			c.Assert(err, check.IsNil)
			return slices.DeleteFunc(found, func(s proc.Socket) bool { return s.Addr != addr || s.Port != port })
		}
		found := atAddress(TCPListeners())
		c.Check(found, check.HasLen, 1)
		c.Check(found, check.DeepEquals, atAddress(proc.TCPListeners()))
	}
}
