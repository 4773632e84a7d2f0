package tests

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	server "github.com/pebble/pebble/internals/daemon"
)

// openAPISuite checks docs/openapi.yaml against the daemon's routes, the client's types, and real requests and replies.
type openAPISuite struct {
	fixture
	doc *openapi3.T
}

var _ = suite(&openAPISuite{})

func (s *openAPISuite) SetUpSuite(c *C) {
	s.doc = must(openapi3.NewLoader().LoadFromFile("../docs/openapi.yaml"))(c)
	c.Assert(s.doc.Validate(context.Background()), IsNil)
}

func (s *openAPISuite) TestDescribesEveryRouteWithItsAccess(c *C) {
	levels := map[any]right{
		"untrusted": openRight,
		"metrics":   metricsRight,
		"read":      readRight,
		"admin":     adminRight,
		"pairing":   pairingRight,
	}
	described := make(map[string]right)
	for path, item := range s.doc.Paths.Map() {
		for method, operation := range item.Operations() {
			described[method+" "+path] = levels[operation.Extensions["x-access"]]
		}
	}
	c.Check(slices.Sorted(maps.Keys(described)), DeepEquals, slices.Sorted(slices.Values(server.Routes())))
	c.Check(described, DeepEquals, neededRights)
}

func (*openAPISuite) TestTheManualNamesEveryPath(c *C) {
	manual := string(must(os.ReadFile("../docs/reference/api.md"))(c))
	for _, route := range server.Routes() {
		c.Check(strings.Contains(manual, "`"+strings.Fields(route)[1]+"`"), Equals, true, Commentf("%s", route))
	}
}

// The daemon encodes and decodes the client's types, so they are the wire format.
func (s *openAPISuite) TestSchemasHaveTheFieldsOfTheWireTypes(c *C) {
	var compare func(t reflect.Type)
	compare = func(t reflect.Type) {
		for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
			t = t.Elem()
		}
		schema := s.doc.Components.Schemas[t.Name()]
		if schema == nil || len(schema.Value.Properties) == 0 {
			return
		}
		fields := taggedFields(t, "json")
		described := slices.Sorted(maps.Keys(schema.Value.Properties))
		c.Check(described, DeepEquals, slices.Sorted(maps.Keys(fields)), Commentf("%s", t))
		for _, field := range fields {
			compare(field)
		}
	}
	for _, root := range []any{
		client.Health{}, client.SystemInfo{}, client.Status{}, client.HistoryEntry{},
		client.PortInfo{}, client.ProxyInfo{}, client.ProxiedProcess{}, client.ProcessInfo{}, client.LogEntry{},
		client.ServiceInfo{}, client.ReplicaInfo{}, client.ServicesRequest{}, client.SignalRequest{},
		client.LayerInfo{}, client.LayersRequest{}, client.PreviewRequest{}, client.Preview{},
		client.ChecksRequest{}, client.ChecksResult{}, client.RefreshRequest{}, client.RefreshResult{},
		client.Change{}, client.ChangeRequest{}, client.Notice{}, client.NoticeRequest{}, client.NoticeResult{},
		client.FileInfo{}, client.FilesRequest{}, client.FileResult{},
		client.ExecRequest{}, client.ExecResult{}, client.ExecMessage{},
		client.IdentitiesRequest{}, client.OpenPairingRequest{}, client.PairingWindow{}, client.PairingRequest{},
	} {
		t := reflect.TypeOf(root)
		c.Check(s.doc.Components.Schemas[t.Name()], NotNil, Commentf("%s", t))
		compare(t)
	}
}

// taggedFields maps the keys in a struct's tags to the types of their fields. It includes the fields of
// inlined structs.
func taggedFields(t reflect.Type, tag string) map[string]reflect.Type {
	fields := make(map[string]reflect.Type)
	for field := range t.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get(tag), ",")
		switch key {
		case "-":
		case "":
			maps.Copy(fields, taggedFields(field.Type, tag))
		default:
			fields[key] = field.Type
		}
	}
	return fields
}

// conform checks a body against the schema for its media type. Of a stream of JSON lines, it checks the first line.
func conform(c *C, what string, content openapi3.Content, mediaType string, text []byte) {
	media := content.Get(mediaType)
	c.Assert(media, NotNil, Commentf("%s: %s is not described", what, mediaType))
	var value any = string(text)
	if strings.HasSuffix(mediaType, "json") {
		line, _, _ := bytes.Cut(text, []byte("\n"))
		c.Assert(json.Unmarshal(line, &value), IsNil, Commentf("%s", what))
	}
	err := media.Schema.Value.VisitJSON(value, openapi3.EnableFormatValidation())
	c.Check(err, IsNil, Commentf("%s: %s", what, text))
}

