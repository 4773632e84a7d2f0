package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// watchSuite tests how the daemon notices changes to watched files and env files.
type watchSuite struct{ fixture }

var _ = suite(&watchSuite{})

// projectVolume updates $WORK/volume as the kubelet updates a ConfigMap.
func (d *daemon) projectVolume(version, text string) {
	old, _ := os.Readlink(d.path("volume/..data"))
	d.write("volume/.."+version+"/conf", text)
	d.c.Assert(os.Symlink(".."+version, d.path("volume/..data_tmp")), IsNil)
	d.moveFile("volume/..data_tmp", "volume/..data")
	if old == "" {
		d.c.Assert(os.Symlink("..data/conf", d.path("volume/conf")), IsNil)
	} else {
		d.c.Assert(os.RemoveAll(d.path("volume/"+old)), IsNil)
	}
}

func (s *watchSuite) TestEachWayToWriteRestartsOnce(c *C) {
	d := s.newDaemon(c, "services:"+
		recorder("file", "$(cat $WORK/volume/conf)", "auto-replan: true, watch: [$WORK/volume/conf]")+
		recorder("dir", "$(cat $WORK/volume/conf)", "auto-replan: true, watch: [$WORK/volume]")+
		recorder("glob", "$(cat $WORK/volume/conf)", `auto-replan: true, watch: ["$WORK/volume/c*"]`)+
		recorder("renamed", "$(cat $WORK/etc/renamed)", "auto-replan: true, watch: [$WORK/etc/renamed]")+
		recorder("burst", "$(cat $WORK/etc/burst)", "auto-replan: true, watch: [$WORK/etc/burst]")+
		recorder("release", "$(cat $WORK/srv/app/etc/conf)", "auto-replan: true, watch: [$WORK/srv/app/etc/conf]")+
		recorder("env", "$V", "auto-replan: true, env-files: [$WORK/etc/env]"))
	var all []string
	for _, version := range []string{"one", "two", "three"} {
		d.projectVolume(version, version)
		d.write("etc/renamed.tmp", version)
		d.moveFile("etc/renamed.tmp", "etc/renamed")
		for i := range 50 {
			d.write("etc/burst", fmt.Sprint(i))
		}
		d.write("etc/burst", version)
		d.write("srv/next/etc/conf", version)
		if len(all) > 0 {
			d.moveFile("srv/app", "srv/before-"+version)
		}
		d.moveFile("srv/next", "srv/app")
		d.write("etc/env", "V="+version)
		all = append(all, version)
		if d.cmd == nil {
			d.start().settle()
		}
		for _, name := range []string{"file", "dir", "glob", "renamed", "burst", "release", "env"} {
			d.untilSeen(name, all...)
		}
	}
}

func (s *watchSuite) TestWhatAppearsLaterIsNoticed(c *C) {
	d := s.run(c, "services:"+
		recorder("file", "x$(cat $WORK/a/b/c.conf)", "auto-replan: true, watch: [$WORK/a/b/c.conf]")+
		recorder("dir", "x$(cat $WORK/a/b/c.conf)", "auto-replan: true, watch: [$WORK/a]")+
		recorder("glob", "x$(cat $WORK/a/b/c.conf)", `auto-replan: true, watch: ["$WORK/a/*/*.conf"]`)+
		recorder("env", "x$V", "auto-replan: true, env-files: [-$WORK/a/env]"))
	seen := func(all ...string) {
		for _, name := range []string{"file", "dir", "glob", "env"} {
			d.untilSeen(name, all...)
		}
	}
	seen("x")
	d.write("a/b/c.conf", "1")
	d.write("a/env", "V=1")
	seen("x", "x1")
	c.Assert(os.RemoveAll(d.path("a")), IsNil)
	seen("x", "x1", "x")
}

func (s *watchSuite) TestOnlyContentsMakeStale(c *C) {
	d := s.newDaemon(c, "services:"+idler("web", "watch: [$WORK/conf]"))
	d.write("conf", "one")
	d.start().settle()

	c.Assert(os.Chtimes(d.write("conf", "one"), time.Now(), time.Now().Add(time.Hour)), IsNil)
	c.Check(d.replan().Tasks, HasLen, 0)

	d.write("conf", "two")
	d.untilStatus(client.StateStale)
	c.Check(d.service("web").Changed, DeepEquals, []string{"watch." + d.path("conf")})
	c.Check(d.restarts("web"), Equals, 0)

	// A replan reads the files afresh, so it must see each write without waiting for inotify.
	for i := 1; i <= 10; i++ {
		d.write("conf", fmt.Sprint(i))
		d.replan()
		c.Assert(d.restarts("web"), Equals, i)
	}
}

