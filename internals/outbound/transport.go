// Package outbound is how checks and log targets reach an HTTP server: whom they
// trust, when they use a proxy, and what their errors must not show.
package outbound

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

const (
	idleTimeout    = 90 * time.Second
	maxHeaderBytes = 1 << 20
	// maxLookup is short, as behind a proxy there may be no name server that answers.
	maxLookup = 500 * time.Millisecond
)

// Transport is an http.RoundTripper whose trust follows the disk. It makes one
// request at a time.
type Transport struct {
	Trust plan.Trust
	// KeepAlive lets a connection serve more requests, while trust stays the same.
	KeepAlive bool
	// Dial may be nil.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	current *http.Transport
	roots   *x509.CertPool
	proxy   *url.URL // for the request under way
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	proxy, err := proxyFor(r)
	if err != nil {
		return nil, err
	}
	secure := r.URL.Scheme == "https" || proxy != nil && proxy.Scheme == "https"
	var roots *x509.CertPool
	if secure && !t.Trust.IsInsecure() {
		if roots, err = authorities(r.Context(), t.Trust.CAFile); err != nil {
			return nil, err
		}
	}
	if t.current == nil || roots != t.roots && !roots.Equal(t.roots) {
		t.CloseIdleConnections()
		t.roots, t.current = roots, &http.Transport{
			Proxy:                  func(*http.Request) (*url.URL, error) { return t.proxy, nil },
			DialContext:            t.Dial,
			TLSClientConfig:        &tls.Config{RootCAs: roots, InsecureSkipVerify: t.Trust.IsInsecure()},
			ForceAttemptHTTP2:      secure,
			DisableKeepAlives:      !t.KeepAlive,
			IdleConnTimeout:        idleTimeout,
			MaxResponseHeaderBytes: maxHeaderBytes,
		}
	}
	t.proxy = proxy
	if proxy != nil && r.URL.Scheme == "http" && strings.HasPrefix(proxy.Scheme, "http") && r.Host != r.URL.Host {
		// Otherwise the proxy would be asked for the host in the Host header.
		r = r.Clone(r.Context())
		r.URL.Opaque = "//" + r.URL.Host + r.URL.EscapedPath()
	}
	response, err := t.current.RoundTrip(r)
	if err != nil {
		t.CloseIdleConnections() // or a handshake that hangs would outlive its request
	}
	return response, err
}

// CloseIdleConnections also ends those that are still being made.
func (t *Transport) CloseIdleConnections() {
	if t.current != nil {
		t.current.CloseIdleConnections()
	}
}

// proxyFor obeys the environment, except for this host: to a proxy, our own
// addresses mean another machine or none.
func proxyFor(r *http.Request) (*url.URL, error) {
	proxy, err := http.ProxyFromEnvironment(r)
	if proxy != nil && isOwnHost(r.Context(), r.URL.Hostname()) {
		return nil, nil
	}
	return proxy, err
}

func isOwnHost(ctx context.Context, host string) bool {
	name := strings.ToLower(strings.TrimSuffix(host, "."))
	hostname, _ := os.Hostname()
	if name == "" || strings.HasSuffix("."+name, ".localhost") || strings.EqualFold(name, hostname) {
		return true
	}
	limit := maxLookup
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/4)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupIP(ctx, "ip", host) // a name that we cannot find is the proxy's to find
	return slices.ContainsFunc(addresses, IsOwn)
}

// IsOwn reports whether an address, which may be nil, is one of this host's.
func IsOwn(ip net.IP) bool {
	if ip == nil || ip.IsLoopback() || ip.IsUnspecified() {
		return ip != nil
	}
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}
