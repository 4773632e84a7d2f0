package plan

import (
	"regexp"
	"strings"

	. "gopkg.in/check.v1"
)

type environSuite struct{}

var _ = Suite(&environSuite{})

// planIn returns the plan of one layer in the given daemon environment.
func planIn(c *C, environ Environ, text string) (*Plan, error) {
	return (&Plan{Environ: environ}).Add(mustParse(c, "base", text), Placement{})
}

// mustPlanIn returns the plan of one valid layer, for a daemon that has the given "NAME=value" variables.
func mustPlanIn(c *C, text string, environ ...string) *Plan {
	p, err := planIn(c, NewEnviron(environ), text)
	c.Assert(err, IsNil)
	return p
}

// expanding returns a layer with one service, "web", that has "expand-env" and the given keys.
func expanding(keys string) string {
	return "services: {web: {override: replace, expand-env: true, " + keys + "}}\n"
}

func (*environSuite) TestWords(c *C) {
	for word, want := range map[string]string{
		"${A}":                  "one two",
		"<${A}${EMPTY}>":        "<one two>",
		"${EMPTY:-x}${NO:-y}":   "xy",
		"${NO:-}":               "",
		"${A:-${NO}}":           "one two",
		"${NO:-${NOR:-${A}}}}":  "one two}",
		"${NO:-${ports.http}}":  "80",
		"${A:-{a:{b:4}}}":       "one two",
		"${NO:-{a} {b}}":        "{a} {b}",
		"${NO:-{${A}}}${A:-{}}": "{one two}one two",
		"{${NO:-a}}":            "{a}",
		"${A:-$${B}}":           "one two",
		"${NO:-$${B}}":          "${B}",
		"${NO:-{} ${NOR:-b}":    "{ b",
		"${AGAIN}":              "${A} ${ports.http}",
		"$${A} $${ports.http}":  "${A} ${ports.http}",
		"$A $$ $ {A} $(A) ${A}": "$A $$ $ {A} $(A) one two",
	} {
		layer := expanding(`ports: {http: 80}, command: "serve '` + word + `'"`)
		p := mustPlanIn(c, layer, "A=one two", "EMPTY=", "AGAIN=${A} ${ports.http}")
		c.Check(effectiveOf(p, "web").Argv, DeepEquals, []string{"serve", want}, Commentf("%s", word))
	}
	plain := mustPlanIn(c, "services: {web: {override: replace, command: 'serve ${A} $${A}'}}", "A=b")
	c.Check(plain.Configs["web"].Argv, DeepEquals, []string{"serve", "${A}", "$${A}"})
}

func (*environSuite) TestEachKeyDrawsOnItsOwnSources(c *C) {
	layer := expanding(`command: 'serve ${A} ${B} ${C}', env-files: [/env], working-dir: '/${C}', ports: {http: '${B}'},
		environment: {A: '${A:-0}-${B}', D: '${A}'}, preflight: 'test ${A}', stop-command: 'quit ${C} ${MAINPID}'`)
	config := mustPlanIn(c, layer, "A=daemon", "B=81").Configs["web"]

	e := config.With(Contents{Env: map[string]string{"B": "82", "C": "file"}})
	c.Assert(e.Err, IsNil)
	c.Check(e.Environment, DeepEquals, map[string]string{"A": "daemon-82", "B": "82", "C": "file", "D": "daemon"})
	c.Check(e.Launch, DeepEquals, Launch{
		Argv: []string{"serve", "daemon-82", "82", "file"}, Preflight: []string{"test", "daemon-82"},
		StopCommand: []string{"quit", "file", "${MAINPID}"}, WorkingDir: "/file",
	})
	c.Check(e.Ports["http"].First, Equals, 81)
	c.Check(e.WithWatched(e).Hash, Equals, e.Hash)
	c.Check(config.With(Contents{}).Err, ErrorMatches, `"working-dir" uses the variable C, which is not set`)
}

func (*environSuite) TestHashedExpandedAndShownAsWritten(c *C) {
	p := mustPlanIn(c,
		expanding(`command: 'serve ${A}', ports: {http: '${PORT}'}, working-dir: '/${A}', watch: [conf]`)+
			"checks: {up: {override: merge, exec: {command: test, service-context: web}}}", "A=a", "PORT=80")
	literal := mustStack(c,
		"services: {web: {override: replace, command: serve a, ports: {http: 80}, working-dir: /a, watch: [/a/conf]}}")
	c.Check(effectiveOf(p, "web").Hash, Equals, effectiveOf(literal, "web").Hash)
	c.Check(p.CheckConfigs["up"].Exec.WorkingDir, Equals, "/a")
	c.Check(printed(c, p), Matches, `(?s).*serve \$\{A}.*http: \$\{PORT}.*`)
}

