package supervise

import (
	"slices"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// This file has the clients of the services with "proxy", and the invariants about their traffic. Two manners of a
// process (see fakeprocesses_test.go) apply only here:
//
//	collides  Another program takes the process's private port.
//	errs      The process becomes ready and passes its probes, but answers every request with a 500.

// errorsTime is how long a process that errs takes to give as many errors as fail a trial.
const errorsTime = 400 * time.Millisecond

// traffic is what the world knows of one process's clients.
type traffic struct {
	// hadTraffic is true once the process has been on a route.
	hadTraffic bool
	// hasWork is true from then until the last request that the process got has ended.
	hasWork bool
	// workIsEndless is set by a story whose process has a client that never leaves.
	workIsEndless bool
	// drainBeganAt is when the core began to wait for that, or the zero time.
	drainBeganAt time.Time
	// wasAskedToEnd is true from the process's first stop-command or signal.
	wasAskedToEnd bool
}

// addProxy puts a service's port "p" under "proxy".
func addProxy(s *plan.Service, mode plan.ProxyMode) {
	s.Listen = nil
	s.Proxy = map[string]*plan.ProxyEntry{"p": {Mode: mode}}
	s.Command += " ${ports.p}"
}

// privatePortsOf returns ports that no other process has, or nil for a process that is not proxied.
func privatePortsOf(p *fakeProcess) *plan.PrivatePorts {
	if len(p.config.Proxies) == 0 {
		return nil
	}
	return &plan.PrivatePorts{Service: p.service.name, Numbers: map[string]int{"p": 20000 + int(p.id)}}
}

// route sends a service's clients to a process.
func (w *world) route(e Route) {
	s := w.service(e.Service)
	s.routes[e.Replica] = e
	if e.To == 0 {
		return
	}
	w.seen["a process gets traffic"] = true
	p := w.process(e.To)
	p.hadTraffic = true
	p.hasWork = true
	if e.ErrorCount != 0 {
		w.countErrors(p, e)
	}
}

// countErrors reports a process's errors for as long as a route lasts. Besides a process that errs, one does whose
// database is down.
func (w *world) countErrors(p *fakeProcess, route Route) {
	w.after(errorsTime, func() {
		if p.service.routes[route.Replica] != route {
			return
		}
		lacksDatabase := w.isDeploy && p.service.name == "c" && w.service("a").live() == nil
		if w.errs(p) || lacksDatabase {
			w.step(ErrorsSeen{
				Process: p.id, ErrorCount: route.ErrorCount,
				Replies: minErrors, Errors: minErrors, OldShare: w.oldErrorShare, OldReplies: w.oldReplies(),
			})
		}
		w.countErrors(p, route)
	})
}

func (w *world) errs(p *fakeProcess) bool { return p.manner == "errs" && w.isAfflicted(p) }

// drain has a process finish its work, which may be quick, slow, or as endless as a websocket. Now and then the process
// crashes first.
func (w *world) drain(p *fakeProcess) {
	p.signalled = true
	p.drainBeganAt = w.now
	if p.workIsEndless {
		return
	}
	takes := pick(w.random, 0, 0, 300*time.Millisecond, 3*time.Second, time.Hour)
	if takes == time.Hour && !w.faulty {
		takes = 0
	}
	crashes := w.faulty && oneIn(w.random, 10)
	w.after(takes, func() {
		if crashes && p.leader && !p.wasAskedToEnd {
			w.exit(p, exitOfCrash)
		}
		p.hasWork = false
		w.step(Drained{p.id})
	})
}

// checkRoute promises that no traffic goes to a process that is not ready, or that has been told to stop.
func (w *world) checkRoute(e Route) {
	if e.To == 0 {
		return
	}
	switch p := w.process(e.To); {
	case !p.ready:
		violated("traffic goes to a process of %s that is not ready", e.Service)
	case p.signalled:
		violated("traffic goes to a process of %s that has been told to stop", e.Service)
	}
}

// checkDrained promises that a process is asked to end only once it is off the route, and has had the time to finish
// its work. A process that has failed is owed no such time.
func (w *world) checkDrained(p *fakeProcess) {
	s := p.service
	if s.routes[p.config.Replica()].To == p.id {
		violated("a process of %s is signalled while it gets traffic", s.name)
	}
	isFirstRequest := !p.wasAskedToEnd
	p.wasAskedToEnd = true
	inCore := w.core.processes[p.id]
	failures := []causeKind{checkFailed, tooManyErrors, socketLost, rolledBack, watchdogExpired}
	hasFailed := slices.Contains(failures, inCore.stoppedBy.kind)
	if !isFirstRequest || !p.hasWork || !p.leader || hasFailed {
		return
	}
	w.seen["a drain times out"] = true
	w.after(0, func() { w.step(WorkCut{Process: p.id, Requests: 1}) })
	owed := 5 * time.Second
	if timeout := inCore.service.config.DrainTimeout; timeout != nil {
		owed = min(owed, *timeout)
	}
	if p.drainBeganAt.IsZero() || w.now.Sub(p.drainBeganAt) < owed {
		violated("a process of %s is signalled in the middle of its work", s.name)
	}
}

// checkTrafficFlows promises, between any two steps, that clients reach the serving process whenever that is ready,
// and never one that has gone.
func (w *world) checkTrafficFlows(s *fakeService, route Route) {
	isOnRoute := func(p *fakeProcess) bool { return p.id == route.To && !p.signalled }
	if route.To != 0 && !slices.ContainsFunc(s.processes, isOnRoute) {
		violated("traffic still goes to a process of %s that has gone, or has been told to stop", s.name)
	}
	// A launcher's server has no leader, so the core's own record says which process serves.
	inCore := w.core.findCopy(s.name, route.Replica)
	if inCore == nil || inCore.serving() == nil {
		return
	}
	if p := inCore.serving(); p.phase == ready && len(p.revision.Proxies) > 0 && route.To != p.id {
		violated("clients of %s wait, though a process is ready", s.name)
	}
}

// oldReplies returns how many replies the old share rests on. The proxy has none if the story gives no share.
func (w *world) oldReplies() float64 {
	if w.oldErrorShare == 0 {
		return 0
	}
	return 1000
}
