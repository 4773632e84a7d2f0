package tests

import (
	"strings"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// variablesSuite tests variables in keys other than "command", PWD, TZ, and the warnings about layers
// and env files.
type variablesSuite struct{ fixture }

var _ = suite(&variablesSuite{})

func (s *variablesSuite) TestSettingsSurviveARestartAsWritten(c *C) {
	d := s.newDaemon(c, "")
	d.env = append(d.env, "STAGE=live", "PERIOD=20ms")
	d.write("live.env", "MARK=found")
	d.start("--persist-layers").add("job", `
		services:
		  job:
		    override: replace
		    type: oneshot
		    startup: enabled
		    expand-env: true
		    command: sh -c 'echo $MARK >>$WORK/runs'
		    every: ${PERIOD}
		    env-files: ["$WORK/${STAGE}.env"]`)
	written := d.cli("plan")
	c.Check(written, Contains, "every: ${PERIOD}")
	c.Assert(d.stop(), Equals, 0)

	d.start("--persist-layers").until("it has run twice", func() bool { return len(d.lines("runs")) >= 2 })
	c.Check(d.lines("runs")[0], Equals, "found")
	c.Check(d.cli("plan"), Equals, written)
}

func (s *variablesSuite) TestPWDNamesTheWorkingDirectory(c *C) {
	// A shell would correct PWD, so these commands use no shell, and copy the environment that they were given.
	d := s.newDaemon(c, `
		services:
		  relative: {override: replace, type: oneshot, working-dir: app, command: cp /proc/self/environ ../relative}
		  declared:
		    override: replace
		    type: oneshot
		    working-dir: $WORK/app
		    environment: {PWD: /mine}
		    command: cp /proc/self/environ ../declared
		  plain: {override: replace, type: oneshot, command: cp /proc/self/environ plain}
		checks:
		  copy: {override: replace, exec: {working-dir: $WORK/app, command: cp /proc/self/environ ../check}}`)
	d.env = append(d.env, "PWD=/stale")
	d.write("app/file", "")
	d.beneath("env", "-C", d.work).start().do(d.Start(d.ctx, "relative", "declared", "plain"))
	d.refresh("copy")
	app := d.path("app")
	for file, want := range map[string]string{"relative": app, "declared": "/mine", "plain": "/stale", "check": app} {
		c.Check("\x00"+d.read(file), Contains, "\x00PWD="+want+"\x00", Commentf("%s", file))
	}
	c.Check(d.cli("exec", "-w", app, "--", "printenv", "PWD"), Equals, app+"\n")
	c.Check(d.cli("exec", "--context", "relative", "--", "printenv", "PWD"), Equals, app+"\n")
	c.Check(d.cli("exec", "--context", "declared", "--", "printenv", "PWD"), Equals, "/mine\n")
}

const cronJob = "services: {job: {override: replace, type: oneshot, startup: enabled, command: id, cron: 0 7 * * *}}"

func (s *variablesSuite) TestZonesNeedNoFiles(c *C) {
	needRoot(c)
	d := s.newDaemon(c, cronJob)
	d.env = append(d.env, "TZ=Asia/Tokyo", "GOROOT="+d.work)
	d.inNamespaces("--mount", "[ ! -d /usr/share/zoneinfo ] || mount -t tmpfs none /usr/share/zoneinfo")
	d.start().settle()
	c.Check(d.service("job").NextRun.UTC().Format(time.TimeOnly), Equals, "22:00:00")
	c.Check(d.log(), Not(Contains), "time zone")
}

func (s *variablesSuite) TestABadZoneIsWarnedOfOnceAJobNeedsIt(c *C) {
	const warning = `cannot load the time zone "JST-9"`
	d := s.newDaemon(c, strings.Replace(cronJob, "cron: ", "cron: CRON_TZ=UTC ", 1))
	d.env = append(d.env, "TZ=JST-9")
	d.cli("validate", "--strict", d.dir)
	d.start().add("local", cronJob)
	d.untilWarned(warning)
	d.add("more", strings.Replace(cronJob, "job:", "other:", 1))
	c.Assert(d.stop(), Equals, 0)
	c.Check(strings.Count(d.log(), warning), Equals, 1)

	d.write("pebble/layers/001-base.yaml", cronJob)
	_, stderr, code := d.tryCLI("validate", "--strict", d.dir)
	c.Check(stderr, Contains, warning)
	c.Check(code, Equals, 1)
	c.Assert(d.start().stop(), Equals, 0)
	c.Check(strings.Count(d.log(), warning), Equals, 2)
}

func (s *variablesSuite) TestTheDaemonLogsEachWarningOnce(c *C) {
	d := s.run(c, "services: {boot: {override: replace, command: a && b}}")
	d.add("added", "services: {added: {override: replace, command: a | b}, boot: {override: merge, user: app}}")
	d.write("pebble/layers/002-more.yaml", "services: {reread: {override: replace, command: a >> b}}")
	d.cli("replan", "--reread")
	d.cli("replan", "--reread")
	_, stderr, _ := d.tryCLI("validate", d.dir)
	c.Assert(d.stop(), Equals, 0)
	for _, name := range []string{"boot", "added", "reread"} {
		c.Check(strings.Count(d.log(), `"command" of service "`+name+`" has`), Equals, 1, Commentf("%s", name))
	}
	c.Check(stderr, Contains, `001-base.yaml:1: "command" of service "boot" has "&&"`)
}

func (s *variablesSuite) TestAReferenceInAnEnvFileIsWarnedOfOnce(c *C) {
	const shared = "env-files: [$WORK/env]"
	d := s.newDaemon(c, "services:"+recorder("web", "$URL", shared)+idler("db", shared))
	d.write("env", "HOST=db\nURL=SECRET-${HOST}\n")
	d.start().settle().untilSeen("web", "SECRET-${HOST}")
	d.untilWarned(d.path("env") + `:2: the value of "URL"`)

	d.write("env", "# moved down\nHOST=db\nURL=SECRET-${HOST}\nNEXT=$URL\n")
	d.replan()
	d.untilWarned(`:4: the value of "NEXT"`)
	c.Check(must(d.Notices(d.ctx, client.NoticeFilter{Types: []client.NoticeType{client.NoticeWarning}}))(c), HasLen, 2)
	c.Assert(d.stop(), Equals, 0)
	c.Check(strings.Count(d.log(), `the value of "URL"`), Equals, 1)
	c.Check(d.log(), Not(Contains), "SECRET")
}