func (*environSuite) TestRefusals(c *C) {
	for _, t := range []struct{ text, want string }{
		{expanding(`command: '${NO}'`), `"command" of service "web" uses the variable NO, which is not set`},
		{
			expanding(`command: a, environment: {A: a, B: '${A}'}`),
			`"environment.B" of service "web" uses the variable A,`,
		},
		{
			expanding(`command: a, env-files: [/e], ports: {p: '${NO}'}`),
			`"ports.p" of service "web" uses the variable NO,`,
		},
		{expanding(`command: a, ports: {p: '${NO:-http}'}`), `is no port once it is expanded: a port must be a number`},
		{expanding(`command: '${A%b}', env-files: [/e]`), `that is not ${NAME} or ${NAME:-default}`},
		{expanding(`command: '${A:-b c}'`), `that is not ${NAME} or ${NAME:-default}`},
		{expanding(`command: '` + strings.Repeat("${A:-", 99) + `'`), `nests defaults deeper than the limit`},
		{expanding(`command: '` + strings.Repeat("${BIG} ", 99) + `'`), `expands to more than the limit`},
		{expanding(`command: a, working-dir: '/${A}', env-files: [relative]`), `as env files may change "working-dir"`},
		{web(`ports: {p: '${BIG}'}`), `needs "expand-env: true"`},
	} {
		_, err := planIn(c, NewEnviron([]string{"BIG=" + strings.Repeat("x", 1<<20)}), t.text)
		c.Check(err, ErrorMatches, "(?s)base:1: .*"+regexp.QuoteMeta(t.want)+".*", Commentf("%s", t.text))
	}
}

func (*environSuite) TestAGuessedEnvironmentOnlyWarnsOfUnsetNames(c *C) {
	p, err := planIn(c, Environ{Guessed: true},
		expanding(`command: '${A}', ports: {p: '${B}'}, ready: {port: p}, working-dir: '${C}', watch: [conf]`))
	c.Assert(err, IsNil)
	c.Check(p.Warnings(), HasLen, 3)
	_, err = planIn(c, Environ{Guessed: true}, expanding(`command: '${'`))
	c.Check(err, NotNil)
}

func (*environSuite) TestEnabledIf(c *C) {
	for value, want := range map[string]bool{
		"X=1": false, "ON=": false, "ON=0": false, "ON=False": false, "ON=NO": false, "ON=off": false,
		"ON=1": true, "ON=x": true,
	} {
		for keys, may := range map[string]bool{"": true, "startup: enabled": true, "startup: disabled": false} {
			config := mustPlanIn(c, web("enabled-if: ON, "+keys), value).Configs["web"]
			c.Check(config.Enabled, Equals, want && may, Commentf("%s, %s", value, keys))
		}
	}
	off := mustPlanIn(c, expanding(`enabled-if: ON, command: '${NO}'`)).Configs["web"]
	c.Check(off.With(Contents{}).Err, ErrorMatches, ".*NO, which is not set",
		Commentf("only a start needs the variable"))
}

func (*environSuite) TestAnUnsetNameThatTheEnvironmentHasIsExplained(c *C) {
	for keys, want := range map[string]string{
		`environment: {A: a, B: '${A}'}`:          `not set; a sibling in "environment" has that name.*`,
		`environment: {A: a}, user: '${A}'`:       `not set; "environment" has that name.*`,
		`environment: {A: 1}, ports: {p: '${A}'}`: `not set; "environment" has that name.*`,
		`environment: {A: '${A}'}`:                "not set",
		`environment: {B: b, C: '${A}'}`:          "not set",
	} {
		_, err := planIn(c, Environ{}, expanding("command: a, "+keys))
		c.Check(err, ErrorMatches, ".* uses the variable A, which is "+want, Commentf("%s", keys))
	}
}

func (*environSuite) TestPWDIsTheWorkingDirectory(c *C) {
	environ := NewEnviron([]string{"PWD=/link"})
	environ.Dir = "/daemon"
	configOf := func(keys string) *Config {
		p, err := planIn(c, environ, expanding("command: 'a ${PWD}', stop-command: 'b ${PWD}', "+keys))
		c.Assert(err, IsNil)
		return p.Configs["web"]
	}
	for keys, want := range map[string]string{
		"":                          "/link",
		"working-dir: /srv/":        "/srv",
		"working-dir: app":          "/daemon/app",
		"working-dir: '${PWD}/app'": "/link/app",
		"working-dir: /srv, environment: {PWD: /mine}": "/mine",
	} {
		config := configOf(keys)
		c.Check(config.Argv[1], Equals, want, Commentf("%s", keys))
		c.Check(config.StopCommand[1], Equals, want, Commentf("%s", keys))
	}
	c.Check(configOf("working-dir: /srv").With(Contents{}).Environment, HasLen, 0, Commentf("PWD is not hashed"))
}
