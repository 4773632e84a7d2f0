package tests

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// charmSuite runs charms on the real ops library, whose checkout $OPS_DIR names. Shell scripts stand in for Juju's hook
// commands. If $PEER is set, that binary is the daemon that Juju would have started.
type charmSuite struct{ fixture }

var _ = suite(&charmSuite{})

func (*charmSuite) SetUpSuite(c *C) {
	if os.Getenv("OPS_DIR") == "" {
		c.Skip("OPS_DIR does not name a checkout of canonical/operator")
	}
}

// dispatchCharm is a Python program that runs the charm. It points ops at the test's socket, because ops
// would look for the socket under /charm.
const dispatchCharm = `
import os, runpy, ops
real = ops.pebble.Client
ops.pebble.Client = lambda socket_path: real(os.environ["SOCKET"])
runpy.run_path("charm/charm.py", run_name="__main__")
`

// chismeExceptions stands in for the module of charmed-kubeflow-chisme that has the error which its charms catch.
const chismeExceptions = `
class ErrorWithStatus(Exception):
    def __init__(self, text, kind):
        self.status = kind(text)
`

// unit is a deployed charm with one container, whose daemon is the embedded one.
type unit struct {
	*daemon
	container string
	config    map[string]any
	// hookEnv has more variables for the charm.
	hookEnv []string
}

// deploy installs a charm in $WORK.
func (d *daemon) deploy(container, metadata, source string) *unit {
	d.write("charm/metadata.yaml", metadata)
	d.write("charm/charm.py", source)
	// Lay the package out as its wheel would, with the binary inside.
	d.c.Assert(os.CopyFS(d.path("venv/pebble_charm"), os.DirFS("../python/pebble_charm")), IsNil)
	d.c.Assert(os.RemoveAll(d.path("venv/pebble_charm/pebble")), IsNil)
	d.c.Assert(os.Symlink(pebbleBinary, d.path("venv/pebble_charm/pebble")), IsNil)
	for name, script := range map[string]string{
		"juju-log":     `echo "$@" >> charm.log`,
		"is-leader":    "echo false",
		"config-get":   "cat config.json",
		"status-set":   `shift; echo "$@" > status`,
		"open-port":    `echo "[\"$1\"]" > ports`,
		"close-port":   `echo "$1" >> closed`,
		"opened-ports": "cat ports 2>/dev/null || echo []",
	} {
		d.c.Assert(os.Chmod(d.write("tools/"+name, "#!/bin/sh\n"+script+"\n"), 0o755), IsNil)
	}
	return &unit{daemon: d, container: container, config: make(map[string]any)}
}

// hook runs one hook, and returns the unit status that it has set.
func (u *unit) hook(name string) string {
	u.write("config.json", string(must(json.Marshal(u.config))(u.c)))
	cmd := exec.Command(python(), "-B", "-c", dispatchCharm)
	cmd.Dir = u.work
	cmd.Env = append([]string{
		"PATH=" + u.path("tools") + ":" + os.Getenv("PATH"),
		"PYTHONPATH=" + u.path("venv") + ":" + os.Getenv("OPS_DIR"),
		"SOCKET=" + u.socket,
		"JUJU_VERSION=3.6.0",
		"JUJU_MODEL_NAME=test",
		"JUJU_UNIT_NAME=app/0",
		"JUJU_WORKLOAD_NAME=" + u.container,
		"JUJU_CHARM_DIR=" + u.path("charm"),
		"JUJU_DISPATCH_PATH=hooks/" + name,
	}, u.hookEnv...)
	u.write("status", "")
	output, err := cmd.CombinedOutput()
	u.c.Assert(err, IsNil, Commentf("%s: %s\n%s", name, output, u.read("charm.log")))
	return u.read("status")
}

// configure changes one option of the charm, and returns the status that the hook for that has set.
func (u *unit) configure(option string, value any) string {
	u.config[option] = value
	return u.hook("config-changed")
}

const isActive = `active\W*`

// newContainer returns a daemon with an empty plan, which runs $PEER's binary if that is set.
func (s *charmSuite) newContainer(c *C) *daemon {
	d := s.newDaemon(c, "{}")
	d.prepare = func(cmd *exec.Cmd) { cmd.Path = cmp.Or(os.Getenv("PEER"), cmd.Path) }
	return d
}

