package tests

import (
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/creack/pty"
	. "gopkg.in/check.v1"
)

// runFilesSuite tests "pebble run FILE...", and what else spares a newcomer the set-up of $PEBBLE.
type runFilesSuite struct{ fixture }

var _ = suite(&runFilesSuite{})

// twoServices is a layer whose "web" requires "database". Each prints its directory, and says when it stops.
const twoServices = `
	services:
	  database: &service
	    override: replace
	    startup: enabled
	    command: sh -c 'trap "echo $NAME >> $WORK/stops; exit" TERM; sleep 600 & pwd; wait'
	    environment: {NAME: database}
	    ready: {delay: 1ms}
	  web: {<<: *service, requires: [database], environment: {NAME: web}}`

// newProject returns a daemon that has no $PEBBLE, and writes one layer to $WORK/project/app.yaml.
func (s *runFilesSuite) newProject(c *C, layer string) *daemon {
	d := s.newDaemon(c, "").withoutDirectory()
	d.write("project/app.yaml", d.expand(layer))
	return d
}

// withoutDirectory takes away $PEBBLE, so that a daemon has a private socket below $WORK. Its stdout goes to its log.
func (d *daemon) withoutDirectory() *daemon {
	d.c.Assert(os.RemoveAll(d.dir), IsNil)
	d.env = slices.DeleteFunc(d.env, func(entry string) bool { return strings.HasPrefix(entry, "PEBBLE=") })
	d.env = append(d.env, "TMPDIR="+d.work)
	d.prepare = func(cmd *exec.Cmd) { cmd.Stdout = cmd.Stderr }
	return d
}

func (d *daemon) untilOK() { d.c.Assert(d.cli("status", "--wait", "1m"), Equals, "ok\n") }

func (s *runFilesSuite) TestItNeedsNoSetUpAndLeavesNothing(c *C) {
	d := s.newProject(c, twoServices).launch("project/app.yaml")
	d.untilOK()
	d.untilLogged("[web] " + d.path("project") + "\n")
	d.untilLogged("[database] " + d.path("project") + "\n")

	_, stderr, code := d.tryCLI("run", "project/app.yaml")
	c.Check(code, Equals, 1)
	c.Check(stderr, Contains, "runs in this directory already")
	elsewhere := d.command("stop", "web")
	elsewhere.Dir = d.path("project")
	output, _ := elsewhere.CombinedOutput()
	c.Check(string(output), Contains, "use the directory that it was started in")

	c.Check(d.stopWith(syscall.SIGINT), Equals, 0)
	c.Check(d.lines("stops"), DeepEquals, []string{"web", "database"})
	c.Check(must(os.ReadDir(d.userDir()))(c), HasLen, 0)
	c.Check(must(os.ReadDir(d.path("project")))(c), HasLen, 1)
}

func (d *daemon) userDir() string { return d.path("pebble-" + strconv.Itoa(os.Geteuid())) }

func (s *runFilesSuite) TestPathsStartFromEachFilesDirectory(c *C) {
	d := s.newProject(c, `
		services:
		  web:
		    override: replace
		    startup: enabled
		    command: ./serve
		    env-files: [web.env]
		    files: {live.conf: {source: web.conf}}
		    ready: {check: up}
		  below: {override: replace, startup: enabled, command: ../serve, working-dir: sub}
		checks:
		  up: {override: replace, exec: {command: test -e web.conf}}`)
	script := "#!/bin/sh\necho $PWD $GREETING $(" + pebbleBinary + " layers | wc -l)\nexec sleep 600\n"
	c.Assert(os.Chmod(d.write("project/serve", script), 0o755), IsNil)
	d.write("project/web.env", "GREETING=hello")
	d.write("project/web.conf", "text")
	d.write("project/sub/empty", "")
	d.write("other/app.yaml", "services: {web: {override: merge, summary: first}}")
	_, stderr, code := d.tryCLI("validate", "project/app.yaml")
	c.Check(code, Equals, 1)
	c.Check(stderr, Contains, "add --run")
	d.cli("validate", "--strict", "--run", "project/app.yaml", "other/app.yaml")

	d.launch("project/app.yaml", "other/app.yaml").untilOK()
	d.untilLogged("[web] " + d.path("project") + " hello 3\n")
	d.untilLogged("[below] " + d.path("project/sub") + " 3\n")
	c.Check(d.read("project/live.conf"), Equals, "text")

	d.write("other/app.yaml", "services: {web: {override: merge, environment: {GREETING: again}}}")
	d.cli("replan", "--reread")
	d.untilLogged("[web] " + d.path("project") + " again 3\n")
	c.Check(d.cli("history", "below"), Not(Contains), "stop")
}

