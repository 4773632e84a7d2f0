package servicelog

import (
	"context"
	"regexp"
	"strings"

	"gopkg.in/check.v1"
)

// This file tests followers that have a pattern.

// followMatches starts a follower of the past and future lines that match a pattern. It returns a
// function that closes the hub, and returns all that the follower got.
func (s *hubSuite) followMatches(c *check.C, pattern string) (finish func() []Entry) {
	reader := s.hub.NewReader(Query{N: -1, Follow: true, Grep: regexp.MustCompile(pattern)})
	return func() (entries []Entry) {
		defer reader.Close()
		collect := func(batch []Entry) error {
			entries = append(entries, batch...)
			return nil
		}
		c.Assert(s.hub.Close(), check.IsNil)
		c.Assert(reader.Backlog(context.Background(), collect), check.IsNil)
		c.Assert(reader.Follow(context.Background(), collect), check.IsNil)
		return entries
	}
}

// sayAndPause writes text, and publishes any unfinished line as the capture's timer would after a pause.
func (w writer) sayAndPause(text string) {
	w.say(text)
	w.hub.Flush()
}

func (s *hubSuite) TestAFollowersPatternMatchesALineThatIsWrittenInParts(c *check.C) {
	w := spawn(c, s.hub, "backup")
	followers := make(map[string]func() []Entry)
	for _, pattern := range []string{"db1.*FAILED", "FAILED", "db1"} {
		followers[pattern] = s.followMatches(c, pattern)
	}
	anchored := s.followMatches(c, "^FAILED")
	w.sayAndPause("backup of db1... ")
	spawn(c, s.hub, "backup").say("a line of another process\n")
	w.say("FAILED\nbackup of db2... done\n")

	for pattern, finish := range followers {
		entries := finish()
		c.Check(messages(entries), check.DeepEquals, []string{"backup of db1... FAILED"},
			check.Commentf("%s", pattern))
		c.Check(entries, check.DeepEquals, read(c, s.hub, Query{N: -1, Grep: regexp.MustCompile(pattern)}))
	}
	c.Check(anchored(), check.HasLen, 0)
}

func (s *hubSuite) TestAFollowerThatJoinsMidLineGetsTheMatchingLineOnce(c *check.C) {
	w := spawn(c, s.hub, "backup")
	w.sayAndPause("backup of db0... done\nbackup of db1... ")
	finish := s.followMatches(c, "backup")
	w.say("FAILED\n")
	c.Check(messages(finish()), check.DeepEquals, []string{"backup of db0... done", "backup of db1... FAILED"})
}

func (s *hubSuite) TestAFollowersPatternMatchesALastLineWithNoNewline(c *check.C) {
	w := spawn(c, s.hub, "backup")
	follower := s.follow(c, Query{N: -1, Grep: regexp.MustCompile("db1.*FAILED")})
	w.sayAndPause("backup of db1... ")
	w.say("FAILED")
	w.exit()
	c.Check(<-follower, check.Equals, "backup of db1... FAILED")
}

func (s *hubSuite) TestAFollowerWithAPatternDoesNotHoldAnEndlessLine(c *check.C) {
	w := spawn(c, s.hub, "progress")
	reader := s.hub.NewReader(Query{Follow: true, Grep: regexp.MustCompile("#")})
	defer reader.Close()
	for range 4 * followerQueue / maxMessage {
		w.sayAndPause(strings.Repeat("#", maxMessage))
	}
	s.hub.mu.Lock()
	c.Check(reader.feed.size <= followerQueue, check.Equals, true, check.Commentf("%d bytes", reader.feed.size))
	s.hub.mu.Unlock()
	c.Check(messages(reader.feed.Take(nil, 2)), check.DeepEquals, []string{Truncated, strings.Repeat("#", maxMessage)})
}
