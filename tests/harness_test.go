package tests

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/testutil"
)

// This file is the core of the harness. It gives each test a temporary directory, which comments and
// layers call $WORK, and starts and stops the daemon there. The daemon's own directory, $PEBBLE, is
// $WORK/pebble. The daemon runs in $WORK, so a service's relative paths are below $WORK too.

// patience is how long a test waits for something that should happen. It is
// generous, as the machine may be busy; a passing test never waits it out.
const patience = 60 * time.Second

// fixture is embedded in each suite. After each test it runs the test's cleanups, the newest first.
type fixture struct{ cleanups []func() }

func (f *fixture) cleanup(undo func()) { f.cleanups = append(f.cleanups, undo) }

func (f *fixture) TearDownTest(*C) {
	cleanups := f.cleanups
	f.cleanups = nil
	for _, undo := range slices.Backward(cleanups) {
		undo()
	}
}

// daemon is a $PEBBLE directory, the daemon process that runs in it, and a client with admin rights. A
// test may stop and start the process many times.
type daemon struct {
	*client.Client
	c   *C
	ctx context.Context
	// work is a directory that every user may write to. $WORK in a layer stands for it.
	work string
	// dir is $PEBBLE.
	dir    string
	socket string
	env    []string
	// prepare may change the command before each launch.
	prepare func(*exec.Cmd)

	// cmd is the latest daemon process, and exited is closed when that process has exited.
	cmd    *exec.Cmd
	exited chan struct{}
}

// run starts a daemon on one layer, and returns once each enabled service has started or failed.
func (f *fixture) run(c *C, layer string, args ...string) *daemon {
	return f.newDaemon(c, layer).start(args...).settle()
}

// newDaemon makes a $PEBBLE with one layer, and starts nothing.
func (f *fixture) newDaemon(c *C, layer string) *daemon {
	work, err := os.MkdirTemp("", "pebble")
	c.Assert(err, IsNil)
	c.Assert(os.Chmod(work, 0o777), IsNil)
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Minute)
	d := &daemon{c: c, ctx: ctx, work: work, dir: filepath.Join(work, "pebble")}
	d.socket = filepath.Join(d.dir, ".pebble.socket")
	d.env = []string{
		"PEBBLE=" + d.dir,
		"HOME=" + work,
		"PATH=" + os.Getenv("PATH"),
		"GORACE=halt_on_error=1 atexit_sleep_ms=0",
	}
	d.write("pebble/layers/001-base.yaml", d.expand(layer))
	d.Client, err = client.New(client.Config{Socket: d.socket})
	c.Assert(err, IsNil)
	f.cleanup(func() {
		defer os.RemoveAll(work)
		cancel()
		d.Close()
		d.end()
	})
	return d
}

// end stops the daemon if it runs, and fails the test if it ever crashed.
func (d *daemon) end() {
	if d.cmd == nil {
		return
	}
	_ = d.cmd.Process.Signal(syscall.SIGTERM)
	select {
	case <-d.exited:
	case <-time.After(patience):
		// The daemon hangs. SIGABRT makes Go's runtime print every stack to the log.
		_ = d.cmd.Process.Signal(syscall.SIGABRT)
		<-d.exited
	}
	log := d.log()
	for _, mark := range []string{"\npanic: ", "panic serving", "\nfatal error: ", "DATA RACE", "SIGABRT: abort"} {
		if i := strings.Index(log, mark); i >= 0 {
			d.c.Fatalf("the daemon crashed or hung:\n%s", log[i:min(len(log), i+20000)])
		}
	}
}

// expand replaces $WORK with the test's directory, and $WEBHOOK, $COOPERATIVE and $PLAIN with the paths of
// those servers. It also strips the leading tabs of each line, so YAML in a Go literal is indented with tabs
// and then with spaces.
func (d *daemon) expand(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = strings.TrimLeft(line, "\t")
	}
	paths := strings.NewReplacer(
		"$WORK", d.work, "$WEBHOOK", webhookBinary, "$COOPERATIVE", cooperativeBinary, "$PLAIN", plainBinary)
	return paths.Replace(strings.Join(lines, "\n"))
}

