package checkstate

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
	// maxReply is how much of a reply is read. To hang up before its end makes
	// the server log a broken pipe.
	maxReply = 1 << 20
	// redactBytes is well over detailBytes, so that the cut leaves no half of a token.
	redactBytes  = 16 << 10
	maxRedirects = 10
)

var errStatus = errors.New("non-2xx status code")

// get connects anew for each probe: a connection that was kept would pass after
// the listener had closed, and hold a service's graceful stop up.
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
		return fmt.Errorf("Get %q: %w", outbound.Public(u), outbound.Cause(u, err)) //nolint:staticcheck // as net/http words it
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

func redirect(next *http.Request, via []*http.Request) error {
	if len(via) >= maxRedirects {
		return fmt.Errorf("stopped after %d redirects", maxRedirects)
	}
	if via[0].Referer() == "" {
		next.Header.Del("Referer") // it would pass the query on
	}
	read(next.Response, 0)
	return nil
}

// read reads a reply to its end, within maxReply and the request's deadline, and
// returns its first bytes. The status has decided, so an error counts for nothing.
func read(response *http.Response, keep int64) string {
	if response.StatusCode == http.StatusSwitchingProtocols {
		return "" // its body is the connection, which knows no deadline
	}
	var start strings.Builder
	if keep > 0 {
		_, _ = io.CopyN(&start, response.Body, keep)
	}
	_, _ = io.CopyN(io.Discard, response.Body, maxReply+1-keep)
	return start.String()
}
