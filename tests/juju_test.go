package tests

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// jujuSuite uses the daemon as Juju does. Most of its tests are about the hooks that Juju would fire in
// a charm for the daemon's notices, which the type agent works out.
type jujuSuite struct{ fixture }

var _ = suite(&jujuSuite{})

func (s *jujuSuite) TestAnOutageWithManyRestartsIsOneFailureAndOneRecovery(c *C) {
	wrong := freePort(c)
	d := s.run(c, fmt.Sprintf(`
		services:
		  web:
		    override: replace
		    command: sleep 600
		    startup: enabled
		    ready: {delay: 10ms}
		    backoff-delay: 1ms
		    on-check-failure: {up: restart}
		checks:
		  up: {override: replace, period: 100ms, threshold: 1, tcp: {host: 127.0.0.1, port: %d}}`, wrong))
	a := &agent{d: d}
	a.followUntil("many restarts", func() bool { return d.restarts("web") >= 6 })
	c.Check(a.fired(), Equals, "check-failed up")

	listener := must(net.Listen("tcp", fmt.Sprint("127.0.0.1:", wrong)))(c)
	defer listener.Close()
	a.followUntil("the check recovers", func() bool { return len(a.hooks) > 0 })
	c.Check(a.hooks[0], Equals, "check-recovered up")
	must(d.StopChecks(d.ctx, "up"))(c)
	// A busy machine may have missed a probe since, which is an outage of its own.
	c.Check(a.fired(), Matches, "check-recovered up(, check-failed up, check-recovered up)*")
}

func (s *jujuSuite) TestEachOutageHasItsOwnHooks(c *C) {
	a := &agent{d: s.run(c, switchable)}
	for range 3 {
		a.breakCheck()
		c.Check(a.fired(), Equals, "check-failed up")
		a.fixCheck()
		c.Check(a.fired(), Equals, "check-recovered up")
	}
}

func (s *jujuSuite) TestADaemonRestartRaisesNoFalseHook(c *C) {
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		d := s.run(c, switchable)
		kept := &agent{d: d}
		d.stopWith(sig)
		d.start().settle()
		c.Check(kept.fired(), Equals, "", Commentf("a healthy check, %s", sig))

		kept.breakCheck()
		c.Check(kept.fired(), Equals, "check-failed up")
		// Once a notice is acknowledged, all earlier state is on disk too.
		must(d.Notify(d.ctx, "example.com/saved", nil, 0))(c)
		c.Check(kept.fired(), Equals, "custom-notice example.com/saved")
		d.stopWith(sig)
		d.start().settle()
		c.Check(kept.fired(), Equals, "", Commentf("an outage that the daemon did not see the end of, %s", sig))
		// A new agent reads the old notices again. It may repeat a real hook, but must not fire a false one.
		c.Check((&agent{d: d}).fired(), Matches, "(check-failed up, )?custom-notice example.com/saved",
			Commentf("%s", sig))

		kept.breakCheck()
		c.Check(kept.fired(), Equals, "check-failed up", Commentf("the old cursor must not hide news"))
	}
}

func (s *jujuSuite) TestAPruneRaisesNoFalseHook(c *C) {
	d := s.run(c, switchable)
	kept := &agent{d: d}
	first := d.check("up").ChangeID
	// Each round leaves a change that is Done. If the change were pruned and its notice kept, Juju would
	// take the check to have failed.
	for range 2 {
		must(d.StopChecks(d.ctx, "up"))(c)
		must(d.StartChecks(d.ctx, "up"))(c)
	}
	for range 1010 {
		must(d.Replan(d.ctx))(c)
	}
	_, err := d.settle().Change(d.ctx, first)
	c.Assert(err, ErrorMatches, "cannot find change .*")
	c.Check(kept.fired(), Equals, "")
	c.Check(d.stop(), Equals, 0)
	d.start().settle()
	c.Check(kept.fired(), Equals, "")
	c.Check((&agent{d: d}).fired(), Equals, "")
}

