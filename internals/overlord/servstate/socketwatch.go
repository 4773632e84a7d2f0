package servstate

import (
	"slices"
	"sync"
	"time"

	"github.com/pebble/pebble/internals/supervise"
)

// The kernel does not tell when a server shuts a held socket down, removes its file, or never
// accepts from it. So the daemon looks: after a start, during a stop, and at a status request.
// At all other times it sleeps.
const (
	// While a process stops, the pause between looks is a twentieth of the time so far, and at least this.
	minStopPause = 5 * time.Millisecond
	// While clients wait, the sockets are looked at this often, until the core can judge the wait.
	backlogPause  = time.Second
	backlogPeriod = supervise.UnservedLimit + 2*backlogPause
	// statusPatience is how long a status request waits for the look that it has asked for.
	statusPatience = 50 * time.Millisecond
)

// looksAfterStart are the times after a spawn at which its sockets are looked at.
var looksAfterStart = []time.Duration{time.Second, 8 * time.Second}

// socketWatch schedules the looks at the services' held sockets.
type socketWatch struct {
	manager *Manager

	mu sync.Mutex
	// services has each service with a process that was given sockets.
	services map[string]*watchedService
	closed   bool
}

type watchedService struct {
	name string
	// holders are its processes that were given sockets, oldest first.
	holders []*holder
	timer   *time.Timer
	// queued is closed when the look that waits in the spawn queue is over. It is nil if none waits.
	queued chan struct{}
	// followUntil is when looks at a backlog end, unless something asks for more.
	followUntil time.Time
	// hadFinding means that the last look found a backlog or a fault, so the core must hear of the next.
	hadFinding bool
}

type holder struct {
	child     *child
	startedAt time.Time
	// stoppedAt is when it was first asked to stop, or the zero time.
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
			w.queueLook(s)
		})
		w.services[c.service] = s
	}
	now := time.Now()
	s.holders = append(s.holders, &holder{child: c, startedAt: now})
	s.followUntil = now.Add(slices.Max(looksAfterStart) + backlogPeriod)
	if len(s.holders) > 1 {
		w.queueLook(s) // the older process may have lost a socket that this spawn has opened again
	}
	s.schedule(now)
}

// stopping says that a process has been asked to stop.
func (w *socketWatch) stopping(c *child) {
	w.withHolder(c, func(s *watchedService, i int) {
		if now := time.Now(); s.holders[i].stoppedAt.IsZero() {
			s.holders[i].stoppedAt = now
			s.schedule(now)
		}
	})
}

// ended says that nothing is left of a process.
func (w *socketWatch) ended(c *child) {
	w.withHolder(c, func(s *watchedService, i int) {
		s.holders = slices.Delete(s.holders, i, i+1)
		s.followUntil = time.Now().Add(backlogPeriod)
		w.queueLook(s)
	})
}

// withHolder calls f under the lock with the place of a process among its service's holders, if it has one.
func (w *socketWatch) withHolder(c *child, f func(s *watchedService, i int)) {
	if len(c.sockets) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.services[c.service]
	f(s, slices.IndexFunc(s.holders, func(h *holder) bool { return h.child == c }))
}

// lookAtAll looks at every service's sockets, and waits briefly for the core to hear the result.
func (w *socketWatch) lookAtAll() {
	var looks []chan struct{}
	w.mu.Lock()
	for _, s := range w.services {
		s.followUntil = time.Now().Add(backlogPeriod)
		w.queueLook(s)
		looks = append(looks, s.queued)
	}
	closed := w.closed
	w.mu.Unlock()
	if closed || len(looks) == 0 {
		return
	}
	timeout := time.After(statusPatience)
	for _, over := range looks {
		select {
		case <-over:
		case <-timeout:
			return
		}
	}
}

// queueLook asks for a look, unless one already waits. The caller holds mu.
func (w *socketWatch) queueLook(s *watchedService) {
	if s.queued != nil || w.closed || w.services[s.name] != s {
		return
	}
	s.queued = make(chan struct{})
	w.manager.spawns.add(job{service: s.name, run: func() { w.look(s) }})
}

// look mends a service's sockets, and tells the core what it cannot mend. It runs in the
// spawn queue, so nothing else uses the service's sockets meanwhile.
func (w *socketWatch) look(s *watchedService) {
	m := w.manager
	w.mu.Lock()
	over, holders, hadFinding := s.queued, slices.Clone(s.holders), s.hadFinding
	s.queued = nil
	w.mu.Unlock()
	defer close(over)

	seen := supervise.SocketsSeen{Service: s.name, Err: m.sockets.Mend(m.socketContext, s.name)}
	now := time.Now()
	for _, h := range holders {
		for _, socket := range h.child.sockets {
			if socket.Lost() {
				m.postAndWait(supervise.SocketLost{Process: h.child.id, Address: socket.Address()})
			}
			since := socket.UnservedSince(now)
			if !since.IsZero() && (seen.Address == "" || since.Before(seen.UnservedSince)) {
				seen.Address = socket.Address()
				seen.UnservedSince = since
			}
		}
	}
	if len(holders) > 0 {
		// A replacement that has failed may have left the flag as its own config wanted it.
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

// schedule sets the timer for the next look that is due, or stops it.
func (s *watchedService) schedule(now time.Time) {
	var pauses []time.Duration
	for _, h := range s.holders {
		if !h.stoppedAt.IsZero() {
			pauses = append(pauses, max(minStopPause, now.Sub(h.stoppedAt)/20))
		}
		for _, delay := range looksAfterStart {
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

// close ends all looking.
func (w *socketWatch) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	for _, s := range w.services {
		s.timer.Stop()
	}
}
