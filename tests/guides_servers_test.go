package tests

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"

	. "gopkg.in/check.v1"
)

// commonServersSuite runs each layer of docs/guides/servers.md with the real server, and restarts it under load.
type commonServersSuite struct{ fixture }

var _ = suite(&commonServersSuite{})

// newServer installs the layer under a heading, moved to $WORK and to a free port of loopback. It also returns the
// section's other block of code, if there is one.
func (s *commonServersSuite) newServer(c *C, heading string, programs ...string) (w *proxiedSite, code string) {
	needPrograms(c, programs...)
	_, section, found := strings.Cut(string(must(os.ReadFile("../docs/guides/servers.md"))(c)), "\n## "+heading+"\n")
	c.Assert(found, Equals, true, Commentf("the guide has no section %q", heading))
	section, _, _ = strings.Cut(section, "\n## ")
	blocks := regexp.MustCompile("(?ms)^```\\w+\n(.*?)^```").FindAllStringSubmatch(section, -1)

	w = &proxiedSite{&site{s.newDaemon(c, ""), freePort(c)}, &s.fixture}
	layer := regexp.MustCompile(`/srv/\w+`).ReplaceAllString(blocks[0][1], w.work)
	layer = regexp.MustCompile(`(ports: \{\w+): \d+`).ReplaceAllString(layer, "$1: "+w.address())
	// The servers are slow to start beside the other tests.
	layer = strings.ReplaceAll(layer, "{check: web-up}", "{check: web-up, timeout: 1m}")
	w.write("pebble/layers/001-base.yaml", layer)
	return w, blocks[len(blocks)-1][1]
}

func (w *proxiedSite) checkRestartLosesNothing(service, getPath, postPath string) {
	w.launch().untilOK()
	load := w.startLoad(getPath, postPath)
	load.untilEachIsAnswered()
	w.cli("restart", service)
	w.until("the old process has gone", func() bool { return strings.Contains(w.log(), `" stopped.`) })
	load.untilEachIsAnswered()
	load.stop()
}

func (s *commonServersSuite) TestNode(c *C) {
	w, _ := s.newServer(c, "Node.js", "node")
	w.write("server.mjs", proxyTestFile(c, "server.mjs")["server.mjs"])
	w.checkRestartLosesNothing("web", "/", "/")
}

func (s *commonServersSuite) TestGo(c *C) {
	w, _ := s.newServer(c, "Go")
	c.Assert(os.Symlink(plainBinary, w.path("server")), IsNil)
	w.checkRestartLosesNothing("web", "/", "/")
}

func (s *commonServersSuite) TestGunicorn(c *C) {
	w, _ := s.newServer(c, "gunicorn", "gunicorn")
	w.write("app.py", recipeFile(c, "wsgi.py"))
	w.checkRestartLosesNothing("web", "/", "/")
}

func (s *commonServersSuite) TestUvicorn(c *C) {
	w, _ := s.newServer(c, "uvicorn", "uvicorn")
	w.write("app.py", recipeFile(c, "asgi.py"))
	w.checkRestartLosesNothing("web", "/", "/")
}

func (s *commonServersSuite) TestNginx(c *C) {
	w, lines := s.newServer(c, "nginx", "nginx")
	// nginx's own "return" would answer before a slow POST has ended, and the proxy would then close that connection.
	application := s.serveHTTP(func(http.ResponseWriter, *http.Request) {})
	moved := strings.NewReplacer("listen 127.0.0.1:${ports.http};", lines,
		`return 200 "version one\n"`, "proxy_pass "+application)
	w.write("nginx.conf", moved.Replace(string(must(os.ReadFile("../examples/nginx/nginx.conf"))(c))))
	w.checkRestartLosesNothing("web", "/", "/")
}

func (s *commonServersSuite) TestPrometheus(c *C) {
	w, _ := s.newServer(c, "Prometheus", "prometheus")
	w.write("prometheus.yml", "{}")
	w.checkRestartLosesNothing("prometheus", "/-/ready", "/api/v1/query")
}

func (s *commonServersSuite) TestPostgreSQL(c *C) {
	needRoot(c)
	w, _ := s.newServer(c, "PostgreSQL", "initdb", "postgres", "pg_isready", "psql")
	w.write("pebble/layers/001-base.yaml",
		strings.ReplaceAll(w.read("pebble/layers/001-base.yaml"), "user: postgres", "user: nobody"))
	w.write("password", "sesame")
	w.launch().untilOK()

	restart := w.command("restart", "db")
	c.Assert(restart.Start(), IsNil)
	w.until("the new server has answered", func() bool {
		isNew := w.restarts("db") == 1
		url := fmt.Sprintf("postgresql://postgres:sesame@%s/postgres", w.address())
		output, err := exec.Command("psql", "-XAtc", "select 1", url).CombinedOutput()
		c.Assert(err, IsNil, Commentf("%s", output))
		return isNew
	})
	c.Check(restart.Wait(), IsNil)
}
