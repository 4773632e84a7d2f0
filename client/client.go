// Package client talks to a Pebble daemon, over its unix socket or over
// HTTP(S). It works with this project's daemon, and with that of Canonical's
// Pebble, which the comments here call upstream.
//
// Every call takes a context, and only that context limits how long the call may
// run. A refusal by the daemon is an [*Error]. A daemon that cannot be reached
// gives a [*ConnectionError], and a daemon that lacks a feature gives an
// [*UnsupportedError].
//
// The structs here are the wire format. The daemon encodes and decodes these
// same types, so the two sides cannot drift apart.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"
)

// DefaultDir is the daemon's directory when $PEBBLE is not set.
const DefaultDir = "/var/lib/pebble/default"

// Dir returns the daemon's directory: $PEBBLE, or else [DefaultDir].
func Dir() string {
	return cmp.Or(os.Getenv("PEBBLE"), DefaultDir)
}

// SocketPath returns the daemon's socket: $PEBBLE_SOCKET, or else
// .pebble.socket in [Dir].
func SocketPath() string {
	return cmp.Or(os.Getenv("PEBBLE_SOCKET"), filepath.Join(Dir(), ".pebble.socket"))
}

// Config says how to reach a daemon. The zero value reaches the local daemon.
type Config struct {
	// Socket is the path of the unix socket. It defaults to [SocketPath].
	Socket string
	// FallbackSocket, if set, is called each time that Socket cannot be reached. It
	// returns the path of another socket to try, or "".
	FallbackSocket func() string
	// BaseURL, such as "https://host:8443", is used in place of the socket.
	BaseURL string

	// Username and Password are sent as basic auth. They default to those in
	// BaseURL.
	Username, Password string

	// Certificate identifies the client over HTTPS. The daemon refuses a client without a certificate.
	Certificate *tls.Certificate
	// Fingerprint is the [Fingerprint] that the daemon must have over HTTPS. If it is empty, the server's certificate
	// is verified against the system's roots, which suits only a proxy in front of the daemon.
	Fingerprint string

	// RetryFor is how long a GET keeps trying while the daemon cannot be
	// reached. Other requests are never repeated.
	RetryFor time.Duration

	// OneShot gives each request on the unix socket a connection of its own. That
	// is quicker for a program which makes only a few.
	OneShot bool

	// Trace, if set, is given a line for each request, without its body.
	Trace func(line string)
}

// Client talks to one daemon. It is safe for concurrent use.
type Client struct {
	config        Config
	base          *url.URL
	transport     *http.Transport
	latestWarning atomic.Pointer[time.Time]
}

// New returns a client. It does not connect until the first call.
func New(config Config) (*Client, error) {
	c := &Client{
		config:    config,
		base:      &url.URL{Scheme: "http", Host: "localhost"},
		transport: &http.Transport{DisableCompression: true},
	}
	var dialer net.Dialer
	if config.BaseURL == "" {
		socket := cmp.Or(config.Socket, SocketPath())
		c.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, "unix", socket)
			if err == nil || config.FallbackSocket == nil {
				return conn, err
			}
			if fallback := config.FallbackSocket(); fallback != "" {
				return dialer.DialContext(ctx, "unix", fallback)
			}
			return nil, err
		}
		return c, nil
	}

	// The URL may hold a password, so the errors do not repeat it.
	base, err := url.Parse(config.BaseURL)
	if err != nil || base.Host == "" || !slices.Contains([]string{"http", "https"}, base.Scheme) {
		return nil, errors.New(`cannot use base URL: it must look like "http://host:port" or "https://host:port"`)
	}
	if base.Scheme == "http" && config.Fingerprint != "" {
		return nil, fmt.Errorf("cannot pin a fingerprint without HTTPS, at %q", base.Host)
	}
	if base.User != nil && config.Username == "" && config.Password == "" {
		c.config.Username = base.User.Username()
		c.config.Password, _ = base.User.Password()
	}
	base.User = nil
	c.base = base
	c.transport.DialContext = dialer.DialContext
	c.transport.TLSClientConfig = config.tls()
	return c, nil
}

// Close drops the connections that are idle. The client stays usable.
func (c *Client) Close() {
	c.transport.CloseIdleConnections()
}

// LatestWarning returns when the daemon last raised a warning, as told by the
// latest reply. It is zero if there has been no warning.
func (c *Client) LatestWarning() time.Time {
	return *cmp.Or(c.latestWarning.Load(), new(time.Time))
}