func (s *watchSuite) TestAutoReplanTouchesOnlyItsServiceAndDependants(c *C) {
	d := s.run(c, "services:"+
		recorder("auto", "x$V", "auto-replan: true")+
		idler("manual", "")+
		idler("needy", "requires: [auto]"))
	d.untilSeen("auto", "x")
	d.add("more", `
		services:
		  auto: {override: merge, environment: {V: a}}
		  manual: {override: merge, environment: {V: a}}`)
	d.untilSeen("auto", "x", "xa")
	c.Check(d.settle().service("manual").Stale, Equals, true, Commentf("it has no auto-replan"))
	c.Check(d.restarts("needy"), Equals, 1)
}

func (s *watchSuite) TestOddPathsHangNothing(c *C) {
	d := s.newDaemon(c, "services:"+
		idler("fifo", "watch: [$WORK/fifo]")+
		idler("device", "watch: [/dev/zero]")+
		idler("loop", "watch: [$WORK/loop]")+
		idler("huge", "watch: [$WORK/huge]")+
		idler("missing", "watch: [$WORK/no/such]")+
		idler("cycle", "watch: [$WORK/cycle]")+
		idler("env", "env-files: [$WORK/fifo]"))
	c.Assert(syscall.Mkfifo(d.path("fifo"), 0o644), IsNil)
	c.Assert(os.Symlink("loop", d.path("loop")), IsNil)
	c.Assert(os.Truncate(d.write("huge", ""), 1<<36), IsNil)
	d.write("cycle/file", "")
	c.Assert(os.Symlink(".", d.path("cycle/self")), IsNil)
	d.start().settle()

	status, _, _ := d.tryCLI("status")
	for name, words := range map[string]string{
		"fifo":   "not a regular file",
		"device": "not a regular file",
		"loop":   "too many levels of symbolic links",
		"huge":   "larger than the limit of 64 MiB",
		"env":    "cannot start: env file: .* not a regular file",
	} {
		c.Check(status, Matches, `(?s).*\n`+name+` [^\n]*`+words+`.*`)
	}
	for _, name := range []string{"fifo", "device", "loop", "huge", "missing", "cycle"} {
		c.Check(d.service(name).Current, Equals, client.ServiceActive)
	}
	c.Check(d.stop(), Equals, 0)
}

func (s *watchSuite) TestEnvFiles(c *C) {
	const keys = "env-files: [$WORK/one, -$WORK/none, $WORK/two], environment: {C: layer}"
	d := s.newDaemon(c, "services:"+recorder("web", "$A-$B-$C", keys))
	d.write("one", "\ufeff# first\r\nexport A = \"one\"\r\nB=one\r\nC=one\r\n")
	d.write("two", "B='two'")
	d.start().settle().untilSeen("web", "one-two-layer")

	d.write("two", "# the same\nB=two\nC=hidden\n")
	c.Check(d.replan().Tasks, HasLen, 0)

	d.write("two", "B=s3cret\nD s3cret\n")
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, d.path("two")+`:2: the line has no "="`)
	c.Check(d.try(d.Restart(d.ctx, "web")).Status, Equals, client.ChangeError)
	c.Check(d.untilStatus(client.StateDegraded).Reasons[0].Message, Contains,
		"keeps running, but its next start would fail")
	c.Check(d.service("web").Notes, DeepEquals, []string{"bad env file"})

	d.write("two", "B=s3cret\n")
	d.replan()
	d.untilSeen("web", "one-two-layer", "one-s3cret-layer")
	c.Check(d.cli("history"), Contains, "config changed (environment.B)")
	c.Check(d.log()+d.cli("history")+d.cli("plan")+d.cli("warnings", "--all"), Not(Contains), "s3cret")
}

// switches counts the times that the daemon's threads have been scheduled.
func (d *daemon) switches() (total uint64) {
	for _, thread := range must(procfs.AllThreads(d.cmd.Process.Pid))(d.c) {
		if status, err := thread.NewStatus(); err == nil {
			total += status.TotalCtxtSwitches()
		}
	}
	return total
}

