package servicelog

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

type echoSuite struct{}

var _ = check.Suite(&echoSuite{})

const timeSize = len("2006-01-02T15:04:05.000Z ")

var lineTime = regexp.MustCompile(`(?m)^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z `)

// screen is a fake stdout. While it is broken, every write fails.
type screen struct {
	mu     sync.Mutex
	text   bytes.Buffer
	broken bool
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.broken {
		return 0, syscall.EPIPE
	}
	return s.text.Write(p)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return lineTime.ReplaceAllString(s.text.String(), "T ")
}

// pipedHub returns a hub that echoes to a pipe, and a scanner for the lines from that pipe.
func pipedHub(c *check.C) (hub *Hub, lines *bufio.Scanner, closeAll func()) {
	r, w, err := os.Pipe()
	c.Assert(err, check.IsNil)
	c.Assert(r.SetReadDeadline(time.Now().Add(patience)), check.IsNil)
	hub = newHub(c, w)
	return hub, bufio.NewScanner(r), func() {
		c.Check(r.Close(), check.IsNil)
		hub.Close()
		c.Check(w.Close(), check.IsNil)
	}
}

func (*echoSuite) TestAnUnfinishedLineAppearsAndGoesOn(c *check.C) {
	var out screen
	hub := newHub(c, &out)
	a, b := spawn(c, hub, "a"), spawn(c, hub, "b\nforged")
	a.say("loading")
	eventually(c, "the unfinished line", func() bool { return out.String() == "T [a] loading" })
	a.say(" done\n\nagain")
	hub.Flush()
	b.say("interrupts\n")
	a.say("st\nlast")
	hub.Close()
	c.Check(out.String(), check.Equals,
		"T [a] loading done\nT [a] \nT [a] again\nT [b\\nforged] interrupts\nT [a] st\nT [a] last\n")
}

func (*echoSuite) TestALongLineIsNotBroken(c *check.C) {
	var out screen
	hub := newHub(c, &out)
	line := strings.Repeat("é", 150_000) + "\n"
	spawn(c, hub, "a").say(line)
	hub.Close()
	c.Check(out.String(), testutil.SameText, "T [a] "+line)
}

func (*echoSuite) TestASlowStdoutLosesNothing(c *check.C) {
	const total = 100_000
	hub, lines, closeAll := pipedHub(c)
	defer closeAll()
	hub.echo.patience = patience
	var writers sync.WaitGroup
	defer writers.Wait()
	for _, name := range []string{"a", "b"} {
		w := spawn(c, hub, name)
		writers.Go(func() { w.say(numbered(0, total)) })
	}
	eventually(c, "a full queue", func() bool {
		hub.echo.mu.Lock()
		defer hub.echo.mu.Unlock()
		return hub.echo.queued() >= echoRoom
	})
	// Compare the text without its newlines, because a line that waited half a second for its end
	// may be echoed in two parts.
	got := map[string]*strings.Builder{"[a]": {}, "[b]": {}}
	want := strings.ReplaceAll(numbered(0, total), "\n", "")
	for got["[a]"].Len()+got["[b]"].Len() < 2*len(want) && lines.Scan() {
		name, text, _ := strings.Cut(lines.Text()[timeSize:], " ")
		got[name].WriteString(text)
	}
	c.Check(got["[a]"].String(), testutil.SameText, want)
	c.Check(got["[b]"].String(), testutil.SameText, want)
}

func (*echoSuite) TestAStalledStdoutIsSkipped(c *check.C) {
	const total = 300_000
	hub, lines, closeAll := pipedHub(c)
	defer closeAll()
	hub.echo.patience = 20 * time.Millisecond
	// This write must return although nothing reads the hub's stdout yet.
	spawn(c, hub, "a").say(numbered(0, total))
	c.Check(messages(read(c, hub, Query{N: 1})), check.DeepEquals, []string{fmt.Sprint(total - 1)})

	shown, dropped := 0, 0
	for shown+dropped < total && lines.Scan() {
		text := lines.Text()[timeSize:]
		if strings.HasPrefix(text, "[a] ") {
			shown++
			continue
		}
		var n int
		_, err := fmt.Sscanf(text, "[pebble] Stdout was blocked: dropped %d lines of service output.", &n)
		c.Assert(err, check.IsNil)
		dropped += n
	}
	c.Check(shown+dropped, check.Equals, total)
	c.Check(dropped, check.Not(check.Equals), 0)
}

func (*echoSuite) TestCloseGivesUpOnAStalledStdout(c *check.C) {
	testutil.SkipIfShort(c)
	hub, _, closeAll := pipedHub(c)
	defer closeAll()
	spawn(c, hub, "a").say(numbered(0, 10_000))
	hub.Close()
	c.Check(hub.echo.printer.blockedFor(), testutil.AtLeast, exitStallTimeout)
}

func (*echoSuite) TestAClosedStdoutIsSkipped(c *check.C) {
	out := screen{broken: true}
	hub := newHub(c, &out)
	w := spawn(c, hub, "a")
	w.say(numbered(0, 100_000))
	hub.echo.flush()
	out.mu.Lock()
	out.broken = false
	out.mu.Unlock()
	w.say("back\n")
	hub.Close()
	c.Check(out.String(), check.Equals,
		"T [pebble] Stdout was blocked: dropped 100000 lines of service output.\nT [a] back\n")
}
