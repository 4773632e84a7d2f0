package plan

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// Protocol is the transport of a port.
type Protocol string

// The protocols that have ports.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// Port is a named port's declaration: [HOST:]PORT[-PORT][/PROTOCOL].
type Port struct {
	// Host is an IP address or "localhost"; empty means any address.
	Host        string
	First, Last int
	Protocol    Protocol

	written string
}

func (p *Port) fromYAML(node *yaml.Node) (err error) {
	if *p = (Port{written: node.Value}); p.hasVariables() {
		return nil // it is parsed once the layers are merged
	}
	if *p, err = parsePort(node.Value); err != nil {
		return fmt.Errorf("cannot be %q: %w", abridge(node.Value), err)
	}
	return nil
}

func (p Port) hasVariables() bool { return hasVariables(p.written) }

// MarshalYAML gives the declaration as it was written.
func (p Port) MarshalYAML() (any, error) { return PortRef(p.written).MarshalYAML() }

func parsePort(text string) (Port, error) {
	numbers, protocol, hasProtocol := strings.Cut(text, "/")
	port := Port{Protocol: TCP, written: text}
	if hasProtocol {
		port.Protocol = Protocol(strings.ToLower(protocol))
	}
	switch port.Protocol {
	case TCP, UDP:
	case "icmp":
		return Port{}, errors.New("icmp has no ports; the protocol must be tcp or udp")
	default:
		return Port{}, errors.New("the protocol must be tcp or udp")
	}
	if strings.Contains(numbers, ":") {
		host, rest, err := net.SplitHostPort(numbers)
		if err != nil {
			return Port{}, errors.New("an address must be HOST:PORT, with an IPv6 host in brackets")
		}
		if addr, err := netip.ParseAddr(host); err == nil {
			host = addr.String()
		} else if host != "" && host != "localhost" {
			return Port{}, errors.New("the host must be an IP address or localhost")
		}
		port.Host = host
		numbers = rest
	}
	first, last := cutRange(numbers, "-")
	port.First = portNumber(first)
	port.Last = portNumber(last)
	switch {
	case port.First == 0 || port.Last == 0:
		return Port{}, errors.New("a port must be a number from 1 to 65535")
	case port.First > port.Last:
		return Port{}, errors.New("the range is reversed")
	}
	return port, nil
}

// portNumber returns 0 for anything but a valid port.
func portNumber(text string) int {
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return int(n)
}

// Numbers returns "4443" or "10000-10100", which is what a reference expands to.
func (p Port) Numbers() string {
	if p.First == p.Last {
		return strconv.Itoa(p.First)
	}
	return fmt.Sprintf("%d-%d", p.First, p.Last)
}

// String returns the canonical form, such as "127.0.0.1:9000/tcp". It is hashed.
func (p Port) String() string {
	address := p.Numbers()
	if p.Host != "" {
		address = net.JoinHostPort(p.Host, address)
	}
	return address + "/" + string(p.Protocol)
}

// AnyHost reports whether the port is bound to every address.
func (p Port) AnyHost() bool { return p.Host == "" || p.Host == "0.0.0.0" || p.Host == "::" }

// DialHost returns a host on which the port can be reached.
func (p Port) DialHost() string {
	if p.AnyHost() {
		return defaultHost
	}
	return p.Host
}

// Overlaps reports whether two ports could not both be bound.
func (p Port) Overlaps(other Port) bool {
	sameHost := p.AnyHost() || other.AnyHost() || p.BindHost() == other.BindHost()
	return sameHost && p.Protocol == other.Protocol && p.First <= other.Last && other.First <= p.Last
}

// BindHost returns the host as an address, or "" for none.
func (p Port) BindHost() string { return strings.Replace(p.Host, defaultHost, "127.0.0.1", 1) }

// declaration is a named port and the service that has it.
type declaration struct {
	service, name string
	*Port
}

func (s *Service) hasPorts() bool { return s != nil && len(s.Ports) > 0 }

// isIPv6Half reports whether a named port is the "[::]:PORT" of a pair whose other half is
// "0.0.0.0:PORT". Servers such as nginx take one socket for each family, so the two do not overlap.
func (s *Service) isIPv6Half(name string) bool {
	port := s.Ports[name]
	if port.Host != "::" {
		return false
	}
	hasIPv4Half := false
	for otherName, other := range s.Ports {
		if other.First != port.First || other.Last != port.Last || other.Protocol != port.Protocol {
			continue
		}
		if other.Host == "::" && otherName < name {
			return false // this one repeats the half
		}
		hasIPv4Half = hasIPv4Half || other.Host == "0.0.0.0"
	}
	return hasIPv4Half
}

func (p *Plan) declarations() (all []declaration) {
	for service, entry := range p.Services {
		for name, port := range entry.Ports {
			all = append(all, declaration{service, name, port})
		}
	}
	return all
}

// checkOverlaps reports declarations that could not both be bound.
func (r *resolver) checkOverlaps() {
	// Whatever overlaps the IPv6 half of a pair overlaps its IPv4 half too.
	all := slices.DeleteFunc(r.plan.declarations(), func(d declaration) bool {
		return r.plan.Services[d.service].isIPv6Half(d.name)
	})
	slices.SortFunc(all, func(a, b declaration) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(a.service, b.service), cmp.Compare(a.name, b.name))
	})
	// Sweep upwards, remembering what reaches furthest on each host.
	type scope struct {
		protocol Protocol
		host     string
	}
	const everyHost, someHost = "every", "some"
	furthest := make(map[scope]declaration)
	for _, d := range all {
		host, rival := d.BindHost(), everyHost
		if d.AnyHost() {
			host, rival = everyHost, someHost
		}
		for _, where := range []string{host, rival} {
			if other, ok := furthest[scope{d.Protocol, where}]; ok && other.Last >= d.First && d.First > 0 {
				r.reportOverlap(d, other)
				break
			}
		}
		for _, where := range []string{host, someHost} {
			if key := (scope{d.Protocol, where}); furthest[key].Port == nil || d.Last > furthest[key].Last {
				furthest[key] = d
			}
		}
	}
}

// reportOverlap reports the fault at the declaration that is new, if only one is.
func (r *resolver) reportOverlap(d, other declaration) {
	if r.plan.Services[d.service] == r.old.Services[d.service] {
		d, other = other, d
	}
	r.fault(place{services, d.service, "ports." + d.name}, "(%s) overlaps port %q of service %q (%s)", d.Port, other.name, other.service, other.Port)
}
