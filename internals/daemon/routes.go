package daemon

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/gorilla/mux"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord"
	"github.com/pebble/pebble/internals/overlord/tlsstate"
)

// route is one method on one path. Its handler either replies, or returns an
// error, which is sent with the status that it carries.
type route struct {
	method string
	path   string
	access access
	handle func(*api, *request) error
}

const get, post = http.MethodGet, http.MethodPost

var routes = []route{
	{get, "/v1/health", anyone, (*api).health},
	{get, "/v1/system-info", anyone, (*api).systemInfo},
	{get, "/v1/metrics", scraper, (*api).metrics},
	{get, "/v1/status", reader, (*api).status},
	{get, "/v1/history", reader, (*api).history},
	{get, "/v1/ports", reader, (*api).ports},
	{get, "/v1/processes", reader, (*api).processes},
	{get, "/v1/logs", reader, (*api).logs},

	{get, "/v1/services", reader, (*api).services},
	{post, "/v1/services", admin, (*api).changeServices},
	{post, "/v1/signals", admin, (*api).signal},

	{get, "/v1/plan", admin, (*api).plan},
	{get, "/v1/layers", admin, (*api).layers},
	{post, "/v1/layers", admin, (*api).changeLayers},
	{post, "/v1/preview", admin, (*api).preview},

	{get, "/v1/checks", reader, (*api).checks},
	{post, "/v1/checks", admin, (*api).changeChecks},
	{post, "/v1/checks/refresh", admin, (*api).refreshCheck},

	{get, "/v1/changes", reader, (*api).changes},
	{get, "/v1/changes/{id}", reader, (*api).change},
	{post, "/v1/changes/{id}", admin, (*api).abortChange},
	{get, "/v1/changes/{id}/wait", reader, (*api).waitChange},

	{get, "/v1/notices", reader, (*api).notices},
	{post, "/v1/notices", reader, (*api).addNotice},
	{get, "/v1/notices/{id}", reader, (*api).notice},

	{get, "/v1/files", admin, (*api).files},
	{post, "/v1/files", admin, (*api).changeFiles},
	{post, "/v1/exec", admin, (*api).exec},
	{get, "/v1/tasks/{id}/websocket/{name}", admin, (*api).taskWebsocket},

	{get, "/v1/identities", reader, (*api).identities},
	{post, "/v1/identities", admin, (*api).changeIdentities},
	{post, "/v1/pairing", pairingClient, (*api).pair},
	{post, "/v1/pairing/open", admin, (*api).openPairing},

	{get, "/v1/services/{name}", reader, (*api).notImplemented},
	{post, "/v1/services/{name}", admin, (*api).notImplemented},
}

// Routes lists every route, as in "GET /v1/changes/{id}". The access rules and
// docs/openapi.yaml are checked against it.
func Routes() []string {
	names := make([]string, len(routes))
	for i, route := range routes {
		names[i] = route.method + " " + route.path
	}
	return names
}

// api is what the handlers work with.
type api struct {
	*overlord.Overlord
	log   *logger.Logger
	info  client.SystemInfo
	tls   *tlsstate.Manager // nil without --https
	outer *outer            // nil without a takeover
	// serving ends at shutdown, and with it every long poll.
	serving context.Context
	gates
}

// gates stand before work that takes memory, or that waits and cannot be interrupted.
type gates struct{ building, encoding, posting, hashing gate }

func newGates() gates {
	return gates{building: make(gate, 2), encoding: make(gate, 2), posting: make(gate, 1), hashing: make(gate, 4)}
}

// router checks a request's path, then its method, then its caller.
func (a *api) router() http.Handler {
	router := mux.NewRouter().SkipClean(true)
	router.NotFoundHandler = a.endpoint(nil)
	for rest := routes; len(rest) > 0; {
		path, n := rest[0].path, 1
		for n < len(rest) && rest[n].path == path {
			n++
		}
		entry := router.NewRoute().Handler(a.endpoint(rest[:n]))
		rest = rest[n:]
		if strings.Contains(path, "{") {
			entry.Path(path)
		} else {
			// Path would compile a regular expression for each: 0.1 MiB, or 5% of a small daemon.
			entry.MatcherFunc(func(r *http.Request, _ *mux.RouteMatch) bool { return r.URL.Path == path })
		}
	}
	return router
}

// endpoint serves the routes of one path.
func (a *api) endpoint(methods []route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, httpRequest *http.Request) {
		began, r := time.Now(), newRequest(a, w, httpRequest)
		defer r.end()
		if err := a.dispatch(methods, r); err != nil {
			r.fail(err)
		}
		logf := a.log.Printf
		if isPolled(methods, r) {
			logf = a.log.Debugf
		}
		logf("%s %s %s %d (%s)", r.Method, r.URL.RequestURI(), time.Since(began), r.status, r.conn.transport)
	})
}

func (a *api) dispatch(methods []route, r *request) error {
	if len(methods) == 0 {
		return errorf(http.StatusNotFound, "invalid API endpoint requested")
	}
	for _, route := range methods {
		if route.method == r.Method {
			if err := a.authorize(r, route.access); err != nil {
				return err
			}
			if a.outer.owns(r) {
				return a.outer.pass(r)
			}
			if route.method == get && route.access != anyone {
				if err := r.takeTurn(); err != nil {
					return err
				}
			}
			return route.handle(a, r)
		}
	}
	return errorf(http.StatusMethodNotAllowed, "method %q not allowed", r.Method)
}

// isPolled reports whether a request is of a kind that would flood the log.
func isPolled(methods []route, r *request) bool {
	if r.Method != get || len(methods) == 0 {
		return false
	}
	switch methods[0].path {
	case "/v1/health", "/v1/system-info", "/v1/changes/{id}", "/v1/status":
		return true
	}
	return false
}

func (*api) notImplemented(*request) error { return badRequest("not implemented") }