func (s *jujuSuite) TestAnImportRaisesNoFalseHook(c *C) {
	notice := func(id int, kind, key, data string) string {
		return fmt.Sprintf(`{"id":"%d","user-id":null,"type":%q,"key":%q,"first-occurred":%[4]q,"last-occurred":%[4]q,`+
			`"last-repeated":%[4]q,"occurrences":1,"last-data":{%s},"expire-after":"168h0m0s"}`,
			id, kind, key, time.Now().Add(time.Duration(id-60)*time.Second).UTC().Format(time.RFC3339Nano), data)
	}
	d := s.newDaemon(c, switchable)
	d.write("pebble/.pebble.state", `{"last-change-id":2,"last-notice-id":3,"notices":[`+
		notice(1, "change-update", "1", `"kind":"perform-check","check-name":"up"`)+","+
		notice(2, "change-update", "2", `"kind":"recover-check","check-name":"up"`)+","+
		notice(3, "custom", "example.com/old", "")+"]}")
	a := &agent{d: d.start().settle()}
	c.Check(a.fired(), Equals, "custom-notice example.com/old")
	a.breakCheck()
	c.Check(a.fired(), Equals, "check-failed up")
}

func (s *jujuSuite) TestRedefiningAHealthyCheckRaisesNoHook(c *C) {
	a := &agent{d: s.run(c, switchable)}
	a.d.add("charm", "checks: {up: {override: merge, threshold: 5}}")
	a.d.replan()
	a.d.add("charm", "{checks: {up: {override: remove}}, services: {web: {override: remove}}}")
	a.d.replan()
	c.Check(a.fired(), Equals, "")
}

func (s *jujuSuite) TestShutdownDuringALongPollExitsZero(c *C) {
	d := s.run(c, "")
	conn := s.sendRaw(d, "GET /v1/notices?users=all&timeout=30m&types=custom HTTP/1.1\r\nHost: pebble\r\n\r\n")
	must(d.SystemInfo(d.ctx))(c)
	c.Check(d.stop(), Equals, 0)
	c.Check(readUntilClosed(c, conn), Not(Contains), `"type":"error"`)
}

func (s *jujuSuite) TestWorkloadContainer(c *C) {
	d := s.newDaemon(c, "")
	address := fmt.Sprint("127.0.0.1:", freePort(c))
	c.Assert(os.RemoveAll(d.dir), IsNil)
	d.socket = d.path("pebble.socket")
	d.Client = must(client.New(client.Config{Socket: d.socket}))(c)
	d.env = append(d.env, "PEBBLE_SOCKET="+d.socket, "PEBBLE_COPY_ONCE="+d.path("image"))
	layer := d.write("image/layers/001-rockcraft-web.yaml", `
services:
  web: {override: replace, command: sleep 600, startup: enabled, ready: {delay: 10ms}}
checks:
  never-probed: {override: replace, level: alive, period: 1h, exec: {command: "false"}}`)
	dormant := d.write("image/layers/002-old.yml", "services: {dormant: {override: replace, command: sleep 600}}")
	for _, path := range []string{layer, dormant, d.path("image/layers"), d.path("image")} {
		// Rockcraft leaves an image's layers writable by everyone.
		c.Assert(os.Chmod(path, 0o777), IsNil)
	}
	identities := d.write("identities.yaml", "identities: {charm: {access: admin, local: {user-id: 170}}}")
	c.Assert(os.Chmod(identities, 0o444), IsNil)
	commandLine := []string{"--create-dirs", "--hold", "--http", address, "--verbose", "--identities", identities}

	first := must(d.start(commandLine...).SystemInfo(d.ctx))(c)
	c.Check(first.Version, Matches, `v1\.32\.1\+[0-9A-Za-z.-]+`)
	c.Check(d.service("web").Current, Equals, client.ServiceInactive)
	c.Check(d.service("dormant").Current, Equals, client.ServiceInactive)
	d.untilLogged("002-old.yml")
	d.untilLogged(fmt.Sprintf(`"event":"user_created:%d,charm,admin"`, os.Getuid()))
	c.Check(must(os.Stat(d.socket))(c).Mode().Perm(), Equals, os.FileMode(0o666))
	for _, level := range []string{"alive", "ready"} {
		reply := must(http.Get("http://" + address + "/v1/health?level=" + level))(c)
		reply.Body.Close()
		c.Check(reply.StatusCode, Equals, http.StatusOK)
	}
	d.replan()
	c.Check(must(d.SystemInfo(d.ctx))(c).BootID, Equals, first.BootID)

	// The container is killed. Its volume keeps the dead socket, and the image's layers are not copied again.
	d.stopWith(syscall.SIGKILL)
	d.write("image/layers/003-later.yaml", "services: {later: {override: replace, command: sleep 600}}")
	second := must(d.start(commandLine...).SystemInfo(d.ctx))(c)
	c.Check(second.BootID, Not(Equals), first.BootID)
	c.Check(second.BootID, Not(Equals), "")
	c.Check(must(d.Services(d.ctx, "later"))(c), HasLen, 0)
	d.replan()
	c.Check(d.service("web").Current, Equals, client.ServiceActive)
}

