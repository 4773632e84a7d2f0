package outbound

import (
	"context"
	"net"
	"net/http"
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
