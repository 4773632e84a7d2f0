package formdata_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"mime"
	"mime/multipart"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client/formdata"
)

func Test(t *testing.T) { TestingT(t) }

type formSuite struct{}

var _ = Suite(&formSuite{})

type part struct{ name, filename, content string }

// header is what follows the boundary of a part named "f", up to the part's content.
const header = "\r\nContent-Disposition: form-data; name=\"f\"; filename=\"/a/b\"\r\n\r\n"

// read returns the parts of a form, as package formdata reads them.
func read(src io.Reader, boundary string) (parts []part, err error) {
	r := formdata.NewReader(src, boundary)
	for {
		p, err := r.Next()
		if errors.Is(err, io.EOF) {
			return parts, nil
		} else if err != nil {
			return parts, err
		}
		content, err := io.ReadAll(r)
		if err != nil {
			return parts, err
		}
		parts = append(parts, part{p.Name, p.Filename, string(content)})
	}
}

// readStandard returns the parts of a form, as mime/multipart reads them.
func readStandard(form, boundary string) (parts []part, err error) {
	r := multipart.NewReader(strings.NewReader(form), boundary)
	for {
		p, err := r.NextPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a truncated form
			return parts, nil
		} else if err != nil {
			return parts, err
		}
		content, err := io.ReadAll(p)
		if err != nil {
			return parts, err
		}
		_, parameters, _ := mime.ParseMediaType(p.Header.Get("Content-Disposition"))
		parts = append(parts, part{p.FormName(), parameters["filename"], string(content)})
	}
}

// write returns a form and its boundary. Writes to a Builder cannot fail.
func write(parts ...part) (form, boundary string) {
	var out strings.Builder
	w := formdata.NewWriter(&out)
	for _, p := range parts {
		if p.filename == "" {
			_ = w.StartJSON(p.name)
		} else {
			_ = w.StartFile(p.name, p.filename)
		}
		out.WriteString(p.content)
	}
	_ = w.Close()
	boundary, _ = formdata.Boundary(w.ContentType())
	return out.String(), boundary
}

func (*formSuite) TestWireFormat(c *C) {
	form, boundary := write(part{"files", `/é/a"b\c`, "BYTES"}, part{"response", "", "{}"})
	c.Check(len(boundary) >= 32, Equals, true, Commentf("%q", boundary))
	c.Check(strings.ReplaceAll(form, boundary, "B"), Equals, strings.ReplaceAll(`--B
Content-Disposition: form-data; name="files"; filename="/é/a\"b\\c"
Content-Type: application/octet-stream

BYTES
--B
Content-Disposition: form-data; name="response"
Content-Type: application/json

{}
--B--
`, "\n", "\r\n"))
}

func (*formSuite) TestLargeContentInAnyReadSize(c *C) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	want := []part{{"a", "/a", string(noise)}, {"b", "/b", ""}, {"c", "/c", "\r\n--\r"}}
	form, boundary := write(want...)
	for _, wrap := range []func(io.Reader) io.Reader{iotest.HalfReader, iotest.DataErrReader} {
		got, err := read(wrap(strings.NewReader(form)), boundary)
		c.Assert(err, IsNil)
		c.Check(slices.Equal(got, want), Equals, true, Commentf("got %.40q", got))
	}
}

func (*formSuite) TestFraming(c *C) {
	for _, t := range []struct{ promise, form, content string }{
		{"a preamble and an epilogue are skipped", "hello\r\n--B" + header + "x\r\n--B--\r\nbye", "x"},
		{"the last line break is optional", "--B" + header + "x\r\n--B--", "x"},
		{"a boundary may be padded", "--B \t" + header + "x\r\n--B--", "x"},
		{"a longer word is content", "--B" + header + "\r\n--Bx\r\n--B-x\r\n--B--", "\r\n--Bx\r\n--B-x"},
		{"the last line may end in LF", "--B" + header + "x\r\n--B--\n", "x"},
		{"all lines may end in LF", strings.ReplaceAll("--B"+header+"x\r\n--B--\r\n", "\r", ""), "x"},
		{"a header may end in LF", "--B\r\nX: y\nZ: z" + header + "x\r\n--B--", "x"},
		{"a header may be long", "--B\r\nX: " + strings.Repeat("x", 1<<16) + header + "x\r\n--B--", "x"},
		{
			"quoted-printable is decoded",
			"--B\r\nContent-Transfer-Encoding: quoted-printable" + header + "a=3Db\r\n--B--",
			"a=b",
		},
		{"an empty part needs no line break of its own", "--B" + header + "--B--", ""},
	} {
		got, err := read(iotest.OneByteReader(strings.NewReader(t.form)), "B")
		c.Check(err, IsNil, Commentf("%s", t.promise))
		c.Check(got, DeepEquals, []part{{"f", "/a/b", t.content}}, Commentf("%s", t.promise))
	}
}

