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
	// CPU is its own, and ChildCPU that of the children that it has waited for, in hundredths of a second.
	CPU, ChildCPU int64
	// Memory is its proportional set size, which divides each page among those
	// that share it. Where the kernel refuses that figure, Memory is
	// its anonymous pages, and Shared is the rest, undivided.
	Memory, Shared int64
}

var states = map[string]string{
	"R": "running", "S": "sleeping", "D": "blocked", "T": "stopped", "t": "traced", "Z": "zombie", "X": "zombie", "I": "sleeping",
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

var disguising sync.Mutex

// asOwner calls read with a process's ids as this thread's file system ids. Root
// without CAP_SYS_PTRACE, as in most containers, may read its memory map only so.
func asOwner(owner procfs.ProcStatus, read func()) {
	uid, gid := os.Geteuid(), os.Getegid()
	if uid != 0 || owner.UIDs[0] == 0 {
		return
	}
	disguising.Lock()
	defer disguising.Unlock()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// Any change of ids makes the whole daemon undumpable.
	if dumpable, err := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0); err == nil {
		defer func() { _ = unix.Prctl(unix.PR_SET_DUMPABLE, uintptr(dumpable), 0, 0, 0) }()
	}
	// If the first change is refused, so is the read. Going back is always allowed.
	_, _ = unix.Setfsgid(int(owner.GIDs[0])), unix.Setfsuid(int(owner.UIDs[0]))
	defer func() { _, _ = unix.Setfsuid(uid), unix.Setfsgid(gid) }()
	read()
}

// Args returns a process's command line, or nil.
func Args(pid int) []string {
	args, _ := read(pid, procfs.Proc.CmdLine)
	for len(args) > 0 && args[len(args)-1] == "" { // the padding of a program that sets its title
		args = args[:len(args)-1]
	}
	return args
}
