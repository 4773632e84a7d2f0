package logstate

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/pebble/pebble/internals/outbound"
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
)

// httpFormat is a protocol that posts JSON.
type httpFormat struct {
	path        string // added to the location
	contentType string
	payload     func([]stream) any
	// outcome returns nil, a *refusal, or r if the lines are worth another try.
	outcome func(r *reply, lines int, labels *labeller) error
}

// stream is the part of a batch that one service wrote.
type stream struct {
	service string
	labels  map[string]string
	entries []servicelog.Entry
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
			return 0, plain(outbound.Cause(s.url, err))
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
		_ = encoder.Encode(s.format.payload(streams(entries[:n], labels))) // it is all strings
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

func streams(entries []servicelog.Entry, labels *labeller) (all []stream) {
	for _, lines := range byService(entries) {
		all = append(all, stream{lines[0].Service, labels.of(lines[0].Service), lines})
	}
	return all
}

// byService groups entries, in order of name.
func byService(entries []servicelog.Entry) [][]servicelog.Entry {
	grouped := make(map[string][]servicelog.Entry)
	for _, entry := range entries {
		grouped[entry.Service] = append(grouped[entry.Service], entry)
	}
	var groups [][]servicelog.Entry
	for _, service := range slices.Sorted(maps.Keys(grouped)) {
		groups = append(groups, grouped[service])
	}
	return groups
}

func unixNanos(t time.Time) string { return strconv.FormatInt(t.UnixNano(), 10) }
