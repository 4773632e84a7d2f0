package portstate

import (
	"net/netip"
	"testing"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/proc"
)

func Test(t *testing.T) { TestingT(t) }

type portSuite struct{}

var _ = Suite(&portSuite{})

func tcp(address string, uid int) socket {
	at := netip.MustParseAddrPort(address)
	return socket{proc.Socket{Addr: at.Addr(), Port: int(at.Port()), UID: uid}, plan.TCP}
}

// holds returns a scan in which the service "web" holds the sockets.
func holds(sockets ...socket) *scan {
	return &scan{holdings: map[string]*holding{"web": {sockets: sockets}}}
}

func (*portSuite) TestState(c *C) {
	// hidden returns a scan in which "web" runs as user 7, and the daemon may not read its descriptors.
	hidden := func(unclaimed ...socket) *scan {
		return &scan{holdings: map[string]*holding{"web": {hiddenUIDs: []int{7}}}, unclaimed: unclaimed}
	}
	for _, t := range []struct {
		promise string
		scan    *scan
		want    client.PortState
	}{
		{"one port of a range is enough", holds(tcp("127.0.0.1:85", 0)), client.PortListening},
		{"a wildcard address includes the declared address", holds(tcp("[::]:80", 0)), client.PortListening},
		{"another address does not count", holds(tcp("[::1]:80", 0)), client.PortClosed},
		{"another port does not count", holds(tcp("127.0.0.1:91", 0)), client.PortClosed},
		{"a stopped service holds nothing", &scan{procUnusable: true}, client.PortClosed},
		{"without /proc nothing is known", &scan{procUnusable: true, holdings: holds().holdings}, client.PortUnknown},
		{"an unreadable service is matched by uid", hidden(tcp("0.0.0.0:80", 7)), client.PortListening},
		{"an unreadable service may have bound the port as root", hidden(tcp("0.0.0.0:80", 0)), client.PortUnknown},
		{"an unreadable service cannot hold a port that nobody holds", hidden(), client.PortClosed},
	} {
		declared := plan.Port{Host: "127.0.0.1", First: 80, Last: 90, Protocol: plan.TCP}
		c.Check(t.scan.state("web", declared), Equals, t.want, Commentf(t.promise))
	}
}

// The scan is made up, so a diagnosis that read /proc again would not match.
func (*portSuite) TestDiagnosesShareOneScan(c *C) {
	m := New(nil, func() []client.PortInfo { return nil })
	m.newest["web"] = startedGroup{7, time.Now().Add(-time.Hour)}
	m.lastScan = holds(
		tcp("127.0.0.1:4443", 0), tcp("[::1]:4443", 0), tcp("0.0.0.0:80", 0),
		tcp("[::1]:90", 0), tcp("127.0.0.1:90", 0),
	)
	m.scannedAt = time.Now()
	for endpoint, want := range map[string]string{
		"localhost:3333":   "listens on 80, 90 and 4443, not 3333",
		"[::1]:80":         "listens on 0.0.0.0:80, not [::1]:80",
		"127.0.0.1:80":     "",
		"127.0.0.1:90":     "",
		"example.com:3333": "",
		"192.0.2.77:3333":  "",
	} {
		c.Check(m.Diagnose("web", endpoint, false), Equals, want, Commentf(endpoint))
	}
	m.GroupChanged("web", 7, true)
	c.Check(m.Diagnose("web", "localhost:3333", false), Equals, "")
}
