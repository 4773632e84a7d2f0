package tests

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	. "gopkg.in/check.v1"
)

// charmSuite runs examples/charm on the real ops, whose checkout $OPS_DIR names.
// Shell scripts stand in for Juju's hook commands.
type charmSuite struct{ fixture }

var _ = suite(&charmSuite{})

func (*charmSuite) SetUpSuite(c *C) {
	if os.Getenv("OPS_DIR") == "" {
		c.Skip("OPS_DIR does not name a checkout of canonical/operator")
	}
}

// dispatchCharm runs the charm with one change: Juju's socket is under /charm.
const dispatchCharm = `
import os, runpy, sys, ops
real = ops.pebble.Client
ops.pebble.Client = lambda socket_path: real(os.environ["SOCKET"])
runpy.run_path(sys.argv[1], run_name="__main__")
`

// deployCharm returns a function that runs one hook, and gives the status that it set.
func deployCharm(d *daemon) func(hook string, port int) string {
	d.write("charm/metadata.yaml", string(must(os.ReadFile("../examples/charm/charmcraft.yaml"))(d.c)))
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
		cmd := exec.Command(cmp.Or(os.Getenv("PYTHON"), "python3"), "-B", "-c", dispatchCharm, must(filepath.Abs("../examples/charm/src/charm.py"))(d.c))
		cmd.Dir = d.work
		cmd.Env = []string{
			"PATH=" + d.path("tools") + ":" + os.Getenv("PATH"), "PYTHONPATH=" + os.Getenv("OPS_DIR"), "SOCKET=" + d.socket, fmt.Sprint("PORT=", port),
			"JUJU_VERSION=3.6.0", "JUJU_MODEL_NAME=test", "JUJU_UNIT_NAME=admission-webhook/0", "JUJU_WORKLOAD_NAME=webhook",
			"JUJU_CHARM_DIR=" + d.path("charm"), "JUJU_DISPATCH_PATH=hooks/" + hook,
		}
		d.write("status", "")
		output, err := cmd.CombinedOutput()
		d.c.Assert(err, IsNil, Commentf("%s: %s", hook, output))
		return d.read("status")
	}
}

func (s *charmSuite) TestLifeOfAUnit(c *C) {
	d, first, second := s.newDaemon(c, ""), freePort(c), freePort(c)
	d.env = append(d.env, "PATH="+filepath.Dir(webhookBinary))
	hook := deployCharm(d)
	c.Check(hook("install", first), Matches, "waiting .*waiting for Pebble\n")

	d.start("--hold")
	c.Check(hook("webhook-pebble-ready", first), Matches, `active\W*`)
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
