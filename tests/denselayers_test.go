package tests

import (
	"strings"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

// denseLayersSuite measures the daemon's memory on layers that are near the size limit, and hold as many
// YAML nodes as fit.
type denseLayersSuite struct{ fixture }

var _ = suite(&denseLayersSuite{})

func (s *denseLayersSuite) TestEachFitsInMemory(c *C) {
	needNoRaceDetector(c)
	const service = "services:\n s:\n  override: replace\n  command: x\n  "
	const alias = " t%d: {override: replace, command: x, environment: *e}\n"
	for _, t := range []struct{ name, layer, complaint string }{
		{"a flow list", service + "after: [" + strings.Repeat("s,", 2_000_000) + "]", ""},
		{"a block list", service + "after:\n" + strings.Repeat("  - s\n", 690_000), ""},
		{"different names", service + "before: [" + shortWords(800_000, "%s,") + "]", ""},
		{"comments", service + "after: [" + strings.Repeat("s,#\n", 1_000_000) + "]", ""},
		{"variables", service + "environment: {" + shortWords(800_000, "%s,") + "}", ""},
		{"watches", service + "working-dir: /none\n  watch: [" + strings.Repeat("a,", 2_000_000) + "]", ""},
		{"overlapping ports", service + "ports: {" + shortWords(400_000, "p%s: 1,") + "}", "overlaps"},
		{"removals", "services: {_: &r {override: remove}," + shortWords(440_000, "%s: *r,") + "}", ""},
		{"arguments", "services: {s: {override: replace, command: " + strings.Repeat("a ", 2_000_000) + "}}", ""},
		{"aliases", service + "environment: &e {" + shortWords(100_000, "%s,") + "}\n" + repeated(12, alias), ""},
		{"words", service + "preflight: " + strings.Repeat("a ", 2_000_000), ""},
		{"empty entries", "services: {" + shortWords(450_000, "%s: {},") + "}", "needs \"override"},
		{"repeated keys", "services: {" + strings.Repeat("a,", 2_000_000) + "}", "twice"},
		{"a late mistake", service + "after: [" + strings.Repeat("s,", 2_000_000) + "}", "invalid YAML"},
	} {
		d := s.run(c, "")
		err := d.tryAdd("dense", t.layer)
		if t.complaint == "" {
			c.Check(err, IsNil, Commentf("%s", t.name))
		} else {
			c.Check(err, ErrorMatches, "(?s).*"+t.complaint+".*", Commentf("%s", t.name))
		}
		measured("a layer of %s: a peak of %d MiB", t.name, d.peakMiB())
		c.Check(d.peakMiB(), testutil.Below, 1536, Commentf("%s", t.name))
		c.Check(d.stop(), Equals, 0)
	}
}
