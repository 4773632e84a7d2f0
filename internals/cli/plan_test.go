package cli

import (
	"fmt"

	. "gopkg.in/check.v1"
)

func (s *cliSuite) TestAddThenReplan(c *C) {
	s.result("/v1/layers", `true`)
	s.reply("/v1/services", 202, `{"type":"async","change":"7"}`)
	s.result("/v1/changes/7/wait", `{"status":"Done"}`)
	path := s.write(c, "web.yaml", "\ufeffsummary: s\r\n")
	added := fmt.Sprintf("Layer \"web\" added successfully from %q\n", path)
	c.Check(pebble("add", "web", path, "--combine", "--replan"), Equals, prints(added))
	c.Check(s.sent(), DeepEquals, []string{
		`POST /v1/layers {"action":"add","format":"yaml","label":"web","layer":"summary: s\n",` +
			`"file":"web.yaml","combine":true}`,
		`POST /v1/services {"action":"replan"}`,
		`GET /v1/changes/7/wait`,
	})
	c.Check(pebble("add", "web", path, "--replan", "--no-wait").stdout, Equals, "7\n")
}

func (s *cliSuite) TestADryRunOnlyPreviews(c *C) {
	s.result("/v1/preview", `{"services":[
		{"name":"db","action":"start","changed":[],"reason":"enabled"},
		{"name":"web","action":"restart","changed":["command","user"]}]}`)
	want := prints(`
Service  Action   Changed        Reason
db       start    -              enabled
web      restart  command, user  -
`)
	c.Check(pebble("replan", "--reread", "--dry-run"), Equals, want)
	c.Check(pebble("add", "l", s.write(c, "l.yaml", "{}"), "--dry-run", "--replan"), Equals, want)
	c.Check(s.sent(), DeepEquals, []string{
		`POST /v1/preview {"reread":true}`,
		`POST /v1/preview {"label":"l","layer":"{}","file":"l.yaml"}`,
	})
}

func (s *cliSuite) TestValidateListsEveryError(c *C) {
	s.write(c, "layers/001-base.yaml", "services:\n  a: {override: replace, command: x}\n")
	c.Check(pebble("validate"), Equals, prints("The layers are valid.\n"))

	const bad = "services:\n  a:\n    override: replace\n    command: x\n    enviroment: {}\n    usr: x\n"
	got := pebble("validate", s.write(c, "bad.yaml", bad))
	c.Check(got.code, Equals, 1)
	c.Check(got.stderr, Matches,
		`.*bad.yaml:5: .*"environment".*\n.*bad.yaml:6: .*\nerror: found 2 problems in the layers\n`)
	c.Check(s.sent(), HasLen, 0)
}
