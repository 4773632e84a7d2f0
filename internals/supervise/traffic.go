package supervise

import (
	"slices"
	"time"

	"github.com/pebble/pebble/client"
)

// The daemon passes the clients of a service with "proxy" on to one of its processes. This file decides which process
// that is, and how long an old one may go on with the work that it has. The core sees none of the traffic.

const (
	// longDrain is the default drain-timeout while another process serves.
	longDrain = 30 * time.Second
	// shortDrain is the default while none does, as clients wait for as long as the drain lasts. It is also the most
	// that a shutdown allows.
	shortDrain = 5 * time.Second
)

// isProxied reports whether the process has private ports.
func (p *proc) isProxied() bool { return len(p.revision.Proxies) > 0 }

// deriveRoute works out where a service's traffic goes. Only the serving process gets any, and only once it is ready.
func (s *service) deriveRoute() Route {
	route := Route{Service: s.name, Replica: s.replica}
	hasProxy := len(s.config.Proxies) > 0 || slices.ContainsFunc(s.processes, (*proc).isProxied)
	mayFallBackToProxy := s.fallback() != nil && len(s.fallback().Proxies) > 0
	if !hasProxy && !mayFallBackToProxy {
		return route
	}
	route.ClientsWait = s.meantToRun()
	if p := s.serving(); p != nil && p.phase == ready && p.isProxied() {
		route.To = p.id
		route.IsFailing = len(p.failingChecks) > 0
		route.Hash = p.revision.Hash
		route.OwesReload = p.owesReload
		isJudged := p.isOnTrial() || p.doubt.isCounting()
		if isJudged && s.config.Update.LimitsErrors {
			route.ErrorCount = p.errorCount.number
		}
	}
	return route
}

// keepRoute reports a change in where a service's traffic goes.
func (c *Core) keepRoute(s *service) {
	route := s.deriveRoute()
	if route == s.route {
		return
	}
	s.route = route
	if route.To != 0 {
		c.processes[route.To].hadTraffic = true
	}
	c.emit(route)
}

// mustDrain reports whether a process that has been told to stop is first left to finish its work. One that has
// failed is not, as its work may never end, and its clients are better off with the next process.
func (p *proc) mustDrain() bool { return p.hadTraffic && p.leader && !p.stoppedBy.isFailure() }

// drainEndsAt returns when a draining process is asked to end although it still has work.
func (p *proc) drainEndsAt() time.Time {
	s := p.service
	shortlyAfter := func(t time.Time) time.Time { return latest(t, p.stopBeganAt).Add(shortDrain) }
	end := p.stopBeganAt.Add(longDrain)
	if timeout := s.config.DrainTimeout; timeout != nil {
		end = p.stopBeganAt.Add(*timeout)
	}
	// However long its timeout, a drain must not keep a service down by being one of too many. The end of the oldest
	// process makes enough room, so the others go on draining.
	mustMakeRoom := s.wait.kind == forDrain && p == s.processIn(stopping, killed)
	isShort := s.config.DrainTimeout == nil || mustMakeRoom
	if s.serving() == nil && !s.overview.isServed && isShort {
		end = earliest(end, shortlyAfter(s.interruptedAt))
	}
	if !s.closingAt.IsZero() {
		end = earliest(end, shortlyAfter(s.closingAt))
	}
	return end
}

// ProxiedProcess returns the pid and the state of a process, as the list of ports shows them.
func (c *Core) ProxiedProcess(id ProcessID) client.ProxiedProcess {
	p := c.processes[id]
	info := client.ProxiedProcess{PID: p.mainPid, State: client.ProxiedStopping, Replica: p.service.number()}
	switch {
	case p.service.route.To == id:
		info.State = client.ProxiedServing
	case p.live():
		info.State = client.ProxiedStarting
	case p.draining:
		info.State = client.ProxiedDraining
	}
	return info
}

func (in Drained) apply(c *Core) {
	if p := c.processes[in.Process]; p != nil {
		c.answer(p, workEnded)
	}
}

func (in PrivatePortsSeen) apply(c *Core) {
	if p := c.processes[in.Process]; p != nil {
		p.refusingPort = in.Refusing
	}
}

func (in WorkCut) apply(c *Core) {
	if p := c.processes[in.Process]; p != nil {
		p.cut = in
		c.sayCut(p)
	}
}

// A process whose private port another program has taken cannot serve, and a probe of it would reach that program.
// The next process gets another port.
func (in PortTaken) apply(c *Core) {
	p := c.processes[in.Process]
	if p == nil || p.phase != starting || !p.service.goal.up || c.closing {
		return
	}
	s, why := p.service, cause{kind: portTaken, port: in.Port}
	c.touch(s)
	if p == s.replacement() || c.canRollBack(p) {
		c.failNewProcess(p, failure{cause: why})
		return
	}
	c.terminate(p, why)
	if s.serving() == nil {
		c.endStartTasks(s, errInterrupted(s, why))
		c.restartUnlessAtLimit(s, why)
	}
}
