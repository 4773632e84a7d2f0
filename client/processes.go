package client

import (
	"context"
)

// ProcessInfo is one descendant of the daemon.
type ProcessInfo struct {
	// Service is empty for a stray, which is a process that belongs to no service, such as one that an
	// exec left behind.
	Service string `json:"service"`
	PID     int    `json:"pid"`
	Parent  int    `json:"parent"`
	Name    string `json:"name"`
	// State is running, sleeping, blocked, stopped, traced or zombie.
	State string `json:"state"`
	// MemoryBytes divides each shared page among the processes that share it, so the values can be added up.
	MemoryBytes int64   `json:"memory-bytes"`
	CPUSeconds  float64 `json:"cpu-seconds"`
	// Args may hold secrets, so only admins get them.
	Args []string `json:"args,omitempty"`
	// Replica is the number of the copy that the process belongs to, if its service has "replicas".
	Replica *int `json:"replica,omitempty"`
}

// Processes lists the processes of the named services or, with no names, of all
// services and then the strays.
func (c *Client) Processes(ctx context.Context, services ...string) ([]ProcessInfo, error) {
	processes, err := get[[]ProcessInfo](ctx, c, "/v1/processes", query{}.with("services", services...))
	return processes, needs("listing processes", err)
}
