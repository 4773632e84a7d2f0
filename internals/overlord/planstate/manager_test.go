package planstate

import (
	"os"
	"os/user"
	"path/filepath"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/plan"
)

type managerSuite struct{}

var _ = Suite(&managerSuite{})

func (*managerSuite) TestUnknownUsersAreReportedInPlaceWithTheOtherFaults(c *C) {
	path := filepath.Join(c.MkDir(), "a.yaml")
	c.Assert(os.WriteFile(path, []byte(`checks:
  up:
    override: merge
    exec: {command: run, user: no-such-user}
    level: high
workloads:
  app: {override: merge, user: no-such-user}
`), 0o644), IsNil)
	_, _, err := Validate(path)
	c.Check(err, ErrorMatches, `.*a.yaml:4: "exec" of check "up" cannot run: unknown user "no-such-user"
.*a.yaml:5: "level" of check "up" must be .*
.*a.yaml:7: workload "app" cannot be used: unknown user "no-such-user"`)
}

func (*managerSuite) TestHomeExpandsToThatOfTheServicesUser(c *C) {
	root, err := user.Lookup("root")
	c.Assert(err, IsNil)
	layer, err := Parse("a", "a",
		[]byte("services: {web: {override: merge, user: root, expand-env: true, command: 'run ${HOME} ${USER}'}}"))
	c.Assert(err, IsNil)
	empty := emptyPlan()
	// Drop this process's variables, so that HOME can only come from the user's account.
	empty.Environ = plan.Environ{Users: empty.Environ.Users}
	p, err := empty.Add(layer, plan.Placement{})
	c.Assert(err, IsNil)
	c.Check(p.Configs["web"].Argv, DeepEquals, []string{"run", root.HomeDir, "root"})
}
