package sockets

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/plan"
)

func Test(t *testing.T) { check.TestingT(t) }

type tableSuite struct{ table *Table }

var _ = check.Suite(&tableSuite{})

var ctx = context.Background()

func (s *tableSuite) SetUpTest(*check.C)    { s.table = new(Table) }
func (s *tableSuite) TearDownTest(*check.C) { s.table.Close(ctx) }

// taken returns a loopback port that is in use, and the listener that holds it.
func taken(c *check.C) (plan.Socket, net.Listener) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	c.Assert(err, check.IsNil)
	port := listener.Addr().(*net.TCPAddr).Port
	address := plan.Port{Host: "127.0.0.1", First: port, Last: port, Protocol: plan.TCP}
	return plan.Socket{Name: "http", Port: address}, listener
}

// free returns a loopback port that is not in use.
func free(c *check.C) plan.Socket {
	want, listener := taken(c)
	listener.Close()
	return want
}

func at(path string) plan.Socket { return plan.Socket{Name: "unix", Path: path} }

func connect(w plan.Socket) (net.Conn, error) {
	if w.Path != "" {
		return net.Dial("unix", w.Path)
	}
	return net.Dial("tcp", net.JoinHostPort(w.Port.Host, w.Port.Numbers()))
}

func accept(c *check.C, held *Held) {
	conn, _, err := unix.Accept(held.fd)
	c.Assert(err, check.IsNil)
	unix.Close(conn)
}

func dial(w plan.Socket) error {
	conn, err := connect(w)
	if err == nil {
		conn.Close()
	}
	return err
}

func (s *tableSuite) open(c *check.C, want ...plan.Socket) *Held {
	sockets, err := s.table.Open(ctx, "web", want, nil)
	c.Assert(err, check.IsNil)
	c.Assert(sockets, check.HasLen, len(want))
	return sockets[0]
}

func (s *tableSuite) TestSocketsAreHeldUntilDropped(c *check.C) {
	port, path := free(c), at(c.MkDir()+"/new/web.sock")
	c.Check(s.open(c, port, path), check.Equals, s.open(c, port))
	info, err := os.Stat(path.Path)
	c.Assert(err, check.IsNil)
	c.Check(info.Mode().Perm(), check.Equals, os.FileMode(0o666))
	s.table.Keep(ctx, "other", nil)
	c.Check(dial(path), check.IsNil)

	s.table.Keep(ctx, "web", []string{port.Address()})
	c.Check(dial(port), check.IsNil)
	c.Check(dial(path), check.ErrorMatches, ".*no such file or directory")
	s.table.Keep(ctx, "web", nil)
	c.Check(dial(port), check.ErrorMatches, ".*connection refused")
}

func (s *tableSuite) TestATakenAddressChangesNothing(c *check.C) {
	busy, listener := taken(c)
	defer listener.Close()
	old, fresh := free(c), at(c.MkDir()+"/web.sock")
	s.open(c, old)
	_, err := s.table.Open(ctx, "web", []plan.Socket{old, fresh, busy}, nil)
	c.Check(err, check.DeepEquals, &Error{Address: busy.Address(), Err: syscall.EADDRINUSE})
	c.Check(dial(old), check.IsNil)
	c.Check(dial(fresh), check.NotNil)

	_, err = s.table.Open(ctx, "other", []plan.Socket{old}, nil)
	c.Check(err, check.ErrorMatches, `cannot listen on .*: address already in use by service "web"`)
	c.Check(errors.Unwrap(err), check.Equals, syscall.EADDRINUSE)
}

func (s *tableSuite) TestAUDPPortIsNotShared(c *check.C) {
	port := free(c)
	port.Port.Protocol = plan.UDP
	s.open(c, port)
	// This is the same address under another name, so only the kernel can notice the conflict.
	port.Port.Host = "localhost"
	_, err := s.table.Open(ctx, "other", []plan.Socket{port}, nil)
	c.Check(errors.Unwrap(err), check.Equals, syscall.EADDRINUSE)
}

func needIPv6(c *check.C) {
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		c.Skip("there is no IPv6")
	}
	probe.Close()
}

func (s *tableSuite) TestEachFamilyCanHaveItsOwnSocket(c *check.C) {
	needIPv6(c)
	four := free(c)
	six := four
	four.Port.Host = "0.0.0.0"
	six.Port.Host = "::"
	six.IPv6Only = true
	s.open(c, six, four)
	s.table.Keep(ctx, "web", []string{six.Address()})
	four.Port.Host = "127.0.0.1"
	six.Port.Host = "::1"
	c.Check(dial(four), check.ErrorMatches, ".*connection refused")
	c.Check(dial(six), check.IsNil)
}

func (s *tableSuite) TestNoHostIsBothFamilies(c *check.C) {
	needIPv6(c)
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
	_, err = s.table.Open(ctx, "web", []plan.Socket{path}, nil)
	c.Check(errors.Unwrap(err), check.Equals, syscall.EADDRINUSE)
	listener.SetUnlinkOnClose(false)
	listener.Close()
	s.open(c, path)
	c.Check(dial(path), check.IsNil)

	file := at(c.MkDir() + "/data")
	c.Assert(os.WriteFile(file.Path, nil, 0o600), check.IsNil)
	_, err = s.table.Open(ctx, "web", []plan.Socket{file}, nil)
	c.Check(err, check.ErrorMatches, ".*a file that is not a socket is in the way")
	c.Check(os.Remove(file.Path), check.IsNil)
}

