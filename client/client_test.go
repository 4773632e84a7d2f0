package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"testing"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

func Test(t *testing.T) { TestingT(t) }

// clientSuite runs the client against a mock daemon on a real socket. Each test adds the routes that it needs to mux.
type clientSuite struct {
	oneShot bool

	ctx    context.Context
	cancel context.CancelFunc
	mux    *http.ServeMux
	server *httptest.Server
	client *client.Client
}

var _ = Suite(&clientSuite{})

// oneShotSuite runs the same tests with Config.OneShot, which sends requests without http.Transport.
type oneShotSuite struct{ clientSuite }

var _ = Suite(&oneShotSuite{clientSuite{oneShot: true}})

func (s *clientSuite) SetUpTest(c *C) {
	s.ctx, s.cancel = context.WithTimeout(context.Background(), time.Minute)
	s.mux = http.NewServeMux()
	socket := filepath.Join(c.MkDir(), "socket")
	s.server = serve(c, socket, s.mux)
	s.client = newClient(c, client.Config{Socket: socket, OneShot: s.oneShot})
}

func (s *clientSuite) TearDownTest(*C) {
	s.cancel()
	s.client.Close()
	s.server.Close()
}

func serve(c *C, socket string, handler http.Handler) *httptest.Server {
	listener, err := net.Listen("unix", socket)
	c.Assert(err, IsNil)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.Start()
	return server
}

func newClient(c *C, config client.Config) *client.Client {
	pebble, err := client.New(config)
	c.Assert(err, IsNil)
	return pebble
}

