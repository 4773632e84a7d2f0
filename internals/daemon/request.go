package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/logger"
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
	peer   *peer
	caller caller
	query  url.Values
	// status is for the log. A handler that writes to w itself sets it, if it is not 200.
	status int
	// oversize means that the body was refused before its end.
	oversize bool
}

func newRequest(a *api, w http.ResponseWriter, r *http.Request) *request {
	if r.ContentLength != 0 {
		// Also covers a body that no handler wants, which the server then discards.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(stallTimeout))
	}
	return &request{Request: r, w: w, api: a, peer: peerOf(r), query: r.URL.Query(), status: http.StatusOK}
}

// decode reads a JSON body into v.
func (r *request) decode(v any) error { return r.decodeUpTo(maxBody, v) }

func (r *request) decodeUpTo(limit int64, v any) error {
	var body []byte
	var err error
	if r.ContentLength <= limit {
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

// flag reads a parameter that is "true", "false" or absent.
func (r *request) flag(name string) (bool, error) {
	switch value := r.query.Get(name); value {
	case "true", "false", "":
		return value == "true", nil
	default:
		return false, badRequest("%s must be true or false, not %q", name, value)
	}
}

// poll returns the context of a long poll, which ends with the "timeout"
// parameter, the client or the daemon. With no timeout it lasts for fallback.
func (r *request) poll(fallback time.Duration) (context.Context, context.CancelFunc, error) {
	var timeout client.Duration
	if err := timeout.UnmarshalText([]byte(r.query.Get("timeout"))); err != nil {
		return nil, nil, badRequest("invalid timeout: %v", err)
	}
	if timeout == 0 {
		timeout = client.Duration(fallback)
	}
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(timeout))
	unhook := context.AfterFunc(r.api.serving, cancel)
	return ctx, func() { unhook(); cancel() }, nil
}

// audit logs a security event about the caller, such as "authz_admin:WHO,exec".
func (r *request) audit(event, detail, description string) {
	r.api.log.Audit(logger.Warn, event+":"+r.caller.String()+","+detail, description)
}

// sync replies with a result.
func (r *request) sync(result any) error {
	return r.reply(client.Envelope[any]{Type: client.ReplySync, StatusCode: http.StatusOK, Result: result})
}

// async replies with the change that the request began.
func (r *request) async(changeID string, result any) error {
	if result == nil {
		result = json.RawMessage("null") // unlike a sync reply, it always has the key
	}
	return r.reply(client.Envelope[any]{Type: client.ReplyAsync, StatusCode: http.StatusAccepted, Change: changeID, Result: result})
}

// fail replies with an error. One that carries no status is our own fault.
func (r *request) fail(err error) {
	failure := &client.Error{Message: err.Error(), StatusCode: http.StatusInternalServerError}
	errors.As(err, &failure)
	control := http.NewResponseController(r.w)
	if r.oversize {
		r.w.Header().Set("Connection", "close")
		_ = control.EnableFullDuplex()
	}
	_ = r.reply(client.Envelope[any]{Type: client.ReplyError, StatusCode: failure.StatusCode, Result: failure})
	if r.oversize {
		// Most clients send all before they read, and would see only a broken pipe.
		_ = errors.Join(control.Flush(), control.SetReadDeadline(time.Now().Add(discardTimeout)))
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

// reply returns an error only if it has sent nothing.
func (r *request) reply(envelope client.Envelope[any]) error {
	envelope.Status = http.StatusText(envelope.StatusCode)
	if envelope.Type != client.ReplyError {
		envelope.LatestWarning = r.api.State.LatestWarning()
	}
	encoder := json.NewEncoder(jsonBody{r, envelope.StatusCode})
	encoder.SetEscapeHTML(false)
	return encoder.Encode(envelope)
}

// jsonBody sends an encoder's one write as a whole reply, which saves a copy.
type jsonBody struct {
	r      *request
	status int
}

func (b jsonBody) Write(body []byte) (int, error) {
	b.r.send(b.status, "application/json", body)
	return len(body), nil
}

func (r *request) send(status int, contentType string, body []byte) {
	_ = http.NewResponseController(r.w).SetWriteDeadline(time.Now().Add(stallTimeout))
	r.w.Header().Set("Content-Type", contentType)
	r.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	r.status = status
	r.w.WriteHeader(status)
	_, _ = r.w.Write(body) // a client that has left needs no answer
}

func errorf(status int, format string, args ...any) *client.Error {
	return &client.Error{StatusCode: status, Message: fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) *client.Error {
	return errorf(http.StatusBadRequest, format, args...)
}
