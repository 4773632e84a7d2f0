package logstate

// This file is the sender that Loki and OpenTelemetry targets share. It posts JSON over HTTP. A
// target is a server that logs are forwarded to, and a labeller gives each service its labels for
// one target.

import (
	"bytes"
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

	"github.com/pebble/pebble/internals/outbound"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/servicelog"
)

const (
	maxRedirects = 5
	// maxReply is how much of a server's reply is read.
	maxReply = 64 << 10
	// maxBody is the largest request body. It is the default limit of nginx, which often stands in front of
	// a server.
	maxBody = 1 << 20
	// tooLargeMemory is how long bodies are kept small after the server has answered 413, "Content Too
	// Large".
	tooLargeMemory = time.Minute
	// maxRetryAfter caps a Retry-After header, so that one mistaken value cannot silence a target for good.
	maxRetryAfter = 10 * time.Minute
	// maxExcerpt is how much of a reply goes into the debug log.
	maxExcerpt = 512
)

// httpFormat is what differs between the protocols that post JSON.
type httpFormat struct {
	// path is appended to the target's location.
	path        string
	contentType string
	// payload returns the value to encode as the request's body.
	payload func(byService [][]servicelog.Entry, labels *labeller) any
	// outcome interprets the reply to a request that held the given number of lines. It returns nil if
	// they were delivered, a *refusal if they must be dropped, or r itself if they are worth another try.
	outcome func(r *reply, lines int, labels *labeller) error
}

type httpSender struct {
	// url is nil if the target's location is not valid.
	url       *url.URL
	format    httpFormat
	userAgent string
	client    http.Client

	// limit is the largest body that may hold several lines. A single line is sent whatever its size.
	limit int
	// loweredAt is when a 413 last lowered the limit.
	loweredAt time.Time
}

func newHTTPSender(to destination, format httpFormat, userAgent string) *httpSender {
	trust := plan.Trust{CAFile: to.caFile, Insecure: &to.insecure}
	s := &httpSender{format: format, userAgent: userAgent, client: http.Client{
		Transport: &outbound.Transport{Trust: trust, KeepAlive: true},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			// After a 301 or 302, net/http sends a GET without the lines. Its success would be mistaken
			// for a delivery.
			if next.Method != http.MethodPost || len(via) > maxRedirects {
				return http.ErrUseLastResponse
			}
			// The Referer would pass the URL's query, which may hold a token, to the next server.
			next.Header.Del("Referer")
			return nil
		},
	}}
	// An invalid location leaves the URL nil, which send reports.
	s.url, _ = plan.ParseHTTPURL(to.location)
	if s.url != nil && format.path != "" {
		s.url = s.url.JoinPath(format.path)
	}
	return s
}

// send posts as many of the entries as fit in one request. It returns how many of the first entries are done
// with: those were delivered or, if the error is a *refusal, refused. The rest are still to be sent.
func (s *httpSender) send(ctx context.Context, entries []servicelog.Entry, labels *labeller) (int, error) {
	if s.url == nil {
		return 0, errors.New("its location is not an http:// or https:// URL")
	}
	if time.Since(s.loweredAt) > tooLargeMemory {
		s.limit = maxBody
	}
	for {
		body, n := s.encode(entries, labels)
		r, err := s.post(ctx, body)
		if err != nil {
			// Each connection has a new local port. With that port in its text, the same failure would look
			// new, and be logged, at every attempt.
			return 0, withoutOwnPort(outbound.Cause(s.url, err))
		}
		if r.code == http.StatusRequestEntityTooLarge && n > 1 {
			s.limit = len(body) / 2
			s.loweredAt = time.Now()
			continue
		}
		err = s.format.outcome(r, n, labels)
		if err != nil && !isRefusal(err) {
			n = 0
		}
		return n, err
	}
}

// encode returns a request body that holds the first n entries. n is at least 1, and is more only if the
// body fits the limit.
func (s *httpSender) encode(entries []servicelog.Entry, labels *labeller) (body []byte, n int) {
	for size := 0; n < len(entries) && size <= s.limit; n++ {
		size += len(entries[n].Message)
	}
	for {
		var buffer bytes.Buffer
		encoder := json.NewEncoder(&buffer)
		encoder.SetEscapeHTML(false)
		// The payload holds only strings, so encoding cannot fail.
		_ = encoder.Encode(s.format.payload(byService(entries[:n]), labels))
		if buffer.Len() <= s.limit || n == 1 {
			return buffer.Bytes(), n
		}
		// Labels and escapes have made the body too large. Scale n down in proportion, with a tenth to
		// spare.
		n = max(1, n*s.limit/buffer.Len()*9/10)
	}
}

func (s *httpSender) post(ctx context.Context, body []byte) (*reply, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", s.format.contentType)
	request.Header.Set("User-Agent", s.userAgent)
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	// The status code decides the outcome, so an error in reading the body is ignored.
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxReply))
	return &reply{
		code:       response.StatusCode,
		body:       string(bytes.TrimSpace(text)),
		retryAfter: retryAfter(response.Header, time.Now()),
		from:       s.url,
	}, nil
}

func (s *httpSender) close() { s.client.CloseIdleConnections() }

func unixNanos(t time.Time) string { return strconv.FormatInt(t.UnixNano(), 10) }

// reply is an HTTP server's answer. As an error, it gives only the status, because the body may hold
// secrets.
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

// retryAfter returns the wait that a Retry-After header asks for, or 0. The header holds seconds or a date.
// A date is compared with the server's own Date header, if there is one, as the two clocks may differ.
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
