package process

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/proc"
)

// Scope says which processes count as a Process's group.
type Scope int

const (
	// ScopeGroup is the process group, which a child can leave.
	ScopeGroup Scope = iota
	// ScopeTree is every descendant.
	ScopeTree
	// ScopeLeader is every descendant too, but SignalGroup tells only the main
	// process, and kills the rest once that has gone.
	ScopeLeader
)

// A tree needs no polling. We are a subreaper, so every descendant is our child
// or has an ancestor that is; and a child stays, if only as a zombie, until we reap
// it. So a tree is empty just when none of our children is in it, and its last
// member raises SIGCHLD.

// orphan is a child that we have adopted.
type orphan struct {
	proc.Stat
	mark Mark
}

// orphans lists our children, zombies too, but for main processes. The caller holds mu.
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

// owns reports whether a child of ours is in p's tree.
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
		r.poll.Reset(endingPoll)
		return
	}
	for p := range r.reapedTrees {
		p.updateTree(slices.DeleteFunc(slices.Clone(orphans), func(o orphan) bool { return !p.owns(o) }))
	}
}

// updateTree follows a daemon, kills the members or ends the tree, as is due.
// members are those of our children that are in the tree.
func (p *Process) updateTree(members []orphan) {
	r, wasExited := p.reaper, isClosed(p.exited)
	mayHaveDaemonized := p.follow && !p.ending && p.exit.Code == 0
	if !wasExited && mayHaveDaemonized {
		if slices.ContainsFunc(members, func(o orphan) bool { return o.Zombie }) {
			return // it may have just forked the daemon, and its SIGCHLD is on its way
		}
		if successor, ok := p.daemonAmong(members); ok {
			p.main = successor.PID
			p.adopted = successor.Stat
			p.rememberCommandLater()
			r.leaders[successor.PID] = p
			delete(r.reapedTrees, p)
			p.notifyChanged()
			return
		}
	}
	if p.killing || p.ending && p.scope == ScopeLeader {
		for _, member := range members {
			_ = kill(member.PID, unix.SIGKILL) // its children come to us, and are next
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

// listing is one reading of all processes. A reading takes long, so the signals of a
// shutdown share one: with one each, 500 trees would outlast their kill-delay.
type listing struct {
	mu       sync.Mutex
	began    time.Time
	children map[int][]proc.Stat // by parent, without zombies
}

// since returns the children of each process, from a reading that began after a time.
func (l *listing) since(t time.Time) map[int][]proc.Stat {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.began.After(t) {
		l.began = time.Now()
		l.children = make(map[int][]proc.Stat)
		for _, st := range proc.Stats() {
			if !st.Zombie && st.PID != unix.Getpid() { // so that no reused pid makes a cycle
				l.children[st.Parent] = append(l.children[st.Parent], st)
			}
		}
	}
	return l.children
}

// members picks p's tree out of a listing. The caller holds mu.
func (p *Process) members(children map[int][]proc.Stat) (found []proc.Stat) {
	for _, st := range children[unix.Getpid()] {
		if p.isRoot(st) {
			found = append(found, st)
		}
	}
	for i := 0; i < len(found); i++ { // each has one parent, so none is found twice
		found = append(found, children[found[i].PID]...)
	}
	return found
}

// isRoot reports whether a listed child of ours is in p's tree. One that has been
// reaped since still counts, as the listing has its children under it.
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
	children := r.listing.since(asked) // too slow for the lock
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
	p.killing = p.killing || sig == unix.SIGKILL

	// The main process comes first, or it might replace its workers.
	toAll := p.scope == ScopeTree || p.killing
	byGroup := false
	var err error
	if p.main != 0 {
		target := p.main
		if group, _ := unix.Getpgid(p.main); toAll && group == p.main {
			target, byGroup = -p.main, true // which misses no child that is forked meanwhile
		}
		err = cmp.Or(killAndWake(target, sig), p.checkMainWasKilled(sig))
	}
	for _, st := range members {
		signalled := st.PID == p.main || byGroup && st.Group == p.main
		if !toAll || signalled {
			continue
		}
		// A worker that may not be signalled can still be ended by its main process, until it comes to a kill.
		if refusal := signalExactly(st, sig); p.killing {
			err = cmp.Or(err, refusal)
		}
	}
	if p.main == 0 {
		r.poll.Reset(endingPoll) // in case the list missed one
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
