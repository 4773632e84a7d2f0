package tests

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gorilla/websocket"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/testutil"
)

// proxyTrafficSuite tests what clients see as a proxied service drains, fails or changes its kind of port,
// and what the daemon reports of them.
type proxyTrafficSuite struct{ fixture }

var _ = suite(&proxyTrafficSuite{})

func (s *proxyTrafficSuite) TestAWebsocketLivesUntilTheDrainTimeout(c *C) {
	const drainTimeout = 2 * time.Second
	w := s.runProxiedSite(c, fmt.Sprintf("drain-timeout: %s, update: {order: start-first}", drainTimeout), "")
	old := w.untilAlone().PID
	socket, _, err := websocket.DefaultDialer.Dial("ws://"+w.address()+"/websocket", nil)
	c.Assert(err, IsNil)
	defer socket.Close()
	c.Assert(socket.SetReadDeadline(time.Now().Add(patience)), IsNil)
	ask := func() (pid int, err error) {
		if err = socket.WriteJSON("who?"); err == nil {
			err = socket.ReadJSON(&pid)
		}
		return pid, err
	}
	c.Assert(must(ask())(c), Equals, old)

	began := time.Now()
	w.update("environment: {VERSION: 2}")
	c.Check(w.page("/"), Not(Equals), strconv.Itoa(old))
	w.until("the websocket is cut", func() bool {
		pid, err := ask()
		c.Assert(err, Not(testutil.ErrorIs), os.ErrDeadlineExceeded)
		c.Assert(err != nil || pid == old, Equals, true, Commentf("process %d answered", pid))
		return err != nil
	})
	// A busy machine can only make this time longer.
	c.Check(time.Since(began) >= drainTimeout, Equals, true, Commentf("it was cut after %s", time.Since(began)))
	w.checkAnsweredBy(w.untilAlone().PID)
	c.Check(w.cli("history", "web"), Contains, "cut 1 request at drain-timeout (2s)")
}

// runWhileDraining returns a site whose old process is draining an upload, and the function that finishes it.
func (s *proxyTrafficSuite) runWhileDraining(c *C) (w *proxiedSite, finishUpload func() (string, error)) {
	w = s.runProxiedSite(c, "drain-timeout: 1h, update: {order: start-first}", "")
	finishUpload = w.beginUpload("/")
	w.update("environment: {VERSION: 2}")
	return w, finishUpload
}

func (s *proxyTrafficSuite) TestACrashDuringADrainIsRecorded(c *C) {
	w, _ := s.runWhileDraining(c)
	old, serving := w.untilProcess(client.ProxiedDraining), w.untilProcess(client.ProxiedServing)
	c.Assert(syscall.Kill(old.PID, syscall.SIGKILL), IsNil)
	w.until("the history has the crash", func() bool {
		return slices.ContainsFunc(w.history("web"), func(e client.HistoryEntry) bool { return e.Crash })
	})
	c.Check(w.cli("history", "web"), Contains, "SIGKILL while it was draining")
	w.checkAnsweredBy(serving.PID)
}

func (s *proxyTrafficSuite) TestAShutdownLetsADrainFinish(c *C) {
	w, finishUpload := s.runWhileDraining(c)
	old, serving := w.untilProcess(client.ProxiedDraining), w.untilProcess(client.ProxiedServing)
	c.Assert(w.cmd.Process.Signal(syscall.SIGTERM), IsNil)
	w.until("the process with no work has gone", func() bool { return !isRunning(serving.PID) })
	c.Check(must(finishUpload())(c), Equals, strconv.Itoa(old.PID))
	c.Check(w.exitCode(), Equals, 0)
	c.Check(old.PID, Not(Runs))
}

