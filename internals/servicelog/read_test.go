package servicelog

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

// fill stores size bytes of lines, in runs of 8,000 bytes.
func (w writer) fill(size int) {
	run := []byte(strings.Repeat(strings.Repeat("x", 999)+"\n", 8))
	for range size / len(run) {
		w.store(run, time.Now())
	}
}

func backlogOf(c *check.C, reader *Reader) (entries []Entry) {
	defer reader.Close()
	c.Assert(reader.Backlog(context.Background(), func(batch []Entry) error {
		entries = append(entries, batch...)
		return nil
	}), check.IsNil)
	return entries
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func (s *hubSuite) TestAQueryAgreesWithAListOfAllLines(c *check.C) {
	for seed := range uint64(4) {
		c.Logf("seed %d", seed)
		random := rand.New(rand.NewPCG(seed, 0))
		names := []string{fmt.Sprint("a", seed), fmt.Sprint("b", seed)}
		s.hub.SetLimits(map[string]int{names[0]: 4 << 20, names[1]: 4 << 20})
		writers := []writer{spawn(c, s.hub, names[0]), spawn(c, s.hub, names[1])}
		var all []Entry
		for run := range 1000 {
			w := writers[random.IntN(2)]
			now := time.UnixMilli(int64(run)).UTC()
			text := ""
			for range 1 + random.IntN(8) {
				line := fmt.Sprint(len(all), strings.Repeat(" ", random.IntN(400)))
				all = append(all, Entry{now, w.service.name, nil, line})
				text += line + "\n"
			}
			w.store([]byte(text), now)
		}
		for _, n := range []int{-1, 1, random.IntN(50), random.IntN(len(all)), len(all) + 1} {
			q := Query{Services: names, N: n, Since: time.UnixMilli(random.Int64N(2) * random.Int64N(1000))}
			for _, grep := range []*regexp.Regexp{nil, regexp.MustCompile(`^\d*77`), regexp.MustCompile(`^y`)} {
				q.Grep = grep
				want := slices.DeleteFunc(slices.Clone(all), q.Omits)
				if n >= 0 {
					want = want[max(0, len(want)-n):]
				}
				c.Check(slices.Equal(read(c, s.hub, q), want), check.Equals, true, check.Commentf("%+v", q))
			}
		}
	}
}

func (s *hubSuite) TestAReaderHoldsNoMoreThanAMebibyte(c *check.C) {
	s.hub.SetLimits(map[string]int{"large": 16 << 20})
	spawn(c, s.hub, "large").fill(16 << 20)
	for i := range 40 {
		w := spawn(c, s.hub, fmt.Sprint(i))
		w.fill(ringSize)
		w.store([]byte(strings.Repeat("x", 90_000)), time.Now())
	}
	for _, q := range []Query{{N: -1}, {N: 1e9}, {N: 5, Grep: regexp.MustCompile("x")}} {
		before := liveHeap()
		batches := 0
		reader := s.hub.NewReader(q)
		c.Check(reader.Backlog(context.Background(), func([]Entry) error {
			if batches%100 == 0 {
				c.Check(liveHeap()-before, testutil.AtMost, 1<<20, check.Commentf("%+v", q))
			}
			batches++
			return nil
		}), check.IsNil)
		reader.Close()
		c.Check(batches, testutil.AtLeast, 1)
	}
}

func (s *hubSuite) TestAFeedCopiesOnlyWhatItCanQueue(c *check.C) {
	s.hub.SetLimits(map[string]int{"large": 16 << 20})
	spawn(c, s.hub, "early").say("early\n")
	w := spawn(c, s.hub, "large")
	w.fill(16 << 20)
	w.say("last\n")
	feed := s.hub.NewFeed(100_000)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	feed.Select(func(string) bool { return true })
	runtime.ReadMemStats(&after)
	c.Check(int(after.TotalAlloc-before.TotalAlloc), testutil.AtMost, 1<<20)
	got := messages(feed.Take(nil, 1000))
	c.Check(got[:2], check.DeepEquals, []string{Truncated, Truncated}, check.Commentf("one for each service"))
	c.Check(got[2:], check.HasLen, 12*8+1)
	c.Check(got[len(got)-1], check.Equals, "last")
}

func (s *hubSuite) TestABusyServiceCannotOvertakeAShortRead(c *check.C) {
	w := spawn(c, s.hub, "a")
	for _, q := range []Query{{N: -1}, {N: 30}, {N: 2, Grep: regexp.MustCompile("^1000")}} {
		w.say(numbered(0, 25_000))
		want := read(c, s.hub, q)
		reader := s.hub.NewReader(q)
		w.fill(2 * ringSize)
		c.Check(slices.Equal(backlogOf(c, reader), want), check.Equals, true, check.Commentf("%+v", q))
	}
}

func (s *hubSuite) TestLinesThatALongReadLosesAreMarked(c *check.C) {
	const total = 150_000
	for name, lose := range map[string]func(w writer){
		"partly overwritten": func(w writer) { w.fill(500_000) },
		"wholly overwritten": func(w writer) { w.fill(2 << 20) },
		"shrunk":             func(writer) { s.hub.SetLimits(nil) },
		"removed":            func(w writer) { s.hub.Remove(w.service.name) },
	} {
		c.Log(name)
		s.hub.SetLimits(map[string]int{name: 1 << 20})
		w := spawn(c, s.hub, name)
		w.say(numbered(0, total))
		reader := s.hub.NewReader(Query{N: -1, Services: []string{name}})
		lose(w)
		got := strings.Join(messages(backlogOf(c, reader)), "\n") + "\n"
		before, after, isMarked := strings.Cut(got, Truncated+"\n")
		c.Assert(isMarked, check.Equals, true)
		c.Check(before, testutil.SameText, numbered(0, strings.Count(before, "\n")))
		c.Check(after, testutil.SameText, numbered(total-strings.Count(after, "\n"), total))
	}
}

func (s *hubSuite) TestALineThatEndsDuringAReadIsShownAsItWas(c *check.C) {
	s.hub.SetLimits(map[string]int{"a": 1 << 20})
	w := spawn(c, s.hub, "a")
	w.fill(4 * ringSize)
	w.say("unfini")
	reader := s.hub.NewReader(Query{N: -1})
	w.say("shed\nanother")
	got := messages(backlogOf(c, reader))
	c.Check(got[len(got)-1], check.Equals, "unfini")
}

func (s *hubSuite) TestASearchThatWaitsForItsTurnHoldsNothingUp(c *check.C) {
	s.hub.SetLimits(map[string]int{"a": 4 << 20})
	w := spawn(c, s.hub, "a")
	w.fill(4 << 20)
	// Take every turn, so that the search below has to wait.
	for range cap(s.hub.turns) {
		s.hub.turns <- struct{}{}
	}
	ctx, cancel := context.WithCancel(context.Background())
	reader := s.hub.NewReader(Query{N: 1, Grep: regexp.MustCompile(`[x-z]{50}\d`)})
	ended := make(chan error)
	go func() { ended <- reader.Backlog(ctx, nil) }()
	w.say("heard\n")
	lines, _ := w.Tail()
	c.Check(lines[len(lines)-1], check.Equals, "heard")
	cancel()
	c.Check(<-ended, check.Equals, context.Canceled)
}
