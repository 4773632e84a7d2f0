package tests

import (
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// heldSocketsSuite tests servers that misuse a held socket, or do not use it at all. A held socket is
// one that the daemon opens for a service's "listen" key, and passes to each process of the service.
type heldSocketsSuite struct{ fixture }

var _ = suite(&heldSocketsSuite{})

// socketBreaker is a Python server that answers each client with $V. At SIGTERM it runs its argument as Python
// code, which the tests use to break the held socket.
const socketBreaker = `
import os, signal, socket, sys, time
held = socket.socket(fileno=3)
def leave(*_):
    exec(sys.argv[1])
    os._exit(0)
signal.signal(signal.SIGTERM, leave)
socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"READY=1", os.environ["NOTIFY_SOCKET"].replace("@", "\0", 1))
while True:
    try:
        with held.accept()[0] as client:
            client.send(os.environ["V"].encode())
    except OSError:
        time.sleep(0.01)
`

// greeting returns what a server sends on a new connection, or the text of the error.
func greeting(network, address string) string {
	conn, err := net.Dial(network, address)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	text, _ := io.ReadAll(conn)
	return string(text)
}

func (s *heldSocketsSuite) TestASocketThatALeavingServerRuinsIsMended(c *C) {
	needPrograms(c, "python3")
	const shutDown, unlink = "held.shutdown(socket.SHUT_RDWR)", "os.unlink(held.getsockname())"
	for _, t := range []struct {
		network, ruin string
		// restarts is the number of restarts expected under start-first. It is 2 where the socket must be
		// replaced, because only a new process can be passed the new socket.
		restarts int
	}{{"tcp", shutDown, 1}, {"unix", unlink, 1}, {"unix", shutDown, 2}} {
		for _, order := range []string{"stop-first", "jobs-first", "start-first"} {
			c.Logf("%v under %s", t, order)
			address := ""
			keys := "listen: [$WORK/web.sock]"
			if t.network == "tcp" {
				address = fmt.Sprint("127.0.0.1:", freePort(c))
				keys = fmt.Sprintf("ports: {p: %q}, listen: [p]", address)
			}
			d := s.newDaemon(c, fmt.Sprintf(`
				services:
				  web: {override: replace, startup: enabled, command: "python3 server.py %s", environment: {V: old},
				        ready: {notify: true}, backoff-delay: 10ms, update: {order: %s}, %s}`, t.ruin, order, keys))
			d.write("server.py", socketBreaker)
			if t.network == "unix" {
				address = d.path("web.sock")
			}
			d.start().settle().add("new", "services: {web: {override: merge, environment: {V: new}}}")
			d.try(d.Replan(d.ctx))
			// The test asks for no status until the new process answers, as a status request also repairs the socket.
			d.until("the new process answers", func() bool {
				return len(d.children()) == 1 && greeting(t.network, address) == "new"
			})
			d.untilStatus(client.StateOK)
			c.Check(d.restarts("web"), Equals, map[bool]int{true: t.restarts, false: 1}[order == "start-first"])
			d.stop()
		}
	}
}

func (s *heldSocketsSuite) TestAStatusRequestPutsARemovedFileBack(c *C) {
	d := s.run(c, "services:"+idler("web", "listen: [$WORK/run/web.sock], backoff-delay: 10ms"))
	for restarts, remove := range []string{"run/web.sock", "run"} {
		c.Assert(os.RemoveAll(d.path(remove)), IsNil)
		d.until("the socket is back", func() bool {
			status := must(d.Status(d.ctx))(c).Status
			_, err := os.Stat(d.path("run/web.sock"))
			return err == nil && status == client.StateOK && d.restarts("web") == restarts
		})
	}
	c.Check(d.cli("history"), Contains, "was shut down or removed")
}

func (s *heldSocketsSuite) TestClientsThatNobodyAcceptsAreReported(c *C) {
	address := fmt.Sprint("127.0.0.1:", freePort(c))
	d := s.run(c, "services:"+idler("tcp", fmt.Sprintf("ports: {p: %q}, listen: [p]", address))+
		idler("unix", "listen: [$WORK/web.sock]")+idler("unused", "listen: [$WORK/unused.sock]"))
	defer must(net.Dial("tcp", address))(c).Close()
	defer must(net.Dial("unix", d.path("web.sock")))(c).Close()
	for _, name := range []string{"tcp", "unix"} {
		c.Check(d.untilReason(name, "a wrapper that forks").Status, Equals, client.StateDegraded)
		c.Check(d.service(name).Notes, DeepEquals, []string{"clients wait"})
	}
	c.Check(must(d.Status(d.ctx))(c).Reasons, HasLen, 2)
	d.untilWarned("has clients waiting")

	d.add("fix", "services: {tcp: {override: merge, command: $COOPERATIVE 1}, unix: {override: remove}}")
	d.replan()
	d.untilStatus(client.StateOK)
}

func (s *heldSocketsSuite) TestAnotherProgramAtTheSocketsPathIsReported(c *C) {
	d := s.run(c, "services:"+idler("web", "listen: [$WORK/web.sock]"))
	// A rename leaves no moment in which the daemon could put its own file back.
	stranger := must(net.Listen("unix", d.path("stranger.sock")))(c)
	defer stranger.Close()
	c.Assert(os.Rename(d.path("stranger.sock"), d.path("web.sock")), IsNil)
	c.Check(d.untilReason("web", "another program has taken the path").Status, Equals, client.StateDegraded)
	c.Assert(stranger.Close(), IsNil)
	d.untilStatus(client.StateOK)
}

func (s *heldSocketsSuite) TestAServerThatClosesItsSocketIsToldApart(c *C) {
	d := s.run(c, `
		services:
		  closes: {override: replace, startup: enabled, command: "sh -c 'exec sleep 600 3<&-'", listen: [$WORK/a.sock]}
		  keeps: {override: replace, startup: enabled, command: sleep 600, listen: [$WORK/b.sock]}`)
	defer must(net.Dial("unix", d.path("a.sock")))(c).Close()
	defer must(net.Dial("unix", d.path("b.sock")))(c).Close()
	c.Check(d.untilReason("closes", "none of its processes has open").Status, Equals, client.StateDegraded)
	c.Check(d.untilReason("keeps", "no process has accepted one").Status, Equals, client.StateDegraded)
}

func (s *heldSocketsSuite) TestAServerThatBindsItsHeldPortIsToldWhoHasIt(c *C) {
	port := freePort(c)
	d := s.run(c, fmt.Sprintf(`
		services:
		  web: {override: replace, startup: enabled, command: "$WEBHOOK %d",
		        ports: {p: "127.0.0.1:%[1]d"}, listen: [p]}`, port))
	d.untilReason("web", fmt.Sprintf("the daemon holds 127.0.0.1:%d/tcp", port))
}

func (s *heldSocketsSuite) TestAPortThatIsBusyAtBootIsRetried(c *C) {
	address := fmt.Sprint("127.0.0.1:", freePort(c))
	stranger := must(net.Listen("tcp", address))(c)
	d := s.run(c, "services:"+idler("web", fmt.Sprintf("ports: {p: %q}, listen: [p], backoff-limit: 100ms", address))+
		idler("after", "requires: [web]"))
	c.Check(d.untilReason("web", "address already in use").Status, Equals, client.StateDegraded)
	stranger.Close()
	d.untilStatus(client.StateOK)
}

func (s *heldSocketsSuite) TestNonblockingFollowsTheConfig(c *C) {
	d := s.run(c, "services:"+idler("web", "listen: [$WORK/web.sock]"))
	for _, nonblocking := range []bool{false, true, false} {
		d.add("flag", fmt.Sprintf("services: {web: {override: merge, listen-nonblocking: %t}}", nonblocking))
		d.replan()
		info := must(must(procfs.NewProc(d.service("web").PID))(c).FDInfo("3"))(c)
		flags := must(strconv.ParseUint(strings.TrimSpace(info.Flags), 8, 32))(c)
		c.Check(flags&unix.O_NONBLOCK != 0, Equals, nonblocking)
	}
	c.Check(d.restarts("web"), Equals, 2)
}

func (s *heldSocketsSuite) TestOnlyOneServiceMayPairTheTwoFamilies(c *C) {
	d := s.run(c, `services: {web: {override: replace, command: x, ports: {four: "0.0.0.0:80", six: "[::]:80"}}}`)
	for _, layer := range []string{
		`services: {web: {override: merge, ports: {again: "[::]:80"}}}`,
		`services: {web: {override: merge, ports: {four: 80}}}`,
		`services:
		   web: {override: merge, ports: {six: null}}
		   b: {override: replace, command: x, ports: {p: "[::]:80"}}`,
		`services: {b: {override: replace, command: x, ports: {p: "[::1]:80"}}}`,
	} {
		c.Check(d.tryAdd("more", layer), ErrorMatches, ".*overlaps.*", Commentf("%s", layer))
	}
}
