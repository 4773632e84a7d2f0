package plan

import (
	"fmt"
	"regexp"
	"strings"

	. "gopkg.in/check.v1"
)

type warningsSuite struct{}

var _ = Suite(&warningsSuite{})

func (*warningsSuite) TestWhatCanNeverWork(c *C) {
	check := func(keys string) string { return fmt.Sprintf("checks: {c: {override: merge, %s}}", keys) }
	target := func(keys string) string {
		return fmt.Sprintf("log-targets: {t: {override: merge, services: [all], %s}}", keys)
	}
	const onTrial = "\nservices: {web: {override: merge, command: web, " +
		"on-check-failure: {c: restart}, update: {on-failure: rollback}}}"
	for _, t := range []struct{ layer, want string }{
		{check("tcp: {port: 80}") + onTrial, ""},
		{onTrial, `.*"on-check-failure" of service "web" names check "c", which the plan does not have`},
		{
			check("tcp: {port: 80}, period: 30s") + onTrial,
			`.*"update.monitor" of service "web" is 1m0s, but check "c" can take 1m59s .*`,
		},
		{check("tcp: {port: 80}, period: 20s") + onTrial, ".* can take 1m19s .*"},
		{check("tcp: {port: 80}, start-period: 5m") + onTrial, ".* can take 5m29s .*"},
		{
			check("tcp: {port: 80}, start-period: 5m") +
				strings.Replace(onTrial, "command", "ready: {check: c}, command", 1),
			"",
		},

		{check("http: {url: 'HTTPS://u:SECRET@[::1]:8/?a=b', headers: {X-A: b}}"), ""},
		{check("http: {url: 'http://:8080'}"), ""},
		{
			check("http: {url: 'localhost:80/health'}"),
			`.*:1: "http.url" of check "c" does not begin with http:// or https://`,
		},
		{check("http: {url: 'SECRET:x@db/health'}"), ".* does not begin with .*"},
		{check("http: {url: 'ftp://db/'}"), ".* does not begin with .*"},
		{check("http: {url: 'http:///health'}"), ".* has no host"},
		{check("http: {url: 'http://u:SECRET/@db/'}"), ".* is malformed.*"},
		{check("http: {url: 'http://db:65536/'}"), ".* has no valid port.*"},
		{check("http: {url: 'http://db/', headers: {'a b': c}}"), `.* has the key "a b".*`},
		{check(`http: {url: 'http://db/', headers: {A: "SECRET\n"}}`), ".* has a line break.*"},
		{check("tcp: {port: 80, host: '::1'}"), ""},
		{check("tcp: {port: 80, host: db-1.example.}"), ""},
		{check("tcp: {port: 80, host: '[::1]'}"), `.*"tcp.host" .* no brackets.*`},
		{check("tcp: {port: 80, host: 'db:80'}"), `.*"tcp.host" .*`},
		{check("tcp: {port: 70000}"), ".* is not from 1 to 65535"},
		{check("tcp: {port: 80}, timeout: -1s"), ".* every probe times out"},
		{target("type: loki, location: 'http://loki/', labels: {_a1: b}"), ""},
		{target("type: loki, location: 'loki:3100'"), `.*"location" of log target "t" does not begin .*`},
		{
			target("type: loki, location: 'http://loki/', labels: {app-name: b}"),
			`.*"labels.app-name" .* Loki refuses.*`,
		},
		{target("type: loki, location: 'http://loki/', labels: {1a: b}"), ".* Loki refuses.*"},
		{target("type: opentelemetry, location: 'http://o/', labels: {a.b: c}"), ""},
		{target("type: syslog, location: 'udp://s:514'"), ""},
		{target("type: syslog, location: 'tcp://s'"), ".* has no port"},
		{target("type: syslog, location: 'tcp://s:514', ca-file: /ca"), ".* without TLS"},

		{"log-targets: {t: {override: merge, type: loki, location: none, services: [-all]}}", ""},
	} {
		got := mustStack(c, t.layer).Warnings().Error()
		c.Check(got, Matches, t.want, Commentf("%s", t.layer))
		c.Check(got, Not(Matches), "(?is).*secret.*")
	}
}

func (*warningsSuite) TestTrustMergesKeyByKey(c *C) {
	p := mustStack(c, "checks: {c: {override: merge, http: {url: 'https://db/', ca-file: /ca, insecure: true}}}",
		"checks: {c: {override: merge, http: {insecure: false}}}")
	c.Check(p.CheckConfigs["c"].HTTP.Trust, DeepEquals, Trust{CAFile: "/ca", Insecure: new(false)})
	_, err := Parse("a", "a", []byte("log-targets: {t: {override: merge, ca-file: ca.pem}}"))
	c.Check(err, ErrorMatches, `.*"ca-file" of log target "t" needs an absolute path.*`)
}

// commandKeys are layers in which %q stands for a command.
var commandKeys = []string{
	"services: {web: {override: merge, command: %q}}", web("preflight: %q"), web("reload-command: %q"),
	web("stop-command: %q"), "checks: {c: {override: merge, exec: {command: %q}}}",
}

