package tests

import (
	"fmt"
	"net"
	"strings"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// readySuite tests each way in which a service can become ready, and what waits for it until then.
type readySuite struct{ fixture }

var _ = suite(&readySuite{})

// checkWaitsFor starts the daemon, and checks that "app" does not start until the function open has made
// "db" ready. Until then, the status must say that db waits for awaited.
func (d *daemon) checkWaitsFor(awaited string, open func()) {
	d.start().untilNoted("app", `waits for "db"`)
	d.untilNoted("db", "not ready")
	status, _, _ := d.tryCLI("status")
	d.c.Check(status, Matches, `(?s)starting\ndb +started .* ago; waiting for `+awaited+`.*`)
	d.c.Check(d.events("app"), HasLen, 0)
	open()
	d.untilStatus(client.StateOK)
	d.c.Check(d.service("app").Current, Equals, client.ServiceActive)
}

// gated is a layer in which "db" runs a command once $WORK/gate exists, and
// "app" comes after it.
func gated(command, keys string) string {
	return "services:" + idler("app", "after: [db]") + fmt.Sprintf(`
	  db: {override: replace, startup: enabled,
	       command: "sh -c 'until [ -e $WORK/gate ]; do sleep 0.05; done; exec %s'", %s}
	`, command, keys)
}

func (s *readySuite) TestByPort(c *C) {
	port := freePort(c)
	d := s.newDaemon(c, gated("$WEBHOOK ${ports.sql}", fmt.Sprintf("ports: {sql: %d}, ready: {port: sql}", port)))
	d.checkWaitsFor(fmt.Sprintf("port %d/tcp to open", port), func() { d.write("gate", "") })
}

func (s *readySuite) TestByUDPPort(c *C) {
	port := freePort(c)
	server := listener(fmt.Sprintf("udp,127.0.0.1:%d", port))
	d := s.newDaemon(c, gated(server, fmt.Sprintf("ports: {dns: %d/udp}, ready: {port: dns}", port)))
	d.checkWaitsFor(fmt.Sprintf("port %d/udp to open", port), func() { d.write("gate", "") })
}

func (s *readySuite) TestByCheckWhateverItsPeriod(c *C) {
	d := s.newDaemon(c, gated("sleep 600", "ready: {check: up}")+`
		checks:
		  up: {override: replace, period: 1h, exec: {command: test -e $WORK/gate}}`)
	d.checkWaitsFor(`check "up" to pass`, func() { d.write("gate", "") })
}

func (s *readySuite) TestByNotify(c *C) {
	db := strings.Replace(recorder("db", "$NOTIFY_SOCKET", ""), "delay: 1ms", "notify: true", 1)
	d := s.newDaemon(c, "services:"+idler("app", "after: [db]")+db)
	d.checkWaitsFor("READY=1", func() {
		d.until("the socket is named", func() bool { return len(d.lines("db.seen")) > 0 })
		conn := must(net.Dial("unixgram", d.lines("db.seen")[0]))(c)
		defer conn.Close()
		must(fmt.Fprint(conn, "STATUS=up\nREADY=1\n"))(c)
	})
}

func (s *readySuite) TestRedisIsReadyForItsFirstClient(c *C) {
	needPrograms(c, "redis-server", "redis-cli")
	d := s.run(c, fmt.Sprintf(`
	services:
	  cache:
	    override: replace
	    command: redis-server --bind 127.0.0.1 --port ${ports.redis} --save ''
	    ports: {redis: %d}
	    ready: {port: redis}
	  ping:
	    override: replace
	    startup: enabled
	    type: oneshot
	    requires: [cache]
	    command: "redis-cli -p ${ports.redis} ping"`, freePort(c)))
	c.Check(d.service("ping").Notes, DeepEquals, []string{"done"})
}

func (s *readySuite) TestTimeoutLeavesTheProcessAndTheQueue(c *C) {
	port := freePort(c)
	layer := gated(fmt.Sprint("$WEBHOOK ", port), fmt.Sprintf("ready: {port: %d, timeout: 100ms}", port))
	d := s.newDaemon(c, layer).start("--hold")
	change := d.try(d.Replan(d.ctx))
	c.Check(change.Status, Equals, client.ChangeError)
	c.Check(change.Err, Matches, `(?s).*timed out waiting for port .*it is left running.*`)
	db := d.service("db")
	c.Check(db.Notes, DeepEquals, []string{"not ready: timed out"})
	status, _, _ := d.tryCLI("status")
	c.Check(status, Contains, "past its timeout; it is left running")

	d.write("gate", "")
	d.untilStatus(client.StateOK)
	c.Check(d.service("db").PID, Equals, db.PID)
	c.Check(d.service("app").Current, Equals, client.ServiceActive)
}

func (s *readySuite) TestChecksDoNotCountUntilReady(c *C) {
	d := s.newDaemon(c, gated("sleep 600", "ready: {check: up}, on-check-failure: {live: restart}")+`checks:
	  up: {override: replace, exec: {command: test -e $WORK/gate}}
	  live:
	    override: replace
	    period: 200ms
	    threshold: 3
	    exec: {command: "sh -c 'echo >>$WORK/probes; test -e $WORK/gate'"}`).start()
	d.until("it has failed past its threshold", func() bool { return len(d.read("probes")) > 6 })
	live := d.check("live")
	c.Check([]any{live.Starting, live.Status, d.restarts("db")}, DeepEquals, []any{true, client.CheckUp, 0})
	d.write("gate", "")
	d.untilStatus(client.StateOK)
}

func (s *readySuite) TestExitBeforeReadyHoldsWhatComesAfter(c *C) {
	d := s.newDaemon(c, "services:"+idler("app", "after: [db]")+idler("other", "")+`
	  db:
	    override: replace
	    startup: enabled
	    command: "sh -c 'echo no disk; exit 2'"
	    on-failure: ignore
	    ready: {notify: true}`).start("--hold")
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, "with code 2, before it was ready")
	c.Check(d.events("app"), HasLen, 0)
	c.Check(d.service("other").Current, Equals, client.ServiceActive)
}

func (s *readySuite) TestBadReadyIsRefused(c *C) {
	d := s.run(c, "services:"+idler("web", "ports: {media: 10-20}"))
	for ready, culprit := range map[string]string{
		"{check: nope}":              `names check "nope"`,
		"{port: nope}":               "${ports.nope}",
		"{port: 70000}":              "from 1 to 65535",
		"{port: media}":              "is the range 10-20",
		"{port: 80, notify: true}":   "only one of",
		"{timeout: 1s}":              "needs one of",
		"{delay: -1s}":               "must not be negative",
		"{notify: true, timeout: 0}": "timeout",
		"{prot: 80}":                 `did you mean "port"`,
	} {
		c.Check(d.tryAdd("bad", "services: {new: {override: replace, command: x, ready: "+ready+"}}"), Contains,
			culprit)
	}
	c.Check(d.layerList(), HasLen, 1)
}