// reconnect replaces the client. Once the charm has put our daemon at the socket of the one that Juju started, old
// connections still lead to Juju's.
func (d *daemon) reconnect() {
	d.Close()
	d.Client = must(client.New(client.Config{Socket: d.socket}))(d.c)
}

// deployExample deploys examples/charm, with nginx's files moved into $WORK.
func (s *charmSuite) deployExample(c *C) *unit {
	needPrograms(c, "nginx")
	d := s.newContainer(c)
	moved := strings.NewReplacer("/etc/nginx/", d.work+"/", "/run/", d.work+"/")
	source := moved.Replace(string(must(os.ReadFile("../examples/charm/src/charm.py"))(c)))
	u := d.deploy("nginx", string(must(os.ReadFile("../examples/charm/charmcraft.yaml"))(c)), source)
	u.config = map[string]any{"port": freePort(c), "site": `return 200 "version 1";`}
	return u
}

func (u *unit) url() string { return fmt.Sprint("http://127.0.0.1:", u.config["port"]) }

func (s *charmSuite) TestLifeOfAUnit(c *C) {
	u := s.deployExample(c)
	c.Check(u.hook("install"), Matches, "waiting .*waiting for Pebble.*\n")

	u.start("--hold")
	c.Check(u.hook("nginx-pebble-ready"), Matches, isActive)
	u.reconnect()
	c.Check(u.hook("update-status"), Matches, isActive)
	c.Check(u.restarts("nginx"), Equals, 0)

	first, second := u.config["port"], freePort(c)
	c.Check(u.configure("port", second), Matches, isActive)
	c.Check(fetchPage(u.url()), Equals, "version 1")
	c.Check(u.read("closed"), Equals, fmt.Sprint(first, "/tcp\n"))
	u.until("the first port is closed", func() bool {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", first))
		return err != nil || conn.Close() != nil
	})

	c.Check(u.configure("port", 70000), Matches, "blocked .*70000.*\n")
	c.Check(u.restarts("nginx"), Equals, 1, Commentf("a refused port must leave the service alone"))

	// A new container has lost its layer, and its image lacks the program.
	c.Check(u.stop(), Equals, 0)
	u.env = append(u.env, "PATH="+u.work)
	u.start("--hold")
	u.config["port"] = second
	c.Check(u.hook("nginx-pebble-ready"), Matches, "blocked .*nginx: .*nginx.*\n")
}

func (s *charmSuite) TestNeitherAGoodNorABadConfigCostsARequest(c *C) {
	u := s.deployExample(c)
	u.start("--hold")
	c.Assert(u.hook("nginx-pebble-ready"), Matches, isActive)
	u.reconnect()
	defer keepAsking(c, u.url(), func(page string) bool { return strings.HasPrefix(page, "version ") })()

	c.Check(u.configure("site", `return 200 "version 2";`), Matches, isActive)
	c.Check(fetchPage(u.url()), Equals, "version 2")
	for site, reason := range map[string]string{"retrun 200;": "unknown directive .*retrun", "return 502;": "502"} {
		c.Check(u.configure("site", site), Matches, "blocked .*rolled back.*"+reason+".*\n")
		c.Check(u.hook("update-status"), Matches, "blocked .*rolled back.*"+reason+".*\n")
		c.Check(fetchPage(u.url()), Equals, "version 2")
		u.until("the file is back", func() bool { return strings.Contains(u.read("nginx.conf"), "version 2") })
	}
	c.Check(u.configure("site", `return 200 "version 3";`), Matches, isActive)
	c.Check(fetchPage(u.url()), Equals, "version 3")
}

// checkHooks lists the hooks that Juju would fire for checks, if it polled notices through the client at.
func checkHooks(d *daemon, at *client.Client) (hooks []string) {
	filter := client.NoticeFilter{Types: []client.NoticeType{client.NoticeChangeUpdate}}
	for _, notice := range must(at.Notices(d.ctx, filter))(d.c) {
		name := notice.LastData["check-name"]
		if name == "" {
			continue
		}
		switch fmt.Sprint(notice.LastData["kind"], " ", must(at.Change(d.ctx, notice.Key))(d.c).Status) {
		case "perform-check Error":
			hooks = append(hooks, "check-failed "+name)
		case "recover-check Done":
			hooks = append(hooks, "check-recovered "+name)
		}
	}
	return hooks
}

