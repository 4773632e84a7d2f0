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

// Ticks is a time since boot, in the hundredths of a second that /proc uses.
type Ticks uint64

const tick = 10 * time.Millisecond

// Now returns the current time in Ticks.
func Now() Ticks {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
	return Ticks(now.Nano() / int64(tick))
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
	// Mark is what the marks of all its services' processes have in common.
	Mark Mark `json:"mark,omitempty"`
}

// Self identifies this process. It fails where /proc is missing or foreign.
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
	// Mark is its service's, so that those who have left it are stopped in the same way.
	Mark Mark `json:"mark,omitempty"`
}

// unrecordedKillDelay is for a group that its daemon had no time to record.
const unrecordedKillDelay = 5 * time.Second

// Leftover is a process of a dead daemon that could not be ended.
type Leftover struct {
	Pid int
	// Refusal is nil if the kernel accepted SIGKILL, and the process has outlived it.
	Refusal error
	started uint64
}

// Runs reports whether the process is still there.
func (l Leftover) Runs() bool {
	st, err := proc.ReadStat(l.Pid)
	return err == nil && st.Started == l.started && !st.Zombie
}

// EndLeftovers ends what the dead daemon s left, in the given groups or with its mark. It
// returns once all of that is gone or has outlasted SIGKILL, or cancel is closed. The caller
// must be in s's realm.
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
	sent, refusals := make(map[int]unix.Signal), make(map[int]error)
	for {
		waiting := false
		remaining = nil
		for left, group := range search.leftovers() {
			// Nobody is left to ask a service that has no stop signal to end, so it gets the usual one.
			sig := cmp.Or(group.StopSignal, unix.SIGTERM)
			overdue := time.Since(began) - group.KillDelay
			if overdue > 0 {
				sig = unix.SIGKILL
			}
			if sent[left.PID] != sig {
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

// identity tells a process from others that have had its pid.
type identity struct {
	pid     int
	started uint64
}

func identityOf(st proc.Stat) identity { return identity{st.PID, st.Started} }

// search is the search for a dead daemon's processes.
type search struct {
	Supervisor
	limit  Ticks // when it began
	groups map[int]*Group
	marks  map[Mark]*Group
	// found keeps those that were known only by a parent, which may since have ended.
	found map[identity]*Group
}

// leftovers returns the live ones, each with the group that says how to stop it.
func (s search) leftovers() map[proc.Stat]*Group {
	// This daemon may have been started from one of them, such as a shell under sshd.
	spared := map[int]bool{os.Getpid(): true}
	for st, err := proc.ReadStat(os.Getppid()); err == nil && !spared[st.PID]; st, err = proc.ReadStat(st.Parent) {
		spared[st.PID] = true
	}
	left := withDescendants(proc.Stats(), func(st proc.Stat) (*Group, bool) {
		isOurs := st.Group == unix.Getpgrp() || st.Parent == os.Getpid()
		if spared[st.PID] || Ticks(st.Started) < s.Began || isOurs {
			return nil, true
		}
		group := cmp.Or(s.found[identityOf(st)], s.byGroup(st), s.byMark(st))
		return group, group != nil
	})
	maps.DeleteFunc(left, func(_ proc.Stat, group *Group) bool { return group == nil })
	for st, group := range left {
		s.found[identityOf(st)] = group
	}
	return left
}

// byGroup knows the members of recorded groups. If the daemon led its session, then
// the session's other groups were its children too, if they began before the search.
func (s search) byGroup(st proc.Stat) *Group {
	if st.Session != s.sessionOf(st.Group) {
		return nil
	}
	if s.groups[st.Group] == nil && st.Group != s.Pid && Ticks(st.Started) <= s.limit {
		if ownSession, _ := unix.Getsid(0); s.leadsChildren() && s.Session != ownSession && !reused(s.Pid, s.Began) {
			s.groups[st.Group] = s.unrecorded(st)
		}
	}
	if group := s.groups[st.Group]; group != nil && !reused(st.Group, group.Began) {
		return group
	}
	return nil
}

func (s search) byMark(st proc.Stat) *Group {
	if mark, _ := markOf(st.PID); s.Mark != 0 && mark.daemon() == s.Mark {
		return cmp.Or(s.marks[mark.service()], s.unrecorded(st))
	}
	return nil
}

func (s search) unrecorded(st proc.Stat) *Group {
	return &Group{ID: st.Group, Began: s.limit, StopSignal: unix.SIGTERM, KillDelay: unrecordedKillDelay}
}

// reused reports whether pid now belongs to a process that began after it was recorded.
func reused(pid int, recorded Ticks) bool {
	st, err := proc.ReadStat(pid)
	return err == nil && Ticks(st.Started) > recorded
}
