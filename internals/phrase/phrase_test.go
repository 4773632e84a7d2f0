package phrase

import (
	"fmt"
	"io"
	"io/fs"
	"testing"

	. "gopkg.in/check.v1"
)

func Test(t *testing.T) { TestingT(t) }

type phraseSuite struct{}

var _ = Suite(&phraseSuite{})

func (*phraseSuite) TestAbridge(c *C) {
	c.Check(Abridge("four", 4), Equals, "four")
	c.Check(Abridge("fiver", 4), Equals, "five...")
	c.Check(Abridge("caf\u00e9", 4), Equals, "caf...")
}

func (*phraseSuite) TestJoin(c *C) {
	words := []string{"a", "b", "c"}
	for n, want := range []string{"", "a", "a or b", "a, b or c"} {
		c.Check(Join(words[:n], "or"), Equals, want)
	}
}

func (*phraseSuite) TestWithoutPath(c *C) {
	wrapped := fmt.Errorf("cannot save: %w", &fs.PathError{Op: "open", Path: "/draft", Err: fs.ErrPermission})
	c.Check(WithoutPath(wrapped), Equals, fs.ErrPermission)
	c.Check(WithoutPath(io.EOF), Equals, io.EOF)
	c.Check(WithoutPath(nil), IsNil)
}
