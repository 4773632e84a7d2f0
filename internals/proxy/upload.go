package proxy

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// continueTime is how long the body of a request with "Expect: 100-continue" waits for the server to ask for it. A
	// server that does not know the header never asks.
	continueTime = time.Second
	// catchUpTime is how long a reply waits for the rest of its request. Many servers reply without reading a small
	// body, and that body is only a moment behind.
	catchUpTime = 20 * time.Millisecond
)

var errUploadEnded = errors.New("the reply has ended before the request")

// upload sends a request that has a body. It runs beside the reading of the reply, as a server may reply before it
// has read all, or while it does. The methods that an exchange calls also work on a nil upload, which stands for a
// request with no body.
type upload struct {
	exchange *exchange
	server   *serverConn
	body     io.Reader

	// awaitsContinue is true until the body is wanted, if the client has asked to be told of that. proceed then closes
	// mayProceed.
	awaitsContinue bool
	mayProceed     chan struct{}
	closeProceed   sync.Once
	// mayWriteContinue is true until the first read of a body that came with an Expect header. continuing is held
	// during that read, as net/http does not guard its "100 Continue" against other informational replies.
	mayWriteContinue bool
	continuing       sync.Mutex
	// allRead is closed when the client has sent the whole body.
	allRead      chan struct{}
	closeAllRead sync.Once
	// broken means that the client has hung up in the middle of the body, or has sent a malformed one.
	broken atomic.Bool
	// ending is closed when no more of the body is wanted. result then gets the error of the sending.
	ending chan struct{}
	result chan error
}

func startUpload(x *exchange, request *http.Request) *upload {
	u := &upload{
		exchange:         x,
		server:           x.server,
		body:             request.Body,
		awaitsContinue:   strings.EqualFold(request.Header.Get("Expect"), "100-continue"),
		mayWriteContinue: x.request.Header.Get("Expect") != "",
		mayProceed:       make(chan struct{}),
		allRead:          make(chan struct{}),
		ending:           make(chan struct{}),
		result:           make(chan error, 1),
	}
	// net/http would otherwise discard the rest of the body as soon as the reply begins. For HTTP/1 this cannot fail.
	_ = http.NewResponseController(x.writer).EnableFullDuplex()
	request.Body = io.NopCloser(u)
	go func() {
		err := u.server.writeRequest(request)
		// A hang-up that was passed on any sooner could overtake the end of the body.
		x.client.watchFor(u.server)
		u.result <- err
	}()
	return u
}

// Read gives the body to the code that sends it. The first read makes net/http send the client its "100 Continue".
func (u *upload) Read(buffer []byte) (int, error) {
	if u.awaitsContinue {
		u.awaitsContinue = false
		select {
		case <-u.mayProceed:
		case <-time.After(continueTime):
		case <-u.ending:
			return 0, errUploadEnded
		}
	}
	if u.mayWriteContinue {
		u.mayWriteContinue = false
		u.continuing.Lock()
		defer u.continuing.Unlock()
	}
	n, err := u.body.Read(buffer)
	switch {
	case errors.Is(err, io.EOF):
		u.closeAllRead.Do(func() { close(u.allRead) })
	case err != nil:
		u.broken.Store(true)
		// The server would otherwise wait for the rest, and the exchange for the server.
		u.server.Close()
	}
	return n, err
}

// proceed is called when the server asks for the body.
func (u *upload) proceed() {
	if u != nil {
		u.closeProceed.Do(func() { close(u.mayProceed) })
	}
}

func (u *upload) isBroken() bool { return u != nil && u.broken.Load() }

// isFinished reports whether the client has sent all of the body, or does so in a moment.
func (u *upload) isFinished() bool { return u == nil || closesSoon(u.allRead) }

// beforeReply has the client's connection closed after the reply, unless the whole body has come. The rest of a body
// must never be taken for the next request.
func (u *upload) beforeReply() {
	if !u.isFinished() {
		u.exchange.closeAfterReply()
	}
}

// end stops the upload if it is still going on, and reports whether all of it was sent.
func (u *upload) end() (wasAllSent bool) {
	if u == nil {
		return true
	}
	close(u.ending)
	// Setting a deadline fails only on a connection that is closed, which interrupts its user just as well.
	if !isClosed(u.allRead) {
		_ = u.exchange.client.SetReadDeadline(time.Now())
	}
	_ = u.server.SetWriteDeadline(time.Now().Add(catchUpTime))
	return <-u.result == nil && u.server.SetWriteDeadline(time.Time{}) == nil
}

func closesSoon(channel <-chan struct{}) bool {
	if isClosed(channel) {
		return true
	}
	select {
	case <-channel:
		return true
	case <-time.After(catchUpTime):
		return false
	}
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
