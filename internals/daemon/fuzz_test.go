package daemon

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord"
	"github.com/pebble/pebble/internals/overlord/identstate"
)

// bodyReaders are handlers that take a request's body as far as is harmless, each with a valid body to start from. The
// plan is empty and stays empty, and nothing is saved, so there is no process, file or address that a body could reach.
// The routes for exec and files act on whatever a body names, so their bodies are only decoded.
var bodyReaders = []struct {
	handle func(*api, *request) error
	seed   string
}{
	{withBody((*api).changeServices), `{"action":"restart","services":["web"]}`},
	{withBody((*api).changeServices), `{"action":"replan"}`},
	{withBody((*api).changeChecks), `{"action":"stop","checks":["up"]}`},
	{withBody((*api).refreshCheck), `{"name":"up"}`},
	{(*api).addNotice,
		`{"action":"add","type":"custom","key":"example.com/a","repeat-after":"1h","data":{"a":"b"}}`},
	{withBody((*api).changeIdentities),
		`{"action":"replace","identities":{"a":{"access":"read","local":{"user-id":1}},"b":null}}`},
	{tryLayer, `{"action":"add","label":"a","combine":true,"format":"yaml",` +
		`"layer":"services: {a: {override: replace, command: b}}"}`},
	{decodeOnly[client.SignalRequest], `{"signal":"SIGHUP","services":["web"]}`},
	{decodeOnly[client.PreviewRequest], `{"label":"a","layer":"{}","reread":true}`},
	{decodeOnly[client.ChangeRequest], `{"action":"abort"}`},
	{decodeOnly[client.OpenPairingRequest], `{"duration":"30s"}`},
	{decodeOnly[client.ExecRequest],
		`{"command":["a"],"timeout":"1s","user-id":1,"environment":{"A":"b"},"width":80}`},
	{decodeOnly[client.FilesRequest], `{"action":"make-dirs","dirs":[{"path":"/a","permissions":"755","user":"a"}]}`},
}

func withBody[Body any](handle func(*api, *request, Body) error) func(*api, *request) error {
	return func(a *api, r *request) error {
		return takes(maxBody, func(r *request, body Body) error { return handle(a, r, body) })(r)
	}
}

func decodeOnly[Body any](_ *api, r *request) error {
	var body Body
	if err := r.decode(maxBody, &body); err != nil {
		return err
	}
	return r.sync(body)
}

// tryLayer makes the plan that adding the layer would give, but does not put that plan in force.
func tryLayer(a *api, r *request) error {
	var body client.LayersRequest
	if err := r.decode(maxLayerBody, &body); err != nil {
		return err
	}
	update, err := updateToAdd(body.Layer)
	if err != nil {
		return err
	}
	if _, err := a.Plans.Try(update); err != nil {
		return badRequest("%v", err)
	}
	return r.sync(true)
}

// FuzzRequestBody checks that every body gets a reply in JSON, and that a bad body gets a 4xx status and never a 5xx.
func FuzzRequestBody(f *testing.F) {
	for i, reader := range bodyReaders {
		f.Add(uint8(i), []byte(reader.seed))
		f.Add(uint8(i), []byte("null"))
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, which uint8, body []byte) {
		log := logger.New(io.Discard, false)
		defer log.Close()
		o, err := overlord.New(overlord.Options{Dir: dir, NoPersist: true, Log: log})
		if err != nil {
			t.Fatal(err)
		}
		defer o.Close()
		defer o.Shutdown("the test is over")

		a := &api{Overlord: o, log: log, limits: newLimits()}
		reply := httptest.NewRecorder()
		r := &request{
			Request: httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body)),
			w:       reply,
			api:     a,
			conn:    new(conn),
			caller:  caller{level: identstate.Admin, uid: new(uint32)},
		}
		r.conn.admin.Store(true)
		if err := bodyReaders[int(which)%len(bodyReaders)].handle(a, r); err != nil {
			if refusal, ok := errors.AsType[*client.Error](err); !ok || refusal.StatusCode/100 != 4 {
				t.Fatalf("%q is not refused as the client's fault: %v", body, err)
			}
			r.fail(err)
		}
		var envelope client.Envelope[any]
		err = json.Unmarshal(reply.Body.Bytes(), &envelope)
		if err != nil || envelope.StatusCode != reply.Code {
			t.Fatalf("%q gets status %d and the reply %q", body, reply.Code, reply.Body)
		}
	})
}
