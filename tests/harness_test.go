package tests

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/testutil"
)

// patience is how long a test waits for something that should happen. It is
// generous, as the machine may be busy; a passing test never waits it out.
const patience = 60 * time.Second

// fixture is embedded in each suite. It ends whatever a test started.
type fixture struct{ cleanups []func() }

func (f *fixture) cleanup(undo func()) { f.cleanups = append(f.cleanups, undo) }

func (f *fixture) TearDownTest(*C) {
	cleanups := f.cleanups
	f.cleanups = nil
	for _, undo := range slices.Backward(cleanups) {
		undo()
	}
}

// daemon is one $PEBBLE, the daemon that runs in it, and an admin's client.
type daemon struct {
	*client.Client
	c   *C
	ctx context.Context
	// work is a directory that every user may write to. $WORK in a layer stands for it.
	work   string
	dir    string // $PEBBLE
	socket string
	env    []string
	// prepare may change the command before each launch.
	prepare func(*exec.Cmd)

	cmd    *exec.Cmd
	exited chan struct{}
}

// run starts a daemon on one layer, and returns once its autostart has ended.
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
	d.env = []string{"PEBBLE=" + d.dir, "HOME=" + work, "PATH=" + os.Getenv("PATH"), "GORACE=halt_on_error=1 atexit_sleep_ms=0"}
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
		_ = d.cmd.Process.Signal(syscall.SIGABRT) // for its stacks
		<-d.exited
	}
	log := d.log()
	for _, mark := range []string{"\npanic: ", "panic serving", "\nfatal error: ", "DATA RACE", "SIGABRT: abort"} {
		if i := strings.Index(log, mark); i >= 0 {
			d.c.Fatalf("the daemon crashed or hung:\n%s", log[i:min(len(log), i+20000)])
		}
	}
}

// expand fills in $WORK and $WEBHOOK, and takes a Go literal's indentation off.
func (d *daemon) expand(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = strings.TrimLeft(line, "\t")
	}
	return strings.NewReplacer("$WORK", d.work, "$WEBHOOK", webhookBinary).Replace(strings.Join(lines, "\n"))
}

