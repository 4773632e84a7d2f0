package process

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/proc"
)

// ErrEnded is the error for a signal to a process or group that has ended.
var ErrEnded = errors.New("process has ended")

// Process is a child of the daemon, together with its group. Depending on the Scope, the group is
// either the process group that the child leads, or all the child's descendants (a tree).
//
// The child itself is called the leader. The main process is the one whose exit counts as the exit of the
// Process, and at first that is the leader. The leader may exit and leave a background server, which is a
// program that has daemonised. In a tree, that server can be followed, which makes it the main process.
//
// The reaper's mu guards the fields that change.
type Process struct {
	reaper *Reaper
	pid    int
	exited chan struct{}
	gone   chan struct{}
	// changed is Spec.Changed.
	changed func()
	// exit is how the last main process ended.
	exit Exit
	// ending is true once the group has been told to end, so that someone is waiting for it to
	// empty.
	ending bool
	// orphanFailure is the exit of the last member that failed after the leader had exited.
	orphanFailure Exit
	// liveMember is the pid of a member that was last seen alive, after the leader was reaped. Only
	// the reaper's loop uses it.
	liveMember int

	service string
	mark    Mark
	scope   Scope
	follow  bool
	// main is the pid of the main process, or 0 once that process has been reaped.
	main int

	// The remaining fields are used only for a tree.

	// adopted is the last background server that was followed.
	adopted proc.Stat
	// seen holds the processes that were in the tree when it was signalled. They stay in the tree even if
	// they have lost their mark, the inherited number by which the members of a tree are recognised.
	seen map[identity]bool
	// stopSignal is the last signal with which the tree was told to end.
	stopSignal unix.Signal
	// killing is true once the tree has been sent SIGKILL. Members that are adopted later are killed too.
	killing bool
	// mainGroup is the process group that the last main process was in when it ended, at mainEndedAt.
	mainGroup   int
	mainEndedAt time.Time
	// mainCommand is what the main process was last seen to run; see RememberCommand.
	mainCommand  []string
	commandTimer *time.Timer
}

// Pid returns the leader's pid, which is also the group's id.
func (p *Process) Pid() int { return p.pid }

// Main returns the pid of the main process, or 0 if the main process has ended.
func (p *Process) Main() int {
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	return p.main
}

// Exited is closed once the main process has been reaped. Output may continue after that, because
// other processes can hold the same pipes.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Gone is closed once the main process has been reaped and its group is empty.
func (p *Process) Gone() <-chan struct{} { return p.gone }

// Wait blocks until the main process has been reaped, and says how it ended.
func (p *Process) Wait() Exit {
	<-p.exited
	return p.exit
}

// OrphanFailure blocks until the group is empty. It returns the exit of the last member that failed
// after the leader's exit and before the group was signalled. It returns the zero Exit if there was
// no such member.
func (p *Process) OrphanFailure() Exit {
	<-p.gone
	return p.orphanFailure
}

// GroupAlive reports whether the group still has members. It asks the kernel, so unlike Gone it
// notices at once when a group has emptied because its members moved to other groups.
func (p *Process) GroupAlive() bool {
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	return p.reaper.groupAlive(p)
}

// Signal sends sig to the main process alone.
func (p *Process) Signal(sig unix.Signal) error {
	// The signal may ask the server to hand over to a new copy of itself, which must be recognised.
	p.RememberCommand()
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	if p.main == 0 {
		return ErrEnded
	}
	return kill(p.main, sig)
}

// CheckStoppable returns a RefusedError if the daemon may signal neither the main process nor any member of its group.
func (p *Process) CheckStoppable() error {
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	if p.main == 0 {
		return nil
	}
	refusal, isRefused := errors.AsType[*RefusedError](kill(p.main, 0))
	group, err := unix.Getpgid(p.main)
	if !isRefused || err != nil || !IsRefused(kill(-group, 0)) {
		return nil
	}
	return refusal
}

// WakeIfStopped resumes the main process and its group, if a signal has suspended the main process. It is for a stop
// that begins with no signal, as such a process could neither answer a stop-command nor finish its work.
func (p *Process) WakeIfStopped() {
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	if st, _ := proc.ReadStat(p.main); st.Stopped {
		_ = kill(p.main, unix.SIGCONT)
		_ = kill(-st.Group, unix.SIGCONT)
	}
}

// SignalGroup asks the whole group to end with sig. It wakes members that are
// stopped, which could not act on the signal otherwise. Signal 0 sends nothing,
// and only records that the group is expected to end.
func (p *Process) SignalGroup(sig unix.Signal) error { return p.SignalGroupAsOf(sig, time.Now()) }

// SignalGroupAsOf is SignalGroup for a signal that has waited in a queue since the time asked. It
// may reuse any list of processes that was made after that time, so it may miss a descendant that
// has started outside the process group since then.
func (p *Process) SignalGroupAsOf(sig unix.Signal, asked time.Time) error {
	if p.scope != ScopeGroup {
		return p.signalTree(sig, asked)
	}
	r := p.reaper
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.groupAlive(p) {
		return ErrEnded
	}
	p.ending = true
	if r.leaders[p.pid] != p {
		// The leader has been reaped, and the last member's exit may raise no SIGCHLD.
		r.pollSoon()
	} else if group, err := unix.Getpgid(p.pid); err == nil && group != p.pid {
		// The leader has moved to another process group, so it needs a signal of its own.
		_ = kill(p.pid, sig)
	}
	return cmp.Or(killAndWake(-p.pid, sig), p.checkMainWasKilled(sig))
}

// checkMainWasKilled returns a RefusedError if a SIGKILL to the group cannot have reached the main
// process. This takes a separate check, because the kernel reports success for a group if any one
// member got the signal. The caller holds the reaper's mu.
func (p *Process) checkMainWasKilled(sig unix.Signal) error {
	if p.main == 0 || sig != unix.SIGKILL {
		return nil
	}
	return explainRefusal(kill(p.main, 0), p.main, sig)
}

// Exit is how a process ended.
type Exit struct {
	// Code is the exit code, or 128 plus the number of the signal.
	Code int
	// Signal is the signal that killed the process, or 0.
	Signal unix.Signal
}

func exitOf(status unix.WaitStatus) Exit {
	if status.Signaled() {
		return Exit{Code: 128 + int(status.Signal()), Signal: status.Signal()}
	}
	return Exit{Code: status.ExitStatus()}
}

// String returns "exited with code 3" or "killed by SIGKILL".
func (e Exit) String() string {
	if e.Signal != 0 {
		return "killed by " + SignalName(e.Signal)
	}
	return fmt.Sprintf("exited with code %d", e.Code)
}

// SignalName returns a name such as "SIGKILL", or "signal 40" if there is none.
func SignalName(sig unix.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return name
	}
	return fmt.Sprintf("signal %d", int(sig))
}