func (s *watchSuite) TestIdleDaemonDoesNotWake(c *C) {
	var named []string
	for i := range 500 {
		named = append(named, fmt.Sprintf("$WORK/named/%d", i))
	}
	keys := "auto-replan: true, watch: [$WORK/tree, " + strings.Join(named, ", ") + "]"
	d := s.newDaemon(c, "services:"+recorder("web", "$(cat $WORK/named/7)", keys))
	for i := range 500 {
		d.write(fmt.Sprintf("named/%d", i), "one")
		d.write(fmt.Sprintf("tree/%d/%d", i%20, i), "one")
	}
	neighbour := must(os.Create(d.path("named/busy.log")))(c)
	defer neighbour.Close()
	d.start().settle()

	// The daemon must not be scheduled at all for this span, which is longer than any interval at which it
	// would poll.
	const span = 2500 * time.Millisecond
	count := d.switches()
	since := time.Now()
	d.until("the daemon sleeps", func() bool {
		must(neighbour.WriteString("."))(c)
		if now := d.switches(); now != count {
			count = now
			since = time.Now()
		}
		return time.Since(since) > span
	})
	d.write("named/7", "two")
	d.untilSeen("web", "one", "two")
}

func (s *watchSuite) TestPollsWhereInotifyIsRefused(c *C) {
	needPrograms(c, "unshare")
	for _, limit := range []string{"max_inotify_instances", "max_inotify_watches"} {
		// These limits belong to the new user namespace alone.
		script := `echo 0 >` + filepath.Join("/proc/sys/user", limit) + ` && exec "$@"`
		refuse := []string{"unshare", "--user", "--map-root-user", "sh", "-c", script, "sh"}
		if exec.Command(refuse[0], append(refuse[1:], "true")...).Run() != nil {
			c.Skip("it needs a user namespace")
		}
		web := recorder("web", "$(cat $WORK/conf)", "auto-replan: true, watch: [$WORK/conf]")
		d := s.newDaemon(c, "services:"+web).beneath(refuse...)
		d.write("conf", "one")
		d.start().untilSeen("web", "one")
		d.untilWarned(`Polling the files of service "web"`)
		d.write("conf", "two")
		d.untilSeen("web", "one", "two")
	}
}

func (s *watchSuite) TestABrokenEnvFileFailsNoCheck(c *C) {
	d := s.newDaemon(c, "services:"+idler("web", "env-files: [$WORK/env], on-check-failure: {up: restart}")+`
		checks:
		  up: {override: replace, exec: {command: "sh -c 'test $V = good'", service-context: web}}`)
	d.write("env", "V=good\n")
	d.start().settle().write("env", "V=good\noops\n")
	d.untilNoted("web", "bad env file")
	c.Check(d.refresh("up").Error, Equals, "")
}

func (s *watchSuite) TestAutoReplanStartsOnceTheEnvFileAppears(c *C) {
	d := s.run(c, "services:"+recorder("web", "$V", "env-files: [$WORK/env], auto-replan: true"))
	d.write("env", "V=here")
	d.untilSeen("web", "here")
}

func (s *watchSuite) TestMountsAndWritesThroughThem(c *C) {
	const conf = "$(cat $WORK/my*/conf)"
	d := s.newDaemon(c, "services:"+
		recorder("file", conf, "auto-replan: true, watch: [$WORK/my vol/conf]")+
		recorder("dir", conf, "auto-replan: true, watch: [$WORK/my vol]")+
		recorder("glob", conf, `auto-replan: true, watch: ["$WORK/my vol/c*"]`)+
		"\n  pause: {override: replace, type: oneshot, command: sleep 1.2}")
	d.write("my vol/conf", "image")
	d.write("volume/conf", "volume")
	d.write("host.conf", "host")
	// As PID 1 the daemon also has its own mount namespace, which is what this test needs.
	d.asPID1().start().settle()
	inside := func(args ...string) func() { return func() { d.cli(append([]string{"exec", "--"}, args...)...) } }
	var seen []string
	for _, step := range []struct {
		act  func()
		sees string
	}{
		{func() {}, "image"},
		{inside("mount", "--bind", "volume", "my vol"), "volume"},
		{inside("mount", "--bind", "host.conf", "my vol/conf"), "host"},
		{func() { d.write("host.conf", "edited") }, "edited"},
		{inside("umount", "-l", "my vol"), "image"},
	} {
		step.act()
		seen = append(seen, step.sees)
		for _, name := range []string{"file", "dir", "glob"} {
			d.untilSeen(name, seen...)
		}
		// The daemon reads the files again shortly after it adds any inotify watch. The pause lets that reading
		// pass, as it would find the next step's change even if the daemon had missed the event.
		d.do(d.Start(d.ctx, "pause"))
	}
}
