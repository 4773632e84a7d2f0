package tests

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/testutil"
)

// logReadersSuite tests that reading log buffers of the largest size keeps within the manual's cap on
// memory.
type logReadersSuite struct{ fixture }

var _ = suite(&logReadersSuite{})

func (s *logReadersSuite) TestReadersDoNotCopyTheBuffers(c *C) {
	needNoRaceDetector(c)
	needPrograms(c, "prlimit")
	d := s.newDaemon(c, napper+
		repeated(2, "\n  s%d: {override: replace, startup: enabled, command: sh fill.sh, log-buffer: 64MiB}"))
	d.write("fill.sh", "yes "+strings.Repeat("x", 999)+" | head -n 70000; echo full; exec sleep 600")
	d.beneath("prlimit", fmt.Sprint("--data=", 256<<20)).start()
	for _, name := range []string{"s0", "s1"} {
		d.until(name+" is full", func() bool { return strings.HasSuffix(d.cli("logs", "-n", "1", name), "full\n") })
	}
	before := d.peakMiB()

	for _, query := range []string{"n=-1", "n=-1&follow=true", "n=100000", "grep=x", "since=2000-01-01T00:00:00Z"} {
		stalled := s.sendRaw(d, "GET /v1/logs?"+query+" HTTP/1.1\r\nHost: x\r\n\r\n")
		must(io.ReadFull(stalled, make([]byte, 1000)))(c)
	}
	target := s.serveHTTP(func(http.ResponseWriter, *http.Request) {})
	d.add("target", "log-targets: {t: {override: replace, type: loki, services: [all], location: '"+target+"'}}")
	var readers sync.WaitGroup
	for filter, want := range map[*client.LogFilter]int{
		{N: 5, Grep: "absent"}:              0,
		{N: client.AllLogs, Grep: "absent"}: 0,
		{N: 5, Grep: "full"}:                2,
		{N: 20000, Grep: "x"}:               20000,
		{N: client.AllLogs}:                 2 * (64<<20/1000 + 1),
	} {
		readers.Go(func() {
			count := 0
			for _, err := range d.Logs(d.ctx, *filter) {
				c.Check(err, IsNil)
				count++
			}
			c.Check(count, Equals, want, Commentf("%+v", filter))
		})
	}
	d.checkSupervises("nap")
	readers.Wait()
	measured("two full buffers of 64 MiB: a peak of %d MiB, and %d MiB with ten readers", before, d.peakMiB())
	// The margin is for garbage, which the collector lets grow to a fifth of the size of the buffers.
	c.Check(int(d.peakMiB()-before), testutil.AtMost, 64)
}