func (s *runFilesSuite) TestOnATerminalNamesAreColouredAndAligned(c *C) {
	d := s.newProject(c, twoServices)
	master, device, err := pty.Open()
	c.Assert(err, IsNil)
	defer master.Close()
	d.prepare = func(cmd *exec.Cmd) { cmd.Stdout, cmd.Stderr = device, device }
	d.launch("project/app.yaml")
	device.Close()
	screen := must(os.Create(d.path("screen")))(c)
	defer screen.Close()
	// The copy ends with an error once the daemon has closed the terminal.
	go func() { _, _ = io.Copy(screen, master) }()
	d.untilOK()
	d.until("both services have printed", func() bool { return strings.Count(d.read("screen"), "/project") == 2 })
	d.cli("stop", "web")
	d.until("the stop is logged", func() bool { return strings.Contains(d.read("screen"), `"web" stopped`) })

	colours := make(map[string]string)
	prefix := regexp.MustCompile(`^\d\d:\d\d:\d\d \x1b\[(\d+)m(.{8}) \|\x1b\[0m `)
	for _, line := range d.lines("screen") {
		found := prefix.FindStringSubmatch(line)
		c.Assert(found, NotNil, Commentf("%q", line))
		colours[found[1]] = strings.TrimSpace(found[2])
	}
	c.Check(slices.Sorted(maps.Values(colours)), DeepEquals, []string{"database", "pebble", "web"})
	c.Check(d.read("screen"), Not(Matches), `(?s).*(security|/v1/).*`)
}

func (s *runFilesSuite) TestADirectoryThatOthersCanEnterIsNotUsed(c *C) {
	d := s.newProject(c, twoServices)
	c.Assert(os.Mkdir(d.userDir(), 0o700), IsNil)
	c.Assert(os.Chmod(d.userDir(), 0o755), IsNil)
	_, stderr, code := d.tryCLI("run", "project/app.yaml")
	c.Check(code, Equals, 1)
	c.Check(stderr, Contains, "must be a directory of yours with mode 700")
}

func (s *runFilesSuite) TestARelativeDirectoryKeepsState(c *C) {
	d := s.newProject(c, twoServices)
	d.env = append(d.env, "PEBBLE=state")
	d.launch("project/app.yaml").untilOK()
	d.cli("exec", "--context", "web", "--", pebbleBinary, "notify", "example.com/kept")
	c.Check(d.stop(), Equals, 0)

	d.launch()
	stdout, stderr, code := d.tryCLI("status", "--wait", "1m")
	c.Check(stdout, Equals, "ok\n")
	c.Check(code, Equals, 0)
	c.Check(stderr, Equals, "note: the plan is empty: no service or check was found in "+d.path("state/layers")+"\n")
	c.Check(d.cli("notices"), Contains, "example.com/kept")
}

func (s *runFilesSuite) TestTheNextRunEndsWhatAKilledOneLeft(c *C) {
	d := s.newProject(c, `
		services:
		  web: {override: replace, startup: enabled, command: sh -c 'sleep 600 & echo $! >> $WORK/children; wait'}`)
	d.launch("project/app.yaml").untilOK()
	child := must(strconv.Atoi(d.lines("children")[0]))(c)
	d.stopWith(syscall.SIGKILL)
	c.Assert(isRunning(child), Equals, true)

	d.launch("project/app.yaml").untilOK()
	c.Check(isRunning(child), Equals, false)
	c.Check(d.stop(), Equals, 0)
	c.Check(must(os.ReadDir(d.userDir()))(c), HasLen, 0)
}

func (s *runFilesSuite) TestAnEditThatHasNotBeenReadIsNoted(c *C) {
	d := s.newProject(c, twoServices).launch("project/app.yaml")
	d.untilOK()
	noteOf := func(args ...string) string {
		_, stderr, _ := d.tryCLI(args...)
		return stderr
	}
	const note = "note: the plan lacks the latest edit of project/app.yaml; run: pebble replan --reread\n"
	c.Check(noteOf("status"), Equals, "")

	d.write("project/app.yaml", "services: [")
	c.Check(noteOf("replan"), Equals, note)
	c.Check(noteOf("replan", "--reread"), Contains, "error")
	c.Check(noteOf("status"), Equals, note)

	d.write("project/app.yaml", d.expand(twoServices))
	d.cli("replan", "--reread", "--dry-run")
	c.Check(noteOf("status"), Equals, note)
	c.Check(noteOf("replan", "--reread"), Equals, "")
	c.Check(noteOf("status"), Equals, "")
}

func (s *runFilesSuite) TestUnderNohupItOutlivesItsTerminal(c *C) {
	d := s.newProject(c, twoServices)
	d.prepare = func(cmd *exec.Cmd) {
		cmd.Path = must(exec.LookPath("nohup"))(c)
		cmd.Args = slices.Insert(cmd.Args, 0, "nohup")
	}
	d.launch("project/app.yaml").untilOK()
	c.Assert(d.cmd.Process.Signal(syscall.SIGHUP), IsNil)
	d.cli("restart", "web")
	c.Check(d.stop(), Equals, 0)
	c.Check(d.read("daemon.log"), Contains, "Exiting on terminated signal")
}

func (s *runFilesSuite) TestAWordThatNamesNoFileIsAUsageError(c *C) {
	_, stderr, code := s.newProject(c, twoServices).tryCLI("run", "web")
	c.Check(code, Equals, 1)
	c.Check(stderr, Equals, "error: cannot run \"web\": no such file or directory\n")
}
