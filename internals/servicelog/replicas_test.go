package servicelog

import (
	"context"
	"encoding/json"
	"regexp"
	"strings"
	"time"
	"unsafe"

	"gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/testutil"
)

func spawnCopy(c *check.C, h *Hub, replica int) writer {
	capture, err := h.Capture("web", &replica)
	c.Assert(err, check.IsNil)
	return writer{capture, c}
}

// labelled returns each message after the name of the copy that wrote it.
func labelled(entries []Entry) (all []string) {
	for _, entry := range entries {
		all = append(all, phrase.Copy(entry.Service, entry.Replica)+" "+entry.Message)
	}
	return all
}

// collect returns the entries that a method of a Reader emits.
func collect(c *check.C, from func(context.Context, func([]Entry) error) error) (entries []Entry) {
	c.Assert(from(context.Background(), func(batch []Entry) error {
		entries = append(entries, batch...)
		return nil
	}), check.IsNil)
	return entries
}

func (s *hubSuite) TestEachLineHasTheNumberOfItsCopy(c *check.C) {
	live := s.wholeFeed()
	first, last, plain := spawnCopy(c, s.hub, 0), spawnCopy(c, s.hub, maxReplica), spawn(c, s.hub, "web")
	plain.say("old\n")
	first.say("one ")
	last.say("two\nthree ")
	first.say("ends\n")
	last.say("ends\n")
	want := []string{"web old", "web#255 two", "web#0 one ends", "web#255 three ends"}
	c.Check(labelled(read(c, s.hub, Query{N: -1})), check.DeepEquals, want)
	c.Check(labelled(live.Take(nil, 9)), check.DeepEquals, want)
	c.Check(labelled(s.wholeFeed().Take(nil, 9)), check.DeepEquals, want)
	c.Check(labelled(read(c, s.hub, Query{N: 1})), check.DeepEquals, want[3:])
	search := Query{N: -1, Since: time.Now().Add(-time.Hour), Grep: regexp.MustCompile("ends")}
	c.Check(labelled(read(c, s.hub, search)), check.DeepEquals, want[2:])
	lines, _ := last.Tail()
	c.Check(lines, check.DeepEquals, []string{"two", "three ends"})
}

func (s *hubSuite) TestUnfinishedLinesOfCopiesStayApart(c *check.C) {
	follower := s.hub.NewReader(Query{Follow: true})
	defer follower.Close()
	searcher := s.hub.NewReader(Query{Follow: true, Grep: regexp.MustCompile("^(ac|bd)$")})
	defer searcher.Close()
	zero, one := spawnCopy(c, s.hub, 0), spawnCopy(c, s.hub, 1)
	zero.say("a")
	one.say("b")
	s.hub.Flush()
	c.Check(labelled(read(c, s.hub, Query{N: -1})), check.DeepEquals, []string{"web#0 a", "web#1 b"})
	zero.say("c\n")
	one.say("d\n")
	c.Check(labelled(collect(c, follower.drain)), check.DeepEquals,
		[]string{"web#0 a", "web#1 b", "web#0 c", "web#1 d"})
	c.Check(labelled(collect(c, searcher.drain)), check.DeepEquals, []string{"web#0 ac", "web#1 bd"})
}

func (s *hubSuite) TestLongLinesOfCopiesStayApartAndFitUpstreamsClient(c *check.C) {
	s.hub.SetLimits(map[string]int{"web": 1 << 20})
	letters := map[int]string{100: `"`, 255: `\`}
	writers := map[int]writer{100: spawnCopy(c, s.hub, 100), 255: spawnCopy(c, s.hub, 255)}
	for range 5 {
		for replica, w := range writers {
			w.say(strings.Repeat(letters[replica], 30000))
		}
	}
	sizes := make(map[int]int)
	for _, entry := range read(c, s.hub, Query{N: -1}) {
		c.Assert(strings.Trim(entry.Message, letters[*entry.Replica]), check.Equals, "")
		sizes[*entry.Replica] += len(entry.Message)
		line, err := json.Marshal(client.LogEntry(entry))
		c.Assert(err, check.IsNil)
		c.Assert(len(line)+len("\n"), testutil.AtMost, maxJSONLine)
	}
	c.Check(sizes, check.DeepEquals, map[int]int{100: 150000, 255: 150000})
}

func (s *hubSuite) TestAFeedResumesAmongCopies(c *check.C) {
	w := spawnCopy(c, s.hub, maxReplica)
	feed := s.wholeFeed()
	w.say("before\n")
	feed.Select(nil)
	w.say("after\n")
	feed.Select(func(string) bool { return true })
	c.Check(labelled(feed.Take(nil, 9)), check.DeepEquals, []string{"web#255 before", "web#255 after"})
}

func (s *hubSuite) TestLostLinesBelongToNoCopy(c *check.C) {
	feed := s.hub.NewFeed(1)
	feed.Select(func(string) bool { return true })
	spawnCopy(c, s.hub, 0).say("lost\n")
	spawnCopy(c, s.hub, 1).say("kept\n")
	c.Check(labelled(feed.Take(nil, 9)), check.DeepEquals, []string{"web " + Truncated, "web#1 kept"})
}

func (s *hubSuite) TestANumberThatATagCannotHoldIsRefused(c *check.C) {
	for _, replica := range []int{-1, maxReplica + 1} {
		_, err := s.hub.Capture("web", &replica)
		c.Check(err, check.ErrorMatches, `cannot capture the output of service "web": no copy has the number .*`)
	}
}

func (*hubSuite) TestTagsCostNoMemory(c *check.C) {
	c.Check(int(unsafe.Sizeof(mark{})), testutil.AtMost, 24)
	c.Check(int(unsafe.Sizeof(origin{})), testutil.AtMost, 32)
}

func (*echoSuite) TestCopiesNeverShareALine(c *check.C) {
	jsonTime := regexp.MustCompile(`"time":"[^"]*",`)
	for format, want := range map[Format]string{
		Text: "T [web#0] a\nT [web#1] b\nT [web#0] c\nT [web#1] d\nT [db] e\n",
		Raw:  "ac\nbd\ne\n",
		JSON: `{"service":"web","replica":0,"message":"ac"}` + "\n" +
			`{"service":"web","replica":1,"message":"bd"}` + "\n" +
			`{"service":"db","message":"e"}` + "\n",
	} {
		var out screen
		hub, err := NewHub(&out, format)
		c.Assert(err, check.IsNil)
		zero, one := spawnCopy(c, hub, 0), spawnCopy(c, hub, 1)
		zero.say("a")
		one.say("b")
		hub.Flush()
		zero.say("c\n")
		one.say("d\n")
		spawn(c, hub, "db").say("e\n")
		c.Check(hub.Close(), check.IsNil)
		c.Check(jsonTime.ReplaceAllString(out.String(), ""), check.Equals, want)
	}
}
