package tests

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/prometheus/procfs"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

// This file holds the harness's helpers for the host's processes, namespaces and ports.

func needRoot(c *C) {
	if os.Getuid() != 0 {
		c.Skip("it needs root")
	}
}

func needNoRaceDetector(c *C) {
	if raceEnabled() {
		c.Skip("the race detector's own memory is far more than the daemon's")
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

// lastPort counts the ports that freePort has tried.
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

// Runs checks that a pid is a live process, and shows its command line if the check fails.
var Runs = testutil.NewChecker("Runs", []string{"process"}, func(params []any) bool {
	pid := params[0].(int)
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	params[0] = fmt.Sprintf("%d %q", pid, command)
	return isRunning(pid)
})

// beneath starts the daemon through a wrapper command, such as prlimit, that ends by executing its
// arguments.
func (d *daemon) beneath(wrapper ...string) *daemon {
	d.prepare = func(cmd *exec.Cmd) {
		cmd.Path = must(exec.LookPath(wrapper[0]))(d.c)
		cmd.Args = slices.Concat(wrapper, cmd.Args)
	}
	return d
}

// inNamespaces starts the daemon under unshare(1) with the given flags. A shell script runs in the new
// namespaces first. The test is skipped if the namespaces cannot be made.
func (d *daemon) inNamespaces(flags, script string) *daemon {
	needPrograms(d.c, "unshare")
	args := append(strings.Fields(flags), "sh", "-ec")
	if output, err := exec.Command("unshare", append(args, ":")...).CombinedOutput(); err != nil {
		d.c.Skip(fmt.Sprintf("it needs namespaces: %s", output))
	}
	d.prepare = func(cmd *exec.Cmd) {
		thenDaemon := d.expand(script) + "\nexec \"$@\""
		wrapper := exec.Command("unshare", slices.Concat(args, []string{thenDaemon, "sh"}, cmd.Args)...)
		cmd.Path, cmd.Args = wrapper.Path, wrapper.Args
	}
	return d
}

// asPID1 makes the daemon the first process of a new PID namespace, with its own /proc.
func (d *daemon) asPID1() *daemon {
	if err := exec.Command("unshare", "-pf", "--mount-proc", "true").Run(); err != nil {
		d.c.Skip("it needs the right to make namespaces")
	}
	d.prepare = func(cmd *exec.Cmd) {
		cmd.Path = "/bin/sh"
		cmd.Args = append([]string{"sh", "-c", `mount -t proc proc /proc && exec "$@"`, "sh"}, cmd.Args...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	}
	return d
}

// children lists the daemon's children, zombies included, by name.
func (d *daemon) children() (names []string) {
	for _, proc := range must(procfs.AllProcs())(d.c) {
		if stat, err := proc.Stat(); err == nil && stat.PPID == d.cmd.Process.Pid {
			names = append(names, stat.Comm)
		}
	}
	return names
}

// childrenOf lists a process's children, zombies too.
func childrenOf(c *C, parent int) (pids []int) {
	for _, proc := range must(procfs.AllProcs())(c) {
		if stat, err := proc.Stat(); err == nil && stat.PPID == parent {
			pids = append(pids, proc.PID)
		}
	}
	return pids
}

func (d *daemon) proc() procfs.Proc { return must(procfs.NewProc(d.cmd.Process.Pid))(d.c) }

func (d *daemon) descriptors() int { return must(d.proc().FileDescriptorsLen())(d.c) }

// runningAs gives $PEBBLE to another user, and starts the daemon as that user.
func (d *daemon) runningAs(c *C, uid, gid int) *daemon {
	needRoot(c)
	c.Assert(os.Chown(d.dir, uid, gid), IsNil)
	d.prepare = func(cmd *exec.Cmd) {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	}
	return d
}

// isLocked reports whether any process of a service that runs lockScript is alive. Each such process has
// $WORK/lock.NAME open as descriptor 9.
//
// isLocked does not try to take the lock, because a service that started at that moment would mistake
// the test for a second copy of itself. Nor does it read /proc/locks, which inside a PID namespace omits
// a lock once the process that took it has exited.
func (d *daemon) isLocked(name string) bool {
	return slices.ContainsFunc(must(procfs.AllProcs())(d.c), func(process procfs.Proc) bool {
		target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/9", process.PID))
		return target == d.path("lock."+name)
	})
}

// peakMiB returns the most resident memory that the daemon has used so far.
func (d *daemon) peakMiB() uint64 { return must(d.proc().NewStatus())(d.c).VmHWM >> 20 }

// python returns the interpreter that can import what ops needs.
func python() string { return cmp.Or(os.Getenv("PYTHON"), "python3") }
