package servicelog

import (
	"slices"
	"strings"

	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

func (s *hubSuite) TestTheTailDoesNotDependOnTheRing(c *check.C) {
	s.hub.SetLimits(map[string]int{"a": 4 << 10})
	crashing, other := spawn(c, s.hub, "a"), spawn(c, s.hub, "a")
	line := strings.Repeat("x", 150)
	crashing.say(numbered(0, 20_000) + strings.Repeat(line+"\n", tailLines))
	other.fill(ringSize)
	lines, more := crashing.Tail()
	c.Check(lines, check.DeepEquals, slices.Repeat([]string{line}, tailLines))
	c.Check(more, check.Equals, true)
}

func (s *hubSuite) TestTheTailKeepsBothEndsOfALongLine(c *check.C) {
	long := func(size int) string { return "Error" + strings.Repeat("x", size) + "end" }
	frames := strings.Repeat("\n"+strings.Repeat("f", 200), 50)
	for _, t := range []struct{ output, pattern string }{
		{"why\n" + long(15_000) + "\n", `why\nErrorx+end`},
		{"why\n" + long(1<<20), `why\nErrorx+ \(\.\.\.\) x+end`},
		{"why\n" + long(20_000) + frames, `why\nErrorx+ \(\.\.\.\) x+end(\nf+){50}`},
		{"why\n" + long(tailBytes-8) + frames, `Errorx+ \(\.\.\.\) x+end(\nf+){50}`},
	} {
		for _, size := range []int{100, tailBytes, readSize} {
			var kept tail
			for data := range slices.Chunk([]byte(t.output), size) {
				kept.write(data)
			}
			lines, more := kept.lines()
			text := strings.Join(lines, "\n")
			c.Check(text, check.Matches, t.pattern)
			c.Check(len(text), testutil.AtMost, tailBytes)
			c.Check(more, check.Equals, lines[0] != "why")
			written := strings.TrimSpace(t.output)
			c.Check(text[len(text)-2048:], testutil.SameText, written[len(written)-2048:])
		}
	}
}

func (s *hubSuite) TestTheTailKeepsTheErrorAboveATraceThatDoesNotFit(c *check.C) {
	const frame = "\tat App.recurse(App.java:3)"
	for _, frames := range []int{150, 1024, 50_000} {
		output := numbered(0, 5000) + "StackOverflowError\n" + strings.Repeat(frame+"\n", frames) + "shutting down\n"
		for _, size := range []int{100, readSize} {
			var kept tail
			for data := range slices.Chunk([]byte(output), size) {
				kept.write(data)
			}
			lines, _ := kept.lines()
			c.Assert(lines, check.HasLen, tailLines)
			c.Check(lines[:3], check.DeepEquals, []string{"StackOverflowError", omittedFrames, frame})
			c.Check(lines[tailLines-1], check.Equals, "shutting down")
		}
	}
}
