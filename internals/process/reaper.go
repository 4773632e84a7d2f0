// Package process spawns, signals and reaps child processes.
//
// It is the only code that waits for a child. As PID 1 or as a subreaper, the daemon adopts orphans
// and must wait for any child at all. That wait would steal the exit status that os/exec is waiting
// for, so the daemon cannot use os/exec to run anything.
//
// The package uses these terms:
//
//   - The leader is the child that Start forks. It leads a new process group.
//   - A tree is all the descendants of a leader, including those that have left its process group.
//   - A background server is a descendant that goes on serving after the process that launched it
//     has exited, as a program that daemonises does. "The daemon" always means this supervisor.
//   - The main process is the leader or, in a tree, a background server that has taken its place.
//   - A mark is a number that descendants inherit, by which the members of a tree are recognised.
package process

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// endingPoll is how often the reaper checks a group that has been told to end. Polling matters only
// when the group's last member is not the daemon's child, and so raises no SIGCHLD.
const endingPoll = 50 * time.Millisecond

// Reaper owns every child of this process. There must be only one at a time.
type Reaper struct {
	loops   sync.WaitGroup
	closing chan struct{}
	sigchld chan os.Signal
	forks   *forkThread
	mounts  *mountWatch
	// forking is the fork that is under way, or nil. It is read without mu, which the fork holds.
	forking atomic.Pointer[forkInProgress]
	// poll makes reapLoop run without a SIGCHLD.
	poll *time.Timer
	// pollPending is true from pollSoon until reapLoop has seen poll go off.
	pollPending atomic.Bool
	// null is the null device, for the standard files that a Spec leaves nil.
	null *os.File
	// self is the daemon's own binary, which serves as the exec helper: the process that sets up a
	// child's limits, umask and sockets, and then executes its command.
	self program
	// terminal is true if the daemon has a controlling terminal.
	terminal bool

	// mu is held for spawning, signalling and reaping alike. Otherwise a child could be reaped
	// before its pid was recorded, or a signal could go to a pid that had been reaped and given to
	// another process.
	mu sync.Mutex
	// leaders holds each Process whose main process has not been reaped, by the pid of the main
	// process.
	leaders map[int]*Process
	// reapedGroups holds each process group whose leader has been reaped but which still has
	// members, by the group's id.
	reapedGroups map[int]*Process
	// reapedTrees holds each tree whose main process has been reaped but which still has members.
	reapedTrees map[*Process]bool

	listing   listing
	survivors survivors

	// mark is the daemon's part of every Mark.
	mark Mark
	// locks is the daemon's own RLIMIT_LOCKS, which is restored after each marked fork.
	locks unix.Rlimit
	// namesMu guards the maps below. It is separate from mu, which is held throughout a slow
	// fork.
	namesMu sync.Mutex
	// lastMarks has the mark of each service's newest process.
	lastMarks map[string]Mark
	// lastUsers has the user id with which each service's newest process was started.
	lastUsers map[string]int
	// reusesMarks has the services that have had so many processes that their marks have begun again.
	reusesMarks map[string]bool
	// services maps the service's part of a mark back to the service's name.
	services map[Mark]string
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
	forks, err := startForkThread()
	if err != nil {
		null.Close()
		return nil, fmt.Errorf("cannot prepare to start processes: %w", err)
	}
	r := &Reaper{
		closing:  make(chan struct{}),
		null:     null,
		self:     findSelf(),
		terminal: hasTerminal(),
		sigchld:  make(chan os.Signal, 1),
		forks:    forks,
		mounts:   newMountWatch(),
		// Poll at once, because children may have died before SIGCHLD was subscribed to.
		poll:         time.NewTimer(0),
		leaders:      make(map[int]*Process),
		reapedGroups: make(map[int]*Process),
		reapedTrees:  make(map[*Process]bool),
		mark:         newDaemonMark(),
		reusesMarks:  make(map[string]bool),
		lastMarks:    make(map[string]Mark),
		lastUsers:    make(map[string]int),
		services:     make(map[Mark]string),
	}
	// This fails only for an unknown resource.
	_ = unix.Getrlimit(unix.RLIMIT_LOCKS, &r.locks)
	// checkMarks must first run before any fork. It keeps its answer for the services that need
	// marks.
	_ = checkMarks()
	signal.Notify(r.sigchld, unix.SIGCHLD)
	r.loops.Go(r.reapLoop)
	return r, nil
}

