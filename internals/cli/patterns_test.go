package cli

import (
	. "gopkg.in/check.v1"
)

func (*cliSuite) TestPatternsMatchAsInAShell(c *C) {
	for _, t := range []struct{ pattern, matches, misses string }{
		{"w*", "w/a\nb", "aw"},
		{"*w", "w", "w\n"},
		{"a?b", "a/b", "ab"},
		{"é?", "éé", "é"},
		{"a.+(*", "a.+(", "ab+("},
		{"w[0-3]", "w2", "w4"},
		{"w[!0-3]", "w/", "w2"},
		{"w[^0-3]", "w4", "w2"},
		{"w[-_][_-]", "w_-", "w.-"},
		{"[]a]", "]", "b"},
		{"[!]]", "a", "]"},
		{"[[]*]", "[a]", "a]"},
		{"[*?]", "*", "a"},
		{"[[:digit:]x]", "7", "d"},
		{`[\d\]\\]`, "d", "7"},
		{`\*\d\\?`, `*d\a`, `ad\a`},
	} {
		pattern, err := compilePattern(t.pattern)
		c.Assert(err, IsNil, Commentf("%s", t.pattern))
		c.Check(pattern.MatchString(t.matches), Equals, true, Commentf("%s", t.pattern))
		c.Check(pattern.MatchString(t.misses), Equals, false, Commentf("%s", t.pattern))
	}
	for pattern, want := range map[string]string{
		"w[":    `a "\[" has no closing "\]"`,
		"w[]":   `a "\[" has no closing "\]"`,
		"w[!]":  `a "\[" has no closing "\]"`,
		`[a\]`:  `a "\[" has no closing "\]"`,
		`*\`:    "it ends with a backslash",
		"[9-0]": "invalid character class range",
	} {
		_, err := compilePattern(pattern)
		c.Check(err, ErrorMatches, want, Commentf("%s", pattern))
	}
}

func (s *cliSuite) TestOnlyAPatternCostsARequest(c *C) {
	s.result("GET /v1/services", `[{"name":"db"},{"name":"w1"},{"name":"w2"}]`)
	s.reply("POST /v1/services", 202, `{"type":"async","change":"7"}`)
	c.Check(pebble("stop", "--no-wait", "w1"), Equals, prints("7\n"))
	c.Check(s.sent(), DeepEquals, []string{`POST /v1/services {"action":"stop","services":["w1"]}`})
	c.Check(pebble("stop", "--no-wait", "w2", "w*"), Equals, prints("7\n"))
	c.Check(s.sent(), DeepEquals,
		[]string{"GET /v1/services", `POST /v1/services {"action":"stop","services":["w2","w1"]}`})
	c.Check(pebble("services", "w*").code, Equals, 0)
	c.Check(s.sent(), DeepEquals, []string{"GET /v1/services"})
}

func (s *cliSuite) TestAMatchThatTheDaemonWouldMisreadNeverMeansAllLogs(c *C) {
	s.result("GET /v1/services", `[{"name":","},{"name":"db"}]`)
	c.Check(pebble("logs", "?"), Equals,
		fails(`cannot ask for the logs of ",": its name has a comma or an outer space`))
	c.Check(s.sent(), DeepEquals, []string{"GET /v1/services"})
}
