package servicelog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"go.uber.org/goleak"
	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Test(t *testing.T) { check.TestingT(t) }

type hubSuite struct{ hub *Hub }

var _ = check.Suite(&hubSuite{})

func (s *hubSuite) SetUpTest(c *check.C)  { s.hub = newHub(c, nil) }
func (s *hubSuite) TearDownTest(*check.C) { s.hub.Close() }

func newHub(c *check.C, echo io.Writer) *Hub {
	hub, err := NewHub(echo, Text)
	c.Assert(err, check.IsNil)
	return hub
}

const patience = 30 * time.Second

func eventually(c *check.C, what string, done func() bool) {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("timed out waiting for %s", what)
		}
	}
}

// writer plays the part of a process. It holds the write end of a running capture.
type writer struct {
	*Capture
	c *check.C
}

func spawn(c *check.C, h *Hub, service string) writer {
	capture, err := h.Capture(service, nil)
	c.Assert(err, check.IsNil)
	return writer{capture, c}
}

// say writes text to the pipe, and returns once the hub has stored it.
func (w writer) say(text string) {
	_, err := w.File.WriteString(text)
	w.c.Check(err, check.IsNil)
	w.catchUp()
}

// exit closes the pipe, and waits for the capture to end.
func (w writer) exit() {
	w.c.Check(w.File.Close(), check.IsNil)
	eventually(w.c, "the end of output", func() bool {
		w.hub.mu.Lock()
		defer w.hub.mu.Unlock()
		return w.hub.captures[w.id] == nil
	})
}

// stream reads as the API does: the backlog, and then what follows.
func stream(ctx context.Context, h *Hub, q Query, emit func([]Entry) error) error {
	reader := h.NewReader(q)
	defer reader.Close()
	if err := reader.Backlog(ctx, emit); err != nil {
		return err
	}
	if !q.Follow {
		return nil
	}
	return reader.Follow(ctx, emit)
}

func read(c *check.C, h *Hub, q Query) (entries []Entry) {
	c.Assert(stream(context.Background(), h, q, func(batch []Entry) error {
		entries = append(entries, batch...)
		return nil
	}), check.IsNil)
	return entries
}

func messages(entries []Entry) (all []string) {
	for _, entry := range entries {
		all = append(all, entry.Message)
	}
	return all
}

func (s *hubSuite) last(c *check.C, n int, services ...string) []string {
	return messages(read(c, s.hub, Query{N: n, Services: services}))
}

// follow starts a reader that follows the logs, and returns a channel of its messages. The channel
// is unbuffered, so a test can hold the reader up by not receiving.
func (s *hubSuite) follow(c *check.C, q Query) <-chan string {
	q.Follow = true
	hub := s.hub
	out := make(chan string)
	go func() {
		defer close(out)
		c.Check(stream(context.Background(), hub, q, func(batch []Entry) error {
			for _, entry := range batch {
				out <- entry.Message
			}
			return nil
		}), check.IsNil)
	}()
	return out
}

// numbered returns a line for each number from from up to, but not including, to.
func numbered(from, to int) string {
	var text []byte
	for i := from; i < to; i++ {
		text = append(strconv.AppendInt(text, int64(i), 10), '\n')
	}
	return string(text)
}

func (s *hubSuite) TestLinesAreKeptAsWritten(c *check.C) {
	w := spawn(c, s.hub, "web")
	w.say("one\r\n\n  two\nunfini")
	c.Check(s.last(c, -1), check.DeepEquals, []string{"one\r", "", "  two", "unfini"})
	began := read(c, s.hub, Query{N: 1})[0].Time
	eventually(c, "the next millisecond", func() bool { return time.Since(began) > time.Millisecond })
	w.say("shed\n")
	c.Check(read(c, s.hub, Query{N: 1}), check.DeepEquals, []Entry{{began, "web", nil, "unfinished"}})
	c.Check(began.Nanosecond()%int(time.Millisecond), check.Equals, 0)
}

func (s *hubSuite) TestServicesAreMergedByTime(c *check.C) {
	a, b := spawn(c, s.hub, "a"), spawn(c, s.hub, "b")
	b.say("1\n")
	a.say("2\n3\n")
	b.say("4\n")
	a.say("5\n")
	c.Check(s.last(c, -1), check.DeepEquals, []string{"1", "2", "3", "4", "5"})
	c.Check(s.last(c, 3), check.DeepEquals, []string{"3", "4", "5"})
	c.Check(s.last(c, 9, "b", "b", "ghost"), check.DeepEquals, []string{"1", "4"})
	c.Check(s.last(c, 0), check.HasLen, 0)
}

