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

// opsAddress is the HTTP address that the tests of ops expect the daemon to have.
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
	// The test that is left out asks the outer daemon's port for health as soon as a check is down. Our
	// daemon may not have passed the failure on to the outer daemon by then.
	passesOps(c, p.boot().takeover().daemon, "-k", "not test_checks_and_health")
}

// passesOps runs the tests of ops against a daemon, with more arguments for pytest.
func passesOps(c *C, d *daemon, args ...string) {
	python := cmp.Or(os.Getenv("PYTHON"), "python3")
	pytest := exec.Command(python, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "test/test_real_pebble.py")
	pytest.Args = append(pytest.Args, args...)
	pytest.Dir = os.Getenv("OPS_DIR")
	pytest.Env = append(slices.Clone(d.env), "RUN_REAL_PEBBLE_TESTS=1", "PYTHONPATH=.:testing/src")
	output, err := pytest.CombinedOutput()
	c.Assert(err, IsNil, Commentf("%s", output))
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	c.Check(lines[len(lines)-1], Matches, `\d+ passed(, 1 deselected)?(, \d+ warnings?)? in .*`)
	os.Stdout.WriteString("ops: " + lines[len(lines)-1] + "\n")
}