func reply(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// result returns a handler that sends a sync reply with the given JSON as its result.
func result(json string) http.HandlerFunc {
	return reply(http.StatusOK, `{"type":"sync","result":`+json+`}`)
}

func refuse(status int, message string) http.HandlerFunc {
	return reply(status, fmt.Sprintf(`{"type":"error","result":{"message":%q}}`, message))
}

// errorOf returns only the error of a call that has two results.
func errorOf[T any](_ T, err error) error { return err }

func (s *clientSuite) TestRequests(c *C) {
	sent := make(chan string, 1)
	s.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		sent <- fmt.Sprintf("%s %s %s", r.Method, r.URL.RequestURI(), body)
		refuse(http.StatusConflict, "noted")(w, r)
	})
	// expect checks the request that a call sent. The mock refuses every request, so it need not know any result.
	expect := func(err error, want string) {
		c.Assert(err, ErrorMatches, "noted")
		c.Check(<-sent, Equals, want)
	}
	ctx := s.ctx
	p := s.client
	ready := client.CheckFilter{Level: client.LevelReady, Names: []string{"a"}}

	expect(errorOf(p.SystemInfo(ctx)), `GET /v1/system-info `)
	expect(errorOf(p.Metrics(ctx)), `GET /v1/metrics `)
	expect(errorOf(p.Services(ctx, "a", "b&c")), `GET /v1/services?names=a&names=b%26c `)
	expect(errorOf(p.Start(ctx, "a")), `POST /v1/services {"action":"start","services":["a"]}`)
	expect(errorOf(p.Stop(ctx, "a")), `POST /v1/services {"action":"stop","services":["a"]}`)
	expect(errorOf(p.Restart(ctx, "a")), `POST /v1/services {"action":"restart","services":["a"]}`)
	expect(errorOf(p.Autostart(ctx)), `POST /v1/services {"action":"autostart"}`)
	expect(errorOf(p.Replan(ctx)), `POST /v1/services {"action":"replan"}`)
	expect(p.Signal(ctx, "SIGHUP", "a"), `POST /v1/signals {"signal":"SIGHUP","services":["a"]}`)
	expect(errorOf(p.Changes(ctx, client.ChangeFilter{Select: client.ChangesAll, Service: "a"})),
		`GET /v1/changes?for=a&select=all `)
	expect(errorOf(p.Change(ctx, "7")), `GET /v1/changes/7 `)
	expect(errorOf(p.WaitChange(ctx, "7")), `GET /v1/changes/7/wait `)
	expect(errorOf(p.AbortChange(ctx, "7")), `POST /v1/changes/7 {"action":"abort"}`)
	expect(errorOf(p.Plan(ctx)), `GET /v1/plan?format=yaml `)
	expect(p.AddLayer(ctx, client.Layer{Label: "l", YAML: "{}", Combine: true}),
		`POST /v1/layers {"action":"add","format":"yaml","label":"l","layer":"{}","combine":true}`)
	expect(p.RemoveLayer(ctx, "l"), `POST /v1/layers {"action":"remove","label":"l"}`)
	expect(p.RereadLayers(ctx), `POST /v1/layers {"action":"reread"}`)
	expect(errorOf(p.Preview(ctx, client.PreviewRequest{Reread: true})), `POST /v1/preview {"reread":true}`)
	expect(errorOf(p.Checks(ctx, ready)), `GET /v1/checks?level=ready&names=a `)
	expect(errorOf(p.Healthy(ctx, ready)), `GET /v1/health?level=ready&names=a `)
	expect(errorOf(p.StartChecks(ctx, "a")), `POST /v1/checks {"action":"start","checks":["a"]}`)
	expect(errorOf(p.StopChecks(ctx, "a")), `POST /v1/checks {"action":"stop","checks":["a"]}`)
	expect(errorOf(p.RefreshCheck(ctx, "a")), `POST /v1/checks/refresh {"name":"a"}`)
	expect(errorOf(p.History(ctx, "a")), `GET /v1/history?services=a `)
	expect(errorOf(p.ListFiles(ctx, client.FileFilter{Path: "/a", Pattern: "*"})),
		`GET /v1/files?action=list&itself=false&path=%2Fa&pattern=%2A `)
	expect(p.MakeDir(ctx, client.MakeDir{Path: "/a", Permissions: "700", Owner: client.Owner{UserID: new(0)}}),
		`POST /v1/files {"action":"make-dirs","dirs":[{"path":"/a","permissions":"700","user-id":0}]}`)
	expect(p.RemovePath(ctx, client.RemovePath{Path: "/a", Recursive: true}),
		`POST /v1/files {"action":"remove","paths":[{"path":"/a","recursive":true}]}`)
	expect(errorOf(p.Notify(ctx, "a.b/c", nil, time.Hour)),
		`POST /v1/notices {"action":"add","type":"custom","key":"a.b/c","repeat-after":"1h0m0s"}`)
	recent := client.NoticeFilter{After: time.Unix(1, 2).UTC(), UserID: new(uint32(0)), Wait: time.Second}
	expect(errorOf(p.Notices(ctx, recent)),
		`GET /v1/notices?after=1970-01-01T00%3A00%3A01.000000002Z&timeout=1s&user-id=0 `)
	expect(p.EditIdentities(ctx, client.IdentityActionRemove, map[string]*client.Identity{"a": nil}),
		`POST /v1/identities {"action":"remove","identities":{"a":null}}`)
	expect(errorOf(p.OpenPairing(ctx, time.Minute)), `POST /v1/pairing/open {"duration":"1m0s"}`)
	expect(p.Pair(ctx), `POST /v1/pairing {"action":"pair"}`)
	expect(errorOf(p.Stacks(ctx)), `GET /v1/debug/stacks `)
	expect(errorOf(p.Profile(ctx, client.ProfileHeap, 0)), `GET /v1/debug/profile?kind=heap `)
	expect(errorOf(p.Profile(ctx, client.ProfileCPU, time.Second)), `GET /v1/debug/profile?duration=1s&kind=cpu `)
}

