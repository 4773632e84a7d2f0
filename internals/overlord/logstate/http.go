package logstate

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
	maxReply     = 64 << 10
	// maxBody is what nginx, which often stands in front, takes by default.
	maxBody = 1 << 20
	// tooLargeMemory is how long bodies are kept small after a 413.
	tooLargeMemory = time.Minute
	// maxRetryAfter keeps one mistaken header from silencing a target for good.
	maxRetryAfter = 10 * time.Minute
	maxExcerpt    = 512
)

// httpFormat is a protocol that posts JSON.
type httpFormat struct {
	path        string // added to the location
	contentType string
	payload     func(byService [][]servicelog.Entry, labels *labeller) any
	// outcome returns nil, a *refusal, or r if the lines are worth another try.
	outcome func(r *reply, lines int, labels *labeller) error
}

type httpSender struct {
	url       *url.URL // nil if the location is not valid
	format    httpFormat
	userAgent string
	client    http.Client

	limit     int // on a body of several lines
	loweredAt time.Time
}

func newHTTPSender(to destination, format httpFormat, userAgent string) *httpSender {
	s := &httpSender{format: format, userAgent: userAgent, client: http.Client{
		Transport: &outbound.Transport{Trust: plan.Trust{CAFile: to.caFile, Insecure: &to.insecure}, KeepAlive: true},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			// After a 301 or 302 the lines would be left behind, and a GET might succeed.
			if next.Method != http.MethodPost || len(via) > maxRedirects {
				return http.ErrUseLastResponse
			}
			next.Header.Del("Referer") // it would pass the query on
			return nil
		},
	}}
	if s.url, _ = plan.ParseHTTPURL(to.location); s.url != nil && format.path != "" {
		s.url = s.url.JoinPath(format.path)
	}
	return s
}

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

// encode returns a body of the first n entries: one, or more if they fit the limit.
func (s *httpSender) encode(entries []servicelog.Entry, labels *labeller) (body []byte, n int) {
	for size := 0; n < len(entries) && size <= s.limit; n++ {
		size += len(entries[n].Message)
	}
	for {
		var buffer bytes.Buffer
		encoder := json.NewEncoder(&buffer)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(s.format.payload(byService(entries[:n]), labels)) // it is all strings
		if buffer.Len() <= s.limit || n == 1 {
			return buffer.Bytes(), n
		}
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
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxReply)) // the status decides
	return &reply{response.StatusCode, string(bytes.TrimSpace(text)), retryAfter(response.Header, time.Now()), s.url}, nil
}

func (s *httpSender) close() { s.client.CloseIdleConnections() }

func unixNanos(t time.Time) string { return strconv.FormatInt(t.UnixNano(), 10) }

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
