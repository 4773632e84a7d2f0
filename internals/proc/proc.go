// Package proc reads the little that the daemon needs from /proc: processes,
// their sockets, and the socket tables. Any process may be gone by the time that
// a caller looks at what was read.
//
// prometheus/procfs would do, but its init slows every run of the CLI. The
// tests hold this package to what it reads.
package proc

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
)

// Stat is a process's place among the others.
type Stat struct {
	PID, Parent, Group, Session int
	// Started is in hundredths of a second since boot.
	Started uint64
	// Zombie means that all of its threads have ended.
	Zombie bool
}

// PIDs lists the processes, in no order.
func PIDs() ([]int, error) {
	names, err := list("/proc")
	var pids []int
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// Self returns our pid as /proc has it. That is not os.Getpid if /proc was
// mounted for another PID namespace.
func Self() (int, error) {
	target, err := os.Readlink("/proc/self")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(target)
}

// Foreign reports whether /proc is missing, or has another PID namespace's ids.
func Foreign() bool {
	pid, err := Self()
	return err != nil || pid != os.Getpid()
}

// Stats describes every process that can be read.
func Stats() []Stat {
	pids, _ := PIDs()
	stats := make([]Stat, 0, len(pids))
	for _, pid := range pids {
		if stat, err := ReadStat(pid); err == nil {
			stats = append(stats, stat)
		}
	}
	return stats
}

// ReadStat describes one process.
func ReadStat(pid int) (Stat, error) {
	text, err := os.ReadFile(path(pid, "stat"))
	if err != nil {
		return Stat{}, err
	}
	return parseStat(pid, text)
}

func parseStat(pid int, text []byte) (Stat, error) {
	// The fields, counted from the end of the program's name, which may itself
	// hold spaces and parentheses.
	const state, parent, group, session, threads, started = 0, 1, 2, 3, 17, 19
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	if len(fields) <= started {
		return Stat{}, fmt.Errorf("cannot parse %s: it is too short", path(pid, "stat"))
	}
	stat := Stat{PID: pid, Zombie: fields[state] == "Z" && fields[threads] == "1"}
	var errs [4]error
	stat.Parent, errs[0] = strconv.Atoi(fields[parent])
	stat.Group, errs[1] = strconv.Atoi(fields[group])
	stat.Session, errs[2] = strconv.Atoi(fields[session])
	stat.Started, errs[3] = strconv.ParseUint(fields[started], 10, 64)
	if err := errors.Join(errs[:]...); err != nil {
		return Stat{}, fmt.Errorf("cannot parse %s: %w", path(pid, "stat"), err)
	}
	return stat, nil
}

// UID returns a process's effective user id.
func UID(pid int) (int, error) {
	text, err := os.ReadFile(path(pid, "status"))
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 2 && fields[0] == "Uid:" {
			return strconv.Atoi(fields[2])
		}
	}
	return 0, fmt.Errorf("cannot parse %s: it has no uid", path(pid, "status"))
}

// LockLimit returns a process's soft RLIMIT_LOCKS, or 0 if it has none.
func LockLimit(pid int) (uint64, error) {
	text, err := os.ReadFile(path(pid, "limits"))
	_, rest, _ := bytes.Cut(text, []byte("Max file locks"))
	var soft uint64
	_, _ = fmt.Sscan(string(rest), &soft) // it may be "unlimited"
	return soft, err
}

// SocketInodes lists the sockets that a process holds. For another user's
// process that takes CAP_SYS_PTRACE, without which the error is fs.ErrPermission.
func SocketInodes(pid int) ([]uint64, error) {
	dir := path(pid, "fd/")
	names, err := list(dir)
	if err != nil {
		return nil, err
	}
	var inodes []uint64
	for _, name := range names {
		target, err := os.Readlink(dir + name)
		if errors.Is(err, fs.ErrPermission) { // otherwise it has just been closed
			return nil, err
		}
		if number, ok := strings.CutPrefix(target, "socket:["); ok {
			if inode, err := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 64); err == nil {
				inodes = append(inodes, inode)
			}
		}
	}
	return inodes, nil
}

func path(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func list(dir string) ([]string, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Readdirnames(0)
}
