package plan

import (
	"regexp"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/account"
)

type settingsSuite struct{}

var _ = Suite(&settingsSuite{})

// settings has a row for each setting: keys that use the variable X, a value for X, and the same keys with
// that value written out.
var settings = []struct{ keys, value, literal string }{
	{"type: oneshot, cron: '${X}'", "0 3 * * 7", "type: oneshot, cron: 0 3 * * 7"},
	{"type: oneshot, cron: 'CRON_TZ=${X} @daily'", "UTC", "type: oneshot, cron: CRON_TZ=UTC @daily"},
	{"type: oneshot, every: '${X}m'", "90", "type: oneshot, every: 90m"},
	{"type: oneshot, creates: '${X}/done'", "/data", "type: oneshot, creates: /data/done"},
	{"user: '${X}'", "app", "user: app"},
	{"user-id: '${X}'", "0", "user-id: 0"},
	{"user: app, group: '${X}'", "staff", "user: app, group: staff"},
	{"user: app, group-id: '${X}'", "7", "user: app, group-id: 7"},
	{"groups: [b, '${X}', '${NO:-b}']", "a", "groups: [a, b]"},
	{"env-files: ['-/etc/${X}.env']", "live", "env-files: [-/etc/live.env]"},
	{"watch: ['${X}/*'], working-dir: /srv", "conf", "watch: [/srv/conf/*], working-dir: /srv"},
	{"watch-restart: ['${X}']", "/etc/web", "watch-restart: [/etc/web]"},
	{"listen: ['${X}.sock', /a.sock]", "/a", "listen: [/a.sock]"},
	{
		"ports: {p: 80}, update: {order: start-first}, listen: ['${X}']", "p",
		"ports: {p: 80}, update: {order: start-first}, listen: [p]",
	},
}

func (*settingsSuite) TestEachIsAsIfWrittenOut(c *C) {
	for _, t := range settings {
		text := expanding("command: serve, " + t.keys)
		p := mustPlanIn(c, text, "X="+t.value)
		got, want := *p.Configs["web"], *mustStack(c, web(t.literal)).Configs["web"]
		got.template = nil
		got.entry = want.entry
		got.precomputed = nil
		want.precomputed = nil
		c.Check(got, DeepEquals, want, Commentf("%s", t.keys))
		c.Check(printed(c, p), Matches, `(?s).*\$\{X}.*`)
		c.Check(printed(c, mustPlanIn(c, printed(c, p), "X="+t.value)), Equals, printed(c, p))

		layer := mustParse(c, "a", text)
		saved, err := layer.YAML()
		c.Assert(err, IsNil)
		c.Check(mustParse(c, "a", string(saved)).Document, DeepEquals, layer.Document)
	}
}

func (*settingsSuite) TestUnsetNames(c *C) {
	const lack = ".* uses the variable X, which is not set"
	for _, t := range settings {
		keys := "command: serve, startup: enabled, " + t.keys
		p, err := planIn(c, Environ{}, expanding(keys))
		if err == nil {
			// Only a path that the service can do without is accepted, and it gets a warning.
			c.Check(keys, Matches, ".*(env-files: .'-|watch).*")
			err = p.Warnings()
		}
		c.Check(err, ErrorMatches, "(?s)"+lack+".*", Commentf("%s", keys))

		guessed, err := planIn(c, Environ{Guessed: true}, expanding(keys))
		c.Assert(err, IsNil, Commentf("%s", keys))
		c.Check(guessed.Warnings().Error(), Matches, lack+" here.*", Commentf("%s", keys))

		off := mustPlanIn(c, expanding("enabled-if: X, "+keys))
		c.Check(off.Configs["web"].With(Contents{}).Err, ErrorMatches, lack, Commentf("%s", keys))
		c.Check(off.Warnings(), HasLen, 0)
		for _, value := range []string{"X=", "X=off"} {
			_, err = planIn(c, NewEnviron([]string{value}), expanding("enabled-if: X, "+keys))
			c.Check(err, IsNil, Commentf("%s with %s", keys, value))
		}
	}
}

