package outbound

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

// maxLookup is short, as behind a proxy there may be no name server that answers.
const maxLookup = 500 * time.Millisecond

// proxyFor obeys the environment, except for this host: to a proxy, our own
// addresses mean another machine or none.
func proxyFor(r *http.Request) (*url.URL, error) {
	proxy, err := http.ProxyFromEnvironment(r)
	if proxy != nil && isOwn(r.Context(), r.URL.Hostname()) {
		return nil, nil
	}
	return proxy, err
}

func isOwn(ctx context.Context, host string) bool {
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
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // a name that we cannot find is the proxy's to find
	return slices.ContainsFunc(addresses, isOwnAddress)
}

func isOwnAddress(address netip.Addr) bool {
	ip := net.IP(address.AsSlice())
	if ip.IsLoopback() || ip.IsUnspecified() {
		return true
	}
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}

type proxyKey struct{}

// through returns a copy of r for which chosenProxy gives proxy.
func through(proxy *url.URL, r *http.Request) *http.Request {
	r = r.Clone(context.WithValue(r.Context(), proxyKey{}, proxy))
	if r.URL.Scheme == "http" && strings.HasPrefix(proxy.Scheme, "http") && r.Host != r.URL.Host {
		// Otherwise the proxy would be asked for the host in the Host header.
		r.URL.Opaque = "//" + r.URL.Host + r.URL.EscapedPath()
	}
	return r
}

func chosenProxy(r *http.Request) (*url.URL, error) {
	proxy, _ := r.Context().Value(proxyKey{}).(*url.URL)
	return proxy, nil
}
