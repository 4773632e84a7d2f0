package daemon

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gorilla/mux"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord"
	"github.com/pebble/pebble/internals/overlord/tlsstate"
)

// route is one method on one path. Its handler either replies, or returns an error for request.fail to send.
type route struct {
	method string
	path   string
	access access
	handle func(*request) error
}

const get, post = http.MethodGet, http.MethodPost

// routes is the table of the whole API. The routes of one path must be next to each other, as router relies on that.
func (a *api) routes() []route {
	return []route{
		{get, "/v1/health", anyone, a.health},
		{get, "/v1/system-info", anyone, a.systemInfo},
		{get, "/v1/metrics", scraper, a.metrics},
		{get, "/v1/status", reader, a.status},
		{get, "/v1/history", reader, a.history},
		{get, "/v1/ports", reader, a.ports},
		{get, "/v1/processes", reader, a.processes},
		{get, "/v1/logs", reader, a.logs},

		{get, "/v1/services", reader, a.services},
		{post, "/v1/services", admin, takes(maxBody, a.changeServices)},
		{post, "/v1/signals", admin, takes(maxBody, a.signal)},

		{get, "/v1/plan", admin, a.plan},
		{get, "/v1/layers", admin, a.layers},
		{post, "/v1/layers", admin, takes(maxLayerBody, a.changeLayers)},
		{post, "/v1/preview", admin, takes(maxLayerBody, a.preview)},

		{get, "/v1/checks", reader, a.checks},
		{post, "/v1/checks", admin, takes(maxBody, a.changeChecks)},
		{post, "/v1/checks/refresh", admin, takes(maxBody, a.refreshCheck)},

		{get, "/v1/changes", reader, a.changes},
		{get, "/v1/changes/{id}", reader, a.withChange(showChange)},
		{post, "/v1/changes/{id}", admin, a.withChange(abortChange)},
		{get, "/v1/changes/{id}/wait", reader, a.withChange(waitChange)},

		{get, "/v1/notices", reader, a.notices},
		{post, "/v1/notices", reader, a.addNotice},
		{get, "/v1/notices/{id}", reader, a.notice},

		{get, "/v1/files", admin, a.files},
		{post, "/v1/files", admin, a.changeFiles},
		{post, "/v1/exec", admin, takes(maxBody, a.exec)},
		{get, "/v1/tasks/{id}/websocket/{name}", admin, a.taskWebsocket},

		{get, "/v1/identities", reader, a.identities},
		{post, "/v1/identities", admin, takes(maxBody, a.changeIdentities)},
		{post, "/v1/pairing", pairingClient, takes(maxPairingBody, a.pair)},
		{post, "/v1/pairing/open", admin, takes(maxBody, a.openPairing)},

		{get, "/v1/debug/stacks", admin, a.stacks},
		{get, "/v1/debug/profile", admin, a.profile},

		{get, "/v1/services/{name}", reader, a.notImplemented},
		{post, "/v1/services/{name}", admin, a.notImplemented},
	}
}

// Routes lists every route, in the form "GET /v1/changes/{id}". Tests check the access rules and docs/openapi.yaml
// against this list.
func Routes() (names []string) {
	for _, route := range new(api).routes() {
		names = append(names, route.method+" "+route.path)
	}
	return names
}

// api is what the handlers work with.
type api struct {
	*overlord.Overlord
	log  *logger.Logger
	info client.SystemInfo
	// tls is nil unless the daemon runs with --https.
	tls *tlsstate.Manager
	// outer is the daemon whose socket this daemon has taken over, or nil if there is none.
	outer *outer
	// serving ends when the daemon closes its API, which ends every long poll and CPU profile.
	serving context.Context
	limits  *limits
}

// router returns the handler of the whole API. It checks a request's path first, then its method, and then its caller.
func (a *api) router() http.Handler {
	router := mux.NewRouter().SkipClean(true)
	router.NotFoundHandler = a.endpoint(nil)
	for rest := a.routes(); len(rest) > 0; {
		path := rest[0].path
		n := 1
		for n < len(rest) && rest[n].path == path {
			n++
		}
		entry := router.NewRoute().Handler(a.endpoint(rest[:n]))
		rest = rest[n:]
		if strings.Contains(path, "{") {
			entry.Path(path)
		} else {
			// Path would compile a regular expression for each fixed path too. Together those take 0.1 MiB, which is 5%
			// of a small daemon's memory.
			entry.MatcherFunc(func(r *http.Request, _ *mux.RouteMatch) bool { return r.URL.Path == path })
		}
	}
	return router
}

// endpoint returns the handler for the routes of one path, which also logs each request. With no routes it sends 404.
func (a *api) endpoint(methods []route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, httpRequest *http.Request) {
		began := time.Now()
		r := newRequest(a, w, httpRequest)
		defer r.end()
		if err := a.dispatch(methods, r); err != nil {
			r.fail(err)
		}
		logf := a.log.Routinef
		if r.Method == get && len(methods) > 0 && isPolled(methods[0].path) {
			logf = a.log.Debugf
		}
		logf("%s %s %s %d (%s)", r.Method, r.URL.RequestURI(), time.Since(began), r.status, r.conn.transport)
	})
}

// dispatch picks the route for a request's method, checks the caller's access, and runs the route's handler.
func (a *api) dispatch(methods []route, r *request) error {
	if len(methods) == 0 {
		return errorf(http.StatusNotFound, "invalid API endpoint requested")
	}
	i := slices.IndexFunc(methods, func(route route) bool { return route.method == r.Method })
	if i < 0 {
		return errorf(http.StatusMethodNotAllowed, "method %q not allowed", r.Method)
	}
	route := methods[i]
	if err := a.authorize(r, route.access); err != nil {
		return err
	}
	// The outer daemon sees this daemon's user as the caller, so it could not keep one user's notices from another.
	if a.outer.owns(r) && !strings.HasPrefix(route.path, "/v1/notices/") {
		return a.outer.forward(r)
	}
	if route.method == get && route.access != anyone {
		return r.runCapped(route.handle)
	}
	return route.handle(r)
}

// isPolled reports whether a path is read so often that logging its requests would flood the log.
func isPolled(path string) bool {
	return slices.Contains([]string{"/v1/health", "/v1/system-info", "/v1/changes/{id}", "/v1/status"}, path)
}

func (*api) notImplemented(*request) error { return badRequest("not implemented") }
