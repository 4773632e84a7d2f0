package servstate

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/sockets"
	"github.com/pebble/pebble/internals/supervise"
)

// A held socket is a listening socket that the daemon opens and passes to a service. The kernel
// sends no notification when a server shuts such a socket down, removes its file, or never accepts
// from it. So the daemon inspects the sockets after a start, during a stop, and at a status
// request. At all other times it does not poll.
const (
	// While a process is stopping, the pause between inspections is a twentieth of the time since
	// the stop began, and at least minStopPause.
	minStopPause = 5 * time.Millisecond
	// While clients wait on a socket, it is inspected every backlogPause. This goes on for
	// backlogPeriod, which is long enough for the core (supervise.Core, which makes every decision)
	// to decide that the clients are not being served.
	backlogPause  = time.Second
	backlogPeriod = supervise.UnservedLimit + 2*backlogPause
	// maxStatusWait is how long a status request waits for the inspections that it has asked for.
	maxStatusWait = 50 * time.Millisecond
)

// inspectionsAfterStart are the delays after a spawn at which the process's sockets are inspected.
var inspectionsAfterStart = []time.Duration{time.Second, 8 * time.Second}

// socketWatch schedules the inspections of the services' held sockets. It reports what they find to
// the core, which decides what to do.
type socketWatch struct {
	manager *Manager

	mu sync.Mutex
	// services has an entry for each service that has a process which was given sockets.
	services map[string]*watchedService
	closed   bool
}

// watchedService is the state of the inspections of one service. The socketWatch's mu guards it.
type watchedService struct {
	name string
	// holders are the service's processes that were given sockets, oldest first.
	holders []*holder
	timer   *time.Timer
	// queued is not nil while an inspection waits in the spawn queue, which runs forks and work on
	// sockets one job at a time. It is closed when that inspection has finished.
	queued chan struct{}
	// followUntil is when the repeated inspections after a finding (waiting clients or a hung path)
	// end. A start, an exit or a status request sets it anew.
	followUntil time.Time
	// hadFinding is true if the last inspection found waiting clients or a hung path. The core must
	// then be told the result of the next inspection, even if all is well.
	hadFinding bool
}

// holder is a process that was given held sockets.
type holder struct {
	child     *child
	startedAt time.Time
	// stoppedAt is when the process was first asked to stop, or the zero time.
	stoppedAt time.Time
}

// started begins to watch the sockets of a process that has just been spawned.
func (w *socketWatch) started(c *child) {
	if len(c.sockets) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.services[c.service]
	if s == nil {
		s = &watchedService{name: c.service}
		s.timer = time.AfterFunc(time.Hour, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.queueInspection(s)
		})
		w.services[c.service] = s
	}
	now := time.Now()
	s.holders = append(s.holders, &holder{child: c, startedAt: now})
	s.followUntil = now.Add(slices.Max(inspectionsAfterStart) + backlogPeriod)
	if len(s.holders) > 1 {
		// This spawn may have replaced a broken socket, and then the core must learn that the older
		// process has lost it.
		w.queueInspection(s)
	}
	s.schedule(now)
}

// stopping records that a process has been asked to stop, which starts frequent inspections.
func (w *socketWatch) stopping(c *child) {
	w.withHolder(c, func(s *watchedService, i int) {
		if s.holders[i].stoppedAt.IsZero() {
			now := time.Now()
			s.holders[i].stoppedAt = now
			s.schedule(now)
		}
	})
}

// ended records that a process and its whole group have gone, and inspects the sockets that they
// left.
func (w *socketWatch) ended(c *child) {
	w.withHolder(c, func(s *watchedService, i int) {
		s.holders = slices.Delete(s.holders, i, i+1)
		s.followUntil = time.Now().Add(backlogPeriod)
		w.queueInspection(s)
	})
}

// withHolder calls f, with mu held, with a process's service and the index of the process in its
// holders. It does nothing for a process that was given no sockets.
func (w *socketWatch) withHolder(c *child, f func(s *watchedService, i int)) {
	if len(c.sockets) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.services[c.service]
	f(s, slices.IndexFunc(s.holders, func(h *holder) bool { return h.child == c }))
}

// inspectAll inspects every service's sockets, and waits briefly for the results to reach the core.
func (w *socketWatch) inspectAll() {
	var inspections []chan struct{}
	w.mu.Lock()
	for _, s := range w.services {
		s.followUntil = time.Now().Add(backlogPeriod)
		w.queueInspection(s)
		inspections = append(inspections, s.queued)
	}
	closed := w.closed
	w.mu.Unlock()
	if closed || len(inspections) == 0 {
		return
	}
	timeout := time.After(maxStatusWait)
	for _, finished := range inspections {
		select {
		case <-finished:
		case <-timeout:
			return
		}
	}
}