// The state file is on a volume that outlives the container, and the next container hands out the same
// pids. The new daemon must not mistake its own processes for those that the old daemon recorded.
func (s *jujuSuite) TestANewContainerHoldsNothingAgainstOldPids(c *C) {
	d := s.newDaemon(c, switchable).asPID1().start().settle()
	first := must(d.SystemInfo(d.ctx))(c).BootID
	// Once a notice is acknowledged, all earlier state is on disk too.
	must(d.Notify(d.ctx, "example.com/saved", nil, 0))(c)
	d.stopWith(syscall.SIGKILL)
	d.start().settle()
	c.Check(must(d.SystemInfo(d.ctx))(c).BootID, Not(Equals), first)
	c.Check(d.children(), DeepEquals, []string{"sleep"})
	c.Check(d.restarts("web"), Equals, 0)
	c.Check(must(d.Status(d.ctx))(c).Status, Equals, client.StateOK)
}

func (s *jujuSuite) TestItsLogTargetCanBeSwitchedOffAndRemoved(c *C) {
	const label = "juju-loki-log-forwarding"
	d := s.run(c, "")
	d.add(label, "log-targets: {juju: {override: remove}}")
	d.add(label, fmt.Sprintf(`
		log-targets:
		  juju:
		    override: replace
		    type: loki
		    location: 'http://127.0.0.1:%d'
		    services: [all]`, freePort(c)))
	d.add(label, "log-targets: {juju: {override: merge, location: (removed), services: [-all]}}")
	c.Check(must(d.Plan(d.ctx))(c), Contains, "(removed)")
	c.Check(must(d.Status(d.ctx))(c).Status, Equals, client.StateOK)
	d.add(label, "log-targets: {juju: {override: remove}}")
	c.Check(must(d.Plan(d.ctx))(c), Equals, "{}\n")

	// Juju gives up on log forwarding for good if an error says "log-targets" or "unknown section".
	for _, faulty := range []string{
		"{override: replace, type: splunk, location: x}",
		"{override: replace, type: loki}",
		"{override: replace, type: loki, location: x, services: [nobody]}",
		"{override: replace, type: loki, location: x, labels: {pebble_a: b}}",
		"{override: replace, type: loki, location: x, label: {}}",
		"{type: loki, location: x}",
		"[]",
	} {
		err := d.tryAdd(label, "log-targets: {juju: "+faulty+"}")
		c.Assert(err, NotNil, Commentf("%s", faulty))
		c.Check(err, Not(ErrorMatches), "(?s).*(log-targets|unknown section).*")
	}
}
