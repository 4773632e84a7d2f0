// Package formdata reads and writes the multipart/form-data streams that carry
// files to and from the daemon.
//
// The reader is built on mime/multipart, and differs from it in three ways that matter for files. A part's filename is
// a whole path, content moves in large blocks, and a form that is cut short is always an error.
package formdata

import (
	"crypto/rand"
	"io"
	"mime"
	"strings"
)

// MediaType is the media type of a form, without its boundary.
const MediaType = "multipart/form-data"

// Writer frames the parts of a form. Content does not pass through it: after
// starting a part, write the content straight to the underlying writer.
type Writer struct {
	w        io.Writer
	boundary string
	started  bool
}

// NewWriter returns a Writer with a random boundary.
func NewWriter(w io.Writer) *Writer {
	// The daemon requires a boundary of at least 32 characters, and rand.Text returns only 26.
	return &Writer{w: w, boundary: rand.Text() + rand.Text()}
}

// ContentType returns the form's Content-Type header.
func (w *Writer) ContentType() string {
	return MediaType + "; boundary=" + w.boundary
}

// StartJSON starts a part that holds a JSON document.
func (w *Writer) StartJSON(name string) error {
	return w.start(parameter("name", name), "application/json")
}

// StartFile starts a part that holds the content of the file at path.
func (w *Writer) StartFile(name, path string) error {
	return w.start(parameter("name", name)+parameter("filename", path), "application/octet-stream")
}

// Close ends the form. It does not close the underlying writer.
func (w *Writer) Close() error {
	return w.delimit("--\r\n")
}

func (w *Writer) start(parameters, contentType string) error {
	return w.delimit("\r\nContent-Disposition: form-data" + parameters +
		"\r\nContent-Type: " + contentType + "\r\n\r\n")
}

// delimit writes the boundary, and then suffix.
func (w *Writer) delimit(suffix string) error {
	delimiter := "--" + w.boundary
	if w.started {
		delimiter = "\r\n" + delimiter
	}
	w.started = true
	_, err := io.WriteString(w.w, delimiter+suffix)
	return err
}

// parameter returns `; key="value"`, in raw UTF-8 as clients expect. Quoting
// cannot hold a control character, and a line break would forge a header, so a
// value with a control character is percent-encoded instead (RFC 2231).
func parameter(key, value string) string {
	if strings.ContainsFunc(value, isControl) {
		return strings.TrimPrefix(mime.FormatMediaType("form-data", map[string]string{key: value}), "form-data")
	}
	value = strings.ReplaceAll(value, `\`, `\\`)
	value = strings.ReplaceAll(value, `"`, `\"`)
	return "; " + key + `="` + value + `"`
}

func isControl(r rune) bool { return r < ' ' || r == 0x7f }
