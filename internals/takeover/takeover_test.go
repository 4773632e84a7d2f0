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
		var i image
		canRefresh, now := rapid.Bool().Draw(t, "canRefresh"), time.Now()
		downThere, outages, shown, overrun := false, 0, 0, false
		step := func() {
			now = now.Add(shortestOutage / 2)
			if want := i.advance(downThere, canRefresh, now); want != i.defined {
				if downThere {
					t.Fatalf("a check that is down was redefined, which is a false recovery: %+v", i)
				}
				i.defined = want
			} else if !want.off && (canRefresh || want.period == often) {
				if i.failing && !downThere {
					shown++
				}
				downThere = i.failing
			}
		}
		for _, status := range rapid.SliceOfN(statuses, 1, 30).Draw(t, "statuses") {
			if status == client.CheckDown && i.ours.Status != status {
				outages++
			}
			overrun = overrun || i.turns == maxTurns
			i.follow(checkstate.Summary{Status: status, Level: client.LevelReady})
			for range rapid.IntRange(0, 4).Draw(t, "steps") {
				step()
			}
		}
		for range 10 * maxTurns {
			step()
		}
		if downThere != (i.ours.Status == client.CheckDown) || i.defined.off != (i.ours.Status == client.CheckInactive) {
			t.Fatalf("it did not catch up: down there is %v, with %+v", downThere, i)
		}
		if shown > outages || shown < outages && !overrun || !downThere && i.defined.period != rarely {
			t.Fatalf("%d outages were shown as %d, with %+v", outages, shown, i)
		}
	})
}
