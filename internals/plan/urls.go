package plan

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
)

// ParseHTTPURL parses the URL of a check, or of a Loki or OpenTelemetry target. Its error is the end of a
// sentence, such as "has no host", which the caller begins. The error never quotes the URL, which may hold a
// token.
func ParseHTTPURL(text string) (*url.URL, error) { return parseURL(text, "http", "https") }

// ParseSyslogURL parses the location of a syslog target, which needs a port. Its errors are like
// ParseHTTPURL's.
func ParseSyslogURL(text string) (*url.URL, error) {
	u, err := parseURL(text, "tcp", "udp")
	if err == nil && u.Port() == "" {
		return nil, errors.New("has no port")
	}
	return u, err
}

// parseURL parses a URL that must have one of two schemes, a host, and a valid port if it has any. Its errors
// do not repeat the URL.
func parseURL(text, scheme, otherScheme string) (*url.URL, error) {
	written, _, found := strings.Cut(strings.ToLower(text), "://")
	knownScheme := written == scheme || written == otherScheme
	if !found || !knownScheme {
		return nil, fmt.Errorf("does not begin with %s:// or %s://", scheme, otherScheme)
	}
	u, err := url.Parse(text)
	switch {
	case err != nil:
		return nil, errors.New("is malformed: look for a bad port, or a character that needs a %-escape")
	case u.Host == "":
		return nil, errors.New("has no host")
	}
	if u.Port() == "" {
		return u, nil
	}
	if _, _, err := net.SplitHostPort(u.Host); err != nil || portNumber(u.Port()) == 0 {
		return nil, errors.New("has no valid port from 1 to 65535")
	}
	return u, nil
}
