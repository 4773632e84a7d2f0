package daemon

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"regexp/syntax"
	"strconv"
	"sync"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/servicelog"
)

const (
	defaultLogLines = 30
	maxGrep         = 1024
)

// logBuffers are borrowed for one batch, so an idle follower holds none.
var logBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, replyPiece) }}

func (r *request) logQuery() (query servicelog.Query, err error) {
	query.Services = r.list("services")
	if query.Follow, err = r.flag("follow"); err != nil {
		return query, err
	}
	since, grep := r.query.Get("since"), r.query.Get("grep")
	if since != "" {
		if query.Since, err = time.Parse(time.RFC3339, since); err != nil {
			return query, badRequest("since must be a time in RFC 3339, not %q", since)
		}
	}
	if grep != "" {
		if query.Grep, err = compileGrep(grep); err != nil {
			return query, badRequest("invalid grep: %v", err)
		}
	}
	switch n := r.query.Get("n"); {
	case n != "":
		if query.N, err = strconv.Atoi(n); err != nil || query.N < -1 {
			return query, badRequest("n must be a count, or -1 for all, not %q", n)
		}
	case since != "" || grep != "":
		query.N = client.AllLogs
	case !query.Follow:
		query.N = defaultLogLines
	}
	return query, nil
}

// compileGrep bounds a pattern with its repeats written out, as that is what each byte of output costs.
func compileGrep(pattern string) (*regexp.Regexp, error) {
	tooLong := fmt.Errorf("it is longer than %d bytes, with its repeats written out", maxGrep)
	if len(pattern) > maxGrep {
		return nil, tooLong
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	if program, err := syntax.Compile(parsed.Simplify()); err != nil || len(program.Inst) > 2*maxGrep {
		return nil, tooLong
	}
	return regexp.Compile(pattern)
}

func (a *api) logs(r *request) error {
	query, err := r.logQuery()
	if err != nil {
		return err
	}
	r.w.Header().Set("Content-Type", "application/x-ndjson")
	reader := a.Logs.NewReader(query)
	defer reader.Close()
	r.hold(reader.BacklogWeight())

	control := http.NewResponseController(r.w)
	send := func(entries []servicelog.Entry) error {
		return errors.Join(writeEntries(r.w, entries), control.Flush())
	}
	// With the headers gone, an error can only mean that the client has left.
	if query.Follow {
		_ = control.Flush() // the headers, so that a follower knows it is connected
		_ = r.followLogs(reader, send)
		return nil
	}
	_ = reader.Backlog(r.Context(), func(entries []servicelog.Entry) error {
		r.hold(reader.BacklogWeight() + replyPiece)
		_ = control.SetWriteDeadline(time.Now().Add(stallTimeout))
		return send(entries)
	})
	return nil
}

// followLogs sends the backlog, and then each new entry. A follower's queue fills only while the follower is
// busy with its backlog or a write stalls, so it weighs nothing in between.
func (r *request) followLogs(reader *servicelog.Reader, send func([]servicelog.Entry) error) error {
	if weight := reader.BacklogWeight(); weight > 0 {
		r.hold(weight + servicelog.FollowerWeight)
	}
	if err := reader.Backlog(r.Context(), send); err != nil {
		return err
	}
	r.hold(0)
	return reader.Follow(r.Context(), func(entries []servicelog.Entry) error {
		r.hold(servicelog.FollowerWeight)
		defer r.hold(0)
		return send(entries)
	})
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
