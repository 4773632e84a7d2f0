package cli

import (
	"bufio"
	"bytes"
	"testing"
	"time"

	. "gopkg.in/check.v1"
	"gopkg.in/yaml.v3"
	"pgregory.net/rapid"
)

func (*cliSuite) TestEscape(c *C) {
	c.Check(escape("é \"a\"\t\n\r\x1b[2J\xff\u009b\u202e\u2028"), Equals, `é "a"\t\n\r\x1b[2J\xff\u009b\u202e\u2028`)
	c.Check(escapeLines("a\n\tb\r"), Equals, "a\n\tb\\r")
	c.Check(keepOnlyColour("\x1b[1;31mred\x1b[Aup\rover\r"), Equals, "\x1b[1;31mred\\x1b[Aup\\rover\x1b[0m")
}

func (*cliSuite) TestByteSize(c *C) {
	for size, want := range map[int64]string{
		0: "0B", 5000: "5000B", 5001: "5.00kB", 9999: "10.0kB", 12345: "12.3kB", 99_999: "100kB",
		999_999: "1.00MB", 1_234_567: "1.23MB", 1<<63 - 1: "9.22EB",
	} {
		c.Check(byteSize(size), Equals, want)
	}
}

func (*cliSuite) TestTimesGoByCalendarDay(c *C) {
	zone := time.FixedZone("NZST", 12*60*60)
	now := time.Date(2026, 6, 15, 0, 30, 0, 0, zone)
	defer func() { clock = time.Now }()
	clock = func() time.Time { return now }
	const day = 24 * time.Hour
	for offset, want := range map[time.Duration]string{
		0: "today at 00:30 NZST", -time.Hour: "yesterday at 23:30 NZST", day: "tomorrow at 00:30 NZST",
		-60 * day: "60 days ago, at 00:30 NZST", 3 * day: "in 3 days, at 00:30 NZST", -61 * day: "2026-04-15",
	} {
		c.Check(new(app).when(now.Add(offset).UTC()), Equals, want)
	}
}

func (*cliSuite) TestProgress(c *C) {
	p := &progress{name: "/a", total: 10_000}
	p.done.Store(2500)
	c.Check(p.line(0), Equals, "[======                  ]  25% of 10.0kB  /a")
	p.total = 0
	c.Check(p.line(0), Equals, "| 2500B  /a")
}

func TestYAMLReadsBackAsTheSameText(t *testing.T) {
	// These pieces mean something to YAML, or to the code that converts to it.
	awkward := rapid.SampledFrom([]string{
		"\n", " ", "\t", "a", ": ", "#", "yes", "1", "null", "<<", "time", "2025-01-02", "\x7f", "\u0085",
	})
	piece := rapid.OneOf(awkward, rapid.StringN(0, 2, -1))
	text := rapid.Map(rapid.SliceOfN(piece, 0, 4), func(pieces []string) (s string) {
		for _, piece := range pieces {
			s += piece
		}
		return s
	})
	rapid.Check(t, func(t *rapid.T) {
		key, want := text.Draw(t, "key"), text.Draw(t, "value")
		var out bytes.Buffer
		a := &app{out: bufio.NewWriter(&out), format: formatYAML}
		data := map[string]map[string]string{"last-data": {key: want}}
		if err := a.printData(data); err != nil || a.out.Flush() != nil {
			t.Fatal(err)
		}
		var got map[string]map[string]any
		if err := yaml.Unmarshal(out.Bytes(), &got); err != nil || got["last-data"][key] != want {
			t.Fatalf("%q reads back as %#v (%v)", out.String(), got, err)
		}
	})
}
