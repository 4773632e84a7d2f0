package plan

import (
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
)

// maxSocketPath is the longest path, in bytes, that fits in the kernel's address of a unix socket.
const maxSocketPath = 107

// Socket is an item of "listen": a port or a path, which the daemon opens and
// passes to the service.
type Socket struct {
	// Name is the socket's entry in the LISTEN_FDNAMES variable that the service gets.
	Name string
	// Port is used only if Path, the path of a unix socket, is empty.
	Port Port
	Path string
	// IPv6Only is true for "[::]:PORT" where the service declares "0.0.0.0:PORT" too.
	// Otherwise a socket on "[::]" takes clients of both families.
	IPv6Only bool
}

// Address returns a text that identifies the socket. The text must not change between releases: it goes into
// the hash of a service's config, and a process whose hash differs from the plan's counts as out of date.
func (s Socket) Address() string {
	if s.Path != "" {
		return s.Path
	}
	if s.IPv6Only {
		return s.Port.String() + "6"
	}
	return s.Port.String()
}

// resolveListen resolves a service's "listen" into the sockets that the daemon holds open for it.
func (r *resolver) resolveListen(at place, s *Service, c *Config) {
	if c.Job && len(s.Listen) > 0 {
		r.fault(at, "does not apply to a oneshot")
	}
	c.Nonblocking = orDefault(s.ListenNonblocking, false)
	// Duplicates are dropped again after expansion, as two different items may expand to the same text.
	seen := make(map[string]bool)
	for _, written := range unique(s.Listen) {
		r.useSetting(s, c, "listen", written, func(item string) error {
			socket, err := s.socketFor(item)
			if err == nil && !seen[item] {
				seen[item] = true
				c.Listen = append(c.Listen, socket)
			}
			return err
		})
	}
}

// socketFor reads an item of "listen", which is a path or the name of one of the ports.
func (s *Service) socketFor(item string) (Socket, error) {
	port := s.Ports[item]
	unfitForSocket := len(item) > maxSocketPath || strings.Contains(item, "\x00")
	switch {
	case filepath.IsAbs(item) && unfitForSocket:
		return Socket{}, fmt.Errorf("has the path %q, but that of a socket is at most %d bytes, with no NUL",
			abridge(item), maxSocketPath)
	case filepath.IsAbs(item):
		// A name cannot hold a colon, as colons separate the names in LISTEN_FDNAMES.
		return Socket{Name: strings.ReplaceAll(filepath.Base(item), ":", "_"), Path: filepath.Clean(item)}, nil
	case port == nil:
		return Socket{}, fmt.Errorf(`has %q, which is neither one of the service's own "ports" nor an absolute path%s`,
			abridge(item), suggest(item, slices.Sorted(maps.Keys(s.Ports))))
	case port.First != port.Last:
		return Socket{}, fmt.Errorf("needs single ports, but %q is the range %s", item, port.Numbers())
	default:
		return Socket{Name: item, Port: *port, IPv6Only: s.isIPv6Half(item)}, nil
	}
}

// checkHeldSockets refuses a TCP check or a "ready.port" that connects to a port under "listen", or to a public
// port. The daemon holds such a port open, so the kernel accepts the connection even while no process runs. It also
// refuses two services that listen on one path.
func (r *resolver) checkHeldSockets() {
	var listeners []string
	for name, config := range r.plan.Configs {
		if len(config.HeldSockets()) > 0 {
			listeners = append(listeners, name)
		}
	}
	if len(listeners) == 0 {
		return
	}
	slices.Sort(listeners)
	held := make(map[int][]declaration)
	paths := make(map[string]string)
	for _, name := range listeners {
		for _, socket := range r.plan.Configs[name].HeldSockets() {
			if socket.Path == "" {
				held[socket.Port.First] = append(held[socket.Port.First], declaration{name, socket.Name, &socket.Port})
			} else if other, taken := paths[socket.Path]; taken {
				r.fault(place{services, name, "listen"}, "has the path %q, which service %q listens on too",
					socket.Path, other)
			}
			paths[socket.Path] = name
		}
	}
	refuse := func(at place, port Port, instead string) {
		for _, h := range held[port.First] {
			const fault = `would prove nothing: port %d is under %q of service %q, ` +
				`so the daemon holds it open even while no process runs; use %s`
			switch {
			case !receives(*h.Port, port):
			case r.plan.Services[h.service].Proxy[h.name] != nil:
				private := fmt.Sprintf(`${ports.%s}, which is the private port in that service's "ready" and `+
					"in a check that it names", h.name)
				r.fault(at, fault, port.First, "proxy", h.service, private)
			default:
				r.fault(at, fault, port.First, "listen", h.service, instead)
			}
		}
	}
	for name, config := range r.plan.Configs {
		if config.Ready.Kind == ReadyByPort {
			refuse(place{services, name, "ready.port"}, config.Ready.Port, "notify, delay or an HTTP check")
		}
	}
	for name, probe := range r.plan.CheckConfigs {
		if target, connects := probe.target(); connects && probe.Kind == TCPProbe && probe.private == nil {
			refuse(place{checks, name, "tcp.port"}, target, "an HTTP or exec check")
		}
	}
}

// isLocal reports whether host certainly means this machine.
func isLocal(host string) bool {
	if host == "" || host == defaultHost {
		return true
	}
	addr, err := netip.ParseAddr(host)
	if err != nil {
		return false
	}
	return addr.IsLoopback() || addr.IsUnspecified()
}
