package servstate

import (
	"context"
	"net"
	"net/netip"

	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/proxy"
)

type privatePortsSuite struct{}

var _ = check.Suite(&privatePortsSuite{})

// lateProber gives the answers that are true if another program binds a port just after the first look at it.
type lateProber struct {
	Prober
	looks int
}

func (p *lateProber) Listeners(*process.Process, int) PortSighting {
	p.looks++
	return PortSighting{IsTaken: p.looks > 1}
}

func (*privatePortsSuite) TestAPortThatIsTakenDuringALookIsNotTrusted(c *check.C) {
	stranger, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	c.Assert(err, check.IsNil)
	defer stranger.Close()
	port := int(netip.MustParseAddrPort(stranger.Addr().String()).Port())
	manager := &Manager{opts: Options{Prober: &lateProber{}}}
	backend := proxy.NewBackend(port, proxy.NewBudget(1024, 0), new(proxy.Meter))
	defer backend.Close()
	starting := &child{manager: manager, privatePorts: []*privatePort{{Backend: backend}}}
	c.Check(starting.confirmPorts(context.Background()), check.Equals, takenError{port})
}
