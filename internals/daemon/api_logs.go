package daemon

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/servicelog"
)

const defaultLogLines = 30

// logBuffers are borrowed for one batch, so an idle follower holds none.
var logBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, replyPiece) }}

func (a *api) logs(r *request) (err error) {
	query := servicelog.Query{Services: r.list("services")}
	if query.Follow, err = r.flag("follow"); err != nil {
		return err
	}
	if n := r.query.Get("n"); n != "" {
		if query.N, err = strconv.Atoi(n); err != nil || query.N < -1 {
			return badRequest("n must be a count, or -1 for all, not %q", n)
		}
	} else if !query.Follow {
		query.N = defaultLogLines
	}

	r.w.Header().Set("Content-Type", "application/x-ndjson")
	control, began, backlog := http.NewResponseController(r.w), time.Now(), a.Logs.BacklogWeight(query)
	r.hold(backlog)
	if query.Follow {
		_ = control.Flush() // the headers, so that a follower knows it is connected
	}
	// With the headers gone, an error can only mean that the client has left.
	_ = a.Logs.Read(r.Context(), query, func(entries []servicelog.Entry) error {
		if query.Follow {
			if entries[0].Time.After(began) {
				backlog = 0
			}
			// Its queue fills only while a write stalls, so it weighs nothing in between.
			r.hold(backlog + servicelog.FollowerWeight)
			defer r.hold(0)
		} else {
			r.hold(backlog + replyPiece)
			_ = control.SetWriteDeadline(time.Now().Add(stallTimeout))
		}
		return errors.Join(writeEntries(r.w, entries), control.Flush())
	})
	return nil
}

func writeEntries(w io.Writer, entries []servicelog.Entry) error {
	buffer := logBuffers.Get().(*bufio.Writer)
	defer logBuffers.Put(buffer)
	buffer.Reset(w)
	defer buffer.Reset(nil)
	encoder := newEncoder(buffer)
	for _, entry := range entries {
		if err := encoder.Encode(client.LogEntry(entry)); err != nil {
			return err
		}
	}
	return buffer.Flush()
}
