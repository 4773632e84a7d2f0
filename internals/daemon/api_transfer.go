// This file reads (pulls) and writes (pushes) the content of files. Both directions use a multipart form with a part
// for each file, which is streamed, so a file may have any size.

package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/client/formdata"
	"github.com/pebble/pebble/internals/files"
	"github.com/pebble/pebble/internals/textfile"
)

const (
	// minBoundary is the shortest boundary that an upload may use. A file is unlikely to contain a long one by chance.
	minBoundary = 32
	// pullBlock is how much of a file is sent at once.
	pullBlock = 256 << 10
	// transferStall is how long a push or a pull may make no progress. It is
	// generous, as the client may be an admin's pipe to or from a slow program.
	transferStall = 10 * time.Minute
)

// readFiles sends a part for each file that can be opened, and then a part with the result for each path. Errors in
// sending are ignored, as they mean that the client has left.
func (a *api) readFiles(r *request) error {
	paths := r.query["path"]
	if len(paths) == 0 {
		return badRequest("cannot read files: no path is given")
	}
	if r.Header.Get("Accept") != formdata.MediaType {
		return badRequest("cannot read files: the request must accept %s", formdata.MediaType)
	}
	body := transfer{r}
	form := formdata.NewWriter(body)
	r.w.Header().Set("Content-Type", form.ContentType())
	results := make([]client.FileResult, len(paths))
	for i, path := range paths {
		r.audit("authz_admin", "pull_file", fmt.Sprintf("Pulling file %q", path))
		results[i] = fileResult(path, sendFile(form, body, path))
	}
	_ = form.StartJSON(client.PartResponse)
	_ = json.NewEncoder(body).Encode(r.envelope(client.ReplySync, http.StatusOK, results))
	_ = form.Close()
	return nil
}

func sendFile(form *formdata.Writer, body io.Writer, path string) error {
	file, err := files.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := form.StartFile(client.PartFiles, path); err != nil {
		return err
	}
	size := int64(pullBlock)
	if info, err := file.Stat(); err == nil {
		// A small file gets a small buffer. The extra 4 KiB is for files in /proc, which claim to be empty.
		size = min(size, info.Size()+4<<10)
	}
	// The wrapper hides File.WriteTo, which would use a small buffer of its own.
	_, err = io.CopyBuffer(body, struct{ io.Reader }{file}, make([]byte, size))
	return err
}

// writeFiles writes each file as its part arrives. If the form turns out to be malformed, the request is refused, but
// the files that came before the fault stay written.
func (*api) writeFiles(r *request) error {
	form, listed, err := openUpload(r)
	if err != nil {
		return badRequest("cannot write files: %v", err)
	}
	byPath := make(map[string]client.WriteFile, len(listed))
	for _, file := range listed {
		byPath[file.Path] = file
	}
	outcomes := make(map[string]error)
	for {
		part, err := form.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		file, isListed := byPath[part.Filename]
		switch {
		case err != nil:
			return badRequest("cannot write files: %v", err)
		case part.Name != client.PartFiles:
			return badRequest("cannot write files: a part is named %q, not %q", part.Name, client.PartFiles)
		case !isListed:
			return badRequest("cannot write files: the request does not list %q", part.Filename)
		}
		r.audit("authz_admin", "push_file", fmt.Sprintf("Pushing file %q", file.Path))
		outcomes[file.Path] = files.Write(file, form)
	}

	results := make([]client.FileResult, len(listed))
	for i, file := range listed {
		outcome, sent := outcomes[file.Path]
		if !sent {
			outcome = fmt.Errorf("cannot write %q: the request has no content for it", file.Path)
		}
		results[i] = fileResult(file.Path, outcome)
	}
	return r.sync(results)
}

// openUpload reads the first part of a write, which lists the files to come.
func openUpload(r *request) (*formdata.Reader, []client.WriteFile, error) {
	boundary, err := formdata.Boundary(r.Header.Get("Content-Type"))
	if err != nil {
		return nil, nil, err
	}
	if len(boundary) < minBoundary {
		return nil, nil, fmt.Errorf("the boundary must have at least %d characters", minBoundary)
	}
	form := formdata.NewReader(transfer{r}, boundary)
	part, err := form.Next()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, nil, err
	}
	if part.Name != client.PartRequest {
		return nil, nil, fmt.Errorf("the first part must be named %q", client.PartRequest)
	}
	text, err := io.ReadAll(io.LimitReader(form, maxBody+1))
	if err != nil {
		return nil, nil, err
	}
	if len(text) > maxBody {
		return nil, nil, fmt.Errorf("the first part is %w", &textfile.TooLargeError{Limit: maxBody})
	}
	var body client.FilesRequest
	err = json.Unmarshal(text, &body)
	switch {
	case err != nil:
		return nil, nil, fmt.Errorf("the first part does not decode: %w", err)
	case body.Action != client.FileActionWrite:
		return nil, nil, fmt.Errorf("invalid action %q", body.Action)
	case len(body.Files) == 0:
		return nil, nil, errors.New("no file is listed")
	}
	return form, body.Files, nil
}

// transfer reads a request's body and writes its reply. It renews the deadline at each call, so a transfer may take any
// time for as long as it makes progress.
type transfer struct{ r *request }

func (t transfer) Read(p []byte) (int, error) {
	_ = http.NewResponseController(t.r.w).SetReadDeadline(time.Now().Add(transferStall))
	return t.r.Body.Read(p)
}

func (t transfer) Write(p []byte) (int, error) {
	_ = http.NewResponseController(t.r.w).SetWriteDeadline(time.Now().Add(transferStall))
	return t.r.w.Write(p)
}
