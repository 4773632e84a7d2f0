package process

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/proc"
)

// checkScope returns an error if the spec's scope covers all descendants (a tree), and the daemon
// could not find them on this system. Such a process is not started, because a stop would leave
// some of its descendants running.
func (s Spec) checkScope() error {
	if s.Scope == ScopeGroup {
		return nil
	}
	var obstacle error
	mayBeAnotherUser := !s.Account.IsCurrent() || account.Capable(unix.CAP_SETUID)
	switch {
	case proc.Foreign():
		obstacle = errors.New("find descendants in /proc, which is not mounted for this PID namespace")
	case mayBeAnotherUser && HidesOtherUsers():
		obstacle = errors.New("find descendants in /proc, which is mounted with hidepid, " +
			"so the daemon needs CAP_SYS_PTRACE or the group in that mount's gid option")
	default:
		obstacle = checkMarks()
	}
	if obstacle != nil {
		return fmt.Errorf(`"stop-mode" tree and leader %w`, obstacle)
	}
	return nil
}

// HidesOtherUsers reports whether /proc hides the processes of other users from the daemon.
func HidesOtherUsers() bool {
	if account.Capable(unix.CAP_SYS_PTRACE) {
		return false
	}
	options := proc.MountOptions()
	switch options["hidepid"] {
	case "", "0", "off":
		return false
	case "4", "ptraceable":
		return true
	}
	// Members of the group in the gid option see every process. Without that option, it is group 0.
	exemptGroup, _ := strconv.Atoi(options["gid"])
	groups, _ := os.Getgroups()
	return exemptGroup != os.Getegid() && !slices.Contains(groups, exemptGroup)
}

// checkMarks returns an error if processes cannot be given a Mark on this system. A mark is a
// number, kept in the soft RLIMIT_LOCKS, that descendants inherit and by which the daemon
// recognises them. To find out, it briefly sets a mark on the daemon itself, because a sandbox such
// as gVisor reports the limit as unlimited and yet refuses to change it. NewReaper makes the first
// call, at a time when no fork could inherit the trial mark.
var checkMarks = sync.OnceValue(func() error {
	var own unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &own) != nil || own.Max != unix.RLIM_INFINITY {
		return errors.New("mark descendants with RLIMIT_LOCKS, so the daemon's hard limit on it must be unlimited")
	}
	trial := newDaemonMark()
	err := unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: uint64(trial), Max: own.Max})
	seen, _ := markOf(os.Getpid())
	// Restoring the limit can fail only if changing it failed too.
	_ = unix.Setrlimit(unix.RLIMIT_LOCKS, &own)
	if err != nil || seen != trial {
		return errors.New("mark descendants with RLIMIT_LOCKS, " +
			"which this kernel or sandbox does not let the daemon set")
	}
	return nil
})
