package cli

import (
	. "gopkg.in/check.v1"
)

func (s *cliSuite) TestLogsNameTheCopy(c *C) {
	const entries = `{"time":"2026-01-02T03:04:05.678Z","service":"web","replica":0,"message":"one"}
{"time":"2026-01-02T03:04:05.678Z","service":"db","message":"two"}
`
	s.reply("/v1/logs", 200, entries)
	c.Check(pebble("logs"), Equals, prints("2026-01-02T03:04:05.678Z [web#0] one\n2026-01-02T03:04:05.678Z [db] two\n"))
	c.Check(pebble("logs", "--format=json"), Equals, prints(entries))
	c.Check(pebble("logs", "-f", "--grep=one", "--since=2026-01-01T00:00:00Z"), Equals,
		prints("2026-01-02T03:04:05.678Z [web#0] one\n"))
}
