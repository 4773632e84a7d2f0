package tests

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// proxyPortsSuite tests who is told a process's private port, and who the public one.
type proxyPortsSuite struct{ fixture }

var _ = suite(&proxyPortsSuite{})

const startFirstWithRollback = "update: {order: start-first, on-failure: rollback}"

func (s *proxyPortsSuite) TestAServiceIsToldItsPrivatePortAndOthersThePublicOne(c *C) {
	w := s.runProxiedSite(c, `
		    command: "sh -c 'echo ${ports.web} $PORT ${ports.web.web} >>web.seen; exec $PLAIN 127.0.0.1:$PORT'",
		    preflight: "sh -c 'echo ${ports.web} $PORT >>preflight.seen'",
		    stop-command: "sh -c 'echo ${ports.web} $PORT >>stop.seen; kill $0' $MAINPID",
		    on-check-failure: {up: restart}, `+startFirstWithRollback,
		recorder("caller", "${ports.web.web}", "")+`
		checks:
		  up:
		    override: replace
		    period: 1h
		    timeout: 1m
		    exec: {command: "sh -c 'echo ${ports.web} $PORT >>check.seen'", service-context: web}`)
	// Each program writes the port from its command, and then the one from its environment.
	twice := func(port int) string { return fmt.Sprint(port, port) }
	lastLine := func(name string) string {
		lines := w.lines(name)
		c.Assert(lines, Not(HasLen), 0, Commentf("%s", name))
		return lines[len(lines)-1]
	}
	checkIsProbed := func(port int) {
		c.Check(w.refresh("up").Error, Equals, "")
		c.Check(lastLine("check.seen"), Equals, twice(port))
	}

	first := w.untilAlone().PrivatePort
	c.Check(first, Not(Equals), w.port)
	c.Check(lastLine("web.seen"), Equals, fmt.Sprint(first, first, w.port))
	checkIsProbed(first)
	c.Check(w.cli("exec", "--context", "web", "--", "printenv", "PORT"), Equals, fmt.Sprintln(w.port))

	w.update("environment: {VERSION: 2}")
	second := w.untilAlone().PrivatePort
	c.Check(second, Not(Equals), first)
	c.Check(lastLine("web.seen"), Equals, fmt.Sprint(second, second, w.port))
	checkIsProbed(second)
	w.untilSeen("stop", twice(first))
	w.untilSeen("caller", strconv.Itoa(w.port))

	// A preflight may bind its port, so it must get neither the old process's port nor the public one.
	var spare int
	must(fmt.Sscan(lastLine("preflight.seen"), &spare))(c)
	c.Check(lastLine("preflight.seen"), Equals, twice(spare))
	c.Check(spare, Not(Equals), first)
	c.Check(spare, Not(Equals), w.port)
}

// portFile returns the key that declares $WORK/conf, with a version, the private port and the public port.
func portFile(version string) string {
	return `files: {$WORK/conf: {expand: true, content: "` + version + ` ${ports.web} ${ports.web.web}"}}`
}

func (w *proxiedSite) portFileText(version string, private int) string {
	return fmt.Sprintf("%s %d %d", version, private, w.port)
}

func (s *proxyPortsSuite) TestADeclaredFileHasThePortOfTheProcessThatServes(c *C) {
	// The server learns its port only from the file.
	const command = `command: "sh -c 'read version port public <conf; exec $PLAIN 127.0.0.1:$port'", `
	w := s.runProxiedSite(c, command+portFile("one")+", "+startFirstWithRollback, "")
	c.Check(w.read("conf"), Equals, w.portFileText("one", w.untilAlone().PrivatePort))

	w.update(portFile("two"))
	serving := w.untilAlone()
	want := w.portFileText("two", serving.PrivatePort)
	c.Check(w.read("conf"), Equals, want)
	w.untilStatus(client.StateOK)

	c.Check(w.set(crashes+", "+portFile("three")).Err, Contains, "rolled back")
	w.until("the file is that of the serving process", func() bool { return w.read("conf") == want })
	w.checkAnsweredBy(serving.PID)
}

