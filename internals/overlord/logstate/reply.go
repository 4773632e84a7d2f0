package logstate

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/pebble/pebble/internals/outbound"
	"github.com/pebble/pebble/internals/phrase"
)

const (
	// maxRetryAfter keeps one mistaken header from silencing a target for good.
	maxRetryAfter = 10 * time.Minute
	maxExcerpt    = 512
)

// reply is an HTTP server's answer. As an error, it says only the status.
type reply struct {
	code       int
	body       string
	retryAfter time.Duration
	from       *url.URL
}

func (r *reply) Error() string {
	return strings.TrimSpace(fmt.Sprintf("server answered %d %s", r.code, http.StatusText(r.code)))
}

func (r *reply) excerpt() string { return phrase.Abridge(outbound.Redact(r.from, r.body), maxExcerpt) }

// retryAfter reads seconds or a date, which goes by the server's clock if it tells it.
func retryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		now = date
	}
	return min(max(until.Sub(now), 0), maxRetryAfter)
}

// refusal is the error for lines that must not be sent again as they were.
type refusal struct {
	cause error
	// rejected is how many of them, if the server said so and kept the rest.
	rejected int
}

func (r *refusal) Error() string { return r.cause.Error() }
func (r *refusal) Unwrap() error { return r.cause }

func isRefusal(err error) bool {
	_, refused := errors.AsType[*refusal](err)
	return refused
}