func (*settingsSuite) TestRefusals(c *C) {
	const needsKey = ` of service "web" has a variable, which needs "expand-env: true"`
	job := func(keys string) string { return expanding("command: a, type: oneshot, " + keys) }
	for text, want := range map[string]string{
		web("type: oneshot, every: '${X}'"):         `"every"` + needsKey,
		web("type: oneshot, cron: '${X} * * * *'"):  `"cron"` + needsKey,
		web("user-id: '${X}'"):                      `"user-id"` + needsKey,
		web("group-id: '${X}'"):                     `"group-id"` + needsKey,
		web("env-files: ['${X}/env']"):              `"env-files"` + needsKey,
		job("every: '${X}'"):                        "must expand to a duration",
		job("every: '${NO:-0s}'"):                   "must expand to a duration",
		job("cron: '${X}'"):                         "is no cron line once it is expanded",
		job("cron: '${NO:-0 0 30 2 *}'"):            "never comes",
		job("user-id: '${X}'"):                      "must expand to the id of a user",
		job("group-id: '${NO:--1}'"):                "must expand to the id of a group",
		job("user: '${NO:-}'"):                      "is empty once it is expanded",
		job("groups: ['${NO:--1}']"):                "neither the name nor the id",
		job("watch: ['/${NO:-*}*']"):                `"**" is not supported`,
		job("creates: '${NO:-done}'"):               "must be absolute",
		job("user: '${NO}', env-files: [/e]"):       "NO, which is not set",
		job("enabled-if: NO, cron: '${X'"):          "that is not ${NAME}",
		job("every: '${NO:-1h}', requires: [web]"):  "names the scheduled job",
		expanding("command: a, every: '${NO:-1h}'"): `needs "type: oneshot"`,
	} {
		_, err := planIn(c, NewEnviron([]string{"X=SECRET"}), text)
		c.Check(err, ErrorMatches, "base:1: .*"+regexp.QuoteMeta(want)+".*", Commentf("%s", text))
		c.Check(err, Not(ErrorMatches), ".*SECRET.*")
	}
}

func (*settingsSuite) TestALaterLayerMayTurnExpansionOn(c *C) {
	p, err := new(Plan).Restack([]*Layer{
		mustParse(c, "a", web("user-id: 5, group-id: '${GID:-7}'")),
		mustParse(c, "b", "services: {web: {override: merge, expand-env: true, user-id: 0}}"),
	})
	c.Assert(err, IsNil)
	c.Check(p.Configs["web"].Account, DeepEquals, account.Spec{UserID: new(0), GroupID: new(7)})
}

func (*settingsSuite) TestACheckBorrowsTheExpandedUser(c *C) {
	text := expanding("command: a, enabled-if: ID, user-id: '${ID}'") +
		"checks: {up: {override: merge, exec: {command: test, service-context: web}}}"
	c.Check(mustPlanIn(c, text, "ID=7").CheckConfigs["up"].Exec.Account, DeepEquals, account.Spec{UserID: new(7)})
	_, err := mustPlanIn(c, text).CheckConfigs["up"].Exec.Account.Resolve()
	c.Check(err, ErrorMatches, `unknown user "\$\{ID}"`, Commentf("the check must not run as the daemon's user"))
}

func (*planSuite) TestAPathThatAServiceCanDoWithoutStaysTextIfItCannotBeExpanded(c *C) {
	for _, keys := range []string{
		"watch: ['/etc/${NO}']", "watch-restart: ['/etc/${NO']", "env-files: ['-/etc/${NO}']",
		"type: oneshot, creates: '/${NO}'",
	} {
		p := mustPlanIn(c, web("expand-env: true, "+keys))
		c.Check(p.Warnings(), ErrorMatches, ".*so the path is not expanded", Commentf("%s", keys))
		asText := mustStack(c, web(keys))
		c.Check(p.Configs["web"].Watch, DeepEquals, asText.Configs["web"].Watch)
		c.Check(p.Configs["web"].EnvFiles, DeepEquals, asText.Configs["web"].EnvFiles)
		c.Check(p.Configs["web"].Creates, Equals, asText.Configs["web"].Creates)
	}
}
