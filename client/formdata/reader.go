package formdata

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"strconv"
	"strings"
	"sync"
)

// mime/multipart moves 4 KiB at a time. Larger buffers on its input and its output keep system calls rare.
const (
	readBlock  = 64 << 10
	writeBlock = 256 << 10
)

var writeBlocks = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writeBlock) }}

// Boundary returns the boundary that a form's Content-Type header declares.
func Boundary(contentType string) (string, error) {
	mediaType, parameters, err := mime.ParseMediaType(contentType)
	if err != nil || mediaType != MediaType {
		return "", fmt.Errorf("cannot read %q as %s", contentType, MediaType)
	}
	if parameters["boundary"] == "" {
		return "", errors.New("cannot read form: it has no boundary")
	}
	return parameters["boundary"], nil
}

// Part is the header of one part of a form.
type Part struct {
	Name string
	// Filename is exactly what was sent, directories included.
	Filename string
}

// Reader reads a form in constant memory. Like a tar.Reader, it is advanced
// with Next, and then reads as the content of that part. A form that is cut
// short gives io.ErrUnexpectedEOF, so half a part never passes for a whole one.
type Reader struct {
	src source
	// closing is the boundary that ends the form.
	closing string
	form    *multipart.Reader
	// part is the content of the current part.
	part io.Reader
	// err is the error that ended the form. Each later call of Next returns it again.
	err error
}

// NewReader returns a Reader for the form in src.
func NewReader(src io.Reader, boundary string) *Reader {
	r := &Reader{closing: "--" + boundary + "--", part: strings.NewReader("")}
	r.src = source{reader: bufio.NewReaderSize(src, readBlock), keep: len(r.closing) + 256}
	r.form = multipart.NewReader(&r.src, boundary)
	return r
}

// Next skips to the next part. At the end of the form it returns io.EOF.
func (r *Reader) Next() (Part, error) {
	if r.err != nil {
		return Part{}, r.err
	}
	part, err := r.form.NextPart()
	if err != nil {
		r.err = r.classify(err)
		return Part{}, r.err
	}
	r.part = part
	disposition := part.Header.Get("Content-Disposition")
	kind, parameters, err := mime.ParseMediaType(disposition)
	if err != nil || kind != "form-data" {
		return Part{}, fmt.Errorf("cannot read part header: invalid Content-Disposition %q", disposition)
	}
	return Part{Name: parameters["name"], Filename: parameters["filename"]}, nil
}

// classify turns an error from NextPart into the error that Next returns. NextPart gives io.EOF both at the proper end
// of a form, and when the form is cut short in a part's header. How the source ended tells the two apart.
func (r *Reader) classify(err error) error {
	sourceEnded := errors.Is(r.src.err, io.EOF)
	switch {
	case errors.Is(err, io.EOF) && r.src.err == nil:
		// NextPart found the closing boundary without reading to the end of the source.
		return io.EOF
	case sourceEnded && bytes.HasSuffix(bytes.TrimSpace(r.src.tail), []byte(r.closing)):
		return io.EOF
	case sourceEnded:
		return io.ErrUnexpectedEOF
	case r.src.err != nil:
		return r.src.err
	case strings.HasSuffix(err.Error(), strconv.Quote(r.closing+"\n")):
		// A shell leaves a bare LF after a form whose other lines end in CRLF. NextPart refuses that last line, and
		// quotes it in the error.
		return io.EOF
	}
	return fmt.Errorf("cannot read part header: %w", err)
}

// Read reads from the current part.
func (r *Reader) Read(p []byte) (int, error) {
	n, err := r.part.Read(p)
	if errors.Is(err, io.EOF) && r.src.err != nil && r.err == nil {
		// The source ended right after what looked like a boundary. That text may have been content which only begins
		// like the boundary, so the part may be incomplete.
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// WriteTo writes the rest of the current part to w, in large blocks.
func (r *Reader) WriteTo(w io.Writer) (written int64, err error) {
	block := writeBlocks.Get().(*bufio.Writer)
	defer writeBlocks.Put(block)
	// The wrapper hides any ReadFrom method of w, which bufio would call instead of filling its buffer.
	block.Reset(struct{ io.Writer }{w})
	defer block.Reset(nil)
	read, err := block.ReadFrom(r)
	err = cmp.Or(block.Flush(), err)
	return read - int64(block.Buffered()), err
}

// source is the input of a form. It remembers the error of the last read, and the last bytes that were read.
type source struct {
	reader io.Reader
	err    error
	// tail holds the most recent bytes, up to keep of them.
	tail []byte
	keep int
}

func (s *source) Read(p []byte) (n int, err error) {
	n, s.err = s.reader.Read(p)
	s.tail = append(s.tail, p[max(0, n-s.keep):n]...)
	s.tail = s.tail[:copy(s.tail, s.tail[max(0, len(s.tail)-s.keep):])]
	return n, s.err
}
