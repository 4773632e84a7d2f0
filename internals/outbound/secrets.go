package outbound

import (
	"encoding/base64"
	"errors"
	"html"
	"net"
	"net/url"
	"slices"
	"strings"
)

// minSecret keeps the "1" of "?full=1" from being struck out wherever it occurs.
const minSecret = 4

// Public returns u without its user, query and fragment, which may hold a token.
func Public(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
}

// Redact strikes u's user, password and query out of text from its server, which
// may repeat the request.
func Redact(u *url.URL, text string) string {
	var secrets []string
	if u.User != nil {
		password, _ := u.User.Password()
		secrets = append(secrets, u.User.Username(), password, base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)))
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
	// The longest go first, as one may hold another.
	slices.SortStableFunc(forms, func(a, b string) int { return len(b) - len(a) })
	for _, form := range forms {
		text = strings.ReplaceAll(text, form, "***")
	}
	return text
}

// Cause returns why an http.Client's request for u failed, with no secret of u.
func Cause(u *url.URL, err error) error {
	if outer, ok := errors.AsType[*url.Error](err); ok {
		err = outer.Err
	}
	if _, onlyAddresses := errors.AsType[*net.OpError](err); onlyAddresses {
		return err
	}
	if text := Redact(u, err.Error()); text != err.Error() {
		return errors.New(text)
	}
	return err
}
