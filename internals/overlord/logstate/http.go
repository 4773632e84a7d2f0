package logstate

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pebble/pebble/internals/servicelog"
)

const (
	maxRedirects = 5
	maxReply     = 512
	idleTimeout  = 90 * time.Second
)

// httpFormat is a protocol that posts JSON.
type httpFormat struct {
	path        string // added to the location
	contentType string
	payload     func([]stream) any
}

// stream is the part of a batch that one service wrote.
type stream struct {
	service string
	labels  map[string]string
	entries []servicelog.Entry
}

type httpSender struct {
	url       string // empty if the location is not valid
	format    httpFormat
	userAgent string
	client    http.Client
}

// statusError is a reply other than success.
type statusError struct {
	code int
	body string
}

func (e *statusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("server answered %d %s", e.code, http.StatusText(e.code)))
	if e.final() {
		text += ", so lines were dropped"
	}
	return text
}

// final reports whether the same request would always be refused.
func (e *statusError) final() bool {
	return e.code/100 == 4 && e.code != http.StatusTooManyRequests
}

func newHTTPSender(location string, format httpFormat, userAgent string) *httpSender {
	s := &httpSender{format: format, userAgent: userAgent, client: http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: idleTimeout},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			// After a 301 or 302 the lines would be left behind, and a GET might succeed.
			if next.Method != http.MethodPost || len(via) > maxRedirects {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}}
	if u, err := url.Parse(location); err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https") {
		if format.path != "" {
			u = u.JoinPath(format.path)
		}
		s.url = u.String()
	}
	return s
}

func (s *httpSender) send(ctx context.Context, entries []servicelog.Entry, labels *labeller) (int, error) {
	if s.url == "" {
		return 0, errors.New("its location is not an http:// or https:// URL")
	}
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(s.format.payload(streams(entries, labels))); err != nil {
		return len(entries), err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, &body)
	if err != nil {
		return 0, plain(err)
	}
	request.Header.Set("Content-Type", s.format.contentType)
	request.Header.Set("User-Agent", s.userAgent)
	response, err := s.client.Do(request)
	if err != nil {
		return 0, plain(err)
	}
	defer response.Body.Close()
	reply, _ := io.ReadAll(io.LimitReader(response.Body, maxReply)) // the status decides
	if response.StatusCode/100 == 2 {
		return len(entries), nil
	}
	refusal := &statusError{response.StatusCode, string(bytes.TrimSpace(reply))}
	if refusal.final() {
		return len(entries), refusal
	}
	return 0, refusal
}

func (s *httpSender) close() { s.client.CloseIdleConnections() }

// streams groups entries by service, in order of name.
func streams(entries []servicelog.Entry, labels *labeller) []stream {
	grouped := make(map[string][]servicelog.Entry)
	for _, entry := range entries {
		grouped[entry.Service] = append(grouped[entry.Service], entry)
	}
	all := make([]stream, 0, len(grouped))
	for _, service := range slices.Sorted(maps.Keys(grouped)) {
		all = append(all, stream{service, labels.of(service), grouped[service]})
	}
	return all
}

func unixNanos(t time.Time) string { return strconv.FormatInt(t.UnixNano(), 10) }