func (*formSuite) TestNextSkipsUnreadContent(c *C) {
	form, boundary := write(part{"a", "/a", "skipped"}, part{"b", "/b", "wanted"})
	r := formdata.NewReader(strings.NewReader(form), boundary)
	for range 2 {
		_, err := r.Next()
		c.Assert(err, IsNil)
	}
	var content bytes.Buffer
	_, err := r.WriteTo(&content)
	c.Check(err, IsNil)
	c.Check(content.String(), Equals, "wanted")
}

func (*formSuite) TestCutFormIsAnError(c *C) {
	form := "--B" + header + "content\r\n--B--"
	for n := range len(form) {
		got, err := read(strings.NewReader(form[:n]), "B")
		c.Check(err, Equals, io.ErrUnexpectedEOF, Commentf("%q", form[:n]))
		c.Check(got, HasLen, 0)
	}
}

func (*formSuite) TestBadHeaders(c *C) {
	for form, message := range map[string]string{
		"--B\r\nX: " + strings.Repeat("x", 11<<20): "multipart: message too large",
		"--B" + header + "\r\n--B x" + header:      "multipart: expecting a new Part.*",
		"--B\r\nno colon" + header:                 "malformed MIME header.*",
		"--B\r\nX: y\r\n\r\n":                      `invalid Content-Disposition ""`,
	} {
		_, err := read(strings.NewReader(form), "B")
		c.Check(err, ErrorMatches, "cannot read part header: "+message)
	}
}

func (*formSuite) TestBoundary(c *C) {
	boundary, err := formdata.Boundary(`multipart/form-data; boundary="a b` + strings.Repeat("x", 80) + `"`)
	c.Check(err, IsNil)
	c.Check(boundary, Equals, "a b"+strings.Repeat("x", 80))
	for _, bad := range []string{"", "text/plain; boundary=a", formdata.MediaType} {
		_, err := formdata.Boundary(bad)
		c.Check(err, ErrorMatches, "cannot read .*")
	}
}

// FuzzReader checks that the size of reads changes nothing. It also checks that a form has the same parts for this
// package as for mime/multipart, if both accept it.
func FuzzReader(f *testing.F) {
	f.Add("--B" + header + "one\r\n--B" + header + "\r\n--Bx\r\n--B--\r\n")
	f.Add("--B--x\r\n--B" + header + "one\r\n--B--")
	f.Add("x\r\n--B " + header + "--B--")
	f.Fuzz(func(t *testing.T, form string) {
		got, err := read(strings.NewReader(form), "B")
		slow, slowErr := read(iotest.OneByteReader(strings.NewReader(form)), "B")
		if !slices.Equal(got, slow) || (err == nil) != (slowErr == nil) {
			t.Fatalf("read %q, %v at once, but %q, %v byte by byte", got, err, slow, slowErr)
		}
		if err != nil {
			return
		}
		if want, err := readStandard(form, "B"); err == nil && !slices.Equal(got, want) {
			t.Fatalf("read %q, but mime/multipart reads %q", got, want)
		}
	})
}

// FuzzRoundTrip checks that no path or content can break out of its part.
func FuzzRoundTrip(f *testing.F) {
	for _, path := range []string{"a\r\nX-Forged: 1\r\n\r\n", `a"; name="b`, `a\`, "a*b%0A", "é\t\x00\x7f", " a "} {
		f.Add(path, "\r\n--")
	}
	f.Fuzz(func(t *testing.T, path, content string) {
		want := []part{{"files", "/" + path[:min(len(path), 4095)], content}, {"response", "", "{}"}}
		form, boundary := write(want...)
		if got, err := read(strings.NewReader(form), boundary); err != nil || !slices.Equal(got, want) {
			t.Fatalf("wrote %q, read %q, %v", want, got, err)
		}
		if got, err := readStandard(form, boundary); err != nil || !slices.Equal(got, want) {
			t.Fatalf("wrote %q, mime/multipart read %q, %v", want, got, err)
		}
	})
}

func BenchmarkReader(b *testing.B) {
	noise := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	form, boundary := write(part{"files", "/a", string(noise)})
	b.SetBytes(int64(len(form)))
	b.ReportAllocs()
	for b.Loop() {
		r := formdata.NewReader(strings.NewReader(form), boundary)
		for {
			if _, err := r.Next(); err != nil {
				break
			}
			if _, err := r.WriteTo(io.Discard); err != nil {
				b.Fatal(err)
			}
		}
	}
}
