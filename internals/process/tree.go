package process

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/proc"
)

// This file tracks and signals trees. A tree is all the descendants of a leader, which is the child
// that Start forks. The main process is the one whose exit counts as the exit of the Process. At
// first that is the leader. If it exits with code 0 and leaves a background server (a program that
// has daemonised), that server can take its place. "The daemon" always means this supervisor.

// Scope says which processes count as a Process's group.
type Scope int

const (
	// ScopeGroup is the process group, which a child can leave.
	ScopeGroup Scope = iota
	// ScopeTree is every descendant. Such a group is called a tree.
	ScopeTree
	// ScopeLeader is a tree too, but SignalGroup signals only the main process. The other members
	// are killed once the main process has gone.
	ScopeLeader
)

// A tree needs no polling. The daemon is a subreaper, so every descendant either is the daemon's
// child or has an ancestor that is. A child stays, if only as a zombie, until the daemon reaps it.
// So a tree is empty exactly when none of the daemon's children is in it, and the exit of its last
// member always raises SIGCHLD.

// orphan is a process that the daemon has adopted as its child. Its mark is an inherited number
// that says which leader it descends from.
type orphan struct {
	proc.Stat
	mark Mark
}

// orphans lists the daemon's children that are not main processes, including zombies. The caller
// holds mu.
func (r *Reaper) orphans() (found []orphan, err error) {
	pids, err := proc.PIDs()
	for _, pid := range pids {
		if r.leaders[pid] != nil || !isChild(pid) {
			continue
		}
		st, statErr := proc.ReadStat(pid)
		mark, markErr := markOf(pid)
		if IsShortage(statErr) || IsShortage(markErr) {
			return nil, cmp.Or(statErr, markErr)
		}
		if statErr == nil {
			found = append(found, orphan{st, mark})
		}
	}
	return found, err
}

// owns reports whether an orphan is in p's tree. The orphan's mark decides, if it has one from this
// daemon. An orphan that has lost its mark counts if it is in the leader's process group, or if it
// was seen in the tree earlier.
func (p *Process) owns(o orphan) bool {
	if o.mark.daemon() == p.mark.daemon() {
		return o.mark == p.mark
	}
	return o.Group == p.pid || p.seen[identityOf(o.Stat)]
}

// updateTrees updates each tree whose main process has been reaped. The caller holds mu.
func (r *Reaper) updateTrees() {
	if len(r.reapedTrees) == 0 {
		return
	}
	orphans, err := r.orphans()
	if IsShortage(err) {
		// The list is incomplete, and a tree could wrongly seem empty. Try again shortly.
		r.pollSoon()
		return
	}
	for p := range r.reapedTrees {
		p.updateTree(slices.DeleteFunc(slices.Clone(orphans), func(o orphan) bool { return !p.owns(o) }))
	}
}

// updateTree takes the next step for a tree whose main process has been reaped: it makes a background
// server the main process, kills the remaining members, or records that the tree has ended. members
// are the daemon's children that are in the tree. The caller holds the reaper's mu.
func (p *Process) updateTree(members []orphan) {
	r := p.reaper
	wasExited := isClosed(p.exited)
	mayHaveLeftServer := p.follow && !p.ending && p.exit.Code == 0
	if !wasExited && mayHaveLeftServer {
		if slices.ContainsFunc(members, func(o orphan) bool { return o.Zombie }) {
			// The zombie may have forked the real background server just before it died. Its SIGCHLD
			// is on its way, so decide then.
			return
		}
		if p.awaitsSetsid(members) {
			r.pollSoon()
			return
		}
		if successor, ok := p.backgroundServerAmong(members); ok {
			p.adopt(successor)
			return
		}
	}
	leaderHasStopped := p.ending && p.scope == ScopeLeader
	if successor, ok := p.serverOfStoppedLauncher(members); ok && leaderHasStopped && !wasExited {
		p.adopt(successor)
		// If the signal is refused, so is the SIGKILL that follows, and that is reported.
		_ = killAndWake(successor.PID, p.stopSignal)
		return
	}
	if p.killing || leaderHasStopped {
		for _, member := range members {
			// The daemon then adopts this member's children, and kills them in the next update.
			_ = kill(member.PID, unix.SIGKILL)
		}
	}
	if len(members) == 0 {
		delete(r.reapedTrees, p)
		close(p.gone)
	}
	if !wasExited {
		close(p.exited)
	}
	if len(members) == 0 || !wasExited {
		p.notifyChanged()
	}
}

