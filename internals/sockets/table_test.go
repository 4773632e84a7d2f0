package sockets

import (
	"errors"
	"net"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/plan"
)

func Test(t *testing.T) { check.TestingT(t) }

type tableSuite struct{ table *Table }

var _ = check.Suite(&tableSuite{})

func (s *tableSuite) SetUpTest(*check.C)    { s.table = new(Table) }
func (s *tableSuite) TearDownTest(*check.C) { s.table.Close() }

// taken returns a port, and the listener that holds it.
func taken(c *check.C) (plan.Socket, net.Listener) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	c.Assert(err, check.IsNil)
	port := listener.Addr().(*net.TCPAddr).Port
	return plan.Socket{Name: "http", Port: plan.Port{Host: "127.0.0.1", First: port, Last: port, Protocol: plan.TCP}}, listener
}

func free(c *check.C) plan.Socket {
	want, listener := taken(c)
	listener.Close()
	return want
}

func at(path string) plan.Socket { return plan.Socket{Name: "unix", Path: path} }

func dial(w plan.Socket) error {
	network, address := "tcp", net.JoinHostPort(w.Port.Host, w.Port.Numbers())
	if w.Path != "" {
		network, address = "unix", w.Path
	}
	conn, err := net.Dial(network, address)
	if err == nil {
		conn.Close()
	}
	return err
}

func (s *tableSuite) open(c *check.C, want ...plan.Socket) (fd int) {
	sockets, err := s.table.Open("web", want, nil)
	c.Assert(err, check.IsNil)
	c.Assert(sockets, check.HasLen, len(want))
	return sockets[0].FD
}

func (s *tableSuite) TestSocketsAreHeldUntilDropped(c *check.C) {
	port, path := free(c), at(c.MkDir()+"/new/web.sock")
	c.Check(s.open(c, port, path), check.Equals, s.open(c, port))
	info, err := os.Stat(path.Path)
	c.Assert(err, check.IsNil)
	c.Check(info.Mode().Perm(), check.Equals, os.FileMode(0o666))
	s.table.Keep("other", nil)
	c.Check(dial(path), check.IsNil)

	s.table.Keep("web", []string{port.Address()})
	c.Check(dial(port), check.IsNil)
	c.Check(dial(path), check.ErrorMatches, ".*no such file or directory")
	s.table.Keep("web", nil)
	c.Check(dial(port), check.ErrorMatches, ".*connection refused")
}

func (s *tableSuite) TestATakenAddressChangesNothing(c *check.C) {
	busy, listener := taken(c)
	defer listener.Close()
	old, fresh := free(c), at(c.MkDir()+"/web.sock")
	s.open(c, old)
	_, err := s.table.Open("web", []plan.Socket{old, fresh, busy}, nil)
	c.Check(err, check.DeepEquals, &Error{Address: busy.Address(), Err: syscall.EADDRINUSE})
	c.Check(dial(old), check.IsNil)
	c.Check(dial(fresh), check.NotNil)

	_, err = s.table.Open("other", []plan.Socket{old}, nil)
	c.Check(err, check.ErrorMatches, `cannot listen on .*: address already in use by service "web"`)
	c.Check(errors.Unwrap(err), check.Equals, syscall.EADDRINUSE)
}

func (s *tableSuite) TestAUDPPortIsNotShared(c *check.C) {
	port := free(c)
	port.Port.Protocol = plan.UDP
	s.open(c, port)
	port.Port.Host = "localhost" // the same by another name
	_, err := s.table.Open("other", []plan.Socket{port}, nil)
	c.Check(errors.Unwrap(err), check.Equals, syscall.EADDRINUSE)
}

func (s *tableSuite) TestNoHostIsBothFamilies(c *check.C) {
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		c.Skip("there is no IPv6")
	}
	probe.Close()
	port := free(c)
	port.Port.Host = ""
	s.open(c, port)
	c.Check(dial(port), check.IsNil)
	port.Port.Host = "::1"
	c.Check(dial(port), check.IsNil)
}

func (s *tableSuite) TestOnlyAStaleFileIsReplaced(c *check.C) {
	path := at(c.MkDir() + "/web.sock")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path.Path})
	c.Assert(err, check.IsNil)
	_, err = s.table.Open("web", []plan.Socket{path}, nil)
	c.Check(errors.Unwrap(err), check.Equals, syscall.EADDRINUSE)
	listener.SetUnlinkOnClose(false)
	listener.Close()
	s.open(c, path)
	c.Check(dial(path), check.IsNil)

	file := at(c.MkDir() + "/data")
	c.Assert(os.WriteFile(file.Path, nil, 0o600), check.IsNil)
	_, err = s.table.Open("web", []plan.Socket{file}, nil)
	c.Check(err, check.ErrorMatches, ".*a file that is not a socket is in the way")
	c.Check(os.Remove(file.Path), check.IsNil)
}

func (s *tableSuite) TestWhatAServerUndidIsMended(c *check.C) {
	port, path := free(c), at(c.MkDir()+"/web.sock")
	c.Assert(unix.Shutdown(s.open(c, port, path), unix.SHUT_RDWR), check.IsNil)
	c.Assert(os.Remove(path.Path), check.IsNil)
	s.open(c, port, path)
	c.Check(dial(port), check.IsNil)
	c.Check(dial(path), check.IsNil)
}
