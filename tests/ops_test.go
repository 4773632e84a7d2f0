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

func (s *opsSuite) TestRealPebbleSuite(c *C) {
	checkout := os.Getenv("OPS_DIR")
	if checkout == "" {
		c.Skip("OPS_DIR does not name a checkout of canonical/operator")
	}
	d := s.run(c, "", "--http=127.0.0.1:4000") // the suite has this address built in
	pytest := exec.Command(cmp.Or(os.Getenv("PYTHON"), "python3"), "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "test/test_real_pebble.py")
	pytest.Dir = checkout
	pytest.Env = append(slices.Clone(d.env), "RUN_REAL_PEBBLE_TESTS=1", "PYTHONPATH=.:testing/src")
	output, err := pytest.CombinedOutput()
	c.Assert(err, IsNil, Commentf("%s", output))
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	c.Check(lines[len(lines)-1], Matches, `\d+ passed(, \d+ warnings?)? in .*`)
	os.Stdout.WriteString("ops: " + lines[len(lines)-1] + "\n")
}
