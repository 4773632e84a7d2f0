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

// outputSuite tries reopen, through which our daemon writes to the outer daemon's stdout and stderr.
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

// This test runs a mirror against a model of the outer check. In the model, a new definition resets the outer check to
// up, and a probe makes it down exactly when the mirror is failing.
func TestAMirrorCatchesUpAndInventsNoOutage(t *testing.T) {
	statuses := rapid.SampledFrom([]client.CheckStatus{client.CheckUp, client.CheckDown, client.CheckInactive})
	testutil.Property(t, func(t *rapid.T) {
		var c mirrored
		canRefresh := rapid.Bool().Draw(t, "canRefresh")
		now := time.Now()
		outerIsDown := false
		// outages counts the outages of our check, and shown counts those that the outer check has shown.
		var outages, shown int
		// overrun is true once the mirror has lagged so far behind that it may skip an outage.
		overrun := false
		step := func() {
			now = now.Add(shortestOutage / 2)
			want := c.advance(outerIsDown, canRefresh, now)
			if want != c.defined {
				if outerIsDown {
					t.Fatalf("a check that is down was redefined, which is a false recovery: %+v", c)
				}
				c.defined = want
				return
			}
			isProbed := canRefresh || want.period == busyPeriod
			if isProbed && !want.off {
				if c.failing && !outerIsDown {
					shown++
				}
				outerIsDown = c.failing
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
		shouldBeDown := c.ours.Status == client.CheckDown
		shouldBeOff := c.ours.Status == client.CheckInactive
		if outerIsDown != shouldBeDown || c.defined.off != shouldBeOff {
			t.Fatalf("it did not catch up: down there is %v, with %+v", outerIsDown, c)
		}
		inventedOutage := shown > outages
		lostOutage := shown < outages && !overrun
		probedNeedlessly := !outerIsDown && c.defined.period != idlePeriod
		if inventedOutage || lostOutage || probedNeedlessly {
			t.Fatalf("%d outages were shown as %d, with %+v", outages, shown, c)
		}
	})
}
