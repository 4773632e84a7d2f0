package takeover

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "gopkg.in/check.v1"
	"pgregory.net/rapid"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/checkstate"
	"github.com/pebble/pebble/internals/testutil"
)

func Test(t *testing.T) { TestingT(t) }

type outputSuite struct{}

var _ = Suite(&outputSuite{})

func writeReopened(c *C, stream *os.File, text string) {
	again, err := reopen(os.Getpid(), int(stream.Fd()))
	c.Assert(err, IsNil)
	defer again.Close()
	_, err = again.WriteString(text)
	c.Check(err, IsNil)
}

func (*outputSuite) TestAFileIsAppendedTo(c *C) {
	file, err := os.Create(filepath.Join(c.MkDir(), "log"))
	c.Assert(err, IsNil)
	defer file.Close()
	writeReopened(c, file, "one\n")
	writeReopened(c, file, "two\n")
	text, _ := os.ReadFile(file.Name())
	c.Check(string(text), Equals, "one\ntwo\n")
}

func (*outputSuite) TestAFullPipeIsWaitedFor(c *C) {
	r, w, err := os.Pipe()
	c.Assert(err, IsNil)
	defer r.Close()
	const size = 1 << 20
	read := make(chan int64)
	go func() {
		n, _ := io.Copy(io.Discard, r)
		read <- n
	}()
	writeReopened(c, w, strings.Repeat("x", size))
	w.Close()
	c.Check(<-read, Equals, int64(size))
}

// The outer check is a model: a new definition makes it up, and a probe makes it what it is told.
func TestAMirrorCatchesUpAndInventsNoOutage(t *testing.T) {
	statuses := rapid.SampledFrom([]client.CheckStatus{client.CheckUp, client.CheckDown, client.CheckInactive})
	testutil.Property(t, func(t *rapid.T) {
		var c mirrored
		canRefresh, now := rapid.Bool().Draw(t, "canRefresh"), time.Now()
		downThere, outages, shown, overrun := false, 0, 0, false
		step := func() {
			now = now.Add(shortestOutage / 2)
			if want := c.advance(downThere, canRefresh, now); want != c.defined {
				if downThere {
					t.Fatalf("a check that is down was redefined, which is a false recovery: %+v", c)
				}
				c.defined = want
			} else if !want.off && (canRefresh || want.period == busyPeriod) {
				if c.failing && !downThere {
					shown++
				}
				downThere = c.failing
			}
		}
		for _, status := range rapid.SliceOfN(statuses, 1, 30).Draw(t, "statuses") {
			if status == client.CheckDown && c.ours.Status != status {
				outages++
			}
			overrun = overrun || c.flips == maxFlips
			c.follow(checkstate.Summary{Status: status, Level: client.LevelReady})
			for range rapid.IntRange(0, 4).Draw(t, "steps") {
				step()
			}
		}
		for range 10 * maxFlips {
			step()
		}
		if downThere != (c.ours.Status == client.CheckDown) || c.defined.off != (c.ours.Status == client.CheckInactive) {
			t.Fatalf("it did not catch up: down there is %v, with %+v", downThere, c)
		}
		if shown > outages || shown < outages && !overrun || !downThere && c.defined.period != idlePeriod {
			t.Fatalf("%d outages were shown as %d, with %+v", outages, shown, c)
		}
	})
}
