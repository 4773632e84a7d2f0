package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net/http"
	"strconv"
	"time"
)

// LogEntry is one line of a service's output, without its newline.
type LogEntry struct {
	Time    time.Time `json:"time"`
	Service string    `json:"service"`
	// Replica is the number, from 0, of the copy that wrote the line. It is nil for a service without replicas,
	// and in the entry by which the daemon tells a slow follower that it has missed some lines.
	Replica *int   `json:"replica,omitempty"`
	Message string `json:"message"`
}

// AllLogs is the [LogFilter.N] that asks for everything that the daemon has kept.
const AllLogs = -1

// LogFilter picks log entries.
type LogFilter struct {
	// Services defaults to all.
	Services []string
	// N is how many past entries to return, counted over all the selected services together.
	N int
	// Follow goes on to return new entries as they are written.
	Follow bool
	// Since and Grep, a regular expression, leave out the entries that are older or do not match. N
	// counts the entries that remain. The daemon of Canonical's Pebble (upstream) ignores both
	// fields.
	Since time.Time
	Grep  string
}

// Logs yields the services' output, oldest first. An error is the last thing
// yielded. Leaving the loop closes the connection.
func (c *Client) Logs(ctx context.Context, filter LogFilter) iter.Seq2[LogEntry, error] {
	q := query{}.with("services", filter.Services...).
		with("n", strconv.Itoa(filter.N)).
		with("follow", strconv.FormatBool(filter.Follow)).
		with("grep", filter.Grep)
	if !filter.Since.IsZero() {
		q = q.with("since", filter.Since.Format(time.RFC3339Nano))
	}
	return func(yield func(LogEntry, error) bool) {
		resp, err := c.stream(c.newRequest(ctx, http.MethodGet, "/v1/logs", q, nil))
		if err != nil {
			yield(LogEntry{}, err)
			return
		}
		defer resp.Body.Close()
		decoder := json.NewDecoder(resp.Body)
		for {
			var entry LogEntry
			err := decoder.Decode(&entry)
			switch {
			case errors.Is(err, io.EOF):
				return
			case err != nil:
				yield(LogEntry{}, connectionError(ctx, err))
				return
			case !yield(entry, nil):
				return
			}
		}
	}
}
