package proxy

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"
	"unicode"
)

// This file passes one request to a server, and the reply back. httputil.ReverseProxy does the work on headers, and
// net/http reads and writes both messages. The exchange stands in for http.Transport, which sends a request again by
// rules of its own, and does so once for each idle connection that it has.

// retryPause is the wait before a request is sent again. A process that is dying closes its connections a moment
// before its listener, and would otherwise lose the second try too.
const retryPause = 100 * time.Millisecond

// exchange is one request and its reply.
type exchange struct {
	port    *Port
	client  *httpClient
	writer  http.ResponseWriter
	request *http.Request

	// server is nil except while the request is open at a server, which it has been since sentAt.
	server *serverConn
	sentAt time.Time
	// upload is nil unless the request has a body that has begun to be sent.
	upload *upload

	// reply is nil until the server has sent its final headers, and body is that reply's own body.
	reply *http.Response
	body  io.Reader
	// isComplete means that all of the reply has been read.
	isComplete bool
	// outcome is how the request counts for or against the server.
	outcome outcome
}

func (x *exchange) run() {
	if x.request.Method == http.MethodConnect || x.request.ProtoMajor != 1 {
		x.answer(http.StatusNotImplemented, "this port carries only HTTP/1.1, and no tunnels")
		return
	}
	// A Host that is not ASCII can come from a URL in the request line. net/http may refuse to write such a request,
	// and the exchange would then wait for the reply to a request that was never sent.
	if strings.ContainsFunc(x.request.Host, func(r rune) bool { return r > unicode.MaxASCII }) {
		x.answer(http.StatusBadRequest, "the request's host is malformed")
		return
	}
	// A reply that is cut off makes ReverseProxy panic, which is how net/http is told to break the connection.
	defer x.finish()
	proxy := httputil.ReverseProxy{
		Rewrite:        x.rewrite,
		Transport:      x,
		ModifyResponse: x.prepareReply,
		ErrorHandler:   func(_ http.ResponseWriter, _ *http.Request, err error) { x.fail(err) },
		BufferPool:     replyBuffers{x},
		ErrorLog:       quiet,
	}
	// The wrapper hides Flush from ReverseProxy, as prepareReply has a better time for it.
	proxy.ServeHTTP(struct{ http.ResponseWriter }{x.writer}, x.request)
}

// rewrite undoes what ReverseProxy has tidied, so that the server gets what the client sent.
func (x *exchange) rewrite(r *httputil.ProxyRequest) {
	for _, name := range []string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := r.In.Header[name]; values != nil {
			r.Out.Header[name] = values
		}
	}
	hops := x.client.address
	if earlier := r.In.Header["X-Forwarded-For"]; earlier != nil {
		hops = strings.Join(earlier, ", ") + ", " + hops
	}
	r.Out.Header["X-Forwarded-For"] = []string{hops}

	r.Out.URL.RawQuery = r.In.URL.RawQuery
	// An opaque path is not escaped again. But net/url would take one that begins with "//" for a host.
	path, _, _ := strings.Cut(r.In.RequestURI, "?")
	if strings.HasPrefix(path, "//") {
		keepEscapes(r.Out.URL, path)
	} else if strings.HasPrefix(path, "/") {
		r.Out.URL.Opaque = path
	}
	if r.In.Host == "" {
		// HTTP/1.0 needs no Host, but the request is passed on as HTTP/1.1.
		r.Out.Host = x.client.LocalAddr().String()
	}
	// The trailers get their values only once the body has been read, so the map must be shared.
	r.Out.Trailer = r.In.Trailer
}

// keepEscapes keeps the escapes of a path that also has characters which net/url wants escaped. net/url would decode
// such a path and escape it afresh, and so turn "%2F" into a slash.
func keepEscapes(target *url.URL, path string) {
	if target.EscapedPath() == path {
		return
	}
	pieces := strings.Split(path, "%")
	for i, piece := range pieces {
		pieces[i] = (&url.URL{Path: piece}).EscapedPath()
	}
	target.RawPath = strings.Join(pieces, "%")
}

// RoundTrip sends the request, and returns the reply once its headers have come.
func (x *exchange) RoundTrip(request *http.Request) (*http.Response, error) {
	may := ifTrusted
	if isHarmless(request) {
		may = always
	}
	reply, err := x.send(request, may, nil)
	gotNothing := err != nil && x.server != nil && x.server.received == 0
	if gotNothing && x.server.isReused && !x.client.hasHungUp.Load() {
		x.server.backend.pool.distrust()
	}
	if gotNothing && isHarmless(request) {
		suspect := x.server.backend
		x.leaveServer()
		if err = sleep(request.Context(), retryPause, nil); err == nil {
			reply, err = x.send(request, never, suspect)
		}
	}
	return reply, err
}

// isHarmless reports whether a request may be sent a second time.
func isHarmless(request *http.Request) bool {
	switch request.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
		return request.Body == nil
	}
	return false
}

// send makes one try. suspect is the Backend that has dropped the first, or nil.
func (x *exchange) send(request *http.Request, may reuse, suspect *Backend) (*http.Response, error) {
	server, err := x.port.connect(request.Context(), x.client.from, may, suspect)
	if err != nil {
		return nil, err
	}
	x.server = server
	x.sentAt = time.Now()
	server.expectReply()
	if request.Body != nil {
		x.upload = startUpload(x, request)
	} else {
		// If the write fails, so does the read, unless the server has replied before it closed the connection.
		_ = server.writeRequest(request)
		x.client.watchFor(server)
	}
	for {
		reply, err := http.ReadResponse(server.reader, request)
		switch {
		case err != nil:
			return nil, err
		case reply.StatusCode < http.StatusContinue:
			return nil, errBadReply
		case reply.StatusCode >= http.StatusOK, reply.StatusCode == http.StatusSwitchingProtocols:
			return reply, nil
		case reply.StatusCode == http.StatusContinue:
			x.upload.proceed()
		case x.request.ProtoAtLeast(1, 1):
			x.passOnHint(reply)
		}
	}
}

