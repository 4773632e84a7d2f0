package tests

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strings"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// environSuite tests what a service inherits from the daemon: variables, groups, limits and the umask.
type environSuite struct{ fixture }

var _ = suite(&environSuite{})

// withoutProc hides /proc from the daemon. If through is not empty, it is a wrapper command for the daemon.
func (d *daemon) withoutProc(through string) *daemon {
	needRoot(d.c)
	return d.inNamespaces("--mount", `mount -t tmpfs none /proc; set -- `+through+` "$@"`)
}

func (s *environSuite) TestExpandEnv(c *C) {
	port := freePort(c)
	d := s.newDaemon(c, `
		services:
		  web:
		    override: replace
		    startup: enabled
		    expand-env: true
		    command: sh -c 'printf "%s\n" "$@" $PWD $${LEFT:-shell} >out; exec sleep 600'
		      sh ${WORKERS} ${TITLE} ${ports.http} ${COLOUR}
		    working-dir: ${HOME}/${COLOUR}
		    env-files: [$WORK/env]
		    environment: {WORKERS: "${WORKERS:-2}", TITLE: "${TITLE:-none}"}
		    ports: {http: "${PORT:-80}"}
		    ready: {delay: 10ms}`)
	d.env = append(d.env, "TITLE=two ${WORDS}", fmt.Sprint("PORT=", port))
	d.write("env", "COLOUR=red")
	d.write("red/out", "")
	d.write("blue/out", "")
	d.start().settle().until("it has run", func() bool { return len(d.lines("red/out")) == 6 })
	c.Check(d.lines("red/out"), DeepEquals,
		[]string{"2", "two ${WORDS}", fmt.Sprint(port), "red", d.path("red"), "shell"})
	c.Check(d.cli("plan")+d.log(), Not(Contains), "two")

	d.write("env", "")
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, "uses the variable COLOUR, which is not set")
	c.Check(d.service("web").Current, Equals, client.ServiceActive)
	d.write("env", "COLOUR=blue\nWORKERS=8")
	d.replan()
	d.until("it has run again", func() bool { return strings.HasPrefix(d.read("blue/out"), "8\n") })

	const unset = "services: {api: {override: replace, expand-env: true, command: 'serve ${NOWHERE}'}}"
	c.Check(d.tryAdd("unset", unset), ErrorMatches,
		`.*"command" of service "api" uses the variable NOWHERE, which is not set`)
	_, stderr, code := d.tryCLI("validate", d.write("unset.yaml", unset))
	c.Check(code, Equals, 0)
	c.Check(stderr, Contains, "NOWHERE, which is not set here")
}

func (s *environSuite) TestEnabledIf(c *C) {
	d := s.newDaemon(c, `
		services:
		  wanted: {override: replace, command: sleep 600, ready: {delay: 10ms}, enabled-if: WANTED}
		  declined: {override: replace, command: sleep 600, startup: enabled, enabled-if: DECLINED}
		  unset: {override: replace, command: "sleep ${TIME}", expand-env: true, enabled-if: TIME}`)
	d.env = append(d.env, "WANTED=yes", "DECLINED=Off")
	d.start().settle().replan()
	c.Check(d.cli("services"), Matches,
		`(?s).*declined +disabled +inactive.*unset +disabled +inactive.*wanted +enabled +active.*`)
	c.Check(d.statusText(), Not(Contains), "TIME")
	c.Check(d.service("unset").Notes, HasLen, 0)
	c.Check(d.try(d.Start(d.ctx, "unset")).Err, Contains, "uses the variable TIME, which is not set")
}

// report runs a job with the given keys. It returns what the job's shell expands script to, or why the
// job failed.
func (d *daemon) report(keys, script string) string {
	command := "sh -c 'echo " + script + " >$WORK/report'"
	layer := fmt.Sprintf("services: {job: {override: replace, type: oneshot, command: %q, %s}}", command, keys)
	// The port's number serves only to make the label unique.
	d.add(fmt.Sprint("job", freePort(d.c)), layer)
	defer os.Remove(d.path("report"))
	return d.try(d.Start(d.ctx, "job")).Err + strings.TrimSpace(d.read("report"))
}

