package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
)

// patience bounds one round of a case, so that a daemon that hangs does not hang the benchmark.
const patience = 2 * time.Minute

// subject is the binary that is being measured, with a temporary directory as its $PEBBLE, and its
// daemon once that has been started.
type subject struct {
	*client.Client
	ctx    context.Context
	cancel context.CancelFunc
	binary string
	isPeer bool
	dir    string
	daemon *exec.Cmd
}

func newSubject(binary string, isPeer bool) *subject {
	s := &subject{binary: binary, isPeer: isPeer, dir: must(os.MkdirTemp("", "bench"))}
	s.ctx, s.cancel = context.WithTimeout(context.Background(), patience)
	s.Client = must(client.New(client.Config{Socket: s.path(".pebble.socket"), RetryFor: patience}))
	check(os.Mkdir(s.path("layers"), 0o755))
	return s
}

func (s *subject) close() {
	s.stop()
	s.cancel()
	check(os.RemoveAll(s.dir))
}

func (s *subject) path(name string) string { return filepath.Join(s.dir, name) }

func (s *subject) command(args ...string) *exec.Cmd {
	cmd := exec.Command(s.binary, args...)
	cmd.Env = []string{"PEBBLE=" + s.dir, "HOME=" + s.dir, "PATH=" + os.Getenv("PATH")}
	return cmd
}

// prepare writes the layer, and returns the function that launches the daemon.
func (s *subject) prepare(layer string, args ...string) (launch func()) {
	check(os.WriteFile(s.path("layers/001-base.yaml"), []byte(layer), 0o644))
	log := must(os.Create(s.path("log")))
	return func() {
		defer log.Close()
		s.daemon = s.command(append([]string{"run"}, args...)...)
		s.daemon.Stderr = log
		check(s.daemon.Start())
	}
}

// start returns once the daemon has started its enabled services.
func (s *subject) start(layer string, args ...string) {
	s.prepare(layer, args...)()
	s.awaitStartup()
}

func (s *subject) awaitStartup() {
	for {
		services := must(s.Services(s.ctx))
		waiting := slices.ContainsFunc(services, func(info client.ServiceInfo) bool {
			return info.Startup == client.StartupEnabled && info.Current != client.ServiceActive
		})
		changes := must(s.Changes(s.ctx, client.ChangeFilter{Select: client.ChangesInProgress}))
		autostarting := slices.ContainsFunc(changes, func(c client.Change) bool {
			return c.Kind == client.KindAutostart
		})
		if !waiting && !autostarting {
			return
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func (s *subject) stop() {
	s.Close()
	if s.daemon != nil {
		check(s.daemon.Process.Signal(unix.SIGTERM))
		check(s.daemon.Wait())
		s.daemon = nil
	}
}

// finish waits for the change that a request began: s.finish(s.Replan(s.ctx)).
func (s *subject) finish(changeID string, err error) {
	must(s.WaitChange(s.ctx, must(changeID, err)))
}

// cpu returns the daemon's CPU time, over all its threads.
func (s *subject) cpu() time.Duration { return processCPU(s.daemon.Process.Pid) }

// processCPU returns a process's CPU time. It makes the clock's id from the pid as
// clock_getcpuclockid(3) does.
func processCPU(pid int) time.Duration { return cpuClock(int32(^pid<<3 | 2)) }

func cpuClock(id int32) time.Duration {
	var now unix.Timespec
	check(unix.ClockGettime(id, &now))
	return time.Duration(now.Nano())
}

func (s *subject) proc(file, field string) float64 {
	return procField(s.daemon.Process.Pid, file, field)
}

// procField returns the number after "field:" in one of a process's /proc files.
func procField(pid int, file, field string) float64 {
	text := "\n" + string(must(os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))))
	_, rest, _ := strings.Cut(text, "\n"+field+":")
	return must(strconv.ParseFloat(strings.Fields(rest)[0], 64))
}

// beacon is a FIFO to which a service writes a line when it reaches the point that is being timed.
type beacon struct {
	*os.File
	lines *bufio.Reader
}

func (s *subject) newBeacon(name string) *beacon {
	check(unix.Mkfifo(s.path(name), 0o600))
	file := must(os.OpenFile(s.path(name), os.O_RDWR, 0))
	check(file.SetDeadline(time.Now().Add(patience)))
	context.AfterFunc(s.ctx, func() { file.Close() })
	return &beacon{file, bufio.NewReader(file)}
}

// service returns a layer's entry for a service that writes to the beacon as soon as it runs.
func (b *beacon) service(name string) string {
	const entry = `  %s: {override: replace, startup: enabled, command: "sh -c 'echo > %s; exec sleep 600'"}` + "\n"
	return fmt.Sprintf(entry, name, b.Name())
}

func (b *beacon) wait() { must(b.lines.ReadString('\n')) }

// pid waits for a service that reports its pid.
func (b *beacon) pid() int {
	return must(strconv.Atoi(strings.TrimSpace(must(b.lines.ReadString('\n')))))
}

// kill ends one service's process. It refuses a pid below 2, which would signal init or many processes.
func kill(pid int) {
	if pid < 2 {
		panic(fmt.Sprint("no service has the pid ", pid))
	}
	check(unix.Kill(pid, unix.SIGKILL))
}

// timed returns how long f takes, in milliseconds.
func timed(f func()) float64 {
	began := time.Now()
	f()
	return milliseconds(time.Since(began))
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
