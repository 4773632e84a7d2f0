package daemon

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net/http"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"github.com/pebble/pebble/client"
)

// replyPiece is how much of a long list is encoded before it is sent.
const replyPiece = 32 << 10

// sync replies with a result.
func (r *request) sync(result any) error {
	return r.reply(r.envelope(client.ReplySync, http.StatusOK, result))
}

// async replies with the change that the request began.
func (r *request) async(changeID string, result any) error {
	if result == nil {
		result = json.RawMessage("null") // unlike a sync reply, it always has the key
	}
	envelope := r.envelope(client.ReplyAsync, http.StatusAccepted, result)
	envelope.Change = changeID
	return r.reply(envelope)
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
	_ = r.reply(r.envelope(client.ReplyError, failure.StatusCode, failure))
	if r.oversize {
		// Most clients send all before they read, and would see only a broken pipe.
		_ = errors.Join(control.Flush(), control.SetReadDeadline(time.Now().Add(discardTimeout)))
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

// reply returns an error only if it has sent nothing.
func (r *request) reply(envelope client.Envelope[any]) error {
	return newEncoder(jsonBody{r, envelope.StatusCode}).Encode(envelope)
}

func (r *request) envelope(kind client.ReplyType, status int, result any) client.Envelope[any] {
	envelope := client.Envelope[any]{Type: kind, StatusCode: status, Status: http.StatusText(status), Result: result}
	if kind != client.ReplyError {
		envelope.LatestWarning = r.api.State.LatestWarning()
	}
	return envelope
}

func newEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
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
	r.hold(2 * len(body)) // its buffer grew by doubling
	r.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	r.begin(status, contentType)
	_, _ = r.w.Write(body) // a client that has left needs no answer
}

func (r *request) begin(status int, contentType string) {
	_ = http.NewResponseController(r.w).SetWriteDeadline(time.Now().Add(stallTimeout))
	r.w.Header().Set("Content-Type", contentType)
	r.status = status
	r.w.WriteHeader(status)
}

// sizeOf is the memory of a slice, without what its items share with their source.
func sizeOf[T any](items []T) int { return cap(items) * int(unsafe.Sizeof(*new(T))) }

// syncList replies with a list, a piece at a time.
func syncList[T any](r *request, items []T) error {
	return syncEach(r, slices.Values(items), sizeOf(items))
}

// syncEach is syncList for items that come from a snapshot of some size.
func syncEach[T any](r *request, items iter.Seq[T], size int) error {
	var piece bytes.Buffer
	encoder := newEncoder(&piece)
	if err := encoder.Encode(r.envelope(client.ReplySync, http.StatusOK, []T{})); err != nil {
		return err
	}
	inside := bytes.IndexByte(piece.Bytes(), ']')
	closing, separator, begun := string(piece.Bytes()[inside:]), "", false
	piece.Truncate(inside)
	r.hold(size)
	for item := range items {
		piece.WriteString(separator)
		separator = ","
		// One item can take megabytes, so few are encoded at once.
		err := r.through(r.api.encoding, func() error { return encoder.Encode(item) })
		if err != nil && !begun {
			return err
		} else if err != nil {
			r.conn.drop() // half a list must not pass for a whole one
			return nil
		}
		piece.Truncate(piece.Len() - 1) // the encoder's newline
		if piece.Len() < replyPiece {
			continue
		}
		if !begun {
			begun = true
			r.begin(http.StatusOK, "application/json")
		}
		r.hold(size + 2*piece.Cap()) // the encoder keeps a copy
		if _, err := piece.WriteTo(r.w); err != nil {
			return nil // the client has left
		}
	}
	piece.WriteString(closing)
	if begun {
		_, _ = piece.WriteTo(r.w)
	} else {
		r.send(http.StatusOK, "application/json", piece.Bytes())
	}
	return nil
}
