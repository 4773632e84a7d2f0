package plan

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

func Test(t *testing.T) { TestingT(t) }

// stack adds each text as a layer of its own, as the API would.
func stack(texts ...string) (*Plan, error) {
	p := new(Plan)
	for i, text := range texts {
		layer, err := Parse(fmt.Sprint("layer", i), fmt.Sprint("layer", i, ".yaml"), []byte(text))
		if err != nil {
			return nil, err
		}
		p, err = p.Add(layer, Placement{})
		if err != nil {
			return nil, err
		}
	}
	return p, nil
}

func mustStack(c *C, texts ...string) *Plan {
	p, err := stack(texts...)
	c.Assert(err, IsNil)
	return p
}

func mustParse(c *C, label, text string) *Layer {
	layer, err := Parse(label, label, []byte(text))
	c.Assert(err, IsNil)
	return layer
}

// web returns a layer with one service, "web", that has a command and the given keys.
func web(keys string) string {
	return "services: {web: {override: replace, command: serve, " + keys + "}}\n"
}

// printed returns the plan as "pebble plan" shows it.
func printed(c *C, p *Plan) string {
	text, err := p.YAML()
	c.Assert(err, IsNil)
	return string(text)
}

type planSuite struct{}

var _ = Suite(&planSuite{})

func (*planSuite) TestPrintsKeysInOrderWithScalarsAsWritten(c *C) {
	p := mustStack(c, `
checks:
  up: {tcp: {port: 0x50}, timeout: 1m, period: 5s, override: merge}
services:
  web:
    kill-delay: 0
    backoff-factor: "2.0"
    backoff-limit: 90s
    user-id: 0
    environment: {B: 1.50, A: ~, C: no}
    ports: {https: 443, dns: 53/udp}
    command: serve  'a b' [ -v ]
    override: replace
`)
	c.Check(printed(c, p), Equals, `services:
    web:
        override: replace
        command: serve  'a b' [ -v ]
        environment:
            A: ""
            B: "1.50"
            C: "no"
        user-id: 0
        backoff-factor: 2
        backoff-limit: 1m30s
        kill-delay: 0s
        ports:
            dns: 53/udp
            https: 443
checks:
    up:
        override: merge
        period: 5s
        timeout: 5s
        threshold: 3
        tcp:
            port: 80
`)
	c.Check(p.Configs["web"].Argv, DeepEquals, []string{"serve", "a b", "-v"})
}

func (*planSuite) TestEmptyLayers(c *C) {
	texts := []string{"", "# nothing\n", "---\n", "{}", "services:", "services: {}\nsummary:\n", "summary: x\n---\n"}
	for _, text := range texts {
		c.Check(printed(c, mustStack(c, text)), Equals, "{}\n", Commentf("%q", text))
	}
}

func (*planSuite) TestAliasesCrossSections(c *C) {
	p := mustStack(c, `
services:
  a: &base {override: replace, command: one, environment: &env {K: v}}
  b: {<<: *base, command: two}
checks:
  c: {override: replace, exec: {command: x, environment: *env}}
`)
	c.Check(p.Configs["b"].Argv, DeepEquals, []string{"two"})
	c.Check(p.Configs["b"].Env, DeepEquals, map[string]string{"K": "v"})
	c.Check(p.CheckConfigs["c"].Exec.Env, DeepEquals, map[string]string{"K": "v"})
}

