package client

import (
	"context"
)

// PortInfo is a port that a service declares, or really listens on, or both.
type PortInfo struct {
	Service string `json:"service"`
	// Name is empty for a port that is not declared.
	Name     string   `json:"name"`
	Protocol Protocol `json:"protocol"`
	Port     int      `json:"port"`
	// EndPort is the last port of a range.
	EndPort int       `json:"end-port,omitempty"`
	Host    string    `json:"host,omitempty"`
	State   PortState `json:"state"`
	// Proxy is set while the daemon serves the port for a service with "proxy".
	Proxy *ProxyInfo `json:"proxy,omitempty"`
}

// ProxyInfo is the traffic on a proxied port. The totals count from when the port was opened.
type ProxyInfo struct {
	Mode ProxyMode `json:"mode"`
	// Clients counts the clients' open connections. Waiting counts those of them that wait for a process.
	Clients int `json:"clients"`
	Waiting int `json:"waiting"`
	// Accepted is the total of connections that were let in. TurnedAway is that of clients which met one of the
	// daemon's bounds, or waited in vain.
	Accepted   int `json:"accepted"`
	TurnedAway int `json:"turned-away"`
	// Replies has the totals of HTTP replies by class, from "1xx" to "5xx". It is nil in mode tcp.
	Replies map[string]int `json:"replies,omitempty"`
	// Processes is in order of age, oldest first.
	Processes []ProxiedProcess `json:"processes"`
}

// ProxyMode says what a proxied port carries.
type ProxyMode string

// The values of [ProxyMode].
const (
	ProxyHTTP ProxyMode = "http"
	ProxyTCP  ProxyMode = "tcp"
)

// ProxiedProcess is one of the processes behind a proxied port.
type ProxiedProcess struct {
	PID         int          `json:"pid"`
	PrivatePort int          `json:"private-port"`
	State       ProxiedState `json:"state"`
	// Open counts the process's open requests in mode http, and its connections in mode tcp.
	Open int `json:"open"`
	// Replica is the number of the copy, if the service has "replicas".
	Replica *int `json:"replica,omitempty"`
}

// ProxiedState says whether a process gets traffic.
type ProxiedState string

// The values of [ProxiedState]. Only a process that is serving gets new requests or connections.
const (
	ProxiedStarting ProxiedState = "starting"
	ProxiedServing  ProxiedState = "serving"
	ProxiedDraining ProxiedState = "draining"
	ProxiedStopping ProxiedState = "stopping"
)

// Protocol is a transport protocol.
type Protocol string

// The values of [Protocol].
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// PortState compares a declaration with the sockets that a service holds.
type PortState string

// The values of [PortState].
const (
	PortListening  PortState = "listening"
	PortClosed     PortState = "closed"
	PortUndeclared PortState = "undeclared"
	// PortUnknown means that the daemon is not allowed to see the service's sockets.
	PortUnknown PortState = "unknown"
)

// Ports lists the ports that services declare or listen on.
func (c *Client) Ports(ctx context.Context) ([]PortInfo, error) {
	ports, err := get[[]PortInfo](ctx, c, "/v1/ports", nil)
	return ports, needs("listing ports", err)
}