// checkWarning checks that a layer has exactly one warning, which contains want, or no warning if want is
// empty. No warning may quote the word SECRET.
func checkWarning(c *C, layer, want string) {
	got := mustStack(c, layer).Warnings().Error()
	if want != "" {
		want = "layer0.yaml:1: .*" + regexp.QuoteMeta(want) + ".*"
	}
	c.Check(got, Matches, want, Commentf("%s", layer))
	c.Check(got, Not(Matches), "(?is).*secret.*")
}

func (*warningsSuite) TestADrainThatOutlastsTheWaitOfClients(c *C) {
	const keys = "ports: {p: 80}, proxy: {p: {mode: http}}, environment: {P: '${ports.p}'}, drain-timeout: "
	checkWarning(c, web(keys+"1m"), `is no shorter than the "wait" of port "p"`)
	checkWarning(c, web(keys+"10s"), "")
	checkWarning(c, web(keys+"1m, update: {order: start-first}"), "")
}

func (*warningsSuite) TestMistakesInsideBraces(c *C) {
	for _, variables := range []string{"{A=SECRET}", "{A:SECRET}", "{NO_PROXY: localhost,127.0.0.1}"} {
		checkWarning(c, web("environment: "+variables), "has an odd name with no value")
	}
	checkWarning(c, web(`environment: {EMPTY: "", a.b: c}`), "")
}

func (*warningsSuite) TestCommands(c *C) {
	for command, want := range map[string]string{
		"mkdir -p x && run": "write sh -c 'mkdir -p x && run'",
		"a&&b":              `has "&&"`, "a || b": `has "||"`, "a | b": `has "|"`, "a|b": `has "|"`, "a; b": `has ";"`,
		"a >> log": `has ">>"`, "a >log": `has ">"`, "a 2>&1": `has "2>&1"`, "a 2>/dev/null": `has ">"`,
		"a < in": `has "<"`, "a &": `has "&"`, "a --port=80; b": `has ";"`, "a --port=80&& b": `has "&&"`,
		"a 'x'; b": `has ";"`, "sh -c 'a' && b": `has "&&"`, "a # note\n| b": `has "|"`,
		"curl http://u:SECRET@db | b": "write sh -c '...'",
		"TOKEN=SECRET run":            `begins with "TOKEN="`, "TOKEN='SECRET' run": `begins with "TOKEN="`,
		"NGINX=3; nginx": `begins with "NGINX="`,
		"a \\\n  -b":     "has a backslash at the end of a line",
		"a\\\n-b":        "has a backslash", `a \ -b`: "has a backslash",
		"a # must log in --pass SECRET": `has a "#" that makes a comment`, "a # the app app:app\n": `has a "#"`,
		"sh -c '# set up run'": `has a "#"`, "sh -c 'a # note\n b'": "",
		"a\n  # --debug\n  -b": "", `cut -d \  x`: "", `a my\ file`: "", "sh -c 'a \\\n b'": "", "a '#' -b": "",

		"sh -c 'a && b'": "", `sh -c "a \" | b"`: "", "sh -c a&&b": "", `find . -exec x {} \;`: "", "grep '|'": "",
		"a # b && c\nd": "", "env A=b run": "", "'A=b' run": "", "./a=b": "",
		"env NGINX=3; nginx -g 'daemon off;'": "", "env NGINX=3;4; nginx": "",
		"curl http://db/?a=1&b=2": "", "a --match=x|y": "", "a --db=Host=x;Port=1;": "", "a --name=<none>": "",

		"a ${A}": "has ${A}, which stays as text", "a '--x=${A:-SECRET|x}'": "has ${A}", "sh ${A}": "has ${A}",
		"sh -c 'a' ${A}": "has ${A}", "python -c '${A}'": "has ${A}", "sh script -c ${A}": "has ${A}",
		"a x${MAINPID}": "has ${MAINPID}",

		"a $A $${A}": "", "sh -c 'a ${A}'": "", "/bin/bash -lc '${A}'": "", "env B=c bash -c '${A}'": "",
		"bash --login -euo pipefail -c -- '${A}'": "", "gosu app busybox sh -c '${A}'": "", "su app -c '${A}'": "",
		"sh -c [ '${A}' ]": "",
	} {
		for _, layer := range commandKeys {
			checkWarning(c, fmt.Sprintf(layer, command), want)
		}
	}
}

