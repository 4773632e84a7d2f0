package cli

import (
	"strings"

	. "gopkg.in/check.v1"
)

func (s *cliSuite) TestIdentityFilesAsPeopleSaveThem(c *C) {
	s.result("/v1/identities", `null`)
	const clean = "identities:\n  bob:\n    access: read\n    local: {user-id: 42}\n    comment: ignored\n"
	for _, text := range []string{
		clean, "---\n" + clean + "\n\n", clean + "---\n", "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
	} {
		path := s.write(c, "ids.yaml", text)
		c.Check(pebble("add-identities", "--from", path), Equals, prints("Added 1 new identity.\n"))
		c.Check(s.sent(), DeepEquals, []string{
			`POST /v1/identities {"action":"add","identities":{"bob":{"access":"read","local":{"user-id":42}}}}`,
		})
	}
}

func (s *cliSuite) TestIdentityFileErrorsGiveTheLine(c *C) {
	for text, want := range map[string]string{
		"":                                    `it has no identities .*`,
		"identities: [a]":                     `line 1: expected a map of keys and values`,
		"identities:\n\ta:":                   `line 2: invalid YAML: the line is indented with a tab; use spaces`,
		"identities:\n  a:\n  a:":             `line 3: mapping key "a" already defined at line 2`,
		"identities:\n  a:":                   `line 2: identity "a" must not be null`,
		"identities:\n  a:\n    access: king": `line 2: identity "a" has invalid access "king": .*`,
		"identities:\n  a: {access: read}":    `line 2: identity "a" must have at least one of .*`,
		"identities:\n  a:\n    basic: s3cr":  `identity "a": line 3: expected a map of keys and values`,
		"identities: {}\n---\nidentities: {}": `line 2: a second YAML document .*`,

		"identities:\n  a:\n    basic: {password: [s3cr]}": `identity "a": line 3: expected a single value`,
		"identities:\n  a:\n    access: {a: s3cr}":         `identity "a": line 3: expected a single value`,
		"s3cr": `line 1: expected a map of keys and values`,

		"identities:\n  a: {access: read, local: {user-id: 1.5}}": `line 2: identity "a" ` +
			`must have a "user-id" .*, not "1.5"`,
	} {
		got := pebble("add-identities", "--from", s.write(c, "ids.yaml", text))
		c.Check(got.stderr, Matches, `error: cannot read identities from ".*ids.yaml": `+want+"\n")
	}
	c.Check(s.sent(), HasLen, 0)
}
