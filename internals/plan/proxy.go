package plan

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file resolves and validates a service's "proxy". The daemon holds each port under that key, which is then
// called the public port. It passes the clients on to a private port, of which each process has its own.

const defaultProxyWait = 30 * time.Second

// ProxyEntry is an entry of "proxy", as written. Proxy is its resolved form.
type ProxyEntry struct {
	Mode ProxyMode      `yaml:"mode,omitempty"`
	To   *int           `yaml:"to,omitempty"`
	Wait *time.Duration `yaml:"wait,omitempty"`
}

// ProxyMode says what a proxied port carries.
type ProxyMode string

// The values of a proxy's "mode".
const (
	ProxyHTTP ProxyMode = "http"
	ProxyTCP  ProxyMode = "tcp"
)

// Proxy is a port whose clients the daemon passes on to the service.
type Proxy struct {
	// Socket is the public port, and has the port's name.
	Socket
	Mode ProxyMode
	// To is the private port, or 0 if each process is given a random one.
	To int
	// Wait is how long a client waits while no process is ready.
	Wait time.Duration
}

// Percent is a share as written, such as "10%".
type Percent string

// share returns the share, from 0 to 1. It reports false for an empty or invalid text.
func (p Percent) share() (float64, bool) {
	number, hasSign := strings.CutSuffix(string(p), "%")
	percent, err := strconv.ParseFloat(number, 64)
	return percent / 100, hasSign && err == nil && percent >= 0 && percent <= 100
}

func (p Percent) check() error {
	_, valid := p.share()
	return mustBe(valid, "a percentage from 0% to 100%, such as 10%", string(p))
}

// HeldSockets returns all the sockets that the daemon holds for the service: those of Listen, and the public ports.
func (c *Config) HeldSockets() []Socket {
	held := slices.Clip(c.Listen)
	for _, proxy := range c.Proxies {
		held = append(held, proxy.Socket)
	}
	return held
}

// UsesSocketsAlike reports whether each socket that two configs have in common is passed to the process by both, or
// proxied in the same mode by both. If not, processes of the two cannot run at once.
func (c *Config) UsesSocketsAlike(other *Config) bool {
	for _, socket := range c.HeldSockets() {
		mode, isHeld := other.modeAt(socket.Address())
		if own, _ := c.modeAt(socket.Address()); isHeld && mode != own {
			return false
		}
	}
	return true
}

// modeAt reports whether a socket is held at an address, and returns its mode if it is proxied.
func (c *Config) modeAt(address string) (mode ProxyMode, isHeld bool) {
	for _, proxy := range c.Proxies {
		if proxy.Address() == address {
			return proxy.Mode, true
		}
	}
	return "", slices.ContainsFunc(c.Listen, func(socket Socket) bool { return socket.Address() == address })
}

func encodeProxies(proxies []Proxy) string {
	var fields []string
	for _, p := range proxies {
		fields = append(fields, p.Name, string(p.Mode), strconv.Itoa(p.To), strconv.FormatInt(int64(p.Wait), 10))
	}
	return joinFields(fields...)
}

// validateProxy checks what one layer says of a service's proxied ports.
func (r *reporter) validateProxy(at place, s *Service) {
	for name, entry := range s.Proxy {
		if entry == nil {
			continue
		}
		here := at.child("proxy").child(name)
		oneOf(r, here.child("mode"), entry.Mode, ProxyHTTP, ProxyTCP)
		r.notNegative(here.child("wait"), entry.Wait)
		if entry.To != nil && portNumber(strconv.Itoa(*entry.To)) == 0 {
			r.fault(here.child("to"), "must be a port from 1 to 65535, not %d", *entry.To)
		}
	}
	r.notNegative(at.child("drain-timeout"), s.DrainTimeout)
}

// resolveProxies resolves a service's "proxy". It must follow resolveListen.
func (r *resolver) resolveProxies(at place, s *Service, c *Config) {
	c.DrainTimeout = s.DrainTimeout
	if len(s.Proxy) == 0 {
		return
	}
	if c.Job {
		r.fault(at, "does not apply to a oneshot")
	}
	for _, name := range slices.Sorted(maps.Keys(s.Proxy)) {
		entry, port, here := s.Proxy[name], s.Ports[name], at.child(name)
		isPassed := func(socket Socket) bool { return socket.Path == "" && socket.Name == name }
		switch {
		case port == nil:
			r.fault(at, `has %q, which is not one of the service's own "ports"%s`,
				abridge(name), suggest(name, slices.Sorted(maps.Keys(s.Ports))))
		case port.First != port.Last:
			r.fault(here, "needs a single port, not the range %s", port.Numbers())
		case port.Protocol == UDP:
			r.fault(here, "needs a TCP port, not %s", port)
		case slices.ContainsFunc(c.Listen, isPassed):
			r.fault(here, `is under "listen" too, but a port is either passed to the service or proxied`)
		case entry.Mode == "":
			r.fault(here, `needs a "mode": http for plain HTTP/1.1, or tcp for anything else, such as TLS`)
		}
		// A port with a fault is kept as well, so that the same fault is not reported again in other words.
		c.Proxies = append(c.Proxies, Proxy{
			Socket: Socket{Name: name, Port: orDefault(port, Port{}), IPv6Only: port != nil && s.isIPv6Half(name)},
			Mode:   entry.Mode,
			To:     orDefault(entry.To, 0),
			Wait:   orDefault(entry.Wait, defaultProxyWait),
		})
	}
}

