package outbound

// A URL in a layer may hold a password or a token, and the errors of checks and log targets reach the log
// and users who are not admins. This file keeps those secrets out of such errors.

import (
	"encoding/base64"
	"errors"
	"html"
	"net"
	"net/url"
	"strings"

	"github.com/pebble/pebble/internals/sorting"
)

// minSecret is the length in bytes of the shortest value that is treated as a secret. Without it, the "1"
// of "?full=1" would be redacted wherever that digit occurs.
const minSecret = 4

// Public returns u without its user, query and fragment, which may hold a token.
func Public(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
}

// Redact replaces the user, password and query values of u with "***" wherever they occur in text. It is
// for text that came from u's server, because a server's reply may repeat the request.
func Redact(u *url.URL, text string) string {
	var secrets []string
	if u.User != nil {
		password, _ := u.User.Password()
		basicAuth := base64.StdEncoding.EncodeToString([]byte(u.User.Username() + ":" + password))
		secrets = append(secrets, u.User.Username(), password, basicAuth)
	}
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		value := pair[strings.IndexByte(pair, '=')+1:]
		decoded, _ := url.QueryUnescape(value)
		secrets = append(secrets, pair, value, decoded)
	}
	var forms []string
	for _, secret := range secrets {
		if len(secret) >= minSecret {
			forms = append(forms, secret, url.QueryEscape(secret), html.EscapeString(secret))
		}
	}
	// The longest forms are replaced first, because a secret may contain a shorter secret.
	sorting.Stable(forms, func(a, b string) int { return len(b) - len(a) })
	for _, form := range forms {
		text = strings.ReplaceAll(text, form, "***")
	}
	return text
}

// Cause returns why an http.Client's request for u failed, in words that hold none of u's secrets.
func Cause(u *url.URL, err error) error {
	// The text of a url.Error includes the URL with its query.
	if outer, ok := errors.AsType[*url.Error](err); ok {
		err = outer.Err
	}
	// A network error names only addresses, so it needs no redaction.
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return err
	}
	text := Redact(u, err.Error())
	if text != err.Error() {
		return errors.New(text)
	}
	return err
}
