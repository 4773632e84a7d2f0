package plan

import (
	"fmt"
	"regexp"
	"strings"

	. "gopkg.in/check.v1"
)

type replicasSuite struct{}

var _ = Suite(&replicasSuite{})

func revisionOfWeb(c *C, keys string) *Revision {
	return mustStack(c, "services: {web: {override: replace, "+keys+"}}").Configs["web"].With(Contents{})
}

func (*replicasSuite) TestEachCopyGetsItsNumber(c *C) {
	const keys = `replicas: 12, command: "run -n ${replica}", environment: {ID: "w-${replica}"}, ` +
		`working-dir: "/srv/${replica}", stop-command: "halt ${replica}"`
	for _, expansion := range []string{"", ", expand-env: true"} {
		filled := revisionOfWeb(c, keys+expansion).AsCopy(11).Filled()
		c.Check(filled.Argv, DeepEquals, []string{"run", "-n", "11"})
		c.Check(filled.StopCommand, DeepEquals, []string{"halt", "11"})
		c.Check(filled.Environment["ID"], Equals, "w-11")
		c.Check(filled.WorkingDir, Equals, "/srv/11")
	}
	escaped := revisionOfWeb(c, `replicas: 3, expand-env: true, command: "run $${replica} ${replica:-9}"`)
	c.Check(escaped.AsCopy(2).Filled().Argv, DeepEquals, []string{"run", "${replica}", "2"})
	c.Check(revisionOfWeb(c, `command: "run ${replica}"`).Filled().Argv, DeepEquals, []string{"run", "${replica}"})
}

func (*replicasSuite) TestTheHashChangesOnlyIfSomeCopyWouldNotice(c *C) {
	hash := func(keys string) string { return revisionOfWeb(c, keys).Hash }
	c.Check(hash("command: run, replicas: 2"), Equals, hash("command: run"))
	const numbered = `command: "run ${replica}"`
	c.Check(hash(numbered+", replicas: 2"), Equals, hash(numbered+", replicas: 5"))
	c.Check(hash(numbered+", replicas: 2"), Not(Equals), hash("command: run 0, replicas: 2"))
	c.Check(hash(numbered+", replicas: 2"), Not(Equals), hash(numbered))
}

func (*replicasSuite) TestWhichChecksTellCopiesApart(c *C) {
	for probe, want := range map[string]string{
		`http: {url: "http://localhost:90${replica}/"}`:                  "localhost:907",
		`tcp: {port: "90${replica}"}`:                                    "localhost:907",
		`exec: {command: "test ${replica}"}`:                             "test 7",
		`exec: {command: "kill -0 $MAINPID"}`:                            "kill -0 $MAINPID",
		`exec: {command: "test", service-context: web, working-dir: /w}`: "test",
		`exec: {command: "test"}`:                                        "",
		`tcp: {port: 90}`:                                                "",
	} {
		service := web(`replicas: 8, environment: {ID: "${replica}"}, on-check-failure: {up: restart}`)
		p := mustStack(c, service, "checks: {up: {override: replace, "+probe+"}}")
		check := p.CheckConfigs["up"]
		c.Check(check.TellsCopiesApart("web"), Equals, want != "", Commentf(probe))
		c.Check(p.Warnings(), HasLen, 0)
		if filled := check.At(7, nil); want != "" && filled.Exec != nil {
			c.Check(strings.Join(filled.Exec.Argv, " "), Equals, want)
		} else if want != "" {
			c.Check(filled.Endpoint, Equals, want)
		}
	}
}

func (*replicasSuite) TestWhatCannotWorkIsRefused(c *C) {
	const proxied = `replicas: 2, ports: {p: 80}, environment: {P: "${ports.p}"}, `
	for keys, want := range map[string]string{
		"replicas: 0":                  "a whole number from 1 to 256",
		"replicas: 257":                "a whole number from 1 to 256",
		"replicas: 2.5":                "a whole number from 1 to 256",
		`replicas: "${N}"`:             `needs "expand-env: true"`,
		"replicas: 2, type: oneshot":   "does not apply to a oneshot",
		"replicas: 2, ports: {p: 80}":  `must be under "listen" or "proxy" for "replicas"`,
		"memory-limit: 512":            "a whole size from 1MiB up",
		"memory-limit: 99999999999GiB": "a whole size from 1MiB up",
		"watchdog: 1ms":                "must be at least 100ms",
		"max-lifetime: -1h":            "must be at least 100ms",
		"watchdog: 1s, type: oneshot":  "does not apply to a oneshot",
		"success-codes: [0, 256]":      "an exit code from 0 to 255",
		"success-codes: [0, SIGTERM]":  "an exit code from 0 to 255",

		`replicas: 2, working-dir: "/${replica}", watch: [conf]`: `each copy has its own "working-dir"`,
		proxied + "proxy: {p: {mode: tcp, to: 81}}":              `cannot stand beside several "replicas"`,

		proxied + `proxy: {p: {mode: tcp}}, files: {/c: {content: "${P}", expand: true}}`: `are shared by all`,
	} {
		c.Check(stackError(web(keys)), ErrorMatches, "(?s).*"+regexp.QuoteMeta(want)+".*", Commentf(keys))
	}
}

func (*replicasSuite) TestTheLimitsOnAllCopiesTogether(c *C) {
	chain := func(services int, order string) string {
		text := "services:"
		for i := range services {
			text += fmt.Sprintf("\n  s%d: {override: replace, command: run, replicas: 256, %s: [s%d]}", i, order, i+1)
		}
		return text
	}
	c.Check(stackError(chain(40, "groups")), ErrorMatches, ".*10240 copies of services, more than the limit.*")
	c.Check(stackError(chain(17, "after")), ErrorMatches, ".*1048576 pairs of copies in order, more than the limit.*")
	mustStack(c, chain(16, "after"))
}

func (*replicasSuite) TestSuccessCodesMergeAndSurviveSaving(c *C) {
	p := mustStack(c, web("success-codes: [0], replicas: 3, memory-limit: 2GiB"),
		"services: {web: {override: merge, success-codes: [143]}}")
	text, err := p.Configs["web"].Unresolved()
	c.Assert(err, IsNil)
	config, err := p.Restore("web", text)
	c.Assert(err, IsNil)
	for code, want := range map[int]bool{0: true, 143: true, 1: false} {
		c.Check(config.IsSuccess(code), Equals, want)
	}
	c.Check(config.Replicas, Equals, 3)
	c.Check(config.MemoryLimit, Equals, int64(2<<30))
}

// stackError returns why a layer is refused, by itself or as a plan.
func stackError(text string) error {
	layer, err := Parse("a", "a.yaml", []byte(text))
	if err == nil {
		_, err = new(Plan).Restack([]*Layer{layer})
	}
	return err
}
