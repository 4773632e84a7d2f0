package plan

import (
	"errors"
	"fmt"
	"maps"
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

func (p Port) hasVariables() bool { return strings.Contains(p.written, "${") }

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
	first, last, isRange := strings.Cut(numbers, "-")
	if !isRange {
		last = first
	}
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

// SamePorts reports whether two configs declare the same ports.
func (c *Config) SamePorts(other *Config) bool {
	return c == other || maps.EqualFunc(c.Ports, other.Ports, func(a, b *Port) bool { return a.String() == b.String() })
}

// SameAddresses reports whether two configs declare the same ports, and listen on the same sockets.
func (c *Config) SameAddresses(other *Config) bool {
	return c.SamePorts(other) && slices.EqualFunc(c.Listen, other.Listen, func(a, b Socket) bool { return a.Address() == b.Address() })
}

// SharesAddress reports whether two configs declare ports that overlap, or listen on one path.
func (c *Config) SharesAddress(other *Config) bool {
	for _, socket := range c.Listen {
		if socket.Path != "" && slices.ContainsFunc(other.Listen, func(rival Socket) bool { return rival.Path == socket.Path }) {
			return true
		}
	}
	for _, port := range c.Ports {
		for _, rival := range other.Ports {
			if port.Overlaps(*rival) {
				return true
			}
		}
	}
	return false
}

func isPortName(name string) bool {
	for i, c := range name {
		letter := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		if !letter && (i == 0 || !strings.ContainsRune("0123456789-_", c)) {
			return false
		}
	}
	return name != ""
}
