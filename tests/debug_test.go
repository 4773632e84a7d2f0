package tests

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/creack/pty"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// debugSuite tries "pebble debug". The test that blocks the daemon from inside is in internals/daemon.
type debugSuite struct{ fixture }

var _ = suite(&debugSuite{})

// readProfile returns what "go tool pprof" shows of a profile, which is its header and the functions in its samples.
func readProfile(c *C, path string) string {
	text, err := exec.Command("go", "tool", "pprof", "-top", "-nodefraction=0", path).CombinedOutput()
	c.Assert(err, IsNil, Commentf("%s", text))
	return string(text)
}

// startCPUProfile runs the command in the background, and returns once the daemon has begun the profile.
func (s *debugSuite) startCPUProfile(d *daemon, duration, file string) *exec.Cmd {
	const begun = "Profiling the CPU"
	before := strings.Count(d.log(), begun)
	cmd := d.command("debug", "profile", "cpu", "--duration", duration, "-o", file)
	d.c.Assert(cmd.Start(), IsNil)
	s.cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	d.until("the profile has begun", func() bool { return strings.Count(d.log(), begun) > before })
	return cmd
}

func (s *debugSuite) TestStacksAreText(c *C) {
	d := s.run(c, napper)
	c.Check(d.cli("debug", "stacks"), Matches, `(?s)goroutine \d+ \[running\]:\n.*servstate\..*`)
	c.Check(d.cli("debug", "stacks", "-o", "stacks.txt"), Equals, "")
	c.Check(d.read("stacks.txt"), Contains, "main.main()")
	d.checkSupervises("nap")
}

func (s *debugSuite) TestAHeapProfileShowsWhatHoldsMemory(c *C) {
	// The runtime samples once in 512 KiB on average, so it cannot miss a log buffer of 16 MiB.
	d := s.scripted(c, "yes | head -c 20000000; echo full; exec sleep 600", atOnce, "log-buffer: 16MiB").start()
	d.until("the buffer is full", func() bool { return strings.Contains(d.cli("logs", "-n", "1"), "full") })
	piped := d.write("piped.pprof", d.cli("debug", "profile", "heap"))
	c.Check(d.cli("debug", "profile", "heap", "--output", "named.pprof"), Equals, "")
	for _, path := range []string{piped, d.path("named.pprof")} {
		c.Check(readProfile(c, path), Matches, `(?s).*Type: inuse_space.*internals/servicelog\..*`)
	}
}

func (s *debugSuite) TestACPUProfileOutlastsTheTimeForAReply(c *C) {
	d := s.scripted(c, "while sleep 0.05; do seq 20000; done", atOnce).start().settle()
	cmd := s.startCPUProfile(d, "32s", "cpu.pprof")
	for range 200 {
		must(d.Stacks(d.ctx))(c)
	}
	c.Assert(cmd.Wait(), IsNil)
	c.Check(readProfile(c, d.path("cpu.pprof")), Matches, `(?s).*Type: cpu.*Duration: 3\d[.s].*pebble/internals/.*`)
}

func (s *debugSuite) TestOneCPUProfileRunsAtATimeAndEndsWithItsClient(c *C) {
	d := s.run(c, napper)
	d.write("cpu.pprof", "the last profile")
	first := s.startCPUProfile(d, "10m", "cpu.pprof")
	_, stderr, code := d.tryCLI("debug", "profile", "cpu")
	c.Check(stderr, Equals, "error: another CPU profile is being taken: try again when it has ended\n")
	c.Check(code, Equals, 1)
	d.checkSupervises("nap")

	c.Assert(first.Process.Signal(os.Interrupt), IsNil)
	c.Check(first.Wait(), NotNil)
	c.Check(d.read("cpu.pprof"), Equals, "the last profile")
	c.Check(must(filepath.Glob(d.path(".pebble-*")))(c), HasLen, 0)
	d.until("another profile can be taken", func() bool {
		_, err := d.Profile(d.ctx, client.ProfileCPU, time.Millisecond)
		return err == nil
	})
}

func (s *debugSuite) TestAShutdownEndsACPUProfileAndDeliversIt(c *C) {
	d := s.run(c, napper)
	cmd := s.startCPUProfile(d, "10m", "cpu.pprof")
	c.Check(d.stop(), Equals, 0)
	c.Assert(cmd.Wait(), IsNil)
	c.Check(readProfile(c, d.path("cpu.pprof")), Contains, "Type: cpu")
}

func (s *debugSuite) TestAProfileIsNeverWrittenToATerminal(c *C) {
	d := s.run(c, "")
	for _, flags := range []string{"", "-o /dev/stdout", "-o /dev/tty"} {
		cmd := d.command(strings.Fields("debug profile heap " + flags)...)
		terminal := must(pty.Start(cmd))(c)
		// Reading a terminal ends in an error once the command has exited.
		screen, _ := io.ReadAll(terminal)
		terminal.Close()
		c.Check(cmd.Wait(), NotNil)
		c.Check(string(screen), Matches, "error: cannot write a binary profile to a terminal: .*\n")
	}
}

func (s *debugSuite) TestBadRequestsAreRefused(c *C) {
	d := s.run(c, "")
	for args, complaint := range map[string]string{
		"stack":                      `unknown debug command "stack": it must be stacks or profile`,
		"stacks heap":                `"heap" is not expected`,
		"profile":                    "missing argument",
		"profile block":              `unknown kind of profile "block": it must be heap or cpu`,
		"profile heap --duration 1s": `cannot use --duration without "profile cpu"`,
		"profile cpu --duration 0s":  "must be positive and at most 10m0s",
		"profile cpu --duration 11m": "must be positive and at most 10m0s",
		"profile cpu -o no/such":     `cannot write "no/such": no such file`,
	} {
		stdout, stderr, code := d.tryCLI(strings.Fields("debug " + args)...)
		c.Check(stdout, Equals, "")
		c.Check(stderr, Contains, complaint)
		c.Check(code, Equals, 1)
	}
	c.Check(d.cli("debug"), Equals, "")

	for query, complaint := range map[string]string{
		"":                       "kind must be heap or cpu",
		"kind=block":             "kind must be heap or cpu",
		"kind=heap&duration=1s":  "takes no duration",
		"kind=cpu&duration=soon": "invalid duration",
		"kind=cpu&duration=-1s":  "must be positive and at most 10m0s",
		"kind=cpu&duration=11m":  "must be positive and at most 10m0s",
	} {
		reply, body := s.onSocket(d, os.Getuid()).request(c, http.MethodGet, "/v1/debug/profile?"+query, "")
		c.Check(reply.StatusCode, Equals, http.StatusBadRequest)
		c.Check(string(body), Contains, complaint)
	}
}