// launch starts "pebble run", and does not wait for it.
func (d *daemon) launch(args ...string) *daemon {
	log, err := os.OpenFile(d.path("daemon.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	d.c.Assert(err, IsNil)
	defer log.Close()
	cmd := d.command(append([]string{"run"}, args...)...)
	cmd.Stderr = log
	if d.prepare != nil {
		d.prepare(cmd)
	}
	d.c.Assert(cmd.Start(), IsNil)
	exited := make(chan struct{})
	d.cmd = cmd
	d.exited = exited
	go func() {
		defer close(exited)
		// The exitCode method reads the result from cmd.ProcessState.
		_ = cmd.Wait()
	}()
	return d
}

// start launches the daemon, and waits until its API answers.
func (d *daemon) start(args ...string) *daemon {
	d.launch(args...)
	d.until("the API answers", func() bool {
		select {
		case <-d.exited:
			d.c.Fatalf("the daemon exited:\n%s", d.logTail())
		default:
		}
		_, err := d.SystemInfo(d.ctx)
		return err == nil
	})
	return d
}

// settle waits until no change (the daemon's record of a request) is in progress. It ignores the changes
// of checks, which last for as long as the check runs.
func (d *daemon) settle() *daemon {
	d.until("the changes end", func() bool {
		changes := must(d.Changes(d.ctx, client.ChangeFilter{}))(d.c)
		return !slices.ContainsFunc(changes, func(change client.Change) bool {
			return !change.Ready && !strings.HasSuffix(string(change.Kind), "-check")
		})
	})
	return d
}

// stop sends SIGTERM, and returns the exit code.
func (d *daemon) stop() int { return d.stopWith(syscall.SIGTERM) }

func (d *daemon) stopWith(sig syscall.Signal) int {
	d.c.Assert(d.cmd.Process.Signal(sig), IsNil, Commentf("%s", d.logTail()))
	return d.exitCode()
}

// exitCode waits for the daemon to exit.
func (d *daemon) exitCode() int {
	select {
	case <-d.exited:
	case <-time.After(patience):
		d.c.Fatalf("the daemon did not exit:\n%s", d.logTail())
	}
	return d.cmd.ProcessState.ExitCode()
}

// until polls a condition, and fails the test if it does not hold in time. The text in what completes
// the message "timed out waiting until ...".
func (d *daemon) until(what string, holds func() bool) {
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			d.c.Fatalf("timed out waiting until %s:\n%s", what, d.logTail())
		}
		time.Sleep(pause)
	}
}

// must unwraps a call that should not fail: must(d.Plan(d.ctx))(c).
func must[T any](value T, err error) func(*C) T {
	return func(c *C) T {
		c.Assert(err, IsNil)
		return value
	}
}

func (d *daemon) path(name string) string { return filepath.Join(d.work, name) }

// write writes a file below $WORK, and returns its path.
func (d *daemon) write(name, text string) string {
	d.c.Assert(os.MkdirAll(filepath.Dir(d.path(name)), 0o755), IsNil)
	d.c.Assert(os.WriteFile(d.path(name), []byte(text), 0o644), IsNil)
	return d.path(name)
}

// read returns a file below $WORK, or "" if there is none.
func (d *daemon) read(name string) string {
	text, _ := os.ReadFile(d.path(name))
	return string(text)
}

// lines returns the lines of a file below $WORK.
func (d *daemon) lines(name string) []string {
	return strings.FieldsFunc(d.read(name), func(r rune) bool { return r == '\n' })
}

// log returns the stderr of every daemon that has run here.
func (d *daemon) log() string { return d.read("daemon.log") }

func (d *daemon) logTail() string {
	log := d.log()
	return log[max(0, len(log)-6000):]
}

func (d *daemon) untilLogged(text string) {
	d.until(fmt.Sprintf("%q is logged", text), func() bool { return strings.Contains(d.log(), text) })
}

var Contains = testutil.Contains

// journalFile is the daemon's state file, relative to $WORK.
const journalFile = "pebble/.pebble.journal"

func (d *daemon) moveFile(from, to string) { d.c.Assert(os.Rename(d.path(from), d.path(to)), IsNil) }

// measured prints a figure for the manual, which "go test -v" shows.
func measured(format string, args ...any) { fmt.Printf("measured: "+format+"\n", args...) }

// newSeed returns SEED from the environment, or a random seed. A test that fails prints its seed.
func newSeed(c *C) uint64 {
	seed := must(strconv.ParseUint(cmp.Or(os.Getenv("SEED"), fmt.Sprint(rand.Uint32())), 10, 64))(c)
	c.Logf("SEED=%d", seed)
	return seed
}

// sleepUpTo sleeps for a random time, so that the next signal or request comes at an arbitrary moment.
func sleepUpTo(random *rand.Rand, limit time.Duration) {
	time.Sleep(time.Duration(random.Int64N(int64(limit))))
}