func (*warningsSuite) TestVariablesThatStayAsText(c *C) {
	const lacksKey, never = `as the service lacks "expand-env: true"`, "as this key does not expand it"
	const withPort = "services: {web: {override: merge, command: serve, ports: {p: 80}}}"
	check := func(keys string) string { return "{" + withPort + ", checks: {c: {override: merge, " + keys + "}}}" }
	target := func(keys string) string {
		return "log-targets: {t: {override: merge, type: loki, services: [all], " + keys + "}}"
	}
	for _, t := range []struct{ layer, want string }{
		{web("environment: {A: 'SECRET${B}'}"), `"environment.A" of service "web" has ${B}, which stays as text`},

		{web("user: '${A}'"), lacksKey},
		{web("watch: [/a, '/${A}']"), lacksKey},
		{web("working-dir: '/${ports.p}', ports: {p: 80}"), lacksKey},
		{web("preflight: 'a ${MAINPID}'"), lacksKey},
		{web("expand-env: true, after: ['${A}']"), never},
		{web("expand-env: true, stop-command: 'a --pid=${MAINPID}'"), "only where it is a whole word"},
		{check("http: {url: 'http://db/SECRET/${A}'}"), never},
		{check("http: {url: 'http://db/', headers: {A: 'SECRET ${A}'}}"), never},
		{check("exec: {command: a, environment: {A: '${A}'}}"), never},
		{check("exec: {command: a, working-dir: '/${ports.p}'}"), never},
		{"workloads: {w: {override: merge, environment: {A: '${A}'}}}", never},
		{target("location: 'http://l/${A}'"), never},

		{web("summary: '${A}', description: '${A}', stop-command: 'a ${MAINPID}'"), ""},
		{web("ports: {p: 80}, ready: {port: '${ports.p}'}, environment: {A: '${ports.web.p}'}"), ""},
		{web("expand-env: true, user: '${A:-a}', preflight: 'a ${A:-x|y} $${A}', ports: {p: '${A:-80}'}"), ""},
		{check("http: {url: 'http://db:${ports.p}/', headers: {A: '${ports.p}'}}"), ""},
		{check("tcp: {port: '${ports.p}'}"), ""},
		{target("location: 'http://l', labels: {a: '${A}'}"), ""},
	} {
		checkWarning(c, t.layer, t.want)
	}
}

func (*warningsSuite) TestStopCommandUnderStartFirstMustNameItsProcess(c *C) {
	const startFirst = "update: {order: start-first}"
	for keys, want := range map[string]string{
		startFirst + ", stop-command: quit SECRET":             `"stop-command" of service "web" has no $MAINPID`,
		startFirst + ", stop-command: kill MAINPID":            `as in "kill -QUIT $MAINPID"`,
		startFirst + ", stop-command: kill $MAINPID":           "",
		startFirst + ", stop-command: 'kill ${MAINPID}'":       "",
		startFirst + ", stop-command: sh -c 'quit -p$MAINPID'": "",
		startFirst: "",
		"update: {order: jobs-first}, stop-command: nginx -s quit": "",
		"stop-command: nginx -s quit":                              "",
	} {
		checkWarning(c, web(keys), want)
	}
}

func (*warningsSuite) TestSchedulesAndLimits(c *C) {
	const notEnabled, disputed = "has no effect, as the job is not enabled", "Vixie cron and cronie need both"
	for keys, want := range map[string]string{
		"every: 1h":                                         notEnabled,
		"cron: '@daily', startup: disabled":                 notEnabled,
		"every: 1h, startup: enabled":                       "",
		"every: 1h, enabled-if: UNSET":                      "",
		"startup: enabled, cron: 0 0 */2 * mon":             disputed,
		"startup: enabled, cron: 0 0 1-7 * */7":             disputed,
		"startup: enabled, cron: CRON_TZ=UTC 0 0 */2 * */3": disputed,
		"startup: enabled, cron: 0 0 */2 * *":               "",
		"startup: enabled, cron: 0 0 */1 * mon":             "",
		"startup: enabled, cron: 0 0 1-31/2 * mon":          "",
		"startup: enabled, cron: 0 */2 1 */2 mon":           "",
		"limits: {rss: 1000}":                               "Linux ignores that limit",
		"limits: {rss: null, as: 1000}":                     "",
	} {
		checkWarning(c, web("type: oneshot, "+keys), want)
	}
	paused := mustStack(c, web("type: oneshot, every: 1h, startup: enabled"),
		"services: {web: {override: merge, startup: disabled}}")
	c.Check(paused.Warnings(), HasLen, 0)
}

func (*warningsSuite) TestOnlyNewWarningsAreListedSinceAnEarlierPlan(c *C) {
	p := mustStack(c, web("preflight: a && b, on-check-failure: {c: restart}, update: {on-failure: rollback}")+
		"checks: {c: {override: merge, tcp: {port: 80}}}")
	for layer, want := range map[string]string{
		"services: {db: {override: merge, command: db}}":          "",
		"services: {web: {override: merge, environment: {A: b}}}": "",
		"services: {web: {override: remove}}":                     "",
		"services: {web: {override: merge, limits: {rss: 1}}}":    `more:1: "limits.rss" .*`,
		"checks: {c: {override: merge, period: 1h}}":              `.*"update.monitor" .*`,
	} {
		next, err := p.Add(mustParse(c, "more", layer), Placement{})
		c.Assert(err, IsNil)
		c.Check(next.WarningsSince(p).Error(), Matches, want, Commentf("%s", layer))
	}
}
