package tests

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// examplesSuite runs the directories of examples/ with the real servers. Each test rewrites the
// example's paths and ports to ones of its own.
type examplesSuite struct{ fixture }

var _ = suite(&examplesSuite{})

// install copies an example's layer and files into $WORK. It returns the URL that replaces the example's
// port 8080.
func (s *examplesSuite) install(c *C, example string, files ...string) (*daemon, string) {
	d := s.newDaemon(c, "")
	web := strconv.Itoa(freePort(c))
	moved := strings.NewReplacer(
		"/tmp/pebble-"+example, d.work,
		"8080", web,
		"8081", strconv.Itoa(freePort(c)),
		"5433", strconv.Itoa(freePort(c)),
	)
	text := func(name string) string {
		return moved.Replace(string(must(os.ReadFile(filepath.Join("../examples", example, name)))(c)))
	}
	d.write("pebble/layers/001-base.yaml", text("layers/001-"+example+".yaml"))
	for _, name := range files {
		d.write(name, text(name))
	}
	return d, "http://127.0.0.1:" + web
}

// fetchPage returns a page's body, or the text of the error. It uses a new connection each time, because
// Go would silently retry a request that failed on a reused connection.
func fetchPage(url string) string {
	web := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
	response, err := web.Get(url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return string(body)
}

func (s *examplesSuite) TestNginx(c *C) {
	needPrograms(c, "nginx")
	d, url := s.install(c, "nginx", "nginx.conf")
	d.launch()
	c.Assert(d.cli("status", "--wait", "1m"), Equals, "ok\n")
	pid := d.service("nginx").PID

	stopAsking := keepAsking(c, url, func(page string) bool { return strings.HasPrefix(page, "version ") })
	defer stopAsking()
	push := func(old, replacement string) {
		edited := strings.Replace(d.read("nginx.conf"), old, replacement, 1)
		d.cli("push", d.write("next.conf", edited), d.path("nginx.conf"))
	}
	untilServed := func(page string) {
		for range 50 {
			d.until("nginx serves "+page, func() bool { return fetchPage(url) == page+"\n" })
		}
	}

	untilServed("version one")
	push("version one", "version two")
	d.replan()
	untilServed("version two")

	push("version two", "version two")
	c.Check(d.replan().Tasks, HasLen, 0)

	push("return", "retrun")
	change := d.try(d.Replan(d.ctx))
	c.Check(change.Status, Equals, client.ChangeError)
	c.Check(change.Err, Contains, `unknown directive "retrun"`)
	untilServed("version two")
	c.Check(d.read("live/nginx.conf"), Not(Contains), "retrun")
	status, _, _ := d.tryCLI("status")
	c.Check(status, Matches, `(?s)degraded\n.*unknown directive "retrun".*`)

	c.Check(d.service("nginx").PID, Equals, pid)
	c.Check(d.events("nginx"), DeepEquals, []client.HistoryEvent{client.EventStart, client.EventReload})
	c.Logf("%d requests", stopAsking())
}

func (s *examplesSuite) TestNginxGoesBackFromAConfigThatAnswers502(c *C) {
	needPrograms(c, "nginx")
	d, url := s.install(c, "nginx", "nginx.conf")
	d.launch()
	c.Assert(d.cli("status", "--wait", "1m"), Equals, "ok\n")
	pid := d.service("nginx").PID
	good := d.read("live/nginx.conf")

	const answer = `return 200 "version one\n";`
	d.write("nginx.conf", strings.Replace(d.read("nginx.conf"), answer, "proxy_pass http://unix:missing.sock;", 1))
	d.replan()
	d.until("nginx answers 502", func() bool { return strings.Contains(fetchPage(url), "502 Bad Gateway") })
	d.untilStatusSays("rolled back")
	d.until("nginx serves the old page", func() bool { return fetchPage(url) == "version one\n" })
	c.Check(d.read("live/nginx.conf"), Equals, good)
	c.Check(d.statusText(), Matches, `(?s)degraded\n.*rolled back.*nginx-up.*`)
	c.Check(d.service("nginx").PID, Equals, pid)
}

func (s *examplesSuite) TestThePortOfASupervisordImage(c *C) {
	needPrograms(c, "nginx", "uwsgi")
	d, url := s.install(c, "uwsgi-nginx", "nginx.conf", "main.py")
	d.env = append(d.env, "UWSGI_PROCESSES=3", "NGINX_WORKER_PROCESSES=2", "NGINX_MAX_UPLOAD=10")
	d.env = append(d.env, "PRE_START="+d.write("prestart.sh", "echo ran >prestarted"))
	d.launch()
	c.Assert(d.cli("status", "--wait", "1m"), Equals, "ok\n")
	c.Check(fetchPage(url+"/home"), Equals, "hello from /home\n")
	c.Check(d.read("prestarted"), Equals, "ran\n")
	c.Check(childrenOf(c, d.service("uwsgi").PID), HasLen, 3)
	d.until("nginx has two workers", func() bool { return len(childrenOf(c, d.service("nginx").PID)) == 2 })
	reply, _ := s.visit(url, new(http.Transport)).request(c, "POST", "/home", "more than ten bytes")
	c.Check(reply.StatusCode, Equals, http.StatusRequestEntityTooLarge)
	d.kill("uwsgi")
	c.Check(d.exitCode(), Equals, 137)
}

func (s *examplesSuite) installStack(c *C) (*daemon, string) {
	needPrograms(c, "nginx", "gunicorn", "initdb", "postgres", "psql", "pg_isready")
	if _, err := user.LookupId(strconv.Itoa(os.Getuid())); err != nil {
		c.Skip(fmt.Sprintf("PostgreSQL needs uid %d to have an entry in /etc/passwd: %v", os.Getuid(), err))
	}
	return s.install(c, "stack", "nginx.conf", "migration.sql", "app.py", "as-root.yaml")
}

// runDatabaseAsNobody adds the layer that runs PostgreSQL as nobody, if the tests run as root. PostgreSQL refuses
// to run as root.
func (d *daemon) runDatabaseAsNobody() {
	if os.Getuid() == 0 {
		d.write("pebble/layers/002-as-root.yaml", d.read("as-root.yaml"))
		d.c.Assert(exec.Command("install", "-d", "-o", "nobody", d.path("data")).Run(), IsNil)
	}
}

func (s *examplesSuite) TestStackComesUpThoughTheDatabaseFailsAtFirst(c *C) {
	d, url := s.installStack(c)
	d.runDatabaseAsNobody()
	d.write("pebble/layers/003-flaky.yaml", d.expand(`
		services:
		  db:
		    override: merge
		    command: sh -c 'mkdir failed-once 2>&- && exit 1; exec "$@"'
		      sh postgres -D data -h 127.0.0.1 -p ${ports.sql} -k ''`))
	d.launch()
	c.Assert(d.cli("status", "--wait", "1m"), Equals, "ok\n")
	c.Check(d.restarts("db"), Equals, 1)
	c.Check(fetchPage(url), Equals, "visit 1\n")
}

func (s *examplesSuite) TestPostgreSQLComesBackThoughABackendIsBusy(c *C) {
	d, url := s.installStack(c)
	d.runDatabaseAsNobody()
	d.write("pebble/layers/003-busy.yaml", `services: {busy: {override: replace, on-failure: ignore,
	  command: "psql postgresql://app@127.0.0.1:${ports.sql}/postgres -c 'DO $$ BEGIN LOOP END LOOP; END $$'"}}`)
	d.launch()
	c.Assert(d.cli("status", "--wait", "1m"), Equals, "ok\n")
	d.do(d.Start(d.ctx, "busy"))
	d.kill("db")
	d.until("the database is back", func() bool {
		return d.restarts("db") > 0 && strings.HasPrefix(fetchPage(url), "visit")
	})
	c.Check(d.restarts("db"), Equals, 1)
	d.do(d.Start(d.ctx, "vacuum"))
}

func (s *examplesSuite) TestChangesToTheStackCostNoRequest(c *C) {
	d, url := s.installStack(c)
	d.runDatabaseAsNobody()
	d.launch()
	c.Assert(d.cli("status", "--wait", "1m"), Equals, "ok\n")
	stopAsking := keepAsking(c, url, func(page string) bool { return strings.HasPrefix(page, "visit") })
	defer stopAsking()
	change := func(service, keys string) client.Change {
		d.add("change", fmt.Sprintf("services: {%s: {override: merge, %s}}", service, keys))
		return d.try(d.Replan(d.ctx))
	}
	for i := range 20 {
		c.Assert(change("app", fmt.Sprintf("environment: {WORD: visit%d}", i)).Err, Equals, "")
	}
	c.Check(d.restarts("proxy"), Equals, 0)
	for i := range 3 {
		c.Assert(change("proxy", fmt.Sprintf("environment: {V: %d}", i)).Err, Equals, "")
	}
	for keys, why := range map[string]string{
		"command: gunicorn --preload no_such:app":  "No module named 'no_such'",
		"command: sleep 600, ready: {timeout: 1s}": "was not ready",
	} {
		c.Check(change("app", keys).Err, Matches, `(?s).*rolled back.*`+why+".*")
		d.cli("revert")
	}
	d.write("migration.sql", d.read("migration.sql")+"ALTER TABLE vists ADD who text;\n")
	c.Check(change("app", "environment: {WORD: unmigrated}").Err, Contains, `relation "vists" does not exist`)
	c.Check(fetchPage(url), Matches, `visit19 \d+\n`)
	measured("stack: %d requests through 23 good changes and 3 bad ones", stopAsking())
}

func (s *examplesSuite) TestStackHoldsBackForFailingMigration(c *C) {
	d, url := s.installStack(c)
	d.runDatabaseAsNobody()
	migration := d.read("migration.sql")
	d.write("migration.sql", migration+"ALTER TABLE vists ADD who text;\n")
	d.start()
	d.untilStatus(client.StateFailed)
	status, _, code := d.settle().tryCLI("status")
	c.Check(code, Equals, 1)
	c.Check(status, Matches, `(?s)failed\nmigrate .*relation "vists" does not exist.*`)
	c.Check(status, Matches, `(?s).*\napp +was not started, as "migrate" did not start.*`)
	c.Check(d.events("app"), HasLen, 0)

	d.write("migration.sql", migration)
	d.replan()
	c.Check(d.cli("status", "--wait", "1m"), Equals, "ok\n")
	c.Check(fetchPage(url), Equals, "visit 1\n")

	c.Check(d.stop(), Equals, 0)
	d.launch()
	c.Check(d.cli("status", "--wait", "1m"), Equals, "ok\n")
	c.Check(fetchPage(url), Equals, "visit 2\n")
	c.Check(d.events("initdb"), DeepEquals, []client.HistoryEvent{client.EventStart, client.EventExit})
}

func (s *examplesSuite) TestStackWithItsWorkers(c *C) {
	d, url := s.installStack(c)
	d.runDatabaseAsNobody()
	q := installWorkers(d)
	d.launch()
	c.Assert(d.cli("status", "--wait", "1m"), Equals, "ok\n")
	c.Check(fetchPage(url), Equals, "visit 1\n")
	d.untilCopies("worker", 4)
	q.enqueue("jobs.greet", "world")
	d.until("a worker greets", func() bool { return strings.Contains(d.cli("logs", "worker"), "] hello, world\n") })
}

func (s *examplesSuite) TestStackAsOrdinaryUser(c *C) {
	d, url := s.installStack(c)
	if os.Getuid() == 0 {
		nobody := must(user.Lookup("nobody"))(c)
		uid, gid := must(strconv.Atoi(nobody.Uid))(c), must(strconv.Atoi(nobody.Gid))(c)
		c.Assert(os.Chown(d.dir, uid, gid), IsNil)
		d.prepare = func(cmd *exec.Cmd) {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
		}
	}
	d.launch()
	c.Assert(d.cli("status", "--wait", "1m"), Equals, "ok\n")
	c.Check(fetchPage(url), Equals, "visit 1\n")
	for _, service := range must(d.Services(d.ctx))(c) {
		c.Check(*service.Restarts, Equals, 0, Commentf("%s", service.Name))
	}
}

func (s *examplesSuite) TestTheAlertRulesPassTheirTests(c *C) {
	needPrograms(c, "promtool")
	cmd := exec.Command("promtool", "test", "rules", "alerts_test.yaml")
	cmd.Dir = "../examples/prometheus"
	output, err := cmd.CombinedOutput()
	c.Check(err, IsNil, Commentf("%s", output))
}

// The rules' own tests make up their series, so they would not notice a metric or a label that the daemon lacks.
func (s *examplesSuite) TestTheAlertRulesUseSeriesThatExist(c *C) {
	w := s.runProxiedSite(c, "", "")
	w.add("check", "checks: {extra: {override: replace, period: 1h, exec: {command: 'true'}}}")
	series := strings.Join(slices.Collect(maps.Keys(w.scrape())), "\n")
	rules := string(must(os.ReadFile("../examples/prometheus/alerts.yaml"))(c))
	for _, name := range regexp.MustCompile(`pebble_\w+`).FindAllString(rules, -1) {
		c.Check(series, Contains, name+",")
	}
	for _, label := range []string{"exit", "check", "ok", "5xx"} {
		c.Check(series+"\n", Contains, ","+label+"\n")
	}
}
