// This file has the routes that list, make and remove files. Reading and writing their content is in api_transfer.go.

package daemon

import (
	"errors"
	"mime"
	"net/http"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/client/formdata"
	"github.com/pebble/pebble/internals/files"
)

func (a *api) files(r *request) error {
	action := client.FileAction(r.query.Get("action"))
	switch action {
	case client.FileActionList:
		return a.listFiles(r)
	case client.FileActionRead:
		return a.readFiles(r)
	default:
		return badRequest("invalid action %q", action)
	}
}

func (*api) listFiles(r *request) error {
	itself, err := r.flag("itself")
	if err != nil {
		return err
	}
	entries, err := files.List(r.query.Get("path"), r.query.Get("pattern"), itself)
	switch {
	case err == nil:
		return r.sync(entries)
	case errors.Is(err, files.ErrRelative):
		return refuse(err)
	}
	failure := refuse(err)
	failure.Kind = files.Kind(err)
	switch failure.Kind {
	case client.ErrorKindNotFound:
		failure.StatusCode = http.StatusNotFound
	case client.ErrorKindPermissionDenied:
		failure.StatusCode = http.StatusForbidden
	}
	return failure
}

// changeFiles serves a write, which is a multipart form, and the other actions, which are JSON. Each path in a request
// succeeds or fails by itself, so the reply has a result for each.
func (a *api) changeFiles(r *request) error {
	contentType := r.Header.Get("Content-Type")
	mediaType, _, _ := mime.ParseMediaType(contentType)
	switch mediaType {
	case formdata.MediaType:
		return a.writeFiles(r)
	case "application/json":
	default:
		return badRequest("Content-Type must be application/json or %s, not %q", formdata.MediaType, contentType)
	}
	var body client.FilesRequest
	if err := r.decode(maxBody, &body); err != nil {
		return err
	}
	results := []client.FileResult{}
	switch body.Action {
	case client.FileActionMakeDirs:
		for _, dir := range body.Dirs {
			results = append(results, fileResult(dir.Path, files.MakeDir(dir)))
		}
	case client.FileActionRemove:
		for _, target := range body.Paths {
			results = append(results, fileResult(target.Path, files.Remove(target)))
		}
	case client.FileActionWrite:
		return badRequest("cannot write files: the request must be %s", formdata.MediaType)
	default:
		return badRequest("invalid action %q", body.Action)
	}
	return r.sync(results)
}

func fileResult(path string, err error) client.FileResult {
	result := client.FileResult{Path: path}
	if err != nil {
		result.Error = &client.Error{Message: err.Error(), Kind: files.Kind(err)}
	}
	return result
}
