package cmdstate

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gopkg.in/check.v1"
)

type outputSuite struct{}

var _ = check.Suite(&outputSuite{})

// The daemon gets signals all the time: SIGCHLD from its children, and SIGURG from Go's scheduler.
func (*outputSuite) TestASignalDoesNotHideAWriter(c *check.C) {
	reader, writer, err := os.Pipe()
	c.Assert(err, check.IsNil)
	defer reader.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	thread := unix.Gettid()
	var done atomic.Bool
	var signalling sync.WaitGroup
	signalling.Go(func() {
		defer done.Store(true)
		for range 200_000 {
			c.Check(unix.Tgkill(os.Getpid(), thread, unix.SIGURG), check.IsNil)
		}
	})
	missed := 0
	for !done.Load() {
		if !(output{reader}).held() {
			missed++
		}
	}
	signalling.Wait()
	c.Check(missed, check.Equals, 0)

	c.Assert(writer.Close(), check.IsNil)
	c.Check(output{reader}.held(), check.Equals, false)
}