// queueInspection adds an inspection to the spawn queue, unless one is already waiting there. The
// caller holds mu.
func (w *socketWatch) queueInspection(s *watchedService) {
	if s.queued != nil || w.closed || w.services[s.name] != s {
		return
	}
	s.queued = make(chan struct{})
	w.manager.spawns.add(job{service: s.name, run: func() { w.inspect(s) }})
}

// inspect repairs a service's sockets. It tells the core of sockets that are beyond repair, of
// paths that hang, and of clients that wait. It runs in the spawn queue, so nothing else uses the
// service's sockets meanwhile.
func (w *socketWatch) inspect(s *watchedService) {
	m := w.manager
	w.mu.Lock()
	finished := s.queued
	holders := slices.Clone(s.holders)
	hadFinding := s.hadFinding
	s.queued = nil
	w.mu.Unlock()
	defer close(finished)

	seen := supervise.SocketsSeen{Service: s.name, Err: m.sockets.Repair(m.cleanupContext, s.name)}
	now := time.Now()
	for _, h := range holders {
		for _, socket := range h.child.sockets {
			if socket.Lost() {
				m.postAndWait(supervise.SocketLost{Process: h.child.id, Address: socket.Address()})
			}
			if path := socket.DisplacedAt(); path != "" && seen.Err == nil && w.isStrangerAt(path, holders) {
				seen.Err = fmt.Errorf("another program has taken the path of its held socket %s", path)
			}
			since := socket.UnservedSince(now)
			isLongestWait := seen.Address == "" || since.Before(seen.UnservedSince)
			if !since.IsZero() && isLongestWait {
				seen.Address = socket.Address()
				seen.UnservedSince = since
				// Reading /proc is worth its cost only when the wait is about to be reported.
				seen.IsClosed = now.Sub(since) > supervise.UnservedLimit/2 && w.hasClosed(s, socket)
			}
		}
	}
	if len(holders) > 0 {
		// Give O_NONBLOCK the value that the newest remaining process wants. A replacement process
		// that has failed may have left the value from its own config.
		holders[len(holders)-1].child.applySocketFlags()
	}
	hasFinding := seen.Address != "" || seen.Err != nil
	if hasFinding || hadFinding {
		m.postAndWait(seen)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	s.hadFinding = hasFinding
	s.schedule(time.Now())
	if len(s.holders) == 0 && s.queued == nil {
		delete(w.services, s.name)
	}
}

// isStrangerAt reports whether it is certain that the listener at a path is none of a service's processes. A server
// that has bound the path itself still serves its clients.
func (w *socketWatch) isStrangerAt(path string, holders []*holder) bool {
	group, err := listenerGroup(w.manager.cleanupContext, path)
	if err != nil {
		return false
	}
	for _, h := range holders {
		pids := h.child.process.Descendants()
		mayBeInGroup := func(pid int) bool {
			own, err := unix.Getpgid(pid)
			return err != nil || own == group
		}
		if len(pids) == 0 || slices.ContainsFunc(pids, mayBeInGroup) {
			return false
		}
	}
	return true
}

// hasClosed reports whether it is certain that the service no longer has a socket that it was passed.
func (w *socketWatch) hasClosed(s *watchedService, socket *sockets.Held) bool {
	inode, err := socket.Inode()
	return err == nil && w.manager.opts.Prober.HasClosed(s.name, inode)
}

// schedule sets the timer for the next inspection, or stops the timer if none is due. The caller
// holds the socketWatch's mu.
func (s *watchedService) schedule(now time.Time) {
	var pauses []time.Duration
	for _, h := range s.holders {
		if !h.stoppedAt.IsZero() {
			pauses = append(pauses, max(minStopPause, now.Sub(h.stoppedAt)/20))
		}
		for _, delay := range inspectionsAfterStart {
			if pause := h.startedAt.Add(delay).Sub(now); pause > 0 {
				pauses = append(pauses, pause)
			}
		}
		if s.hadFinding && now.Before(s.followUntil) {
			pauses = append(pauses, backlogPause)
		}
	}
	if len(pauses) == 0 {
		s.timer.Stop()
	} else {
		s.timer.Reset(slices.Min(pauses))
	}
}

// close prevents all further inspections.
func (w *socketWatch) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	for _, s := range w.services {
		s.timer.Stop()
	}
}