// Close stops reaping. Children that still run get their parent-death signal.
func (r *Reaper) Close() {
	r.forks.close()
	close(r.closing)
	r.loops.Wait()
	signal.Stop(r.sigchld)
	r.null.Close()
	r.mounts.close()
}

func (r *Reaper) reapLoop() {
	for {
		select {
		case <-r.sigchld:
		case <-r.poll.C:
			r.pollPending.Store(false)
			r.forgetDeadGroups()
		case <-r.closing:
			r.reap()
			return
		}
		r.reap()
	}
}

// pollSoon has reapLoop run within endingPoll. It does not put off a poll that is pending, or
// the steady exits of some service's children would keep the poll from ever coming.
func (r *Reaper) pollSoon() {
	if r.pollPending.CompareAndSwap(false, true) {
		r.poll.Reset(endingPoll)
	}
}

// reap collects every dead child, because one SIGCHLD may stand for several. It reports whether any
// live children remain.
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
		// Ask for the child's process group now, because the kernel forgets it once the child is
		// reaped.
		group, _ := unix.Getpgid(pid)
		var status unix.WaitStatus
		if _, err := unix.Wait4(pid, &status, unix.WNOHANG, nil); errors.Is(err, unix.EINTR) {
			continue
		}
		exit := exitOf(status)
		if p := r.leaders[pid]; p != nil {
			if r.mainEnded(p, exit, group) {
				exited = append(exited, p)
			}
			continue
		}
		// The child was an adopted orphan. Record its failure if nobody had asked its group to end.
		if owner := r.reapedGroups[group]; owner != nil && !owner.ending && exit.Code != 0 {
			owner.orphanFailure = exit
		}
	}
	for _, p := range r.reapedGroups {
		if r.groupAlive(p) && p.ending {
			r.pollSoon()
		}
	}
	r.updateTrees()
	// Announce the exits last, so that whoever sees an exit also sees whether the group ended with
	// it.
	for _, p := range exited {
		close(p.exited)
		p.notifyChanged()
	}
	return childrenRemain
}

// mainEnded records the end of a main process, and reports whether the Process has exited for good.
// For a tree it returns false, because a background server may yet take the place of the main
// process, and updateTrees decides that. The caller holds mu.
func (r *Reaper) mainEnded(p *Process, exit Exit, group int) (final bool) {
	delete(r.leaders, p.main)
	p.exit = exit
	p.mainGroup = group
	p.mainEndedAt = time.Now()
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
	// unix.Siginfo does not expose the pid. The pid follows the first three fields, and is aligned
	// like a pointer.
	type childInfo struct {
		_   [3]int32
		_   [0]uintptr
		pid int32
	}
	var info unix.Siginfo
	err = unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return int((*childInfo)(unsafe.Pointer(&info)).pid), err
}

// groupAlive reports whether p's group has members. If the group has emptied, groupAlive also
// forgets it. The caller holds mu.
func (r *Reaper) groupAlive(p *Process) bool {
	if p.main != 0 || r.reapedTrees[p] {
		return true
	}
	if r.reapedGroups[p.pid] != p {
		return false
	}
	// The kernel does not reuse a pid while that pid names a process group. So if a process has the
	// leader's pid again, the group has emptied unnoticed, and the id now belongs to another
	// process.
	if exists(p.pid) || !exists(-p.pid) {
		r.forget(p)
		return false
	}
	return true
}

// forget records that p's process group is empty. The caller holds mu.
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

// Sweep notices the groups that have emptied because their members moved to other groups. The
// kernel sends no notification of that. Sweep never waits, and does nothing if the reaper is busy.
func (r *Reaper) Sweep() {
	if !r.mu.TryLock() {
		// A fork may be holding the lock, and may take long.
		return
	}
	defer r.mu.Unlock()
	for _, p := range r.reapedGroups {
		r.groupAlive(p)
	}
}
