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

// Process is a child, and its group: the process group that it leads, or all its
// descendants, as its Scope says. Its main process is the child itself, the
// leader, until that leaves a daemon which is followed.
type Process struct {
	reaper  *Reaper
	pid     int
	exited  chan struct{}
	gone    chan struct{}
	changed func()
	exit    Exit
	ending  bool // the group has been signalled, so someone waits for it to empty
	// orphanFailure is the last failure of a member that outlived the leader.
	orphanFailure Exit
	// liveMember is a live member of the group after its leader was reaped, as last seen. Only the
	// reaper's loop uses it.
	liveMember int

	service string
	mark    Mark
	scope   Scope
	follow  bool
	main    int // 0 once it has been reaped

	// For a tree.
	adopted proc.Stat         // the last daemon that was followed
	seen    map[identity]bool // those that were in it at a signal, marked or not
	killing bool
	// mainGroup is the process group that the last main process was in when it ended.
	mainGroup int
	// mainCommand is what the main process was last seen to run; see RememberCommand.
	mainCommand  []string
	commandTimer *time.Timer
}

// Pid returns the leader's pid, which is also the group's id.
func (p *Process) Pid() int { return p.pid }

// Main returns the pid of the main process, or 0 if that has ended.
func (p *Process) Main() int {
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	return p.main
}

// Exited is closed once the main process has been reaped. Its output may go on, as
// other processes can hold its pipes.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Gone is closed once the main process has been reaped and its group is empty.
func (p *Process) Gone() <-chan struct{} { return p.gone }

// Wait blocks until the main process has been reaped, and says how it ended.
func (p *Process) Wait() Exit {
	<-p.exited
	return p.exit
}

// OrphanFailure blocks until the group is empty. It says how the last member to fail
// after the leader's exit ended, and is zero if none did before the group was signalled.
func (p *Process) OrphanFailure() Exit {
	<-p.gone
	return p.orphanFailure
}

// GroupAlive reports whether the group still has members. Unlike Gone, it also
// notices at once a group that emptied because its members moved out.
func (p *Process) GroupAlive() bool {
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	return p.reaper.groupAlive(p)
}

// Signal sends sig to the main process alone.
func (p *Process) Signal(sig unix.Signal) error {
	p.RememberCommand() // the signal may ask it to hand over to a new copy of itself
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	if p.main == 0 {
		return ErrEnded
	}
	return kill(p.main, sig)
}

// SignalGroup asks the whole group to end with sig. It wakes members that are
// stopped, which could not act on the signal otherwise. Signal 0 sends nothing,
// and only records that the group is expected to end.
func (p *Process) SignalGroup(sig unix.Signal) error { return p.SignalGroupAsOf(sig, time.Now()) }

// SignalGroupAsOf is SignalGroup for a signal that has waited in a queue. It may
// miss a descendant that began outside the process group after it was asked for.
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
		r.poll.Reset(endingPoll)
	} else if group, err := unix.Getpgid(p.pid); err == nil && group != p.pid {
		_ = kill(p.pid, sig) // the leader has moved to another group
	}
	return cmp.Or(killAndWake(-p.pid, sig), p.checkMainWasKilled(sig))
}

// checkMainWasKilled returns a refusal if a SIGKILL to the group has passed the main process
// by. The kernel reports success for a group if any member got the signal. The caller holds mu.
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