// launch starts "pebble run", and does not wait for it.
func (d *daemon) launch(args ...string) *daemon {
	log, err := os.OpenFile(d.path("daemon.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	d.c.Assert(err, IsNil)
	defer log.Close()
	cmd, exited := d.command(append([]string{"run"}, args...)...), make(chan struct{})
	cmd.Stderr = log
	if d.prepare != nil {
		d.prepare(cmd)
	}
	d.c.Assert(cmd.Start(), IsNil)
	d.cmd, d.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // exitCode reads the result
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

// settle waits until no change about services is in progress.
func (d *daemon) settle() *daemon {
	d.until("the changes end", func() bool {
		return !slices.ContainsFunc(must(d.Changes(d.ctx, client.ChangeFilter{}))(d.c), func(change client.Change) bool {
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

// until waits for a condition.
func (d *daemon) until(what string, holds func() bool) {
	for deadline, pause := time.Now().Add(patience), time.Millisecond; !holds(); pause = min(2*pause, 20*time.Millisecond) {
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

func (d *daemon) command(args ...string) *exec.Cmd {
	cmd := exec.Command(pebbleBinary, args...)
	cmd.Env, cmd.Dir = d.env, d.work
	return cmd
}

// tryCLI runs the command line.
func (d *daemon) tryCLI(args ...string) (stdout, stderr string, code int) {
	var out, errOut bytes.Buffer
	cmd := d.command(args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		d.c.Assert(err, IsNil)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

// cli runs a command that should succeed, and returns its stdout.
func (d *daemon) cli(args ...string) string {
	stdout, stderr, code := d.tryCLI(args...)
	d.c.Assert(code, Equals, 0, Commentf("pebble %s: %s", strings.Join(args, " "), stderr))
	return stdout
}

// tryAdd combines a layer under a label.
func (d *daemon) tryAdd(label, layer string) error {
	return d.AddLayer(d.ctx, client.Layer{Label: label, YAML: d.expand(layer), Combine: true})
}

func (d *daemon) add(label, layer string) { d.c.Assert(d.tryAdd(label, layer), IsNil) }

// try waits for the change that a request began, however it ends: d.try(d.Start(d.ctx, "web")).
func (d *daemon) try(id string, err error) client.Change {
	d.c.Assert(err, IsNil)
	ctx, cancel := context.WithTimeout(d.ctx, patience)
	defer cancel()
	if _, err := d.WaitChange(ctx, id); !errors.As(err, new(*client.ChangeFailedError)) {
		d.c.Assert(err, IsNil, Commentf("%s", d.logTail()))
	}
	return must(d.Change(d.ctx, id))(d.c)
}

// do is try for a change that should succeed.
func (d *daemon) do(id string, err error) client.Change {
	change := d.try(id, err)
	d.c.Assert(change.Status, Equals, client.ChangeDone, Commentf("%s", change.Err))
	return change
}

func (d *daemon) replan() client.Change { return d.do(d.Replan(d.ctx)) }

func (d *daemon) service(name string) client.ServiceInfo {
	infos := must(d.Services(d.ctx, name))(d.c)
	d.c.Assert(infos, HasLen, 1)
	return infos[0]
}

func (d *daemon) restarts(name string) int { return *d.service(name).Restarts }

func (d *daemon) untilService(name string, status client.ServiceStatus) {
	d.until(fmt.Sprintf("%s is %s", name, status), func() bool { return d.service(name).Current == status })
}

func (d *daemon) untilNoted(name, note string) {
	d.until(fmt.Sprintf("%s has the note %q", name, note), func() bool { return slices.Contains(d.service(name).Notes, note) })
}

// statusText is what "pebble status" prints, whatever its exit code.
func (d *daemon) statusText() string {
	text, _, _ := d.tryCLI("status")
	return text
}

func (d *daemon) check(name string) client.CheckInfo {
	infos := must(d.Checks(d.ctx, client.CheckFilter{Names: []string{name}}))(d.c)
	d.c.Assert(infos, HasLen, 1)
	return infos[0]
}

func (d *daemon) untilCheck(name string, status client.CheckStatus) {
	d.until(fmt.Sprintf("check %s is %s", name, status), func() bool { return d.check(name).Status == status })
}

func (d *daemon) untilStatus(state client.State) (status client.Status) {
	d.until(fmt.Sprintf("the status is %s", state), func() bool {
		status = must(d.Status(d.ctx))(d.c)
		return status.Status == state
	})
	return status
}

// untilWarned waits for a warning that holds text.
func (d *daemon) untilWarned(text string) {
	d.until(fmt.Sprintf("a warning says %q", text), func() bool {
		warnings := must(d.Notices(d.ctx, client.NoticeFilter{Types: []client.NoticeType{client.NoticeWarning}}))(d.c)
		return slices.ContainsFunc(warnings, func(n client.Notice) bool { return strings.Contains(n.Key, text) })
	})
}

// kill signals a service's leader through the API.
func (d *daemon) kill(name string) { d.c.Assert(d.Signal(d.ctx, "SIGKILL", name), IsNil) }

// pidIn waits for a file below $WORK to hold a line, and returns it as a pid.
func (d *daemon) pidIn(name string) int {
	d.until(name+" is written", func() bool { return strings.HasSuffix(d.read(name), "\n") })
	return must(strconv.Atoi(d.lines(name)[0]))(d.c)
}

// isRunning reports whether a pid is a live process, and not a zombie.
func isRunning(pid int) bool {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := proc.Stat()
	return err == nil && stat.State != "Z"
}

var lastPort atomic.Int32

// freePort returns a loopback port that no other test here has been given. It
// is below the kernel's ephemeral range, so no outgoing connection takes it.
func freePort(c *C) int {
	for range 1000 {
		port := 10000 + (os.Getpid()%100*200+int(lastPort.Add(1)))%20000
		if listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			listener.Close()
			return port
		}
	}
	c.Fatal("no port is free")
	return 0
}

func needRoot(c *C) {
	if os.Getuid() != 0 {
		c.Skip("it needs root")
	}
}

// needPrograms skips the test unless each program is on the PATH.
func needPrograms(c *C, names ...string) {
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			c.Skip(name + " is not on the PATH")
		}
	}
}

var Contains = testutil.Contains

// Runs checks that a pid is a live process, and shows what it is.
var Runs = testutil.NewChecker("Runs", []string{"process"}, func(params []any) bool {
	pid := params[0].(int)
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	params[0] = fmt.Sprintf("%d %q", pid, command)
	return isRunning(pid)
})