// resolveProxiedReady is resolveReady for a service with "proxy". Such a service is never ready before its private
// ports accept, whatever else its "ready" asks for.
func (r *resolver) resolveProxiedReady(at place, ready Ready) Readiness {
	byPorts := Readiness{Kind: ReadyByProxy, Wait: orDefault(ready.Timeout, DefaultReadyTimeout)}
	if ready.kinds() == 0 {
		return byPorts
	}
	declared := r.resolveReady(at, &ready)
	switch declared.Kind {
	case ReadyByDelay:
		byPorts.Delay = declared.Wait
		byPorts.Wait = orDefault(ready.Timeout, declared.Wait+DefaultReadyTimeout)
		return byPorts
	case ReadyByPort:
		private := r.forPrivatePorts()
		if private.singlePort(at, ready.Port, []string{at.name}); len(private.privateRefs) > 0 {
			return byPorts
		}
	default:
	}
	return declared
}

// resolveMaxErrors resolves "update.max-errors".
func (r *resolver) resolveMaxErrors(at place, limit Percent, c *Config) {
	share, isSet := limit.share()
	// No share is above 100%, so with that a layer turns off what a lower one has set.
	if !isSet || share == 1 {
		return
	}
	c.Update.LimitsErrors = true
	c.Update.MaxErrors = share
	switch {
	case !c.Update.Rollback:
		r.fault(at, `needs "update.on-failure: rollback" (to turn the limit off, write 100%%)`)
	case !slices.ContainsFunc(c.Proxies, func(proxy Proxy) bool { return proxy.Mode == ProxyHTTP }):
		r.fault(at, `needs a port under "proxy" with "mode: http", as only those replies are counted `+
			`(to turn the limit off, write 100%%)`)
	}
}

// checkProxies refuses what cannot work with the plan's proxied ports, and depends on more than one entry.
func (r *resolver) checkProxies() {
	var proxied []string
	for name, config := range r.plan.Configs {
		if len(config.Proxies) > 0 {
			proxied = append(proxied, name)
		}
	}
	slices.Sort(proxied)
	fixedPorts := make(map[int]string)
	for _, name := range proxied {
		config := r.plan.Configs[name]
		r.checkReadyCheck(config)
		for _, proxy := range config.Proxies {
			if proxy.To != 0 {
				r.checkFixedPort(config, proxy, fixedPorts)
			}
		}
	}
}

// checkFixedPort refuses a "to" that the server could not bind. taken has the service of each "to" so far.
func (r *resolver) checkFixedPort(c *Config, proxy Proxy, taken map[int]string) {
	at := place{services, c.Name, "proxy." + proxy.Name + ".to"}
	if c.Update.Order == StartFirst {
		r.fault(at, `cannot stand beside "start-first", as two processes cannot both bind one port`)
	}
	if c.Replicas > 1 {
		r.fault(at, `cannot stand beside several "replicas", as two processes cannot both bind one port`)
	}
	if other, isTaken := taken[proxy.To]; isTaken {
		r.fault(at, `(%d) is the "to" of another port, of service %q`, proxy.To, other)
	}
	taken[proxy.To] = c.Name
	private := Port{First: proxy.To, Last: proxy.To, Protocol: TCP}
	for _, d := range r.plan.declarations() {
		if d.Overlaps(private) {
			r.fault(at, "(%d) must differ from every declared port, but overlaps port %q of service %q",
				proxy.To, d.name, d.service)
		}
	}
}

// checkReadyCheck refuses a "ready.check" that would not probe a proxied service's new process.
func (r *resolver) checkReadyCheck(c *Config) {
	check := r.plan.CheckConfigs[c.Ready.Check]
	if check == nil || check.probesPrivatePortOf(c.Name) {
		return
	}
	at := place{services, c.Name, "ready.check"}
	for _, proxy := range c.Proxies {
		if target, connects := check.target(); connects && receives(proxy.Port, target) {
			r.fault(at, "would never pass: check %q names the public port %d, where a process gets clients only once "+
				"it is ready; write ${ports.%s} in the check", check.Name, target.First, proxy.Name)
			return
		}
	}
	if c.Update.Order == StartFirst {
		r.fault(at, `needs a check that uses ${ports.%s} under "start-first", as the old process could answer check %q`,
			c.Proxies[0].Name, check.Name)
	}
}

// target returns the port that a TCP or HTTP check connects to.
func (p *CheckConfig) target() (port Port, connects bool) {
	host, number, err := net.SplitHostPort(p.Endpoint)
	return Port{Host: host, First: portNumber(number), Last: portNumber(number), Protocol: TCP}, err == nil
}

// receives reports whether a connection to target would reach a socket on a declared port.
func receives(declared, target Port) bool {
	// A wildcard overlaps every host, but does not receive a connection that goes to another machine.
	reachesUs := isLocal(target.Host) || !declared.AnyHost()
	return declared.Overlaps(target) && reachesUs
}

// ReservesPort reports whether the plan declares a port, or has it as a "to".
func (p *Plan) ReservesPort(number int) bool {
	for _, config := range p.Configs {
		for _, port := range config.Ports {
			if port.First <= number && number <= port.Last {
				return true
			}
		}
		if slices.ContainsFunc(config.Proxies, func(proxy Proxy) bool { return proxy.To == number }) {
			return true
		}
	}
	return false
}

func errUnusedPrivatePort(name string) error {
	return fmt.Errorf(`gives each process a private port, but the service is never told which; put ${ports.%s} in its `+
		`"command", its "environment" or a file with "expand: true", or add "to: PORT" if its port cannot be set`, name)
}