func (s *openAPISuite) TestRealRequestsAndRepliesValidate(c *C) {
	address := fmt.Sprint("127.0.0.1:", freePort(c))
	d := s.run(c, fmt.Sprintf(`
		services:
		  web: {override: replace, command: "$WEBHOOK ${ports.web}", ports: {web: %d, media: 40000-40001/udp},`+
		` ready: {port: web}, startup: enabled}
		  job: {override: replace, command: "sh -c 'echo boom; exit 3'", type: oneshot, startup: enabled}
		  slow: {override: replace, command: sleep 600, ready: {delay: 1h}}
		checks:
		  up: {override: replace, level: ready, period: 1h, timeout: 1m, threshold: 1, exec: {command: "false"}}
		pairing: {mode: single}`, freePort(c)), "--https", address)
	d.cli("exec", "true")
	own := s.onSocket(d, os.Getuid())
	remote, _ := s.overTLS(c, address, time.Hour, false)
	// ids has the value for {id} in each group of paths.
	ids := map[string]string{
		"changes": must(d.Start(d.ctx, "slow"))(c),
		"notices": must(d.Notify(d.ctx, "example.com/a", nil, 0))(c),
		"tasks":   "999",
	}

	tried := make(map[string]bool)
	for _, step := range []struct {
		status        int
		request, body string
	}{
		{200, "GET /v1/health", ""},
		{200, "POST /v1/checks/refresh", `{"name":"up"}`},
		{502, "GET /v1/health?level=ready", ""},
		{200, "GET /v1/checks", ""},
		{200, "GET /v1/system-info", ""},
		{200, "GET /v1/metrics", ""},
		{200, "POST /v1/preview", `{"label":"a","layer":"services: {web: {override: merge, environment: {A: b}}}"}`},
		{200, "POST /v1/layers", `{"action":"add","format":"yaml","label":"a",` +
			`"layer":"services: {web: {override: merge, environment: {A: b}}}"}`},
		{200, "GET /v1/layers", ""},
		{200, "GET /v1/plan?format=yaml", ""},
		{200, "GET /v1/status", ""},
		{200, "GET /v1/services", ""},
		{200, "GET /v1/history", ""},
		{200, "GET /v1/ports", ""},
		{200, "GET /v1/processes", ""},
		{200, "GET /v1/logs?n=1", ""},
		{400, "GET /v1/services/{name}", ""},
		{400, "POST /v1/services/{name}", ""},
		{200, "POST /v1/signals", `{"signal":"SIGCONT","services":["web"]}`},
		{202, "POST /v1/services", `{"action":"start","services":["web"]}`},
		{200, "POST /v1/checks", `{"action":"stop","checks":["up"]}`},
		{200, "GET /v1/changes/{id}", ""},
		{504, "GET /v1/changes/{id}/wait?timeout=1ms", ""},
		{200, "POST /v1/changes/{id}", `{"action":"abort"}`},
		{200, "GET /v1/changes/{id}/wait", ""},
		{200, "GET /v1/changes?select=all", ""},
		{200, "POST /v1/notices", `{"action":"add","type":"custom","key":"example.com/a",` +
			`"data":{"a":"b"},"repeat-after":"1h"}`},
		{200, "GET /v1/notices?users=all", ""},
		{200, "GET /v1/notices/{id}", ""},
		{200, "POST /v1/files", `{"action":"make-dirs",` +
			`"dirs":[{"path":"$WORK/a","permissions":"700"},{"path":"$WORK/no/parent"}]}`},
		{200, "GET /v1/files?action=list&path=$WORK/pebble", ""},
		{404, "GET /v1/files?action=list&path=$WORK/no", ""},
		{202, "POST /v1/exec", `{"command":["true"],"timeout":"1s"}`},
		{404, "GET /v1/tasks/{id}/websocket/{name}", ""},
		{200, "POST /v1/identities", `{"action":"replace",` +
			`"identities":{"a":{"access":"read","local":{"user-id":54321},"basic":{"password":"x"}},"b":null}}`},
		{401, "POST /v1/pairing", `{"action":"pair"}`},
		{200, "POST /v1/pairing/open", `{"duration":"5m"}`},
		{200, "POST /v1/pairing", `{"action":"pair"}`},
		{200, "GET /v1/identities", ""},
		{200, "GET /v1/debug/stacks", ""},
		{200, "GET /v1/debug/profile?kind=cpu&duration=1ms", ""},
	} {
		method, target, _ := strings.Cut(d.expand(step.request), " ")
		path, _, _ := strings.Cut(target, "?")
		operation := s.doc.Paths.Value(path).GetOperation(method)
		caller := own
		tried[method+" "+path] = true
		if path == "/v1/pairing" {
			caller = remote
		}
		if step.body != "" {
			conform(c, step.request, operation.RequestBody.Value.Content, "application/json", []byte(step.body))
		}
		target = strings.NewReplacer("{id}", ids[strings.Split(path, "/")[2]], "{name}", "stdio").Replace(target)
		reply, body := caller.request(c, method, target, d.expand(step.body))
		c.Assert(reply.StatusCode, Equals, step.status, Commentf("%s: %s", step.request, body))
		for name := range reply.Request.URL.Query() {
			parameter := operation.Parameters.GetByInAndName(openapi3.ParameterInQuery, name)
			c.Check(parameter, NotNil, Commentf("%s: %s", step.request, name))
		}
		response := operation.Responses.Status(step.status)
		if response == nil && step.status >= http.StatusBadRequest {
			response = operation.Responses.Default()
		}
		c.Assert(response, NotNil, Commentf("%s", step.request))
		mediaType, _, _ := mime.ParseMediaType(reply.Header.Get("Content-Type"))
		conform(c, step.request, response.Value.Content, mediaType, body)
	}
	c.Check(slices.Sorted(maps.Keys(tried)), DeepEquals, slices.Sorted(slices.Values(server.Routes())))
}
