package servstate

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/proxy"
	"github.com/pebble/pebble/internals/supervise"
)

// This file serves the public ports of services with "proxy", and sends their clients where the core says. Ports are
// opened and closed in the spawn queue, as the held sockets beneath them are. Routes are set in the manager's loop.

// traffic has the public ports of all services.
type traffic struct {
	manager *Manager
	// budget is made when the first port is opened, so that a daemon with no "proxy" pays nothing.
	budget func() *proxy.Budget

	mu       sync.Mutex
	services map[string]*proxiedService
	// privatePorts has the private ports of all processes. A process may not have bound its own yet.
	privatePorts map[int]bool
}

// proxiedService is where one service's clients go.
type proxiedService struct {
	// ports has the open ports by their addresses.
	ports map[string]*publicPort
	// routes has the route of each copy that has a process or is to get one, by the copy's number.
	routes map[int]copyRoute
	// settled has the replies of the last revision that served while no count of errors was asked for.
	settled proxy.Recent
}

// copyRoute is the route of one copy of a service.
type copyRoute struct {
	supervise.Route
	// target is the process that the route names, or nil.
	target *child
}

// publicPort is an open port, with what the latest spawn's config says of it.
type publicPort struct {
	*proxy.Port
	config plan.Proxy
}

// service returns a service's entry, which it makes if need be. The caller holds mu.
func (t *traffic) service(name string) *proxiedService {
	if t.services[name] == nil {
		t.services[name] = &proxiedService{ports: make(map[string]*publicPort), routes: make(map[int]copyRoute)}
	}
	return t.services[name]
}

// forgetIfUnused drops the entry of a service that has neither ports nor a route. The caller holds mu.
func (t *traffic) forgetIfUnused(name string) {
	if s := t.services[name]; s != nil && len(s.ports) == 0 && len(s.routes) == 0 {
		delete(t.services, name)
	}
}

