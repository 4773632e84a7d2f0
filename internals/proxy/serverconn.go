package proxy

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxReplyHeader bounds the headers of a server's reply, with any informational replies before it.
const maxReplyHeader = 1 << 20

var errReplyHeaderTooLarge = errors.New("the reply's headers are too large")

// serverConn is a connection to a server. It holds one of the budget's descriptors until it is closed.
type serverConn struct {
	*net.TCPConn
	backend *Backend
	from    origin
	// isReused means that the connection has been taken from the pool.
	isReused bool
	// idleUntil is when the connection's time in the pool is up.
	idleUntil time.Time

	// The remaining fields are used only in mode http.

	// reader buffers the replies. It is nil until the first request.
	reader *bufio.Reader
	// received counts the bytes of the present reply.
	received int
	// beforeRead is nil until the reply's headers have been read. It is then called before each read from the socket.
	beforeRead func()
}

var (
	readers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}
	writers = sync.Pool{New: func() any { return bufio.NewWriter(nil) }}
)

func (c *serverConn) close() {
	c.Close()
	c.backend.budget.descriptors.give()
	if c.reader != nil {
		c.reader.Reset(nil)
		readers.Put(c.reader)
	}
}

// isUsable reports whether an idle connection can carry another request. It cannot if the server has closed it, as by
// crashing, or has sent more than its last reply.
func (c *serverConn) isUsable() bool {
	if time.Now().After(c.idleUntil) || c.reader.Buffered() > 0 {
		return false
	}
	raw, err := c.SyscallConn()
	if err != nil {
		return false
	}
	var readErr error
	controlErr := raw.Control(func(fd uintptr) {
		var one [1]byte
		_, readErr = unix.Read(int(fd), one[:])
	})
	return controlErr == nil && errors.Is(readErr, unix.EAGAIN)
}

// writeRequest sends a request, and returns when all of its body has been sent. Each piece of the body is sent as soon
// as it has been read.
func (c *serverConn) writeRequest(request *http.Request) error {
	writer := writers.Get().(*bufio.Writer)
	writer.Reset(c.TCPConn)
	defer writers.Put(writer)
	defer writer.Reset(nil)
	if err := request.Write(writer); err != nil {
		return err
	}
	return writer.Flush()
}

// expectReply readies the connection for the reply to a new request.
func (c *serverConn) expectReply() {
	c.received = 0
	c.beforeRead = nil
	if c.reader == nil {
		c.reader = readers.Get().(*bufio.Reader)
		c.reader.Reset(c)
	}
}

// Read is how the reader gets a reply's bytes from the socket.
func (c *serverConn) Read(buffer []byte) (int, error) {
	switch {
	case c.beforeRead != nil:
		c.beforeRead()
	case c.received > maxReplyHeader:
		return 0, errReplyHeaderTooLarge
	}
	n, err := c.TCPConn.Read(buffer)
	c.received += n
	return n, err
}
