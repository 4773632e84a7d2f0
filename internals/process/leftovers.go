package process

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/proc"
)

// This file ends leftovers: the processes that an earlier daemon left running when it was killed.
// Each daemon saves a Supervisor, and a Group for each service's process, so that the next daemon
// can find them. A leftover is recognised by its process group, by its session, or by its Mark, a
// number that every descendant of a service inherits.

// Ticks is a time since boot, in the hundredths of a second that /proc uses.
type Ticks uint64

const tick = 10 * time.Millisecond

// Now returns the current time in Ticks.
func Now() Ticks {
	var now unix.Timespec
	// This fails only for an unknown clock.
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return Ticks(now.Nano() / int64(tick))
}

// Supervisor identifies a daemon well enough for its successor to find the
// processes that it left running, and no others.
type Supervisor struct {
	// Realm names the boot and the PID namespace. The ids below mean nothing in any other realm.
	Realm   string `json:"realm"`
	Pid     int    `json:"pid"`
	Session int    `json:"session"`
	Began   Ticks  `json:"began"`
	// Terminal is true if the daemon had a controlling terminal. Such a daemon starts each process
	// group in a session of its own.
	Terminal bool `json:"terminal,omitempty"`
	// Mark is the part that the marks of all the daemon's processes have in common.
	Mark Mark `json:"mark,omitempty"`
}

// Self identifies this daemon. It fails if /proc is missing, or belongs to another PID namespace.
func (r *Reaper) Self() (Supervisor, error) {
	self := Supervisor{Pid: os.Getpid(), Began: Now(), Terminal: r.terminal, Mark: r.mark}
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
	// The kernel soon reuses a namespace's number. The start time of PID 1 tells such namespaces
	// apart.
	first, _ := proc.ReadStat(1)
	self.Realm = fmt.Sprintf("%s %s %d", strings.TrimSpace(string(boot)), namespace, first.Started)
	self.Session, err = unix.Getsid(0)
	return self, err
}

// NeedsGroups reports whether the daemon must record its process groups for the next daemon to find
// them. There is no need if the daemon leads the session that its children are in, because the
// session identifies them. There is no point if the realm is unknown, because then nothing can be
// found at all.
func (s Supervisor) NeedsGroups() bool { return s.Realm != "" && !s.wasSessionLeader() }

// wasSessionLeader reports whether the daemon was the leader of the session that its children were in.
func (s Supervisor) wasSessionLeader() bool { return s.Session == s.Pid && !s.Terminal }

// sessionOf returns the session in which the daemon would have started a given process group.
func (s Supervisor) sessionOf(group int) int {
	if s.Terminal {
		return group
	}
	return s.Session
}

// Group is a process group that a Supervisor started.
type Group struct {
	ID int `json:"id"`
	// Began is a time just after the group's first process was started.
	Began      Ticks         `json:"began"`
	StopSignal unix.Signal   `json:"stop-signal"`
	KillDelay  time.Duration `json:"kill-delay"`
	// Mark is the number that every descendant of the service inherits. With it, descendants that
	// have left the group are stopped with the same signal and delay as the group.
	Mark Mark `json:"mark,omitempty"`
	// SignalsLeaderOnly is true if the service's main process stops its own children.
	SignalsLeaderOnly bool `json:"signals-leader-only,omitempty"`
	// User is the user id with which the group's first process was started.
	User int `json:"user,omitempty"`
}

// unrecordedKillDelay is the time between the stop signal and SIGKILL for a group that the dead daemon
// had no time to record.
const unrecordedKillDelay = 5 * time.Second

// Leftover is a process of a dead daemon that could not be ended.
type Leftover struct {
	Pid int
	// Refusal is why the kernel refused the signal. It is nil if the kernel accepted SIGKILL, and
	// the process has survived nevertheless.
	Refusal error
	started uint64
}

// Runs reports whether the process is still there.
func (l Leftover) Runs() bool {
	st, err := proc.ReadStat(l.Pid)
	return err == nil && st.Started == l.started && !st.Zombie
}

// EndLeftovers ends the processes that the dead daemon s left behind: those in the given groups,
// and those that carry its mark. It returns when each of them has gone or has survived SIGKILL, or
// when cancel is closed. The caller must be running in the same realm as s.
func (s Supervisor) EndLeftovers(cancel <-chan struct{}, groups []Group) (ended int, remaining []Leftover) {
	began := time.Now()
	search := search{
		Supervisor: s,
		limit:      Now(),
		groups:     make(map[int]*Group),
		marks:      make(map[Mark]*Group),
		found:      make(map[identity]*Group),
	}
	for _, group := range groups {
		search.groups[group.ID] = &group
		search.marks[group.Mark] = &group
	}
	sent := make(map[int]unix.Signal)
	refusals := make(map[int]error)
	for {
		waiting := false
		remaining = nil
		leftovers := search.leftovers()
		isLeftover := make(map[int]bool)
		for left := range leftovers {
			isLeftover[left.PID] = true
		}
		for left, group := range leftovers {
			// A service with no stop signal relied on the dead daemon to ask it to end in some
			// other way, so it gets SIGTERM.
			sig := cmp.Or(group.StopSignal, unix.SIGTERM)
			overdue := time.Since(began) - group.KillDelay
			if overdue > 0 {
				sig = unix.SIGKILL
			} else if group.SignalsLeaderOnly && (isLeftover[left.Parent] || search.wasSignalledByKernel(left)) {
				// The main process is finishing its work. Many programs take a second stop signal as an
				// order to drop that work, and a signal to a child would end the work that the child does.
				sig = 0
			}
			if last, isKnown := sent[left.PID]; !isKnown || last != sig {
				sent[left.PID] = sig
				refusals[left.PID] = signalExactly(left, sig)
			}
			waiting = waiting || overdue < killWait
			remaining = append(remaining, Leftover{left.PID, refusals[left.PID], left.Started})
		}
		if !waiting {
			return len(sent) - len(remaining), remaining
		}
		select {
		case <-time.After(4 * orphanPoll):
		case <-cancel:
			return len(sent) - len(remaining), nil
		}
	}
}