// open makes sure that a public port is served in the mode that config has. listen returns a listener on the held
// socket.
func (t *traffic) open(service string, config plan.Proxy, listen func() (*net.TCPListener, error)) error {
	t.closeWhere(service, func(open plan.Proxy) bool {
		return open.Address() == config.Address() && open.Mode != config.Mode
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.service(service)
	if port := s.ports[config.Address()]; port != nil {
		port.config = config
		port.Route(s.routeFor(config))
		return nil
	}
	listener, err := listen()
	if err != nil {
		return err
	}
	options := proxy.Options{
		Listener: listener,
		Mode:     proxy.Mode(config.Mode),
		Budget:   t.budget(),
		Report: func(why proxy.Trouble) {
			t.manager.post(supervise.ClientsShed{Service: service, Port: config.Name, Why: why})
		},
	}
	s.ports[config.Address()] = &publicPort{proxy.Open(options, s.routeFor(config)), config}
	return nil
}

// closeWhere closes those of a service's public ports that match.
func (t *traffic) closeWhere(service string, matches func(plan.Proxy) bool) {
	t.mu.Lock()
	var closing []*publicPort
	if s := t.services[service]; s != nil {
		for address, port := range s.ports {
			if matches(port.config) {
				closing = append(closing, port)
				delete(s.ports, address)
			}
		}
	}
	t.forgetIfUnused(service)
	t.mu.Unlock()
	for _, port := range closing {
		port.Close()
	}
}

// closeAll closes every public port.
func (t *traffic) closeAll() {
	t.mu.Lock()
	names := slices.Collect(maps.Keys(t.services))
	t.mu.Unlock()
	for _, name := range names {
		t.closeWhere(name, func(plan.Proxy) bool { return true })
	}
}

// setRoute carries out a Route. target is the process that it names, or nil.
func (t *traffic) setRoute(route supervise.Route, target *child) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.service(route.Service)
	last, next := s.routes[route.Replica], copyRoute{route, target}
	isNewCount := target != last.target || route.ErrorCount != last.ErrorCount
	endsCount := isNewCount || route.OwesReload != last.OwesReload
	if last.target != nil && endsCount {
		t.endCount(s, last, next)
	}
	s.routes[route.Replica] = next
	if target == nil && !route.ClientsWait {
		delete(s.routes, route.Replica)
	}
	if isNewCount && target != nil && route.ErrorCount != 0 {
		t.countErrors(next, s)
	}
	for _, port := range s.ports {
		port.Route(s.routeFor(port.config))
	}
	t.forgetIfUnused(route.Service)
}

// endCount is called before a copy's traffic gets another target or another count of errors, and before its target
// begins or ceases to owe a reload.
func (t *traffic) endCount(s *proxiedService, last, next copyRoute) {
	meter := last.target.meter
	if next.ErrorCount != last.ErrorCount || next.target != last.target {
		meter.Watch(nil)
	}
	if last.ErrorCount == 0 && !last.OwesReload {
		s.settled = meter.Recent()
		if s.settled.Replies > 0 {
			share := supervise.ErrorShare{Share: s.settled.Share(), Replies: s.settled.Replies}
			t.manager.post(supervise.ErrorsSettled{Service: last.Service, Hash: last.Hash, ErrorShare: share})
		}
	}
	// A reload gives the same process another revision, which must not inherit the errors of the last.
	switch {
	case next.target != last.target:
	case next.ErrorCount != 0 && next.Hash != last.Hash:
		meter.SetRecent(proxy.Recent{})
	case last.OwesReload:
		// The process has gone back to the settled revision, however long a full disk has kept it from that.
		meter.PauseRecent(reloadTime)
		meter.SetRecent(s.settled)
	}
}

// routeFor returns where the clients of one of the service's ports go. A copy that fails a check gets none, unless all
// copies do.
func (s *proxiedService) routeFor(config plan.Proxy) (route proxy.Route) {
	var failing []*proxy.Backend
	clientsWait := false
	for _, replica := range slices.Sorted(maps.Keys(s.routes)) {
		own := s.routes[replica]
		clientsWait = clientsWait || own.ClientsWait
		if own.target == nil {
			continue
		}
		for _, private := range own.target.privatePorts {
			if private.config.Address() != config.Address() || private.config.Mode != config.Mode {
				continue
			}
			config = private.config
			if own.IsFailing {
				failing = append(failing, private.Backend)
			} else {
				route.To = append(route.To, private.Backend)
			}
		}
	}
	if len(route.To) == 0 {
		route.To = failing
	}
	if clientsWait {
		route.Wait = config.Wait
	}
	return route
}

// countErrors has the core told of the errors of a route's process. The caller holds mu.
func (t *traffic) countErrors(own copyRoute, s *proxiedService) {
	c, old := own.target, s.settled
	// At most one report is on its way at a time, so that a flood of errors cannot fill the core's inbox.
	var isQueued atomic.Bool
	report := func() supervise.Input {
		isQueued.Store(false)
		latest := c.meter.Watched()
		seen := supervise.ErrorsSeen{
			Process: c.id, ErrorCount: own.ErrorCount, Replies: latest.Replies, Errors: latest.Errors,
			OldShare: old.Share(), OldReplies: old.Replies,
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, sibling := range s.routes {
			if sibling.target != c && sibling.ErrorCount != 0 && sibling.Hash == own.Hash {
				count := sibling.target.meter.Watched()
				seen.SiblingReplies += count.Replies
				seen.SiblingErrors += count.Errors
			}
		}
		return seen
	}
	c.meter.Watch(func() {
		if isQueued.CompareAndSwap(false, true) {
			t.manager.inbox.add(message{makeInput: report})
		}
	})
}

// exitLag is how long the exit of a process may take to be reported after the kernel has closed its connections.
const exitLag = 50 * time.Millisecond

// drain tells the core when a process's open work has ended. The work may have ended because the process has crashed.
// The core must then hear of the exit first, or it would send the stop signal and take the crash for a clean stop.
func (t *traffic) drain(c *child) {
	var drained []<-chan struct{}
	hadWork := false
	for _, private := range c.privatePorts {
		hadWork = hadWork || private.Work() > 0
		drained = append(drained, private.Drained())
	}
	go func() {
		for _, channel := range drained {
			<-channel
		}
		if hadWork {
			time.Sleep(exitLag)
		}
		t.manager.post(supervise.Drained{Process: c.id})
	}()
}

// reportCut tells the core what a process still has open, as it is asked to end for the first time.
func (t *traffic) reportCut(c *child) {
	if c.wasAskedToEnd {
		return
	}
	c.wasAskedToEnd = true
	cut := supervise.WorkCut{Process: c.id}
	for _, private := range c.privatePorts {
		if private.config.Mode == plan.ProxyHTTP {
			cut.Requests += private.Work()
		} else {
			cut.Connections += private.Work()
		}
	}
	if cut.Requests+cut.Connections > 0 {
		t.manager.post(cut)
	}
}

// inspect is called at a status request. It tells the core of each serving process that has refused clients, and
// still does, and of each that has ceased to.
func (t *traffic) inspect() {
	var serving []*child
	t.mu.Lock()
	for _, s := range t.services {
		for _, route := range s.routes {
			if route.target != nil {
				serving = append(serving, route.target)
			}
		}
	}
	t.mu.Unlock()
	if len(serving) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), maxStatusWait)
	defer cancel()
	for _, c := range serving {
		seen := supervise.PrivatePortsSeen{Process: c.id}
		for _, private := range c.privatePorts {
			if private.IsRefusing() && private.Probe(ctx, nil) != nil {
				seen.Refusing = private.Port()
			}
		}
		if int64(seen.Refusing) != c.refusingPort.Swap(int64(seen.Refusing)) {
			t.manager.postAndWait(seen)
		}
	}
}

// ProxiedPorts describes the public ports that are open, in no order.
func (m *Manager) ProxiedPorts() (infos []client.PortInfo) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	t := &m.traffic
	t.mu.Lock()
	defer t.mu.Unlock()
	processes := make(map[string][]client.ProxiedProcess)
	for _, id := range slices.Sorted(maps.Keys(m.children)) {
		for _, private := range m.children[id].privatePorts {
			process := m.core.ProxiedProcess(id)
			process.PrivatePort = private.Port()
			process.Open = private.Work()
			processes[private.config.Address()] = append(processes[private.config.Address()], process)
		}
	}
	for name, s := range t.services {
		for address, port := range s.ports {
			infos = append(infos, port.describe(name, processes[address]))
		}
	}
	return infos
}

func (p *publicPort) describe(service string, processes []client.ProxiedProcess) client.PortInfo {
	stats := p.Stats()
	info := &client.ProxyInfo{
		Mode:       client.ProxyMode(p.config.Mode),
		Clients:    stats.Clients,
		Waiting:    stats.Waiting,
		Accepted:   stats.Accepted,
		TurnedAway: stats.TurnedAway,
		Processes:  append([]client.ProxiedProcess{}, processes...),
	}
	if p.config.Mode == plan.ProxyHTTP {
		info.Replies = make(map[string]int)
		for i, class := range []string{"1xx", "2xx", "3xx", "4xx", "5xx"} {
			info.Replies[class] = stats.Replies[i]
		}
	}
	return client.PortInfo{
		Service:  service,
		Name:     p.config.Name,
		Protocol: client.TCP,
		Port:     p.config.Port.First,
		Host:     p.config.Port.Host,
		State:    client.PortListening,
		Proxy:    info,
	}
}
