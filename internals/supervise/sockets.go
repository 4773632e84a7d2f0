package supervise

import (
	"slices"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// UnservedLimit is how long clients may wait on a held socket, with none being accepted by
// a process that is ready, before the service is degraded.
const UnservedLimit = 10 * time.Second

// keepSockets says which of a service's held sockets stay open. Those are the sockets of each process and, between
// processes, those that the next process will want, so that clients queue.
func (c *Core) keepSockets(s *service) {
	var keep []string
	// add keeps the sockets of a revision. If onlyIn is not nil, it keeps only those that this config has too.
	add := func(config *plan.Revision, onlyIn *plan.Config) {
		if config == nil {
			return
		}
		for _, socket := range config.HeldSockets() {
			if onlyIn == nil || holds(onlyIn, socket) {
				keep = append(keep, socket.Address())
			}
		}
	}
	for _, p := range s.processes {
		if p.leader || p.live() || p.phase == stopping {
			add(p.revision, nil)
		}
	}
	if s.meantToRun() {
		add(s.approval.revision, s.config)
		if s.work != nil {
			add(s.work.revision, s.config)
		}
	}
	switch old := s.expectedFallback(); {
	case !s.awaitsStart():
	case old == nil:
		add(s.retry.revision, s.config)
		add(s.lastRevision(), s.config)
	case s.wait.kind == forPredecessor:
		// The old revision's other ports may by now belong to the service that is being waited for.
		add(old, s.config)
	default:
		add(old, nil)
	}
	slices.Sort(keep)
	keep = slices.Compact(keep)
	if slices.Equal(keep, s.ownSockets) {
		return
	}
	s.ownSockets = keep
	var all []string
	for _, each := range s.copies {
		all = union(all, each.ownSockets)
	}
	if !slices.Equal(all, s.sockets) {
		s.sockets = all
		c.emit(KeepSockets{s.name, all})
	}
}

// sharesSocket reports whether two configs are passed the same held socket.
func sharesSocket(a, b *plan.Config) bool {
	return slices.ContainsFunc(a.Listen, func(socket plan.Socket) bool { return hasAddress(b.Listen, socket) })
}

// holds reports whether the daemon holds a socket for a config, under "listen" or "proxy".
func holds(config *plan.Config, socket plan.Socket) bool {
	return hasAddress(config.HeldSockets(), socket)
}

func hasAddress(sockets []plan.Socket, socket plan.Socket) bool {
	return slices.ContainsFunc(sockets, func(own plan.Socket) bool { return own.Address() == socket.Address() })
}

// A process that has lost a socket is restarted. Its replacement, if it has one, is stopped
// as well: a server that ruins a socket as it leaves would ruin the next one too.
func (in SocketLost) apply(c *Core) {
	p := c.processes[in.Process]
	if p == nil || !p.live() || c.closing {
		return
	}
	s := p.service
	if !s.meantToRun() || s.removed || s.processIn(spawning) != nil {
		// The sockets are inspected again after any spawn.
		return
	}
	why := cause{kind: socketLost, name: in.Address}
	c.endStartTasks(s, errInterrupted(s, why))
	s.retry.forgetIfLongLived(p, c.now)
	for live := s.serving(); live != nil; live = s.serving() {
		live.blocksStart = true
		c.terminate(live, why)
	}
	c.restartUnlessAtLimit(s, why)
	c.touch(s)
}

// socketFault is why clients of a process get no answer, although the process is ready.
// The zero value is no fault.
type socketFault struct {
	process ProcessID
	// address is a socket that nothing accepts from, and err says that a socket's path hangs or is taken.
	address string
	err     error
	// isClosed means that the service no longer has the socket at address open.
	isClosed bool
}

func (f socketFault) concerns(p *proc) bool { return p != nil && p.id == f.process }

func (in SocketsSeen) apply(c *Core) {
	s := c.services[in.Service]
	if s == nil {
		return
	}
	// All copies accept from the same sockets, so the finding is put down to the first that is ready.
	hadFault := s.anyCopy(func(s *service) bool { return s.socketFault.concerns(s.serving()) })
	for _, each := range s.copies {
		each.socketFault = socketFault{}
	}
	s = s.copies[max(0, slices.IndexFunc(s.copies, (*service).isReady))]
	p := s.serving()
	if p == nil || p.phase != ready {
		// Clients are meant to queue until a process is ready.
		return
	}
	unservedTooLong := in.Address != "" && c.due(latest(in.UnservedSince, p.readyAt).Add(UnservedLimit))
	if in.Err == nil && !unservedTooLong {
		return
	}
	s.socketFault = socketFault{process: p.id, address: in.Address, err: in.Err, isClosed: in.IsClosed}
	if !hadFault {
		c.saySocketFault(s)
	}
}
