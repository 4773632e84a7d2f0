package plan

import (
	"regexp"
	"time"

	. "gopkg.in/check.v1"
)

// proxySuite tests the key "proxy", and what a reference to a proxied port means in each place.
type proxySuite struct{}

var _ = Suite(&proxySuite{})

const proxiedLayer = `
services:
  web:
    override: replace
    command: serve --port ${ports.http} --public ${ports.web.http} --admin ${ports.admin} --again ${PORT}
    expand-env: true
    environment: {PORT: "${ports.http}"}
    preflight: test ${ports.http}
    stop-command: halt ${ports.http}
    files:
      /etc/web.conf: {content: "${ports.http} ${PORT} ${ports.web.http}", expand: true}
    ports: {http: "10.0.0.1:8080", admin: 9000}
    proxy: {http: {mode: http}}
    on-check-failure: {by-http: restart, by-tcp: restart, by-exec: restart}
  client:
    override: replace
    command: call ${ports.http}
checks:
  by-http: {override: replace, http: {url: "http://localhost:${ports.http}/", headers: {Host: "x:${ports.http}"}}}
  by-tcp: {override: replace, tcp: {port: "${ports.http}"}}
  by-exec: {override: replace, exec: {command: "probe ${ports.http}", service-context: web}}
  unbound: {override: replace, http: {url: "http://localhost:${ports.http}/"}}
`

var portsOfOneProcess = &PrivatePorts{Service: "web", Numbers: map[string]int{"http": 20001}}

func (*proxySuite) TestOnlyTheServiceItselfGetsThePrivatePort(c *C) {
	p := mustStack(c, proxiedLayer)
	revision := p.Configs["web"].With(Contents{})
	c.Assert(revision.Err, IsNil)
	filled := revision.At(portsOfOneProcess).Filled()
	c.Check(filled.Argv, DeepEquals,
		[]string{"serve", "--port", "20001", "--public", "8080", "--admin", "9000", "--again", "20001"})
	c.Check(filled.Environment, DeepEquals, map[string]string{"PORT": "20001"})
	c.Check(filled.Preflight, DeepEquals, []string{"test", "20001"})
	c.Check(filled.StopCommand, DeepEquals, []string{"halt", "20001"})
	c.Check(filled.Files[0].Data, Equals, "20001 20001 8080")

	c.Check(revision.At(portsOfOneProcess).Hash, Equals, revision.Hash)
	c.Check(revision.Environment["PORT"], Equals, "8080")
	c.Check(p.Configs["client"].Argv, DeepEquals, []string{"call", "8080"})
}

func (*proxySuite) TestOnlyTheChecksThatTheServiceNamesProbeThePrivatePort(c *C) {
	p := mustStack(c, proxiedLayer)
	processes := []*PrivatePorts{portsOfOneProcess}
	at := func(name string) *CheckConfig { return p.CheckConfigs[name].At(0, processes) }
	c.Check(at("by-http").HTTP.URL, Equals, "http://localhost:20001/")
	c.Check(at("by-http").HTTP.Headers["Host"], Equals, "x:20001")
	c.Check(at("by-http").Endpoint, Equals, "localhost:20001")
	c.Check(at("by-tcp").Endpoint, Equals, "localhost:20001")
	c.Check(at("by-exec").Exec.Argv, DeepEquals, []string{"probe", "20001"})
	c.Check(at("unbound").Endpoint, Equals, "localhost:8080")

	revision := p.Configs["web"].With(Contents{})
	c.Check(revision.EnvironmentAt(0, processes)["PORT"], Equals, "20001")
	c.Check(revision.EnvironmentAt(0, nil)["PORT"], Equals, "8080")
}

func (*proxySuite) TestFilesThatNameAPrivatePortDifferForEachProcess(c *C) {
	other := &PrivatePorts{Service: "web", Numbers: map[string]int{"http": 20002}}
	revision := mustStack(c, proxiedLayer).Configs["web"].With(Contents{})
	c.Check(revision.At(portsOfOneProcess).SameFiles(revision.At(portsOfOneProcess)), Equals, true)
	c.Check(revision.At(portsOfOneProcess).SameFiles(revision.At(other)), Equals, false)

	const plainFile = "services: {web: {override: merge, files: {/etc/web.conf: {content: plain}}}}"
	revision = mustStack(c, proxiedLayer, plainFile).Configs["web"].With(Contents{})
	c.Check(revision.At(portsOfOneProcess).SameFiles(revision.At(other)), Equals, true)
}

func (*proxySuite) TestANewStopCommandGetsTheOldProcesssPrivatePort(c *C) {
	process := mustStack(c, proxiedLayer).Configs["web"].With(Contents{}).At(portsOfOneProcess)
	p := mustStack(c, proxiedLayer, `services: {web: {override: merge, stop-command: "quit ${PORT} ${ports.http}"}}`)
	c.Check(p.StopCommandFor(p.Configs["web"], process), DeepEquals, []string{"quit", "20001", "20001"})
}

func (*proxySuite) TestAnUnchangedProxiedServiceKeepsItsConfigAndChecks(c *C) {
	p := mustStack(c, proxiedLayer)
	next, err := p.Add(mustParse(c, "more", "services: {more: {override: replace, command: run}}"), Placement{})
	c.Assert(err, IsNil)
	c.Check(next.ChangedSince(p), DeepEquals, []string{"more"})
	c.Check(changedNames(next.CheckConfigs, p.CheckConfigs), HasLen, 0)
}

