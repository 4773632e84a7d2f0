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

func TestPlain(t *testing.T) {
	const refused = "dial tcp 127.0.0.1:3333: connect: connection refused"
	for message, want := range map[string]string{
		"down (" + refused + "); next":                             "down (connection refused at 127.0.0.1:3333); next",
		refused + `; service "web" listens on 4443, not 3333`:      "connection refused; it listens on 4443, not 3333",
		refused + `; service "db" has no TCP port open`:            `connection refused; service "db" has no TCP port open`,
		`Get "http://[::1]:1/": dial tcp [::1]:1: i/o timeout`:     "i/o timeout at [::1]:1",
		"dial tcp: lookup db.local: no such host":                  "lookup db.local: no such host",
		"read tcp 1.1.1.1:1->2.2.2.2:2: read: connection reset":    "connection reset at 2.2.2.2:2",
		"exited; its last output:\n" + refused + "\nis left alone": "exited; its last output:\n" + refused + "\nis left alone",
	} {
		if got := Plain(message, "web"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
