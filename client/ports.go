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
}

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
