package phrase

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/url"
	"os"
	"syscall"
	"testing"

	. "gopkg.in/check.v1"
)

func Test(t *testing.T) { TestingT(t) }

type phraseSuite struct{}

var _ = Suite(&phraseSuite{})

func (*phraseSuite) TestAbridge(c *C) {
	c.Check(Abridge("four", 4), Equals, "four")
	c.Check(Abridge("fiver", 4), Equals, "five...")
	c.Check(Abridge("caf\u00e9", 4), Equals, "caf...")
}

func (*phraseSuite) TestJoin(c *C) {
	words := []string{"a", "b", "c"}
	for n, want := range []string{"", "a", "a or b", "a, b or c"} {
		c.Check(Join(words[:n], "or"), Equals, want)
	}
}

func (*phraseSuite) TestWithoutPath(c *C) {
	wrapped := fmt.Errorf("cannot save: %w", &fs.PathError{Op: "open", Path: "/draft", Err: fs.ErrPermission})
	c.Check(WithoutPath(wrapped), Equals, fs.ErrPermission)
	c.Check(WithoutPath(io.EOF), Equals, io.EOF)
	c.Check(WithoutPath(nil), IsNil)
}

func (*phraseSuite) TestConcise(c *C) {
	peer := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 3333}
	self := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 50000}
	refused := &net.OpError{Op: "dial", Addr: peer, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	alert := &net.OpError{Op: "remote error", Err: errors.New("tls: bad certificate")}
	noHost := &net.DNSError{Err: "no such host", Name: "db.local"}
	for want, err := range map[string]error{
		"connection refused at 127.0.0.1:3333": &url.Error{Op: "Get", URL: "http://web/", Err: refused},
		"i/o timeout at 127.0.0.1:3333":        &net.OpError{Op: "dial", Addr: peer, Err: os.ErrDeadlineExceeded},
		"lookup db.local: no such host":        &net.OpError{Op: "dial", Net: "tcp", Err: noHost},
		"remote error: tls: bad certificate":   alert,

		"connection reset by peer at 127.0.0.1:3333": &net.OpError{
			Op: "read", Net: "tcp", Source: self, Addr: peer, Err: os.NewSyscallError("read", syscall.ECONNRESET),
		},
		"cannot reach the proxy: connection refused at 127.0.0.1:3333": &net.OpError{Op: "proxyconnect", Err: refused},
	} {
		c.Check(Concise(err, "web"), Equals, want)
	}
}

func (*phraseSuite) TestConciseLeavesAProgramsOutputAlone(c *C) {
	const text = "exit status 1; dial tcp 127.0.0.1:3333: connect: connection refused"
	c.Check(Concise(errors.New(text), "web"), Equals, text)
}
