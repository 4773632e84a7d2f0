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
	// defaultLogLines is how many past lines are sent if the request gives no count, does not search
	// and does not follow.
	defaultLogLines = 30
	// maxGrep is the longest search pattern, in bytes.
	maxGrep = 1024
)

// logBuffers lends a buffer for one batch of entries, so that a follower (a client that waits for new lines) holds no
// buffer while it waits for output.
var logBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, replyPiece) }}

// logQuery reads the parameters of a request for logs.
func (r *request) logQuery() (query servicelog.Query, err error) {
	query.Services = r.list("services")
	query.Follow, err = r.flag("follow")
	if err != nil {
		return query, err
	}
	since := r.query.Get("since")
	if since != "" {
		query.Since, err = time.Parse(time.RFC3339, since)
		if err != nil {
			return query, badRequest("since must be a time in RFC 3339, not %q", since)
		}
	}
	grep := r.query.Get("grep")
	if grep != "" {
		query.Grep, err = compileGrep(grep)
		if err != nil {
			return query, badRequest("invalid grep: %v", err)
		}
	}
	n := r.query.Get("n")
	switch {
	case n != "":
		query.N, err = strconv.Atoi(n)
		if err != nil || query.N < -1 {
			return query, badRequest("n must be a count, or -1 for all, not %q", n)
		}
	case since != "" || grep != "":
		query.N = client.AllLogs
	case !query.Follow:
		query.N = defaultLogLines
	}
	return query, nil
}

// compileGrep refuses a pattern that would be slow to search with. The cost of each byte of output depends on the size
// of the compiled program, and a short pattern such as "(abc){1000}" compiles to a large program.
func compileGrep(pattern string) (*regexp.Regexp, error) {
	tooLong := fmt.Errorf("it is longer than %d bytes, with its repeats written out", maxGrep)
	if len(pattern) > maxGrep {
		return nil, tooLong
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil || len(program.Inst) > 2*maxGrep {
		return nil, tooLong
	}
	return regexp.Compile(pattern)
}

// logs sends the services' output as one JSON object on each line, with no envelope around them.
func (a *api) logs(r *request) error {
	query, err := r.logQuery()
	if err != nil {
		return err
	}
	// Logs are sent as they are read, so there is no reply to build. Only reading past output has to wait
	// for a slot, in the semaphore that bounds the readers of logs.
	r.releaseBuilding()
	if query.N != 0 {
		readers := a.limits.logReaders
		if query.N > 0 && query.N <= maxTailLines && query.Grep == nil {
			readers = a.limits.tailReaders
		}
		if err := r.acquireSending(readers); err != nil {
			return err
		}
	}
	r.w.Header().Set("Content-Type", "application/x-ndjson")
	reader := a.Logs.NewReader(query)
	defer reader.Close()

	// From here on, an error can only mean that the client has left, so there is nobody to report it to.
	if query.Follow {
		_ = r.followLogs(reader)
		return nil
	}
	_ = reader.Backlog(r.Context(), func(entries []servicelog.Entry) error {
		_ = http.NewResponseController(r.w).SetWriteDeadline(time.Now().Add(stallTimeout))
		return r.sendEntries(entries)
	})
	return nil
}

// followLogs sends the past entries that the query asks for, and then each new entry. It sets no deadline, so a
// follower may pause for as long as no other client needs the room.
func (r *request) followLogs(reader *servicelog.Reader) error {
	// Sending no entries flushes the headers, which tells the follower that it is connected. Even this write can
	// block, if the client has not read its earlier replies.
	if err := r.sendAsFollower(nil); err != nil {
		return err
	}
	if err := reader.Backlog(r.Context(), r.sendEntries); err != nil {
		return err
	}
	r.releaseSending()
	return reader.Follow(r.Context(), r.sendAsFollower)
}

// sendAsFollower is sendEntries within the cap on followers that are blocked. A follower cannot be made to wait for a
// slot instead, because its queue of new output would fill up in the meantime.
func (r *request) sendAsFollower(entries []servicelog.Entry) error {
	if r.conn.admin.Load() {
		return r.sendEntries(entries)
	}
	counted := make(chan struct{})
	blocked := time.AfterFunc(followerGrace, func() {
		r.api.limits.writingFollowers.add(r)
		close(counted)
	})
	err := r.sendEntries(entries)
	if !blocked.Stop() {
		<-counted
		r.api.limits.writingFollowers.remove(r)
	}
	return err
}

func (r *request) sendEntries(entries []servicelog.Entry) error {
	return r.dropIfStalled(func() error {
		return errors.Join(writeEntries(r.w, entries), http.NewResponseController(r.w).Flush())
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