func (*planSuite) TestErrorsNameFileLineAndCause(c *C) {
	const check = "checks:\n  up:\n    override: replace\n"
	for _, t := range []struct{ text, want string }{
		{
			"services:\n  api:\n    override: merge\n    enviroment: {}\n",
			`4: service "api" has unknown key "enviroment" (did you mean "environment"?)`,
		},
		{"servises: {}", `1: the layer has unknown key "servises" (did you mean "services"?)`},
		{"services:\n  web:\n", `2: service "web" has no keys`},
		{"services:\n  web: {command: x}\n", `2: service "web" needs "override: merge" or "override: replace"`},
		{"services:\n  web: {override: merge}\n", `2: service "web" needs a "command"`},
		{"services:\n\tweb: {}\n", `2: invalid YAML: the line is indented with a tab`},
		{
			"summary: a\ndescription: *secret\n",
			`2: invalid YAML: an alias has no anchor; a value that begins with "*" must be quoted`,
		},
		{"summary: a\n---\nsummary: b\n", `2: a second YAML document begins here`},
		{"summary: a\nsummary: b\n", `2: the layer has the key "summary" twice (first on line 1)`},
		{"services: &a {<<: *a}", `1: "services" nests "<<" deeper than the limit of 32`},
		{web("kill-delay: 5"), `1: "kill-delay" of service "web" must be a duration with a unit`},
		{web("after: db"), `1: "after" of service "web" must be a list`},
		{web(`user-id: "5"`), `1: "user-id" of service "web" must be a whole number without quotes`},
		{web("backoff-factor: NaN"), `1: "backoff-factor" of service "web" must be at least 1`},
		{
			web("on-success: explode"),
			`1: "on-success" of service "web" must be restart, ignore, shutdown, failure-shutdown or exit, ` +
				`not "explode"`,
		},
		{
			web("requires: [webb]"),
			`1: "requires" of service "web" names service "webb", which is not in the plan (did you mean "web"?)`,
		},
		{web("stop-signal: SIGNOPE"), `1: "stop-signal" of service "web" must be a signal's name`},
		{
			web("watch: [relative.conf]"),
			`1: "watch" of service "web" has the path "relative.conf", which must be absolute`,
		},
		{web("ready: {port: 1, notify: true}"), `1: "ready" of service "web" must have only one of`},
		{web("ready: {check: ghost}"), `1: "ready.check" of service "web" names check "ghost"`},
		{web("ready: {port: 70000}"), `1: "ready.port" of service "web" must be from 1 to 65535`},
		{web("creates: /x"), `1: "creates" of service "web" needs "type: oneshot"`},
		{web("ports: {p: 0}"), `1: "ports.p" of service "web" cannot be "0": a port must be a number from 1 to 65535`},
		{web("ports: {p: 9-8}"), `1: "ports.p" of service "web" cannot be "9-8": the range is reversed`},
		{web("ports: {p: 1/icmp}"), `1: "ports.p" of service "web" cannot be "1/icmp": icmp has no ports`},
		{
			web("ports: {a: 80-90, b: '127.0.0.1:85'}"),
			`1: "ports.b" of service "web" (127.0.0.1:85/tcp) overlaps port "a" of service "web" (80-90/tcp)`,
		},
		{
			web("environment: {P: '${ports.x}'}"),
			`1: "environment.P" of service "web" refers to ${ports.x}, which no service declares; note that ops drops`,
		},
		{"services: {web: {override: merge, command: ' '}}", `1: "command" of service "web" names no program`},
		{
			"services: {web: {override: merge, command: 'a [ b ] c'}}",
			`1: "command" of service "web" has words after "]"`,
		},
		{
			"services: {a: {override: merge, command: x, after: [b]}, b: {override: merge, command: x, after: [a]}}",
			`1: "after" of service "a" is part of a cycle: a after b after a`,
		},
		{check + "    period: -1s\n", `4: "period" of check "up" must be greater than zero`},
		{check + "    tcp: {port: '80'}\n", `4: "tcp.port" of check "up" must be a number without quotes`},
		{check + "    level: alive\n", `2: check "up" must have exactly one of`},
		{"log-targets: {t: {override: merge, type: loki}}", `1: log target "t" needs a "location"`},
	} {
		_, err := stack(t.text)
		c.Check(err, ErrorMatches, regexp.QuoteMeta("layer0.yaml:"+t.want)+".*", Commentf("%s", t.text))
	}
}

func (*planSuite) TestAllErrorsAreReportedAtOnceAndQuoteNoEnvironmentValue(c *C) {
	_, err := stack("services:\n  a:\n    override: merge\n    comand: x\n" +
		"    environment: {KEY: [secret]}\n    on-failure: boom\n")
	c.Assert(err, FitsTypeOf, Errors{})
	c.Check(err, ErrorMatches, `.*:4: .*"comand".*\n.*:5: .*environment.KEY.*\n.*:6: .*"boom"`)
	c.Check(err.Error(), Not(testutil.Contains), "secret")
}

func (*planSuite) TestPlanErrorPointsAtTheLayerThatSaidIt(c *C) {
	_, err := stack("services:\n  db: {override: merge, command: x}\n"+
		"  web:\n    override: merge\n    command: x\n    requires: [db]\n",
		"services: {db: {override: remove}}")
	c.Check(err, ErrorMatches, `layer0.yaml:6: "requires" of service "web" names service "db".*`)
}