// checkLimitsAndUmask checks that a job gets the limits and umask that it asks for, and that the next
// job does not.
func (d *daemon) checkLimitsAndUmask() {
	const script = "$(ulimit -Sn) $(ulimit -Hn) $(ulimit -c) $(umask)"
	usual := d.report("", script)
	d.c.Check(d.report(`limits: {nofile: "100:200", core: 0}, umask: "027"`, script), Equals, "100 200 0 0027")
	d.c.Check(d.report("", script), Equals, usual)
}

func (s *environSuite) TestAsRoot(c *C) {
	needRoot(c)
	nobody := must(user.Lookup("nobody"))(c)
	d := s.newDaemon(c, "").inNamespaces("--mount", "mount --bind $WORK/group /etc/group")
	d.write("group", "staff:x:4001:nobody\nother:x:4002:\n")
	d.start().checkLimitsAndUmask()
	c.Check(d.report("user: nobody, groups: [other, 4003]", "$(id -G)"), Equals, nobody.Gid+" 4002 4003")
	c.Check(d.report(`user: nobody, account-groups: true, umask: "077"`, "$(id -u) $(id -G)"), Equals,
		nobody.Uid+" "+nobody.Gid+" 4001")
	c.Check(d.report("groups: [missing]", ""), Contains, `unknown group "missing"`)
	c.Check(d.report("user: nobody, expand-env: true", "${USER}"), Equals, "nobody")
}

func (s *environSuite) TestWithNoPrivilege(c *C) {
	needPrograms(c, "setpriv", "prlimit")
	const unprivileged = "prlimit --nofile=1000 setpriv --reuid 54321 --regid 54321 --groups 4001 --bounding-set -all"
	for _, hasProc := range []bool{true, false} {
		d := s.newDaemon(c, "").runningAs(c, 54321, 54321).withoutProc(unprivileged)
		if hasProc {
			d.inNamespaces("--mount", `set -- `+unprivileged+` "$@"`)
		}
		d.start().checkLimitsAndUmask()
		c.Check(d.report("groups: [4001]", "$(id -G)"), Equals, "54321 4001")
		c.Check(d.report("groups: [4002]", ""), Matches, `(?s).*cannot join group-id 4002: .*CAP_SETGID.*`)
		c.Check(d.report("account-groups: true", ""), Contains, "user-id 54321 is not in the password database")
		c.Check(d.report("limits: {nofile: 1001}", ""), Contains,
			`cannot raise the limit "nofile" above the daemon's own hard limit of 1000`)
		c.Check(d.report("expand-env: true", "${PEBBLE}"), Equals, d.dir)
		tree := d.report("stop-mode: tree", "ran")
		if hasProc {
			c.Check(tree, Equals, "ran")
		} else {
			c.Check(tree, Contains, "find descendants in /proc, which is not mounted")
		}
	}
}

func (s *environSuite) TestAfterTheBinaryIsReplaced(c *C) {
	for _, hasProc := range []bool{true, false} {
		d := s.newDaemon(c, "").withoutProc("")
		own := d.path("own")
		hideProc := d.prepare
		// The mode of this copy keeps the service's user from executing it.
		c.Assert(exec.Command("install", "-m", "0700", pebbleBinary, own).Run(), IsNil)
		d.prepare = func(cmd *exec.Cmd) {
			cmd.Path, cmd.Args[0] = own, own
			if !hasProc {
				hideProc(cmd)
			}
		}
		const keys = `user: nobody, umask: "077"`
		c.Check(d.start().report(keys, "$(umask)"), Equals, "0077")
		c.Assert(os.Rename(d.write("new", "no program"), own), IsNil)
		got := d.report(keys+", limits: {core: 0}", "$(umask)")
		if hasProc {
			c.Check(got, Equals, "0077")
		} else {
			c.Check(got, Contains, "has been moved or replaced, and there is no /proc")
		}
	}
}

func (s *environSuite) TestALimitedServiceEndsWithAKilledDaemon(c *C) {
	needRoot(c)
	d := s.run(c, `
		services:
		  web:
		    override: replace
		    command: "sh -c 'echo $$ >pid; exec sleep 600'"
		    user: nobody
		    umask: "022"
		    startup: enabled`)
	pid := d.pidIn("pid")
	d.stopWith(syscall.SIGKILL)
	d.until("the service ends", func() bool { return !isRunning(pid) })
}
