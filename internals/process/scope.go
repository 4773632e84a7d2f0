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

// checkScope returns why the descendants of spec's process could not be known here.
// Such a process is not started, as a stop would leave some of them running.
func (s Spec) checkScope() error {
	if s.Scope == ScopeGroup {
		return nil
	}
	var obstacle error
	switch mayBeAnotherUser := !s.Account.IsCurrent() || account.Capable(unix.CAP_SETUID); {
	case proc.Foreign():
		obstacle = errors.New("find descendants in /proc, which is not mounted for this PID namespace")
	case mayBeAnotherUser && hidesOtherUsers():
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

// hidesOtherUsers reports whether /proc keeps the processes of other users from the daemon.
func hidesOtherUsers() bool {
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
	exemptGroup, _ := strconv.Atoi(options["gid"]) // with no such option, root's group is exempt
	groups, _ := os.Getgroups()
	return exemptGroup != os.Getegid() && !slices.Contains(groups, exemptGroup)
}

// checkMarks returns why a process cannot be given a mark. It sets the daemon's own limit
// once to find out, as a sandbox such as gVisor calls the limit unlimited, and yet refuses
// to change it. NewReaper calls it first, when no fork could inherit the trial mark.
var checkMarks = sync.OnceValue(func() error {
	var own unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &own) != nil || own.Max != unix.RLIM_INFINITY {
		return errors.New("mark descendants with RLIMIT_LOCKS, so the daemon's hard limit on it must be unlimited")
	}
	trial := newDaemonMark()
	err := unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: uint64(trial), Max: own.Max})
	seen, _ := markOf(os.Getpid())
	_ = unix.Setrlimit(unix.RLIMIT_LOCKS, &own) // this can only fail if the change did
	if err != nil || seen != trial {
		return errors.New("mark descendants with RLIMIT_LOCKS, which this kernel or sandbox does not let the daemon set")
	}
	return nil
})