func (s *proxyTrafficSuite) TestAShutdownDoesNotWaitOutALongDrainTimeout(c *C) {
	w, finishUpload := s.runWhileDraining(c)
	old := w.untilProcess(client.ProxiedDraining)
	c.Check(w.stop(), Equals, 0)
	c.Check(old.PID, Not(Runs))
	c.Check(w.log(), Contains, "cut 1 request")
	_, err := finishUpload()
	c.Check(err, NotNil)
}

func (s *proxyTrafficSuite) TestPortsStatusAndMetricsShowTheTraffic(c *C) {
	w, finishUpload := s.runWhileDraining(c)
	old, serving := w.untilProcess(client.ProxiedDraining), w.untilProcess(client.ProxiedServing)
	shown := fmt.Sprintf("http to %d (draining, 1 open), %d (serving, 0 open)", old.PrivatePort, serving.PrivatePort)
	c.Check(w.cli("ports"), Matches,
		fmt.Sprintf(`Service .* Proxy\nweb +web +tcp +%d +127.0.0.1 +listening +\Q%s\E\n`, w.port, shown))
	status, _, _ := w.tryCLI("status", "web")
	// The page wraps its lines.
	c.Check(strings.Join(strings.Fields(status), " "), Contains, shown)

	must(finishUpload())(c)
	w.checkAnsweredBy(serving.PID)
	labels := ",web,web," + w.address()
	w.until("only the upload's client is still connected", func() bool { return w.traffic().Clients == 1 })
	metrics := w.scrape()
	for key, want := range map[string]float64{
		"pebble_proxy_requests_total" + labels + ",2xx": 2,
		"pebble_proxy_requests_total" + labels + ",5xx": 0,
		"pebble_proxy_connections_total" + labels:       2,
		"pebble_proxy_turned_away_total" + labels:       0,
		"pebble_proxy_open_clients" + labels:            1,
		"pebble_proxy_waiting_clients" + labels:         0,
	} {
		value, found := metrics[key]
		c.Check([]any{found, value}, DeepEquals, []any{true, want}, Commentf("%s in %v", key, metrics))
	}
}

// runCrashed returns a site whose process has crashed, and will not come back until it is started.
func (s *proxyTrafficSuite) runCrashed(c *C, proxy string) *proxiedSite {
	w := s.runProxiedSite(c, "backoff-delay: 1h, backoff-limit: 1h, proxy: {web: {"+proxy+"}}", "")
	w.kill("web")
	w.untilService("web", client.ServiceBackoff)
	return w
}

func (s *proxyTrafficSuite) TestAClientWaitsForTheNextProcess(c *C) {
	for _, mode := range []string{"http", "tcp"} {
		w := s.runCrashed(c, "mode: "+mode)
		conn := w.connect()
		c.Assert(conn.send(postHeaders("/")+postBody), IsNil)
		w.until("the client waits", func() bool { return w.traffic().Waiting == 1 })
		w.do(w.Start(w.ctx, "web"))
		c.Check(must(conn.finish(""))(c), Equals, strconv.Itoa(w.untilAlone().PID))
	}
}

func (s *proxyTrafficSuite) TestAClientThatWaitsInVainGetsA503(c *C) {
	w := s.runCrashed(c, "wait: 100ms")
	status, _ := readReply(c, s.sendRawTo(c, "tcp", w.address(), getRequest("/")))
	c.Check(status, Equals, http.StatusServiceUnavailable)
	w.untilWarned(`no process accepted them within its "wait"`)
	c.Check(w.traffic().TurnedAway, Equals, 1)

	w.do(w.Stop(w.ctx, "web"))
	w.until("a stop closes the port", func() bool { return !canConnect(w.port) })
}

func (s *proxyTrafficSuite) TestATCPClientThatWaitsInVainIsClosed(c *C) {
	w := s.runCrashed(c, "mode: tcp, wait: 100ms")
	c.Check(readUntilClosed(c, w.connect()), Equals, "")
	w.untilWarned(`no process accepted them within its "wait"`)
}

