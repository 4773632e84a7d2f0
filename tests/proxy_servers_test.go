package tests

import (
	"fmt"
	"os"

	. "gopkg.in/check.v1"
)

// These suites change the config of real servers that have no code for the daemon's sake, and check that no
// request is lost. A handover takes a second, so each server has a suite of its own, and they run in parallel.
type (
	proxyGoSuite         struct{ fixture }
	proxyNodeSuite       struct{ fixture }
	proxyUvicornSuite    struct{ fixture }
	proxyPrometheusSuite struct{ fixture }
)

var (
	_ = suite(&proxyGoSuite{})
	_ = suite(&proxyNodeSuite{})
	_ = suite(&proxyUvicornSuite{})
	_ = suite(&proxyPrometheusSuite{})
)

// realServer says how to run a server, and how to call it.
type realServer struct {
	name    string
	command string
	order   string
	// files maps a name below $WORK to its text.
	files map[string]string
	// getPath is the page that the clients and the check get, and postPath is where the clients post.
	getPath, postPath string
	// brokenCommand runs the server so that it listens, but fails the check.
	brokenCommand string
}

// application describes one of the servers in testdata, which all read $BROKEN.
func application(name, command string, files map[string]string) realServer {
	return realServer{
		name: name, command: command, order: "start-first", files: files,
		getPath: "/", postPath: "/", brokenCommand: "env BROKEN=all " + command,
	}
}

func proxyTestFile(c *C, name string) map[string]string {
	return map[string]string{name: string(must(os.ReadFile("testdata/proxy/" + name))(c))}
}

func (s *proxyGoSuite) TestNoRequestIsLost(c *C) {
	s.checkNoRequestIsLost(c, application("Go", "$PLAIN 127.0.0.1:${ports.web}", nil))
}

func (s *proxyNodeSuite) TestNoRequestIsLost(c *C) {
	needPrograms(c, "node")
	s.checkNoRequestIsLost(c, application("Node.js", "node server.mjs", proxyTestFile(c, "server.mjs")))
}

func (s *proxyUvicornSuite) TestNoRequestIsLost(c *C) {
	needPrograms(c, "uvicorn")
	const command = "uvicorn --host 127.0.0.1 --port ${ports.web} --no-access-log asgi:app"
	s.checkNoRequestIsLost(c, application("uvicorn", command, proxyTestFile(c, "asgi.py")))
}

// Prometheus locks its data directory, so it cannot run twice, and its clients have to wait between processes.
func (s *proxyPrometheusSuite) TestNoRequestIsLost(c *C) {
	needPrograms(c, "prometheus")
	const command = "prometheus --web.listen-address=127.0.0.1:${ports.web}"
	s.checkNoRequestIsLost(c, realServer{
		name: "Prometheus", command: command, order: "stop-first", files: map[string]string{"prometheus.yml": "{}"},
		getPath: "/-/ready", postPath: "/api/v1/query", brokenCommand: command + " --web.route-prefix=/elsewhere",
	})
}

func (f *fixture) checkNoRequestIsLost(c *C, server realServer) {
	const goodChanges = 20
	w := f.newProxiedSite(c,
		fmt.Sprintf(`command: %q, ready: {check: up, timeout: 1m}, drain-timeout: 1m,
			    update: {order: %s, on-failure: rollback, monitor: 0s}`, server.command, server.order),
		fmt.Sprintf(`
			checks:
			  up: {override: replace, period: 1h, http: {url: "http://127.0.0.1:${ports.web}%s"}}`, server.getPath))
	for name, text := range server.files {
		w.write(name, text)
	}
	load := w.run().startLoad(server.getPath, server.postPath)
	load.untilEachIsAnswered()

	for i := range goodChanges {
		old := w.service("web").PID
		w.update(fmt.Sprintf("environment: {VERSION: %d}", i))
		c.Assert(w.untilAlone().PID, Not(Equals), old)
		load.untilEachIsAnswered()
	}
	c.Check(w.restarts("web"), Equals, goodChanges)

	good := w.service("web")
	for _, bad := range []struct{ keys, cause string }{
		{crashes, "exited with code 3"},
		{neverReady + ", ready: {check: up, timeout: 500ms}", "was not ready in 500ms"},
		{fmt.Sprintf("command: %q, ready: {check: up, timeout: 3s}", server.brokenCommand), "was not ready in 3s"},
	} {
		c.Check(w.set(bad.keys).Err, Matches, "(?s).*rolled back.*"+bad.cause+".*")
		serving := w.untilAlone()
		c.Check(w.service("web").ConfigHash, Equals, good.ConfigHash)
		if server.order == "start-first" {
			c.Check(serving.PID, Equals, good.PID, Commentf("the old process serves on"))
		}
		load.untilEachIsAnswered()
	}

	load.stop()
	c.Check(w.cli("history", "web"), Not(Contains), "drain-timeout")
	c.Check(w.traffic().Replies["5xx"], Equals, 0)
	measured("%s behind the proxy: %d requests answered through %d good changes and 3 bad ones",
		server.name, load.total(), goodChanges)
}
