package tests

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// charmSuite runs examples/charm on the real ops library, whose checkout $OPS_DIR names. Shell scripts
// stand in for Juju's hook commands. If $PEER is set, that binary is the daemon that Juju would have
// started.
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
import os, runpy, sys, ops
real = ops.pebble.Client
ops.pebble.Client = lambda socket_path: real(os.environ["SOCKET"])
runpy.run_path(sys.argv[1], run_name="__main__")
`

// deployCharm installs the charm in $WORK. It returns a function that runs one hook with the given
// "port" in the charm's config, and returns the unit status that the hook set.
func deployCharm(d *daemon) func(hook string, port int) string {
	d.write("charm/metadata.yaml", string(must(os.ReadFile("../examples/charm/charmcraft.yaml"))(d.c)))
	// Lay the package out as its wheel would, with the binary inside.
	d.c.Assert(os.CopyFS(d.path("venv/pebble_charm"), os.DirFS("../python/pebble_charm")), IsNil)
	d.c.Assert(os.Symlink(pebbleBinary, d.path("venv/pebble_charm/pebble")), IsNil)
	for name, script := range map[string]string{
		"juju-log":     "",
		"is-leader":    "echo false",
		"config-get":   `echo "{\"port\": $PORT}"`,
		"status-set":   `shift; echo "$@" > status`,
		"open-port":    `echo "[\"$1\"]" > ports`,
		"close-port":   `echo "$1" >> closed`,
		"opened-ports": "cat ports 2>/dev/null || echo []",
	} {
		d.c.Assert(os.Chmod(d.write("tools/"+name, "#!/bin/sh\n"+script+"\n"), 0o755), IsNil)
	}
	return func(hook string, port int) string {
		charm := must(filepath.Abs("../examples/charm/src/charm.py"))(d.c)
		cmd := exec.Command(cmp.Or(os.Getenv("PYTHON"), "python3"), "-B", "-c", dispatchCharm, charm)
		cmd.Dir = d.work
		cmd.Env = []string{
			"PATH=" + d.path("tools") + ":" + os.Getenv("PATH"),
			"PYTHONPATH=" + d.path("venv") + ":" + os.Getenv("OPS_DIR"),
			"SOCKET=" + d.socket,
			fmt.Sprint("PORT=", port),
			"JUJU_VERSION=3.6.0",
			"JUJU_MODEL_NAME=test",
			"JUJU_UNIT_NAME=admission-webhook/0",
			"JUJU_WORKLOAD_NAME=webhook",
			"JUJU_CHARM_DIR=" + d.path("charm"),
			"JUJU_DISPATCH_PATH=hooks/" + hook,
		}
		d.write("status", "")
		output, err := cmd.CombinedOutput()
		d.c.Assert(err, IsNil, Commentf("%s: %s", hook, output))
		return d.read("status")
	}
}

// newContainer returns a daemon with an empty plan, which runs $PEER's binary if that is set.
func (s *charmSuite) newContainer(c *C) *daemon {
	d := s.newDaemon(c, "{}")
	d.prepare = func(cmd *exec.Cmd) { cmd.Path = cmp.Or(os.Getenv("PEER"), cmd.Path) }
	return d
}

// reconnect replaces the client. After the charm's takeover, old connections still lead to the daemon
// that Juju started.
func (d *daemon) reconnect() {
	d.Close()
	d.Client = must(client.New(client.Config{Socket: d.socket}))(d.c)
}

func (s *charmSuite) TestLifeOfAUnit(c *C) {
	d := s.newContainer(c)
	first, second := freePort(c), freePort(c)
	d.env = append(d.env, "PATH="+filepath.Dir(webhookBinary))
	hook := deployCharm(d)
	c.Check(hook("install", first), Matches, "waiting .*waiting for Pebble.*\n")

	d.start("--hold")
	c.Check(hook("webhook-pebble-ready", first), Matches, `active\W*`)
	d.reconnect()
	c.Check(hook("update-status", first), Matches, `active\W*`)
	c.Check(d.restarts("webhook"), Equals, 0)

	c.Check(hook("config-changed", second), Matches, `active\W*`)
	c.Check(d.restarts("webhook"), Equals, 1)
	c.Check(d.refresh("webhook-up").Error, Equals, "")
	c.Check(d.read("closed"), Equals, fmt.Sprint(first, "/tcp\n"))
	_, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", first))
	c.Check(err, ErrorMatches, ".*connection refused")

	c.Check(hook("config-changed", 70000), Matches, "blocked .*70000.*\n")
	c.Check(d.restarts("webhook"), Equals, 1, Commentf("a refused port must leave the service alone"))

	// A new container has lost its layer, and its image lacks the program.
	c.Check(d.stop(), Equals, 0)
	d.env = append(d.env, "PATH="+d.work)
	d.start("--hold")
	c.Check(hook("webhook-pebble-ready", second), Matches, "blocked .*webhook: .*admission-webhook.*\n")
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

func (s *charmSuite) TestAWrongPortFiresOneCheckFailed(c *C) {
	d := s.newContainer(c)
	right, wrong := freePort(c), freePort(c)
	// This image's webhook has its port built in.
	wrapper := d.write("bin/admission-webhook", fmt.Sprintf("#!/bin/sh\nexec %s %d\n", webhookBinary, right))
	c.Assert(os.Chmod(wrapper, 0o755), IsNil)
	d.env = append(d.env, "PATH="+d.path("bin"))
	hook := deployCharm(d)
	d.start("--hold")
	// A hard link keeps Juju's daemon reachable after the takeover has replaced the socket at the usual path.
	c.Assert(os.Link(d.socket, d.path("juju.socket")), IsNil)
	jujus := must(client.New(client.Config{Socket: d.path("juju.socket")}))(c)
	defer jujus.Close()
	c.Check(hook("webhook-pebble-ready", right), Matches, `active\W*`)
	d.reconnect()
	d.add("haste", `
		services: {webhook: {override: merge, backoff-delay: 10ms, ready: {port: https, timeout: 1s}}}
		checks: {webhook-up: {override: merge, period: 200ms}}`)

	c.Check(hook("config-changed", wrong), Matches, "blocked .*\n")
	d.until("the check has restarted the webhook twice", func() bool { return d.restarts("webhook") >= 3 })
	c.Check(hook("update-status", wrong), Matches, "blocked .*\n")
	for _, at := range []*client.Client{d.Client, jujus} {
		d.until("the outage is told", func() bool { return len(checkHooks(d, at)) > 0 })
		c.Check(checkHooks(d, at), DeepEquals, []string{"check-failed webhook-up"})
	}

	c.Check(hook("config-changed", right), Matches, `active\W*`)
	for _, at := range []*client.Client{d.Client, jujus} {
		d.until("the recovery is told", func() bool { return len(checkHooks(d, at)) > 1 })
		c.Check(checkHooks(d, at), DeepEquals, []string{"check-failed webhook-up", "check-recovered webhook-up"})
	}
}