func (*clientSuite) TestWireTypesSurviveARoundTrip(c *C) {
	const t = `"2025-01-02T03:04:05.123456789Z"`
	for text, value := range map[string]any{
		`{"name":"a","startup":"enabled","current":"inactive","restarts":0,"stale":false,` +
			`"last-exit":{"code":0,"time":` + t + `}}`: &client.ServiceInfo{},
		`{"name":"a","startup":"enabled","status":"up","successes":0,"threshold":3,` +
			`"consecutive-failures":0,"starting":false}`: &client.CheckInfo{},
		`{"id":"9","kind":"exec","summary":"s","status":"Done","progress":{"label":"","done":1,"total":1},` +
			`"spawn-time":` + t + `,"data":{"exit-code":0}}`: &client.Task{},
		`{"id":"3","user-id":null,"type":"warning","key":"k","first-occurred":` + t + `,"last-occurred":` + t +
			`,"last-repeated":` + t + `,"occurrences":1,"expire-after":"168h0m0s"}`: &client.Notice{},
		`{"path":"/b","error":{"message":"m","kind":"not-found"}}`: &client.FileResult{},
	} {
		c.Assert(json.Unmarshal([]byte(text), value), IsNil)
		again, err := json.Marshal(value)
		c.Assert(err, IsNil)
		c.Check(string(again), Equals, text)
	}
}

func (*clientSuite) TestEmptyAndNullMeanUnset(c *C) {
	var req client.ExecRequest
	c.Assert(json.Unmarshal([]byte(`{"timeout":"","user-id":null,"environment":null}`), &req), IsNil)
	c.Check(req, DeepEquals, client.ExecRequest{})
	c.Check(json.Unmarshal([]byte(`{"timeout":"soon"}`), &req), ErrorMatches, `invalid duration "soon"`)
}

func (s *clientSuite) TestRefusalsAreTyped(c *C) {
	s.mux.Handle("/v1/services",
		reply(401, `{"type":"error","result":{"message":"access denied","kind":"login-required"}}`))
	s.mux.Handle("/v1/plan", reply(502, `<html>a proxy</html>`))
	c.Check(errorOf(s.client.Services(s.ctx)), DeepEquals,
		&client.Error{Message: "access denied", Kind: client.ErrorKindLoginRequired, StatusCode: 401})
	c.Check(errorOf(s.client.Plan(s.ctx)), ErrorMatches, "unexpected reply from server: 502 Bad Gateway")
}

func (s *clientSuite) TestUnhealthyIsNoError(c *C) {
	s.mux.Handle("/v1/health",
		reply(502, `{"type":"sync","result":{"healthy":false},"latest-warning":"2025-01-02T03:04:05Z"}`))
	healthy, err := s.client.Healthy(s.ctx, client.CheckFilter{})
	c.Assert(err, IsNil)
	c.Check(healthy, Equals, false, Commentf("the daemon has said that it is unhealthy"))
	c.Check(s.client.LatestWarning(), Equals, time.Date(2025, 1, 2, 3, 4, 5, 0, time.UTC))
}

func (s *clientSuite) TestUpstreamLacksOurFeatures(c *C) {
	s.mux.Handle("/", refuse(404, "invalid API endpoint requested"))
	s.mux.Handle("GET /v1/layers", refuse(405, `method "GET" not allowed`))
	s.mux.Handle("POST /v1/layers", refuse(400, "invalid action"))
	ctx := s.ctx
	p := s.client
	for i, err := range []error{
		errorOf(p.Status(ctx)), errorOf(p.History(ctx)), errorOf(p.Ports(ctx)), errorOf(p.Layers(ctx)),
		errorOf(p.Preview(ctx, client.PreviewRequest{})), errorOf(p.OpenPairing(ctx, time.Second)),
		p.RemoveLayer(ctx, "l"), p.RereadLayers(ctx),
		errorOf(p.Stacks(ctx)), errorOf(p.Profile(ctx, client.ProfileHeap, 0)),
	} {
		c.Check(errors.Is(err, errors.ErrUnsupported), Equals, true, Commentf("call %d: %v", i, err))
	}
}