// adopt makes a background server the main process. The caller holds the reaper's mu.
func (p *Process) adopt(server orphan) {
	p.main = server.PID
	p.adopted = server.Stat
	p.rememberCommandLater()
	p.reaper.leaders[server.PID] = p
	delete(p.reaper.reapedTrees, p)
	p.notifyChanged()
}

// listing caches one reading of all processes from /proc. A reading takes long, so the signals of a
// shutdown share one. With a reading for each signal, stopping 500 trees would outlast their
// kill-delay, which is the time that a service has between its stop signal and SIGKILL.
type listing struct {
	mu    sync.Mutex
	began time.Time
	// children holds the live processes, by the pid of their parent.
	children map[int][]proc.Stat
}

// since returns the children of each process, from a reading that began after t.
func (l *listing) since(t time.Time) map[int][]proc.Stat {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.began.After(t) {
		l.began = time.Now()
		l.children = make(map[int][]proc.Stat)
		for _, st := range proc.Stats() {
			// Leave out the daemon itself, so that a pid that is reused during the reading cannot
			// make a cycle.
			if !st.Zombie && st.PID != unix.Getpid() {
				l.children[st.Parent] = append(l.children[st.Parent], st)
			}
		}
	}
	return l.children
}

// members picks the processes of p's tree out of a listing. The caller holds the reaper's mu.
func (p *Process) members(children map[int][]proc.Stat) (found []proc.Stat) {
	for _, st := range children[unix.Getpid()] {
		if p.isRoot(st) {
			found = append(found, st)
		}
	}
	// Each process has one parent, so none is found twice.
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
	}
	return found
}

// isRoot reports whether a process that a listing shows as the daemon's child is in p's tree. A
// child that has been reaped since the listing still counts, because the listing has its children
// under it.
func (p *Process) isRoot(st proc.Stat) bool {
	switch {
	case st.PID == p.main, identityOf(st) == identityOf(p.adopted):
		return true
	case p.reaper.leaders[st.PID] != nil:
		return false
	case !isChild(st.PID):
		return st.Group == p.pid
	}
	mark, _ := markOf(st.PID)
	return p.owns(orphan{st, mark})
}

// signalTree is SignalGroupAsOf for the scopes that are trees.
func (p *Process) signalTree(sig unix.Signal, asked time.Time) error {
	r := p.reaper
	// Reading /proc is too slow to do under the reaper's lock.
	children := r.listing.since(asked)
	r.mu.Lock()
	defer r.mu.Unlock()
	if isClosed(p.gone) {
		return ErrEnded
	}
	members := p.members(children)
	if p.seen == nil {
		p.seen = make(map[identity]bool)
	}
	for _, st := range members {
		p.seen[identityOf(st)] = true
	}
	if p.scope == ScopeLeader && p.main == 0 {
		sig = unix.SIGKILL
	}
	p.ending = true
	p.stopSignal = sig
	p.killing = p.killing || sig == unix.SIGKILL

	// Signal the main process first. Otherwise it might replace its workers as they die.
	toAll := p.scope == ScopeTree || p.killing
	byGroup := false
	var err error
	if p.main != 0 {
		target := p.main
		group, _ := unix.Getpgid(p.main)
		if toAll && group == p.main {
			// A signal to the process group also reaches any child that was forked since the listing.
			target = -p.main
			byGroup = true
		}
		err = cmp.Or(killAndWake(target, sig), p.checkMainWasKilled(sig))
	}
	for _, st := range members {
		signalledWithGroup := byGroup && st.Group == p.main
		if !toAll || st.PID == p.main || signalledWithGroup {
			continue
		}
		// A refusal is an error only for a kill. Until then, the main process can still end a worker
		// that the daemon may not signal.
		refusal := signalExactly(st, sig)
		if p.killing {
			err = cmp.Or(err, refusal)
		}
	}
	if p.main == 0 {
		// Look at the tree again shortly, in case the listing missed a member.
		r.pollSoon()
	}
	return err
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
