// Package outbound is the HTTP transport of health checks and log targets. It decides which certificate
// authorities they trust and when they use a proxy, and it keeps the secrets of a URL out of their errors.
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
	// maxLookup bounds the DNS lookup that decides whether a name means this host. It is short because a
	// network that needs a proxy may have no name server that answers.
	maxLookup = 500 * time.Millisecond
)

// Transport is an http.RoundTripper that reads its certificate authorities from disk for each request, so a
// change to those files needs no restart. It is not safe for concurrent use: callers make one request at a
// time.
type Transport struct {
	Trust plan.Trust
	// KeepAlive lets a connection serve more requests, for as long as the authorities stay the same.
	KeepAlive bool
	// Dial opens connections. If it is nil, net/http's default dialer is used.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// current makes the requests, and trusts roots. It is replaced when the authorities change.
	current *http.Transport
	roots   *x509.CertPool
	// proxy is the proxy for the request under way, or nil for a direct connection.
	proxy *url.URL
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	proxy, err := proxyFor(r)
	if err != nil {
		return nil, err
	}
	proxyUsesTLS := proxy != nil && proxy.Scheme == "https"
	secure := r.URL.Scheme == "https" || proxyUsesTLS
	var roots *x509.CertPool
	if secure && !t.Trust.IsInsecure() {
		roots, err = authorities(r.Context(), t.Trust.CAFile)
		if err != nil {
			return nil, err
		}
	}
	rootsChanged := roots != t.roots && !roots.Equal(t.roots)
	if t.current == nil || rootsChanged {
		t.CloseIdleConnections()
		t.roots = roots
		t.current = &http.Transport{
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
		// The request has its own Host header. Without this, net/http would ask the proxy for the host in
		// that header, and not for the host in the URL.
		r = r.Clone(r.Context())
		r.URL.Opaque = "//" + r.URL.Host + r.URL.EscapedPath()
	}
	response, err := t.current.RoundTrip(r)
	if err != nil {
		// A TLS handshake that hangs would otherwise go on after its request has given up.
		t.CloseIdleConnections()
	}
	return response, err
}

// CloseIdleConnections closes the idle connections, and also those that are still being opened.
func (t *Transport) CloseIdleConnections() {
	if t.current != nil {
		t.current.CloseIdleConnections()
	}
}

// proxyFor returns the proxy that the environment names for r, or nil. A request for this host never uses a
// proxy: to the proxy, this host's addresses would mean another machine, or none.
func proxyFor(r *http.Request) (*url.URL, error) {
	proxy, err := http.ProxyFromEnvironment(r)
	if proxy != nil && isOwnHost(r.Context(), r.URL.Hostname()) {
		return nil, nil
	}
	return proxy, err
}

// isOwnHost reports whether a host name or an address refers to this machine. A lookup takes at most a
// quarter of the time that ctx has left.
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
	// If the name cannot be resolved here, it is left for the proxy to resolve.
	addresses, _ := net.DefaultResolver.LookupIP(ctx, "ip", host)
	return slices.ContainsFunc(addresses, IsOwn)
}

// IsOwn reports whether ip is one of this host's addresses. It is false for nil.
func IsOwn(ip net.IP) bool {
	if ip == nil {
		return false
	}
	if ip.IsLoopback() || ip.IsUnspecified() {
		return true
	}
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}
