package checkstate

import (
	"context"
	"fmt"
	"net"
	"time"

	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"
)

type connectSuite struct{}

var _ = Suite(&connectSuite{})

func (*connectSuite) TestAgreesWithTheDialer(c *C) {
	for _, host := range []string{"127.0.0.1", "[::1]"} {
		listener, err := net.Listen("tcp", host+":0")
		if err != nil {
			c.Logf("this machine cannot listen on %s", host)
			continue
		}
		address := listener.Addr().String()
		c.Check(Connect(context.Background(), address), IsNil)
		c.Check(Connect(context.Background(), fmt.Sprint("localhost:", listener.Addr().(*net.TCPAddr).Port)), IsNil)
		listener.Close()
		_, want := net.Dial("tcp", address)
		c.Check(fmt.Sprint(Connect(context.Background(), address)), Equals, fmt.Sprint(want))
	}
}

func (*connectSuite) TestAFullBacklogIsNoPass(c *C) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	c.Assert(err, IsNil)
	defer unix.Close(fd)
	c.Assert(unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), IsNil)
	c.Assert(unix.Listen(fd, 0), IsNil)
	bound, err := unix.Getsockname(fd)
	c.Assert(err, IsNil)
	address := fmt.Sprint("127.0.0.1:", bound.(*unix.SockaddrInet4).Port)

	// Nothing accepts this connection, so it fills the backlog.
	c.Assert(Connect(context.Background(), address), IsNil)
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	c.Check(Connect(ctx, address), ErrorMatches, ".*timeout")
}
