// Package proc reads what the daemon needs from /proc: processes, their use of memory and CPU, and
// their sockets. Any process may have gone by the time that a caller looks at the result.
package proc

import (
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/prometheus/procfs"
)

// Stat identifies a process, and gives its parent, process group and session.
type Stat struct {
	PID, Parent, Group, Session int
	// Program is the first 15 bytes of the name of the process's program.
	Program string
	// Started is in hundredths of a second since boot.
	Started uint64
	// Zombie is true if all of the process's threads have ended.
	Zombie bool
	// Stopped is true if a signal such as SIGSTOP has suspended the process.
	Stopped bool
	// OnlyForked is true if the process has executed no program since its parent forked it.
	OnlyForked bool
}

var mounted atomic.Pointer[procfs.FS]

// mount returns the /proc file system. It remembers a success but not a failure, so /proc is found
// even if it is mounted later.
func mount() (procfs.FS, error) {
	if known := mounted.Load(); known != nil {
		return *known, nil
	}
	found, err := procfs.NewDefaultFS()
	if err == nil {
		mounted.Store(&found)
	}
	return found, err
}

// read applies one of procfs's readers to a process.
func read[T any](pid int, reader func(procfs.Proc) (T, error)) (none T, err error) {
	root, err := mount()
	if err != nil {
		return none, err
	}
	process, err := root.Proc(pid)
	if err != nil {
		return none, err
	}
	return reader(process)
}

func all() (procfs.Procs, error) {
	root, err := mount()
	if err != nil {
		return nil, err
	}
	return root.AllProcs()
}

// PIDs lists the processes, in no order.
func PIDs() ([]int, error) {
	processes, err := all()
	pids := make([]int, len(processes))
	for i, process := range processes {
		pids[i] = process.PID
	}
	return pids, err
}

// Self returns the daemon's pid according to /proc. This differs from os.Getpid if /proc was
// mounted for another PID namespace.
func Self() (int, error) {
	self, err := procfs.Self()
	return self.PID, err
}

// Foreign reports whether /proc is missing, or has another PID namespace's ids.
func Foreign() bool {
	pid, err := Self()
	return err != nil || pid != os.Getpid()
}

// Stats describes every process that can be read.
func Stats() []Stat {
	processes, _ := all()
	stats := make([]Stat, 0, len(processes))
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil {
			stats = append(stats, statOf(stat))
		}
	}
	return stats
}

// ReadStat describes one process.
func ReadStat(pid int) (Stat, error) {
	stat, err := read(pid, procfs.Proc.Stat)
	return statOf(stat), err
}

func statOf(s procfs.ProcStat) Stat {
	// This flag is the kernel's PF_FORKNOEXEC.
	const forkedWithoutExec = 0x40
	return Stat{
		PID: s.PID, Parent: s.PPID, Group: s.PGRP, Session: s.Session, Program: s.Comm, Started: s.Starttime,
		Zombie:     s.State == "Z" && s.NumThreads == 1,
		Stopped:    s.State == "T",
		OnlyForked: s.Flags&forkedWithoutExec != 0,
	}
}

// MountOptions returns the options that /proc is mounted with, or nil if they cannot be read.
func MountOptions() (options map[string]string) {
	mounts, _ := procfs.GetMounts()
	// If several file systems are mounted at /proc, the last one hides the others.
	for _, mount := range mounts {
		if mount.MountPoint == procfs.DefaultMountPoint {
			options = mount.SuperOptions
		}
	}
	return options
}

// UID returns a process's effective user id.
func UID(pid int) (int, error) {
	status, err := read(pid, procfs.Proc.NewStatus)
	return int(status.UIDs[1]), err
}

// LockLimit returns a process's soft RLIMIT_LOCKS.
func LockLimit(pid int) (uint64, error) {
	limits, err := read(pid, procfs.Proc.Limits)
	return limits.FileLocks, err
}

// SocketInodes lists the inodes of the sockets that a process holds. Reading another user's process
// takes CAP_SYS_PTRACE. Without that capability, the error is fs.ErrPermission.
func SocketInodes(pid int) ([]uint64, error) {
	fds, err := read(pid, procfs.Proc.FileDescriptors)
	var inodes []uint64
	for _, fd := range fds {
		// Read the link directly, because the procfs library would silently ignore a permission
		// error.
		target, err := os.Readlink("/proc/" + strconv.Itoa(pid) + "/fd/" + strconv.Itoa(int(fd)))
		// Any other error means that the descriptor has just been closed.
		if errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
		if number, ok := strings.CutPrefix(target, "socket:["); ok {
			if inode, err := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 64); err == nil {
				inodes = append(inodes, inode)
			}
		}
	}
	return inodes, err
}