// deployOriginal deploys a charm shaped like admission-webhook, whose bug this project began with. Its webhook always
// listens on the returned port. Its "port" option goes only into its check, and is wrong at first.
func (s *charmSuite) deployOriginal(c *C) (u *unit, right int) {
	const metadata = "{name: webhook, containers: {webhook: {}}}"
	u = s.newContainer(c).deploy("webhook", metadata, string(must(os.ReadFile("testdata/charm/original.py"))(c)))
	u.write("venv/charmed_kubeflow_chisme/exceptions.py", chismeExceptions)
	right = freePort(c)
	u.config["port"] = freePort(c)
	u.hookEnv = []string{fmt.Sprint("WORKLOAD_COMMAND=", webhookBinary, " ", right)}
	return u, right
}

// untilCheckIsDown runs the first hooks of the original charm, until its wrong port has taken the check down.
func (u *unit) untilCheckIsDown() {
	u.hook("webhook-pebble-ready")
	u.reconnect()
	u.untilCheck("webhook-up", client.CheckDown)
	u.c.Check(u.hook("update-status"), Matches, "maintenance .*the check is down.*\n")
}

func (s *charmSuite) TestOneImportCuresTheOriginalCharm(c *C) {
	u, right := s.deployOriginal(c)
	c.Check(u.hook("install"), Matches, "maintenance .*waiting for Pebble.*\n")
	u.start("--hold")
	// A hard link keeps Juju's daemon reachable after the takeover has replaced the socket at the usual path.
	c.Assert(os.Link(u.socket, u.path("juju.socket")), IsNil)
	jujus := must(client.New(client.Config{Socket: u.path("juju.socket")}))(c)
	defer jujus.Close()

	u.untilCheckIsDown()
	u.until("the check has restarted the webhook twice", func() bool { return u.restarts("webhook") >= 2 })
	for _, at := range []*client.Client{u.Client, jujus} {
		u.until("the outage is told", func() bool { return len(checkHooks(u.daemon, at)) > 0 })
		c.Check(checkHooks(u.daemon, at), DeepEquals, []string{"check-failed webhook-up"})
	}

	c.Check(u.configure("port", right), Matches, isActive)
	for _, at := range []*client.Client{u.Client, jujus} {
		u.until("the recovery is told", func() bool { return len(checkHooks(u.daemon, at)) > 1 })
		c.Check(checkHooks(u.daemon, at), DeepEquals, []string{"check-failed webhook-up", "check-recovered webhook-up"})
	}
	pid := u.service("webhook").PID
	c.Check(u.hook("update-status"), Matches, isActive)
	c.Check(u.refresh("webhook-up").Error, Equals, "")
	c.Check(u.service("webhook").PID, Equals, pid)
}

func (s *charmSuite) TestOneImportCuresItUnderUpstreamAlone(c *C) {
	if os.Getenv("PEER") == "" {
		c.Skip("PEER does not name upstream's binary")
	}
	u, right := s.deployOriginal(c)
	c.Assert(os.Remove(u.path("venv/pebble_charm/pebble")), IsNil)
	u.start("--hold")
	u.untilCheckIsDown()
	u.until("the check has restarted the webhook", func() bool { return strings.Count(u.log(), `" starting`) == 2 })

	c.Check(u.configure("port", right), Matches, isActive)
	c.Check(must(u.Plan(u.ctx))(c), Contains, fmt.Sprint("port: ", right))
	c.Check(u.hook("update-status"), Matches, isActive)
	c.Check(strings.Count(u.log(), "POST /v1/layers"), Equals, 2)
	c.Check(strings.Count(u.log(), `" starting`), Equals, 2)
	c.Check(strings.Count(u.read("charm.log"), "installed without its binary"), Equals, 1)

	u.hookEnv = []string{"WORKLOAD_COMMAND=false"}
	c.Check(u.hook("config-changed"), Matches, "blocked .*webhook.*\n")
}
