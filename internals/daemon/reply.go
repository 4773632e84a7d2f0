// This file writes replies. A function here returns an error only if it has sent nothing, so a handler can pass the
// error on and have it sent instead. A failed write is not reported, as it means that the client has left.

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

// replyPiece is how much of a long reply is written at a time.
const replyPiece = 32 << 10

// sync replies with the result of a request that is complete.
func (r *request) sync(result any) error {
	return r.reply(r.envelope(client.ReplySync, http.StatusOK, result))
}

// async replies with the id of the change, or record of work, that the request began. The client follows the work
// through that change.
func (r *request) async(changeID string, result any) error {
	if result == nil {
		// Unlike a sync reply, an async reply always has the "result" key.
		result = json.RawMessage("null")
	}
	envelope := r.envelope(client.ReplyAsync, http.StatusAccepted, result)
	envelope.Change = changeID
	return r.reply(envelope)
}

// fail replies with an error. A *client.Error carries its own status. Any other error is the daemon's fault, and is
// sent with status 500.
func (r *request) fail(err error) {
	failure := &client.Error{Message: err.Error(), StatusCode: http.StatusInternalServerError}
	errors.As(err, &failure)
	control := http.NewResponseController(r.w)
	if r.bodyTooLarge {
		r.w.Header().Set("Connection", "close")
		_ = control.EnableFullDuplex()
	}
	_ = r.reply(r.envelope(client.ReplyError, failure.StatusCode, failure))
	if r.bodyTooLarge {
		// Most clients send their whole body before they read. Unless the rest of the body is read here, such a
		// client sees a broken pipe instead of the error.
		_ = errors.Join(control.Flush(), control.SetReadDeadline(time.Now().Add(discardTimeout)))
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

func (r *request) reply(envelope client.Envelope[any]) error {
	var body bytes.Buffer
	if err := newEncoder(&body).Encode(envelope); err != nil {
		return err
	}
	return r.send(envelope.StatusCode, "application/json", body.Bytes())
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

// send replies with a body that is complete.
func (r *request) send(status int, contentType string, body []byte) error {
	if err := r.finishBuilding(cap(body)); err != nil {
		return err
	}
	r.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	r.writeHeader(status, contentType)
	r.writeBody(body)
	return nil
}

// writeHeader begins a reply. The client then has stallTimeout to read all of it.
func (r *request) writeHeader(status int, contentType string) {
	_ = http.NewResponseController(r.w).SetWriteDeadline(time.Now().Add(stallTimeout))
	r.w.Header().Set("Content-Type", contentType)
	r.status = status
	r.w.WriteHeader(status)
}

// writeBody reports whether the client is still there. It writes a piece at a time, so that a client that is reading
// a long reply steadily is not mistaken for one that has stalled.
func (r *request) writeBody(data []byte) bool {
	for piece := range slices.Chunk(data, replyPiece) {
		err := r.dropIfStalled(func() error {
			_, err := r.w.Write(piece)
			return err
		})
		if err != nil {
			return false
		}
	}
	return true
}

// sizeOf returns the memory of a slice itself, without the strings and other data that its items point to.
func sizeOf[T any](items []T) int { return cap(items) * int(unsafe.Sizeof(*new(T))) }

// syncList is sync for a list. A long list is encoded and sent a piece at a time.
func syncList[T any](r *request, items []T) error {
	return r.sendIndexed(len(items), func(i int) any { return items[i] }, sizeOf(items))
}

func (r *request) sendIndexed(count int, item func(i int) any, size int) error {
	return r.sendList(func(yield func(any) bool) {
		for i := range count {
			if !yield(item(i)) {
				return
			}
		}
	}, size)
}

// syncSeq is syncList for a sequence. The size is the memory that the sequence keeps until its end.
func syncSeq[T any](r *request, items iter.Seq[T], size int) error {
	// The work is done by a function that is not generic, as the binary would have a copy of it for each type.
	return r.sendList(func(yield func(any) bool) { items(func(item T) bool { return yield(item) }) }, size)
}

func (r *request) sendList(items iter.Seq[any], size int) error {
	// An envelope with an empty list gives the text that goes before and after the items.
	var piece bytes.Buffer
	encoder := newEncoder(&piece)
	if err := encoder.Encode(r.envelope(client.ReplySync, http.StatusOK, []any{})); err != nil {
		return err
	}
	endOfList := bytes.IndexByte(piece.Bytes(), ']')
	closing := string(piece.Bytes()[endOfList:])
	piece.Truncate(endOfList)

	separator := ""
	streaming := false
	for item := range items {
		piece.WriteString(separator)
		separator = ","
		if err := encoder.Encode(item); err != nil {
			if !streaming {
				return err
			}
			// Dropping the connection keeps the client from taking half of a list for all of it.
			r.drop()
			return nil
		}
		// The encoder ends each item with a newline.
		piece.Truncate(piece.Len() - 1)
		if piece.Len() < replyPiece {
			continue
		}
		if !streaming {
			if err := r.finishBuilding(size + piece.Cap()); err != nil {
				return err
			}
			r.writeHeader(http.StatusOK, "application/json")
			streaming = true
		}
		if !r.writeBody(piece.Bytes()) {
			return nil
		}
		piece.Reset()
	}
	piece.WriteString(closing)
	if !streaming {
		return r.send(http.StatusOK, "application/json", piece.Bytes())
	}
	r.writeBody(piece.Bytes())
	return nil
}
