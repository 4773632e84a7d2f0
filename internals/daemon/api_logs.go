package daemon

import (
	"bufio"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/servicelog"
)

const defaultLogLines = 30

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
	control, buffer := http.NewResponseController(r.w), bufio.NewWriterSize(r.w, 32<<10)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	if query.Follow {
		_ = control.Flush() // the headers, so that a follower knows it is connected
	}
	// With the headers gone, an error can only mean that the client has left.
	_ = a.Logs.Read(r.Context(), query, func(entries []servicelog.Entry) error {
		if !query.Follow {
			_ = control.SetWriteDeadline(time.Now().Add(stallTimeout))
		}
		for _, entry := range entries {
			if err := encoder.Encode(client.LogEntry(entry)); err != nil {
				return err
			}
		}
		return errors.Join(buffer.Flush(), control.Flush())
	})
	return nil
}