func (s *hubSuite) TestAClockSetBackKeepsTheOrder(c *check.C) {
	w := spawn(c, s.hub, "a")
	w.store([]byte("1\n"), time.Now())
	w.store([]byte("2\n"), time.Now().Add(-time.Hour))
	c.Check(s.last(c, -1), check.DeepEquals, []string{"1", "2"})
}

func (s *hubSuite) TestTheRingKeepsTheNewestWholeLines(c *check.C) {
	for seed := range uint64(6) {
		c.Logf("seed %d", seed)
		random := rand.New(rand.NewPCG(seed, 0))
		name := fmt.Sprint(seed)
		text := numbered(0, 50_000)
		w := spawn(c, s.hub, name)
		largest := []int{20, 3000, readSize}[seed%3]
		for rest := text; rest != ""; {
			n := min(len(rest), 1+random.IntN(largest))
			w.store([]byte(rest[:n]), time.Now())
			rest = rest[n:]
		}
		kept := s.last(c, -1, name)
		tail := "\n" + strings.Join(kept, "\n") + "\n"
		c.Check(tail, testutil.SameText, text[max(0, len(text)-len(tail)):])
		c.Check(len(kept), testutil.AtLeast, ringSize/len("2006-01-02T15:04:05.000Z [a] \n"))
		c.Check(len(w.service.ring.text.pages), testutil.AtMost, ringSize/pageBytes+2)
	}
}

func (s *hubSuite) TestPiecesFitUpstreamsClient(c *check.C) {
	for i, unit := range []string{"x", "€", "\x01", `"`, "\xff", "\u2028", "a😀\\"} {
		name := strings.Repeat("n\"", 40*i+1)
		line := strings.Repeat(unit, 90_000/len(unit))
		spawn(c, s.hub, name).say(line + "\n")
		entries := read(c, s.hub, Query{N: -1, Services: []string{name}})
		c.Check(strings.Join(messages(entries), "") == line, check.Equals, true, check.Commentf("%q", unit))
		for _, entry := range entries {
			var encoded bytes.Buffer
			encoder := json.NewEncoder(&encoded)
			encoder.SetEscapeHTML(false)
			fields := map[string]any{"time": entry.Time, "service": name, "message": entry.Message}
			c.Assert(encoder.Encode(fields), check.IsNil)
			c.Assert(encoded.Len(), testutil.AtMost, maxJSONLine)
			c.Assert(len(entry.Message), testutil.AtMost, maxMessage)
			c.Assert(utf8.ValidString(entry.Message), check.Equals, utf8.ValidString(unit))
			c.Assert(entry.Message, check.Not(check.Equals), "")
			c.Assert(entry.Time, check.Equals, entries[0].Time)
		}
	}
}

func (s *hubSuite) TestAnEndlessLineIsBounded(c *check.C) {
	w := spawn(c, s.hub, "a")
	w.say(strings.Repeat("x", 2<<20))
	c.Check(len(strings.Join(s.last(c, -1), "")), testutil.AtMost, ringSize+maxUnfinished)
	w.say("\nnext\n")
	c.Check(strings.Join(s.last(c, 2), " "), check.Matches, "x+ next")
}

func (s *hubSuite) TestTwoProcessesOfAServiceStayApart(c *check.C) {
	old, current := spawn(c, s.hub, "a"), spawn(c, s.hub, "a")
	old.say("old 1\nold ")
	current.say("new 1\nnew 2\nnew ")
	old.say("2")
	old.exit()
	c.Check(s.last(c, -1), check.DeepEquals, []string{"old 1", "new 1", "new 2", "old 2", "new "})

	lines, more := old.Tail()
	c.Check(lines, check.DeepEquals, []string{"old 1", "old 2"})
	c.Check(more, check.Equals, false, check.Commentf("the old process wrote only two lines"))
	lines, more = current.Tail()
	c.Check(lines, check.DeepEquals, []string{"new 1", "new 2", "new "})
	c.Check(more, check.Equals, false, check.Commentf("the new process wrote only three lines"))
}

func (s *hubSuite) TestTailSeesWhatIsStillInThePipe(c *check.C) {
	for range 200 {
		capture, err := s.hub.Capture("a", nil)
		c.Assert(err, check.IsNil)
		_, err = capture.File.WriteString("last\nwords")
		c.Assert(err, check.IsNil)
		capture.File.Close()
		lines, more := capture.Tail()
		c.Assert(lines, check.DeepEquals, []string{"last", "words"})
		c.Assert(more, check.Equals, false, check.Commentf("those are all of its lines"))
	}
	eventually(c, "the captures to end", func() bool { return len(s.hub.liveCaptures()) == 0 })
}

