package servicelog

import (
	"slices"
	"strings"

	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

func (s *hubSuite) wholeFeed() *Feed {
	feed := s.hub.NewWholeFeed(1 << 20)
	feed.Select(func(string) bool { return true })
	return feed
}

func lengths(feed *Feed) (sizes []int) {
	for _, entry := range feed.Take(nil, 9) {
		sizes = append(sizes, len(entry.Message))
	}
	return sizes
}

func (s *hubSuite) TestALineStaysWholeHoweverItIsWritten(c *check.C) {
	w := spawn(c, s.hub, "a")
	line := strings.Repeat("\x01é\"", maxWholeLine/4) + "\n"
	for _, size := range []int{4096, 40000, len(line) - 1, len(line)} {
		live := s.wholeFeed()
		live.Discard()
		for part := range slices.Chunk([]byte(line), size) {
			w.say(string(part))
			s.hub.mu.Lock()
			// Publish the unfinished line now, as the capture's timer would after a pause.
			w.show()
			s.hub.mu.Unlock()
		}
		c.Check(lengths(live), check.DeepEquals, []int{maxWholeLine}, check.Commentf("in writes of %d", size))
		c.Check(lengths(s.wholeFeed()), check.DeepEquals, []int{maxWholeLine},
			check.Commentf("from the ring, in writes of %d", size))
	}
}

func (s *hubSuite) TestAWholeFeedCutsALongerLineBetweenCharacters(c *check.C) {
	feed := s.wholeFeed()
	spawn(c, s.hub, "a").say("x" + strings.Repeat("é", maxWholeLine/2) + "\n")
	c.Check(lengths(feed), check.DeepEquals, []int{maxWholeLine - 1, 2})
}

func (s *hubSuite) TestAWholeFeedDoesNotWaitForEver(c *check.C) {
	testutil.SkipIfShort(c)
	w := spawn(c, s.hub, "a")
	feed := s.wholeFeed()
	w.say("prompt")
	eventually(c, "the unfinished line", func() bool { return slices.Equal(lengths(feed), []int{len("prompt")}) })
	w.say("\nnext\n")
	c.Check(messages(feed.Take(nil, 9)), check.DeepEquals, []string{"next"})
}
