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

// route is one method on one path. Its handler either replies, or returns an
// error, which is sent with the status that it carries.
type route struct {
	method string
	path   string
	access access
	handle func(*request) error
}

const get, post = http.MethodGet, http.MethodPost

// routes keeps those of one path together.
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
		{get, "/v1/changes/{id}", reader, a.onChange(showChange)},
		{post, "/v1/changes/{id}", admin, a.onChange(abortChange)},
		{get, "/v1/changes/{id}/wait", reader, a.onChange(waitChange)},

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

// Routes lists every route, as in "GET /v1/changes/{id}". The access rules and
// docs/openapi.yaml are checked against it.
func Routes() (names []string) {
	for _, route := range new(api).routes() {
		names = append(names, route.method+" "+route.path)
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
	limits  *limits
}

// router checks a request's path, then its method, then its caller.
func (a *api) router() http.Handler {
	router := mux.NewRouter().SkipClean(true)
	router.NotFoundHandler = a.endpoint(nil)
	for rest := a.routes(); len(rest) > 0; {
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
		if r.Method == get && len(methods) > 0 && isPolled(methods[0].path) {
			logf = a.log.Debugf
		}
		logf("%s %s %s %d (%s)", r.Method, r.URL.RequestURI(), time.Since(began), r.status, r.conn.transport)
	})
}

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
	if a.outer.owns(r) {
		return a.outer.pass(r)
	}
	if route.method == get && route.access != anyone {
		return r.runCapped(route.handle)
	}
	return route.handle(r)
}

// isPolled reports whether a path is read so often that it would flood the log.
func isPolled(path string) bool {
	return slices.Contains([]string{"/v1/health", "/v1/system-info", "/v1/changes/{id}", "/v1/status"}, path)
}

func (*api) notImplemented(*request) error { return badRequest("not implemented") }
