package plan

import (
	. "gopkg.in/check.v1"
)

type olderSuite struct{}

var _ = Suite(&olderSuite{})

func planWithSecret(c *C, text string) *Plan {
	p, err := planIn(c, NewEnviron([]string{"SECRET=from-the-daemon"}), text)
	c.Assert(err, IsNil)
	return p
}

func (*olderSuite) TestAStopCommandHasThePortsAndVariablesOfTheProcessThatItStops(c *C) {
	const keys = "command: a, stop-command: 'quit ${ports.http} ${V} ${PWD}', "
	old := planWithSecret(c, expanding(keys+"ports: {http: 1}, environment: {V: old}, working-dir: /old"))
	running := old.Configs["web"].With(Contents{})
	p := planWithSecret(c, expanding(keys+"ports: {http: 2}, environment: {V: new}, working-dir: /new"))
	c.Check(p.StopCommandFor(p.Configs["web"], running), DeepEquals, []string{"quit", "1", "old", "/old"})

	// The process has neither the renamed variable nor the renamed port, so its own command is used.
	for _, keys := range []string{"'halt ${W}', environment: {W: new}", "'halt ${ports.db}', ports: {db: 2}"} {
		p = planWithSecret(c, expanding("command: a, stop-command: "+keys))
		c.Check(p.StopCommandFor(p.Configs["web"], running), DeepEquals, []string{"quit", "1", "old", "/old"})
	}
}

func (*olderSuite) TestASavedConfigComesBackWithItsHashAndNoExpandedValue(c *C) {
	p := planWithSecret(c, `
services:
  web:
    override: replace
    command: serve ${SECRET} ${ports.db.sql}
    expand-env: true
    ports: {http: 80}
    on-check-failure: {up: restart}
    files: {/conf: {content: "${SECRET}", expand: true}}
  db: {override: replace, command: db, ports: {sql: 5432}}
checks:
  up: {override: replace, tcp: {port: "${ports.http}"}}
`)
	text, err := p.Configs["web"].Unresolved()
	c.Assert(err, IsNil)
	c.Check(string(text), Not(Matches), "(?s).*from-the-daemon.*")
	restored, err := p.Restore("web", text)
	c.Assert(err, IsNil)
	c.Check(restored.With(Contents{}).Fingerprint(), Equals, p.Configs["web"].With(Contents{}).Fingerprint())
}

const callingEachOther = `
services:
  a: {override: replace, command: "a ${ports.own} ${ports.b.own}", ports: {own: 11}}
  b: {override: replace, command: "b ${ports.own} ${ports.a.own}", ports: {own: 12}}
`

func pinned(c *C, p *Plan, service string, port int) *Plan {
	ports := map[string]*Port{"own": {First: port, Last: port, Protocol: TCP}}
	p, err := p.WithPin(Pin{service, p.Configs[service], ports})
	c.Assert(err, IsNil)
	return p
}

func (*olderSuite) TestAPinMovesOnlyOtherServicesThatHaveNotFailedYet(c *C) {
	p := pinned(c, planWithSecret(c, callingEachOther), "a", 1)
	c.Check(p.Configs["a"].Argv, DeepEquals, []string{"a", "11", "12"})
	c.Check(p.Configs["b"].Argv, DeepEquals, []string{"b", "12", "1"})
	c.Check(pinned(c, p, "b", 2).ChangedSince(p), HasLen, 0)
}

func (*olderSuite) TestAPinEndsWithTheConfigThatFailed(c *C) {
	p := pinned(c, planWithSecret(c, callingEachOther), "a", 1)
	for keys, port := range map[string]string{"kill-delay: 1s": "1", "environment: {FIXED: yes}": "11"} {
		layer, err := Parse("more", "more", []byte("services: {a: {override: merge, "+keys+"}}"))
		c.Assert(err, IsNil)
		next, err := p.Add(layer, Placement{})
		c.Assert(err, IsNil)
		c.Check(next.Configs["b"].Argv[2], Equals, port, Commentf("%s", keys))
	}
}

func (*olderSuite) TestAnOldRevisionFollowsANeighbourThatHasMoved(c *C) {
	old := planWithSecret(c, callingEachOther).Configs["b"].With(Contents{})
	p := planWithSecret(c, `
services:
  a: {override: replace, command: a, ports: {own: 21}}
  b: {override: replace, command: broken, ports: {own: 22}}
`)
	c.Check(p.Repoint(old, func(string) *Config { return nil }).Argv, DeepEquals, []string{"b", "12", "21"})
}
