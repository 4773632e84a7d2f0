package process

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/proc"
)

// Ticks is a time since boot, in the hundredths of a second that /proc uses.
type Ticks uint64

// Now returns the current time in Ticks.
func Now() Ticks {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
	return Ticks(now.Nano() / int64(10*time.Millisecond))
}

// Supervisor identifies a daemon well enough for its successor to find the
// processes that it left running, and no others.
type Supervisor struct {
	// Realm names the boot and the PID namespace in which the ids mean anything.
	Realm   string `json:"realm"`
	Pid     int    `json:"pid"`
	Session int    `json:"session"`
	Began   Ticks  `json:"began"`
	// Terminal means that it had one, so each of its groups was a session of its own.
	Terminal bool `json:"terminal,omitempty"`
}

// Self identifies this process. It fails where /proc is missing or foreign.
func Self() (Supervisor, error) {
	self := Supervisor{Pid: os.Getpid(), Began: Now(), Terminal: hasTerminal()}
	if proc.Foreign() {
		return self, fmt.Errorf("cannot find process %d in /proc", self.Pid)
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return self, err
	}
	namespace, err := os.Readlink("/proc/self/ns/pid")
	if err != nil {
		return self, err
	}
	// A namespace's number is soon reused; its first process tells the two apart.
	first, _ := proc.ReadStat(1)
	self.Realm = fmt.Sprintf("%s %s %d", strings.TrimSpace(string(boot)), namespace, first.Started)
	self.Session, err = unix.Getsid(0)
	return self, err
}

// NeedsGroups reports whether a successor could find s's processes only by their
// recorded groups. One that leads their session is known by that, and outside any
// realm nothing can be found at all.
func (s Supervisor) NeedsGroups() bool { return s.Realm != "" && !s.leadsChildren() }

func (s Supervisor) leadsChildren() bool { return s.Session == s.Pid && !s.Terminal }

// sessionOf returns the session in which s would have started a group.
func (s Supervisor) sessionOf(group int) int {
	if s.Terminal {
		return group
	}
	return s.Session
}

// Group is a process group that a Supervisor started.
type Group struct {
	ID int `json:"id"`
	// Began is a time just after the leader was started.
	Began      Ticks         `json:"began"`
	StopSignal unix.Signal   `json:"stop-signal"`
	KillDelay  time.Duration `json:"kill-delay"`
}

// unrecordedKillDelay is for a group that its daemon had no time to record.
const unrecordedKillDelay = 5 * time.Second

// EndLeftovers ends what the dead daemon s left in the given groups, and
// returns once it is gone or cancel is closed. The caller must be in s's realm.
func (s Supervisor) EndLeftovers(cancel <-chan struct{}, groups []Group) (ended int) {
	began, limit := time.Now(), Now()
	known := make(map[int]Group)
	for _, group := range groups {
		known[group.ID] = group
	}
	sent := make(map[int]unix.Signal)
	for {
		waiting := false
		for _, left := range s.leftovers(known, limit) {
			sig, overdue := left.group.StopSignal, time.Since(began)-left.group.KillDelay
			if overdue > 0 {
				sig = unix.SIGKILL
			}
			if sent[left.PID] != sig {
				sent[left.PID] = sig
				signalExactly(left.Stat, sig)
			}
			waiting = waiting || overdue < killWait
		}
		if !waiting {
			return len(sent)
		}
		select {
		case <-time.After(4 * orphanPoll):
		case <-cancel:
			return len(sent)
		}
	}
}

type leftover struct {
	proc.Stat
	group Group
}

// leftovers finds the live members of known groups. If s led its session, then
// the session's other groups were its children too, recorded or not, and those
// that began before limit are added to known.
func (s Supervisor) leftovers(known map[int]Group, limit Ticks) []leftover {
	ownSession, _ := unix.Getsid(0)
	ledSession := s.leadsChildren() && s.Session != ownSession && !reused(s.Pid, s.Began)
	var found []leftover
	for _, st := range proc.Stats() {
		if st.Session != s.sessionOf(st.Group) || st.Zombie || Ticks(st.Started) < s.Began ||
			st.Group == unix.Getpgrp() || st.Parent == os.Getpid() {
			continue
		}
		group, ok := known[st.Group]
		if !ok && ledSession && st.Group != s.Pid && Ticks(st.Started) <= limit {
			group, ok = Group{st.Group, limit, unix.SIGTERM, unrecordedKillDelay}, true
			known[group.ID] = group
		}
		if ok && !reused(group.ID, group.Began) {
			found = append(found, leftover{st, group})
		}
	}
	return found
}

// reused reports whether pid now belongs to a process that began after it was recorded.
func reused(pid int, recorded Ticks) bool {
	st, err := proc.ReadStat(pid)
	return err == nil && Ticks(st.Started) > recorded
}

// signalExactly signals a process that is not our child, whose pid could be
// reused at any moment: a pidfd holds on to the one that we have checked.
func signalExactly(target proc.Stat, sig unix.Signal) {
	if target.PID < 2 {
		return
	}
	handle, err := os.FindProcess(target.PID)
	if err != nil {
		return
	}
	defer func() { _ = handle.Release() }()
	if st, err := proc.ReadStat(target.PID); err == nil && st.Started == target.Started {
		_ = handle.Signal(sig)
		_ = handle.Signal(unix.SIGCONT)
	}
}
