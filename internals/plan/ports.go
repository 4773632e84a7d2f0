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

	"github.com/pebble/pebble/internals/sorting"
)

// This file parses the named ports that services declare, and refuses declarations that overlap.

// Protocol is the transport of a port.
type Protocol string

// The protocols that have ports.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// Port is a named port's declaration: [HOST:]PORT[-PORT][/PROTOCOL].
type Port struct {
	// Host is an IP address or "localhost". It is empty for any address.
	Host        string
	First, Last int
	Protocol    Protocol

	// written is the declaration as the layer has it, with any variables unexpanded.
	written string
	// placeholder is set only on a reference to a private port, whose number is not known yet.
	placeholder string
}

func (p *Port) fromYAML(node *yaml.Node) (err error) {
	*p = Port{written: node.Value}
	if p.hasVariables() {
		// Environ.fillPorts parses the declaration once the layers are merged.
		return nil
	}
	*p, err = parsePort(node.Value)
	if err != nil {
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

// portNumber parses a port from 1 to 65535. It returns 0 for any other text.
func portNumber(text string) int {
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return int(n)
}

// Numbers returns the port or the range, such as "4443" or "10000-10100". This is what ${ports.NAME} expands
// to.
func (p Port) Numbers() string {
	if p.placeholder != "" {
		return p.placeholder
	}
	if p.First == p.Last {
		return strconv.Itoa(p.First)
	}
	return fmt.Sprintf("%d-%d", p.First, p.Last)
}

// String returns the canonical form, such as "127.0.0.1:9000/tcp". The text must not change between releases:
// it goes into the hash of a service's config, and a process whose hash differs from the plan's counts as out
// of date.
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

// BindHost returns the host as an IP address, with "localhost" as 127.0.0.1. It returns "" if there is no
// host.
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
			// Another port is the IPv6 half already, so this port is a duplicate that must be reported.
			return false
		}
		hasIPv4Half = hasIPv4Half || other.Host == "0.0.0.0"
	}
	return hasIPv4Half
}

// declarations returns the ports of all services, in no order.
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
	// The IPv6 half of a pair can be left out, as whatever overlaps it overlaps the IPv4 half too.
	all := slices.DeleteFunc(r.plan.declarations(), func(d declaration) bool {
		return r.plan.Services[d.service].isIPv6Half(d.name)
	})
	sorting.Sort(all, func(a, b declaration) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(a.service, b.service), cmp.Compare(a.name, b.name))
	})
	// Go through the declarations by their first port. For each protocol and host, furthest has the
	// declaration so far whose range ends highest. Two more scopes stand for sets of hosts: wildcardHost has
	// the declarations that bind every address, and anyDeclared has all declarations.
	type scope struct {
		protocol Protocol
		host     string
	}
	const wildcardHost, anyDeclared = "every", "some"
	furthest := make(map[scope]declaration)
	for _, d := range all {
		// A declaration can clash with those on its own host, and with those in the scope rival.
		host := d.BindHost()
		rival := wildcardHost
		if d.AnyHost() {
			host = wildcardHost
			rival = anyDeclared
		}
		for _, where := range []string{host, rival} {
			if other, ok := furthest[scope{d.Protocol, where}]; ok && other.Last >= d.First && d.First > 0 {
				r.reportOverlap(d, other)
				break
			}
		}
		for _, where := range []string{host, anyDeclared} {
			key := scope{d.Protocol, where}
			if furthest[key].Port == nil || d.Last > furthest[key].Last {
				furthest[key] = d
			}
		}
	}
}

// reportOverlap reports that two declarations overlap. If only one of their services has changed since the
// previous plan, the error points at that service.
func (r *resolver) reportOverlap(d, other declaration) {
	if r.plan.Services[d.service] == r.old.Services[d.service] {
		d, other = other, d
	}
	r.fault(place{services, d.service, "ports." + d.name}, "(%s) overlaps port %q of service %q (%s)",
		d.Port, other.name, other.service, other.Port)
}
