package daemon

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"

	"github.com/gorilla/mux"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/identstate"
)

// maxOuterID divides the ids after a takeover. The outer daemon counts from 1,
// and rewrites its state for each, so it never comes this far.
const maxOuterID = 1_000_000_000

// outer is a daemon that this one has taken over. Its callers still hold ids of
// its changes, tasks and notices, and now ask us about them.
type outer struct{ transport http.RoundTripper }

func newOuter(socket string) *outer {
	return &outer{&http.Transport{DisableCompression: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}}
}

// owns reports whether a request is about one of the outer daemon's ids.
func (o *outer) owns(r *request) bool {
	if o == nil {
		return false
	}
	id, err := strconv.ParseUint(mux.Vars(r.Request)["id"], 10, 64)
	return err == nil && id <= maxOuterID
}

// pass forwards a request that we have authorized. The outer daemon sees it as ours.
func (o *outer) pass(r *request) (failure error) {
	proxy := httputil.ReverseProxy{
		Transport: o.transport,
		ErrorLog:  log.New(io.Discard, "", 0),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = "http", "localhost"
			p.Out.Header.Del("Authorization")
		},
		ModifyResponse: func(reply *http.Response) error {
			r.status = reply.StatusCode
			if strings.HasPrefix(r.URL.Path, "/v1/notices/") && r.caller.level != identstate.Admin {
				failure = keepPrivate(r, reply)
			}
			return failure
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if failure == nil && r.status != http.StatusSwitchingProtocols {
				failure = errorf(http.StatusBadGateway, "cannot ask the outer daemon: %v", err)
			}
		},
	}
	proxy.ServeHTTP(r.w, r.Request)
	return failure
}

// keepPrivate refuses a reply that holds another user's notice.
func keepPrivate(r *request, reply *http.Response) error {
	uid, err := r.noticeUser()
	if err != nil {
		return err
	}
	body, err := io.ReadAll(reply.Body)
	reply.Body.Close()
	reply.Body = io.NopCloser(bytes.NewReader(body))
	var notice client.Envelope[client.Notice]
	if err == nil {
		err = json.Unmarshal(body, &notice)
	}
	if owner := notice.Result.UserID; owner != nil && *owner != *uid {
		return errorf(http.StatusForbidden, "notice %s is another user's", notice.Result.ID)
	}
	return err
}
