package textfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	. "gopkg.in/check.v1"
)

func Test(t *testing.T) { TestingT(t) }

type textSuite struct{}

var _ = Suite(&textSuite{})

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func (*textSuite) TestEveryWayToSaveGivesTheSameText(c *C) {
	const clean = "a: é\nb: \U0001F600\n"
	for _, text := range []string{clean, "a: é\r\nb: \U0001F600\r\n", "a: é\rb: \U0001F600\r"} {
		for _, text := range []string{text, "\ufeff" + text, "\ufeff\ufeff" + text} {
			for _, saved := range []string{text, inUTF16(text, binary.LittleEndian), inUTF16(text, binary.BigEndian)} {
				got, err := Decode([]byte(saved))
				c.Check(err, IsNil)
				c.Check(string(got), Equals, clean, Commentf("%q", saved))
			}
		}
	}
}

func (*textSuite) TestOtherEncodingsAreNotGuessed(c *C) {
	for saved, want := range map[string]string{
		"a\ncaf\xe9\n": `line 2 is not UTF-8 text \(save the file as UTF-8\)`,
		"ab\x00c":      "line 1 is not UTF-8 text.*",
		// This is UTF-32, whose byte order mark begins like that of UTF-16.
		"\xff\xfe\x00\x00a\x00\x00\x00": "line 1 is not UTF-8 text.*",
		"\xff\xfea\x00b":                "UTF-16 text ends in the middle of a character",
	} {
		_, err := Decode([]byte(saved))
		c.Check(err, ErrorMatches, want)
	}
}

func (*textSuite) TestLimit(c *C) {
	path := filepath.Join(c.MkDir(), "file")
	c.Assert(os.WriteFile(path, []byte("1234"), 0o600), IsNil)
	text, err := Read(path, 4)
	c.Check(err, IsNil)
	c.Check(string(text), Equals, "1234")
	for _, path := range []string{path, "/dev/zero"} {
		_, err = Read(path, 3)
		c.Check(err, ErrorMatches, "read "+path+": larger than the limit of 3 bytes")
	}
}

func (*textSuite) TestReadRegularOpensNothingThatCouldBlock(c *C) {
	dir := c.MkDir()
	c.Assert(syscall.Mkfifo(dir+"/fifo", 0o600), IsNil)
	for path, want := range map[string]error{
		dir:           ErrNotRegular,
		dir + "/fifo": ErrNotRegular,
		"/dev/zero":   ErrNotRegular,
		dir + "/none": fs.ErrNotExist,
	} {
		_, err := ReadRegular(path, 10)
		c.Check(errors.Is(err, want), Equals, true, Commentf("%s: %v", path, err))
	}
}

func (*textSuite) TestExplainYAML(c *C) {
	for text, want := range map[string]string{
		"a:\n  b:\n    c: 1\n    d: 1\n    e: 1\n   f: 1\n  g: 1\n": "6: did not find expected key; check .*",

		"a:\n  b: 1\n  c: 1\n  d: 1\n  e: 'it's'\n  f: 1\n": "5: .*",
		"a: 1\nb: 1\nc: {d: ${E}}\nf: 1\n":                  "3: did not find expected .*; inside braces, quote .*",
		"a: 1\nb: 1\nc: \x1b\nd: 1\n":                       "3: control characters are not allowed",
		"a:\n\tb: c\n":                                      "2: the line is indented with a tab.*",
		"a:\n  b:\u00a0c\n  d: e\n":                         "2: a no-break space follows the colon.*",
		"```yaml\na: b\n```\n":                              "1: the line is a Markdown code fence.*",
		"a: b\nc: d: e\n":                                   "2: mapping values are not allowed.*",
	} {
		_, err := ParseYAML([]byte(text))
		c.Assert(err, NotNil)
		c.Check(fmt.Sprint(err.Line, ": ", strings.TrimPrefix(err.Cause, "invalid YAML: ")), Matches, want)
	}
}
