// Package proc gives the little that the daemon needs from /proc: processes, what
// they use, and their sockets. Any process may be gone by the time that a caller
// looks at what was read.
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

// Stat is a process's place among the others.
type Stat struct {
	PID, Parent, Group, Session int
	// Started is in hundredths of a second since boot.
	Started uint64
	// Zombie means that all of its threads have ended.
	Zombie bool
	// OnlyForked means that it has executed no program since its parent forked it.
	OnlyForked bool
}

var mounted atomic.Pointer[procfs.FS]

// mount looks for /proc until it has once been found.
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

// Self returns our pid as /proc has it. That is not os.Getpid if /proc was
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
	const forkedWithoutExec = 0x40 // the kernel's PF_FORKNOEXEC
	return Stat{
		PID: s.PID, Parent: s.PPID, Group: s.PGRP, Session: s.Session, Started: s.Starttime,
		Zombie:     s.State == "Z" && s.NumThreads == 1,
		OnlyForked: s.Flags&forkedWithoutExec != 0,
	}
}

// MountOptions returns the options that /proc is mounted with, or nil if they cannot be read.
func MountOptions() (options map[string]string) {
	mounts, _ := procfs.GetMounts()
	for _, mount := range mounts { // the last one at a place covers the others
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

// SocketInodes lists the sockets that a process holds. For another user's
// process that takes CAP_SYS_PTRACE, without which the error is fs.ErrPermission.
func SocketInodes(pid int) ([]uint64, error) {
	fds, err := read(pid, procfs.Proc.FileDescriptors)
	var inodes []uint64
	for _, fd := range fds {
		// procfs would pass over a refusal in silence.
		target, err := os.Readlink("/proc/" + strconv.Itoa(pid) + "/fd/" + strconv.Itoa(int(fd)))
		if errors.Is(err, fs.ErrPermission) { // otherwise it has just been closed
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
