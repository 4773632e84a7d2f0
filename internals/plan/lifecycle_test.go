package plan

import (
	"regexp"
	"time"

	// The zones are built in, as the machine may have no zone files.
	_ "time/tzdata"

	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"
)

type lifeCycleSuite struct{}

var _ = Suite(&lifeCycleSuite{})

func (*lifeCycleSuite) TestSchedules(c *C) {
	const paris = "cron: CRON_TZ=Europe/Paris "
	for _, t := range []struct {
		promise, keys string
		// times has a starting moment, and then the runs that must follow it.
		times []string
	}{
		{"an interval ignores the clock", "every: 24h", []string{"2026-03-28T12:00+01:00", "2026-03-29T13:00+02:00"}},
		{
			"a skipped time runs as the gap ends",
			paris + "30 2 * * *",
			[]string{"2026-03-28T02:30+01:00", "2026-03-29T03:00+02:00", "2026-03-30T02:30+02:00"},
		},
		{
			"several skipped times run once",
			paris + "*/30 2-3 * * *",
			[]string{"2026-03-29T01:00+01:00", "2026-03-29T03:00+02:00", "2026-03-29T03:30+02:00"},
		},
		{
			"a repeated time runs once",
			paris + "30 2 * * *",
			[]string{"2026-10-25T00:00+02:00", "2026-10-25T02:30+02:00", "2026-10-26T02:30+01:00"},
		},
		{
			"a repeated time does not run again if asked during the repeat",
			paris + "30 2 * * *",
			[]string{"2026-10-25T02:10+01:00", "2026-10-26T02:30+01:00"},
		},
		{
			"an hourly job misses no hour",
			paris + "30 * * * *",
			[]string{"2026-10-25T02:00+02:00", "2026-10-25T02:30+02:00", "2026-10-25T02:30+01:00"},
		},
		{
			"a gap may take midnight",
			"cron: CRON_TZ=America/Santiago @daily",
			[]string{"2023-09-02T12:00-04:00", "2023-09-03T01:00-03:00", "2023-09-04T00:00-03:00"},
		},
		{
			"a leap day comes",
			"cron: CRON_TZ=UTC 0 0 29 feb *",
			[]string{"2026-01-01T00:00Z", "2028-02-29T00:00Z", "2032-02-29T00:00Z"},
		},
	} {
		schedule := mustStack(c, web("type: oneshot, "+t.keys)).Configs["web"].Schedule
		var last time.Time
		for i, text := range t.times {
			want, err := time.Parse("2006-01-02T15:04Z07:00", text)
			c.Assert(err, IsNil)
			if i > 0 {
				c.Check(schedule.Next(last).UTC().String(), Equals, want.UTC().String(), Commentf("%s", t.promise))
			}
			last = want
		}
	}
}

func (*lifeCycleSuite) TestDefaultsAndMerging(c *C) {
	config := mustStack(c, web("restart-limit: {count: 3}, limits: {nofile: 64, core: 0}, umask: 027, groups: [b, a]"),
		"services: {web: {override: merge, restart-limit: {within: 1m}, "+
			"limits: {nofile: null, stack: '1:unlimited'}, groups: [7]}}").Configs["web"]

	c.Check(config.RestartLimit, Equals, RestartLimit{3, time.Minute, Fail})
	c.Check(config.Limits, DeepEquals,
		[]Limit{{"core", unix.RLIMIT_CORE, 0, 0}, {"stack", unix.RLIMIT_STACK, 1, unix.RLIM_INFINITY}})
	c.Check(*config.Umask, Equals, 0o027)
	c.Check(config.Groups, DeepEquals, []string{"7", "a", "b"})
	c.Check(config.StopMode, Equals, StopGroup)
}

func (*lifeCycleSuite) TestEveryKeySurvivesBeingSaved(c *C) {
	texts := []string{"limits: {core: null, stack: '1:unlimited'}", "ports: {http: '${PORT:-80}'}", "umask: 027"}
	for key, t := range serviceKeys {
		if key != "override" && key != "command" {
			texts = append(texts, key+": "+t.value)
		}
	}
	for _, keys := range texts {
		layer := mustParse(c, "a", web(keys))
		saved, err := layer.YAML()
		c.Assert(err, IsNil)
		c.Check(mustParse(c, "a", string(saved)).Document, DeepEquals, layer.Document, Commentf("%s", keys))
	}
}

func (*lifeCycleSuite) TestRefusals(c *C) {
	for keys, want := range map[string]string{
		"every: 1h":                                   `"every" of service "web" needs "type: oneshot"`,
		"job-timeout: 1h":                             `needs "type: oneshot"`,
		"type: oneshot, every: 0s":                    "must be greater than zero",
		"type: oneshot, every: 1h, cron: '@daily'":    `cannot stand beside "every"`,
		"type: oneshot, every: 1h, requires: [web]":   `names the scheduled job "web"`,
		"type: oneshot, cron: '0 3 * *'":              "must be five fields",
		"type: oneshot, cron: CRON_TZ=UTC":            "must be five fields",
		"type: oneshot, cron: '@every 1h'":            "must be five fields",
		"type: oneshot, cron: '0 0 30 2 *'":           "never comes",
		"type: oneshot, cron: ', * * * *'":            "never comes",
		"type: oneshot, cron: CRON_TZ=Nowhere @daily": `has the time zone "Nowhere"`,
		"restart-limit: {within: 1m}":                 `needs a "count"`,
		"restart-limit: {count: 0}":                   "must be at least 1",
		"on-check-failure: {up: exit}":                `not "exit"`,
		"limits: {nofiles: 1}":                        `(did you mean "nofile"?)`,
		"limits: {nofile: '2:1'}":                     "soft limit above its hard limit",
		"limits: {nofile: -1}":                        "must be a whole number",
		"limits: {locks: 1}":                          "Linux does not enforce it",
		"umask: 089":                                  "in octal",
		"umask: 1000":                                 "in octal",
		"groups: [-1]":                                "neither the name nor the id",
		"enabled-if: $WEB":                            "bare name of a variable",
	} {
		_, err := stack(web(keys))
		c.Check(err, ErrorMatches, "layer0.yaml:1: .*"+regexp.QuoteMeta(want)+".*", Commentf("%s", keys))
	}
}
