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

// maxOuterID divides the ids of changes, tasks and notices after a takeover. Ids up to this number are the outer
// daemon's, and this daemon's begin above it. The outer daemon counts from 1 and rewrites its state file for each new
// id, so it never gets this far.
const maxOuterID = 1_000_000_000

// outer is the daemon whose socket this daemon has taken over, as described in package takeover. Clients still hold ids
// of the outer daemon's changes, tasks and notices, and their requests about those ids now arrive here.
type outer struct{ transport http.RoundTripper }

func newOuter(socket string) *outer {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	return &outer{&http.Transport{DisableCompression: true, DialContext: dial}}
}

// owns reports whether a request is about one of the outer daemon's ids. A nil outer owns nothing.
func (o *outer) owns(r *request) bool {
	if o == nil {
		return false
	}
	id, err := strconv.ParseUint(mux.Vars(r.Request)["id"], 10, 64)
	return err == nil && id <= maxOuterID
}

// forward sends an authorized request on to the outer daemon, and relays the reply. The outer daemon sees this daemon's
// user as the caller, so it cannot keep one user's notices from another. That is checked here instead.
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
			if strings.HasPrefix(r.URL.Path, "/v1/notices/") && r.caller.level != identstate.Admin {
				failure = checkNoticeOwner(r, reply)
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

// checkNoticeOwner returns an error if the outer daemon's reply holds a notice of another user than the caller.
func checkNoticeOwner(r *request, reply *http.Response) error {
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
	owner := notice.Result.UserID
	if owner != nil && *owner != *uid {
		return errorf(http.StatusForbidden, "notice %s is another user's", notice.Result.ID)
	}
	return err
}