func (s *proxyPortsSuite) TestAReloadKeepsThePrivatePort(c *C) {
	const reload = `reload-command: "sh -c 'echo $(cat conf) ${ports.web} >>reload.seen'", `
	w := s.runProxiedSite(c, reload+portFile("one"), "")
	before := w.untilAlone()
	w.update(portFile("two"))
	w.untilSeen("reload", fmt.Sprint(w.portFileText("two", before.PrivatePort), " ", before.PrivatePort))
	c.Check(w.untilAlone(), Equals, before)
	c.Check(w.service("web").Stale, Equals, false)
	w.checkAnsweredBy(before.PID)
}

func (s *proxyPortsSuite) TestToNamesAFixedPrivatePort(c *C) {
	fixed := freePort(c)
	w := s.runProxiedSite(c, fmt.Sprintf(`command: "$PLAIN 127.0.0.1:%d", proxy: {web: {to: %[1]d}}`, fixed), "")
	conn := w.connect()
	for i := range 2 {
		w.update(fmt.Sprintf("environment: {VERSION: %d}", i))
		serving := w.untilAlone()
		c.Check(serving.PrivatePort, Equals, fixed)
		c.Check(must(conn.get("/"))(c), Equals, strconv.Itoa(serving.PID))
	}
	err := w.tryAdd("bad", "services: {web: {override: merge, update: {order: start-first}}}")
	c.Check(err, Contains, "two processes cannot both bind one port")
}

func (s *proxyPortsSuite) TestAPrivatePortThatIsTakenIsReplaced(c *C) {
	w := s.runProxiedSite(c, startFirstWithRollback, "")
	old := w.untilAlone()
	// The new process waits before it binds, so that the test can take its port first.
	w.add("change", `
		services:
		  web:
		    override: merge
		    command: sh -c 'until [ -e go ]; do sleep 0.02; done; exec $PLAIN 127.0.0.1:$PORT'`)
	replan := must(w.Replan(w.ctx))(c)
	first := w.untilProcess(client.ProxiedStarting)
	stranger := must(net.Listen("tcp", fmt.Sprint("127.0.0.1:", first.PrivatePort)))(c)
	defer stranger.Close()
	cause := fmt.Sprint("another program listens on its private port ", first.PrivatePort)
	c.Assert(w.try(replan, nil).Err, Contains, cause)
	w.checkAnsweredBy(old.PID)

	w.write("go", "")
	w.until("the revision is tried again, with no request", func() bool { return !isRunning(old.PID) })
	serving := w.untilAlone()
	c.Check(serving.PrivatePort, Not(Equals), first.PrivatePort)
	w.checkAnsweredBy(serving.PID)
	c.Check(w.cli("history", "web"), Contains, cause)
	w.untilStatus(client.StateOK)
}

func (s *proxyPortsSuite) TestAFullDiskKeepsNeitherARestartNorARollbackFromWritingThePort(c *C) {
	declare := func(version string) string {
		return `files: {$WORK/small/conf: {content: "` + version + ` ${ports.web}", expand: true}}`
	}
	const keys = `command: "sh -c 'read version port <small/conf; exec $PLAIN 127.0.0.1:$port'",
		update: {order: start-first, on-failure: rollback, monitor: 1h}, `
	w := s.newProxiedSite(c, keys+declare("the-first"), "")
	w.inNamespaces("-m", "mkdir $WORK/small\nmount -t tmpfs -o size=64k tmpfs $WORK/small")
	w.run()
	w.update(declare("next"))
	err := os.WriteFile(w.inside("small/filler"), make([]byte, 1<<20), 0o600)
	c.Assert(err, ErrorMatches, ".*no space left on device")

	// The first crash fails the trial, and the second is followed by an ordinary restart.
	for range 2 {
		before := w.untilAlone()
		c.Assert(syscall.Kill(before.PID, syscall.SIGKILL), IsNil)
		w.until("the service is restarted", func() bool { return w.untilAlone().PID != before.PID })
		after := w.untilAlone()
		w.checkAnsweredBy(after.PID)
		c.Check(string(must(os.ReadFile(w.inside("small/conf")))(c)), Matches, fmt.Sprint(`\S+ `, after.PrivatePort))
	}
	c.Check(w.cli("history", "web"), Contains, "rolled back")
}