func (*planSuite) TestLimits(c *C) {
	_, err := stack("#" + strings.Repeat("x", MaxLayerSize))
	c.Check(err, ErrorMatches, ".*larger than the limit of 4 MiB")
	_, err = stack(web("summary: &s " + strings.Repeat("x", 1<<16) + ", after: [" + strings.Repeat("*s,", 300) + "]"))
	c.Check(err, ErrorMatches, ".*aliases expand to more than the limit of 16 MiB")
	var targets strings.Builder
	for i := range MaxLogTargets + 1 {
		fmt.Fprintf(&targets, "  t%d: {override: merge, type: loki, location: x}\n", i)
	}
	_, err = stack("log-targets:\n" + targets.String())
	c.Check(err, ErrorMatches, "the plan would have 101 log targets, more than the limit of 100")
}

func (*planSuite) TestMergeRules(c *C) {
	p := mustStack(c,
		web("summary: kept, after: [a, b], kill-delay: 1s, environment: {A: 1, B: 2}, "+
			"ports: {x: 1, y: 2}, ready: {delay: 1s, timeout: 9s}")+
			"log-targets: {t: {override: merge, type: loki, location: x, services: [web, -web]}}",
		"services: {web: {override: merge, summary: '', after: [c, a], kill-delay: 0s, environment: {B: ''}, "+
			"ports: {x: null}, ready: {port: y}}}\n"+
			"log-targets: {t: {override: merge, services: [web]}}")
	service := p.Services["web"]
	c.Check(service.Override, Equals, Replace)
	c.Check(service.Summary, Equals, Text("kept"))
	c.Check(service.After, DeepEquals, []string{"a", "b", "c"})
	c.Check(*service.KillDelay, Equals, time.Duration(0))
	c.Check(service.Environment, DeepEquals, Variables{"A": "1", "B": ""})
	c.Check(service.Ports, HasLen, 1)
	c.Check(p.Configs["web"].Ready.Kind, Equals, ReadyByPort)
	c.Check(p.Configs["web"].Ready.Wait, Equals, 9*time.Second)
	c.Check(p.LogTargets["t"].Services, DeepEquals, Selectors{"-web", "web"})
	c.Check(p.LogTargets["t"].Selects("web"), Equals, true, Commentf("the last selector wins"))
}

func (*planSuite) TestRemove(c *C) {
	const remove = "services: {web: {override: remove}, ghost: {override: remove}}"
	c.Check(len(mustStack(c, web(""), remove).Services), Equals, 0)
	again := mustStack(c, web("user: old"), remove, "services: {web: {override: merge, command: new}}")
	c.Check(again.Configs["web"].Account.User, Equals, "")
}

func (*planSuite) TestAddIsIdempotent(c *C) {
	p := mustStack(c, web("after: [a]"))
	for _, how := range []Placement{{}, {Combine: true}} {
		same, err := p.Add(mustParse(c, "layer0", "# respaced\n"+web("after: [ a ]")), how)
		c.Assert(err, IsNil)
		c.Check(same, Equals, p)
	}
	_, err := p.Add(mustParse(c, "layer0", web("")), Placement{})
	c.Check(err, ErrorMatches, `layer "layer0" already exists`)
}

func (*planSuite) TestCombineWritesNoDefaults(c *C) {
	p := mustStack(c, "checks: {up: {override: merge, threshold: 7, period: 1m, tcp: {port: 1}}}",
		"checks: {up: {override: merge, timeout: 30s}}")
	p, err := p.Add(mustParse(c, "layer1", "checks: {up: {override: merge, level: alive}}"), Placement{Combine: true})
	c.Assert(err, IsNil)
	c.Check(p.CheckConfigs["up"].Threshold, Equals, 7)
	c.Check(p.CheckConfigs["up"].Timeout, Equals, 30*time.Second)
}

func (*planSuite) TestPlacement(c *C) {
	p := new(Plan)
	for _, label := range []string{"dir/a", "top", "new/a", "new/b"} {
		var err error
		p, err = p.Add(mustParse(c, label, ""), Placement{})
		c.Assert(err, IsNil)
	}
	_, err := p.Add(mustParse(c, "dir/b", ""), Placement{})
	c.Check(err, ErrorMatches, `.*needs the "inner" option`)
	p, err = p.Add(mustParse(c, "dir/b", ""), Placement{Inner: true})
	c.Assert(err, IsNil)
	var order []string
	for _, layer := range p.Layers {
		order = append(order, fmt.Sprint(layer.Order, " ", layer.Label))
	}
	c.Check(order, DeepEquals, []string{"1000 dir/a", "1001 dir/b", "2000 top", "3001 new/a", "3002 new/b"})
}

