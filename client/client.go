package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"
)

// Client talks to one daemon. It is safe for concurrent use.
type Client struct {
	config    Config
	base      *url.URL
	transport *http.Transport

	mu            sync.Mutex
	latestWarning time.Time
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
			return dialer.DialContext(ctx, "unix", socket)
		}
		return c, nil
	}

	// The URL may hold a password, so the errors do not repeat it.
	base, err := url.Parse(config.BaseURL)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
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
// latest reply. It is zero if there is none.
func (c *Client) LatestWarning() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.latestWarning
}
