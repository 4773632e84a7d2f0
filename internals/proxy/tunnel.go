package proxy

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// errTunnelEnded tells ReverseProxy that the exchange is over, and needs no further reply.
var errTunnelEnded = errors.New("the upgraded connection has ended")

// tunnel passes on a server's "101 Switching Protocols", as for a websocket, and then relays the connection until it
// ends. ReverseProxy could do this too, but would hold two large buffers for each idle connection.
func (x *exchange) tunnel(reply *http.Response) error {
	if reply.Request.Header.Get("Upgrade") == "" || !x.upload.isFinished() {
		return errBadReply
	}
	x.client.stopWatching()
	_, buffered, err := http.NewResponseController(x.writer).Hijack()
	if err != nil {
		return err
	}
	defer x.client.closeNow()
	x.noteReply(reply)
	x.server.backend.meter.count(x.outcome, x.sentAt)
	x.outcome = notCounted

	// An error in writing stays with the buffer, and Flush returns it.
	_, _ = fmt.Fprintf(buffered, "HTTP/1.1 %s\r\n", reply.Status)
	_ = reply.Header.Write(buffered)
	_, _ = buffered.WriteString("\r\n")
	// Either side may have sent its first message together with its headers.
	err = cmp.Or(
		copyBuffered(buffered, x.server.reader),
		buffered.Flush(),
		copyBuffered(x.server.TCPConn, buffered.Reader),
		x.client.SetDeadline(time.Time{}),
	)
	if err != nil {
		// As in relay, the failure of one connection must not look like an orderly end to the other.
		abort(x.client.TCPConn)
		abort(x.server.TCPConn)
		return errTunnelEnded
	}
	relay(x.client.TCPConn, x.server)
	return errTunnelEnded
}

func copyBuffered(to io.Writer, from *bufio.Reader) error {
	if from.Buffered() == 0 {
		// Even an empty write fails on a connection that has been half-closed.
		return nil
	}
	// The bytes are in the buffer, so Peek cannot fail.
	early, _ := from.Peek(from.Buffered())
	_, err := to.Write(early)
	return err
}
