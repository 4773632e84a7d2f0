package checkstate

// This file is the probe of an "http" check.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/pebble/pebble/internals/outbound"
	"github.com/pebble/pebble/internals/plan"
)

const (
	// maxReply is how much of a reply is read. The probe does not need the body, but closing the connection
	// before the reply has ended makes the server log a broken pipe.
	maxReply = 1 << 20
	// redactBytes is how much of a failed reply is searched for secrets. It is far more than the
	// detailBytes that are shown, so that a secret which straddles that limit is still found whole and
	// redacted.
	redactBytes  = 16 << 10
	maxRedirects = 10
)

// errStatus is wrapped by the error for a reply whose status is not a success.
var errStatus = errors.New("non-2xx status code")

// get makes one HTTP probe. Each probe opens a new connection. A connection that was kept open would go on
// passing after the service had closed its listener, and would hold up the service's graceful stop.
func get(ctx context.Context, check *plan.HTTPCheck) error {
	u, err := plan.ParseHTTPURL(check.URL)
	if err != nil {
		return fmt.Errorf("invalid url: it %w", err)
	}
	request := (&http.Request{Method: http.MethodGet, URL: u, Header: make(http.Header)}).WithContext(ctx)
	for key, value := range check.Headers {
		request.Header.Set(key, value)
	}
	request.Host = request.Header.Get("Host")
	client := http.Client{Transport: &outbound.Transport{Trust: check.Trust, Dial: dial}, CheckRedirect: redirect}
	defer client.CloseIdleConnections()
	response, err := client.Do(request)
	if err != nil {
		//nolint:staticcheck // The capital letter is how net/http words this error.
		return fmt.Errorf("Get %q: %w", outbound.Public(u), outbound.Cause(u, err))
	}
	defer response.Body.Close()
	if response.StatusCode/100 == 2 {
		read(response, 0)
		return nil
	}
	body := outbound.Redact(u, read(response, redactBytes))
	lines := splitLines(strings.ToValidUTF8(body[:min(len(body), detailBytes)], "\ufffd"))
	return withDetail(fmt.Errorf("%w %d", errStatus, response.StatusCode), lines[:min(len(lines), detailLines)])
}

// redirect is the client's CheckRedirect. It limits the redirects, and drains the reply that is being left.
func redirect(next *http.Request, via []*http.Request) error {
	if len(via) >= maxRedirects {
		return fmt.Errorf("stopped after %d redirects", maxRedirects)
	}
	if via[0].Referer() == "" {
		// The Referer that net/http adds would pass the URL's query, which may hold a token, to the next
		// server.
		next.Header.Del("Referer")
	}
	read(next.Response, 0)
	return nil
}

// read reads a reply to its end, within maxReply and the request's deadline, and returns the first keep
// bytes. The status code alone decides the probe's result, so errors in reading are ignored.
func read(response *http.Response, keep int64) string {
	if response.StatusCode == http.StatusSwitchingProtocols {
		// The body of this reply is the raw connection, and reading that would ignore the deadline.
		return ""
	}
	var start strings.Builder
	if keep > 0 {
		_, _ = io.CopyN(&start, response.Body, keep)
	}
	_, _ = io.CopyN(io.Discard, response.Body, maxReply+1-keep)
	return start.String()
}
