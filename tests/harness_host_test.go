package tests

import (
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

// The harness's view of the host: processes, namespaces and ports.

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

// Runs checks that a pid is a live process, and shows what it is.
var Runs = testutil.NewChecker("Runs", []string{"process"}, func(params []any) bool {
	pid := params[0].(int)
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	params[0] = fmt.Sprintf("%d %q", pid, command)
	return isRunning(pid)
})

// beneath has the daemon started by a command that ends by executing it.
func (d *daemon) beneath(wrapper ...string) *daemon {
	d.prepare = func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args = must(exec.LookPath(wrapper[0]))(d.c), append(wrapper[:len(wrapper):len(wrapper)], cmd.Args...)
	}
	return d
}

// inNamespaces runs each daemon under unshare(1), after a shell script.
func (d *daemon) inNamespaces(flags, script string) *daemon {
	needPrograms(d.c, "unshare")
	args := append(strings.Fields(flags), "sh", "-ec")
	if output, err := exec.Command("unshare", append(args, ":")...).CombinedOutput(); err != nil {
		d.c.Skip(fmt.Sprintf("it needs namespaces: %s", output))
	}
	d.prepare = func(cmd *exec.Cmd) {
		wrapper := exec.Command("unshare", slices.Concat(args, []string{d.expand(script) + "\nexec \"$@\"", "sh"}, cmd.Args)...)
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
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `mount -t proc proc /proc && exec "$@"`, "sh"}, cmd.Args...)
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

func (d *daemon) runningAs(c *C, uid, gid int) *daemon {
	needRoot(c)
	c.Assert(os.Chown(d.dir, uid, gid), IsNil)
	d.prepare = func(cmd *exec.Cmd) {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	}
	return d
}

// isLocked reports whether a process holds $WORK/lock.NAME, which modelScript keeps open as descriptor 9.
// Trying the lock would make a service that started at that moment take the test for a second copy of
// itself. /proc/locks will not do either: inside a PID namespace it omits a lock whose taker has exited.
func (d *daemon) isLocked(name string) bool {
	return slices.ContainsFunc(must(procfs.AllProcs())(d.c), func(process procfs.Proc) bool {
		target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/9", process.PID))
		return target == d.path("lock."+name)
	})
}

func (d *daemon) peakMiB() uint64 { return must(d.proc().NewStatus())(d.c).VmHWM >> 20 }
