package daemon

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"time"

	"github.com/gorilla/mux"

	"github.com/pebble/pebble/client"
)

// maxOuterID divides the ids of changes, tasks and notices after a takeover. Ids up to this number are the outer
// daemon's, and this daemon's begin above it. The outer daemon counts from 1 and rewrites its state file for each new
// id, so it never gets this far.
const maxOuterID = 1_000_000_000

// outerTimeout is how long the outer daemon has to look up a check or a notice.
const outerTimeout = 4 * time.Second

// outer is the daemon whose socket this daemon has taken over, as described in package takeover. Clients still hold ids
// of the outer daemon's changes, tasks and notices, and their requests about those ids now arrive here.
type outer struct {
	client *client.Client
	// transport is for the requests that are passed on as they are.
	transport http.RoundTripper
}

func newOuter(socket string) *outer {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	// New can fail only for a config with a base URL.
	c, _ := client.New(client.Config{Socket: socket})
	return &outer{c, &http.Transport{DisableCompression: true, DialContext: dial}}
}

// owns reports whether a request is about one of the outer daemon's ids. A nil outer owns nothing.
func (o *outer) owns(r *request) bool {
	if o == nil {
		return false
	}
	id, err := strconv.ParseUint(mux.Vars(r.Request)["id"], 10, 64)
	return err == nil && id <= maxOuterID
}

// forward sends an authorized request on to the outer daemon, and relays the reply.
func (o *outer) forward(r *request) (failure error) {
	proxy := httputil.ReverseProxy{
		Transport: o.transport,
		ErrorLog:  log.New(io.Discard, "", 0),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme = "http"
			p.Out.URL.Host = "localhost"
			p.Out.Header.Del("Authorization")
		},
		ModifyResponse: func(reply *http.Response) error {
			r.status = reply.StatusCode
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if r.status != http.StatusSwitchingProtocols {
				failure = outerError(err)
			}
		},
	}
	proxy.ServeHTTP(r.w, r.Request)
	return failure
}

// outerError returns the reply for a request that the outer daemon has refused, or has not answered.
func outerError(err error) error {
	if refusal, ok := errors.AsType[*client.Error](err); ok {
		return refusal
	}
	return errorf(http.StatusBadGateway, "cannot ask the outer daemon: %v", err)
}

// checksBeside returns the outer daemon's checks for the names that are missing from ours. Juju fires hooks for the
// outer daemon's checks, and a charm then looks the check up here. A nil outer has no checks.
func (o *outer) checksBeside(ctx context.Context, ours []client.CheckInfo, names []string) ([]client.CheckInfo, error) {
	if o == nil {
		return nil, nil
	}
	isOurs := make(map[string]bool)
	for _, info := range ours {
		isOurs[info.Name] = true
	}
	missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return isOurs[name] })
	if len(missing) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, outerTimeout)
	defer cancel()
	infos, err := o.client.Checks(ctx, client.CheckFilter{Names: missing})
	if err != nil {
		return nil, outerError(err)
	}
	for i := range infos {
		// An old outer daemon has no such field, as all its checks are enabled.
		infos[i].Startup = cmp.Or(infos[i].Startup, client.StartupEnabled)
	}
	return infos, nil
}