// identity tells a process apart from others that have had the same pid.
type identity struct {
	pid     int
	started uint64
}

func identityOf(st proc.Stat) identity { return identity{st.PID, st.Started} }

// search is the search for a dead daemon's processes.
type search struct {
	Supervisor
	// limit is when the search began.
	limit  Ticks
	groups map[int]*Group
	marks  map[Mark]*Group
	// found remembers the processes that earlier passes found. Some of them were recognised only
	// through a parent, and that parent may have ended since.
	found map[identity]*Group
}

// leftovers returns the dead daemon's live processes, each with the group that says how to stop it.
func (s search) leftovers() map[proc.Stat]*Group {
	// Spare this daemon and its ancestors. It may have been started from one of the leftovers, such
	// as a shell under sshd.
	spared := map[int]bool{os.Getpid(): true}
	for st, err := proc.ReadStat(os.Getppid()); err == nil && !spared[st.PID]; st, err = proc.ReadStat(st.Parent) {
		spared[st.PID] = true
	}
	left := withDescendants(proc.Stats(), func(st proc.Stat) (*Group, bool) {
		isOurs := st.Group == unix.Getpgrp() || st.Parent == os.Getpid()
		if spared[st.PID] || Ticks(st.Started) < s.Began || isOurs {
			// A nil group spares the process, even if its parent is a leftover.
			return nil, true
		}
		group := cmp.Or(s.found[identityOf(st)], s.byGroup(st), s.byMark(st), s.bySession(st))
		return group, group != nil
	})
	maps.DeleteFunc(left, func(_ proc.Stat, group *Group) bool { return group == nil })
	for st, group := range left {
		s.found[identityOf(st)] = group
	}
	return left
}

// byGroup returns the known group that a process is in, or nil.
func (s search) byGroup(st proc.Stat) *Group {
	group := s.groups[st.Group]
	if group == nil || st.Session != s.sessionOf(st.Group) || reused(st.Group, group.Began) {
		return nil
	}
	return group
}

// bySession returns a group for a process that has neither a recorded group nor a mark, or nil. If the
// dead daemon led its session, then every group in that session descends from it, provided that the group
// began before the search. bySession adds such a group to the known ones.
func (s search) bySession(st proc.Stat) *Group {
	isUnrecorded := s.groups[st.Group] == nil && st.Group != s.Pid && Ticks(st.Started) <= s.limit
	if !isUnrecorded || st.Session != s.Session || !s.sessionProvesDescent() {
		return nil
	}
	s.groups[st.Group] = s.unrecorded(st)
	return s.byGroup(st)
}

// wasSignalledByKernel reports whether a process has received the stop signal that the kernel sends to a
// group's first process when the daemon dies. The kernel sends none to a process that has changed its user,
// as under gosu, and a suspended process has yet to be woken.
func (s search) wasSignalledByKernel(st proc.Stat) bool {
	group := s.groups[st.PID]
	if group == nil || st.Stopped {
		return false
	}
	user, err := proc.UID(st.PID)
	return err == nil && user == group.User
}

// sessionProvesDescent reports whether membership of the dead daemon's session proves that a process
// descends from that daemon. It does not if this daemon runs in the same session, or if the session's id
// has been reused.
func (s search) sessionProvesDescent() bool {
	ownSession, _ := unix.Getsid(0)
	return s.wasSessionLeader() && s.Session != ownSession && !reused(s.Pid, s.Began)
}

// byMark returns the group of the service whose mark a process carries. It returns nil if the process
// has no mark of the dead daemon.
func (s search) byMark(st proc.Stat) *Group {
	mark, _ := markOf(st.PID)
	if s.Mark != 0 && mark.daemon() == s.Mark {
		return cmp.Or(s.marks[mark.service()], s.unrecorded(st))
	}
	return nil
}

// unrecorded returns the default way to stop a process whose group was not recorded.
func (s search) unrecorded(st proc.Stat) *Group {
	return &Group{ID: st.Group, Began: s.limit, StopSignal: unix.SIGTERM, KillDelay: unrecordedKillDelay}
}

// reused reports whether pid now belongs to a process that began after it was recorded.
func reused(pid int, recorded Ticks) bool {
	st, err := proc.ReadStat(pid)
	return err == nil && Ticks(st.Started) > recorded
}