func (s *hubSuite) TestFollowersSeeNoGapOrRepeat(c *check.C) {
	const total = 3000
	w := spawn(c, s.hub, "a")
	var followers []<-chan string
	for i := range total {
		if i%300 == 0 {
			followers = append(followers, s.follow(c, Query{N: -1}))
		}
		w.say(numbered(i, i+1))
	}
	for _, follower := range followers {
		for i := range total {
			c.Assert(<-follower, check.Equals, strconv.Itoa(i))
		}
	}
}

func (s *hubSuite) TestAFollowerSeesLaterServicesAndUnfinishedLines(c *check.C) {
	spawn(c, s.hub, "a").say("older\nold\n")
	follower := s.follow(c, Query{N: 1})
	c.Check(<-follower, check.Equals, "old")
	w := spawn(c, s.hub, "later")
	w.say("prompt> \xe2\x82")
	c.Check(<-follower, check.Equals, "prompt> ")
	w.say("\xac")
	s.hub.Flush()
	c.Check(<-follower, check.Equals, "€")
	w.say("\nnext\n")
	c.Check(<-follower, check.Equals, "next")
	c.Check(s.last(c, 2), check.DeepEquals, []string{"prompt> €", "next"})
	s.hub.Close()
	_, open := <-follower
	c.Check(open, check.Equals, false, check.Commentf("the follower got an entry after Close"))
}

func (s *hubSuite) TestASlowFollowerIsOvertaken(c *check.C) {
	w := spawn(c, s.hub, "a")
	w.say("first\nsecond\n")
	follower := s.follow(c, Query{N: -1})
	c.Check(<-follower, check.Equals, "first")
	w.say(strings.Repeat(strings.Repeat("x", 999)+"\n", 2000) + "end\n")
	c.Check(<-follower, check.Equals, "second")
	c.Check(<-follower, check.Equals, Truncated)
	for message := <-follower; message != "end"; message = <-follower {
		c.Assert(message, check.HasLen, 999)
	}
}

func (s *hubSuite) TestReadEndsWithItsCaller(c *check.C) {
	spawn(c, s.hub, "a").say("line\n")
	gone := errors.New("gone")
	q := Query{N: 1, Follow: true}
	c.Check(stream(context.Background(), s.hub, q, func([]Entry) error { return gone }), check.Equals, gone)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c.Check(stream(ctx, s.hub, q, func([]Entry) error { cancel(); return nil }), check.Equals, context.Canceled)
	c.Check(s.hub.feeds, check.HasLen, 0)
}

func (s *hubSuite) TestAFeedResumesWhereItLeft(c *check.C) {
	all := func(string) bool { return true }
	w := spawn(c, s.hub, "a")
	feed := s.hub.NewFeed(1 << 20)
	w.say("1\n")
	feed.Select(all)
	w.say("2\n")
	feed.Select(all)
	feed.Select(nil)
	w.say("3\n")
	c.Check(messages(feed.Take(nil, 9)), check.DeepEquals, []string{"1", "2"})
	feed.Select(all)
	c.Check(messages(feed.Take(nil, 9)), check.DeepEquals, []string{"3"})
}

func (s *hubSuite) TestRemoveForgetsAService(c *check.C) {
	w := spawn(c, s.hub, "a")
	w.say("line\n")
	s.hub.Remove("a")
	c.Check(s.last(c, -1), check.HasLen, 0)
	w.say("from a grandchild\n")
	w.exit()
	c.Check(s.hub.services, check.HasLen, 0)
}

func (s *hubSuite) TestAFloodDoesNotStarveAnotherService(c *check.C) {
	loud, quiet := spawn(c, s.hub, "loud"), spawn(c, s.hub, "quiet")
	var flooding sync.WaitGroup
	defer flooding.Wait()
	defer loud.File.Close()
	flooding.Go(func() {
		lines := numbered(0, 50_000)
		var err error
		for err == nil {
			_, err = loud.File.WriteString(lines)
		}
	})
	eventually(c, "the flood", func() bool { return len(s.last(c, 1, "loud")) > 0 })
	_, err := quiet.File.WriteString("heard\n")
	c.Assert(err, check.IsNil)
	eventually(c, "the quiet service's line", func() bool { return len(s.last(c, 1, "quiet")) > 0 })
}