func (s *proxyPortsSuite) TestTheHostOfAPublicPortCanChange(c *C) {
	w := s.runProxiedSite(c, startFirstWithRollback, "")
	w.update(fmt.Sprintf(`ports: {web: "localhost:%d"}`, w.port))
	w.checkAnsweredBy(w.untilAlone().PID)

	c.Check(w.set(fmt.Sprintf(`%s, ports: {web: "127.0.0.1:%d"}`, crashes, w.port)).Err, Contains, "rolled back")
	w.checkAnsweredBy(w.untilAlone().PID)
}

func (s *proxyPortsSuite) TestAProcessThatClosesItsPrivatePortIsReported(c *C) {
	w := s.runProxiedSite(c, "", "")
	serving := w.untilAlone()
	c.Assert(syscall.Kill(serving.PID, syscall.SIGUSR1), IsNil)
	w.until("the private port is closed", func() bool {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", serving.PrivatePort))
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
	waiting := w.connect()
	c.Assert(waiting.send(getRequest("/")), IsNil)
	cause := fmt.Sprint("refuses connections on its private port ", serving.PrivatePort)
	c.Check(fmt.Sprint(w.untilStatus(client.StateDegraded).Reasons), Contains, cause)

	c.Assert(syscall.Kill(serving.PID, syscall.SIGUSR1), IsNil)
	c.Check(must(waiting.finish(""))(c), Equals, strconv.Itoa(serving.PID))
	w.untilStatus(client.StateOK)
}

// startBlockedReplacement replans to a process that never listens, and returns the change and that process.
func (w *proxiedSite) startBlockedReplacement() (string, client.ProxiedProcess) {
	w.add("change", "services: {web: {override: merge, command: sleep 600, ready: {timeout: 1m}}}")
	return must(w.Replan(w.ctx))(w.c), w.untilProcess(client.ProxiedStarting)
}

func (s *proxyPortsSuite) TestTheOldProcessCannotPassForTheNew(c *C) {
	// A helper of the old process listens on the port in the file "go", as a server would that rereads its config.
	const command = `command: "sh -c '(until [ -s go ]; do sleep 0.02; done; exec $PLAIN 127.0.0.1:$(cat go)) &
		exec $PLAIN 127.0.0.1:$PORT'", `
	w := s.runProxiedSite(c, command+startFirstWithRollback, "")
	old := w.untilAlone()
	replan, starting := w.startBlockedReplacement()
	w.write("go", strconv.Itoa(starting.PrivatePort))
	c.Check(w.try(replan, nil).Err, Contains, fmt.Sprint("listens on its private port ", starting.PrivatePort))
	w.checkAnsweredBy(old.PID)
}

func (s *proxyPortsSuite) TestASignalToReloadIsRefusedWhileTheFilesHaveAnotherPort(c *C) {
	const command = `command: "sh -c 'trap \"\" HUP; exec $PLAIN 127.0.0.1:$PORT'", `
	w := s.runProxiedSite(c, command+portFile("one")+", "+startFirstWithRollback, "")
	old := w.untilAlone()
	c.Check(w.Signal(w.ctx, "SIGHUP", "web"), IsNil)
	replan, starting := w.startBlockedReplacement()
	c.Check(w.Signal(w.ctx, "SIGHUP", "web"), ErrorMatches, ".*declared files have the new process's private port.*")
	c.Check(w.Signal(w.ctx, "SIGCONT", "web"), IsNil)

	c.Assert(syscall.Kill(starting.PID, syscall.SIGKILL), IsNil)
	c.Check(w.try(replan, nil).Err, Contains, "rolled back")
	w.until("the signal is taken again", func() bool { return w.Signal(w.ctx, "SIGHUP", "web") == nil })
	w.checkAnsweredBy(old.PID)
}

func (s *proxyPortsSuite) TestAProcessThatIsNotReadyNamesThePortThatItHasNotOpened(c *C) {
	w := s.runProxiedSite(c, startFirstWithRollback, "")
	wrong := freePort(c)
	w.add("change", fmt.Sprintf(`services: {web: {override: merge, command: "$PLAIN 127.0.0.1:%d",
		ready: {port: web, timeout: 1m}}}`, wrong))
	must(w.Replan(w.ctx))(c)
	private := w.untilProcess(client.ProxiedStarting).PrivatePort
	w.untilReason("web", fmt.Sprintf(`waiting for its private port %d ("web") to accept (it listens on %d)`,
		private, wrong))
}