func (s *clientSuite) TestARefusedRemovalIsNotAMissingFeature(c *C) {
	s.mux.Handle("GET /v1/layers", result(`[]`))
	s.mux.Handle("POST /v1/layers", refuse(400, "no such layer"))
	c.Check(s.client.RemoveLayer(s.ctx, "l"), ErrorMatches, "no such layer")
}

func (s *clientSuite) TestOnlyDoneIsSuccess(c *C) {
	s.mux.Handle("/v1/changes/1/wait", result(`{"id":"1","status":"Done"}`))
	s.mux.Handle("/v1/changes/2/wait", result(`{"id":"2","status":"Error","err":"boom"}`))
	s.mux.Handle("/v1/changes/3/wait", result(`{"id":"3","status":"Hold"}`))
	c.Check(errorOf(s.client.WaitChange(s.ctx, "1")), IsNil)
	c.Check(errorOf(s.client.WaitChange(s.ctx, "2")), FitsTypeOf, &client.ChangeFailedError{})
	c.Check(errorOf(s.client.WaitChange(s.ctx, "3")), ErrorMatches, "change 3 did not finish: its status is Hold")
	c.Check(errorOf(s.client.WaitChange(s.ctx, "a/../b")), ErrorMatches, `invalid change ID "a/../b"`)
}

func (s *clientSuite) TestAGetWaitsForTheDaemon(c *C) {
	socket := filepath.Join(c.MkDir(), "socket")
	failed := make(chan struct{})
	noteFailure := sync.OnceFunc(func() { close(failed) })
	p := newClient(c, client.Config{Socket: socket, RetryFor: time.Minute, Trace: func(string) { noteFailure() }})
	defer p.Close()
	answered := make(chan error)
	go func() { answered <- errorOf(p.SystemInfo(s.ctx)) }()
	<-failed
	defer serve(c, socket, result(`{}`)).Close()
	c.Check(<-answered, IsNil)
}

func (s *clientSuite) TestAPostIsNeverRepeated(c *C) {
	tries := 0
	p := newClient(c, client.Config{
		Socket:   filepath.Join(c.MkDir(), "absent"),
		RetryFor: time.Minute,
		Trace:    func(string) { tries++ },
	})
	c.Check(errorOf(p.Replan(s.ctx)), ErrorMatches, "cannot communicate with server: .*no such file or directory")
	c.Check(tries, Equals, 1)
}

func (s *clientSuite) TestCancellingEndsRetries(c *C) {
	p := newClient(c, client.Config{
		Socket:   filepath.Join(c.MkDir(), "absent"),
		RetryFor: time.Hour,
		Trace:    func(string) { s.cancel() },
	})
	c.Check(errorOf(p.Services(s.ctx)), Equals, context.Canceled)
}

func (s *clientSuite) TestBasicAuthFromTheURL(c *C) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		_, _ = fmt.Fprintf(w, "%s %s %s", user, password, r.URL.Path)
	}))
	defer server.Close()
	url := "http://prom:secret@" + server.Listener.Addr().String() + "/pod/"
	text, err := newClient(c, client.Config{BaseURL: url}).Metrics(s.ctx)
	c.Assert(err, IsNil)
	c.Check(string(text), Equals, "prom secret /pod/v1/metrics")
}

func (s *clientSuite) TestLogsStream(c *C) {
	s.mux.HandleFunc("/v1/logs", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"service":"a","message":%q}`+"\n"+`{"service":"cut`, r.URL.RawQuery)
	})
	var got []string
	for entry, err := range s.client.Logs(s.ctx, client.LogFilter{N: client.AllLogs, Follow: true}) {
		got = append(got, fmt.Sprint(entry.Message, " ", err))
	}
	c.Check(got, DeepEquals, []string{"follow=true&n=-1 <nil>", " cannot communicate with server: unexpected EOF"})
}
