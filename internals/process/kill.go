package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/proc"
)

// exists reports whether a process exists, by sending it the null signal. A negative id names a
// process group.
func exists(id int) bool {
	return !errors.Is(rawKill(id, 0), unix.ESRCH)
}

// rawKill is the package's only way to signal by id. A negative id names a process group. rawKill refuses
// the ids 1, 0 and -1, which mean init, the daemon's own group, and every process.
func rawKill(id int, sig unix.Signal) error {
	if id > -2 && id < 2 {
		return fmt.Errorf("cannot signal process id %d", id)
	}
	return unix.Kill(id, sig)
}

// kill is like rawKill, but explains a refusal, which may take a reading of /proc.
func kill(id int, sig unix.Signal) error { return explainRefusal(rawKill(id, sig), id, sig) }

// killAndWake signals a process or a group, and then sends SIGCONT, because a stopped process could
// not act on the signal. For signal 0 it does nothing.
func killAndWake(id int, sig unix.Signal) error {
	if sig == 0 {
		return nil
	}
	err := kill(id, sig)
	if err == nil && sig != unix.SIGKILL {
		_ = kill(id, unix.SIGCONT)
	}
	return err
}

// RefusedError says that the kernel would not let the daemon signal a process.
type RefusedError struct {
	Signal unix.Signal
	// Pid is the id of the process. For a group, it is that of a member.
	Pid int
	// LacksCapability means that the daemon has no CAP_KILL, which is nearly always the cause.
	LacksCapability bool
}

func (e *RefusedError) Error() string {
	cause := "a security policy forbids it"
	if e.LacksCapability {
		cause = "it runs as another user, and the daemon lacks CAP_KILL"
	}
	signal := "a signal"
	if e.Signal != 0 {
		signal = SignalName(e.Signal)
	}
	return fmt.Sprintf("sending %s to process %d is not permitted: %s", signal, e.Pid, cause)
}

func (e *RefusedError) Unwrap() error { return unix.EPERM }

// IsRefused reports whether err is, or wraps, a RefusedError.
func IsRefused(err error) bool {
	_, refused := errors.AsType[*RefusedError](err)
	return refused
}

// explainRefusal turns the kernel's bare refusal of a signal into an error that names the cause.
func explainRefusal(err error, id int, sig unix.Signal) error {
	if errors.Is(err, fs.ErrPermission) {
		if id < 0 {
			id = memberOf(-id)
		}
		return &RefusedError{Signal: sig, Pid: id, LacksCapability: !account.Capable(unix.CAP_KILL)}
	}
	return err
}

// memberOf returns a process of a group, for a person who may have to end it. That is the leader unless it has gone.
func memberOf(group int) int {
	if st, err := proc.ReadStat(group); err == nil && !st.Zombie {
		return group
	}
	for _, st := range ownNamespace() {
		if st.Group == group && !st.Zombie {
			return st.PID
		}
	}
	return group
}

// signalExactly signals and wakes a process that need not be the daemon's child. The pid of such a
// process can be reused at any moment. So signalExactly opens a pidfd, checks the process's start
// time, and then signals through the pidfd.
//
// The only error is a RefusedError, because a process that has gone needs no signal.
func signalExactly(target proc.Stat, sig unix.Signal) error {
	if target.PID < 2 || sig == 0 {
		return nil
	}
	// On Linux, FindProcess always succeeds.
	handle, _ := os.FindProcess(target.PID)
	defer func() { _ = handle.Release() }()
	if st, _ := proc.ReadStat(target.PID); identityOf(st) != identityOf(target) {
		return nil
	}
	if err := explainRefusal(handle.Signal(sig), target.PID, sig); IsRefused(err) {
		return err
	}
	_ = handle.Signal(unix.SIGCONT)
	return nil
}
