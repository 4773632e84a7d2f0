package proc

import (
	"cmp"
	"os"
	"runtime"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Usage is what a process is doing, and what it has used.
type Usage struct {
	Stat
	Name, State string
	// CPU is the processor time that the process has used, in hundredths of a second. ChildCPU is
	// the time used by the children that it has waited for.
	CPU, ChildCPU int64
	// Memory is the proportional set size in bytes, which divides each page among the processes
	// that share it. If the kernel refuses to give that figure, Memory is only the process's
	// anonymous pages, and Shared is all its other pages, undivided.
	Memory, Shared int64
}

var states = map[string]string{
	"R": "running",
	"S": "sleeping",
	"I": "sleeping",
	"D": "blocked",
	"T": "stopped",
	"t": "traced",
	"Z": "zombie",
	"X": "zombie",
}

// ReadUsage measures one process.
func ReadUsage(pid int) (Usage, error) {
	return read(pid, func(p procfs.Proc) (Usage, error) {
		s, err := p.Stat()
		u := Usage{
			Stat: statOf(s), Name: s.Comm, State: cmp.Or(states[s.State], s.State),
			CPU: int64(s.UTime + s.STime), ChildCPU: int64(s.CUTime + s.CSTime),
		}
		if rollup, err := p.ProcSMapsRollup(); err == nil {
			u.Memory = int64(rollup.Pss)
		} else if status, err := p.NewStatus(); err == nil {
			u.Memory = int64(status.RssAnon)
			u.Shared = int64(status.RssFile + status.RssShmem)
			asOwner(status, func() {
				if rollup, err := p.ProcSMapsRollup(); err == nil {
					u.Memory = int64(rollup.Pss)
					u.Shared = 0
				}
			})
		}
		return u, err
	})
}

// fsIDsMu lets only one asOwner run at a time, because the dumpable flag that it saves and restores
// belongs to the whole process.
var fsIDsMu sync.Mutex

// asOwner calls read while this thread's file system ids are those of a process's owner. In most
// containers root lacks CAP_SYS_PTRACE, and can read another user's memory map only in this way.
// asOwner does nothing unless the daemon is root and the owner is not.
func asOwner(owner procfs.ProcStatus, read func()) {
	uid, gid := os.Geteuid(), os.Getegid()
	if uid != 0 || owner.UIDs[0] == 0 {
		return
	}
	fsIDsMu.Lock()
	defer fsIDsMu.Unlock()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// Any change of ids makes the whole daemon undumpable, so restore that flag afterwards.
	if dumpable, err := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0); err == nil {
		defer func() { _ = unix.Prctl(unix.PR_SET_DUMPABLE, uintptr(dumpable), 0, 0, 0) }()
	}
	// If this change is refused, the read simply fails. Changing back is always allowed.
	_ = unix.Setfsgid(int(owner.GIDs[0]))
	_ = unix.Setfsuid(int(owner.UIDs[0]))
	defer func() {
		_ = unix.Setfsuid(uid)
		_ = unix.Setfsgid(gid)
	}()
	read()
}

// Args returns a process's command line, or nil.
func Args(pid int) []string {
	args, _ := read(pid, procfs.Proc.CmdLine)
	// A program that sets its own title pads the rest of its command line with NULs.
	for len(args) > 0 && args[len(args)-1] == "" {
		args = args[:len(args)-1]
	}
	return args
}
