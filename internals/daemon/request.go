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
	// stallTimeout is how long a client may take over a JSON body or reply.
	stallTimeout = 30 * time.Second
	// discardTimeout is how long the rest of a body that is too large is read.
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
	// status is for the log. A handler that writes to w itself sets it, if it is not 200.
	status int
	// oversize means that the body was refused before its end.
	oversize bool
	hasTurn  bool
	head     int // the weight of its URL and headers
}

func newRequest(a *api, w http.ResponseWriter, r *http.Request) *request {
	if r.ContentLength != 0 {
		// Also covers a body that no handler wants, which the server then discards.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(stallTimeout))
	}
	c := connOf(r)
	return &request{Request: r, w: w, api: a, conn: c, head: c.beginRequest(r), query: r.URL.Query(), status: http.StatusOK}
}

// end lets go of the request. Under HTTP/1 it keeps its weight until the
// connection is idle, as net/http has yet to finish its body and its reply.
func (r *request) end() {
	r.endTurn()
	if r.ProtoMajor > 1 && !r.conn.admin.Load() {
		_ = http.NewResponseController(r.w).Flush()
		r.conn.endRequest(r.Request)
	}
}

// takes gives a handler its JSON body, of at most limit bytes.
func takes[Body any](limit int64, handle func(*request, Body) error) func(*request) error {
	return func(r *request) error {
		var body Body
		if err := r.decode(limit, &body); err != nil {
			return err
		}
		return handle(r, body)
	}
}

// decode reads a JSON body into v.
func (r *request) decode(limit int64, v any) error {
	var body []byte
	var err error
	if r.ContentLength <= limit {
		size := r.ContentLength
		if size < 0 {
			size = limit
		}
		r.hold(2 * int(size)) // as it is read, and decoded
		body, err = io.ReadAll(io.LimitReader(r.Body, limit+1))
	}
	if max(r.ContentLength, int64(len(body))) > limit {
		r.oversize = true
		return badRequest("the request body is %v", &textfile.TooLargeError{Limit: limit})
	} else if err != nil {
		return badRequest("cannot read request body: %v", err)
	}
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
			if item = strings.TrimSpace(item); item != "" {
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

// poll calls wait with the context of a long poll, which ends with the "timeout"
// parameter, the client or the daemon. With no timeout it lasts for fallback.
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
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(timeout))
	defer cancel()
	defer context.AfterFunc(r.api.serving, cancel)()
	r.endTurn()
	wait(ctx)
	return r.takeTurn()
}

// audit logs a security event about the caller, such as "authz_admin:WHO,exec".
func (r *request) audit(event, detail, description string) {
	r.api.log.Audit(logger.Warn, event+":"+r.caller.String()+","+detail, description)
}

func errorf(status int, format string, args ...any) *client.Error {
	return &client.Error{StatusCode: status, Message: fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) *client.Error {
	return errorf(http.StatusBadRequest, format, args...)
}

// refuse blames the request for err.
func refuse(err error) *client.Error { return badRequest("%v", err) }
