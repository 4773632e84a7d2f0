package formdata

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/textproto"
)

const (
	// The buffer starts small, as most forms are, and grows while reads fill it.
	minBuffer = 4 << 10
	maxBuffer = 256 << 10

	// maxHeader has room for the longest path, even percent-encoded.
	maxHeader = 16 << 10
	// maxBoundary is RFC 2046's limit.
	maxBoundary = 70

	crlf = "\r\n"
)

// Boundary returns the boundary that a form's Content-Type header declares.
func Boundary(contentType string) (string, error) {
	mediaType, parameters, err := mime.ParseMediaType(contentType)
	if err != nil || mediaType != MediaType {
		return "", fmt.Errorf("cannot read %q as %s", contentType, MediaType)
	}
	boundary := parameters["boundary"]
	if boundary == "" || len(boundary) > maxBoundary {
		return "", fmt.Errorf("cannot read form: its boundary must have 1 to %d characters", maxBoundary)
	}
	return boundary, nil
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
	src       io.Reader
	srcErr    error
	delimiter []byte

	buf     []byte
	unread  []byte // the window of buf that has not been consumed
	content int    // how much of unread is known to be content
	filled  bool   // the last read took all the room there was
}

// NewReader returns a Reader for the form in src.
func NewReader(src io.Reader, boundary string) *Reader {
	r := &Reader{src: src, delimiter: []byte(crlf + "--" + boundary), buf: make([]byte, minBuffer)}
	// Supply the line break that the first delimiter may lack.
	r.unread = r.buf[:copy(r.buf, crlf)]
	return r
}

// Next skips to the next part. At the end of the form it returns io.EOF.
func (r *Reader) Next() (Part, error) {
	if _, err := r.WriteTo(io.Discard); err != nil {
		return Part{}, err
	}
	if r.unread[len(r.delimiter)] == '-' {
		return Part{}, r.end()
	}
	header, err := r.readHeader()
	if err != nil {
		return Part{}, err
	}
	part, err := parseHeader(header)
	if err != nil {
		return Part{}, fmt.Errorf("cannot read part header: %w", err)
	}
	// The header's last line break doubles as the next delimiter's if the part
	// is empty. Otherwise it is no part of the content.
	switch _, err := r.peek(); {
	case err == nil:
		r.consume(len(crlf))
	case !errors.Is(err, io.EOF):
		return Part{}, err
	}
	return part, nil
}

// end returns io.EOF if the closing delimiter stands alone on its line. If not,
// the sender may have meant more parts to follow.
func (r *Reader) end() error {
	length := len(r.delimiter) + len("--")
	if len(r.unread) == length && r.fill() != nil || isSpace(r.unread[length]) {
		return io.EOF
	}
	return errors.New("cannot read form: text follows the closing boundary")
}

func isSpace(c byte) bool { return c == '\r' || c == '\n' || c == ' ' || c == '\t' }

// Read reads from the current part.
func (r *Reader) Read(p []byte) (int, error) {
	content, err := r.peek()
	n := copy(p, content)
	r.consume(n)
	return n, err
}

// WriteTo writes the rest of the current part to w, straight from the buffer.
func (r *Reader) WriteTo(w io.Writer) (written int64, err error) {
	for {
		content, err := r.peek()
		if errors.Is(err, io.EOF) {
			return written, nil
		} else if err != nil {
			return written, err
		}
		n, err := w.Write(content)
		r.consume(n)
		written += int64(n)
		if err != nil {
			return written, err
		}
	}
}

func (r *Reader) consume(n int) {
	r.unread = r.unread[n:]
	r.content -= n
}

// peek returns some of the current part's content, or io.EOF at a delimiter.
func (r *Reader) peek() ([]byte, error) {
	for r.content == 0 {
		var atDelimiter bool
		r.content, atDelimiter = scan(r.unread, r.delimiter)
		if r.content > 0 {
			break
		}
		if atDelimiter {
			return nil, io.EOF
		}
		if err := r.fill(); err != nil {
			return nil, err
		}
	}
	return r.unread[:r.content], nil
}

// scan returns how many leading bytes of data are certainly content, and
// whether a delimiter certainly follows them.
func scan(data, delimiter []byte) (content int, atDelimiter bool) {
	for {
		i := bytes.Index(data[content:], delimiter)
		if i < 0 {
			break
		}
		content += i
		after := data[content+len(delimiter):]
		switch string(after[:min(len(after), 2)]) {
		case "", "-":
			return content, false
		case "--":
			return content, true
		}
		if isSpace(after[0]) {
			return content, true
		}
		content += len(delimiter) // only the start of a longer word
	}
	tail := max(content, len(data)-len(delimiter))
	if i := bytes.LastIndexByte(data[tail:], '\r'); i >= 0 && bytes.HasPrefix(delimiter, data[tail+i:]) {
		return tail + i, false
	}
	return len(data), false
}

// fill reads at least one more byte.
func (r *Reader) fill() error {
	if r.srcErr != nil {
		return r.srcErr
	}
	if r.filled && len(r.buf) < maxBuffer {
		r.buf = make([]byte, len(r.buf)*4)
	}
	kept := copy(r.buf, r.unread)
	n, err := io.ReadAtLeast(r.src, r.buf[kept:], 1)
	r.unread = r.buf[:kept+n]
	r.filled = len(r.unread) == len(r.buf)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	r.srcErr = err
	return err
}

// readHeader returns all that lies between the delimiter and the content. It
// leaves the last line break unread.
func (r *Reader) readHeader() ([]byte, error) {
	const blankLine = crlf + crlf
	searched := len(r.delimiter)
	for {
		window := r.unread[:min(len(r.unread), maxHeader)]
		if i := bytes.Index(window[searched:], []byte(blankLine)); i >= 0 {
			end := searched + i + len(blankLine)
			r.unread = r.unread[end-len(crlf):]
			return window[len(r.delimiter):end], nil
		}
		if len(window) == maxHeader {
			return nil, fmt.Errorf("cannot read part header: it is longer than %d bytes", maxHeader)
		}
		searched = max(searched, len(window)-len(blankLine))
		if err := r.fill(); err != nil {
			return nil, err
		}
	}
}

func parseHeader(header []byte) (Part, error) {
	padding, lines, _ := bytes.Cut(header, []byte(crlf))
	if len(bytes.Trim(padding, " \t")) > 0 {
		return Part{}, errors.New("text follows the boundary")
	}
	if bytes.Count(lines, []byte("\n")) != bytes.Count(lines, []byte(crlf)) {
		return Part{}, errors.New("a line does not end in CRLF")
	}
	fields, err := textproto.NewReader(bufio.NewReaderSize(bytes.NewReader(lines), len(lines))).ReadMIMEHeader()
	if err != nil {
		return Part{}, err
	}
	disposition := fields.Get("Content-Disposition")
	kind, parameters, err := mime.ParseMediaType(disposition)
	if err != nil || kind != "form-data" {
		return Part{}, fmt.Errorf("invalid Content-Disposition %q", disposition)
	}
	return Part{Name: parameters["name"], Filename: parameters["filename"]}, nil
}
