package cli

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/canonical/x-go/strutil/shlex"
	. "gopkg.in/check.v1"
)

func (s *cliSuite) TestFlagSpellings(c *C) {
	for line, want := range map[string]string{
		`logs -n 5 a`:             `GET /v1/logs?follow=false&n=5&services=a`,
		`logs a -n5 b`:            `GET /v1/logs?follow=false&n=5&services=a&services=b`,
		`logs -n=all`:             `GET /v1/logs?follow=false&n=-1`,
		`logs -fn 5 -n "6"`:       `GET /v1/logs?follow=true&n=6`,
		`logs -- -f`:              `GET /v1/logs?follow=false&n=30&services=-f`,
		`notices --key=a --key b`: `GET /v1/notices?keys=a&keys=b`,
		`ls -d /etc/*.conf`:       `GET /v1/files?action=list&itself=false&path=%2Fetc&pattern=%2A.conf`,
		`signal HUP a`:            `POST /v1/signals {"signal":"SIGHUP","services":["a"]}`,

		`mkdir -pm 0700 /a`: `POST /v1/files {"action":"make-dirs",` +
			`"dirs":[{"path":"/a","make-parents":true,"permissions":"700"}]}`,
		`exec --env=-x ls -h -- -T`: `POST /v1/exec {"command":["ls","-h","--","-T"],` +
			`"environment":{"-x":"","TERM":"xterm"},"split-stderr":true}`,
		`exec -ti --uid 0 -- --help`: `POST /v1/exec {"command":["--help"],"environment":{"TERM":"xterm"},` +
			`"user-id":0,"terminal":true,"interactive":true,"split-stderr":true}`,
	} {
		pebble(strings.Fields(line)...)
		// A command that names services also lists them, to remark on unknown names. That request is left
		// out.
		sent := slices.DeleteFunc(s.sent(), func(request string) bool { return request == "GET /v1/services" })
		c.Check(sent, DeepEquals, []string{want}, Commentf("%s", line))
	}
}

func (s *cliSuite) TestUsageErrorsSendNothing(c *C) {
	for line, want := range map[string]string{
		"servcies":               `unknown command "servcies" (did you mean "services"?)`,
		"help nonsense":          `unknown command "nonsense" (see "pebble help")`,
		"--format json services": `unknown flag "--format" (flags go after the command's name)`,
		"services --form json":   `unknown flag "--form"`,
		"ls -lz /":               `unknown flag "-z"`,
		"services --format xml":  `invalid value "xml" for --format: it must be text, json or yaml`,
		"services --format":      `missing value for --format`,
		"exec --env -x true":     `missing value for --env (if "-x" is the value, join them with "=")`,
		"start --no-wait=true a": `cannot give --no-wait a value with "="`,
		"ls -l=true /":           `cannot give -l a value with "="`,
		"start":                  `missing argument (usage: pebble start [FLAGS] SERVICE...)`,
		"plan extra":             `too many arguments: "extra" is not expected (usage: pebble plan [FLAGS])`,
		"mkdir -m 1777 /a":       `invalid value "1777" for --mode: it must be octal, from 000 to 777`,
		"exec -tT true":          `cannot use -t and -T together`,
		"exec -i true":           `cannot use -i without a terminal (add -t)`,
		"add l f --no-wait":      `cannot use --no-wait without --replan`,
		"tasks 1 --last start":   `give either a change's ID or --last KIND`,
		"changes 12":             `cannot list changes by id: try "pebble tasks 12"`,
		"signal hup a":           `signal must be a name in uppercase, such as HUP`,
		"signal 1 a":             `signal must be a name in uppercase, such as HUP`,
		"ls /*/a":                `cannot list "/*/a": only the last element may be a pattern`,
		"notify a.b/c x":         `cannot use "x" as data: it must be NAME=VALUE`,
		"add-identities":         `missing flag --from`,

		"notices --timeout 5": `invalid value "5" for --timeout: ` +
			`it must be a duration of zero or more, such as "30s" or "1h30m"`,
	} {
		c.Check(pebble(strings.Fields(line)...), Equals, fails(want))
	}
	c.Check(s.sent(), HasLen, 0)
}

func (*cliSuite) TestEveryCommandHasHelpWithAWorkingExample(c *C) {
	a := &app{groups: groups()}
	listing := pebble("help", "--all").stdout
	man := pebble("help", "--man").stdout
	for _, cmd := range a.commands() {
		about := Commentf("%s", cmd.name)
		help := pebble("help", cmd.name)
		c.Check(pebble(cmd.name, "--help"), Equals, help, about)
		c.Check(strings.Contains(listing, "  "+cmd.name+" "), Equals, !cmd.hidden, about)
		c.Check(strings.Contains(man, ".SS "+roff(cmd.name)+"\n"), Equals, true, about)
		for line := range strings.Lines(help.stdout) {
			c.Check(len(line) <= 81, Equals, true, Commentf("too wide: %q", line))
		}

		start := strings.LastIndex(cmd.example, "pebble "+cmd.name)
		c.Assert(start, Not(Equals), -1, about)
		words, err := shlex.Split(cmd.example[start:])
		c.Assert(err, IsNil, about)
		end := slices.Index(words, "&&")
		if end >= 0 {
			words = words[:end]
		}
		_, err = a.parse(words[1:])
		c.Check(err, IsNil, about)
	}
}

func (*cliSuite) TestTheManualNamesEveryCommandAndVariable(c *C) {
	manual := read(c, "../../docs/reference/cli.md")
	for _, cmd := range (&app{groups: groups()}).commands() {
		c.Check(strings.Contains(manual, "`"+cmd.name), Equals, true, Commentf("%s", cmd.name))
	}
	for _, variable := range environment {
		c.Check(strings.Contains(manual, "`"+variable.name), Equals, true, Commentf("%s", variable.name))
	}
}

func (s *cliSuite) TestCompletion(c *C) {
	s.result("/v1/services", `[{"name":"db"},{"name":"web"},{"name":"forged\nname"}]`)
	s.result("/v1/checks", `[{"name":"up"}]`)
	s.result("/v1/layers", `[{"label":"base"}]`)
	offers := func(line string) string {
		lines := strings.Fields(pebble(append([]string{"__completeNoDesc"}, strings.Split(line, " ")...)...).stdout)
		return strings.Join(lines[:len(lines)-1], " ")
	}
	for line, want := range map[string]string{
		"stop":             "stop stop-checks",
		"start ":           "db web",
		"start db ":        "web",
		"signal HUP ":      "db web",
		"exec --context ":  "db web",
		"check ":           "up",
		"check up ":        "",
		"remove-layer ":    "base",
		"replan --re":      "--reread",
		"health --level ":  "alive ready",
		"services --form":  "--format",
		"completion ":      "bash zsh fish",
		"debug profile ":   "heap cpu",
		"logs -f --format": "--format",
	} {
		c.Check(offers(line), Equals, want, Commentf("%q", line))
	}
	for _, shell := range []string{"bash", "zsh", "fish"} {
		c.Check(pebble("completion", shell).stdout, Matches, "(?s).*__complete.*")
	}

	s.t.Setenv("PEBBLE_SOCKET", filepath.Join(s.dir, "absent"))
	s.t.Setenv("PEBBLE_DEBUG", "1")
	trace := pebble("__complete", "start", "").stderr
	c.Check(strings.Count(trace, "DEBUG GET"), Equals, 1, Commentf("an absent daemon is tried once"))
}
