// Package tests tests the built binary from outside, with real processes, sockets and signals. The files
// named harness_*.go hold the shared helpers, starting with harness_test.go. Every other file holds a
// suite.
package tests

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	. "gopkg.in/check.v1"
)

// pebbleBinary and webhookBinary are the paths of the daemon and of the example server, which TestMain
// builds.
var pebbleBinary, webhookBinary string

// cooperativeBinary and plainBinary are the paths of the servers in testdata that TestMain builds for tests
// of "listen" and of "proxy".
var cooperativeBinary, plainBinary string

// suites lists every registered suite. Test runs them in parallel, as they spend most of their time
// waiting.
var suites []any

// shortSuites are the suites that "go test -short" runs. Each takes a few seconds.
var shortSuites = []string{
	"checksSuite", "execSuite", "identitiesSuite", "jobsSuite",
	"openAPISuite", "readySuite", "replanSuite", "schemaSuite", "statusSuite", "storedSuite", "storedRevisionsSuite",
}

// suite registers a check.v1 suite. Run one with: go test ./tests -run Test/nameSuite
func suite(s any) bool {
	suites = append(suites, s)
	return true
}

func Test(t *testing.T) {
	for _, s := range suites {
		name := strings.TrimPrefix(fmt.Sprintf("%T", s), "*tests.")
		t.Run(name, func(t *testing.T) {
			if testing.Short() && !slices.Contains(shortSuites, name) {
				t.Skip("-short runs only the quick suites")
			}
			t.Parallel()
			var output strings.Builder
			result := Run(s, &RunConf{Output: &output, Verbose: true, Filter: *testFilter})
			t.Logf("\n%s%s", output.String(), result)
			if !result.Passed() {
				t.Fail()
			}
		})
	}
}

var testFilter = flag.String("f", "", "run only the tests that match this regular expression")

func TestMain(m *testing.M) {
	flag.Parse()
	// A suite mostly waits, so by default more suites run at once than a small machine has cores.
	isParallelFlag := func(arg string) bool { return strings.HasPrefix(arg, "-test.parallel") }
	if !slices.ContainsFunc(os.Args, isParallelFlag) {
		_ = flag.Set("test.parallel", "6")
	}
	dir, err := os.MkdirTemp("", "pebble-bin")
	if err == nil {
		err = build(dir)
	}
	code := 1
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = m.Run()
	}
	os.RemoveAll(dir)
	os.Exit(code)
}

// build compiles the daemon and the servers into dir. The daemon is static, as in a release,
// unless the tests run under the race detector, in which case the daemon does too.
func build(dir string) error {
	// Some tests run these programs as other users.
	if err := os.Chmod(dir, 0o755); err != nil {
		return err
	}
	pebbleBinary = filepath.Join(dir, "pebble")
	webhookBinary = filepath.Join(dir, "admission-webhook")
	cooperativeBinary = filepath.Join(dir, "cooperative")
	plainBinary = filepath.Join(dir, "plain")
	for binary, source := range map[string]string{
		webhookBinary:     "../examples/admission-webhook",
		cooperativeBinary: "./testdata/cooperative",
		plainBinary:       "./testdata/plain",
	} {
		if err := goBuild(binary, source, false); err != nil {
			return err
		}
	}
	return goBuild(pebbleBinary, "../cmd/pebble", raceEnabled())
}

func goBuild(output, source string, race bool) error {
	cmd := exec.Command("go", "build", "-o", output, source)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if race {
		cmd = exec.Command("go", "build", "-race", "-tags=osusergo,netgo", "-o", output, source)
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot build %s: %w\n%s", source, err, output)
	}
	return nil
}

func raceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