func (*proxySuite) TestAMergeChangesSingleKeysAndNullRemovesAnEntry(c *C) {
	p := mustStack(c, proxiedLayer, "services: {web: {override: merge, proxy: {http: {wait: 1s}}}}")
	c.Check(p.Configs["web"].Proxies[0].Mode, Equals, ProxyHTTP)
	c.Check(p.Configs["web"].Proxies[0].Wait, Equals, time.Second)
	c.Check(p.Layers[0].Services["web"].Proxy["http"].Wait, IsNil)

	p = mustStack(c, proxiedLayer, "services: {web: {override: merge, proxy: {http: null}}}")
	c.Check(p.Configs["web"].Proxies, HasLen, 0)
}

const proxiesHTTP = `environment: {PORT: "${ports.http}"}, ports: {http: 8080}, proxy: {http: {mode: http}}, `

func (*proxySuite) TestAProxiedServiceAlwaysWaitsForItsPrivatePorts(c *C) {
	for keys, want := range map[string]Readiness{
		"":                               {Kind: ReadyByProxy, Wait: 25 * time.Second},
		"ready: {timeout: 1m}":           {Kind: ReadyByProxy, Wait: time.Minute},
		"ready: {port: http}":            {Kind: ReadyByProxy, Wait: 25 * time.Second},
		`ready: {port: "${ports.http}"}`: {Kind: ReadyByProxy, Wait: 25 * time.Second},
		"ready: {delay: 35s}":            {Kind: ReadyByProxy, Wait: time.Minute, Delay: 35 * time.Second},
	} {
		p := mustStack(c, web(proxiesHTTP+"update: {order: start-first}, "+keys))
		c.Check(p.Configs["web"].Ready, Equals, want, Commentf("%s", keys))
	}
}

func (*proxySuite) TestASourceMustTellTheServiceItsPrivatePort(c *C) {
	const keys = "ports: {http: 8080}, proxy: {http: {mode: tcp}}, files: {/conf: {source: /source, expand: true}}"
	config := mustStack(c, web(keys)).Configs["web"]
	with := func(text string) error {
		return config.With(Contents{Sources: map[string][]CopiedFile{"/conf": {{Data: text}}}}).Err
	}
	c.Check(with("listen ${ports.http}"), IsNil)
	c.Check(with("listen ${ports.web.http}"), ErrorMatches, `"proxy.http" .* never told which.*`)
}

func (*proxySuite) TestRefusals(c *C) {
	const checks = `
checks:
  public: {override: replace, http: {url: "http://localhost:8080/"}}
  elsewhere: {override: replace, exec: {command: test}}`
	const fixed = "ports: {http: 8080}, proxy: {http: {mode: tcp, to: "
	for keys, want := range map[string]string{
		"proxy: {http: {mode: http}}":                     `not one of the service's own "ports"`,
		"ports: {http: 80}, proxy: {http: {mode: http}}":  `put ${ports.http} in its "command"`,
		"ports: {http: 80}, proxy: {http: {to: 81}}":      `needs a "mode"`,
		"ports: {http: 80}, proxy: {http: {mode: https}}": `must be http or tcp, not "https"`,
		"ports: {p: 53/udp}, proxy: {p: {mode: tcp}}":     "needs a TCP port",
		"ports: {p: 1-2}, proxy: {p: {mode: tcp}}":        "needs a single port",

		fixed + "0}}":             "must be a port from 1 to 65535",
		fixed + "8080}}":          "must differ from every declared port",
		fixed + "81, wait: -1s}}": "must not be negative",
		fixed + "81}}, update: {order: start-first}":     `cannot stand beside "start-first"`,
		proxiesHTTP + "listen: [http]":                   `is under "listen" too`,
		proxiesHTTP + "type: oneshot":                    "does not apply to a oneshot",
		proxiesHTTP + "drain-timeout: -1s":               "must not be negative",
		proxiesHTTP + "ready: {port: 8080}":              "would prove nothing",
		proxiesHTTP + "ready: {check: public}":           "would never pass",
		proxiesHTTP + "update: {max-errors: 10}":         "must be a percentage",
		proxiesHTTP + "update: {max-errors: 101%}":       "must be a percentage",
		proxiesHTTP + "update: {max-errors: 10%}":        `needs "update.on-failure: rollback"`,
		"update: {on-failure: rollback, max-errors: 1%}": `needs a port under "proxy" with "mode: http"`,

		proxiesHTTP + "ready: {check: elsewhere}, update: {order: start-first}": "as the old process could answer",
	} {
		_, err := stack(web(keys) + checks)
		c.Check(err, ErrorMatches, "layer0.yaml:1: .*"+regexp.QuoteMeta(want)+".*", Commentf("%s", keys))
	}
}

func (*proxySuite) TestATCPCheckOnThePublicPortIsRefused(c *C) {
	_, err := stack(web(proxiesHTTP) + "\nchecks: {up: {override: replace, tcp: {port: \"${ports.http}\"}}}")
	c.Check(err, ErrorMatches, `.*would prove nothing: port 8080 is under "proxy".*`)
}

func (*proxySuite) TestADrainTimeoutWithNoProxyIsWarnedOf(c *C) {
	c.Check(mustStack(c, web("drain-timeout: 1m")).Warnings(), ErrorMatches, `.*has no effect without "proxy".*`)
}
