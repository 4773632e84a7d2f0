package tests

import (
	"cmp"
	"os"
	"os/exec"
	"slices"
	"strings"

	. "gopkg.in/check.v1"
)

// opsSuite runs the tests that the ops library has for a real Pebble.
type opsSuite struct{ fixture }

var _ = suite(&opsSuite{})

// opsAddress is built into that suite.
const opsAddress = "127.0.0.1:4000"

func (*opsSuite) SetUpSuite(c *C) {
	if os.Getenv("OPS_DIR") == "" {
		c.Skip("OPS_DIR does not name a checkout of canonical/operator")
	}
}

func (s *opsSuite) TestRealPebbleSuite(c *C) { passesOps(c, s.run(c, "", "--http="+opsAddress)) }

func (s *opsSuite) TestRealPebbleSuiteAfterATakeover(c *C) {
	p := s.newPod(c, "")
	p.address = opsAddress
	// That case asks the outer daemon's port the moment that a check is down, and may beat the mirror.
	passesOps(c, p.boot().takeover().daemon, "-k", "not test_checks_and_health")
}

func passesOps(c *C, d *daemon, args ...string) {
	pytest := exec.Command(cmp.Or(os.Getenv("PYTHON"), "python3"), "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "test/test_real_pebble.py")
	pytest.Args = append(pytest.Args, args...)
	pytest.Dir = os.Getenv("OPS_DIR")
	pytest.Env = append(slices.Clone(d.env), "RUN_REAL_PEBBLE_TESTS=1", "PYTHONPATH=.:testing/src")
	output, err := pytest.CombinedOutput()
	c.Assert(err, IsNil, Commentf("%s", output))
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	c.Check(lines[len(lines)-1], Matches, `\d+ passed(, 1 deselected)?(, \d+ warnings?)? in .*`)
	os.Stdout.WriteString("ops: " + lines[len(lines)-1] + "\n")
}
