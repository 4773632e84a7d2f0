package plan

import (
	"fmt"
	"strings"

	. "gopkg.in/check.v1"
)

func (*planSuite) TestExtensionKeysHoldAnchorsAndAreDropped(c *C) {
	layer, err := Parse("a", "a", []byte(`
x-base: &base {override: replace, command: one}
x-: [any, {thing: 1}]
x-loop: &loop [*loop]
services:
  x-a: {<<: *base, environment: {x-b: c}}
`))
	c.Assert(err, IsNil)
	plain, err := Parse("a", "a", []byte("services: {x-a: {override: replace, command: one, environment: {x-b: c}}}"))
	c.Assert(err, IsNil)
	c.Check(layer.Document, DeepEquals, plain.Document)
}

func (*planSuite) TestOnlyTopLevelExtensionKeysAreIgnored(c *C) {
	for text, want := range map[string]string{
		"xa: 1":             `.*the layer has unknown key "xa".*`,
		"X-a: 1":            `.*the layer has unknown key "X-a".*`,
		"x-a: 1\nx-a: 2":    `.*the layer has the key "x-a" twice.*`,
		"pairing: {x-a: 1}": `.*"pairing" has unknown key "x-a".*`,
		web("x-a: 1"):       `.*service "web" has unknown key "x-a".*`,
		"x-a: &a {override: merge, bad: 1}\nservices: {web: *a}": `.*:1: service "web" has unknown key "bad".*`,
	} {
		_, err := stack(text)
		c.Check(err, ErrorMatches, want)
	}
}

func (*planSuite) TestAliasesOfExtensionKeysAreBounded(c *C) {
	bomb := "x-0: &m0 {override: merge}\n"
	for i := range 12 {
		bomb += fmt.Sprintf("x-%d: &m%[1]d {<<: [%s]}\n", i+1, strings.Repeat(fmt.Sprintf("*m%d,", i), 10))
	}
	_, err := stack(bomb)
	c.Check(err, IsNil)
	_, err = stack(bomb + "services: {web: *m12}")
	c.Check(err, ErrorMatches, ".*aliases expand to more than the limit of 16 MiB")
}
