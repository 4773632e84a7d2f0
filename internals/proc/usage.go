package proc

import (
	"cmp"

	"github.com/prometheus/procfs"
)

// Usage is what a process is doing, and what it has used.
type Usage struct {
	Stat
	Name, State string
	// CPU is its own, and ChildCPU that of the children that it has waited for, in hundredths of a second.
	CPU, ChildCPU int64
	// Memory is its proportional set size, which divides each page among those
	// that share it. Another user's takes CAP_SYS_PTRACE: without that, Memory is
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
			u.Memory, u.Shared = int64(status.RssAnon), int64(status.RssFile+status.RssShmem)
		}
		return u, err
	})
}

// Args returns a process's command line, or nil.
func Args(pid int) []string {
	args, _ := read(pid, procfs.Proc.CmdLine)
	for len(args) > 0 && args[len(args)-1] == "" { // the padding of a program that sets its title
		args = args[:len(args)-1]
	}
	return args
}
