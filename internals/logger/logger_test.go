package logger

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

func Test(t *testing.T) { check.TestingT(t) }

type loggerSuite struct{}

var _ = check.Suite(&loggerSuite{})

const (
	prefix     = `\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z \[pebble\] `
	prefixSize = len("2006-01-02T15:04:05.000Z [pebble] ")
)

// logged returns all that a logger writes while use runs.
func logged(debug bool, use func(*Logger)) string {
	var out bytes.Buffer
	l := New(&out, debug)
	use(l)
	l.Close()
	return out.String()
}

func (*loggerSuite) TestDebugLinesNeedDebugMode(c *check.C) {
	use := func(l *Logger) {
		l.Printf("one %d", 1)
		l.Debugf("two %d", 2)
	}
	c.Check(logged(false, use), check.Matches, prefix+"one 1\n")
	c.Check(logged(true, use), check.Matches, prefix+"one 1\n"+prefix+"DEBUG two 2\n")
}

func (*loggerSuite) TestTextStaysOnOneLine(c *check.C) {
	for text, want := range map[string]string{
		"a\nb\r\tc":               `a\nb\r\tc`,
		"\x1b[2J\x7f\u0085\u2028": `\u001b[2J\u007f\u0085\u2028`,
		"é \"q\" \xff":            "é \"q\" \ufffd",
		strings.Repeat("é", 9000): strings.Repeat("é", maxText/2) + "...",
	} {
		line := logged(false, func(l *Logger) { l.Printf("%s", text) })
		c.Check(line[prefixSize:], check.Equals, want+"\n")
		c.Check(len(line), testutil.AtMost, AtomicWrite)
	}
}

func (*loggerSuite) TestAuditKeysAreInOrder(c *check.C) {
	line := logged(false, func(l *Logger) { l.Audit(Critical, "authz_fail:<unknown>,/v1/plan", "No") })
	c.Check(line, check.Matches, prefix+`\{"type":"security","datetime":"[-\dT:]+Z","level":"CRITICAL",`+
		`"event":"authz_fail:<unknown>,/v1/plan","description":"No","appid":"pebble"\}`+"\n")
}

func (*loggerSuite) TestAuditIsAlwaysValidJSON(c *check.C) {
	const event = "user_created:0,\"}\n\x7f\u0085"
	line := logged(false, func(l *Logger) { l.Audit(Warn, event, strings.Repeat("\x01", 9000)) })
	var got auditEvent
	c.Assert(json.Unmarshal([]byte(line[prefixSize:]), &got), check.IsNil)
	c.Check(got.Event, check.Equals, event)
	c.Check(got.Description, check.HasLen, maxAuditField+len("..."))
	c.Check(strings.Count(line, "\n"), check.Equals, 1)
}

func (*loggerSuite) TestAFullOutputBlocksNobodyAndDropsAreCounted(c *check.C) {
	testutil.SkipIfShort(c)
	r, w, err := os.Pipe()
	c.Assert(err, check.IsNil)
	defer r.Close()
	defer w.Close()
	const total = 4000
	l := New(w, false)
	for i := range total {
		l.Printf("%d %s", i, strings.Repeat("x", 1000))
	}
	// Close must return, although nobody is reading the pipe yet.
	l.Close()

	next, dropped := 0, 0
	for lines := bufio.NewScanner(r); next < total && lines.Scan(); {
		var n int
		text := lines.Text()[prefixSize:]
		if _, err := fmt.Sscanf(text, "Log output was blocked: dropped %d lines.", &n); err == nil {
			next += n
			dropped += n
			continue
		}
		c.Assert(text, check.Matches, fmt.Sprintf("%d x+", next))
		next++
	}
	c.Check(next, check.Equals, total)
	c.Check(dropped, check.Not(check.Equals), 0)
}

// smallDisk is a writer that fails like a full disk once it has taken room bytes.
type smallDisk struct {
	bytes.Buffer
	room int
}

func (d *smallDisk) Write(p []byte) (int, error) {
	n, _ := d.Buffer.Write(p[:min(len(p), d.room)])
	d.room -= n
	if n < len(p) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func (*loggerSuite) TestRefusedLinesAreCounted(c *check.C) {
	disk := &smallDisk{room: prefixSize + 2}
	l := New(disk, false)
	l.Printf("first")
	l.Printf("second")
	l.Close()
	disk.room = 1000
	l.Printf("third")
	l.Close()
	c.Check(disk.String(), check.Matches,
		prefix+"fi\n"+prefix+"Log output was blocked: dropped 2 lines.\n"+prefix+"third\n")
}

func BenchmarkPrintf(b *testing.B) {
	l := New(io.Discard, false)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		l.Printf("Check %q failure %d/%d: %s", "up", 2, 3, "dial tcp 127.0.0.1:3333: connect: connection refused")
		if i%1000 == 0 {
			// Wait for the queue to empty, or the benchmark would measure the dropping of lines.
			l.Close()
		}
	}
}
