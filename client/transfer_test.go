package client_test

import (
	"bytes"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"strings"
	"testing/iotest"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// content spans several blocks, and is full of what looks like a boundary.
var content = strings.Repeat("data\r\n--", 100_000)

var errLocal = errors.New("local trouble")

type failingWriter struct{}

func (failingWriter) Write([]byte) (int, error) { return 0, errLocal }

func (s *clientSuite) TestPush(c *C) {
	got := make(chan string, 4)
	s.mux.HandleFunc("POST /v1/files", func(w http.ResponseWriter, r *http.Request) {
		defer close(got)
		form, err := r.MultipartReader()
		if !c.Check(err, IsNil) {
			return
		}
		for part, err := form.NextPart(); err == nil; part, err = form.NextPart() {
			data, _ := io.ReadAll(part)
			got <- part.Header.Get("Content-Disposition")
			got <- string(data)
		}
		result(`[{"path":"/a/b"}]`)(w, r)
	})
	c.Assert(s.client.Push(s.ctx, client.WriteFile{Path: "/a/b", MakeDirs: true}, strings.NewReader(content)), IsNil)
	c.Check(<-got, Equals, `form-data; name="request"`)
	c.Check(<-got, Equals, `{"action":"write","files":[{"path":"/a/b","make-dirs":true}]}`+"\n")
	c.Check(<-got, Equals, `form-data; name="files"; filename="/a/b"`)
	received := <-got
	c.Check(received == content, Equals, true, Commentf("got %d bytes of %d", len(received), len(content)))
}

func (s *clientSuite) TestAFailedPushDoesNotLookWhole(c *C) {
	bodyErr := make(chan error)
	s.mux.HandleFunc("POST /v1/files", func(_ http.ResponseWriter, r *http.Request) {
		bodyErr <- errorOf(io.Copy(io.Discard, r.Body))
	})
	source := io.MultiReader(strings.NewReader(content), iotest.ErrReader(errLocal))
	c.Check(s.client.Push(s.ctx, client.WriteFile{Path: "/a"}, source), Equals, errLocal)
	c.Check(<-bodyErr, NotNil)
}

func (s *clientSuite) TestPull(c *C) {
	s.mux.HandleFunc("GET /v1/files", func(w http.ResponseWriter, r *http.Request) {
		form := multipart.NewWriter(w)
		w.Header().Set("Content-Type", form.FormDataContentType())
		path, results := r.URL.Query().Get("path"), `[{"path":"/a"}]`
		if path == "/missing" {
			results = `[{"path":"/missing","error":{"kind":"not-found","message":"gone"}}]`
		} else {
			part, _ := form.CreateFormFile("files", path)
			_, _ = io.WriteString(part, content)
		}
		if path != "/cut" {
			_ = form.WriteField("response", `{"type":"sync","result":`+results+`}`)
			_ = form.Close()
		}
	})
	var got bytes.Buffer
	c.Check(s.client.Pull(s.ctx, "/a", &got), IsNil)
	c.Check(got.String() == content, Equals, true, Commentf("got %d bytes of %d", got.Len(), len(content)))
	c.Check(s.client.Pull(s.ctx, "/missing", io.Discard), DeepEquals,
		&client.Error{Message: "gone", Kind: client.ErrorKindNotFound})
	c.Check(s.client.Pull(s.ctx, "/cut", io.Discard), FitsTypeOf, &client.ConnectionError{})
	c.Check(s.client.Pull(s.ctx, "/a", failingWriter{}), Equals, errLocal)
}