func (*planSuite) TestUnchangedConfigsKeepTheirPointers(c *C) {
	before := mustStack(c, web("on-check-failure: {up: restart}")+"checks: {up: {override: merge, tcp: {port: 1}}}")
	after, err := before.Add(mustParse(c, "more", "services: {db: {override: merge, command: x, ports: {p: 5}}}"),
		Placement{})
	c.Assert(err, IsNil)
	c.Check(after.Configs["web"], Equals, before.Configs["web"])
	c.Check(after.CheckConfigs["up"], Equals, before.CheckConfigs["up"])
}

func (*planSuite) TestPortReferences(c *C) {
	const layer = `
services:
  a:
    override: merge
    command: "x ${ports.http} ${ports.b.http} ${ports.range} ${HOME}"
    ports: {http: 81}
    on-check-failure: {up: ignore}
  b: {override: merge, command: x, ports: {http: 82, range: 90-99/udp, dns: 82/udp}}
checks:
  up: {override: merge, http: {url: "http://localhost:${ports.http}/"}}
`
	p := mustStack(c, layer)
	c.Check(p.Configs["a"].Argv, DeepEquals, []string{"x", "81", "82", "90-99", "${HOME}"})
	c.Check(p.CheckConfigs["up"].Endpoint, Equals, "localhost:81")
	_, err := stack(layer, "services: {c: {override: merge, command: 'x ${ports.http}'}}")
	c.Check(err, ErrorMatches, `.*which services "a" and "b" both declare; write \$\{ports.SERVICE.http\}`)
	_, err = stack(layer, "checks: {c: {override: merge, tcp: {port: '${ports.dns}'}}}")
	c.Check(err, ErrorMatches, `.*refers to the UDP port 82/udp.*`)
}

func (*planSuite) TestArgsLayer(c *C) {
	p := mustStack(c, "services: {web: {override: merge, command: 'serve -x [ --port 80 ]'}}")
	layer, err := ArgsLayer(p.Layers, []ServiceArgs{{"web", []string{"a b"}}})
	c.Assert(err, IsNil)
	c.Check(layer.Services["web"].Command, Equals, Text("serve -x [ 'a b' ]"))
	_, err = ArgsLayer(p.Layers, []ServiceArgs{{Service: "ghost"}})
	c.Check(err, ErrorMatches, `--args names service "ghost", which does not exist`)
}

func (*planSuite) TestOrder(c *C) {
	for _, t := range []struct{ promise, a, b, want string }{
		{"unrelated services wait for nothing", "", "", "a[] b[]"},
		{"after alone is enough to wait", "after: [b]", "", "b[] a[{b false}]"},
		{"before is after, the other way round", "", "before: [a]", "b[] a[{b false}]"},
		{"requires orders where nothing else does", "requires: [b]", "", "b[] a[{b true}]"},
		{"a given order wins over requires", "requires: [b], before: [b]", "", "a[] b[{a false}]"},
		{"a cycle of requires cannot deadlock", "requires: [b]", "requires: [a]", "b[] a[{b true}]"},
		{"unknown names and a service's own name are ignored", "after: [ghost, a]", "", "a[] b[]"},
	} {
		const layer = "services: {a: {override: merge, command: x, %s}, b: {override: merge, command: x, %s}}"
		p := mustStack(c, fmt.Sprintf(layer, t.a, t.b))
		var got []string
		for _, place := range Order([]*Config{p.Configs["b"], p.Configs["a"]}) {
			got = append(got, fmt.Sprintf("%s%v", place.Name, place.Follows))
		}
		c.Check(strings.Join(got, " "), Equals, t.want, Commentf("%s", t.promise))
	}
}

func (*planSuite) TestAPrintedValueReadsBackTheSame(c *C) {
	for _, value := range []string{"\nx", "\n", "\ta\nb", " a\nb", "a\nb\n\n", "\ta", ""} {
		keys := fmt.Sprintf("environment: {V: %q}, description: %[1]q, preflight: %q", value, value+"true")
		second := mustStack(c, printed(c, mustStack(c, web(keys))))
		c.Check(second.Services["web"].Description, Equals, Text(value))
		c.Check(second.Services["web"].Preflight, Equals, Text(value+"true"))
		c.Check(second.Services["web"].Environment["V"], Equals, value)
	}
}
