package plan

import (
	"fmt"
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
	const onTrial = "\nservices: {web: {override: merge, command: web, on-check-failure: {c: restart}, update: {on-failure: rollback}}}"
	for layer, want := range map[string]string{
		check("tcp: {port: 80}") + onTrial:                   "",
		check("tcp: {port: 80}, period: 30s") + onTrial:      `.*"update.monitor" of service "web" is 1m0s, but check "c" can take 1m59s .*`,
		check("tcp: {port: 80}, period: 20s") + onTrial:      ".* can take 1m19s .*",
		check("tcp: {port: 80}, start-period: 5m") + onTrial: ".* can take 5m29s .*",
		check("tcp: {port: 80}, start-period: 5m") + strings.Replace(onTrial, "command", "ready: {check: c}, command", 1): "",

		check("http: {url: 'HTTPS://u:SECRET@[::1]:8/?a=b', headers: {X-A: b}}"): "",
		check("http: {url: 'http://:8080'}"):                                     "",
		check("http: {url: 'localhost:80/health'}"):                              `.*:1: "http.url" of check "c" does not begin with http:// or https://`,
		check("http: {url: 'SECRET:x@db/health'}"):                               ".* does not begin with .*",
		check("http: {url: 'ftp://db/'}"):                                        ".* does not begin with .*",
		check("http: {url: 'http:///health'}"):                                   ".* has no host",
		check("http: {url: 'http://u:SECRET/@db/'}"):                             ".* is malformed.*",
		check("http: {url: 'http://db:65536/'}"):                                 ".* has no valid port.*",
		check("http: {url: 'http://db/', headers: {'a b': c}}"):                  `.* has the key "a b".*`,
		check(`http: {url: 'http://db/', headers: {A: "SECRET\n"}}`):             ".* has a line break.*",
		check("tcp: {port: 80, host: '::1'}"):                                    "",
		check("tcp: {port: 80, host: db-1.example.}"):                            "",
		check("tcp: {port: 80, host: '[::1]'}"):                                  `.*"tcp.host" .* no brackets.*`,
		check("tcp: {port: 80, host: 'db:80'}"):                                  `.*"tcp.host" .*`,
		check("tcp: {port: 70000}"):                                              ".* is not from 1 to 65535",
		check("tcp: {port: 80}, timeout: -1s"):                                   ".* every probe times out",
		target("type: loki, location: 'http://loki/', labels: {_a1: b}"):         "",
		target("type: loki, location: 'loki:3100'"):                              `.*"location" of log target "t" does not begin .*`,
		target("type: loki, location: 'http://loki/', labels: {app-name: b}"):    `.*"labels.app-name" .* Loki refuses.*`,
		target("type: loki, location: 'http://loki/', labels: {1a: b}"):          ".* Loki refuses.*",
		target("type: opentelemetry, location: 'http://o/', labels: {a.b: c}"):   "",
		target("type: syslog, location: 'udp://s:514'"):                          "",
		target("type: syslog, location: 'tcp://s'"):                              ".* has no port",
		target("type: syslog, location: 'tcp://s:514', ca-file: /ca"):            ".* without TLS",

		"log-targets: {t: {override: merge, type: loki, location: none, services: [-all]}}": "",
	} {
		got := mustStack(c, layer).Warnings().Error()
		c.Check(got, Matches, want, Commentf("%s", layer))
		c.Check(got, Not(Matches), "(?is).*secret.*")
	}
}

func (*warningsSuite) TestTrustMergesKeyByKey(c *C) {
	p := mustStack(c, "checks: {c: {override: merge, http: {url: 'https://db/', ca-file: /ca, insecure: true}}}",
		"checks: {c: {override: merge, http: {insecure: false}}}")
	c.Check(p.CheckConfigs.Get("c").HTTP.Trust, DeepEquals, Trust{CAFile: "/ca", Insecure: new(false)})
	_, err := Parse("a", "a", []byte("log-targets: {t: {override: merge, ca-file: ca.pem}}"))
	c.Check(err, ErrorMatches, `.*"ca-file" of log target "t" needs an absolute path.*`)
}
