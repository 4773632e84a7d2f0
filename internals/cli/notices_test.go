package cli

import (
	. "gopkg.in/check.v1"
)

const noticeTimes = `"first-occurred":"2025-01-01T00:00:00Z","last-occurred":"2025-01-03T00:00:00Z",` +
	`"last-repeated":"2025-01-02T00:00:00.5Z"`

func (s *cliSuite) TestOkayHidesWhatWasListed(c *C) {
	s.result("/v1/notices", `[{"id":"3","user-id":null,"type":"custom","key":"example.com/a-very-long-key/that-is-cut",
		"occurrences":2,`+noticeTimes+`}]`)
	c.Check(pebble("okay").code, Equals, 1)
	c.Check(pebble("notices", "--abs-time"), Equals, prints(`
ID   User    Type    Key                               First                 Repeated              Occurrences
3    public  custom  example.com/a-...key/that-is-cut  2025-01-01T00:00:00Z  2025-01-02T00:00:00Z  2
`))
	c.Check(pebble("okay", "--warnings").code, Equals, 1)
	c.Check(pebble("okay"), Equals, outcome{})
	pebble("notices")
	c.Check(s.sent(), DeepEquals, []string{"GET /v1/notices", "GET /v1/notices?after=2025-01-02T00%3A00%3A00.5Z"})
}

func (s *cliSuite) TestADamagedStateFileFailsNothing(c *C) {
	s.result("/v1/notices", `[{"id":"3",`+noticeTimes+`}]`)
	s.write(c, "pebble/cli.json", "{")
	got := pebble("notices")
	c.Check(got.code, Equals, 0)
	c.Check(got.stderr, Matches, "warning: cannot read .*cli.json.*\n")
	c.Check(pebble("okay"), Equals, outcome{})
}

func (s *cliSuite) TestAUsersNoticeWinsOverAPublicOne(c *C) {
	s.result("/v1/notices", `[
		{"id":"1","type":"custom","key":"k"},
		{"id":"2","user-id":0,"type":"custom","key":"k"},
		{"id":"3","type":"custom","key":"k"}]`)
	c.Check(pebble("notice", "custom", "k").stdout, Matches, "(?s)id: \"2\"\nuser-id: 0\n.*")
	c.Check(pebble("notice", "custom", "other"), Equals, fails(`cannot find custom notice with key "other"`))
}

func (s *cliSuite) TestOnlyPeopleAreRemindedOfWarnings(c *C) {
	s.reply("/v1/plan", 200, `{"type":"sync","result":"{}\n","latest-warning":"2025-01-02T00:00:00.5Z"}`)
	s.result("/v1/notices", `[{"key":"log target is down",`+noticeTimes+`}]`)
	c.Check(pebble("plan"), Equals, prints("{}\n"))
	c.Check(onTerminal(c, "plan"), Equals, "{}\nWARNING: There are new warnings. See 'pebble warnings'.\n")

	s.t.Setenv("COLUMNS", "16")
	c.Check(pebble("warnings", "--abs-time"), Equals, prints(`
last-occurrence:  2025-01-03T00:00:00Z
warning: |
  log target is
  down
`))
	c.Check(onTerminal(c, "plan"), Equals, "{}\n")
}
