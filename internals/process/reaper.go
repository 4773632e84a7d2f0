// Package process spawns, signals and reaps child processes. It is the only
// code that waits for a child: as PID 1 or a subreaper the daemon waits for any
// child at all, which would steal the status that os/exec is waiting for.
package process

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// endingPoll is how often a group that has been told to end is looked at. It
// only matters when the group's last member is not our child, and so raises no
// SIGCHLD.
const endingPoll = 50 * time.Millisecond

// Reaper owns every child of this process. There must be only one at a time.
type Reaper struct {
	loops    sync.WaitGroup
	closing  chan struct{}
	sigchld  chan os.Signal
	spawns   chan func()
	poll     *time.Timer
	null     *os.File
	self     program
	terminal bool // the daemon has one

	// mu covers spawning, signalling and reaping alike: a child can die before
	// its pid is recorded, and a reaped pid can be anyone's.
	mu           sync.Mutex
	leaders      map[int]*Process  // by the pid of their main process, not yet reaped
	reapedGroups map[int]*Process  // by group: the leader is reaped, but members remain
	reapedTrees  map[*Process]bool // the main process is reaped, but descendants remain

	listing   listing
	survivors survivors

	mark  Mark
	locks unix.Rlimit // the daemon's own RLIMIT_LOCKS
	// namesMu is apart from mu, which a slow fork holds.
	namesMu   sync.Mutex
	lastMarks map[string]Mark
	services  map[Mark]string
}

// NewReaper makes this process a child subreaper, and reaps until Close.
func NewReaper() (*Reaper, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil && os.Getpid() != 1 {
		return nil, fmt.Errorf("cannot become a child subreaper: %w", err)
	}
	null, err := openNull()
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", os.DevNull, err)
	}
	r := &Reaper{
		closing:      make(chan struct{}),
		null:         null,
		self:         findSelf(),
		terminal:     hasTerminal(),
		sigchld:      make(chan os.Signal, 1),
		spawns:       make(chan func()),
		poll:         time.NewTimer(0), // children may have died before we were listening
		leaders:      make(map[int]*Process),
		reapedGroups: make(map[int]*Process),
		reapedTrees:  make(map[*Process]bool),
		mark:         newDaemonMark(),
		lastMarks:    make(map[string]Mark),
		services:     make(map[Mark]string),
	}
	_ = unix.Getrlimit(unix.RLIMIT_LOCKS, &r.locks) // fails only for an unknown resource
	_ = checkMarks()                                // it keeps its answer for the services that need marks
	signal.Notify(r.sigchld, unix.SIGCHLD)
	r.loops.Go(r.reapLoop)
	r.loops.Go(r.spawnLoop)
	return r, nil
}

// Close stops reaping. Children that still run get their parent-death signal.
func (r *Reaper) Close() {
	close(r.closing)
	r.loops.Wait()
	signal.Stop(r.sigchld)
	r.null.Close()
}

// spawnLoop forks every child from one thread that lives as long as the
// reaper, because the parent-death signal follows the thread, not the process.
func (r *Reaper) spawnLoop() {
	runtime.LockOSThread()
	for {
		select {
		case spawn := <-r.spawns:
			spawn()
		case <-r.closing:
			return
		}
	}
}

func (r *Reaper) reapLoop() {
	for {
		select {
		case <-r.sigchld:
		case <-r.poll.C:
			r.forgetDeadGroups()
		case <-r.closing:
			r.reap()
			return
		}
		r.reap()
	}
}

// reap collects every dead child, since signals coalesce, and reports whether
// any live ones remain.
func (r *Reaper) reap() (childrenRemain bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var exited []*Process
	for {
		pid, err := nextDeadChild()
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if pid == 0 {
			childrenRemain = err == nil
			break
		}
		group, _ := unix.Getpgid(pid) // once it is reaped, nothing tells whose it was
		var status unix.WaitStatus
		if _, err := unix.Wait4(pid, &status, unix.WNOHANG, nil); errors.Is(err, unix.EINTR) {
			continue
		}
		exit, p, owner := exitOf(status), r.leaders[pid], r.reapedGroups[group]
		switch {
		case p != nil && r.mainEnded(p, exit, group):
			exited = append(exited, p)
		case p == nil && owner != nil && !owner.ending && exit.Code != 0:
			owner.orphanFailure = exit
		}
	}
	for _, p := range r.reapedGroups {
		if r.groupAlive(p) && p.ending {
			r.poll.Reset(endingPoll)
		}
	}
	r.updateTrees()
	// Last, so that whoever sees the exit also sees whether the group went with it.
	for _, p := range exited {
		close(p.exited)
		p.notifyChanged()
	}
	return childrenRemain
}

// mainEnded records the end of a main process, and reports whether that is final.
// In a tree a daemon may yet take its place. The caller holds mu.
func (r *Reaper) mainEnded(p *Process, exit Exit, group int) (final bool) {
	delete(r.leaders, p.main)
	p.exit = exit
	p.mainGroup = group
	if p.commandTimer != nil {
		p.commandTimer.Stop()
	}
	p.main = 0
	if p.scope != ScopeGroup {
		r.reapedTrees[p] = true
		return false
	}
	r.reapedGroups[p.pid] = p
	return true
}

// nextDeadChild returns a child that has ended, and leaves it to be reaped. It returns 0 if none has.
func nextDeadChild() (pid int, err error) {
	// unix.Siginfo hides the fields that follow its first three, which are aligned as a pointer is.
	type childInfo struct {
		_   [3]int32
		_   [0]uintptr
		pid int32
	}
	var info unix.Siginfo
	err = unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return int((*childInfo)(unsafe.Pointer(&info)).pid), err
}

// groupAlive reports whether p's group has members, and forgets it if not. The
// caller holds mu.
func (r *Reaper) groupAlive(p *Process) bool {
	if p.main != 0 || r.reapedTrees[p] {
		return true
	}
	if r.reapedGroups[p.pid] != p {
		return false
	}
	// The kernel does not reuse a pid while it names a group. So if it names a
	// process again, our group emptied unseen and the id now belongs to another.
	if exists(p.pid) || !exists(-p.pid) {
		r.forget(p)
		return false
	}
	return true
}

func (r *Reaper) forget(p *Process) {
	delete(r.reapedGroups, p.pid)
	close(p.gone)
	p.notifyChanged()
}

func (p *Process) notifyChanged() {
	if p.changed != nil {
		p.changed()
	}
}

// Sweep notices the groups that have emptied because their members moved out,
// of which the kernel tells nothing.
func (r *Reaper) Sweep() {
	if !r.mu.TryLock() {
		return // a fork may take long
	}
	defer r.mu.Unlock()
	for _, p := range r.reapedGroups {
		r.groupAlive(p)
	}
}
