// This file reads requests: their JSON bodies, their parameters, and the timeouts of long polls.

package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/textfile"
)

const (
	// maxBody is the most that a JSON body may hold, unless its route says otherwise.
	maxBody = 4 << 20
	// stallTimeout is how long a client may take to send a JSON body, or to read a reply.
	stallTimeout = 30 * time.Second
	// discardTimeout is how long the daemon goes on reading and discarding a body that it has refused as too large.
	discardTimeout = 2 * time.Second
)

// request is an HTTP request, who sent it, and the means to answer it.
type request struct {
	*http.Request
	w      http.ResponseWriter
	api    *api
	conn   *conn
	caller caller
	query  url.Values
	// status is the status that is logged. A handler that writes to w itself must set it, unless it is 200.
	status int
	// bodyTooLarge is true if the body was refused before all of it had been read.
	bodyTooLarge bool
	// building is true while the request holds a slot of the semaphore that bounds how many replies
	// are built at once.
	building bool
	// sending is the semaphore of which the request holds a slot for sending its reply, or nil.
	sending *semaphore
}

// newRequest wraps a request from net/http. The caller must call end once it has replied.
func newRequest(a *api, w http.ResponseWriter, httpRequest *http.Request) *request {
	r := &request{Request: httpRequest, w: w, api: a, conn: connOf(httpRequest), status: http.StatusOK}
	if r.ContentLength != 0 {
		// The deadline also covers a body that no handler reads, which net/http then reads and discards.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(stallTimeout))
	}
	if r.ProtoMajor > 1 && !r.conn.admin.Load() {
		// An HTTP/2 connection carries many requests and compresses their headers, so counting the connection and
		// its bytes is not enough.
		a.limits.streams.add(r)
		a.limits.countRequest(r, r.headerSize())
	}
	r.query = r.URL.Query()
	return r
}

// headerSize returns about the number of bytes that the request line and the headers would have under HTTP/1.
func (r *request) headerSize() int {
	const punctuation = len(": \r\n")
	size := len(r.Method) + len(r.RequestURI) + len(r.Host)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value) + punctuation
		}
	}
	for name := range r.Trailer {
		size += len(name) + punctuation
	}
	return size
}

// end stops counting an HTTP/2 request against the caps on callers who are not admins. It flushes first, because
// net/http keeps the request in memory for as long as the client does not take the end of the reply.
func (r *request) end() {
	if r.ProtoMajor == 1 {
		return
	}
	if !r.conn.admin.Load() {
		_ = http.NewResponseController(r.w).Flush()
	}
	r.api.limits.exempt(r)
}

// drop closes the request's connection.
func (r *request) drop() { r.conn.drop() }

// takes wraps a handler, and passes it the request's decoded JSON body, which may have at most limit bytes.
func takes[Body any](limit int64, handle func(*request, Body) error) func(*request) error {
	return func(r *request) error {
		var body Body
		if err := r.decode(limit, &body); err != nil {
			return err
		}
		return handle(r, body)
	}
}

// decode reads a JSON body of at most limit bytes into v.
func (r *request) decode(limit int64, v any) error {
	var body []byte
	var err error
	if r.ContentLength <= limit {
		body, err = io.ReadAll(io.LimitReader(r.Body, limit+1))
	}
	if max(r.ContentLength, int64(len(body))) > limit {
		r.bodyTooLarge = true
		return badRequest("the request body is %v", &textfile.TooLargeError{Limit: limit})
	} else if err != nil {
		return badRequest("cannot read request body: %v", err)
	}
	// The deadline was for the body. If it stayed, it would cancel the context of a request that takes longer.
	_ = http.NewResponseController(r.w).SetReadDeadline(time.Time{})
	if err := json.Unmarshal(body, v); err != nil {
		return badRequest("cannot decode request body: %v", err)
	}
	return nil
}

// list reads a parameter that may be repeated, comma-separated, or both.
func (r *request) list(name string) (items []string) {
	for _, value := range r.query[name] {
		for item := range strings.SplitSeq(value, ",") {
			item = strings.TrimSpace(item)
			if item != "" {
				items = append(items, item)
			}
		}
	}
	return items
}

// choice reads a parameter that is one of a few words, or absent.
func (r *request) choice(name string, words ...string) (string, error) {
	value := r.query.Get(name)
	if value != "" && !slices.Contains(words, value) {
		return "", badRequest("%s must be %s, not %q", name, phrase.Join(words, "or"), value)
	}
	return value, nil
}

// flag reads a parameter that is "true", "false" or absent.
func (r *request) flag(name string) (bool, error) {
	value, err := r.choice(name, "true", "false")
	return value == "true", err
}

// poll calls wait with a context that ends when the "timeout" parameter expires, the client leaves, or the daemon
// closes its API. If the request gives no timeout, fallback is used. If fallback is zero too, wait is not called.
func (r *request) poll(fallback time.Duration, wait func(context.Context)) error {
	var timeout client.Duration
	if err := timeout.UnmarshalText([]byte(r.query.Get("timeout"))); err != nil {
		return badRequest("invalid timeout: %v", err)
	}
	if timeout == 0 {
		timeout = client.Duration(fallback)
	}
	if timeout <= 0 && fallback == 0 {
		return nil
	}
	if r.sending != nil {
		// The request has already waited, and is now building its reply again. See runCapped.
		return nil
	}
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(timeout))
	defer cancel()
	defer context.AfterFunc(r.api.serving, cancel)()
	// A long poll holds no slot while it waits, so it cannot keep other requests waiting.
	r.releaseBuilding()
	wait(ctx)
	return r.acquireBuilding()
}

// audit logs a security event about the caller, such as "authz_admin:WHO,exec".
func (r *request) audit(event, detail, description string) {
	r.api.log.Audit(logger.Warn, event+":"+r.caller.String()+","+detail, description)
}

// errorf has so many callers that inlining it would grow the binary by kilobytes.
//
//go:noinline
func errorf(status int, format string, args ...any) *client.Error {
	return &client.Error{StatusCode: status, Message: fmt.Sprintf(format, args...)}
}

// badRequest has so many callers that inlining it would grow the binary by kilobytes.
//
//go:noinline
func badRequest(format string, args ...any) *client.Error {
	return errorf(http.StatusBadRequest, format, args...)
}

// refuse turns err into a reply with status 400, which says that the request was at fault.
func refuse(err error) *client.Error { return badRequest("%v", err) }
