package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/pebble/pebble/client/formdata"
)

// pushBlock is how much of a file is sent at a time: enough to make system
// calls rare, and little enough to stay in the processor's cache.
const pushBlock = 256 << 10

// Push writes content to a file on the daemon's machine. The file is replaced
// atomically, so a push that fails leaves the file as it was. A file that is a mount
// point is written in place instead, once all of content has arrived.
func (c *Client) Push(ctx context.Context, file WriteFile, content io.Reader) error {
	// framing gets all of the form except the file's content, which belongs at the offset contentAt.
	var framing bytes.Buffer
	form := formdata.NewWriter(&framing)
	err := errors.Join(
		form.StartJSON(PartRequest),
		json.NewEncoder(&framing).Encode(FilesRequest{Action: FileActionWrite, Files: []WriteFile{file}}),
		form.StartFile(PartFiles, file.Path),
	)
	contentAt := framing.Len()
	if err := errors.Join(err, form.Close()); err != nil {
		return fmt.Errorf("cannot encode request: %w", err)
	}

	// net/http writes this through WriteTo, so each block goes out as one chunk.
	body := io.MultiReader(
		bytes.NewReader(framing.Bytes()[:contentAt]),
		bufio.NewReaderSize(source{content}, pushBlock),
		bytes.NewReader(framing.Bytes()[contentAt:]),
	)
	req := c.newRequest(ctx, http.MethodPost, "/v1/files", nil, io.NopCloser(body))
	req.Header.Set("Content-Type", form.ContentType())
	var results []FileResult
	if _, err := c.roundTrip(req, &results); err != nil {
		return cmp.Or(localCause(err), err)
	}
	return soleResult(results)
}

// Pull copies a file from the daemon's machine to target. After an error,
// target may have been given part of the file.
func (c *Client) Pull(ctx context.Context, path string, target io.Writer) error {
	q := query{}.with("action", string(FileActionRead)).with("path", path)
	req := c.newRequest(ctx, http.MethodGet, "/v1/files", q, nil)
	req.Header.Set("Accept", formdata.MediaType)
	resp, err := c.stream(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	boundary, err := formdata.Boundary(resp.Header.Get("Content-Type"))
	if err != nil {
		return fmt.Errorf("cannot decode reply: %w", err)
	}

	form := formdata.NewReader(resp.Body, boundary)
	for {
		part, err := form.Next()
		if err != nil {
			return connectionError(ctx, err)
		}
		switch part.Name {
		case PartResponse:
			var results []FileResult
			if _, err := c.decode(ctx, resp.StatusCode, form, &results); err != nil {
				return err
			}
			return soleResult(results)
		case PartFiles:
			if _, err := form.WriteTo(sink{target}); err != nil {
				return cmp.Or(localCause(err), connectionError(ctx, err))
			}
		}
	}
}

// localError marks an error as that of the caller's reader or writer, so that
// the connection is not blamed for it.
type localError struct{ error }

// localCause returns the caller's own error that led to err, if there is one.
func localCause(err error) error {
	local, _ := errors.AsType[localError](err)
	return local.error
}

// source wraps the caller's reader, and marks each of its errors as a localError.
type source struct{ reader io.Reader }

func (s source) Read(p []byte) (int, error) {
	n, err := s.reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = localError{err}
	}
	return n, err
}

// sink wraps the caller's writer, and marks each of its errors as a localError.
type sink struct{ writer io.Writer }

func (s sink) Write(p []byte) (int, error) {
	n, err := s.writer.Write(p)
	if err != nil {
		err = localError{err}
	}
	return n, err
}
