// Package tests tries the built binary from outside: real processes, real
// sockets and real signals.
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

// The programs under test, which TestMain builds.
var pebbleBinary, webhookBinary string

// suites run side by side, as they spend most of their time waiting.
var suites []any

// shortSuites are those that "go test -short" runs. Each takes a few seconds.
var shortSuites = []string{
	"checksSuite", "execSuite", "identitiesSuite", "jobsSuite",
	"openAPISuite", "readySuite", "replanSuite", "schemaSuite", "statusSuite", "storedSuite",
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
	// A suite mostly waits, so more of them than there are cores can run at once.
	if given := slices.ContainsFunc(os.Args, func(arg string) bool { return strings.HasPrefix(arg, "-test.parallel") }); !given {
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

// build makes the daemon as it is released, or with the race detector if the
// tests have it.
func build(dir string) error {
	if err := os.Chmod(dir, 0o755); err != nil { // services run as other users
		return err
	}
	pebbleBinary, webhookBinary = filepath.Join(dir, "pebble"), filepath.Join(dir, "admission-webhook")
	if err := goBuild(webhookBinary, "../examples/admission-webhook", false); err != nil {
		return err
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