// passOnHint passes on an informational reply, such as "103 Early Hints". The hint is dropped if the upload may be
// writing "100 Continue" just now. Waiting for the upload could hold up the final reply for as long as the client
// sends no body.
func (x *exchange) passOnHint(reply *http.Response) {
	if x.upload != nil {
		if !x.upload.continuing.TryLock() {
			return
		}
		defer x.upload.continuing.Unlock()
	}
	maps.Copy(x.writer.Header(), reply.Header)
	x.writer.WriteHeader(reply.StatusCode)
	clear(x.writer.Header())
}

var errBadReply = errors.New("the server's reply makes no sense")

// prepareReply is called with the server's headers, before any are passed on.
func (x *exchange) prepareReply(reply *http.Response) error {
	if reply.StatusCode == http.StatusSwitchingProtocols {
		return x.tunnel(reply)
	}
	x.noteReply(reply)
	x.body = reply.Body
	reply.Body = replyBody{x}
	// Handing the headers over spares ReverseProxy copying each value, and parsing the Content-Type.
	header := x.writer.Header()
	maps.Copy(header, reply.Header)
	reply.Header = nil
	if header["Content-Type"] == nil {
		// This keeps net/http from guessing a type.
		header["Content-Type"] = nil
	}
	x.upload.beforeReply()
	// Whatever has come is sent to the client before the proxy waits for more. So a stream is never held back, and a
	// small reply still takes only one write.
	x.server.beforeRead = x.flush
	return nil
}

func (x *exchange) noteReply(reply *http.Response) {
	x.reply = reply
	x.port.countReply(reply.StatusCode)
	switch {
	case x.clientHasLeft():
	case reply.StatusCode/100 == 5:
		x.outcome = failed
	default:
		x.outcome = succeeded
	}
}

func (x *exchange) flush() {
	// A client that has gone is noticed at the next write.
	_ = http.NewResponseController(x.writer).Flush()
}

// clientHasLeft reports whether the client has hung up or broken off its request, so that the server is not to blame
// for what follows.
func (x *exchange) clientHasLeft() bool {
	return x.client.hasHungUp.Load() || x.upload.isBroken()
}

// replyBody notes how the reading of a reply's body ends.
type replyBody struct{ *exchange }

func (b replyBody) Read(buffer []byte) (int, error) {
	n, err := b.body.Read(buffer)
	switch {
	case errors.Is(err, io.EOF):
		b.isComplete = true
		if len(b.reply.Trailer) > 0 {
			// net/http would give a short reply a Content-Length, and so leave no place for trailers.
			b.flush()
		}
	case err != nil && !b.clientHasLeft():
		b.outcome = failed
		if b.reply.ContentLength < 0 && !b.request.ProtoAtLeast(1, 1) {
			// HTTP/1.0 has no chunks, so only a reset tells the client that the reply is not whole. If this call
			// fails, the connection is broken already.
			_ = b.client.SetLinger(0)
		}
	}
	return n, err
}

// Close does nothing. The body's own Close would read the rest, which for a stream never ends.
func (replyBody) Close() error { return nil }

// fail answers a request that has got no reply from a server.
func (x *exchange) fail(err error) {
	switch {
	case errors.Is(err, errTunnelEnded):
	case x.client.hasHungUp.Load():
		// This closes the connection. If nothing were written, net/http would send a 200.
		panic(http.ErrAbortHandler)
	case x.upload.isBroken():
		x.answer(http.StatusBadRequest, "the request's body is malformed")
	case x.server == nil:
		x.writer.Header().Set("Retry-After", "1")
		x.answer(http.StatusServiceUnavailable, "the service is not available")
	default:
		x.outcome = failed
		x.answer(http.StatusBadGateway, "the service gave no valid reply")
	}
}

// answer sends a reply of the proxy's own.
func (x *exchange) answer(status int, text string) {
	x.upload.beforeReply()
	if x.upload == nil && x.request.ContentLength != 0 {
		// Nothing has read the body. net/http would wait for it with no deadline, both before the reply and after.
		x.closeAfterReply()
		_ = x.client.SetReadDeadline(time.Now())
	}
	x.port.countReply(status)
	http.Error(x.writer, text, status)
}

// closeAfterReply has the client's connection closed, as some of the request's body is still to come.
func (x *exchange) closeAfterReply() {
	x.writer.Header().Set("Connection", "close")
	x.client.mayStillSend = true
}

func (x *exchange) finish() {
	if x.server != nil {
		x.server.backend.meter.count(x.outcome, x.sentAt)
		x.leaveServer()
	}
}

// leaveServer ends the request's work at its server, and keeps the connection for another request if it can.
func (x *exchange) leaveServer() {
	server := x.server
	x.server = nil
	server.beforeRead = nil
	wasAllSent := x.upload.end()
	isUndisturbed := x.client.stopWatching()
	if x.isComplete && !x.reply.Close && isUndisturbed && wasAllSent {
		server.backend.pool.put(server)
	} else {
		server.close()
	}
	server.backend.endWork()
}