func (s *proxyTrafficSuite) TestMaxErrorsRollsBackAChangeThatFailsRealRequests(c *C) {
	w := s.runProxiedSite(c, "update: {order: start-first, on-failure: rollback, monitor: 1h, max-errors: 10%}", "")
	good := w.service("web").ConfigHash
	w.update("environment: {BROKEN: /orders}")
	w.untilAlone()

	conn, failures := w.connect(), 0
	w.until("the page works again", func() bool {
		_, err := conn.get("/orders")
		if err != nil {
			c.Assert(err, ErrorMatches, "500 .*")
			failures++
		}
		return err == nil
	})
	c.Check(failures, testutil.AtLeast, 20)
	c.Check(w.service("web").ConfigHash, Equals, good)
	w.untilWarned("rolled back")
	c.Check(w.statusText(), Contains, "max-errors is 10%")
	c.Check(w.try(w.Replan(w.ctx)).Err, Contains, "replies were errors")
}

func (s *proxyTrafficSuite) TestTheErrorsOfOneBadReloadDoNotExcuseTheNext(c *C) {
	answers := func(status int) string { return fmt.Sprintf(`files: {$WORK/status: {content: "%d"}}`, status) }
	const keys = `reload-command: "true", update: {on-failure: rollback, monitor: 1h, max-errors: 10%}, `
	w := s.runProxiedSite(c, keys+answers(200), "")
	pid, conn := w.untilAlone().PID, w.connect()
	works := func() bool {
		_, err := conn.get("/?status-from=" + w.path("status"))
		return err == nil
	}
	c.Assert(works(), Equals, true)
	w.update(answers(500))
	w.until("the first change is undone", works)
	// This change gives too few errors to be undone, before the next takes its place.
	w.update(answers(501))
	for range 15 {
		c.Assert(works(), Equals, false)
	}
	w.update(answers(502))
	w.until("the last change is undone", works)
	c.Check(w.statusText(), Contains, "the old config had 0%")
	c.Check(w.untilAlone().PID, Equals, pid)
}

func (s *proxyTrafficSuite) TestARollbackOutlivesTheDaemon(c *C) {
	w := s.newProxiedSite(c, portFile("good")+", "+startFirstWithRollback, "").run("--persist-layers")
	c.Check(w.set(crashes+", "+portFile("bad")).Err, Contains, "rolled back")
	c.Assert(w.stop(), Equals, 0)

	serving := w.run("--persist-layers").untilAlone()
	w.checkAnsweredBy(serving.PID)
	c.Check(w.read("conf"), Equals, w.portFileText("good", serving.PrivatePort))
	c.Check(w.statusText(), Contains, "rolled back")
	c.Check(w.restarts("web"), Equals, 0, Commentf("the rejected revision is not tried again"))
}

func (s *proxyTrafficSuite) TestAPortMovesBetweenListenAndEachMode(c *C) {
	w := &proxiedSite{&site{s.run(c, ""), freePort(c)}, &s.fixture}
	for _, step := range []struct {
		keys string
		mode client.ProxyMode
	}{
		{"listen: [web], ready: {notify: true}", ""},
		{"proxy: {web: {mode: http}}", client.ProxyHTTP},
		{"proxy: {web: {mode: tcp}}", client.ProxyTCP},
		{"proxy: {web: {mode: http}}", client.ProxyHTTP},
		{"listen: [web], ready: {notify: true}", ""},
	} {
		w.add("web", fmt.Sprintf(`
			services:
			  web: {override: replace, startup: enabled, command: "$COOPERATIVE ${ports.web}",
			    ports: {web: %q}, update: {order: start-first}, %s}`, w.address(), step.keys))
		w.replan()
		c.Check(w.answers(), Equals, true, Commentf("%s", step.keys))
		c.Check(w.traffic().Mode, Equals, step.mode)
		w.until("the old process has gone", func() bool { return len(w.children()) == 1 })
		w.untilStatus(client.StateOK)
	}
}
