package sockets

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"gopkg.in/check.v1"
)

func Test(t *testing.T) { check.TestingT(t) }

type tableSuite struct{ table *Table }

var _ = check.Suite(&tableSuite{})

func (s *tableSuite) SetUpTest(*check.C)    { s.table = new(Table) }
func (s *tableSuite) TearDownTest(*check.C) { s.table.Close() }

// taken returns a port, and the listener that holds it.
func taken(c *check.C) (Want, net.Listener) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	c.Assert(err, check.IsNil)
	return Want{Name: "http", Address: listener.Addr().String(), Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port}, listener
}

func free(c *check.C) Want {
	want, listener := taken(c)
	listener.Close()
	return want
}

func at(path string) Want { return Want{Name: "unix", Address: path, Path: path} }

func dial(w Want) error {
	network := "tcp"
	if w.Path != "" {
		network = "unix"
	}
	conn, err := net.Dial(network, w.Address)
	if err == nil {
		conn.Close()
	}
	return err
}

func (s *tableSuite) open(c *check.C, want ...Want) (fd int) {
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

	s.table.Keep("web", []string{port.Address})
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
	_, err := s.table.Open("web", []Want{old, fresh, busy}, nil)
	c.Check(err, check.DeepEquals, &Error{Want: busy, Err: syscall.EADDRINUSE})
	c.Check(dial(old), check.IsNil)
	c.Check(dial(fresh), check.NotNil)

	_, err = s.table.Open("other", []Want{old}, nil)
	c.Check(err, check.ErrorMatches, `cannot listen on .*: address already in use by service "web"`)
	c.Check(errors.Unwrap(err), check.Equals, syscall.EADDRINUSE)
}

func (s *tableSuite) TestAUDPPortIsNotShared(c *check.C) {
	port := free(c)
	port.UDP = true
	s.open(c, port)
	port.Address = "the same by another name"
	_, err := s.table.Open("other", []Want{port}, nil)
	c.Check(errors.Unwrap(err), check.Equals, syscall.EADDRINUSE)
}

func (s *tableSuite) TestNoHostIsBothFamilies(c *check.C) {
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		c.Skip("there is no IPv6")
	}
	probe.Close()
	port := free(c)
	port.Host = ""
	s.open(c, port)
	c.Check(dial(port), check.IsNil)
	c.Check(dial(Want{Address: fmt.Sprint("[::1]:", port.Port)}), check.IsNil)
}

func (s *tableSuite) TestOnlyAStaleFileIsReplaced(c *check.C) {
	path := at(c.MkDir() + "/web.sock")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path.Path})
	c.Assert(err, check.IsNil)
	_, err = s.table.Open("web", []Want{path}, nil)
	c.Check(errors.Unwrap(err), check.Equals, syscall.EADDRINUSE)
	listener.SetUnlinkOnClose(false)
	listener.Close()
	s.open(c, path)
	c.Check(dial(path), check.IsNil)

	file := at(c.MkDir() + "/data")
	c.Assert(os.WriteFile(file.Path, nil, 0o600), check.IsNil)
	_, err = s.table.Open("web", []Want{file}, nil)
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