func (s *tableSuite) TestWhatAServerUndidIsMended(c *check.C) {
	port, path := free(c), at(c.MkDir()+"/web.sock")
	c.Assert(unix.Shutdown(s.open(c, port, path).fd, unix.SHUT_RDWR), check.IsNil)
	c.Assert(os.Remove(path.Path), check.IsNil)
	s.open(c, port, path)
	c.Check(dial(port), check.IsNil)
	c.Check(dial(path), check.IsNil)
}

func (s *tableSuite) TestATCPShutdownAndARemovedFileAreMendedInPlace(c *check.C) {
	port, path := free(c), at(c.MkDir()+"/web.sock")
	tcp, local := s.open(c, port), s.open(c, path)
	c.Assert(unix.Shutdown(tcp.fd, unix.SHUT_RDWR), check.IsNil)
	c.Assert(os.Remove(path.Path), check.IsNil)
	c.Assert(s.table.Mend(ctx, "web"), check.IsNil)
	for _, held := range []*Held{tcp, local} {
		c.Check(held.Lost(), check.Equals, false)
		c.Assert(dial(held.spec), check.IsNil)
		accept(c, held)
	}

	s.table.Keep(ctx, "web", nil)
	left, err := os.ReadDir(filepath.Dir(path.Path))
	c.Assert(err, check.IsNil)
	c.Check(left, check.HasLen, 0)
}

func (s *tableSuite) TestASocketBeyondRepairIsLostAndOpenedAgain(c *check.C) {
	shutDown, removed, udp := at(c.MkDir()+"/a.sock"), at(c.MkDir()+"/run/b.sock"), free(c)
	udp.Port.Protocol = plan.UDP
	ruined := []*Held{s.open(c, shutDown), s.open(c, removed), s.open(c, udp)}
	c.Assert(unix.Shutdown(ruined[0].fd, unix.SHUT_RDWR), check.IsNil)
	c.Assert(os.RemoveAll(filepath.Dir(removed.Path)), check.IsNil)
	// Shutting down an unconnected UDP socket returns an error, and yet takes effect.
	c.Assert(unix.Shutdown(ruined[2].fd, unix.SHUT_RDWR), check.Equals, unix.ENOTCONN)
	c.Assert(s.table.Mend(ctx, "web"), check.IsNil)
	for _, held := range ruined {
		c.Check(held.Lost(), check.Equals, true, check.Commentf("%s", held.Address()))
		c.Check(s.table.at(held.Address()).Lost(), check.Equals, false)
	}
	c.Check(dial(shutDown), check.IsNil)
	c.Check(dial(removed), check.IsNil)
}

func (s *tableSuite) TestAServerThatBindsThePathItselfIsLeftAlone(c *check.C) {
	path := at(c.MkDir() + "/web.sock")
	held := s.open(c, path)
	c.Assert(os.Remove(path.Path), check.IsNil)
	own, err := net.Listen("unix", path.Path)
	c.Assert(err, check.IsNil)
	defer own.Close()
	c.Assert(s.table.Mend(ctx, "web"), check.IsNil)
	c.Check(held.Lost(), check.Equals, false)
	c.Check(held.file.isAt(path.Path), check.Equals, false)
}

func (s *tableSuite) TestNewDirectoriesIgnoreTheUmask(c *check.C) {
	root := c.MkDir()
	defer unix.Umask(unix.Umask(0o077))
	c.Assert(os.Chmod(root, 0o700), check.IsNil)
	s.open(c, at(root+"/run/web/web.sock"))
	for dir, mode := range map[string]os.FileMode{"": 0o700, "/run": 0o755, "/run/web": 0o755} {
		info, err := os.Stat(root + dir)
		c.Assert(err, check.IsNil)
		c.Check(info.Mode().Perm(), check.Equals, mode, check.Commentf("%q", dir))
	}
}

func (s *tableSuite) TestConnectionsInheritNoDelay(c *check.C) {
	held := s.open(c, free(c))
	c.Assert(dial(held.spec), check.IsNil)
	conn, _, err := unix.Accept(held.fd)
	c.Assert(err, check.IsNil)
	defer unix.Close(conn)
	noDelay, err := unix.GetsockoptInt(conn, unix.IPPROTO_TCP, unix.TCP_NODELAY)
	c.Assert(err, check.IsNil)
	c.Check(noDelay, check.Equals, 1)
}

func (s *tableSuite) TestALinkInPlaceOfTheSocketDoesNotOpenUpItsTarget(c *check.C) {
	dir := c.MkDir()
	held := s.open(c, at(dir+"/web.sock"))
	c.Assert(os.WriteFile(dir+"/private", nil, 0o600), check.IsNil)
	c.Assert(os.Remove(dir+"/web.sock"), check.IsNil)
	c.Assert(os.Symlink(dir+"/private", dir+"/web.sock"), check.IsNil)

	c.Check(held.file.allowEveryone(), check.Equals, errLost)
	info, err := os.Stat(dir + "/private")
	c.Assert(err, check.IsNil)
	c.Check(info.Mode().Perm(), check.Equals, os.FileMode(0o600))
}
